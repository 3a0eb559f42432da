"""With the extension, an upper master knows of a relayed minion what it knows of a direct one."""

import json
import re
import time
from datetime import datetime

import pytest

from harness import PASSWORD, RELEASES, V3006, V3008, Minion, wait_until
from harness.caller_site import worker
from harness.callers import CALLERS_WITH_EXTENSION, call, calls, objects_in, side_by_side, told
from harness.extension import cached_grains, wait_enrolled, wait_placeholders, wait_sites
from harness.sharing import on_known_sites

BOTH = {"direct": "worked", "behind": "worked"}


def as_user(site, user, *arguments):
    flags = ["-a", "sharedsecret", f"--username={user}", f"--password={PASSWORD}"]
    return site.upper.cli("salt", "--out=json", *flags, *arguments)


@on_known_sites(*RELEASES)
def test_the_top_has_the_grains_and_targets_by_them(caller_site):
    site, upper = caller_site, caller_site.upper
    web = ["-G", "role:web"]
    asks = {
        "grains": lambda: upper.runner("cache.grains", "*"),
        "grains below": lambda: site.lower.runner("cache.grains", "behind"),
        "preview": lambda: upper.salt("--preview-target", *web),
        "subset": lambda: upper.salt("--subset=2", *web, "test.ping"),
        "safe limit": lambda: upper.salt("--batch-safe-limit=2", *web, "test.ping"),
        "manage": lambda: upper.runner("manage.status"),
        "another of manage": lambda: upper.runner("manage.versions"),
    }
    ran = side_by_side(asks)
    assert {
        name: (result.returncode, result.stderr) for name, result in ran.items()
    } == dict.fromkeys(asks, (0, ""))
    below = ran["grains below"].json()["behind"]
    assert ran["grains"].json()["behind"] == below | {"relay_site": ["relay"]}
    assert sorted(ran["preview"].json()) == ["behind", "direct"]
    assert ran["subset"].json() == {"behind": True, "direct": True}
    assert "switching to batch execution" in ran["safe limit"].stdout
    assert {"behind", "direct"} <= {
        key for one in objects_in(ran["safe limit"].stdout) for key in one
    }
    assert ran["manage"].json() == {"up": ["behind", "direct"], "down": []}
    assert set(ran["another of manage"].json()["Up to date"]) == {"behind", "direct"}
    job = {"client": "local_async", "tgt": "role:web", "tgt_type": "grain", "fun": "test.ping"}
    for server in site.api.urls:
        assert sorted(site.api.post(job, server)["minions"]) == ["behind", "direct"]
    assert re.search(r"(?m)^syndic_relay_inventory_minions 1(\.0)?$", site.relay.get("/metrics"))


@on_known_sites(V3006, V3008)
def test_an_acl_by_grain_or_by_site_holds(caller_site):
    site = caller_site
    other = Minion(site.lower, "other")
    wait_enrolled(site.upper, "other", id="other")
    site.lab.prove()
    since = site.lower.bus.mark()
    ran = side_by_side(
        {
            (user, target): lambda u=user, t=target: as_user(site, u, t, "test.echo", u)
            for user in ("webmaster", "sitemaster")
            for target in ("direct", "behind", "other")
        }
    )
    allowed = {key for key, result in ran.items() if "Authoriz" not in repr(result)}
    assert allowed == {
        *[("webmaster", "direct"), ("webmaster", "behind")],
        *[("sitemaster", "behind"), ("sitemaster", "other")],
    }
    assert all(ran[user, target].json() == {target: user} for user, target in allowed)
    assert not site.lower.bus.find("*/ret/other", lambda data: data["return"] == "webmaster", since)
    other.remove()
    wait_placeholders(site.upper, "behind")


@pytest.mark.early
@on_known_sites(V3006, V3008)
def test_a_dead_site_is_told_as_a_dead_direct_minion_is(caller_site):
    site = caller_site

    def verdicts():
        asks = calls(CALLERS_WITH_EXTENSION, site.api, "role:web", "grain")
        asks["manage"] = lambda: site.upper.runner("manage.down")
        ran = side_by_side(asks)
        down = ran.pop("manage").json()
        return told(ran), down

    site.direct.freeze()
    control, down = verdicts()
    assert (control["plain"], down) == ((1, {"behind": "worked", "direct": "silent"}), ["direct"])
    assert control["salt.state"][0] == 1
    site.direct.restart()
    site.lab.prove()

    since = site.upper.bus.mark()
    site.relay.kill()
    relayed, down = verdicts()
    other = {"direct": "behind", "behind": "direct"}
    assert down == ["behind"]
    assert relayed == {
        caller: (code, {other[minion]: shown for minion, shown in results.items()})
        for caller, (code, results) in control.items()
    }

    event = site.upper.bus.wait("syndic/relay/down", since=since).data
    assert (event["site"], event["path"], event["enrolled"]) == ("relay", ["relay"], 1)
    wait_sites(site.upper, lambda sites: sites["relay"]["state"] == "down")
    site.relay.start()
    site.upper.bus.wait("syndic/relay/up", since=since)
    assert len(site.upper.bus.find("syndic/relay/down", since=since)) == 1


@on_known_sites(V3006, V3008)
def test_the_relay_plays_no_tricks_and_callers_print_no_error(caller_site):
    site, since = caller_site, caller_site.upper.bus.mark()
    polls = site.relay.status()["lower"]["filtered"]["own_poll"]
    long = {"behind": (25, 0)}
    verdicts = side_by_side(
        calls(["plain", "salt.state"], site.api, "*", "glob", long)
        | calls(["batch"], site.api, "role:web", "grain", long)
    )
    assert told(verdicts) == dict.fromkeys(verdicts, (0, BOTH))
    # A 3008 orchestration warns of its own unclosed objects.
    assert (verdicts["plain"].stderr, verdicts["batch"].stderr) == ("", "")
    assert "[ERROR" not in verdicts["salt.state"].stderr
    assert site.relay.status()["lower"]["filtered"]["own_poll"] == polls
    assert not site.upper.bus.find("salt/job/*/running/*", since=since)
    lists = site.upper.bus.find("syndic/relay/2*", since=since)
    assert lists and all(event.data["minions"] == ["behind"] for event in lists)


@on_known_sites(V3006, V3008)
def test_changes_show_above_and_pillar_does_not(caller_site):
    site, upper = caller_site, caller_site.upper
    pillar = site.lower.root / "srv/pillar"
    pillar.mkdir(exist_ok=True)
    (pillar / "top.sls").write_text("base: {late: [secret]}")
    (pillar / "secret.sls").write_text("password: swordfish")
    late = worker(Minion(site.lower, "late", {"grains": {"rack": 7}}))
    wait_enrolled(upper, "late", rack=7)
    site.lab.prove()
    assert site.lower.runner("cache.pillar", "late").json() == {"late": {"password": "swordfish"}}
    assert not upper.runner("cache.pillar", "late").json().get("late")

    # The top cannot judge these, and the lower master can.
    verdicts = side_by_side(
        {
            target: lambda t=target: call("plain", upper, t, "compound")
            for target in ("I@password:sw*", "not I@password:sw*")
        }
    )
    assert list(told(verdicts).values()) == [(0, {"late": "worked"}), (0, BOTH)]

    upper.publish("late", "grains.setval", "colour", "red").wait("late")
    wait_enrolled(upper, "late", colour="red")
    stored = b"".join(path.read_bytes() for path in upper.cachedir.rglob("*.p"))
    assert b"colour" in stored and b"swordfish" not in stored

    connects = site.relay.status()["uppers"][0]["connects"]
    since = upper.bus.mark()
    late.remove()
    wait_placeholders(upper, "behind")
    assert cached_grains(upper, "late") == {}
    # After a rotation each minion would have to sign in to read this job.
    assert not (upper.cachedir / ".dfn").exists()
    upper.publish("direct").wait("direct")
    assert not upper.bus.find(
        "salt/auth", lambda data: data["id"] == "direct" and "_relay" not in data, since
    )
    assert site.relay.status()["uppers"][0]["connects"] == connects


@on_known_sites(V3006, V3008)
def test_a_site_can_be_targeted(caller_site):
    verdicts = side_by_side(
        {
            name: lambda target=target: call("plain", caller_site.upper, *target)
            for name, target in {
                "in": ("G@relay_site:relay and G@role:web", "compound"),
                "out": ("not G@relay_site:relay and G@role:web", "compound"),
                "grain": ("relay_site:rel*", "grain"),
            }.items()
        }
    )
    here, elsewhere = (0, {"behind": "worked"}), (0, {"direct": "worked"})
    assert told(verdicts) == {"in": here, "out": elsewhere, "grain": here}


@on_known_sites(*RELEASES)
def test_the_runner_shows_the_site_and_forgets_it(caller_site):
    site, upper, began = caller_site, caller_site.upper, time.time()
    site.ping()
    summary = wait_sites(upper, lambda sites: sites["relay"]["state"] == "up")["relay"]
    assert datetime.fromisoformat(summary.pop("last_heartbeat")).timestamp() > began - 60
    assert summary.pop("backlog") >= 0
    assert summary == {
        "site": "relay",
        "state": "up",
        "partners": [],
        "version": site.relay.status()["version"],
        "minions": 1,
        "losses": summary["losses"],
        "problems": [],
    }

    def is_heard():
        heard = upper.runner("syndic_relay.minions", "relay").json()["behind"]["last_heard"]
        return datetime.fromisoformat(heard).timestamp() >= began - 31

    wait_until(is_heard, "the time at which the minion was heard")
    found = upper.runner("syndic_relay.find", "behind").json()
    assert (found["site"], found["path"], found["state"]) == ("relay", ["relay"], "up")
    unknown = upper.cli("salt-run", "syndic_relay.find", "nobody")
    assert unknown.returncode != 0 and "No site has a minion 'nobody'" in unknown.stdout
    assert upper.cli("salt-run", "syndic_relay.graph").stdout == "upper\n`-- relay: up, 1 minion\n"

    site.relay.kill()
    assert json.loads(upper.runner("syndic_relay.forget", "relay").stdout) == {"relay": 1}
    wait_sites(upper, lambda sites: sites == {})
    wait_placeholders(upper)
    assert cached_grains(upper, "behind") == {} and cached_grains(upper, "direct")
    assert sorted(path.name for path in (upper.pki_dir / "minions").iterdir()) == [
        "direct",
        "relay",
    ]
    site.relay.start()
    wait_enrolled(upper, "behind", role="web")
