"""Cleans up after a lab, however the lab's own process ends.

Run as a script with the lab's folder as its argument. It reads `+GROUP` and `-GROUP` lines, and
at the end of its input kills the process groups still listed and removes the folder.
"""

import contextlib
import os
import shutil
import signal
import sys
import time


def main(folder: str) -> None:
    groups: set[int] = set()
    for line in sys.stdin:
        (groups.add if line[0] == "+" else groups.discard)(int(line[1:]))
    for group in groups:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(group, signal.SIGKILL)
    if os.environ.get("SYNDIC_RELAY_KEEP"):
        print(f"kept {folder}", file=sys.stderr)
        return
    # A dying process may still create a file.
    for _ in range(50):
        shutil.rmtree(folder, ignore_errors=True)
        if not os.path.exists(folder):
            return
        time.sleep(0.1)


if __name__ == "__main__":
    main(sys.argv[1])
