"""What a process and the machine use, as Linux accounts for it."""

import contextlib
import os
import re
import subprocess
import time
from pathlib import Path


class Usage:
    """Counts CPU time and peak memory from when it is made. Memory is resident, in MB."""

    def __init__(self, pid: int, from_start: bool = False) -> None:
        """With `from_start`, the peak is that of the process's whole life."""
        self._pid = pid
        if not from_start:
            Path(f"/proc/{pid}/clear_refs").write_text("5")
        self._start = self._clock()

    def cpu_seconds(self) -> float:
        """User and system time, of all threads."""
        return self._clock() - self._start

    def memory(self) -> float:
        return self._status("VmRSS")

    def peak_memory(self) -> float:
        return self._status("VmHWM")

    def _clock(self) -> float:
        # What clock_getcpuclockid(3) gives. /proc counts only in hundredths of a second.
        return time.clock_gettime(~self._pid << 3 | 2)

    def _status(self, key: str) -> float:
        lines = Path(f"/proc/{self._pid}/status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(key)) * 1024 / 1e6


class Theft:
    """Counts the time that a hypervisor withholds from this machine, from when it is made."""

    def __init__(self, stat: Path = Path("/proc/stat")) -> None:
        self._stat = stat
        self._start = self._ticks()

    def share(self) -> float:
        """Of the time for which the cores had work."""
        stolen, wanted = (now - then for now, then in zip(self._ticks(), self._start, strict=True))
        return stolen / max(wanted, 1)

    def _ticks(self) -> tuple[int, int]:
        ticks = [int(word) for word in self._stat.read_text().split()[1:9]]
        idle, waiting, stolen = ticks[3], ticks[4], ticks[7]
        return stolen, sum(ticks) - idle - waiting


def confine(pid: int, cores: set[int]) -> None:
    """Keeps each thread of a process, and those that it starts later, to these cores."""
    for thread in Path(f"/proc/{pid}/task").iterdir():
        with contextlib.suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread.name), cores)


def child_titled(parent: int, word: str) -> int | None:
    """Salt names each of its processes in that process's command line."""
    for child in Path(f"/proc/{parent}/task/{parent}/children").read_text().split():
        with contextlib.suppress(FileNotFoundError):
            if word in Path(f"/proc/{child}/cmdline").read_text():
                return int(child)
    return None


def traffic(address: str) -> dict[str, int]:
    """The bytes so far of each open connection to an address, with their TCP and IP headers."""
    lines = subprocess.check_output(["ss", "-Htin", "src", address], text=True).splitlines()
    return {
        " ".join(ends.split()[3:5]): _bytes_in(details)
        for ends, details in zip(lines[::2], lines[1::2], strict=True)
    }


def _bytes_in(details: str) -> int:
    costs = {"bytes_sent": 1, "bytes_received": 1, "segs_out": 52, "segs_in": 52}
    return sum(costs.get(name, 0) * int(n) for name, n in re.findall(r"(\w+):(\d+)", details))
