"""A caller at the top is told the same of a relayed minion as of a direct one.

Each cell is a caller, a job and a target. It runs twice: the job's subject is first a direct minion
and then a relayed one. Any other minion that the target takes in answers at once.
"""

import dataclasses
import functools
import itertools
import json
from typing import NamedTuple

import pytest

from harness import V3006, V3008, Minion
from harness.caller_site import HOST_MINIONS
from harness.callers import CALLERS, CALLERS_WITH_EXTENSION, call, side_by_side
from harness.extension import wait_enrolled, wait_placeholders
from harness.sharing import on_caller_sites

SITES = list(itertools.product((V3006, V3008), HOST_MINIONS))
#: The same with the extension on the upper master. CI runs those that have no host minion.
KNOWN_SITES = [(*site, "extension") for site in SITES]
SAMPLED = [*SITES, *(site for site in KNOWN_SITES if "absent" in site)]

#: The subject's seconds and code, and what a caller should show of it.
JOBS = {
    "quick": ((0, 0), "worked"),
    "long": ((35, 0), "worked"),
    "failing late": ((25, 3), "broke"),
    "dead": ((0, 0), "silent"),
}
TARGETS = {
    "name": lambda minion: (minion, "glob"),
    "glob": lambda minion: (f"{minion[:-1]}*", "glob"),
    "all": lambda _: ("*", "glob"),
    "list": lambda minion: ([minion], "list"),
    "grain": lambda minion: (f"id:{minion}", "grain"),
    "regex": lambda minion: (f"^{minion}$", "pcre"),
    "compound": lambda minion: (f"G@id:{minion} and not nobody", "compound"),
}


class Cell(NamedTuple):
    caller: str
    job: str
    target: str


def callers_of(site):
    return CALLERS_WITH_EXTENSION if site.has_extension else CALLERS


def sample(site, site_number):
    """Every caller, job and target on each site, and over all six each caller's every job."""
    jobs, targets = list(JOBS), list(TARGETS)
    return [
        Cell(caller, jobs[(n + site_number) % 4], targets[(n + 2 * site_number) % 7])
        for n, caller in enumerate(callers_of(site))
    ]


def run(site, cell, subject):
    plan = {subject: JOBS[cell.job][0]}
    # docs/callers.md has this among the cases that need more than a relay can do.
    is_beyond = (cell.caller, cell.target) == ("salt.state", "all") and not site.has_extension
    if site.host_minion and is_beyond:
        plan[site.relay.id] = (plan[subject][0], 0)
    return call(cell.caller, site.api, *TARGETS[cell.target](subject), plan)


def run_cells(site, cells):
    """For each cell, the verdicts with a direct and with a relayed subject."""
    calls = {
        (cell, is_relayed): functools.partial(run, site, cell, subject)
        for cell in cells
        if cell.job != "dead"
        for is_relayed, subject in enumerate(("direct", "behind"))
    }
    verdicts = side_by_side(calls)
    # `'*'` takes in every dead minion, so there is one at a time. It has left its grains behind.
    has_dead = any(cell.job == "dead" for cell in cells)
    for is_relayed, master in enumerate((site.upper, site.lower) if has_dead else ()):
        dead = Minion(master, "dead")
        site.lab.prove()
        if is_relayed and site.has_extension:
            wait_enrolled(site.upper, "dead", id="dead")
        dead.kill()
        try:
            verdicts |= side_by_side(
                {
                    (cell, is_relayed): functools.partial(run, site, cell, "dead")
                    for cell in cells
                    if cell.job == "dead"
                }
            )
        finally:
            dead.remove()
            if site.has_extension:
                wait_placeholders(site.upper, "behind")
    return {cell: (verdicts[cell, False], verdicts[cell, True]) for cell in cells}


def fault(site, cell, direct, relayed):
    """What is wrong with a cell's two verdicts, if anything."""
    subjects = ("dead", "dead") if cell.job == "dead" else ("direct", "behind")
    of_direct, of_relayed = direct.results.get(subjects[0]), relayed.results.get(subjects[1])
    if cell.job == "dead":
        if cell.caller == "plain" and (direct.code, of_direct) != (1, "silent"):
            return "the control is wrong"
    else:
        (seconds, _), shown = JOBS[cell.job]
        # rest_tornado waits for no minion past `gather_job_timeout`.
        if of_direct != (None if cell.caller == "rest_tornado" and seconds > 10 else shown):
            return "the control is wrong"
        # With `--static` the command exits with 0 whatever happens.
        fails = cell.job == "failing late" and cell.caller != "static"
        if direct.code is not None and bool(direct.code) != fails:
            return "the control's exit code is wrong"
    if direct.code != relayed.code:
        return "the exit codes differ"
    if of_direct != of_relayed and not may_differ(site, cell, of_direct, of_relayed):
        return "the results differ"
    for verdict, subject in zip((direct, relayed), subjects, strict=True):
        others = {minion: shown for minion, shown in verdict.results.items() if minion != subject}
        shows_relay = (
            cell.caller in SHOW_EVERY_KEY and cell.target == "all" and not site.host_minion
        )
        if shows_relay and others.get(site.relay.id) == "silent":
            del others[site.relay.id]
        bystanders = {"direct", "behind"} | ({site.relay.id} if site.host_minion else set())
        wanted = dict.fromkeys(bystanders - {subject} if cell.target == "all" else (), "worked")
        has_stopped = cell.caller == "failhard" and cell.job == "failing late"
        if others != wanted and not (has_stopped and others.items() <= wanted.items()):
            return "other minions are shown wrongly"
    return None


#: These list each key that their master matched and that did not answer, a syndic's too.
SHOW_EVERY_KEY = ("batch", "failhard", "LocalClient", "rest_cherrypy")


def may_differ(site, cell, of_direct, of_relayed):
    """The cases in docs/callers.md in which a dead minion is shown by one run only."""
    if site.has_extension:
        return False
    if cell.job == "dead" and (of_direct, of_relayed) == ("silent", None):
        if cell.caller in ("batch", "failhard"):
            return cell.target == "all"
        return cell.caller in SHOW_EVERY_KEY and site.upper.release == V3006
    return (*cell, of_direct, of_relayed) == ("salt.function", "dead", "list", None, "silent")


def assert_same_verdicts(site, cells):
    verdicts = run_cells(site, cells)
    for cell, pair in verdicts.items():
        print(json.dumps([cell, *map(dataclasses.asdict, pair)]))
    faults = [
        f"{cell}: {why}\n   direct: {direct}\n  relayed: {relayed}"
        for cell, (direct, relayed) in verdicts.items()
        if (why := fault(site, cell, direct, relayed))
    ]
    assert not faults, "\n".join(faults)


@pytest.mark.early
@on_caller_sites(*SAMPLED)
def test_a_sample_of_cells(caller_site, request):
    number = SAMPLED.index(request.node.callspec.params["caller_site"])
    assert_same_verdicts(caller_site, sample(caller_site, number))


@pytest.mark.long
@pytest.mark.parametrize("job", JOBS)
@on_caller_sites(*SITES, *KNOWN_SITES)
def test_every_cell(caller_site, job):
    cells = [Cell(caller, job, target) for target in TARGETS for caller in callers_of(caller_site)]
    assert_same_verdicts(caller_site, cells)
