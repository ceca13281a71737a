"""Replacement of failed subgoals with smaller ones, as in ADaPT."""

import ast
from collections.abc import Iterator
from dataclasses import replace

from foreplan._util.concurrency import gather_all
from foreplan.engine import Remedy
from foreplan.engine.failures import Failure
from foreplan.engine.snapshots import RevisionContext
from foreplan.errors import Diagnostic, PlanError
from foreplan.plan import Plan
from foreplan.plan.expressions import Expr
from foreplan.plan.formats.outline import (
    Outline,
    leaves,
    lower_outline,
    outline_of,
    step_id,
    with_parts,
)
from foreplan.plan.steps import CallStep, ParseResult, Step, ValueStep, is_subgoal, walk
from foreplan.plan.values.preview import preview
from foreplan.planners.common.outlines import (
    ListGrammar,
    parent_goals_note,
    request_outline,
    writes_poor_lists,
)
from foreplan.planners.common.write_access import allowed_writes
from foreplan.planners.protocol import Brief
from foreplan.planners.revision.amendments import read_amendment, validate_amendment

_GRAMMAR = ListGrammar(1, 4)
_ERROR_BYTES = 600


def only_subgoals_failed(context: RevisionContext) -> bool:
    """Return whether every failure is a subgoal's, and the policy allows another approach."""
    subgoals = {step.id for step in context.progress.plan.steps if is_subgoal(step)}
    only_subgoals = all(failure.step in subgoals and failure.call for failure in context.failures)
    return only_subgoals and Remedy.APPROACH in context.remedies


async def replace_subgoals(brief: Brief, context: RevisionContext) -> Plan:
    """Return the plan with each failed subgoal decomposed. Raises `PlanError` if that fails."""
    if writes_poor_lists(brief):
        raise PlanError([Diagnostic(f"{brief.model.name} is too small to divide a subgoal.")])
    briefs = {failure.step: _subgoal_brief(brief, context, failure) for failure in context.failures}
    lists = await gather_all(_request_replacement(briefs[f.step], f) for f in context.failures)
    new = dict(zip((failure.step for failure in context.failures), lists, strict=True))
    taken = {*brief.inputs, *(step.id for step in walk(context.progress.plan.steps))}
    steps = (
        step
        for old in context.progress.plan.steps
        if isinstance(old, CallStep) and old.id in new
        for step in _replacement_steps(briefs[old.id], old, new[old.id], taken)
    )
    patch = ParseResult(tuple(steps), ordered=True)
    amendment = read_amendment(patch, context.progress, brief.checker, is_patch=True)
    validate_amendment(amendment, context, brief.checker)
    return amendment.plan


def _subgoal_brief(brief: Brief, context: RevisionContext, failure: Failure) -> Brief:
    args = failure.call.args if failure.call else {}
    background = [parent_goals_note([brief.goal, *args.get("part_of", ())]), *context.remarks]
    given = args.get("given", {})
    return replace(
        brief,
        goal=args["goal"],
        checker=brief.checker.with_writes(args.get("writes", brief.checker.tools)),
        inputs=brief.inputs | {name: entry["result"] for name, entry in given.items()},
        input_descriptions={name: entry["of"] for name, entry in given.items()},
        background="\n".join(background),
    )


async def _request_replacement(brief: Brief, failure: Failure) -> Outline:
    error = preview(" ".join(failure.error.split(": ", 1)[-1].split()), _ERROR_BYTES)
    return await request_outline(brief, "outline_instead", _GRAMMAR, error=error)


def _replacement_steps(
    brief: Brief, old: CallStep, parts: Outline, taken: set[str]
) -> Iterator[Step]:
    """Yield the new subgoals, which inherit the old one's inputs, and their result under its id."""
    [subtask] = leaves(outline_of([old]))
    while any(name.startswith(f"{step_id(subtask.label)}_") for name in taken):
        subtask = replace(subtask, label=f"{subtask.label}b")
    outline = (with_parts(subtask, parts),)
    writes_of = allowed_writes(brief, outline)
    reading = lower_outline(outline, lambda leaf: {"writes": writes_of(leaf)})
    above = old.args.get("part_of", Expr.of([])).tree
    parent_goals = ast.List([*getattr(above, "elts", ()), old.args["goal"].tree])
    inherited = {n: old.args[n] for n in ("given", "one_call", "writes") if n in old.args}
    for step in reading.steps:
        if isinstance(step, CallStep):
            own = {"goal": step.args["goal"], **inherited, **step.args}
            args = own | {"part_of": Expr(parent_goals)}
            yield replace(step, args=args, after=old.after, when=old.when, line=None)
    yield ValueStep(id=old.id, value=reading.output or Expr.of(None), when=old.when)
