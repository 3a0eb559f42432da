"""`tap`, `check` and `verify` on real masters, and on what Salt's own tools write."""

import json

import msgpack

from harness import Api, Master, Minion, Syndic, made_up_return, relay_binary, salt_program
from harness.recording import Recording, api_stream, state_event, tap


def command(site, *args):
    return site.lab.processes.run([relay_binary(), *args])


def test_tap_filters_by_tag_and_loses_nothing(site):
    recording = tap(site.lower, "--json", "tapped/*", "harness/recording/*")
    site.lower.bus.fire("untapped/event")
    site.lower.bus.fire("tapped/a/b", {"odd": {1: b"\xff", "$x": msgpack.ExtType(5, b"1")}})
    assert recording.finish() == 0
    (line,) = [line for line in recording.lines() if not line["tag"].startswith("harness/")]
    odd = {"$int:1": {"$bin": "/w=="}, "$$x": {"$ext": [5, "MQ=="]}}
    assert (line["v"], line["tag"], line["data"]["odd"]) == (1, "tapped/a/b", odd)


def test_tap_stops_at_its_count(site):
    recording = tap(site.lower, "--count", 1, "harness/recording/*")
    assert recording.wait_exit() == 0
    assert recording.path.read_text().count("\t{\n") == 1


def test_tap_outlives_a_restart_and_owns_up_to_the_gap(lab):
    master = Master(lab, "lower", start=False)
    refused = lab.processes.run([relay_binary(), "tap", "-c", master.config_dir])
    assert refused.returncode == 1 and "is salt-master running" in refused.stderr
    master.start()
    master.wait_ready()
    recording = tap(master)
    master.restart()
    assert recording.finish() == 1
    assert "lost the event bus" in recording.log()


def test_check_and_verify_read_every_real_format(site):
    lower = tap(site.lower, "--json")
    uppers = [
        tap(site.upper, "--json"),
        tap(site.upper),
        state_event(site.upper),
        state_event(site.upper, "pretty=True"),
        api_stream(Api(site.upper)),
    ]
    job = site.upper.publish(["direct", "behind"], "cmd.run", "echo 'naïve\t{'; exit 3")
    job.wait_count(2)
    odd = {"return": [{1: float("nan"), 2: 1e-7}, {"$key": None}]}
    site.lower.bus.fire(*made_up_return(job.jid, "broken", retcode=None, **odd))
    site.settle()
    for recording in (lower, *uppers):
        recording.catch_up()
        recording.kill()

    for upper in uppers:
        checked = command(site, "check", upper.path)
        assert checked.returncode == 1, checked
        assert f"job {job.jid}, minion broken: retcode is null" in checked.stdout
        assert "returns: 3, violations: 1," in checked.stdout
        verified = command(site, "verify", "--json", lower.path, upper.path)
        report = verified.json()
        assert (verified.returncode, report["intact"], report["only_upper"]) == (0, 2, 1), report
        assert report["delay_ms"]["min"] > 0


def test_check_reads_a_state_event_run_that_ended_by_itself(site):
    program = salt_program(site.upper.release, "salt-run")
    arguments = ["-c", site.upper.config_dir, "state.event", "harness/recording/*", "count=1"]
    recording = Recording(site.upper, [program, *arguments])
    recording.wait_exit()
    checked = command(site, "check", "--json", recording.path)
    assert (checked.returncode, json.loads(checked.stdout)["totals"]["events"]) == (0, 1), checked


def test_verify_shows_what_the_stock_syndic_loses(site):
    site.relay.stop()
    Syndic(site.lower, site.upper, "stock")
    Minion(site.lower, "big", {"max_event_size": 8 << 20})
    site.lab.prove()
    lower, upper = tap(site.lower, "--json"), tap(site.upper, "--json")
    job = site.upper.publish(["big"], "cmd.run", "printf %3000000s x")
    assert len(job.at(site.lower).result("big")["return"]) == 3_000_000
    assert job.result("big")["return"] == "VALUE_TRIMMED"
    assert (lower.finish(), upper.finish()) == (0, 0)

    verified = command(site, "verify", "--json", "--examples", 1000, lower.path, upper.path)
    assert verified.returncode == 1
    (altered,) = [
        found for found in verified.json()["examples"]["altered"] if found["jid"] == job.jid
    ]
    dropped = {found["field"] for found in altered["fields"] if found["change"] == "dropped"}
    assert dropped >= {"user", "cmd"}
    assert "user dropped in " in command(site, "verify", lower.path, upper.path).stdout
    assert "return was trimmed" in command(site, "check", upper.path).stdout
