"""The Compose topologies, through docker/test."""

import io
import subprocess
import sys
import tarfile

import pytest
from installing import run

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


@pytest.mark.root
def test_the_build_context_has_all_that_the_relays_image_is_compiled_from():
    """The topologies above take a binary that is already built, so they would not notice."""

    def docker(*args, stdin=b""):
        return subprocess.check_output(["docker", *args], input=stdin, cwd=REPOSITORY)

    image = docker("build", "-q", "-f", "-", ".", stdin=b"FROM scratch\nCOPY . /").decode().strip()
    container = docker("create", image, "unused").decode().strip()
    try:
        with tarfile.open(fileobj=io.BytesIO(docker("export", container))) as archive:
            sent = set(archive.getnames())
    finally:
        docker("rm", container)
        docker("rmi", image)
    needed = run("git", "ls-files", "Cargo.*", "benches", "packaging", "proto", "scripts", "src")
    assert set(needed.split()) - sent == set()
