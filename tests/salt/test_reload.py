"""SIGHUP applies new settings to a running relay, and loses no return."""

from collections import Counter
from dataclasses import dataclass

import pytest

from harness import UPPER, V3006, V3008, Gate, Lab, Master, Minion, Relay, made_up_return
from harness.sharing import on_pairs, shared


@on_pairs((V3006, V3006))
def test_filters_and_the_log_level_change_while_returns_flow(site):
    relay, job, since = site.relay, site.ping(), site.upper.bus.mark()
    connects, start = relay.status()["uppers"][0]["connects"], len(relay.log())
    for turn in range(4):
        site.lower.bus.fire_many(made_up_return(job.jid, f"m{turn}-{n}") for n in range(100))
        relay.reload(events_exclude=["app/*"] if turn % 2 else [])
        site.lower.bus.fire(f"app/{turn}")
        site.lower.bus.fire(f"harness/read/{turn}")
        site.upper.bus.wait(f"harness/read/{turn}", since=since)
    site.settle()
    assert Counter(Counter(event.tag for event in job.returns("m*")).values()) == {1: 400}
    assert [event.tag for event in site.upper.bus.find("app/*", since=since)] == ["app/0", "app/2"]
    assert relay.status()["uppers"][0]["connects"] == connects

    assert site.ping().jid not in relay.log_file.read_text()
    relay.reload({"log_level": "debug"})
    loud = site.ping()
    relay.wait_for(lambda: loud.jid in relay.log_file.read_text(), "a debug line")
    # `-l info` still rules standard error.
    assert loud.jid not in relay.log()[start:]


@on_pairs((V3006, V3006))
def test_a_bad_file_leaves_the_old_settings_and_one_that_needs_a_restart_is_named(site):
    relay, broken = site.relay, site.relay.config_dir / "master.d/broken.conf"
    relay.reload(jobs_allow=["test.ping"])
    broken.parent.mkdir(exist_ok=True)
    broken.write_text("syndic_relay: [\n")
    try:
        assert relay.reload(jobs_allow=["*"])["has_failed"]
        relay.wait_log(f"Not reloaded, so the old settings stay: {broken}")
        assert "syndic_relay_reload_failed 1" in relay.get("/metrics")
        assert "FAILED" in relay.cli("status").stdout
        assert site.upper.publish("behind", "test.echo", 1).wait("behind")["retcode"] == 1
    finally:
        broken.unlink()

    reloads = relay.reload(batch_max_items=7)
    assert not reloads["has_failed"] and reloads["needs_restart"] == [
        "syndic_relay.batch_max_items"
    ]
    relay.wait_log("these need a restart: syndic_relay.batch_max_items")
    assert site.upper.publish("behind", "test.echo", 1).wait("behind")["retcode"] == 0


@dataclass
class Move:
    """A relay under `old`. `new` has its key, but is not in its `syndic_master`."""

    lab: Lab
    old: Master
    new: Master
    relay: Relay

    def serve(self, *uppers):
        names = [f"{upper.address}:{upper.ret_port}" for upper in uppers]
        assert not self.relay.reload({"syndic_master": names})["has_failed"]
        self.relay.uppers = list(uppers)

    def wait_links(self, count):
        self.relay.wait_for(lambda: len(self.relay.status()["uppers"]) == count, "a link to end")


@shared
def masters(lab):
    lower = Master(lab, "lower")
    Minion(lower, "web1")
    return lab, Master(lab, "old", V3006, UPPER), Master(lab, "new", V3008, UPPER), lower


def start_move(masters, **settings):
    lab, old, new, lower = masters
    name = {"syndic_master": [f"{old.address}:{old.ret_port}"]}
    relay = Relay(lower, old, settings={"drain_timeout": 3} | settings, master=name)
    new.accept(relay.id, relay.key)
    lab.prove()
    # The one key that is pinned would else bind the new master too.
    new.wait_ready()
    pin = relay.pki_dir / f"syndic_master.{new.address}:{new.ret_port}.pub"
    pin.write_text((new.pki_dir / "master.pub").read_text())
    return Move(lab, old, new, relay)


def test_a_site_moves_to_another_master_and_back_without_a_restart(masters):
    move = start_move(masters)
    gate = Gate(move.lab.folder("gate"))
    running = move.old.publish("web1", "cmd.run", gate.command)
    gate.wait_reached()

    move.serve(move.old, move.new)
    move.lab.prove()
    assert move.relay.status()["uppers"][0]["connects"] == 1

    move.serve(move.new)
    refused = move.old.publish("web1")
    assert "taken out of the site's syndic_master" in refused.wait("web1")["return"]
    move.wait_links(1)
    gate.open()
    assert running.at(move.new).result("web1")["retcode"] == 0

    move.serve(move.old)
    move.lab.prove()
    move.wait_links(1)
    assert not running.returns() and move.relay.losses() == 0


@pytest.mark.parametrize("kind", ["memory", "spool", "full queue"])
def test_the_backlog_of_a_dead_master_goes_to_the_one_that_replaces_it(masters, kind):
    settings = {
        "memory": {},
        "spool": {"spool_dir": masters[0].folder("spool")},
        "full queue": {"queue_max_bytes": "16KiB"},
    }
    move = start_move(masters, **settings[kind])
    relay, lower = move.relay, move.relay.lower
    move.old.kill()
    jobs = [lower.publish("web1", "test.echo", "x" * 500) for _ in range(20)]
    for job in jobs:
        job.result("web1")
    if kind == "full queue":
        relay.wait_for(
            lambda: relay.status()["uppers"][0]["returns"]["dropped"]["queue_full"], kind
        )
    if kind == "spool":
        move.new.freeze()

    move.serve(move.new)
    move.wait_links(1)
    if kind == "spool":
        relay.stop()
        move.new.thaw()
        relay.start()

    for job in jobs:
        assert job.at(move.new).result("web1")["return"] == "x" * 500
    relay.settle()
    assert [len(job.at(move.new).returns()) for job in jobs] == [1] * 20
