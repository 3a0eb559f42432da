"""What the upper master's job cache holds of jobs that ran behind the relay."""

import pytest

from harness import login, made_up_return, new_jid
from harness.sharing import on_pairs

pytestmark = [on_pairs(), pytest.mark.quick]

FAILED = {"return": "", "retcode": 4, "success": False}


def test_the_upper_master_keeps_its_own_record_of_its_own_job(site):
    job = site.upper.publish(["direct", "behind"], "cmd.run", "exit 4", **login())

    assert job.result("behind") == job.result("direct") == FAILED
    site.settle()

    # Only the upper master's own record has the way that the user signed in.
    assert job.load()["kwargs"]["eauth"] == "sharedsecret"
    assert job.load()["user"] == "admin"
    job.wait_expected("direct", "behind")


def test_a_job_begun_below_gets_a_full_record(site):
    below = site.lower.publish("beh*", "cmd.run", "exit 4", metadata={"ticket": 17}, **login())
    job = below.at(site.upper)
    assert job.result("behind") == FAILED
    job.wait_expected("behind")

    listed = site.upper.runner("jobs.list_job", job.jid).json()

    expected = {
        "Function": "cmd.run",
        "Arguments": ["exit 4"],
        "Target": "beh*",
        "Target-type": "glob",
        "User": "admin",
        "Metadata": {"ticket": 17},
        "Minions": ["behind"],
        "Result": {"behind": FAILED},
    }
    assert {key: listed.get(key) for key in expected} == expected


def test_a_scheduled_job_is_recorded_as_a_direct_minions_is(site):
    name, both = f"nightly-{new_jid()}", ["direct", "behind"]
    schedule = {"function": "cmd.run", "job_args": ["exit 4"], "days": 300, "persist": False}
    site.upper.publish(both, "schedule.add", name, kwarg=schedule).wait_count(2)

    site.upper.publish(both, "schedule.run_job", name)

    def record(minion):
        ran = site.upper.bus.wait(f"salt/job/*/ret/{minion}", lambda d: d.get("schedule") == name)
        job = site.upper.job(ran.data["jid"])
        result, load = job.result(minion), job.load()
        job.wait_expected(minion)
        assert load["tgt"] == minion
        return result, {key: load.get(key) for key in ("fun", "arg", "tgt_type", "user")}

    result, load = record("behind")
    assert (result, load) == record("direct")
    assert (result["retcode"], load["fun"], load["arg"]) == (4, "cmd.run", ["exit 4"])


def test_a_job_that_neither_master_knows_keeps_all_its_returns(site):
    job, minions = site.upper.job(new_jid()), [f"web{n}" for n in range(20)]
    fields = {"fun": "cmd.run", "fun_args": ["exit 4"], "user": "kim", **FAILED}

    site.lower.bus.fire_many(made_up_return(job.jid, minion, **fields) for minion in minions)

    assert [job.result(minion) for minion in minions] == [FAILED] * 20
    site.settle()
    assert len(job.returns()) == 20
    job.wait_expected(*minions)
    listed = site.upper.runner("jobs.list_job", job.jid).json()
    assert (listed["Function"], listed["Arguments"]) == ("cmd.run", ["exit 4"])
    assert (listed["User"], listed["Minions"]) == ("kim", sorted(minions))
    assert listed["Result"] == dict.fromkeys(minions, FAILED)
