"""What a site, or a minion that poses as one, can and cannot make the engine do."""

import base64
import json
from dataclasses import dataclass

import pytest
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding

from harness import (
    UPPER,
    V3006,
    V3008,
    Master,
    Minion,
    Relay,
    engine,
    key_pair,
    pack,
    unpack,
    wait_until,
)
from harness.extension import (
    cached_grains,
    placeholders,
    wait_enrolled,
    wait_placeholders,
    wait_sites,
)
from harness.paper import PaperMaster
from harness.sharing import shared

SITES = [
    {"fenced": {"minions": ["web-*"], "max_minions": 3, "max_bytes": "2KiB"}},
    "site-*",
]
on_tops = pytest.mark.parametrize("shared_top", [V3006, V3008], indirect=True)


@dataclass
class Top:
    master: Master
    direct: Minion

    def site(self, name, minions, settings=None, master=None):
        """A relay beside a master that has these minions, each with its grains."""
        lower = PaperMaster(self.master.lab, f"{name}-m", master)
        for minion, grains in minions.items():
            lower.add(minion, grains)
        return Relay(lower, self.master, name, settings)

    def problems(self, site, count):
        sites = wait_sites(self.master, lambda sites: len(sites[site]["problems"]) == count)
        return sites[site]["problems"]

    def key(self, minion, folder="minions"):
        return (self.master.pki_dir / folder / minion).read_bytes()


@shared
def shared_top(lab, release):
    master = Master(lab, "top", release, UPPER | engine(sites=SITES))
    return Top(master, Minion(master, "direct", {"grains": {"role": "db"}}))


@pytest.fixture
def top(shared_top):
    """With no site left from an earlier test."""
    for name in shared_top.master.runner("syndic_relay.sites").json():
        shared_top.master.runner("syndic_relay.forget", name)
    assert placeholders(shared_top.master) == set()
    return shared_top


@on_tops
def test_nobody_signs_in_under_an_enrolled_name_until_it_has_left_the_site(top):
    master, relay = top.master, top.site("site-a", {"web1": {"at": "site"}})
    wait_enrolled(master, "web1", at="site")
    placeholder, since = top.key("web1"), master.bus.mark()

    web1 = Minion(master, "web1", {"grains": {"at": "top"}}, start=False)
    (master.pki_dir / "minions/web1").write_bytes(placeholder)
    web1.start()
    master.bus.wait(
        "salt/auth", lambda data: (data["id"], data["act"]) == ("web1", "denied"), since
    )
    web1.kill()
    # Anyone can show a master the text that it has on file.
    load = {"cmd": "_auth", "id": "web1", "pub": placeholder.decode().strip(), "nonce": "n"}
    answer = master.python(
        "-c", SIGN_IN, f"tcp://{master.address}:{master.ret_port}", json.dumps(load)
    )
    assert answer.json() == {"ret": False, "nonce": "n"}
    assert top.key("web1") == placeholder

    relay.lower.delete("web1")
    relay.lower.announce_change()
    wait_placeholders(master)
    master.accept("web1", web1.key)
    web1.start()
    master.lab.prove()
    assert cached_grains(master, "web1")["at"] == "top"


SIGN_IN = """
import json, sys, msgpack, zmq
socket = zmq.Context().socket(zmq.REQ)
socket.connect(sys.argv[1])
socket.send(msgpack.packb({"enc": "clear", "version": 3, "load": json.loads(sys.argv[2])}))
print(json.dumps(msgpack.unpackb(msgpack.unpackb(socket.recv(), raw=True)[b"load"])))
"""


@on_tops
def test_a_site_takes_nothing_that_is_anothers(top):
    master = top.master
    for folder in ("minions_pre", "minions_rejected"):
        (master.pki_dir / folder / folder).write_bytes(key_pair(folder).public)
    first = top.site("site-a", {"web1": {"at": "a"}, "web2": {"at": "a"}})
    wait_placeholders(master, "web1", "web2")
    names = ["direct", "minions_pre", "minions_rejected", "site-a", "web1"]
    before = top.key("direct"), cached_grains(master, "direct"), top.key("site-a"), top.key("web1")
    second = top.site("site-b", {name: {"at": "b"} for name in [*names, "own"]})

    problems = top.problems("site-b", len(names))
    assert [problem.split()[0] for problem in problems] == names
    assert problems[-1] == "web1 is not enrolled: site-a has enrolled it first"
    master.wait_log("site-b may not enrol direct: this master has a real key of that name")
    found = master.runner("syndic_relay.find", "web1").json()
    assert (found["site"], list(found["refused"])) == ("site-a", ["site-b"])
    assert placeholders(master) == {"web1", "web2", "own"}

    # Nor does it delete them as it lets them go, or as it is forgotten.
    for name in names[:-1]:
        second.lower.delete(name)
    second.lower.announce_change()
    top.problems("site-b", 1)
    assert (
        top.key("direct"),
        cached_grains(master, "direct"),
        top.key("site-a"),
        top.key("web1"),
    ) == before
    assert top.key("minions_pre", "minions_pre") == key_pair("minions_pre").public
    assert cached_grains(master, "web1")["at"] == "a"

    # A minion moves to the other site, and one is given a real key while its site still has it.
    first.lower.delete("web1")
    first.lower.announce_change()
    wait_enrolled(master, "web1", at="b", relay_site=["site-b"])
    master.accept("web2", key_pair("web2"))
    first.kill()
    master.runner("syndic_relay.forget", "site-a")
    assert top.key("web2") == key_pair("web2").public
    assert placeholders(master) == {"web1", "own"}
    (master.pki_dir / "minions/web2").unlink()


@on_tops
def test_a_relay_joins_a_site_only_with_the_key_of_one_of_its_minions(top):
    first = top.site("site-a", {}, {"site": "fra1"})
    first.lower.add("web1", {"at": "a"}, key="web1")
    first.lower.announce_change()
    wait_enrolled(top.master, "web1", at="a")
    second = top.site("site-b", {"web1": {"at": "b"}}, {"site": "fra1"})
    (problem,) = top.problems("site-b", 1)
    assert problem.endswith("the two masters are not known to have the same key for it")
    assert top.master.runner("syndic_relay.sites").json()["site-a"]["partners"] == []
    assert cached_grains(top.master, "web1")["at"] == "a"

    second.lower.add("web1", key="web1\r\n")
    second.lower.announce_change()
    sites = wait_sites(top.master, lambda sites: sites["site-b"]["partners"] == ["site-a"])
    assert sites["site-b"]["problems"] == []

    # The minion stays for as long as one master has it.
    first.lower.delete("web1")
    first.lower.announce_change()
    wait_sites(top.master, lambda sites: sites["site-a"]["minions"] == 0)
    assert b'["site-b"]' in top.key("web1")
    second.lower.delete("web1")
    second.lower.announce_change()
    wait_placeholders(top.master)


@on_tops
def test_the_engine_fires_no_tag_for_a_minion_that_the_master_would_refuse(top):
    bus, since = top.master.bus, top.master.bus.mark()
    mark = {"_relay": {"hops": ["x"], "copy": {"by": "x", "site": "x", "age_ms": 0}}}
    refused = [
        "salt/key",
        "salt/run/1/ret",
        "salt/job/1/new",
        "salt/job/1/ret/web1",
        "rotate_aes_key",
    ]
    for tag in (*refused, "app/plain"):
        bus.fire(f"syndic/x/{tag}", mark)
    bus.wait("app/plain", since=since)
    fired = [e.tag for e in bus.find("*", since=since) if e.data.get("_relay") == {"hops": ["x"]}]
    assert fired == ["app/plain"]


def signed(key, relay, page):
    body = pack({"v": 1, "relay": relay, "site": relay, "page": page})
    private = serialization.load_pem_private_key(key.private, None)
    signature = private.sign(
        b"syndic-relay inventory\n" + body, padding.PKCS1v15(), hashes.SHA256()
    )
    parts = {"body": body, "signature": signature}
    return {"nonce": page["nonce"]} | {
        name: base64.b64encode(part).decode() for name, part in parts.items()
    }


def page_of(nonce, *minions):
    return {
        "nonce": nonce,
        "is_first": True,
        "cursor": {"epoch": 1, "version": 1},
        "digest": 1,
        "minions": {name: {"grains": pack({}), "heard": None} for name in minions},
        "removed": [],
        "relays": [],
        "notes": [],
    }


def open_nonce(master, relay):
    """Has the engine ask a relay that will not answer."""
    since = master.bus.mark()
    master.bus.fire(f"syndic/{relay}/doctor")

    def asks(data):
        is_ask = data["fun"] == "syndic_relay.inventory"
        return [ask for ask in data["arg"][0]["asks"] if ask["path"] == [relay]] if is_ask else []

    return asks(master.bus.wait("salt/job/*/new", asks, since).data)[0]["nonce"]


@on_tops
def test_an_inventory_counts_only_if_it_is_the_relays_and_is_fresh(top):
    master, since = top.master, top.master.bus.mark()
    relay = top.site("site-a", {"web1": {}})
    wait_placeholders(master, "web1")
    old = master.bus.wait("syndic/site-a/inventory", since=since).data
    assert "web1" in unpack(base64.b64decode(old["body"]))["page"]["minions"]
    relay.lower.delete("web1")
    relay.lower.add("web2", {})
    relay.lower.announce_change()
    wait_placeholders(master, "web2")
    relay.kill()

    tag, nonce, logged = "syndic/site-a/inventory", open_nonce(master, "site-a"), len(master.log())
    master.accept("site-z", key_pair("site-z"))
    for data in (
        old,
        old | {"nonce": nonce},
        signed(top.direct.key, "site-a", page_of(nonce, "forged")),
        {"nonce": nonce, "body": "?", "signature": 7},
    ):
        # As any minion can.
        master.bus.fire(tag, data)
    master.bus.fire(
        "syndic/site-z/inventory", signed(key_pair("site-z"), "site-a", page_of(nonce, "forged"))
    )
    master.bus.fire(
        "syndic/direct/inventory", signed(top.direct.key, "direct", page_of(nonce, "forged"))
    )
    master.bus.fire("syndic_relay/forgotten", {"path": ["site-a"]})
    for why in (
        "no open ask",
        "not signed with",
        "cannot be read",
        "for another relay",
        "does not allow",
    ):
        master.wait_log(why, logged)
    assert placeholders(master) == {"web2"}

    # The control: with the right key it counts, though not for ids that could leave a folder.
    outside = master.root / "outside"
    bad = [
        "../../../../../outside",
        str(outside),
        "..",
        ".key_cache",
        "a\0b",
        "x" * 300,
        "",
        "a\nb",
    ]
    master.bus.fire(
        tag, signed(relay.key, "site-a", page_of(open_nonce(master, "site-a"), *bad, "web3"))
    )
    wait_placeholders(master, "web3")
    assert all("cannot be a minion's id" in problem for problem in top.problems("site-a", len(bad)))
    assert not list(master.root.rglob("outside*")) and not list(master.pki_dir.rglob(".key_cache"))


@on_tops
def test_a_site_is_held_to_its_globs_and_caps(top):
    master, large = top.master, {"text": "x" * 1500}
    relay = top.site(
        "fenced", {"db-1": {}, "web-1": large, "web-2": large, "web-3": {}, "web-4": {}}
    )
    stranger = top.site("stranger", {"other": {}})
    assert top.problems("fenced", 3) == [
        "db-1 is not enrolled: `minions` does not allow this id",
        "web-4 is not enrolled: max_minions is 3",
        "the grains of 1 minions are left out: over max_bytes",
    ]
    assert placeholders(master) == {"web-1", "web-2", "web-3"}
    assert cached_grains(master, "web-2") == {"relay_site": ["fenced"]}

    relay.lower.delete("web-1")
    relay.lower.announce_change()
    wait_placeholders(master, "web-2", "web-3", "web-4")
    wait_enrolled(master, "web-2", **large)

    assert stranger.status()["inventory"]["minions"] is None
    assert not master.bus.find("syndic/stranger/inventory")
    checks = {
        one: json.loads(one.cli("doctor", "--json").stdout)["checks"] for one in (relay, stranger)
    }
    verdicts = [
        next(c["status"] for c in checks[one] if c["check"] == "extension") for one in checks
    ]
    assert verdicts == ["ok", "warning"]


@on_tops
def test_what_a_site_cannot_or_will_not_send_is_said_and_the_ids_go_anyway(top):
    master, grains = top.master, {"os": "Debian", "secret": 1, "ipv4": ["10.0.0.1"]}
    undecodable = b"\x81\xa1t\xd4\x4e\x00"
    minions = {"good": grains, "damaged": b"\xc1", "odd": undecodable, "new": None}
    top.site("site-a", minions, {"inventory_grains": ["os", "ip*", "t"], "site": "fra1"})
    other = top.site("site-b", {"in-redis": grains}, master={"cache": "redis"})
    wait_placeholders(master, *minions, "in-redis")
    assert wait_enrolled(master, "good") == {
        "os": "Debian",
        "ipv4": ["10.0.0.1"],
        "relay_site": ["fra1"],
    }
    assert wait_enrolled(master, "in-redis") == {"relay_site": ["site-b"]}
    assert [problem[:32] for problem in top.problems("site-a", 2)] == [
        "the grains of damaged and 0 othe",
        "the grains of 1 minions are left",
    ]
    note = "ids are sent without grains: the lower master's cache is redis"
    assert top.problems("site-b", 1)[0].startswith(note)
    assert note in other.log()

    # Keys that cannot be listed are not taken for none.
    (other.lower.pki_dir / "minions").rename(other.lower.pki_dir / "away")
    other.restart()
    assert "the minions cannot be listed" in top.problems("site-b", 2)[0]
    assert "in-redis" in placeholders(master)


@on_tops
def test_what_is_lost_on_the_master_is_made_good(top):
    master = top.master
    gone, stays = (
        top.site("site-a", {"a1": {}, "a2": {}}),
        top.site("site-b", {"b1": {"n": 1}, "b2": {}}),
    )
    wait_placeholders(master, "a1", "a2", "b1", "b2")
    gone.kill()
    master.cli("salt-key", "-y", "-d", "b1")
    wait_enrolled(master, "b1", n=1)

    master.kill()
    stays.lower.delete("b2")
    for record in (master.cachedir / "syndic_relay").rglob("*.p"):
        record.unlink()
    master.start()
    wait_placeholders(master, "a1", "a2", "b1")
    wait_until(
        lambda: master.runner("syndic_relay.minions").json().keys() == {"a1", "a2", "b1"}, "records"
    )
