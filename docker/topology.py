"""Drives one Compose topology for `docker/test`, under a project name of its own."""

import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import cache
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
DEADLINE = 600


class Failure(Exception):
    pass


def say(text: str) -> None:
    print(time.strftime("%H:%M:%S"), text, flush=True)


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise Failure(otherwise)


def run(*command: str | Path) -> str:
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    words = shlex.join(map(str, command))
    require(done.returncode == 0, f"{words} failed:\n{done.stdout[-4000:]}{done.stderr[-4000:]}")
    return done.stdout.strip()


def comes_true(condition: Callable[[], object], seconds: float) -> bool:
    end = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > end:
            return False
        time.sleep(0.5)
    return True


def wait_for(what: str, condition: Callable[[], object]) -> None:
    require(comes_true(condition, DEADLINE), f"waited {DEADLINE} s for {what}")


@cache
def compose_program() -> list[str]:
    if "COMPOSE" in os.environ:
        return shlex.split(os.environ["COMPOSE"])
    plugin = subprocess.run(["docker", "compose", "version"], capture_output=True)
    return ["docker", "compose"] if plugin.returncode == 0 else ["docker-compose"]


class Topology:
    """Up on entry; on exit its containers, networks and volumes are removed."""

    def __init__(self, name: str, profile: str | None = None) -> None:
        self.project = f"relay-test-{os.getpid()}-{profile or name}"
        self.file = HERE / name / "compose.yaml"
        self.profile = [f"--profile={profile}"] if profile else []
        self.cleanup = ExitStack()
        # Port 0 is any free one, and the first Compose gives up on a busy engine after a minute.
        sites = ("SITE", "SITE_A", "SITE_B", "REGION", "EAST", "WEST")
        os.environ.update({f"{site}_PORT": "0" for site in sites})
        os.environ["COMPOSE_HTTP_TIMEOUT"] = str(DEADLINE)

    def __enter__(self) -> "Topology":
        say(f"starting {self.project}")
        try:
            run(*self.compose(), "up", "--detach", "--no-build")
        except BaseException:
            self.remove(show_logs=True)
            raise
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        self.remove(show_logs=error is not None)

    def remove(self, show_logs: bool) -> None:
        if show_logs:
            subprocess.run([*self.compose(), "logs", "--no-color", "--tail=40"], stdout=sys.stderr)
        self.cleanup.close()
        if containers := self.find("container", "--all"):
            run("docker", "rm", "--force", *containers)
        run(*self.compose(), "down", "--volumes")

    def compose(self) -> list[str]:
        project = [f"--project-name={self.project}", f"--file={self.file}"]
        return [*compose_program(), *project, *self.profile]

    def find(self, kind: str, *flags: str) -> list[str]:
        ours = f"--filter=label=com.docker.compose.project={self.project}"
        return run("docker", kind, "ls", "--quiet", ours, *flags).split()

    def container(self, service: str) -> str:
        label = f"--filter=label=com.docker.compose.service={service}"
        return self.find("container", "--all", label)[0]

    def network(self, name: str) -> str:
        return f"{self.project}_{name}"

    def inspect(self, service: str) -> Any:
        return json.loads(run("docker", "inspect", self.container(service)))[0]

    def address(self, service: str, network: str) -> str:
        networks = self.inspect(service)["NetworkSettings"]["Networks"]
        return str(networks[self.network(network)]["IPAddress"])

    def addresses(self, service: str) -> list[str]:
        networks = self.inspect(service)["NetworkSettings"]["Networks"]
        return [network["IPAddress"] for network in networks.values()]

    def page(self, service: str, route: str) -> bool:
        """Whether a route of the published page answers on this host."""
        [[published]] = self.inspect(service)["NetworkSettings"]["Ports"].values()
        with closing(HTTPConnection("127.0.0.1", int(published["HostPort"]))) as connection:
            connection.request("GET", route)
            return connection.getresponse().status == 200

    def wait_until_healthy(self, service: str) -> None:
        wait_for(
            f"{service} to be healthy",
            lambda: self.inspect(service)["State"]["Health"]["Status"] == "healthy",
        )

    def shell(self, service: str, script: str) -> bool:
        command = ["docker", "exec", self.container(service), "bash", "-c", script]
        return subprocess.run(command, capture_output=True).returncode == 0

    def background(self, command: list[str], output: Path) -> None:
        with output.open("w") as file:
            process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=file)
        self.cleanup.callback(process.wait)
        self.cleanup.callback(process.kill)

    def capture(self, service: str, output: Path) -> None:
        self.background([*self.compose(), "run", "-T", service], output)

    def watch(self, service: str) -> "Top":
        events = Path(self.cleanup.enter_context(tempfile.TemporaryDirectory()), "events")
        container = self.container(service)
        listen = ["salt-run", "state.event", "*"]
        self.background(["docker", "exec", container, *listen], events)
        return Top(container, events)


class Top:
    """An upper master, as its operator sees it: through `salt` and `salt-run state.event`."""

    def __init__(self, container: str, events: Path) -> None:
        self.container = container
        self.events = events

    def publish(self, *arguments: str) -> str:
        output = run("docker", "exec", self.container, "salt", "--async", "-t120", *arguments)
        jid = re.search(r"\d{20}", output)
        if jid is None:
            raise Failure(f"salt printed no jid: {output}")
        return jid.group()

    def knows(self, minions: list[str]) -> bool:
        """Whether the extension has enrolled them, with their grains."""
        preview = ["salt", "--out=json", "--preview-target", "-G", "relay_site:*"]
        output = run("docker", "exec", self.container, *preview)
        return all(f'"{minion}"' in output for minion in minions)

    def misses(self, minion: str, *target: str) -> bool:
        """Whether a ping of the target fails, and says that this minion did not return."""
        command = ["docker", "exec", self.container, "salt", "--out=txt", *target, "test.ping"]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        return done.returncode == 1 and f"{minion}: Minion did not return" in done.stdout

    def runner(self, function: str) -> Any:
        return json.loads(run("docker", "exec", self.container, "salt-run", "--out=json", function))

    def fired(self, prefix: str) -> list[Any]:
        """The data of each event whose tag begins so."""
        *whole_lines, _ = self.events.read_text().split("\n")
        events = (line.partition("\t") for line in whole_lines)
        return [json.loads(data) for tag, _, data in events if tag.startswith(prefix)]

    def returns(self, jid: str) -> dict[str, Any]:
        return {event["id"]: event for event in self.fired(f"salt/job/{jid}/ret/")}

    def answered(self, jid: str, minions: list[str]) -> bool:
        return set(minions) <= set(self.returns(jid))

    def ping(self, minions: list[str]) -> str:
        """Pings until every link carries jobs; gives the jid that all answered."""
        jids = []

        def all_answer() -> bool:
            jids.append(self.publish("*", "test.ping"))
            return comes_true(lambda: self.answered(jids[-1], minions), 4 * len(jids))

        wait_for(f"{minions} to answer a ping", all_answer)
        return jids[-1]

    def require_whole(self, jid: str, minions: list[str], command: str) -> None:
        wait_for(f"the returns of {jid}", lambda: self.answered(jid, minions))
        wanted = {"retcode": 3, "success": False, "fun_args": [command]}
        for minion, event in self.returns(jid).items():
            got = {field: event.get(field) for field in wanted}
            require(got == wanted, f"{minion} returned {got}, not {wanted}")
