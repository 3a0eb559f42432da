"""Twenty minutes of returns with a fault in each. docs/testing.md describes it."""

import json
import os
import statistics
import threading
import time

import pytest

from harness import V3006, V3007, key_pair
from harness.outage import FaultySite, names

MINUTES = int(os.environ.get("SOAK_MINUTES", "20"))
FAULT_SECONDS = 25
RETURNS_A_SECOND = 10


class Soak:
    """Sends a steady stream of returns up while the faults come and go."""

    def __init__(self, site):
        self.site = site
        self.job = site.ping()
        #: Real minions name the job's user, and so does a rebuilt return.
        self.user = self.job.wait("behind")["user"]
        self.sent = 0
        #: Held while the lower master is away: it would have no returns to lose.
        self.lower_is_up = threading.Lock()
        self.over = threading.Event()

    def answer(self, minions, size):
        fields = {"return": "x" * size, "retcode": 1, "user": self.user}
        self.site.crowd.answer(self.job, minions, **fields)

    def stream(self):
        while not self.over.wait(0.5):
            minions = names(f"m{self.sent}-", RETURNS_A_SECOND // 2)
            with self.lower_is_up:
                self.answer(minions, 4000)
            self.sent += len(minions)

    def kill_relay(self):
        self.site.relay.kill()
        time.sleep(FAULT_SECONDS)
        self.site.relay.start()

    def kill_relay_with_a_backlog(self):
        self.site.cable.refuse()
        time.sleep(10)
        self.kill_relay()

    def stop_relay(self):
        assert self.site.relay.stop() == 0
        time.sleep(FAULT_SECONDS)
        self.site.relay.start()

    def kill_upper(self):
        self.site.upper.kill()
        # Kept apart until the tap has joined the new bus.
        self.site.cable.refuse()
        time.sleep(FAULT_SECONDS)
        self.site.upper.start()
        self.site.upper.wait_ready()

    def freeze_upper(self):
        self.site.upper.freeze()
        time.sleep(FAULT_SECONDS)
        self.site.upper.thaw()

    def overflow_queue(self):
        self.site.cable.refuse()
        with self.lower_is_up:
            minions = names(f"burst{self.sent}-", 300)
            self.answer(minions, 20_000)
        time.sleep(FAULT_SECONDS)

    def drop_packets(self):
        self.site.cable.drop_packets()
        time.sleep(2 * FAULT_SECONDS)

    def delay_packets(self):
        self.site.cable.delay = 0.2
        time.sleep(FAULT_SECONDS)

    def delete_a_key(self):
        self.site.upper.accept("retired", key_pair("retired"))
        assert self.site.upper.cli("salt-key", "-y", "-d", "retired").returncode == 0

    def restart_lower(self):
        self.site.relay.freeze()
        with self.lower_is_up:
            self.site.lower.bus.flush()
            self.site.lower.restart()
            self.site.lower.wait_ready()
        time.sleep(10)
        self.site.relay.thaw()

    def faults(self):
        """Those that end the relay come first, so that one process lives through the rest."""
        yield from (self.kill_relay, self.kill_relay_with_a_backlog, self.stop_relay)
        while True:
            yield from (self.overflow_queue, self.kill_upper, self.freeze_upper, self.drop_packets)
            yield from (self.delay_packets, self.delete_a_key, self.restart_lower)


def save_returns(master, path):
    with path.open("w") as capture:
        for event in master.bus.find("salt/job/*/ret/*"):
            print(json.dumps({"v": 1, "tag": event.tag, "data": event.data}), file=capture)
    return path


@pytest.mark.long
@pytest.mark.timeout(120 * MINUTES + 900)
def test_soak(lab):
    site = FaultySite.build(lab, (V3007, V3006), {"loop_interval": 1})
    site.relay.reconfigure(spool_dir=lab.folder("spool"), queue_max_bytes="4MiB")
    soak, memory = Soak(site), []
    streaming = threading.Thread(target=soak.stream, daemon=True)
    streaming.start()
    began = time.monotonic()
    try:
        for minute, fault in zip(range(1, MINUTES + 1), soak.faults(), strict=False):
            fault()
            site.cable.mend()
            site.wait_link(connected=True)
            # A real job goes down and its return comes up, and the stream moves on to it.
            lab.prove()
            job = site.upper.publish("behind")
            job.at(site.lower).result("behind")
            soak.job = job
            time.sleep(max(0, began + 60 * minute - time.monotonic()))
            memory.append(site.memory())
            print(f"{minute:2} {fault.__name__:26} {soak.sent:6} sent {memory[-1] / 1e6:5.1f} MB")
            assert streaming.is_alive()
    finally:
        soak.over.set()
    streaming.join()
    site.wait_caught_up()

    captures = [
        save_returns(tier, lab.root / f"{tier.name}.jsonl") for tier in (site.lower, site.upper)
    ]
    print(lab.processes.run([site.relay.binary, "verify", *captures]).stdout)
    report = lab.processes.run([site.relay.binary, "verify", "--json", *captures]).json()
    assert report["lower"] > soak.sent
    assert (report["lost"], report["altered"]) == (0, 0)
    # Only requests in flight may repeat: a few for each fault, at this rate.
    assert report["repeated"] <= MINUTES * RETURNS_A_SECOND
    # From the first overflow on, the last process has been through its worst.
    lived = memory[3:]
    first, second = lived[: len(lived) // 2], lived[len(lived) // 2 :]
    if first:
        assert statistics.median(second) < max(first) + 2e6
