"""Jobs on their way down."""

import msgpack
import pytest

from harness import V3008, Minion, login, new_jid
from harness.sharing import on_pairs

pytestmark = pytest.mark.quick

OPTIONS = {
    "metadata": {"ticket": "OPS-17", 5: [None]},
    "delimiter": "|",
    "ret": "audit",
    "ret_config": "alternative",
    "ret_kwargs": {"table": "jobs"},
    "module_executors": ["splay", "direct_call"],
    "executor_opts": {"splaytime": 1},
    "master_id": "top",
}


def publication(job, minion):
    """The job as a minion got it, which `test.arg` shows."""
    shown = job.wait(minion)["return"]["kwargs"]
    return {key.removeprefix("__pub_"): value for key, value in shown.items()}


@on_pairs()
def test_a_minion_gets_the_job_with_all_its_options(site):
    job = site.upper.publish("behind", "test.arg", **OPTIONS)

    got = publication(job, "behind")
    assert {key: got.get(key) for key in OPTIONS} == OPTIONS
    assert (got["jid"], got["user"]) == (job.jid, job.load()["user"])


@on_pairs()
def test_arguments_arrive_as_they_do_at_a_direct_minion(site):
    moment = msgpack.ExtType(78, b"20260102T03:04:05.000006")
    args = [{1: [b"\xff\x00", None]}, "zoë", 2**63, 0.5, moment]

    job = site.upper.publish(["direct", "behind"], "test.arg", *args, kwarg={"flag": True})

    assert job.wait("behind")["return"]["args"] == job.wait("direct")["return"]["args"] == args
    assert publication(job, "behind")["flag"] is True


@on_pairs()
def test_a_target_is_matched_with_its_delimiter(site):
    job = site.upper.publish("locale_info|defaultencoding|*", tgt_type="grain", delimiter="|")

    assert job.wait("behind")["return"] is True


@on_pairs()
def test_the_lower_master_records_who_ran_the_job(site):
    job = site.upper.publish("behind", **login())

    assert job.wait("behind")["user"] == "admin"
    below = job.at(site.lower)
    assert below.load()["user"] == below.published()[0].data["user"] == "admin"


@on_pairs((V3008, V3008))
def test_a_start_event_comes_from_behind_the_relay(site):
    job = site.upper.publish(["direct", "behind"], start_event=True)

    direct, behind = (
        site.upper.bus.wait(f"salt/job/{job.jid}/start/{minion}").data
        for minion in ("direct", "behind")
    )

    assert behind.keys() - {"_relay"} == direct.keys()


@on_pairs()
def test_one_jid_may_come_again_with_another_target(site):
    Minion(site.lower, "other")
    site.lab.prove()
    jid = new_jid()

    site.upper.publish(["behind"], jid=jid).wait("behind")
    job = site.upper.publish(["other"], jid=jid)

    assert job.wait("other")["return"] is True
    assert [event.data["tgt"] for event in job.at(site.lower).published()] == [
        ["behind"],
        ["other"],
    ]
    job.wait_expected("behind", "other")


def test_a_job_for_no_minion_below_is_no_error(site):
    site.settle()
    since = site.upper.bus.mark()

    site.upper.publish("direct").wait("direct")
    site.upper.publish("behind").wait("behind")
    site.settle()

    assert not site.upper.bus.find("syndic/relay/refused", since=since)
    assert not site.upper.bus.find("*/error", since=since)
