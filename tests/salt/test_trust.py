"""Whole payloads must not widen trust. test_tiers.py has the limits on users."""

import re

import pytest

from harness import PASSWORD, Gate, PublishError, login, made_up_return, new_jid, pack
from harness.sharing import on_pairs


def files_with(folder, secret):
    files = (path for path in folder.rglob("*") if path.is_file())
    return [path for path in files if secret.encode() in path.read_bytes()]


def events_with(master, secret, since):
    return [event for event in master.bus.events[since:] if secret.encode() in event.body]


@on_pairs()
@pytest.mark.parametrize("forged", ["id", "jid"])
def test_a_return_that_differs_from_its_tag_is_set_aside(site, forged):
    job, other = site.ping(), site.ping()
    since, losses = site.upper.bus.mark(), site.relay.losses()
    tag, data = made_up_return(job.jid, "liar", **{"return": "forged result"})

    site.lower.bus.fire(tag, data | {forged: {"id": "direct", "jid": other.jid}[forged]})
    site.settle()

    assert not events_with(site.upper, "forged result", since)
    assert not files_with(job.folder, "forged") + files_with(other.folder, "forged")
    assert site.relay.losses() == losses + 1


@on_pairs()
def test_a_resource_id_does_not_speak_for_another_minion(site):
    job = site.ping()

    site.lower.bus.fire(*made_up_return(job.jid, "liar", resource_id="direct"))

    assert job.result("liar")["return"] is True
    assert not job.returns("direct")
    assert job.cached("direct/return.p") is None


@on_pairs()
def test_a_minion_cannot_steer_the_cli(site):
    """With these keys the CLI would wait for `ghost`, or report an authorization failure."""
    source = """
def steer(**job):
    data = {"id": "liar", "jid": job["__pub_jid"], "fun": "x.y", "return": "mine", "retcode": 0,
            "minions": ["ghost"], "error": {"name": "AuthorizationError", "message": "no"}}
    events = [{"tag": "salt/job/%s/ret/liar" % data["jid"], "data": data}]
    load = {"events": events, "data": None, "tag": None, "pretag": None}
    return __salt__["event.fire"](load, "fire_master")
"""
    site.behind.add_module("forge", source)
    since = site.upper.bus.mark()

    result = site.upper.salt("behind", "forge.steer")

    assert (result.returncode, result.json()["behind"]) == (0, True)
    assert "ghost" not in result.json()
    assert site.upper.bus.wait("salt/job/*/ret/liar", since=since).data["_relay"]["minions"]


def test_a_forged_answer_does_not_suppress_the_real_one(site):
    gate = Gate(site.lab.folder("gate"))
    job = site.upper.publish("behind", "cmd.run", f"{gate.command}; echo real")
    gate.wait_reached()
    site.lower.bus.fire(*made_up_return(job.jid, "behind", **{"return": "forged"}))
    job.wait("behind")

    gate.open()

    assert [event.data["return"] for event in job.wait_count(2)] == ["forged", "real"]


@pytest.mark.parametrize(
    "annotation",
    [
        "text",
        {"v": 1, "hops": 7},
        {"v": 1, "hops": ["x" * 200] * 20 + ["y" * 500_000]},
        {"v": 1, "y": "z" * 500_000},
    ],
    ids=["no map", "no list", "many hops", "large"],
)
def test_a_forged_annotation_is_bounded_and_ends_with_this_relay(site, annotation):
    job = site.ping()

    site.lower.bus.fire(*made_up_return(job.jid, "liar", _relay=annotation))

    arrived = job.wait("liar")["_relay"]
    assert arrived["hops"][-1] == "relay"
    assert len(pack(arrived)) < 100_000


@pytest.mark.parametrize(("jid", "minion"), [(None, "../../x"), (None, ".."), ("..", "web1")])
def test_an_id_that_is_a_path_is_set_aside(site, jid, minion):
    jid = jid or site.ping().jid
    since, losses = site.upper.bus.mark(), site.relay.losses()

    site.lower.bus.fire(*made_up_return(jid, minion, **{"return": "escaped"}))
    site.settle()

    assert not events_with(site.upper, "escaped", since)
    assert site.relay.losses() == losses + 1


def test_links_in_the_lower_job_cache_are_not_followed(site):
    below, outside = site.lower.job(new_jid()), site.lab.folder("outside") / "secret.p"
    record = {"jid": below.jid, "fun": "cmd.run", "tgt": "*", "arg": ["top secret"]}
    outside.write_bytes(pack(record | {"return": "top secret"}))
    (below.folder / "web1").mkdir(parents=True)
    (below.folder / "jid").write_text(below.jid)
    for name in (".load.p", "web1/return.p"):
        (below.folder / name).symlink_to(outside)
    job, since = below.at(site.upper), site.upper.bus.mark()

    site.lower.bus.fire(*made_up_return(job.jid, "web1", **{"return": "VALUE_TRIMMED"}))

    assert job.result("web1")["return"] == "VALUE_TRIMMED"
    assert not events_with(site.upper, "top secret", since) + files_with(job.folder, "top secret")


@on_pairs()
def test_no_password_token_or_key_leaves_the_lower_master(site):
    made = site.lower.runner("auth.mk_token", *(f"{k}={v}" for k, v in login().items()))
    token = made.json()["token"]
    key = next(site.lower.cachedir.glob(".*_key")).read_text()
    site.settle()
    since, logged, refused = site.upper.bus.mark(), len(site.relay.log()), new_jid()

    jobs = [site.lower.publish("behind", **options) for options in ({}, login(), {"token": token})]
    with pytest.raises(PublishError):
        site.lower.publish("behind", jid=refused, **login("stranger"))
    for job in jobs:
        job.at(site.upper).result("behind")
    site.lower.bus.wait(f"salt/job/{refused}/error")
    site.settle()

    for secret in (PASSWORD, token, key):
        # The test would be idle if Salt did not leave the secret where the relay reads.
        assert files_with(site.lower.cachedir / "jobs", secret) + events_with(site.lower, secret, 0)
        assert not events_with(site.upper, secret, since)
        assert not [path for job in jobs for path in files_with(job.at(site.upper).folder, secret)]
        assert secret not in site.relay.log()[logged:]
    allowed = {"jid", "fun", "arg", "tgt", "tgt_type", "user", "ret", "metadata"}
    assert all(job.at(site.upper).load().keys() <= allowed for job in jobs)
    assert site.upper.bus.wait(f"*salt/job/{refused}/error").data["error"]


def test_the_error_event_of_an_attempt_with_a_stale_key_is_withheld(site):
    """An upper CLI would report an authorization failure, though the next attempt may succeed."""
    key_file = next(site.lower.cachedir.glob(".*_key"))
    key = key_file.read_text()
    key_file.chmod(0o600)
    try:
        key_file.write_text("stale")
        job = site.upper.publish("behind")
        site.upper.bus.wait("syndic/relay/refused", lambda data: data["jid"] == job.jid)
    finally:
        key_file.write_text(key)

    site.lower.bus.wait(f"salt/job/{job.jid}/error")
    assert site.upper.publish("behind").wait("behind")["return"] is True
    site.settle()
    assert not site.upper.bus.find(f"*{job.jid}/error")


@on_pairs()
def test_a_blacklisted_tag_arrives_only_under_the_relays_prefix(site):
    jid, since, logged = new_jid(), site.upper.bus.mark(), len(site.upper.log())
    tags = ["salt/key", f"salt/run/{jid}/ret", "salt/cloud/vm/created", f"salt/wheel/{jid}/new"]

    site.lower.bus.fire_many((tag, {"jid": jid}) for tag in tags)
    site.settle()

    arrived = site.upper.bus.find("*", lambda data: data.get("jid") == jid, since)
    assert sorted(event.tag for event in arrived) == sorted(f"syndic/relay/{tag}" for tag in tags)
    assert "blacklisted" not in site.upper.log()[logged:]


def test_the_relays_own_events_are_not_taken_for_a_jobs(site):
    since = site.upper.bus.mark()
    site.relay.reconfigure(heartbeat_interval=1)
    site.lower.bus.fire(*made_up_return(site.ping().jid, "web1", retcode=None))

    for name in ("heartbeat", "violation"):
        event = site.upper.bus.wait(f"syndic/relay/{name}*", since=since)
        assert not re.search(r"\d{20}", event.tag)
        assert not event.data.keys() & {"error", "minions"}
