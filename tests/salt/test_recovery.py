"""The spool, catch-up, the drain at exit, `replay` and `quarantine`."""

import json
import re
import shutil
import stat
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest

from harness import PASSWORD, V3006, V3008, Relay, made_up_return, wait_until
from harness.outage import FaultySite, arrivals, names
from harness.sharing import shared

MB = 1_000_000


@shared
def faulty(lab):
    return FaultySite.build(lab, (V3006, V3008))


@pytest.fixture
def tiers(faulty):
    yield faulty
    faulty.cable.mend()


def with_spool(tiers, **settings):
    spool = tiers.lab.folder("spool") / "spool"
    tiers.relay.reconfigure(spool_dir=spool, **settings)
    return spool


def wait_spooled(tiers, spool):
    """Waits until all that the relay has read is on disk. The upper master must be away."""

    def holds(tag):
        try:
            return any(tag.encode() in file.read_bytes() for file in spool.glob("*.v1"))
        except FileNotFoundError:
            return False

    # The second marker is written once the first one's group is complete.
    for _ in range(2):
        tag = f"test/spooled/{time.monotonic_ns()}"
        tiers.lower.bus.fire(tag)
        wait_until(lambda tag=tag: holds(tag), "a marker in the spool")
    return tag


def wait_received(tiers, total):
    tiers.relay.wait_for(lambda: tiers.link()["returns"]["received"] >= total, "the returns")


def by_minion(job):
    return {event.data["id"]: event.data for event in job.returns()}


def test_after_kill_9_the_backlog_arrives_and_so_do_returns_made_meanwhile(tiers):
    spool = with_spool(tiers)
    job, backlog, meanwhile = tiers.ping(), names("backlog", 200), names("meanwhile", 100)
    tiers.cut()
    tiers.crowd.answer(job, backlog, custom="kept")
    job.at(tiers.lower).wait(backlog[-1])
    event = wait_spooled(tiers, spool)
    tiers.relay.kill()
    assert {stat.S_IMODE(file.stat().st_mode) for file in spool.iterdir()} == {0o600}

    tiers.crowd.answer(job, meanwhile, retcode=2, success=False)
    job.at(tiers.lower).wait(meanwhile[-1])
    login = {"eauth": "sharedsecret", "username": "admin", "password": PASSWORD}
    below = tiers.lower.publish("behind", "cmd.run", "exit 3", metadata={"ticket": 7}, **login)
    sent = below.wait("behind")
    assert PASSWORD in str(below.load())
    runner = tiers.lower.runner("test.arg", PASSWORD)
    assert runner.returncode == 0
    tiers.cable.mend()
    tiers.relay.start()
    job.wait_count(301)
    tiers.wait_caught_up()

    assert arrivals(job) == Counter(["behind", *backlog, *meanwhile])
    assert len(tiers.upper.bus.find(event)) == 1
    returns = by_minion(job)
    assert all(returns[name]["custom"] == "kept" for name in backlog)
    assert {name for name, data in returns.items() if data["_relay"].get("rebuilt")} == {*meanwhile}
    assert all(
        (returns[name]["retcode"], returns[name]["success"]) == (2, False) for name in meanwhile
    )

    above = below.at(tiers.upper)
    for key in ("fun", "fun_args", "return", "retcode", "success", "user", "metadata"):
        assert above.wait("behind")[key] == sent[key]
    assert above.load()["user"] == "admin"
    files = (path for path in (tiers.upper.cachedir / "jobs").rglob("*") if path.is_file())
    seen_above = [event.body for event in tiers.upper.bus.events] + [f.read_bytes() for f in files]
    assert not any(PASSWORD.encode() in content for content in seen_above)


def test_returns_dropped_from_a_full_queue_are_caught_up_once(tiers):
    tiers.relay.reconfigure(queue_max_bytes="1MiB")
    job, minions = tiers.ping(), names("m", 600)
    tiers.cut()
    before = tiers.link()["returns"]["received"]
    tiers.crowd.answer(job, minions, **{"return": "x" * 5000})
    wait_received(tiers, before + len(minions))
    dropped = sum(tiers.link()["returns"]["dropped"].values())
    assert dropped > 300

    tiers.cable.mend()
    job.wait_count(1 + len(minions))
    tiers.wait_caught_up()
    assert arrivals(job) == Counter(["behind", *minions])
    assert sum("rebuilt" in data["_relay"] for data in by_minion(job).values()) >= dropped


def test_memory_stays_within_the_queue_and_32_mb_through_an_outage(tiers):
    with_spool(tiers, queue_max_bytes=8 * MB)
    job = tiers.ping()
    tiers.cut()
    # In steps, since a 3008 master cuts off any subscriber that is 10,000 events behind.
    for step in range(4):
        tiers.wait_read(job, names(f"small{step}-", 2500))
        tiers.wait_read(job, names(f"large{step}-", 150), **{"return": "x" * 100_000})
        tiers.lower.bus.flush()
    assert sum(tiers.link()["returns"]["dropped"].values()) > 0
    assert tiers.memory("VmHWM") < (8 + 32) * MB
    tiers.relay.kill()


def test_without_a_spool_the_relay_stores_no_payload(tiers):
    relay, job = tiers.relay, tiers.ping()
    tiers.cut()
    tiers.wait_read(job, names("secret-name", 50), **{"return": "secret result"})
    assert relay.stop() == 0

    own = {relay.output, relay.log_file}
    files = {path for path in relay.root.rglob("*") if path.is_file()} - own
    assert {path.name for path in files} == {
        "master", "minion", "minion.pem", "minion.pub", "syndic_master.pub",
        "bookmark.v1", "jobs.v1",
    }  # fmt: skip
    assert not any(b"secret-" in file.read_bytes() for file in relay.state_dir.iterdir())
    assert not any(b"secret " in file.read_bytes() for file in relay.state_dir.iterdir())
    assert {stat.S_IMODE(file.stat().st_mode) for file in relay.state_dir.iterdir()} == {0o600}


class RelayOnSmallDisk(Relay):
    """Its spool is on a 2 MB file system that only it has mounted."""

    def command(self):
        mount = 'mount -t tmpfs -o size=2m small "$0" && exec "$@"'
        wrapper = ["unshare", "--mount", "sh", "-c", mount, self.settings["spool_dir"]]
        return [*wrapper, *super().command()]


@pytest.mark.root
def test_a_full_disk_falls_back_to_memory_loudly_and_the_spool_recovers(tiers):
    usual, spool = tiers.relay, tiers.lab.folder("spool")
    usual.stop()
    master = {"syndic_master": tiers.cable.address}
    relay = RelayOnSmallDisk(
        tiers.lower, tiers.upper, "cramped", {"spool_dir": spool}, master=master
    )
    tiers = replace(tiers, relay=relay)
    tiers.lab.prove()
    disk = Path(f"/proc/{relay.pid}/root{spool}")

    def fill_disk():
        with pytest.raises(OSError, match="No space"), (disk / "ballast").open("ab") as ballast:
            ballast.write(bytes(3 * MB))

    job = tiers.ping()
    tiers.cut()
    fill_disk()
    tiers.wait_read(job, names("a", 100), **{"return": "x" * 1000})
    relay.wait_log("No space left on device")
    relay.wait_for(lambda: relay.status()["spool"]["degraded"], "the spool to be degraded")
    tiers.cable.mend()
    job.wait_count(101)

    tiers.cut()
    fill_disk()
    tiers.wait_read(job, names("b", 100), **{"return": "x" * 1000})
    relay.wait_for(lambda: relay.status()["spool"]["degraded"], "the spool to be degraded")
    (disk / "ballast").unlink()
    relay.wait_for(lambda: not relay.status()["spool"]["degraded"], "the spool to recover")
    wait_spooled(tiers, disk)

    # The file system goes with the process, so the next relay starts from a copy.
    relay.freeze()
    copy = shutil.copytree(disk, tiers.lab.folder("copy") / "spool")
    relay.kill()
    tiers.cable.mend()
    usual.reconfigure(spool_dir=copy)
    job.wait_count(201)
    usual.settle()
    assert arrivals(job) == Counter(["behind", *names("a", 100), *names("b", 100)])


def test_sigterm_drains_the_queue(tiers):
    tiers.relay.reconfigure(batch_max_items=20, drain_timeout=150)
    job, minions = tiers.ping(), names("m", 300)
    tiers.cable.delay = 0.2
    tiers.wait_read(job, minions)
    assert tiers.relay.stop() == 0
    job.wait_count(301)
    assert arrivals(job) == Counter(["behind", *minions])


def test_what_sigterm_cannot_drain_is_logged_and_kept_in_the_spool(tiers):
    with_spool(tiers, drain_timeout=1)
    job, minions = tiers.ping(), names("m", 37)
    tiers.cut()
    tiers.wait_read(job, minions)
    since = len(tiers.relay.log())
    assert tiers.relay.stop() == 0
    assert "37 returns" in tiers.relay.log()[since:]

    tiers.cable.mend()
    tiers.relay.start()
    job.wait_count(38)
    tiers.relay.settle()
    assert arrivals(job) == Counter(["behind", *minions])


def test_a_lost_bookmark_is_reported_and_replay_sends_what_was_missed(tiers):
    first, second = tiers.ping(), tiers.ping()
    second.at(tiers.lower).result("behind")
    tiers.relay.stop()
    tiers.crowd.answer(first, names("early", 20), retcode=1)
    time.sleep(0.1)  # File times come from a coarse clock.
    since = f"@{time.time():.3f}"
    time.sleep(0.1)
    tiers.crowd.answer(second, names("late", 30))
    second.at(tiers.lower).wait("late29")
    shutil.rmtree(tiers.relay.state_dir)
    tiers.relay.start()
    tiers.relay.wait_log("may be missing above", tiers.relay.log_start)
    said = r"WARNING.*There is no bookmark.* until \d{4}-\d\d-\d\dT[\d:]{8}Z may be missing"
    assert re.search(said, tiers.relay.log()[tiers.relay.log_start :])
    tiers.wait_link(connected=True)
    tiers.relay.settle()
    starts, connects = len(tiers.upper.bus.find("syndic/relay/start")), tiers.link()["connects"]

    dry = tiers.relay.cli("replay", "--since", since, "--dry-run")
    assert dry.returncode == 0
    listed = {tuple(line.split("\t")[:2]) for line in dry.stdout.splitlines()}
    ours = {entry for entry in listed if entry[0] in (first.jid, second.jid)}
    assert ours == {(second.jid, name) for name in names("late", 30)}
    tiers.relay.settle()
    assert arrivals(second) == {"behind": 1}

    by_time = tiers.relay.cli("replay", "--since", since)
    assert (by_time.returncode, "reactors" in by_time.stderr) == (0, True)
    assert re.search(r"\b(3\d) of \1 returns sent", by_time.stderr)
    assert tiers.relay.cli("replay", "--jid", first.jid).returncode == 0
    tiers.relay.settle()
    assert arrivals(second) == Counter(["behind", *names("late", 30)])
    assert arrivals(first) == Counter(["behind", "behind", *names("early", 20)])
    assert first.result("early7")["retcode"] == 1
    assert first.wait("early7")["_relay"]["rebuilt"] is True

    # The daemon beside it was not disturbed, and the upper master saw no second one start.
    assert tiers.link()["connects"] == connects
    assert len(tiers.upper.bus.find("syndic/relay/start")) == starts
    tiers.lab.prove()


def test_a_quarantined_return_can_be_listed_shown_sent_and_dropped(tiers):
    with_spool(tiers, on_violation="quarantine")
    job, cli = tiers.ping(), tiers.relay.cli
    for minion in ("wanted", "unwanted\x1b[2J"):
        tiers.lower.bus.fire(*made_up_return(job.jid, minion, retcode=None, custom=minion))

    def listed():
        lines = cli("quarantine", "list", "--json").stdout.splitlines()
        return {held["minion"][:8]: held for held in map(json.loads, lines)}

    wait_until(lambda: len(listed()) == 2, "two returns in quarantine")
    wanted, unwanted = listed()["wanted"], listed()["unwanted"]
    assert (wanted["jid"], wanted["violations"]) == (job.jid, ["retcode is null"])
    assert "\x1b" not in cli("quarantine", "list").stdout
    assert cli("quarantine", "show", wanted["id"]).json()["data"]["custom"] == "wanted"
    tiers.relay.settle()
    assert arrivals(job) == {"behind": 1}

    tiers.cut()
    assert cli("quarantine", "send", wanted["id"], "--timeout", 2).returncode == 1
    assert len(listed()) == 2
    tiers.cable.mend()
    assert cli("quarantine", "send", wanted["id"]).returncode == 0
    assert cli("quarantine", "drop", unwanted["id"]).returncode == 0
    assert listed() == {}
    assert (job.wait("wanted")["retcode"], job.wait("wanted")["custom"]) == (None, "wanted")
    tiers.relay.settle()
    assert arrivals(job) == {"behind": 1, "wanted": 1}
