"""Finds placeholders and grains that were removed or replaced behind the engine's back."""

from __future__ import annotations

from collections.abc import Iterator

from .enrolment import Enrolment
from .sites import Site

#: A few percent of a core. A round of 100,000 minions takes 17 minutes.
_CHECKS_A_SECOND = 100
_LEAST_ROUND_SECONDS = 60.0


class Audit:
    def __init__(self, enrolment: Enrolment, now: float) -> None:
        self._enrolment = enrolment
        self._round: Iterator[tuple[Site, str]] = iter(())
        self._next_round = self._next_step = now

    def step(self, now: float) -> None:
        if now < self._next_step:
            return
        self._next_step = now + 1
        for _ in range(_CHECKS_A_SECOND):
            if not (next_up := next(self._round, None)):
                if now >= self._next_round:
                    self._round, self._next_round = self._all(), now + _LEAST_ROUND_SECONDS
                return
            self._enrolment.check(*next_up)

    def _all(self) -> Iterator[tuple[Site, str]]:
        for site in list(self._enrolment.sites.values()):
            yield from ((site, name) for name in [*site.minions, *site.refused])
