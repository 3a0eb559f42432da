"""Many real relays, each beside a master on paper, under one real master with the extension."""

import os
import time
from collections import Counter
from collections.abc import Callable
from functools import partial

from harness import UPPER, Job, Lab, Master, Minion, Relay, engine, event_body, wait_until
from harness.extension import cached_grains
from harness.paper import PaperMaster

from .figures import Comparison, Samples
from .plan import FLAT, Plan
from .samples import SMALL, command_return, minion_id
from .usage import Usage, child_titled, traffic

LIMITS = {"enrol": 600, "memory": 300, "quiet": 5, "ping": 5, "heavy": 5}
GIVE_UP_SECONDS = 1800
PING_PAUSE = 1.0
JOB_SECONDS = 10


def measure(plan: Plan, say: Callable[[str], None]) -> list[Comparison]:
    samples = Samples()
    samples.add("limit", **LIMITS)
    few, many = (f"{sites} sites" for sites in plan.site_counts)
    for name, sites in zip((few, many), plan.site_counts, strict=True):
        with Lab() as lab:
            say(f"enrolling {name} of {plan.site_size:,} minions")
            fleet = Fleet(lab, sites, plan.site_size, say)
            samples.add(name, **fleet.enrol())
            samples.add(name, quiet=fleet.quiet_traffic(plan.quiet_seconds))
            if name == many:
                say("restarting the master: without backlogs, then with two kinds")
                calm = fleet.restart(fleet.job_for_all(), 0, plan.calm_pings)
                light = fleet.restart(fleet.job_for_each(), plan.backlog, plan.calm_pings)
                heavy = fleet.restart(fleet.job_for_all(), plan.heavy_backlog, plan.calm_pings)
                samples.add("no backlog", ping=calm)
                samples.add(name, ping=light, heavy=heavy)
            samples.add(name, memory=fleet.peak_memory())
    limit, ends = ("limit", many), (few, many)
    return [
        samples.compare("enrol", limit, "Time until all minions are enrolled", "s", 1),
        samples.compare("memory", limit, "The engine's peak memory", "MB", 1),
        samples.compare("quiet", limit, "A quiet site's traffic in a minute", "kB", 1),
        samples.compare("time each", ends, "Time to enrol a minion", "ms", FLAT),
        samples.compare("cpu each", ends, "The engine's CPU time for a minion", "ms", FLAT),
        samples.compare("memory each", ends, "The engine's memory for a minion", "kB", FLAT),
        samples.compare("quiet", ends, "A quiet site's traffic, by fleet", "kB", FLAT),
        samples.compare("ping", limit, "Slowest direct ping while backlogs drain", "s", 1),
        samples.compare("ping", ("no backlog", many), "The same, beside no backlog", "s"),
        samples.compare("heavy", limit, "The same, with returns of one job for all", "s", 1),
    ]


class Fleet:
    """The top has Salt's default workers and job cache. Each minion has a real minion's grains."""

    def __init__(self, lab: Lab, sites: int, size: int, say: Callable[[str], None]) -> None:
        self._say = say
        self._top = Master(lab, "top", config=UPPER | engine() | {"worker_threads": 5})
        self._direct = Minion(self._top, "direct")
        lab.prove()
        grains = cached_grains(self._top, "direct")
        self._sites: dict[PaperMaster, range] = {}
        self._relays = []
        for site in range(sites):
            lower = PaperMaster(lab, f"master-{site}")
            self._sites[lower] = range(site * size, (site + 1) * size)
            for name in map(minion_id, self._sites[lower]):
                lower.add(name, grains | {"id": name})
            self._relays.append(Relay(lower, self._top, f"site-{site}", start=False))
        self._total = sites * size
        self._peaks: list[float] = []
        self._engine = self._watch_engine()

    def enrol(self) -> dict[str, float]:
        """From the start of the first relay until the last minion's grains are in the cache."""
        start, cpu, idle = time.monotonic(), self._engine.cpu_seconds(), self._engine.memory()
        for relay in self._relays:
            relay.start()
        for numbers in self._sites.values():
            last = minion_id(numbers[-1])
            wait_until(partial(cached_grains, self._top, last), last, GIVE_UP_SECONDS, 0.2)
        wait_until(self._has_all, "every minion's grains", interval=0.2)
        seconds, cpu = time.monotonic() - start, self._engine.cpu_seconds() - cpu
        if len(self._top.runner("syndic_relay.sites").json()) != len(self._sites):
            raise RuntimeError("the runner does not show every site")
        return {
            "enrol": seconds,
            "time each": seconds / self._total * 1e3,
            "cpu each": cpu / self._total * 1e3,
            "memory each": (self._engine.peak_memory() - idle) / self._total * 1e3,
        }

    def quiet_traffic(self, seconds: float) -> float:
        """In kB a minute for each site, both ways."""
        # The engine's last asks go out, and the relays close their spare connections.
        time.sleep(seconds * 0.8)
        before = traffic(self._top.address)
        time.sleep(seconds)
        after = traffic(self._top.address)
        spent = sum(count - before.get(ends, 0) for ends, count in after.items())
        return spent / len(self._sites) / seconds * 60 / 1e3

    def job_for_all(self) -> dict[PaperMaster, Job]:
        """Its returns cost the top the most: Salt reads a job's minion lists for each of them."""
        return dict.fromkeys(self._sites, self._publish("minion-*", self._relays))

    def job_for_each(self) -> dict[PaperMaster, Job]:
        """By a glob, since Salt takes seconds to match a long list against so many keys."""
        jobs = {}
        for (lower, numbers), relay in zip(self._sites.items(), self._relays, strict=True):
            ends = [minion_id(numbers[0]), minion_id(numbers[-1])]
            prefix = os.path.commonprefix(ends)  # noqa: RUF071 (these are ids, not paths)
            jobs[lower] = self._publish(f"{prefix}*", [relay])
        return jobs

    def restart(self, jobs: dict[PaperMaster, Job], backlog: int, least_pings: int) -> float:
        """Gives the slowest ping of the direct minion until each site's `backlog` has arrived."""
        self._peaks.append(self._engine.peak_memory())
        self._top.kill()
        for lower, numbers in self._sites.items():
            jid = jobs[lower].jid
            lower.fire(event_body(*command_return(jid, n, SMALL)) for n in numbers[:backlog])
        wait_until(lambda: self._queued() == backlog * len(self._sites), "the backlogs to queue")
        self._top.start()
        self._top.wait_ready()
        start = time.monotonic()
        # This one also starts the client.
        self._top.publish("direct")
        pings: list[tuple[float, Job]] = []
        while len(pings) < least_pings or self._queued():
            if time.monotonic() > start + GIVE_UP_SECONDS:
                raise TimeoutError(f"{self._queued()} returns are still queued")
            pings.append((time.time(), self._top.publish("direct")))
            time.sleep(PING_PAUSE)
        self._say(f"backlogs of {backlog:,} returns took {time.monotonic() - start:.0f} s")
        self._engine = self._watch_engine()
        self._check_once(list({job.jid: job for job in jobs.values()}.values()), backlog)
        return self._slowest(pings)

    def peak_memory(self) -> float:
        """Of all the engine's lives."""
        return max([*self._peaks, self._engine.peak_memory()])

    def _slowest(self, pings: list[tuple[float, Job]]) -> float:
        """A minion misses what is published before it has connected again. It may miss no other."""
        pings[-1][1].wait("direct")
        arrived = {event.tag: event.arrived for event in self._top.bus.find("*/ret/direct")}
        tags = [(sent, f"salt/job/{job.jid}/ret/direct") for sent, job in pings]
        first = next(number for number, (_, tag) in enumerate(tags) if tag in arrived)
        if missed := [tag for _, tag in tags[first:] if tag not in arrived]:
            raise RuntimeError(f"the direct minion did not answer: {missed}")
        self._say(f"{first} of {len(tags)} pings came before the direct minion had reconnected")
        return max(arrived[tag] - sent for sent, tag in tags[first:])

    def _publish(self, target: str, relays: list[Relay]) -> Job:
        """A relay that has yet to reconnect misses a job, so this tries until all have one."""

        def attempt() -> Job | None:
            job = self._top.publish(target, "cmd.run", "report")
            try:
                wait_until(lambda: all(r.has_job(job.jid) for r in relays), "the job", JOB_SECONDS)
            except TimeoutError:
                return None
            return job

        return wait_until(attempt, "a job to reach its relays")

    def _check_once(self, jobs: list[Job], backlog: int) -> None:
        self._top.bus.flush()
        fired = Counter(minion_id(n) for numbers in self._sites.values() for n in numbers[:backlog])
        events = (event for job in jobs for event in job.returns("minion-*"))
        arrived = Counter(event.tag.rpartition("/")[2] for event in events)
        names = (name for job in jobs for name in os.listdir(job.folder))
        stored = Counter(name for name in names if name.startswith("minion-"))
        if not fired == arrived == stored:
            counts = f"{arrived.total()} arrived and {stored.total()} were stored"
            raise RuntimeError(f"of {fired.total()} returns, {counts}")

    def _queued(self) -> int:
        return sum(relay.status()["uppers"][0]["returns"]["queued"] for relay in self._relays)

    def _has_all(self) -> bool:
        return len(os.listdir(self._top.cachedir / "minions")) == self._total + 1

    def _watch_engine(self) -> Usage:
        pid = wait_until(lambda: child_titled(self._top.pid, "syndic_relay"), "the engine")
        return Usage(pid, from_start=True)
