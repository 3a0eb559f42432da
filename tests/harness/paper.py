"""A lower master on paper, for minions that real ones are too few, or too well behaved, to be."""

from __future__ import annotations

import contextlib
import socket
import threading
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import msgpack

from .bus import pack
from .master import Master
from .waiting import wait_until

if TYPE_CHECKING:
    from .lab import Lab


class PaperMaster(Master):
    """Has keys and cached grains as 3008 files them, and a bus. No job matches its minions."""

    def __init__(self, lab: Lab, name: str, config: dict[str, Any] | None = None) -> None:
        settings = {"transport": "tcp"} | (config or {})
        super().__init__(lab, name, config=settings, key="paper master", start=False)
        self._bus.close()
        self._readers: list[socket.socket] = []
        for folder in (self.pki_dir / "minions", self.cachedir / "grains"):
            folder.mkdir(parents=True)
        (self.cachedir / f".{self.config['user']}_key").write_text("key")
        # Not where the closed tap may still be looking. Salt puts `root_dir` before it.
        self.config["sock_dir"], self.sock_dir = "/bus", self.root / "bus"
        self.sock_dir.mkdir()
        events = socket.socket(socket.AF_UNIX)
        events.bind(str(self.sock_dir / "master_event_pub.ipc"))
        events.listen()
        self._serve(events, self._readers.append)
        self._serve(socket.create_server((self.address, self.ret_port)), _match_nobody)

    def add(self, minion: str, grains: Any = None, key: str = "") -> None:
        """`grains` may be bytes, which are filed as they are. By default no key is another's."""
        if grains is not None:
            packed = grains if isinstance(grains, bytes) else pack(grains)
            (self.cachedir / "grains" / f"{minion}.p").write_bytes(packed)
        (self.pki_dir / "minions" / minion).write_text(key or f"the key of {minion} at {self.name}")

    def delete(self, minion: str) -> None:
        (self.pki_dir / "minions" / minion).unlink()

    def announce_change(self) -> None:
        """Spares a test the wait for the relay's next look at the files."""
        self.fire([b"salt/key\n\n" + pack({"act": "accept"})])

    def fire(self, bodies: Iterable[bytes]) -> None:
        """To the relay that connected last."""
        reader = wait_until(lambda: self._readers, "a relay to read the bus")[-1]
        reader.sendall(b"".join(pack({"head": {}, "body": body}) for body in bodies))

    def _serve(self, listener: socket.socket, handle: Callable[[socket.socket], None]) -> None:
        def accept() -> None:
            with listener, contextlib.suppress(OSError):
                while True:
                    threading.Thread(target=handle, args=listener.accept()[:1], daemon=True).start()

        threading.Thread(target=accept, daemon=True).start()
        self.lab.on_close(lambda: listener.shutdown(socket.SHUT_RDWR))


def _match_nobody(connection: socket.socket) -> None:
    with connection, contextlib.suppress(OSError):
        for request in msgpack.Unpacker(connection.makefile("rb", buffering=0), raw=True):
            body = {"enc": "clear", "load": {"jid": None, "minions": []}}
            connection.sendall(pack({"head": request[b"head"], "body": body}))
