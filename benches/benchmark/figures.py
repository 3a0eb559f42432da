"""Samples, the comparisons made of them, and their form in the JSON report."""

import statistics
from collections import defaultdict
from typing import NotRequired, TypedDict


class Side(TypedDict):
    name: str
    median: float
    runs: list[float]


class Comparison(TypedDict):
    """`ratio` is above 1 where `measured` is better than `baseline`. `goal` is its least value."""

    what: str
    unit: str
    baseline: Side
    measured: Side
    ratio: float
    goal: float | None
    #: What else the run has counted.
    counts: NotRequired[dict[str, float]]


class Samples:
    """One value for each run, by what was measured and of whom."""

    def __init__(self) -> None:
        self._values: dict[tuple[str, str], list[float]] = defaultdict(list)

    def add(self, name: str, **values: float) -> None:
        for key, value in values.items():
            self._values[key, name].append(value)

    def compare(
        self, key: str, names: tuple[str, str], what: str, unit: str, goal: float | None = None
    ) -> Comparison:
        """Compares the medians of a baseline and another. A unit with `/s` in it is a rate."""
        baseline, measured = (self._side(key, name) for name in names)
        low, high = (baseline, measured) if "/s" in unit else (measured, baseline)
        return Comparison(
            what=what,
            unit=unit,
            baseline=baseline,
            measured=measured,
            ratio=rounded(high["median"] / low["median"]),
            goal=goal,
        )

    def _side(self, key: str, name: str) -> Side:
        values = self._values[key, name]
        runs = [rounded(value) for value in values]
        return Side(name=name, median=rounded(statistics.median(values)), runs=runs)


def rounded(value: float) -> float:
    return float(f"{value:.4g}")


def is_missed(row: Comparison) -> bool:
    return row["goal"] is not None and row["ratio"] < row["goal"]


def number(value: float) -> str:
    """Three significant digits, without an exponent."""
    return f"{float(f'{value:.3g}'):,.10g}"


def table(rows: list[Comparison]) -> str:
    lines = []
    for row in rows:
        sides = (
            f"{side['name']} {number(side['median'])} {row['unit']}"
            for side in (row["baseline"], row["measured"])
        )
        verdict = "MISSED" if is_missed(row) else "met"
        goal = "" if row["goal"] is None else f"goal {number(row['goal'])}x: {verdict}"
        lines.append([row["what"], *sides, f"{number(row['ratio'])}x", goal])
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("   ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
