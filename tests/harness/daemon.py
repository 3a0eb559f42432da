"""What masters, minions and relays share: a folder, config files, a process and a log."""

from __future__ import annotations

import json
import os
import pwd
import signal
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from .process import Process, signal_group
from .waiting import PATIENCE, wait_until

if TYPE_CHECKING:
    from .lab import Lab

T = TypeVar("T")
Config = dict[str, Any]

#: Grain modules that probe hardware or a cloud, at a cost to every start.
_UNUSED_GRAINS = (
    "chronos cimc disks esxi fibre_channel fx2 iscsi junos lvm marathon mdadm metadata "
    "metadata_azure metadata_gce napalm nvme nxos panos philips_hue smartos zfs"
)


class SaltNotUp(Exception):
    """A Salt daemon ended or hung as it started. Only a test that fails so is run again."""


class Daemon:
    """A long-running program. Its `root` folder is its Salt `root_dir`."""

    def __init__(self, lab: Lab, name: str, user: str | None = None) -> None:
        self.lab = lab
        self.name = name
        self.user = user
        self.root = lab.folder(name)
        self.config_dir = self.root / "etc" / "salt"
        #: File name in `config_dir` to its settings. Each start writes them out again.
        self.files: dict[str, Config] = {}
        self.env: dict[str, str] = {}
        #: Standard output and standard error, of every start.
        self.output = self.root / "output.log"
        self.process: Process | None = None
        self.frozen = False
        #: Where in `log()` the latest start begins.
        self.log_start = 0
        self.config_dir.mkdir(parents=True)
        lab.daemons.append(self)

    def command(self) -> Sequence[object]:
        raise NotImplementedError

    def salt_defaults(self) -> Config:
        """Settings that keep a Salt daemon inside its folder and make it start quickly."""
        return {
            "root_dir": str(self.root),
            "user": self.user or pwd.getpwuid(os.geteuid()).pw_name,
            "enable_fqdns_grains": False,
            "enable_gpu_grains": False,
            "disable_grains": _UNUSED_GRAINS.split(),
        }

    def write_config(self) -> None:
        """Writes `files`, one key to a line, leaving out keys set to None. JSON is YAML."""
        for name, config in self.files.items():
            lines = (
                f"{key}: {json.dumps(value, default=str)}\n"
                for key, value in config.items()
                if value is not None
            )
            (self.config_dir / name).write_text("".join(lines))

    @property
    def running(self) -> bool:
        return self.process is not None and self.process.poll() is None

    @property
    def pid(self) -> int:
        assert self.process, f"{self.name} was never started"
        return self.process.pid

    def check_running(self) -> None:
        if not self.running:
            raise RuntimeError(f"{self.name} is not running:\n{self.log()[-3000:]}")

    def start(self) -> None:
        """Starts the program without waiting for it: see `Lab.prove`."""
        assert not self.running, f"{self.name} is running"
        self.kill()
        self.write_config()
        self.log_start = len(self.log())
        with self.output.open("ab") as output:
            if self.user:
                self._hand_over(self.user)
            self.process = self.lab.processes.spawn(
                self.command(), self.env, self.user, stdout=output, stderr=output
            )

    def stop(self) -> int:
        """Sends SIGTERM and returns the exit code."""
        self.thaw()
        self.signal(signal.SIGTERM)
        return self.wait_exit()

    def wait_exit(self, timeout: float = PATIENCE) -> int:
        """Waits for the program to end and returns its exit code."""
        assert self.process, f"{self.name} was never started"
        code = self.process.wait(timeout)
        self.kill()
        return code

    def kill(self) -> None:
        """Sends SIGKILL to the program and its children."""
        if self.process:
            self.lab.processes.kill(self.process)
        self.frozen = False

    def remove(self) -> None:
        """Kills the program and takes it out of the lab."""
        self.kill()
        self.lab.daemons.remove(self)

    def restart(self) -> None:
        """Kills the program and starts it again. For a clean restart, `stop` and `start`."""
        self.kill()
        self.start()

    def signal(self, number: int) -> None:
        """Signals the main process only."""
        assert self.process, f"{self.name} was never started"
        self.process.send_signal(number)

    def freeze(self) -> None:
        """Suspends the program and its children. Their sockets stay open."""
        assert self.process, f"{self.name} was never started"
        signal_group(self.process, signal.SIGSTOP)
        self.frozen = True

    def thaw(self) -> None:
        if self.process and self.frozen:
            signal_group(self.process, signal.SIGCONT)
        self.frozen = False

    def log(self) -> str:
        """All that the program has printed. Salt's console log level is `warning`."""
        return self.output.read_text(errors="replace") if self.output.exists() else ""

    def wait_log(self, text: str, since: int = 0) -> None:
        """Waits for `text` in the log, after its first `since` characters."""
        wait_until(lambda: text in self.log()[since:], f"{text!r} in the log of {self.name}")

    def wait_for(self, probe: Callable[[], T | None], what: str, timeout: float = PATIENCE) -> T:
        """Like `wait_until`, but gives up at once if the program ends."""

        def checked() -> T | None:
            self.check_running()
            return probe()

        return wait_until(checked, f"{what} ({self.name})", timeout)

    def wait_up(self, probe: Callable[[], object], what: str) -> None:
        """`wait_for` a sign that a Salt daemon has started. The relay must have no part in it."""
        try:
            self.wait_for(probe, what)
        except (RuntimeError, TimeoutError) as error:
            raise SaltNotUp(f"{self.name} did not come up: {error}") from error

    def _hand_over(self, user: str) -> None:
        account = pwd.getpwnam(user)
        for path in (self.root, *self.root.rglob("*")):
            if path.lstat().st_uid == 0:
                os.lchown(path, account.pw_uid, account.pw_gid)
