"""`doctor` between real masters. test_sign_in.py has its verdicts on keys."""

import shutil

import pytest

from harness import V3006, V3008, Relay
from harness.sharing import on_known_sites, on_pairs

pytestmark = pytest.mark.quick


def examine(relay):
    """The exit code, and the checks that did not pass. These masters have no extension."""
    ran = relay.cli("doctor", "--json")
    checks = ran.json()["checks"]
    faults = {check["check"]: check for check in checks if check["status"] != "ok"}
    faults.pop("extension", None)
    return ran.returncode, faults


def twin(site, master=None, minion=None):
    """A relay that is not started, with the keys of the site's own."""
    relay = Relay(site.lower, site.upper, master=master, minion=minion, start=False)
    shutil.copy(site.relay.pki_dir / "syndic_master.pub", relay.pki_dir)
    return relay


@on_pairs()
def test_a_sound_site_passes_and_the_running_relay_is_not_disturbed(site):
    connects, since = site.relay.status()["uppers"][0]["connects"], site.lower.bus.mark()
    ran = site.relay.cli("doctor", "--json")
    assert ran.returncode == 0, ran.json()["checks"]
    assert [one["check"] for one in ran.json()["checks"] if one["status"] != "ok"] == ["extension"]
    assert {check["check"] for check in ran.json()["checks"]} == {
        *("config", "user", "permissions", "relay_key", "id"),
        *("lower_bus", "lower_key", "lower_job_cache", "lower_access"),
        *("lookup", "request_port", "fingerprint", "key_acceptance", "publish_port", "returns"),
        "extension",
    }
    assert site.upper.publish("behind").wait("behind")["return"] is True
    assert site.relay.status()["uppers"][0]["connects"] == connects
    assert [
        e for e in site.lower.bus.find("*", since=since) if b"syndic_relay.doctor" in e.body
    ] == []


@on_known_sites(V3006, V3008)
def test_the_extension_is_found_before_the_relay_runs(caller_site):
    caller_site.relay.kill()
    ran = caller_site.relay.cli("doctor", "--strict")
    assert ran.returncode == 0, ran.stdout
    (caller_site.relay.pki_dir / "syndic_master.pub").unlink()
    assert caller_site.relay.cli("doctor", "--strict").returncode == 1


def test_an_unpinned_master_is_a_warning_and_stays_unpinned(site):
    relay = Relay(site.lower, site.upper, start=False)
    code, faults = examine(relay)
    assert (code, list(faults)) == (0, ["fingerprint"])
    assert not (relay.pki_dir / "syndic_master.pub").exists()


@pytest.mark.parametrize(
    ("file", "setting", "check", "words"),
    [
        ("master", {"syndic_master": "::1"}, "lookup", "source_address"),
        ("master", {"syndic_master_port": 1}, "request_port", "cannot connect"),
        ("minion", {"transport": "tcp"}, "request_port", "the sign-in failed"),
        ("minion", {"publish_port": 1}, "publish_port", "cannot connect"),
        ("master", {"ret_port": 1}, "lower_key", "cannot connect"),
        ("master", {"sock_dir": "/elsewhere"}, "lower_bus", "/elsewhere"),
    ],
)
def test_a_fault_is_named_by_the_check_that_it_belongs_to(site, file, setting, check, words):
    relay = twin(site, minion={"source_address": site.lab.network.address()})
    relay.files[file] |= setting
    relay.write_config()
    code, faults = examine(relay)
    assert (code, list(faults)) == (1, [check])
    assert words in faults[check]["detail"] and faults[check]["cure"]


def test_a_stale_lower_key_is_a_failure(site):
    cachedir = site.lower.root / "stale"
    (cachedir / "jobs").mkdir(parents=True)
    (cachedir / f".{site.lower.config['user']}_key").write_text("stale")
    code, faults = examine(twin(site, master={"cachedir": str(cachedir)}))
    assert code == 1 and "AuthenticationError" in faults["lower_key"]["detail"]


@pytest.mark.root
def test_root_checks_with_the_rights_of_the_relays_user(site):
    code, faults = examine(twin(site, master={"syndic_user": "nobody"}))
    assert code == 1
    for check in ("relay_key", "lower_bus", "lower_key"):
        assert "Permission denied" in faults[check]["detail"]
