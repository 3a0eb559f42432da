"""A site whose minions have two masters, hot or with failover, and a relay beside each."""

import uuid

import pytest

from harness import V3006, V3008, Minion, wait_until
from harness.callers import call, calls, side_by_side, told
from harness.drill import FAULTS, drill
from harness.extension import cached_grains, placeholders, wait_enrolled, wait_sites
from harness.redundant import build_redundant_site
from harness.sharing import shared

BOTH = {"web1": "worked", "web2": "worked"}
CALLERS = ("plain", "batch", "salt.state")


@shared
def twin_site(lab, parameter):
    return build_redundant_site(lab, *parameter)


def on_sites(*kinds):
    return pytest.mark.parametrize("twin_site", kinds, indirect=True, ids="-".join)


HOT, FAILOVER = ("hot", V3008), ("failover", V3006)


def send(site, minion="web1", tag=None):
    """Has the minion send an event, and waits until each live master has it."""
    tag = tag or f"app/{uuid.uuid4().hex}"
    masters = [master for master in site.masters if master.running]
    marks = {master: master.bus.mark() for master in masters}
    masters[-1].publish(minion, "event.fire_master", {"step": 1}, tag).wait(minion)
    for master, since in marks.items():
        master.bus.wait(tag, since=since)
    return tag


def fired(site, tag, since=0):
    """The markers that flush each relay pass through the engine too."""
    site.settle()
    return site.top.bus.find(tag, since=since)


def states(site):
    return {row["state"] for row in site.top.runner("syndic_relay.sites").json().values()}


@on_sites(HOT)
def test_an_event_fires_once_and_one_that_was_sent_twice_fires_twice(twin_site):
    site = twin_site
    site.wait_whole()
    once, twice = send(site), send(site, tag=send(site))
    assert [len(fired(site, tag)) for tag in (once, twice)] == [1, 2]
    assert [len(fired(site, f"syndic/{relay.id}/{once}")) for relay in site.relays] == [1, 1]
    (above,), (below,) = fired(site, once), site.masters[0].bus.find(once)
    assert above.data.keys() == below.data.keys() | {"_relay"}
    assert (above.data["id"], above.data["data"]) == ("web1", below.data["data"])
    assert "copy" not in above.data["_relay"]


@on_sites(HOT)
def test_a_start_and_each_beacon_fire_once(twin_site):
    site, minion = twin_site, twin_site.minions[0]
    site.wait_whole()
    marks = [master.bus.mark() for master in (site.top, *site.masters)]
    config = {"master": minion.config["master"], "beacons": {"diskusage": [{"/": "0%"}]}}
    newcomer = Minion(site.masters[0], "web3", config, start=False)
    site.masters[1].accept("web3", newcomer.key)
    newcomer.start()
    for master, since in zip(site.masters, marks[1:], strict=True):
        master.bus.wait("salt/minion/web3/start", since=since)
        master.bus.wait_count("salt/beacon/web3/*", 5, since=since)
    newcomer.remove()
    (site.masters[1].pki_dir / "minions/web3").unlink()
    assert (
        len(fired(site, "salt/minion/web3/start"))
        == len(fired(site, "minion_start", marks[0]))
        == 1
    )
    below = max(len(master.bus.find("salt/beacon/web3/*")) for master in site.masters)
    assert len(fired(site, "salt/beacon/web3/*")) == below
    wait_until(lambda: "web3" not in placeholders(site.top), "web3 to be dropped")


@on_sites(HOT)
def test_no_event_is_lost_or_repeated_as_each_half_fails_in_turn(twin_site):
    site, tag = twin_site, f"app/{uuid.uuid4().hex}"
    site.wait_whole()
    for relay in site.relays:
        relay.kill()
        send(site, tag=tag)
        site.settle()
        relay.start()
        site.wait_whole()
    assert len(fired(site, tag)) == 2

    # One relay brings its copy long after the other, on a new connection.
    site.cables[0].refuse()
    late = send(site)
    site.top.bus.wait(late)
    site.cables[0].mend()
    site.top.bus.wait(f"syndic/fra1-a/{late}")
    assert len(fired(site, late)) == 1

    site.masters[0].kill()
    assert len(fired(site, send(site))) == 1


@on_sites(HOT, FAILOVER)
def test_a_minion_is_one_minion_and_the_site_is_degraded_while_one_relay_lives(twin_site):
    site, top = twin_site, twin_site.top
    site.wait_whole()
    for minion in site.ids:
        wait_enrolled(top, minion, role=minion)
    sites = wait_sites(top, lambda sites: {row["state"] for row in sites.values()} == {"up"})
    assert [(row["partners"], row["problems"]) for row in sites.values()] == [
        (["fra1-b"], []),
        (["fra1-a"], []),
    ]
    assert list(top.runner("syndic_relay.minions", "fra1").json()) == site.ids

    since = top.bus.mark()
    site.relays[0].kill()
    top.bus.wait("syndic/fra1-a/degraded", since=since)
    assert states(site) == {"degraded"} and not top.bus.find("syndic/*/down", since=since)
    table = site.lab.processes.run([site.relays[0].binary, "fleet", "-c", top.config_dir])
    assert (table.returncode, table.stdout.count("degraded")) == (1, 2), table

    # Its minions stay with the other relay when it is retired.
    assert top.runner("syndic_relay.forget", "fra1-a").json() == {"fra1-a": 2}
    wait_sites(top, lambda sites: sites["fra1-b"]["partners"] == [] and len(sites) == 1)
    assert placeholders(top) == set(site.ids) and cached_grains(top, "web1")["role"] == "web1"
    site.relays[0].start()
    wait_sites(top, lambda sites: sites["fra1-a"]["partners"] == ["fra1-b"])

    since = top.bus.mark()
    for relay in site.relays:
        relay.kill()
    top.bus.wait_count("syndic/*/down", 2, since=since)
    assert states(site) == {"down"}
    verdict = call("plain", top, "relay_site:fra1", "grain")
    assert (verdict.code, verdict.results) == (1, dict.fromkeys(site.ids, "silent"))


@on_sites(HOT, FAILOVER)
def test_long_jobs_batches_and_failures_are_those_of_one_master(twin_site):
    site = twin_site
    site.wait_whole()
    wait_enrolled(site.top, "web2", role="web2")
    jobs = {
        "long": calls(CALLERS, site.top, "web*", "glob", {"web1": (22, 0)}),
        "failing": calls(CALLERS, site.top, "relay_site:fra1", "grain", {"web2": (0, 3)}),
        "by grain": calls(["plain"], site.top, "role:web2", "grain"),
    }
    runs = {(job, caller): run for job, some in jobs.items() for caller, run in some.items()}
    verdicts = side_by_side(runs)
    broke = {"web1": "worked", "web2": "broke"}
    assert told(verdicts) == {
        **{("long", caller): (0, BOTH) for caller in CALLERS},
        ("failing", "plain"): (1, broke),
        ("failing", "batch"): (3, broke),
        ("failing", "salt.state"): (1, broke),
        ("by grain", "plain"): (0, {"web2": "worked"}),
    }
    # A 3008 orchestration warns of its own unclosed objects.
    assert [verdicts["long", caller].stderr for caller in ("plain", "batch")] == ["", ""]


@on_sites(HOT)
@pytest.mark.parametrize("dead", ["relays", "masters"])
def test_a_dead_half_fails_no_command(twin_site, dead):
    site = twin_site
    site.wait_whole()
    wait_sites(site.top, lambda sites: sites["fra1-a"]["partners"])
    getattr(site, dead)[0].kill()
    job = ("*", "glob", {"web1": (8, 0)})
    verdicts = side_by_side(calls(("plain", "salt.state"), site.top, *job))
    assert told(verdicts) == dict.fromkeys(verdicts, (0, BOTH))


@on_sites(FAILOVER)
def test_a_minion_that_fails_over_is_reached_and_its_events_fire_once(twin_site):
    site = twin_site
    site.wait_whole()
    since = site.masters[1].bus.mark()
    site.masters[0].kill()
    site.masters[1].bus.wait("salt/minion/web1/start", since=since)
    tag = send(site, tag=send(site))
    assert len(fired(site, tag)) == 2
    verdict = call("plain", site.top, "*")
    assert (verdict.code, verdict.results) == (0, BOTH)
    wait_sites(site.top, lambda sites: {row["state"] for row in sites.values()} == {"degraded"})


@pytest.mark.long
@on_sites(HOT, FAILOVER)
@pytest.mark.parametrize("fault", FAULTS)
def test_no_fault_loses_a_return_or_runs_a_job_twice(twin_site, fault):
    twin_site.wait_whole()
    cost = drill(twin_site, fault, 15)
    assert (cost.lost, cost.run_twice) == (0, 0) and cost.repeated <= 4 and cost.returns > 0
