"""Mistakes in a model's script that are valid Python, and so pass the checker."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterator

from foreplan.errors import Fault, PlanError
from foreplan.plan import Checker, Effect
from foreplan.plan.checking import find_tool
from foreplan.plan.schemas import fields, kinds
from foreplan.plan.source import dotted_name, parse_source

_PAGE = re.compile(r"page(_?(number|token))?|(\w*_)?cursor|offset|next_?token", re.IGNORECASE)
"""The usual names of the parameter with which an API is paged."""


def mistakes(script: str, checker: Checker) -> list[Fault]:
    """Return what is almost certainly not meant in a script, for the model to correct."""
    return list(_loops_cut_short(_parsed(script), checker))


def likely_causes(script: str, checker: Checker) -> list[Fault]:
    """Return what may be behind the errors of a script that has failed the check."""
    return list(_records_used_as_lists(_parsed(script), checker))


def computes_without_tools(script: str, checker: Checker) -> bool:
    """Return whether a script works its result out itself, although there are tools.

    A plain `return "Paris"` does not count, since that is how a simple question is answered.
    """
    nodes = list(ast.walk(_parsed(script)))
    computes = any(isinstance(node, ast.BinOp | ast.Call) for node in nodes)
    names = (dotted_name(node) for node in nodes if isinstance(node, ast.Name | ast.Attribute))
    uses_tool = any(find_tool(checker, name) for name in names if name)
    return bool(checker.tools) and computes and not uses_tool


def unpaged_reads(script: str, checker: Checker) -> list[Fault]:
    """Return a fault for each paged tool of which a script uses only the first page."""
    module, faults = _parsed(script), []
    returned = {node.value for node in ast.walk(module) if isinstance(node, ast.Return)}
    calls: defaultdict[str, list[ast.Call]] = defaultdict(list)
    for node in ast.walk(module):
        if isinstance(node, ast.Call) and (name := dotted_name(node.func)):
            calls[name].append(node)
    for name, sites in calls.items():
        spec = find_tool(checker, name)
        parameters = list(fields(spec.parameters)) if spec and spec.effect is Effect.READ else []
        for index, parameter in enumerate(parameters):
            is_passed = any(
                len(site.args) > index or any(k.arg in (parameter, None) for k in site.keywords)
                for site in sites
            )
            if _PAGE.fullmatch(parameter) and not is_passed and returned.isdisjoint(sites):
                problem = f"`{name}` returns only one page."
                remedy = f"Call it in a `while True` loop with `{parameter}=`, until the last page."
                faults.append(Fault(f"{problem} {remedy}", sites[0].lineno))
    return faults


def _parsed(script: str) -> ast.Module:
    try:
        return ast.Module(parse_source(script), [])
    except PlanError:
        return ast.Module([], [])


def _records_used_as_lists(module: ast.Module, checker: Checker) -> Iterator[Fault]:
    """A loop over a record gives its keys, so the checker only reports errors about strings."""
    assigned = {
        target.id: node.value
        for node in ast.walk(module)
        if isinstance(node, ast.Assign)
        for target in node.targets
        if isinstance(target, ast.Name)
    }
    for items in _iterated(module):
        call = assigned.get(items.id) if isinstance(items, ast.Name) else items
        name = dotted_name(call.func) if isinstance(call, ast.Call) else None
        parts = fields(spec.returns) if name and (spec := find_tool(checker, name)) else {}
        if lists := [key for key, part in parts.items() if kinds(part) - {"null"} == {"array"}]:
            yield Fault(
                f"`{name}` returns a record with {', '.join(parts)}. The list is its field "
                f"`{lists[0]}`. If that is one page, loop until the last page.",
                items.lineno,
            )


def _iterated(module: ast.Module) -> Iterator[ast.expr]:
    for node in ast.walk(module):
        match node:
            case ast.For(iter=items) | ast.comprehension(iter=items):
                yield items
            case ast.Call(ast.Name("max" | "min" | "sorted" | "sum"), [items]):
                yield items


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
