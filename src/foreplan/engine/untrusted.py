"""Which writes wait for a person because they depend on untrusted data.

Theory of operation
-------------------
Untrusted data enters a run as the outcome of a tool that is marked `untrusted`, as a signal that
its sender marks so, or from a child run that such data has reached. From there it can get to a
write in two ways:

- *Through the plan.* No value carries a label. The plan's dependence analysis says which calls can
  affect a write, and this module records which of those have had an untrusted outcome.
- *Through a model* that writes, chooses or steers the plan. What it makes of what it reads cannot
  be analyzed. So once it may have read an untrusted outcome, every later write of the run waits.

The earlier runs of a thread are in each of the run's prompts, so what was untrusted in them counts
as read by its model, and as part of the result of each `think`.

A child run is steered by its parent. If the parent's call depends on untrusted data, every write of
the child waits.

Both records are folds over the events, and the analysis depends only on the plan, so a replay holds
the same writes. Until there is an untrusted outcome, the plan is not analyzed.
"""

from collections.abc import Collection
from typing import TYPE_CHECKING

from foreplan.engine import events
from foreplan.engine.sources import dependences, site_of, step_of
from foreplan.engine.state import RunState
from foreplan.engine.status import StepStatus
from foreplan.engine.tasks import Task
from foreplan.plan.spec import SUBGOAL, THINK

if TYPE_CHECKING:
    from foreplan.plan.dependence import Value

# Recording


def record_outcome(state: RunState, task: Task) -> None:
    """Record the end of an attempt at a call, if its result or its error is untrusted."""
    spec, results = state.tools[str(task.tool)], state.untrusted.results
    if task.status is StepStatus.SKIPPED:
        return
    if spec.untrusted:
        _mark(state, task, [spec.name])
    elif spec.name == THINK.name:  # its prompt quotes the thread, and what was edited
        _mark(state, task, state.thread.untrusted if state.thread else ())
        _mark(state, task, entered(state) if state.approvals.edited else ())
    elif spec.is_delegate and task.reuse.source:  # no child run will report
        _mark(state, task, set().union(*(v for key, v in results.items() if key[1] == spec.name)))


def record_signal(state: RunState, task: Task, name: str) -> None:
    """Record that a wait has been given an untrusted signal."""
    _mark(state, task, [f"{task.tool}({name!r})"])


def observe(state: RunState, event: events.Event) -> None:
    """Record what an event says about child runs, and about what the run's model has read."""
    record = state.untrusted
    match event:
        case events.RunStarted():
            record.inherited.update(event.untrusted)
        case events.RunResumed():
            record.inherited.update(event.untrusted)
            _apply_new_marks(state, {spec.name for spec in event.tools if spec.untrusted})
        case events.UntrustedReported(step, tools) if step in state.tasks:
            _mark(state, state.tasks[step], tools)
        case events.ThreadLoaded() if not state.has_given_plan or SUBGOAL in state.tools:
            record.read_by_model.update(event.untrusted)
        case events.PlanRevised() | events.TurnReplied():
            record.read_by_model |= entered(state)
            record.read_by_model.update(state.thread.untrusted if state.thread else ())
        case events.TrialStarted(plan):
            record.first_tried = record.first_tried or plan
            record.may_follow_trial |= plan != record.first_tried
        case events.TrialEnded():
            record.has_trial_ended = True
        case events.ModelCalled(step=None) if not state.plan:
            record.may_follow_trial |= record.has_trial_ended
        case events.PlanAccepted(plan) if record.has_trial_ended:
            record.may_follow_trial |= plan != record.first_tried
            if record.may_follow_trial:
                record.read_by_model |= entered(state)


def _mark(state: RunState, task: Task, tools: Collection[str]) -> None:
    if tools:
        state.untrusted.results.setdefault((step_of(task), str(task.tool)), set()).update(tools)


def _apply_new_marks(state: RunState, marked: set[str]) -> None:
    """Treat the earlier outcomes of a tool as untrusted, if a resume is the first to say so."""
    new = {name for name in marked if name in state.tools and not state.tools[name].untrusted}
    is_steered = len(state.versions) > 1 or state.settings.turns or state.untrusted.may_follow_trial
    for task in (*state.superseded, *state.tasks.values()) if new else ():
        if task.tool in new and (task.attempt or task.reuse.source):
            _mark(state, task, [task.tool])
            state.untrusted.read_by_model.update([task.tool] if is_steered else ())


# Asking


def entered(state: RunState) -> set[str]:
    """Return the untrusted tools whose outcomes have entered the run."""
    return set().union(*state.untrusted.results.values())


def steering(state: RunState) -> set[str]:
    """Return the untrusted tools on which all of the run's calls depend from now on."""
    return state.untrusted.inherited | state.untrusted.read_by_model


def behind_child(state: RunState, task: Task) -> set[str]:
    """Return the untrusted tools on which a child run depends from its start."""
    if not state.untrusted.results:
        return steering(state)
    return steering(state) | _behind(state, site_of(state, task).inputs())


def reasons(state: RunState, task: Task) -> list[str]:
    """Say how a write depends on untrusted data, if it does."""
    record = state.untrusted
    if record.inherited:
        return [f"This run's task depends on {_describe(record.inherited)}."]
    if record.read_by_model:
        return [f"The plan was written or chosen after reading {_describe(record.read_by_model)}."]
    if not record.results:
        return []
    site = site_of(state, task)
    by_argument = {name: _behind(state, site.origins(name)) for name in task.args or ()}
    if names := [f"`{name}`" for name, tools in by_argument.items() if tools]:
        subject = f"{', '.join(names)} depend{'s' * (len(names) == 1)}"
        return [f"{subject} on {_describe(set().union(*by_argument.values()))}."]
    # With `**`, even the lack of an argument may depend on it.
    if tools := _behind(state, site.conditions.union(*site.args.values())):
        return [f"Whether this call is made depends on {_describe(tools)}."]
    return []


def _behind(state: RunState, origins: "Value") -> set[str]:
    """Return the untrusted tools whose outcomes a value depends on."""
    from foreplan.plan.dependence import sites_in

    used, analysis = set(sites_in(origins)), dependences(state)
    marks = state.untrusted.results.items()
    return set().union(*(t for key, t in marks if not used.isdisjoint(analysis.affected_by(*key))))


def _describe(tools: set[str]) -> str:
    return f"untrusted data from {', '.join(f'`{name}`' for name in sorted(tools))}"
