"""Pure expressions over step results and run inputs, and their evaluation.

Every argument, condition and output in a plan is an `Expr`. It runs on the same interpreter as a
block, but cannot call a tool or assign a variable.
"""

import ast
from collections.abc import Iterator, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import cached_property
from typing import Any, Self
from uuid import UUID

from foreplan.plan.interpreter import (
    MODULES,
    PREDEFINED,
    BoundExceeded,
    Expression,
    Host,
    PlanRuntimeError,
    SharedValues,
    export_value,
    find_unsupported,
)
from foreplan.plan.syntax.parser import parse_expression
from foreplan.plan.syntax.printer import to_source
from foreplan.plan.syntax.variables import free_names
from foreplan.plan.values.serialization import stable_sorted

MAX_DEPTH = 100
MAX_NODES = 100_000

FAILED, FAILURE = "failed", "failure"
"""The built-ins that ask how steps ended. They take the steps' names, not their values."""


class ExpressionError(Exception):
    """An expression is not supported, or cannot be evaluated."""


class TooLargeError(ExpressionError):
    """A plan, or an expression in it, exceeds a size limit."""


class Expr:
    """A validated Python expression without side effects. Equality compares the source.

    Raises:
        ExpressionError: If the tree is too large, or uses an unsupported construct.
    """

    def __init__(self, tree: ast.expr) -> None:
        self.size = _validate(tree)
        """The number of AST nodes."""
        self.tree = tree

    @classmethod
    def parse(cls, source: str) -> Self:
        """Parse and validate source text, or raise `ExpressionError`."""
        try:
            return cls(parse_expression(source.strip()))
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            raise ExpressionError(f"`{source[:80]}` is not an expression") from error

    @classmethod
    def of(cls, value: Any) -> Self:
        """Return the expression that evaluates to a value."""
        return cls(literal(value))

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The names that it reads, in order of first use: steps, inputs, and also modules."""
        return tuple(dict.fromkeys(name.id for name in free_names(self.tree)))

    @cached_property
    def compiled(self) -> Expression:
        """The interpreter's compiled form."""
        return Expression(self.tree)

    @cached_property
    def truth(self) -> "Expr":
        """The expression as a `bool`, since its own value may be huge or impossible to store."""
        if isinstance(self.tree, ast.Compare | ast.UnaryOp):
            return self
        return Expr(ast.Call(ast.Name("bool"), [self.tree], []))

    def source(self, renamed: Mapping[str, str] | None = None) -> str:
        """Return the source text, optionally with free names renamed."""
        free = free_names(self.tree) if renamed else ()
        return to_source(self.tree, {name: (renamed or {}).get(name.id, name.id) for name in free})

    @cached_property
    def _text(self) -> str:
        return self.source()

    def __str__(self) -> str:
        return self._text

    def __repr__(self) -> str:
        return f"Expr({self._text})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expr) and self._text == other._text

    def __hash__(self) -> int:
        return hash(self._text)


def literal(value: Any) -> ast.expr:
    """Return the syntax tree that evaluates to a value."""
    match value:
        case list():
            return ast.List(list(map(literal, value)))
        case tuple():
            return ast.Tuple(list(map(literal, value)))
        case dict():
            return ast.Dict(list(map(literal, value.keys())), list(map(literal, value.values())))
        case set() | frozenset():
            return _constructed(type(value).__name__, stable_sorted(value))
        case Decimal() | UUID():
            return _constructed(type(value).__name__, str(value))
        case datetime() | date() | time():
            return _constructed(f"datetime.{type(value).__name__}.fromisoformat", value.isoformat())
        case timedelta():
            return _constructed("timedelta", value.days, value.seconds, value.microseconds)
    return ast.Constant(value)


def call(function: str, *arguments: ast.expr) -> ast.expr:
    """Return the syntax tree of a call of a built-in."""
    return ast.Call(ast.Name(function), list(arguments), [])


def _constructed(function: str, *arguments: Any) -> ast.expr:
    return ast.Call(parse_expression(function), list(map(literal, arguments)), [])


def _validate(tree: ast.expr) -> int:
    if isinstance(tree, ast.Name) or (isinstance(tree, ast.Constant) and _is_small(tree.value)):
        return 1
    size, level = 0, list[ast.AST]([tree])
    for _ in range(MAX_DEPTH):
        size += len(level)
        level = [child for node in level for child in ast.iter_child_nodes(node)]
        if not level or size + len(level) > MAX_NODES:
            break
    if level:
        raise TooLargeError(
            f"the expression is too large or too deeply nested: it may have {MAX_NODES:,} parts "
            f"and {MAX_DEPTH} levels. Split it into steps."
        )
    for diagnostic in find_unsupported(tree, MODULES):  # a step may have the name of a module
        raise ExpressionError(diagnostic.message)
    if called := _unknown_functions(tree):
        raise ExpressionError(
            f"`{called[0]}(...)` cannot be called here. If it is a tool, call it in a step of "
            "its own, and use that step's result."
        )
    return size


def _is_small(constant: Any) -> bool:
    return (
        constant is None
        or isinstance(constant, str | bool | float)
        or (isinstance(constant, int) and constant.bit_length() <= 64)
    )


def _unknown_functions(tree: ast.expr) -> list[str]:
    callees = []
    for node in ast.walk(tree):
        match node:
            case ast.NamedExpr():
                raise ExpressionError("`:=` cannot be used here. Assign it in a step of its own.")
            case ast.Call(ast.Name(name), arguments) if name in (FAILED, FAILURE):
                if not all(isinstance(argument, ast.Name) for argument in arguments):
                    raise ExpressionError(f"{name}() takes names that each stand for one step")
            case ast.Call(ast.Name(name) as callee) if name not in PREDEFINED:
                callees.append(callee)
    free = set(free_names(tree, callees=True)) if callees else set()
    return [callee.id for callee in callees if callee in free]


class EvaluationError(ExpressionError):
    """An expression raised. The original exception is the `__cause__`."""

    def __init__(self, message: str, expression: Expr, *, is_catchable: bool = False) -> None:
        super().__init__(message)
        self.expression = expression
        self.is_catchable = is_catchable
        """False if CPython might not have raised, so that an `except` would change the result."""


class Scope(Host):
    """Resolves an expression's names. This base class looks them up in a mapping."""

    shared: SharedValues | None = None
    """If its values and the results never change, where to remember the large ones."""

    def __init__(self, values: Mapping[str, Any] | None = None) -> None:
        self._values = values or {}

    def value(self, name: str) -> Any:
        """Return the result of a step, or an input.

        Raises:
            KeyError: If there is no such name.
            ExpressionError: If it is a step that has no result.
        """
        return self._values[name]

    def failure(self, step: str) -> str | None:
        """Return the step's error message, or `None` if it did not fail."""
        return None


class _LazyVariables(Mapping[str, Any]):
    """Looks names up on first use, since a branch that is not taken may name a skipped step."""

    def __init__(self, expr: Expr, scope: Scope) -> None:
        self._expr, self._scope = expr, scope

    def __getitem__(self, name: str) -> Any:
        if name not in self._expr.names:  # a step may have the name of a called built-in
            raise KeyError(name)
        return self._scope.value(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._expr.names)

    def __len__(self) -> int:
        return len(self._expr.names)


def evaluate(expr: Expr, scope: Scope) -> Any:
    """Evaluate an expression. The result aliases no value that it read, unless `scope.shared`.

    Raises:
        EvaluationError: If it raises, or exceeds a bound.
        OutOfTime: If the run's time limit is reached meanwhile.
    """
    value = None
    try:
        if isinstance(expr.tree, ast.Constant):
            return export_value(value := expr.tree.value)
        if isinstance(expr.tree, ast.Name):  # as most arguments are, so skip the interpreter
            try:
                value = _LazyVariables(expr, scope)[expr.tree.id]
            except KeyError:
                pass  # it is a built-in, or the interpreter reports it
            else:
                return export_value(value, scope.shared)
        value = expr.compiled.evaluate(_LazyVariables(expr, scope), scope)
        return export_value(value, scope.shared)
    except (Exception, BoundExceeded, PlanRuntimeError) as error:
        # Python has no error for a value that is computed and cannot be stored.
        is_catchable = isinstance(error, Exception) and value is None
        message = f"in `{str(expr)[:120]}`: {describe_error(error)}"
        raise EvaluationError(message, expr, is_catchable=is_catchable) from error


def describe_error(error: BaseException) -> str:
    """Return an exception of plan code as the last line of a traceback would show it."""
    if isinstance(error, ExpressionError) or not isinstance(error, Exception):
        return str(error)
    notes = " ".join(getattr(error, "__notes__", ()))
    return f"{type(error).__name__}: {str(error)[:2000]} {notes}".rstrip(": ")
