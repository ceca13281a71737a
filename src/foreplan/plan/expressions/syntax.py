"""`Expr`: a validated Python expression over the results of steps and the inputs of a run."""

import ast
from collections.abc import Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import cached_property
from typing import Any, Self
from uuid import UUID

from foreplan.plan.expressions.parsing import parse_expression
from foreplan.plan.expressions.printer import to_source
from foreplan.plan.interpreter import AMBIENT, MODULES, Expression, refusals
from foreplan.plan.values import in_order
from foreplan.plan.variables import free_names

MAX_DEPTH = 100
MAX_NODES = 100_000

FAILED, FAILURE = "failed", "failure"
"""These functions ask how steps ended, so they take the steps' names and not their values."""


class ExpressionError(Exception):
    """An expression is not in the language, or has no value."""


class TooLargeError(ExpressionError):
    """A plan, or an expression in it, is past a limit on its size."""


class Expr:
    """An expression that calls no tool and assigns no variable.

    Raises:
        ExpressionError: If the tree is too large, or uses an unsupported construct.
    """

    def __init__(self, tree: ast.expr) -> None:
        self.size = _validate(tree)
        """The number of its nodes."""
        self.tree = tree

    @classmethod
    def parse(cls, source: str) -> Self:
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
        return Expression(self.tree)

    @cached_property
    def truth(self) -> "Expr":
        """The expression as a condition. Its own value may be huge, or no data at all."""
        if isinstance(self.tree, ast.Compare | ast.UnaryOp):
            return self
        return Expr(ast.Call(ast.Name("bool"), [self.tree], []))

    def source(self, renamed: Mapping[str, str] | None = None) -> str:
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
            return _constructed(type(value).__name__, in_order(value))
        case Decimal() | UUID():
            return _constructed(type(value).__name__, str(value))
        case datetime() | date() | time():
            return _constructed(f"datetime.{type(value).__name__}.fromisoformat", value.isoformat())
        case timedelta():
            return _constructed("timedelta", value.days, value.seconds, value.microseconds)
    return ast.Constant(value)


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
    for fault in refusals(tree, MODULES):  # a step may have the name of a module
        raise ExpressionError(fault.message)
    if called := _unknown_functions(tree):
        raise ExpressionError(f"`{called[0]}(...)` cannot be called here. Give the call a step.")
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
                raise ExpressionError("`:=` cannot be used here. Give the value a step.")
            case ast.Call(ast.Name(name), arguments) if name in (FAILED, FAILURE):
                if not all(isinstance(argument, ast.Name) for argument in arguments):
                    raise ExpressionError(f"{name}() takes names that each stand for one step")
            case ast.Call(ast.Name(name) as callee) if name not in AMBIENT:
                callees.append(callee)
    free = set(free_names(tree, callees=True)) if callees else set()
    return [callee.id for callee in callees if callee in free]
