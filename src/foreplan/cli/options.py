"""Options and arguments that several commands share, and parsers for `NAME=VALUE` options."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from foreplan.engine import Approval
from foreplan.errors import InputError
from foreplan.models.settings import REASONING_EFFORTS
from foreplan.plan import Drawing
from foreplan.plan.values.types import JsonNumber, parse_text

RunId = Annotated[str, Argument(metavar="RUN", help="A run id, a unique prefix of one, or `last`.")]
Goal = Annotated[
    str | None,
    Argument(metavar="GOAL", help="The task, in natural language. Optional with --agent."),
]
PlanFile = Annotated[
    str,
    Argument(
        metavar="FILE",
        help="A plan file (script, JSON, numbered list or table), or the name of a saved plan.",
    ),
]
Docs = Annotated[
    Path | None,
    Option("--docs", envvar="FOREPLAN_DOCS", metavar="DIR", help="Folder of documents to search."),
]
Inputs = Annotated[
    list[str] | None,
    Option(
        "--input",
        metavar="NAME=VALUE",
        help="An input to the plan. VALUE is parsed as JSON, or else is a string. Repeatable.",
    ),
]
Secrets = Annotated[
    list[str] | None,
    Option(
        "--secret",
        metavar="NAME",
        help="A secret input, which is never stored. Its value is read from "
        "FOREPLAN_SECRET_<NAME>, or prompted for without echo. Repeatable.",
    ),
]
Thread = Annotated[
    str | None,
    Option(
        "--thread",
        metavar="NAME",
        help="Continue this conversation. The model is given its earlier goals and results.",
    ),
]
ModelName = Annotated[
    str | None,
    Option(
        "--model",
        envvar="FOREPLAN_MODEL",
        metavar="MODEL",
        help="The model, as PROVIDER:NAME. Providers include openai, anthropic, google, bedrock, "
        "ollama and llamacpp. local:REPO and local:FILE.gguf run in this process, and replay:FILE "
        "replays a recording. Default: the embedded model, which needs no key.",
    ),
]
Temperature = Annotated[
    float | None, Option(envvar="FOREPLAN_TEMPERATURE", metavar="T", help="Sampling temperature.")
]
ReasoningEffort = Annotated[
    str | None,
    Option(
        envvar="FOREPLAN_REASONING_EFFORT",
        metavar="LEVEL",
        help=f"How much a reasoning model thinks: {', '.join(REASONING_EFFORTS)}.",
    ),
]
ContextTokens = Annotated[
    int | None,
    Option(
        envvar="FOREPLAN_CONTEXT_TOKENS",
        metavar="N",
        help="Size of the model's context window, to which prompts are fitted.",
    ),
]
BaseUrl = Annotated[
    str | None,
    Option(
        "--base-url", envvar="FOREPLAN_BASE_URL", metavar="URL", help="URL of the model's server."
    ),
]
LibraryFolder = Annotated[
    Path | None,
    Option(
        envvar="FOREPLAN_LIBRARY",
        metavar="DIR",
        help="Folder of saved plans. Default: plans/ next to the run store.",
    ),
]
ExecutorModel = Annotated[
    str | None,
    Option(
        envvar="FOREPLAN_EXECUTOR",
        metavar="MODEL",
        help="The model that carries out subgoals. Default: --model.",
    ),
]
StorePath = Annotated[
    Path | None,
    Option(
        "--store",
        envvar="FOREPLAN_STORE",
        metavar="FILE",
        help="The run store, a SQLite file. Default: .foreplan/runs.db.",
    ),
]
TemporalAddress = Annotated[
    str | None,
    Option(
        "--temporal",
        envvar="FOREPLAN_TEMPORAL",
        metavar="ADDRESS",
        help="Use the Temporal server at this host:port in place of the run store.",
    ),
]
TemporalQueue = Annotated[
    str | None,
    Option(envvar="FOREPLAN_QUEUE", metavar="NAME", help="Temporal task queue. Default: foreplan."),
]
SharedFolder = Annotated[
    Path | None,
    Option(
        envvar="FOREPLAN_SHARED",
        metavar="DIR",
        help="Folder for large values, which every Temporal client and worker can access.",
    ),
]
MaxSteps = Annotated[
    int | None,
    Option(
        "--max-steps",
        metavar="N",
        help="Maximum number of tool calls. Default: 50 if a model plans, else no limit.",
    ),
]
Approve = Annotated[
    Approval,
    Option(
        "--approve",
        envvar="FOREPLAN_APPROVE",
        metavar="POLICY",
        help="Which calls wait for your approval. marked: those of tools declared with `approve=`. "
        "auto: also the writes that a SmolLM model, such as the embedded one, has planned. "
        "writes: also all other writes.",
    ),
]
Review = Annotated[
    bool, Option("--review", help="Pause for you to approve, edit or reject each plan or revision.")
]
RecordFile = Annotated[
    Path | None,
    Option(metavar="FILE", help="Record the model's replies, to replay with --model replay:FILE."),
]
Draw = Annotated[
    Drawing | None,
    Option("--draw", metavar="FORMAT", help=f"Print the graph of steps: {', '.join(Drawing)}."),
]
AsJson = Annotated[
    bool, Option("--json", envvar="FOREPLAN_JSON", help="Print the result as one JSON object.")
]


def parse_inputs(pairs: list[str] | None) -> dict[str, Any]:
    """Parse `--input` options, each value as JSON or else as a string.

    A number keeps its original spelling, so `3.10` can be used as a float or as a string.
    """
    return {name: parse_text(text) for name, text in parse_pairs("--input", pairs).items()}


def parse_context(pairs: list[str] | None) -> dict[str, Any]:
    """Parse `--context` options, each value as JSON or else as a string.

    No schema says what a tool expects, so a number that would lose its spelling stays a string.
    """
    context = {}
    for name, text in parse_pairs("--context", pairs).items():
        value = parse_text(text)
        if isinstance(value, JsonNumber):
            value = value.number if repr(value.number) == text else text
        context[name] = json.loads(text) if isinstance(value, list | dict) else value
    return context


def parse_pairs(flag: str, pairs: list[str] | None) -> dict[str, str]:
    """Split the `NAME=VALUE` occurrences of a repeatable option.

    Raises:
        InputError: A pair is malformed, or a name is repeated.
    """
    values = {}
    for pair in pairs or []:
        name, equals, text = pair.partition("=")
        if not equals or not name.strip():
            raise InputError(f"{flag} {pair} needs a name and a value. Write {flag} NAME=VALUE.")
        if name.strip() in values:
            raise InputError(f'`{name}` is given twice to {flag}. For a list, write ["a", "b"].')
        values[name.strip()] = text
    return values
