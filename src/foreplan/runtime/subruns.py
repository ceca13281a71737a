"""Child runs: a call of a sub-agent, a skill or a subgoal is made by driving another run.

A child's id is its parent's plus a digest of the call, so every attempt at the call finds the same
run, and resumes it. When the child stops to ask a person, the parent takes its questions over, and
passes the decisions down with the next attempt.

A root run and its descendants form a run tree, which shares one set of limits.
"""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from foreplan.engine import Cause, Limits, RunState, RunStatus, StepStatus, events, untrusted
from foreplan.engine.events import ChargeRequested, Event
from foreplan.engine.holds import risks_for_call
from foreplan.engine.limits import allowed_concurrency, allowed_depth
from foreplan.engine.tasks import Task
from foreplan.errors import LeaseError, LimitError
from foreplan.plan.spec import SUBGOAL, Callee
from foreplan.runtime import subgoals
from foreplan.runtime.executor import ChildRef, Executor, Prices
from foreplan.runtime.run import Run, internals
from foreplan.runtime.run_builder import build_run
from foreplan.runtime.tool_calls import Attempt, capture_outcome, idempotency_key
from foreplan.runtime.usage import Emit, LocalUsageTracker
from foreplan.store.codec import Record
from foreplan.store.journal import Journal, child_id, run_depth
from foreplan.store.lease import Lease
from foreplan.store.schedule import IN_PROGRESS
from foreplan.store.stored_run import StoredRun

RequestCharge = Callable[[ChargeRequested], Awaitable[bool]]
"""Records a charge in one run's journal, and returns whether it fits."""


class RunTree:
    """What a root run shares with its descendants, so that its limits hold for all together.

    Args:
        limits: The root run's limits.
        prices: The root run's prices.
        request_charge: Records a charge in the root run's journal, and returns whether it fits.
    """

    def __init__(self, limits: Limits, prices: Prices, request_charge: RequestCharge) -> None:
        self.limits, self.prices = limits, prices
        self._request_charge = request_charge
        self.child_locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        """By idempotency key. A step waits until the one that it replaces has left their child."""
        self._slots = asyncio.Semaphore(allowed_concurrency(limits))
        self._tool_slots = {k: asyncio.Semaphore(n) for k, n in limits.tool_concurrency.items()}

    async def charge(self, charge: ChargeRequested) -> None:
        """Count a step or a revision, once for each key. Raise `LimitError` if it does not fit."""
        if not await self._request_charge(charge):
            allowed = getattr(self.limits, charge.limit)
            raise LimitError(f"the limit of {allowed} {charge.limit} is reached")

    def slots(self, tool: str) -> list[asyncio.Semaphore]:
        """Return the semaphores that a call of a tool must acquire, in that order."""
        return [self._tool_slots[tool], self._slots] if tool in self._tool_slots else [self._slots]


@dataclass(frozen=True)
class Parent:
    """What the driver of a child run needs of the run that calls it."""

    step: str
    tree: RunTree
    usage: LocalUsageTracker
    emit: Emit
    charge_cap: RequestCharge | None
    """For a subgoal of a run that takes turns, what counts a call against that run's cap."""


@dataclass(frozen=True)
class ChildRunner:
    """Makes the calls of one run that are child runs."""

    run: StoredRun
    executor: Executor
    tree: RunTree
    usage: LocalUsageTracker
    emit: Emit
    drive: Callable[[Executor, StoredRun, Lease, Sequence[Event], Parent], Awaitable[Run]]
    """`driver.drive`, with the parent's host."""
    request_charge: RequestCharge
    parent: Parent | None

    async def call(self, attempt: Attempt, task: Task) -> Event:
        """Start or resume a step's child run, and return the step's outcome when that stops."""
        run, max_depth = self.run, allowed_depth(self.tree.limits)
        if run_depth(run.id) >= max_depth:
            problem = f"sub-agents and subgoals may nest only {max_depth} deep."
            return attempt.failed(f"{problem} Do the work without one.", Cause.ERROR)
        run_id = child_run_id(run, task)
        child: Run | None = None

        async def run_child() -> Event:
            nonlocal child
            child = await self._start_or_resume(run_id, attempt, task)
            return _outcome_of(attempt, child)

        event = await capture_outcome(attempt, run_child())
        if child is None and (stored := StoredRun.load_if_exists(run.journal, run_id)):
            child = build_run(stored)
        if child and (internals(child).risks or task in run.state.holds.risks):
            self.emit(events.RisksReported(attempt.step, attempt.number, internals(child).risks))
        if child and (reached := internals(child).untrusted):
            self.emit(events.UntrustedReported(attempt.step, reached))
        if isinstance(event, events.StepFailed):
            return replace(event, has_acted=bool(child and internals(child).has_acted))
        return event

    async def _start_or_resume(self, run_id: str, attempt: Attempt, task: Task) -> Run:
        journal, state, name = self.run.journal, self.run.state, attempt.spec.name
        executor = self.executor.for_child(ChildRef.of(name, attempt.args))
        inherited = self.parent.charge_cap if self.parent else None
        charge_cap = self.request_charge if state.settings.turns else inherited
        parent = Parent(
            attempt.step, self.tree, self.usage, self.emit, charge_cap if name == SUBGOAL else None
        )
        revisions = subgoals.REVISIONS if name == SUBGOAL else None
        limits = Limits(
            concurrency=self.tree.limits.concurrency,
            revisions=revisions,
            approval_seconds=self.tree.limits.approval_seconds,
        )
        with journal.lease(run_id) as lease:
            if not (stored := StoredRun.load_if_exists(journal, run_id)):
                start = await self._start_event(executor, attempt, task, limits)
                new = StoredRun(journal, run_id)
                first = [start, *_inherited_thread(state, name)]
                return await self.drive(executor, new, lease, first, parent)
            passed = {decision.question for decision in journal.decisions(run_id)}
            relayed = task.relay.decisions
            journal.add_decision(run_id, *(relayed[n] for n in relayed if n not in passed))
            # A failed child is retried only as often as a person has asked. The parent may also
            # call again because a crash kept it from recording the failure.
            retried = sum(isinstance(e, events.RunResumed) and e.retry for e in stored.history)
            if not stored.can_resume(retry=retried < task.history.count(StepStatus.UNKNOWN)):
                return build_run(stored)
            resumed = events.RunResumed(
                limits,
                tools=await executor.compatible_specs(stored),
                retry=stored.state.is_over,
                approval=state.settings.approval,
                review=state.settings.review,
                rules=state.settings.rules,
                model_settings=state.settings.model_settings,
                untrusted=sorted(untrusted.steering(state)),  # it may have answered a callback
            )
            return await self.drive(executor, stored, lease, [resumed], parent)

    async def _start_event(
        self, executor: Executor, attempt: Attempt, task: Task, limits: Limits
    ) -> events.RunStarted:
        state = self.run.state
        generation, risks = task.outermost.created_in, risks_for_call(state, task)
        if attempt.spec.name == SUBGOAL:
            start = subgoals.subgoal_start(self.run, attempt.args)
        else:
            start = await executor.child_start(attempt.args)
        return replace(
            start,
            limits=limits,
            approval=state.settings.approval,
            review=state.settings.review,
            origin=start.origin | {"generation": generation},
            today=state.today,
            instructions="" if attempt.spec.kind is Callee.SUBAGENT else state.instructions,
            model_settings=state.settings.model_settings,
            rules=state.settings.rules,
            risks=risks,
            context=attempt.context,
            untrusted=sorted(untrusted.behind_child(state, task).union(start.untrusted)),
        )


def _inherited_thread(state: RunState, callee: str) -> list[Event]:
    """A subgoal knows the thread. A sub-agent does not, but may not repeat its writes either."""
    if (thread := state.thread) and callee == SUBGOAL:
        return [thread]
    if thread and thread.writes and not state.has_given_plan:
        return [events.ThreadLoaded(thread.number, writes=thread.writes)]
    return []


def child_run_id(parent: StoredRun, task: Task) -> str:
    """Return the id of a step's child run.

    A step that a revision repeats gets a new run, unless the earlier one may have made a write.
    """
    run_id = first_id = child_id(parent.id, idempotency_key(parent.id, task))
    number = 1
    while (found := StoredRun.load_if_exists(parent.journal, run_id)) and found.state.is_over:
        is_same_generation = found.start.origin["generation"] == task.outermost.created_in
        if is_same_generation or internals(build_run(found)).has_acted:
            break
        number += 1
        run_id = f"{first_id}-{number}"
    return run_id


def close_children(journal: Journal, run_id: str) -> None:
    """Cancel the unfinished descendants of a run that can never be resumed."""
    for child in journal.descendants(run_id):
        last = journal.records(child.id)[-1].event if child.status is RunStatus.CANCELLED else None
        was_interrupted = isinstance(last, events.RunEnded) and last.interrupted
        if was_interrupted or child.status in (*IN_PROGRESS, RunStatus.WAITING):
            ended = events.RunEnded(RunStatus.CANCELLED, "its parent has ended")
            with suppress(LeaseError), journal.lease(child.id) as lease:
                journal.append(lease, [Record(journal.now(), ended)])


def _outcome_of(attempt: Attempt, child: Run) -> Event:
    step, number = attempt.step, attempt.number
    if child.status is RunStatus.COMPLETED and attempt.spec.kind is Callee.SUBGOAL:
        return events.StepCompleted(step, number, child.output)
    if child.status is RunStatus.COMPLETED:
        result = {"message": child.message, "response": child.response, "status": "completed"}
        return events.StepCompleted(step, number, result)
    if child.status is RunStatus.WAITING:
        details = internals(child)
        questions = (*(q for q in child.questions if q.number), *details.wait_questions)
        return events.ChildPaused(
            step, number, questions, details.blocking_limit, details.has_acted
        )
    cause = Cause.REJECTED if child.status is RunStatus.CANCELLED else Cause.ERROR
    return attempt.failed(f"run {child.id}: {child.reason}", cause)
