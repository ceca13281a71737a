"""Gives steps, and the references to them, other names."""

import ast
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import replace

from foreplan.plan.expressions import Expr
from foreplan.plan.spec import script_tool_name
from foreplan.plan.steps import BlockStep, CallStep, LoopStep, ReturnStep, Step, ValueStep, walk
from foreplan.plan.variables import free_names

Names = Mapping[str, str]


def renamed(expr: Expr, names: Names) -> Expr:
    if names.keys().isdisjoint(expr.names):
        return expr
    tree: ast.expr = deepcopy(expr.tree)
    for name in set(free_names(tree)):
        name.id = names.get(name.id, name.id)
    return Expr(tree)


def rewired(step: Step, names: Names) -> Step:
    """The step under its own id, with all that it names or holds renamed."""
    step = replace(step, when=step.when and renamed(step.when, names))
    match step:
        case CallStep():
            return replace(
                step,
                args={key: renamed(value, names) for key, value in step.args.items()},
                after=tuple(names.get(name, name) for name in step.after),
                depends_on=tuple(names.get(name, name) for name in step.depends_on),
            )
        case ValueStep() | ReturnStep():
            return replace(step, value=renamed(step.value, names))
        case BlockStep():
            return replace(step, inputs={k: renamed(v, names) for k, v in step.inputs.items()})
        case LoopStep():
            body = (replace(inner, id=names.get(inner.id, inner.id)) for inner in step.steps)
            return replace(
                step,
                variable=names.get(step.variable, step.variable),
                items=renamed(step.items, names),
                steps=tuple(rewired(inner, names) for inner in body),
                collect=renamed(step.collect, names),
                keep=step.keep and renamed(step.keep, names),
            )


def relabelled(step: Step, labels: Names) -> Step:
    """The step with other labels for its `try` blocks."""
    if isinstance(step, LoopStep):
        step = replace(step, steps=tuple(relabelled(inner, labels) for inner in step.steps))
    return replace(step, tries=tuple(labels.get(label, label) for label in step.tries))


def local_names(step: Step) -> list[str]:
    """The variables and steps inside a loop."""
    if not isinstance(step, LoopStep):
        return []
    inside = (name for inner in step.steps for name in (inner.id, *local_names(inner)))
    return [step.variable, *inside]


def is_alike(one: Step, other: Step) -> bool:
    """Whether two steps differ only in their local names, and in the labels of their blocks."""
    names = local_names(one), local_names(other)
    labels = [[label for step in walk([s]) for label in step.tries] for s in (one, other)]
    one = rewired(one, dict(zip(*names, strict=False)))
    return relabelled(one, dict(zip(*labels, strict=False))) == other


def is_spelling_of(written: Sequence[Step], checked: Sequence[Step]) -> bool:
    """Whether steps differ only in the names of tools and arguments, which the checker fills in."""
    return list(map(_unchecked, written)) == list(map(_unchecked, checked))


def _unchecked(step: Step) -> Step:
    match step:
        case CallStep():
            args = {str(index): value for index, value in enumerate(step.args.values())}
            return replace(step, tool=script_tool_name(step.tool), args=args)
        case LoopStep():
            return replace(step, steps=tuple(map(_unchecked, step.steps)))
    return step
