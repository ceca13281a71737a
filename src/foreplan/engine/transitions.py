"""How each event changes the state. Replaying a journal needs nothing but this."""

import heapq

from foreplan.engine import events
from foreplan.engine.events import Cause, Event
from foreplan.engine.state import RunState, Task
from foreplan.engine.status import RunStatus, StepStatus
from foreplan.engine.tasks import adopt, members, open_loop, withdraw
from foreplan.plan import CallStep, Effect, LoopStep, ReturnStep, ToolSpec
from foreplan.plan.spec import BUILT_INS


def apply(state: RunState, event: Event) -> None:
    match event:
        case events.RunStarted():
            state.goal, state.inputs, state.limits = event.goal, event.inputs, event.limits
            state.agenda.plan_wanted = event.needs_plan
        case events.PlanDrafted(plan, tools):
            state.tools |= BUILT_INS | {spec.name: spec for spec in tools}
            adopt(state, plan, whole=False)
        case events.PlanAccepted(plan, tools):
            state.plan = plan
            state.tools |= BUILT_INS | {spec.name: spec for spec in tools}
            adopt(state, plan, whole=True)
            state.agenda.unblocked += state.agenda.held
            state.agenda.held = []
        case events.PlanningFailed(reason):
            state.planning_error = reason
            for task in state.tasks.values():
                withdraw(state, task)
        case events.RunEnded(status, reason):
            state.status, state.reason = status, reason
            _close_open_tasks(state)
        case events.ModelCalled() | events.Warned():
            pass
        case events.StepResolved(step, args):
            _resolve(state, state.tasks[step], args)
        case events.StepBypassed(step):
            _finish(state, state.tasks[step], StepStatus.SKIPPED)
        case events.LoopOpened(step, items):
            _open(state, state.tasks[step], items)
        case events.StepStarted(step, attempt):
            _start(state, state.tasks[step], attempt)
        case events.StepCompleted(step, attempt, result):
            if current := _current(state, step, attempt):
                _complete(state, current, result)
        case events.StepFailed(step, attempt, error, cause):
            if current := _current(state, step, attempt):
                _fail(state, current, error, cause)
        case events.RetryDue(step, attempt):
            if current := _current(state, step, attempt):
                state.delayed.discard(current)
                _queue(state, current)
    _sort_unblocked(state)


def _current(state: RunState, step: str, attempt: int) -> Task | None:
    """The task that an answer is for, unless that attempt was aborted in the meantime."""
    task = state.tasks.get(step)
    if task is None or task.attempt != attempt or task.status is StepStatus.SKIPPED:
        return None
    return task


def _spec(state: RunState, task: Task) -> ToolSpec | None:
    step = task.node.step
    return state.tools[step.tool] if isinstance(step, CallStep) else None


def _resolve(state: RunState, task: Task, args: dict[str, object]) -> None:
    state.evaluating.discard(task)
    task.args = args
    for spare in state.spare_reads:
        if _spec(state, spare) is _spec(state, task) and spare.args == args:
            state.spare_reads.remove(spare)
            _complete(state, task, spare.result)
            return
    _queue(state, task)


def _queue(state: RunState, task: Task) -> None:
    task.move(StepStatus.READY)
    state.agenda.arrivals += 1
    heapq.heappush(state.agenda.ready, (-task.rank, state.agenda.arrivals, task))


def _open(state: RunState, task: Task, items: list[object]) -> None:
    state.evaluating.discard(task)
    task.move(StepStatus.RUNNING)
    task.items = items
    if isinstance(loop := task.node.step, LoopStep):
        open_loop(state, task, loop)


def _start(state: RunState, task: Task, attempt: int) -> None:
    task.move(StepStatus.RUNNING)
    task.attempt = attempt
    state.in_flight.add(task)
    state.counted.add(task)
    if task.node.commits:
        state.spare_reads.clear()


def _complete(state: RunState, task: Task, result: object) -> None:
    task.result = result
    _finish(state, task, StepStatus.COMPLETED)
    if isinstance(task.node.step, ReturnStep):
        state.returned = task
        for other in state.tasks.values():
            if other.position > task.position:
                withdraw(state, other)


def _fail(state: RunState, task: Task, error: str, cause: Cause) -> None:
    task.failures += 1
    spec = _spec(state, task)
    task.in_doubt |= cause is Cause.TIMEOUT and task.node.commits
    if spec and task.failures <= spec.retries and _is_worth_repeating(spec, cause):
        _finish(state, task, StepStatus.WAITING, error)
        state.delayed.add(task)
        state.agenda.retries.append(task)
    else:
        _finish(state, task, StepStatus.UNKNOWN if task.in_doubt else StepStatus.FAILED, error)


def _is_worth_repeating(spec: ToolSpec, cause: Cause) -> bool:
    return cause is Cause.ERROR or (cause is Cause.TIMEOUT and spec.effect is not Effect.WRITE)


def _finish(state: RunState, task: Task, status: StepStatus, error: str | None = None) -> None:
    state.evaluating.discard(task)
    state.in_flight.discard(task)
    task.move(status)
    task.error = error
    if task.is_settled:
        for dependent in task.dependents:
            dependent.unmet -= 1
            if not dependent.unmet:
                state.agenda.unblocked.append(dependent)
        task.dependents = []


def _sort_unblocked(state: RunState) -> None:
    """Decide what becomes of each step that waits for nothing more. That may unblock others."""
    agenda = state.agenda
    while agenda.unblocked:
        task = agenda.unblocked.popleft()
        if task.status is StepStatus.SKIPPED:
            continue
        if task.node.commits and state.plan is None:
            agenda.held.append(task)
        elif culprit := _failed_member(state, task):
            _finish(state, task, StepStatus.FAILED, culprit.error)
        elif culprit := _failed_requirement(state, task):
            _finish(state, task, StepStatus.SKIPPED, culprit.error)
        else:
            agenda.evaluable.append(task)


def _failed_member(state: RunState, task: Task) -> Task | None:
    """A step of this loop whose failure no `try` inside the loop catches."""
    outside = task.node.step.tries
    failed = (member for member in members(state, task) if member.error is not None)
    return next((member for member in failed if member.node.step.tries == outside), None)


def _failed_requirement(state: RunState, task: Task) -> Task | None:
    required = map(state.tasks.__getitem__, task.node.requires)
    return next((other for other in required if other.error is not None), None)


def _close_open_tasks(state: RunState) -> None:
    if state.status is RunStatus.WAITING:
        return
    for task in reversed(state.tasks.values()):  # a loop's steps come before the loop
        if task.node.commits and (task in state.in_flight or _is_between_attempts(task)):
            _finish(state, task, StepStatus.UNKNOWN, "interrupted")
        elif task.status is StepStatus.RUNNING and (culprit := _failed_member(state, task)):
            _finish(state, task, StepStatus.FAILED, culprit.error)
        elif task.status not in (StepStatus.FAILED, StepStatus.UNKNOWN):
            withdraw(state, task)


def _is_between_attempts(task: Task) -> bool:
    return task.in_doubt and task.status in (StepStatus.WAITING, StepStatus.READY)
