"""What the tests of outages and the soak share."""

import re
import subprocess
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .bus import pack
from .cable import Cable
from .daemon import Config
from .jobs import Job, made_up_return
from .lab import Lab
from .master import EAUTH, Master
from .minion import Minion
from .process import Process
from .relay import Relay
from .releases import salt_program
from .topology import UPPER


class Crowd:
    """Returns of minions that do not exist, fired on a master's bus and stored in its job cache."""

    def __init__(self, master: Master) -> None:
        self._master = master
        self._helper: Process | None = None
        self._master_pid = 0

    def answer(self, job: Job, minions: Iterable[str], **fields: Any) -> None:
        """Returns once all are stored."""
        helper = self._start()
        assert helper.stdin and helper.stdout
        helper.stdin.write(pack([made_up_return(job.jid, name, **fields)[1] for name in minions]))
        helper.stdin.flush()
        if not helper.stdout.read(1):
            raise RuntimeError(f"storing failed:\n{self._log.read_text()[-3000:]}")

    @property
    def _log(self) -> Path:
        return self._master.root / "crowd.log"

    def _start(self) -> Process:
        master, pipe = self._master, subprocess.PIPE
        master.wait_ready()
        if self._helper and self._master_pid == master.pid:
            return self._helper
        if self._helper:
            master.lab.processes.kill(self._helper)
        script = Path(__file__).with_name("salt_store.py")
        command = [
            salt_program(master.release, "python"),
            "-I",
            script,
            master.config_dir / "master",
        ]
        with self._log.open("ab") as log:
            self._helper = master.lab.processes.spawn(command, stdin=pipe, stdout=pipe, stderr=log)
        self._master_pid = master.pid
        return self._helper


@dataclass
class FaultySite:
    """Two masters with the minion `behind` on the lower, and a relay that goes through a cable."""

    lab: Lab
    upper: Master
    lower: Master
    cable: Cable
    relay: Relay
    crowd: Crowd
    behind: Minion

    @classmethod
    def build(
        cls, lab: Lab, releases: tuple[str, str], upper: Config | None = None
    ) -> "FaultySite":
        top = Master(lab, "upper", releases[0], UPPER | (upper or {}))
        bottom = Master(lab, "lower", releases[1], EAUTH)
        behind = Minion(bottom, "behind")
        cable = Cable(top)
        relay = Relay(bottom, top, master={"syndic_master": cable.address})
        lab.prove()
        return cls(lab, top, bottom, cable, relay, Crowd(bottom), behind)

    def ping(self) -> Job:
        """A job that both masters have on record, with nothing left in flight."""
        job = self.upper.publish("behind")
        job.wait("behind")
        self.relay.settle()
        return job

    def link(self) -> Any:
        """The relay's status of the upper master."""
        return self.relay.status()["uppers"][0]

    def wait_link(self, connected: bool) -> None:
        what = "the link to be " + ("up" if connected else "down")
        self.relay.wait_for(lambda: (self.link()["state"] == "connected") == connected, what)

    def cut(self) -> None:
        """Takes the upper master away with no request in flight."""
        self.relay.settle()
        self.relay.wait_for(lambda: not self.link()["requests_in_flight"], "the last answer")
        self.cable.refuse()
        self.wait_link(connected=False)

    def wait_read(self, job: Job, minions: list[str], **fields: Any) -> None:
        """Fires returns on the lower bus, storing none, and waits until the relay has them."""
        total = self.link()["returns"]["received"] + len(minions)
        self.lower.bus.fire_many(made_up_return(job.jid, name, **fields) for name in minions)
        self.relay.wait_for(lambda: self.link()["returns"]["received"] >= total, "the returns")

    def wait_caught_up(self) -> None:
        """Waits for the last pass over the job cache, and for all that it sent."""
        self.relay.wait_for(lambda: self.relay.status()["lower"]["connected"], "the bus")
        self.relay.wait_for(lambda: not self.relay.status()["lower"]["catching_up"], "catch-up")
        self.relay.settle()

    def memory(self, field: str = "VmRSS") -> int:
        """The relay's resident memory in bytes; `VmHWM` is its peak."""
        status = Path(f"/proc/{self.relay.pid}/status").read_text()
        return int(re.findall(rf"{field}:\s*(\d+) kB", status)[0]) * 1024


def names(prefix: str, count: int) -> list[str]:
    return [f"{prefix}{number}" for number in range(count)]


def arrivals(job: Job) -> Counter[str]:
    """How often each minion's return has been on the bus."""
    return Counter(event.tag.rpartition("/")[2] for event in job.returns())
