"""The executor inside a workflow, which runs each of its methods as an activity on some worker.

The run's usage tracker and event inbox stay in the workflow, so no worker can overspend. An
activity that needs them gets a numbered session, and calls back under that number: by update to
reserve or charge, and by signal to settle or to emit an event. A planner requests a trial by
signal, and polls for the report by query, since Temporal lets only ten updates wait at a time.

Temporal never retries an activity by itself here. Only this module knows which are safe to repeat.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import timedelta
from itertools import count
from typing import Any, Self, TypeVar

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError

from foreplan.engine import Cause, Limits
from foreplan.engine.events import (
    Event,
    ModelCalled,
    Noted,
    RunStarted,
    StepCompleted,
    StepFailed,
    TrialStarted,
)
from foreplan.errors import ForeplanError, LimitError
from foreplan.models.protocol import TextCallback
from foreplan.plan import Effect, ToolSpec
from foreplan.plan.spec import Schema
from foreplan.planners.trials import Trial
from foreplan.runtime.executor import ChildRef, GivenSettings, Prices
from foreplan.runtime.planning import PlanningCommand
from foreplan.runtime.tool_calls import Attempt
from foreplan.runtime.trials import RunTrial
from foreplan.runtime.usage import Emit, Pricing, Reservation, UsageTracker, WorkContext
from foreplan.store import StoredRun
from foreplan.temporal import messages
from foreplan.temporal.journal import WorkflowJournal
from foreplan.temporal.messages import ActivityName, SerializedError, TrialReply, UsageReply
from foreplan.tools import Tool

Result = TypeVar("Result")

_MAX_WORKERS = 5
"""How many workers may try an activity that is safe to repeat, if each of them is lost."""
_HEARTBEAT_TIMEOUT = timedelta(seconds=30)  # loading a model can hold the GIL for 10 seconds
_NO_TIMEOUT = timedelta(days=365)  # the worker applies the call's own time-out
_MAX_PENDING = 1000  # Temporal allows 2,000
_FIRST_POLL_SECONDS, _LONGEST_POLL_SECONDS = 0.2, 2.0

_SESSION_CLOSED = UsageReply(refusal="the run no longer waits for this work")
_COMMAND_NAMES = {type(command): name for name, command in messages.PLANNING_COMMANDS.items()}


class WorkerLostError(ForeplanError):
    """An activity's worker stopped responding. The work may have been done, wholly or partly."""


@dataclass(frozen=True)
class ActivityExecutor:
    """The `runtime.executor.Executor` of a run in a workflow."""

    journal: WorkflowJournal
    activities: "ActivityRunner"
    sessions: "Sessions"
    path: messages.AgentPath = ()

    @property
    def tools(self) -> Mapping[str, Tool]:
        return {}

    async def call(
        self, attempt: Attempt, context: WorkContext, usage: UsageTracker, emit: Emit
    ) -> Event:
        """Try a write once. Retry any other call on another worker if its own is lost."""
        effect, tries = attempt.spec.effect, 0

        def start(session: int) -> Awaitable[Event]:
            nonlocal tries
            tries += 1
            message = messages.CallInput(attempt, self.path, context, session)
            summary = f"{attempt.step}: {attempt.spec.name}"
            return self.activities.run_once(ActivityName.CALL, message, Event, summary)

        max_tries = 1 if effect is Effect.WRITE else _MAX_WORKERS
        try:
            event = await self._in_session(start, context, usage, emit, max_tries)
        except WorkerLostError as error:
            return attempt.failed(str(error), Cause.TIMEOUT)
        if tries > 1 and effect is Effect.IDEMPOTENT and isinstance(event, StepFailed):
            return replace(event, cause=Cause.TIMEOUT)  # the lost worker's call may have acted
        return event

    async def validate(self, call: Attempt, run_id: str) -> Event:
        message = messages.ValidateInput(call, run_id, self.path)
        event: Event = await self.activities.run(ActivityName.VALIDATE, message, Event)
        return event

    async def check_output(self, output: StepCompleted, schema: Schema, run_id: str) -> Event:
        message = messages.CheckOutputInput(output, schema, run_id)
        event: Event = await self.activities.run(ActivityName.CHECK_OUTPUT, message, Event)
        return event

    def plan(
        self,
        command: PlanningCommand,
        stored: StoredRun,
        context: WorkContext,
        usage: UsageTracker,
        emit: Emit,
        on_text: TextCallback,
        run_trial: RunTrial,
    ) -> Awaitable[list[Event]]:
        log, name = list(self.journal.log), _COMMAND_NAMES[type(command)]

        def start(session: int) -> Awaitable[list[Event]]:
            message = messages.PlanInput(log, name, self.path, context, session)
            return self.activities.run_once(ActivityName.PLAN, message, list[Event], name)

        return self._in_session(start, context, usage, emit, _MAX_WORKERS, run_trial)

    async def load_thread(self, stored: StoredRun) -> list[Event]:
        """Poll from the workflow, so that no worker is held while an earlier run is running."""
        delay = _FIRST_POLL_SECONDS
        while True:
            message = messages.LoadThreadInput(self.journal.log, stored.id)
            events: list[Event] = await self.activities.run(
                ActivityName.LOAD_THREAD, message, list[Event]
            )
            if events:
                return events
            await asyncio.sleep(delay)
            delay = min(delay * 1.5, _LONGEST_POLL_SECONDS)

    async def pricing(self, prices: Prices, limits: Limits, settings: GivenSettings) -> Pricing:
        message = messages.PricingInput(self.path, prices, limits, settings)
        pricing: Pricing = await self.activities.run(ActivityName.PRICING, message, Pricing)
        return pricing

    async def compatible_specs(self, stored: StoredRun) -> tuple[ToolSpec, ...]:
        message = messages.CompatibleSpecsInput(self.journal.log, stored.id, self.path)
        specs = await self.activities.run(ActivityName.COMPATIBLE_SPECS, message, list[ToolSpec])
        return tuple(specs)

    def for_child(self, child: ChildRef) -> Self:
        return replace(self, path=(*self.path, child))

    async def child_start(self, args: dict[str, Any]) -> RunStarted:
        message = messages.ChildStartInput(self.path, args)
        start: RunStarted = await self.activities.run(ActivityName.CHILD_START, message, RunStarted)
        return start

    async def _in_session(
        self,
        start: Callable[[int], Awaitable[Result]],
        context: WorkContext,
        usage: UsageTracker,
        emit: Emit,
        tries: int,
        run_trial: RunTrial | None = None,
    ) -> Result:
        """Run an activity on at most `tries` workers, with a new session for each."""
        try:
            with self.sessions.open(context, usage, emit, run_trial) as session:
                result = await start(session)
        except WorkerLostError:
            if tries == 1:
                raise
            return await self._in_session(start, context, usage, emit, tries - 1, run_trial)
        context.replies.clear()  # the activity has used them
        return result


class ActivityRunner:
    """Starts a workflow's activities, and tells a lost worker from one that raised an error."""

    def __init__(self) -> None:
        self.pending = 0
        """How many activities are running or waiting to start."""
        self._slots = asyncio.Semaphore(_MAX_PENDING)

    async def run(self, name: ActivityName, message: Any, result_type: Any) -> Any:
        """Run an activity that has no side effect or cost, again if its worker is lost."""
        for _ in range(_MAX_WORKERS - 1):
            with suppress(WorkerLostError):
                return await self.run_once(name, message, result_type)
        return await self.run_once(name, message, result_type)

    async def run_once(
        self, name: ActivityName, message: Any, result_type: Any, summary: str = ""
    ) -> Any:
        """Run an activity on one worker. If it returns despite a cancellation, its result counts.

        Raises:
            WorkerLostError: The worker stopped responding.
            ForeplanError: The activity raised.
        """
        self.pending += 1
        try:
            async with self._slots:
                activity = workflow.start_activity(
                    name,
                    message,
                    result_type=result_type,
                    summary=summary[:200] or None,
                    start_to_close_timeout=_NO_TIMEOUT,
                    heartbeat_timeout=_HEARTBEAT_TIMEOUT,
                    retry_policy=RetryPolicy(maximum_attempts=1),
                    cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
                )
                return await _result_of(activity)
        finally:
            self.pending -= 1


async def _result_of(activity: workflow.ActivityHandle[Any]) -> Any:
    is_cancelled = False
    while not activity.done():
        try:
            await asyncio.wait([activity])
        except asyncio.CancelledError:
            is_cancelled = activity.cancel() or is_cancelled
    try:
        return activity.result()
    except ActivityError as failure:
        if is_cancelled:
            raise asyncio.CancelledError from None
        lost = WorkerLostError(f"its worker was lost ({failure.cause})")
        raise messages.from_failure(failure) or lost from None


@dataclass
class _Session:
    """The workflow's side of one running activity."""

    context: WorkContext
    """Collects the activity's replies and notes, for the next worker if this one is lost."""
    usage: UsageTracker
    emit: Emit
    run_trial: RunTrial | None
    unsettled: list[int] = field(default_factory=list)
    handlers: list[asyncio.Task[Any]] = field(default_factory=list)
    """The tasks that are handling the activity's updates."""
    trials: dict[str, asyncio.Future[Trial]] = field(default_factory=dict)

    async def reserve(self, update: messages.ReserveUpdate) -> Reservation:
        reservation = await self.usage.reserve(update.input_tokens, update.pricing)
        self.unsettled.append(reservation.number)
        return reservation

    def receive(self, report: messages.Report) -> None:
        if isinstance(started := report.event, TrialStarted) and self.run_trial:
            if started.key not in self.trials:
                self.trials[started.key] = asyncio.ensure_future(self.run_trial(started))
        elif event := report.event:
            self.emit(event)
            if isinstance(event, Noted):
                self.context.notes[event.key] = event.result
        elif report.reservation is not None and report.reservation in self.unsettled:
            self.unsettled.remove(report.reservation)
            self.usage.settle(report.reservation, report.call)
            if isinstance(report.call, ModelCalled) and report.call.finish:
                self.context.replies.append(report.call)

    def close(self) -> None:
        for handler in *self.handlers, *self.trials.values():
            handler.cancel()
        for reservation in self.unsettled:
            self.usage.settle(reservation, None)


class Sessions:
    """Routes the updates and signals of running activities to the runs that they work for."""

    def __init__(self) -> None:
        self._open: dict[int, _Session] = {}
        self._numbers = count()

    @contextmanager
    def open(
        self, context: WorkContext, usage: UsageTracker, emit: Emit, run_trial: RunTrial | None
    ) -> Iterator[int]:
        """Yield the number of a new session. When it closes, unsettled calls stay charged."""
        number = next(self._numbers)
        self._open[number] = _Session(context, usage, emit, run_trial)
        try:
            yield number
        finally:
            if session := self._open.pop(number, None):
                session.close()

    @property
    def in_trial(self) -> int:
        """How many activities are waiting for a trial."""
        trials = (session.trials.values() for session in self._open.values())
        return sum(not all(trial.done() for trial in each) for each in trials)

    def close_all(self) -> None:
        """Close every session, or an update would wait for ever on a driver that has stopped."""
        while self._open:
            self._open.popitem()[1].close()

    async def reserve(self, update: messages.ReserveUpdate) -> UsageReply:
        """Reserve a model call for an activity."""
        return await self._reply(update.session, lambda session: session.reserve(update))

    async def charge(self, update: messages.ChargeUpdate) -> UsageReply:
        """Count a step or a revision for an activity."""
        return await self._reply(
            update.session, lambda session: session.usage.charge(update.charge)
        )

    def receive(self, signal: messages.ReportSignal) -> None:
        """Apply an activity's reports, unless its session has closed."""
        if session := self._open.get(signal.session):
            for report in signal.reports:
                session.receive(report)

    def trial(self, query: messages.TrialQuery) -> TrialReply:
        """Return the report on an activity's trial, if it has ended."""
        if not (session := self._open.get(query.session)):
            return TrialReply(error=SerializedError.of(LimitError(_SESSION_CLOSED.refusal)))
        if not (trial := session.trials.get(query.key)) or not trial.done():
            return TrialReply()
        error = trial.exception()
        return TrialReply(error=SerializedError.of(error)) if error else TrialReply(trial.result())

    async def _reply(
        self, number: int, handle: Callable[[_Session], Awaitable[Reservation | None]]
    ) -> UsageReply:
        if not (session := self._open.get(number)) or not (task := asyncio.current_task()):
            return _SESSION_CLOSED
        session.handlers.append(task)
        try:
            return UsageReply(await handle(session))
        except LimitError as error:
            return UsageReply(refusal=str(error))
        except asyncio.CancelledError:
            return _SESSION_CLOSED
        finally:
            session.handlers.remove(task)
