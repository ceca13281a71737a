"""Builds the `Run` that users see from a run's events and state."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from operator import attrgetter
from typing import Any

from foreplan.engine import RunState, RunStatus, StepStatus, events, untrusted
from foreplan.engine.failures import Failure
from foreplan.engine.holds import describe_risks
from foreplan.engine.tasks import OUTPUT, Task
from foreplan.engine.undo import can_undo, undo_output
from foreplan.plan import TaskGraph
from foreplan.plan.steps import CallStep
from foreplan.plan.values.conversion import to_value
from foreplan.runtime.questions import (
    describe_failure,
    open_questions,
    retry_warnings,
    wait_questions,
)
from foreplan.runtime.run import Internals, PlanState, Revision, Run, StepRun, Usage
from foreplan.runtime.waits import open_waits
from foreplan.store.codec import Record
from foreplan.store.stored_run import StoredRun

_LOOP_STATUSES = StepStatus.UNKNOWN, StepStatus.FAILED, StepStatus.RUNNING, StepStatus.WAITING
"""A loop takes the first of these that one of its members has."""


def build_run(stored: StoredRun) -> Run:
    """Return a snapshot of a run. This takes time proportional to the number of its events."""
    records, state, history = stored.records, stored.state, stored.history
    tasks = [task for task in state.tasks.values() if task.id != OUTPUT]
    completed = state.status is RunStatus.COMPLETED
    conclusion = state.conversation.conclusion if completed else None
    returned = state.returned.result if completed and state.returned else None
    if conclusion:
        returned = conclusion.result if state.output_schema else conclusion.message
    elif completed and state.undo:
        returned = undo_output(state)
    turns = state.settings.turns
    is_tool_loop = turns is not None and not turns.plans
    has_acted = any(map(_has_acted, [*state.superseded, *tasks]))
    return Run(
        id=stored.id,
        status=state.status,
        output=to_value(returned),  # a copy, as equal parts of a run's values may be one object
        reason=state.reason,
        goal=state.goal,
        thread=stored.start.thread,
        context=to_value(stored.start.context),
        usage=_usage(history),
        questions=open_questions(state),
        waits=open_waits(state),
        due_at=state.waits.due_at,
        kept_signals=[signal.name for signal in state.waits.kept],
        decisions=list(state.decided.values()),
        warnings=[e.message for e in history if type(e) is events.Warned] + _reuse_warnings(tasks),
        steps=_steps(state, records),
        inputs=_inputs(stored),
        log=printed_log(state),
        undone_by=stored.undone_by,
        plan=state.plan,
        revisions=[
            Revision(_revision_reason(new.failures), old.plan, new.plan)
            for old, new in pairwise([] if is_tool_loop else state.versions)
        ],
        limits=state.settings.limits,
        is_over=state.is_over,
        graph=TaskGraph([task.node for task in tasks if task.iteration is None]),
        message=conclusion.message if conclusion else None,
        response=conclusion and conclusion.result,
        plan_state=_plan_state(state) if turns and turns.plans else None,
        _internals=Internals(
            records=list(records),
            blocking_limit=state.blocking_limit,
            has_acted=has_acted,
            risks=describe_risks(state),
            retry_warnings=retry_warnings(state),
            is_batch_growing=bool(state.active.validating),
            untrusted=sorted(untrusted.entered(state)),
            awaits_thread=state.awaits_thread and state.status is RunStatus.RUNNING,
            wait_questions=wait_questions(state),
            signals_received=frozenset(state.waits.received),
            output_schema=state.output_schema,
            open_loops={t.id: _shown_status(state, t) for t in tasks if _is_open_loop(t)},
            can_undo=not stored.undone_by and can_undo(state),
        ),
    )


def printed_log(state: RunState) -> str:
    """Return what the plan has printed, without blocks that ran ahead of an early `return`."""
    tasks = state.tasks.values()
    end = state.returned.position if state.returned else len(tasks)
    blocks = sorted((task for task in tasks if task.block), key=attrgetter("position"))
    return "".join(task.block.printed for task in blocks if task.block and task.position <= end)


def _inputs(stored: StoredRun) -> dict[str, Any]:
    state = stored.state
    if not (state.thread and state.thread.inputs):
        return state.inputs
    from foreplan.plan.inputs import required_inputs

    used = {name for version in state.versions for name in required_inputs(version.plan)}
    return stored.start.inputs | {k: v for k, v in state.inputs.items() if k in used}


def _plan_state(state: RunState) -> PlanState:
    from foreplan.plan.formats.decision_form import write_step

    steps = state.plan.steps if state.plan else ()
    tasks = *state.superseded, *state.tasks.values()
    results = {task.id: task.result for task in tasks if task.status is StepStatus.COMPLETED}
    written = [write_step(step, state.tools) for step in steps if isinstance(step, CallStep)]
    return PlanState(written, list(results), results, len(state.versions))


def _usage(history: Sequence[events.Event]) -> Usage:
    calls = [event for event in history if type(event) is events.ModelCalled]
    reserved = [event for event in history if type(event) is events.ModelReserved]
    priced = [call.dollars for call in calls if call.dollars is not None]
    return Usage(
        model_calls=len(reserved) + sum(call.reservation is None for call in calls),
        input_tokens=sum(call.input_tokens for call in calls),
        output_tokens=sum(call.output_tokens for call in calls),
        dollars=sum(priced) if priced else None,
    )


def _revision_reason(failures: Sequence[Failure]) -> str:
    return "\n".join(map(describe_failure, failures)) or "the agent amended its plan"


def _has_acted(task: Task) -> bool:
    is_write = task.node.commits and task.tool is not None
    return is_write and (task.status is StepStatus.COMPLETED or task.in_doubt)


def _reuse_warnings(tasks: list[Task]) -> list[str]:
    warnings = []
    for task in tasks:
        if task.reuse.has_other_args:
            why = " with its new arguments, as its item was already done"
        elif task.node.commits and task.reuse.source not in (None, task.id):
            why = f", as `{task.reuse.source}` had already made that write"
        else:
            continue
        warnings.append(f"`{task.id}` was not run{why}.")
    return warnings


def listed_tasks(state: RunState) -> list[Task]:
    """Return the tasks that revisions replaced, followed by the current ones in plan order."""
    current = [task for task in state.tasks.values() if task.id != OUTPUT]
    return [*state.superseded, *sorted(current, key=attrgetter("position"))]


def _steps(state: RunState, records: Sequence[Record]) -> dict[str, StepRun]:
    started: dict[tuple[str, int], float] = {}
    ended: dict[tuple[str, int], float] = {}
    for record in records:
        match record.event:
            case events.StepStarted(step, attempt):
                started[step, attempt] = record.at
            case events.LoopOpened(step):
                started[step, 0] = record.at
            case events.CallIssued(block) | events.Printed(block) if (block, 0) not in started:
                started[block, 0] = record.at
            case events.StepCompleted(step, attempt) | events.StepFailed(step, attempt):
                ended[step, attempt] = record.at

    def step_run(name: str, task: Task) -> StepRun:
        attempts = task.history.count(StepStatus.RUNNING)
        # Attempt numbers continue from those of a replaced step with the same id.
        first = task.attempt - attempts + 1 if task.tool else 0
        return StepRun(
            id=name,
            status=task.status,
            tool=task.tool,
            args=task.args,
            result=task.result,
            error=task.error,
            attempts=attempts,
            started_at=started.get((task.id, first)) if attempts else None,
            ended_at=ended.get((task.id, task.attempt)) if len(task.history) > 1 else None,
            reused_from=task.reuse.source,
        )

    return {name: step_run(name, task) for task, name in step_names(state).items()}


def _is_open_loop(task: Task) -> bool:
    return task.status is StepStatus.RUNNING and not task.tool


def _shown_status(state: RunState, task: Task) -> StepStatus:
    """Return a step's status. That of an open loop or block follows from its members'."""
    if not _is_open_loop(task):
        return task.status
    unsettled = {_shown_status(state, each) for each in state.members(task) if not each.is_settled}
    is_live = state.status is RunStatus.RUNNING and state.reason is None
    fallback = StepStatus.RUNNING if is_live else StepStatus.PENDING
    return next((status for status in _LOOP_STATUSES if status in unsettled), fallback)


def step_names(state: RunState) -> dict[Task, str]:
    """Name the `listed_tasks`. Replaced steps that share an id become `id@1`, `id@2` and so on."""
    tasks = listed_tasks(state)
    uses, versions = Counter([task.id for task in tasks]), Counter[str]()
    names = {}
    for task in tasks:
        name = task.id
        if uses[name] > 1 and state.tasks.get(name) is not task:
            versions[name] += 1
            name = f"{name}@{versions[name]}"
        names[task] = name
    return names
