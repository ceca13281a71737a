"""Evaluates an `Expr` with the interpreter, and reports any failure as an `EvaluationError`."""

import ast
from collections.abc import Iterator, Mapping
from typing import Any

from foreplan.plan.expressions.syntax import Expr, ExpressionError
from foreplan.plan.interpreter import (
    BoundExceeded,
    Host,
    PlanRuntimeError,
    export,
)


class EvaluationError(ExpressionError):
    """An expression raised. The original exception is the `__cause__`."""

    def __init__(self, message: str, expression: Expr, *, is_catchable: bool = False) -> None:
        super().__init__(message)
        self.expression = expression
        self.is_catchable = is_catchable
        """False if Python might have gone on, so that an `except` would change the result."""


class Scope(Host):
    """Where an expression's names are looked up. This one holds only the given values."""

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
        """Return why the step failed, if it did."""
        return None


class _Variables(Mapping[str, Any]):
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
    """Return the value of an expression, which shares nothing with the values that it read.

    Raises:
        EvaluationError: If it raises, or exceeds a bound.
        OutOfTime: If the run's time limit is reached meanwhile.
    """
    value = None
    try:
        if isinstance(expr.tree, ast.Constant):
            return export(value := expr.tree.value)
        if isinstance(expr.tree, ast.Name):  # as most arguments are, so skip the interpreter
            try:
                value = _Variables(expr, scope)[expr.tree.id]
            except KeyError:
                pass  # it is a built-in, or the interpreter reports it
            else:
                return export(value)
        return export(value := expr.compiled.evaluate(_Variables(expr, scope), scope))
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
