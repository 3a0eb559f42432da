"""`syndic-relay fleet` on a real upper master: its table, its page in Chromium, and its metrics."""

import os
import re
import subprocess
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path

from harness import UPPER, V3006, V3008, Master, Relay, key_pair, relay_binary, wait_until
from harness.browser import Browser
from harness.extension import wait_sites
from harness.network import is_listening
from harness.paper import PaperMaster
from harness.prometheus import MONITORING, prometheus
from harness.sharing import on_known_sites

MARKUP = '<img src=x onerror=alert(1)>"\\'


def fleet(master, *flags):
    return master.lab.processes.run([relay_binary(), "fleet", "-c", master.config_dir, *flags])


@contextmanager
def served(master):
    lab, port = master.lab, master.lab.network.port()
    command = [
        relay_binary(),
        "fleet",
        "-c",
        master.config_dir,
        f"--listen={master.address}:{port}",
    ]
    server = lab.processes.spawn(command, stderr=subprocess.DEVNULL)
    try:
        wait_until(lambda: is_listening(master.address, port), "fleet to listen")
        yield f"{master.address}:{port}"
        server.terminate()
        assert server.wait() == 0
    finally:
        lab.processes.kill(server)


@on_known_sites(V3006, V3008)
def test_the_table_and_the_metrics_follow_a_real_site_down(caller_site):
    site, upper = caller_site, caller_site.upper
    # A site that has only just enrolled has no heartbeat on record.
    wait_sites(upper, lambda sites: sites["relay"]["state"] == "up")
    table = fleet(upper)
    assert (table.returncode, table.stderr) == (0, "")
    assert re.search(r"^relay +up +\d+ s ago +[\d.]+ +1 +\d+ +\d+$", table.stdout, re.MULTILINE)
    (shown,) = fleet(upper, "--json").json()["sites"]
    told = upper.runner("syndic_relay.sites").json()["relay"]
    same = ("site", "state", "version", "minions", "losses", "problems")
    assert {key: shown[key] for key in same} == {key: told[key] for key in same}

    with served(upper) as address, prometheus(site.lab, "syndic-relay-fleet", address) as values:
        rules = (MONITORING / "fleet-alerts.yml").read_text()
        delivered = 'syndic_relay_delivered_total{instance="relay",site="relay",kind="event"} > 0'
        for query in [delivered, *re.findall(r"syndic_relay_\w+(?:\{.*?\})", rules)]:
            wait_until(lambda query=query: values(query), f"data for {query}", interval=0.5)
        site.relay.kill()
        alert = 'ALERTS{alertname="SyndicSiteDown",site="relay"}'
        wait_until(lambda: values(alert), "the alert", interval=0.5)
        assert values(delivered) == [] and values("syndic_relay_site_minions") == ["1"]

    # One that starts now has the dead site from the engine's record.
    table = fleet(upper, "--wait=0")
    assert table.returncode == 1 and re.search(r"^relay +down ", table.stdout, re.MULTILINE)


def test_without_the_extension_the_table_comes_from_the_next_heartbeats(site):
    site.relay.reconfigure(heartbeat_interval=1, site="fra1")
    table = fleet(site.upper, "--json", "--wait=5")
    (shown,) = [one for one in table.json()["sites"] if one["path"] == ["relay"]]
    assert (shown["site"], shown["state"], shown["minions"]) == ("fra1", "up", None)
    assert fleet(site.upper, "--wait=soon").returncode == 64


def made_up_heartbeats(real):
    """Five regions of 99 sites each, from a real relay's heartbeat. Some of them are in trouble."""
    for region in ("americas", "apac", "europe", "labs", "retail"):
        below = [f"{region[:2]}-{number:02}" for number in range(99)]
        for path in ([region], *([region, relay] for relay in below)):
            beat = deepcopy(real) | {"id": path[-1], "site": path[-1], "interval_seconds": 3600}
            beat["_relay"]["hops"], beat["lower"]["relays"] = (
                path[::-1],
                below if len(path) == 1 else [],
            )
            match path[-1]:
                case "eu-17" | "eu-71":
                    beat["interval_seconds"] = 0.01
                case "re-07":
                    beat["site"] = "lyon"
                case "re-08":
                    beat["site"], beat["interval_seconds"] = "lyon", 0.01
                case "ap-03":
                    beat["lower"]["stalled"] = True
                case "re-40":
                    beat["uppers"][0]["oldest_seconds"] = 900
                    beat["uppers"][0]["returns"] |= {"queued": 48_211, "dropped": {"queue_full": 7}}
                case "la-98":
                    continue
            yield f"syndic/{path[-1]}/heartbeat", beat


def test_the_page_shows_500_sites_worst_first_on_one_screen(lab):
    upper = Master(lab, "upper", config=UPPER)
    Relay(PaperMaster(lab, "lower"), upper, settings={"heartbeat_interval": 1})
    beats = list(made_up_heartbeats(upper.bus.wait_count("syndic/relay/heartbeat", 2)[1].data))
    for region in (beat["id"] for _, beat in beats if beat["lower"]["relays"]):
        (upper.cachedir / "syndics" / region).touch()
        upper.accept(region, key_pair("region"))
    with served(upper) as address, Browser(lab, f"http://{address}/") as page:
        page.wait_text("#tiles", "Up\n1")
        upper.bus.fire_many(beats)
        page.wait_text("#verdict", "2 sites down")
        page.wait_text("#tiles", "With problems\n3")
        names = "[...document.querySelectorAll('.site')].map((cell) => cell.innerText)"
        assert page.evaluate(names)[:14] == [
            *("europe", "eu-17", "eu-71", "Show 97 sound sites"),
            *("retail", "lyon re-08", "lyon re-07", "re-40", "Show 96 sound sites"),
            *("apac", "ap-03", "Show 98 sound sites"),
            *("labs", "la-98"),
        ]
        assert page.evaluate("document.body.offsetHeight") < 900
        shot = os.environ.get("SYNDIC_RELAY_FLEET_SCREENSHOT", lab.root / "fleet.png")
        page.screenshot(Path(shot))

        page.evaluate("document.querySelector('button').click()")
        assert len(page.evaluate(names)) > 97 and "eu-00" in page.evaluate(names)
        page.evaluate("filter.value = 'AM-42'; filter.dispatchEvent(new Event('input'))")
        assert page.evaluate(names) == ["americas", "am-42"]

        stalled = dict(beats)["syndic/ap-03/heartbeat"]
        upper.bus.fire("syndic/ap-03/heartbeat", stalled | {"site": MARKUP})
        page.evaluate("filter.value = 'stalled'; filter.dispatchEvent(new Event('input'))")
        page.wait_text("#sites", f"{MARKUP} ap-03")
        assert page.evaluate("document.images.length") == 0
        assert page.reported("Runtime.exceptionThrown") == page.reported("Log.entryAdded") == []

        with prometheus(lab, "syndic-relay-fleet", address) as values:
            up = 'count(syndic_relay_site_state{state="up",instance=~".*-.*"} == 1)'
            assert wait_until(lambda: values(up), "a scrape", interval=0.5) == ["490"]
            assert values(f"syndic_relay_lower_stalled{{site={MARKUP!r}}}") == ["1"]
