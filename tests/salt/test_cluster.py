"""Two 3008 masters in a cluster above the relay."""

import pytest

from harness import UPPER, Master, Minion, PublishError, Relay, engine, key_pair, wait_until
from harness.extension import placeholders, wait_enrolled, wait_placeholders, wait_sites
from harness.redundant import start_cluster
from harness.wiretap import Wiretap


def answers_ping(member):
    try:
        return member.publish("behind").wait("behind", timeout=15)
    except (PublishError, TimeoutError):
        return None


@pytest.mark.long
def test_jobs_from_either_member_run_once_and_their_returns_reach_both(lab):
    first, second = start_cluster(lab, UPPER)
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


@pytest.mark.long
def test_each_member_runs_the_engine_and_a_site_goes_down_once(lab):
    members = first, second = start_cluster(lab, UPPER | engine())
    lower = Master(lab, "lower")
    behind = Minion(lower, "behind", {"grains": {"role": "web"}})
    relay = Relay(lower, first, settings={"heartbeat_interval": 3})
    lab.prove()
    wait_until(lambda: answers_ping(second), "the members to pass jobs and returns to each other")
    for member in members:
        wait_enrolled(member, "behind", role="web")
        sites = wait_sites(member, lambda sites: sites["relay"]["state"] == "up")
        assert (sites["relay"]["minions"], sites["relay"]["problems"]) == (1, [])

    marks = {member: member.bus.mark() for member in members}
    relay.kill()
    for member in members:
        ran = member.cli("salt", "-G", "role:web", "test.ping")
        assert ran.returncode == 1 and "Minion did not return" in ran.stdout
    assert [
        len(member.bus.find("syndic/relay/down", since=marks[member])) for member in members
    ] == [1, 1]
    assert placeholders(first) == {"behind"}

    behind.remove()
    relay.start()
    wait_placeholders(first)
    for member in members:
        wait_sites(member, lambda sites: sites["relay"]["minions"] == 0)
