"""A failure below is a failure at the top: for one job, for batches and for orchestrations."""

import json
import re

import pytest

from harness import EAUTH, UPPER, V3006, V3007, V3008, Api, Master, Minion, Relay, build_site
from harness.recording import api_stream

ORCHESTRATION = """
roll out:
  salt.state: [{tgt: 'behind*'}, {sls: stop}, {batch: 1}, {failhard: true}, {timeout: 90}]
"""


def test_a_command_that_fails_two_tiers_down_fails_everywhere_at_the_top(lab):
    top = Master(lab, "top", V3008, UPPER | EAUTH)
    middle, bottom = Master(lab, "middle", V3007, UPPER), Master(lab, "bottom", V3006)
    Minion(bottom, "deep")
    Relay(bottom, middle, "site")
    Relay(middle, top, "region")
    lab.prove()
    stream, since = api_stream(Api(top)), top.bus.mark()

    ran = top.salt("deep", "cmd.run", "echo broken; exit 3")
    assert (ran.returncode, ran.json()) == (1, {"deep": "broken"})
    event = top.bus.wait("salt/job/*/ret/deep", lambda data: data["fun"] == "cmd.run", since)
    failure = {"return": "broken", "retcode": 3, "success": False}
    whole = failure | {"fun_args": ["echo broken; exit 3"]}
    assert event.data.items() >= whole.items()
    assert event.data["_relay"]["hops"] == ["site", "region"]

    jid = event.data["jid"]
    assert top.job(jid).result("deep") == failure
    assert top.runner("jobs.lookup_jid", jid).json() == {"deep": "broken"}
    assert top.runner("jobs.list_job", jid).json()["Result"] == {"deep": failure}

    stream.catch_up()
    lines = re.findall(rf'^data: (.*"{event.tag}".*)$', stream.path.read_text(), re.MULTILINE)
    assert [json.loads(line)["data"].items() >= whole.items() for line in lines] == [True]


def ran_state(site, since):
    """The minions that a state run was published to, below."""
    site.settle()
    jobs = site.lower.bus.find(
        "salt/job/*/new", lambda data: data["fun"].startswith("state."), since
    )
    return [minion for job in jobs for minion in job.data["tgt"]]


@pytest.mark.parametrize("release", [V3006, V3008])
def test_failhard_stops_a_batch_and_an_orchestration_after_the_first_minion(lab, release):
    # A batch that stops early leaves its minions registered for a while, so no other test follows.
    site = build_site(lab, (release, release))
    Minion(site.lower, "behind2")
    site.write_file("stop.sls", "broken: test.fail_without_changes")
    site.write_file("roll_out.sls", ORCHESTRATION)
    site.lab.prove()

    since = site.lower.bus.mark()
    ran = site.upper.salt("-b", 1, "--failhard", "behind*", "state.apply", "stop")
    assert ran.returncode != 0 and "Failure!" in ran.stdout, ran
    assert ran_state(site, since) in (["behind"], ["behind2"])

    since = site.lower.bus.mark()
    ran = site.upper.runner("state.orchestrate", "roll_out")
    assert ran.returncode != 0 and "Failure!" in ran.stdout, ran
    assert ran_state(site, since) in (["behind"], ["behind2"])
