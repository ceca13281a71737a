"""Notes where a run's tools and model came from, and finds them again."""

import os
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from foreplan import Agent
from foreplan.cli.options import ModelChoice, Toolbox
from foreplan.errors import InputError
from foreplan.runtime import Journal, StoredRun
from foreplan.runtime.store import existing_store


def new_agent(toolbox: Toolbox, choice: ModelChoice, **options: Any) -> Agent:
    agent = Agent(toolbox.load(), **choice.arguments(), **options)
    agent.origin |= {
        "folder": str(Path.cwd()),
        **_sources(toolbox),
        "planner": options.get("planner", "graph"),
    }
    return agent


@dataclass(frozen=True)
class Reopened:
    agent: Agent
    run_id: str
    has_tools: bool
    """False for a run that a program started, unless its tools are named now."""


def reopen(
    prefix: str, store: Path | None, toolbox: Toolbox, choice: ModelChoice, **options: Any
) -> Reopened:
    """An agent like the one that started the run. What is named now comes first."""
    path = existing_store(store).absolute()
    with closing(Journal(path)) as journal:
        stored = StoredRun.load(journal, journal.find(prefix))
    origin = stored.start.origin
    sources = {kind: named or origin.get(kind) for kind, named in _sources(toolbox).items()}
    files, servers = (list(map(Path, sources[kind] or [])) for kind in ("tools", "mcp"))
    if Path(origin.get("folder", ".")).is_dir():
        os.chdir(origin.get("folder", "."))  # a tool may open files by relative names
    for flag, listed in ("--tools", files), ("--mcp", servers):
        if missing := [file for file in listed if not file.exists()]:
            raise InputError(f"the run's tools are not at {missing[0]}. Name them with {flag}.")

    model = choice.arguments()
    if choice.model in (None, origin.get("model")):
        model = {
            name: origin.get(name) if given is None else given for name, given in model.items()
        }
    tools = Toolbox(files, sources["docs"] and Path(sources["docs"]), servers).load()
    agent = Agent(tools, **model, store=path, planner=origin.get("planner", "graph"), **options)
    return Reopened(agent, stored.id, has_tools=any(sources.values()) or "folder" in origin)


def _sources(toolbox: Toolbox) -> dict[str, Any]:
    return {
        "tools": [str(file.absolute()) for file in toolbox.tools or []],
        "docs": toolbox.docs and str(toolbox.docs.absolute()),
        "mcp": [str(file.absolute()) for file in toolbox.mcp or []],
    }
