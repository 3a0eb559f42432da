"""The sites behind this master's relays, and their minions, as the engine knows them.

A site is given by its name, by its relay's id, or by its path, such as `eu/fra1`.
"""

from __future__ import annotations

import time
from typing import Any

import salt.utils.event
from saltext.syndic_relay import views
from saltext.syndic_relay.records import Records
from saltext.syndic_relay.sites import Site, named

__opts__: dict[str, Any]

__outputter__ = {"graph": "txt"}


def sites() -> dict[str, dict[str, Any]]:
    """Each site's state, last heartbeat, version, minions, backlog, losses and problems.

    CLI Example:

    .. code-block:: bash

        salt-run syndic_relay.sites
    """
    everywhere, now = _all(), time.time()
    states = views.states(everywhere, now)
    return {site.label: views.summary(site, states[site.path], now) for site in everywhere}


def minions(site: str | None = None) -> dict[str, Any]:
    """The enrolled minions: all, or those of one site and the sites below it.

    CLI Example:

    .. code-block:: bash

        salt-run syndic_relay.minions fra1
    """
    if not (chosen := _all() if site is None else named(_all(), str(site))) and site is not None:
        return _failure(f"There is no site {site!r}")
    # Of the relays that have a minion, the one that heard it last counts.
    rows = ((name, m.heard, one.name) for one in chosen for name, m in one.minions.items())
    return {name: {"site": at, "last_heard": views.moment(when)} for name, when, at in sorted(rows)}


def find(minion: str) -> dict[str, Any]:
    """A minion's site, the relays on the way to it, and each site that was refused its id.

    CLI Example:

    .. code-block:: bash

        salt-run syndic_relay.find web1
    """
    name, everywhere = str(minion), _all()
    found: dict[str, Any] = {}
    if homes := [site for site in everywhere if name in site.minions]:
        home = max(homes, key=lambda site: site.minions[name].heard)
        state = views.states(everywhere, time.time())[home.path]
        found = {"site": home.name, "path": list(home.path), "state": state}
        found["last_heard"] = views.moment(home.minions[name].heard)
    for site in everywhere:
        if name in site.refused:
            found.setdefault("refused", {})[site.label] = site.refused[name].reason
    return found or _failure(f"No site has a minion {name!r}")


def graph(format: str = "text") -> str | dict[str, Any]:
    """The sites as a tree, in `text` or in Graphviz's `dot`.

    CLI Example:

    .. code-block:: bash

        salt-run syndic_relay.graph dot | dot -Tsvg > sites.svg
    """
    if not (draw := {"text": views.tree, "dot": views.dot}.get(format)):
        return _failure(f"The format is text or dot, not {format!r}")
    root, everywhere = str(__opts__["id"]).removesuffix("_master"), _all()
    return draw(root, everywhere, views.states(everywhere, time.time()))


def forget(site: str) -> dict[str, Any]:
    """Removes all that the engine made for a site and those below it. Gives the count of minions.

    A site whose relay still runs, and is still allowed, enrols them again at its next heartbeat.

    CLI Example:

    .. code-block:: bash

        salt-run syndic_relay.forget fra1
    """
    from saltext.syndic_relay.enrolment import Enrolment

    enrolment, removed = Enrolment(__opts__), {}
    if not (chosen := named(enrolment.sites.values(), str(site))):
        return _failure(f"There is no site {site!r}")
    with salt.utils.event.get_master_event(__opts__, __opts__["sock_dir"], listen=False) as bus:
        for one in sorted(chosen, key=lambda one: one.path, reverse=True):
            removed[one.label] = len(one.minions)
            enrolment.forget(one)
            bus.fire_event({"path": list(one.path)}, "syndic_relay/forgotten")
    return removed


def _all() -> list[Site]:
    return list(Records(__opts__).load_all().values())


def _failure(why: str) -> dict[str, Any]:
    """`salt-run` takes its exit code from `retcode`. It would exit with 0 after an exception."""
    return {"error": why, "retcode": 1}
