"""A proxy before a port of a `tcp` master, through which a test alters what the master says."""

import contextlib
import socket
import threading
from collections.abc import Callable
from typing import Any

import msgpack

from .bus import pack
from .master import Master

Edit = Callable[[Any], list[Any]]


class Wiretap:
    """Listens on `port` at the master's address, and passes each connection on to `target`."""

    def __init__(self, master: Master, target: int) -> None:
        self.port = master.lab.network.port()
        #: The body of each message from the master, as it was sent.
        self.bodies: list[Any] = []
        #: Turns one body into those that the client gets in its place.
        self.edit: Edit = lambda body: [body]
        self._target = master.address, target
        self._listener = socket.create_server((master.address, self.port))
        self._clients: list[socket.socket] = []
        master.lab.on_close(self._close)
        threading.Thread(target=self._accept, daemon=True).start()

    def hang_up(self) -> None:
        """Ends the connections that are open."""
        while self._clients:
            _shut(self._clients.pop())

    def _close(self) -> None:
        _shut(self._listener)
        self._listener.close()
        self.hang_up()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                self._clients.append(client)
                threading.Thread(target=self._serve, args=[client], daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        with contextlib.suppress(OSError), client, socket.create_connection(self._target) as master:
            threading.Thread(target=_copy, args=[client, master], daemon=True).start()
            messages = msgpack.Unpacker(unicode_errors="surrogateescape")
            while chunk := master.recv(1 << 16):
                messages.feed(chunk)
                for message in messages:
                    edited = self.edit(message["body"])
                    self.bodies.append(message["body"])
                    client.sendall(b"".join(pack(message | {"body": body}) for body in edited))
            _shut(client)


def _copy(source: socket.socket, sink: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while chunk := source.recv(1 << 16):
            sink.sendall(chunk)
    _shut(sink)


def _shut(connection: socket.socket) -> None:
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
