"""What the lower master runs itself, and what it says to itself, stays below."""

import json

import pytest

from harness import V3006, V3007, V3008, login, made_up_return, new_jid
from harness.sharing import on_pairs

pytestmark = pytest.mark.quick

ALIKE = on_pairs((V3006, V3006), (V3007, V3007), (V3008, V3008))
SUMMARY = {"fun", "user", "jid", "success", "_relay", "_stamp"}


def show_pillar(site):
    """Gives a secret that the runner showed, and the runner's last event above."""
    secret, since = f"secret{new_jid()}", site.upper.bus.mark()
    pillar = site.lower.root / "srv/pillar"
    pillar.mkdir(parents=True, exist_ok=True)
    (pillar / "top.sls").write_text("base: {web1: [secret]}")
    (pillar / "secret.sls").write_text(f"password: {secret}")
    assert site.lower.runner("pillar.show_pillar", "web1").json() == {"password": secret}
    event = site.upper.bus.wait("syndic/relay/salt/run/*/ret", since=since)
    site.settle()
    return secret, event.data


def holds(bus, text):
    return any(text.encode() in event.body for event in bus.events)


@ALIKE
def test_a_runner_crosses_without_its_arguments_or_the_pillar(site):
    secret, data = show_pillar(site)

    assert holds(site.lower.bus, secret) and not holds(site.upper.bus, secret)
    assert data.keys() == SUMMARY
    assert (data["fun"], data["success"]) == ("runner.pillar.show_pillar", True)


def test_a_setting_lets_a_runners_result_cross(site):
    site.relay.reconfigure(forward_runner_data=True)

    secret, data = show_pillar(site)

    assert (data["fun_args"], data["return"]) == (["web1"], {"password": secret})


@ALIKE
def test_a_private_key_that_a_wheel_made_stays_below(site):
    since, name = site.upper.bus.mark(), f"made{new_jid()}"
    call = {"fun": "key.gen_accept", "id_": name, **login()}
    script = (
        "import json, sys, salt.config, salt.wheel;"
        "opts = salt.config.master_config(sys.argv[1]);"
        "salt.wheel.WheelClient(opts).cmd_sync(json.loads(sys.argv[2]))"
    )
    ran = site.lower.python("-c", script, site.lower.config_dir / "master", json.dumps(call))
    assert ran.returncode == 0, ran
    (site.lower.pki_dir / "minions" / name).unlink()

    data = site.upper.bus.wait("syndic/relay/salt/wheel/*/ret", since=since).data
    site.settle()
    assert holds(site.lower.bus, "PRIVATE KEY") and not holds(site.upper.bus, "PRIVATE KEY")
    assert (data.keys(), data["fun"], data["success"]) == (SUMMARY, "wheel.key.gen_accept", True)


@on_pairs((V3006, V3006), (V3008, V3006))
def test_no_control_tag_crosses_bare_and_no_peer_id_at_the_top_level(site):
    job, since = site.ping(), site.upper.bus.mark()
    tags = [f"salt/batch/{job.jid}/progress", "cluster/runner/x", "rotate_x", "salt/keys"]
    peer = {"__peer_id": "other"}

    site.lower.bus.fire_many((tag, {}) for tag in [*tags, "salt/reactors/manage/list"])
    site.lower.bus.fire_many([("app/peer", peer), made_up_return(job.jid, "peer", **peer)])
    site.settle()

    arrived = [event.tag for event in site.upper.bus.find("*", since=since)]
    for tag in tags:
        assert [each for each in arrived if each.endswith(tag)] == [f"syndic/relay/{tag}"]
    assert not [tag for tag in arrived if "reactors" in tag]
    for data in (site.upper.bus.wait("app/peer", since=since).data, job.wait("peer")):
        assert "__peer_id" not in data and data["_relay"]["__peer_id"] == "other"
