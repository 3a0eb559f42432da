"""Two 3008 masters in a cluster below, with a relay on each or on one."""

import re
import uuid

import pytest

from harness import made_up_return
from harness.callers import calls, side_by_side, told
from harness.drill import FAULTS, drill
from harness.extension import wait_sites
from harness.redundant import build_redundant_site
from harness.sharing import shared


@shared
def cluster(lab):
    return build_redundant_site(lab, "cluster")


def assert_all_comes_once(site):
    counter, tag = site.lab.folder("runs") / "count", f"app/{uuid.uuid4().hex}"
    job = site.top.publish("web*", "cmd.run", f"echo ran >> {counter}; exit 3")
    # Equal events of two members are two events.
    for master in site.masters:
        master.bus.fire(tag)
    sent = site.top.publish("web*", "event.fire_master", {}, f"{tag}/sent")
    below = [master.publish("web*", "test.echo", "below") for master in site.masters]
    for each in (job, sent, *below):
        each.at(site.top).wait_count(2)
    site.top.bus.wait_count(f"{tag}*", 4)
    wait_for_standby(site)
    assert counter.read_text() == "ran\n" * 2
    assert sorted((e.data["id"], e.data["retcode"]) for e in job.returns()) == [
        ("web1", 3),
        ("web2", 3),
    ]
    assert [len(site.top.bus.find(name)) for name in (tag, f"{tag}/sent")] == [2, 2]
    assert [len(each.at(site.top).returns()) for each in below] == [2, 2]
    assert [each.at(site.top).load()["arg"] for each in below] == [["below"]] * 2
    assert job.load()["cmd"] == "publish", "the top keeps its own record"
    assert not site.top.bus.find("*syndic_relay/cluster")


def wait_for_standby(site):
    site.settle()
    for relay in (relay for relay in site.relays if relay.running):
        relay.wait_for(lambda r=relay: not r.status()["lower"]["cluster"]["standby"], "no standby")
    site.settle()


def test_with_a_relay_on_each_member_all_comes_once(cluster):
    cluster.wait_whole()
    assert_all_comes_once(cluster)
    for relay in cluster.relays:
        assert relay.status()["lower"]["cluster"]["carried_by_partners"] > 0
        assert relay.losses() == 0
        gauges = dict(re.findall(r"^syndic_relay_cluster_(\w+) (.+)", relay.get("/metrics"), re.M))
        assert float(gauges["partners"]) == 1 and "standby" in gauges
    sites = wait_sites(cluster.top, lambda sites: sites["fra1-b"]["state"] == "up")
    assert [(row["minions"], row["problems"]) for row in sites.values()] == [(2, [])] * 2


def test_with_a_relay_on_one_member_all_comes_once(cluster):
    first, second = cluster.relays
    assert [first.stop(), second.stop()] == [0, 0]
    second.start()
    second.wait_for(lambda: second.status()["uppers"][0]["has_extension"], "the engine's ask")
    cluster.lab.prove()
    cluster.settle()
    assert_all_comes_once(cluster)


def test_long_jobs_batches_and_failures_are_those_of_one_master(cluster):
    cluster.wait_whole()
    plan = {"web1": (22, 0), "web2": (0, 3)}
    verdicts = side_by_side(
        calls(("plain", "batch", "salt.state"), cluster.top, "web*", "glob", plan)
    )
    results = {"web1": "worked", "web2": "broke"}
    assert told(verdicts) == {
        "plain": (1, results),
        "batch": (3, results),
        "salt.state": (1, results),
    }


def test_a_dead_relays_member_is_carried_and_nothing_is_sent_again_when_it_is_back(cluster):
    cluster.wait_whole()
    (dying, _), member, tag = cluster.relays, cluster.masters[0], f"app/{uuid.uuid4().hex}"
    job = cluster.top.publish("web*")
    job.wait_count(2)
    wait_for_standby(cluster)
    dying.kill()
    # Both are fired before the other relay can know.
    member.bus.fire(tag)
    member.bus.fire(*made_up_return(job.jid, "gap", extra="kept"))
    during = cluster.top.publish("web*")
    assert job.wait("gap")["extra"] == "kept"
    during.wait_count(2)
    dying.start()
    cluster.wait_whole()
    dying.wait_for(lambda: not dying.status()["lower"]["catching_up"], "its catch-up to end")
    wait_for_standby(cluster)
    assert [len(job.returns()), len(during.returns()), len(cluster.top.bus.find(tag))] == [3, 2, 1]


def test_a_minion_cannot_speak_for_a_relay(cluster):
    cluster.wait_whole()
    relay = cluster.relays[0]
    since = len(relay.log())
    beat = cluster.masters[0].bus.wait("syndic_relay/cluster").data
    cluster.masters[1].bus.fire("syndic_relay/cluster", {"body": beat["body"], "mac": "AAAA"})
    relay.wait_log("it is not signed with the cluster's key", since)


@pytest.mark.parametrize(
    "fault",
    [f if f == "cut a relay off" else pytest.param(f, marks=pytest.mark.long) for f in FAULTS],
)
def test_no_fault_loses_a_return_or_runs_a_job_twice(cluster, fault):
    cluster.wait_whole()
    cost = drill(cluster, fault, 10)
    assert (cost.lost, cost.run_twice) == (0, 0) and cost.returns > 0
    # The relay's requests in flight, with one job's returns in each at most.
    assert cost.repeated <= 3 * len(cluster.ids)
