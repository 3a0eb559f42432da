"""Stock salt-syndic and the relay, in turn, between the same real masters."""

import itertools
import statistics
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from harness import (
    PATIENCE,
    UPPER,
    V3006,
    V3008,
    Config,
    Job,
    Lab,
    Link,
    Master,
    Minion,
    Relay,
    Syndic,
    event_body,
)
from harness.keys import GCM

from .figures import Comparison, Samples
from .plan import Plan
from .samples import LARGE, SMALL, command_return
from .usage import Usage

#: With its default of 5 to 10 s, stock drowns a burst in its own resends.
AT_ITS_BEST = {"return_retry_timer": 120, "return_retry_timer_max": 121}

#: Stock 3008.7 puts all that waits into one request, and loses it if that is over 50 MiB.
WAVE = 250

RETURNS_A_SECOND = 20
PROBE_INTERVAL = 0.005
NAMES = ("stock", "relay")


def measure(plan: Plan, say: Callable[[str], None]) -> list[Comparison]:
    samples = Samples()
    with Lab() as lab:
        tiers = Tiers(lab)
        turns = list(itertools.product(range(1, plan.runs + 1), tiers.links))
        # Delays come before any burst. A virtual machine that hands a burst's memory back to
        # its host stalls the masters for up to 100 ms at a time, for many seconds after.
        for run, link in turns:
            say(f"delays between real masters, run {run} of {plan.runs}: {link.id}")
            with tiers.running(link) as start:
                samples.add(link.id, start=start * 1e3, idle=Usage(link.pid).memory())
                delays = [delay * 1e3 for delay in tiers.delays_up(link, plan.paced_returns)]
                p99 = statistics.quantiles(delays, n=100, method="inclusive")[98]
                samples.add(link.id, median=statistics.median(delays), p99=p99)
                down = statistics.median(tiers.delay_down() for _ in range(plan.jobs_down))
                samples.add(link.id, down=down * 1e3)
        for run, link in turns:
            say(f"bursts between real masters, run {run} of {plan.runs}: {link.id}")
            for count, size in ((plan.small_returns, SMALL), (plan.large_returns, LARGE)):
                # Python keeps the memory of a burst, so each burst gets a new process.
                with tiers.running(link):
                    samples.add(link.id, **tiers.burst(link, count, size))

    paced = f"Delay up at {RETURNS_A_SECOND} returns a second"
    small = f"{plan.small_returns:,} returns of 1 kB"
    large = f"{plan.large_returns:,} returns of 200 kB"
    rows = [
        ("median", f"{paced}: median", "ms", 50),
        ("p99", f"{paced}: 99th percentile", "ms", 20),
        ("idle", "Idle memory", "MB", 6),
        (f"time {SMALL}", f"{small}: time", "s", 1.2),
        (f"cpu {SMALL}", f"{small}: CPU time", "s", 5),
        (f"memory {SMALL}", f"{small}: peak memory", "MB", 4),
        (f"time {LARGE}", f"{large}: time", "s", 1.2),
        (f"cpu {LARGE}", f"{large}: CPU time", "s", 4),
        (f"memory {LARGE}", f"{large}: peak memory", "MB", 2.5),
        ("down", "Delay of a job on its way down", "ms", None),
        ("start", "From start to the first forwarded return", "ms", None),
    ]
    return [samples.compare(key, NAMES, what, unit, goal) for key, what, unit, goal in rows]


def measure_gcm(plan: Plan, say: Callable[[str], None]) -> list[Comparison]:
    samples = Samples()
    with Lab() as lab:
        tiers = Tiers(lab, V3008, GCM | {"transport": "tcp"})
        for run, link in itertools.product(range(1, plan.runs + 1), tiers.links):
            say(f"bursts with GCM between real masters, run {run} of {plan.runs}: {link.id}")
            with tiers.running(link):
                samples.add(link.id, **tiers.burst(link, plan.large_returns, LARGE, WAVE))
    large = f"{plan.large_returns:,} returns of 200 kB with GCM"
    return [
        samples.compare(f"time {LARGE}", NAMES, f"{large}: time", "s"),
        samples.compare(f"cpu {LARGE}", NAMES, f"{large}: CPU time", "s", 8),
        samples.compare(f"memory {LARGE}", NAMES, f"{large}: peak memory", "MB"),
    ]


class Tiers:
    """Two masters, a minion below, and both links, of which one runs at a time."""

    def __init__(self, lab: Lab, release: str = V3006, config: Config | None = None) -> None:
        self.lab = lab
        self.upper = Master(lab, "upper", release, UPPER | {"job_cache": False} | (config or {}))
        self.lower = Master(lab, "lower", release, config)
        self.minion = Minion(self.lower, "behind")
        self.links: list[Link] = [
            Syndic(self.lower, self.upper, NAMES[0], minion=AT_ITS_BEST, start=False),
            Relay(self.lower, self.upper, NAMES[1], start=False),
        ]
        self._numbers = itertools.count()
        # A first start of each fills the caches, and leaves a job to probe later starts with.
        for link in self.links:
            link.args = []
            link.start()
            lab.prove()
            self._probed_job = self._job()
            link.kill()

    @contextmanager
    def running(self, link: Link) -> Iterator[float]:
        """Gives the time from starting the link to the first return that it forwards."""
        marks = {master: master.bus.mark() for master in (self.upper, self.lower)}
        started = time.time()
        link.start()
        tag = f"salt/job/{self._probed_job.jid}/ret/*"
        while not (returns := self.upper.bus.find(tag, since=marks[self.upper])):
            if time.time() > started + PATIENCE:
                raise TimeoutError(f"{link.id} forwards nothing:\n{link.log()}")
            self.lower.bus.fire(*command_return(self._probed_job.jid, next(self._numbers), SMALL))
            # The probes must not take a core from a link that is slow to start.
            time.sleep(max(PROBE_INTERVAL, (time.time() - started) / 50))
        self.lab.prove()
        link.settle()
        yield returns[0].arrived - started
        link.kill()
        for master, mark in marks.items():
            master.bus.flush()
            del master.bus.events[mark:]

    def delays_up(self, link: Link, count: int) -> list[float]:
        """For each return, from just before it is fired below until it is read above."""
        job, fired, start = self._job(), {}, time.monotonic()
        for number in range(count):
            tag, data = command_return(job.jid, number, SMALL)
            body = event_body(tag, data)
            time.sleep(max(0, start + number / RETURNS_A_SECOND - time.monotonic()))
            fired[tag] = time.time()
            self.lower.bus.fire_raw(body)
        self._last_arrival(job, count)
        self._check_once(link, job)
        return [event.arrived - fired[event.tag] for event in job.returns("minion-*")]

    def delay_down(self) -> float:
        """From the upper master's announcement of a job to the lower master's."""
        job = self._job()
        tag = f"salt/job/{job.jid}/new"
        return self.lower.bus.wait(tag).arrived - self.upper.bus.wait(tag).arrived

    def burst(self, link: Link, count: int, size: int, wave: int | None = None) -> dict[str, float]:
        """With `wave`, each so many returns must have arrived before the next are fired."""
        job = self._job()
        bodies = [event_body(*command_return(job.jid, number, size)) for number in range(count)]
        usage, start = Usage(link.pid), time.time()
        for first in range(0, count, wave or count):
            fired = bodies[first : first + (wave or count)]
            self.lower.bus.fire_raw(*fired)
            end = self._last_arrival(job, first + len(fired))
        figures = {
            f"time {size}": end - start,
            f"cpu {size}": usage.cpu_seconds(),
            f"memory {size}": usage.peak_memory(),
        }
        self._check_once(link, job)
        return figures

    def _job(self) -> Job:
        """A job that has been all the way down and up."""
        job = self.upper.publish(self.minion.id)
        job.wait(self.minion.id)
        return job

    def _last_arrival(self, job: Job, count: int) -> float:
        return self.upper.bus.wait_count(f"salt/job/{job.jid}/ret/minion-*", count)[-1].arrived

    def _check_once(self, link: Link, job: Job) -> None:
        link.settle()
        self.lower.bus.flush()
        fired, arrived = (
            Counter(event.tag for event in job.at(master).returns("minion-*"))
            for master in (self.lower, self.upper)
        )
        if fired != arrived:
            lost, repeated = (fired - arrived).total(), (arrived - fired).total()
            raise RuntimeError(f"{link.id} lost {lost} returns and repeated {repeated}")
