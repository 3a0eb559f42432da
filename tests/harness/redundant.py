"""A site with two lower masters and a relay beside each, in each of Salt's ways."""

import functools
from dataclasses import dataclass

from .cable import Cable
from .callers import WORK_MODULE, WORK_STATE
from .daemon import Config
from .extension import engine, wait_sites
from .keys import key_pair
from .lab import Lab
from .master import Master, PublishError
from .minion import Minion
from .relay import Relay
from .releases import V3006, V3008
from .waiting import wait_until

LAYOUTS = ("hot", "failover", "cluster")

_FAILS_OVER: Config = {"master_type": "failover", "master_alive_interval": 3, "retry_dns": 0}


def start_cluster(lab: Lab, config: Config) -> list[Master]:
    """Two 3008 masters. They share their keys, as on a shared file system, and not their caches."""
    addresses, pki = [lab.network.address() for _ in range(2)], lab.folder("cluster")
    key_pair("cluster").write(pki, "cluster")
    common = {
        "transport": "tcp",
        "cluster_id": "cluster",
        "cluster_pki_dir": str(pki),
        "cluster_pool_port": lab.network.port(),
    }
    members = []
    for address, peer in zip(addresses, reversed(addresses), strict=True):
        own = {"id": address, "interface": address, "cluster_peers": [peer]}
        members.append(
            Master(lab, "member", V3008, common | own | config, key=address, start=False)
        )
        members[-1].pki_dir = pki
        members[-1].start()
    return members


@dataclass
class RedundantSite:
    """The site `fra1`. `web1` prefers the first master and `web2` the second."""

    lab: Lab
    layout: str
    top: Master
    masters: list[Master]
    relays: list[Relay]
    #: From each relay to the top.
    cables: list[Cable]
    minions: list[Minion]

    @property
    def ids(self) -> list[str]:
        return [minion.id for minion in self.minions]

    def wait_whole(self) -> None:
        """Waits until both relays serve, and each minion answers through all its masters."""
        for relay in self.relays:
            relay.wait_for(functools.partial(self._is_serving, relay), "the relay to serve")
        for master in self.masters if self.layout != "failover" else ():
            wait_until(functools.partial(_answer, master, self.ids), f"an answer on {master.name}")
        wait_until(lambda: _answer(self.top, self.ids), "the site to answer the top")

    def bring_minions_home(self) -> None:
        """A minion that has failed over stays where it is until it restarts."""
        for minion in self.minions if self.layout != "hot" else ():
            minion.restart()
        for minion in self.minions:
            minion.wait_started()
        self.wait_whole()

    def _is_serving(self, relay: Relay) -> bool:
        status = relay.status()
        hears_partner = self.layout != "cluster" or status["lower"]["cluster"]["partners"]
        is_ready = relay.readiness()[0] == 200 and status["uppers"][0]["has_extension"]
        return bool(hears_partner and is_ready)

    def settle(self) -> None:
        """Waits until all that is on the lower buses has reached the top."""
        for relay in self.relays:
            if relay.running and relay.lower.running:
                relay.drain()


def _answer(master: Master, minions: list[str]) -> bool:
    try:
        job = master.publish(minions)
        return all(job.wait(minion, timeout=3) for minion in minions)
    except (PublishError, TimeoutError):
        return False


def build_redundant_site(lab: Lab, layout: str, release: str = V3006) -> RedundantSite:
    """The top is of that release, and has the extension and Salt's default timeouts."""
    top = Master(lab, "top", release, {"order_masters": True} | engine())
    if layout == "cluster":
        masters = start_cluster(lab, {})
    else:
        masters = [Master(lab, f"lower-{name}", key="lower") for name in "ab"]
    minions = []
    for minion_id, order in (("web1", masters), ("web2", masters[::-1])):
        config = {"master": [master.address for master in order], "grains": {"role": minion_id}}
        config |= {} if layout == "hot" else _FAILS_OVER
        minions.append(Minion(order[0], minion_id, config, start=False))
        order[1].accept(minion_id, minions[-1].key)
        minions[-1].add_module("work", WORK_MODULE)
    for master in masters:
        master.write_file("work.sls", WORK_STATE)
        master.wait_ready()
    for minion in minions:
        minion.start()
    cables = [first := Cable(top), Cable(top, beside=first)]
    relays = [
        Relay(
            master,
            top,
            f"fra1-{name}",
            {"site": "fra1", "heartbeat_interval": 2},
            master={"syndic_master": cable.address, "syndic_master_port": cable.ports[0]},
            minion={"publish_port": cable.ports[1]},
        )
        for name, master, cable in zip("ab", masters, cables, strict=True)
    ]
    site = RedundantSite(lab, layout, top, masters, relays, cables, minions)
    site.wait_whole()
    wait_sites(top, lambda sites: all(sites[relay.id]["partners"] for relay in relays))
    return site
