"""From a script's text to its syntax tree, forgiving what models write and Python refuses."""

import ast
import keyword
import re
import textwrap
import warnings

from foreplan.errors import Fault, PlanError
from foreplan.plan.expressions.functions import FUNCTIONS

MAX_SCRIPT_CHARACTERS = 5_000_000

# A letter to Python, so that `get-weather` can pass through its parser as one name.
DASH = "\N{MODIFIER LETTER LOW MACRON}"

TEXT_OR_COMMENT = re.compile(
    r"""(?P<quotes>"{3}|'{3})(?:\\.|[^\\])*?(?P=quotes)"""
    r"""|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|#[^\n]*""",
    re.DOTALL,
)
_DASHED_TOOL = r"(?<![\w.-])(?P<dashed>[A-Za-z_][\w.]*(?:-[\w.]+)+)(?=\()"
_KEYWORD_ARGUMENT = rf"(?<![\w.])(?P<keyword>{'|'.join(keyword.kwlist)})(?= *=[^=])"
_TOKENS = re.compile(f"{TEXT_OR_COMMENT.pattern}|{_DASHED_TOOL}|{_KEYWORD_ARGUMENT}", re.DOTALL)


def parse_source(text: str) -> list[ast.stmt]:
    if len(text) > MAX_SCRIPT_CHARACTERS:
        raise PlanError([Fault(f"a script ends at {MAX_SCRIPT_CHARACTERS:,} characters")])
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(_TOKENS.sub(_mend, textwrap.dedent(text))).body
    except SyntaxError as error:
        written = (error.text or "").strip().replace(DASH, "-")[:100]
        message = f"{error.msg} in `{written}`" if written else error.msg
        raise PlanError([Fault(f"{message}. Write it as Python would.", error.lineno)]) from None
    except (ValueError, RecursionError, MemoryError):
        raise PlanError([Fault("the script is not text, or is nested too deeply")]) from None


def _mend(token: re.Match[str]) -> str:
    if token["dashed"] and token["dashed"].rpartition("-")[2] not in FUNCTIONS:
        return token["dashed"].replace("-", DASH)
    if token["keyword"] and token["keyword"] not in ("True", "False", "None"):
        return token["keyword"] + "_"
    return token[0]


def dotted_name(node: ast.expr) -> str | None:
    """`a.b.c` as text, or nothing if the node is more than a name."""
    match node:
        case ast.Name(name):
            return name.replace(DASH, "-")
        case ast.Attribute(owner, name) if prefix := dotted_name(owner):
            return f"{prefix}.{name.replace(DASH, '-')}"
    return None
