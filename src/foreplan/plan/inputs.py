"""A plan's inputs: finding those that it needs, and turning its literals into new ones.

A name such as `date`, `type` or `time` can be an input or Python's own, so its use decides.
Parameterizing lets a saved plan be reused for similar goals.
"""

import ast
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from copy import deepcopy
from dataclasses import replace
from itertools import count
from typing import Any

from foreplan.plan.expressions import Expr
from foreplan.plan.formats.templates import as_written
from foreplan.plan.interpreter import MODULES, PREDEFINED
from foreplan.plan.plan import Plan
from foreplan.plan.renaming import local_names, relabel_tries, rename_in_expr, rename_in_step
from foreplan.plan.schemas.types import fields
from foreplan.plan.schemas.validation import coerce
from foreplan.plan.spec import BUILT_INS, SUBGOAL, TYPE_ARGUMENTS, WAIT_FOR, ToolSpec, script_name
from foreplan.plan.steps import (
    BlockStep,
    CallStep,
    Code,
    LoopStep,
    ReturnStep,
    Step,
    ValueStep,
    expressions_of,
    names_used,
    walk,
)
from foreplan.plan.syntax.parser import dotted_name
from foreplan.plan.syntax.printer import to_source
from foreplan.plan.syntax.variables import assigned_names, free_names, usage
from foreplan.plan.values.types import JsonFloat

Values = Mapping[str, Any]
Specs = Mapping[str, ToolSpec]

_CONSTANTS = {"true", "false", "null", "__name__"}
_CLASS_MEMBERS = {
    *("today", "now", "utcnow", "combine", "strptime", "min", "max", "utc", "maketrans"),
    *("fromisoformat", "fromisocalendar", "fromordinal", "fromtimestamp", "utcfromtimestamp"),
    *("fromkeys", "fromhex", "from_bytes"),
}
_CODE_KEYWORDS = {"key", "returns", "schema", "default_factory"}
_CODE_POSITIONS = {"isinstance": 1, "issubclass": 1} | dict.fromkeys(
    ("map", "filter", "reduce", "partial", "starmap", "defaultdict"), 0
)

_NO_SPECS: Specs = {}


def required_inputs(plan: Plan) -> list[str]:
    """Return the names that a run of the plan must be given, in order of first use."""
    used = [name for step in plan.steps for name in (*names_used(step), *_implicit_inputs(step))]
    used += plan.output.names if plan.output else ()
    data = {name for name, is_python in _uses(plan) if not is_python}
    own = {step.id for step in plan.steps}
    return [n for n in dict.fromkeys(used) if n not in own and (n not in PREDEFINED or n in data)]


def reserved_names(plan: Plan) -> set[str]:
    """Return the modules, built-ins and tools that a new input of the same name would shadow."""
    names = {name for name, is_python in _uses(plan) if is_python}
    for block in (step for step in plan.steps if isinstance(step, BlockStep)):
        names.update(tool.partition(".")[0] for tool in block.tools)
    return names


def _implicit_inputs(step: Step) -> list[str]:
    """Return the run inputs that a block reads without listing them in its own `inputs`."""
    if not isinstance(step, BlockStep):
        return []
    reads = usage(step.code.statements).reads - step.inputs.keys()
    reads -= {tool.partition(".")[0] for tool in step.tools}
    code = set(_in_code_position(*step.code.statements))
    names = (node for node in step.code.nodes() if isinstance(node, ast.Name))
    return [name.id for name in names if name.id in reads and name not in code]


def _uses(plan: Plan) -> Iterator[tuple[str, bool]]:
    """Yield each predefined name that is used but not called, and whether it means Python's."""
    trees: list[ast.AST] = [plan.output.tree] if plan.output else []
    for step in walk(plan.steps):
        parts = expressions_of(step)
        if isinstance(step, BlockStep):  # its code shows how a name that it is given is used
            trees += step.code.statements
            parts = [part for part in parts if step.inputs.get(str(part)) is not part]
        trees += [part.tree for part in parts]
    code = set(_in_code_position(*trees))
    for name in (name for tree in trees for name in free_names(tree) if name.id in PREDEFINED):
        yield name.id, name in code or name.id in _CONSTANTS or not name.id.islower()


def _in_code_position(*trees: ast.AST) -> Iterator[ast.AST]:
    """Yield the nodes in positions that expect a module, a class or a function."""
    for node in (node for tree in trees for node in ast.walk(tree)):
        places: list[ast.expr | None] = [getattr(node, f, None) for f in ("annotation", "returns")]
        match node:
            case ast.Attribute(ast.Name(name), member) if name in PREDEFINED:
                places += [node.value] * (member in {*MODULES.get(name, ()), *_CLASS_MEMBERS})
            case ast.ExceptHandler(kinds) | ast.MatchClass(kinds):
                places.append(kinds)
            case ast.Compare(ast.Call(ast.Name("type")), _, others):
                places += (other for other in others if _is_predefined(other))
            case ast.Call(callee, args, keywords):
                function = (dotted_name(callee) or "").rpartition(".")[2]
                position = _CODE_POSITIONS.get(function, len(args))
                names = {*_CODE_KEYWORDS, *["default"] * (function == "dumps")}
                given = [*args[position:][:1], *(k.value for k in keywords if k.arg in names)]
                places += (part for part in given if _is_predefined(part))
        yield from (part for place in places if place for part in ast.walk(place))


def _is_predefined(node: ast.expr) -> bool:
    return all(part.id in PREDEFINED for part in ast.walk(node) if isinstance(part, ast.Name))


def literal_arguments(plan: Plan, specs: Specs = _NO_SPECS) -> Iterator[tuple[str, Any]]:
    """Yield each string and number literal, with the parameter or variable that receives it.

    `specs` supplies the names of positional arguments in blocks.
    """
    for step in walk(plan.steps):
        if isinstance(step, CallStep):
            for name, value in step.args.items():
                if _may_vary(step.tool, name):
                    yield from ((script_name(name), part) for part in _literals(value.tree))
        elif isinstance(step, LoopStep):
            yield from ((step.variable, part) for part in _literals(step.items.tree))
        elif isinstance(step, ValueStep):
            yield from ((script_name(step.id), part) for part in _literals(step.value.tree))
        elif isinstance(step, BlockStep):
            given = ((name, value.tree) for name, value in step.inputs.items())
            for name, node in (*given, *_named_expressions(step, step.code.statements, specs)):
                yield from ((name, part) for part in _literals(node))


def _named_expressions(
    block: BlockStep, statements: list[ast.stmt], specs: Specs
) -> Iterator[tuple[str, ast.expr]]:
    """Yield each expression that a block assigns or passes to a tool, with the receiving name."""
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
                    if key and _may_vary(tool, key):
                        yield script_name(key), value


def _may_vary(tool: str, argument: str) -> bool:
    """Return whether a literal in this argument may become a parameter of a saved plan."""
    if tool == SUBGOAL:
        return argument == "goal"
    return tool not in BUILT_INS and argument not in _fixed_arguments(tool)


def extract_parameters(
    plan: Plan, goal: str, taken: Values, specs: Specs = _NO_SPECS
) -> dict[str, Any]:
    """Return the plan's literals that also occur in the goal, each under a name not in `taken`.

    Equal strings become one parameter. Equal numbers may be a coincidence, so they are merged only
    if their names match too.
    """
    found: dict[str, Any] = {}
    reserved = reserved_names(plan)
    for name, value in literal_arguments(plan, specs):
        is_string = isinstance(value, str)
        existing = (
            v for key, v in {**taken, **found}.items() if is_string or _stem(key) == _stem(name)
        )
        if not any(_is_same(value, v) for v in existing) and _pattern(
            value, ignore_case=True
        ).search(goal):
            found[_unused_name(name, {*taken, *found, *reserved})] = value
    return found


def parameterize(plan: Plan, values: Values, specs: Specs = _NO_SPECS) -> Plan:
    """Return the plan with each value replaced by its name, also inside strings and step ids."""
    own = [name for step in plan.steps for name in (step.id, *local_names(step))]
    names: dict[str, str] = {}
    for old in own:
        new = _without_values(old, values)
        if new != old or old in values:
            names[old] = _unused_name(new, {*own, *values, *names.values()})
    substitution = _Substitution(values, {name for name, _ in literal_arguments(plan, specs)})
    steps = (
        replace(rename_in_step(step, names), id=names.get(step.id, step.id)) for step in plan.steps
    )
    labels = {label for step in walk(plan.steps) for label in step.tries}
    fresh = {label: f"try{number}" for number, label in enumerate(sorted(labels), start=1)}
    changed = (_with_expressions(relabel_tries(step, fresh), substitution.apply) for step in steps)
    return Plan(
        tuple(substitution.in_code(s, specs) if isinstance(s, BlockStep) else s for s in changed),
        plan.output and substitution.apply(rename_in_expr(plan.output, names), ""),
        plan.ordered,
    )


def without_conversions(plan: Plan) -> Plan:
    """Return a migrated plan as its author wrote it. Use the result only for comparison."""

    def written(expr: Expr, _: str = "") -> Expr:
        return Expr(as_written(expr.tree))

    steps = tuple(_with_expressions(step, written) for step in plan.steps)
    return Plan(steps, plan.output and written(plan.output), plan.ordered)


class _Substitution(ast.NodeTransformer):
    """Replaces values with names: a string anywhere, a number as an argument or before its unit."""

    def __init__(self, values: Values, places: Collection[str]) -> None:
        values = {name: coerce(value, {}) for name, value in values.items()}
        scalars = {
            k: v for k, v in values.items() if type(v) in (str, int, float, JsonFloat) and v != ""
        }
        self._values = dict(sorted(scalars.items(), key=lambda pair: -len(str(pair[1]))))
        self._lists = {name: Expr.of(v) for name, v in values.items() if v and type(v) is list}
        self._named_expressions = set(map(_stem, places))
        self._used: list[ast.Name] = []
        self._kept: set[ast.AST] = set()

    def apply(self, expr: Expr, place: str) -> Expr:
        """Substitute in an expression. `place` is the parameter or step that receives it, or ""."""
        tree = self._with_numbers(deepcopy(expr.tree), place) if place else deepcopy(expr.tree)
        return Expr(self.visit(tree))

    def in_code(self, block: BlockStep, specs: Specs) -> BlockStep:
        """Return the block with each value replaced by a variable that is bound to an input."""
        module = ast.Module(deepcopy(block.code.statements), [])
        self._used, self._kept = [], set(_literal_parts(block, module))
        places = list(_named_expressions(block, module.body, specs))
        _Replacement({node: self._with_numbers(node, name) for name, node in places}).visit(module)
        self.visit(module)
        if not self._used:
            return block
        taken, variables = {*_identifiers(block), *block.inputs}, dict[str, str]()
        for name in self._used:
            if name.id not in variables:
                variables[name.id] = _unused_name(name.id, {*taken, *variables.values()})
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
                    is_same_parameter = (
                        _stem(name) == _stem(place) or _stem(name) not in self._named_expressions
                    )
                    if is_same_parameter and _is_same(number, value):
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
    """Replaces specific nodes of a tree."""

    def __init__(self, nodes: Mapping[ast.expr, ast.expr]) -> None:
        self._nodes = nodes

    def visit(self, node: ast.AST) -> Any:
        return self.generic_visit(
            self._nodes.get(node, node) if isinstance(node, ast.expr) else node
        )


def _literal_parts(block: BlockStep, code: ast.AST) -> Iterator[ast.AST]:
    """Yield the parts of a block that must stay literal: types, and the options of a subgoal."""
    for node in ast.walk(code):
        yield from filter(None, [getattr(node, "annotation", None), getattr(node, "returns", None)])
        if isinstance(node, ast.Call) and (tool := block.tools.get(dotted_name(node.func) or "")):
            yield from (k for k in node.keywords if k.arg in _fixed_arguments(tool))


def _fixed_arguments(tool: str) -> list[str]:
    options = {SUBGOAL: ["complexity", "split"], WAIT_FOR.name: ["name"]}
    return [*options.get(tool, ()), TYPE_ARGUMENTS.get(tool, "")]


def _identifiers(block: BlockStep) -> set[str]:
    """Return every name in a block's code, in any scope."""
    names = {node.id for node in block.code.nodes() if isinstance(node, ast.Name)}
    names.update(node.arg for node in block.code.nodes() if isinstance(node, ast.arg))
    return names.union(*map(assigned_names, block.code.nodes()))


def _with_expressions(step: Step, transform: Callable[[Expr, str], Expr]) -> Step:
    step = replace(step, when=step.when and transform(step.when, ""))
    match step:
        case CallStep():
            kept = _fixed_arguments(step.tool)
            args = {
                k: v if k in kept else transform(v, script_name(k)) for k, v in step.args.items()
            }
            return replace(step, args=args)
        case ValueStep() | ReturnStep():
            return replace(step, value=transform(step.value, step.id * isinstance(step, ValueStep)))
        case BlockStep():
            return replace(step, inputs={k: transform(v, k) for k, v in step.inputs.items()})
        case LoopStep():
            return replace(
                step,
                items=transform(step.items, step.variable),
                steps=tuple(_with_expressions(inner, transform) for inner in step.steps),
                collect=transform(step.collect, ""),
                keep=step.keep and transform(step.keep, ""),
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


def _pattern(value: Any, *, ignore_case: bool = False) -> re.Pattern[str]:
    """Compile a pattern for the value as a whole word. Chinese needs no word boundaries."""
    if not isinstance(value, str):
        written = re.escape(str(value).removesuffix(".0"))
        return re.compile(rf"(?<![A-Za-z\d.,:/-]){written}(?!\d|[.,:/-]\d)")
    # A short code such as IN may also be a common word.
    flags = re.IGNORECASE if ignore_case and len(value) > 3 else re.NOFLAG
    return re.compile(rf"(?<![^\W_\u3040-\u9fff]){re.escape(value)}(?![^\W_\u3040-\u9fff])", flags)


def _stem(name: str) -> str:
    return re.sub(r"s?\d*$", "", name)


def _is_same(one: Any, other: Any) -> bool:
    if isinstance(one, str) and isinstance(other, str):
        return _pattern(other, ignore_case=True).fullmatch(one) is not None
    return bool(one == other) and not isinstance(one, bool) and not isinstance(other, bool)


def _without_values(step_id: str, values: Values) -> str:
    for name, value in values.items():
        if isinstance(value, str) and value:
            word = re.escape(script_name(value).strip("_"))
            step_id = (
                re.sub(rf"(?i)(?<![a-z]){word}(?![a-z\d])", name, step_id) if word else step_id
            )
    return step_id


def _unused_name(name: str, taken: set[str]) -> str:
    names = (f"{name}{number}" if number > 1 else name for number in count(1))
    return next(candidate for candidate in names if candidate not in taken)
