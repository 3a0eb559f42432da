"""A dead link is told from a frozen master. test_outages.py has the usual cases."""

import time

import pytest

from harness import UPPER, V3006, V3008, Master, Relay, made_up_return
from harness.cable import Cable

pytestmark = pytest.mark.long


def link(relay):
    return relay.status()["uppers"][0]


def freeze_under_load(relay, seconds):
    """Freezes the upper master while more returns come than its sockets can hold."""
    (upper,), names = relay.uppers, [f"m{number}" for number in range(40)]
    relay.settle()
    relay.wait_for(lambda: not link(relay)["requests_in_flight"], "an idle link")
    job, big = upper.publish("anyone"), {"return": "x" * 500_000}
    relay.settle()
    upper.freeze()
    relay.lower.bus.fire_many(made_up_return(job.jid, name, **big) for name in names)
    time.sleep(seconds)
    upper.thaw()
    job.wait_count(len(names))
    relay.settle()
    assert sorted(event.data["id"] for event in job.returns()) == sorted(names)


@pytest.mark.parametrize("transport", ["tcp", "ws"])
def test_an_idle_dead_link_is_noticed_and_a_frozen_master_is_not_left(lab, transport):
    """The master has its worker pools, which repeat returns if ws requests overlap."""
    upper = Master(lab, "upper", V3008, UPPER | {"transport": transport})
    cable = Cable(upper)
    relay = Relay(Master(lab, "lower"), upper, master={"syndic_master": cable.address})
    lab.prove()
    relay.settle()
    cable.drop_packets()
    began = time.monotonic()
    relay.wait_for(lambda: link(relay)["state"] != "connected", "the loss to be noticed")
    assert time.monotonic() - link(relay)["state_seconds"] - began < 60
    cable.mend()
    lab.prove()

    relay.reconfigure(master={"syndic_master": upper.address})
    freeze_under_load(relay, 40)
    assert (link(relay)["connects"], link(relay)["returns"]["resent"]) == (1, 0)


def test_a_master_that_is_frozen_for_longer_than_the_silence_gets_nothing_twice(lab):
    relay = Relay(Master(lab, "lower"), Master(lab, "upper", V3006, UPPER))
    lab.prove()
    freeze_under_load(relay, 65)
    assert link(relay)["connects"] == 2
