"""Reads a change to a running plan, and refuses one that goes further than it may."""

from collections.abc import Collection, Iterator
from dataclasses import replace

from foreplan.engine import Cause, Remedy
from foreplan.engine.setbacks import Situation
from foreplan.errors import Fault, PlanError
from foreplan.plan import CallStep, Checker, Effect, Plan, Step
from foreplan.plan.amendment import Amendment, Standing, amend
from foreplan.plan.ordering import is_expectation
from foreplan.plan.script.writer import write_call
from foreplan.plan.spec import ASK_USER
from foreplan.plan.steps import names_used, tools_called, walk

_REFUSALS = {
    Remedy.ARGUMENTS: "a step's arguments may not change",
    Remedy.TOOL: "a step's tool may not change",
    Remedy.APPROACH: "only the steps that went wrong may change. Send those, and no `return`",
    Remedy.CLARIFY: "the user may not be asked",
}


def read_amendment(
    text: str, standing: Standing, checker: Checker, *, whole: bool = False
) -> Amendment:
    """The plan with the change made, and checked as a whole. Raises `PlanError`."""
    known = checker.check(standing.plan).types
    earlier = {step.id: known[step.id] for step in standing.plan.steps}
    change = checker.continuing(earlier).check_text(text).passed()
    inputs = known.keys() - earlier.keys()
    amendment = amend(standing, change, checker.tools, inputs, whole=whole)

    checked = checker.check(amendment.plan)
    past = [s for s in amendment.plan.steps if s.id in standing.binding | standing.finished]
    spared = {step.id for step in walk(step for step in past if step in standing.plan.steps)}
    # The lines of the whole plan are not those of the text.
    if faults := [Fault(f.message, step=f.step) for f in checked.faults if f.step not in spared]:
        raise PlanError(faults)
    return amendment


def require_allowed(amendment: Amendment, situation: Situation, checker: Checker) -> None:
    faults = [
        *_forbidden_remedies(amendment, situation.standing.plan, situation.remedies),
        *_evaded_expectations(amendment.plan, situation, checker),
    ]
    if faults:
        raise PlanError(faults)


def _forbidden_remedies(
    amendment: Amendment, before: Plan, allowed: Collection[Remedy]
) -> Iterator[Fault]:
    old = {step.id: step for step in before.steps}
    new = [step for step in amendment.plan.steps if step != old.get(step.id)]
    used = {Remedy.CLARIFY} if ASK_USER.name in tools_called(*new) else set()
    if not amendment.is_patch:
        used.add(Remedy.APPROACH)
    for name, step in amendment.replaced.items() if amendment.is_patch else ():
        if tools_called(step) != tools_called(old[name]) and name not in names_used(step):
            used.add(Remedy.TOOL)
        elif replace(step, id=name) != old[name] and Remedy.CLARIFY not in used:
            used.add(Remedy.ARGUMENTS)
    return (Fault(_REFUSALS[remedy]) for remedy in Remedy if remedy in used - set(allowed))


def _evaded_expectations(plan: Plan, situation: Situation, checker: Checker) -> Iterator[Fault]:
    """A change that an `expect` has just stopped may not simply lose its guard."""
    standing = situation.standing
    graph = standing.plan.graph(checker.tools.values())
    for setback in situation.setbacks:
        if setback.cause is not Cause.UNEXPECTED or setback.step not in graph.nodes:
            continue
        guard = graph.nodes[setback.step].step
        if not isinstance(guard, CallStep) or any(_is_like(guard, step) for step in plan.steps):
            continue
        stopped = [graph.nodes[name].step for name in graph.downstream(setback.step)]
        for step in plan.steps:
            specs = (checker.tools.get(tool) for tool in tools_called(step))
            changes = any(spec and spec.effect is not Effect.READ for spec in specs)
            if changes and any(_is_same_call(step, old) for old in stopped):
                yield Fault(
                    f"this call was stopped by `{write_call(guard)}`. Keep that line before it, "
                    "or leave the call out.",
                    step=step.id,
                )


def _is_like(guard: CallStep, step: Step) -> bool:
    """Whether the step expects the same, if perhaps of a step that has another name now."""
    return is_expectation(step) and _shape(step) == _shape(guard)


def _shape(step: Step) -> dict[str, str]:
    args = step.args if isinstance(step, CallStep) else {}
    return {k: v.source(dict.fromkeys(v.names, "_")) for k, v in args.items() if k != "message"}


def _is_same_call(step: Step, old: Step) -> bool:
    if isinstance(step, CallStep) and isinstance(old, CallStep):
        return (step.tool, step.args, step.when) == (old.tool, old.args, old.when)
    return step == old
