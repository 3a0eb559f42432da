"""Hands a site from salt-syndic to syndic-relay, or back.

The job that asks for this has come through the daemon that is stopped, and its return goes up
through the one that runs afterwards. So the state ends only once one of the two is connected.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import psutil

if TYPE_CHECKING:
    __salt__: dict[str, Callable[..., Any]]
    __opts__: dict[str, Any]

RELAY, STOCK = "syndic-relay", "salt-syndic"

Result = dict[str, Any]


def in_charge(name: str, config_dir: str = "/etc/salt", ready_timeout: float = 60) -> Result:
    """`name` runs and is enabled, and the other of the two daemons is neither.

    The relay must pass `doctor` first. If `name` is not ready in time, the other takes over again.
    """
    if name not in (RELAY, STOCK):
        return _result(name, False, f"The name must be {RELAY} or {STOCK}")
    is_running = __salt__["service.status"](name) and __salt__["service.enabled"](name)
    if is_running and not __salt__["service.enabled"](_other(name)):
        return _result(name, True, f"{name} is in charge already")
    return _hand_over(name, config_dir, ready_timeout)


def mod_watch(
    name: str, config_dir: str = "/etc/salt", ready_timeout: float = 60, **_: Any
) -> Result:
    """Restarts the daemon for changed settings, with the same check and the same way back."""
    return _hand_over(name, config_dir, ready_timeout)


def _hand_over(name: str, config_dir: str, timeout: float) -> Result:
    other = _other(name)
    if __opts__["test"]:
        return _result(name, None, f"{name} would take over", in_charge=name)
    if not __salt__["service.available"](name):
        return _result(name, False, f"Nothing was switched, since there is no service {name}")
    if name == RELAY and (doctor := _ask_relay("doctor", config_dir))["retcode"]:
        return _result(
            name, False, f"Nothing was switched, since doctor failed:\n{doctor['stdout']}"
        )

    if not (fault := _start(name, config_dir, timeout)):
        return _result(name, True, f"{name} is in charge", in_charge=name)
    comment = f"{name} was not ready within {timeout} s: {fault}\n"
    if not __salt__["service.available"](other):
        return _result(name, False, f"{comment}There is no {other} to go back to", in_charge=name)
    fault = _start(other, config_dir, timeout)
    comment += f"Went back to {other}" + (f", which is not ready either: {fault}" if fault else "")
    return _result(name, False, comment, in_charge=other)


def _start(name: str, config_dir: str, timeout: float) -> str | None:
    """Puts `name` in the other's place. Gives why it is not ready in time, if it is not."""
    try:
        if __salt__["service.available"](_other(name)):
            __salt__["service.stop"](_other(name))
            __salt__["service.disable"](_other(name))
        __salt__["service.enable"](name)
        __salt__["service.restart"](name)
    except Exception as error:
        # Whatever went wrong, the site must not be left without a daemon.
        return str(error)
    deadline = time.monotonic() + timeout
    while (fault := _why_not_ready(name, config_dir)) and time.monotonic() < deadline:
        time.sleep(0.5)
    return fault


def _why_not_ready(name: str, config_dir: str) -> str | None:
    if name == RELAY:
        health = _ask_relay("health", config_dir)
        return (health["stdout"] or "health failed") if health["retcode"] else None
    # salt-syndic cannot be asked. Once signed in, it is connected to both ports of its master.
    try:
        main = psutil.Process(int(__salt__["service.show"](name)["MainPID"]) or -1)
        pids = {process.pid for process in (main, *main.children(recursive=True))}
    except (psutil.Error, ValueError):
        return "it is not running"
    own = (link for link in psutil.net_connections("tcp") if link.pid in pids)
    ports = {link.raddr for link in own if link.status == psutil.CONN_ESTABLISHED}
    return None if len(ports) >= 2 else "it has not connected to an upper master"


def _ask_relay(command: str, config_dir: str) -> Any:
    words = [RELAY, command, "-c", config_dir]
    return __salt__["cmd.run_all"](
        words, ignore_retcode=True, redirect_stderr=True, output_loglevel="quiet"
    )


def _other(name: str) -> str:
    return STOCK if name == RELAY else RELAY


def _result(name: str, result: bool | None, comment: str, **changes: str) -> Result:
    return {"name": name, "result": result, "comment": comment, "changes": changes}
