"""The parts of the report. Each measures what it needs, and returns a table and its verdicts."""

import platform
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from importlib.metadata import version

from benchmarks.speed import compute, startup, targets
from benchmarks.speed.runtimes import AS_LOOP, FOREPLAN, FUNCTIONAL_API, STATE_GRAPH
from benchmarks.speed.suite import (
    MANY_ROWS,
    MANY_RUNS,
    MANY_STEPS,
    MOST_ROWS,
    ROWS,
    RUNS,
    STEPS,
    Suite,
)
from benchmarks.speed.targets import Verdict, best_peer
from benchmarks.tables import figure, table

_PEERS = "langgraph", "langgraph-checkpoint-sqlite", "smolagents"

Part = tuple[str, list[Verdict]]


def report(suite: Suite, parts: Iterable[str]) -> Iterator[str]:
    """Yield each table as soon as it is measured, and then that of the targets."""
    yield _versions()
    verdicts = []
    for name in parts:
        text, own = PARTS[name](suite)
        verdicts += own
        yield text
    yield table(["Target", "Bound", "Measured", "Met"], map(_verdict_row, verdicts))


def _verdict_row(verdict: Verdict) -> list[object]:
    bound = f"{'≥' if verdict.is_minimum else '≤'} {verdict.target:g}"
    return [verdict.what, bound, verdict.measured, "Yes" if verdict.is_met else "**No**"]


def _versions() -> str:
    peers = ", ".join(f"{name} {version(name)}" for name in _PEERS)
    return f"Python {platform.python_version()}, SQLite {sqlite3.sqlite_version}, {peers}\n"


def _steps(suite: Suite) -> Part:
    chain, fan = suite.chain_milliseconds, suite.fan_milliseconds
    dag, stored = suite.dag_over_critical_path, suite.stored_megabytes
    columns = {
        "chain, ms a step": chain,
        "fan, ms a step": fan,
        "dag ÷ critical path": {name: f"{ratio:.3f}" for name, ratio in dag.items()},
        "storage, MB": stored,
    }
    rows = [[name, *(column.get(name, "") for column in columns.values())] for name in sorted(fan)]
    return table(["Runtime", *columns], rows), [
        Verdict("chain ÷ LangGraph", chain[FOREPLAN] / best_peer(chain), targets.CHAIN_SHARE),
        Verdict("fan ÷ LangGraph", fan[FOREPLAN] / best_peer(fan), targets.FAN_SHARE),
        Verdict("comprehension ÷ LangGraph", fan[AS_LOOP] / best_peer(fan), targets.FAN_SHARE),
        Verdict("dag ÷ critical path", dag[FOREPLAN], targets.DAG_RATIO),
        Verdict("storage, MB", stored[FOREPLAN], targets.STORED_MEGABYTES),
    ]


def _startup(suite: Suite) -> Part:
    seconds = suite.startup_seconds
    return table(["Start-up", "Seconds"], seconds.items()), [
        Verdict(
            f"`{ours}` ÷ LangGraph", seconds[ours] / seconds[startup.PEER], targets.STARTUP_SHARE
        )
        for ours in (startup.IMPORT, startup.HELP)
    ]


def _computing(suite: Suite) -> Part:
    seconds = suite.compute_seconds
    share = seconds[FOREPLAN] / seconds[compute.SMOLAGENTS]
    verdict = Verdict("computing ÷ smolagents", share, targets.COMPUTE_SHARE)
    return table(["Computing", "Seconds"], seconds.items()), [verdict]


def _throughput(suite: Suite) -> Part:
    rates = suite.runs_a_second
    ratio = rates[FOREPLAN] / max(rates[STATE_GRAPH], rates[FUNCTIONAL_API])
    verdict = Verdict("runs a second ÷ LangGraph", ratio, targets.THROUGHPUT_RATIO, is_minimum=True)
    return table([f"{RUNS:,} runs at once", "Runs a second"], rates.items()), [verdict]


def _capacity(suite: Suite) -> Part:
    rows = [
        [name, done, cost.cpu_seconds, cost.peak_megabytes]
        for name, (done, cost) in suite.many_runs.items()
    ]
    completed, cost = suite.many_runs[FOREPLAN]
    return table([f"{MANY_RUNS:,} runs at once", "Completed", "CPU seconds", "Peak MB"], rows), [
        Verdict("runs at once, completed", completed, MANY_RUNS, is_minimum=True),
        Verdict("runs at once, peak MB", cost.peak_megabytes, targets.MANY_RUNS_MEGABYTES),
    ]


def _rows(suite: Suite) -> Part:
    seconds, memory = suite.loop_seconds, suite.memory_over_result
    growth = {name: seconds[name, MANY_ROWS] / seconds[name, ROWS] for name in memory}
    loops = [f"Loop over {count:,} rows, s" for count in (ROWS, MANY_ROWS)]
    rows = [
        [name, seconds[name, ROWS], seconds[name, MANY_ROWS], growth[name], memory[name]]
        for name in memory
    ]
    return table(["Runtime", *loops, "Growth", f"Memory ÷ {MOST_ROWS:,} rows"], rows), [
        Verdict("time for ten times the rows", growth[FOREPLAN], targets.GROWTH),
        Verdict("added memory ÷ the result", memory[FOREPLAN], targets.RESULT_MEMORY_RATIO),
    ]


def _scale(suite: Suite) -> Part:
    growth = suite.growth
    heading = [f"{STEPS:,} to {MANY_STEPS:,} steps", "Seconds", "Growth", "MB allocated", "Growth"]
    rows = [
        [
            f"{each.shape}, {each.phase}",
            f"{figure(each.small.seconds)} to {figure(each.large.seconds)}",
            each.in_time,
            f"{figure(each.small.allocated_megabytes)} to {figure(each.large.allocated_megabytes)}",
            each.in_memory,
            each.large.peak_megabytes,
        ]
        for each in growth
    ]
    peak = max(each.large.peak_megabytes for each in growth)
    return table([*heading, "Peak MB"], rows), [
        Verdict("scale, growth in time", max(each.in_time for each in growth), targets.GROWTH),
        Verdict("scale, growth in memory", max(each.in_memory for each in growth), targets.GROWTH),
        Verdict("scale, peak MB", peak, targets.SCALE_MEGABYTES),
    ]


PARTS: dict[str, Callable[[Suite], Part]] = {
    "steps": _steps,
    "startup": _startup,
    "throughput": _throughput,
    "capacity": _capacity,
    "rows": _rows,
    "computing": _computing,
    "scale": _scale,
}
