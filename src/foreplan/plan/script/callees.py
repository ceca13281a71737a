"""Callee resolution: decides which names in a script are tools, and which are Python's own."""

import ast
import builtins
from collections import Counter
from collections.abc import Callable, Collection
from typing import NamedTuple, TypeGuard

from foreplan.plan.expressions import FAILED, FAILURE
from foreplan.plan.interpreter import METHOD_NAMES, MODULES, PREDEFINED
from foreplan.plan.schemas.types import fields, may_fit
from foreplan.plan.spec import RESERVED_NAMES, WAIT_FOR, ToolSpec
from foreplan.plan.syntax.parser import dotted_name, parse_source
from foreplan.plan.syntax.variables import Function, assigned_names, imported_names, parameters


class Symbols(NamedTuple):
    """The tools and inputs that are in scope when a script is parsed."""

    find_tool: Callable[[str], ToolSpec | None]
    inputs: Collection[str] = ()

    def parse(self, text: str) -> list[ast.stmt]:
        """Parse a script, or raise `PlanError` if it is not Python."""
        return parse_source(text, self._is_exact_name, self.inputs)

    def _is_exact_name(self, name: str) -> bool:
        spec = self.find_tool(name)
        return spec is not None and spec.name == name


class PlainCall(NamedTuple):
    """A statement `target = callee(...)` over names and constants, which needs no analysis.

    Most lines of a long plan have this form, so the passes have a fast path for it.
    """

    target: str
    callee: str
    reads: set[str]


def _as_plain_call(statement: ast.stmt) -> PlainCall | None:
    if not isinstance(statement, ast.Assign) or not isinstance(call := statement.value, ast.Call):
        return None
    parts = [*statement.targets, call.func, *call.args]
    for keyword in call.keywords:
        parts += keyword.value.elts if isinstance(keyword.value, ast.List) else [keyword.value]
    names = []
    for part in parts:
        if type(part) is ast.Name:
            names.append(part.id)
        elif type(part) is not ast.Constant:
            return None
    if len(statement.targets) > 1 or type(call.func) is not ast.Name or names[1] in RESERVED_NAMES:
        return None
    return PlainCall(names[0], names[1], set(names[1:]))


class Callees:
    """Classifies the names of one script.

    Without `symbols`, it guesses from how each name is used and records its `guesses`, so that the
    checker can parse the script again if one was wrong.
    """

    def __init__(self, statements: list[ast.stmt], symbols: Symbols | None) -> None:
        self._symbols = symbols
        self.guesses: dict[str, bool] = {}
        self._variables: set[str] = set()
        self._defined: set[str] = set()
        """The names that are certainly callable: functions and imports."""
        self._named_after_callee: set[str] = set()
        """Variables such as `orders` in `orders = orders()`."""
        imports: list[ast.Import | ast.ImportFrom] = []
        """The dotted name of each import that is never rebound."""
        plain = {s: call for s in statements if (call := _as_plain_call(s))}
        self._variables.update(call.target for call in plain.values())
        self._named_after_callee.update(c.target for c in plain.values() if c.target == c.callee)
        for node in (node for s in statements if s not in plain for node in ast.walk(s)):
            match node:
                case ast.Name(name, ast.Store()):
                    self._variables.add(name)
                case ast.arguments():
                    self._variables.update(parameters(node))
                case ast.FunctionDef(name) | ast.AsyncFunctionDef(name):
                    self._defined.add(name)
                case ast.Import() | ast.ImportFrom():
                    imports.append(node)
                case ast.ExceptHandler() | ast.pattern():
                    self._variables.update(assigned_names(node))
                case ast.Assign([ast.Name(name)], value) if _calls(value, name):
                    self._named_after_callee.add(name)
        self.imports = self._fixed_imports(statements, imports)
        """The dotted name of each import that holds throughout the script."""
        self._defined.update(name for node in imports for name in imported_names(node))
        self.plain_calls: dict[ast.stmt, PlainCall] = {
            statement: call
            for statement, call in plain.items()
            if isinstance(statement, ast.Assign) and self.tool_of(statement.value)
        }

    def _fixed_imports(
        self, statements: list[ast.stmt], imports: list[ast.Import | ast.ImportFrom]
    ) -> dict[str, str]:
        meanings = {pair for node in imports for pair in imported_names(node).items()}
        counts = Counter(name for name, _ in meanings)
        rebound = self._variables | self._defined | {"*"}
        top = (s for s in statements if isinstance(s, ast.Import | ast.ImportFrom))
        pairs = (pair for statement in top for pair in imported_names(statement).items())
        return {name: full for name, full in pairs if counts[name] == 1 and name not in rebound}

    def tool_of(self, node: ast.AST) -> str | None:
        """Return the name of the tool that the node calls, as written, or `None`."""
        if not isinstance(node, ast.Call):
            return None
        name = dotted_name(node.func)
        if name is None or name in self._defined:
            return None
        if self._symbols is None:
            is_tool = self.guesses[name] = self._looks_like_tool(name, node)
        elif (spec := self._symbols.find_tool(name)) and spec is not WAIT_FOR:
            # With a tool `sum(a, b)`, `sum(prices)` can only be the built-in.
            is_tool = name not in PREDEFINED or (
                len(node.args) + len(node.keywords) >= len(spec.parameters.get("required", ()))
            )
        else:  # the checker reports an unknown tool, and the interpreter a forbidden built-in
            root = name.partition(".")[0]
            is_python = root in PREDEFINED or hasattr(builtins, root)
            is_tool = not is_python and self._looks_like_tool(name, node)
        return name if is_tool else None

    def is_tool_value(self, name: str) -> bool:
        """Return whether a name that is not called, as in `map(get_order, ids)`, is a tool."""
        if name in self._variables or name in self._defined or name in PREDEFINED:
            return False
        if self._symbols is None:
            self.guesses.setdefault(name, False)
            return False
        return name not in self._symbols.inputs and bool(self._symbols.find_tool(name))

    def is_outcome(self, node: ast.AST) -> TypeGuard[ast.Call]:
        """Return whether this is a call of the built-in `failed` or `failure`."""
        name = dotted_name(node.func) if isinstance(node, ast.Call) else None
        return name in (FAILED, FAILURE) and name not in self._defined

    def takes_list(self, tool: str, parameter: str) -> bool:
        """Return whether the tool has a parameter of this name that accepts a list."""
        spec = self._symbols.find_tool(tool) if self._symbols else None
        schema = fields(spec.parameters).get(parameter) if spec else None
        return schema is not None and may_fit({"type": "array"}, schema)

    def tools_in(self, *nodes: ast.AST) -> list[str]:
        """Return each tool that the code may call, as written."""
        found: dict[str, None] = {}
        callees: set[ast.AST] = set()
        for node in (part for root in nodes for part in ast.walk(root)):
            if isinstance(node, ast.Call):
                callees.add(node.func)
                if tool := self.tool_of(node):
                    found[tool] = None
                    callees.update(ast.walk(node.func))
            elif isinstance(node, ast.Name) and node not in callees and self.is_tool_value(node.id):
                found[node.id] = None
        return list(found)

    def shadowed_tools(self, statements: list[ast.stmt]) -> list[Function]:
        """Return the function definitions that have the name of a tool."""
        find = self._symbols.find_tool if self._symbols else None
        functions = [s for s in statements if isinstance(s, Function)]
        if find is None:
            self.guesses.update((function.name, False) for function in functions)
        taken = (f for f in functions if find and find(f.name) not in (None, WAIT_FOR))
        return [function for function in taken if function.name not in RESERVED_NAMES]

    def _looks_like_tool(self, name: str, call: ast.Call) -> bool:
        root, *attributes = name.split(".")
        if root in self._defined:
            return False
        has_only_keywords = bool(call.keywords) and not call.args
        if not attributes:
            is_variable = root in self._variables and root not in self._named_after_callee
            return not is_variable and root not in PREDEFINED
        if root in self._variables:
            return False
        if root in PREDEFINED:
            return root in MODULES and {attributes[0], attributes[-1]}.isdisjoint(
                {*MODULES[root], *METHOD_NAMES}
            )
        return attributes[-1] not in METHOD_NAMES or (
            has_only_keywords and attributes[-1] not in _TAKE_KEYWORDS
        )


_TAKE_KEYWORDS = {"sort", "split", "rsplit", "format", "replace", "isoformat", "encode", "decode"}


def _calls(value: ast.expr, name: str) -> bool:
    calls = (node for node in ast.walk(value) if isinstance(node, ast.Call))
    return any(dotted_name(call.func) == name for call in calls)
