"""An upper master that fails, is slow, has a full disk or would discard returns."""

import shutil
from pathlib import Path

import pytest

from harness import REPOSITORY, UPPER, V3006, V3007, V3008, Master, Minion, Relay, made_up_return
from harness.outage import FaultySite, arrivals, names
from harness.sharing import on_pairs, shared


@shared
def faulty(lab):
    returners = lab.folder("returners")
    shutil.copy(REPOSITORY / "tests/harness/faulty_cache.py", returners)
    config = {"master_job_cache": "faulty_cache", "returner_dirs": [str(returners)]}
    return FaultySite.build(lab, (V3006, V3006), config)


@pytest.fixture
def tiers(faulty):
    yield faulty
    for switch in ("slow", "fail"):
        (faulty.upper.root / switch).unlink(missing_ok=True)


def test_a_lone_return_that_the_master_fails_on_is_tried_until_the_fault_has_passed(tiers):
    job, before = tiers.ping(), tiers.link()["returns"]
    (tiers.upper.root / "fail").touch()
    tiers.wait_read(job, ["lone"])
    tiers.relay.wait_for(lambda: tiers.link()["returns"]["resent"] >= before["resent"] + 3, "tries")
    assert arrivals(job) == {"behind": 1}

    (tiers.upper.root / "fail").unlink()
    assert job.result("lone")["return"] is True
    tiers.relay.settle()
    assert arrivals(job) == {"behind": 1, "lone": 1}
    assert tiers.link()["returns"]["dropped"] == before["dropped"]


@pytest.mark.parametrize(
    ("seconds", "settings"),
    [(0.1, {"request_timeout": "5s"}), pytest.param(2, {}, marks=pytest.mark.long)],
)
def test_a_slow_master_gets_600_returns_with_few_repeats(tiers, seconds, settings):
    tiers.relay.reconfigure(**settings)
    job, minions = tiers.ping(), names("m", 600)
    (tiers.upper.root / "slow").write_text(str(seconds))
    before = tiers.link()["returns"]["delivered"]
    tiers.wait_read(job, minions)

    for count in range(50, 601, 50):
        tiers.relay.wait_for(
            lambda count=count: tiers.link()["returns"]["delivered"] >= before + count, "progress"
        )
    tiers.relay.settle()
    assert arrivals(job).keys() == {"behind", *minions}
    assert len(job.returns()) - 601 <= 100


class MasterOnSmallDisk(Master):
    """Its job cache is on a 2 MB file system that only it has mounted."""

    def command(self):
        mount = 'mkdir -p "$0" && mount -t tmpfs -o size=2m small "$0" && exec "$@"'
        jobs = self.root / "var/cache/salt/master/jobs"
        return ["unshare", "--mount", "sh", "-c", mount, jobs, *super().command()]


@pytest.mark.root
def test_returns_are_stored_once_a_job_cache_that_was_full_at_their_record_has_room(lab):
    upper, lower = MasterOnSmallDisk(lab, "upper", V3006, UPPER), Master(lab, "lower")
    Minion(lower, "behind")
    relay = Relay(lower, upper)
    lab.prove()
    relay.settle()
    upper.cachedir = Path(f"/proc/{upper.pid}/root{upper.cachedir}")
    with pytest.raises(OSError, match="No space"):
        (upper.cachedir / "jobs/ballast").write_bytes(bytes(3 << 20))

    job = lower.publish("beh*").at(upper)
    job.wait("behind")
    relay.wait_log(f"the record of job {job.jid}")
    (upper.cachedir / "jobs/ballast").unlink()
    minions = names("m", 50)
    lower.bus.fire_many(made_up_return(job.jid, minion) for minion in minions)

    assert all(job.result(minion)["return"] for minion in minions)
    relay.settle()
    assert job.load()["tgt"] == "beh*"
    assert relay.status()["uppers"][0]["returns"]["dropped"]["rejected"] == 0


@on_pairs((V3006, V3006), (V3007, V3007), (V3008, V3008))
def test_returns_wait_for_a_master_that_requires_signed_ones(site):
    setting, upper, relay = "require_minion_sign_messages", site.upper, site.relay
    site.direct.kill()
    site.settle()
    since, delivered = len(relay.log()), relay.status()["uppers"][0]["returns"]["delivered"]
    upper.config[setting] = True
    upper.restart()

    relay.wait_log(setting, since)
    code, reason = relay.readiness()
    assert code == 503 and setting in reason
    doctor = relay.cli("doctor")
    assert doctor.returncode == 1 and setting in doctor.stdout.rpartition("FAIL")[2]
    job = upper.publish("behind")
    job.at(site.lower).wait("behind")
    relay.send_marker()
    returns = relay.status()["uppers"][0]["returns"]
    assert (returns["queued"], returns["delivered"]) == (1, delivered)

    del upper.config[setting]
    upper.restart()
    assert job.result("behind")["return"] is True
    assert relay.readiness() == (200, "ready\n")
