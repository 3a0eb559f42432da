"""A lab: a temporary folder, a share of loopback, and the daemons that run there."""

import contextlib
import copy
import re
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Self

from .daemon import Config, Daemon
from .master import Master, PublishError
from .minion import Minion
from .network import Network
from .process import Processes
from .relay import Link
from .waiting import PATIENCE


class Lab:
    """Use it as a context manager. Nothing started in it outlives this process."""

    def __init__(self) -> None:
        # Short, because the path of a Unix socket holds only 107 bytes.
        self.root = Path(tempfile.mkdtemp(prefix="lab-", dir="/tmp"))
        self.root.chmod(0o755)
        self.processes = Processes(self.root)
        self.network = Network()
        #: The masters have an address each and share these ports, as on real hosts.
        self.ret_port = self.network.port()
        self.publish_port = self.network.port()
        self.daemons: list[Daemon] = []
        self._saved: dict[Daemon, tuple[dict[str, Config], int | None]] = {}
        self._cleanups = contextlib.ExitStack()
        self.on_close(self.network.close)
        self.on_close(self.processes.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def on_close(self, cleanup: Callable[[], object]) -> None:
        self._cleanups.callback(cleanup)

    def close(self) -> None:
        self._cleanups.close()

    def folder(self, name: str) -> Path:
        """A new, empty folder, named after `name`."""
        stem = re.sub(r"[^\w.-]", "_", name, flags=re.ASCII)[:24]
        path, copies = self.root / stem, 1
        while path.exists():
            copies += 1
            path = self.root / f"{stem}-{copies}"
        path.mkdir()
        return path

    def links(self) -> list[Link]:
        """The running relays and syndics."""
        return [link for link in self._live() if isinstance(link, Link)]

    def _live(self) -> list[Daemon]:
        return [daemon for daemon in self.daemons if daemon.running and not daemon.frozen]

    def _expected(self) -> list[Daemon]:
        """The daemons that were started and that nobody has stopped or waited for."""
        return [daemon for daemon in self.daemons if daemon.process in self.processes.live]

    def prove(self) -> None:
        """Waits until a ping from the top is answered by every running minion.

        A subscriber misses what was published before it joined, so the ping is repeated. A link
        with no minion below it is proved upward only.
        """
        masters = [daemon for daemon in self._live() if isinstance(daemon, Master)]
        for master in masters:
            master.wait_ready()
        minions = [daemon for daemon in self._live() if isinstance(daemon, Minion)]
        covered: list[Master] = []
        for master in sorted(masters, key=lambda master: -len(self._tiers(master))):
            if master not in covered:
                tiers = self._tiers(master)
                covered += tiers
                self._ping(master, [minion for minion in minions if minion.master in tiers])
        for link in self.links():
            if link.lower in masters and not any(m.master is link.lower for m in minions):
                self._retry(link.send_marker, f"a marker to cross {link.name}")

    def _tiers(self, top: Master) -> list[Master]:
        """`top` and the running masters below it."""
        tiers = [top]
        for master in tiers:
            below = {link.lower for link in self.links() if master in link.uppers}
            tiers += [lower for lower in below if lower not in tiers and lower in self._live()]
        return tiers

    def _ping(self, master: Master, minions: list[Minion]) -> None:
        ids = [minion.id for minion in minions]

        def attempt(timeout: float) -> None:
            job = master.publish(ids)
            for minion_id in ids:
                job.wait(minion_id, timeout)

        # No use pinging a minion that is still loading.
        for minion in minions:
            minion.wait_started()
        if ids:
            self._retry(attempt, f"{ids} to answer a ping from {master.name}")

    def _retry(self, attempt: Callable[[float], None], what: str) -> None:
        """Gives each attempt longer than the last, so that a slow machine is not swamped."""
        deadline, timeout, started = time.monotonic() + 2 * PATIENCE, 1.0, self._expected()
        while time.monotonic() < deadline:
            try:
                return attempt(timeout)
            except TimeoutError:
                timeout = min(timeout * 1.5, 20)
            except PublishError:
                time.sleep(timeout)
            for daemon in started:
                daemon.check_running()
        raise TimeoutError(f"waited {2 * PATIENCE:g} s for {what}")

    def save(self) -> None:
        """Notes which daemons run and with what settings, for `restore`."""
        self._saved = {
            daemon: (copy.deepcopy(daemon.files), daemon.pid if daemon.running else None)
            for daemon in self.daemons
        }

    def restore(self) -> None:
        """Undoes what a test did to the daemons since `save`, and proves the links if need be."""
        disturbed = False
        for daemon in [daemon for daemon in self.daemons if daemon not in self._saved]:
            daemon.remove()
        for daemon, (files, pid) in self._saved.items():
            disturbed |= daemon.frozen or self._was_replaced(daemon)
            daemon.thaw()
            # A new minion is ready sooner than one that must notice its master's restart.
            orphaned = isinstance(daemon, Minion) and self._was_replaced(daemon.master)
            if daemon.files != files or pid is None or orphaned:
                daemon.kill()
                daemon.files = copy.deepcopy(files)
                daemon.write_config()
            if pid is not None and not daemon.running:
                disturbed = True
                daemon.start()
        if disturbed:
            self.prove()
            self.save()

    def _was_replaced(self, daemon: Daemon) -> bool:
        return (daemon.pid if daemon.running else None) != self._saved[daemon][1]

    def log_tails(self, lines: int = 30) -> str:
        """The end of each daemon's log, for a failure report."""
        report = []
        for daemon in self.daemons:
            report.append(f"--- {daemon.name} ({'running' if daemon.running else 'ended'})")
            report += [line[:400] for line in daemon.log().splitlines()[-lines:]]
        return "\n".join(report)
