"""The .deb and the formula under a real systemd, beside a real master that runs as `salt`."""

import json
import shutil

import pytest
from releasing import one, previous_deb, release

from harness import wait_until
from harness.sharing import shared
from harness.systemd_host import TOP, SystemdHost

pytestmark = [pytest.mark.long, pytest.mark.root, pytest.mark.timeout(3600)]

RELAY, STOCK = ["syndic-relay"] * 2, ["salt-syndic"] * 2
DROP_IN = "/etc/systemd/system/syndic-relay.service.d"


@shared
def booted(lab):
    packages = {"new.deb": one("*_amd64.deb"), "old.deb": previous_deb()}
    host = SystemdHost(lab)
    for name, package in packages.items():
        shutil.copy(package, host.shared / name)
    shutil.copytree(release(), host.shared / "release")
    host.run("cp -r /mnt/shared/release /srv/salt/syndic-relay/")
    return host


@pytest.fixture
def host(booted):
    """On salt-syndic, and without the package."""
    booted.run(
        f"dpkg --purge syndic-relay; rm -rf {DROP_IN} /etc/salt/master.d/* /usr/sbin/policy-rc.d"
    )
    booted.run(
        "systemctl daemon-reload; systemctl reset-failed; systemctl enable --now salt-syndic"
    )
    assert "_relay" not in booted.prove()
    return booted


def switch_by_hand(host, package="new.deb"):
    host.run(f"dpkg --install /mnt/shared/{package}")
    assert host.in_charge() == STOCK, "installing it has switched the site"
    host.run("syndic-relay doctor && systemctl disable --now salt-syndic")
    host.run("systemctl enable --now syndic-relay")
    assert host.prove()["_relay"]["hops"] == ["site"]


def override(host, *lines):
    text = "\n".join(["[Service]", *lines])
    host.run(f"mkdir -p {DROP_IN} && echo '{text}' >{DROP_IN}/test.conf && systemctl daemon-reload")


def pid(host):
    return host.unit("syndic-relay", "MainPID")


def wait_new_process(host, old):
    wait_until(
        lambda: pid(host) not in (old, "0"), "systemd to start the relay again", interval=0.5
    )
    assert "_relay" in host.prove()


def test_the_switch_a_reload_and_the_way_back(host):
    switch_by_hand(host)
    running = pid(host)
    assert (host.in_charge(), host.run(f"ps -o user= {running}")) == (RELAY, "salt")
    assert host.salt("cmd.run", "exit 3", timeout=60)["retcode"] == 3

    host.run("echo 'syndic_relay: {jobs_allow: [test.*]}' >/etc/salt/master.d/relay.conf")
    host.run("systemctl reload syndic-relay")
    host.wait("""syndic-relay status --json | tr -d ' \\n' | grep '"reloads":{"count":1,'""")
    assert host.salt("cmd.run", "true", timeout=60)["_relay"]["not_run"] == "forbidden"
    assert pid(host) == running

    host.run("systemctl disable --now syndic-relay && systemctl enable --now salt-syndic")
    assert host.unit("syndic-relay", "Result") == "success"
    assert (host.in_charge(), "_relay" in host.prove()) == (STOCK, False)


def test_a_crash_and_a_hang_are_mended_and_a_healthy_relay_is_left_alone(host):
    override(host, "WatchdogSec=3", "RestartSec=1", "LimitCORE=0")
    switch_by_hand(host)
    running = pid(host)
    # Outlasts the watchdog twice over.
    assert host.salt("test.sleep", 7, timeout=60)["return"] and pid(host) == running
    for signal in ("KILL", "STOP"):
        running = pid(host)
        host.run(f"kill -{signal} {running}")
        wait_new_process(host, running)
    assert "Watchdog timeout" in host.run("journalctl -u syndic-relay")


FLOW = """
import json, pathlib, sys, time, salt.client
client, stop, jids = salt.client.LocalClient("/etc/salt/master"), pathlib.Path("/tmp/stop"), []
while not stop.exists():
    jids.append(client.run_job("web1", "test.ping")["jid"])
    pathlib.Path("/tmp/count").write_text(str(len(jids)))
    time.sleep(0.1)
pathlib.Path("/tmp/jids.json").write_text(json.dumps(jids))
"""


def flow_goes_on(host):
    first = int(host.run("cat /tmp/count") or 0)
    host.wait(f"test $(cat /tmp/count) -gt {first + 15}")


@pytest.mark.parametrize("start", ["old.deb", "new.deb"])
def test_an_upgrade_while_returns_flow_loses_none(host, start):
    # The release before this one can catch up only with a spool. This one needs no setting.
    if start == "old.deb":
        settings = "syndic_relay: {spool_dir: /var/spool/syndic-relay}"
        host.run(f"echo '{settings}' >/etc/salt/master.d/relay.conf")
    switch_by_hand(host, start)
    running, before = pid(host), host.run("syndic-relay --version")
    (host.shared / "flow.py").write_text(FLOW)
    host.run("rm -f /tmp/stop /tmp/jids.json; echo 0 >/tmp/count")
    host.run(f"systemd-run --collect {host.venv}/bin/python /mnt/shared/flow.py")

    flow_goes_on(host)
    host.run("dpkg --install /mnt/shared/new.deb")
    wait_new_process(host, running)
    flow_goes_on(host)
    host.run("touch /tmp/stop")
    host.wait("test -s /tmp/jids.json")

    assert (host.run("syndic-relay --version") != before) == (start == "old.deb")
    jids = json.loads(host.run("cat /tmp/jids.json"))
    stored = "find /srv/top/var/cache/salt/master/jobs -path '*/web1/return.p'"
    stored += " -execdir cat ../jid ';' -printf ' '"
    wait_until(
        lambda: set(jids) <= set(host.run(stored).split()), f"{len(jids)} returns at the top"
    )


def test_policy_rc_d_is_obeyed_and_removal_stops_the_relay(host):
    switch_by_hand(host)
    running = pid(host)
    host.run(
        "printf '#!/bin/sh\\nexit 101\\n' >/usr/sbin/policy-rc.d && chmod +x /usr/sbin/policy-rc.d"
    )
    host.run("dpkg --install /mnt/shared/new.deb")
    assert pid(host) == running
    host.run("rm /usr/sbin/policy-rc.d && dpkg --remove syndic-relay")
    assert host.in_charge() == [] and host.attempt(f"kill -0 {running}").returncode != 0
    host.run("test -d /var/lib/syndic-relay && dpkg --purge syndic-relay")
    host.run("! test -e /var/lib/syndic-relay")


def apply(host, state, **pillar):
    answer = host.salt(
        "state.apply", state, f"pillar={json.dumps({'syndic-relay': pillar})}", timeout=200
    )
    assert answer, "no return came"
    assert isinstance(answer["return"], dict), answer["return"]
    return answer, {result["__id__"]: result for result in answer["return"].values()}


def test_the_formula_switches_through_salt_syndic_and_returns_through_the_relay(host):
    host.run("rm -rf /srv/web1/var/cache/salt/minion/extmods/states")
    settings = {"admin_listen": "127.0.0.1:9450"}
    answer, states = apply(host, "syndic-relay", settings=settings)
    assert (answer["retcode"], answer["_relay"]["hops"], host.in_charge()) == (
        0,
        ["site"],
        RELAY,
    ), states
    host.run("syndic-relay health --address 127.0.0.1:9450")

    running = pid(host)
    answer, states = apply(host, "syndic-relay", settings=settings)
    assert [name for name, state in states.items() if state["changes"]] == [] and pid(
        host
    ) == running
    answer, states = apply(host, "syndic-relay", settings={"site": "fra1"})
    assert answer["retcode"] == 0 and pid(host) != running, states

    answer, states = apply(host, "syndic-relay.rollback")
    assert (answer["retcode"], "_relay" in answer, host.in_charge()) == (0, False, STOCK), states


def test_the_formula_does_not_switch_if_doctor_fails(host):
    running = host.unit("salt-syndic", "MainPID")
    answer, states = apply(host, "syndic-relay", settings={"spool_dir": "relative"})
    assert answer["retcode"] != 0 and "`spool_dir`" in states["syndic-relay-switch"]["comment"]
    assert (host.in_charge(), host.unit("salt-syndic", "MainPID")) == (STOCK, running)


@pytest.mark.parametrize("fault", ["PrivateNetwork=yes", "ExecStartPre=/bin/false"])
def test_the_formula_goes_back_if_the_relay_is_not_ready(host, fault):
    override(host, fault)
    answer, states = apply(host, "syndic-relay", ready_timeout=20)
    assert states["syndic-relay-switch"]["comment"].endswith("Went back to salt-syndic")
    assert (answer["retcode"] != 0, "_relay" in answer, host.in_charge()) == (True, False, STOCK)


def test_the_formula_gives_the_top_the_extension(host):
    switch_by_hand(host)
    extension = {"pip": f"{host.venv}/bin/pip", "master_service": "top-master"}
    pillar = json.dumps({"syndic-relay": {"config_dir": TOP, "extension": extension}})
    call = "salt-call --local -c /etc/salt-web1 --file-root /srv/salt --out=json state.apply"
    changed = [
        [state["__id__"] for state in json.loads(printed)["local"].values() if state["changes"]]
        for printed in (
            host.run(f"{call} syndic-relay.extension pillar='{pillar}'") for _ in range(2)
        )
    ]
    assert "syndic-relay-master" in changed[0] and changed[1] == []
    host.wait(f"salt-run -c {TOP} syndic_relay.graph | grep 'site: up, 1 minion'")
