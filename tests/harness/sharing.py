"""Topologies that many tests share. Only this module and conftest.py know pytest.

The tests of one topology form an xdist group, so that it starts once. A worker keeps one shared
topology at a time: idle Salt daemons are not free.
"""

from collections.abc import Callable
from typing import Any

import pytest

from .lab import Lab
from .releases import PAIRS

#: The labs that a test uses, for its failure report.
LABS = pytest.StashKey[list[Lab]]()

#: For each shared fixture's function, a name that no other module's fixture has.
_labels: dict[Callable[..., Any], str] = {}


class Current:
    """The one shared topology that is running."""

    def __init__(self) -> None:
        self._group: str | None = None
        self._lab: Lab | None = None
        self._topology: Any = None

    def get(self, item: pytest.Item, build: Callable[[Lab], Any]) -> Any:
        group = group_of(item)
        reusable = self._group == group
        if not reusable:
            self.close()
        self._lab = self._lab or Lab()
        item.stash.setdefault(LABS, []).append(self._lab)
        # If what follows fails, the next test starts afresh.
        self._group = None
        if reusable:
            self._lab.restore()
        else:
            self._topology = build(self._lab)
            self._lab.prove()
            self._lab.save()
        self._group = group
        return self._topology

    def close(self) -> None:
        if self._lab:
            self._lab.close()
        self._group = self._lab = self._topology = None


current = Current()


def shared(build: Callable[..., Any]) -> Any:
    """Turns `build(lab)` into a fixture of the same name, whose daemons tests share.

    Before each test, daemons that the last one stopped, froze, reconfigured or added are put
    back as they were. With an indirect parameter, the call is `build(lab, parameter)`.
    """

    def fixture(request: pytest.FixtureRequest) -> Any:
        parameter = [request.param] if hasattr(request, "param") else []
        return current.get(request.node, lambda lab: build(lab, *parameter))

    _labels[fixture] = f"{build.__module__}.{build.__name__}"
    return pytest.fixture(fixture, name=build.__name__)


def group_of(item: pytest.Item) -> str | None:
    """Names the shared topology that a test uses."""
    if not isinstance(item, pytest.Function):
        return None
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    # Two modules may give different fixtures one name, so go by what pytest has resolved.
    for name, definitions in item._fixtureinfo.name2fixturedefs.items():
        if label := _labels.get(definitions[-1].func):
            parameter = parameters.get(name, PAIRS[0] if name == "site" else ())
            words = parameter if isinstance(parameter, tuple) else (parameter,)
            return "-".join(map(str, (label, *words)))
    return None


def on_pairs(*pairs: tuple[str, str]) -> pytest.MarkDecorator:
    """Runs a test on the `site` of each (upper, lower) pair of releases; by default all five."""
    return pytest.mark.parametrize("site", pairs or PAIRS, indirect=True, ids="-over-".join)


def on_caller_sites(*kinds: tuple[str, ...]) -> pytest.MarkDecorator:
    """Runs a test on the `caller_site` for each set of arguments of `build_caller_site`."""
    return pytest.mark.parametrize("caller_site", kinds, indirect=True, ids="-".join)


def on_known_sites(*releases: str) -> pytest.MarkDecorator:
    """Runs a test on the `caller_site` of each release whose upper master has the extension."""
    return on_caller_sites(*((release, "absent", "extension") for release in releases))
