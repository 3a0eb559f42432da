"""The relay's id may also be that of a minion on its host or, by mistake, of another relay."""

import functools

from harness import V3006, V3008, HostMinion, Master, Minion, Relay, key_pair
from harness.caller_site import worker
from harness.callers import WORK_STATE, call, calls, side_by_side, told
from harness.sharing import on_caller_sites


@on_caller_sites((V3006, "above"), (V3008, "above"))
def test_a_late_failure_of_the_minion_with_the_relays_id_is_shown(caller_site):
    assert_host_minion_is_awaited(caller_site)


@on_caller_sites((V3006, "absent"), (V3008, "absent"))
def test_so_is_one_of_a_minion_that_keeps_a_copy_of_the_key_elsewhere(caller_site):
    minion = worker(Minion(caller_site.upper, "relay"))
    caller_site.lab.prove()
    try:
        assert_host_minion_is_awaited(caller_site)
    finally:
        minion.remove()
        caller_site.upper.accept("relay", caller_site.relay.key)
        caller_site.upper.runner("cache.clear_grains", "relay")
        caller_site.upper.cli("salt-run", "cache.flush", "minions/relay")


def assert_host_minion_is_awaited(site):
    targets = {
        "grain": "id:*e[hl]*",
        "glob": "*e[hl]*",
        "pcre": "relay|behind",
        "list": ["relay", "behind"],
        "compound": "G@kernel:Linux and not direct",
    }
    jobs = {
        (kind, seconds): functools.partial(
            call, "plain", site.api, target, kind, {"relay": (30, 3), "behind": (seconds, 0)}
        )
        for kind, target in targets.items()
        for seconds in ((8, 0) if kind in ("grain", "glob") else (8,))
    }
    failure = (1, {"relay": "broke", "behind": "worked"})
    assert told(side_by_side(jobs)) == dict.fromkeys(jobs, failure)


@on_caller_sites((V3008, "above"), (V3008, "below"))
def test_a_long_job_is_awaited_after_the_minion_with_the_relays_id_has_returned(caller_site):
    jobs = calls(("plain", "LocalClient"), caller_site.api, "*", "glob", {"behind": (35, 0)})
    everyone = dict.fromkeys(("direct", "behind", "relay"), "worked")
    assert told(side_by_side(jobs)) == dict.fromkeys(jobs, (0, everyone))


def test_a_relay_with_an_id_of_its_own_is_not_taken_for_the_minion_beside_it(lab):
    top, lower = Master(lab, "top", V3008, {"order_masters": True}), Master(lab, "lower")
    relay = Relay(lower, top, "host", {"id": "site"}, start=False)
    worker(HostMinion(relay, top))
    worker(Minion(lower, "web"))
    for master in (top, lower):
        master.write_file("work.sls", WORK_STATE)
    relay.start()
    top.bus.wait("salt/auth", lambda data: (data["id"], data["act"]) == ("site", "pend"))
    assert top.cli("salt-key", "-y", "-a", "site").returncode == 0
    lab.prove()

    verdict = call("salt.state", top, "*", "glob", {"web": (25, 0)})
    assert (verdict.code, verdict.results) == (0, {"host": "worked", "web": "worked"})
    assert (top.pki_dir / "minions/host").read_bytes() == key_pair("host").public
    checks = relay.cli("doctor", "--json").json()["checks"]
    assert [check["check"] for check in checks if check["status"] != "ok"] == ["extension"]


def warnings_of_id(relay):
    checks = relay.cli("doctor", "--json").json()["checks"]
    found = [check for check in checks if (check["check"], check["status"]) == ("id", "warning")]
    assert all("`id` under syndic_relay" in check["cure"] for check in found)
    return "\n".join(check["detail"] for check in found)


@on_caller_sites((V3008, "above"), (V3008, "below"))
def test_doctor_names_a_minion_with_the_relays_id(caller_site):
    master = "an upper" if caller_site.host_minion.master is caller_site.upper else "the lower"
    assert f"a minion of {master} master also has the id" in warnings_of_id(caller_site.relay)


@on_caller_sites((V3008, "absent"))
def test_another_relay_with_the_same_id_spoils_no_job_and_doctor_names_it(caller_site):
    site = caller_site
    site.relay.restart()
    assert warnings_of_id(site.relay) == ""
    other = Master(site.lab, "other")
    worker(Minion(other, "far"))
    Relay(other, site.upper)
    site.lab.prove()

    verdict = call("plain", site.api, "far", "glob", {"far": (25, 0)})
    assert (verdict.code, verdict.results) == (0, {"far": "worked"})
    assert "another relay seems to have the id relay" in warnings_of_id(site.relay)
