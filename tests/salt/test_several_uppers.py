"""One relay under two upper masters, each with a key of its own."""

import resource
import shutil
from dataclasses import dataclass

import pytest

from harness import UPPER, V3006, V3008, Gate, Lab, Master, Minion, Relay, made_up_return, new_jid
from harness.sharing import shared


@dataclass
class Fork:
    lab: Lab
    north: Master
    south: Master
    lower: Master
    relay: Relay

    def arrivals(self, jid, minion="web1"):
        """How often a return has reached north and south, once nothing is on its way."""
        self.relay.settle()
        return tuple(len(upper.job(jid).returns(minion)) for upper in (self.north, self.south))

    def run_below(self):
        job = self.lower.publish("web1")
        job.wait("web1")
        return job.jid

    def start_gated(self, upper):
        gate = Gate(self.lab.folder("gate"))
        job = upper.publish("web1", "cmd.run", gate.command)
        gate.wait_reached()
        return job, gate

    def kill(self, upper):
        """Kills an upper master with no request in flight, and waits for the relay to notice."""
        self.relay.settle()
        upper.kill()
        index = self.relay.uppers.index(upper)
        self.relay.wait_for(
            lambda: self.relay.status()["uppers"][index]["state"] != "connected", "a lost link"
        )


@shared
def fork(lab):
    north, south = Master(lab, "north", V3008, UPPER), Master(lab, "south", V3006, UPPER)
    lower = Master(lab, "lower")
    Minion(lower, "web1")
    return Fork(lab, north, south, lower, Relay(lower, [north, south]))


def test_each_return_goes_to_the_master_that_asked(fork):
    jobs = [upper.publish("web1") for upper in (fork.north, fork.south) * 5]
    for job in jobs:
        job.wait("web1")

    assert [fork.arrivals(job.jid) for job in jobs] == [(1, 0), (0, 1)] * 5


@pytest.mark.parametrize("fault", ["kill", "freeze"])
def test_one_master_is_served_while_the_other_is_out(fork, fault):
    getattr(fork.north, fault)()
    # These wait for north, ahead of all that follows.
    fork.lower.bus.fire_many(("app/noise", {"n": n}) for n in range(100))

    answers = [fork.south.publish("web1").wait("web1")["return"] for _ in range(5)]

    assert answers == [True] * 5
    fork.relay.wait_for(
        lambda: fork.relay.status()["uppers"][0]["events"]["queued"] >= 100, "north's backlog"
    )


def test_a_return_waits_for_the_master_that_asked(fork):
    job, gate = fork.start_gated(fork.south)
    fork.kill(fork.south)
    gate.open()
    job.at(fork.lower).wait("web1")
    fork.relay.settle()

    fork.south.start()

    assert job.result("web1")["retcode"] == 0
    assert fork.arrivals(job.jid) == (0, 1)


def test_routes_outlive_a_restart_of_the_relay_without_a_spool(fork):
    gated = [fork.start_gated(upper) for upper in (fork.north, fork.south) * 2]
    records = [job.load() for job, _ in gated]
    fork.relay.restart()
    fork.lab.prove()

    for job, gate in gated:
        gate.open()
        job.result("web1")

    assert [fork.arrivals(job.jid) for job, _ in gated] == [(1, 0), (0, 1)] * 2
    assert [job.load() for job, _ in gated] == records


@pytest.mark.parametrize("copies", [False, True])
def test_returns_from_a_restart_are_caught_up_once_for_the_right_masters(fork, copies):
    fork.relay.reconfigure(master={"syndic_forward_all_events": copies})
    delivered = fork.run_below()
    gated = [fork.start_gated(upper) for upper in (fork.north, fork.south)]
    fork.relay.settle()
    fork.relay.stop()
    for job, gate in gated:
        gate.open()
        job.at(fork.lower).result("web1")
    below = fork.run_below()

    fork.relay.start()
    fork.lab.prove()
    fork.relay.wait_for(lambda: not fork.relay.status()["lower"]["catching_up"], "catch-up")

    homes = [(1, 1)] * 2 if copies else [(1, 0), (0, 1)]
    assert [fork.arrivals(job.jid) for job, _ in gated] == homes
    assert [sum(fork.arrivals(jid)) for jid in (delivered, below)] == [1 + copies] * 2


def forget_routes(fork, **master):
    """Restarts the relay so that only the lower job cache knows where a job came from."""
    fork.relay.stop()
    shutil.rmtree(fork.relay.state_dir)
    fork.relay.reconfigure(master={"syndic_failover": "ordered", **master})


@pytest.mark.parametrize("has_history", [True, False])
def test_returns_go_home_just_after_40000_other_jids(fork, has_history):
    # The other returns take lookups and room in the job table, but spare the upper masters. That
    # makes their jobs smaller, so the table is too.
    quiet = {"syndic_mode": "cluster", "master_id": "site-7", "syndic_failover": "ordered"}
    fork.relay.reconfigure(master=quiet, job_table_max_bytes="4MiB")
    jobs = [fork.south.publish("web1") for _ in range(16)]
    for job in jobs:
        job.wait("web1")
    if not has_history:
        forget_routes(fork, **quiet)

    others = [made_up_return(new_jid(), "noise", master_id="site-7") for _ in range(40_000)]
    # The relay meets them all at once.
    fork.relay.freeze()
    fork.lower.bus.fire_many(others + [made_up_return(job.jid, "late") for job in jobs])
    fork.lower.bus.flush()
    fork.relay.thaw()

    for job in jobs:
        job.wait("late")
    assert not any(job.at(fork.north).returns() for job in jobs)
    assert fork.relay.losses() == 0


def test_a_return_waits_out_failed_reads_of_the_job_cache_and_goes_home(fork):
    job = fork.south.publish("web1")
    job.wait("web1")
    forget_routes(fork)
    fork.relay.settle()

    limits = resource.prlimit(fork.relay.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(fork.relay.pid, resource.RLIMIT_NOFILE, (0, limits[1]))
    fork.lower.bus.fire(*made_up_return(job.jid, "late"))
    fork.relay.wait_log("Cannot read the lower job cache", fork.relay.log_start)
    resource.prlimit(fork.relay.pid, resource.RLIMIT_NOFILE, limits)

    assert fork.arrivals(job.jid, "late") == (0, 1)


def test_master_id_routes_a_return_whose_job_has_no_recorded_origin(fork):
    fork.relay.reconfigure(master={"syndic_failover": "ordered"})
    jid = new_jid()

    fork.lower.bus.fire(*made_up_return(jid, "web1", master_id=fork.relay.name_of(fork.south)))

    assert fork.arrivals(jid) == (0, 1)


def test_a_jobs_recorded_origin_outranks_a_returns_master_id(fork):
    job = fork.north.publish("web1")
    job.wait("web1")

    fork.lower.bus.fire(*made_up_return(job.jid, "liar", master_id=fork.relay.name_of(fork.south)))

    assert fork.arrivals(job.jid, "liar") == (1, 0)


def test_a_job_with_the_relays_own_master_id_is_not_run(fork):
    fork.relay.reconfigure(master={"master_id": "site-7"})

    own = fork.north.publish("web1", master_id="site-7")
    other = fork.north.publish("web1", master_id="elsewhere")

    assert other.wait("web1")["master_id"] == "elsewhere"
    assert not own.at(fork.lower).published()


def test_ordered_failover_prefers_the_first_master_that_is_up(fork):
    fork.relay.reconfigure(master={"syndic_failover": "ordered"})
    assert [fork.arrivals(fork.run_below()) for _ in range(3)] == [(1, 0)] * 3

    fork.kill(fork.north)

    assert [fork.arrivals(fork.run_below()) for _ in range(3)] == [(0, 1)] * 3


def test_random_failover_spreads_jobs_and_keeps_each_together(fork):
    jids = [new_jid() for _ in range(40)]

    fork.lower.bus.fire_many(made_up_return(jid, f"web{n}") for n in range(3) for jid in jids)

    assert {fork.arrivals(jid, "*") for jid in jids} == {(3, 0), (0, 3)}


def test_syndic_forward_all_events_copies_returns_to_every_master(fork):
    fork.relay.reconfigure(master={"syndic_forward_all_events": True})

    job = fork.north.publish("web1", "cmd.run", "exit 4")

    copy = job.at(fork.south)
    assert copy.result("web1") == job.result("web1")
    assert (copy.load()["fun"], copy.load()["arg"]) == ("cmd.run", ["exit 4"])
    assert fork.arrivals(job.jid) == fork.arrivals(fork.run_below()) == (1, 1)


def test_an_event_goes_to_every_master(fork):
    tag = f"app/{new_jid()}"

    fork.lower.bus.fire(tag)
    fork.relay.settle()

    assert len(fork.north.bus.find(tag)) == len(fork.south.bus.find(tag)) == 1


def test_cluster_mode_forwards_only_returns_and_minion_lists(fork):
    fork.relay.reconfigure(master={"syndic_mode": "cluster", "master_id": "site-7"})
    tag, own = f"app/{new_jid()}", new_jid()
    fork.lower.bus.fire_many([(tag, {}), made_up_return(own, "web1", master_id="site-7")])
    fork.lower.bus.flush()

    for upper in (fork.north, fork.south):
        job = upper.publish("web1")
        job.result("web1")
        assert upper.bus.wait(job.jid, lambda data: data["minions"]).data["minions"] == ["web1"]
    fork.relay.wait_idle()

    for upper in (fork.north, fork.south):
        upper.bus.flush()
        assert not upper.bus.find(f"*{tag}") + upper.job(own).returns()


@pytest.mark.parametrize(
    ("settings", "passed"),
    [
        ({"events_exclude": ["salt/beacon/*", "salt/auth", "salt/job/*"]}, ["app/a", "app/b/c"]),
        ({"events_include": ["app/*", "harness/*"]}, ["app/a", "app/b/c"]),
        ({"events_include": ["app/*", "harness/*"], "events_exclude": ["app/b*"]}, ["app/a"]),
    ],
    ids=["exclude", "include", "both"],
)
def test_event_filters_never_apply_to_returns(fork, settings, passed):
    fork.relay.reconfigure(**settings)
    probe, since = new_jid(), fork.north.bus.mark()
    tags = ["app/a", "app/b/c", "salt/auth", "salt/beacon/web1/load/"]

    fork.lower.bus.fire_many((tag, {"probe": probe}) for tag in tags)
    job = fork.north.publish("web1")

    assert job.result("web1")["return"] is True
    fork.relay.settle()
    job.wait_expected("web1")
    arrived = fork.north.bus.find("*", lambda data: data.get("probe") == probe, since)
    prefixed = [f"syndic/relay/{tag}" for tag in passed]
    assert sorted(event.tag for event in arrived) == passed + prefixed


def test_upper_masters_may_share_a_key(fork):
    fork.relay.stop()
    twin = Master(fork.lab, "twin", V3006, UPPER, key="master south")
    Relay(fork.lower, [fork.south, twin], "second")
    fork.lab.prove()

    for upper in (fork.south, twin):
        assert upper.publish("web1").wait("web1")["_relay"]["hops"] == ["second"]
