"""Work on a large result: the time of a loop that refers to it, and the memory that it takes."""

import asyncio
from pathlib import Path
from typing import Any

import psutil

from benchmarks.speed.isolation import measured
from benchmarks.speed.runtimes import FOREPLAN, FUNCTIONAL_API

_LOOP = """
rows = fetch(count)
for row in rows:
    table = rows
    look(row["id"], len(table))
"""
_TOTAL = """
rows = fetch(count)
kept = [row for row in rows if row["id"] % 2]
return sum(row["total"] for row in kept)
"""

_looked: list[int] = []


async def fetch(count: int) -> list[dict[str, Any]]:
    return [{"id": n, "name": f"Customer {n}", "total": n * 1.5} for n in range(count)]


async def look(row: int, count: int) -> None:
    _looked.append(row)


async def loop_seconds(runtime: str, count: int, store: Path) -> float:
    """Time a loop over `count` rows, whose body names the whole list and makes one call."""
    run = _RUNTIMES[runtime]
    await run(_LOOP, 2, store)  # for the imports and the tables
    _looked.clear()
    with measured() as cost:
        await run(_LOOP, count, store)
    if sorted(_looked) != list(range(count)):
        raise RuntimeError(f"{runtime} did not make one call for each row")
    return cost.seconds


async def added_megabytes(runtime: str, count: int, store: Path) -> float:
    """Return how far the process grows while a run fetches, filters and totals `count` rows."""
    run = _RUNTIMES[runtime]
    await run(_TOTAL, 2, store)
    before = _resident_megabytes()
    with measured() as cost:
        total = await run(_TOTAL, count, store)
    if total != sum(n * 1.5 for n in range(1, count, 2)):
        raise RuntimeError(f"{runtime} did not return the total")
    return cost.peak_megabytes - before


async def result_megabytes(count: int) -> float:
    """Return how far the process grows by holding the rows."""
    before = _resident_megabytes()
    _held = await fetch(count)
    return _resident_megabytes() - before


async def _on_foreplan(script: str, count: int, store: Path) -> Any:
    from foreplan import Agent, Limits, tool
    from foreplan.testing import ScriptedModel

    tools = [tool(effect="read")(function) for function in (fetch, look)]
    agent = Agent(tools, ScriptedModel([]), store=store, limits=Limits(concurrency=count))
    return (await agent.execute(script, inputs={"count": count})).output


async def _on_langgraph(script: str, count: int, store: Path) -> Any:
    """Do what the script does. Here a variable is no step, and only the calls are stored."""
    from langgraph.func import entrypoint, task

    from benchmarks.speed.runtimes.checkpointing import durable

    fetch_task, look_task = task(fetch), task(look)

    async def main(count: int) -> Any:
        rows = await fetch_task(count)
        if script == _LOOP:
            return await asyncio.gather(*(look_task(row["id"], len(rows)) for row in rows))
        kept = [row for row in rows if row["id"] % 2]
        return sum(row["total"] for row in kept)

    async with durable(lambda saver: entrypoint(saver)(main), store) as invoke:
        return await invoke(count)


_RUNTIMES = {FOREPLAN: _on_foreplan, FUNCTIONAL_API: _on_langgraph}


def _resident_megabytes() -> float:
    return psutil.Process().memory_info().rss / 1e6
