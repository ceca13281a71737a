"""Creation of an agent from command-line options, or from what a stored run says about its origin.

A run that the command line starts stores its *origin*: the working folder, the absolute paths of
its tool sources, its model and its planner options. `resume`, `approve` and the like rebuild the
agent from that, so they need no options and work from any folder. Its keys must not change.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from foreplan import Agent, Answerer
from foreplan._util.files import read_text
from foreplan.agents.library import PlanLibrary, SavedPlan, is_plan_name, library_folder
from foreplan.agents.runner import Service
from foreplan.agents.signals import given_signals
from foreplan.cli.option_groups import ModelOptions, PlannerOptions, StoreOptions, ToolOptions
from foreplan.cli.output import eprint
from foreplan.errors import InputError
from foreplan.models.recording import Recorder
from foreplan.models.resolve import DEFAULT_MODEL
from foreplan.store import StoredRun
from foreplan.store.sqlite import store_path
from foreplan.tools import Tool

_SOURCE_FLAGS = {
    "tools": "--tools",
    "mcp": "--mcp",
    "agent": "--agent",
    "skills": "--skills",
    "subagents": "--subagent",
}
"""The flag for each key of an origin that holds a list of paths."""
_PLANNER_KEYS = tuple(vars(PlannerOptions()))


@dataclass(frozen=True)
class RestoredAgent:
    """An agent that was rebuilt for a stored run.

    Attributes:
        run_id: The run's full id.
        has_tools: Whether the agent can continue the run. If a Python program started the run, its
            tools are unknown unless they are named again, and only decisions can be recorded.
    """

    agent: Agent
    run_id: str
    has_tools: bool


def create_agent(
    tools: ToolOptions, model: ModelOptions, loaded: list[Tool] | None = None, /, **kwargs: Any
) -> Agent:
    """Create an agent whose runs store their origin.

    Args:
        tools: The tool sources.
        model: The model.
        loaded: The result of `tools.load()`, if several agents share it.
        **kwargs: Other arguments of `Agent`, which override those from the options.
    """
    loaded = tools.load() if loaded is None else loaded
    agent = Agent(loaded, **model.agent_kwargs() | tools.agent_kwargs() | kwargs)
    agent.origin |= {
        "folder": str(Path.cwd()),
        **_to_sources(tools),
        **{key: kwargs[key] for key in _PLANNER_KEYS if key in kwargs},
    }
    return agent


def create_temporal_client(
    service: Service, model: ModelOptions, *, ignored: Sequence[object], **kwargs: Any
) -> Agent:
    """Create an agent that leaves its runs to Temporal workers.

    Args:
        service: The Temporal service.
        model: The model's options, of which only the settings are sent with a run.
        ignored: Options and groups that only a worker can apply. A note is printed if any is set.
        **kwargs: Other arguments of `Agent`.
    """
    defaults = None, ToolOptions(), PlannerOptions()
    named = model.model, model.base_url, model.price
    if any(option not in defaults for option in (*named, *ignored)):
        eprint("note: the workers' tools, model and planner are used, not those named here.")
    return Agent(model=DEFAULT_MODEL, store=service, model_settings=model.to_settings(), **kwargs)


def create_running_agent(
    tools: ToolOptions,
    model: ModelOptions,
    planner: PlannerOptions,
    store: StoreOptions,
    record: Path | None = None,
    **kwargs: Any,
) -> Agent:
    """Create an agent for new runs: a client of Temporal's workers, or else one with its tools."""
    if store.service:
        ignored = [tools, planner, record]
        return create_temporal_client(store.service, model, ignored=ignored, **kwargs)
    kwargs |= planner.agent_kwargs()
    return create_agent(tools, model, store=store.path, record=record, **kwargs)


def restore_agent(
    run_id: str, store: StoreOptions, tools: ToolOptions, model: ModelOptions, **kwargs: Any
) -> RestoredAgent:
    """Rebuild the agent that started a run, and change to the run's working folder.

    Options that are given now override the stored ones. `run_id` may be a prefix, or `last`.
    """
    with store.journal() as journal:
        stored = StoredRun.load(journal, journal.find(run_id))
    if store.service:
        client = create_temporal_client(store.service, model, ignored=[tools], **kwargs)
        return RestoredAgent(client, stored.id, has_tools=True)

    origin, path = stored.start.origin, store_path(store.path).absolute()
    kwargs |= _model_kwargs(model, origin) | {"store": path, "name": origin.get("name")}
    if recording := origin.get("record"):
        kwargs["record"] = Recorder(recording, append=True)
    if "ask" in origin:
        settings = origin["ask"] | ({"docs": tools.docs} if tools.docs else {})
        return RestoredAgent(Answerer(**settings | kwargs).agent, stored.id, has_tools=True)
    sources = _to_sources(tools)
    if "folder" not in origin and not any(sources.values()):
        # With the default name, it would take the runs of any agent that has no tools for its own.
        observer = Agent(model=DEFAULT_MODEL, store=path, name="command line")
        return RestoredAgent(observer, stored.id, has_tools=False)

    kwargs["signals"] = tools.agent_kwargs().get("signals") or given_signals(origin)
    tools = _from_sources({key: paths or origin.get(key) for key, paths in sources.items()})
    if Path(origin.get("folder", ".")).is_dir():
        os.chdir(origin.get("folder", "."))  # a tool may open files by relative paths
    kwargs |= tools.agent_kwargs() | {key: origin[key] for key in _PLANNER_KEYS if key in origin}
    return RestoredAgent(Agent(tools.load(), **kwargs), stored.id, has_tools=True)


def resolve_plan(
    name: str, tools: ToolOptions, library: Path | None, store: StoreOptions
) -> tuple[SavedPlan | str, ToolOptions]:
    """Read a plan file, or else load the saved plan of that name.

    Returns:
        The plan, and the tool sources to run it with. A saved plan uses those of its origin,
        unless any are named now.
    """
    if Path(name).exists() or not is_plan_name(name):
        return read_text(Path(name)), tools
    saved = PlanLibrary(library_folder(library, store_path(store.path))).load(name)
    sources = _to_sources(tools)
    if store.service or any(sources.values()):
        return saved, tools
    own = _from_sources({key: saved.origin.get(key) for key in sources})
    return saved, replace(own, agent_name=tools.agent_name, signal=tools.signal)


def _model_kwargs(model: ModelOptions, origin: dict[str, Any]) -> dict[str, Any]:
    """Fill in unset model options from the origin, unless a different model is named."""
    kwargs = model.agent_kwargs()
    if model.model not in (None, origin.get("model")):
        return kwargs
    return {key: origin.get(key) if value is None else value for key, value in kwargs.items()}


def _to_sources(tools: ToolOptions) -> dict[str, Any]:
    """Return tool sources in the form that an origin stores."""
    lists = {"tools": tools.tools, "mcp": tools.mcp, "skills": tools.skills}
    lists |= {"agent": [tools.agent] if tools.agent else [], "subagents": tools.subagent}
    paths = {key: [str(file.absolute()) for file in files or []] for key, files in lists.items()}
    return paths | {"docs": tools.docs and str(tools.docs.absolute())}


def _from_sources(sources: dict[str, Any]) -> ToolOptions:
    files = {key: list(map(Path, sources[key] or [])) for key in _SOURCE_FLAGS}
    for key, flag in _SOURCE_FLAGS.items():
        if missing := [file for file in files[key] if not file.exists()]:
            raise InputError(
                f"the run needs {missing[0]}, which no longer exists. Name it with {flag}."
            )
    return ToolOptions(
        tools=files["tools"],
        docs=sources["docs"] and Path(sources["docs"]),
        mcp=files["mcp"],
        agent=next(iter(files["agent"]), None),
        subagent=files["subagents"],
        skills=files["skills"],
    )
