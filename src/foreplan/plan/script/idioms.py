"""Two forms in which one step is written as several statements, and reads back as that step.

A model or a person who restates a running plan thus restates its steps.

    stock_results = []                          early_return = value
    for item in items:                          return early_return
        ...
        stock_results.append(value)
    stock = stock_results
"""

import ast
from dataclasses import dataclass

from foreplan.plan.script.accumulation import assigned_names

EARLY_RETURN = "early_return"


@dataclass(frozen=True)
class Gathering:
    name: str
    scratch: str
    collect: ast.expr
    keep: ast.expr | None


class GatheringLoop(ast.For):
    gathering: Gathering


class NamedReturn(ast.Return):
    name: str


def with_idioms_folded(statements: list[ast.stmt]) -> list[ast.stmt]:
    folded: list[ast.stmt] = []
    for statement in statements:
        folded.append(statement)
        if loop := _fold_loop(folded[-3:]):
            folded[-3:] = [loop]
        elif named := _fold_return(folded[-2:]):
            folded[-2:] = [named]
    return folded


def _fold_return(two: list[ast.stmt]) -> NamedReturn | None:
    match two:
        case [ast.Assign([ast.Name(name)], value) as written, ast.Return(ast.Name(returned))]:
            if name == returned and name.startswith(EARLY_RETURN):
                folded = ast.copy_location(NamedReturn(value), written)
                folded.name = name
                return folded
    return None


def _fold_loop(three: list[ast.stmt]) -> GatheringLoop | None:
    match three:
        case [
            ast.Assign([ast.Name(scratch)], ast.List([])),
            ast.For(target, items, [*body, last], []) as written,
            ast.Assign([ast.Name(name)], ast.Name(gathered)),
        ] if scratch == gathered and scratch.rstrip("_") == f"{name}_results":
            pass
        case _:
            return None
    keep = None
    if isinstance(last, ast.If) and len(last.body) == 1 and not last.orelse:
        keep, last = last.test, last.body[0]
    parts = list(ast.walk(written))
    is_plain = sum(isinstance(part, ast.Name) and part.id == scratch for part in parts) == 1
    if not is_plain or assigned_names(body)[0] or any(isinstance(p, ast.Continue) for p in parts):
        return None
    match last:
        case ast.Expr(ast.Call(ast.Attribute(ast.Name(owner), "append"), [value], [])) if (
            owner == scratch
        ):
            loop = ast.copy_location(GatheringLoop(target, items, body, []), written)
            loop.gathering = Gathering(name, scratch, value, keep)
            return loop
    return None
