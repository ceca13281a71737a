"""Conversion between a plan script and the function `task` that a model writes.

Prompts show every plan as `def task():` in a code fence, and a reply starts that way where the
server allows a prefill. The plan is the function's body. Models also copy the stubs, invent
implementations of the tools and add example calls; all of that is removed before the check.
"""

import ast
import re
import sys
import textwrap
from collections.abc import Collection, Iterable, Iterator, Mapping

from foreplan.errors import PlanError
from foreplan.models.protocol import Prefill
from foreplan.plan import Checker
from foreplan.plan.formats.replies import is_json, without_reasoning
from foreplan.plan.interpreter import PREDEFINED
from foreplan.plan.plan import parse_plan
from foreplan.plan.spec import Schema, ToolSpec, script_name, script_tool_name
from foreplan.plan.syntax.parser import TEXT_OR_COMMENT, dotted_name, parse_source
from foreplan.planners.common.paging import PAGER_SUFFIX, with_pager_definitions
from foreplan.planners.common.stubs import result_records, result_stub, stubs
from foreplan.planners.protocol import Brief

NAME = "task"
FIX_COMMENT = "# The fix is to"
"""Opens a repair. A small model copies its plan, unless it first says what it will change."""

_FENCE = "```python\n"
_INDENT = "    "
_MAX_DOCSTRING_CHARACTERS = 600
_STOP_SEQUENCES = ("```", "\n# ", "def ", "class ", "print(", f"{NAME}(", "result =", "if __")

Function = ast.FunctionDef | ast.AsyncFunctionDef


def function_prefill(brief: Brief, script: str = "") -> Prefill:
    """Return the start of a reply: the function's header, and any `script` that it begins with."""
    text = _header(brief.goal, parameters_of(brief), brief.checker.returns)
    text += textwrap.indent(script, _INDENT)
    return Prefill(text, tuple(f"\n{start}" for start in _STOP_SEQUENCES))


def parameters_of(brief: Brief) -> list[str]:
    """Return the run's own inputs, and the variables that its thread's text names."""
    unnamed = {name for name in brief.earlier if f" {name} = " not in brief.conversation}
    return [name for name in brief.inputs if name not in unnamed]


def lines_prefill() -> Prefill:
    """Return the start of a reply that is to hold a few lines of code, with no function."""
    return Prefill(_FENCE, ("\n```",))


def as_function(goal: str, inputs: Iterable[str], script: str, returns: Schema) -> str:
    """Return a script as the reply that a model would have written for it."""
    if is_json(script):
        return script
    lines = script.rstrip().split("\n")
    try:
        statements = parse_source(script)
    except PlanError:
        statements = []
    if any(line.startswith(f"def {NAME}(") for line in lines):
        return _FENCE + "\n".join([*lines, "```"])
    inside = _lines_inside_strings(statements)
    body = (_INDENT * (bool(line) and n not in inside) + line for n, line in enumerate(lines, 1))
    return _header(goal, inputs, returns) + "\n".join([*body, "```"])


def extract_script(reply: str, checker: Checker) -> str:
    """Return the plan in a reply as a bare script. A reply with no plan is returned as it is."""
    return unwrap_script((parse_plan(reply)[1] or without_reasoning(reply)).strip("\n"), checker)


def unwrap_script(code: str, checker: Checker) -> str:
    """Return the body of `task`, or else the code itself, without placeholders for the tools.

    Imports, helpers and constants before the function are kept. After it, only imports and helpers
    are. Each pager that it calls is defined. Code that does not parse is returned as it is, for the
    checker to report.
    """
    return with_pager_definitions(_without_scaffolding(code, checker), checker.known.values())


def _without_scaffolding(code: str, checker: Checker) -> str:
    try:
        statements = parse_source(code)
    except PlanError:
        return code
    tool_names = {script_tool_name(name) for name in checker.known}
    lines = dict(enumerate(code.split("\n"), start=1))
    outputs = result_records(checker.returns) if checker.returns else {}
    _replace_record_calls(lines, statements, checker.known, outputs)
    _replace_record_types(lines, statements, outputs)
    tasks = [s for s in statements if isinstance(s, Function) and s.name == NAME]
    task = tasks[0] if tasks and not (NAME in tool_names and _is_stub(tasks[0])) else None
    for block in _blocks(statements):
        unwanted = [s for s in block if s is not task and _is_placeholder(s, tool_names)]
        _remove(lines, block, unwanted, keeps_block=block is not statements)
    if not task:
        return "\n".join(lines.values()).strip("\n")

    def text(first: int, last: int) -> list[str]:
        return [lines[n] for n in range(first, last + 1) if n in lines]

    later = statements[statements.index(task) + 1 :]
    helpers = (s for s in later if isinstance(s, Function | ast.Import | ast.ImportFrom))
    kept = text(1, _span(task)[0] - 1)
    kept += [line for s in helpers if s not in tasks for line in text(*_span(s))]
    return "\n".join([*kept, *_body(task, lines)]).strip("\n")


def _replace_record_calls(
    lines: dict[int, str],
    statements: list[ast.stmt],
    tools: Mapping[str, ToolSpec],
    outputs: Collection[str],
) -> None:
    """Rewrite `Money(amount=1)` as `dict(amount=1)`, since the stubs show records as classes."""
    calls = [
        (node.func.lineno, node.func.id)
        for statement in statements
        for node in ast.walk(statement)
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and not node.args
    ]
    unknown = [(n, name) for n, name in calls if name not in tools and name not in PREDEFINED]
    shown = stubs(list(tools.values())) if unknown else ""
    for number, name in unknown:
        if name in outputs or f"class {name}:" in shown:
            lines[number] = _replace_name(lines[number], rf"{name}(?=\()", "dict")


def _replace_record_types(
    lines: dict[int, str], statements: list[ast.stmt], outputs: Mapping[str, str]
) -> None:
    """Write out the output's class in `think(..., returns=Ticket)`, as a plan has no classes."""
    nodes = (node for statement in statements if outputs for node in ast.walk(statement))
    types = (
        node.value for node in nodes if isinstance(node, ast.keyword) and node.arg == "returns"
    )
    for name in (node for written in types for node in ast.walk(written)):
        if isinstance(name, ast.Name) and name.id in outputs:
            line, record = lines[name.lineno], outputs[name.id]
            start = max(line.find("returns"), 0)  # an annotation before it may name the class too
            lines[name.lineno] = line[:start] + _replace_name(line[start:], rf"{name.id}\b", record)


def _replace_name(line: str, pattern: str, replacement: str) -> str:
    """Replace a name in a line of code, but not in its strings or its comment."""
    token = rf"(?P<skipped>{TEXT_OR_COMMENT.pattern})|(?<![\w.]){pattern}"
    return re.sub(token, lambda found: found["skipped"] or replacement, line)


def _header(goal: str, inputs: Iterable[str], returns: Schema) -> str:
    """Return the function's header. The goal as its docstring keeps a small model on task."""
    words = " ".join(goal.split()).replace("\\", "\\\\").replace('"""', "'''")
    words = words if len(words) <= _MAX_DOCSTRING_CHARACTERS else "Achieve the goal."
    closing = ' """' if words.endswith('"') else '"""'
    parameters = ", ".join(dict.fromkeys(map(script_name, inputs)))
    annotation = f" -> {result_stub(returns).annotation}" if returns else ""
    return f'{_FENCE}def {NAME}({parameters}){annotation}:\n{_INDENT}"""{words}{closing}\n'


def _blocks(statements: list[ast.stmt]) -> Iterator[list[ast.stmt]]:
    yield statements
    for node in (node for statement in statements for node in ast.walk(statement)):
        for name in ("body", "orelse", "finalbody"):
            if isinstance(block := getattr(node, name, None), list) and block:
                yield block


def _is_placeholder(statement: ast.stmt, tools: Collection[str]) -> bool:
    """Return whether a statement defines or imports a tool, or copies a result class."""
    roots = {name.partition(".")[0] for name in tools}
    match statement:
        case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name):
            # `def route` is a placeholder for `maps.route`, unless it calls a tool itself.
            has_tool_name = any(tool.endswith(f".{name}") for tool in tools)
            called = (dotted_name(n.func) for n in ast.walk(statement) if isinstance(n, ast.Call))
            has_tool_name |= name.endswith(PAGER_SUFFIX)
            return name in tools or (has_tool_name and not any(one in tools for one in called))
        case ast.Assign([ast.Name(name)], ast.Lambda()):
            return name in tools
        case ast.ClassDef(name=name, body=body):
            is_stub = all(isinstance(s, ast.AnnAssign) or _is_no_op(s) for s in body)
            return name in roots or is_stub
        case ast.Import(names):
            return all(alias.name in roots - sys.stdlib_module_names for alias in names)
        case ast.ImportFrom(module, names) if module not in sys.stdlib_module_names:
            return any(alias.name in roots for alias in names)
    return False


def _is_no_op(statement: ast.stmt) -> bool:
    match statement:
        case ast.Pass() | ast.Expr(ast.Constant()):
            return True
    return False


def _is_stub(function: Function) -> bool:
    return all(map(_is_no_op, function.body))


def _remove(
    lines: dict[int, str], block: list[ast.stmt], unwanted: list[ast.stmt], *, keeps_block: bool
) -> None:
    """Delete statements' lines. With `keeps_block`, an emptied block gets a `pass`."""
    for statement in unwanted:
        first, last = _span(statement)
        shares_line = any(s is not statement and {first, last} & set(_span(s)) for s in block)
        if first not in lines or shares_line or lines[first][: statement.col_offset].strip():
            continue
        margin = lines[first][: statement.col_offset]
        for number in range(first + 1, last + 1):
            lines.pop(number, None)
        if keeps_block and unwanted == block:
            lines[first] = f"{margin}pass"
        else:
            del lines[first]


def _body(task: Function, lines: dict[int, str]) -> Iterator[str]:
    """Yield the function's lines after its docstring, without their indentation."""
    first, last = task.body[0], _span(task)[1]
    if first.lineno == task.lineno:
        yield from map(ast.unparse, task.body)
        return
    start = _span(first)[0]
    if ast.get_docstring(task) is not None:
        start = _span(first)[1] + 1
    else:
        while lines.get(start - 1, "").lstrip().startswith("#"):
            start -= 1
    inside = _lines_inside_strings(task.body)
    for number in (n for n in range(start, last + 1) if n in lines):
        line = lines[number]
        is_indented = number not in inside and not line[: first.col_offset].strip()
        yield line[first.col_offset :] if is_indented else line


def _lines_inside_strings(statements: list[ast.stmt]) -> set[int]:
    """Return the lines that continue a string, whose indentation is part of its value."""
    nodes = (node for statement in statements for node in ast.walk(statement))
    strings = (node for node in nodes if isinstance(node, ast.Constant | ast.JoinedStr))
    return {n for node in strings for n in range(node.lineno + 1, (node.end_lineno or 0) + 1)}


def _span(statement: ast.stmt) -> tuple[int, int]:
    decorators = getattr(statement, "decorator_list", [])
    first = min(node.lineno for node in (statement, *decorators))
    return first, statement.end_lineno or statement.lineno
