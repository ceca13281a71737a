"""The rules of a trial, in which a checked plan runs before the planner commits to it.

Theory of operation
-------------------
`TrialStarted` adopts a plan as a draft is adopted (see `revisions`), and its steps then run as
usual, with one difference: a call that is not a plain read is *held* once its arguments are known.
No one is asked about it, and it takes no slot. The steps that depend on it wait, so the ordering of
effects already keeps a trial from reading what a held write would change.

The engine does not end a trial. The driver reports on it when `is_idle`, or soon after `is_urgent`,
and the planner then tries another plan or accepts one. Another plan keeps the tasks of its
unchanged steps, and is offered the other results for `reuse`. When a plan is accepted, the held
calls that it has kept are admitted like any other.
"""

from foreplan.engine.state import RunState
from foreplan.engine.tasks import Task
from foreplan.plan.spec import ASK_USER, CALLBACK, EXPECT, SLEEP

_WAITING_TOOLS = ASK_USER.name, CALLBACK.name, SLEEP.name


def must_hold(state: RunState, task: Task) -> bool:
    """Return whether a call writes, waits, or needs a person or a model, so no trial makes it."""
    spec = state.tools[str(task.tool)]
    is_judged = spec.name == EXPECT.name and "that" in (task.args or {})
    needs_model = spec.reaches_model or is_judged
    needs_to_wait = spec.name in _WAITING_TOOLS or spec.is_wait or state.needs_approval(spec.name)
    return task.node.commits or needs_model or needs_to_wait


def is_idle(state: RunState) -> bool:
    """Return whether the trial can get no further."""
    active = state.active
    return not (active.calls or active.delayed or active.evaluating)


def is_urgent(state: RunState) -> bool:
    """Return whether the trial delays something: a call that could start, or a repair."""
    return bool(state.trial.held or state.repair.failures)


def expire_reads(state: RunState) -> None:
    """Withdraw the unused results of trials, as a plan that sleeps expects things to change."""
    for results in state.reuse.results.values() if state.trial.count else ():
        results[:] = [result for result in results if result.generation]
