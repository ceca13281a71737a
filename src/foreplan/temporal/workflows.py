"""The workflow of a run, which uses the same driver and engine as a local run.

Theory of operation
-------------------
The driver gets three replacements: a journal in memory, an `ActivityExecutor`, and a host with
Temporal's deterministic randomness and waiting. Its timers are asyncio's, which a workflow makes
durable. Decisions arrive as signals. Child runs are driven in the same workflow as their root, so
that one usage tracker enforces the limits.

The journal keeps a log of its rows. Clients read that by query, and each execution of the workflow
passes it to the next. The workflow continues as new whenever the run stops or its history grows
long. So a stopped run has no history to replay, and any later release can resume it.
"""

import asyncio
import logging
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from temporalio import workflow
from temporalio.common import RawValue

from foreplan.engine import RunStatus
from foreplan.engine.events import CancelRequested, Decision, RunEnded, RunResumed
from foreplan.errors import ForeplanError
from foreplan.runtime import decisions, tracing
from foreplan.runtime.driver import catch_up, drive
from foreplan.runtime.executor import Host
from foreplan.runtime.secrets import Vault
from foreplan.store import RunSummary, StoredRun
from foreplan.temporal import messages
from foreplan.temporal.executor import ActivityExecutor, ActivityRunner, Sessions
from foreplan.temporal.journal import WorkflowJournal
from foreplan.temporal.messages import (
    ActivityName,
    LogPage,
    SerializedError,
    UsageReply,
    WorkflowInput,
)

RETRY_DAYS = 7
"""How long the workflow of a failed run stays open, for `resume --retry`."""

# Temporal ends a workflow at 51,200 events or 50 MB, and takes 10,000 signals and 2,000 updates.
_MAX_EVENTS = 45_000
_MAX_BYTES = 40 * 2**20
_MAX_SIGNALS = 9000
_MAX_UPDATES = 1950
_MAX_TIMER_SECONDS = 365 * 86_400

logger = logging.getLogger("foreplan")


@workflow.defn(name=messages.RUN_WORKFLOW, sandboxed=False)
class RunWorkflow:
    """The workflow of a root run and its descendants."""

    @workflow.init
    def __init__(self, given: WorkflowInput) -> None:
        self._id, self._error = given.run_id, given.error
        self._initial_events = given.initial_events
        """Empty while the run is stopped."""
        self._journal = _DeterministicJournal(given.log)
        self._host = _WorkflowHost(self._journal)
        self._activities, self._sessions = ActivityRunner(), Sessions()
        self._executor = ActivityExecutor(self._journal, self._activities, self._sessions)
        self._signals = self._updates = 0
        self._is_cancelled = CancelRequested() in self._journal.decisions(self._id)
        self._has_expired = False

    @workflow.run
    async def run(self, given: WorkflowInput) -> LogPage:
        """Wait for a resume if the run is stopped, drive it, and then finish or continue as new."""
        if not self._initial_events:
            await self._wait_for_resume()
        if self._initial_events:
            await self._drive_while_history_fits()
        await workflow.wait_condition(workflow.all_handlers_finished)
        if self._is_cancelled and (stored := StoredRun.load_if_exists(self._journal, self._id)):
            decisions.cancel(stored)
        self._update_memo()
        if self._initial_events or not self._is_finished():
            log = self._journal.log
            workflow.continue_as_new(
                WorkflowInput(log, self._id, self._initial_events, self._error),
                memo=self._memo(),  # the default would lack the update above
            )
        Vault(self._id).release(RunStatus.COMPLETED)
        return self.read_log(0)

    @workflow.query(name=messages.READ_LOG_QUERY)
    def read_log(self, start: int) -> LogPage:
        """Return the log from line `start` on."""
        return LogPage(self._journal.log[start:], bool(self._initial_events), self._error)

    @workflow.query(name=messages.TRIAL_QUERY)
    def trial(self, query: messages.TrialQuery) -> messages.TrialReply:
        """Return the report on a trial that an activity has requested, if it has ended."""
        return self._sessions.trial(query)

    # Not an update: Temporal takes only ten at a time, and waiting calls can hold them all.
    @workflow.signal(name=messages.DECISION_SIGNAL)
    def decide(self, decision: Decision) -> None:
        """Store a person's decision."""
        self._signals += 1
        self._store_decision(decision)

    @workflow.signal(name=messages.DECISIONS_SIGNAL)
    def decide_all(self, batch: list[Decision]) -> None:
        """Store several decisions, either all or none."""
        self._signals += 1
        self._store_decision(*batch)

    @workflow.update(name=messages.RESUME_UPDATE)
    def resume(self, update: messages.ResumeUpdate) -> bool:
        """Resume the run, or return False if someone else has resumed it first."""
        self._updates += 1
        if self._initial_events or update.position != self._journal.position(self._id):
            return False
        self._initial_events, self._error = update.initial_events, None
        return True

    @workflow.update(name=messages.RESERVE_UPDATE)
    async def reserve(self, update: messages.ReserveUpdate) -> UsageReply:
        """Reserve a model call for an activity."""
        self._updates += 1
        return await self._sessions.reserve(update)

    @workflow.update(name=messages.CHARGE_UPDATE)
    async def charge(self, update: messages.ChargeUpdate) -> UsageReply:
        """Count a step or a revision for an activity."""
        self._updates += 1
        return await self._sessions.charge(update)

    @workflow.signal(name=messages.REPORT_SIGNAL)
    def report(self, signal: messages.ReportSignal) -> None:
        """Take an activity's events and finished model calls."""
        self._signals += 1
        self._sessions.receive(signal)

    def _store_decision(self, *batch: Decision) -> None:
        self._is_cancelled |= CancelRequested() in batch
        self._journal.add_decision(self._id, *batch)

    async def _wait_for_resume(self) -> None:
        """Wait for someone to resume the run, or resume it for a signal or at a deadline.

        A run that was started in the background is resumed for a decision too.
        """
        stored = StoredRun.load(self._journal, self._id)
        state = stored.state
        # After an error it would only fail again, without end.
        can_wake = state.status is RunStatus.WAITING and not self._error
        received, due_at = state.waits.received, state.waits.due_at if can_wake else None

        def must_wake() -> bool:
            return bool(self._initial_events) or self._is_cancelled or not self._host.accepts_calls

        def has_new_signal() -> bool:
            return can_wake and not received.issuperset(self._journal.signal_numbers)

        def has_new_decision() -> bool:
            decided = (
                self._journal.decisions(self._id) if can_wake and stored.start.is_queued else ()
            )
            return any(decision.question in state.questions for decision in decided)

        seconds: float | None = RETRY_DAYS * 86_400 if state.is_over else None
        if due_at is not None:
            seconds = _timer_seconds(due_at - self._journal.now())
        try:
            await self._wait_until(
                lambda: must_wake() or has_new_signal() or has_new_decision(), seconds
            )
        except TimeoutError:
            self._has_expired = state.is_over
        if not (must_wake() or self._has_expired):
            self._initial_events = [RunResumed(state.settings.limits)]

    async def _drive_while_history_fits(self) -> None:
        self._update_memo(RunStatus.RUNNING)
        before, driver = self._journal.position(self._id), asyncio.create_task(self._drive())
        await self._wait_until(lambda: driver.done() or self._must_continue_as_new())
        if not driver.done():
            self._host.is_continuing_as_new = True
            driver.cancel()
            await self._wait_until(driver.done)
        self._sessions.close_all()
        if not driver.cancelled():
            self._initial_events = []
        elif self._journal.position(self._id) > before:
            limits = StoredRun.load(self._journal, self._id).state.settings.limits
            self._initial_events = [RunResumed(limits)]

    async def _drive(self) -> None:
        journal, executor, host = self._journal, self._executor, self._host
        try:
            with journal.lease(self._id) as lease:
                stored = StoredRun.load_if_exists(journal, self._id) or StoredRun(journal, self._id)
                run = await drive(executor, stored, lease, self._initial_events, host=host)
            await catch_up(executor, journal, run, host=host)
        except Exception as error:
            if not isinstance(error, ForeplanError) and not workflow.unsafe.is_replaying():
                logger.exception("Run %s stopped on an unexpected error.", self._id)
            self._error = SerializedError.of(error)

    def _must_continue_as_new(self) -> bool:
        if self._host.accepts_calls:
            return False
        # No new call starts now. Wait for those in flight, unless a hard limit is near.
        return (
            self._activities.pending <= self._sessions.in_trial  # a trial waits for new calls
            or workflow.info().get_current_history_length() > _MAX_EVENTS
            or workflow.info().get_current_history_size() > _MAX_BYTES
            or self._signals > _MAX_SIGNALS
            or self._updates > _MAX_UPDATES
        )

    def _is_finished(self) -> bool:
        stored = StoredRun.load_if_exists(self._journal, self._id)
        if not stored or self._has_expired or self._is_cancelled:
            return True
        return not stored.can_resume(retry=True)

    def _update_memo(self, status: RunStatus | None = None) -> None:
        if memo := self._memo(status):
            workflow.upsert_memo(memo)

    def _memo(self, status: RunStatus | None = None) -> dict[str, RunSummary] | None:
        summary = self._journal.summary(self._id)
        if not summary:
            return None
        if status:
            summary = replace(summary, status=status, reason=None, due_at=None)
        return messages.memo_of(summary)

    async def _wait_until(
        self, condition: Callable[[], bool], seconds: float | None = None
    ) -> None:
        while True:
            try:
                return await workflow.wait_condition(condition, timeout=seconds)
            except asyncio.CancelledError:  # cancelling the workflow, as in Temporal's UI
                self._store_decision(CancelRequested())


@workflow.defn(name=messages.REQUEST_WORKFLOW, sandboxed=False)
class RequestWorkflow:
    """Runs a single activity for a client, which has no tools to validate a request with."""

    @workflow.run
    async def run(self, name: ActivityName, message: RawValue) -> Any:
        """Return the activity's result, or fail with its error."""
        try:
            return await ActivityRunner().run(name, message, RawValue)
        except ForeplanError as error:
            raise messages.to_failure(error) from None


def _timer_seconds(seconds: float) -> float:
    """Return a duration that Temporal takes. Waking early from a longer one does no harm."""
    return min(max(seconds, 0.001), _MAX_TIMER_SECONDS)


class _DeterministicJournal(WorkflowJournal):
    """A journal that takes its time from the workflow's history."""

    def now(self) -> float:
        return workflow.time()


class _WorkflowHost(Host):
    """The deterministic environment of a driver inside a workflow."""

    def __init__(self, journal: WorkflowJournal) -> None:
        self._journal = journal
        self.is_continuing_as_new = False

    @property
    def tracer(self) -> tracing.Tracer:
        return tracing.Tracer()  # a replay would trace everything again

    @property
    def accepts_calls(self) -> bool:
        return not workflow.info().is_continue_as_new_suggested()

    def jitter(self) -> float:
        return workflow.random().random()

    def warn(self, message: str) -> None:
        """Do nothing. The client logs each warning when it reads it."""

    async def wait_for_decisions(self, run: StoredRun, seen: int, seconds: float) -> None:
        before = self._journal.decision_count
        with suppress(TimeoutError):
            await workflow.wait_condition(
                lambda: self._journal.decision_count != before,
                timeout=None if math.isinf(seconds) else _timer_seconds(seconds),
            )

    def hold_resources(self, *call: object) -> None:
        """Do nothing. Only the worker that makes a call can tell when it has ended."""

    def interruption(self) -> RunEnded:
        if self.is_continuing_as_new:
            return RunEnded(RunStatus.RUNNING, interrupted=True)
        return super().interruption()
