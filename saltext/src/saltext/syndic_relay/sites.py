"""What is known of one site."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .placeholders import RelayPath

#: A site is down once this many heartbeat intervals have passed without one.
MISSED_HEARTBEATS = 2.5


class Minion(NamedTuple):
    """An enrolled minion. Its grains are in the master's cache."""

    #: Of the grains that were stored, so that the same are not stored again. 0 if they must be.
    fingerprint: int
    grain_bytes: int
    #: When its own master last heard from it, in seconds since 1970; or 0.
    heard: int
    #: Why its grains were left out, if they were.
    lacks: str = ""
    #: A hash of its public key on its own master, or 0.
    key: int = 0


class Refusal(NamedTuple):
    """Why a minion is not enrolled."""

    #: `clash`, `limit` or `id`.
    kind: str
    reason: str
    #: The site that has the id, if another does.
    holder: RelayPath = ()
    #: As for a `Minion`.
    key: int = 0


@dataclass(eq=False)
class Site:
    """One relay's lower master, without the sites below it."""

    path: RelayPath
    #: Its own name, then those of the regions above it. Empty until it has answered.
    names: list[str] = field(default_factory=list)
    #: The other relays of the same site.
    partners: list[RelayPath] = field(default_factory=list)
    minions: dict[str, Minion] = field(default_factory=dict)
    refused: dict[str, Refusal] = field(default_factory=dict)
    #: Whether more were refused than `refused` lists.
    has_more_refused: bool = False

    #: How far its inventory has been read. The digest is there once all of it has.
    cursor: dict[str, int] | None = None
    digest: int | None = None
    #: Whether it must be read from the start, since this master would now take it differently.
    is_stale: bool = False
    #: While it is read from the start: the ids that have yet to come again.
    unseen: set[str] | None = None
    #: The limits under which it was read.
    rule: str = ""
    #: What its relay says that the inventory lacks.
    notes: list[str] = field(default_factory=list)
    #: Why it cannot be read at present.
    failure: str = ""
    #: Whether this master may have a minion of its own that shares the relay's id.
    has_twin: bool = True

    heartbeat: dict[str, Any] = field(default_factory=dict)
    heartbeat_at: float = 0.0
    #: The last of `up`, `degraded` and `down` that was fired.
    announced: str = ""

    @property
    def relay(self) -> str:
        return self.path[-1]

    @property
    def label(self) -> str:
        return "/".join(self.path)

    @property
    def name(self) -> str:
        return self.names[0] if self.names else self.relay

    @property
    def is_read(self) -> bool:
        """Whether all of its inventory has been read, though changes may be on their way."""
        return self.cursor is not None and self.unseen is None

    @property
    def has_master(self) -> bool:
        """By its last heartbeat."""
        lower = self.heartbeat.get("lower")
        return not isinstance(lower, dict) or bool(
            lower.get("connected") and not lower.get("stalled")
        )

    def is_within(self, other: Site) -> bool:
        return self.path[: len(other.path)] == other.path

    def state(self, now: float) -> str:
        if not self.heartbeat:
            return "unheard"
        return "down" if now > self.heartbeat_at + self.patience else "up"

    @property
    def patience(self) -> float:
        return float(self.heartbeat.get("interval_seconds", 0)) * MISSED_HEARTBEATS


def named(sites: Iterable[Site], name: str) -> list[Site]:
    """The sites that have this name, relay id or path, and all below them."""
    sites = list(sites)
    tops = [site for site in sites if name in (site.name, site.relay, site.label)]
    return [site for site in sites if any(map(site.is_within, tops))]
