"""A job as one master sees it: on its bus and in its job cache."""

from __future__ import annotations

import hashlib
import itertools
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .bus import Event, unpack
from .waiting import PATIENCE, wait_until

if TYPE_CHECKING:
    from .master import Master

_serial = itertools.count()


def new_jid() -> str:
    """A jid that no master has on record."""
    return f"{datetime.now(UTC) + timedelta(microseconds=next(_serial)):%Y%m%d%H%M%S%f}"


def made_up_return(jid: str, minion: str, **fields: Any) -> tuple[str, dict[str, Any]]:
    """The tag and data of a healthy `test.ping` return, with `fields` laid over it."""
    data = {"cmd": "_return", "id": minion, "jid": jid, "fun": "test.ping", "fun_args": []}
    data_and_result = {**data, "return": True, "retcode": 0, "success": True}
    return f"salt/job/{jid}/ret/{minion}", data_and_result | fields


class Gate:
    """Holds a job back: publish `cmd.run` with `command`, and `open` to let it return."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        # It also ends when the lab's folder goes.
        self.command = (
            f"touch {folder}/reached; "
            f"while [ -d {folder} ] && [ ! -e {folder}/open ]; do sleep 0.1; done"
        )

    def wait_reached(self) -> None:
        wait_until((self._folder / "reached").exists, "a minion to start the job")

    def open(self) -> None:
        (self._folder / "open").touch()


@dataclass(frozen=True)
class Job:
    master: Master
    jid: str

    def at(self, master: Master) -> Job:
        """The same job at another tier."""
        return Job(master, self.jid)

    def wait(self, minion: str, timeout: float = PATIENCE) -> Any:
        """The data of a minion's return on the bus."""
        return self.master.bus.wait(f"salt/job/{self.jid}/ret/{minion}", timeout=timeout).data

    def wait_count(self, count: int, timeout: float = PATIENCE) -> list[Event]:
        return self.master.bus.wait_count(f"salt/job/{self.jid}/ret/*", count, timeout=timeout)

    def returns(self, minion: str = "*") -> list[Event]:
        """The returns on the bus so far, repeats included."""
        return self.master.bus.find(f"salt/job/{self.jid}/ret/{minion}")

    def published(self) -> list[Event]:
        """The `new` events so far: one for each time that this master published the job."""
        return self.master.bus.find(f"salt/job/{self.jid}/new")

    @property
    def folder(self) -> Path:
        """The job's folder in the master's `local_cache`."""
        digest = hashlib.sha256(self.jid.encode()).hexdigest()
        return self.master.cachedir / "jobs" / digest[:2] / digest[2:]

    def cached(self, name: str) -> Any:
        """A file of the job's folder, such as `.load.p` or `web1/out.p`, or None."""
        path = self.folder / name
        packed = path.read_bytes() if path.exists() else b""
        return unpack(packed) if packed else None

    def wait_cached(self, name: str) -> Any:
        """Like `cached`, but waits: a master fires an event before it writes the file."""
        what = f"{name} of {self.jid} in the job cache of {self.master.name}"
        wait_until(lambda: self.cached(name) is not None, what)
        return self.cached(name)

    def load(self) -> Any:
        return self.wait_cached(".load.p")

    def result(self, minion: str) -> Any:
        """A minion's cached `return`, `retcode` and `success`."""
        return self.wait_cached(f"{minion}/return.p")

    def expected(self) -> set[str]:
        """The minions that the job cache lists for this job, those behind relays included."""
        lists = (self.cached(path.name) or [] for path in self.folder.glob(".minions*.p"))
        return {minion for minions in lists for minion in minions}

    def wait_expected(self, *minions: str) -> None:
        """Waits until `expected` is just these. A list that grows is sent after the returns."""
        try:
            wait_until(lambda: self.expected() == set(minions), f"{minions} to be expected")
        except TimeoutError as error:
            raise TimeoutError(f"{error}; the job cache has {self.expected()}") from None
