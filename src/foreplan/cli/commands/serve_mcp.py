"""`foreplan serve-mcp`: serve agents and plans as MCP tools."""

import asyncio
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument

from foreplan import Plan, PlanError
from foreplan.cli import options
from foreplan.cli.agent_factory import create_agent
from foreplan.cli.option_groups import (
    LimitOptions,
    ModelOptions,
    PlannerOptions,
    PolicyOptions,
    ToolOptions,
)
from foreplan.cli.output import command_output, eprint
from foreplan.errors import InputError


def serve_mcp(
    tools: ToolOptions,
    model: ModelOptions,
    planner: PlannerOptions,
    policy: PolicyOptions,
    limits: LimitOptions,
    files: Annotated[
        list[Path] | None,
        Argument(metavar="FILE", help="Agent definitions (*.md) and plan files to serve."),
    ] = None,
    store: options.StorePath = None,
) -> None:
    """Serve agents and plans as MCP tools over stdio.

    Each file becomes one tool. Without files, the server has the tool `run(goal)`.

    Examples:
        foreplan serve-mcp --tools tools.py
        foreplan serve-mcp support.md refund.plan --tools tools.py
    """
    # This imports the MCP SDK, which other commands must not wait for.
    from foreplan.mcp_server import ServedTool, create_server, serve_stdio

    with command_output(as_json=False) as output:
        loaded = tools.load()
        kwargs = policy.agent_kwargs() | planner.agent_kwargs()
        kwargs |= {"limits": limits.to_limits(), "store": store}

        def to_tool(file: Path | None) -> ServedTool:
            if not file or file.suffix.lower() == ".md":
                agent = create_agent(replace(tools, agent=file), model, loaded, **kwargs)
                return ServedTool.from_agent(agent)
            agent = create_agent(tools, model, loaded, **kwargs)
            try:
                return ServedTool.from_plan(agent, file.stem, Plan.load(file))
            except PlanError as error:
                raise InputError(f"{file} cannot run:\n{error}") from None

        unique_files = dict.fromkeys(filter(None, [tools.agent, *(files or [])]))
        served = list(map(to_tool, unique_files)) or [to_tool(None)]
        server = create_server(served)
        eprint(f"Serving over stdio: {', '.join(tool.spec.name for tool in served)}")
        asyncio.run(serve_stdio(server, output.stream))
