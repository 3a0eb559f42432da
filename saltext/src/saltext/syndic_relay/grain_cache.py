"""The grains that the master has cached, by which it matches targets."""

from __future__ import annotations

from typing import Any

import salt.cache
import salt.version

#: Lists a relayed minion's site, and then the regions above it.
SITE_GRAIN = "relay_site"


class GrainCache:
    """With `minion_data_cache` off it holds nothing. Each id must be valid."""

    def __init__(self, opts: dict[str, Any]) -> None:
        self.is_on = bool(opts["minion_data_cache"])
        self._cache = salt.cache.Cache(opts)
        self._has_own_bank = salt.version.__saltstack_version__.major >= 3008

    def is_relayed(self, minion: str) -> bool:
        """Whether the engine wrote what is cached."""
        return isinstance(self._read(minion).get(SITE_GRAIN), list)

    def is_direct(self, minion: str) -> bool:
        """Whether a minion that signs in to this master has left its grains."""
        grains = self._read(minion)
        return bool(grains) and not isinstance(grains.get(SITE_GRAIN), list)

    def store(self, minion: str, grains: dict[Any, Any], sites: list[str]) -> None:
        grains = {**grains, SITE_GRAIN: sites}
        if self.is_on and self._has_own_bank:
            self._cache.store("grains", minion, grains)
        elif self.is_on:
            self._cache.store(f"minions/{minion}", "data", {"grains": grains, "pillar": {}})

    def remove(self, minion: str) -> None:
        if self._has_own_bank:
            self._cache.flush("grains", minion)
        else:
            self._cache.flush(f"minions/{minion}")

    def _read(self, minion: str) -> dict[Any, Any]:
        if self._has_own_bank:
            grains = self._cache.fetch("grains", minion)
        else:
            grains = (self._cache.fetch(f"minions/{minion}", "data") or {}).get("grains")
        return grains if isinstance(grains, dict) else {}
