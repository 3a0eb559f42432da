"""A real master's publications, altered or repeated on their way to the relay."""

import contextlib
import socket
import threading

import pytest

from harness import wait_until


class Interceptor:
    """Stands between the relay and a ZeroMQ publish port, and can hold one publication back."""

    def __init__(self, master):
        self.master = master
        self.port = master.lab.network.port()
        self.listener = socket.create_server((master.address, self.port))
        self.held = None
        self.sending = threading.Lock()
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self):
        with contextlib.suppress(OSError):
            while True:
                self.relay, _ = self.listener.accept()
                far = socket.create_connection((self.master.address, self.master.publish_port))
                for ends in ((self.relay, far), (far, self.relay)):
                    threading.Thread(target=self.carry, args=ends, daemon=True).start()

    def carry(self, source, sink):
        with contextlib.suppress(OSError), sink:
            while chunk := source.recv(1 << 16):
                # A small publication is one segment, and much larger than a heartbeat.
                if self.held == b"" and len(chunk) > 200:
                    self.held = chunk
                else:
                    with self.sending:
                        sink.sendall(chunk)

    def publish_and_hold(self):
        self.held = b""
        job = self.master.publish("behind")
        return job, wait_until(lambda: self.held, "the publication")

    def send(self, message):
        with self.sending:
            self.relay.sendall(message)


@pytest.fixture
def interceptor(site):
    interceptor = Interceptor(site.upper)
    site.relay.reconfigure(minion={"publish_port": interceptor.port})
    yield interceptor
    interceptor.listener.shutdown(socket.SHUT_RDWR)
    interceptor.listener.close()


def wait_unverified(relay):
    relay.wait_for(lambda: relay.status()["uppers"][0]["jobs"]["unverified"], "a refusal")


@pytest.mark.parametrize("field", [b"load", b"sig"])
def test_an_altered_job_is_not_run(site, interceptor, field):
    job, message = interceptor.publish_and_hold()
    altered = bytearray(message)
    altered[message.index(bytes([0xA0 + len(field)]) + field) + 40] ^= 1

    interceptor.send(altered)

    wait_unverified(site.relay)
    site.lab.prove()
    assert not job.at(site.lower).published()


def test_a_replayed_job_is_not_run_again(site, interceptor):
    job, message = interceptor.publish_and_hold()
    interceptor.send(message)
    job.wait("behind")

    interceptor.send(message)

    wait_unverified(site.relay)
    site.upper.publish("behind").wait("behind")
    assert len(job.at(site.lower).published()) == 1
