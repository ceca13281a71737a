"""Infers the types in a block step's statements, and finds its tool calls.

The analysis is flow-insensitive. A variable's type is the union of all that is ever assigned to it,
and a parameter's is the union of all its arguments. That covers every order of branches, loops and
calls. Passes over the code repeat until a fixed point, with widening to the unknown type after a
few. Only the last pass's findings are kept.
"""

import ast
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from foreplan.plan.checking import library
from foreplan.plan.checking.calls import result_type, written_arguments
from foreplan.plan.checking.findings import TYPE_TESTED, UNGUARDED, EarlierSteps, Guard
from foreplan.plan.checking.inference import MEMBER, Inference, Types
from foreplan.plan.checking.library import Arguments
from foreplan.plan.checking.mutation import CONTAINERS
from foreplan.plan.checking.operations import NONE, UNKNOWN, names_of
from foreplan.plan.interpreter import PREDEFINED
from foreplan.plan.schemas.types import options, union
from foreplan.plan.spec import TYPE_ARGUMENTS, Schema, ToolSpec
from foreplan.plan.steps import RETURNED, BlockStep
from foreplan.plan.syntax.parser import dotted_name
from foreplan.plan.syntax.variables import Function, assigned_names, imported_names, parameters

_FUNCTION = "x-function"
"""Marks a function that the block defines, with the id of its definition."""
_MAX_PASSES = 6
_WIDENING_PASS = 3
_MAX_CALL_DEPTH = 6


class ToolCall(NamedTuple):
    """A call of a name that the block does not define."""

    node: ast.Call
    written: str
    guard: Guard


@dataclass(eq=False)
class _Scope:
    """The types of the variables of one function, or of the top level."""

    names: Collection[str] = ()
    parent: "_Scope | None" = None
    types: dict[str, Schema] = field(default_factory=dict)
    read: set[str] = field(default_factory=set)
    """The variables that this pass has read."""

    def owner_of(self, name: str) -> "_Scope":
        scope = self
        while scope.parent and name not in scope.names:
            scope = scope.parent
        return scope


@dataclass(eq=False)
class _Function:
    """What is known about a function that the block defines."""

    node: Function
    scope: _Scope
    """Its variables, and its result under `RETURNED`."""
    guard: Guard = UNGUARDED
    """The guards of all the places that call it."""
    is_visited: bool = False
    has_type_tests: bool = False
    calls_tools: bool = False


class BlockInference(Inference):
    """Infers the types in one block step.

    Args:
        step: The block.
        inputs: The types of its initial variables.
        type_tested: Those of them that were computed from a type test.
        find_tool: Looks up a tool by name.
        lenient: Whether an unresolvable reference is only a note.
    """

    def __init__(
        self,
        step: BlockStep,
        inputs: Types,
        type_tested: Iterable[str],
        find_tool: Callable[[str], ToolSpec | None],
        *,
        lenient: bool = False,
    ) -> None:
        self._type_tested_names = set(type_tested)
        super().__init__(inputs, EarlierSteps(self._type_tested_names), lenient=lenient)
        self.calls: dict[ast.Call, ToolCall] = {}
        self._step, self._find_tool = step, find_tool
        self._tools = {written: find_tool(tool) for written, tool in step.tools.items()}
        self._top = self._scope = _Scope()
        self._functions: dict[int, _Function] = {}
        self._unbound: list[ast.Call] = []
        self._results: dict[ast.Call, Schema] = {}
        self._has_changed = self._widens = self._has_given_up = False
        self._depth = self._jumps = self._breaks = self._exits = 0
        self._follows_type_test = False
        """Whether a branch on a type test has jumped, so that later code may be dead."""
        self._rebound: set[str] = set()
        """The names that have been bound to anything other than their import."""
        self._shared: set[str] = set()
        """Variables declared global or nonlocal. All with one name are treated as one."""
        for node in step.code.nodes():
            if isinstance(node, ast.Global | ast.Nonlocal):
                self._shared.update(node.names)
            elif isinstance(node, ast.alias) and node.name in library.STORING_FUNCTIONS:
                self._stores.add(UNKNOWN, UNKNOWN)

    def infer_block(self) -> Schema:
        """Return the type of the block's result, which is a record of its outputs."""
        for number in range(_MAX_PASSES):
            self._widens = self._stores.widens = number >= _WIDENING_PASS
            if not self._pass():
                break
        else:
            self._has_given_up = True
            self._stores.add(UNKNOWN, UNKNOWN)
            self._pass()
        names = [*self._step.outputs, *([RETURNED] if self._step.code.returns else [])]
        types = {name: self._variable(name) or UNKNOWN for name in names}
        outputs = {
            name: self._sizes.bounded(self._stores.resolved(part, self._resolved))
            for name, part in types.items()
        }
        return {"type": "object", "properties": outputs, "additionalProperties": False}

    def _pass(self) -> bool:
        """Visit all the code once, and return whether another pass is needed."""
        self.diagnostics, self.notes = [], []
        self._has_changed = self._stores.has_changed = self._follows_type_test = False
        while self._unbound:  # this pass may know what they call
            self.calls.pop(self._unbound.pop(), None)
        self._top.read.clear()
        for function in self._functions.values():
            function.is_visited = False
            function.scope.read.clear()
        self._body(self._step.code.statements)
        while waiting := [f for f in self._functions.values() if not f.is_visited]:
            for function in waiting:
                self._visit(function)
        return self._has_changed or self._stores.has_changed

    # Variables

    def _variable(self, name: str) -> Schema | None:
        scope = self._scope.owner_of(name)
        scope.read.add(name)
        found = scope.types.get(name, self._types.get(name) if scope is self._top else None)
        return UNKNOWN if self._has_given_up and found is not None else found

    def _name(self, node: ast.expr, name: str) -> Schema:
        if name not in self._locals and self._variable(name) is None:
            if dotted_name(node) in self._tools:
                return UNKNOWN
            if name in PREDEFINED:  # a later assignment adds to this meaning
                self._set(name, super()._name(node, name), is_read=False)
        found = super()._name(node, name)
        for option in options(found):
            if _FUNCTION in option:  # it may be called anywhere, with anything
                self._call_function(self._functions[option[_FUNCTION]], None)
        return found

    def is_predefined(self, name: str) -> bool:
        return name not in self._rebound

    def _attribute(self, node: ast.Attribute) -> Schema:
        is_tool = self._tools and dotted_name(node) in self._tools
        return UNKNOWN if is_tool else super()._attribute(node)

    def _visible_names(self) -> Iterable[str]:
        return [*super()._visible_names(), *self._scope.types, *self._top.types]

    def _set(
        self, name: str, value: Schema, scope: _Scope | None = None, *, is_read: bool = True
    ) -> None:
        scope = (scope or self._scope).owner_of(name)
        before = scope.types.get(name, self._types.get(name) if scope is self._top else None)
        after = self._sizes.bounded(value if before is None else union([before, value]))
        if value.get(MEMBER, "").rpartition(".")[2] != name:
            self._rebound.add(name)
        if after != before:
            scope.types[name] = UNKNOWN if self._widens else after
            self._has_changed |= is_read and name in scope.read

    def _set_type_tested(self, name: str, value: Schema) -> None:
        self._set(name, value)
        self._has_changed |= name not in self._type_tested_names
        self._type_tested_names.add(name)

    def _setter(self, type_tests: int) -> Callable[[str, Schema], None]:
        return self._set_type_tested if self.type_tests > type_tests else self._set

    def _assign(self, targets: Sequence[ast.expr], value: ast.expr) -> Schema:
        type_tests = self.type_tests
        result = self._type_of(value)
        for target in targets:
            self._bind(target, result, self._setter(type_tests))
        return result

    def _augment(self, statement: ast.AugAssign) -> None:
        target, op, type_tests = statement.target, statement.op, self.type_tests
        before, value = self._type_of(target), self._type_of(statement.value)
        result = self._binary(statement, op, target, statement.value, in_place=True)
        if isinstance(op, ast.Add | ast.BitOr | ast.BitXor):
            self._store_all(before, value, CONTAINERS if isinstance(op, ast.BitOr) else ("array",))
        if not isinstance(target, ast.Name) or self._variable(target.id) is not None:
            self._bind(target, result, self._setter(type_tests))

    # Statements

    def _body(self, statements: Iterable[ast.stmt], guard: Guard = UNGUARDED) -> None:
        with self._under_guard(guard):
            for statement in statements:
                if self._follows_type_test:
                    self.guard = self.guard.joined(TYPE_TESTED)
                self._statement(statement)

    def _statement(self, statement: ast.stmt) -> None:
        match statement:
            case ast.Assign(targets, value):
                self._assign(targets, value)
            case ast.AnnAssign(target, _, value):
                if value:
                    self._assign([target], value)
            case ast.AugAssign():
                self._augment(statement)
            case ast.If() | ast.Match():
                self._branch(statement)
            case ast.For() | ast.AsyncFor() | ast.While():
                self._loop(statement)
            case ast.Try():
                self._try(statement)
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                self._define(statement)
            case ast.Import() | ast.ImportFrom():
                for name, path in imported_names(statement).items():
                    self._set(name, {MEMBER: path})
            case ast.Assert(test, message):
                self._exits += 1
                self._branches([test, *filter(None, [message])])
            case _:
                self._simple(statement)

    def _simple(self, statement: ast.stmt) -> None:
        children = (part for part in ast.iter_child_nodes(statement) if isinstance(part, ast.expr))
        results = list(map(self._type_of, children))
        if isinstance(statement, ast.Return):
            self._set(RETURNED, results[0] if results else NONE)
        self._jumps += isinstance(statement, ast.Return | ast.Raise | ast.Break | ast.Continue)
        self._exits += isinstance(statement, ast.Return | ast.Raise)
        self._breaks += isinstance(statement, ast.Break)

    def _branch(self, statement: ast.If | ast.Match) -> None:
        type_tests, jumps = self.type_tests, self._jumps
        if isinstance(statement, ast.If):
            self._type_of(statement.test)
            bodies = [statement.body, statement.orelse]
        else:
            self._type_of(statement.subject)
            bodies = [self._case(case) for case in statement.cases]
        guard = self._guard_since(type_tests)
        for body in bodies:
            self._body(body, guard)
        self._follows_type_test |= guard.has_type_test and self._jumps > jumps

    def _case(self, case: ast.match_case) -> list[ast.stmt]:
        self.type_tests += not isinstance(case.pattern, ast.MatchValue | ast.MatchAs | ast.MatchOr)
        self.type_tests += any(isinstance(part, ast.MatchClass) for part in ast.walk(case.pattern))
        for name in assigned_names(case.pattern):
            self._set(name, UNKNOWN)
        with self._under_guard(TYPE_TESTED):
            self._branches([case.guard] if case.guard else [])
        return case.body

    def _loop(self, loop: ast.For | ast.AsyncFor | ast.While) -> None:
        type_tests, exits, breaks = self.type_tests, self._exits, self._breaks
        if isinstance(loop, ast.While):
            self._type_of(loop.test)
        else:
            self._bind(loop.target, self._iterate(loop.iter), self._set)
        guard, tool_calls = self._guard_since(type_tests), self._tool_calls
        self._body(loop.body, guard)
        has_exit = self._exits > exits or self._breaks > breaks or self.guard.caught
        self._breaks = breaks
        match loop:
            case ast.While(ast.Constant(value)) if value and not has_exit:
                hint = "Add `if ...: break`, or write a condition after `while`."
                self.report(loop, lambda: f"this loop never ends. {hint}", ())
            case ast.For(iter=items) if self._tool_calls > tool_calls:
                if not isinstance(items, ast.Constant):
                    self._report_string_loop(items, self._inferred[items])
        self._body(loop.orelse, guard)

    def _try(self, statement: ast.Try) -> None:
        names: list[str] = []
        for handler in statement.handlers:
            listed = handler.type.elts if isinstance(handler.type, ast.Tuple) else [handler.type]
            for kind in listed:
                is_named = isinstance(kind, ast.Name | ast.Attribute) and not (
                    isinstance(kind, ast.Name) and self._holds_data(kind.id)
                )
                names.append(ast.unparse(kind) if kind and is_named else "Exception")
        notes = len(self.notes)
        self._body(statement.body, UNGUARDED.catching(names))
        # What follows an operation that always raises is never reached.
        self._body(statement.orelse, TYPE_TESTED if len(self.notes) > notes else UNGUARDED)
        for handler in statement.handlers:
            if handler.name:
                self._set(handler.name, UNKNOWN)
            self._body(handler.body)
        self._body(statement.finalbody)

    def _holds_data(self, name: str) -> bool:
        found = self._variable(name)
        return found is not None and MEMBER not in found

    # Functions

    def _define(self, node: Function) -> None:
        if id(node) not in self._functions:
            names = {*parameters(node.args), *assigned_names(*node.body), RETURNED} - self._shared
            self._functions[id(node)] = _Function(node, _Scope(names, self._scope))
        function, signature = self._functions[id(node)], node.args
        positional = [*signature.posonlyargs, *signature.args]
        defaults = [
            *zip(reversed(positional), reversed(signature.defaults), strict=False),
            *zip(signature.kwonlyargs, signature.kw_defaults, strict=True),
        ]
        for parameter, default in defaults:
            if default:
                self._set(parameter.arg, self._type_of(default), function.scope)
        for decorator in node.decorator_list:
            self._type_of(decorator)
        self._set(node.name, UNKNOWN if node.decorator_list else {_FUNCTION: id(node)})
        if self._scope.owner_of(node.name).types[node.name] != {_FUNCTION: id(node)}:
            self._pass_arguments(function, None)

    def _pass_arguments(self, function: _Function, arguments: Arguments | None) -> None:
        signature = function.node.args
        given = dict.fromkeys(parameters(signature), UNKNOWN)
        if arguments and arguments.is_complete:
            names = [parameter.arg for parameter in (*signature.posonlyargs, *signature.args)]
            given = dict(zip(names, arguments.positional, strict=False))
            named = {*names, *(parameter.arg for parameter in signature.kwonlyargs)}
            given |= {name: value for name, value in arguments.named.items() if name in named}
        for name, value in given.items():
            self._set(name, value, function.scope)

    def _call_function(self, function: _Function, arguments: Arguments | None) -> Schema:
        self._pass_arguments(function, arguments)
        guard = function.guard.joined(self.guard)
        self._has_changed |= function.is_visited and guard != function.guard
        function.guard = guard
        if self._depth < _MAX_CALL_DEPTH:
            self._visit(function)
        self._exits += 1
        self.type_tests += function.has_type_tests
        self._tool_calls += function.calls_tools
        function.scope.read.add(RETURNED)
        return function.scope.types.get(RETURNED, UNKNOWN)

    def _visit(self, function: _Function) -> None:
        if function.is_visited:
            return
        function.is_visited = True
        for name in parameters(function.node.args):
            if name not in function.scope.types:
                self._set(name, UNKNOWN, function.scope)
        outer = self._scope, self._locals, self.guard, self._follows_type_test, self._jumps
        type_tests, tool_calls = self.type_tests, self._tool_calls
        self._scope, self._locals, self.guard = function.scope, {}, function.guard
        self._follows_type_test = False
        self._depth += 1
        self._body(function.node.body)
        if not isinstance(function.node.body[-1], ast.Return | ast.Raise):
            self._set(RETURNED, NONE)
        self._depth -= 1
        self._scope, self._locals, self.guard, self._follows_type_test, self._jumps = outer
        function.has_type_tests = self.type_tests > type_tests
        function.calls_tools = self._tool_calls > tool_calls

    def _apply(self, function: ast.expr, argument: Schema | None) -> Schema:
        if isinstance(function, ast.Name) and function.id not in self._locals:
            found = self._variable(function.id)
            if found and argument and _FUNCTION in found:
                arguments = Arguments([argument], {}, is_complete=True)
                return self._call_function(self._functions[found[_FUNCTION]], arguments)
            if found is None and (spec := self._tools.get(function.id)):
                self._exits += 1
                return spec.returns
        return super()._apply(function, argument)

    # Calls

    def _call(self, node: ast.Call) -> Schema:
        written = dotted_name(node.func)
        root, dot, _ = (written or "").partition(".")
        if written is None or (root in self._locals and written not in self._tools):
            return self._call_unknown(node) if not dot else super()._call(node)
        callee = self._locals[root] if root in self._locals else self._variable(root)
        # A name that holds data still calls the tool or the built-in of that name.
        is_shadowed = callee is not None and None in names_of(callee)
        if written in self._tools:
            if dot or not is_shadowed or node in self.calls or callee == {MEMBER: root}:
                return self._call_tool(node, written)
        elif callee is None and root not in PREDEFINED:
            return self._call_unbound(node, written)
        if dot or (root in PREDEFINED and not is_shadowed):
            return super()._call(node)
        if callee and _FUNCTION in callee:
            return self._call_function(self._functions[callee[_FUNCTION]], self._arguments(node))
        return self._call_unknown(node)

    def _call_unknown(self, node: ast.Call) -> Schema:
        if isinstance(node.func, ast.Attribute):
            return super()._call(node)
        callee = self._type_of(node.func)
        self._exits += MEMBER not in callee
        return self._call_value(node, callee)

    def _call_unbound(self, node: ast.Call, written: str) -> Schema:
        """Handle an undefined callee: a missing tool, or a missing variable's method."""
        if isinstance(node.func, ast.Attribute) and not self._find_tool(written):
            return super()._call(node)
        self._arguments(node)
        self.calls[node] = ToolCall(node, written, self.guard)
        self._unbound.append(node)
        self._exits += 1
        return UNKNOWN

    def _call_tool(self, node: ast.Call, written: str) -> Schema:
        spec = self._tools.get(written)
        typed = TYPE_ARGUMENTS.get(spec.name) if spec else None
        type_argument = next((k.value for k in node.keywords if typed and k.arg == typed), None)
        self._arguments(node, without=type_argument)
        self.calls[node] = ToolCall(node, written, self.guard)
        self._exits += 1
        self._tool_calls += 1
        if spec and node not in self._results:
            positional, named, is_complete = written_arguments(node, spec)
            named |= {"name": positional[0]} if spec.is_wait and positional else {}
            is_stated = not typed or typed in named or (is_complete and len(node.args) < 2)
            self._results[node] = result_type(spec, named, lambda _: None) if is_stated else UNKNOWN
        return self._results.get(node, UNKNOWN)
