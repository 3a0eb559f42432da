"""The return contract in a running relay: violations, repair, quarantine and trimmed returns."""

import json

import jsonschema
import pytest

from harness import REPOSITORY, V3006, V3007, V3008, Minion, made_up_return
from harness.light import LightMinions
from harness.recording import tap
from harness.sharing import on_pairs
from harness.vectors import JOBS, STATES

pytestmark = pytest.mark.quick

#: Replaces the code of the running job, as an upgrade of Salt does, and then fails.
UPGRADE = """
import salt.minion

def run(*args):
    old = salt.minion.Minion._prepare_return_pub

    def half_upgraded(*args, **kwargs):
        load = old(*args, **kwargs)
        return {key: load[key] for key in load if key not in ("retcode", "success", "fun_args")}

    salt.minion.Minion._prepare_return_pub = half_upgraded
    from salt import gone_in_the_new_release
"""


def violation(site, job, minion):
    def is_ours(data):
        return (data["jid"], data["minion"]) == (job.jid, minion)

    data = site.upper.bus.wait("syndic/relay/violation", is_ours).data
    return data["action"], {found["field"]: found["cause"] for found in data["violations"]}


def forge(site, job, sender, *dropped, **fields):
    tag, data = made_up_return(job.jid, sender, **fields)
    site.lower.bus.fire(tag, {key: data[key] for key in data if key not in dropped})


def new_job(site, *arguments):
    job = site.upper.publish("behind", "test.arg", *arguments)
    job.wait("behind")
    return job


def test_violations_are_named_and_forwarded_as_they_are(site):
    job, before = new_job(site), site.relay.status()["violations"]
    forge(site, job, "odd", "retcode", success=None, fun_args="text")
    causes = {"retcode": "missing", "success": "null", "fun_args": "mistyped"}
    assert violation(site, job, "odd") == ("forwarded", causes)
    arrived = job.wait("odd")
    assert ("retcode" in arrived, arrived["success"], arrived["fun_args"]) == (False, None, "text")
    after = site.relay.status()["violations"]
    assert {field for field in after if after[field] == before[field] + 1} == set(causes)

    forge(site, job, "liar", id="behind")
    assert violation(site, job, "liar") == ("set_aside", {"id": "differs_from_tag"})
    site.settle()
    assert len(job.returns("behind")) == 1


def test_a_flood_of_violations_is_counted_in_full_and_logged_in_part(site):
    site.relay.reconfigure()
    job = new_job(site)
    site.lower.bus.fire_many(made_up_return(job.jid, f"m{n}", retcode=None) for n in range(150))
    site.upper.bus.wait_count("syndic/relay/violation", 150, lambda data: data["jid"] == job.jid)
    assert site.relay.status()["violations"]["retcode"] == 150
    assert 0 < site.relay.log().count(f"job {job.jid} breaks the contract: retcode is null") < 100


def test_repair_fills_from_evidence_and_leaves_the_rest(site):
    site.write_file("rescued.sls", STATES["rescued.sls"])
    site.relay.reconfigure(on_violation="repair")
    job = new_job(site, "published")
    states = {"cmd_|-a_|-false_|-run": {"result": False, "changes": {}, "comment": ""}}
    forge(
        site,
        job,
        "failed",
        "retcode",
        "fun_args",
        success=None,
        **{"fun": "state.apply", "return": states},
    )
    forge(site, job, "unsure", "retcode", "success")

    failed = job.wait("failed")
    assert (failed["retcode"], failed["success"], failed["fun_args"]) == (2, False, ["published"])
    assert sorted(failed["_relay"]["repaired"]) == ["fun_args", "retcode", "success"]
    assert violation(site, job, "failed")[0] == "repaired"
    assert not {"retcode", "success"} & set(job.wait("unsure"))
    assert violation(site, job, "unsure")[0] == "forwarded"

    rescued = site.upper.publish("behind", "state.apply", "rescued").wait("behind")
    assert (rescued["retcode"], "repaired" in rescued["_relay"]) == (0, False)
    assert site.relay.status()["warnings"] == 1


def test_a_quarantined_return_waits_for_the_operator(site):
    site.relay.reconfigure(on_violation="quarantine", spool_dir=site.lab.folder("spool"))
    job = new_job(site)
    forge(site, job, "held", retcode="3")
    assert violation(site, job, "held") == ("quarantined", {"retcode": "mistyped"})
    listed = site.relay.wait_for(lambda: site.relay.cli("quarantine", "list").stdout, "the file")
    assert job.jid in listed and "retcode" in listed
    site.settle()
    assert not job.returns("held")

    assert site.relay.cli("quarantine", "send", "--all").returncode == 0
    assert job.wait("held")["retcode"] == "3"
    assert site.relay.cli("quarantine", "list").stdout == ""


def test_a_minion_that_breaks_in_an_upgrade_is_never_a_success(site):
    minion = Minion(site.lower, "upgraded", start=False)
    (minion.modules_dir / "upgrade.py").write_text(UPGRADE)
    minion.start()
    site.lab.prove()
    missing = dict.fromkeys(("retcode", "success", "fun_args"), "missing")

    job = site.upper.publish(["upgraded"], "upgrade.run", "3008")
    arrived = job.wait("upgraded")
    assert "ImportError" in arrived["return"] and not set(missing) & set(arrived)
    assert violation(site, job, "upgraded") == ("forwarded", missing)

    site.relay.reconfigure(on_violation="repair")
    since = site.upper.bus.mark()
    assert site.upper.salt("upgraded", "upgrade.run", "now").returncode != 0
    arrived = site.upper.bus.wait(
        "salt/job/*/ret/upgraded", lambda data: data["fun"] == "upgrade.run", since
    ).data
    assert (arrived["retcode"], arrived["success"], arrived["fun_args"]) == (1, False, ["now"])
    assert violation(site, site.upper.job(arrived["jid"]), "upgraded") == ("repaired", missing)


@on_pairs((V3006, V3006), (V3008, V3008))
def test_a_3_mb_return_is_cached_above_as_a_direct_minions_is(site):
    # A minion's return crosses its own bus first, where it is trimmed by the minion's setting.
    Minion(site.upper, "big-direct", {"max_event_size": 8 << 20})
    Minion(site.lower, "big-behind", {"max_event_size": 8 << 20})
    site.lab.prove()
    job = site.upper.publish(
        ["big-direct", "big-behind", "behind"], "cmd.run", "printf %3000000s x"
    )
    assert job.at(site.lower).wait("big-behind")["return"] == "VALUE_TRIMMED"
    assert job.wait("big-behind")["_relay"]["restored"] is True
    assert len(job.result("big-behind")["return"]) == 3_000_000
    assert job.result("big-behind") == job.result("big-direct")

    assert job.at(site.lower).result("behind")["return"] == "VALUE_TRIMMED"
    assert violation(site, job, "behind") == ("forwarded", {"return": "trimmed"})
    assert "restored" not in job.wait("behind")["_relay"]


def test_a_trimmed_return_that_the_cache_lacks_arrives_and_is_named(site):
    job = new_job(site)
    forge(site, job, "uncached", **{"return": {"stdout": "VALUE_TRIMMED"}})
    assert violation(site, job, "uncached") == ("forwarded", {"return": "trimmed"})
    assert "restored" not in job.wait("uncached")["_relay"]


def hold_to(name, instance):
    schema = json.loads((REPOSITORY / f"proto/v1/{name}.schema.json").read_text())
    jsonschema.validate(instance, schema)


@on_pairs((V3006, V3006), (V3007, V3007), (V3008, V3008))
def test_what_the_relay_emits_fits_the_schemas(site):
    site.write_file("failing.sls", STATES["failing.sls"])
    listener = LightMinions(site.lower, 1)
    before, recording = site.relay.status()["violations"], tap(site.upper, "--json")
    names = ("failing command", "exception", "several functions, as maps", "failing states")
    jobs = [site.upper.publish(["behind"], *JOBS[name], metadata={"n": 1}) for name in names]
    jobs.append(site.upper.publish(["behind"], "event.send", "contract/event", {"retcode": 1}))
    for job in jobs:
        job.wait("behind")
    assert site.behind.call("test.true").returncode == 0
    site.upper.publish(listener.ids).wait_count(1)
    site.settle()
    assert recording.finish() == 0

    relayed = [line for line in recording.lines() if "_relay" in line["data"]]
    for line in relayed:
        is_return = line["tag"].startswith("salt/job/") and "/ret/" in line["tag"]
        hold_to("return" if is_return else "event", line["data"])
        hold_to("relay", line["data"]["_relay"])
    assert sum(line["tag"].endswith("/ret/behind") for line in relayed) == len(jobs) + 1
    assert "contract/event" in [line["tag"] for line in relayed]
    published = {load["jid"]: load for load in listener.publications()}
    for job in jobs:
        hold_to("publication", published[job.jid])
    assert site.relay.status()["violations"] == before
