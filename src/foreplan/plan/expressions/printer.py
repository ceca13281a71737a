"""Expressions as source text that every supported Python reads alike."""

import ast
import copy
from collections.abc import Mapping
from functools import reduce
from typing import Any


def to_source(tree: ast.expr, renamed: Mapping[ast.Name, str]) -> str:
    return ast.unparse(_spell(tree, renamed, quote='"'))


def quoted(text: str, quote: str = '"') -> str:
    def escaped(letter: str) -> str:
        if letter in (quote, "\\"):
            return "\\" + letter
        return letter if letter.isprintable() else ascii(letter)[1:-1]

    return quote + "".join(map(escaped, text)) + quote


def _spell(node: Any, renamed: Mapping[ast.Name, str], quote: str) -> Any:
    """A copy in which text is already spelled out, held in names that `unparse` leaves alone."""
    match node:
        case list():
            return [_spell(item, renamed, quote) for item in node]
        case ast.Name(name):
            return ast.Name(renamed.get(node, name))
        case ast.Constant(str() as text):
            return ast.Name(quoted(text, quote))
        case ast.Constant(int() | float() as number) if number < 0:
            return ast.UnaryOp(ast.USub(), ast.Constant(-number))
        case ast.JoinedStr():
            return _spell_fstring(node, renamed, quote)
        case ast.AST():
            spelled = copy.copy(node)
            for field, value in ast.iter_fields(node):
                setattr(spelled, field, _spell(value, renamed, quote))
            return spelled
    return node


def _spell_fstring(node: ast.JoinedStr, renamed: Mapping[ast.Name, str], quote: str) -> Any:
    pieces = [_fstring_piece(part, renamed) for part in node.values]
    if quote == '"' and None not in pieces:
        return ast.Name('f"' + "".join(filter(None, pieces)) + '"')
    # Python 3.11 cannot nest quotes or backslashes in an f-string, so add the parts up instead.
    parts = [_as_call(part) for part in node.values] or [ast.Constant("")]
    return _spell(reduce(lambda a, b: ast.BinOp(a, ast.Add(), b), parts), renamed, quote)


def _fstring_piece(part: ast.expr, renamed: Mapping[ast.Name, str]) -> str | None:
    match part:
        case ast.Constant(str() as text):
            return quoted(text)[1:-1].replace("{", "{{").replace("}", "}}")
        case ast.FormattedValue(value, format_spec=None):
            hole = ast.unparse(_spell(value, renamed, "'"))
        case ast.FormattedValue(value, format_spec=ast.JoinedStr([ast.Constant(str() as spec)])):
            hole = ast.unparse(_spell(value, renamed, "'")) + ":" + spec
        case _:
            return None
    is_plain = hole.isprintable() and not any(letter in hole for letter in '"\\#{}')
    return f"{{{hole}}}" if is_plain else None


def _as_call(part: ast.expr) -> ast.expr:
    if not isinstance(part, ast.FormattedValue):
        return part
    if part.format_spec:
        return ast.Call(ast.Name("format"), [part.value, part.format_spec], [])
    return ast.Call(ast.Name("str"), [part.value], [])
