"""A site with Salt's default timeouts, on which every caller of callers.py can run."""

from dataclasses import dataclass

from .callers import WORK_MODULE, WORK_STATE
from .lab import Lab
from .master import EAUTH, Api, Master
from .minion import HostMinion, Minion
from .relay import Relay
from .topology import Site

#: Where the minion on the relay's host is attached.
HOST_MINIONS = ("absent", "above", "below")


@dataclass
class CallerSite(Site[Relay]):
    api: Api
    host_minion: Minion | None


def worker(minion: Minion) -> Minion:
    minion.add_module("work", WORK_MODULE)
    return minion


def build_caller_site(lab: Lab, release: str, host_minion: str = "absent") -> CallerSite:
    upper = Master(lab, "upper", release, EAUTH | {"order_masters": True})
    lower = Master(lab, "lower", release)
    direct, behind = worker(Minion(upper, "direct")), worker(Minion(lower, "behind"))
    relay = Relay(lower, upper)
    master = {"above": upper, "below": lower}.get(host_minion)
    on_host = worker(HostMinion(relay, master)) if master else None
    site = CallerSite(lab, upper, lower, relay, direct, behind, Api(upper), on_host)
    site.write_file("work.sls", WORK_STATE)
    return site
