"""Python's own parser, which every part of a plan passes through."""

import ast
import gc
import warnings
from typing import Any, Literal

DASH = "\N{MODIFIER LETTER LOW MACRON}"
"""A letter to Python, so that `get-weather` can pass through its parser as one name."""

_FILE = "<plan>"


def parse_statements(text: str) -> list[ast.stmt]:
    statements: list[ast.stmt] = _parse(text, "exec").body
    return statements


def parse_expression(text: str) -> ast.expr:
    expression: ast.expr = _parse(text, "eval").body
    return expression


def _parse(text: str, mode: Literal["exec", "eval"]) -> Any:
    # Not `catch_warnings`, with which two threads can leave every warning switched off.
    warnings.filterwarnings("ignore", module=_FILE)
    while True:
        try:
            return ast.parse(text, _FILE, mode)
        except SystemError as error:
            if "recursion depth mismatch" not in str(error):
                raise
        # Up to 3.11.7, all parses share one counter of depth. Another can get at it only while
        # the garbage collector runs Python code, which also lets other threads in.
        if gc.isenabled():
            gc.disable()
            try:
                return ast.parse(text, _FILE, mode)
            finally:
                gc.enable()
