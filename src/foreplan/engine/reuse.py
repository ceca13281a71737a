"""Keeps a changed plan from repeating finished calls, whatever their steps are now called."""

import json
from typing import Any

from foreplan.engine.progress import complete, finish, waive
from foreplan.engine.state import RunState, Spare, Task
from foreplan.engine.status import StepStatus


def set_aside(state: RunState, task: Task) -> None:
    """Offer the outcome of a call to the steps that this generation of the plan brings."""
    has_outcome = task.is_waived or (task.is_settled and task.status is not StepStatus.SKIPPED)
    if has_outcome and task.args is not None:
        spare = Spare(task, state.generation)
        for key in {_key(task, args) for args in (task.args, task.proposed) if args is not None}:
            state.spares.setdefault(key, []).append(spare)
        task.is_spare = True


def forget(state: RunState, task: Task) -> None:
    """Have an equal call run afresh."""
    state.spares.pop(_key(task, task.args), None)
    task.is_spare = True


def reuse(state: RunState, task: Task) -> bool:
    """Give the task the outcome of an equal call, if there is one that still holds."""
    offered = state.spares.get(_key(task, task.args), []) if state.spares else []
    fitting = [spare for spare in offered if _fits(state, spare, task)]
    if not fitting:
        return False
    spare = min(fitting, key=lambda spare: spare.task.id != task.id)
    offered.remove(spare)
    earlier = spare.task
    earlier.is_spare = False
    task.args, task.proposed = earlier.args, earlier.proposed
    task.changes_seen, task.reused_from = earlier.changes_seen, earlier.id
    if earlier.is_waived:
        waive(state, task)
    elif earlier.status is StepStatus.FAILED:
        finish(state, task, StepStatus.FAILED, earlier.error, earlier.cause)
    else:
        complete(state, task, earlier.result)
    return True


def _fits(state: RunState, spare: Spare, task: Task) -> bool:
    earlier = spare.task
    if earlier.status is StepStatus.FAILED and not task.node.step.tries:
        return False  # a caught failure is kept only because its fallback may have acted
    if earlier.id == task.id and spare.generation:
        return True
    # A call that the plan always meant to make twice is not a repeat.
    is_new = task.born >= spare.generation
    resource = state.tools[str(task.tool)].resource
    is_fresh = resource is None or state.changes[resource] == earlier.changes_seen
    return is_new and (task.node.commits or is_fresh)


def _key(task: Task, args: dict[str, Any] | None) -> str:
    return json.dumps([task.tool, _whole_numbers(args)], sort_keys=True)


def _whole_numbers(value: Any) -> Any:
    """10 and 10.0 are one amount."""
    match value:
        case float() if value.is_integer():
            return int(value)
        case list():
            return [_whole_numbers(item) for item in value]
        case dict():
            return {key: _whole_numbers(item) for key, item in value.items()}
    return value
