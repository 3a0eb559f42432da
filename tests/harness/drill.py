"""Breaks one half of a redundant site while jobs run, and counts what reached the top."""

import functools
import itertools
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from .bus import Event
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


def drill(site: RedundantSite, fault: str, seconds: float, pause: float = 2) -> Drill:
    """The fault lasts that long. The counts are taken once the site has recovered.

    A job goes out after each pause, whatever became of the last. A short one needs a quiet machine.
    """
    jids: list[str] = []
    is_over = threading.Event()

    def publish() -> None:
        while not is_over.wait(pause):
            jids.append(site.top.publish(site.ids, timeout=5).jid)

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
    return _count(site, set(jids))


def _has_recovered(relay: Relay) -> bool:
    lower = relay.status()["lower"]
    return not lower["catching_up"] and not lower.get("cluster", {}).get("standby")


def _count(site: RedundantSite, jids: set[str]) -> Drill:
    def returns_in(events: list[Event]) -> list[Event]:
        ours = (event for event in events if event.data["jid"] in jids)
        return [event for event in ours if "not_run" not in event.data.get("_relay", {})]

    above = returns_in(site.top.bus.find("salt/job/*/ret/*"))
    below = returns_in([e for master in site.masters for e in master.bus.find("salt/job/*/ret/*")])
    arrived = Counter(event.tag for event in above)
    ran = Counter(event.tag for event in below if "__peer_id" not in event.data)
    received = {event.tag for event in below}
    times = ([e.arrived for e in above if e.data["id"] == minion] for minion in site.ids)
    return Drill(
        returns=len(received),
        lost=len(received - arrived.keys()),
        repeated=sum(max(count - max(ran[tag], 1), 0) for tag, count in arrived.items()),
        run_twice=sum(count > 1 for count in ran.values()),
        unanswered=len(jids) * len(site.ids) - len(received | arrived.keys()),
        silence=max(b - a for each in times for a, b in itertools.pairwise(each)),
    )
