"""Each algorithm of Salt 3008.7, between the relay and a real upper master."""

import json

import pytest
from signing_in import Masters, checks, wait_state

from harness import UPPER, V3008, Master, Minion, Relay, Syndic, engine, key_pair, salt_program
from harness.extension import wait_enrolled
from harness.keys import CNSA, GCM
from harness.sharing import shared

X25519 = {"encryption_algorithm": "X25519-HKDF-SHA256"}
DEFAULTS = {
    "encryption_algorithm": "OAEP-SHA1",
    "signing_algorithm": "PKCS1v15-SHA1",
    "key_type": "rsa",
    "symmetric_algorithm": "aes-192-cbc-hmac-sha256",
}


def suite(encryption, signing, publishing=None, key_type="rsa", **more):
    settings = {"encryption_algorithm": encryption, "signing_algorithm": signing}
    return (
        settings | {"publish_signing_algorithm": publishing or signing, "key_type": key_type} | more
    )


IN_CI = {
    "sha256-jobs": {"publish_signing_algorithm": "PKCS1v15-SHA256"},
    "x25519-gcm": X25519 | GCM,
}
#: With `IN_CI`, `CNSA` and the defaults, they have each value of each setting.
OTHERS = [
    suite("OAEP-SHA224", "PKCS1v15-SHA224", "PSS-SHA512"),
    suite("OAEP-SHA256", "PKCS1v15-SHA256", "PSS-SHA384", transport="tcp", **GCM),
    suite("OAEP-SHA384", "PKCS1v15-SHA384", "PSS-SHA256"),
    suite("OAEP-SHA512", "PKCS1v15-SHA512", "PKCS1v15-SHA384", transport="ws"),
    suite("X25519-MLKEM768-HKDF-SHA256", "PSS-SHA256", "PKCS1v15-SHA512"),
    suite("MLKEM768-HKDF-SHA256", "PSS-SHA384", "PKCS1v15-SHA224", transport="tcp"),
    suite("MLKEM1024-HKDF-SHA384", "PSS-SHA512", "PKCS1v15-SHA1"),
    suite("X25519-HKDF-SHA256", "Ed25519-NONE", key_type="ed25519", transport="tcp"),
    suite("MLKEM768-HKDF-SHA256", "MLDSA44-NONE", key_type="mldsa44"),
    suite("X25519-MLKEM768-HKDF-SHA256", "MLDSA65-NONE", key_type="mldsa65", **GCM),
    CNSA | {"transport": "tcp"},
    CNSA | {"transport": "ws"},
]
OTHER_CASES = [pytest.param(s, id="+".join(s.values()), marks=pytest.mark.long) for s in OTHERS]


def build(lab, settings):
    """An upper master with the extension and a direct minion, and a lower one with its defaults."""
    # Over ws the pools of 3008 mix up the replies to their clients.
    pools = {"worker_pools_enabled": settings.get("transport") != "ws"}
    # A master rotates its key at the next round of its maintenance.
    upper = Master(lab, "upper", V3008, UPPER | engine() | pools | {"loop_interval": 1} | settings)
    masters = Masters(upper, Master(lab, "lower"))
    Minion(masters.lower, "behind")
    # A minion must be told that its master signs its key. The master makes the signing key.
    direct = Minion(upper, "direct", start=False)
    if settings.get("master_sign_pubkey"):
        direct.config["verify_master_pubkey_sign"] = True
        trust_signer(upper, direct.root / "pki")
    direct.start()
    return masters


@shared
def cnsa(lab):
    return build(lab, CNSA | {"master_sign_pubkey": True})


def trust_signer(upper, pki_dir):
    upper.wait_ready()
    (pki_dir / "master_sign.pub").write_bytes((upper.pki_dir / "master_sign.pub").read_bytes())


def assert_both_fail_alike(masters):
    masters.upper.lab.prove()
    job = masters.upper.publish(["direct", "behind"], "cmd.run", "echo no; exit 3")
    for minion in ("direct", "behind"):
        assert [job.wait(minion)[key] for key in ("return", "retcode")] == ["no", 3]


def rotate(masters, relay):
    """Deleting any key makes the master replace the one that its minions share."""
    since = len(relay.log())
    masters.upper.accept("retired", key_pair("retired"))
    assert masters.upper.cli("salt-key", "-y", "-d", "retired").returncode == 0

    def has_new_keys():
        masters.upper.publish("behind").wait("behind")
        return "has rotated its keys" in relay.log()[since:]

    relay.wait_for(has_new_keys, "a rotation")


def check_all_of_the_link(masters, relay):
    assert_both_fail_alike(masters)
    wait_enrolled(masters.upper, "behind")
    assert checks(relay, "failure") == {}
    rotate(masters, relay)
    assert_both_fail_alike(masters)
    assert relay.losses() == 0 and "Refused a publication" not in relay.log()


def test_the_cases_have_each_value_that_salt_takes(lab):
    lists = {
        "encryption_algorithm": "ENCRYPTION_ALGORITHMS",
        "signing_algorithm": "SIGNING_ALGORITHMS",
        "publish_signing_algorithm": "SIGNING_ALGORITHMS",
        "key_type": "KEY_TYPES",
        "symmetric_algorithm": "SYMMETRIC_ALGORITHMS",
    }
    script = "import json, salt.crypt; print(json.dumps(vars(salt.crypt), default=lambda _: 0))"
    salt = json.loads(lab.processes.run([salt_program(V3008, "python"), "-Ic", script]).stdout)
    cases = [DEFAULTS, CNSA, *IN_CI.values(), *OTHERS]
    for setting, name in lists.items():
        assert {case[setting] for case in cases if setting in case} == set(salt[f"VALID_{name}"])


@pytest.mark.parametrize(
    "settings", [*(pytest.param(s, id=name) for name, s in IN_CI.items()), *OTHER_CASES]
)
def test_jobs_returns_enrolment_and_rotation_work(lab, settings):
    masters = build(lab, settings)
    check_all_of_the_link(masters, masters.relay("relay"))


def test_cnsa_works_with_a_signed_master_key_and_a_fingerprint_without_colons(cnsa):
    finger = cnsa.printed_finger().replace(":", "").upper()
    settings = {"verify_master_pubkey_sign": True, "syndic_finger": finger}
    relay = cnsa.relay("relay", settings, start=False)
    signer, pin = relay.pki_dir / "master_sign.pub", relay.pki_dir / "syndic_master.pub"
    signer.write_bytes(relay.key.public)
    relay.start()
    wait_state(relay, "rejected", f"is not by {signer}")
    relay.stop()
    trust_signer(cnsa.upper, relay.pki_dir)
    relay.start()
    check_all_of_the_link(cnsa, relay)
    assert pin.read_bytes() == cnsa.upper.key.public


def test_a_new_fingerprint_replaces_the_pin_of_the_masters_old_key(cnsa):
    relay = cnsa.relay("mover", start=False)
    pin = relay.pki_dir / "syndic_master.pub"
    pin.write_bytes(key_pair("old master").public)
    relay.start()
    wait_state(relay, "rejected", "has changed")
    relay.reconfigure(minion={"syndic_finger": cnsa.printed_finger()})
    assert pin.read_bytes() == cnsa.upper.key.public


ED25519 = X25519 | {"key_type": "ed25519", "signing_algorithm": "Ed25519-NONE"}


@pytest.mark.parametrize(
    "wrong",
    [X25519, ED25519, {"symmetric_algorithm": DEFAULTS["symmetric_algorithm"]}, DEFAULTS],
    ids=["exchange", "key", "cipher", "defaults"],
)
def test_a_disagreement_names_the_settings_and_the_masters_values(cnsa, wrong):
    relay = cnsa.relay("other", wrong)
    detail = wait_state(relay, "rejected", "set the same in the minion file")["detail"]
    # The cipher shows only in a sign-in that is accepted.
    named = set(wrong) - ({"symmetric_algorithm"} if len(wrong) > 1 else set())
    assert detail.count("the master has") == len(named), detail
    for name in named:
        assert f"the master has {name}: {CNSA[name]}, and the relay has {wrong[name]};" in detail
    relay.wait_log(detail)
    assert checks(relay, "failure")["key_acceptance"]["detail"] == detail
    assert relay.status()["uppers"][0]["connects"] == 0
    assert not (relay.pki_dir / "syndic_master.pub").exists()
    assert not list(cnsa.upper.pki_dir.glob("minions_*/*")), "the inquiry has left a key"


@pytest.mark.parametrize("key_type", ["ed25519", "mldsa44", "mldsa65", "mldsa87"])
@pytest.mark.long
def test_the_relay_and_salt_syndic_use_each_others_keys_and_pins(lab, key_type):
    signing = "Ed25519-NONE" if key_type == "ed25519" else f"{key_type.upper()}-NONE"
    settings = CNSA | suite(CNSA["encryption_algorithm"], signing, key_type=key_type)
    tcp = {"transport": "tcp"}
    upper = Master(lab, "upper", V3008, UPPER | settings | tcp | {"auto_accept": True})
    masters = Masters(upper, Master(lab, "lower", V3008, tcp))
    Minion(masters.lower, "behind")
    for name, kinds in {"ours": (Relay, Syndic), "theirs": (Syndic, Relay)}.items():
        pki_dir = lab.folder(name)
        for kind in kinds:
            minion = {"pki_dir": str(pki_dir), "root_dir": str(lab.root)}
            link = kind(masters.lower, upper, name, minion=minion, accepted=False)
            masters.prove()
            link.remove()
        accepted = (upper.pki_dir / "minions" / name).read_text().strip()
        assert (pki_dir / "minion.pub").read_text().strip() == accepted


def test_salt_signs_in_with_a_key_that_the_relay_has_made(cnsa):
    relay = cnsa.relay("maker", accepted=False, start=False)
    for half in ("minion.pem", "minion.pub"):
        (relay.pki_dir / half).unlink()
    relay.start()
    detail = wait_state(relay, "pending", "`salt-key -a maker`")["detail"]
    printed = cnsa.upper.cli("salt-key", "--out=json", "-f", "maker").json()
    assert printed["minions_pre"]["maker"] in detail
    relay.stop()

    own = {"root_dir": str(relay.root), "pki_dir": str(relay.pki_dir)}
    minion = Minion(cnsa.upper, "maker", own | {"verify_master_pubkey_sign": True}, start=False)
    (cnsa.upper.pki_dir / "minions_pre/maker").rename(cnsa.upper.pki_dir / "minions/maker")
    trust_signer(cnsa.upper, relay.pki_dir)
    assert minion.call("test.ping").json() == {"local": True}
