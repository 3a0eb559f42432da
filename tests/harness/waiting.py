"""Waiting for a condition. Tests never sleep for a fixed time."""

import os
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

#: Seconds to wait for anything. Only a failing test waits this long.
PATIENCE = float(os.environ.get("SYNDIC_RELAY_PATIENCE") or 180)


def wait_until(
    probe: Callable[[], T | None], what: str, timeout: float = PATIENCE, interval: float = 0.05
) -> T:
    """Calls `probe` until its result is truthy, and returns that result."""
    deadline = time.monotonic() + timeout
    while not (result := probe()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout:g} s for {what}")
        time.sleep(interval)
    return result
