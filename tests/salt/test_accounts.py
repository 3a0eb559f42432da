"""The relay under an account other than root."""

import pwd
import shutil
from pathlib import Path

import pytest

from harness import EAUTH, UPPER, V3006, V3008, Master, Minion, Relay, login

pytestmark = pytest.mark.root

PING_WEB = {"external_auth": {"sharedsecret": {"webops": [{"web*": ["test.ping"]}]}}}


def build(lab, release, lower_config, lower_user):
    upper = Master(lab, "upper", release, UPPER | EAUTH | PING_WEB)
    lower = Master(lab, "lower", release, lower_config, user=lower_user)
    Minion(lower, "web1")
    Minion(lower, "db1")
    if not lower_user:
        lower.open_to_all_users()
    relay = Relay(lower, upper, user="salt", start=False)
    relay.args += [] if lower_user else ["-u", "salt"]
    relay.start()
    lab.prove()
    assert Path(f"/proc/{relay.pid}").stat().st_uid == pwd.getpwnam("salt").pw_uid
    return upper, lower, relay


def assert_refused(relay, job):
    """Returns the reason."""
    refusal = job.master.bus.wait("syndic/relay/refused", lambda data: data["jid"] == job.jid)
    relay.settle()
    assert not job.at(relay.lower).published()
    return refusal.data["message"]


@pytest.mark.parametrize("release", [V3006, V3008])
def test_it_runs_as_salt_beside_a_master_that_does_and_limits_hold(lab, release):
    upper, _, relay = build(lab, release, {}, "salt")

    assert upper.publish("db1").wait("db1")["user"] == "root"
    assert upper.publish("web1", **login("webops")).wait("web1")["user"] == "webops"
    assert_refused(relay, upper.publish("db1", **login("webops")))


@pytest.mark.parametrize("starts_as", ["root", "salt"])
def test_as_salt_it_keeps_a_bookmark_with_nothing_configured(lab, starts_as):
    upper, lower = Master(lab, "upper", V3006, UPPER), Master(lab, "lower", user="salt")
    Minion(lower, "web1")
    relay = Relay(lower, upper, start=False)
    # As on a host, where only root can make a folder in /var/lib.
    relay.root.joinpath("var/lib").mkdir(parents=True)
    for path in (relay.pki_dir, *relay.pki_dir.iterdir()):
        shutil.chown(path, "salt")
    relay.user, relay.args = None, [*relay.args, "--log-file", "/dev/null"]
    if starts_as == "salt":
        command = relay.command()
        relay.command = lambda: [
            "setpriv",
            "--reuid=salt",
            "--regid=salt",
            "--clear-groups",
            *command,
        ]
    relay.start()
    lab.prove()

    relay.stop()
    job = lower.publish("web1")
    job.result("web1")
    relay.start()

    assert job.at(upper).wait("web1")["_relay"]["rebuilt"] is True
    folder = relay.state_dir if starts_as == "root" else relay.pki_dir / "syndic-relay/relay"
    assert (folder / "bookmark.v1").owner() == "salt"


def test_only_root_and_the_relays_user_can_ask_on_its_socket(lab):
    upper, lower = Master(lab, "upper", V3006, UPPER), Master(lab, "lower", user="salt")
    relay = Relay(lower, upper, start=False)
    del relay.settings["admin_listen"]
    relay.start()
    lab.prove()

    def health(user):
        return lab.processes.run([relay.binary, "health", "-c", relay.config_dir], user=user)

    assert [health(user).returncode for user in ("root", "salt")] == [0, 0]
    assert "Permission denied" in health("nobody").stderr
    # The socket keeps others out by itself, whatever the operator does to its folders.
    for folder in (relay.state_dir, *relay.state_dir.parents[:3]):
        folder.chmod(0o755)
    refused = health("nobody")
    assert refused.returncode == 1 and "run this as root or as the relay's user" in refused.stderr


def test_without_the_master_users_key_a_limited_users_job_is_refused(lab):
    """The relay has a key of its own, under which the lower master would ignore the limits."""
    upper, lower, relay = build(lab, V3006, {"publisher_acl": {"salt": [".*"]}}, None)

    for target in ("web1", "db1"):
        reason = assert_refused(relay, upper.publish(target, **login("webops")))
        assert str(lower.cachedir / ".root_key") in reason
