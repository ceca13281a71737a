"""Lowers an expression: each tool call in it becomes a step, and a pure expression remains."""

import ast
from contextlib import ExitStack
from copy import copy
from typing import Any

from foreplan.plan.code import is_timed_call
from foreplan.plan.expressions import Expr, ExpressionError
from foreplan.plan.expressions.syntax import FAILED, FAILURE, MAX_DEPTH
from foreplan.plan.schemas import type_as_text
from foreplan.plan.script.abstract_values import Form
from foreplan.plan.script.aliasing import Aliasing
from foreplan.plan.script.builder import Builder, NeedsBlock, all_of, call, negated
from foreplan.plan.script.callees import Callees
from foreplan.plan.source import dotted_name
from foreplan.plan.spec import EXPECT, TYPE_ARGUMENTS, script_name
from foreplan.plan.steps import CallStep, LoopStep, ValueStep
from foreplan.plan.variables import Comprehension, free_names, parameters, target_names

EAGER = frozenset(
    {"sum", "list", "tuple", "set", "frozenset", "dict", "sorted", "min", "max", "join", "extend"}
    | {"Counter", "mean", "median", "fsum"}
)
"""Functions that take every item of a generator, so that its calls may run concurrently."""


class Lowering:
    """Adds the steps of expressions to a builder. Raises `NeedsBlock` where that is unfaithful."""

    def __init__(self, builder: Builder, callees: Callees, aliasing: Aliasing) -> None:
        self._builder, self._callees, self._aliasing = builder, callees, aliasing

    def calls_tools(self, node: ast.AST) -> bool:
        return any(self._callees.tool_of(part) for part in ast.walk(node))

    def assign(self, node: ast.expr, name: str) -> ast.expr:
        """Make a step named `name` that gives the expression's value."""
        builder, count = self._builder, len(self._builder.steps)
        value = self.lower(node, name)
        if len(builder.steps) > count and isinstance(value, ast.Name):
            return value
        return builder.add(ValueStep, builder.new_id(name), value=Expr(value))

    def truth(self, node: ast.expr) -> ast.expr:
        """Lower a condition to an expression whose value can be stored."""
        value = self.lower(node)
        return value if self._aliasing.form_of(node) is Form.DATA else call("bool", value)

    def lower(self, node: ast.expr, name: str | None = None) -> ast.expr:
        """Return the expression over step ids. If all of it becomes one step, that is `name`."""
        if self._builder.tries and not self._calls_come_last(node):
            raise NeedsBlock  # a call would start although an earlier part had raised
        return self._lower(node, name)

    def _calls_come_last(self, node: ast.expr) -> bool:
        match node:
            case ast.Await(inner):
                return self._calls_come_last(inner)
            case ast.ListComp(item, [loop]):
                return self._calls_come_last(item) and not self.calls_tools(loop)
            case ast.Call() if self._callees.tool_of(node):
                return not any(map(self.calls_tools, [*node.args, *node.keywords]))
        return not self.calls_tools(node)

    def _lower(self, node: ast.expr, name: str | None = None) -> ast.expr:
        builder = self._builder
        match node:
            case ast.Constant():
                return node
            case ast.Name(used) if used != "print" and not self._callees.is_tool_value(used):
                return builder.look_up(used)
            case ast.Await(inner):
                return self._lower(inner, name)
            case ast.Call() if tool := self._callees.tool_of(node):
                return self._tool_call(node, tool, name)
            case ast.Call():
                return self._pure_call(node)
            case ast.IfExp(test, body, otherwise):
                test = self._lower(test)
                with builder.guarded(test):
                    body = self._lower(body)
                with builder.guarded(negated(test)):
                    return ast.IfExp(test, body, self._lower(otherwise))
            case ast.BoolOp():
                return self._short_circuit(node)
            case ast.ListComp() | ast.DictComp() | ast.SetComp() if self._repeats_calls(node):
                return self._fan_out(node, name)
            case _ if isinstance(node, Comprehension) and not self._repeats_calls(node):
                return self._pure_comprehension(node)
            case ast.Lambda() if not self.calls_tools(node):
                return self._lambda(node)
            case ast.Dict(keys, values):
                pairs = zip(keys, values, strict=True)
                lowered = [(key and self._lower(key), self._lower(value)) for key, value in pairs]
                return ast.Dict([key for key, _ in lowered], [value for _, value in lowered])
            case ast.Compare(comparators=[_, *later]) if any(map(self.calls_tools, later)):
                raise NeedsBlock
            case ast.Name() | ast.GeneratorExp() | ast.Lambda() | ast.NamedExpr():
                raise NeedsBlock
        return type(node)(**{field: self._part(part) for field, part in ast.iter_fields(node)})

    def _part(self, part: Any) -> Any:
        if isinstance(part, list):
            return [self._part(item) for item in part]
        return self._lower(part) if isinstance(part, ast.expr) else part

    def _repeats_calls(self, node: Comprehension) -> bool:
        """Only the first iterable is evaluated just once."""
        first = node.generators[0]
        parts = (part for part in ast.iter_child_nodes(node) if part is not first)
        return any(map(self.calls_tools, [*parts, *first.ifs]))

    def _pure_call(self, node: ast.Call) -> ast.expr:
        builder, function = self._builder, node.func
        if not isinstance(function, ast.Name):
            function = self._lower(function)
        elif function.id in self._callees.imports or function.id in builder.local_variables:
            function = builder.look_up(function.id)
        last = function.attr if isinstance(function, ast.Attribute) else dotted_name(function)
        if last in ("print", "today") or is_timed_call(ast.Call(function, [], [])):
            raise NeedsBlock  # these are journaled
        arguments = list(node.args)
        match arguments:
            case [ast.GeneratorExp(item, loops), *_] if last in EAGER and self.calls_tools(item):
                if any(map(self.calls_tools, [*arguments[1:], *node.keywords])):
                    raise NeedsBlock  # those calls come before the generator's
                arguments[0] = ast.ListComp(item, loops)
        lowered = [self._lower(argument) for argument in arguments]
        if last in (FAILED, FAILURE) and not all(isinstance(a, ast.Name) for a in lowered):
            raise ExpressionError(f"{last}() takes names that each stand for one step")
        keywords = [
            ast.keyword(keyword.arg, self._lower(keyword.value)) for keyword in node.keywords
        ]
        return ast.Call(function, lowered, keywords)

    def _tool_call(self, node: ast.Call, tool: str, name: str | None) -> ast.expr:
        builder = self._builder
        if any(isinstance(argument, ast.Starred) for argument in node.args):
            raise NeedsBlock
        written = {str(index): argument for index, argument in enumerate(node.args)}
        for keyword in node.keywords:
            if keyword.arg is None:
                raise NeedsBlock
            if keyword.arg in written:
                raise ExpressionError(f"the argument `{keyword.arg}` is given twice")
            written[keyword.arg] = keyword.value

        after: tuple[str, ...] = ()
        if self._lists_steps(written.get("after")) and not self._callees.takes_list(tool, "after"):
            listed = free_names(self._lower(written.pop("after")))
            after = tuple(dict.fromkeys(step.id for step in listed))
        if (typed := TYPE_ARGUMENTS.get(tool)) and typed in written:
            written[typed] = type_as_text(written[typed])
        args = {key: self._lower(value) for key, value in written.items()}
        if tool == EXPECT.name and args.keys().isdisjoint({"schema", "that"}):
            for key in args.keys() & {"0", "condition"}:
                if self._aliasing.form_of(written[key]) is not Form.DATA:
                    args[key] = call("bool", args[key])
        step_id = builder.new_id(name or script_name(tool))
        expressions = {key: Expr(value) for key, value in args.items()}
        return builder.add(CallStep, step_id, tool=tool, args=expressions, after=after)

    def _lists_steps(self, node: ast.expr | None) -> bool:
        """Tell `after=[step]` from a tool's own argument of that name, such as a date."""
        return isinstance(node, ast.List) and all(
            isinstance(item, ast.Name) and item.id in self._builder.names for item in node.elts
        )

    def _lambda(self, node: ast.Lambda) -> ast.expr:
        arguments = copy(node.args)
        if len(arguments.args) != len(parameters(arguments)) or arguments.defaults:
            raise NeedsBlock
        with self._builder.local_names(parameters(arguments)) as spelled:
            arguments.args = [ast.arg(spelled[parameter.arg]) for parameter in arguments.args]
            return ast.Lambda(arguments, self._lower(node.body))

    def _short_circuit(self, node: ast.BoolOp) -> ast.expr:
        operands: list[ast.expr] = []
        with ExitStack() as reached:
            for operand in node.values:
                operands.append(self._lower(operand))
                goes_on = operands[-1] if isinstance(node.op, ast.And) else negated(operands[-1])
                reached.enter_context(self._builder.guarded(goes_on))
        return ast.BoolOp(node.op, operands)

    def _pure_comprehension(self, node: Comprehension) -> ast.expr:
        if len(node.generators) > MAX_DEPTH:
            raise ExpressionError(f"a comprehension may have {MAX_DEPTH} loops. Split it up.")
        loops = []
        with ExitStack() as scopes:
            for loop in node.generators:
                items = self._lower(loop.iter)
                scopes.enter_context(self._builder.local_names(target_names(loop.target)))
                conditions = [self._lower(condition) for condition in loop.ifs]
                loops.append(ast.comprehension(self._target(loop.target), items, conditions, 0))
            if isinstance(node, ast.DictComp):
                return ast.DictComp(self._lower(node.key), self._lower(node.value), loops)
            return type(node)(self._lower(node.elt), loops)

    def _target(self, target: ast.expr) -> ast.expr:
        match target:
            case ast.Name(name):
                return ast.Name(ast.unparse(self._builder.look_up(name)), ast.Store())
            case ast.Tuple(parts) | ast.List(parts):
                return ast.Tuple(list(map(self._target, parts)), ast.Store())
            case ast.Starred(inner):
                return ast.Starred(self._target(inner), ast.Store())
        raise NeedsBlock

    def loop_items(self, target: ast.expr, node: ast.expr) -> Expr:
        """Lower what a loop iterates over, so that each item can be indexed like `target`."""
        if self._aliasing.form_of(node) is Form.OBJECT or isinstance(node, ast.GeneratorExp):
            raise NeedsBlock
        items = self.lower(node)
        if self._aliasing.form_of(node) is Form.VIEW and not _is_finite_view(node):
            raise NeedsBlock  # a lazy iterator might raise only after some calls
        is_ordered = _callee_name(node) in ("range", "zip", "enumerate", "items", "keys", "values")
        if self._aliasing.form_of(node) is Form.VIEW and not is_ordered:
            items = call("list", items)  # a set would lose its order on the way
        if _needs_no_unpacking(target, node):
            return Expr(items)
        if self._builder.tries:
            raise NeedsBlock  # a handler would miss the calls for the items before a bad one
        return Expr(self.unpacked(target, items))

    def unpacked(self, target: ast.expr, items: ast.expr) -> ast.expr:
        """Return `[[a, b] for a, b in items]`, which checks the length as Python does."""
        if not isinstance(target, ast.Tuple | ast.List) or not all(
            isinstance(part, ast.Name) for part in target.elts
        ):
            raise NeedsBlock
        names = target_names(target)
        if len(set(names)) < len(names):
            raise NeedsBlock
        with self._builder.local_names(names):
            row = ast.List([self._builder.look_up(name) for name in names])
            return ast.ListComp(row, [ast.comprehension(self._target(target), items, [], 0)])

    def _fan_out(
        self, node: ast.ListComp | ast.DictComp | ast.SetComp, name: str | None
    ) -> ast.expr:
        collection: str | None
        if isinstance(node, ast.DictComp):
            parts, collection = [node.key, node.value], "dict"
        else:
            parts, collection = [node.elt], "set" if isinstance(node, ast.SetComp) else None
        if any(self._aliasing.form_of(part) is not Form.DATA for part in parts):
            raise NeedsBlock
        item = ast.List(parts) if isinstance(node, ast.DictComp) else node.elt
        items = self._loops(item, node.generators, None if collection else name)
        return call(collection, items) if collection else items

    def _loops(self, item: ast.expr, loops: list[ast.comprehension], name: str | None) -> ast.expr:
        builder, (loop, *inner) = self._builder, loops
        items = self.loop_items(loop.target, loop.iter)
        step_id = builder.new_id("each" if inner else name or "each")
        with builder.loop_body(loop.target) as (variable, steps):
            keep = [self._lower(all_of(loop.ifs))] if loop.ifs else []
            with builder.guarded(*keep):
                collect = self._loops(item, inner, None) if inner else self._lower(item)
        results = builder.add(
            LoopStep,
            step_id,
            variable=variable,
            items=items,
            steps=tuple(steps),
            collect=Expr(collect),
            keep=Expr(keep[0]) if keep else None,
        )
        return call("sum", results, ast.List([])) if inner else results


def _callee_name(node: ast.expr) -> str | None:
    function = node.func if isinstance(node, ast.Call) else None
    return function.attr if isinstance(function, ast.Attribute) else getattr(function, "id", None)


def _is_finite_view(node: ast.expr) -> bool:
    is_lazy = isinstance(node, ast.GeneratorExp) or _callee_name(node) in ("iter", "islice")
    arguments = node.args if isinstance(node, ast.Call) else []
    is_strict = _callee_name(node) == "zip" and bool(getattr(node, "keywords", ()))
    return not (is_lazy or is_strict) and all(map(_is_finite_view, arguments))


def _needs_no_unpacking(target: ast.expr, items: ast.expr) -> bool:
    if isinstance(target, ast.Name):
        return True
    parts = target.elts if isinstance(target, ast.Tuple | ast.List) else []
    widths = {"items": 2, "enumerate": 2, "zip": len(getattr(items, "args", ()))}
    is_flat = all(isinstance(part, ast.Name) for part in parts)
    return is_flat and widths.get(_callee_name(items) or "") == len(parts)
