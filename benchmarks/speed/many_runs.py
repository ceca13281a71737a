"""Many runs of five calls at once, in one process and one store, with the usual limit on files.

Each run makes one call, waits in a second until all the runs have got there, and then makes three
concurrently.
"""

import asyncio
import operator
import resource
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import Annotated, Any, TypedDict

from benchmarks.speed.isolation import Cost, measured
from benchmarks.speed.runtimes import FOREPLAN, FUNCTIONAL_API, STATE_GRAPH

OPEN_FILES = 1_024

_SECONDS = 0.05
_CALLS_SUMMED = 3
_SCRIPT = """
first = wait()
met = meet(after=[first])
parts = [wait(after=[met]) for _ in [1, 2, 3]]
return sum(parts)
"""

OneRun = Callable[[], Awaitable[Any]]


class Calls:
    """What every runtime calls."""

    everyone: asyncio.Barrier

    async def wait(self) -> int:
        return await asyncio.sleep(_SECONDS, 1)

    async def meet(self) -> None:
        await self.everyone.wait()


async def many_runs(runtime: str, size: int, store: Path) -> tuple[int, Cost]:
    """Return how many runs complete with the right result, and their cost."""
    prepared = {FOREPLAN: _foreplan, STATE_GRAPH: _state_graph, FUNCTIONAL_API: _functional_api}
    calls = Calls()

    async def counted(one_run: OneRun) -> bool:
        is_right = False
        with suppress(Exception):
            is_right = await one_run() == _CALLS_SUMMED
        if not is_right:
            await calls.everyone.abort()  # if it failed early, the others would wait for it
        return is_right

    with _limit_on_open_files():
        async with prepared[runtime](calls, store) as one_run:
            calls.everyone = asyncio.Barrier(1)
            await one_run()  # for the imports and the tables
            calls.everyone = asyncio.Barrier(size)
            with measured() as cost:
                completed = await asyncio.gather(*(counted(one_run) for _ in range(size)))
    return sum(completed), cost


@asynccontextmanager
async def _foreplan(calls: Calls, store: Path) -> AsyncIterator[OneRun]:
    from foreplan import Agent, tool
    from foreplan.testing import ScriptedModel

    tools = [tool(effect="read", retries=0)(call) for call in (calls.wait, calls.meet)]
    agent = Agent(tools, ScriptedModel([]), store=store)

    async def one_run() -> Any:
        return (await agent.execute(_SCRIPT)).output

    yield one_run


@asynccontextmanager
async def _functional_api(calls: Calls, store: Path) -> AsyncIterator[OneRun]:
    from langgraph.func import entrypoint, task

    from benchmarks.speed.runtimes.checkpointing import durable

    @task
    async def wait() -> int:
        return await calls.wait()

    @task
    async def meet() -> None:
        await calls.meet()

    async def main(_: int) -> int:
        await wait()
        await meet()
        return sum(await asyncio.gather(wait(), wait(), wait()))

    async with durable(lambda saver: entrypoint(saver)(main), store) as invoke:
        yield lambda: invoke(0)


class _State(TypedDict):
    total: Annotated[int, operator.add]


@asynccontextmanager
async def _state_graph(calls: Calls, store: Path) -> AsyncIterator[OneRun]:
    from langgraph.graph import START, StateGraph

    from benchmarks.speed.runtimes.checkpointing import durable

    async def first(state: _State) -> None:
        await calls.wait()

    async def meet(state: _State) -> None:
        await calls.meet()

    async def part(state: _State) -> _State:
        return {"total": await calls.wait()}

    graph = StateGraph(_State).add_sequence([first, meet]).add_edge(START, "first")
    for name in "abc":
        graph.add_node(name, part).add_edge("meet", name)
    async with durable(graph.compile, store) as invoke:

        async def one_run() -> Any:
            return (await invoke({"total": 0}))["total"]

        yield one_run


@contextmanager
def _limit_on_open_files() -> Iterator[None]:
    allowed, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (OPEN_FILES, most))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, most))
