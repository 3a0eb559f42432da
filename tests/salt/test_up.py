"""Returns and events on their way up."""

import base64
import time
from concurrent.futures import ThreadPoolExecutor

import msgpack
import pytest

from harness import key_pair, made_up_return, new_jid, pack
from harness.sharing import on_pairs

pytestmark = pytest.mark.quick

STRANGE = {
    "user": "kim",
    "out": "txt",
    "metadata": {"ticket": 17},
    "from_the_future": {"z": 1, "a": [None, 1.25, -(2**63)], 7: b"\xff\x00"},
    "when": msgpack.ExtType(78, b"20260102T03:04:05.000006"),
}


@on_pairs()
@pytest.mark.parametrize("minion", ["web1", "__hidden", "__load__", "zoë.example.com"])
def test_a_return_arrives_with_every_key(site, minion):
    job = site.ping()
    tag, sent = made_up_return(job.jid, minion, **STRANGE)
    site.lower.bus.fire(tag, sent)

    arrived = job.wait(minion)

    assert arrived.keys() - sent.keys() == {"_stamp", "_relay"}
    assert {key: pack(arrived[key]) for key in sent} == {key: pack(sent[key]) for key in sent}
    assert job.result(minion) == {"return": True, "retcode": 0, "success": True}


@on_pairs()
def test_the_keys_that_cannot_cross_are_kept_in_the_annotation(site):
    job = site.ping()
    moved = {"resource_id": "direct", "error": {"name": "AuthorizationError"}, "minions": ["x"]}
    stamp, signature = "2026-01-02T03:04:05.000006", b"\xff\x00signed"
    site.lower.bus.fire(*made_up_return(job.jid, "web1", _stamp=stamp, sig=signature, **moved))

    arrived = job.wait("web1")

    sig = base64.b64encode(signature).decode()
    assert arrived["_relay"] == {"v": 1, "hops": ["relay"], "stamp": stamp, "sig": sig, **moved}
    assert not arrived.keys() & {"sig", *moved}


def test_annotate_false_leaves_the_annotation_out(site):
    site.relay.reconfigure(annotate=False)

    job = site.ping()

    assert job.wait("behind").keys() == job.at(site.lower).wait("behind").keys()


@on_pairs()
def test_an_event_with_a_retcode_arrives_once_under_each_tag(site):
    tag, sent = f"deploy/{new_jid()}/done", {"retcode": 3, **STRANGE}
    site.lower.bus.fire(tag, sent)
    site.settle()

    arrived = site.upper.bus.find(f"*{tag}")

    assert sorted(event.tag for event in arrived) == [tag, f"syndic/relay/{tag}"]
    for event in arrived:
        assert {key: event.data[key] for key in sent} == sent


@on_pairs()
def test_an_event_from_a_minion_looks_as_a_direct_one_does(site):
    tag = f"app/{new_jid()}"
    site.upper.publish(["direct", "behind"], "event.send", tag, kwarg={"data": {"retcode": 5}})

    direct, behind = (
        site.upper.bus.wait(tag, lambda data, minion=minion: data["id"] == minion).data
        for minion in ("direct", "behind")
    )

    assert behind["data"]["retcode"] == 5
    # A master adds the first two for the relays under it, and only 3008.7 adds the third.
    for_relays = dict.fromkeys(("__pub_to", "__pub_auth_list", "__pub_resource_owners"))
    assert behind["data"] | for_relays == direct["data"] | for_relays
    assert behind.keys() - {"_relay"} == direct.keys()


def test_plain_events_keep_their_order(site):
    tag = f"count/{new_jid()}"
    site.lower.bus.fire_many((tag, {"n": n}) for n in range(1200))

    arrived = site.upper.bus.wait_count(tag, 1200)

    by_stamp = sorted((event.data["_stamp"], event.data["n"]) for event in arrived)
    assert [n for _, n in by_stamp] == list(range(1200))


@on_pairs()
def test_a_failed_state_fires_its_error_events_once(site):
    name, since = f"broken{new_jid()}", site.upper.bus.mark()
    site.write_file("failing.sls", f"{name}: test.fail_without_changes")
    job = site.upper.publish(["direct", "behind"], "state.sls", "failing")
    for minion in ("direct", "behind"):
        job.result(minion)
    job.at(site.lower).result("behind")
    site.settle()

    errors = site.upper.bus.find("*", lambda data: data.get("name") == name, since)

    assert sorted(event.tag for event in errors) == [
        f"salt/job/{job.jid}/sub/behind/error/state.sls",
        f"salt/job/{job.jid}/sub/direct/error/state.sls",
        "test.fail_without_changes",
        "test.fail_without_changes",
    ]


@on_pairs()
def test_the_cli_waits_for_a_minion_that_only_the_lower_master_knows(site):
    site.lower.accept("behind-slow", key_pair("behind"))
    since, logged = site.upper.bus.mark(), len(site.upper.log())
    try:
        with ThreadPoolExecutor() as background:
            cli = background.submit(site.upper.salt, "behind*", "test.ping")
            new = site.upper.bus.wait("salt/job/*/new", lambda d: d["tgt"] == "behind*", since)
            jid = new.data["jid"]
            site.upper.job(jid).wait("behind")
            # A CLI that expected no other minion would be gone by then.
            time.sleep(site.upper.config["syndic_wait"] + 1)
            site.lower.bus.fire(*made_up_return(jid, "behind-slow"))
    finally:
        (site.lower.pki_dir / "minions/behind-slow").unlink()

    assert cli.result().json() == {"behind": True, "behind-slow": True}
    assert cli.result().returncode == 0
    site.upper.job(jid).wait_expected("behind", "behind-slow")
    assert "blacklisted" not in site.upper.log()[logged:]
