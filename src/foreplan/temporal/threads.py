"""The order of a thread's runs on Temporal, where each run is a workflow of its own.

A thread has a workflow too, which only lists the ids of its runs. A run joins that list by a
signal, once its own workflow has started, so every run in the list can be read. The client sends
the signal, which keeps its runs in the order in which it started them. The run sends it again, in
case the client has died first.
"""

import asyncio
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta

from temporalio import workflow

from foreplan.runtime.threads import MAX_RUNS, Thread, read_thread
from foreplan.store.journal import undo_id
from foreplan.temporal import messages
from foreplan.temporal.client import TemporalClient, in_background
from foreplan.temporal.journal import WorkflowJournal
from foreplan.temporal.messages import LogPage

_IDLE_TIME = timedelta(days=365)
"""How long a thread's workflow stays open after its last run has joined."""
_MAX_LISTED = 1000


@workflow.defn(name=messages.THREAD_WORKFLOW, sandboxed=False)
class ThreadWorkflow:
    """The list of a thread's runs."""

    @workflow.init
    def __init__(self, run_ids: list[str]) -> None:
        self._run_ids = run_ids
        self._has_grown = False

    @workflow.run
    async def run(self, run_ids: list[str]) -> None:
        """Stay open while runs join."""
        while not workflow.info().is_continue_as_new_suggested():
            with suppress(TimeoutError):
                await workflow.wait_condition(lambda: self._has_grown, timeout=_IDLE_TIME)
            if not self._has_grown:
                return
            self._has_grown = False
        workflow.continue_as_new(self._run_ids[-_MAX_LISTED:])

    @workflow.signal(name=messages.JOIN_SIGNAL)
    def join(self, run_id: str) -> None:
        """Add a run at the end, unless it is listed."""
        if run_id not in self._run_ids:
            self._run_ids.append(run_id)
            self._has_grown = True

    @workflow.query(name=messages.THREAD_QUERY)
    def list_runs(self) -> list[str]:
        """Return the ids of the runs, oldest first."""
        return self._run_ids


async def fetch_thread(client: TemporalClient, thread: str) -> Thread:
    """Read a thread's runs as they are now."""
    run_ids = await in_background(client.thread_runs(thread))
    return await _as_thread(run_ids, await _read_logs(client, run_ids[-MAX_RUNS:]))


async def fetch_earlier_runs(client: TemporalClient, thread: str, run_id: str) -> Thread | None:
    """Read the runs before a run in its thread, or return `None` while one of them is running."""
    if run_id not in (run_ids := await in_background(client.thread_runs(thread))):
        await in_background(client.join_thread(thread, run_id))
        run_ids = await in_background(client.thread_runs(thread))
    earlier, pages = run_ids[: run_ids.index(run_id)], list[LogPage]()
    # If any is running, it is most likely the last.
    for some in earlier[-1:], earlier[-MAX_RUNS:-1]:
        pages += await _read_logs(client, some)
        if any(page.is_running for page in pages):
            return None
    return await _as_thread(earlier, pages)


async def _read_logs(client: TemporalClient, run_ids: list[str]) -> list[LogPage]:
    """Read the logs of some runs and of their undos. No run waits for an undo."""
    ids = [*run_ids, *map(undo_id, run_ids)]
    pages = await asyncio.gather(*(in_background(client.read_log(one, 0)) for one in ids))
    pages[len(run_ids) :] = [p and replace(p, is_running=False) for p in pages[len(run_ids) :]]
    return [page for page in pages if page]


async def _as_thread(run_ids: list[str], pages: list[LogPage]) -> Thread:
    def read() -> Thread:
        journal = WorkflowJournal([line for page in pages for line in page.log])
        return read_thread(journal, run_ids).in_memory()

    return await asyncio.to_thread(read)
