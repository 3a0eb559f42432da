"""Three tiers of three releases: what arrives at the top, and what its users may do below."""

from dataclasses import dataclass

import pytest

from harness import (
    EAUTH,
    UPPER,
    V3006,
    V3007,
    V3008,
    Lab,
    Master,
    Minion,
    PublishError,
    Relay,
    login,
    new_jid,
)
from harness.sharing import shared

WEB_ONLY = [{"web*": ["test.*", {"cmd.run": {"args": ["echo ok"]}}]}]
USERS = {"admin": [".*"], "mallory": [".*"], "webops": WEB_ONLY}
GUARDS = {"sudo_acl": True, "publisher_acl": {"carol": ["test.*"]}}
BLACKLIST = {"publisher_acl_blacklist": {"users": ["mallory"], "modules": ["test.echo"]}}


@dataclass
class Tiers:
    lab: Lab
    top: Master
    middle: Master
    low: Master
    upper_relay: Relay
    lower_relay: Relay

    def wait_refusal(self, jid):
        return self.top.bus.wait("*syndic/lower-relay/refused", lambda data: data["jid"] == jid)

    def assert_never_ran(self, jid):
        self.top.publish("web1").wait("web1")
        self.lower_relay.settle()
        assert not self.low.job(jid).published()
        failures = [event.data for event in self.top.job(jid).returns()]
        assert {(data["retcode"], data["_relay"].get("not_run")) for data in failures} == {
            (1, "refused")
        }


@shared
def tiers(lab):
    """web0 and db0 are on the top master, web1 and db1 two tiers below it."""
    access = {"external_auth": {"sharedsecret": USERS}, "publisher_acl": {"nobody": WEB_ONLY}}
    top = Master(lab, "top", V3008, UPPER | EAUTH | access)
    middle = Master(lab, "middle", V3007, UPPER)
    low = Master(lab, "low", V3006, GUARDS | BLACKLIST)
    for master, minion in ((top, "web0"), (top, "db0"), (low, "web1"), (low, "db1")):
        Minion(master, minion, release=V3006)
    relays = Relay(middle, top, "upper-relay"), Relay(low, middle, "lower-relay")
    return Tiers(lab, top, middle, low, *relays)


def test_a_return_arrives_whole_and_once(tiers):
    job = tiers.top.publish("web1", "cmd.run", "exit 3", metadata={"ticket": 17}, **login())

    arrived, sent = dict(job.wait("web1")), dict(job.at(tiers.low).wait("web1"))

    hops = ["lower-relay", "upper-relay"]
    assert arrived.pop("_relay") == {"v": 1, "hops": hops, "stamp": sent["_stamp"]}
    assert arrived == sent | {"_stamp": arrived["_stamp"]}
    assert (arrived["retcode"], arrived["user"]) == (3, "admin")
    assert arrived["metadata"] == {"ticket": 17}
    tiers.lower_relay.settle()
    assert len(tiers.top.bus.find(f"*{job.jid}/ret/*")) == 1
    job.wait_expected("web1")


def test_the_cli_at_the_top_shows_failures_from_the_lowest_tier(tiers):
    result = tiers.top.salt("*1", "cmd.run", "exit 3")

    assert (result.returncode, result.json()) == (1, {"web1": "", "db1": ""})


def test_a_minion_cannot_hide_another_by_calling_it_a_relay(tiers):
    """The middle master has `order_masters`, and holds the keys of a relay and of a dead minion."""
    dead = Minion(tiers.middle, "dead", start=False)
    for tag in ("syndic/dead/anything", "salt/syndic/dead/start"):
        tiers.middle.bus.fire(tag, {"id": dead.id, "cmd": "_minion_event"})
    tiers.upper_relay.settle()

    job = tiers.top.publish(["dead", "lower-relay", "web1"])
    job.wait("web1")
    job.wait_expected("dead", "web1")
    assert tiers.upper_relay.status()["lower"]["relays"] == ["lower-relay"]


def test_a_job_begun_at_the_bottom_is_recorded_at_the_top(tiers):
    job = tiers.low.publish("*1", "cmd.run", "exit 3").at(tiers.top)

    assert job.result("web1")["retcode"] == job.result("db1")["retcode"] == 3
    tiers.lower_relay.settle()
    assert (job.load()["fun"], job.load()["tgt"]) == ("cmd.run", "*1")
    job.wait_expected("web1", "db1")


def test_an_event_has_one_plain_copy_and_at_most_one_for_each_tier(tiers):
    tag = f"app/{new_jid()}"

    tiers.low.bus.fire(tag, {"retcode": 1})
    tiers.lower_relay.settle()

    tags = [event.tag for event in tiers.top.bus.find(f"*{tag}")]
    assert tags.count(tag) == 1
    assert f"syndic/upper-relay/{tag}" in tags
    assert len(tags) == len(set(tags)) <= 3


def test_only_the_latest_heartbeat_from_the_bottom_passes_a_backlog_in_the_middle(tiers):
    tag, backlog = "syndic/lower-relay/heartbeat", f"backlog/{new_jid()}"
    tiers.lower_relay.reconfigure(heartbeat_interval=2)
    tiers.top.freeze()
    tiers.middle.bus.fire_many((backlog, {"n": n}) for n in range(2000))
    tiers.middle.bus.flush()
    beats = tiers.middle.bus.wait_count(tag, 4, since=tiers.middle.bus.mark())
    tiers.top.thaw()

    end = tiers.top.bus.wait(backlog, lambda data: data["n"] == 1999).data["_stamp"]
    tiers.upper_relay.settle()
    first, *outdated, last = (beat.data["uptime_seconds"] for beat in beats)
    arrived = tiers.top.bus.find(tag, lambda data: data["uptime_seconds"] >= first)
    overtook = [beat.data["uptime_seconds"] for beat in arrived if beat.data["_stamp"] < end]
    assert max(overtook) >= last
    # The first may have been in flight to the frozen master.
    assert not {beat.data["uptime_seconds"] for beat in arrived}.intersection(outdated)


def may_run(tiers, target, *call, **options):
    """Whether a job runs. A refusal comes from the top master or from the lowest relay."""
    jid = new_jid()
    try:
        tiers.top.publish(target, *call, jid=jid, **options)
    except PublishError:
        return False
    outcome = tiers.top.bus.wait(
        "*",
        lambda data: data.get("jid") == jid and ("return" in data or "reason" in data),
        since=tiers.top.bus.events.index(tiers.top.bus.wait(f"salt/job/{jid}/new")),
    )
    has_run = "/ret/" in outcome.tag and "not_run" not in outcome.data.get("_relay", {})
    if not has_run:
        tiers.assert_never_ran(jid)
    return has_run


@pytest.mark.parametrize(
    ("target", "call", "allowed"),
    [
        ("web{}", ["test.ping"], True),
        ("web{}", ["cmd.run", "echo ok"], True),
        ("web{}", ["cmd.run", "id"], False),
        ("web{}", ["grains.items"], False),
        ("db{}", ["test.ping"], False),
        ("*{}", ["test.ping"], False),
    ],
    ids=str,
)
def test_an_eauth_user_can_do_no_more_below_than_on_direct_minions(tiers, target, call, allowed):
    verdicts = [may_run(tiers, target.format(tier), *call, **login("webops")) for tier in (0, 1)]

    assert verdicts == [allowed, allowed]


@pytest.mark.root
def test_a_publisher_acl_holds_two_tiers_down(tiers):
    tiers.top.open_to_all_users()

    def start(target):
        result = tiers.top.salt("--async", target, "test.ping", user="nobody")
        assert result.returncode == 0, result
        return result.stdout.split()[-1]

    assert tiers.top.job(start("web1")).wait("web1")["user"] == "nobody"
    forbidden = start("db1")
    tiers.wait_refusal(forbidden)
    tiers.assert_never_ran(forbidden)


RISKY = {
    "ret_kwargs": {"filename": "unused"},
    "module_executors": ["direct_call"],
    "executor_opts": {"splaytime": 1},
}


def risky_options_seen(tiers):
    job = tiers.top.publish("web1", "test.arg", metadata=1, **RISKY, **login("webops"))
    seen = job.wait("web1")["return"]["kwargs"]
    assert seen["__pub_metadata"] == 1
    return {option for option in RISKY if f"__pub_{option}" in seen}


def test_a_limited_user_cannot_pass_options_that_write_as_root(tiers):
    logged = len(tiers.upper_relay.log())

    assert not risky_options_seen(tiers)

    tiers.upper_relay.wait_log("allow_limited_user_options", logged)


def test_each_relay_may_allow_those_options(tiers):
    tiers.upper_relay.reconfigure(allow_limited_user_options=True)
    assert not risky_options_seen(tiers)

    tiers.lower_relay.reconfigure(allow_limited_user_options=True)
    assert risky_options_seen(tiers) == set(RISKY)


def as_sudo(tiers, user):
    result = tiers.top.salt("--async", "web1", "test.ping", env={"SUDO_USER": user})
    return tiers.top.job(result.stdout.split()[-1])


@pytest.mark.parametrize("guard", ["blacklisted user", "blacklisted function", "sudo_acl"])
def test_a_refusal_below_is_reported_and_not_retried_as_another_user(tiers, guard):
    if guard == "sudo_acl":
        job = as_sudo(tiers, "dave")
    elif guard == "blacklisted user":
        job = tiers.top.publish("web1", **login("mallory"))
    else:
        job = tiers.top.publish("web1", "test.echo", "hello")

    refusal = tiers.wait_refusal(job.jid)

    assert not refusal.data.keys() & {"error", "minions"}
    tiers.assert_never_ran(job.jid)


def test_a_sudo_user_whom_the_lower_master_knows_is_let_through(tiers):
    assert as_sudo(tiers, "carol").wait("web1")["user"] == "sudo_carol"


def test_forward_user_false_publishes_as_the_masters_user_and_keeps_the_acl(tiers):
    tiers.lower_relay.reconfigure(forward_user=False)

    job = tiers.top.publish("web1", **login("mallory"))

    assert job.wait("web1")["user"] == tiers.low.config["user"]
    assert not may_run(tiers, "db1", "test.ping", **login("webops"))
