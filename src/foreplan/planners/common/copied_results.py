"""Keeps the results that a model was shown from becoming the text of its next script.

A small model often pastes a result in place of the call that returned it. If it saw only an
excerpt, the plan then works on a part of the data. If it saw all, the run is right, but the plan
would keep that day's data when it is saved and run again.
"""

import ast
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from foreplan._util.text import has_phrase
from foreplan.errors import Diagnostic
from foreplan.plan.syntax.parser import parse_or_empty
from foreplan.plan.syntax.variables import assigned_names
from foreplan.plan.values.display import json_text
from foreplan.plan.values.preview import TRUNCATION
from foreplan.planners.revision.progress import MORE_ITEMS
from foreplan.prompts import prompt

_JSON_NAMES = {"true": True, "false": False, "null": None}
_COMMON_LITERALS = (None, "", 0, 1)


def find_excerpts(script: str, seen: str) -> list[Diagnostic]:
    """Find the lines that copy a list or a string which the prompts in `seen` show only in part."""
    excerpts = list(_abridged_lists(seen))
    lines = set()
    for node in ast.walk(parse_or_empty(script)):
        match node:
            case ast.List() if excerpts and _value(node) in excerpts:
                lines.add(node.lineno)
            case ast.Constant(str(text)) if (cut := TRUNCATION.search(text)) and cut[0] in seen:
                lines.add(node.lineno)
    return [Diagnostic(prompt("copied_excerpt"), line) for line in sorted(lines)]


def without_copies(script: str, results: Mapping[str, Any]) -> str:
    """Blank each line that gives a name its finished result again, so that the call stands."""
    lines, statements = script.split("\n"), parse_or_empty(script).body
    for number, statement in enumerate(statements):
        match statement:
            # An empty value, as in `total = 0`, is more likely a new start than a copy.
            case ast.Assign([ast.Name(name)], literal) if results.get(name):
                others = statements[:number] + statements[number + 1 :]
                span = range(statement.lineno, (statement.end_lineno or 0) + 1)
                is_alone = not any(s.lineno in span or s.end_lineno in span for s in others)
                is_copy = _value(literal) == json.loads(json_text(results[name]))
                if is_copy and is_alone and name not in assigned_names(*statements[:number]):
                    lines[span.start - 1 : span.stop - 1] = [""] * len(span)
    return "\n".join(lines)


def find_copied(script: str, results: Mapping[str, Any]) -> str | None:
    """Return the name of a result that the script holds whole, as a list or a record."""
    nodes = ast.walk(parse_or_empty(script))
    literals = [_value(node) for node in nodes if isinstance(node, ast.List | ast.Dict)]
    for name, result in results.items():
        if result and json.loads(json_text(result)) in literals:
            return name
    return None


def find_copied_part(script: str, results: Mapping[str, Any], known: str) -> str | None:
    """Return the name of a result with a string or a number that the script holds.

    One that is a word of `known`, which was written before any result was seen, is no copy.
    """
    nodes = ast.walk(parse_or_empty(script))
    literals = (node.value for node in nodes if isinstance(node, ast.Constant))
    new = [
        literal
        for literal in literals
        if literal not in _COMMON_LITERALS and not has_phrase(known, str(literal), re.IGNORECASE)
    ]
    for name, result in results.items():
        if any(leaf in new for leaf in _leaves(json.loads(json_text(result)))):
            return name
    return None


def unused_names(script: str) -> set[str]:
    """Return the variables that a script assigns and never reads."""
    names = [node for node in ast.walk(parse_or_empty(script)) if isinstance(node, ast.Name)]
    return {name.id for name in names} - {n.id for n in names if isinstance(n.ctx, ast.Load)}


def _leaves(value: Any) -> Iterator[Any]:
    """Yield the scalars of JSON data, without the keys, which any script may use."""
    if isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _leaves(part)
    else:
        yield value


def _abridged_lists(text: str) -> Iterator[list[Any]]:
    """Yield each abridged list in a prompt, with and without its count of the other items."""
    for line in filter(MORE_ITEMS.search, text.split("\n")):
        for bracket in re.finditer(r"\[", line):
            with suppress(ValueError, RecursionError):  # the bracket may be inside a string
                *items, last = json.JSONDecoder().raw_decode(line, bracket.start())[0]
                if items and MORE_ITEMS.fullmatch(str(last)):
                    yield from (items, [*items, last])


def _value(node: ast.expr) -> Any:
    """Return the value of a literal in Python's or JSON's spelling, or else the node itself."""
    match node:
        case ast.List(items):
            return list(map(_value, items))
        case ast.Dict(keys, values):
            names = (key and str(_value(key)) for key in keys)
            return dict(zip(names, map(_value, values), strict=True))
        case ast.Name(name):
            return _JSON_NAMES.get(name, node)
        case ast.Constant(value):
            return value
        case ast.UnaryOp(ast.USub(), ast.Constant(int(number) | float(number))):
            return -number
    return node
