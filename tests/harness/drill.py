"""Breaks one half of a redundant site while jobs run, and counts what reached the top."""

import functools
import itertools
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from .bus import Event
from .master import Master
from .redundant import RedundantSite
from .relay import Relay

Hold = Callable[[], None]


def _kill_relay(site: RedundantSite, hold: Hold) -> None:
    site.relays[0].kill()
    hold()
    site.relays[0].start()


def _kill_master(site: RedundantSite, hold: Hold) -> None:
    site.masters[0].kill()
    hold()
    site.masters[0].start()


def _freeze_relay(site: RedundantSite, hold: Hold) -> None:
    site.relays[0].freeze()
    hold()
    site.relays[0].thaw()


def _freeze_master(site: RedundantSite, hold: Hold) -> None:
    site.masters[0].freeze()
    hold()
    site.masters[0].thaw()


def _cut(site: RedundantSite, hold: Hold) -> None:
    site.cables[0].drop_packets()
    hold()
    site.cables[0].mend()


def _upgrade(site: RedundantSite, _: Hold) -> None:
    for relay in site.relays:
        if code := relay.stop():
            raise RuntimeError(f"{relay.id} stopped with {code}")
        relay.start()
        site.wait_whole()


FAULTS: dict[str, Callable[[RedundantSite, Hold], None]] = {
    "kill a relay": _kill_relay,
    "kill a master": _kill_master,
    "freeze a relay": _freeze_relay,
    "freeze a master": _freeze_master,
    "cut a relay off": _cut,
    "upgrade both relays": _upgrade,
}
MASTER_FAULTS = ("kill a master", "freeze a master")


@dataclass(frozen=True)
class Drill:
    """What a fault has cost. A return is one that a lower master has received."""

    returns: int
    lost: int
    repeated: int
    #: Jobs that a minion ran more than once, and those that it never answered.
    run_twice: int
    unanswered: int
    #: The longest time for which the top had no return of one minion, in seconds.
    silence: float
    #: The part of it that the relays answer for. The rest is a minion's move to the other master.
    relays_silence: float


def drill(site: RedundantSite, fault: str, seconds: float, pause: float = 2) -> Drill:
    """The fault lasts that long. The counts are taken once the site has recovered.

    A job goes out after each pause, whatever became of the last. A short one needs a quiet machine.
    Each run of a job gives another result, which tells it from a return that was sent again.
    """
    jids: list[str] = []
    is_over = threading.Event()

    def publish() -> None:
        while not is_over.wait(pause):
            jids.append(site.top.publish(site.ids, "test.random_hash", timeout=5).jid)

    def let_jobs_run() -> None:
        site.top.bus.wait_count("salt/job/*/ret/*", 3 * len(site.ids), since=site.top.bus.mark())

    with ThreadPoolExecutor(1) as pool:
        publishing = pool.submit(publish)
        try:
            let_jobs_run()
            FAULTS[fault](site, lambda: time.sleep(seconds))
            site.wait_whole()
            let_jobs_run()
        finally:
            is_over.set()
        publishing.result()
    site.wait_whole()
    for relay in site.relays:
        relay.wait_for(functools.partial(_has_recovered, relay), "its catch-up to end")
    site.settle()
    return _count(site, fault, set(jids))


def _has_recovered(relay: Relay) -> bool:
    lower = relay.status()["lower"]
    return not lower["catching_up"] and not lower.get("cluster", {}).get("standby")


def _count(site: RedundantSite, fault: str, jids: set[str]) -> Drill:
    def events_of(master: Master, pattern: str = "salt/job/*/ret/*") -> list[Event]:
        ours = (event for event in master.bus.find(pattern) if event.data["jid"] in jids)
        return [event for event in ours if "not_run" not in event.data.get("_relay", {})]

    above = events_of(site.top)
    below = [event for master in site.masters for event in events_of(master)]
    arrived = Counter(event.tag for event in above)
    # A minion sends a return again if its master died before it answered.
    sent = Counter(event.tag for event in below if "__peer_id" not in event.data)
    received = {event.tag for event in below}
    runs = Counter(tag for tag, _ in {(event.tag, event.data["return"]) for event in above + below})
    silence = max(_longest_gap(e for e in above if e.data["id"] == minion) for minion in site.ids)
    relays_silence = silence
    if fault in MASTER_FAULTS:
        # How long the sound master went without a job, or one of its returns took to come up.
        sound, first = site.masters[1], {event.tag: event.arrived for event in reversed(above)}
        delays = [first.get(event.tag, 0) - event.arrived for event in events_of(sound)]
        relays_silence = min(
            silence, max(_longest_gap(events_of(sound, "salt/job/*/new")), *delays)
        )
    return Drill(
        returns=len(received),
        lost=len(received - arrived.keys()),
        repeated=sum(max(count - max(sent[tag], 1), 0) for tag, count in arrived.items()),
        run_twice=sum(count > 1 for count in runs.values()),
        unanswered=len(jids) * len(site.ids) - len(received | arrived.keys()),
        silence=silence,
        relays_silence=relays_silence,
    )


def _longest_gap(events: Iterable[Event]) -> float:
    return max(later.arrived - earlier.arrived for earlier, later in itertools.pairwise(events))
