"""Seen from the upper master, a minion behind the relay is the same as one attached directly."""

import msgpack
import pytest

from harness import PAIRS, V3008, Minion, build_site
from harness.releases import release_number
from harness.sharing import on_pairs

pytestmark = pytest.mark.quick

SAMPLES = """
import datetime

def binary():
    return {"bytes": bytes(range(256)), b"\\xff\\xfe": [b"\\x80"]}

def moment():
    return {"at": datetime.datetime(2026, 1, 2, 3, 4, 5, 6)}

def numbered():
    return {80: "http", -1: {443: [1.5, None, 2**63]}}
"""
BROKEN_STATE = """
fine: test.succeed_with_changes
broken: test.fail_without_changes
"""
METADATA = {"ticket": "OPS-17", "approvers": ["kim", "zoë"], "attempt": 2}

# name: function, arguments, options, and what both returns must hold
JOBS = {
    "failing command": ("cmd.run", ["echo no; exit 3"], {}, {"retcode": 3, "success": False}),
    "failing state": ("state.sls", ["broken"], {}, {"retcode": 2, "out": "highstate"}),
    "several functions": (
        ["test.ping", "cmd.run"],
        [[], ["exit 4"]],
        {},
        {"retcode": {"test.ping": 0, "cmd.run": 4}},
    ),
    "unknown function": ("no.such", [], {}, {"return": "'no.such' is not available."}),
    "exception": ("test.exception", ["boom"], {}, {"retcode": 1, "out": "nested"}),
    "metadata": ("test.ping", [], {"metadata": METADATA}, {"metadata": METADATA}),
    "non-ASCII": ("cmd.run", ["echo 'zoë 日本 🙂'"], {}, {"return": "zoë 日本 🙂"}),
    "binary": (
        "sample.binary",
        [],
        {},
        {"return": {"bytes": bytes(range(256)), b"\xff\xfe": [b"\x80"]}},
    ),
    "datetime": (
        "sample.moment",
        [],
        {},
        {"return": {"at": msgpack.ExtType(78, b"20260102T03:04:05.000006")}},
    ),
    "integer keys": (
        "sample.numbered",
        [],
        {},
        {"return": {80: "http", -1: {443: [1.5, None, 2**63]}}},
    ),
}
# A master adds the minion's id to each failed state that it caches.
PERSONAL = {"id", "_stamp", "ts", "start_time", "duration"}
#: Resources came with 3008, in the form that is tested here with 3008.7.
WITH_RESOURCES = [pair for pair in PAIRS if min(map(release_number, pair)) >= release_number(V3008)]


def comparable(value):
    """Leaves out ids and times, and tells apart what Python takes as equal: 0, 0.0 and False."""
    if isinstance(value, dict):
        return {key: comparable(item) for key, item in value.items() if key not in PERSONAL}
    if isinstance(value, list):
        return [comparable(item) for item in value]
    return repr(value)


def assert_alike(site, job):
    """Compares the two minions' returns on the upper bus and in the upper job cache."""
    direct, behind = dict(job.wait("direct")), dict(job.wait("behind"))
    assert (direct.pop("id"), behind.pop("id")) == ("direct", "behind")
    assert behind.pop("_relay")["hops"] == ["relay"]
    assert comparable(behind) == comparable(direct)

    cached = [comparable(job.result(minion)) for minion in ("behind", "direct")]
    assert cached[0] == cached[1]
    if "out" in direct:
        assert job.wait_cached("behind/out.p") == job.wait_cached("direct/out.p")
    site.settle()
    assert len(job.returns("behind")) == len(job.at(site.lower).returns("behind"))
    return behind


@on_pairs()
@pytest.mark.parametrize("name", JOBS)
def test_both_returns_agree(site, name):
    fun, args, options, expected = JOBS[name]
    site.write_file("broken.sls", BROKEN_STATE)
    for minion in (site.direct, site.behind):
        minion.add_module("sample", SAMPLES)

    agreed = assert_alike(site, site.upper.publish(["direct", "behind"], fun, *args, **options))

    assert {key: agreed.get(key) for key in expected} == expected


@on_pairs()
def test_both_returns_name_a_sudo_user(site):
    command = ("--async", "-L", "direct,behind", "test.ping")
    started = site.upper.salt(*command, env={"SUDO_USER": "alice"})

    agreed = assert_alike(site, site.upper.job(started.stdout.split()[-1]))

    assert agreed["user"] == "sudo_alice"


@on_pairs()
def test_the_cli_prints_and_exits_alike(site):
    direct, behind = (
        site.upper.salt(minion, "cmd.run", "echo no; exit 3") for minion in ("direct", "behind")
    )

    assert behind.json() == {"behind": "no"}
    assert behind.stdout.replace("behind", "direct") == direct.stdout
    assert behind.returncode == direct.returncode != 0


#: A resource type, with one resource that is named after the minion that manages it.
SWITCHES = """
def discover(opts):
    return [opts["id"] + "-switch"]

def init(opts):
    pass

def initialized():
    return True

def grains():
    return {}

def ping():
    return True
"""
SWITCH_FUNCTIONS = """
def ports():
    return [1, 2]

def jam():
    __context__["retcode"] = 1
    return "jammed"
"""


@pytest.mark.parametrize("releases", WITH_RESOURCES, ids="-over-".join)
def test_a_resource_behind_the_relay_answers_as_one_of_a_direct_minion(lab, releases):
    # Not the shared site, whose masters would keep the resources for the tests that follow.
    site = build_site(lab, releases)
    for master, name in ((site.upper, "near"), (site.lower, "far")):
        manager = Minion(master, name, {"resource_types": ["switch"]}, start=False)
        folder = manager.modules_dir.with_name("resources") / "switch"
        (folder / "modules").mkdir(parents=True)
        (folder / "__init__.py").write_text(SWITCHES)
        (folder / "modules/panel.py").write_text(SWITCH_FUNCTIONS)
        since = master.bus.mark()
        manager.start()
        master.bus.wait(f"resource/refresh/{name}", since=since)
    site.lab.prove()

    for fun, retcode in (("panel.ports", 0), ("panel.jam", 1)):
        job = site.upper.publish("T@switch", fun, tgt_type="compound")
        near, far = dict(job.wait("near-switch")), dict(job.wait("far-switch"))
        assert far.pop("_relay")["hops"] == ["relay"]
        assert (far["id"], far["retcode"]) == ("far-switch", retcode)
        assert comparable(far) == comparable(near)
        assert comparable(job.result("far-switch")) == comparable(job.result("near-switch"))
        job.wait_expected("near-switch", "far-switch")

        near, far = (
            site.upper.salt("-C", f"T@switch:{name}-switch", fun) for name in ("near", "far")
        )
        assert far.stdout.replace("far", "near") == near.stdout
        assert far.returncode == near.returncode == retcode


# Only when scripts/try-salt is given an earlier release.
if not WITH_RESOURCES:
    del test_a_resource_behind_the_relay_answers_as_one_of_a_direct_minion
