"""`salt web1 test.ping` when direct, through the relay and extension, and through stock."""

import itertools
import statistics
import time
from collections.abc import Callable
from pathlib import Path

from harness import UPPER, Lab, Master, Minion, Relay, Syndic, engine, salt_program
from harness.extension import wait_enrolled

from .figures import Comparison, Samples
from .plan import Plan

#: Salt's default is 5.
WAITS = (0, 1, 2, 5)


def measure(plan: Plan, say: Callable[[str], None]) -> list[Comparison]:
    samples = Samples()
    with Lab() as lab:
        plain = Master(lab, "plain")
        top = Master(lab, "top", config=UPPER | engine())
        stock = Master(lab, "stock", config={"order_masters": True})
        for upper, link in ((top, Relay), (stock, Syndic)):
            lower = Master(lab, f"{upper.name}-low")
            Minion(lower, "web1")
            link(lower, upper, f"link-{upper.name}")
        Minion(plain, "web1")
        Minion(top, "web2")
        lab.prove()
        wait_enrolled(top, "web1", id="web1")
        wait = lowest_safe_wait(top, plan.safety_pings, say)
        tops = {"direct": plain, "relay": top, "stock": stock}
        for run in range(plan.runs):
            say(f"pings, run {run + 1} of {plan.runs}")
            times: dict[str, list[float]] = {name: [] for name in tops}
            for turn, name in itertools.product(range(plan.timed_pings), tops):
                # Stock's time is nearly all a timer, so it does not vary.
                if name != "stock" or turn == 0:
                    times[name].append(timed_ping(tops[name]))
            for name, seconds in times.items():
                samples.add(name, ping=statistics.median(seconds))
    what = f"salt web1 test.ping, syndic_wait: {wait}"
    return [
        samples.compare("ping", ("direct", "relay"), what, "s", round(1 / 1.2, 3)),
        samples.compare("ping", ("stock", "relay"), "The same, beside stock's default", "s"),
    ]


def lowest_safe_wait(top: Master, pings: int, say: Callable[[str], None]) -> int:
    """Leaves it set. Too short a wait ends a command at the direct minion's return."""
    script = Path(__file__).with_name("ping_client.py")
    for wait in WAITS:
        # Only callers read this setting, so the master need not restart.
        top.config["syndic_wait"] = wait
        top.write_config()
        python = salt_program(top.release, "python")
        command = [python, "-I", script, top.config_dir / "master", pings, "web1", "web2"]
        result = top.lab.processes.run(command, timeout=pings * (wait + 1) + 60)
        if result.returncode:
            raise RuntimeError(f"the pings did not run: {result}")
        say(f"with syndic_wait: {wait}, {result.json()} of {pings} pings had both answers")
        if result.json() == pings:
            return wait
    raise RuntimeError("no syndic_wait was safe")


def timed_ping(master: Master) -> float:
    start = time.monotonic()
    result = master.cli("salt", "--out=json", "web1", "test.ping")
    seconds = time.monotonic() - start
    if (result.returncode, result.json()) != (0, {"web1": True}):
        raise RuntimeError(f"the ping from {master.name} failed: {result}")
    return seconds
