"""What a real upper master says is altered or repeated on its way to the relay."""

from dataclasses import dataclass

import pytest

from harness import UPPER, V3006, Master, Minion, Relay, pack, unpack
from harness.sharing import shared
from harness.wiretap import Wiretap


@dataclass
class Tapped:
    upper: Master
    lower: Master
    relay: Relay
    replies: Wiretap
    jobs: Wiretap

    def link(self):
        return self.relay.status()["uppers"][0]

    def runs(self, job):
        """How often a job was published below, once all before a later job has been handled."""
        self.upper.publish("behind").wait("behind")
        return len(job.at(self.lower).published())


@shared
def wires(lab):
    upper, lower = Master(lab, "upper", V3006, UPPER | {"transport": "tcp"}), Master(lab, "lower")
    Minion(lower, "behind")
    replies, jobs = Wiretap(upper, upper.ret_port), Wiretap(upper, upper.publish_port)
    master, minion = {"syndic_master_port": replies.port}, {"publish_port": jobs.port}
    relay = Relay(lower, upper, master=master, minion=minion)
    return Tapped(upper, lower, relay, replies, jobs)


@pytest.fixture
def tapped(wires):
    wires.replies.edit = wires.jobs.edit = lambda body: [body]
    # No ping of the set-up is on its way after this one.
    wires.upper.publish("behind").wait("behind")
    wires.relay.settle()
    return wires


def once(tap, edit):
    """Applies `edit` to the next message only."""

    def edit_and_stop(body):
        tap.edit = lambda body: [body]
        return edit(body)

    tap.edit = edit_and_stop


def flipped(raw):
    return raw[:20] + bytes([raw[20] ^ 1]) + raw[21:]


FORGERIES = {
    "altered job": lambda job: job | {"load": flipped(job["load"])},
    "altered signature": lambda job: job | {"sig": flipped(job["sig"])},
    "no signature": lambda job: {key: value for key, value in job.items() if key != "sig"},
    "not sealed": lambda job: job | {"enc": "clear"},
}


@pytest.mark.parametrize("forgery", FORGERIES)
def test_a_job_that_fails_verification_does_not_run(tapped, forgery):
    refused = tapped.link()["jobs"]["unverified"]
    once(tapped.jobs, lambda job: [FORGERIES[forgery](job)])
    assert tapped.runs(tapped.upper.publish("behind")) == 0
    assert tapped.link()["jobs"]["unverified"] == refused + 1


def test_an_unsigned_job_is_refused_with_the_cure_even_as_the_first_after_a_crash(tapped):
    tapped.relay.restart()
    tapped.relay.wait_for(lambda: tapped.link()["state"] == "connected", "the link")
    once(tapped.jobs, lambda job: [FORGERIES["no signature"](job)])
    assert tapped.runs(tapped.upper.publish("behind")) == 0
    tapped.relay.wait_log("allow_unsigned_jobs: true", tapped.relay.log_start)


def test_an_altered_job_does_not_run_where_no_signature_is_required(tapped):
    tapped.relay.reconfigure(allow_unsigned_jobs=True)
    tapped.upper.publish("behind").wait("behind")
    for forgery, runs in [("altered job", 0), ("no signature", 1)]:
        once(
            tapped.jobs, lambda job, name=forgery: [FORGERIES["no signature"](FORGERIES[name](job))]
        )
        assert tapped.runs(tapped.upper.publish("behind")) == runs


def test_a_replayed_job_does_not_run_even_after_a_new_sign_in(tapped):
    refused = tapped.link()["jobs"]["unverified"]
    once(tapped.jobs, lambda job: [job, job])
    job = tapped.upper.publish("behind")
    job.wait("behind")
    recorded = tapped.jobs.bodies[-1]

    connects = tapped.link()["connects"]
    once(tapped.jobs, lambda later: [recorded, later])
    tapped.jobs.hang_up()
    tapped.relay.wait_for(lambda: tapped.link()["connects"] > connects, "a new connection")
    tapped.upper.lab.prove()
    assert tapped.runs(job) == 1
    assert tapped.link()["jobs"]["unverified"] == refused + 2


def test_a_job_that_ran_before_a_crash_is_refused_when_it_is_replayed_or_published_again(tapped):
    job = tapped.upper.publish("behind")
    tapped.lower.bus.wait(f"salt/job/{job.jid}/new")
    recorded = tapped.jobs.bodies[-1]
    tapped.relay.restart()
    tapped.relay.wait_for(lambda: tapped.link()["state"] == "connected", "the link")

    once(tapped.jobs, lambda later: [recorded, later])
    tapped.upper.publish("behind", jid=job.jid)

    assert tapped.runs(job) == 1
    assert (tapped.link()["jobs"]["unverified"], tapped.link()["jobs"]["duplicate"]) == (1, 1)


def test_an_earlier_acknowledgement_does_not_pass_for_a_later_one(tapped):
    resent, earlier = tapped.link()["events"]["resent"], tapped.replies.bodies[-1]
    once(tapped.replies, lambda reply: [earlier])
    tapped.relay.settle()
    assert tapped.link()["events"]["resent"] > resent
    tapped.relay.wait_log("the nonce of another request")


def with_publish_port(answer, port):
    load = unpack(answer["load"])
    return answer | {"load": pack(load | {"publish_port": port})}


@pytest.mark.parametrize("fault", ["nonce of another request", "fails its PKCS1v15-SHA1 signature"])
def test_a_replayed_or_altered_sign_in_is_refused(tapped, fault):
    earlier = next(body for body in tapped.replies.bodies if isinstance(body, dict))
    tapped.relay.stop()
    since = len(tapped.relay.log())
    tapped.replies.edit = lambda new: [earlier if "nonce" in fault else with_publish_port(new, 1)]
    try:
        tapped.relay.start()
        tapped.relay.wait_log(fault, since)
        assert tapped.link()["connects"] == 0
    finally:
        tapped.replies.edit = lambda body: [body]
