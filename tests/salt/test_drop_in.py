"""The relay in salt-syndic's place: the same files, flags and log, and each way to install it."""

import contextlib
import json
import os
import pwd
import re
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import pytest
from installing import cargo_install_git, cargo_install_package, install_deb, unit_setting

from harness import (
    PATIENCE,
    REPOSITORY,
    Master,
    Minion,
    Relay,
    Syndic,
    build_site,
    relay_binary,
    salt_program,
    wait_until,
)
from harness.sharing import shared

SALT_LOG_LINE = re.compile(
    r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d,\d{3} \[[\w. ]{17,}:[\d ]{4,}\]\[([A-Z ]{8})\]\[(\d+)\] .+"
)


@shared
def host(lab):
    """A site whose relay is stopped, so that each test starts one in its own way."""
    site = build_site(lab)
    site.relay.stop()
    return site


def new_relay(host, **options):
    return Relay(host.lower, host.upper, start=False, **options)


def relays_a_job(host, minion="behind"):
    """Asks again until the link is up, since a job published before that is missed."""
    jobs = []

    def answered():
        jobs.append(host.upper.publish([minion], "cmd.run", "exit 3"))
        return next((event.data for job in jobs for event in job.returns(minion)), None)

    answer = wait_until(answered, f"a return from {minion}", interval=1)
    assert answer["retcode"] == 3
    return answer


def logged(path):
    """The level and process id of each line of a log file that has Salt's layout."""
    lines = path.read_text().splitlines() if path.exists() else []
    return [(m[1].strip(), int(m[2])) for line in lines if (m := SALT_LOG_LINE.fullmatch(line))]


def accept_own_key(link, upper):
    """Accepts the key that `link` makes for itself and offers."""
    offered = upper.pki_dir / "minions_pre" / link.id
    link.wait_for(lambda: offered.exists() and offered.stat().st_size, "a pending key")
    assert upper.cli("salt-key", "-y", "-a", link.id).returncode == 0


class Either(Syndic):
    """One config folder, run by whichever program is called salt-syndic at the time."""

    def become(self, program):
        link = self.root / "salt-syndic"
        link.unlink(missing_ok=True)
        link.symlink_to(program)
        self.start()

    def command(self):
        return [self.root / "salt-syndic", "-c", self.config_dir, "--disable-keepalive"]

    def contents(self):
        """The config and the keys. Stock also keeps a schedule of its own in minion.d."""
        paths = [self.config_dir / "master", self.config_dir / "minion", *self.pki_dir.iterdir()]
        return {path: path.read_bytes() for path in paths}


@pytest.mark.parametrize("order", ["stock relay stock", "relay stock"])
def test_switching_either_way_changes_no_file(host, order):
    programs = {"stock": salt_program(host.lower.release, "salt-syndic"), "relay": relay_binary()}
    settings = {"log_level": "info", "syndic_relay": {"queue_max_bytes": "64MiB"}}
    name = order.replace(" ", "-")
    link = Either(host.lower, host.upper, name, master=settings, accepted=False, start=False)
    shutil.rmtree(link.pki_dir)
    before = None
    for turn in order.split():
        link.become(programs[turn])
        if before is None:
            accept_own_key(link, host.upper)
        assert ("_relay" in relays_a_job(host)) == (turn == "relay")
        before = before or link.contents()
        assert link.contents() == before
        assert (link.root / "syndic.pid").read_text() == str(link.pid)
        link.wait_for(lambda: ("INFO", link.pid) in logged(link.log_file), "a line in the log")
        if turn == "stock":
            refused = host.lab.processes.run([relay_binary(), "-c", link.config_dir])
            assert refused.returncode == 1
            assert f"salt-syndic is still running as process {link.pid}" in refused.stderr
            link.signal(signal.SIGTERM)
            # As systemd would, kill a syndic that takes too long to stop.
            with contextlib.suppress(subprocess.TimeoutExpired):
                link.wait_exit(30)
            link.kill()
        else:
            assert link.stop() == 0
    assert link.pki_dir / "syndic_master.pub" in before


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
    except (FileNotFoundError, ProcessLookupError):
        return True


def test_daemon_flag_returns_once_started_and_sigterm_cleans_up(host):
    relay = new_relay(host)
    # Relative paths start from where the command ran, though the daemon leaves that folder.
    flags = ["-d", "--pid-file=run/d.pid", "--log-file", "d.log", "--log-file-level", "info"]
    pid_file = host.lab.root / "run/d.pid"
    started = host.lab.processes.run([*relay.command(), *flags])
    assert started.returncode == 0, started
    pid = int(pid_file.read_text())
    try:
        assert (os.getsid(pid), os.readlink(f"/proc/{pid}/cwd")) == (pid, "/")
        assert {os.readlink(f"/proc/{pid}/fd/{fd}") for fd in range(3)} == {"/dev/null"}
        relays_a_job(host)
    finally:
        os.kill(pid, signal.SIGTERM)
        wait_until(lambda: has_ended(pid), "the daemon to end")
    assert not pid_file.exists()
    assert ("INFO", pid) in logged(host.lab.root / "d.log")


def test_daemon_flag_reports_a_failure_to_start(host):
    relay = new_relay(host)
    address, port = relay.settings["admin_listen"].split(":")
    with socket.create_server((address, int(port))):
        failed = host.lab.processes.run([*relay.command(), "-d"])
    assert failed.returncode == 1
    assert f"{address}:{port}" in failed.stderr
    assert not (relay.root / "syndic.pid").exists()


def test_a_second_instance_is_refused_but_not_after_a_crash(host):
    relay = Relay(host.lower, host.upper)
    relay.status()
    for flags in ([], ["-d"], ["--pid-file", relay.root / "other.pid"]):
        second = host.lab.processes.run([*relay.command(), *flags])
        assert (second.returncode, "already running" in second.stderr) == (1, True), second
    assert (relay.root / "syndic.pid").read_text() == str(relay.pid)
    relay.restart()
    relays_a_job(host)
    assert (relay.root / "syndic.pid").read_text() == str(relay.pid)


@pytest.mark.root
def test_started_as_root_with_the_units_capabilities_it_becomes_the_masters_user(host):
    lower = Master(host.lab, "salted", user="salt")
    Minion(lower, "under")
    spool = host.lab.root / "spool"
    relay = Relay(lower, host.upper, "switcher", {"spool_dir": spool}, accepted=False, start=False)
    shutil.rmtree(relay.pki_dir)
    allowed = unit_setting("CapabilityBoundingSet").lower().replace("cap_", "+").split()
    confine = ["setpriv", "--no-new-privs", f"--bounding-set=-all,{','.join(allowed)}"]
    command = [*confine, *relay.command()]
    relay.user, relay.command = None, lambda: command
    relay.start()
    accept_own_key(relay, host.upper)
    relays_a_job(host, "under")

    salt = pwd.getpwnam("salt")
    status = Path(f"/proc/{relay.pid}/status").read_text()
    assert re.search(rf"Uid:(\t{salt.pw_uid}){{4}}\nGid:(\t{salt.pw_gid}){{4}}\n", status)
    assert re.search(r"CapPrm:\t0+\n", status)
    made = (relay.log_file, relay.pki_dir / "minion.pem", spool)
    assert {path.stat().st_uid for path in made} == {salt.pw_uid}
    assert relay.stop() == 0
    # The folder is root's, so the file cannot be removed; it must not name a process.
    assert (relay.root / "syndic.pid").read_text() == ""

    # -u outranks the files, and the keys' folder is taken back from a minion that runs as root.
    os.chown(relay.pki_dir, 0, 0)
    relay.files["master"]["syndic_user"] = "nobody"
    command += ["-u", "salt"]
    relay.start()
    relays_a_job(host, "under")
    assert relay.pki_dir.stat().st_uid == salt.pw_uid


def test_the_log_survives_the_packaged_logrotate_rule_and_sighup(host):
    relay = new_relay(host)
    relay.args += ["--log-file-level", "info"]
    relay.start()
    relay.wait_for(lambda: logged(relay.log_file), "a line in the log")
    rule = (REPOSITORY / "packaging/logrotate").read_text()
    (relay.root / "rule").write_text(rule.replace("/var/log/salt/syndic", str(relay.log_file)))
    (relay.root / "rule").chmod(0o644)
    logrotate = shutil.which("logrotate", path=f"{os.environ['PATH']}:/usr/sbin")
    rotate = [logrotate, "--force", "--state", relay.root / "state", relay.root / "rule"]
    assert host.lab.processes.run(rotate).returncode == 0
    relay.signal(signal.SIGHUP)
    relays_a_job(host)
    assert relay.stop() == 0
    for path in (relay.log_file, relay.log_file.with_suffix(".log.1")):
        assert len(logged(path)) == len(path.read_text().splitlines()) > 0


def test_json_logs_keep_a_users_text_as_text(host):
    name = "evil\n[ERROR   ] forged \x1b[2J"
    relay = new_relay(host, settings={"log_format": "json"}, master={"include": name})
    relay.start()
    relays_a_job(host)
    assert relay.stop() == 0
    for text in (relay.log(), relay.log_file.read_text()):
        lines = [json.loads(line) for line in text.splitlines()]
        assert all(set(line) == {"time", "level", "logger", "pid", "message"} for line in lines)
        assert [line["level"] for line in lines if name in line["message"]] == ["warning"]


@pytest.mark.parametrize("fault", ["full disk", "stalled pipe"])
def test_a_log_that_takes_nothing_stops_neither_jobs_nor_the_exit(host, fault):
    relay = new_relay(host)
    os.mkfifo(relay.root / "unread")
    path = "/dev/full" if fault == "full disk" else relay.root / "unread"
    relay.args += ["--log-file", path, "--log-file-level", "all"]
    relay.start()
    relays_a_job(host)
    if fault == "full disk":
        relay.wait_log("Cannot log to /dev/full: No space left")
    assert relay.stop() == 0


def test_systemd_hears_of_start_life_and_stop(host):
    relay = new_relay(host)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(str(relay.root / "notify"))
        systemd.settimeout(PATIENCE)
        relay.env = {"NOTIFY_SOCKET": str(relay.root / "notify"), "WATCHDOG_USEC": "300000"}
        command = ["sh", "-c", 'WATCHDOG_PID=$$ exec "$@"', "sh", *relay.command()]
        relay.command = lambda: command
        relay.start()
        messages = iter(lambda: systemd.recv(4096).strip(), None)
        # Each `in` reads on until it finds the message.
        assert all(word in messages for word in (b"READY=1", *[b"WATCHDOG=1"] * 3))
        relay.signal(signal.SIGTERM)
        assert b"STOPPING=1" in messages
    assert relay.wait_exit() == 0


def test_exit_codes_for_a_wrong_fingerprint_and_a_rejected_key(host):
    wrong = {"syndic_finger": ":".join(["ab"] * 32)}
    assert Relay(host.lower, host.upper, minion=wrong).wait_exit() == 42
    rejected = new_relay(host, link_id="rejected", accepted=False)
    (host.upper.pki_dir / "minions_rejected/rejected").write_bytes(rejected.key.public)
    rejected.start()
    assert rejected.wait_exit() == 77


@pytest.mark.parametrize("install", [install_deb, cargo_install_package, cargo_install_git])
def test_an_installed_relay_carries_a_job(host, install):
    relay = new_relay(host)
    relay.binary = install(host.lab.folder("installed"))
    assert not relay.binary.resolve().is_relative_to(REPOSITORY)
    relay.start()
    assert relays_a_job(host)["_relay"]["hops"] == ["relay"]
