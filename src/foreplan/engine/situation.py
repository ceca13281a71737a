"""Sums a run up for the model that is to revise its plan."""

from collections.abc import Iterator

from foreplan.engine.keys import with_defaults
from foreplan.engine.policy import ladder
from foreplan.engine.recovery import call_made, setback_of
from foreplan.engine.setbacks import Setback, Situation
from foreplan.engine.state import OUTPUT, RunState, Task
from foreplan.engine.status import StepStatus
from foreplan.engine.tasks import is_binding
from foreplan.plan import Plan
from foreplan.plan.amendment import Standing
from foreplan.plan.preview import preview
from foreplan.plan.spec import TIMERS
from foreplan.plan.steps import ReturnStep
from foreplan.plan.values import canonical, json_text

_EDIT_BYTES = 300


def situation_of(state: RunState) -> Situation:
    setbacks = tuple(setback_of(state, task) for task in state.repair.in_hand)
    standing = standing_of(state, setbacks)
    hidden = (
        t for t in state.tasks.values() if t.round and t.outermost.id not in standing.finished
    )
    replaced = (task for task in state.superseded if task.node.commits)
    calls = (t for t in (*replaced, *hidden) if t.tool and t.status is StepStatus.COMPLETED)
    return Situation(
        standing=standing,
        results={name: state.tasks[name].result for name in standing.finished},
        earlier_calls=tuple(call_made(task) for task in calls if _is_news(task)),
        setbacks=setbacks,
        history=tuple(state.repair.history),
        remedies=ladder(state.recovery, setbacks[0].likeliest_remedy),
        remarks=(*edits(state), *_skips(state), *_guidance(state)),
        is_guided=state.repair.is_guided,
        settled=tuple(call_made(task) for task in state.tasks.values() if _was_settled(task)),
    )


def standing_of(state: RunState, setbacks: tuple[Setback, ...] = ()) -> Standing:
    plan = state.plan or Plan()
    tasks = [state.tasks[step.id] for step in plan.steps if not isinstance(step, ReturnStep)]
    suspects = (
        name
        for setback in setbacks
        for name in (
            *(call.plan_step for call in setback.blamed),
            setback.plan_step,
            *(call.plan_step for call in setback.sources),
        )
    )
    return Standing(
        plan,
        finished=frozenset(task.id for task in tasks if task.status is StepStatus.COMPLETED),
        binding=frozenset(task.id for task in tasks if is_binding(state, task)),
        suspects=tuple(name for name in dict.fromkeys(suspects) if name != OUTPUT),
        blamed_tools=frozenset(call.tool for setback in setbacks for call in setback.blamed),
    )


def edits(state: RunState) -> Iterator[str]:
    """What approvers changed, which every later prompt must state."""
    for task in state.edited:
        before, after = (with_defaults(state, task, args) for args in (task.proposed, task.args))
        for name in {**before, **after}:
            if canonical(before.get(name)) != canonical(after.get(name)):
                old, new = (_shown(args.get(name)) for args in (before, after))
                yield f"The approver changed `{name}` of {_call(task)} from {old} to {new}."


def _is_news(task: Task) -> bool:
    """A reused write is listed under the step that made it."""
    return task.tool not in TIMERS and not (
        task.reused_from and (task.node.commits or not task.issued)
    )


def _was_settled(task: Task) -> bool:
    return task.is_settled and StepStatus.UNKNOWN in task.history[-2:]


def _skips(state: RunState) -> Iterator[str]:
    for task in state.tasks.values():
        if task.is_waived and task.args is not None:
            yield f"The user chose to skip {_call(task)}."


def _guidance(state: RunState) -> Iterator[str]:
    return (f"The user says: {text}" for text in state.repair.guidance)


def _call(task: Task) -> str:
    return f"{task.tool} (step {task.id})"


def _shown(value: object) -> str:
    return preview(json_text(value), _EDIT_BYTES)
