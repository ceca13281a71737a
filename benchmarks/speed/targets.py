"""The performance targets."""

from typing import NamedTuple

from benchmarks.speed.runtimes import FUNCTIONAL_API, STATE_GRAPH
from benchmarks.speed.suite import ByRuntime

CHAIN_SHARE, FAN_SHARE, STARTUP_SHARE = 0.45, 0.15, 0.5
COMPUTE_SHARE = 0.5
DAG_RATIO, STORED_MEGABYTES = 1.03, 2.5
GROWTH, SCALE_MEGABYTES = 12, 300
MANY_RUNS_MEGABYTES, THROUGHPUT_RATIO, RESULT_MEMORY_RATIO = 600, 3, 3


class Verdict(NamedTuple):
    what: str
    measured: float
    target: float
    is_minimum: bool = False

    @property
    def is_met(self) -> bool:
        return self.measured >= self.target if self.is_minimum else self.measured <= self.target


def best_peer(times: ByRuntime) -> float:
    return min(times[STATE_GRAPH], times[FUNCTIONAL_API])
