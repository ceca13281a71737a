"""The engine's one move: take an event, and say what to do next."""

import heapq
from collections.abc import Iterable, Iterator

from foreplan.engine.commands import Abort, Call, Command, End, Evaluate, RequestPlan, StartTimer
from foreplan.engine.events import Event
from foreplan.engine.state import OUTPUT, RunState, Task
from foreplan.engine.status import RunStatus, StepStatus
from foreplan.engine.transitions import apply

FIRST_RETRY_SECONDS = 0.25
LONGEST_RETRY_SECONDS = 30.0


def advance(state: RunState, event: Event) -> list[Command]:
    apply(state, event)
    if state.status is not RunStatus.RUNNING:
        return []
    commands = list(_housekeeping(state))
    # Calls wait until every step that can be is resolved, so that the best gets the slot.
    if not state.evaluating:
        commands += _calls(state)
    if not (state.evaluating or state.in_flight or state.delayed) and (end := _ending(state)):
        commands.append(end)
    return commands


def replay(history: Iterable[Event]) -> RunState:
    """The state after these events. It does not depend on how they were scheduled."""
    state = RunState()
    for event in history:
        apply(state, event)
    return state


def _housekeeping(state: RunState) -> Iterator[Command]:
    agenda = state.agenda
    if agenda.plan_wanted:
        yield RequestPlan()
    for task in agenda.aborts:
        yield Abort(task.id, task.attempt)
    for task in agenda.retries:
        delay = FIRST_RETRY_SECONDS * 2 ** min(task.failures - 1, 16)
        yield StartTimer(task.id, task.attempt, min(delay, LONGEST_RETRY_SECONDS))
    for task in agenda.evaluable:
        state.evaluating.add(task)
        yield Evaluate(task.id)
    agenda.plan_wanted, agenda.aborts, agenda.retries, agenda.evaluable = False, [], [], []


def _calls(state: RunState) -> Iterator[Call]:
    ready = state.agenda.ready
    while ready and len(state.in_flight) < state.limits.concurrency:
        *_, task = heapq.heappop(ready)
        if task.status is StepStatus.READY and _within_step_limit(state, task):
            state.in_flight.add(task)
            state.counted.add(task)
            yield Call(task.id, max(task.attempt, state.last_attempts.get(task.id, 0)) + 1)


def _within_step_limit(state: RunState, task: Task) -> bool:
    limit = state.limits.steps
    return limit is None or task in state.counted or len(state.counted) < limit


def _ending(state: RunState) -> End | None:
    """How the run ends, now that nothing is under way."""
    if state.planning_error is not None:
        return End(RunStatus.FAILED, state.planning_error)
    if state.plan is None:
        return None
    unsettled = [task for task in state.tasks.values() if not task.is_settled]
    if doubt := _first(unsettled, StepStatus.UNKNOWN):
        return End(RunStatus.WAITING, f"`{doubt.id}` {doubt.error}, and may or may not have acted")
    if _first(unsettled, StepStatus.READY):
        return End(RunStatus.WAITING, f"the limit of {state.limits.steps} steps is reached")
    if failure := _first(unsettled, StepStatus.FAILED):
        what = "the output" if failure.id == OUTPUT else f"`{failure.id}`"
        return End(RunStatus.FAILED, f"{what} failed: {failure.error}")
    return End(RunStatus.COMPLETED)


def _first(tasks: list[Task], status: StepStatus) -> Task | None:
    matching = (task for task in tasks if task.status is status)
    return min(matching, key=lambda task: task.position, default=None)
