"""The network between a relay and an upper master, with faults. It needs no privileges."""

import asyncio
import contextlib
import ctypes
import socket
import struct
import threading
import time
from collections.abc import Coroutine
from typing import Any

from .master import Master

_SO_ATTACH_FILTER, _SO_DETACH_FILTER = 26, 27
#: A socket filter of one instruction, "return 0": the kernel discards each packet unanswered.
_DISCARD = ctypes.create_string_buffer(struct.pack("HBBI", 0x06, 0, 0, 0))


class Cable:
    """Passes both of a master's ports on from `address`. Give that as `syndic_master`.

    One that lies `beside` another has the same address, and `ports` of its own.
    """

    def __init__(self, master: Master, beside: "Cable | None" = None) -> None:
        network, far_ports = master.lab.network, (master.ret_port, master.publish_port)
        self.address: str = beside.address if beside else network.address()
        #: For requests, and for publications.
        self.ports = (network.port(), network.port()) if beside else far_ports
        self._far_ports = dict(zip(self.ports, far_ports, strict=True))
        #: Seconds that data takes in each direction.
        self.delay = 0.0
        self._master = master
        self._servers: list[asyncio.Server] = []
        self._near_ends: set[asyncio.StreamWriter] = set()
        self._passing = asyncio.Event()
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._work, name="cable", daemon=True).start()
        master.lab.on_close(lambda: self._loop.call_soon_threadsafe(self._loop.stop))
        master.lab.on_close(self.refuse)
        self.mend()

    def refuse(self) -> None:
        """Resets every connection and refuses new ones."""
        self._run(self._refuse())

    def drop_packets(self) -> None:
        """Discards every packet from the relay, and sends it none: no reset, no acknowledgement."""
        self._run(self._drop_packets())

    def mend(self) -> None:
        """Ends every fault."""
        self.delay = 0.0
        self._run(self._mend())

    def _work(self) -> None:
        # On leaving, the runner ends the tasks that are left.
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.get_loop().run_forever()

    def _run(self, step: Coroutine[Any, Any, None]) -> None:
        asyncio.run_coroutine_threadsafe(step, self._loop).result()

    async def _refuse(self) -> None:
        await self._mend()
        while self._servers:
            self._servers.pop().close()
        for writer in self._near_ends:
            writer.transport.abort()

    async def _drop_packets(self) -> None:
        self._passing.clear()
        self._set_option(_SO_ATTACH_FILTER, struct.pack("HP", 1, ctypes.addressof(_DISCARD)))

    async def _mend(self) -> None:
        self._set_option(_SO_DETACH_FILTER, struct.pack("i", 0))
        self._passing.set()
        if not self._servers:
            for port in self.ports:
                self._servers.append(await asyncio.start_server(self._serve, self.address, port))

    def _set_option(self, option: int, value: bytes) -> None:
        listening = [each for server in self._servers for each in server.sockets]
        for each in listening + [writer.get_extra_info("socket") for writer in self._near_ends]:
            # It may have been closed, or have no filter to detach.
            with contextlib.suppress(OSError):
                each.setsockopt(socket.SOL_SOCKET, option, value)

    async def _serve(self, near_in: asyncio.StreamReader, near: asyncio.StreamWriter) -> None:
        self._near_ends.add(near)
        with contextlib.suppress(OSError, asyncio.CancelledError), contextlib.closing(near):
            port = self._far_ports[near.get_extra_info("sockname")[1]]
            far_in, far = await asyncio.open_connection(self._master.address, port)
            with contextlib.closing(far):
                if self._servers:
                    await asyncio.gather(self._carry(near_in, far), self._carry(far_in, near))
        self._near_ends.discard(near)

    async def _carry(self, source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
        under_way: asyncio.Queue[tuple[float, bytes]] = asyncio.Queue()

        async def receive() -> None:
            with contextlib.suppress(OSError):
                while chunk := await source.read(1 << 18):
                    under_way.put_nowait((time.monotonic() + self.delay, chunk))
            under_way.put_nowait((0, b""))

        receiving = asyncio.create_task(receive())
        with contextlib.suppress(OSError), contextlib.closing(sink):
            while True:
                due, chunk = await under_way.get()
                await asyncio.sleep(due - time.monotonic())
                await self._passing.wait()
                if not chunk:
                    break
                sink.write(chunk)
                await sink.drain()
        receiving.cancel()
