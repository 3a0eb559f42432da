"""`jobs_allow` limits what upper masters run at a site, and nothing that the site runs itself."""

import functools

from harness import V3006, V3008
from harness.callers import call, side_by_side
from harness.extension import cached_grains, wait_enrolled
from harness.sharing import on_known_sites, on_pairs


@on_pairs((V3006, V3006), (V3008, V3008))
def test_only_allowed_functions_run_and_the_sites_own_root_is_not_limited(site):
    site.relay.reload(jobs_allow=["test.ping", "test.echo"])
    mark = site.lab.folder("marks") / "ran"
    touch = f"touch {mark}"
    since = site.upper.bus.mark()

    both = site.upper.publish(["direct", "behind"], "cmd.run", "true")
    compound = site.upper.publish("behind", ["test.ping", "cmd.run"], [], [touch])
    site.upper.publish("direct", "cmd.run", "true").wait("direct")
    allowed = site.upper.publish("behind", ["test.ping", "test.echo"], [], ["hi"])

    assert allowed.wait("behind")["return"] == {"test.ping": True, "test.echo": "hi"}
    assert (both.wait("direct")["retcode"], both.wait("behind")["retcode"]) == (0, 1)
    assert compound.wait("behind")["_relay"]["not_run"] == "forbidden"
    site.settle()
    assert not mark.exists() and not compound.at(site.lower).published()
    refusals = site.upper.bus.find("syndic/relay/refused", since=since)
    assert {event.data["jid"] for event in refusals} == {both.jid, compound.jid}
    assert site.relay.status()["uppers"][0]["jobs"]["forbidden"] == 2
    site.relay.wait_log("jobs_allow does not have cmd.run")

    site.lower.publish("behind", "cmd.run", touch).wait("behind")
    assert mark.exists()


@on_pairs((V3006, V3006), (V3008, V3008))
def test_a_returner_cannot_be_used_to_write_a_file(site):
    site.relay.reload(jobs_allow=["test.ping"])
    folder = site.lab.folder("returned")

    def ping(minion):
        options = {"ret": "rawfile_json", "ret_kwargs": {"filename": str(folder / minion)}}
        site.upper.publish(minion, **options).wait(minion)

    ping("behind")
    ping("direct")
    site.direct.wait_for((folder / "direct").exists, "the control's file")
    assert not (folder / "behind").exists()


@on_known_sites(V3006, V3008)
def test_a_refusal_fails_each_caller_and_grains_stay_below(caller_site):
    site = caller_site
    site.relay.reload(jobs_allow=["test.ping"])
    site.relay.wait_for(lambda: "role" not in cached_grains(site.upper, "behind"), "no grains")
    assert cached_grains(site.upper, "behind")["relay_site"] == ["relay"]

    callers = ("plain", "batch", "salt.state", "salt.function")
    targets = (["direct", "behind"], "list")
    verdicts = side_by_side({c: functools.partial(call, c, site.api, *targets) for c in callers})
    for verdict in verdicts.values():
        assert (verdict.code, verdict.results["direct"]) == (1, "worked"), verdict
        assert "jobs_allow does not have" in verdict.results["behind"], verdict

    site.relay.reload(jobs_allow=["test.ping", "grains.items"])
    wait_enrolled(site.upper, "behind", role="web")


@on_pairs((V3006, V3006))
def test_doctor_warns_of_allowed_functions_that_run_others(site):
    def verdict(*functions):
        site.relay.reload(jobs_allow=functions)
        (check,) = (
            one
            for one in site.relay.cli("doctor", "--json").json()["checks"]
            if one["check"] == "policy"
        )
        return check["status"], check["detail"]

    assert verdict("test.ping", "grains.items")[0] == "ok"
    status, detail = verdict("test.*", "state.*")
    assert status == "warning" and "state.*" in detail and "test.cross_test" in detail
    # The warning is true.
    job = site.upper.publish("behind", "test.cross_test", "cmd.run", ["echo through"])
    assert job.wait("behind")["return"] == "through"
