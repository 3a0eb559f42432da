"""The relay's first start, and starts in any order."""

import re
import shlex
import shutil
import stat

from harness import UPPER, V3008, Master, Minion, Relay
from harness.sharing import on_pairs


def test_a_first_start_makes_a_key_waits_for_the_masters_and_says_how_to_accept_it(lab):
    upper = Master(lab, "upper", V3008, UPPER, start=False)
    lower = Master(lab, "lower", start=False)
    relay = Relay(lower, upper, "site-7", accepted=False, start=False)
    shutil.rmtree(relay.pki_dir)
    relay.start()
    assert not relay.status()["lower"]["connected"]

    upper.start()
    lower.start()
    Minion(lower, "web1")
    relay.wait_for(lambda: relay.status()["uppers"][0]["state"] == "pending", "a pending key")
    advice = relay.wait_for(lambda: re.search(r"salt-key -a [\w'-]+", relay.log()), "advice")
    assert upper.cli(*shlex.split(advice[0]), "--yes").returncode == 0
    lab.prove()

    assert stat.S_IMODE((relay.pki_dir / "minion.pem").stat().st_mode) == 0o400
    accepted = (upper.pki_dir / "minions/site-7").read_text()
    assert accepted.strip() == (relay.pki_dir / "minion.pub").read_text().strip()
    assert (relay.pki_dir / "syndic_master.pub").read_bytes().strip() == upper.key.public.strip()


def test_the_lower_master_may_start_last(site):
    site.lower.kill()
    site.relay.restart()
    site.relay.wait_for(lambda: site.relay.status()["uppers"][0]["state"] == "connected", "a link")

    site.lower.start()
    site.behind.restart()
    site.lab.prove()

    assert site.upper.publish("behind").wait("behind")["return"] is True


def test_settings_in_the_dot_d_folders_are_used(site):
    relay = Relay(site.lower, site.upper, "second", start=False)
    for name, key in (("master", "syndic_master"), ("minion", "id")):
        (relay.config_dir / f"{name}.d").mkdir()
        relay.files[f"{name}.d/site.conf"] = {key: relay.files[name].pop(key)}
    # Were the folder not read, this is where the relay would look in vain.
    relay.files["master"]["syndic_master"] = site.lab.network.address()
    since = site.upper.bus.mark()

    relay.start()

    site.upper.bus.wait("salt/syndic/second/start", since=since)


@on_pairs()
def test_a_start_fires_the_events_that_stock_fires(site):
    since = site.upper.bus.mark()
    site.relay.reconfigure()

    for tag in ("salt/syndic/relay/start", "syndic_start"):
        event = site.upper.bus.wait(tag, since=since).data
        assert (event["id"], event["tag"], event["cmd"]) == ("relay", tag, "_minion_event")
        assert event["data"].startswith("Syndic relay started at ")
