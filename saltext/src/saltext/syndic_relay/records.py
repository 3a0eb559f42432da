"""Each site's record in the master's cache, for the next start, the runner and `fleet`.

Format 1 has two entries for a site, under the SHA-256 of its path. The one in `syndic_relay/sites`
is small, and is written at each heartbeat. The one in `syndic_relay/minions` has the cursor and
the minions that it has led to. Losing either costs a new reading of that site's inventory.
"""

from __future__ import annotations

import hashlib
import logging
from typing import Any

import salt.cache

from .placeholders import RelayPath, is_valid_id
from .sites import Minion, Refusal, Site

log = logging.getLogger(__name__)

FORMAT = 1
_SITES = "syndic_relay/sites"
_MINIONS = "syndic_relay/minions"
_OF_SITE = ("names", "notes", "failure", "has_twin", "heartbeat", "heartbeat_at", "announced")


class Records:
    def __init__(self, opts: dict[str, Any]) -> None:
        self._cache = salt.cache.Cache(opts)

    def load_all(self) -> dict[RelayPath, Site]:
        sites = filter(None, map(self._load, self._cache.list(_SITES)))
        return {site.path: site for site in sorted(sites, key=lambda site: site.path)}

    def load(self, path: RelayPath) -> Site | None:
        return self._load(_key(path))

    def save(self, site: Site, with_minions: bool) -> None:
        if with_minions:
            # A reading from the start cannot be continued without its list of the unseen.
            is_resumable = site.unseen is None and not site.is_stale
            inventory = {
                "v": FORMAT,
                "cursor": site.cursor if is_resumable else None,
                "digest": site.digest if is_resumable else None,
                "rule": site.rule,
                "minions": site.minions,
                "refused": site.refused,
                "has_more_refused": site.has_more_refused,
            }
            self._cache.store(_MINIONS, _key(site.path), inventory)
        record = {name: getattr(site, name) for name in (*_OF_SITE, "partners")}
        counts = {"enrolled": len(site.minions), "refused": len(site.refused)}
        self._cache.store(
            _SITES, _key(site.path), {"v": FORMAT, "path": site.path, **record, **counts}
        )

    def remove(self, path: RelayPath) -> None:
        for bank in (_SITES, _MINIONS):
            self._cache.flush(bank, _key(path))

    def _load(self, key: str) -> Site | None:
        try:
            record = self._fetch(_SITES, key)
            if not record:
                return None
            site = Site(tuple(record["path"]), **{name: record[name] for name in _OF_SITE})
            site.partners = list(map(tuple, record["partners"]))
            if inventory := self._fetch(_MINIONS, key):
                site.minions = {id_: Minion(*row) for id_, row in inventory["minions"].items()}
                for id_, (kind, reason, holder, key_hash) in inventory["refused"].items():
                    site.refused[id_] = Refusal(kind, reason, tuple(holder), key_hash)
                for name in ("cursor", "digest", "rule", "has_more_refused"):
                    setattr(site, name, inventory[name])
            if not (site.path and all(map(is_valid_id, (*site.path, *site.minions)))):
                raise ValueError("it has an id that is not valid")
        except Exception as error:
            log.warning("syndic_relay: left out the record %s/%s: %r", _SITES, key, error)
            return None
        return site

    def _fetch(self, bank: str, key: str) -> Any:
        record = self._cache.fetch(bank, key)
        if record and record["v"] != FORMAT:
            raise ValueError(f"it has format {record['v']}, and this release reads {FORMAT}")
        return record


def _key(path: RelayPath) -> str:
    return hashlib.sha256("/".join(path).encode()).hexdigest()
