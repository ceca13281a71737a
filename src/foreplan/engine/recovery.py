"""Recovery from a failed step, in stages of rising cost.

1. Retry the call after a delay, where that is safe and may help.
2. Run the plan's own `except`. That needs no code here: a caught failure settles its task.
3. Ask the model for a revision, until the limit is reached or a failure repeats.
4. Ask the model for a diagnosis, and escalate to a person.

A write whose outcome is not known skips stages 2 to 4. It becomes `unknown`, and a person settles
it. Other branches of the plan keep running throughout.
"""

from collections.abc import Iterable, Iterator

from foreplan.engine import events, holds, lifecycle
from foreplan.engine.budget import is_at_revision_limit
from foreplan.engine.commands import Revise, StopRecovering
from foreplan.engine.failures import CallRecord, Failure
from foreplan.engine.limits import allowed_revisions
from foreplan.engine.policy import retry_delay
from foreplan.engine.state import Repair, RunState
from foreplan.engine.status import Cause, QuestionKind, StepStatus
from foreplan.engine.tasks import Task
from foreplan.plan import Effect, ToolSpec
from foreplan.plan.spec import TIMERS
from foreplan.plan.steps import LoopStep, ReturnStep, names_used

UNSTARTABLE = (Cause.INVALID, Cause.EMPTY)
"""The causes for which a step fails before its tool is entered."""

_MAX_REVISIONS_PER_ERROR = 2


# Retries


def fail(state: RunState, task: Task, failure: events.StepFailed) -> None:
    """Handle a failed attempt: schedule a retry, or else mark the task as unknown or failed."""
    task.failures += 1
    task.raised = failure.raised
    holds.record_failure(state, task, failure)
    if task.block:
        task.block.culprit = state.tasks.get(failure.culprit or "")
    else:
        task.in_doubt |= failure.cause is Cause.TIMEOUT and task.node.commits
    if failure.has_acted is not None:
        task.in_doubt = failure.has_acted
    policy, retry_after = state.settings.recovery, failure.retry_after or 0
    retries = _allowed_retries(state, state.tools[task.tool], failure.cause) if task.tool else 0
    if task.failures <= retries and retry_after <= policy.longest_delay:
        lifecycle.finish(state, task, StepStatus.WAITING, failure.error, failure.cause)
        lifecycle.delay(state, task, max(retry_delay(policy, task.failures), retry_after))
    elif task.in_doubt or (state.undo and task.status is StepStatus.RUNNING):
        lifecycle.mark_unknown(state, task, failure.error)
    else:
        lifecycle.finish(state, task, StepStatus.FAILED, failure.error, failure.cause)


def _allowed_retries(state: RunState, spec: ToolSpec, cause: Cause) -> int:
    if cause is Cause.TRANSIENT or (cause is Cause.TIMEOUT and spec.effect is not Effect.WRITE):
        return state.settings.recovery.retries if spec.retries is None else spec.retries
    return (spec.retries or 0) if cause is Cause.ERROR else 0


# Choosing the next stage


def next_stage(state: RunState) -> Revise | StopRecovering | None:
    """Return the command that deals with the uncaught failures, or `None` if none is due yet."""
    repair = state.repair
    is_busy = repair.is_revising or repair.exhausted or state.plan is None
    if is_busy or not state.settings.recovery.remedies:
        return None
    if not (failed := _revisable_failures(state)):
        return None
    steps = tuple(task.id for task in failed)
    if reason := repair.dead_end or _reason_to_stop(state, failed):
        return StopRecovering(steps, reason)
    return Revise(steps)


def _revisable_failures(state: RunState) -> list[Task]:
    """Return one failed task for each top-level step that can be revised now."""
    # Other calls to a tool that has failed may well fail too, and one revision can fix them all.
    busy = {task.tool for task in (*state.active.calls, *state.active.delayed)}
    first: dict[Task, Task] = {}
    for task in state.repair.failures:
        if task.tool not in busy or task.cause in UNSTARTABLE:
            first.setdefault(task.outermost, task)
    return sorted(
        (task for outer, task in first.items() if _can_replace(state, outer)),
        key=lambda task: task.position,
    )


def _can_replace(state: RunState, task: Task) -> bool:
    # A failure does not matter if an earlier `return` is taken, so wait for those.
    earlier = state.plan.steps[: task.position] if state.plan else ()
    returns = (state.tasks[step.id] for step in earlier if isinstance(step, ReturnStep))
    return all(other.is_settled for other in returns) and not state.is_step_committed(task)


def _reason_to_stop(state: RunState, failed: list[Task]) -> str | None:
    if state.repair.is_guided:
        return None
    for failure in (failure_of(state, task) for task in failed):
        if any(map(failure.repeats, state.repair.history)):
            return "the same failure came again"
        similar = sum(any(map(failure.resembles, past.failures)) for past in state.versions)
        if similar >= _MAX_REVISIONS_PER_ERROR:
            return "the same error came for every argument tried"
    if is_at_revision_limit(state):
        return f"the limit of {allowed_revisions(state.settings.limits)} revisions is reached"
    return None


# Revisions and escalation


def start_revising(state: RunState, steps: list[str]) -> None:
    """Record that the model has been asked to repair these failed steps."""
    _set_targets(state, steps)
    state.repair.is_revising = state.is_planner_busy = True


def stop_revising(state: RunState, failure: events.RevisionFailed) -> None:
    """Record that no revision came. Only a model that has answered is asked for a diagnosis."""
    state.repair.is_revising = state.is_planner_busy = False
    if failure.model_answered:
        state.repair.dead_end = failure.reason
    else:
        state.repair.exhausted = failure.reason
    state.queue.resume_writes()


def exhaust(state: RunState, steps: list[str], reason: str) -> None:
    """Stop revising, and request a diagnosis if the policy is to escalate."""
    _set_targets(state, steps)
    state.repair.exhausted = reason
    state.is_planner_busy = state.queue.diagnosis_wanted = state.settings.recovery.escalate


def escalate(state: RunState, diagnosis: str | None) -> None:
    """Ask a person for guidance."""
    state.is_planner_busy = False
    state.repair.diagnosis = diagnosis
    lifecycle.ask(state, QuestionKind.ESCALATION)


def guide(state: RunState, guidance: str) -> None:
    """Take a person's answer to an escalation, which allows one more revision."""
    reset(state)
    state.repair.guidance.append(guidance)
    state.repair.is_guided = True


def reset(state: RunState, repaired: Iterable[Failure] = ()) -> None:
    """End the current attempt at a repair, keeping the guidance and extending the history."""
    old = state.repair
    state.repair = Repair(old.failures, history=[*old.history, *repaired], guidance=old.guidance)
    for number, pending in list(state.questions.items()):
        if pending.kind is QuestionKind.ESCALATION:
            del state.questions[number]


def interrupt(state: RunState) -> None:
    """Forget a revision or a diagnosis in progress, so that a resume requests it again."""
    repair = state.repair
    if state.is_planner_busy and repair.exhausted:
        repair.dead_end, repair.exhausted = repair.exhausted, None
    repair.is_revising &= state.proposal is not None


def _set_targets(state: RunState, steps: list[str]) -> None:
    repair = state.repair
    repair.targets = [state.tasks[step] for step in steps]
    repair.has_unstartable_step = any(task.cause in UNSTARTABLE for task in repair.targets)


# Describing failures


def failure_of(state: RunState, task: Task) -> Failure:
    """Describe a failed task. For a block, describe the call whose exception ended it."""
    if task.block and task.block.culprit:
        task = task.block.culprit
    cause = task.cause or Cause.ERROR
    sources = tuple(call_record(t) for t in sources_of(state, task) if t.tool not in TIMERS)
    had_bad_data = cause in (*UNSTARTABLE, Cause.UNEXPECTED) and bool(sources)
    call = None if had_bad_data or task.args is None else call_record(task)
    return Failure(task.id, task.outermost.id, cause, task.error or "", call, sources)


def call_record(task: Task) -> CallRecord:
    """Describe the call that a task has made."""
    return CallRecord(task.id, task.outermost.id, str(task.tool), task.args or {}, task.result)


def sources_of(state: RunState, task: Task) -> Iterator[Task]:
    """Yield the nearest finished calls whose results a task uses, through values and loops."""
    seen, frontier = {task}, [task]
    for current in frontier:  # a breadth-first search: the list grows meanwhile
        if current is not task and current.tool:
            yield current
            continue
        for other in _inputs_of(state, current):
            if other not in seen and (other.block or other.status is StepStatus.COMPLETED):
                seen.add(other)
                frontier.append(other)


def _inputs_of(state: RunState, task: Task) -> list[Task]:
    """Return the tasks whose results a task may use, the likeliest cause first."""
    names, iteration = list(names_used(task.node.step)), task.iteration
    if iteration and isinstance(loop := iteration.loop.node.step, LoopStep):
        names += loop.items.names if loop.variable in names else ()
    used = [other for name in names if (other := state.named(name, iteration))]
    if task.issued and iteration:  # it may use any earlier result of its block
        used.append(iteration.loop)
    members = state.members(task)
    return [*reversed(members), *used] if task.block else [*used, *members]
