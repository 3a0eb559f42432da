"""The relay on one core between stand-in masters, beside the floor that cryptography sets."""

import json
import os
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from harness import Config, Lab, Master, Relay, event_body, new_jid, relay_binary
from harness.keys import CBC, GCM

from .figures import Comparison, Samples
from .plan import FLAT, Plan
from .samples import SMALL, command_return, highstate
from .usage import Usage, confine

#: The relay gives memory back every 2 s while it is quiet.
QUIET_SECONDS = 3


def measure(plan: Plan, say: Callable[[str], None]) -> list[Comparison]:
    say("taking a highstate from a real minion")
    states = highstate(plan.highstate_bytes)
    small = event_body(*command_return(new_jid(), 0, SMALL))
    totals = [f"{jobs * plan.job_size:,} returns" for jobs in plan.job_counts]
    sizes = [f"{minions:,} minions" for minions in plan.job_sizes]
    samples = Samples()
    for run in range(plan.runs):
        say(f"between stand-ins, run {run + 1} of {plan.runs}")
        with rig() as relay:
            for key, body, shape in [
                ("small", small, (plan.jobs, plan.job_size)),
                ("states", states, (1, plan.highstates)),
            ]:
                samples.add("floor", **{key: relay.floor(plan.floor_bytes)})
                burst = relay.burst(body, *shape)
                samples.add("relay", **{key: burst.megabytes / burst.seconds})
            for name, jobs in zip(totals, plan.job_counts, strict=True):
                samples.add(name, cost=relay.burst(small, jobs, plan.job_size).cost)
            for name, minions in zip(sizes, plan.job_sizes, strict=True):
                jobs = plan.job_sizes[1] // minions
                samples.add(name, cost=relay.burst(small, jobs, minions).cost)
        for name, algorithms in (("CBC", CBC), ("GCM", GCM)):
            with rig(algorithms) as relay:
                # The first burst of a process pays for its pages.
                _, burst = (relay.burst(states, 1, plan.highstates) for _ in range(2))
                samples.add(name, cipher=burst.megabytes / burst.seconds)
        with rig() as relay:
            usage = Usage(relay.pid)
            relay.burst(small, plan.held_jobs, plan.job_size, hold=True)
            time.sleep(QUIET_SECONDS)
            samples.add("peak", memory=usage.peak_memory())
            samples.add("after", memory=usage.memory())

    beside_floor = ("floor", "relay")
    large = f"Highstates of {len(states) / 1e3:.0f} kB"
    held = f"Memory after {plan.held_jobs * plan.job_size:,} returns were queued"
    return [
        samples.compare("small", beside_floor, "Returns of 1 kB", "MB/s", 0.4),
        samples.compare("states", beside_floor, large, "MB/s", 0.5),
        samples.compare("cipher", ("CBC", "GCM"), f"{large}, by cipher", "MB/s", 2),
        samples.compare("cost", (totals[0], totals[1]), "CPU for a return, by burst", "µs", FLAT),
        samples.compare("cost", (sizes[0], sizes[1]), "CPU for a return, by job", "µs", FLAT),
        samples.compare("memory", ("peak", "after"), held, "MB", 5),
    ]


@dataclass(frozen=True)
class Burst:
    returns: int
    #: Of the events' packed data, without their tags and without what the relay adds.
    megabytes: float
    seconds: float
    #: The relay's CPU time for each return, in microseconds.
    cost: float


class Rig:
    """A relay with a core to itself, and the stand-in on the other cores."""

    def __init__(self, lab: Lab, algorithms: Config) -> None:
        # These two never start. They lend their addresses, folders and config.
        upper, lower = (
            Master(lab, name, config=algorithms, start=False) for name in ("upper", "lower")
        )
        lower.cachedir.mkdir(parents=True)
        (lower.cachedir / f".{lower.config['user']}_key").write_text("key")
        # Not in the lower master's `sock_dir`, where the harness would tap it.
        self._folder = lower.root / "stand-in"
        self._folder.mkdir()
        program = relay_binary().with_name("stand-in")
        if not program.exists():
            raise FileNotFoundError(f"{program} is missing: run cargo build --features bench")
        command = [
            program,
            self._folder / "master_event_pub.ipc",
            f"{lower.address}:{lower.ret_port}",
            f"{upper.address}:{upper.ret_port}",
            f"{upper.address}:{upper.publish_port}",
            algorithms["symmetric_algorithm"],
        ]
        self._stand_in = lab.processes.spawn(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._answer()
        self._relay = Relay(lower, upper, master={"sock_dir": self._folder})
        self._relay.wait_for(
            lambda: self._relay.status()["lower"]["connected"], "the stand-in's bus"
        )
        self._ask(connect={})
        self.pid = self._relay.pid
        *others, own = sorted(os.sched_getaffinity(0))
        confine(self.pid, {own})
        confine(self._stand_in.pid, set(others or [own]))

    def floor(self, size: int) -> float:
        """The MB of AES-192-CBC and HMAC-SHA256 alone, for each second of CPU time."""
        usage = Usage(self._stand_in.pid)
        self._ask(floor={"bytes": size})
        return size / 1e6 / usage.cpu_seconds()

    def burst(self, body: bytes, jobs: int, minions: int, hold: bool = False) -> Burst:
        """Each minion of each job returns a copy of `body`. All must arrive, and only once."""
        sample = self._folder / "sample"
        sample.write_bytes(body)
        usage, returns = Usage(self.pid), jobs * minions
        order = {"sample": str(sample), "jobs": jobs, "minions": minions, "hold": hold}
        outcome = self._ask(burst=order)
        cost = usage.cpu_seconds() / returns * 1e6
        if (outcome["arrived"], outcome["repeats"], self._relay.losses()) != (returns, 0, 0):
            raise RuntimeError(f"{returns} returns gave {outcome}:\n{self._relay.log()}")
        megabytes = returns * len(body.partition(b"\n\n")[2]) / 1e6
        return Burst(returns, megabytes, outcome["seconds"], cost)

    def _ask(self, **order: object) -> Any:
        assert self._stand_in.stdin
        self._stand_in.stdin.write(json.dumps(order).encode() + b"\n")
        self._stand_in.stdin.flush()
        return self._answer()

    def _answer(self) -> Any:
        assert self._stand_in.stdout
        line = self._stand_in.stdout.readline()
        if not line:
            raise RuntimeError("the stand-in has ended")
        return json.loads(line)


@contextmanager
def rig(algorithms: Config = CBC) -> Iterator[Rig]:
    with Lab() as lab:
        yield Rig(lab, algorithms)
