"""A site with Salt's default timeouts, on which every caller of callers.py can run."""

from dataclasses import dataclass

from .callers import WORK_MODULE, WORK_STATE
from .extension import engine, wait_enrolled
from .lab import Lab
from .master import EAUTH, Api, Master
from .minion import HostMinion, Minion
from .relay import Relay
from .topology import Site

#: Where the minion on the relay's host is attached.
HOST_MINIONS = ("absent", "above", "below")

#: The users `webmaster` and `sitemaster` may run anything, by a grain and on one site.
_LIMITED = {"webmaster": [{"G@role:web": [".*"]}], "sitemaster": [{"G@relay_site:relay": [".*"]}]}
_UPPER = EAUTH | {
    "order_masters": True,
    "external_auth": {"sharedsecret": EAUTH["external_auth"]["sharedsecret"] | _LIMITED},
}


@dataclass
class CallerSite(Site[Relay]):
    api: Api
    host_minion: Minion | None

    @property
    def has_extension(self) -> bool:
        return "engines" in self.upper.config


def worker(minion: Minion) -> Minion:
    minion.add_module("work", WORK_MODULE)
    return minion


def build_caller_site(
    lab: Lab, release: str, host_minion: str = "absent", extension: str = ""
) -> CallerSite:
    """With `extension`, the upper master has that, and has enrolled the site."""
    upper = Master(lab, "upper", release, _UPPER | (engine() if extension else {}))
    lower = Master(lab, "lower", release)
    web = {"grains": {"role": "web"}}
    direct, behind = worker(Minion(upper, "direct", web)), worker(Minion(lower, "behind", web))
    relay = Relay(lower, upper, settings={"heartbeat_interval": 4} if extension else {})
    master = {"above": upper, "below": lower}.get(host_minion)
    on_host = worker(HostMinion(relay, master)) if master else None
    api = Api(upper, ["rest_cherrypy", "rest_tornado"] if extension else ["rest_cherrypy"])
    site = CallerSite(lab, upper, lower, relay, direct, behind, api, on_host)
    site.write_file("work.sls", WORK_STATE)
    if extension:
        lab.prove()
        wait_enrolled(upper, "behind", role="web")
    return site
