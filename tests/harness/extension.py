"""The Salt extension, installed for single masters so that the others stay without it."""

from __future__ import annotations

import contextlib
import functools
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .bus import unpack
from .daemon import Config
from .releases import REPOSITORY
from .waiting import wait_until

if TYPE_CHECKING:
    from .lab import Lab
    from .master import Master


def engine(**settings: Any) -> Config:
    """Master settings that turn the engine on. A `Master` with them has the extension installed."""
    return {"engines": [{"syndic_relay": {"sites": ["*"]} | settings}]}


@functools.cache
def installed(lab: Lab) -> Path:
    """A folder for `PYTHONPATH`. pip builds in a copy, which keeps the source clean."""
    folder = lab.folder("extension")
    source = shutil.copytree(REPOSITORY / "saltext", folder / "source")
    flags = ["--no-deps", "--no-index", "--no-build-isolation", "--disable-pip-version-check"]
    command = [sys.executable, "-m", "pip", "install", *flags, "--target", folder / "lib", source]
    result = lab.processes.run(command)
    if result.returncode != 0:
        raise RuntimeError(f"pip could not install the extension: {result}")
    return folder / "lib"


def placeholders(master: Master) -> set[str]:
    """The ids among the master's accepted keys that stand for relayed minions."""
    found = set()
    for path in (master.pki_dir / "minions").glob("[!.]*"):
        with contextlib.suppress(FileNotFoundError):
            found |= {path.name} if "PLACEHOLDER" in path.read_text() else set()
    return found


def cached_grains(master: Master, minion: str) -> Config:
    """Read without Salt, which is quicker. Empty if there are none."""
    with contextlib.suppress(FileNotFoundError):
        return dict(unpack((master.cachedir / "grains" / f"{minion}.p").read_bytes()))
    with contextlib.suppress(FileNotFoundError):
        return dict(
            unpack((master.cachedir / "minions" / minion / "data.p").read_bytes())["grains"]
        )
    return {}


def wait_enrolled(master: Master, minion: str, **grains: Any) -> Config:
    """Waits until the engine has cached the minion's grains, with these among them."""

    def probe() -> Config | None:
        cached = cached_grains(master, minion)
        is_there = "relay_site" in cached and all(cached.get(k) == v for k, v in grains.items())
        return cached if is_there else None

    return wait_until(probe, f"{master.name} to enrol {minion} with {grains}")


def wait_placeholders(master: Master, *minions: str) -> None:
    """Waits until it has exactly these."""
    wait_until(lambda: placeholders(master) == set(minions), f"the placeholders {minions}")


def wait_sites(master: Master, is_done: Callable[[Any], object]) -> Any:
    """Runs `syndic_relay.sites` until its result is as wanted."""

    def probe() -> Any:
        sites = master.runner("syndic_relay.sites").json()
        with contextlib.suppress(KeyError):
            return [sites] if is_done(sites) else None

    return wait_until(probe, "syndic_relay.sites to change")[0]
