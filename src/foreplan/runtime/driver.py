"""The driver, which connects the I/O-free engine to the journal and to an executor.

Theory of operation
-------------------
The engine takes an event and returns commands. The driver performs each command, and the outcome
is the next event:

    engine --command--> driver --> executor --> tool or model
       ^                 |  ^          |
       +------event------+  +--event---+
                         |
                         v
                      journal

Events wait in an inbox. Each iteration of the driver's loop has three phases:

1. Feed the engine every event in the inbox. A command that needs no I/O, such as evaluating an
   expression, is answered at once. Any other is queued.
2. Commit all the new events to the journal, in one transaction, which other runs may share.
3. Start an asyncio task for each queued command. When it ends, its event goes into the inbox.

So no tool is entered before its `StepStarted` is on disk, and after a crash the journal shows every
call that may have been made. A busy run commits many events at once, so they share one disk flush.

Only the holder of a run's lease writes its events. Other processes store decisions, such as
approvals, in a separate table, which the driver polls through `decision_reader`. What it does for
a command that calls or validates a tool is in `call_runner`.

The same code runs in a Temporal workflow, so it must be deterministic. It takes the time from the
`Journal`, randomness from the `Host`, and leaves all other I/O to the `Executor`.
"""

import asyncio
import math
from collections import deque
from collections.abc import Callable, Coroutine, Iterator, Sequence
from contextlib import closing
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from foreplan.engine import Cause, Limits, RunStatus, advance, commands, events, waits
from foreplan.engine.commands import Command
from foreplan.engine.events import Event
from foreplan.engine.offers import find_validating
from foreplan.engine.tasks import Task
from foreplan.engine.transitions import apply
from foreplan.errors import LeaseError
from foreplan.plan.interpreter import OutOfTime
from foreplan.plan.steps import ReturnStep
from foreplan.runtime import overdue
from foreplan.runtime.call_runner import CallRunner
from foreplan.runtime.decision_reader import DecisionReader
from foreplan.runtime.evaluation import Evaluator
from foreplan.runtime.executor import THIS_PROCESS, Executor, Host, Prices
from foreplan.runtime.notebooks import entries_by_call
from foreplan.runtime.planning import PlanningCommand
from foreplan.runtime.predictions import count_calls, predict_calls
from foreplan.runtime.run import Progress, Run, Watcher, ignore_progress, internals, running_seconds
from foreplan.runtime.run_builder import build_run
from foreplan.runtime.subruns import ChildRunner, Parent, RunTree, close_children
from foreplan.runtime.tool_calls import idempotency_key
from foreplan.runtime.trials import TrialRunner
from foreplan.runtime.usage import LocalUsageTracker, Payer, Pricing, WorkContext
from foreplan.runtime.waits import start_wait
from foreplan.store.blobs import BlobWriter
from foreplan.store.codec import Record
from foreplan.store.connection import Write
from foreplan.store.journal import Journal
from foreplan.store.lease import Lease
from foreplan.store.stored_run import StoredRun

ON_RUN: ContextVar[Callable[[str], object]] = ContextVar("on_run")
"""A callback that gets the id of each root run, just before it is started or resumed."""

_GRACE_SECONDS = 5.0
"""How long a stopping driver waits for its cancelled tasks to end."""


async def drive(
    executor: Executor,
    stored: StoredRun,
    lease: Lease,
    initial_events: Sequence[Event],
    parent: Parent | None = None,
    *,
    host: Host = THIS_PROCESS,
    watch: Watcher = ignore_progress,
) -> Run:
    """Drive a run until it ends or has to wait.

    Args:
        executor: Makes the run's tool calls and planner calls.
        stored: The run so far, which is updated in place. It has no events if the run is new.
        lease: The run's lease, which the caller holds.
        initial_events: The first events, beginning with `RunStarted` or `RunResumed`.
        parent: For a child run, the step that calls it.
        host: The environment: this process, or a Temporal workflow.
        watch: Is called whenever the run makes progress.
    """
    first = initial_events[0]
    if not isinstance(first, events.RunStarted | events.RunResumed):
        raise TypeError(f"a run cannot begin with {first}")
    with closing(await new_driver(executor, stored, first, parent, host, watch)) as driver:
        return await driver.run(lease, initial_events, partial(build_run, stored))


async def new_driver(
    executor: Executor,
    stored: StoredRun,
    first: events.RunStarted | events.RunResumed,
    parent: Parent | None = None,
    host: Host = THIS_PROCESS,
    watch: Watcher = ignore_progress,
) -> "Driver":
    """Return a driver for a run that is to continue with `first`. The caller must close it."""
    given = first.prices if isinstance(first, events.RunResumed) else {}
    prices = parent.tree.prices if parent else stored.state.settings.prices | given
    settings = stored.state.settings.model_settings | first.model_settings
    limits = parent.tree.limits if parent else first.limits
    pricing = await executor.pricing(prices, limits, settings)
    return Driver(
        executor,
        stored,
        host=host,
        watch=watch,
        limits=first.limits,
        prices=prices,
        pricing=pricing,
        parent=parent,
    )


async def catch_up(
    executor: Executor,
    journal: Journal,
    run: Run,
    *,
    host: Host = THIS_PROCESS,
    watch: Watcher = ignore_progress,
) -> Run:
    """Resume a stopped run while it has unread decisions, and close its children if it is over.

    Call this after releasing the lease. Someone who decided just as the run stopped found the lease
    taken, and counts on its holder to act on the decision.
    """
    while not run.is_over and _has_unread_decision(journal, run):
        try:
            with journal.lease(run.id) as lease:
                stored = StoredRun.load(journal, run.id)
                if stored.state.is_over:
                    return build_run(stored)
                resumed = events.RunResumed(stored.state.settings.limits)
                run = await drive(executor, stored, lease, [resumed], host=host, watch=watch)
        except LeaseError:
            return build_run(StoredRun.load_current(journal, run.id))
    if run.is_over and run.status is not RunStatus.FAILED:
        close_children(journal, run.id)
    return run


def _has_unread_decision(journal: Journal, run: Run) -> bool:
    open_questions = {0, *(question.number for question in run.questions)}  # 0 is a cancellation
    return any(
        decision.question not in internals(run).signals_received
        if isinstance(decision, events.Signalled)
        else decision.question in open_questions
        for decision in journal.decisions(run.id)
    )


class Driver:
    """The loop that drives one run, from a start or a resume until it stops. See `drive`.

    After an idle stop it can be run again, with its blocks still suspended. See `idle_runs`.
    """

    _lease: Lease

    def __init__(
        self,
        executor: Executor,
        stored: StoredRun,
        *,
        host: Host,
        watch: Watcher,
        limits: Limits,
        prices: Prices,
        pricing: Pricing,
        parent: Parent | None,
    ) -> None:
        self._executor, self._host, self._limits, self._parent = executor, host, limits, parent
        self._run, self._state, self._records = stored, stored.state, stored.records
        self._records_encoded = len(self._records)
        self._blobs = BlobWriter()
        self._writes: deque[Write] = deque()
        """What is encoded, and not known to be on disk."""
        self._clock = asyncio.get_running_loop().time
        self._deadline = math.inf
        self._progress = Progress(snapshot=lambda: build_run(stored))
        self._notify_watcher = partial(watch, self._progress)

        self._inbox: deque[Event] = deque()
        self._wake_up = asyncio.Event()
        self._after_commit: list[Callable[[], object]] = []
        self._tasks: dict[Command | None, asyncio.Task[None]] = {}
        """By the command that each performs. The one under `None` polls for decisions."""
        self._unstarted: dict[commands.Call, None] = {}
        """The calls that have a `StepStarted`, and whose tasks have yet to run."""
        self._decisions = DecisionReader(stored, host, self._post, is_root=not parent)
        self._ending: events.RunEnded | None = None
        self._crash: BaseException | None = None

        history = stored.history
        self._notebooks = entries_by_call(history)
        self._warnings = {event.message for event in history if type(event) is events.Warned}
        self._tree = parent.tree if parent else RunTree(limits, prices, self._request_charge)
        self._usage = LocalUsageTracker(
            pricing,
            limits,
            history,
            emit=self._post,
            wait_for_commit=self._wait_for_commit,
            charge=self._tree.charge,
            payer=Payer(parent.usage, parent.step) if parent else None,
        )
        children = ChildRunner(
            stored,
            executor,
            self._tree,
            self._usage,
            self._emit,
            partial(drive, host=host),
            self._request_charge,
            parent,
        )
        self._calls = CallRunner(children, host, self._post, self._context)
        self._evaluator = Evaluator(
            executor.tools,
            pricing.context_tokens,
            post=self._post,
            now=lambda: self._run.journal.now(),
            seconds_left=lambda: self._deadline - self._clock(),
        )
        self._trials = TrialRunner(stored, self._evaluator, self._post, self._wait_for_commit)

    # The loop

    async def run(
        self, lease: Lease, initial_events: Sequence[Event], snapshot: Callable[[], Run]
    ) -> Run:
        """Process events until the run stops, and return what `snapshot` then does."""
        stored, first, self._lease = self._run, initial_events[0], lease
        if not self._parent and (on_run := ON_RUN.get(None)):
            on_run(stored.id)
        start = first if isinstance(first, events.RunStarted) else stored.start
        file = stored.journal.store.file
        with overdue.shared_in(file and Path(f"{file.resolve()}-overdue"), stored.id):
            work = self._process_events(initial_events, snapshot)
            with self._host.driving(self._state):
                return await self._host.tracer.run(stored.id, start, work)

    def has_new_decision(self) -> bool:
        """Return whether the journal has a decision that the driver has yet to apply."""
        return self._decisions.has_new()

    def close(self) -> None:
        """Stop the interpreters of the run's suspended blocks."""
        self._evaluator.close()

    async def _process_events(
        self, initial_events: Sequence[Event], snapshot: Callable[[], Run]
    ) -> Run:
        self._set_deadline()
        self._inbox, self._after_commit = deque(initial_events), []
        self._ending, self._progress.plan_text = None, ""
        self._decisions.start()
        self._start_task(None, self._poll_decisions)
        try:
            while True:
                self._process_inbox()
                if self._ending:
                    break
                await self._commit_and_start()
                self._notify_watcher()
                await self._wake_up.wait()
        except Exception as error:
            reason = f"the run stopped on an unexpected error: {error!r}"
            self._ending = events.RunEnded(RunStatus.FAILED, reason, interrupted=True)
            raise
        except BaseException:
            self._ending = self._host.interruption()
            raise
        finally:
            await self._shut_down()
            self._notify_watcher()
        return snapshot()

    def _set_deadline(self) -> None:
        if self._limits.seconds is None:
            return
        # The journal's timestamps can add up to a little less than the clock that stopped the run.
        reasons = (r.event.reason for r in self._records if type(r.event) is events.RunEnded)
        if self._time_limit_reason() in reasons:
            self._deadline = self._clock()
        else:
            self._deadline = self._clock() + self._limits.seconds - running_seconds(self._records)

    def _time_limit_reason(self) -> str:
        return f"the limit of {self._limits.seconds:g} seconds is reached"

    def _process_inbox(self) -> None:
        """Feed the engine every waiting event, and queue the work that it asks for."""
        self._wake_up.clear()
        if self._crash:
            raise self._crash
        if self._decisions.is_cancelled:
            self._ending = events.RunEnded(RunStatus.CANCELLED, "the run was cancelled")
            return
        if self._clock() >= self._deadline:
            self._ending = events.RunEnded(RunStatus.WAITING, self._time_limit_reason())
            return
        while self._has_events():
            self._ending = None
            queue = [*self._advance(self._inbox.popleft())]
            for command in queue:  # which grows as commands are answered
                try:
                    event = self._dispatch(command)
                except OutOfTime:  # the deadline ends the run, and a resume asks again
                    continue
                if event:
                    queue += self._advance(event)

    def _has_events(self) -> bool:
        """Return whether an event is waiting. If none is, look for a new or passed deadline."""
        if not self._inbox:
            self._decisions.check_deadlines()
        return bool(self._inbox)

    async def _commit_and_start(self) -> None:
        """Commit the new events, and only then start the work that they announce."""
        # What is queued during the commit waits for the next one.
        actions, self._after_commit = self._after_commit, []
        asked = self._state.questions_asked
        await self._commit()
        if self._decisions.note_commit(asked):
            self._restart_polling()
        if self._clock() >= self._deadline:  # a write would start only to be left `unknown`
            self._wake_up.set()
            return
        for action in actions:
            action()

    def _dispatch(self, command: Command) -> Event | None:
        """Queue a command's I/O for after the commit, and return its immediate event, if any."""
        state = self._state
        match command:
            case commands.Evaluate(step) if state.tasks[step] in state.active.evaluating:
                return self._evaluate(command, state.tasks[step])
            case commands.Call(step, attempt) if self._host.accepts_calls:
                self._queue(command, partial(self._call, command, state.tasks[step]))
                self._unstarted[command] = None
                return events.StepStarted(step, attempt)
            case commands.Precheck(step) if state.tasks[step] in state.active.prechecking:
                return self._evaluator.precheck(state, state.tasks[step])
            case commands.Predict(step) if state.tasks.get(step) in state.active.predicting:
                return predict_calls(self._evaluator, state, state.tasks[step])
            case commands.Count(step) if state.tasks.get(step) in state.active.predicting:
                return count_calls(self._evaluator, state, state.tasks[step])
            case commands.Validate(step, number) if task := find_validating(state, step, number):
                self._queue(command, partial(self._calls.validate, command, task))
            case commands.Refuse(step, attempt, reason) if (
                state.tasks[step] in state.reuse.deferred
            ):
                return events.StepFailed(step, attempt, reason, Cause.REFUSED)
            case commands.Abort(step, attempt):
                self._after_commit.append(partial(self._cancel_task, commands.Call(step, attempt)))
            case commands.StartTimer(step) if state.tasks.get(step) in state.active.delayed:
                now, long_sleep = self._run.journal.now(), self._host.long_sleep
                if event := start_wait(state, state.tasks[step], now, long_sleep):
                    return event
                self._queue(command, partial(self._wait_to_retry, command))
            case commands.LoadThread():
                self._deadline = math.inf  # the wait does not count against the time limit
                self._queue(command, self._load_thread)
            case commands.RequestPlan() | commands.Diagnose():
                self._queue(command, partial(self._plan, command))
            case commands.Revise(steps):
                self._queue(command, partial(self._plan, command))
                return events.RevisionStarted(list(steps))
            case commands.TakeTurn() if not self._inbox:
                self._queue(command, partial(self._plan, command))
                return events.TurnStarted()
            case commands.StopRecovering(steps, reason):
                return events.RecoveryExhausted(list(steps), reason)
            case commands.End(status, reason, interrupted, is_idle):
                limit = state.blocking_limit
                self._ending = events.RunEnded(status, reason, interrupted, limit, is_idle)
        return None

    def _evaluate(self, command: commands.Evaluate, task: Task) -> Event | None:
        """Evaluate a step. The value of a `return` is held back until it is found to fit."""
        event = self._evaluator.evaluate(self._state, task)
        is_output = self._state.output_schema and isinstance(task.node.step, ReturnStep)
        if not (is_output and isinstance(event, events.StepCompleted)):
            return event
        self._queue(command, partial(self._check_output, task, event))
        return None

    async def _shut_down(self) -> None:
        """Stop every task, and commit whatever they finished before they stopped."""
        try:
            await self._stop_tasks()
        finally:
            self._inbox += [events.StepRequeued(c.step, c.attempt) for c in self._unstarted]
            self._unstarted.clear()
            if self._inbox and self._ending:
                self._ending = replace(self._ending, is_idle=False)
            for event in self._final_events():
                apply(self._state, event)
                self._record(event)
            await self._commit()

    def _final_events(self) -> Iterator[Event]:
        """Yield a stopping run's last events. Each is applied before the next is made."""
        yield from list(self._inbox)
        yield from waits.new_expiries(self._state, self._run.journal.now())
        if self._ending and self._ending.status is RunStatus.WAITING:
            yield replace(self._ending, due_at=waits.next_deadline(self._state))
        elif self._ending:
            yield self._ending

    # Commands that need I/O

    async def _call(self, command: commands.Call, task: Task) -> None:
        self._unstarted.pop(command, None)
        await self._calls.call(command, task)

    async def _check_output(self, task: Task, output: events.StepCompleted) -> None:
        event = await self._calls.check_output(task, output)
        while self._inbox:  # a waiting event may replace the task with another of the same id
            await self._wait_for_commit()
        if task in self._state.active.evaluating:
            self._post(event)

    def _plan(self, command: PlanningCommand) -> Coroutine[Any, Any, None]:
        # Not a coroutine, so that the executor reads the state before any other task runs.
        def show(plan_text: str) -> None:
            self._progress.plan_text = plan_text
            self._notify_watcher()

        context = self._context(None, "")
        planning = self._executor.plan(
            command, self._run, context, self._usage, self._emit, show, self._trials.run
        )

        async def post_outcome() -> None:
            for event in await planning:
                self._post(event)

        return post_outcome()

    async def _load_thread(self) -> None:
        for event in await self._executor.load_thread(self._run):
            self._post(event)
        self._set_deadline()
        self._restart_polling()  # it was started with no deadline

    async def _wait_to_retry(self, timer: commands.StartTimer) -> None:
        jitter = min(timer.seconds, 5) * self._host.jitter() / 2 if timer.has_jitter else 0
        await asyncio.sleep(timer.seconds + jitter)
        self._post(events.RetryDue(timer.step, timer.attempt))

    def _context(self, step: str | None, key: str) -> WorkContext:
        notes = dict(self._notebooks[key]) if key in self._notebooks else {}
        return self._usage.context(self._run.id, step, key, notes)

    # Events

    def _post(self, event: Event) -> None:
        """Put an event into the inbox."""
        self._inbox.append(event)
        self._wake_up.set()

    def _emit(self, event: Event) -> None:
        """Post an event from work in progress, such as a draft plan or a warning."""
        if isinstance(event, events.Noted):
            self._notebooks.setdefault(event.call, {})[event.key] = event.result
        elif isinstance(event, events.Warned):
            if event.message in self._warnings:  # a prompt is rebuilt for each attempt and turn
                return
            self._warnings.add(event.message)
            if parent := self._parent:
                parent.emit(events.Warned(f"In `{parent.step}`: {event.message}"))
        self._post(event)

    def _advance(self, event: Event) -> list[Command]:
        issued = advance(self._state, event)
        self._record(event)  # only now: an event that the engine refuses would corrupt the journal
        return issued

    def _record(self, event: Event) -> None:
        if type(event) not in events.UNSTORED:
            self._records.append(Record(self._run.journal.now(), event))
        if type(event) is events.Warned:
            self._host.warn(event.message)

    async def _commit(self) -> None:
        """Put every recorded event on disk. A write that failed or was interrupted goes first."""
        journal = self._run.journal
        if records := self._records[self._records_encoded :]:
            self._writes.append(journal.prepare_append(self._lease, records, self._blobs))
            self._records_encoded = len(self._records)
        while self._writes:
            if self._lease.has_neighbours and not self._writes[0].is_committed:
                await journal.store.commit_with_others(self._writes[0])
            else:  # as always on Temporal, where no other task may run meanwhile
                journal.store.commit(self._writes[0])
            self._writes.popleft()

    async def _wait_for_commit(self) -> None:
        """Wait until every event that has been posted is on disk."""
        done = asyncio.Event()
        self._after_commit.append(done.set)
        await done.wait()

    async def _request_charge(self, charge: events.ChargeRequested) -> bool:
        """Count a step or a revision against this run's limit, and return whether it fits."""
        granted = self._state.charges.granted[charge.limit]
        if charge.key not in granted:
            self._post(charge)
            await self._wait_for_commit()
        return charge.key in granted

    # Background tasks

    async def _poll_decisions(self) -> None:
        """Read new decisions until the deadline, and then wake the loop to stop the run."""
        while (seconds_left := self._deadline - self._clock()) > 0:
            await self._decisions.poll(seconds_left)
        self._wake_up.set()

    def _restart_polling(self) -> None:
        if polling := self._tasks.get(None):
            polling.cancel()
        self._start_task(None, self._poll_decisions)

    def _queue(self, command: Command, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        self._after_commit.append(partial(self._start_task, command, work))

    def _start_task(
        self, command: Command | None, work: Callable[[], Coroutine[Any, Any, None]]
    ) -> None:
        task = self._tasks[command] = asyncio.create_task(work())
        task.add_done_callback(partial(self._on_task_done, command))

    def _cancel_task(self, command: commands.Call) -> None:
        self._unstarted.pop(command, None)
        if task := self._tasks.get(command):
            task.cancel()

    def _on_task_done(self, command: Command | None, task: asyncio.Task[None]) -> None:
        if self._tasks.get(command) is task:  # an equal command may have replaced it
            del self._tasks[command]
        if not task.cancelled() and (error := task.exception()):
            self._crash = error
            self._wake_up.set()

    async def _stop_tasks(self) -> None:
        """Cancel every task. A write that ignores its cancellation keeps its resources."""
        # The last to finish are still listed, and waiting for them would cost a callback each.
        running = {task: command for command, task in self._tasks.items() if not task.done()}
        if not running:
            return
        for task in running:
            task.cancel()
        _, unstopped = await asyncio.wait(running, timeout=_GRACE_SECONDS)
        for task in unstopped:
            command = running[task]
            if isinstance(command, commands.Call) and (call := self._state.tasks.get(command.step)):
                spec, key = self._state.tools[str(call.tool)], idempotency_key(self._run.id, call)
                self._host.hold_resources(self._run.id, call.id, key, spec, task)
        if unstopped:
            self._post(events.Warned(f"{len(unstopped)} calls ignored their cancellation."))
