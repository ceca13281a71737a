"""How both of LangGraph's APIs are made durable: on SQLite, with `durability="sync"`."""

import secrets
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.pregel import Pregel

Build = Callable[[BaseCheckpointSaver], Pregel]
Invoke = Callable[[Any], Awaitable[Any]]


def _new_run() -> dict[str, Any]:
    return {"configurable": {"thread_id": secrets.token_hex(6)}, "recursion_limit": 1_000_000}


@asynccontextmanager
async def durable(build: Build, store: Path) -> AsyncIterator[Invoke]:
    async with AsyncSqliteSaver.from_conn_string(str(store)) as saver:
        await saver.setup()
        graph = build(saver)
        yield lambda given: graph.ainvoke(given, _new_run(), durability="sync")


@asynccontextmanager
async def durable_blocking(build: Build, store: Path) -> AsyncIterator[Invoke]:
    with SqliteSaver.from_conn_string(str(store)) as saver:
        saver.setup()
        graph = build(saver)

        async def invoke(given: Any) -> Any:
            return graph.invoke(given, _new_run(), durability="sync")

        yield invoke
