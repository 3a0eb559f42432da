"""Masters that relay to each other in a ring."""

import pytest

from harness import RELEASES, UPPER, Master, Minion, Relay, new_jid
from harness.sharing import shared


@shared
def ring(lab):
    """Three relays. Each has one master below it and the next master above it."""
    masters = [Master(lab, f"master{n}", release, UPPER) for n, release in enumerate(RELEASES)]
    for n, master in enumerate(masters):
        Minion(master, f"web{n}")
    return [Relay(master, masters[(n + 1) % 3], f"relay{n}") for n, master in enumerate(masters)]


def wait_until_proved(ring):
    """Until its probe is back, a relay may send a return round once more."""
    for relay in ring:
        relay.wait_log("relays back", relay.log_start)


def after_silence(ring, word):
    """Each master's events that hold `word`, once a lap of the ring adds none."""

    def lap():
        ring[0].settle()
        buses = (relay.lower.bus for relay in ring)
        return [[event for event in bus.events if word.encode() in event.body] for bus in buses]

    laps = [lap() for _ in range(4)]
    assert laps[-1] == laps[-2], "the ring does not fall silent"
    return laps[-1]


@pytest.mark.parametrize("annotate", [True, False])
@pytest.mark.parametrize("start", range(3))
def test_a_job_runs_once_and_then_there_is_silence(ring, start, annotate):
    if not annotate:
        for relay in ring:
            relay.reconfigure(annotate=False)
    wait_until_proved(ring)
    runs = ring[0].lab.folder("runs") / "count"
    minions = ["web0", "web1", "web2"]

    job = ring[start].lower.publish(minions, "cmd.run", f"echo ran >> {runs}")
    for minion in minions:
        job.result(minion)
    after_silence(ring, job.jid)

    assert runs.read_text() == "ran\n" * 3
    assert [len(job.at(relay.lower).published()) for relay in ring] == [1, 1, 1]
    assert sorted(event.data["id"] for event in job.returns()) == minions


def test_an_event_reaches_each_master_once(ring):
    wait_until_proved(ring)
    tag = f"app/{new_jid()}"

    ring[0].lower.bus.fire(tag, {"n": 1})

    for events in after_silence(ring, tag):
        tags = [event.tag for event in events]
        assert tags.count(tag) == 1
        assert len(tags) == len(set(tags)) <= 4
