"""Turns the particulars of a plan into inputs, so that it serves for other cases."""

import ast
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from copy import deepcopy
from dataclasses import replace
from itertools import count
from typing import Any

from foreplan.plan.code import Code
from foreplan.plan.coercion import coerce
from foreplan.plan.expressions import Expr
from foreplan.plan.expressions.printer import to_source
from foreplan.plan.inputs import reserved_names
from foreplan.plan.plan import Plan
from foreplan.plan.references import as_written
from foreplan.plan.renaming import local_names, relabelled, renamed, rewired
from foreplan.plan.schemas import fields
from foreplan.plan.source import dotted_name
from foreplan.plan.spec import BUILT_INS, SUBGOAL, TYPE_ARGUMENTS, ToolSpec, script_name
from foreplan.plan.steps import BlockStep, CallStep, LoopStep, ReturnStep, Step, ValueStep, walk
from foreplan.plan.values import JsonFloat
from foreplan.plan.variables import assigned_names

Values = Mapping[str, Any]
Specs = Mapping[str, ToolSpec]

_NO_SPECS: Specs = {}


def literal_arguments(plan: Plan, specs: Specs = _NO_SPECS) -> Iterator[tuple[str, Any]]:
    """Yield each string and number in a call, an assignment or a loop, with its name there.

    `specs` give the names of the positional arguments in blocks.
    """
    for step in walk(plan.steps):
        if isinstance(step, CallStep) and step.tool not in BUILT_INS:
            for name, value in step.args.items():
                if step.tool != SUBGOAL or name == "goal":
                    yield from ((script_name(name), part) for part in _literals(value.tree))
        elif isinstance(step, LoopStep):
            yield from ((step.variable, part) for part in _literals(step.items.tree))
        elif isinstance(step, ValueStep):
            yield from ((script_name(step.id), part) for part in _literals(step.value.tree))
        elif isinstance(step, BlockStep):
            given = ((name, value.tree) for name, value in step.inputs.items())
            for name, node in (*given, *_places(step, step.code.statements, specs)):
                yield from ((name, part) for part in _literals(node))


def _places(
    block: BlockStep, statements: list[ast.stmt], specs: Specs
) -> Iterator[tuple[str, ast.expr]]:
    """Yield the expressions of a block that stand for a parameter or a variable, with its name."""
    for node in (node for statement in statements for node in ast.walk(statement)):
        match node:
            case (
                ast.Assign([ast.Name(name)], value)
                | ast.AnnAssign(ast.Name(name), _, ast.expr() as value)
                | ast.For(ast.Name(name), value)
                | ast.comprehension(ast.Name(name), value)
            ):
                yield name, value
            case ast.Call(callee, args, keywords) if tool := block.tools.get(
                dotted_name(callee) or ""
            ):
                listed = ["goal"] if tool == SUBGOAL else []
                listed = list(fields(specs[tool].parameters)) if tool in specs else listed
                listed += (listed[-1:] or ["value"]) * len(args)  # the last may be `*args`
                named = [*zip(listed, args, strict=False), *((k.arg, k.value) for k in keywords)]
                for key, value in named:
                    if key and tool not in BUILT_INS and (tool != SUBGOAL or key == "goal"):
                        yield script_name(key), value


def particulars(plan: Plan, goal: str, taken: Values, specs: Specs = _NO_SPECS) -> dict[str, Any]:
    """The literals that came from the goal, each under a name that is still free.

    Equal texts are one input. Equal numbers may be so by chance, and go by their names.
    """
    found: dict[str, Any] = {}
    reserved = reserved_names(plan)
    for name, value in literal_arguments(plan, specs):
        is_text = isinstance(value, str)
        rivals = (
            v for key, v in {**taken, **found}.items() if is_text or _stem(key) == _stem(name)
        )
        if not any(_is_same(value, v) for v in rivals) and _pattern(value, loosely=True).search(
            goal
        ):
            found[_free(name, {*taken, *found, *reserved})] = value
    return found


def with_inputs(plan: Plan, values: Values, specs: Specs = _NO_SPECS) -> Plan:
    """The plan with each value's name in its place, also within texts and the ids of steps."""
    own = [name for step in plan.steps for name in (step.id, *local_names(step))]
    names: dict[str, str] = {}
    for old in own:
        new = _without_values(old, values)
        if new != old or old in values:
            names[old] = _free(new, {*own, *values, *names.values()})
    substitution = _Substitution(values, {name for name, _ in literal_arguments(plan, specs)})
    steps = (replace(rewired(step, names), id=names.get(step.id, step.id)) for step in plan.steps)
    labels = {label for step in walk(plan.steps) for label in step.tries}
    fresh = {label: f"try{number}" for number, label in enumerate(sorted(labels), start=1)}
    changed = (_with_expressions(relabelled(step, fresh), substitution.applied) for step in steps)
    return Plan(
        tuple(substitution.in_code(s, specs) if isinstance(s, BlockStep) else s for s in changed),
        plan.output and substitution.applied(renamed(plan.output, names), ""),
        plan.ordered,
    )


def without_conversions(plan: Plan) -> Plan:
    """Return a migrated plan as its author wrote it, for comparison only."""

    def written(expr: Expr, _: str = "") -> Expr:
        return Expr(as_written(expr.tree))

    steps = tuple(_with_expressions(step, written) for step in plan.steps)
    return Plan(steps, plan.output and written(plan.output), plan.ordered)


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
        self._used: list[ast.Name] = []
        self._kept: set[ast.AST] = set()

    def applied(self, expr: Expr, place: str) -> Expr:
        """`place` is the parameter or the step whose value this is, if any."""
        tree = self._with_numbers(deepcopy(expr.tree), place) if place else deepcopy(expr.tree)
        return Expr(self.visit(tree))

    def in_code(self, block: BlockStep, specs: Specs) -> BlockStep:
        """Return the block with a variable in the place of each value, which an input fills."""
        module = ast.Module(deepcopy(block.code.statements), [])
        self._used, self._kept = [], set(_fixed_parts(block, module))
        places = list(_places(block, module.body, specs))
        _Replacement({node: self._with_numbers(node, name) for name, node in places}).visit(module)
        self.visit(module)
        if not self._used:
            return block
        taken, variables = {*_identifiers(block), *block.inputs}, dict[str, str]()
        for name in self._used:
            if name.id not in variables:
                variables[name.id] = _free(name.id, {*taken, *variables.values()})
            name.id = variables[name.id]
        inputs = {variable: Expr(ast.Name(name)) for name, variable in variables.items()}
        code = Code.parse(to_source(module, {}), [*block.tools, *block.inputs])
        return replace(block, code=code, inputs={**block.inputs, **inputs})

    def _name(self, name: str) -> ast.Name:
        self._used.append(ast.Name(name))
        return self._used[-1]

    def visit(self, node: ast.AST) -> Any:
        return node if isinstance(node, ast.pattern) or node in self._kept else super().visit(node)

    def _with_numbers(self, node: ast.expr, place: str) -> ast.expr:
        match node:
            case ast.Constant(int() | float() as number):
                for name, value in self._values.items():
                    is_its_place = _stem(name) == _stem(place) or _stem(name) not in self._places
                    if is_its_place and _is_same(number, value):
                        return self._name(name)
            case ast.List(parts) | ast.Tuple(parts) | ast.Dict(_, parts) if not self._list_name(
                node
            ):
                parts[:] = [self._with_numbers(part, place) for part in parts]
        return node

    def visit_List(self, node: ast.List) -> ast.AST:
        return self._name(name) if (name := self._list_name(node)) else self.generic_visit(node)

    def _list_name(self, node: ast.expr) -> str | None:
        names = (name for name, value in self._lists.items() if str(value) == to_source(node, {}))
        return next(names, None)

    def visit_Constant(self, node: ast.Constant) -> ast.AST:
        if not isinstance(node.value, str):
            return node
        for name, value in self._values.items():
            if _is_same(node.value, value):
                return self._name(name)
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
                hole = ast.FormattedValue(self._name(name), -1, None)
                return [
                    *self._parts(text[: found.start()]),
                    hole,
                    *self._parts(text[found.end() :]),
                ]
        return [ast.Constant(text)] if text else []


class _Replacement(ast.NodeTransformer):
    def __init__(self, nodes: Mapping[ast.expr, ast.expr]) -> None:
        self._nodes = nodes

    def visit(self, node: ast.AST) -> Any:
        return self.generic_visit(
            self._nodes.get(node, node) if isinstance(node, ast.expr) else node
        )


def _fixed_parts(block: BlockStep, code: ast.AST) -> Iterator[ast.AST]:
    """Yield the parts of a block that must stay literal: types, and the options of a subgoal."""
    for node in ast.walk(code):
        yield from filter(None, [getattr(node, "annotation", None), getattr(node, "returns", None)])
        if isinstance(node, ast.Call) and (tool := block.tools.get(dotted_name(node.func) or "")):
            yield from (k for k in node.keywords if k.arg in _fixed_arguments(tool))


def _fixed_arguments(tool: str) -> list[str]:
    return ["complexity", "split"] * (tool == SUBGOAL) + [TYPE_ARGUMENTS.get(tool, "")]


def _identifiers(block: BlockStep) -> set[str]:
    """Return every name in a block's code, in any scope."""
    names = {node.id for node in block.code.nodes() if isinstance(node, ast.Name)}
    names.update(node.arg for node in block.code.nodes() if isinstance(node, ast.arg))
    return names.union(*map(assigned_names, block.code.nodes()))


def _with_expressions(step: Step, change: Callable[[Expr, str], Expr]) -> Step:
    step = replace(step, when=step.when and change(step.when, ""))
    match step:
        case CallStep():
            kept = _fixed_arguments(step.tool)
            args = {k: v if k in kept else change(v, script_name(k)) for k, v in step.args.items()}
            return replace(step, args=args)
        case ValueStep() | ReturnStep():
            return replace(step, value=change(step.value, step.id * isinstance(step, ValueStep)))
        case BlockStep():
            return replace(step, inputs={k: change(v, k) for k, v in step.inputs.items()})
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
        case ast.List(parts) | ast.Tuple(parts) | ast.Dict(_, parts) | ast.JoinedStr(parts):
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
