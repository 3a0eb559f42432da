"""With nothing configured, a restart of the relay loses nothing and repeats next to nothing."""

import os
import re
import time
from collections import Counter
from pathlib import Path

import pytest

from harness import V3006, V3008, Syndic, new_jid
from harness.light import LightMinions
from harness.outage import FaultySite, arrivals, names
from harness.sharing import shared

pytestmark = pytest.mark.early


@shared
def plain(lab):
    return FaultySite.build(lab, (V3008, V3006))


@pytest.fixture
def tiers(plain):
    yield plain
    plain.cable.mend()


def store(tiers, job, minions):
    """Minions answer below, whether or not anything reads the bus."""
    tiers.crowd.answer(job, minions)
    job.at(tiers.lower).wait(minions[-1])


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_600_returns_of_40_minions_arrive_through_a_restart(tiers, end):
    fleet = LightMinions(tiers.lower, 40)
    jobs = [tiers.upper.publish(fleet.glob, "light.work", 1, 12) for _ in range(15)]
    for job in jobs:
        tiers.lower.bus.wait(f"salt/job/{job.jid}/new")
    jobs[0].wait_count(8)

    getattr(tiers.relay, end)()
    ended = time.time()
    time.sleep(5 if end == "kill" else 0)  # The unit's pause before a restart.
    tiers.relay.start()
    for job in jobs:
        job.wait_count(40)
    tiers.wait_caught_up()

    assert all(arrivals(job).keys() == set(fleet.ids) for job in jobs)
    repeated = [job.returns(name) for job in jobs for name, n in arrivals(job).items() if n > 1]
    assert not repeated or end == "kill"
    # A loaded machine takes longer over the write than the quarter second between two.
    assert all(len(copies) == 2 and copies[0].arrived > ended - 3 for copies in repeated)
    assert end == "stop" or tiers.link()["returns"]["rebuilt"] > 0


def test_returns_that_were_queued_for_a_master_that_is_down_outlive_a_stop_and_a_crash(tiers):
    tiers.relay.reconfigure(drain_timeout=1)
    job, first, second = tiers.ping(), names("first", 50), names("second", 50)
    tiers.cut()
    store(tiers, job, first)
    tiers.relay.wait_for(lambda: tiers.link()["returns"]["queued"] == 50, "a backlog")
    assert tiers.relay.stop() == 0
    tiers.relay.start()
    store(tiers, job, second)
    tiers.relay.wait_for(lambda: tiers.link()["returns"]["queued"] == 100, "both backlogs")
    tiers.relay.kill()

    tiers.cable.mend()
    tiers.relay.start()
    job.wait_count(101)
    tiers.wait_caught_up()
    assert arrivals(job) == Counter(["behind", *first, *second])


def test_its_own_job_is_not_taken_for_another_daemons_once_the_history_has_lost_it(tiers):
    tiers.wait_caught_up()
    bookmark = tiers.relay.state_dir / "bookmark.v1"
    tiers.relay.wait_for(lambda: time.time() > bookmark.stat().st_mtime + 1, "a quiet second")
    job = tiers.upper.publish("behind", "test.sleep", 3)
    tiers.lower.bus.wait(f"salt/job/{job.jid}/new")
    tiers.relay.kill()
    # As a loss of power can do to its last jobs.
    (tiers.relay.state_dir / "jobs.v1").unlink()
    job.at(tiers.lower).result("behind")

    tiers.relay.start()
    tiers.lab.prove()
    tiers.wait_caught_up()
    assert arrivals(job) == {"behind": 1}


def test_a_salt_call_in_a_gap_is_as_clean_as_a_live_one(tiers):
    tiers.relay.reconfigure(on_violation="quarantine", spool_dir=tiers.lab.folder("spool"))

    def call(word):
        assert tiers.behind.call("test.echo", word).returncode == 0
        return lambda: tiers.upper.bus.wait("*/ret/behind", lambda data: data["return"] == word)

    live = call(new_jid())().data
    tiers.relay.stop()
    wait = call(new_jid())
    tiers.relay.start()

    rebuilt = wait().data
    assert rebuilt["_relay"]["rebuilt"] and rebuilt.keys() == live.keys()
    assert not any(tiers.relay.status()["violations"].values())


class Stock(Syndic):
    """salt-syndic on the relay's own config, keys and log, as after a roll-back."""

    def __init__(self, relay):
        self.config = relay.config_dir
        super().__init__(relay.lower, relay.uppers)

    def command(self):
        program, *_ = super().command()
        return [program, "-c", self.config]


@pytest.mark.parametrize("has_spool", [False, pytest.param(True, marks=pytest.mark.long)])
def test_what_salt_syndic_carried_between_two_runs_is_not_sent_again(tiers, has_spool):
    if has_spool:
        tiers.relay.reconfigure(spool_dir=tiers.lab.folder("spool"))
    old = tiers.ping()
    tiers.relay.stop()
    store(tiers, old, ["before"])

    stock = Stock(tiers.relay)
    tiers.lab.prove()
    above, below = tiers.upper.publish("behind"), tiers.lower.publish("behind").at(tiers.upper)
    store(tiers, old, ["during"])
    for job, minion in ((above, "behind"), (below, "behind"), (old, "during")):
        job.wait(minion)
    stock.stop()
    store(tiers, above, ["after"])

    tiers.relay.start()
    tiers.lab.prove()
    tiers.wait_caught_up()
    assert arrivals(old) == Counter(["behind", "before", "during"])
    assert (arrivals(above), arrivals(below)) == (Counter(["behind", "after"]), {"behind": 1})
    assert tiers.link()["jobs"]["missed"] == 0


class SettableClock:
    """The relay's wall clock. Salt's daemons and the kernel keep the true one."""

    def __init__(self, tiers):
        self.relay, self.file = tiers.relay, tiers.lab.folder("clock") / "offset"
        self.set_back(0)
        self.relay.env = {
            "LD_PRELOAD": str(next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"))),
            "FAKETIME_TIMESTAMP_FILE": str(self.file),
            "FAKETIME_NO_CACHE": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
            "NO_FAKE_STAT": "1",
        }

    def set_back(self, seconds):
        draft = self.file.with_name("draft")
        draft.write_text(f"-{seconds}")
        draft.rename(self.file)


@pytest.fixture
def clock(tiers):
    yield SettableClock(tiers)
    tiers.relay.env = {}
    tiers.relay.kill()


def test_a_clock_that_steps_back_in_a_gap_costs_no_return(tiers, clock):
    job, early, late = tiers.ping(), names("early", 20), names("late", 20)
    tiers.relay.stop()
    store(tiers, job, early)
    clock.set_back(120)
    store(tiers, job, late)
    folder, then = job.at(tiers.lower).folder, time.time() - 120
    for path in (folder, *(folder / name / "return.p" for name in late)):
        os.utime(path, (then, then))

    tiers.relay.start()
    job.wait_count(41)
    tiers.wait_caught_up()
    assert arrivals(job) == Counter(["behind", *early, *late])


def test_a_clock_that_steps_back_after_an_overflow_does_not_stall_catch_up(tiers, clock):
    tiers.relay.reconfigure(queue_max_bytes="256KiB")
    job, minions = tiers.ping(), names("m", 100)
    tiers.cut()
    received = tiers.link()["returns"]["received"]
    tiers.crowd.answer(job, minions, **{"return": "x" * 5000})
    tiers.relay.wait_for(lambda: tiers.link()["returns"]["received"] >= received + 100, "them all")
    assert tiers.link()["returns"]["dropped"]["queue_full"] > 40

    clock.set_back(600)
    tiers.cable.mend()
    job.wait_count(101)
    tiers.wait_caught_up()
    assert arrivals(job) == Counter(["behind", *minions])


def test_without_a_job_cache_the_relay_says_which_time_may_be_missing(tiers):
    tiers.relay.reconfigure(master={"job_cache": False})
    said = r"Returns from \S+Z to \S+Z may be missing above.*job_cache: False"
    assert re.search(said, tiers.relay.log()[tiers.relay.log_start :])


def test_a_job_cache_that_is_gone_at_start_is_reported_and_searched_once_it_is_back(tiers):
    job, jobs = tiers.ping(), tiers.lower.cachedir / "jobs"
    tiers.relay.stop()
    store(tiers, job, ["missed"])
    away = jobs.rename(jobs.with_name("away"))
    try:
        tiers.relay.start()
        tiers.relay.wait_log("may be missing above until", tiers.relay.log_start)
    finally:
        away.rename(jobs)
    assert job.wait("missed")["_relay"]["rebuilt"] is True


def test_jobs_that_were_published_while_the_link_or_the_relay_was_down_are_announced(tiers):
    def missed_after(cure, count):
        since = tiers.upper.bus.mark()
        jobs = [tiers.upper.publish("behind") for _ in range(count)]
        cure()
        tiers.wait_link(connected=True)
        tiers.ping()
        assert not any(job.at(tiers.lower).published() for job in jobs)
        assert f"{count} jobs that" in tiers.relay.log()[tiers.relay.log_start :]
        return tiers.upper.bus.wait("syndic/relay/missed", since=since).data["count"]

    tiers.ping()
    tiers.cut()
    assert missed_after(tiers.cable.mend, 3) == 3
    tiers.relay.kill()
    assert missed_after(tiers.relay.start, 2) == tiers.link()["jobs"]["missed"] == 2
