"""The wait for a run's turn in its thread, in a local store.

A run waits for each earlier one that is being run. It waits for one that is queued too, but such a
run may never get a worker. So it is taken over, as `Agent.wait` would take it. If that is not
possible, it is left to its agent's workers for a while, and then passed.
"""

import asyncio
from collections.abc import Awaitable, Callable

from foreplan.engine import RunStatus
from foreplan.engine.events import Warned
from foreplan.errors import ForeplanError, InputError
from foreplan.store import StoredRun, schedule
from foreplan.store.journal import root_id
from foreplan.store.polling import DECISION_POLL_SECONDS
from foreplan.store.threads import blocker
from foreplan.tools.context import CURRENT_STEP

TakeOver = Callable[[schedule.Scheduled], Awaitable[None]]
"""Drives a queued run that holds up another, or raises why it cannot."""

HEAD_START_SECONDS = 2.0
"""How long a queued run is left to its agent's workers, if there are any."""
PATIENCE_SECONDS = 60.0
"""How long it is left to them if it cannot be taken over."""


async def cannot_take_over(run: schedule.Scheduled) -> None:
    """The `TakeOver` of an executor that has no runner."""
    raise InputError("it has no worker.")


async def wait_for_turn(stored: StoredRun, take_over: TakeOver) -> list[Warned]:
    """Wait until no earlier run holds a run up, and return a warning for each that was passed."""
    journal, errors, passed = stored.journal, dict[str, ForeplanError](), list[str]()
    # A tool that waits for this run would never let its own run end.
    callers = [root_id(step.run_id)] if (step := CURRENT_STEP.get(None)) else []
    while run_id := blocker(journal, stored.id, ignored=[*passed, *callers]):
        run = schedule.scheduled(journal.store, run_id)
        if run and run.status is RunStatus.QUEUED:
            patience = PATIENCE_SECONDS if run_id in errors else HEAD_START_SECONDS
            is_late = journal.now() > (run.due_at or 0) + patience
            if is_late or not schedule.has_worker(journal.store, run.agent):
                if run_id in errors:
                    passed.append(run_id)
                    continue
                try:
                    await take_over(run)
                except ForeplanError as error:
                    errors[run_id] = error
        await asyncio.sleep(DECISION_POLL_SECONDS)
    return [
        Warned(f"This run went ahead of run {run_id} of its thread, still queued: {errors[run_id]}")
        for run_id in passed
    ]
