"""The usual topology: two masters, a link between them, and a minion on each."""

from dataclasses import dataclass
from typing import Generic, TypeVar

from .daemon import Config
from .jobs import Job
from .lab import Lab
from .master import EAUTH, Master
from .minion import Minion
from .relay import Link, Relay
from .releases import V3006, release_number

L = TypeVar("L", bound=Link)

#: What a master above a relay needs. A short `syndic_wait` lets the CLI end sooner, but on a slow
#: machine too soon if it has a direct minion's answer: let one CLI call target only one tier.
UPPER: Config = {"order_masters": True, "syndic_wait": 1}


@dataclass
class Site(Generic[L]):
    """The minion `direct` is on `upper`, and the minion `behind` is on `lower`."""

    lab: Lab
    upper: Master
    lower: Master
    relay: L
    direct: Minion
    behind: Minion

    def ping(self) -> Job:
        """A job that `behind` has answered. Made-up returns for it can't overtake the job."""
        job = self.upper.publish("behind")
        job.wait("behind")
        return job

    def settle(self) -> None:
        self.relay.settle()

    def write_file(self, name: str, text: str) -> None:
        """Serves `salt://<name>` from both masters."""
        self.upper.write_file(name, text)
        self.lower.write_file(name, text)


def build_site(
    lab: Lab,
    releases: tuple[str, str] = (V3006, V3006),
    upper: Config | None = None,
    lower: Config | None = None,
    link: type[L] = Relay,  # type: ignore[assignment]
) -> Site[L]:
    """Starts a site of the (upper, lower) releases and proves it. Both masters have `EAUTH`."""
    top = Master(lab, "upper", releases[0], UPPER | EAUTH | (upper or {}))
    bottom = Master(lab, "lower", releases[1], EAUTH | (lower or {}))
    # The two minions must be alike, and a minion may not be newer than its master.
    direct = Minion(top, "direct", release=min(releases, key=release_number))
    behind = Minion(bottom, "behind", release=min(releases, key=release_number))
    site = Site(lab, top, bottom, link(bottom, top), direct, behind)
    lab.prove()
    return site
