"""Keys, fingerprints and signatures between the relay and a real upper master."""

import socket
import time

import pytest
from cryptography.hazmat.primitives.serialization import load_pem_public_key
from signing_in import Masters, checks, wait_state

from harness import UPPER, V3006, V3008, V3008_4, Master, Minion, key_pair, pack
from harness.sharing import shared

SHA224 = {"encryption_algorithm": "OAEP-SHA224", "signing_algorithm": "PKCS1v15-SHA224"}
TTL = 8
#: The handshake without which ZeroMQ closes a connection.
ZMTP_SUBSCRIBER = (
    b"\xff\0\0\0\0\0\0\0\0\x7f\x03\x00NULL".ljust(64, b"\0")
    + b"\x04\x19\x05READY\x0bSocket-Type\0\0\0\x03SUB"
)


@shared
def plain(lab):
    """A 3006 upper master. The minion below signs its returns, as its master demands."""
    strict = {
        "require_minion_sign_messages": True,
        "drop_messages_signature_fail": True,
        # A 3006.30 master has no default for this, and fails on each signed return without it.
        "signing_algorithm": "PKCS1v15-SHA1",
    }
    masters = Masters(Master(lab, "upper", V3006, UPPER), Master(lab, "lower", V3006, strict))
    Minion(masters.lower, "behind", {"minion_sign_messages": True})
    return masters


@shared
def hardened(lab):
    """A 3008 upper master with a 4096-bit key that it signs, SHA-224, a ttl and zmq_filtering."""
    config = {
        "master_sign_pubkey": True,
        "publish_signing_algorithm": "PKCS1v15-SHA224",
        "request_server_ttl": TTL,
        "zmq_filtering": True,
    }
    upper = Master(lab, "upper", V3008, UPPER | SHA224 | config, start=False)
    key_pair("big master", 4096).write(upper.pki_dir, "master")
    key_pair("signer").write(upper.pki_dir, "master_sign")
    upper.start()
    masters = Masters(upper, Master(lab, "lower"))
    Minion(masters.lower, "behind")
    return masters


def test_a_new_key_waits_for_the_command_that_the_log_names(plain):
    relay = plain.relay("newcomer", {"keysize": 4096}, accepted=False, start=False)
    for half in ("minion.pem", "minion.pub"):
        (relay.pki_dir / half).unlink()
    relay.start()
    detail = wait_state(relay, "pending", "`salt-key -a newcomer`")["detail"]
    relay.wait_log("`salt-key -a newcomer`")
    printed = plain.upper.cli("salt-key", "--out=json", "-f", "newcomer").json()
    assert printed["minions_pre"]["newcomer"] in detail
    assert "salt-key -a newcomer" in checks(relay, "failure")["key_acceptance"]["detail"]

    plain.upper.cli("salt-key", "-y", "-a", "newcomer")
    plain.prove()
    assert load_pem_public_key((relay.pki_dir / "minion.pub").read_bytes()).key_size == 4096
    assert (relay.pki_dir / "syndic_master.pub").read_bytes() == plain.upper.key.public


def test_a_rejected_key_exits_77_unless_rejected_retry_is_set(plain):
    relay = plain.relay("outcast", accepted=False, start=False)
    rejected = plain.upper.pki_dir / "minions_rejected/outcast"
    rejected.write_bytes(relay.key.public)
    relay.start()
    assert relay.wait_exit() == 77
    assert "salt-key -d outcast" in relay.log()

    relay.files["minion"]["rejected_retry"] = True
    relay.start()
    wait_state(relay, "rejected", "salt-key -d outcast")
    rejected.rename(plain.upper.pki_dir / "minions/outcast")
    plain.prove()


def test_a_full_master_is_waited_for(plain):
    upper, address = plain.upper, plain.upper.lab.network.address()
    upper.config["max_minions"] = 1
    upper.restart()
    upper.wait_ready()
    # The master counts the minions whose cached address is connected to its publish port.
    for name in ("one", "two"):
        (upper.cachedir / "minions" / name).mkdir(parents=True)
        grains = pack({"grains": {"ipv4": [address]}})
        (upper.cachedir / "minions" / name / "data.p").write_bytes(grains)
    publisher = upper.address, upper.publish_port
    with socket.create_connection(publisher, source_address=(address, 0)) as connection:
        connection.sendall(ZMTP_SUBSCRIBER)
        wait_state(plain.relay("latecomer"), "rejected", "max_minions")
    plain.prove()


def check_finger(masters):
    finger = masters.printed_finger()
    relay = masters.relay("fingered", {"syndic_finger": finger[::-1]})
    assert relay.wait_exit() == 42
    assert finger in relay.log()
    assert not (relay.pki_dir / "syndic_master.pub").exists()
    assert finger in checks(relay, "failure")["fingerprint"]["detail"]
    relay.files["minion"]["syndic_finger"] = finger
    relay.start()
    masters.prove()


def test_syndic_finger_as_3006_prints_it(plain):
    check_finger(plain)


def test_syndic_finger_as_3008_prints_it(hardened):
    check_finger(hardened)


@pytest.mark.long
def test_syndic_finger_as_3008_4_prints_it(lab):
    masters = Masters(Master(lab, "upper", V3008_4, UPPER), Master(lab, "lower"))
    Minion(masters.lower, "behind")
    check_finger(masters)


def test_a_changed_master_key_is_refused_with_both_fingerprints(plain):
    relay = plain.relay("pinned", start=False)
    pin = relay.pki_dir / "syndic_master.pub"
    pin.write_bytes(relay.key.public)
    relay.start()
    link = wait_state(relay, "rejected", "has changed")
    printed = plain.upper.cli("salt-key", "--out=json", "-F").json()
    assert printed["local"]["master.pub"] in link["detail"]
    assert printed["minions"]["pinned"] in link["detail"]
    assert (link["connects"], pin.read_bytes()) == (0, relay.key.public)
    pin.write_bytes(plain.upper.key.public)
    plain.prove()


def test_publish_port_4505_means_the_port_that_the_master_reports(plain):
    plain.relay("asking", {"publish_port": 4505})
    plain.prove()


@pytest.mark.parametrize(
    "settings",
    [{"encryption_algorithm": "X25519-HKDF-SHA256"}, {"signing_algorithm": "PSS-SHA256"}],
    ids=lambda settings: next(iter(settings)),
)
def test_an_algorithm_that_an_older_master_lacks_is_named(plain, settings):
    [(setting, value)] = settings.items()
    detail = wait_state(plain.relay("early", settings), "rejected", "older than 3008.7")["detail"]
    assert detail.startswith(f"the relay has {setting}: {value}; the master is"), detail
    assert "UnsupportedAlgorithm" not in plain.upper.log(), "it has stopped a worker"


def test_a_signed_return_arrives_with_its_signature_set_aside(plain):
    plain.relay("carrier")
    plain.prove()
    job = plain.upper.publish("behind")
    answer = job.wait("behind")
    assert "sig" in job.at(plain.lower).wait("behind")
    assert "sig" not in answer and answer["_relay"]["sig"]
    assert job.result("behind")["return"] is True


def test_a_master_that_does_not_sign_its_key_is_refused_on_request(plain):
    relay = plain.relay("wary", {"verify_master_pubkey_sign": True})
    wait_state(relay, "rejected", "set master_sign_pubkey")


def test_a_signed_master_key_replaces_the_pin_with_sha224_and_4096_bits(hardened):
    options = {"verify_master_pubkey_sign": True, "sign_pub_messages": True, "zmq_filtering": True}
    relay = hardened.relay("strict", options, start=False)
    pin, signer = relay.pki_dir / "syndic_master.pub", relay.pki_dir / "master_sign.pub"
    for file in (pin, signer):
        file.write_bytes(relay.key.public)
    relay.start()
    wait_state(relay, "rejected", f"is not by {signer}")
    assert pin.read_bytes() == relay.key.public

    (relay.pki_dir / "draft").write_bytes(key_pair("signer").public)
    (relay.pki_dir / "draft").rename(signer)
    hardened.prove()
    assert pin.read_bytes() == key_pair("big master", 4096).public


def test_a_request_that_outlives_request_server_ttl_is_sent_again_and_arrives_once(hardened):
    upper, relay = hardened.upper, hardened.relay("punctual")
    hardened.prove()
    relay.settle()
    relay.wait_for(lambda: not relay.status()["uppers"][0]["events"]["queued"], "an idle link")
    upper.freeze()
    hardened.lower.bus.fire("ttl/late")
    relay.wait_for(lambda: relay.status()["uppers"][0]["requests_in_flight"], "a request")
    time.sleep(TTL + 2)  # The request's age is the fault under test.
    upper.thaw()
    upper.wait_log("expired ttl")
    relay.settle()
    assert len(upper.bus.find("ttl/late")) == 1


@pytest.mark.long
def test_a_master_with_auth_mode_2_is_served(plain):
    plain.upper.config["auth_mode"] = 2
    plain.upper.restart()
    relay = plain.relay("second")
    plain.prove()
    relay.reconfigure()
