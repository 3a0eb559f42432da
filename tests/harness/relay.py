"""What joins a lower master to upper ones: the relay, or stock salt-syndic."""

from __future__ import annotations

import json
import shutil
import signal
import time
import urllib.error
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .daemon import Config, Daemon
from .keys import algorithms_of, key_pair
from .master import Master
from .minion import EAGER
from .network import http
from .process import Result
from .releases import relay_binary, salt_program
from .waiting import PATIENCE


class Link(Daemon):
    """Has a config folder of its own: a copy of the lower master's file, and a minion file.

    `master` and `minion` are laid over those two files. The upper masters have accepted its key
    unless `accepted` is false. It runs as the lower master does, unless `user` is given.
    """

    def __init__(
        self,
        lower: Master,
        uppers: Master | Sequence[Master],
        link_id: str = "relay",
        *,
        master: Config | None = None,
        minion: Config | None = None,
        accepted: bool = True,
        user: str | None = None,
        start: bool = True,
    ) -> None:
        super().__init__(lower.lab, link_id, user or lower.user)
        self.id = link_id
        self.lower = lower
        self.uppers = [uppers] if isinstance(uppers, Master) else list(uppers)
        self.pki_dir = self.root / "etc/salt/pki/minion"
        self.log_file = self.root / "syndic.log"
        #: Flags after `-c`.
        self.args: list[object] = ["-l", "info"]
        self.files["master"] = self._master_file() | (master or {})
        self.files["minion"] = self._minion_file() | (minion or {})
        self.key = key_pair(link_id, settings=self.files["minion"])
        self.key.write(self.pki_dir, "minion")
        for upper in self.uppers if accepted else ():
            upper.accept(link_id, self.key)
        self.write_config()
        if start:
            self.start()

    def name_of(self, upper: Master) -> str:
        """An upper master's name in `syndic_master`."""
        same_port = upper.ret_port == self.uppers[0].ret_port
        return upper.address if same_port else f"{upper.address}:{upper.ret_port}"

    def _master_file(self) -> Config:
        names = [self.name_of(upper) for upper in self.uppers]
        return self.lower.config | {
            "syndic_master": names if len(names) > 1 else names[0],
            "syndic_master_port": self.uppers[0].ret_port,
        }

    def _minion_file(self) -> Config:
        return {
            **self.salt_defaults(),
            **EAGER,
            **algorithms_of(self.uppers[0].config),
            "id": self.id,
            "master": self.lower.address,
            "transport": self.uppers[0].config["transport"],
            "syndic_log_file": str(self.log_file),
            "syndic_pidfile": str(self.root / "syndic.pid"),
        }

    def start(self) -> None:
        """Lets masters that are starting finish first, so that their taps miss nothing."""
        for master in (self.lower, *self.uppers):
            if not master.frozen:
                master.wait_ready()
        super().start()

    def live_uppers(self) -> list[Master]:
        return [upper for upper in self.uppers if upper.running and not upper.frozen]

    def send_marker(self, timeout: float = PATIENCE) -> None:
        """Fires a `harness/marker/*` event below and waits for it on each live upper master."""
        tag = f"harness/marker/{time.monotonic_ns()}"
        marks = [(upper, upper.bus.mark()) for upper in self.live_uppers()]
        self.lower.bus.fire(tag)
        for upper, since in marks:
            upper.bus.wait(tag, since=since, timeout=timeout)

    def drain(self) -> None:
        """Waits until all that is on the lower bus has crossed this link."""
        self.send_marker()

    def settle(self) -> None:
        """Waits until all that is on the lower bus has reached the top, through every tier.

        It sends markers, so an `events_include` list needs `harness/*` in it.
        """
        links = [self]
        for link in links:
            link.drain()
            above = (other for other in self.lab.links() if other.lower in link.live_uppers())
            links += [other for other in above if other not in links]


class Syndic(Link):
    """Stock salt-syndic, of the lower master's release."""

    def command(self) -> Sequence[object]:
        program = salt_program(self.lower.release, "salt-syndic")
        return [program, "-c", self.config_dir, *self.args]


class Relay(Link):
    """syndic-relay. `settings` go under `syndic_relay`; the other arguments are `Link`'s."""

    def __init__(
        self,
        lower: Master,
        uppers: Master | Sequence[Master],
        link_id: str = "relay",
        settings: Config | None = None,
        *,
        start: bool = True,
        **link: Any,
    ) -> None:
        super().__init__(lower, uppers, link_id, start=False, **link)
        self.binary = relay_binary()
        if self.user:
            # Another user may not be able to reach the build folder.
            self.binary = Path(shutil.copy(self.binary, self.root))
        admin = f"{lower.address}:{self.lab.network.port()}"
        self.files["master"]["syndic_relay"] = {"admin_listen": admin} | (settings or {})
        self.write_config()
        if start:
            self.start()

    @property
    def settings(self) -> Config:
        settings: Config = self.files["master"]["syndic_relay"]
        return settings

    @property
    def state_dir(self) -> Path:
        """Where the bookmark is by default."""
        return self.root / "var/lib/syndic-relay" / self.id

    @property
    def admin_url(self) -> str:
        return f"http://{self.settings['admin_listen']}"

    def command(self) -> Sequence[object]:
        return [self.binary, "-c", self.config_dir, *self.args]

    def cli(self, subcommand: str, *args: object) -> Result:
        """Runs `syndic-relay SUBCOMMAND ARGS... -c <its config folder>`."""
        command = [self.binary, subcommand, *args, "-c", self.config_dir]
        return self.lab.processes.run(command, user=self.user)

    def reconfigure(
        self, master: Config | None = None, minion: Config | None = None, **settings: Any
    ) -> None:
        """Restarts with changed settings and proves the links. A shared site undoes it later."""
        if self.running:
            self.stop()
        self.files["master"] |= master or {}
        self.files["minion"] |= minion or {}
        self.settings.update(settings)
        self.start()
        self.lab.prove()

    def reload(self, master: Config | None = None, **settings: Any) -> Any:
        """Changes the files and sends SIGHUP. Gives `reloads` of the status afterwards."""
        self.files["master"] |= master or {}
        self.settings.update(settings)
        self.write_config()
        count = self.status()["reloads"]["count"]
        self.signal(signal.SIGHUP)
        self.wait_for(lambda: self.status()["reloads"]["count"] > count, "a reload")
        return self.status()["reloads"]

    def get(self, route: str) -> str:
        """The body of an admin route."""
        with http.open(self.admin_url + route, timeout=PATIENCE) as response:
            return str(response.read().decode())

    def readiness(self) -> tuple[int, str]:
        """The code and the body of `/readyz`."""
        try:
            return 200, self.get("/readyz")
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()

    def status(self) -> Any:
        """`/status`, once the relay answers."""

        def read() -> Any:
            try:
                return json.loads(self.get("/status"))
            except OSError:
                return None

        return self.wait_for(read, "/status")

    def has_job(self, jid: str) -> bool:
        try:
            return bool(self.get(f"/jobs/{jid}"))
        except urllib.error.HTTPError:
            return False

    def losses(self) -> int:
        """How many events and returns the relay has skipped or dropped, for any reason."""
        status = self.status()
        flows = [upper[kind] for upper in status["uppers"] for kind in ("returns", "events")]
        counts = [status["lower"]["skipped"], *(flow["dropped"] for flow in flows)]
        return sum(sum(by_reason.values()) for by_reason in counts)

    def drain(self) -> None:
        # Requests overtake each other, so the first marker only shows that the relay has read
        # the bus. The second follows the last acknowledgement, and flushes the upper taps.
        self.send_marker()
        self.wait_idle()
        self.send_marker()

    def wait_idle(self) -> None:
        """Waits until nothing that the relay has read is still on its way to a live master."""
        self.wait_for(self._is_idle, "empty queues")

    def _is_idle(self) -> bool:
        status = self.status()
        live = [self.name_of(upper) for upper in self.live_uppers()]
        dead = {self.name_of(upper) for upper in self.uppers}.difference(live)
        return not status["lower"]["waiting"] and not any(
            upper["returns"]["queued"] or upper["events"]["queued"]
            for upper in status["uppers"]
            if upper["name"] not in dead
        )
