"""The inventory and site targets through three tiers: top <- eu <- fra1."""

from dataclasses import dataclass

import pytest

from harness import UPPER, V3006, V3008, Master, Minion, Relay, engine, key_pair
from harness.caller_site import worker
from harness.callers import call, side_by_side, told
from harness.extension import (
    cached_grains,
    placeholders,
    wait_enrolled,
    wait_placeholders,
    wait_sites,
)
from harness.sharing import shared

#: Which masters have the extension.
LAYOUTS = ("none", "top", "top and region")


@dataclass
class Tiers:
    top: Master
    eu: Relay
    fra1: Relay


@shared
def tiers(lab, layout):
    top = Master(lab, "top", V3008, {"order_masters": True} | (engine() if "top" in layout else {}))
    region = Master(lab, "region", V3006, UPPER | (engine() if "region" in layout else {}))
    site = Master(lab, "site", V3006)
    for master, name in ((top, "direct"), (region, "db1"), (site, "web1")):
        worker(Minion(master, name, {"grains": {"role": "app"}}))
    beat = {"heartbeat_interval": 3}
    return Tiers(
        top, Relay(region, top, "eu", beat), Relay(site, region, "relay-7", beat | {"site": "fra1"})
    )


def on_layouts(*layouts):
    return pytest.mark.parametrize("tiers", layouts, indirect=True)


@on_layouts(*LAYOUTS)
def test_a_site_or_a_region_is_targeted_with_or_without_the_extension(tiers):
    if "engines" in tiers.top.config:
        wait_placeholders(tiers.top, "db1", "web1")
    wanted = {
        "G@relay_site:fra1 and G@role:app": {"web1"},
        "G@relay_site:eu and G@role:app": {"web1", "db1"},
        "not G@relay_site:fra1 and G@role:app": {"direct", "db1"},
        "G@role:app and not G@relay_site:eu": {"direct"},
        "G@relay_site:eu and not P@relay_site:fra. and G@role:app": {"db1"},
    }
    verdicts = side_by_side(
        {t: lambda t=t: call("plain", tiers.top, t, "compound") for t in wanted}
    )
    assert told(verdicts) == {t: (0, dict.fromkeys(ids, "worked")) for t, ids in wanted.items()}


@on_layouts("none")
def test_nothing_is_sent_to_a_master_without_the_engine(tiers):
    for relay in (tiers.eu, tiers.fra1):
        relay.settle()
        assert relay.status()["inventory"]["minions"] is None
        assert not relay.uppers[0].bus.find("syndic/*/inventory")
    checks = tiers.eu.cli("doctor").stdout
    assert "salt-pip install" in checks


@on_layouts("top")
def test_a_regions_policy_also_keeps_back_the_grains_of_the_sites_below_it(tiers):
    wait_enrolled(tiers.top, "web1", role="app")
    tiers.eu.reload(jobs_allow=["test.ping"])
    for minion in ("db1", "web1"):
        tiers.eu.wait_for(lambda m=minion: "role" not in cached_grains(tiers.top, m), "no grains")
    assert tiers.top.publish("web1", "test.echo", 1).wait("web1")["retcode"] == 1

    tiers.eu.reload(jobs_allow=["*"])
    for minion in ("db1", "web1"):
        wait_enrolled(tiers.top, minion, role="app")


@on_layouts(*LAYOUTS[1:])
def test_the_top_knows_the_lowest_tier_and_keeps_it_while_it_is_silent(tiers):
    top, region = tiers.top, tiers.eu.lower
    assert wait_enrolled(top, "web1", role="app")["relay_site"] == ["fra1", "eu"]
    assert wait_enrolled(top, "db1", role="app")["relay_site"] == ["eu"]
    sites = wait_sites(top, lambda sites: sites["eu/relay-7"]["state"] == "up")
    assert {path: (one["minions"], one["problems"]) for path, one in sites.items()} == {
        "eu": (1, []),
        "eu/relay-7": (1, []),
    }
    assert top.runner("syndic_relay.find", "web1").json()["path"] == ["eu", "relay-7"]
    assert set(top.runner("syndic_relay.minions", "eu").json()) == {"db1", "web1"}
    graph = top.cli("salt-run", "syndic_relay.graph").stdout
    assert graph == "top\n`-- eu: up, 1 minion\n    `-- fra1 (relay-7): up, 1 minion\n"
    assert '"eu" -> "eu/relay-7";' in top.cli("salt-run", "syndic_relay.graph", "dot").stdout

    tiers.fra1.lower.accept("web2", key_pair("web2"))
    wait_placeholders(top, "db1", "web1", "web2")
    (tiers.fra1.lower.pki_dir / "minions/web2").unlink()
    tiers.fra1.lower.bus.fire("salt/key")
    wait_placeholders(top, "db1", "web1")

    # The relay between keeps nothing of the site below, so its restart must not lose that.
    since = top.bus.mark()
    tiers.fra1.kill()
    tiers.eu.restart()
    top.bus.wait("syndic/relay-7/down", since=since)
    tiers.eu.wait_for(lambda: tiers.eu.status()["uppers"][0]["has_extension"], "an ask")
    verdict = call("plain", top, "role:app", "grain")
    assert (verdict.code, verdict.results) == (
        1,
        {"direct": "worked", "db1": "worked", "web1": "silent"},
    )
    assert len(top.bus.find("syndic/relay-7/down", since=since)) == 1

    # What another key signs in that relay's name stops at the relay between.
    region.bus.fire("syndic/relay-7/inventory", {"body": "gA==", "signature": "AA=="})
    tiers.eu.wait_log("it is not signed with the key that is accepted for relay-7")

    (region.pki_dir / "minions/relay-7").unlink()
    region.bus.fire("salt/key")
    wait_sites(top, lambda sites: list(sites) == ["eu"])
    assert (placeholders(top), cached_grains(top, "web1")) == ({"db1"}, {})
    region.accept("relay-7", tiers.fra1.key)
