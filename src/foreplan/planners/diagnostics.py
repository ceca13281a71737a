"""Mistakes in a model's script that are valid Python, and so pass the checker."""

import ast
from collections.abc import Iterator

from foreplan.errors import Fault, PlanError
from foreplan.plan import Checker, Effect
from foreplan.plan.checking import find_tool
from foreplan.plan.source import dotted_name, parse_source


def mistakes(script: str, checker: Checker) -> list[Fault]:
    """Return what is almost certainly not meant in a script, for the model to correct."""
    try:
        module = ast.Module(parse_source(script), [])
    except PlanError:
        return []
    return list(_loops_cut_short(module, checker))


def _loops_cut_short(module: ast.Module, checker: Checker) -> Iterator[Fault]:
    """A loop that writes and then always returns handles only its first item."""
    for loop in ast.walk(module):
        if isinstance(loop, ast.For) and isinstance(last := loop.body[-1], ast.Return):
            skips_items = any(isinstance(node, ast.Continue) for node in ast.walk(loop))
            if not skips_items and any(_writes(statement, checker) for statement in loop.body):
                message = "this `return` ends the loop at its first item. Return after the loop."
                yield Fault(message, last.lineno)


def _writes(node: ast.AST, checker: Checker) -> bool:
    names = (dotted_name(part.func) for part in ast.walk(node) if isinstance(part, ast.Call))
    specs = (find_tool(checker, name) for name in names if name)
    return any(spec and spec.effect is not Effect.READ for spec in specs)
