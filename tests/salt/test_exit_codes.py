"""A failure below is a failure at the top: for one job, for batches and for orchestrations."""

import contextlib
import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import EAUTH, UPPER, V3006, V3007, V3008, Api, Master, Minion, Relay
from harness.light import LightMinions
from harness.recording import api_stream
from harness.sharing import on_pairs

ORCHESTRATION = """
roll out:
  salt.state: [{tgt: 'behind*'}, {sls: stop}, {batch: 1}, {failhard: true}, {timeout: 90}]
"""


def test_a_command_that_fails_two_tiers_down_fails_everywhere_at_the_top(lab):
    top = Master(lab, "top", V3008, UPPER | EAUTH)
    middle, bottom = Master(lab, "middle", V3007, UPPER), Master(lab, "bottom", V3006)
    Minion(bottom, "deep")
    Relay(bottom, middle, "site")
    Relay(middle, top, "region")
    lab.prove()
    stream, since = api_stream(Api(top)), top.bus.mark()

    ran = top.salt("deep", "cmd.run", "echo broken; exit 3")
    assert (ran.returncode, ran.json()) == (1, {"deep": "broken"})
    event = top.bus.wait("salt/job/*/ret/deep", lambda data: data["fun"] == "cmd.run", since)
    failure = {"return": "broken", "retcode": 3, "success": False}
    whole = failure | {"fun_args": ["echo broken; exit 3"]}
    assert event.data.items() >= whole.items()
    assert event.data["_relay"]["hops"] == ["site", "region"]

    jid = event.data["jid"]
    assert top.job(jid).result("deep") == failure
    assert top.runner("jobs.lookup_jid", jid).json() == {"deep": "broken"}
    assert top.runner("jobs.list_job", jid).json()["Result"] == {"deep": failure}

    stream.catch_up()
    lines = re.findall(rf'^data: (.*"{event.tag}".*)$', stream.path.read_text(), re.MULTILINE)
    assert [json.loads(line)["data"].items() >= whole.items() for line in lines] == [True]


def ran_state(site, since):
    """The minions that a state run was published to, below."""
    site.settle()
    jobs = site.lower.bus.find(
        "salt/job/*/new", lambda data: data["fun"].startswith("state."), since
    )
    return [minion for job in jobs for minion in job.data["tgt"]]


@on_pairs((V3006, V3006), (V3008, V3008))
def test_failhard_stops_a_batch_and_an_orchestration_after_the_first_minion(site):
    Minion(site.lower, "behind2")
    site.write_file("stop.sls", "broken: test.fail_without_changes")
    site.write_file("roll_out.sls", ORCHESTRATION)
    site.lab.prove()

    since = site.lower.bus.mark()
    ran = site.upper.salt("-b", 1, "--failhard", "behind*", "state.apply", "stop")
    assert ran.returncode != 0 and "Failure!" in ran.stdout, ran
    assert ran_state(site, since) in (["behind"], ["behind2"])

    since = site.lower.bus.mark()
    ran = site.upper.runner("state.orchestrate", "roll_out")
    assert ran.returncode != 0 and "Failure!" in ran.stdout, ran
    assert ran_state(site, since) in (["behind"], ["behind2"])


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
    return ran, [json.loads(text) for text in re.findall(r"(?ms)^\{$.*?^\}$", ran.stdout)]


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
@pytest.mark.parametrize(("minions", "size"), [(8, 1), (12, 2), (8, 2), (15, 3)] * 4)
@on_pairs((V3008, V3008))
def test_overlapping_batches_of_any_size_give_up_on_nobody_under_load(site, minions, size):
    fleet = LightMinions(site.lower, minions)
    with under_load(site):
        assert_whole(site, fleet, *batch(site, fleet, size, 0.1, 2.5))
