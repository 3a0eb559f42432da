"""One bad event never takes its neighbours with it."""

import pytest

from harness import V3006, V3007, V3008, event_body, made_up_return, new_jid, pack
from harness.sharing import on_pairs

pytestmark = pytest.mark.quick

UNREADABLE = {
    "truncated": lambda tag: tag + b"\n\n" + pack({"return": "cut short"})[:-3],
    "not a map": lambda tag: tag + b"\n\n" + pack(["return"]),
    "no data": lambda tag: tag + b"\n\n",
    "no separator": lambda tag: tag,
    "reserved byte": lambda tag: tag + b"\n\n\x81\xa6return\xc1",
    "false length": lambda tag: tag + b"\n\n\x81\xa6return\xdd\xff\xff\xff\xff",
    "too deep": lambda tag: tag + b"\n\n\x81\xa6return" + b"\x91" * 100_000 + b"\xc0",
    "oversized": lambda tag: tag + b"\n\n" + pack({"return": bytes(65 << 20)}),
}


def fire_between_neighbours(site, job, *bodies):
    """Fires `bodies` amid healthy returns and events, and checks that those arrive once."""
    tag, minions = f"neighbour/{job.jid}", [f"web{n}" for n in range(10)]
    good = [
        event_body(*event)
        for minion in minions
        for event in (made_up_return(job.jid, minion), (tag, {"id": minion}))
    ]
    site.lower.bus.fire_raw(*good[:10], *bodies, *good[10:])
    site.settle()

    assert sorted(event.data["id"] for event in job.returns("web*")) == minions
    assert sorted(event.data["id"] for event in site.upper.bus.find(tag)) == minions
    assert all(job.result(minion)["return"] for minion in minions)


@pytest.mark.parametrize("damage", UNREADABLE)
def test_an_unreadable_event_is_counted_logged_and_skipped(site, damage):
    # A new process has not yet used up the log's allowance for repeated warnings.
    site.relay.reconfigure()
    job, logged = site.ping(), len(site.relay.log())
    tags = [f"salt/job/{job.jid}/ret/bad", f"app/{job.jid}/bad"]

    fire_between_neighbours(site, job, *(UNREADABLE[damage](tag.encode()) for tag in tags))

    assert not site.upper.bus.find(f"*{job.jid}*/bad")
    assert site.relay.losses() == 2
    assert "skipp" in site.relay.log()[logged:].lower()


def with_packed(event, key, packed):
    """The body of an event in which `key` has a value that Python could not pack."""
    tag, data = event
    return event_body(tag, data | {key: "<here>"}).replace(pack("<here>"), packed)


# What a master fails on, in the whole request or from that item on.
POISON = {
    "a malformed datetime": ("return", b"\xc7\x03\x4enow"),
    "a malformed constant": ("return", b"\xd4\x4f\xc1"),
    "a malformed timestamp": ("return", b"\xd4\xff\x00"),
    "a map as a key": ("return", b"\x81\x80\x01"),
}
BELOW_3006 = on_pairs((V3006, V3006), (V3008, V3006))


@BELOW_3006
@pytest.mark.parametrize("poison", POISON)
def test_a_value_that_the_upper_master_cannot_decode_is_set_aside_alone(site, poison):
    job, losses = site.ping(), site.relay.losses()
    events = [made_up_return(job.jid, "bad"), (f"app/{job.jid}/bad", {})]

    fire_between_neighbours(site, job, *(with_packed(event, *POISON[poison]) for event in events))

    assert not site.upper.bus.find(f"*{job.jid}*/bad")
    assert site.relay.losses() == losses + 2


@on_pairs((V3006, V3006), (V3007, V3007), (V3008, V3008))
@pytest.mark.parametrize(
    "fields",
    [
        {"fun": ["test.ping", "cmd.run"], "retcode": 1},
        {"fun": None},
        {"fun": {"a": 1}, "retcode": 1},
        {"fun": "state.sls", "retcode": 2, "return": ["no such sls"]},
        {"fun": "state.sls", "retcode": 2, "return": {"not a state": 1}},
        {"retcode": [1, 2]},
        {"retcode": "1"},
        {"sig": b"\xffnot a signature"},
    ],
    ids=str,
)
def test_a_return_that_trips_the_upper_master_costs_no_other(site, fields):
    job, losses = site.ping(), site.relay.losses()
    tag, data = made_up_return(job.jid, "odd", **fields)

    fire_between_neighbours(
        site, job, event_body(tag, {key: value for key, value in data.items() if value is not None})
    )

    assert job.returns("odd") or site.relay.losses() == losses + 1


def test_an_event_too_large_for_any_request_is_set_aside_alone(site):
    job, losses = site.ping(), site.relay.losses()
    tag = f"app/{new_jid()}"

    fire_between_neighbours(site, job, event_body(tag, {"blob": bytes(55 << 20)}))

    assert not site.upper.bus.find(tag)
    assert site.relay.losses() == losses + 1
