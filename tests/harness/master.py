"""A real salt-master, and salt-api beside it."""

from __future__ import annotations

import json
import subprocess
import threading
import urllib.request
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgpack

from .bus import Bus, Endpoint, pack
from .daemon import Config, Daemon
from .extension import installed
from .jobs import Job
from .keys import KeyPair, key_pair
from .network import http, is_listening
from .process import Env, Process, Result
from .releases import OLD_RELEASES, V3006, salt_program
from .waiting import PATIENCE

if TYPE_CHECKING:
    from .lab import Lab

_TCP_IPC_PORTS = ("pub_port", "pull_port", "publish_pull", "workers")
#: Salt moves a `sock_dir` of over 32 characters into its cache.
_LONGEST_NAME = 10


class Master(Daemon):
    """`config` is laid over the harness's settings. Masters given one `key` name share a key."""

    def __init__(
        self,
        lab: Lab,
        name: str,
        release: str = V3006,
        config: Config | None = None,
        *,
        user: str | None = None,
        key: str | None = None,
        start: bool = True,
    ) -> None:
        if len(name) > _LONGEST_NAME:
            raise ValueError(f"the name {name} is too long, so Salt would not use its sock_dir")
        super().__init__(lab, name, user)
        self.release = release
        self.pki_dir = self.root / "etc/salt/pki/master"
        self.cachedir = self.root / "var/cache/salt/master"
        self.sock_dir = self.root / "run"
        self.file_root = self.root / "srv/salt"
        self.files["master"] = self._defaults(config or {}) | (config or {})
        if "engines" in self.config:
            self.install_extension()
        self.key = key_pair(key or f"master {name}", settings=self.config)
        self.key.write(self.pki_dir, "master")
        self.file_root.mkdir(parents=True)
        self._bus = Bus(name, *self._bus_endpoints(), length_prefix=release not in OLD_RELEASES)
        lab.on_close(self._bus.close)
        self._ready = False
        self._client: Process | None = None
        self._publishing = threading.Lock()
        self.write_config()
        if start:
            self.start()

    def _defaults(self, config: Config) -> Config:
        address = config.get("interface") or self.lab.network.address()
        defaults = self.salt_defaults() | {
            "id": self.name,
            "interface": address,
            "master": address,
            "ret_port": self.lab.ret_port,
            "publish_port": self.lab.publish_port,
            "transport": "zeromq",
            "sock_dir": str(self.sock_dir),
            "file_roots": {"base": [str(self.file_root)]},
            "pillar_roots": {"base": [str(self.root / "srv/pillar")]},
            "worker_threads": 3,
            "max_open_files": 8192,
            "skip_grains": True,
        }
        if config.get("ipc_mode") == "tcp":
            defaults |= {f"tcp_master_{name}": self.lab.network.port() for name in _TCP_IPC_PORTS}
        return defaults

    def _bus_endpoints(self) -> tuple[Endpoint, Endpoint]:
        def endpoint(side: str) -> Endpoint:
            if self.config.get("ipc_mode") == "tcp":
                return "127.0.0.1", self.config[f"tcp_master_{side}_port"]
            return f"{self.config['sock_dir']}/master_event_{side}.ipc"

        return endpoint("pub"), endpoint("pull")

    @property
    def config(self) -> Config:
        return self.files["master"]

    @property
    def address(self) -> str:
        return str(self.config["interface"])

    @property
    def ret_port(self) -> int:
        return int(self.config["ret_port"])

    @property
    def publish_port(self) -> int:
        return int(self.config["publish_port"])

    @property
    def bus(self) -> Bus:
        """The tap. After a start, its first use waits for the master."""
        self.wait_ready()
        return self._bus

    def command(self) -> Sequence[object]:
        return [salt_program(self.release, "salt-master"), "-c", self.config_dir]

    def wait_ready(self) -> None:
        """Waits until a started master listens on both ports and its bus is tapped."""
        if self._ready or not self.running:
            return
        for port in (self.ret_port, self.publish_port):
            self._wait_port(port)
        self.wait_up(self._bus.is_live, "the event bus")
        self._ready = True

    def _wait_port(self, port: int) -> None:
        self.wait_up(lambda: is_listening(self.address, port), f"port {port}")

    def kill(self) -> None:
        super().kill()
        self._ready = False
        self._bus.hang_up()
        # The client holds the master's key, which 3006 replaces at each start.
        if self._client:
            self.lab.processes.kill(self._client)
            self._client = None

    def install_extension(self) -> None:
        """For the master from its next start on, and for its commands."""
        self.env["PYTHONPATH"] = str(installed(self.lab))

    def accept(self, minion_id: str, key: KeyPair) -> None:
        """Accepts a key, as `salt-key -a` would."""
        (self.pki_dir / "minions").mkdir(exist_ok=True)
        (self.pki_dir / "minions" / minion_id).write_bytes(key.public)

    def open_to_all_users(self) -> None:
        """Lets `publisher_acl` users reach their keys, the bus and the log, as admins must."""
        self.wait_ready()
        for folder in (self.cachedir, self.sock_dir, self.root / "var/log/salt"):
            for path in (folder, *folder.parents):
                if path.is_relative_to(self.root):
                    path.chmod(0o755)
        for path in (*self.sock_dir.glob("master_event_*.ipc"), self.root / "var/log/salt/master"):
            path.chmod(0o666)

    def write_file(self, name: str, text: str) -> None:
        """Serves `text` as `salt://<name>`."""
        path = self.file_root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)

    def publish(self, tgt: Any, fun: Any = "test.ping", *arg: Any, **options: Any) -> Job:
        """Publishes a job and does not wait for returns. Far cheaper than `salt`.

        `options` go to Salt's `LocalClient.run_job`: `tgt_type`, `kwarg`, `metadata`, `jid`,
        `timeout`, `eauth` and so on. A list `tgt` is a list target.
        """
        self.wait_ready()
        defaults = {"tgt_type": "list" if isinstance(tgt, list) else "glob", "timeout": 90}
        with self._publishing:
            client = self._client = self._client or self._start_client()
            assert client.stdin and client.stdout
            client.stdin.write(pack(defaults | {"tgt": tgt, "fun": fun, "arg": arg} | options))
            client.stdin.flush()
            answers = msgpack.Unpacker(client.stdout.raw)  # type: ignore[attr-defined]
            answer = next(answers, {"error": "the client has ended"})
        if not answer.get("jid"):
            raise PublishError(f"{self.name} did not publish {fun} to {tgt}: {answer}")
        return Job(self, answer["jid"])

    def _start_client(self) -> Process:
        script = Path(__file__).with_name("salt_client.py")
        command = [salt_program(self.release, "python"), "-I", script, self.config_dir / "master"]
        with (self.root / "client.log").open("ab") as log:
            pipe = subprocess.PIPE
            return self.lab.processes.spawn(command, stdin=pipe, stdout=pipe, stderr=log)

    def job(self, jid: str) -> Job:
        return Job(self, jid)

    def cli(
        self, program: str, *args: object, env: Env | None = None, user: str | None = None
    ) -> Result:
        """Runs one of Salt's programs on this master's config."""
        self.wait_ready()
        command = [salt_program(self.release, program), "-c", self.config_dir, *args]
        return self.lab.processes.run(command, {**self.env, **(env or {})}, user)

    def python(self, *args: object) -> Result:
        """Runs the Python of this master's release."""
        self.wait_ready()
        return self.lab.processes.run([salt_program(self.release, "python"), "-I", *args])

    def salt(self, *args: object, env: Env | None = None, user: str | None = None) -> Result:
        """Runs `salt` with JSON output and a long timeout, which `args` may override."""
        return self.cli("salt", "--out=json", "-t", 90, *args, env=env, user=user)

    def runner(self, *args: object) -> Result:
        """Runs `salt-run` with JSON output."""
        return self.cli("salt-run", "--out=json", *args)


class PublishError(Exception):
    """A master refused a job, matched no minion or did not answer."""


class Api(Daemon):
    """salt-api over plain HTTP: `urls` has one for each server. The master needs `EAUTH`."""

    def __init__(self, master: Master, servers: Sequence[str] = ("rest_cherrypy",)) -> None:
        super().__init__(master.lab, f"{master.name}-api")
        self.master, self.env = master, master.env
        ports = {server: self.lab.network.port() for server in servers}
        self.urls = {server: f"http://{master.address}:{port}" for server, port in ports.items()}
        listen = {"host": master.address, "address": master.address, "disable_ssl": True}
        self.files["master"] = master.config | {
            server: listen | {"port": port} for server, port in ports.items()
        }
        master.wait_ready()
        self.start()
        self.wait_up(
            lambda: all(is_listening(master.address, p) for p in ports.values()), "its port"
        )

    def post(self, lowstate: Config, server: str = "rest_cherrypy", user: str = "admin") -> Any:
        """The result of one command."""
        body, kind = json.dumps([lowstate | login(user)]).encode(), "application/json"
        request = urllib.request.Request(f"{self.urls[server]}/run", body, {"Content-Type": kind})
        with http.open(request, timeout=2 * PATIENCE) as response:
            (result,) = json.load(response)["return"]
        return result

    def command(self) -> Sequence[object]:
        return [salt_program(self.master.release, "salt-api"), "-c", self.config_dir]


def login(user: str = "admin") -> Config:
    """Options for `Master.publish` that go through eauth."""
    return {"eauth": "sharedsecret", "username": user, "password": PASSWORD}


PASSWORD = "correct-horse-battery"
#: Master settings under which `admin`, with `PASSWORD` and eauth `sharedsecret`, may do anything.
EAUTH: Config = {
    "sharedsecret": PASSWORD,
    "external_auth": {"sharedsecret": {"admin": [".*", "@runner", "@wheel", "@jobs", "@events"]}},
    "netapi_enable_clients": ["local", "local_async", "local_batch", "runner"],
}
