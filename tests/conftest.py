"""Fixtures and hooks for every test on real Salt. docs/testing.md explains them."""

import os
import re
from collections import Counter
from pathlib import Path

import pytest

from harness import PAIRS, Lab, SaltNotUp, build_site
from harness.caller_site import build_caller_site
from harness.releases import cache_dir
from harness.sharing import LABS, current, group_of, shared


@pytest.fixture
def lab(request):
    """An empty lab, for one test."""
    if not group_of(request.node):
        current.close()
    with Lab() as lab:
        request.node.stash.setdefault(LABS, []).append(lab)
        yield lab


@shared
def site(lab, releases=PAIRS[0]):
    """Two masters, the relay and a minion on each master. `on_pairs` picks the releases."""
    return build_site(lab, releases)


@shared
def caller_site(lab, parameter):
    """A site with Salt's default timeouts. `on_caller_sites` picks the kinds."""
    return build_caller_site(lab, *parameter)


def pytest_configure():
    os.environ["PATH"] += os.pathsep + str(cache_dir() / "bin")


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="also run the tests marked long")
    parser.addoption("--quick", action="store_true", help="only the tests marked quick")
    parser.addoption(
        "--write-not-up",
        type=Path,
        metavar="FILE",
        help="list the failed cases there, if in each a Salt daemon did not come up",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    left_out = set() if config.getoption("--long") else {"long"}
    if os.geteuid() != 0:
        left_out.add("root")
    unwanted = [item for item in items if any(map(item.get_closest_marker, left_out))]
    if config.getoption("--quick"):
        unwanted += [item for item in items if item not in unwanted and not is_quick(item)]
    config.hook.pytest_deselected(items=unwanted)
    items[:] = [item for item in items if item not in unwanted]
    sizes = Counter(filter(None, map(group_of, items)))
    early = {group_of(item) or item for item in items if item.get_closest_marker("early")}

    def longest_first(item):
        group = group_of(item)
        return (group or item) not in early, -sizes[group], group or ""

    items.sort(key=longest_first)
    for item in items:
        if group := group_of(item):
            item.add_marker(pytest.mark.xdist_group(group))


def is_quick(item):
    """Marked so, and on the first pair of releases: all of them share one pair of masters."""
    group = "-".join((f"{__name__}.site", *PAIRS[0]))
    return item.get_closest_marker("quick") and group_of(item) == group


def pytest_report_header():
    if os.geteuid() != 0:
        return "not root: the tests that switch users are left out"
    return None


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.failed:
        report.salt_not_up = bool(call.excinfo and call.excinfo.errisinstance(SaltNotUp))
        for lab in item.stash.get(LABS, []):
            report.sections.append((f"logs in {lab.root}", lab.log_tails()))
    return report


def pytest_terminal_summary(terminalreporter, config):
    path, stats = config.getoption("--write-not-up"), terminalreporter.stats
    failures = stats.get("failed", []) + stats.get("error", [])
    if path and all(getattr(report, "salt_not_up", False) for report in failures):
        # xdist puts a test's group after its id.
        cases = {re.sub(r"@[^@\]]*$", "", report.nodeid) for report in failures}
        path.write_text("".join(f"{case}\n" for case in sorted(cases)))


def pytest_sessionfinish():
    current.close()
