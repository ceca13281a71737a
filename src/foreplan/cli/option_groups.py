"""Groups of related options, each a dataclass that converts them to library arguments.

A command takes a group as one parameter, such as `tools: ToolOptions`. `expand_option_groups` shows
Typer the group's fields in its place, so a field's name is its flag unless it states another.
"""

import functools
import inspect
import os
import shlex
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, is_dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from foreplan._util.files import read_json, read_text
from foreplan.agents.output_types import output_schema_problem
from foreplan.agents.runner import Service, runner_for
from foreplan.agents.signals import Signal
from foreplan.cli import options
from foreplan.cli.output import enter_for_command
from foreplan.engine import Approval, Limits, Recovery, Remedy
from foreplan.errors import InputError
from foreplan.models import ModelSettings
from foreplan.models.verification import RETRIES
from foreplan.plan.schemas.validation import parse_user_input
from foreplan.planners.registry import PLANNERS, SOLVER_NAMES
from foreplan.qa.answerer import THRESHOLD
from foreplan.store import Journal
from foreplan.store.sqlite import DEFAULT_STORE, existing_store, store_path
from foreplan.tools import McpServers, Tool, document_tools, load_tools


@dataclass(frozen=True)
class ToolOptions:
    """Where an agent's tools, agent file, sub-agents and skills come from."""

    tools: Annotated[
        list[Path] | None,
        Option(
            "--tools",
            envvar="FOREPLAN_TOOLS",
            metavar="FILE.py",
            help="Python file that defines tools. Repeatable.",
        ),
    ] = None
    docs: options.Docs = None
    mcp: Annotated[
        list[Path] | None,
        Option(
            envvar="FOREPLAN_MCP",
            metavar="FILE",
            help="Start the MCP servers in this .mcp.json file, and use their tools. Repeatable.",
        ),
    ] = None
    agent: Annotated[
        Path | None,
        Option(
            envvar="FOREPLAN_AGENT", metavar="FILE.md", help="Use the agent that this file defines."
        ),
    ] = None
    subagent: Annotated[
        list[Path] | None,
        Option(metavar="FILE.md", help="An agent file that plans may call as a tool. Repeatable."),
    ] = None
    skills: Annotated[
        list[Path] | None,
        Option(
            metavar="DIR",
            help="Folder of skills (SKILL.md) that plans may call. Repeatable.",
        ),
    ] = None
    signal: Annotated[
        list[str] | None,
        Option(
            metavar="NAME=TEXT",
            help="A signal that plans may wait for, and a description of it. Repeatable.",
        ),
    ] = None
    agent_name: Annotated[
        str | None,
        Option(
            envvar="FOREPLAN_AGENT_NAME",
            metavar="NAME",
            help="The name by which a worker finds this agent's runs. Default: the agent file's "
            "id, else one that changes with the set of tools.",
        ),
    ] = None

    def agent_kwargs(self) -> dict[str, Any]:
        """Return the `Agent` arguments for the name, the files and the signals."""
        paths = {"file": self.agent, "subagents": self.subagent or (), "skills": self.skills or ()}
        signals = [Signal(*pair) for pair in options.parse_pairs("--signal", self.signal).items()]
        others = {"name": self.agent_name, "signals": signals or None}
        return paths | {key: value for key, value in others.items() if value is not None}

    def load(self) -> list[Tool]:
        """Load the tools. MCP servers are started, and run until the command ends."""
        tools = [tool for file in dict.fromkeys(self.tools or []) for tool in load_tools(file)]
        tools += document_tools(self.docs) if self.docs else []
        for file in dict.fromkeys(self.mcp or []):
            tools += enter_for_command(McpServers(file)).tools
        return tools


@dataclass(frozen=True)
class ModelOptions:
    """The model, its server, its price and its settings."""

    model: options.ModelName = None
    base_url: options.BaseUrl = None
    price: Annotated[
        str | None,
        Option(
            envvar="FOREPLAN_PRICE",
            metavar="IN,OUT",
            help="The model's price in dollars per million input and output tokens, such as 3,15. "
            "The prices of cache reads and writes may follow.",
        ),
    ] = None
    temperature: options.Temperature = None
    reasoning_effort: options.ReasoningEffort = None
    context_tokens: options.ContextTokens = None

    def to_settings(self) -> ModelSettings:
        """Return the temperature, the reasoning effort and the context size."""
        return ModelSettings(**{name: getattr(self, name) for name in vars(ModelSettings())})

    def agent_kwargs(self) -> dict[str, Any]:
        """Return the `Agent` arguments for the model."""
        try:
            price = None if self.price is None else tuple(map(float, self.price.split(",")))
        except ValueError:
            raise InputError(
                f"--price {self.price} is not two numbers, or four. Write --price 3,15."
            ) from None
        named = {"model": self.model, "base_url": self.base_url, "price": price}
        return named | {"model_settings": self.to_settings()}


@dataclass(frozen=True)
class PlannerOptions:
    """How plans are written and reviewed. The field names are stored in a run's origin."""

    planner: Annotated[
        str,
        Option(
            envvar="FOREPLAN_PLANNER",
            metavar="NAME",
            help=f"Planning method: {', '.join([*PLANNERS, *SOLVER_NAMES])}, or your own FILE.py.",
        ),
    ] = "graph"
    candidates: Annotated[
        int | None,
        Option(
            metavar="N",
            help="Write up to N plans, and ask you to choose unless two thirds of N agree. "
            "Default: 3 for the embedded model, else 1.",
        ),
    ] = None
    self_review: Annotated[
        bool, Option("--self-review", help="Have the model review and refine its plan first.")
    ] = False
    critic: Annotated[
        str | None,
        Option(
            envvar="FOREPLAN_CRITIC",
            metavar="MODEL",
            help="Have this model review and score the plan. `same` means --model.",
        ),
    ] = None
    executor: options.ExecutorModel = None
    library: options.LibraryFolder = None

    def agent_kwargs(self) -> dict[str, Any]:
        """Return the `Agent` arguments, with absolute paths because the run stores them."""
        planner = (
            str(Path(self.planner).absolute()) if self.planner.endswith(".py") else self.planner
        )
        library = self.library and str(self.library.absolute())
        return vars(self) | {"planner": planner, "library": library}


@dataclass(frozen=True)
class ConversationOptions:
    """The thread that a run belongs to, and what its tools are told."""

    thread: options.Thread = None
    context: Annotated[
        list[str] | None,
        Option(
            metavar="NAME=VALUE",
            help="A value for the tools, such as who is asking, which no model sees. VALUE is "
            "parsed as JSON, or else is a string. Repeatable.",
        ),
    ] = None

    def run_kwargs(self, inputs: dict[str, Any]) -> dict[str, Any]:
        """Return the `inputs`, `thread` and `context` arguments of `Agent.run`."""
        context = options.parse_context(self.context)
        return {"inputs": inputs, "thread": self.thread, "context": context}


@dataclass(frozen=True)
class DryRunOptions:
    """Whether to make a dry run, and whether it executes reads."""

    dry_run: Annotated[
        bool, Option("--dry-run", help="List the calls that would be made, without making them.")
    ] = False
    with_reads: Annotated[
        bool,
        Option(
            "--with-reads",
            help="Like --dry-run, but execute the reads, to show the real arguments of writes.",
        ),
    ] = False

    @property
    def is_enabled(self) -> bool:
        """Whether either option was given."""
        return self.dry_run or self.with_reads


@dataclass(frozen=True)
class BudgetOptions:
    """The limits that also apply when only planning."""

    max_steps: options.MaxSteps = None
    max_model_calls: Annotated[
        int | None, Option(metavar="N", help="Maximum number of model calls.")
    ] = None
    max_tokens: Annotated[
        int | None, Option(metavar="N", help="Maximum total of input and output tokens.")
    ] = None
    max_dollars: Annotated[
        float | None, Option(metavar="DOLLARS", help="Maximum cost of model calls.")
    ] = None

    def to_limits(self, **others: Any) -> Limits:
        """Return these options as `Limits`, together with any other fields of it."""
        return Limits(
            steps=self.max_steps,
            model_calls=self.max_model_calls,
            tokens=self.max_tokens,
            dollars=self.max_dollars,
            **others,
        )


@dataclass(frozen=True)
class LimitOptions(BudgetOptions):
    """All the limits of a run."""

    max_revisions: Annotated[
        int | None, Option(metavar="N", help="Maximum number of plan revisions. Default: 3.")
    ] = None
    max_seconds: Annotated[
        float | None, Option(metavar="SECONDS", help="Maximum running time, not counting pauses.")
    ] = None
    concurrency: Annotated[
        int | None, Option(metavar="N", help="Maximum number of concurrent calls. Default: 32.")
    ] = None
    tool_concurrency: Annotated[
        list[str] | None,
        Option(metavar="TOOL=N", help="Maximum number of concurrent calls of a tool. Repeatable."),
    ] = None
    max_depth: Annotated[
        int | None, Option(metavar="N", help="Maximum nesting depth of sub-agents. Default: 5.")
    ] = None
    approval_seconds: Annotated[
        float | None,
        Option(metavar="SECONDS", help="Time after which a waiting approval counts as rejected."),
    ] = None

    def to_limits(self, **others: Any) -> Limits:
        by_tool = options.parse_pairs("--tool-concurrency", self.tool_concurrency)
        return super().to_limits(
            revisions=self.max_revisions,
            seconds=self.max_seconds,
            depth=self.max_depth,
            approval_seconds=self.approval_seconds,
            concurrency=self.concurrency,
            tool_concurrency={
                name: parse_user_input(text, {"type": "number"}) for name, text in by_tool.items()
            },
            **others,
        )


@dataclass(frozen=True)
class OutputOptions:
    """The type of a run's output."""

    output_schema: Annotated[
        Path | None,
        Option(metavar="FILE", help="A JSON Schema that the output must fit."),
    ] = None

    def agent_kwargs(self) -> dict[str, Any]:
        """Return the `Agent` argument for the output's type."""
        if not self.output_schema:
            return {}
        schema, _ = read_json(self.output_schema)
        if problem := output_schema_problem(schema):
            raise InputError(f"{self.output_schema} is not a valid JSON Schema: {problem}")
        return {"output_type": schema}


@dataclass(frozen=True)
class TaskOptions(OutputOptions):
    """What is asked of the model in every run, besides its goal."""

    instructions: Annotated[
        str | None,
        Option(
            envvar="FOREPLAN_INSTRUCTIONS",
            metavar="TEXT",
            help="Standing rules for the model, or @FILE to read them from a file.",
        ),
    ] = None

    def agent_kwargs(self) -> dict[str, Any]:
        """Return the `Agent` arguments for the instructions and the output's type."""
        text = self.instructions or ""
        if text.startswith("@"):
            path = Path(text[1:]).expanduser()
            if not (text := read_text(path)).strip():
                raise InputError(f"{path} is empty. Write the instructions in it.")
        elif os.path.isfile(text):  # noqa: PTH113  # `Path.is_file` raises for a long text
            raise InputError(f"--instructions takes the text itself. For that file, write @{text}.")
        return super().agent_kwargs() | {"instructions": text}


@dataclass(frozen=True)
class PolicyOptions(TaskOptions):
    """The approval and recovery policy of a run, with its instructions and output type."""

    approve: options.Approve = Approval.AUTO
    review: options.Review = False
    retries: Annotated[
        int, Option(metavar="N", help="How often to retry a call after a transient error.")
    ] = Recovery.retries
    remedy: Annotated[
        list[Remedy] | None,
        Option(
            metavar="KIND",
            help=f"What a revision may use to repair a failure: {', '.join(Remedy)}. "
            "Repeatable. Default: all.",
        ),
    ] = None
    recover: Annotated[
        bool,
        Option(help="After a failure, retry, revise the plan, and then ask you. On by default."),
    ] = True

    def agent_kwargs(self) -> dict[str, Any]:
        """Return those arguments of `Agent`."""
        recovery = Recovery(retries=self.retries, remedies=self.remedy or list(Remedy))
        recovery = recovery if self.recover else Recovery.off()
        policy = {"approve": self.approve, "review": self.review, "recovery": recovery}
        return super().agent_kwargs() | policy


@dataclass(frozen=True)
class PublishedMethodOptions:
    """The settings of the answering method called `published`."""

    threshold: Annotated[
        float,
        Option(
            metavar="COSINE",
            help="The similarity at which two answers count as agreeing.",
        ),
    ] = THRESHOLD
    verify_retries: Annotated[
        int,
        Option(metavar="N", help="How often to retry an unverified answer."),
    ] = RETRIES
    embeddings: Annotated[
        str | None,
        Option(
            envvar="FOREPLAN_EMBEDDINGS",
            metavar="NAME",
            help="The embedding model.",
        ),
    ] = None
    embeddings_url: Annotated[
        str | None,
        Option(
            envvar="FOREPLAN_EMBEDDINGS_URL",
            metavar="URL",
            help="URL of the embedding model's server.",
        ),
    ] = None

    def answerer_kwargs(self) -> dict[str, Any]:
        """Return the `Answerer` arguments for these settings."""
        embeddings = {"embeddings": self.embeddings, "embeddings_url": self.embeddings_url}
        return {"threshold": self.threshold, "retries": self.verify_retries, **embeddings}


@dataclass(frozen=True)
class StoreOptions:
    """Where runs are stored: in a SQLite file, or on a Temporal server."""

    path: options.StorePath = None
    temporal: options.TemporalAddress = None
    queue: options.TemporalQueue = None
    shared: options.SharedFolder = None

    def __str__(self) -> str:
        return str(self.service or store_path(self.path))

    @functools.cached_property
    def service(self) -> Service | None:
        """The Temporal service, or `None` for a SQLite store."""
        if self.temporal is None:
            if self.queue or self.shared:
                raise InputError("--queue and --shared need Temporal. Add --temporal ADDRESS.")
            return None
        from foreplan.temporal.runner import DEFAULT_QUEUE, Temporal

        return Temporal(self.temporal, queue=self.queue or DEFAULT_QUEUE, shared=self.shared)

    @property
    def exists(self) -> bool:
        """Whether there is a store to open. A Temporal server is assumed to exist."""
        return bool(self.service) or store_path(self.path).exists()

    @contextmanager
    def journal(self) -> Iterator[Journal]:
        """Open the journal of an existing store."""
        runner = self.service and runner_for(self.service)
        with runner.journal() if runner else closing(Journal(existing_store(self.path))) as journal:
            yield journal

    def to_flags(self) -> str:
        """Return the shell-quoted flags with which another command finds this store."""
        flags = {"--temporal": self.temporal, "--queue": self.queue, "--shared": self.shared}
        if not self.temporal and store_path(self.path) != DEFAULT_STORE:
            flags = {"--store": store_path(self.path)}
        return " ".join(f"{flag} {shlex.quote(str(v))}" for flag, v in flags.items() if v)


def expand_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Wrap a command so that Typer sees the fields of each dataclass parameter as options."""

    @functools.wraps(command)
    def wrapper(**values: Any) -> None:
        _call_with_groups(command, values)

    flat = [p.replace(kind=p.KEYWORD_ONLY) for p in _flat_parameters(command)]
    wrapper.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    return wrapper


def _flat_parameters(function: Callable[..., Any]) -> Iterator[inspect.Parameter]:
    """Yield a function's own parameters, and then its groups'."""
    parameters = inspect.signature(function).parameters.values()
    yield from (parameter for parameter in parameters if not _is_group(parameter))
    for group in filter(_is_group, parameters):
        yield from _flat_parameters(group.annotation)


def _call_with_groups(function: Callable[..., Any], values: dict[str, Any]) -> Any:
    arguments = {
        name: _call_with_groups(p.annotation, values) if _is_group(p) else values[name]
        for name, p in inspect.signature(function).parameters.items()
    }
    return function(**arguments)


def _is_group(parameter: inspect.Parameter) -> bool:
    return is_dataclass(parameter.annotation)
