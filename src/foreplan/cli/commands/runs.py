"""`foreplan runs`, `show`, `events`, `backup` and `prune`: inspect and maintain the run store."""

import asyncio
import json
import re
import time
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from foreplan._util.files import write_text
from foreplan.agents import Agent
from foreplan.agents.background import list_runs
from foreplan.cli import formatting, options
from foreplan.cli.option_groups import StoreOptions
from foreplan.cli.output import ExitCode, command_output
from foreplan.engine import RunStatus
from foreplan.errors import InputError
from foreplan.models.resolve import DEFAULT_MODEL
from foreplan.plan import draw
from foreplan.plan.values.display import to_jsonable
from foreplan.runtime import report
from foreplan.runtime.run_builder import build_run
from foreplan.store import StoredRun
from foreplan.store.journal import run_depth
from foreplan.store.sqlite import back_up, existing_store

_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


def runs(
    store: StoreOptions,
    limit: Annotated[int, Option(min=1, metavar="N", help="Maximum number of runs to list.")] = 20,
    status: Annotated[
        RunStatus | None,
        Option("--status", metavar="STATUS", help=f"List only these runs: {', '.join(RunStatus)}."),
    ] = None,
    thread: Annotated[
        str | None, Option(metavar="NAME", help="List only the runs of this conversation.")
    ] = None,
    as_json: options.AsJson = False,
) -> None:
    """List stored runs, newest first.

    Examples:
        foreplan runs
        foreplan runs --status waiting
    """
    with command_output(as_json) as output:
        summaries, crashed = [], set()
        if store.exists:
            with store.journal() as journal:
                summaries = list_runs(journal, status, thread, limit)
                running = (run.id for run in summaries if run.status is RunStatus.RUNNING)
                crashed = {run_id for run_id in running if not journal.owner(run_id)}
        lines = formatting.run_list_lines(summaries, crashed)
        which = "such runs" if status or thread else "runs"
        text = "\n".join(lines) or f"There are no {which} in {store}."
        output.finish(ExitCode.SUCCESS, text, {"runs": list(map(asdict, summaries))})


def show(
    run_id: options.RunId,
    store: StoreOptions,
    drawing: options.Draw = None,
    html: Annotated[
        Path | None, Option(metavar="FILE", help="Save the run as a self-contained HTML page.")
    ] = None,
    prompts: Annotated[
        bool, Option("--prompts", help="Print each model call's prompt and reply instead.")
    ] = False,
    as_json: options.AsJson = False,
) -> None:
    """Show a run's plan, steps, output and open questions.

    The report also has each revision of the plan, and a timed log.

    Examples:
        foreplan show last
        foreplan show last --draw tree
        foreplan show last --html run.html
    """
    with command_output(as_json) as output:
        with store.journal() as journal:
            if html:
                from foreplan.viewer.page import render_snapshot

                write_text(html, render_snapshot(journal, run_id))
                output.finish(ExitCode.SUCCESS, f"Wrote {html}.", {"html": str(html)})
            run = build_run(StoredRun.load_current(journal, run_id))
            children = journal.descendants(run.id)
        if prompts:
            text = "\n".join(report.prompt_lines(run)) or f"Run {run.id} has not called a model."
            output.finish(ExitCode.SUCCESS, text, {"model_calls": report.calls_to_json(run)})
        # A child run's questions are decided in the root run.
        actions = () if run_depth(run.id) else formatting.next_action_lines(run, store)
        lines = [*formatting.report_lines(run, children), *actions]
        text = draw(run.graph, drawing) if drawing else "\n".join(lines)
        document = formatting.run_to_json(run) | {"children": list(map(asdict, children))}
        output.finish(ExitCode.SUCCESS, text, document)


def events(run_id: options.RunId, store: StoreOptions) -> None:
    """Print a run's events as they happen.

    Prints one JSON object a line, from the run's start until it stops, whichever process is running
    it. The plan and the answer come in pieces, as the model writes them.

    Examples:
        foreplan events last
    """
    with command_output(as_json=False) as output:
        agent = Agent(model=DEFAULT_MODEL, store=store.service or store.path)

        async def follow() -> None:
            async for event in agent.events(run_id):
                print(json.dumps(to_jsonable(vars(event))), file=output.stream, flush=True)

        asyncio.run(follow())


def backup(
    file: Annotated[Path, Argument(metavar="FILE", help="Path of the copy. It must not exist.")],
    store: options.StorePath = None,
    as_json: options.AsJson = False,
) -> None:
    """Make a consistent copy of the run store.

    This is safe while runs are in progress, unlike copying the file.

    Examples:
        foreplan backup runs-monday.db
    """
    with command_output(as_json) as output:
        count = back_up(existing_store(store), file)
        text = f"Copied {_format_run_count(count)} to {file}."
        output.finish(ExitCode.SUCCESS, text, {"backup": str(file), "runs": count})


def prune(
    older_than: Annotated[
        str,
        Option(metavar="AGE", help="Minimum time since the run ended, such as 30d, 12h or 0s."),
    ],
    dry_run: Annotated[
        bool, Option("--dry-run", help="List the runs without deleting them.")
    ] = False,
    store: options.StorePath = None,
    as_json: options.AsJson = False,
) -> None:
    """Delete old runs that have ended.

    Queued, running, waiting and interrupted runs are kept.

    Examples:
        foreplan prune --older-than 30d --dry-run
    """
    with command_output(as_json) as output:
        cutoff = time.time() - _parse_age(older_than)
        with StoreOptions(store).journal() as journal:
            pruned = journal.prune(cutoff, dry_run=dry_run)
        count = _format_run_count(len(pruned))
        text = "\n".join([*pruned, f"Would delete {count}."]) if dry_run else f"Deleted {count}."
        output.finish(ExitCode.SUCCESS, text, {"pruned": pruned, "dry_run": dry_run})


def _parse_age(text: str) -> float:
    """Convert an age such as `30d` to seconds."""
    if not (age := re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhdw])", text.strip())):
        raise InputError(f"`{text}` is not an age. Write a number and s, m, h, d or w, as in 30d.")
    return float(age[1]) * _UNIT_SECONDS[age[2]]


def _format_run_count(count: int) -> str:
    return f"{count:,} run{'s' * (count != 1)}"
