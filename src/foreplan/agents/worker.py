"""The worker of a run store, which resumes an agent's runs as they become due.

Workers do not coordinate. Each polls the store's schedule, and a run's lease decides who gets it.

A run that stays due after an attempt, as when its tools have changed or its secrets are in another
process, is tried again after ever longer delays. Nothing is stored about that, since another worker
may be able to resume it.
"""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from foreplan.agents.background import (
    POLL_SECONDS,
    BackgroundRun,
    driven_by_wait,
    stop_all,
    warn_of_missing_worker,
)
from foreplan.agents.requests import RunOptions
from foreplan.engine import RunStatus
from foreplan.engine.limits import require_number
from foreplan.errors import ForeplanError, LeaseError
from foreplan.runtime import Run
from foreplan.store import Journal, StoredRun, schedule
from foreplan.store.schedule import Scheduled

if TYPE_CHECKING:
    from foreplan.agents.runner import LocalRunner

_MAX_RUNS = 32
_SWEEP_SECONDS = 1.0
"""How often it looks for dead owners, which takes a system call for each run in progress."""
_HEAD_START_SECONDS = 0.25
"""How long a decision is left to whoever made it, since `Agent.approve` resumes the run itself."""
_FIRST_DELAY_SECONDS, _MAX_DELAY_SECONDS = 1.0, 300.0

logger = logging.getLogger("foreplan.worker")


@asynccontextmanager
async def local_worker(
    runner: "LocalRunner", options: RunOptions, max_runs: int | None, grace: float
) -> AsyncIterator[None]:
    """Run a worker for as long as the block lasts. See `Agent.worker`."""
    max_runs = _MAX_RUNS if max_runs is None else max_runs
    require_number("the number of runs at once", max_runs, least=1)
    with runner.journal(must_exist=False) as journal:
        worker = _Worker(runner, options, journal, max_runs)
        try:
            with schedule.worker_lease(journal.store, runner.name):
                polling = asyncio.create_task(worker.poll())
                try:
                    yield
                finally:
                    polling.cancel()
        finally:
            await stop_all([*worker.running.values(), *driven_by_wait(runner)], grace)


@dataclass
class _Backoff:
    """When a run may be tried, as long as its place in the schedule stays the same."""

    run: Scheduled
    not_before: float
    delay: float
    error: str | None = None


class _Worker:
    """Polls the schedule, and keeps up to `max_runs` of its agent's runs going."""

    def __init__(
        self, runner: "LocalRunner", options: RunOptions, journal: Journal, max_runs: int
    ) -> None:
        self._runner, self._options, self._journal = runner, options, journal
        self._max_runs = max_runs
        self.running: dict[str, BackgroundRun] = {}
        self._backoffs: dict[str, _Backoff] = {}
        self._orphans: list[Scheduled] = []
        self._next_sweep = 0.0
        self._reported_agents = {runner.name}
        self._has_room = asyncio.Event()

    async def poll(self) -> None:
        """Take due runs until cancelled. An error is logged once, and outlasted."""
        last_error = None
        while True:
            self._has_room.clear()
            try:
                self._take_due_runs()
                last_error = None
            except Exception as error:
                if last_error != (last_error := str(error)):
                    _log_error("The worker cannot look for runs", error)
            with suppress(TimeoutError):
                async with asyncio.timeout(POLL_SECONDS):
                    await self._has_room.wait()

    def _take_due_runs(self) -> None:
        if len(self.running) >= self._max_runs:
            return
        if time.monotonic() >= self._next_sweep:
            self._sweep()
        limit = self._max_runs + len(self._backoffs)
        stuck = [run_id for run_id, backoff in self._backoffs.items() if backoff.error]
        due = schedule.due_runs(self._journal.store, self._runner.name, time.time(), limit, stuck)
        orphans, self._orphans = self._orphans, []
        for run in *orphans, *due:
            if len(self.running) >= self._max_runs:
                return
            if run.id not in self.running and self._is_time_for(run):
                self.running[run.id] = taken = BackgroundRun(self._runner, self._options, run.id)
                taken.task.add_done_callback(partial(self._on_stopped, self._backoffs[run.id]))

    def _sweep(self) -> None:
        store, now = self._journal.store, time.monotonic()
        self._next_sweep = now + _SWEEP_SECONDS
        self._orphans = schedule.orphaned_runs(store, self._runner.name, time.time())
        # A run that is still due would have been tried again by now.
        oldest = now - _MAX_DELAY_SECONDS
        self._backoffs = {k: v for k, v in self._backoffs.items() if v.not_before > oldest}
        for agent, run_id in schedule.agents_without_worker(store, time.time()).items():
            if agent not in self._reported_agents:
                self._reported_agents.add(agent)
                warn_of_missing_worker(run_id, agent)

    def _is_time_for(self, run: Scheduled) -> bool:
        now, backoff = time.monotonic(), self._backoffs.get(run.id)
        if not backoff or backoff.run != run:
            head_start = 0 if run.is_due(time.time()) else _HEAD_START_SECONDS
            self._backoffs[run.id] = backoff = _Backoff(run, now + head_start, _FIRST_DELAY_SECONDS)
        return backoff.not_before <= now

    def _on_stopped(self, backoff: _Backoff, task: "asyncio.Task[Run | None]") -> None:
        run = backoff.run
        del self.running[run.id]
        self._has_room.set()
        backoff.not_before = time.monotonic() + backoff.delay
        backoff.delay = min(backoff.delay * 2, _MAX_DELAY_SECONDS)
        if task.cancelled():
            return
        try:
            self._finish(run, task.result())
        except LeaseError:  # another process was first
            self._backoffs.pop(run.id, None)
        except Exception as error:
            if backoff.error != str(error):
                backoff.error = str(error)
                _log_error(f"Run {run.id} cannot continue on this worker", error)

    def _finish(self, run: Scheduled, stopped: Run | None) -> None:
        journal, has_ended = self._journal, run.status in (RunStatus.CANCELLED, RunStatus.FAILED)
        if stopped:
            reason = f": {stopped.reason}" if stopped.reason else "."
            logger.info("Run %s %s%s", run.id, stopped.status, reason)
        elif has_ended and StoredRun.load_current(journal, run.id).pending_decisions:
            logger.warning(
                "Run %s has a new decision, but was interrupted, so no worker resumes it. "
                "To continue it: foreplan resume %s",
                run.id,
                run.id,
            )
        schedule.clear_decision(journal.store, run)
        if schedule.scheduled(journal.store, run.id) != run:
            self._backoffs.pop(run.id, None)


def _log_error(what: str, error: Exception) -> None:
    is_expected = isinstance(error, ForeplanError)
    logger.error("%s: %s", what, error, exc_info=None if is_expected else error)
