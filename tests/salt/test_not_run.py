"""A job that a site did not run fails for each minion that it was meant for."""

import functools
import json

from harness import V3006, V3008, Minion, login
from harness.callers import call, side_by_side
from harness.sharing import on_caller_sites, on_pairs

#: Each target with its type.
TARGETS = [
    ("web*", "glob"),
    ("w?b[!2]", "glob"),
    ("WEB1", "glob"),
    (["web2", "behind", "nobody"], "list"),
    ("web1,behind", "list"),
    (r"web\d$|hind", "pcre"),
    ("role:web", "grain"),
    ("role:W*", "grain"),
    ("tags:blue", "grain"),
    ("rack:row:7", "grain"),
    ("rack:row", "grain"),
    ("role:(web|db)", "grain_pcre"),
    ("tier:gold", "pillar"),
    ("tier:g.*", "pillar_pcre"),
    ("127.0.0.0/8", "ipcidr"),
    ("G@role:web and not web2", "compound"),
    ("( I@tier:gold or L@behind,nobody ) and not P@tags:gr.*", "compound"),
    ("not E@web.*", "compound"),
]


def assert_failed_with(verdict, reason, others):
    shown = dict(verdict.results)
    assert reason in shown.pop("behind", ""), verdict
    assert verdict.code in (1, None), verdict
    # Some callers list each key that their master matched and that did not answer.
    assert {minion: text for minion, text in shown.items() if minion != "relay"} == others, verdict


def assert_site_fails_alone(site, reason):
    jobs = {
        (caller, tgt_type): functools.partial(call, caller, site.api, tgt, tgt_type)
        for caller, tgt, tgt_type in [
            ("plain", "behind", "glob"),
            ("plain", "direct|behind", "pcre"),
            ("batch", ["direct", "behind"], "list"),
            ("salt.state", "*", "glob"),
            ("salt.function", "id:[bd]*", "grain"),
            ("rest_cherrypy", "direct or behind", "compound"),
        ]
    }
    elsewhere = {
        caller: functools.partial(call, caller, site.api, "id:direct", "grain")
        for caller in ("plain", "salt.state")
    }
    verdicts = side_by_side(jobs | elsewhere)
    for job in jobs:
        others = {} if job == ("plain", "glob") else {"direct": "worked"}
        assert_failed_with(verdicts[job], reason, others)
    for job in elsewhere:
        assert (verdicts[job].code, verdicts[job].results) == (0, {"direct": "worked"})


@on_caller_sites((V3006, "below"), (V3008, "absent"))
def test_a_job_that_the_lower_master_refuses_or_misses_fails_for_its_minions(caller_site):
    site = caller_site
    if site.host_minion:
        site.host_minion.kill()
        (site.lower.pki_dir / "minions/relay").unlink()
    try:
        site.lower.kill()
        assert_site_fails_alone(site, "the lower master did not answer")

        site.lower.config["publisher_acl_blacklist"] = {"modules": ["work.run", "state.sls"]}
        site.lower.start()
        site.lower.wait_ready()
        site.lab.prove()
        assert_site_fails_alone(site, "AuthorizationError")
    finally:
        if site.host_minion:
            site.lower.accept("relay", site.relay.key)

    job = site.upper.publish("behind", ["work.run", "test.ping"], [{}], [], metadata={"id": 7})
    failure = job.wait("behind")
    assert failure["_relay"] == {"v": 1, "hops": ["relay"], "not_run": "refused"}
    assert (failure["metadata"], failure["retcode"]) == ({"id": 7}, {"work.run": 1, "test.ping": 1})
    assert job.result("behind")["success"] == {"work.run": False, "test.ping": False}


@on_pairs((V3006, V3006), (V3008, V3008))
def test_the_failures_are_for_the_minions_that_the_job_would_have_reached(site):
    (site.lower.root / "srv/pillar").mkdir(exist_ok=True)
    pillar = {"top.sls": {"base": {"web2": ["tier"]}}, "tier.sls": {"tier": "gold"}}
    for name, content in pillar.items():
        (site.lower.root / "srv/pillar" / name).write_text(json.dumps(content))
    Minion(site.lower, "web1", {"grains": {"role": "web", "tags": ["blue"], "rack": {"row": 7}}})
    Minion(site.lower, "web2", {"grains": {"role": "Web", "tags": ["green"], "rack": {"row": 8}}})
    site.lab.prove()

    def publish_all(**options):
        jobs = [site.upper.publish(tgt, tgt_type=kind, **options) for tgt, kind in TARGETS]
        site.relay.wait_for(lambda: site.relay.status()["lower"]["jobs_held"] == 0, "the jobs")
        return jobs

    ran = publish_all()
    site.ping()
    site.settle()
    site.lower.config["publisher_acl_blacklist"] = {"users": ["admin"]}
    site.lower.restart()
    site.lower.wait_ready()
    refused = publish_all(**login())
    site.upper.publish("behind", **login()).wait("behind")
    site.settle()

    def answered(job):
        return {event.data["id"] for event in job.returns()} - {"direct"}

    assert {str(target): answered(job) for target, job in zip(TARGETS, refused, strict=True)} == {
        str(target): job.at(site.lower).expected() for target, job in zip(TARGETS, ran, strict=True)
    }
