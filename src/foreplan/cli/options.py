"""The options that commands share, and how their text becomes values."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from foreplan.cli.output import tell
from foreplan.errors import InputError
from foreplan.plan import Drawing
from foreplan.tools import Tool, document_tools, load_tools

Goal = Annotated[str, Argument(help="What is to be done, in words.", metavar="GOAL")]
PlanFile = Annotated[Path, Argument(help="A plan, as a script or as JSON.", metavar="FILE")]
ToolFiles = Annotated[
    list[Path] | None,
    Option("--tools", envvar="FOREPLAN_TOOLS", metavar="FILE.py", help="Tools. Repeatable."),
]
Docs = Annotated[
    Path | None,
    Option("--docs", envvar="FOREPLAN_DOCS", metavar="DIR", help="Text and Markdown to search."),
]
Inputs = Annotated[
    list[str] | None,
    Option("--input", metavar="NAME=VALUE", help="An input, as text or JSON. Repeatable."),
]
ModelName = Annotated[
    str | None,
    Option(
        "--model",
        envvar="FOREPLAN_MODEL",
        help="openai:NAME, anthropic:NAME, ollama:NAME, llamacpp:NAME, local:REPO or "
        "local:FILE.gguf. By default the embedded model.",
    ),
]
BaseUrl = Annotated[
    str | None, Option("--base-url", envvar="FOREPLAN_BASE_URL", help="The model's server.")
]
PlannerName = Annotated[
    str, Option("--planner", envvar="FOREPLAN_PLANNER", help="The planning method.")
]
Store = Annotated[
    Path | None,
    Option("--store", envvar="FOREPLAN_STORE", help="The run store. By default .foreplan/runs.db."),
]
MaxSteps = Annotated[
    int | None, Option("--max-steps", help="Calls allowed. By default 50 if a model plans.")
]
Concurrency = Annotated[int, Option("--concurrency", help="Calls in flight at once.")]
Draw = Annotated[Drawing | None, Option("--draw", help="Print the task graph.")]
AsJson = Annotated[
    bool, Option("--json", envvar="FOREPLAN_JSON", help="Print one JSON object on standard output.")
]


def gather_tools(files: list[Path] | None, docs: Path | None) -> list[Tool]:
    tools = [tool for file in dict.fromkeys(files or []) for tool in load_tools(file)]
    return tools + (document_tools(docs) if docs else [])


def parse_inputs(pairs: list[str] | None) -> dict[str, Any]:
    inputs = {}
    for pair in pairs or []:
        name, equals, text = pair.partition("=")
        if not equals or not name.strip():
            raise InputError(f"--input {pair} needs a name and a value. Write --input NAME=VALUE.")
        if name.strip() in inputs:
            raise InputError(f'the input `{name}` is given twice. For a list, write ["a", "b"].')
        inputs[name.strip()] = _value(name.strip(), text)
    return inputs


def _value(name: str, text: str) -> Any:
    """JSON if the text is JSON. An id such as 12e45 stays text."""
    try:
        value = json.loads(text, parse_constant=str)
    except (ValueError, RecursionError):
        return text
    if isinstance(value, float) and "e" in text.lower():
        return text
    if isinstance(value, float) and str(value) != text.strip():
        tell(f"note: `{name}` is read as the number {value}. For text, write '{name}=\"{text}\"'.")
    return value
