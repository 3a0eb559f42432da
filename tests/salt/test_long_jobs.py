"""A caller waits while a job runs below, and no longer. All have Salt's default timeouts."""

import functools
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import (
    OLD_RELEASES,
    V3006,
    V3007,
    V3008,
    V3008_4,
    Master,
    Minion,
    ProxyMinion,
    Relay,
)
from harness.caller_site import build_caller_site, worker
from harness.callers import WORK_STATE, call, calls, side_by_side, told
from harness.sharing import on_caller_sites
from harness.topology import Site

PROGRAMS = ("salt.state", "salt.function", "LocalClient", "rest_cherrypy")


def signals(site, since):
    """The events with which the relay has steered a caller."""
    joins = site.upper.bus.find("syndic/relay/2*", lambda data: "jid" not in data, since)
    return joins + site.upper.bus.find("salt/job/*/[!r]*/relay", since=since)


@on_caller_sites((V3008, "absent"))
def test_a_3008_caller_waits_for_a_long_job_whatever_keys_its_master_holds(caller_site):
    site = caller_site
    known = worker(Minion(site.lower, "known"))
    ProxyMinion(site.lower, "switch")
    site.lab.prove()
    site.upper.accept(known.id, known.key)
    try:
        first = call("plain", site.api, "known", "glob", {"known": (8, 0)})
        since = site.upper.bus.mark()
        proxy = functools.partial(site.upper.cli, "salt", "--out=json", "switch", "test.sleep", 35)
        job = calls(("plain", *PROGRAMS), site.api, "behind", "glob", {"behind": (35, 0)})
        verdicts = side_by_side(job | {"proxy": proxy})
    finally:
        (site.upper.pki_dir / "minions" / known.id).unlink()

    assert (first.code, first.results) == (0, {"known": "worked"})
    assert verdicts.pop("proxy").json() == {"switch": True}
    assert told(verdicts) == dict.fromkeys(job, (0, {"behind": "worked"}))
    site.settle()
    for event in site.upper.bus.find("salt/job/*/ret/behind", since=since):
        assert site.upper.job(event.data["jid"]).expected() == {"behind"}
    assert not site.upper.bus.find("*_poll*", since=since)


@pytest.mark.parametrize("is_away_at_a_question", [False, True])
@on_caller_sites((V3008, "below"))
def test_a_job_is_awaited_through_a_restart_of_the_relay(caller_site, is_away_at_a_question):
    site, since = caller_site, caller_site.upper.bus.mark()
    caller = "plain" if is_away_at_a_question else "salt.state"
    with ThreadPoolExecutor() as pool:
        verdict = pool.submit(call, caller, site.api, "behind", "glob", {"behind": (45, 0)})
        site.upper.bus.wait("salt/job/*/running/relay", since=since)
        site.relay.kill()
        if is_away_at_a_question:
            asks = lambda data: data["fun"] == "saltutil.find_job"  # noqa: E731
            site.upper.bus.wait_count("salt/job/*/new", 2, asks, since)
        site.relay.start()
    assert (verdict.result().code, verdict.result().results) == (0, {"behind": "worked"})


@on_caller_sites((V3006, "absent"), (V3008, "absent"))
def test_a_job_for_all_does_not_wait_for_the_relay_itself(caller_site):
    site, since = caller_site, caller_site.upper.bus.mark()
    both = dict.fromkeys(("direct", "behind"), "worked")
    jobs = {
        seconds: functools.partial(
            call, "salt.state", site.api, "*", "glob", {"behind": (seconds, 0)}
        )
        for seconds in (0, 8, 16)
    }
    assert told(side_by_side(jobs)) == dict.fromkeys(jobs, (0, both))

    since = site.upper.bus.mark()
    ran = site.upper.cli("salt", "--out=json", "*", "test.ping")
    assert (ran.returncode, ran.json()) == (0, dict.fromkeys(both, True))
    # Salt logs this as it stops expecting an id. Without it, the caller has waited its time out.
    assert ran.stderr.count("errors on minion relay") == len(signals(site, since)) == 1


@on_caller_sites((V3006, "absent"))
def test_a_3006_caller_gets_no_help_with_a_long_job(caller_site):
    assert_no_help(caller_site)


@pytest.mark.long
@pytest.mark.parametrize("release", [V3007, *OLD_RELEASES])
def test_nor_does_one_of_another_release_before_3008(lab, release):
    upper = Master(lab, "upper", release, {"order_masters": True})
    lower = Master(lab, "lower", release)
    minions = Minion(upper, "direct"), worker(Minion(lower, "behind"))
    site = Site(lab, upper, lower, Relay(lower, upper), *minions)
    lab.prove()
    assert_no_help(site)


def assert_no_help(site):
    site.relay.reconfigure()
    since = site.upper.bus.mark()
    verdicts = side_by_side(
        {
            target: functools.partial(call, "plain", site.upper, target, "glob", {"behind": (8, 0)})
            for target in ("behind", "*e[hl]*")
        }
    )
    assert told(verdicts) == dict.fromkeys(verdicts, (0, {"behind": "worked"}))
    assert [verdict.stderr for verdict in verdicts.values()] == ["", ""]
    assert not signals(site, since)


@pytest.mark.long
def test_a_3008_caller_before_3008_7_waits_too(lab):
    site = build_caller_site(lab, V3008_4)
    lab.prove()
    for target, others in [("behind", {}), ("*", {"direct": "worked"})]:
        callers = ("plain", "salt.state", "salt.function", *(() if others else ("LocalClient",)))
        jobs = calls(callers, site.api, target, "glob", {"behind": (35, 0)})
        assert told(side_by_side(jobs)) == dict.fromkeys(jobs, (0, {"behind": "worked"} | others))


@pytest.mark.long
@on_caller_sites((V3008, "absent"))
def test_without_the_relays_help_a_3008_caller_gives_up(caller_site):
    caller_site.relay.reconfigure(keep_cli_waiting=False)
    verdict = call("plain", caller_site.api, "behind", "glob", {"behind": (35, 0)})
    assert (verdict.code, verdict.results) == (1, {"behind": "silent"})


def test_a_minion_with_two_masters_is_awaited_once(lab):
    top = Master(lab, "top", V3008, {"order_masters": True})
    lowers = [Master(lab, name, key="site") for name in ("east", "west")]
    web = worker(Minion(lowers[0], "web", {"master": [lower.address for lower in lowers]}))
    lowers[1].accept(web.id, web.key)
    for lower in lowers:
        Relay(lower, top, f"relay-{lower.name}")
    lowers[1].bus.wait("salt/minion/web/start")
    lab.prove()

    ran = top.cli("salt", "--out=json", "web", "test.ping")
    assert (ran.returncode, ran.json(), ran.stderr) == (0, {"web": True}, "")
    long = call("plain", top, "web", "glob", {"web": (25, 0)})
    assert (long.code, long.results) == (0, {"web": "worked"})


def test_a_long_job_is_awaited_through_three_tiers(lab):
    top = Master(lab, "top", V3008, {"order_masters": True})
    middle, bottom = Master(lab, "middle", V3008, {"order_masters": True}), Master(lab, "bottom")
    worker(Minion(bottom, "deep"))
    bottom.write_file("work.sls", WORK_STATE)
    site = Relay(bottom, middle, "site")
    Relay(middle, top, "region")
    lab.prove()

    jobs = {
        (caller, target): functools.partial(call, caller, top, target, "glob", {"deep": (25, 0)})
        for caller in ("plain", "salt.state")
        for target in ("deep", "*")
    }
    assert told(side_by_side(jobs)) == dict.fromkeys(jobs, (0, {"deep": "worked"}))

    # With the lower relay dead, the upper one must not let a job for all pass.
    worker(Minion(middle, "near"))
    middle.write_file("work.sls", WORK_STATE)
    lab.prove()
    site.kill()
    verdict = call("salt.state", top, "*")
    assert (verdict.code, verdict.results) == (1, {"near": "worked", "region": "silent"})
