"""Turns the particulars of a plan into inputs, so that it serves for other cases."""

import ast
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from copy import deepcopy
from dataclasses import replace
from itertools import count
from typing import Any

from foreplan.plan.coercion import coerce
from foreplan.plan.expressions import Expr
from foreplan.plan.plan import Plan
from foreplan.plan.renaming import local_names, relabelled, renamed, rewired
from foreplan.plan.spec import BUILT_INS, SUBGOAL, TYPE_ARGUMENTS, script_name
from foreplan.plan.steps import CallStep, LoopStep, ReturnStep, Step, ValueStep, walk
from foreplan.plan.values import JsonFloat

Values = Mapping[str, Any]


def literal_arguments(plan: Plan) -> Iterator[tuple[str, Any]]:
    """Each text and number that is written into a call or a value, with the name it has there."""
    for step in walk(plan.steps):
        if isinstance(step, CallStep) and step.tool not in BUILT_INS:
            for name, value in step.args.items():
                if step.tool != SUBGOAL or name == "goal":
                    yield from ((script_name(name), part) for part in _literals(value.tree))
        elif isinstance(step, LoopStep):
            yield from ((step.variable, part) for part in _literals(step.items.tree))
        elif isinstance(step, ValueStep):
            yield from ((script_name(step.id), part) for part in _literals(step.value.tree))


def particulars(plan: Plan, goal: str, taken: Values) -> dict[str, Any]:
    """The literals that came from the goal, each under a name that is still free.

    Equal texts are one input. Equal numbers may be so by chance, and go by their names.
    """
    found: dict[str, Any] = {}
    for name, value in literal_arguments(plan):
        is_text = isinstance(value, str)
        rivals = (
            v for key, v in {**taken, **found}.items() if is_text or _stem(key) == _stem(name)
        )
        if not any(_is_same(value, v) for v in rivals) and _pattern(value, loosely=True).search(
            goal
        ):
            found[_free(name, {*taken, *found})] = value
    return found


def with_inputs(plan: Plan, values: Values) -> Plan:
    """The plan with each value's name in its place, also within texts and the ids of steps."""
    own = [name for step in plan.steps for name in (step.id, *local_names(step))]
    names: dict[str, str] = {}
    for old in own:
        new = _without_values(old, values)
        if new != old or old in values:
            names[old] = _free(new, {*own, *values, *names.values()})
    substitution = _Substitution(values, {name for name, _ in literal_arguments(plan)})
    steps = (replace(rewired(step, names), id=names.get(step.id, step.id)) for step in plan.steps)
    labels = {label for step in walk(plan.steps) for label in step.tries}
    fresh = {label: f"try{number}" for number, label in enumerate(sorted(labels), start=1)}
    return Plan(
        tuple(_with_expressions(relabelled(step, fresh), substitution.applied) for step in steps),
        plan.output and substitution.applied(renamed(plan.output, names), ""),
        plan.ordered,
    )


class _Substitution(ast.NodeTransformer):
    """A text is replaced anywhere. A number is replaced in an argument, or before its unit."""

    def __init__(self, values: Values, places: Collection[str]) -> None:
        values = {name: coerce(value, {}) for name, value in values.items()}
        scalars = {
            k: v for k, v in values.items() if type(v) in (str, int, float, JsonFloat) and v != ""
        }
        self._values = dict(sorted(scalars.items(), key=lambda pair: -len(str(pair[1]))))
        self._lists = {name: Expr.of(v) for name, v in values.items() if v and type(v) is list}
        self._places = set(map(_stem, places))

    def applied(self, expr: Expr, place: str) -> Expr:
        """`place` is the parameter or the step whose value this is, if any."""
        tree = self._with_numbers(deepcopy(expr.tree), place) if place else deepcopy(expr.tree)
        return Expr(self.visit(tree))

    def _with_numbers(self, node: ast.expr, place: str) -> ast.expr:
        match node:
            case ast.Constant(int() | float() as number):
                for name, value in self._values.items():
                    is_its_place = _stem(name) == _stem(place) or _stem(name) not in self._places
                    if is_its_place and _is_same(number, value):
                        return ast.Name(name)
            case ast.List(parts) | ast.Dict(_, parts) if Expr(node) not in self._lists.values():
                parts[:] = [self._with_numbers(part, place) for part in parts]
        return node

    def visit_List(self, node: ast.List) -> ast.AST:
        names = (name for name, value in self._lists.items() if value == Expr(node))
        return next(map(ast.Name, names), None) or self.generic_visit(node)

    def visit_Constant(self, node: ast.Constant) -> ast.AST:
        if not isinstance(node.value, str):
            return node
        for name, value in self._values.items():
            if _is_same(node.value, value):
                return ast.Name(name)
        parts = self._parts(node.value)
        return ast.JoinedStr(parts) if len(parts) > 1 else node

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.AST:
        parts: list[ast.expr] = []
        for part in node.values:
            if isinstance(part, ast.FormattedValue):
                part.value = self.visit(part.value)
            parts += self._parts(str(part.value)) if isinstance(part, ast.Constant) else [part]
        return ast.JoinedStr(parts)

    def _parts(self, text: str) -> list[ast.expr]:
        for name, value in self._values.items():
            unit = "" if isinstance(value, str) else rf"(?=.{re.escape(_stem(name))})"
            is_distinctive = not isinstance(value, str) or len(value.encode()) > 2
            if is_distinctive and (found := re.search(_pattern(value).pattern + unit, text)):
                hole = ast.FormattedValue(ast.Name(name), -1, None)
                return [
                    *self._parts(text[: found.start()]),
                    hole,
                    *self._parts(text[found.end() :]),
                ]
        return [ast.Constant(text)] if text else []


def _with_expressions(step: Step, change: Callable[[Expr, str], Expr]) -> Step:
    step = replace(step, when=step.when and change(step.when, ""))
    match step:
        case CallStep():
            kept = [
                TYPE_ARGUMENTS.get(step.tool),
                *["complexity", "split"] * (step.tool == SUBGOAL),
            ]
            args = {k: v if k in kept else change(v, script_name(k)) for k, v in step.args.items()}
            return replace(step, args=args)
        case ValueStep() | ReturnStep():
            return replace(step, value=change(step.value, step.id * isinstance(step, ValueStep)))
        case LoopStep():
            return replace(
                step,
                items=change(step.items, step.variable),
                steps=tuple(_with_expressions(inner, change) for inner in step.steps),
                collect=change(step.collect, ""),
                keep=step.keep and change(step.keep, ""),
            )
    return step


def _literals(node: ast.expr) -> Iterator[Any]:
    match node:
        case ast.Constant(str() as text) if text.strip():
            yield text.strip()
        case ast.Constant(int() | float() as number) if not isinstance(number, bool):
            yield number
        case ast.List(parts) | ast.Dict(_, parts) | ast.JoinedStr(parts):
            yield from (value for part in parts for value in _literals(part))


def _pattern(value: Any, *, loosely: bool = False) -> re.Pattern[str]:
    """The value as a word of its own. Chinese has no spaces, and so no bounds."""
    if not isinstance(value, str):
        written = re.escape(str(value).removesuffix(".0"))
        return re.compile(rf"(?<![A-Za-z\d.,:/-]){written}(?!\d|[.,:/-]\d)")
    # A short code such as IN may also be a common word.
    flags = re.IGNORECASE if loosely and len(value) > 3 else re.NOFLAG
    return re.compile(rf"(?<![^\W_\u3040-\u9fff]){re.escape(value)}(?![^\W_\u3040-\u9fff])", flags)


def _stem(name: str) -> str:
    return re.sub(r"s?\d*$", "", name)


def _is_same(one: Any, other: Any) -> bool:
    if isinstance(one, str) and isinstance(other, str):
        return _pattern(other, loosely=True).fullmatch(one) is not None
    return bool(one == other) and not isinstance(one, bool) and not isinstance(other, bool)


def _without_values(step_id: str, values: Values) -> str:
    for name, value in values.items():
        if isinstance(value, str) and value:
            word = re.escape(script_name(value).strip("_"))
            step_id = (
                re.sub(rf"(?i)(?<![a-z]){word}(?![a-z\d])", name, step_id) if word else step_id
            )
    return step_id


def _free(name: str, taken: set[str]) -> str:
    names = (f"{name}{number}" if number > 1 else name for number in count(1))
    return next(candidate for candidate in names if candidate not in taken)
