"""The Compose topologies, through docker/test."""

import subprocess
import sys

import pytest

from harness import REPOSITORY, relay_binary


# The stand-in base image, made by debootstrap, needs root; with it the test needs no registry.
@pytest.mark.early
@pytest.mark.root
@pytest.mark.timeout(2400)
@pytest.mark.usefixtures("lab")
@pytest.mark.parametrize(
    "name",
    [
        "two-tiers",
        pytest.param("three-tiers", marks=pytest.mark.long),
        pytest.param("two-masters", marks=pytest.mark.long),
        pytest.param("redundant-site", marks=pytest.mark.long),
        pytest.param("stock", marks=pytest.mark.long),
    ],
)
def test_a_failing_job_shows_at_the_top_of_a_topology(name):
    script = [sys.executable, REPOSITORY / "docker/test"]
    command = [*script, "--stand-ins", "--binary", relay_binary(), name]
    with subprocess.Popen(command) as process:
        try:
            assert process.wait() == 0
        finally:
            # On SIGTERM it removes its containers, which no process group holds.
            process.terminate()
