"""The files of a release, and of the release before it, for the tests that run them."""

import functools
import os
from pathlib import Path

from installing import run

from harness import REPOSITORY

#: The commit of the release before this one.
PREVIOUS = "89a32f3"
TARGET = Path(os.environ.get("CARGO_TARGET_DIR") or REPOSITORY / "target")


@functools.cache
def release():
    """$SYNDIC_RELAY_DIST, or else a build of the checkout, which takes about 15 minutes."""
    if made := os.environ.get("SYNDIC_RELAY_DIST"):
        return Path(made).resolve()
    run("packaging/build", "--out", TARGET / "dist-for-tests")
    return TARGET / "dist-for-tests"


def one(pattern):
    (path,) = release().glob(pattern)
    return path


def previous_deb():
    """As that commit's own script packs it."""
    folder = TARGET / f"release-{PREVIOUS}"
    if not list(folder.glob("*.deb")):
        (folder / "source").mkdir(parents=True, exist_ok=True)
        run("sh", "-c", f'git archive {PREVIOUS} | tar -x -C "$0"', folder / "source")
        run("cargo", "build", "--locked", cwd=folder / "source", CARGO_TARGET_DIR=str(folder))
        build = folder / "source/packaging/build-deb"
        run(build, "--binary", folder / "debug/syndic-relay", "--out", folder)
    return next(folder.glob("*.deb"))
