"""Real salt-minion and salt-proxy processes."""

from __future__ import annotations

import glob
from collections.abc import Sequence
from typing import TYPE_CHECKING

from .daemon import Config, Daemon
from .keys import algorithms_of, key_pair
from .master import Master
from .process import Result
from .releases import salt_program

if TYPE_CHECKING:
    from .relay import Link

#: Sign in and reconnect promptly, and never give up.
EAGER: Config = {
    "acceptance_wait_time": 1,
    "recon_default": 200,
    "recon_max": 1000,
    "recon_randomize": False,
}


class Minion(Daemon):
    """A minion whose key its master has accepted, of its master's release unless told."""

    program = "salt-minion"
    config_file = "minion"

    def __init__(
        self,
        master: Master,
        minion_id: str,
        config: Config | None = None,
        *,
        release: str | None = None,
        start: bool = True,
    ) -> None:
        super().__init__(master.lab, minion_id)
        self.id = minion_id
        self.master = master
        self.release = release or master.release
        self.modules_dir = self.root / "extra/modules"
        self.modules_dir.mkdir(parents=True)
        self.files[self.config_file] = self._defaults() | (config or {})
        self._since = 0
        self.key = key_pair(minion_id, settings=self.config)
        self.key.write(self.root / "pki", "minion")
        master.accept(minion_id, self.key)
        if start:
            self.start()

    def _defaults(self) -> Config:
        return {
            **self.salt_defaults(),
            **EAGER,
            **algorithms_of(self.master.config),
            "id": self.id,
            "master": self.master.address,
            "master_port": self.master.ret_port,
            "publish_port": self.master.publish_port,
            "transport": self.master.config["transport"],
            "pki_dir": str(self.root / "pki"),
            "sock_dir": str(self.root / "run"),
            "module_dirs": [str(self.modules_dir.parent)],
            "master_tries": -1,
            "auth_timeout": 30,
            "mine_enabled": False,
            # After this long without an answer a minion repeats a return. It is also how long
            # a minion stays mute if its master is killed before answering one.
            "return_retry_timer": 20,
            "return_retry_timer_max": 21,
        }

    @property
    def config(self) -> Config:
        return self.files[self.config_file]

    def command(self) -> Sequence[object]:
        program = salt_program(self.release, self.program)
        return [program, "-c", self.config_dir, "--disable-keepalive"]

    def start(self) -> None:
        self._since = self.master.bus.mark()
        super().start()

    def wait_started(self) -> None:
        """Waits for the minion's start event."""
        tag = f"salt/*/{glob.escape(self.id)}/start"
        self.wait_up(lambda: self.master.bus.find(tag, since=self._since), "its start event")

    def remove(self) -> None:
        """Also takes its key from the master, where a glob would go on matching it."""
        super().remove()
        (self.master.pki_dir / "minions" / self.id).unlink(missing_ok=True)

    def add_module(self, name: str, source: str) -> None:
        """Adds an execution module. A running minion finds it when it is first called."""
        (self.modules_dir / f"{name}.py").write_text(source)

    def call(self, *args: object) -> Result:
        """Runs `salt-call` with JSON output."""
        self.write_config()
        program = salt_program(self.release, "salt-call")
        return self.lab.processes.run([program, "-c", self.config_dir, "--out=json", *args])


class HostMinion(Minion):
    """A minion on a relay's host. It has the relay's id, key and folders, as Salt documents."""

    def __init__(self, relay: Link, master: Master, *, release: str | None = None) -> None:
        own = {"root_dir": str(relay.root), "pki_dir": str(relay.pki_dir)}
        own["sock_dir"] = str(relay.root / "run")
        super().__init__(master, relay.id, own, release=release)


class ProxyMinion(Minion):
    """A salt-proxy of the `dummy` type."""

    program = "salt-proxy"
    config_file = "proxy"

    def _defaults(self) -> Config:
        # salt-proxy looks for its key in a folder named after its id.
        key_pair(self.id).write(self.root / "pki" / self.id, "minion")
        return super()._defaults() | {"proxy": {"proxytype": "dummy"}}

    def command(self) -> Sequence[object]:
        return [*super().command(), f"--proxyid={self.id}"]
