"""Parses plan source with Python's parser, tolerating some mistakes that models often make.

Before parsing, it rewrites tool names with dashes, keywords used as argument names, and
non-breaking spaces. It also limits the size of the source, because a larger plan would take minutes
or gigabytes to parse and check.
"""

import ast
import gc
import keyword
import re
import textwrap
import warnings
from collections.abc import Callable, Collection
from functools import cached_property
from itertools import islice
from typing import Any, Literal

from foreplan.errors import Diagnostic, PlanError
from foreplan.plan.interpreter import METHOD_NAMES, PREDEFINED

MAX_CHARACTERS = 5_000_000
MAX_WORDS = 500_000
"""Each punctuation mark counts as a word. This count determines the size of the syntax tree."""
JSON_FACTOR = 4
"""About how many times larger the same plan is as JSON."""

_WORD = re.compile(r"\w+|\S")

DASH = "\N{MODIFIER LETTER LOW MACRON}"
"""Replaces the dash in `get-weather`. Python treats it as a letter, so that is one name."""

_FILE = "<plan>"

# A string never starts at an escaped quote, or an unclosed one would be rescanned from each.
TEXT_OR_COMMENT = re.compile(
    r"""(?<!\\)(?:(?P<quotes>"{3}|'{3})(?:[^\\"']++|\\.|["'])*?(?P=quotes)"""
    r"""|"(?:[^"\\\n]++|\\.)*"|'(?:[^'\\\n]++|\\.)*')|#[^\n]*""",
    re.DOTALL,
)
_ARITHMETIC = {"len", "min", "max", "sum", "round", "abs", "int", "float", "Decimal", "timedelta"}
_DASHED_TOOL = r"(?<![\w.-])(?P<dashed>[A-Za-z_][\w.]*(?:-[\w.]+)+)(?=\()"
_KEYWORD_ARGUMENT = rf"(?<![\w.])(?P<keyword>{'|'.join(keyword.kwlist)})(?= *=[^=])"
_TOKENS = re.compile(
    f"{TEXT_OR_COMMENT.pattern}|{_DASHED_TOOL}|{_KEYWORD_ARGUMENT}|\xa0", re.DOTALL
)
_KEYWORD_AS_LOOP_VARIABLE = re.compile(rf"\bfor +({'|'.join(keyword.kwlist)}) +in\b")
_VARIABLE = re.compile(r"(?<![\w.-])([A-Za-z_]\w*+)(?= *(?:=[^=]|[,:)]|in\b))")


def parse_source(
    text: str, is_tool: Callable[[str], bool] | None = None, inputs: Collection[str] = ()
) -> list[ast.stmt]:
    """Parse a script.

    Args:
        text: The script.
        is_tool: Whether a tool has exactly this name. It tells `get-max(xs)` from `n-max(xs)`.
        inputs: The names of the run's inputs.

    Raises:
        PlanError: If it is not Python.
    """
    require_within_size_limit(text)
    if re.match(r"\s*^[ \t]+\S", text, re.MULTILINE):  # dedent also edits multi-line strings
        text = textwrap.dedent(text)
    try:
        return parse_statements(_TOKENS.sub(_TokenRewriter(text, is_tool, inputs).token, text))
    except SyntaxError as error:
        written = (error.text or "").strip().replace(DASH, "-")[:100]
        message = f"{error.msg} in `{written}`" if written else error.msg
        hint = "Write it as Python would."
        if found := _KEYWORD_AS_LOOP_VARIABLE.search(TEXT_OR_COMMENT.sub("", error.text or "")):
            hint = f"`{found[1]}` is a keyword. Name the variable `item`, as in `for item in`."
        raise PlanError([Diagnostic(f"{message}. {hint}", error.lineno)]) from None
    except (ValueError, RecursionError, MemoryError):
        raise PlanError([Diagnostic("the script is not text, or is nested too deeply")]) from None


def parse_or_empty(script: str) -> ast.Module:
    """Parse a script for analysis. One that is not Python is empty, as the checker reports it."""
    try:
        return ast.Module(parse_source(script), [])
    except PlanError:
        return ast.Module([], [])


def require_within_size_limit(text: str, factor: int = 1) -> None:
    """Raise `PlanError` if the text exceeds the size limits, multiplied by `factor`."""
    characters, words = MAX_CHARACTERS * factor, MAX_WORDS * factor
    if len(text) > characters or (
        len(text) > words and any(islice(_WORD.finditer(text), words, None))
    ):
        limit = f"a plan ends at {characters:,} characters, or {words:,} words and signs."
        raise PlanError([Diagnostic(f"{limit} Use a loop, and pass data as inputs.")])


def parse_statements(text: str) -> list[ast.stmt]:
    """Parse strict Python statements. This raises what `ast.parse` does."""
    statements: list[ast.stmt] = _parse(text, "exec").body
    return statements


def parse_expression(text: str) -> ast.expr:
    """Parse a strict Python expression. This raises what `ast.parse` does."""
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


class _TokenRewriter:
    """Rewrites the tokens of one script so that Python's parser accepts them."""

    def __init__(
        self, text: str, is_tool: Callable[[str], bool] | None, inputs: Collection[str]
    ) -> None:
        self._text, self._is_tool, self._inputs = text, is_tool, inputs

    def token(self, token: re.Match[str]) -> str:
        if token["dashed"] and not self._is_subtraction(token["dashed"]):
            return token["dashed"].replace("-", DASH)
        if token["keyword"] and token["keyword"] not in ("True", "False", "None"):
            return token["keyword"] + "_"
        return " " if token[0] == "\xa0" else token[0]  # web pages indent code with these

    def _is_subtraction(self, dashed: str) -> bool:
        """Distinguish `n-len(xs)` and `total-price(item)` from the tool `get-weather(...)`."""
        if self._is_tool:
            if self._is_tool(dashed):
                return False
            root = re.split("[.-]", dashed)[0]
            if root in self._inputs or root in self._variables:
                return True
        first, *attributes = dashed.rpartition("-")[2].split(".")
        if attributes:
            return first in PREDEFINED or attributes[-1] in METHOD_NAMES
        return first in self._functions or first in _ARITHMETIC

    @cached_property
    def _functions(self) -> set[str]:
        return set(re.findall(r"\bdef (\w+)", self._text))

    @cached_property
    def _variables(self) -> set[str]:
        return set(_VARIABLE.findall(TEXT_OR_COMMENT.sub("", self._text)))


def dotted_name(node: ast.expr) -> str | None:
    """Return `a.b.c` as a string, or `None` if the node is any other expression."""
    match node:
        case ast.Name(name):
            return name.replace(DASH, "-")
        case ast.Attribute(owner, name) if prefix := dotted_name(owner):
            return f"{prefix}.{name.replace(DASH, '-')}"
    return None
