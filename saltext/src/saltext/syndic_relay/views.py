"""The sites as the runner shows them."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from .partners import relays_of, state_of
from .placeholders import RelayPath
from .proofs import printable
from .sites import Site

_MOST_NAMED = 20
#: These leave a queue without being lost.
_NOT_LOST = ("failed_over", "stale")
_JOBS_NOT_RUN = ("missed", "expired", "overflow")


def states(sites: Iterable[Site], now: float) -> dict[RelayPath, str]:
    """Each relay has the state of its whole site."""
    by_path = {site.path: site for site in sites}
    return {path: state_of(relays_of(site, by_path), now) for path, site in by_path.items()}


def summary(site: Site, state: str, now: float) -> dict[str, Any]:
    try:
        backlog, losses = _backlog_and_losses(site.heartbeat)
    except (AttributeError, KeyError, TypeError):
        backlog = losses = None
    is_unheard = state == "degraded" and site.state(now) != "up"
    version = site.heartbeat.get("version")
    return {
        "site": site.name,
        "state": state,
        "partners": ["/".join(path) for path in site.partners],
        "last_heartbeat": moment(site.heartbeat_at),
        "version": printable(version, 40) if version else None,
        "minions": len(site.minions),
        "backlog": backlog,
        "losses": losses,
        "problems": ["this relay is not heard"] * is_unheard + _problems(site),
    }


def moment(seconds: float) -> str | None:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds)) if seconds else None


def tree(root: str, sites: list[Site], state: Mapping[RelayPath, str]) -> str:
    """`sites` are sorted by their paths."""
    last_below = {site.path[:-1]: site.path for site in sites}
    lines = [root]
    for site in sites:
        steps = [site.path[: depth + 1] for depth in range(len(site.path))]
        *above, is_last = [last_below.get(path[:-1]) == path for path in steps]
        stems = "".join("    " if has_ended else "|   " for has_ended in above)
        lines.append(f"{stems}{'`' if is_last else '|'}-- {_caption(site, state, ': ')}")
    return "\n".join(lines)


def dot(root: str, sites: list[Site], state: Mapping[RelayPath, str]) -> str:
    lines = ["digraph sites {", "  node [shape=box];", f'  "/" [label={_quoted(root)}];']
    for site in sites:
        node, parent = _quoted(site.label), _quoted("/".join(site.path[:-1]) or "/")
        colour = "" if state[site.path] == "up" else ", color=red"
        label = _quoted(_caption(site, state, "\n"))
        lines += [f"  {node} [label={label}{colour}];", f"  {parent} -> {node};"]
    return "\n".join([*lines, "}"])


def _caption(site: Site, state: Mapping[RelayPath, str], separator: str) -> str:
    name = site.name if site.name == site.relay else f"{site.name} ({site.relay})"
    count = len(site.minions)
    return f"{name}{separator}{state[site.path]}, {count} minion{'' if count == 1 else 's'}"


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'


def _backlog_and_losses(heartbeat: dict[str, Any]) -> tuple[int | None, int | None]:
    """Counted as `syndic-relay fleet` counts them."""
    uppers = heartbeat["uppers"]
    flows = [upper[kind] for upper in uppers for kind in ("returns", "events")]
    lost: Iterable[int] = [
        *heartbeat["lower"]["skipped"].values(),
        *(n for flow in flows for why, n in flow["dropped"].items() if why not in _NOT_LOST),
        *(upper["jobs"].get(fate, 0) for upper in uppers for fate in _JOBS_NOT_RUN),
    ]
    return sum(flow["queued"] for flow in flows), sum(lost)


def _problems(site: Site) -> list[str]:
    problems = [site.failure] if site.failure else []
    if not site.has_master:
        problems.append("its master is away or has stalled")
    if not site.names:
        problems.append("it has not answered an ask for its inventory, as salt-syndic never does")
    problems += site.notes
    refused = [
        f"{name} is not enrolled: {why.reason}" for name, why in sorted(site.refused.items())
    ]
    problems += refused[:_MOST_NAMED]
    if len(refused) > _MOST_NAMED or site.has_more_refused:
        problems.append(f"at least {max(len(refused) - _MOST_NAMED, 1)} more are not enrolled")
    lacking = Counter(minion.lacks for minion in site.minions.values() if minion.lacks)
    return problems + [
        f"the grains of {n} minions are left out: {why}" for why, n in lacking.items()
    ]
