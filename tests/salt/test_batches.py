"""A batch run shows every minion's result, in turn, as it does for direct minions."""

import contextlib
import functools
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import V3006, V3008, V3008_4, Minion
from harness.callers import objects_in, side_by_side
from harness.light import LightMinions
from harness.process import Result
from harness.releases import salt_program
from harness.sharing import on_caller_sites, on_pairs


@contextlib.contextmanager
def under_load(site):
    """Keeps both masters and the relay busy with pings to 20 other minions, or fails."""
    noise, stop = LightMinions(site.lower, 20, "noise"), threading.Event()

    def ping():
        rounds = 0
        while not stop.wait(0.3):
            site.upper.publish(noise.glob).wait_count(len(noise.ids))
            rounds += 1
        return rounds

    with ThreadPoolExecutor(1) as pool:
        load = pool.submit(ping)
        try:
            yield
        finally:
            stop.set()
    assert load.result() > 0, "no ping was answered while the test ran"


@on_pairs((V3006, V3006))
def test_under_load_fails_when_its_load_dies(site, monkeypatch):
    has_died = threading.Event()

    def die(*_):
        has_died.set()
        raise ConnectionError("the load has died")

    monkeypatch.setattr(site.upper, "publish", die)
    with pytest.raises(ConnectionError), under_load(site):
        assert has_died.wait(30)


def batch(site, fleet, size, *work):
    """Runs `light.work` in batches. Gives the run and the objects that it printed."""
    ran = site.upper.salt("-t", 180, "-b", size, "--failhard", fleet.glob, "light.work", *work)
    return ran, objects_in(ran.stdout)


def assert_whole(site, fleet, ran, printed):
    assert ran.returncode == 0 and "respond" not in ran.stdout, ran
    results = [
        (minion, shown[minion]) for shown in printed for minion in shown if minion in fleet.ids
    ]
    assert sorted(results) == [(minion, f"{minion} worked") for minion in fleet.ids], ran
    assert [shown.get("retcode") for shown in printed] == [0] * len(fleet.ids), ran


@on_pairs((V3006, V3006), (V3008, V3008))
def test_a_batch_of_34_percent_over_100_minions_sees_every_retcode(site):
    fleet = LightMinions(site.lower, 100)
    with under_load(site):
        assert_whole(site, fleet, *batch(site, fleet, "34%", 0, 2))


@pytest.mark.long
@pytest.mark.parametrize("run", range(20))
@on_pairs((V3006, V3006), (V3008, V3008))
def test_a_batch_of_34_percent_twenty_times(site, run):
    test_a_batch_of_34_percent_over_100_minions_sees_every_retcode(site)


@on_pairs((V3008, V3008))
def test_batches_that_share_a_jid_and_overlap_give_up_on_nobody(site):
    # The work outlasts `syndic_wait`, before which no batch ends.
    fleet = LightMinions(site.lower, 12)
    since = site.upper.bus.mark()
    assert_whole(site, fleet, *batch(site, fleet, 3, 0.5, 3))
    returns = site.upper.bus.find(
        "salt/job/*/ret/*", lambda data: data["fun"] == "light.work", since
    )
    (jid,) = {event.data["jid"] for event in returns}
    site.settle()
    assert site.upper.job(jid).expected() == set(fleet.ids)


@pytest.mark.long
@on_pairs((V3008_4, V3008))
def test_nor_do_they_under_a_master_that_takes_no_registration(site):
    test_batches_that_share_a_jid_and_overlap_give_up_on_nobody(site)


@pytest.mark.long
@pytest.mark.parametrize(("minions", "size"), [(8, 1), (12, 2), (8, 2), (15, 3)] * 4)
@on_pairs((V3008, V3008))
def test_overlapping_batches_of_any_size_give_up_on_nobody_under_load(site, minions, size):
    fleet = LightMinions(site.lower, minions)
    with under_load(site):
        assert_whole(site, fleet, *batch(site, fleet, size, 0.1, 2.5))


def results_of(ran):
    """The minions that a batch run showed a result of, if it ended well."""
    assert ran.returncode == 0 and "respond" not in ran.stdout, ran
    printed = objects_in(ran.stdout)
    return sorted(key for shown in printed for key in shown if key not in ("retcode", "jid"))


def in_batches(site, size, *job):
    return site.upper.cli("salt", "--out=json", "-b", size, "--failhard", *job)


@pytest.mark.early
@on_caller_sites((V3008, "below"))
def test_long_batches_run_in_turn_with_the_default_timeouts(caller_site):
    site, web = caller_site, ["web1", "web2", "web3"]
    for minion in web:
        Minion(site.lower, minion)
    fleet = LightMinions(site.lower, 7)
    site.lab.prove()
    since = site.lower.bus.mark()

    def ping_meanwhile(*target):
        site.lower.bus.wait("salt/job/*/ret/web?", lambda data: data["fun"] == "test.sleep", since)
        return site.upper.cli("salt", "--out=json", *target, "test.ping")

    runs = side_by_side(
        {
            "alone": functools.partial(in_batches, site, 1, "web*", "test.sleep", 28),
            "overlapping": functools.partial(in_batches, site, 3, fleet.glob, "light.work", 3, 30),
            "by grain": functools.partial(ping_meanwhile, "-C", "G@id:behind"),
            "all": functools.partial(ping_meanwhile, "*"),
        }
    )
    assert (results_of(runs["alone"]), results_of(runs["overlapping"])) == (web, fleet.ids)
    events = site.lower.bus.find("salt/job/*", lambda data: data.get("fun") == "test.sleep", since)
    steps = [event.tag.split("/")[3] for event in events]
    assert [step for step in steps if step != "publish"] == ["new", "ret"] * 3

    # The master had the batch's minions as the relay's resources then. That must change no job.
    everyone = dict.fromkeys(["behind", "direct", "relay", *web, *fleet.ids], True)
    assert (runs["by grain"].returncode, runs["by grain"].json()) == (0, {"behind": True})
    assert (runs["all"].returncode, runs["all"].json()) == (0, everyone)


@pytest.mark.early
@on_caller_sites((V3008, "absent"))
def test_a_command_that_stalls_at_its_timeout_still_waits_for_a_long_batch(caller_site):
    """On waking, one of its batches reads all that the relay has said to them meanwhile."""
    site, fleet = caller_site, LightMinions(caller_site.lower, 8, "stalled")
    since, processes = site.lower.bus.mark(), site.lab.processes
    salt = [salt_program(V3008, "salt"), "-c", site.upper.config_dir, "--out=json"]
    command = processes.spawn(
        [*salt, "-b", 1, fleet.glob, "light.last", 35], site.upper.env, stdout=subprocess.PIPE
    )
    for minion in fleet.ids:
        batch_of = {"fun": "light.last", "minions": [minion]}.items()
        site.lower.bus.wait("salt/job/*/new", lambda data, its=batch_of: its <= data.items(), since)
    time.sleep(1.5)
    command.send_signal(signal.SIGSTOP)
    time.sleep(4.5)
    command.send_signal(signal.SIGCONT)
    stdout, _ = command.communicate(timeout=90)
    assert results_of(Result(command.returncode, stdout.decode(), "")) == fleet.ids


def assert_no_short_batch_run_stops_early(site, runs):
    """Each run has three minions that no run before it had."""
    fleet = LightMinions(site.lower, 3 * runs)
    groups = [tuple(fleet.ids[n : n + 3]) for n in range(0, 3 * runs, 3)]
    work = ("light.work", 0, 1.5)
    jobs = {
        ids: functools.partial(in_batches, site, 1, "-L", ",".join(ids), *work) for ids in groups
    }
    with under_load(site):
        ran = side_by_side(jobs, width=6)
    assert [tuple(results_of(ran[ids])) for ids in groups] == groups


@on_caller_sites((V3008, "absent"))
def test_short_batches_on_a_busy_bus(caller_site):
    assert_no_short_batch_run_stops_early(caller_site, 6)


@pytest.mark.long
@on_caller_sites((V3008, "absent"))
def test_short_batches_on_a_busy_bus_200_times(caller_site):
    assert_no_short_batch_run_stops_early(caller_site, 200)
