"""Measures the relay beside stock salt-syndic, its own ceiling, the extension, and faults."""

import argparse
import dataclasses
import json
import os
import platform
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from harness import REPOSITORY, V3006, V3008, relay_binary

from . import beside_stock, ceiling, chart, faults, fleet, ping
from .figures import table
from .plan import SMOKE, Plan
from .usage import Theft

PARTS = {
    "stock": (f"Beside salt-syndic {V3006}, between real masters", beside_stock.measure),
    "gcm": (f"Beside salt-syndic {V3008}, with AES-GCM over tcp", beside_stock.measure_gcm),
    "ceiling": ("The relay's ceiling on one core, between stand-ins", ceiling.measure),
    "ping": ("A command at the top, with the extension", ping.measure),
    "fleet": ("A fleet of relays under one real master, in one run", fleet.measure),
    "faults": ("Faults in a site with two masters, in one run", faults.measure),
}

#: With more than this share of CPU time stolen, a run measures the machine's neighbours.
MOST_STOLEN = 0.05


def main() -> None:
    options = parse_arguments()
    plan = SMOKE if options.smoke else Plan()
    plan = dataclasses.replace(plan, runs=options.runs or plan.runs)
    report: dict[str, Any] = {"version": 1, **circumstances(), "runs": plan.runs, "parts": {}}
    options.out.mkdir(parents=True, exist_ok=True)
    if options.only:
        report |= earlier_parts(report, options.out)
    for name, (title, measure) in PARTS.items():
        if options.only in (None, name):
            theft = Theft()
            report["parts"][name] = measure(plan, say)
            stolen = report.setdefault("stolen", {})[name] = round(theft.share(), 3)
            print(f"\n{title}\n{table(report['parts'][name])}\n", flush=True)
            if stolen > MOST_STOLEN:
                say(f"the hypervisor withheld {stolen:.0%} of the CPU time, so run this part again")
            write(report, options.out)
    say(f"wrote performance.json and performance.svg in {options.out}")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="scripts/bench",
        description=__doc__,
        epilog="With $SYNDIC_RELAY_BIN set, that relay and the stand-in beside it are used, and "
        "nothing is built. The exit code is 1 if a return is lost, or repeated without a fault.",
    )
    parser.add_argument("--only", choices=PARTS, help="run one part, and keep today's others")
    parser.add_argument("--runs", type=int, help=f"runs for each median (default: {Plan.runs})")
    parser.add_argument("--smoke", action="store_true", help="tiny counts, to test the benchmark")
    parser.add_argument(
        "--out",
        type=Path,
        default=REPOSITORY / "target" / "bench",
        metavar="DIR",
        help="where the JSON and the chart go (default: target/bench)",
    )
    options = parser.parse_args()
    if options.runs is not None and options.runs < 1:
        parser.error("--runs must be at least 1")
    return options


def circumstances() -> dict[str, Any]:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    cpu = {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)}
    version = subprocess.check_output([relay_binary(), "--version"], text=True)
    return {
        "date": f"{datetime.now(UTC):%Y-%m-%d}",
        "relay": version.strip(),
        "cpu": cpu.get("model name", platform.machine()),
        "cores": len(os.sched_getaffinity(0)),
        "sha_extensions": bool({"sha_ni", "sha2"} & set(" ".join(cpu.values()).split())),
        "load_before": round(os.getloadavg()[0], 2),
    }


def earlier_parts(report: dict[str, Any], folder: Path) -> dict[str, Any]:
    """What the folder has from the same day and machine, so that one part can be run again."""
    file = folder / "performance.json"
    earlier = json.loads(file.read_text()) if file.exists() else {}
    is_alike = all(earlier.get(key) == report[key] for key in ("date", "cpu", "cores", "runs"))
    return {key: earlier[key] for key in ("parts", "stolen") if is_alike}


def write(report: dict[str, Any], folder: Path) -> None:
    report["parts"] = {name: report["parts"][name] for name in PARTS if name in report["parts"]}
    (folder / "performance.json").write_text(json.dumps(report, indent=1) + "\n")
    sections = {PARTS[name][0]: rows for name, rows in report["parts"].items()}
    machine = f"{report['cores']} cores of {report['cpu']}"
    footer = f"Medians of {report['runs']} runs, but for the fleet and the faults, on {machine}."
    (folder / "performance.svg").write_text(chart.draw(sections, footer), encoding="utf-8")


def say(news: str) -> None:
    print(f"bench: {news}", file=sys.stderr, flush=True)


if __name__ == "__main__":
    main()
