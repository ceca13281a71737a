"""Foreplan on a task, really run: its planner, checker, engine and journal, by the wall clock."""

import asyncio
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.latency.cost import Cost
from benchmarks.latency.graphs import Call, Graph
from benchmarks.latency.model import ModelSpeed, SimulatedModel
from foreplan import Agent, RunStatus
from foreplan.plan import ToolSpec
from foreplan.tools import current_step


@dataclass(frozen=True)
class _SimulatedTool:
    spec: ToolSpec
    calls: Mapping[str, Call]
    """By step."""

    async def invoke(self, args: Mapping[str, Any]) -> Any:
        call = self.calls[current_step().step]
        return await asyncio.sleep(call.seconds, call.result)


async def answering(graph: Graph, speed: ModelSpeed, store: Path) -> Cost:
    """The model writes the plan, and in the end the answer, as it does in the other methods."""
    return await _run(graph, SimulatedModel(script_of(graph), graph.answer, speed), store)


async def returning(graph: Graph, speed: ModelSpeed, store: Path) -> Cost:
    """The plan returns the results that no other call needs, so the model is asked only once."""
    needed = {need for call in graph.calls for need in call.needs}
    last = [_step(index) for index in range(len(graph.calls)) if index not in needed]
    script = f"{script_of(graph)}return [{', '.join(last)}]\n"
    return await _run(graph, SimulatedModel(script, graph.answer, speed), store)


def script_of(graph: Graph) -> str:
    lines = []
    for index, call in enumerate(graph.calls):
        text = call.text
        if call.needs:
            after = f"after=[{', '.join(map(_step, call.needs))}]"
            text = f"{text.removesuffix(')')}{', ' if call.args else ''}{after})"
        lines.append(f"{_step(index)} = {text}\n")
    return "".join(lines)


async def _run(graph: Graph, model: SimulatedModel, store: Path) -> Cost:
    calls = {_step(index): call for index, call in enumerate(graph.calls)}
    agent = Agent([_SimulatedTool(spec, calls) for spec in graph.specs], model, store=store)
    started = time.perf_counter()
    run = await agent.run(graph.goal)
    seconds, usage = time.perf_counter() - started, run.usage
    if run.status is not RunStatus.COMPLETED:
        raise RuntimeError(f"{graph.goal!r} is {run.status}: {run.reason}")
    if any(run.steps[step].result != call.result for step, call in calls.items()):
        raise RuntimeError(f"{graph.goal!r} did not return the results of its calls")
    return Cost(seconds, usage.model_calls, usage.input_tokens, usage.output_tokens)


def _step(index: int) -> str:
    return f"s{index}"
