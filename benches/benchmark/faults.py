"""What each fault costs a site with two masters, in each layout."""

import dataclasses
from collections.abc import Callable

from harness import Lab
from harness.drill import MASTER_FAULTS, drill
from harness.redundant import build_redundant_site

from .figures import Comparison, Samples
from .plan import Plan

MOST_SILENCE = 10
PAUSE = 0.5


def measure(plan: Plan, say: Callable[[str], None]) -> list[Comparison]:
    rows = []
    for layout in plan.layouts:
        with Lab() as lab:
            site = build_redundant_site(lab, layout)
            for fault in plan.faults:
                cost, samples = drill(site, fault, plan.fault_seconds, PAUSE), Samples()
                say(f"{layout}, {fault}: {cost}")
                samples.add("goal", silence=MOST_SILENCE)
                samples.add("the relays' silence", silence=cost.relays_silence)
                what = f"{layout}, {fault}: {cost.lost} lost, {cost.repeated} repeated"
                rows.append(
                    samples.compare("silence", ("goal", "the relays' silence"), what, "s", 1)
                )
                rows[-1]["counts"] = dataclasses.asdict(cost)
                if cost.lost or cost.run_twice:
                    raise RuntimeError(f"returns were lost, or jobs ran twice: {cost}")
                if fault in MASTER_FAULTS:
                    site.bring_minions_home()
    return rows
