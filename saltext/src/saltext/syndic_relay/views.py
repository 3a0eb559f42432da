"""The sites as the runner shows them."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Iterable
from typing import Any

from .proofs import printable
from .sites import Site

_MOST_NAMED = 20
#: These leave a queue without being lost.
_NOT_LOST = ("failed_over", "stale")
_JOBS_NOT_RUN = ("missed", "expired", "overflow")


def summary(site: Site, now: float) -> dict[str, Any]:
    try:
        backlog, losses = _backlog_and_losses(site.heartbeat)
    except (AttributeError, KeyError, TypeError):
        backlog = losses = None
    version = site.heartbeat.get("version")
    return {
        "site": site.name,
        "state": site.state(now),
        "last_heartbeat": moment(site.heartbeat_at),
        "version": printable(version, 40) if version else None,
        "minions": len(site.minions),
        "backlog": backlog,
        "losses": losses,
        "problems": _problems(site),
    }


def moment(seconds: float) -> str | None:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds)) if seconds else None


def tree(root: str, sites: list[Site], now: float) -> str:
    """`sites` are sorted by their paths."""
    last_below = {site.path[:-1]: site.path for site in sites}
    lines = [root]
    for site in sites:
        steps = [site.path[: depth + 1] for depth in range(len(site.path))]
        *above, is_last = [last_below.get(path[:-1]) == path for path in steps]
        stems = "".join("    " if has_ended else "|   " for has_ended in above)
        lines.append(f"{stems}{'`' if is_last else '|'}-- {_caption(site, now, ': ')}")
    return "\n".join(lines)


def dot(root: str, sites: list[Site], now: float) -> str:
    lines = ["digraph sites {", "  node [shape=box];", f'  "/" [label={_quoted(root)}];']
    for site in sites:
        node, parent = _quoted(site.label), _quoted("/".join(site.path[:-1]) or "/")
        colour = "" if site.state(now) == "up" else ", color=red"
        label = _quoted(_caption(site, now, "\n"))
        lines += [f"  {node} [label={label}{colour}];", f"  {parent} -> {node};"]
    return "\n".join([*lines, "}"])


def _caption(site: Site, now: float, separator: str) -> str:
    name = site.name if site.name == site.relay else f"{site.name} ({site.relay})"
    count = len(site.minions)
    return f"{name}{separator}{site.state(now)}, {count} minion{'' if count == 1 else 's'}"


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
    lower = site.heartbeat.get("lower")
    if isinstance(lower, dict) and (not lower.get("connected") or lower.get("stalled")):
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
