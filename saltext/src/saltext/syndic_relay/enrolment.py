"""Keeps the master's placeholders and grains in step with the sites' inventories."""

from __future__ import annotations

import hashlib
import logging
import time
from collections.abc import Collection, Iterable
from typing import Any

import salt.payload

from .grain_cache import GrainCache
from .partners import has_same_minion
from .placeholders import Keys, RelayPath, is_valid_id
from .proofs import MOST_TIERS, Listed, Page, printable
from .records import Records
from .rules import Rule
from .sites import Minion, Refusal, Site

log = logging.getLogger(__name__)

#: Under one relay of this master, and likewise for the next.
MOST_SITES = 2_000
MOST_REFUSALS = 10_000

_OVER_MAX_BYTES = "over max_bytes"
_LINES_PER_PAGE = 10


class Enrolment:
    """The sites, and all that is on this master for them."""

    def __init__(self, opts: dict[str, Any]) -> None:
        self.keys = Keys(opts)
        self.grains = GrainCache(opts)
        self.records = Records(opts)
        self.sites = self.records.load_all()
        self._adopt_placeholders()

    def tree(self, top: Site) -> list[Site]:
        """The site and those below it."""
        return [site for site in self.sites.values() if site.is_within(top)]

    def apply(self, site: Site, page: Page, rule: Rule) -> None:
        """If the disk fails part of the way, the cursor stays, so the page can be applied again."""
        if page.is_first:
            site.unseen, site.rule = {*site.minions, *site.refused}, repr(rule)
            site.has_more_refused = False
        self._unlist(site, page.removed)
        room = _Room(rule, self.tree(self.sites[site.path[:1]]))
        turned_down, newly_refused = [], []
        for name, listed in page.minions.items():
            shown = name if is_valid_id(name) else printable(name)
            if site.unseen:
                site.unseen.discard(shown)
            earlier = site.refused.pop(shown, None)
            if refusal := self._enrol(site, name, listed, room):
                turned_down.append(name)
                site.has_more_refused |= room.refusals <= 0 and not earlier
                if earlier or room.refusals > 0:
                    site.refused[shown] = refusal
                    room.refusals -= not earlier
                if refusal != earlier:
                    newly_refused.append(f"{shown}: {refusal.reason}")
        self._release(site, turned_down)
        _log_refusals(site, newly_refused)
        for other in self.sites.values() if page.minions else ():
            # It may have been refused a minion before this relay had the same key for it.
            if other is not site and other.names == site.names:
                for name in other.refused.keys() & page.minions.keys():
                    self.check(other, name)
        site.cursor, site.digest, site.failure = page.cursor, page.digest, ""
        for note in set(page.notes) - set(site.notes):
            log.warning("syndic_relay: in the inventory of %s, %s", site.label, note)
        site.notes = page.notes
        if page.digest is not None:
            gone, site.unseen = site.unseen or (), None
            self._unlist(site, gone)
            self._follow_relays(site, page.relays)

    def check(self, site: Site, name: str) -> None:
        """Has the site read again if what is on this master for that id has changed."""
        refusal, minion = site.refused.get(name), site.minions.get(name)
        if refusal and refusal.kind == "clash" and self._clash(site, name, refusal.key) != refusal:
            del site.refused[name]
        elif minion and (self._clash(site, name, minion.key) or not self.keys.get(name)):
            self._release(site, [name])
        elif (
            minion and minion.fingerprint and self.grains.is_on and not self.grains.is_relayed(name)
        ):
            site.minions[name] = minion._replace(fingerprint=0)
        else:
            return
        site.is_stale = True

    def forget(self, site: Site) -> None:
        """Removes the site alone, not those below it."""
        self._release(site, list(site.minions))
        self.records.remove(site.path)
        del self.sites[site.path]

    def _enrol(self, site: Site, name: str, listed: Listed, room: _Room) -> Refusal | None:
        packed, heard, key = listed
        if not is_valid_id(name):
            return Refusal("id", "it cannot be a minion's id here")
        if not room.rule.allows(name):
            return Refusal("id", "`minions` does not allow this id")
        if clash := self._clash(site, name, key):
            return clash
        old = site.minions.get(name)
        if not old and room.minions <= 0:
            return Refusal("limit", f"max_minions is {room.rule.max_minions}")
        room.minions -= not old
        room.bytes += old.grain_bytes if old else 0
        grains, lacks = _decoded(packed, room.bytes)
        size = len(packed) if packed and not lacks else 0
        room.bytes -= size
        stored = hashlib.sha256(repr((site.names, lacks)).encode() + (packed or b""))
        fingerprint = int.from_bytes(stored.digest()[:7], "big")
        if lacks and not (old and old.lacks):
            log.warning(
                "syndic_relay: left out the grains of %s at %s: %s", name, site.label, lacks
            )
        is_new_here = not self.keys.get(name)
        if is_new_here:
            self.keys.add_placeholder(name, site.path)
        heard = max(min(heard, int(time.time())), old.heard if old else 0)
        site.minions[name] = Minion(0, size, heard, lacks, key)
        has_changed = not old or old.fingerprint != fingerprint
        if is_new_here or (has_changed and not self._is_outdone(site, name, is_first=not old)):
            self.grains.store(name, grains, site.names)
        site.minions[name] = Minion(fingerprint, size, heard, lacks, key)
        return None

    def _is_outdone(self, site: Site, name: str, is_first: bool) -> bool:
        """A master that the minion has left, or never had, has older grains than its partner."""
        own = site.minions[name]
        return any(
            theirs.fingerprint
            and theirs.grain_bytes
            and (not own.grain_bytes or (is_first and own.heard < theirs.heard))
            for theirs in (other.minions[name] for other in self._sharers(site, name))
        )

    def _sharers(self, site: Site, name: str) -> list[Site]:
        """The other relays of the site that have enrolled this minion of its."""
        paths = {*site.partners, self.keys.holder(name), (name,)} - {site.path, None}
        others = (self.sites[path] for path in paths if path in self.sites)
        key = site.minions[name].key
        return [other for other in others if has_same_minion(site, other, name, key)]

    def _clash(self, site: Site, name: str, key_hash: int) -> Refusal | None:
        """Why the id is another's, if it is."""
        key = self.keys.get(name)
        # A minion on the relay's host may share its id. The relay's key then serves for both.
        if site.path == (name,):
            if key and not self.grains.is_direct(name):
                return None
            why = "a minion of this master has the id, or its key is gone"
            return Refusal("clash", why, (), key_hash)
        if not key or key.holder == site.path:
            return None
        first = self.sites.get(key.holder or (name,))
        if first and has_same_minion(site, first, name, key_hash):
            return None
        why = f"this master has a real key of that name, which is {key.state}"
        if key.holder:
            why = f"{'/'.join(key.holder)} has enrolled it first"
        if key.holder and first and first.names == site.names:
            why += ", and the two masters are not known to have the same key for it"
        return Refusal("clash", why, key.holder or (), key_hash)

    def _unlist(self, site: Site, names: Collection[str]) -> None:
        """For ids that the site no longer has."""
        for name in names:
            site.refused.pop(name, None)
        self._release(site, names)

    def _release(self, site: Site, names: Iterable[str]) -> None:
        """Removes these from the site. Sites that were refused them, or room, are read again."""
        freed = set()
        for name in names:
            if name not in site.minions:
                continue
            if heirs := self._sharers(site, name):
                if self.keys.holder(name) == site.path:
                    self.keys.pass_placeholder_on(name, heirs[0].path)
                del site.minions[name]
                continue
            # Whoever has the id by now also has its grains.
            key = self.keys.get(name)
            if site.path == (name,):
                are_grains_ours = self.grains.is_relayed(name)
            else:
                are_grains_ours = not key or key.holder == site.path
            if are_grains_ours:
                self.grains.remove(name)
            self.keys.remove_placeholder(name, site.path)
            del site.minions[name]
            freed.add(name)
        for other in self.sites.values() if freed else ():
            shares_limits = other.path[0] == site.path[0]
            if (other is not site and _wants(other, freed)) or (
                shares_limits and _wants_room(other)
            ):
                other.is_stale = True

    def _follow_relays(self, site: Site, relays: list[str]) -> None:
        """A relay's id can pass for a minion's while its master has lost its list of syndics."""
        below = [other for other in self.sites.values() if other.path[:-1] == site.path]
        for child in below:
            if not any(child.relay in ids for ids in (relays, site.minions, site.refused)):
                log.warning("syndic_relay: the key of %s was deleted below", child.label)
                for gone in self.tree(child):
                    self.forget(gone)
        room = MOST_SITES - len(self.tree(self.sites[site.path[:1]]))
        # In a ring of masters an id comes round.
        new = [
            relay
            for relay in relays
            if (*site.path, relay) not in self.sites and relay not in site.path
        ]
        if len(site.path) >= MOST_TIERS:
            room = 0
        for relay in new[:room]:
            self._site_at((*site.path, relay))
        if len(new) > room:
            site.notes.append(
                f"{len(new) - room} relays below it are past the limit on sites or tiers"
            )

    def _adopt_placeholders(self) -> None:
        """Finds those that no record has, after a crash or the loss of the master's cache."""
        known = {name for site in self.sites.values() for name in site.minions}
        for name in self.keys.ids():
            if name not in known and (path := self.keys.holder(name)):
                self._site_at(path).minions[name] = Minion(0, 0, 0)
                self.sites[path].is_stale = True
        for path in list(self.sites):
            self._site_at(path)

    def _site_at(self, path: RelayPath) -> Site:
        for depth in range(1, len(path) + 1):
            if path[:depth] not in self.sites:
                self.sites[path[:depth]] = Site(path[:depth])
        return self.sites[path]


class _Room:
    """What a rule leaves to the sites under one relay of this master."""

    def __init__(self, rule: Rule, sites: list[Site]) -> None:
        self.rule = rule
        self.minions = rule.max_minions - sum(len(site.minions) for site in sites)
        minions = (minion for site in sites for minion in site.minions.values())
        self.bytes = rule.max_bytes - sum(minion.grain_bytes for minion in minions)
        self.refusals = MOST_REFUSALS - sum(len(site.refused) for site in sites)


def _decoded(packed: bytes | None, room: int) -> tuple[dict[Any, Any], str]:
    """The grains, or none and the reason. A minion without grains is still expected by its id."""
    if not packed:
        return {}, ""
    if len(packed) > room:
        return {}, _OVER_MAX_BYTES
    try:
        grains = salt.payload.loads(packed)
    except Exception:
        grains = None
    return (grains, "") if isinstance(grains, dict) else ({}, "not readable")


def _wants(site: Site, names: set[str]) -> bool:
    return site.has_more_refused or not names.isdisjoint(site.refused)


def _wants_room(site: Site) -> bool:
    return (
        site.has_more_refused
        or any(refusal.kind == "limit" for refusal in site.refused.values())
        or any(minion.lacks == _OVER_MAX_BYTES for minion in site.minions.values())
    )


def _log_refusals(site: Site, lines: list[str]) -> None:
    for line in lines[:_LINES_PER_PAGE]:
        log.warning("syndic_relay: %s may not enrol %s", site.label, line)
    if (more := len(lines) - _LINES_PER_PAGE) > 0:
        log.warning("syndic_relay: %s may not enrol %d more minions", site.label, more)
