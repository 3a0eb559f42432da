"""How much each measurement does."""

from dataclasses import dataclass

from harness.drill import FAULTS
from harness.redundant import LAYOUTS

#: A cost counts as flat if it is at most a quarter higher at the far end of a range.
FLAT = 0.8


@dataclass(frozen=True)
class Plan:
    runs: int = 5

    # Between real masters.
    paced_returns: int = 200
    jobs_down: int = 20
    small_returns: int = 10_000
    large_returns: int = 500

    # Between stand-ins.
    floor_bytes: int = 200_000_000
    job_size: int = 10_000
    jobs: int = 30
    highstates: int = 2_000
    highstate_bytes: int = 200_000
    #: The two ends of each range over which the cost of a return must be flat.
    job_counts: tuple[int, int] = (1, 100)
    job_sizes: tuple[int, int] = (100, 100_000)
    held_jobs: int = 10

    # With the extension.
    safety_pings: int = 1_000
    timed_pings: int = 9
    site_counts: tuple[int, int] = (10, 100)
    site_size: int = 1_000
    #: Two heartbeats.
    quiet_seconds: float = 120
    backlog: int = 1_000
    heavy_backlog: int = 60
    calm_pings: int = 15

    # In a site with two masters.
    layouts: tuple[str, ...] = LAYOUTS
    faults: tuple[str, ...] = tuple(FAULTS)
    #: Longer than the silence that is allowed.
    fault_seconds: float = 15


#: Enough to run each line of the benchmark, and too little to measure anything.
SMOKE = Plan(
    runs=1,
    paced_returns=5,
    jobs_down=1,
    small_returns=50,
    large_returns=3,
    floor_bytes=1_000_000,
    job_size=100,
    jobs=3,
    highstates=10,
    highstate_bytes=3_000,
    job_counts=(1, 4),
    job_sizes=(20, 400),
    held_jobs=2,
    safety_pings=3,
    timed_pings=1,
    site_counts=(1, 2),
    site_size=20,
    quiet_seconds=6,
    backlog=20,
    heavy_backlog=5,
    calm_pings=4,
    layouts=("hot",),
    faults=("freeze a relay",),
    fault_seconds=1,
)
