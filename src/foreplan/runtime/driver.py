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
approvals, in a separate table, which the driver polls.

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
from foreplan.errors import LeaseError, LimitError
from foreplan.plan.interpreter import OutOfTime
from foreplan.plan.spec import THINK
from foreplan.plan.steps import ReturnStep
from foreplan.runtime import overdue
from foreplan.runtime.evaluation import Evaluator
from foreplan.runtime.executor import THIS_PROCESS, Executor, Host, Prices
from foreplan.runtime.notebooks import entries_by_call
from foreplan.runtime.planning import PlanningCommand
from foreplan.runtime.predictions import count_calls, predict_calls
from foreplan.runtime.run import Progress, Run, Watcher, ignore_progress, internals, running_seconds
from foreplan.runtime.run_builder import build_run
from foreplan.runtime.subruns import ChildRunner, Parent, RunTree, close_children
from foreplan.runtime.tool_calls import Attempt, idempotency_key
from foreplan.runtime.trials import TrialRunner
from foreplan.runtime.usage import LocalUsageTracker, Payer, Pricing, WorkContext
from foreplan.runtime.waits import start_wait, store_expiries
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

_MAX_VALIDATIONS = 64
"""How many run at once. On Temporal each is an activity, and a batch may have thousands."""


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
        self._validations = asyncio.Semaphore(_MAX_VALIDATIONS)
        self._decisions_read = 0
        self._questions_committed = 0
        self._alarm: float | None = None
        self._unapplied: list[events.Decision] = []
        self._is_cancelled = False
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
        self._children = ChildRunner(
            stored, executor, self._tree, self._usage, self._emit, partial(drive, host=host)
        )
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
        if waits.overdue(self._state, self._run.journal.now()):
            return True
        is_reopened = any(one.question in self._state.questions for one in self._unapplied)
        return is_reopened or bool(self._run.journal.decisions(self._run.id, self._decisions_read))

    def close(self) -> None:
        """Stop the interpreters of the run's suspended blocks."""
        self._evaluator.close()

    async def _process_events(
        self, initial_events: Sequence[Event], snapshot: Callable[[], Run]
    ) -> Run:
        self._set_deadline()
        self._inbox, self._after_commit = deque(initial_events), []
        self._ending, self._progress.plan_text = None, ""
        self._alarm, self._questions_committed = None, self._state.questions_asked
        self._read_decisions()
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
        if self._limits.seconds is not None:
            self._deadline = self._clock() + self._limits.seconds - running_seconds(self._records)

    def _process_inbox(self) -> None:
        """Feed the engine every waiting event, and queue the work that it asks for."""
        self._wake_up.clear()
        if self._crash:
            raise self._crash
        if self._is_cancelled:
            self._ending = events.RunEnded(RunStatus.CANCELLED, "the run was cancelled")
            return
        if self._clock() >= self._deadline:
            reason = f"the limit of {self._limits.seconds:g} seconds is reached"
            self._ending = events.RunEnded(RunStatus.WAITING, reason)
            return
        while self._inbox or self._check_deadlines():
            self._ending = None
            queue = [*self._advance(self._inbox.popleft())]
            for command in queue:  # which grows as commands are answered
                try:
                    event = self._dispatch(command)
                except OutOfTime:  # the deadline ends the run, and a resume asks again
                    continue
                if event:
                    queue += self._advance(event)

    async def _commit_and_start(self) -> None:
        """Commit the new events, and only then start the work that they announce."""
        # What is queued during the commit waits for the next one.
        actions, self._after_commit = self._after_commit, []
        asked = self._state.questions_asked
        await self._commit()
        self._questions_committed = asked
        self._set_alarm()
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
                self._queue(command, partial(self._validate, command, task))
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
        """Wait for a free slot, and have the executor or a child run make one attempt at a call."""
        self._unstarted.pop(command, None)
        step, number = command.step, command.attempt
        spec, key = self._state.tools[str(task.tool)], idempotency_key(self._run.id, task)
        seconds = spec.timeout
        if (turns := self._state.settings.turns) and turns.step_seconds is not None:
            seconds = turns.step_seconds if seconds is None else min(seconds, turns.step_seconds)
        shown, run_context = task.approval.shown or {}, self._run.start.context
        attempt = Attempt(task.args or {}, spec, step, number, seconds, shown, run_context)
        if spec.name == THINK.name:
            attempt.instructions = self._state.instructions
        is_delegate = spec.is_delegate
        acquired = []
        try:
            try:
                if self._parent:
                    charge = events.ChargeRequested("steps", f"{key} {task.outermost.created_in}")
                    await self._tree.charge(charge)
                # A child run holds no slot, or its own calls might never get one.
                tree = self._tree
                for lock in [tree.child_locks[key]] if is_delegate else tree.slots(spec.name):
                    await lock.acquire()
                    acquired += [lock]
            except LimitError as error:
                self._post(events.LimitReached(str(error), step, number))
                return
            except asyncio.CancelledError:
                self._post(events.StepRequeued(step, number))
                raise
            if is_delegate:
                work = self._children.call(attempt, task)
                event = await self._host.tracer.call(spec, attempt.args, step, number, work)
            else:
                context = self._context(step, key)
                event = await self._executor.call(attempt, context, self._usage, self._emit)
            self._post(event)
        finally:
            for lock in reversed(acquired):
                lock.release()

    async def _validate(self, command: commands.Validate, task: Task) -> None:
        args, spec = (
            (task.args or {}) | (task.approval.edits or {}),
            self._state.tools[str(task.tool)],
        )
        call = Attempt(
            args, spec, command.step, command.question, None, {}, self._run.start.context
        )
        async with self._validations:
            if not self._host.accepts_calls:  # the run's next driver asks again
                return
            event = await self._executor.validate(call, self._run.id)
        if not isinstance(event, events.LimitReached):
            self._post(event)
        elif task.is_offer:  # a secret is missing, which stops the run only in the call's turn
            self._post(events.CallValidated(command.step, command.question, {}, event.reason))
        elif self._state.active.validating.get(task) == command.question:
            self._post(replace(event, attempt=task.attempt))

    async def _check_output(self, task: Task, output: events.StepCompleted) -> None:
        """Have the executor validate a `return`, as the type's validators are the user's code."""
        event = await self._executor.check_output(output, self._state.output_schema, self._run.id)
        if isinstance(event, events.StepFailed) and task.node.step.tries:
            event = replace(event, cause=Cause.REFUSED)  # which no `except` catches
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
        self._tasks[None].cancel()  # it was started with no deadline
        self._start_task(None, self._poll_decisions)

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

    async def _poll_decisions(self) -> None:
        """Read new decisions until the deadline, and then wake the loop to stop the run."""
        while (seconds_left := self._deadline - self._clock()) > 0:
            if self._alarm is not None and (to_alarm := self._alarm - self._run.journal.now()) > 0:
                seconds_left = min(seconds_left, to_alarm)
            self._read_decisions()
            used = self._decisions_read - len(self._unapplied)  # the others are looked at again
            await self._host.wait_for_decisions(self._run, used, seconds_left)
        self._wake_up.set()

    def _check_deadlines(self) -> bool:
        """Post the deadlines of new approvals, and any that have passed. Return whether it did."""
        if self._state.questions:
            now = self._run.journal.now()
            self._inbox += waits.new_expiries(self._state, now)
            if not self._parent and waits.overdue(self._state, now):
                self._read_decisions()
        return bool(self._inbox)

    def _set_alarm(self) -> None:
        """Have a root run wake at its next deadline, as its host may wait only for decisions."""
        if not self._parent and (due_at := waits.next_deadline(self._state)) != self._alarm:
            self._alarm = due_at
            if polling := self._tasks.get(None):
                polling.cancel()
            self._start_task(None, self._poll_decisions)

    def _read_decisions(self) -> None:
        """Post the new decisions, and then the end of each wait that is overdue."""
        due = [] if self._parent else waits.overdue(self._state, self._run.journal.now())
        store_expiries(self._run, due, self._questions_committed)
        new = self._run.journal.decisions(self._run.id, skip=self._decisions_read)
        self._decisions_read += len(new)
        unapplied, self._unapplied = [*self._unapplied, *new], []
        for decision in unapplied:
            self._is_cancelled |= isinstance(decision, events.CancelRequested)
            if isinstance(decision, events.Signalled):
                if decision.question not in self._state.waits.received:
                    self._post(decision)
            elif decision.question in self._state.questions or not decision.question:
                self._post(decision)
            elif decision.question not in self._state.decided:  # a withdrawn offer may return
                self._unapplied += [decision] * (not isinstance(decision, events.WaitOutcome))
        for decision in due:
            if isinstance(decision, events.WaitExpired):
                self._post(decision)

    # Background tasks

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
