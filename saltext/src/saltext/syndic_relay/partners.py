"""Which relays are one site.

A relay says itself what its site is called, so a name proves nothing. Relays are partners if they
have the same name and also the same public key for a minion, which no other site knows.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterable, Mapping

from .placeholders import RelayPath
from .sites import Site


def has_same_minion(site: Site, other: Site, name: str, key: int) -> bool:
    """Whether `other` is of the same site, and has enrolled that id with that key."""
    theirs = other.minions.get(name)
    return bool(key and theirs and theirs.key == key and site.names and site.names == other.names)


def pair_up(sites: Mapping[RelayPath, Site]) -> list[Site]:
    """Brings each one's `partners` up to date, and gives those that have changed."""
    namesakes: dict[tuple[str, ...], list[Site]] = defaultdict(list)
    for site in sites.values():
        namesakes[tuple(site.names)].append(site)
    found: dict[RelayPath, set[RelayPath]] = defaultdict(set)
    for group in (group for names, group in namesakes.items() if names and len(group) > 1):
        homes: dict[tuple[str, int], list[RelayPath]] = defaultdict(list)
        for site in group:
            for name, minion in site.minions.items():
                homes[name, minion.key] += [site.path] * bool(minion.key)
        for paths in set(map(tuple, homes.values())):
            # The relays above two partners are partners too, though they may have no minions.
            for one, other in itertools.permutations(paths, 2):
                for depth in range(1, len(one) + 1):
                    found[one[:depth]].add(other[:depth])
    changed = []
    for path, site in sites.items():
        if (partners := sorted(found[path] - {path})) != site.partners:
            site.partners = partners
            changed.append(site)
    return changed


def relays_of(site: Site, sites: Mapping[RelayPath, Site]) -> list[Site]:
    """It and its partners."""
    return [site, *(sites[path] for path in site.partners if path in sites)]


def state_of(relays: Iterable[Site], now: float) -> str:
    """The state of a whole site."""
    first, *others = relays = list(relays)
    if not others or not any(relay.state(now) == "up" for relay in relays):
        return first.state(now)
    is_whole = all(relay.state(now) == "up" and relay.has_master for relay in relays)
    return "up" if is_whole else "degraded"
