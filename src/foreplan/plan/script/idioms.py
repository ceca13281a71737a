"""Rewrites common statement patterns into forms that lower to one step.

A loop that only gathers a value from each iteration is a `LoopStep`. The writer spells such a
step, and a `return` inside a `try`, as below, and both must read back as the same step:

    stock_results = []                          early_return = value
    for item in items:                          return early_return
        ...
        stock_results.append(value)
    stock = stock_results
"""

import ast
from copy import copy
from dataclasses import dataclass
from typing import NamedTuple

EARLY_RETURN = "early_return"


@dataclass(frozen=True)
class Gathering:
    name: str
    is_step_id: bool
    """Whether the loop's step takes this name, as when the writer spelled it."""
    body: list[ast.stmt]
    collect: ast.expr
    keep: ast.expr | None
    if_kept: list[ast.stmt]
    """What comes before the `append`, under the same condition."""


class GatheringLoop(ast.For):
    """Its `body` ends in `name = [collect]`, which reads and aliases as the `append` did."""

    gathering: Gathering


class NamedReturn(ast.Return):
    name: str


class Folded(NamedTuple):
    statement: ast.stmt
    written: list[ast.stmt]
    """The statements that it stands for, which a block runs instead."""


def fold(statements: list[ast.stmt], *, in_try: bool = False) -> list[Folded]:
    """Return the statements with the patterns folded, at any depth."""
    folded: list[Folded] = []
    index = 0
    while index < len(statements):
        ahead = statements[index : index + 3]
        statement, count = (
            _fold_loop(ahead, in_try) or _fold_return(ahead) or (_fold_inside(ahead[0], in_try), 1)
        )
        folded.append(Folded(statement, ahead[:count]))
        index += count
    return folded


def _folded(statements: list[ast.stmt], in_try: bool) -> list[ast.stmt]:
    return [statement for statement, _ in fold(statements, in_try=in_try)]


def _fold_inside(statement: ast.stmt, in_try: bool) -> ast.stmt:
    if not isinstance(statement, ast.If | ast.For | ast.Try):
        return statement
    statement = copy(statement)
    if isinstance(statement, ast.Try):
        in_try = True
        statement.handlers = list(map(copy, statement.handlers))
        for handler in statement.handlers:
            handler.body = _folded(handler.body, in_try)
    statement.body = _folded(statement.body, in_try)
    statement.orelse = _folded(statement.orelse, in_try)
    return statement


def _fold_return(ahead: list[ast.stmt]) -> tuple[ast.stmt, int] | None:
    match ahead:
        case [ast.Assign([ast.Name(name)], value) as written, ast.Return(ast.Name(returned)), *_]:
            if name == returned and name.startswith(EARLY_RETURN):
                folded = ast.copy_location(NamedReturn(value), written)
                folded.name = name
                return folded, 2
    return None


def _fold_loop(ahead: list[ast.stmt], in_try: bool) -> tuple[ast.stmt, int] | None:
    match ahead:
        case [ast.Assign([ast.Name(scratch)], ast.List([])), ast.For(orelse=[]) as loop, *rest]:
            pass
        case _:
            return None
    name, count = scratch, 2
    match rest:
        case [ast.Assign([ast.Name(final)], ast.Name(gathered))] if (
            gathered == scratch and scratch.rstrip("_") == f"{final}_results"
        ):
            name, count = final, 3
    parts = list(ast.walk(loop))
    mentions = sum(isinstance(part, ast.Name) and part.id == scratch for part in parts)
    # After a failure, a handler would see the list half filled.
    if mentions != 1 or (in_try and count == 2) or any(isinstance(p, ast.Continue) for p in parts):
        return None
    *body, last = _folded(loop.body, in_try)
    keep, if_kept = None, list[ast.stmt]()
    if isinstance(last, ast.If) and not last.orelse:
        keep, (*if_kept, last) = last.test, last.body
    match last:
        case ast.Expr(ast.Call(ast.Attribute(ast.Name(owner), "append"), [value], [])) if (
            owner == scratch
        ):
            ending: ast.stmt = ast.Assign([ast.Name(name, ast.Store())], ast.List([value]))
            ending = ast.If(keep, [*if_kept, ending], []) if keep else ending
            folded = ast.copy_location(
                GatheringLoop(loop.target, loop.iter, [*body, ending], []), loop
            )
            folded.gathering = Gathering(name, count == 3, body, value, keep, if_kept)
            return folded, count
    return None


def without_continue(statements: list[ast.stmt]) -> list[ast.stmt]:
    """Return a loop's body with what follows a branch's `continue` moved into an `else`."""
    for index, statement in enumerate(statements):
        match statement:
            case ast.Continue():
                return statements[:index]
            case ast.If(test, [*body, ast.Continue()], otherwise):
                rest = without_continue([*otherwise, *statements[index + 1 :]])
                return [*statements[:index], ast.copy_location(ast.If(test, body, rest), statement)]
            case ast.Try(handlers=[ast.ExceptHandler(kind, name, [*body, ast.Continue()])]):
                rest = without_continue([*statement.orelse, *statements[index + 1 :]])
                handler = ast.ExceptHandler(kind, name, body)
                moved = ast.Try(statement.body, [handler], rest, statement.finalbody)
                return [*statements[:index], ast.copy_location(moved, statement)]
    return statements
