"""Loopback addresses and ports that no other lab on this machine uses.

A claim is a bound abstract Unix socket, so the kernel settles races between processes and
releases the claim however its owner ends.
"""

import itertools
import random
import socket
import urllib.request

#: Goes straight to loopback, whatever proxy the environment names.
http = urllib.request.build_opener(urllib.request.ProxyHandler({}))

#: Below the kernel's ephemeral range, so that no outgoing connection takes one.
PORTS = range(15000, 32000)


class Network:
    """One lab's share of 127.0.0.0/8."""

    def __init__(self) -> None:
        self._claims: list[socket.socket] = []
        self._random = random.SystemRandom()
        self._hosts = itertools.count(1)
        while True:
            self._prefix = f"127.{self._random.randrange(16, 250)}.{self._random.randrange(256)}"
            if self._claim(self._prefix):
                break

    def address(self) -> str:
        """A new loopback address."""
        block, host = divmod(next(self._hosts), 255)
        if block:
            raise RuntimeError("a lab has only 254 addresses")
        return f"{self._prefix}.{host}"

    def port(self) -> int:
        """A new TCP port, free on every address."""
        while True:
            port = self._random.choice(PORTS)
            if self._claim(str(port)) and _is_free(port):
                return port

    def close(self) -> None:
        for claim in self._claims:
            claim.close()

    def _claim(self, name: str) -> bool:
        claim = socket.socket(socket.AF_UNIX)
        try:
            claim.bind(f"\0syndic-relay-lab/{name}")
        except OSError:
            claim.close()
            return False
        self._claims.append(claim)
        return True


def _is_free(port: int) -> bool:
    with socket.socket() as probe:
        try:
            probe.bind(("", port))
        except OSError:
            return False
    return True


def is_listening(host: str, port: int) -> bool:
    try:
        socket.create_connection((host, port), timeout=5).close()
    except OSError:
        return False
    return True
