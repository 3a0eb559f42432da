"""The harness leaves nothing behind, and hides no failure."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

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


#: Each case fails at its first run only.
FAILS_ONCE = """
from pathlib import Path
import pytest
from harness import Master

def is_first_run(name):
    with Path(name).open("a") as runs:
        runs.write("x")
        return runs.tell() == 1

@pytest.mark.xdist_group("any")
def test_master(lab):
    master = Master(lab, "master", start=False)
    master.command = lambda: ["sleep", "0.5"]
    if is_first_run("master"):
        master.start()
        master.wait_ready()

def test_assertion():
    assert not is_first_run("assertion")

def test_timeout():
    if is_first_run("timeout"):
        raise TimeoutError("waited for a return")
"""


@pytest.mark.parametrize(
    ("cases", "exit_code", "runs"),
    [("master", 0, 2), ("assertion", 1, 1), ("timeout", 1, 1), ("master or assertion", 1, 1)],
)
def test_only_a_salt_daemon_that_did_not_come_up_earns_a_second_run(
    tmp_path, cases, exit_code, runs
):
    (tmp_path / "test_once.py").write_text(FAILS_ONCE)
    (tmp_path / "conftest.py").write_text((REPOSITORY / "tests/conftest.py").read_text())
    (tmp_path / "pytest.ini").write_text("[pytest]\naddopts = --dist=loadgroup\n")
    env = os.environ | {"PYTHONPATH": str(REPOSITORY / "tests")}
    command = [REPOSITORY / "scripts/test-on-salt", "-n1", "-k", cases]
    ran = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert ran.returncode == exit_code, ran.stdout
    assert {(tmp_path / name).read_text() for name in cases.split(" or ")} == {"x" * runs}
