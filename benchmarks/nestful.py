"""NESTFUL: requests in which one call's output feeds another."""

import ast
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.tasks import Task, as_json_schema, read_lines
from foreplan.plan import Plan, ToolSpec
from foreplan.plan.expressions import Expr
from foreplan.plan.formats.templates import to_json
from foreplan.plan.steps import CallStep, LoopStep, ValueStep
from foreplan.plan.values.display import as_text

_PARAMETER_KEYS = ("query_parameters", "path_parameters", "parameters", "arguments")
_GOLD_REFERENCE = re.compile(r"\$(var\d+)([^$]*)\$")
_OUR_REFERENCE = re.compile(r"\{\{([\w-]+)([^{}]*)\}\}")

Call = tuple[str, str, dict[str, Any]]


def tasks(data: Path) -> Iterator[Task]:
    """Each task is offered every tool of its subset: 30, 39 or 70 of them."""
    tools = defaultdict(dict)
    for record in read_lines(data / "nestful" / "tools.jsonl"):
        tools[record["subset"]][record["name"]] = _spec(record)
    for record in read_lines(data / "nestful" / "tasks.jsonl"):
        calls = [call for call in record["calls"] if call["name"] != "var_result"]
        offered = list(tools[record["subset"]].values())
        yield Task(record["id"], record["subset"], record["request"], offered, calls)


def _spec(record: dict[str, Any]) -> ToolSpec:
    parameters = {k: v for key in _PARAMETER_KEYS for k, v in record.get(key, {}).items()}
    required = [name for name, part in parameters.items() if part.get("required") is True]
    return ToolSpec(
        record["name"],
        record["description"],
        as_json_schema({"type": "object", "properties": parameters, "required": required}),
        as_json_schema({"type": "object", "properties": record["output_parameters"]}),
    )


def is_right(plan: Plan, task: Task) -> bool:
    """Full-sequence match: the same calls, arguments and references, in any valid order."""
    if any(isinstance(step, LoopStep) or step.when for step in plan.steps):
        return False
    values = {step.id: step.value.tree for step in plan.steps if isinstance(step, ValueStep)}
    ours = [
        (
            step.id,
            step.tool,
            {name: _template(value.tree, values) for name, value in step.args.items()},
        )
        for step in plan.steps
        if isinstance(step, CallStep) and step.tool != "think"
    ]
    gold = [(call["label"], call["name"], call["arguments"]) for call in task.expected]
    return _expand_references(ours, _OUR_REFERENCE) == _expand_references(gold, _GOLD_REFERENCE)


def _template(node: ast.expr, values: dict[str, ast.expr]) -> Any:
    """Return an argument as JSON with `{{step.field}}` references, looking through variables."""
    match node:
        case ast.Name(name):
            return _template(values[name], values) if name in values else f"{{{{{name}}}}}"
        case ast.Attribute(owner, key) | ast.Subscript(owner, ast.Constant(key)):
            return f"{str(_template(owner, values)).removesuffix('}}')}.{key}}}}}"
        case ast.FormattedValue(inner) | ast.Call(ast.Name("str"), [inner]):
            return _template(inner, values)
        case ast.JoinedStr(parts):
            return "".join(_plain(_template(part, values)) for part in parts)
        case ast.List(items):
            return [_template(item, values) for item in items]
    return to_json(Expr(node))


def has_right_tools(plan: Plan, task: Task) -> bool:
    called = [step.tool for step in plan.steps if isinstance(step, CallStep)]
    return Counter(called) - Counter(think=len(called)) == Counter(c["name"] for c in task.expected)


def _expand_references(calls: list[Call], reference: re.Pattern[str]) -> Counter[str]:
    """Render each call, with every reference replaced by the call that it refers to."""
    texts: dict[str, str] = {}

    def expand(found: re.Match[str]) -> str:
        path = re.sub(r"\[(\d+)\]", r".\1", found[2])
        return f"<{texts.get(found[1], found[1])}>{path}"

    spelled = Counter[str]()
    for label, tool, args in calls:
        parts = [f"{name}={reference.sub(expand, _plain(args[name]))}" for name in sorted(args)]
        texts[label] = f"{tool}({', '.join(parts)})"
        spelled[texts[label].lower()] += 1
    return spelled


def _plain(value: Any) -> str:
    """Return a value as a string, as the gold data writes many numbers and booleans."""
    return as_text(int(value) if isinstance(value, float) and value.is_integer() else value)
