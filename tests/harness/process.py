"""Starting programs so that none outlives its lab."""

import contextlib
import json
import os
import pwd
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .waiting import PATIENCE

Process = subprocess.Popen[bytes]
Env = Mapping[str, str]


@dataclass(frozen=True)
class Result:
    """What a finished command left."""

    returncode: int
    stdout: str
    stderr: str

    def json(self) -> Any:
        """The output as JSON. Salt prints one object for each minion: those are merged."""
        documents, rest = [], self.stdout.strip()
        while rest:
            try:
                document, end = json.JSONDecoder().raw_decode(rest)
            except ValueError:
                raise ValueError(f"the output is not JSON: {self}") from None
            documents.append(document)
            rest = rest[end:].lstrip()
        if len(documents) == 1:
            return documents[0]
        return {key: value for document in documents for key, value in document.items()}


class Processes:
    """Runs each program in a process group of its own, known to a reaper (see reaper.py)."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.live: set[Process] = set()
        self._reaper = subprocess.Popen(
            [sys.executable, "-I", "-S", Path(__file__).with_name("reaper.py"), folder],
            stdin=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,
        )

    def spawn(
        self,
        command: Sequence[object],
        env: Env | None = None,
        user: str | None = None,
        **popen: Any,
    ) -> Process:
        """Starts a program. `popen` goes to `subprocess.Popen`."""
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("SALT_", "SUDO_", "PYTHON", "NOTIFY_SOCKET"))
        }
        inherited |= {"HOME": str(self._folder), "LC_ALL": "C.UTF-8", "PYTHONWARNINGS": "ignore"}
        if user:
            popen |= {"user": user, "group": pwd.getpwnam(user).pw_gid, "extra_groups": []}
            inherited |= {"USER": user, "LOGNAME": user}
        process = subprocess.Popen(
            [str(word) for word in command],
            env={**inherited, **(env or {})},
            start_new_session=True,
            **{"cwd": self._folder, "stdin": subprocess.DEVNULL, **popen},
        )
        self.live.add(process)
        self._tell(f"+{process.pid}")
        return process

    def run(
        self,
        command: Sequence[object],
        env: Env | None = None,
        user: str | None = None,
        stdin: bytes = b"",
        timeout: float = 2 * PATIENCE,
    ) -> Result:
        """Runs a program to its end."""
        pipe = subprocess.PIPE
        process = self.spawn(command, env, user, stdin=pipe, stdout=pipe, stderr=pipe)
        try:
            out, err = process.communicate(stdin, timeout)
        finally:
            self.kill(process)
        return Result(
            process.returncode, out.decode(errors="replace"), err.decode(errors="replace")
        )

    def kill(self, process: Process) -> None:
        """Kills a program and all that it started."""
        if process in self.live:
            self.live.remove(process)
            signal_group(process, signal.SIGKILL)
            process.wait()
            self._tell(f"-{process.pid}")

    def close(self) -> None:
        """Kills what is left and removes the folder."""
        for process in list(self.live):
            self.kill(process)
        self._reaper.communicate()

    def _tell(self, line: str) -> None:
        assert self._reaper.stdin
        self._reaper.stdin.write(f"{line}\n".encode())


def signal_group(process: Process, number: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, number)
