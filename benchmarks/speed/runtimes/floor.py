"""The least that a durable runtime can do: asyncio, and one SQLite commit a turn."""

import asyncio
import sqlite3
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from pathlib import Path

from benchmarks.speed.runtimes import Start
from benchmarks.speed.workloads import Workload


@asynccontextmanager
async def prepared(workload: Workload, store: Path) -> AsyncIterator[Start]:
    with closing(sqlite3.connect(store)) as database:
        database.execute("PRAGMA journal_mode = WAL")
        database.execute("PRAGMA synchronous = FULL")
        database.execute("PRAGMA wal_autocheckpoint = 256")  # as Foreplan does
        database.execute("CREATE TABLE events (step INTEGER, kind TEXT, result TEXT)")
        yield lambda: _run(workload, database)


async def _run(workload: Workload, database: sqlite3.Connection) -> list[str]:
    unmet = [len(step.needs) for step in workload.steps]
    dependents = defaultdict(list)
    for index, step in enumerate(workload.steps):
        for need in step.needs:
            dependents[need].append(index)
    results: dict[int, str] = {}
    arrivals = asyncio.Queue[int]()

    async def perform(index: int) -> None:
        results[index] = await workload.perform(index)
        arrivals.put_nowait(index)

    ready, ended = [index for index, count in enumerate(unmet) if not count], []
    async with asyncio.TaskGroup() as running:
        while True:
            rows = [(index, "ended", results[index]) for index in ended]
            rows += [(index, "started", None) for index in ready]
            with database:
                database.executemany("INSERT INTO events VALUES (?, ?, ?)", rows)
            if len(results) == len(workload.steps):
                return [results[index] for index in range(len(results))]
            for index in ready:
                running.create_task(perform(index))
            ready, ended = [], [await arrivals.get()]
            ended += [arrivals.get_nowait() for _ in range(arrivals.qsize())]
            for later in (later for index in ended for later in dependents[index]):
                unmet[later] -= 1
                if not unmet[later]:
                    ready.append(later)
