"""Fires an event once under its own tag, when it has come through several relays of one site.

A minion with two masters sends each event to both. Their relays send it as `syndic/<id>/<tag>`
alone, marked as a *copy*. The first copy is fired at once. A later one is not, if it has the same
content and time and comes from another relay. So an event that was sent twice fires twice.
"""

from __future__ import annotations

import hashlib
import re
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, NamedTuple

import salt.payload

#: Two masters take one event within this many seconds of each other.
_WITHIN = 10.0
#: A minion fires its start on each connection by itself, with the time in its text.
_START_WITHIN = 30.0
_START = re.compile(r"(?:minion_start|salt/(?:minion|proxy)/[^/]+/start)\Z")
#: About 40 MB. A relay that comes back with older events than these has them fired again.
_REMEMBERED = 100_000

#: What differs between the requests in which a minion sends one event to two masters.
_OF_THE_REQUEST = ("_stamp", "_relay", "ts", "tok", "nonce", "sig", "traceparent", "tracestate")

#: A relay never leaves these to the engine, and any minion can fire what looks like a copy.
_NEVER_FIRED = re.compile(
    r"salt/job.*/(?:publish|new|return)\Z|salt/job/[^/]*/ret/|salt/wheel/.*/(?:new|return)\Z"
    r"|salt/(?:key|cloud/|run/|cluster/|batch/)|cluster/|rotate_|syndic/|.*salt/reactors/manage",
    re.DOTALL,
)


class _Fired(NamedTuple):
    """An event that has been fired. Times are those of `time.monotonic`."""

    #: When it was on the lower bus, and since when its first relay had been reading that.
    at: float
    listening_since: float
    relays: tuple[str, ...]

    def takes(self, copy: _Fired, within: float) -> bool:
        """A relay that was not there when the other had its event has had another."""
        return (
            abs(copy.at - self.at) <= within
            and copy.at >= self.listening_since
            and self.at >= copy.listening_since
        )


class Copies:
    def __init__(self, fire: Callable[[dict[str, Any], str], object]) -> None:
        self._fire = fire
        #: By a hash of the content and of a stretch of time, the oldest first.
        self._fired: OrderedDict[int, list[_Fired]] = OrderedDict()
        self._count = 0

    def on_event(self, prefixed: str, data: dict[str, Any], now: float) -> None:
        marks = data.get("_relay")
        if not (isinstance(marks, dict) and isinstance(mark := marks.get("copy"), dict)):
            return
        relay = mark["by"]
        tag = prefixed.removeprefix(f"syndic/{relay}/")
        # With a further hop it was for the engine of a master below.
        if tag == prefixed or marks["hops"][-1] != relay:
            return
        if _NEVER_FIRED.match(tag):
            raise ValueError("no relay sends a copy of such a tag")
        at = now - mark["age_ms"] / 1000
        copy = _Fired(at, at - mark.get("listened_ms", float("inf")) / 1000, (relay,))
        # Each member of a cluster sees every copy, and fires those that came to itself.
        if self._is_first(mark["site"], tag, data, copy) and "__peer_id" not in data:
            unmarked = {key: value for key, value in marks.items() if key != "copy"}
            self._fire(data | {"_relay": unmarked}, tag)

    def _is_first(self, site: str, tag: str, data: dict[str, Any], copy: _Fired) -> bool:
        if _START.match(tag):
            content, within = data.get("id"), _START_WITHIN
        else:
            ignored = (*_OF_THE_REQUEST, "__peer_id")
            content, within = [pair for pair in data.items() if pair[0] not in ignored], _WITHIN
        digest = hashlib.sha256(salt.payload.dumps([site, tag, content])).digest()
        stretch = int(copy.at // within)
        keys = [hash((digest, stretch + step)) for step in (-1, 0, 1)]
        for key in keys:
            alike = self._fired.get(key, [])
            if (place := _first_taker(alike, copy, within)) is not None:
                alike[place] = alike[place]._replace(relays=alike[place].relays + copy.relays)
                return False
        self._fired.setdefault(keys[1], []).append(copy)
        self._count += 1
        while self._count > _REMEMBERED:
            self._count -= len(self._fired.popitem(last=False)[1])
        return True


def _first_taker(alike: list[_Fired], copy: _Fired, within: float) -> int | None:
    """A relay's events come in order, so none that it has yet to send is before its last."""
    found = None
    for place in reversed(range(len(alike))):
        if copy.relays[0] in alike[place].relays:
            break
        if alike[place].takes(copy, within):
            found = place
    return found
