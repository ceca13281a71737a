"""The commands."""

import asyncio
import io
import sys
from collections.abc import Awaitable
from contextlib import closing
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from foreplan import Agent, Limits, Run, RunStatus
from foreplan.cli import options, views
from foreplan.cli.live import LiveView
from foreplan.cli.output import Exit, Output, command_output, tell
from foreplan.errors import InputError
from foreplan.files import read_text
from foreplan.models import DEFAULT_MODEL
from foreplan.plan import draw
from foreplan.runtime import Journal
from foreplan.runtime.journal import store_path

app = typer.Typer(
    help="Turn a goal into a plan that you can read, check it, and run it in parallel.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

_EXITS = {RunStatus.COMPLETED: Exit.DONE, RunStatus.WAITING: Exit.WAITING}


def main() -> None:
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    app(prog_name="foreplan")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"foreplan {version('foreplan')}")
        raise typer.Exit


@app.callback()
def _root(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


@app.command()
def run(
    goal: options.Goal,
    tools: options.ToolFiles = None,
    docs: options.Docs = None,
    inputs: options.Inputs = None,
    model: options.ModelName = None,
    base_url: options.BaseUrl = None,
    planner: options.PlannerName = "graph",
    store: options.Store = None,
    max_steps: options.MaxSteps = None,
    concurrency: options.Concurrency = Limits.concurrency,
    as_json: options.AsJson = False,
) -> None:
    """Plan for a goal, check the plan, and run it."""
    with command_output(as_json) as output:
        view, values = LiveView(), options.parse_inputs(inputs)
        agent = Agent(
            options.gather_tools(tools, docs),
            model,
            base_url=base_url,
            store=store,
            limits=Limits(steps=max_steps, concurrency=concurrency),
            planner=planner,
            watch=view.watch,
        )
        _follow_run(agent.run(goal, inputs=values), view, output)


@app.command()
def plan(
    goal: options.Goal,
    file: Annotated[
        Path | None, typer.Option("--output", "-o", help="Save it here: as JSON if *.json.")
    ] = None,
    tools: options.ToolFiles = None,
    docs: options.Docs = None,
    inputs: options.Inputs = None,
    model: options.ModelName = None,
    base_url: options.BaseUrl = None,
    planner: options.PlannerName = "graph",
    max_steps: options.MaxSteps = None,
    drawing: options.Draw = None,
    as_json: options.AsJson = False,
) -> None:
    """Write a checked plan for a goal. No tool runs."""
    with command_output(as_json) as output:
        if file and (file.is_dir() or not file.parent.is_dir()):  # before the model is paid for
            raise InputError(f"cannot write {file}. Name a file in a folder that exists.")
        view, values = LiveView(), options.parse_inputs(inputs)
        agent = Agent(
            options.gather_tools(tools, docs),
            model,
            base_url=base_url,
            limits=Limits(steps=max_steps),
            planner=planner,
            watch=view.watch,
        )
        made = asyncio.run(view.follow(agent.plan(goal, inputs=values)))
        for note in agent.check(made, inputs=values).notes:
            tell(f"note: {note}")
        text = None if file or (sys.stderr.isatty() and output.stream.isatty()) else str(made)
        if file:
            made.save(file)
            tell(f"Saved to {file}. Run it with `foreplan exec` and the same tools and inputs.")
        if drawing:
            text = draw(made.graph(tool.spec for tool in agent.tools.values()), drawing)
        output.finish(Exit.DONE, text, made.to_dict())


@app.command()
def check(
    file: options.PlanFile,
    tools: options.ToolFiles = None,
    docs: options.Docs = None,
    inputs: options.Inputs = None,
    max_steps: options.MaxSteps = None,
    drawing: options.Draw = None,
    as_json: options.AsJson = False,
) -> None:
    """Report every fault of a plan, or show how it would run. No tool runs."""
    with command_output(as_json) as output:
        text = read_text(file)
        given = options.gather_tools(tools, docs)
        agent = Agent(given, DEFAULT_MODEL, limits=Limits(steps=max_steps))
        checked = agent.check(text, inputs=options.parse_inputs(inputs))
        graph = checked.passed().graph(tool.spec for tool in given)
        for note in checked.notes:
            tell(f"note: {note}")
        tell(f"{file} passes the check.")
        report = {
            "faults": [],
            "notes": [asdict(note) for note in checked.notes],
            "batches": graph.batches(),
            "critical_path": graph.critical_path(),
        }
        output.finish(Exit.DONE, draw(graph, drawing or "text"), report)


@app.command("exec")
def execute(
    file: options.PlanFile,
    tools: options.ToolFiles = None,
    docs: options.Docs = None,
    inputs: options.Inputs = None,
    repair: Annotated[
        bool, typer.Option("--repair", help="If the check fails, have the model mend the plan.")
    ] = False,
    model: options.ModelName = None,
    base_url: options.BaseUrl = None,
    store: options.Store = None,
    max_steps: options.MaxSteps = None,
    concurrency: options.Concurrency = Limits.concurrency,
    as_json: options.AsJson = False,
) -> None:
    """Check a saved plan and run it."""
    with command_output(as_json) as output:
        view, values, text = LiveView(), options.parse_inputs(inputs), read_text(file)
        agent = Agent(
            options.gather_tools(tools, docs),
            model,
            base_url=base_url,
            store=store,
            limits=Limits(steps=max_steps, concurrency=concurrency),
            watch=view.watch,
        )
        _follow_run(agent.execute(text, inputs=values, repair=repair), view, output)


@app.command()
def runs(
    limit: Annotated[int, typer.Option(min=1, help="How many to list.")] = 20,
    store: options.Store = None,
    as_json: options.AsJson = False,
) -> None:
    """List stored runs, newest first."""
    with command_output(as_json) as output:
        found = []
        if store_path(store).exists():
            with closing(Journal(store)) as journal:
                found = journal.runs(limit)
        text = "\n".join(views.run_list(found)) or f"There are no runs in {store_path(store)}."
        output.finish(Exit.DONE, text, {"runs": [asdict(summary) for summary in found]})


@app.command()
def show(
    run_id: Annotated[str, typer.Argument(metavar="RUN", help="An id, its start, or `last`.")],
    store: options.Store = None,
    drawing: options.Draw = None,
    as_json: options.AsJson = False,
) -> None:
    """Show a stored run: its plan, its steps, a timed log and its output."""
    with command_output(as_json) as output:
        if not store_path(store).exists():
            raise InputError(f"there is no run store at {store_path(store)}. Name it with --store.")
        with closing(Journal(store)) as journal:
            found = journal.find(run_id)
            stored = Run.of(found, journal.records(found))
        text = draw(stored.graph, drawing) if drawing else "\n".join(views.full_report(stored))
        output.finish(Exit.DONE, text, stored.to_dict())


def _follow_run(work: Awaitable[Run], view: LiveView, output: Output) -> NoReturn:
    try:
        ended = asyncio.run(view.follow(work))
    except KeyboardInterrupt:
        if (cancelled := view.run) is None:
            raise
        ended = cancelled
    for line in views.verdict(ended):
        tell(line)
    had_no_plan = ended.status is RunStatus.FAILED and ended.plan is None
    code = Exit.BAD_INPUT if had_no_plan else _EXITS.get(ended.status, Exit.FAILED)
    text = None if ended.output is None else views.shown_value(ended.output)
    output.finish(code, text, ended.to_dict())
