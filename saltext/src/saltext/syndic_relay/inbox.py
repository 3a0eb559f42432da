"""Reads the master's bus on a thread of its own.

A master cuts off a reader that pauses, or stalls its other readers, and enrolling can take seconds.
For the same reason the copies of events are handled here.
"""

from __future__ import annotations

import logging
import queue
import re
import threading
import time
from typing import Any, NamedTuple

import salt.payload
import salt.utils.event

from .copies import Copies

log = logging.getLogger(__name__)

_TAGS = re.compile(
    r"(?:syndic/(?P<relay>[^/]+)/(?P<kind>heartbeat|inventory|doctor|up|degraded|down)"
    r"|salt/(?:syndic|minion)/(?P<started>[^/]+)/start"
    r"|(?P<other>salt/key|syndic_relay/forgotten))\Z"
)
#: Any minion can fire these tags, so what waits must have a bound.
_MAX_BYTES = 32 << 20
_OVERHEAD = 1024


class Arrival(NamedTuple):
    #: The last part of the tag.
    kind: str
    #: The id in the tag, unchecked.
    name: str
    data: dict[str, Any]
    #: By `time.monotonic`.
    at: float


class Inbox:
    def __init__(self, opts: dict[str, Any]) -> None:
        # Packed, so that their size is known.
        self._waiting: queue.SimpleQueue[tuple[str, str, bytes, float]] = queue.SimpleQueue()
        self._bytes_in = self._bytes_out = self._dropped = 0
        listening = threading.Event()
        self._reader = threading.Thread(target=self._read, args=(opts, listening), daemon=True)
        self._reader.start()
        listening.wait(60)

    def take(self, timeout: float) -> Arrival | None:
        if not self._reader.is_alive():
            raise RuntimeError("the event bus is no longer being read")
        try:
            kind, name, packed, at = self._waiting.get(timeout=timeout)
        except queue.Empty:
            return None
        self._bytes_out += len(packed) + _OVERHEAD
        return Arrival(kind, name, salt.payload.loads(packed), at)

    def _read(self, opts: dict[str, Any], listening: threading.Event) -> None:
        outlet = salt.utils.event.get_master_event(opts, opts["sock_dir"], listen=False)
        copies = Copies(outlet.fire_event)
        with salt.utils.event.get_master_event(opts, opts["sock_dir"], listen=True) as bus:
            listening.set()
            while True:
                try:
                    if event := bus.get_event(wait=5, full=True, auto_reconnect=True):
                        self._keep(event["tag"], event["data"])
                        if isinstance(event["data"], dict):
                            copies.on_event(event["tag"], event["data"], time.monotonic())
                except Exception as error:
                    log.warning("syndic_relay: skipped an event: %s", type(error).__name__)
                    time.sleep(0.01)

    def _keep(self, tag: str, data: object) -> None:
        match = _TAGS.match(tag)
        if not match or not isinstance(data, dict):
            return
        if self._bytes_in - self._bytes_out > _MAX_BYTES:
            self._dropped += 1
            if self._dropped.bit_count() == 1:
                log.warning("syndic_relay: too many events wait; %d dropped so far", self._dropped)
            return
        packed = salt.payload.dumps(data, use_bin_type=True)
        self._bytes_in += len(packed) + _OVERHEAD
        name = match["relay"] or match["started"] or ""
        self._waiting.put((tag.rpartition("/")[2], name, packed, time.monotonic()))
