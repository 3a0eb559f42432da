"""A master's event bus, read and written without the relay's code or Salt's."""

import contextlib
import fnmatch
import functools
import re
import socket
import struct
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import msgpack

from .waiting import PATIENCE

#: The path of a Unix socket, or a host and port.
Endpoint = str | tuple[str, int]


def pack(value: Any) -> bytes:
    packed: bytes = msgpack.packb(value, unicode_errors="surrogateescape")
    return packed


def unpack(packed: bytes) -> Any:
    """Keeps str apart from bin, and keeps integer keys, ext types and invalid UTF-8."""
    return msgpack.unpackb(packed, strict_map_key=False, unicode_errors="surrogateescape")


def event_body(tag: str, data: dict[Any, Any]) -> bytes:
    """An event as it travels, with a `_stamp` unless `data` has one."""
    stamp = data.get("_stamp") or datetime.now(UTC).replace(tzinfo=None).isoformat()
    return tag.encode() + b"\n\n" + pack({**data, "_stamp": stamp})


@dataclass
class Event:
    tag: str
    body: bytes
    #: `time.time()` when the tap read it.
    arrived: float

    @functools.cached_property
    def data(self) -> Any:
        return unpack(self.body.partition(b"\n\n")[2])

    def __repr__(self) -> str:
        return f"Event({self.tag!r}, {self.body[len(self.tag) + 2 :][:400]!r})"


Where = Callable[[Any], object]


class Bus:
    """Records every event of one master, through its restarts, and fires events there.

    Tags are matched as globs. `where` is given an event's data. `since` is a `mark()`.
    """

    def __init__(self, name: str, pub: Endpoint, pull: Endpoint, length_prefix: bool) -> None:
        self.name = name
        self.events: list[Event] = []
        self._pub, self._pull, self._length_prefix = pub, pull, length_prefix
        self._news = threading.Condition()
        self._closed = threading.Event()
        self._reader: socket.socket | None = None
        self._writer: socket.socket | None = None
        self._writing = threading.Lock()
        threading.Thread(target=self._record, name=f"tap {name}", daemon=True).start()

    def mark(self) -> int:
        """The present position in `events`."""
        return len(self.events)

    def find(self, tag: str, where: Where | None = None, since: int = 0) -> list[Event]:
        """The matching events so far."""
        return _select(self.events[since:], tag, where)

    def wait(
        self, tag: str, where: Where | None = None, since: int = 0, timeout: float = PATIENCE
    ) -> Event:
        """The first matching event, past or future."""
        return self.wait_count(tag, 1, where, since, timeout)[0]

    def wait_count(
        self,
        tag: str,
        count: int,
        where: Where | None = None,
        since: int = 0,
        timeout: float = PATIENCE,
    ) -> list[Event]:
        """All matching events, once there are at least `count`."""
        deadline = time.monotonic() + timeout
        found: list[Event] = []
        while True:
            fresh = self.events[since:]
            since += len(fresh)
            found += _select(fresh, tag, where)
            if len(found) >= count:
                return found
            left = deadline - time.monotonic()
            if left <= 0:
                raise TimeoutError(
                    f"{self.name} saw {len(found)} of {count} events {tag!r} in {timeout:g} s"
                )
            with self._news:
                if len(self.events) <= since:
                    self._news.wait(left)

    def fire(self, tag: str, data: dict[Any, Any] | None = None) -> None:
        self.fire_raw(event_body(tag, data or {}))

    def fire_many(self, events: Iterable[tuple[str, dict[Any, Any]]]) -> None:
        """Fires (tag, data) pairs in one write."""
        self.fire_raw(*(event_body(tag, data) for tag, data in events))

    def fire_raw(self, *bodies: bytes) -> None:
        """Fires bodies as they are. Use 3006 for broken ones: later masters choke on them."""
        frames = [pack({"head": {}, "body": body}) for body in bodies]
        if self._length_prefix:
            frames = [struct.pack(">I", len(frame)) + frame for frame in frames]
        with self._writing:
            # One connection keeps the events in order.
            self._writer = self._writer or _connect(self._pull)
            self._writer.sendall(b"".join(frames))

    def flush(self, timeout: float = PATIENCE) -> None:
        """Returns once the tap has all that was fired through it before."""
        since, tag = self.mark(), f"harness/flush/{time.monotonic_ns()}"
        self.fire(tag)
        self.wait(tag, since=since, timeout=timeout)

    def is_live(self) -> bool:
        """Whether an event goes all the way round just now."""
        try:
            self.flush(timeout=0.5)
        except TimeoutError:
            return False
        except OSError:
            self.hang_up()
            return False
        return True

    def hang_up(self) -> None:
        """Forgets the connection for firing, as when its master has ended."""
        with self._writing:
            if self._writer:
                self._writer.close()
            self._writer = None

    def close(self) -> None:
        self._closed.set()
        self.hang_up()
        if self._reader:
            with contextlib.suppress(OSError):
                self._reader.shutdown(socket.SHUT_RDWR)

    def _record(self) -> None:
        while not self._closed.wait(0.05):
            with contextlib.suppress(OSError), _connect(self._pub) as self._reader:
                for bodies in _read_bodies(self._reader):
                    now = time.time()
                    fresh = [Event(_tag_of(body), body, now) for body in bodies]
                    with self._news:
                        self.events += fresh
                        self._news.notify_all()


def _select(events: list[Event], tag: str, where: Where | None) -> list[Event]:
    matches = re.compile(fnmatch.translate(tag)).match
    return [event for event in events if matches(event.tag) and (not where or where(event.data))]


def _tag_of(body: bytes) -> str:
    return body[: body.find(b"\n\n")].decode(errors="surrogateescape")


def _connect(endpoint: Endpoint) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX if isinstance(endpoint, str) else socket.AF_INET)
    try:
        connection.connect(endpoint)
    except OSError:
        connection.close()
        raise
    return connection


def _read_bodies(connection: socket.socket) -> Iterator[list[bytes]]:
    """Yields the event bodies that each read completes, in either of Salt's framings."""
    prefixed = connection.recv(1, socket.MSG_PEEK) != b"\x82"
    frames = msgpack.Unpacker(raw=True, max_buffer_size=0)
    prefix_left = 4 * prefixed
    while chunk := connection.recv(1 << 18):
        frames.feed(chunk)
        bodies = []
        with contextlib.suppress(msgpack.OutOfData):
            while True:
                if prefix_left:
                    prefix_left -= len(frames.read_bytes(prefix_left))
                    if prefix_left:
                        break
                bodies.append(frames.unpack()[b"body"])
                prefix_left = 4 * prefixed
        yield bodies
