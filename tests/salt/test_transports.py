"""Each transport and release on each side of the relay, and how the relay dials."""

import subprocess

import pytest

from harness import (
    OLD_RELEASES,
    RELEASES,
    UPPER,
    V3006,
    V3007,
    V3008,
    V3008_4,
    Master,
    Minion,
    Relay,
    made_up_return,
)
from harness.certificates import Authority
from harness.sharing import shared

OLD_3006, OLD_3007 = OLD_RELEASES
FLAVOURS = ("zeromq", "zeromq+filter", "tcp", "tcp+tls", "ws", "ws+tls")

#: (upper release, its flavour, lower release, its flavour). `ipc` is `ipc_mode: tcp`.
MIXED = [
    (V3008, "ws+tls", V3006, "tcp+tls+ipc"),
    (V3007, "zeromq+ipv6", V3008, "ws"),
    (OLD_3006, "zeromq+filter", OLD_3007, "zeromq"),
    (OLD_3007, "zeromq", OLD_3006, "tcp"),
]
#: 3006 has no ws, and a 3007 master does not start with `ssl`.
MATRIX = [
    pytest.param(release, flavour, release, flavour, marks=pytest.mark.long)
    for release in (*RELEASES, V3008_4, *OLD_RELEASES)
    for flavour in FLAVOURS
    if {"3006": "ws", "3007": "tls"}.get(release[:4]) not in flavour.split("+")
]


def start_master(lab, name, release, flavour, config):
    """The master, and the settings that a minion or relay of its needs."""
    transport, *options = flavour.split("+")
    address = "::1" if "ipv6" in options else lab.network.address()
    client = {"transport": transport, "zmq_filtering": "filter" in options}
    config = config | client | {"interface": address, "ipv6": "ipv6" in options}
    if "tls" in options:
        authority = Authority(lab)
        config["ssl"], client["ssl"] = authority.ssl(name, address), authority.ssl("client")
    if "tls" in options or transport == "ws":
        # The pools of 3008 fail with TLS, and over ws they mix up the replies to their clients.
        config["worker_pools_enabled"] = False
    if "ipc" in options:
        config["ipc_mode"] = "tcp"
    return Master(lab, name, release, config), client


@pytest.mark.parametrize(("top", "top_flavour", "bottom", "bottom_flavour"), MIXED + MATRIX)
def test_jobs_go_down_and_returns_come_up(lab, top, top_flavour, bottom, bottom_flavour):
    upper, as_relay = start_master(lab, "upper", top, top_flavour, UPPER)
    lower, as_minion = start_master(lab, "lower", bottom, bottom_flavour, {})
    Minion(lower, "behind", as_minion)
    relay = Relay(lower, upper, settings={"batch_max_bytes": "16MiB"}, minion=as_relay)
    lab.prove()

    # With zmq_filtering the master sends this job once more, under the relay's id.
    job = upper.publish(["behind", "relay"], "cmd.run", "echo é; exit 3", metadata={"ticket": 7})
    answer = job.wait("behind")
    assert (answer["return"], answer["retcode"], answer["metadata"]) == ("é", 3, {"ticket": 7})
    text = "long " * 20_000
    assert upper.publish("behind", "test.echo", text).wait("behind")["return"] == text

    # The backlog would make one request of 6 MB, which is more than ws takes.
    relay.settle()
    upper.freeze()
    names = [f"big{number}" for number in range(24)]
    queued = relay.status()["uppers"][0]["returns"]["queued"] + len(names)
    big = {"return": "x" * 300_000}
    lower.bus.fire_many(made_up_return(job.jid, name, **big) for name in names)
    relay.wait_for(lambda: relay.status()["uppers"][0]["returns"]["queued"] >= queued, "a backlog")
    upper.thaw()
    job.wait_count(1 + len(names))
    relay.settle()
    assert sorted(event.data["id"] for event in job.returns("big*")) == sorted(names)
    assert len(job.at(lower).published()) == 1
    link = relay.status()["uppers"][0]
    assert (link["returns"]["resent"], link["jobs"]["unverified"]) == (0, 0)
    checked = relay.cli("doctor")
    assert checked.returncode == 0, checked.stdout[-3000:]

    # A restart above brings a new key and new connections.
    upper.restart()
    lab.prove()


@shared
def secured(lab):
    """Two masters on 127.0.0.1, by the one host that their certificates name."""
    authority, masters = Authority(lab), {}
    for name, host in [("named", "localhost"), ("numbered", "127.0.0.1")]:
        ports = {"ret_port": lab.network.port(), "publish_port": lab.network.port()}
        config = {"transport": "tcp", "interface": "127.0.0.1", "ssl": authority.ssl(name, host)}
        masters[host] = Master(lab, name, V3006, UPPER | ports | config)
    return masters, authority


def dial(masters, certified, dialled, ssl):
    (lower,) = (master for host, master in masters.items() if host != certified)
    return Relay(lower, masters[certified], master={"syndic_master": dialled}, minion={"ssl": ssl})


def refused_with(relay, complaint):
    relay.wait_log(complaint)
    assert relay.status()["uppers"][0]["connects"] == 0
    relay.remove()


def test_a_certificate_must_name_the_host_or_its_address(secured):
    masters, authority = secured
    ssl = authority.ssl("relay")
    refused_with(dial(masters, "localhost", "127.0.0.1", ssl), "IP address mismatch")
    for certified, dialled, more in [
        ("localhost", "localhost", {}),
        ("127.0.0.1", "localhost", {}),
        ("localhost", "127.0.0.1", {"cert_reqs": "CERT_NONE"}),
    ]:
        relay = dial(masters, certified, dialled, ssl | more)
        relay.lab.prove()
        relay.remove()


def test_a_certificate_from_another_authority_is_refused_each_way(secured):
    masters, authority = secured
    ours = authority.ssl("relay")
    strangers = Authority(masters["localhost"].lab, "stranger").ssl("relay")
    for ssl, complaint in [
        (ours | {"ca_certs": strangers["ca_certs"]}, "is not trusted"),
        (strangers | {"ca_certs": ours["ca_certs"]}, "the sign-in failed"),
        (ours | {"keyfile": strangers["keyfile"]}, "relay.key for TLS"),
    ]:
        refused_with(dial(masters, "localhost", "localhost", ssl), complaint)


def test_the_source_address_and_ports_and_keepalive_apply(site):
    source, ports = site.lab.network.address(), [site.lab.network.port() for _ in range(2)]
    settings = {"source_ret_port": ports[0], "source_publish_port": ports[1]}
    site.relay.reconfigure(minion=settings | {"source_address": source, "tcp_keepalive_idle": 2})
    # The fixed ports are free again at once, and requests take turns on the one connection.
    site.relay.reconfigure()
    site.lower.bus.fire_many((f"turns/{number}", {}) for number in range(50))
    site.settle()
    assert len(site.upper.bus.find("turns/*")) == 50

    def probed_peers():
        command = ["ss", "-Htno", "state", "established", "src", source]
        lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        return sorted(line.split()[2:4] for line in lines.splitlines() if "keepalive" in line)

    remote = (site.upper.ret_port, site.upper.publish_port)
    expected = sorted(
        [f"{source}:{ours}", f"{site.upper.address}:{theirs}"]
        for ours, theirs in zip(ports, remote, strict=True)
    )
    site.relay.wait_for(lambda: probed_peers() == expected, f"the connections {expected}")
    assert site.relay.cli("doctor").returncode == 0


@pytest.mark.root
def test_a_name_is_looked_up_again_at_each_reconnect(site):
    """The relay gets a mount namespace of its own, in which the test owns /etc/hosts."""
    hosts = site.lab.folder("hosts") / "hosts"
    hosts.write_text(f"{site.lab.network.address():15} top.test\n")
    site.relay.stop()
    relay = Relay(site.lower, site.upper, master={"syndic_master": "top.test"}, start=False)
    command = relay.command()
    mount = 'mount --bind "$0" /etc/hosts && exec "$@"'
    relay.command = lambda: ["unshare", "--mount", "sh", "-c", mount, hosts, *command]
    relay.start()
    relay.wait_log("cannot connect to top.test")
    # Written in place, so that the name is never missing and no name server is asked.
    with hosts.open("r+") as file:
        file.write(f"{site.upper.address:15}")
    site.lab.prove()
    assert site.upper.publish("behind").wait("behind")["return"] is True
