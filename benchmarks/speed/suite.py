"""The measurements. Runtimes are interleaved, so that noise affects them all equally."""

import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

from benchmarks.speed import compute, workloads
from benchmarks.speed.isolation import Cost, Measurer, in_fresh_process, measured, traced
from benchmarks.speed.runtimes import (
    ASYNC,
    BLOCKING,
    COMPREHENSION,
    FOREPLAN,
    FUNCTIONAL_API,
    STATE_GRAPH,
    Runtime,
)
from benchmarks.speed.startup import startup_seconds
from benchmarks.speed.trials import Trial
from benchmarks.speed.workloads import Workload

STEPS, MANY_STEPS = 1_000, 10_000
RUNS, MANY_RUNS = 1_000, 5_000
ROWS, MANY_ROWS, MOST_ROWS = 200, 2_000, 300_000
DAG_SEEDS = range(5)
PHASES = "check", "run", "resume"
_CONCURRENT = FOREPLAN, STATE_GRAPH, FUNCTIONAL_API

ByRuntime = dict[str, float]
Case = TypeVar("Case")


@dataclass(frozen=True)
class Growth:
    shape: str
    phase: str
    small: Cost
    large: Cost

    @property
    def in_time(self) -> float:
        return self.large.seconds / self.small.seconds

    @property
    def in_memory(self) -> float:
        return self.large.allocated_megabytes / self.small.allocated_megabytes


@dataclass(frozen=True)
class Suite:
    """Each property is measured when it is first read."""

    folder: Path
    """Holds the stores. On a disk in memory, a commit would cost next to nothing."""
    repeats: int

    @cached_property
    def chain_milliseconds(self) -> ByRuntime:
        return self.step_milliseconds(workloads.chain(STEPS), [*ASYNC, *BLOCKING])

    @cached_property
    def fan_milliseconds(self) -> ByRuntime:
        return self.step_milliseconds(workloads.fan(STEPS), [*ASYNC, *BLOCKING, COMPREHENSION])

    @cached_property
    def dag_over_critical_path(self) -> ByRuntime:
        _announce("dag")
        graphs, ratios = [workloads.dag(seed) for seed in DAG_SEEDS], {}
        for runtime in ASYNC:
            pairs = zip(self._trials(runtime, graphs), graphs, strict=True)
            ratios[runtime.name] = median(t.seconds / graph.critical_seconds for t, graph in pairs)
        return ratios

    @cached_property
    def stored_megabytes(self) -> ByRuntime:
        _announce("storage")
        workload = workloads.storage(STEPS)
        return {r.name: self._trials(r, [workload])[0].stored_megabytes for r in ASYNC}

    @cached_property
    def startup_seconds(self) -> dict[str, float]:
        _announce("start-up")
        return startup_seconds(self.repeats)

    @cached_property
    def compute_seconds(self) -> ByRuntime:
        _announce("computing")
        runtimes = compute.CPYTHON, compute.FOREPLAN, compute.SMOLAGENTS
        return self._medians(
            runtimes, lambda r: self._on_store("compute:seconds", r, compute.ORDERS)
        )

    @cached_property
    def growth(self) -> list[Growth]:
        return [*self._growth(workloads.chain), *self._growth(workloads.fan)]

    @cached_property
    def runs_a_second(self) -> ByRuntime:
        _announce(f"{RUNS:,} runs at once")

        def rate(runtime: str) -> float:
            completed, cost = self.runs_at_once(runtime, RUNS)
            return completed / cost.seconds

        return self._medians(_CONCURRENT, rate)

    @cached_property
    def many_runs(self) -> dict[str, tuple[int, Cost]]:
        """How many complete, and their cost."""
        _announce(f"{MANY_RUNS:,} runs at once")
        return {name: self.runs_at_once(name, MANY_RUNS) for name in _CONCURRENT}

    @cached_property
    def loop_seconds(self) -> dict[tuple[str, int], float]:
        """By runtime and number of rows."""
        _announce("a loop over rows")
        cases = list(product([FOREPLAN, FUNCTIONAL_API], [ROWS, MANY_ROWS]))
        return self._medians(cases, lambda c: self._on_store("large_results:loop_seconds", *c))

    @cached_property
    def memory_over_result(self) -> ByRuntime:
        _announce("a large result")
        result = in_fresh_process(f"{__package__}.large_results:result_megabytes", MOST_ROWS)
        return {
            runtime: self._on_store("large_results:added_megabytes", runtime, MOST_ROWS) / result
            for runtime in (FOREPLAN, FUNCTIONAL_API)
        }

    def step_milliseconds(self, workload: Workload, runtimes: Sequence[Runtime]) -> ByRuntime:
        _announce(workload.shape.name.lower())
        seconds = defaultdict(list)
        for _ in range(self.repeats):
            for runtime in runtimes:
                seconds[runtime] += [trial.seconds for trial in self._trials(runtime, [workload])]
        by_name = defaultdict(list)
        for runtime, times in seconds.items():
            by_name[runtime.name].append(median(times) * 1000 / len(workload.steps))
        return {name: min(forms) for name, forms in by_name.items()}

    def _growth(self, shape: Callable[[int], Workload]) -> list[Growth]:
        _announce(f"scale, {shape.__name__}")
        sizes = shape(STEPS), shape(MANY_STEPS)
        repeats = [[self.phases(size, measured) for size in sizes] for _ in range(self.repeats)]
        small, large = (
            _summary(timed, self.phases(size, traced))
            for size, timed in zip(sizes, zip(*repeats, strict=True), strict=True)
        )
        return [Growth(shape.__name__, phase, small[phase], large[phase]) for phase in PHASES]

    def runs_at_once(self, runtime: str, size: int) -> tuple[int, Cost]:
        return self._on_store("many_runs:many_runs", runtime, size)

    def _medians(
        self, cases: Sequence[Case], measure: Callable[[Case], float]
    ) -> dict[Case, float]:
        repeats = [{case: measure(case) for case in cases} for _ in range(self.repeats)]
        return {case: median(figures[case] for figures in repeats) for case in cases}

    def _on_store(self, function: str, *arguments: Any) -> Any:
        """Call a function of this package in a new process, with a new store as last argument."""
        with TemporaryDirectory(dir=self.folder) as own:
            return in_fresh_process(f"{__package__}.{function}", *arguments, Path(own, "runs.db"))

    def _trials(self, runtime: Runtime, given: Sequence[Workload]) -> list[Trial]:
        return in_fresh_process("benchmarks.speed.trials:trials", runtime, given, self.folder)

    def phases(self, workload: Workload, measure: Measurer) -> dict[str, Cost]:
        with TemporaryDirectory(dir=self.folder) as own:
            store = Path(own, "runs.db")
            return {
                phase: in_fresh_process(f"benchmarks.speed.scale:{phase}", workload, store, measure)
                for phase in PHASES
            }


def _summary(timed: Sequence[dict[str, Cost]], memory: dict[str, Cost]) -> dict[str, Cost]:
    return {
        phase: Cost(
            median(costs[phase].seconds for costs in timed),
            max(costs[phase].peak_megabytes for costs in timed),
            memory[phase].allocated_megabytes,
        )
        for phase in PHASES
    }


def _announce(workload: str) -> None:
    print(f"Measuring {workload} ...", file=sys.stderr)
