"""Two 3008 masters in a cluster above the relay."""

import pytest

from harness import UPPER, V3008, Master, Minion, PublishError, Relay, key_pair, wait_until
from harness.wiretap import Wiretap


def start_cluster(lab):
    """Members share their keys and their cache, as on a shared file system."""
    addresses, pki = [lab.network.address() for _ in range(2)], lab.folder("cluster")
    key_pair("cluster").write(pki, "cluster")
    common = UPPER | {
        "transport": "tcp",
        "cluster_id": "top",
        "cluster_pki_dir": str(pki),
        "cluster_pool_port": lab.network.port(),
    }
    members = []
    for address, peer in zip(addresses, reversed(addresses), strict=True):
        own = {"id": address, "interface": address, "cluster_peers": [peer]}
        members.append(Master(lab, "member", V3008, common | own, key=address, start=False))
        members[-1].pki_dir = pki
        members[-1].start()
    return members


def answers_ping(member):
    try:
        return member.publish("behind").wait("behind", timeout=15)
    except (PublishError, TimeoutError):
        return None


@pytest.mark.long
def test_jobs_from_either_member_run_once_and_their_returns_reach_both(lab):
    first, second = start_cluster(lab)
    lower = Master(lab, "lower")
    Minion(lower, "behind")
    jobs = Wiretap(first, first.publish_port)
    jobs.edit = lambda job: [job, job]
    relay = Relay(lower, first, minion={"publish_port": jobs.port})
    lab.prove()
    wait_until(lambda: answers_ping(second), "the members to pass jobs and returns to each other")

    for member in (first, second):
        job = member.publish("behind", "cmd.run", "exit 3")
        assert job.at(first).wait("behind")["retcode"] == 3
        assert job.at(second).wait("behind")["retcode"] == 3
        # A cluster sends no serial, and the tap has sent each job twice.
        member.publish("behind").at(first).wait("behind")
        assert len(job.at(lower).published()) == 1
    assert relay.status()["uppers"][0]["jobs"]["unverified"] >= 2
    assert (relay.pki_dir / "syndic_master.pub").read_bytes() == key_pair("cluster").public

    # A load balancer would send the relay to the other member like this, under the same pin.
    relay.uppers = [second]
    relay.reconfigure(master={"syndic_master": second.address}, minion={"publish_port": None})
    assert second.publish("behind").wait("behind")["return"] is True
