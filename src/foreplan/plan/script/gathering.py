"""The form in which a loop with several steps is written, and which reads back as that one step.

    stock_results = []
    for item in items:
        ...
        stock_results.append(value)
    stock = stock_results

A model or a person who restates a running plan thus restates its steps.
"""

import ast
from dataclasses import dataclass

from foreplan.plan.script.accumulation import assigned_names


@dataclass(frozen=True)
class Gathering:
    name: str
    scratch: str
    collect: ast.expr
    keep: ast.expr | None


class GatheringLoop(ast.For):
    gathering: Gathering


def with_gatherings(statements: list[ast.stmt]) -> list[ast.stmt]:
    folded: list[ast.stmt] = []
    for statement in statements:
        folded.append(statement)
        if loop := _fold(folded[-3:]):
            folded[-3:] = [loop]
    return folded


def _fold(three: list[ast.stmt]) -> GatheringLoop | None:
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
