"""A CLI waits for a job that outlasts its timeout, and still gives up on a dead minion."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import UPPER, V3006, V3007, V3008, Master, Minion, ProxyMinion, Relay, key_pair
from harness.light import LightMinions
from harness.sharing import on_pairs

ORCHESTRATION = """
roll out:
  salt.state: [{tgt: web}, {sls: slow}, {timeout: TIMEOUT}]
"""


def joins(master, since=0):
    """The jobs for which the relay added itself to the expected minions."""
    events = master.bus.find("syndic/relay/*", lambda data: data.get("minions") == ["relay"], since)
    return {event.tag.rpartition("/")[2] for event in events}


# Left alone, the CLI gives up before the job's 45 s in both cases. Salt's own times leave a
# second for an event to cross, which a busy machine may not keep to.
@pytest.mark.parametrize(
    ("timeout", "settings"),
    [
        pytest.param(20, UPPER | {"gather_job_timeout": 20}, id="roomy"),
        pytest.param(5, {"order_masters": True}, id="default", marks=pytest.mark.long),
    ],
)
def test_a_3008_cli_waits_for_a_45_s_job(lab, timeout, settings):
    upper, lower = Master(lab, "upper", V3008, settings), Master(lab, "lower")
    Minion(lower, "web")
    ProxyMinion(lower, "switch")
    lower.accept("dead", key_pair("dead"))
    lower.write_file("slow.sls", "sleep 45: cmd.run")
    upper.write_file("roll_out.sls", ORCHESTRATION.replace("TIMEOUT", str(timeout)))
    relay = Relay(lower, upper)
    lab.prove()
    quick = upper.publish(["web"], timeout=40)
    quick.wait("web")

    with ThreadPoolExecutor() as pool:
        slow = pool.submit(upper.salt, "-t", timeout, "-L", "web,switch", "test.sleep", 45)
        dead = pool.submit(upper.salt, "-t", timeout, "dead", "test.ping")
        orchestration = pool.submit(upper.runner, "state.orchestrate", "roll_out")
    assert (slow.result().returncode, slow.result().json()) == (0, {"web": True, "switch": True})
    assert dead.result().returncode != 0
    assert list(dead.result().json()) == ["dead"] and "did not return" in dead.result().stdout
    assert orchestration.result().returncode == 0, orchestration.result()

    relay.settle()
    jid = upper.bus.wait("salt/job/*/new", lambda data: data["fun"] == "test.sleep").data["jid"]
    assert jid in joins(upper) and quick.jid not in joins(upper)
    assert upper.job(jid).expected() == {"web", "switch"}


@pytest.mark.long
@on_pairs((V3008, V3008))
def test_without_the_relays_help_a_3008_cli_gives_up(site):
    site.relay.reconfigure(keep_cli_waiting=False)
    fleet = LightMinions(site.lower, 1)
    ran = site.upper.salt("-t", 5, fleet.glob, "light.work", 45, 45)
    assert ran.returncode != 0 and "did not return" in ran.stdout


@pytest.mark.long
@on_pairs((V3008, V3008))
def test_a_target_that_matches_the_relay_is_awaited_without_joining(site):
    LightMinions(site.lower, 1, "relayed")
    since = site.upper.bus.mark()
    ran = site.upper.salt("-t", 5, "relay*", "light.work", 25, 25)
    assert (ran.returncode, ran.json()) == (0, {"relayed-000": "relayed-000 worked"})
    assert not joins(site.upper, since)


@pytest.mark.long
@on_pairs((V3006, V3006), (V3007, V3007))
def test_auto_stops_once_a_cli_is_seen_asking_by_itself(site):
    site.relay.reconfigure()
    fleet = LightMinions(site.lower, 1)
    for has_joined in (True, False):
        since = site.upper.bus.mark()
        ran = site.upper.salt("-t", 10, fleet.glob, "light.work", 25, 25)
        assert (ran.returncode, ran.json()) == (0, {"light-000": "light-000 worked"})
        assert bool(joins(site.upper, since)) == has_joined
