"""Saves a master's events to a file: with `tap`, `salt-run state.event` or salt-api."""

import json
import sys
import time
import urllib.request
from collections.abc import Sequence
from typing import Any

from .daemon import Daemon
from .master import PASSWORD, Api, Master
from .releases import relay_binary, salt_program
from .waiting import wait_until

_COPY_STREAM = """
import sys, urllib.request
request = urllib.request.Request(sys.argv[1], headers={"X-Auth-Token": sys.argv[2]})
for line in urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request):
    sys.stdout.buffer.write(line)
    sys.stdout.buffer.flush()
"""


class Recording(Daemon):
    """Runs `command` with its standard output in `path`, and waits until events arrive there.

    It fires `harness/recording/*` events, which a filter must let through.
    """

    def __init__(self, master: Master, command: Sequence[object]) -> None:
        super().__init__(master.lab, "recording")
        self.master = master
        self.path = self.root / "events"
        with self.path.open("wb") as events, self.output.open("wb") as errors:
            self.process = self.lab.processes.spawn(command, stdout=events, stderr=errors)
        self.catch_up()

    def catch_up(self) -> None:
        """Waits until all that has been on the bus so far is in the file."""
        tag = f"harness/recording/{time.monotonic_ns()}"

        def has_marker() -> bool:
            has_ended = not self.running
            if tag.encode() in self.path.read_bytes():
                return True
            assert not has_ended, self.log()
            self.master.bus.fire(tag)
            return False

        wait_until(has_marker, f"a marker event in {self.path}", interval=0.25)

    def finish(self) -> int:
        """Catches up, stops a `tap` and returns its exit code. Salt's programs may not stop."""
        self.catch_up()
        return self.stop()

    def lines(self) -> list[Any]:
        """The events of a finished `tap --json`."""
        return [json.loads(line) for line in self.path.read_bytes().splitlines()]


def tap(master: Master, *args: object) -> Recording:
    return Recording(master, [relay_binary(), "tap", "-c", master.config_dir, *args])


def state_event(master: Master, *args: object) -> Recording:
    program = salt_program(master.release, "salt-run")
    return Recording(master, [program, "-c", master.config_dir, "state.event", *args])


def api_stream(api: Api) -> Recording:
    credentials = {"username": "admin", "password": PASSWORD, "eauth": "sharedsecret"}
    headers = {"Content-Type": "application/json", "Accept": "application/json"}
    url = api.urls["rest_cherrypy"]
    login = urllib.request.Request(f"{url}/login", json.dumps(credentials).encode(), headers)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(login) as response:
        token = json.load(response)["return"][0]["token"]
    return Recording(api.master, [sys.executable, "-c", _COPY_STREAM, f"{url}/events", token])
