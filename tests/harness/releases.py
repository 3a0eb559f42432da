"""The Salt releases under test, and where their programs and the relay's are."""

import os
import re
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]

V3006, V3007, V3008 = RELEASES = ("3006.30", "3007.17", "3008.7")
#: Releases with sign-in version 2.
OLD_RELEASES = ("3006.9", "3007.1")
#: The last 3008 before its new cryptography. Only the long tests run it.
V3008_4 = "3008.4"
#: (upper, lower) releases of the shared sites.
PAIRS: tuple[tuple[str, str], ...] = (
    (V3006, V3006), (V3007, V3007), (V3008, V3008), (V3008, V3006), (V3006, V3008)
)  # fmt: skip
# scripts/try-salt names a release that takes their place.
if _tried := os.environ.get("SYNDIC_RELAY_TRY"):
    PAIRS = tuple(dict.fromkeys([(_tried, _tried), (_tried, V3006), (V3006, _tried)]))


def release_number(release: str) -> tuple[int, ...]:
    """For comparisons, in which 3008.10 is later than 3008.7."""
    return tuple(map(int, re.findall(r"\d+", release)[:2]))


def cache_dir() -> Path:
    """Where scripts/setup keeps the virtualenvs. scripts/env.sh has the same rule."""
    if chosen := os.environ.get("SYNDIC_RELAY_CACHE"):
        return Path(chosen)
    if os.geteuid() == 0:
        return Path("/var/cache/syndic-relay-tests")
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "syndic-relay-tests"


def salt_program(release: str, name: str) -> Path:
    """A program of one release's virtualenv, such as `salt-master` or `python`."""
    path = cache_dir() / f"salt-{release}" / "bin" / name
    if not path.exists():
        raise FileNotFoundError(f"{path} is missing: run scripts/setup {release}")
    return path


def relay_binary() -> Path:
    """$SYNDIC_RELAY_BIN, or else the debug build."""
    target = Path(os.environ.get("CARGO_TARGET_DIR") or REPOSITORY / "target")
    path = Path(os.environ.get("SYNDIC_RELAY_BIN") or target / "debug" / "syndic-relay")
    if not path.exists():
        raise FileNotFoundError(f"{path} is missing: run cargo build, or set SYNDIC_RELAY_BIN")
    return path.resolve()
