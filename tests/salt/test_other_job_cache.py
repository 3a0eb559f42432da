"""A lower master whose job cache the relay cannot read."""

from harness import V3006, build_site


def test_jobs_begun_below_by_grain_are_recorded_above_with_their_real_target(lab):
    lower = {"master_job_cache": "multi_returner", "multi_returner": ["local_cache"]}
    site = build_site(lab, (V3006, V3006), lower=lower)

    jobs = [site.lower.publish("kernel:Linux", tgt_type="grain").at(site.upper) for _ in range(20)]
    for job in jobs:
        assert "tgt" not in job.wait("behind")
    site.settle()

    targets = {(job.load()["tgt"], job.load()["tgt_type"]) for job in jobs}
    assert targets == {("kernel:Linux", "grain")}
