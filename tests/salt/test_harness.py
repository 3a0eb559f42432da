"""The harness leaves nothing behind, even when its process is killed."""

import os
import subprocess
import sys
from pathlib import Path

from harness import REPOSITORY, wait_until

OWNER = """
import sys
from harness import Lab
lab = Lab()
print(lab.root, lab.processes.spawn(["sleep", "1000"]).pid, flush=True)
sys.stdin.read()
"""


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def test_a_lab_whose_owner_is_killed_is_cleaned_up():
    env = os.environ | {"PYTHONPATH": str(REPOSITORY / "tests"), "SYNDIC_RELAY_KEEP": ""}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", OWNER], env=env, text=True, **pipes) as owner:
        folder, pid = owner.stdout.readline().split()
        assert is_alive(pid)
        owner.kill()
    wait_until(lambda: not is_alive(pid), "the lab's process to end")
    wait_until(lambda: not Path(folder).exists(), "the lab's folder to go")
