"""Runs a failing command through the relay, between two real Salt masters on loopback."""

import argparse
import itertools
import json
import shlex
import shutil
import signal
import sys
import textwrap
from typing import Any

from harness import UPPER, V3008, Lab, Master, Minion, Relay, salt_program

JOB = ("web1", "cmd.run", "echo disk full; exit 3", "--metadata={ticket: OPS-17}")
#: The upper master stamps each event anew, and the relay adds one key.
EXPECTED_TO_DIFFER = {"_stamp", "_relay"}


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/demo", description=__doc__)
    parser.add_argument(
        "--keep", action="store_true", help="stay up until Ctrl-C, and print commands to try"
    )
    keep = parser.parse_args().keep
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    whole = False
    with Lab() as lab:
        try:
            relay = start(lab)
            whole = run_job(relay.uppers[0], relay.lower)
            if keep:
                suggest(relay)
                signal.pause()
        except KeyboardInterrupt:
            print()
        except Exception:
            print(lab.log_tails(), file=sys.stderr)
            raise
    print("Stopped everything and removed its files.")
    return 0 if whole else 1


def start(lab: Lab) -> Relay:
    print(f"Starting Salt {V3008} in {lab.root}:")
    print("  upper master <- syndic-relay <- lower master <- minion web1", flush=True)
    upper, lower = Master(lab, "upper", V3008, UPPER), Master(lab, "lower", V3008)
    Minion(lower, "web1")
    relay = Relay(lower, upper)
    lab.prove()
    return relay


def run_job(upper: Master, lower: Master) -> bool:
    """Shows the job and its return at both tiers. Returns whether the two agree."""
    since = upper.bus.mark()
    print(f"\nupper$ salt -t 90 {shlex.join(JOB)}", flush=True)
    result = upper.cli("salt", "--no-color", "-t", 90, *JOB)
    print(f"{result.stdout}{result.stderr}upper$ echo $?\n{result.returncode}\n")

    above = upper.bus.wait("salt/job/*/ret/web1", lambda data: data["fun"] == JOB[1], since).data
    below = lower.job(above["jid"]).wait("web1")
    print(side_by_side(below, above))
    changed = [key for key in below.keys() - EXPECTED_TO_DIFFER if above.get(key) != below[key]]
    if changed:
        print(f"\nChanged on the way up: {', '.join(changed)}")
    else:
        print("\nEvery key arrived unchanged; the lower master's _stamp is kept in _relay.")
    return not changed


def side_by_side(below: dict[str, Any], above: dict[str, Any]) -> str:
    width = max(30, min(44, (shutil.get_terminal_size().columns - 14) // 2))

    def cell(data: dict[str, Any], key: str) -> list[str]:
        return textwrap.wrap(json.dumps(data[key], default=str), width) if key in data else ["-"]

    rows = [("key", "on the lower master's bus", "on the upper master's bus")]
    rows.append(("-" * 10, "-" * width, "-" * width))
    for key in sorted(below | above, key=lambda key: (key in EXPECTED_TO_DIFFER, key)):
        rows += itertools.zip_longest([key], cell(below, key), cell(above, key), fillvalue="")
    return "\n".join(f"{key:10}  {left:{width}}  {right}".rstrip() for key, left, right in rows)


def suggest(relay: Relay) -> None:
    top = f"-c {relay.uppers[0].config_dir}"
    print(
        f"""
Still running. In another terminal, try:

  export PATH={salt_program(V3008, "salt").parent}:{relay.binary.parent}:$PATH
  salt {top} web1 test.version
  salt-run {top} jobs.list_jobs
  syndic-relay tap {top}
  syndic-relay status -c {relay.config_dir}
  syndic-relay doctor -c {relay.config_dir}

The status page is at {relay.admin_url}/
Press Ctrl-C to stop.""",
        flush=True,
    )


if __name__ == "__main__":
    sys.exit(main())
