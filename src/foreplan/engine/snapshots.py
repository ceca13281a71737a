"""Immutable summaries of a run for planners, which never see the `RunState` itself.

A model that revises a plan gets a `RevisionContext`. One that takes a turn gets a `TurnContext`.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from foreplan.engine.events import SkillLoaded, TurnAction, TurnReplied
from foreplan.engine.failures import CallRecord, Failure
from foreplan.engine.keys import with_defaults
from foreplan.engine.policy import Remedy, Turns, remedy_order
from foreplan.engine.questions import Question
from foreplan.engine.recovery import call_record, failure_of
from foreplan.engine.state import RunState
from foreplan.engine.status import StepStatus
from foreplan.engine.tasks import OUTPUT, Task
from foreplan.engine.turns import reached_cap
from foreplan.errors import Diagnostic
from foreplan.plan import Plan, TaskGraph
from foreplan.plan.amendment import PlanProgress
from foreplan.plan.spec import TIMERS
from foreplan.plan.steps import ReturnStep
from foreplan.plan.values.display import json_text
from foreplan.plan.values.preview import preview
from foreplan.plan.values.serialization import canonical

_PREVIEW_BYTES = 300


@dataclass(frozen=True)
class RevisionContext:
    """Everything that a planner is told when it is asked for a revision."""

    progress: PlanProgress
    results: dict[str, Any]
    """The results of the plan's finished steps."""
    earlier_calls: tuple[CallRecord, ...]
    """Finished calls that `results` does not show: those of open loops and of replaced steps."""
    failures: tuple[Failure, ...]
    """The failures to repair."""
    history: tuple[Failure, ...]
    """The failures that earlier revisions were meant to repair."""
    remedies: tuple[Remedy, ...]
    """The allowed remedies, the most promising first."""
    remarks: tuple[str, ...]
    """What people have edited, skipped and advised."""
    is_guided: bool = False
    """Whether a person has asked for this revision."""
    settled: tuple[CallRecord, ...] = ()
    """The `unknown` writes that a person has settled as having happened, or has skipped."""
    check_replay: Callable[[Plan], list[Diagnostic]] = lambda plan: []
    """Replays a revised plan against the journal, and returns why it might repeat a write."""


def build_revision_context(state: RunState) -> RevisionContext:
    """Summarize a run whose revision has started."""
    failures = tuple(failure_of(state, task) for task in state.repair.targets)
    progress = build_plan_progress(state, failures)
    hidden = (
        t for t in state.tasks.values() if t.iteration and t.outermost.id not in progress.finished
    )
    replaced = (task for task in state.superseded if task.node.commits)
    calls = (t for t in (*replaced, *hidden) if t.tool and t.status is StepStatus.COMPLETED)
    return RevisionContext(
        progress=progress,
        results={name: state.tasks[name].result for name in progress.finished},
        earlier_calls=tuple(call_record(task) for task in calls if _is_worth_listing(task)),
        failures=failures,
        history=tuple(state.repair.history),
        remedies=remedy_order(state.settings.recovery, failures[0].likeliest_remedy),
        remarks=(*describe_edits(state), *_describe_skips(state), *_describe_guidance(state)),
        is_guided=state.repair.is_guided,
        settled=tuple(call_record(task) for task in state.tasks.values() if _was_settled(task)),
    )


def build_plan_progress(state: RunState, failures: tuple[Failure, ...] = ()) -> PlanProgress:
    """Summarize which top-level steps are finished, committed, or suspected in these failures."""
    plan = state.plan or Plan()
    tasks = [state.tasks[step.id] for step in plan.steps if not isinstance(step, ReturnStep)]
    suspects = (
        name
        for failure in failures
        for name in (
            *(call.plan_step for call in failure.blamed),
            failure.plan_step,
            *(call.plan_step for call in failure.sources),
        )
    )
    return PlanProgress(
        plan,
        finished=frozenset(task.id for task in tasks if task.status is StepStatus.COMPLETED),
        committed=frozenset(task.id for task in tasks if state.is_step_committed(task)),
        suspects=tuple(name for name in dict.fromkeys(suspects) if name != OUTPUT),
        blamed_tools=frozenset(call.tool for failure in failures for call in failure.blamed),
        skipped=frozenset(task.id for task in tasks if task.is_committed and task.is_waived),
    )


def describe_edits(state: RunState) -> Iterator[str]:
    """Describe each argument that an approver has changed. Every later prompt must state these."""
    for task in state.approvals.edited:
        before, after = (
            with_defaults(state, task, args) for args in (task.approval.proposed, task.args)
        )
        for name in {**before, **after}:
            if canonical(before.get(name)) != canonical(after.get(name)):
                old, new = (_preview_value(args.get(name)) for args in (before, after))
                yield f"The approver changed `{name}` of {_name_call(task)} from {old} to {new}."


def _is_worth_listing(task: Task) -> bool:
    """A reused write is listed under the step that made it."""
    return task.tool not in TIMERS and not (
        task.reuse.source and (task.node.commits or not task.issued)
    )


def _was_settled(task: Task) -> bool:
    return task.is_settled and StepStatus.UNKNOWN in task.history[-2:]


def _describe_skips(state: RunState) -> Iterator[str]:
    for task in state.tasks.values():
        if task.is_waived and task.args is not None:
            yield f"The user chose to skip {_name_call(task)}."


def _describe_guidance(state: RunState) -> Iterator[str]:
    return (f"The user says: {text}" for text in state.repair.guidance)


def _name_call(task: Task) -> str:
    return f"{task.tool} (step {task.id})"


def _preview_value(value: object) -> str:
    return preview(json_text(value), _PREVIEW_BYTES)


@dataclass(frozen=True)
class StepOutcome:
    """How a step has ended, as reported to the steering model."""

    step: str
    tool: str | None
    args: dict[str, Any] | None
    status: StepStatus
    result: Any
    error: str | None


@dataclass(frozen=True)
class TurnContext:
    """Everything that a planner is told when it is asked for a turn."""

    turns: Turns
    exchanges: tuple[TurnReplied, ...]
    news: tuple[StepOutcome | SkillLoaded | str, ...]
    """What has happened since the last turn."""
    remarks: tuple[str, ...]
    """What approvers have edited."""
    progress: PlanProgress
    plans_made: int
    runnable: tuple[str, ...]
    """The steps that are still to run, and do not depend on a failed one."""
    waiting: tuple[str, ...]
    """The runnable steps that wait for an answer."""
    failed: tuple[str, ...]
    blocked: tuple[str, ...]
    """The steps that depend on a failed one."""
    used_ids: frozenset[str]
    """The step ids of every version of the plan."""
    callback: tuple[str, Question] | None
    """The step whose question the model is to answer first, and that question."""
    cap: str | None
    """Why the model may now only finish or escalate."""


class Turn(NamedTuple):
    """The result of a turn: the messages exchanged, and the plan or action that the model chose."""

    exchange: TurnReplied
    action: Plan | TurnAction


def build_turn_context(state: RunState) -> TurnContext:
    """Summarize a run whose turn has started."""
    conversation, tasks = (
        state.conversation,
        [task for task in state.tasks.values() if task.iteration is None],
    )
    graph = TaskGraph(task.node for task in tasks)
    failed = [task.id for task in tasks if task.status is StepStatus.FAILED]
    unreachable = {name for step in failed for name in (step, *graph.downstream(step))}
    runnable = [task for task in tasks if not task.is_settled and task.id not in unreachable]
    is_waiting = (StepStatus.WAITING, StepStatus.UNKNOWN)
    shown = conversation.shown
    # In the plan's order, so that a prompt does not depend on which step was quicker.
    ended = sorted(
        (n for n in conversation.news if isinstance(n, Task)), key=lambda task: task.position
    )
    return TurnContext(
        turns=state.settings.turns or Turns(),
        exchanges=tuple(conversation.exchanges),
        news=(
            *map(_outcome, ended),
            *(item for item in conversation.news if not isinstance(item, Task)),
        ),
        remarks=tuple(describe_edits(state)),
        progress=build_plan_progress(state),
        plans_made=len(state.versions),
        runnable=tuple(task.id for task in runnable),
        waiting=tuple(task.id for task in runnable if task.status in is_waiting),
        failed=tuple(failed),
        blocked=tuple(
            task.id for task in tasks if task.id in unreachable and task.id not in failed
        ),
        used_ids=frozenset(step.id for version in state.versions for step in version.plan.steps),
        callback=(shown.task.id, shown.question)
        if shown and shown.task and shown.question
        else None,
        cap=reached_cap(state),
    )


def _outcome(task: Task) -> StepOutcome:
    return StepOutcome(task.id, task.tool, task.args, task.status, task.result, task.error)
