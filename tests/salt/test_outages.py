"""Faults of a master or of the network, which the relay must ride out by itself."""

import time
from collections import Counter

import pytest

from harness import V3006, V3007, V3008, key_pair, made_up_return, wait_until
from harness.outage import FaultySite, arrivals, names
from harness.sharing import shared

pytestmark = pytest.mark.early


@shared
def masters(lab):
    # A 3006 master makes a new root key at each start.
    return FaultySite.build(lab, (V3007, V3006))


@shared
def network(lab):
    return FaultySite.build(lab, (V3006, V3006))


def trickle(site, job, minions, seconds):
    """Fires the returns evenly over that time. The sleep is the fault's length, not a wait."""
    began = time.monotonic()
    for count, minion in enumerate(minions, 1):
        site.lower.bus.fire(*made_up_return(job.jid, minion))
        time.sleep(max(0, began + seconds * count / len(minions) - time.monotonic()))


def gated_job(site):
    """A failing job that `behind` has begun, and ends once the returned file exists."""
    gate = site.lab.folder("gate")
    script = f"touch {gate}/begun; until [ -e {gate}/open ]; do sleep 0.2; done; exit 3"
    job = site.upper.publish("behind", "cmd.run", script, kwarg={"python_shell": True})
    wait_until((gate / "begun").exists, "the job to begin")
    site.relay.settle()
    return job, gate / "open"


def assert_all_once(site, job, minions):
    job.wait_count(len(minions))
    site.relay.settle()
    assert arrivals(job) == Counter(minions)


def test_returns_wait_for_an_upper_master_that_is_dead_for_a_minute(masters):
    job, gate = gated_job(masters)
    masters.upper.kill()
    gate.touch()
    trickle(masters, job, names("m", 299), seconds=60)
    masters.upper.start()

    # The tap may join the new bus late, so arrival is judged by the job cache.
    assert job.result("behind")["retcode"] != 0
    assert all(job.result(minion)["return"] for minion in names("m", 299))
    masters.lab.prove()
    masters.relay.settle()
    assert set(arrivals(job).values()) <= {1}


def test_an_upper_master_frozen_for_40_seconds_gets_each_return_once(masters):
    job, gate = gated_job(masters)
    masters.upper.freeze()
    gate.touch()
    trickle(masters, job, names("m", 299), seconds=40)
    masters.upper.thaw()
    assert_all_once(masters, job, ["behind", *names("m", 299)])


def test_10000_returns_at_once_arrive_once(masters):
    # Ten jobs, since a master lists the job's whole folder for each return that it stores.
    jobs, minions = [masters.ping() for _ in range(10)], names("m", 1000)
    result = {"return": "x" * 800}
    masters.lower.bus.fire_many(
        made_up_return(job.jid, minion, **result) for job in jobs for minion in minions
    )
    for job in jobs:
        job.wait_count(1001, timeout=600)
    masters.relay.settle()
    assert all(arrivals(job) == Counter(["behind", *minions]) for job in jobs)


def test_a_job_is_held_while_the_lower_master_restarts_and_missed_returns_are_rebuilt(masters):
    site, key_file = masters, next(masters.lower.cachedir.glob(".*_key"))
    earlier, old_key = site.ping(), key_file.read_text()
    site.lower.kill()
    site.relay.wait_for(lambda: not site.relay.status()["lower"]["connected"], "the bus to go")
    expired_before = site.link()["jobs"]["expired"]
    held = site.upper.publish("behind", "test.echo", "held", timeout=900)
    hasty = site.upper.publish("behind", "test.echo", "hasty", timeout=10)
    site.relay.wait_for(lambda: site.link()["jobs"]["expired"] > expired_before, "one to expire")
    assert site.relay.status()["lower"]["jobs_held"] == 1

    # A minion misses jobs until it has rejoined, so the relay sleeps until then.
    site.relay.freeze()
    site.lower.start()
    site.lab.prove()
    missed = site.lower.publish("behind", "cmd.run", "exit 3")
    below = missed.wait("behind")
    site.relay.thaw()

    assert key_file.read_text() != old_key
    assert held.wait("behind")["return"] == "held"
    rebuilt = missed.at(site.upper).wait("behind")
    assert rebuilt["_relay"]["rebuilt"] is True
    for key in ("fun", "fun_args", "return", "retcode", "success"):
        assert rebuilt[key] == below[key]
    site.wait_caught_up()
    for job in (earlier, held, missed.at(site.upper)):
        assert arrivals(job) == {"behind": 1}
    assert not hasty.at(site.lower).folder.exists()


@pytest.mark.parametrize(
    "release", [V3007, *(pytest.param(other, marks=pytest.mark.long) for other in (V3006, V3008))]
)
def test_rotating_and_deleting_keys_costs_no_return_and_no_job(lab, release):
    site = FaultySite.build(lab, (release, V3006), {"publish_session": 20, "loop_interval": 1})
    job, since = site.ping(), site.upper.bus.mark()
    trickle(site, job, names("m", 300), seconds=42)
    assert_all_once(site, job, ["behind", *names("m", 300)])
    assert site.upper.bus.find("salt/auth", lambda data: data["id"] == "relay", since)

    site.upper.accept("retired", key_pair("retired"))
    since = site.upper.bus.mark()
    assert site.upper.cli("salt-key", "-y", "-d", "retired").returncode == 0
    site.upper.bus.wait("key", lambda data: data.get("rotate_aes_key"), since)
    # Published once: it is the first thing that the relay cannot decrypt.
    assert_all_once(site, site.upper.publish("behind"), ["behind"])


def test_jobs_expire_while_the_lower_master_is_frozen_and_health_shows_it(network):
    site = network
    site.ping()
    expired = site.link()["jobs"]["expired"]
    site.lower.freeze()
    jobs = [site.upper.publish("behind", timeout=5) for _ in range(5)]

    site.relay.wait_for(lambda: site.link()["jobs"]["expired"] == expired + 4, "four to expire")
    code, reason = site.relay.readiness()
    assert code == 503 and "stalled" in reason
    assert site.relay.cli("health").returncode == 1

    site.lower.thaw()
    site.ping()
    assert [len(job.at(site.lower).published()) for job in jobs] == [1, 0, 0, 0, 0]
    assert site.relay.readiness()[0] == 200


def test_a_lower_master_that_is_back_is_found_without_a_job(network):
    site = network
    # A new relay has no connection to the lower master, and the frozen one accepts none.
    site.relay.stop()
    site.lower.freeze()
    site.relay.start()
    site.wait_link(connected=True)
    job = site.upper.publish("behind", timeout=5)
    site.relay.wait_for(lambda: site.link()["jobs"]["expired"], "the job to expire")
    assert site.relay.readiness()[0] == 503

    site.lower.thaw()
    site.relay.wait_for(lambda: site.relay.readiness()[0] == 200, "the relay to be ready")
    assert not job.at(site.lower).published()


def test_a_link_that_drops_packets_is_noticed_within_a_minute_and_recovers(network):
    job, resent = network.ping(), network.link()["returns"]["resent"]
    network.cable.drop_packets()
    began = time.monotonic()
    try:
        network.wait_read(job, names("m", 300))
        network.wait_link(connected=False)
        assert time.monotonic() - network.link()["state_seconds"] - began < 60
    finally:
        network.cable.mend()
    wait_until(lambda: len(arrivals(job)) == 301, "every return")
    network.lab.prove()
    network.relay.settle()
    # The kernel may still deliver a request that the relay has given up on.
    assert len(job.returns()) - 301 <= network.link()["returns"]["resent"] - resent


def test_200_ms_of_delay_is_paid_for_each_batch_and_not_for_each_return(network):
    job, minions = network.ping(), names("m", 2000)
    network.cable.delay = 0.2
    try:
        network.wait_read(job, minions)
        # One round trip for each return would take 267 s, with three in flight.
        job.wait_count(1 + len(minions), timeout=180)
        assert_all_once(network, job, ["behind", *minions])
    finally:
        network.cable.mend()


def test_a_live_job_does_not_wait_behind_a_backlog(network):
    # Over the slow link, such small batches would take more than a minute.
    network.relay.reconfigure(batch_max_items=2)
    old = network.ping()
    network.cable.delay = 0.2
    try:
        network.wait_read(old, names("m", 1000))
        old.wait_count(20)
        arrived = network.upper.publish("behind").wait("behind")["_stamp"]
    finally:
        network.cable.mend()
    assert sum(event.data["_stamp"] > arrived for event in old.wait_count(1001)) > 250
