"""Runs a failing command through the relay, between two real Salt masters, then kills the site."""

import argparse
import itertools
import json
import shlex
import shutil
import signal
import sys
import textwrap
from typing import Any

from harness import UPPER, V3008, Lab, Master, Minion, Relay, Result, engine, salt_program
from harness.extension import wait_enrolled

JOB = ("web1", "cmd.run", "echo disk full; exit 3", "--metadata={ticket: OPS-17}")
WEB = {"grains": {"role": "web"}}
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
            whole = run_job(relay.uppers[0], relay.lower) & kill_site(relay)
            if keep:
                relay.start()
                lab.prove()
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
    print("  upper master, with the extension <- minion web0")
    print("  upper master <- syndic-relay fra1 <- lower master <- minion web1", flush=True)
    upper, lower = Master(lab, "upper", V3008, UPPER | engine()), Master(lab, "lower", V3008)
    Minion(upper, "web0", WEB)
    Minion(lower, "web1", WEB)
    relay = Relay(lower, upper, "fra1")
    lab.prove()
    wait_enrolled(upper, "web1", role="web")
    return relay


def run_job(upper: Master, lower: Master) -> bool:
    """Shows the job and its return at both tiers. Returns whether the two agree."""
    since = upper.bus.mark()
    show(upper, "salt", "-t", "90", *JOB)
    above = upper.bus.wait("salt/job/*/ret/web1", lambda data: data["fun"] == JOB[1], since).data
    below = lower.job(above["jid"]).wait("web1")
    print(side_by_side(below, above))
    changed = [key for key in below.keys() - EXPECTED_TO_DIFFER if above.get(key) != below[key]]
    if changed:
        print(f"\nChanged on the way up: {', '.join(changed)}")
    else:
        print("\nEvery key arrived unchanged; the lower master's _stamp is kept in _relay.")
    return not changed


def kill_site(relay: Relay) -> bool:
    """Returns whether a command for both minions then fails, and names the one that it missed."""
    upper = relay.uppers[0]
    print("\nThe upper master knows the site and its minions:")
    show(upper, "salt-run", "syndic_relay.graph")
    print("Now the site's relay dies. Without the extension, this would exit with 0:")
    relay.kill()
    result = show(upper, "salt", "-G", "role:web", "test.ping")
    return result.returncode == 1 and "web1" in result.stdout


def show(upper: Master, program: str, *arguments: str) -> Result:
    print(f"\nupper$ {program} {shlex.join(arguments)}", flush=True)
    result = upper.cli(program, "--no-color", *arguments)
    print(f"{result.stdout}{result.stderr}upper$ echo $?\n{result.returncode}\n")
    return result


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
    upper = relay.uppers[0]
    top = f"-c {upper.config_dir}"
    print(
        f"""
Still running. In another terminal, try:

  export PATH={salt_program(V3008, "salt").parent}:{relay.binary.parent}:$PATH
  export PYTHONPATH={upper.env["PYTHONPATH"]}
  salt {top} web1 test.version
  salt-run {top} jobs.list_jobs
  salt-run {top} syndic_relay.sites
  syndic-relay fleet {top}
  syndic-relay tap {top}
  syndic-relay status -c {relay.config_dir}
  syndic-relay doctor -c {relay.config_dir}

The status page is at {relay.admin_url}/
Press Ctrl-C to stop.""",
        flush=True,
    )


if __name__ == "__main__":
    sys.exit(main())
