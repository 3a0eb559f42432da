"""Fires `syndic/<id>/down` when a site's heartbeats stop, and `syndic/<id>/up` when they come.

While another relay of the site is heard, it fires `syndic/<id>/degraded` in place of `down`.
"""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Mapping
from typing import Any

import salt.payload

from .partners import relays_of
from .placeholders import RelayPath
from .sites import Site

log = logging.getLogger(__name__)

#: A usual one has about 1 kB.
_MAX_HEARTBEAT_BYTES = 64 << 10

#: Each member of a cluster sees the others' events, so each leaves this long to the one before it.
_TURN_SECONDS = 3.0


def is_heartbeat(data: dict[str, Any]) -> bool:
    interval = data.get("interval_seconds")
    return (
        isinstance(interval, int | float)
        and 0 < interval <= 86_400
        and len(salt.payload.dumps(data)) <= _MAX_HEARTBEAT_BYTES
    )


class Liveness:
    def __init__(
        self,
        opts: dict[str, Any],
        sites: Mapping[RelayPath, Site],
        fire: Callable[[dict[str, Any], str], object],
    ) -> None:
        self._sites, self._fire = sites, fire
        self._started = time.monotonic()
        own = str(opts["id"]).removesuffix("_master")
        peers = (opts.get("cluster_peers") or []) if opts.get("cluster_id") else []
        self._turn = _TURN_SECONDS * sum(str(peer) < own for peer in peers)
        # By the monotonic clock, so that a step of the time takes no site for down.
        self._heard: dict[Site, float] = {}
        self._changed: dict[Site, float] = {}

    def on_heartbeat(self, site: Site, data: dict[str, Any], arrived: float) -> None:
        site.heartbeat, site.heartbeat_at = data, time.time() - (time.monotonic() - arrived)
        self._heard[site] = arrived

    def on_announced(self, site: Site, state: str, now: float) -> None:
        """Another member of the cluster has fired the event."""
        if state == self._state(site, now + _TURN_SECONDS):
            site.announced = state

    def announce(self, now: float) -> list[Site]:
        """Gives the sites for which it has fired an event."""
        changed = [
            (site, state)
            for site in self._sites.values()
            if site.names and (state := self._state(site, now)) and state != site.announced
        ]
        self._changed = {site: self._changed.get(site, now) for site, _ in changed}
        due = [(site, state) for site, state in changed if now >= self._changed[site] + self._turn]
        for site, state in due:
            if site.announced or state != "up":
                log.warning("syndic_relay: %s is %s", site.label, state)
            data = {
                "id": site.relay,
                "site": site.name,
                "path": list(site.path),
                "enrolled": len(site.minions),
                "last_heartbeat": site.heartbeat_at,
            }
            self._fire(data, f"syndic/{site.relay}/{state}")
            site.announced = state
        return [site for site, _ in due]

    def drop(self, site: Site) -> None:
        self._heard.pop(site, None)

    def _state(self, site: Site, now: float) -> str:
        own, *others = (self._of_relay(relay, now) for relay in relays_of(site, self._sites))
        return "degraded" if own == "down" and "up" in others else own

    def _of_relay(self, site: Site, now: float) -> str:
        """Empty while it cannot be told. No relay is heard while the engine is not running."""
        if not site.heartbeat:
            return ""
        if now > self._heard.get(site, self._started) + site.patience:
            return "down"
        return "up" if site in self._heard else ""
