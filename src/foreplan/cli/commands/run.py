"""`foreplan run`, `plan`, `check` and `exec`: write, check and execute plans."""

import asyncio
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, NoReturn

from typer import Option

from foreplan import Agent, Limits
from foreplan._util.files import require_not_database
from foreplan.agents.library import SavedPlan
from foreplan.cli import options
from foreplan.cli.agent_factory import (
    create_agent,
    create_running_agent,
    create_temporal_client,
    resolve_plan,
)
from foreplan.cli.foreground import run_in_foreground
from foreplan.cli.formatting import dry_run_lines
from foreplan.cli.live_view import LiveView
from foreplan.cli.option_groups import (
    BudgetOptions,
    ConversationOptions,
    DryRunOptions,
    LimitOptions,
    ModelOptions,
    OutputOptions,
    PlannerOptions,
    PolicyOptions,
    StoreOptions,
    TaskOptions,
    ToolOptions,
)
from foreplan.cli.output import ExitCode, Output, command_output, eprint
from foreplan.cli.secret_inputs import read_inputs
from foreplan.errors import InputError
from foreplan.models.resolve import DEFAULT_MODEL
from foreplan.plan import Drawing, Plan, draw
from foreplan.plan.formats.outline import outline_of
from foreplan.planners.findings import FindingKind


def run(
    tools: ToolOptions,
    model: ModelOptions,
    policy: PolicyOptions,
    limits: LimitOptions,
    planner: PlannerOptions,
    conversation: ConversationOptions,
    dry_run: DryRunOptions,
    store: StoreOptions,
    goal: options.Goal = None,
    inputs: options.Inputs = None,
    secrets: options.Secrets = None,
    planning: Annotated[
        bool | None,
        Option(help="Plan first, or run a tool loop, whatever --agent or --planner says."),
    ] = None,
    record: options.RecordFile = None,
    as_json: options.AsJson = False,
) -> None:
    """Write a plan for a goal, check it, and run it.

    The model repairs the plan if a step fails. The run is stored, so `foreplan resume` can continue
    it after a crash. Its output goes to standard output, and progress to standard error.

    Examples:
        foreplan run "How warm is Oslo?" --tools tools.py
        foreplan run "Refund order A1" --tools tools.py --dry-run
        foreplan run "Refund order A1" --tools tools.py --model ollama:qwen3:4b
    """
    with command_output(as_json) as output:
        view, values = LiveView(), read_inputs(inputs, secrets)
        kwargs = policy.agent_kwargs()
        kwargs.update(limits=limits.to_limits(), watch=view.watch)
        store = _local(store, conversation) if dry_run.is_enabled else store
        agent = create_running_agent(tools, model, planner, store, record, **kwargs)
        request = conversation.run_kwargs(values)
        if dry_run.is_enabled:
            writing = agent.plan(goal, inputs=values, thread=conversation.thread)
            _dry_run(agent, asyncio.run(view.display_during(writing)), request, dry_run, output)
        work = agent.run(goal, planning_override=planning, **request)
        run_in_foreground(agent, work, view, output, store)


def plan(
    tools: ToolOptions,
    model: ModelOptions,
    task: TaskOptions,
    budget: BudgetOptions,
    planner: PlannerOptions,
    goal: options.Goal = None,
    file: Annotated[
        Path | None,
        Option(
            "--output",
            "-o",
            metavar="FILE",
            help="Save the plan to this file: as JSON if it ends in .json, else as a script.",
        ),
    ] = None,
    inputs: options.Inputs = None,
    secrets: options.Secrets = None,
    thread: options.Thread = None,
    drawing: options.Draw = None,
    store: options.StorePath = None,
    as_json: options.AsJson = False,
) -> None:
    """Write and check a plan for a goal, without running it.

    No tool is called. Run the plan later with `foreplan exec`.

    Examples:
        foreplan plan "How warm is Oslo?" --tools tools.py -o oslo.plan
    """
    with command_output(as_json) as output:
        if file:  # before any model call is paid for
            _validate_output_path(file, tools.agent)
        view, values = LiveView(), read_inputs(inputs, secrets, placeholders=True)
        kwargs = planner.agent_kwargs() | task.agent_kwargs()
        kwargs.update(limits=budget.to_limits(), watch=view.watch)
        agent = create_agent(tools, model, store=store, **kwargs)
        new_plan = asyncio.run(view.display_during(agent.plan(goal, inputs=values, thread=thread)))
        earlier = asyncio.run(agent.runner.read_thread(thread)).variables if thread else {}
        checked = agent.check(new_plan, inputs=earlier | values)
        # An agent file with lenient references accepts a plan that has diagnostics.
        for note in *checked.faults, *checked.notes:
            eprint(f"note: {note}")
        is_on_screen = sys.stderr.isatty() and output.stream.isatty()  # from the live view
        text = None if file or is_on_screen else str(new_plan)
        if file:
            new_plan.save(file)
            eprint(f"Saved to {file}. Run it with `foreplan exec` and the same tools and inputs.")
        if drawing or (outline_of(new_plan.steps) and not file):
            text = draw(new_plan.graph(agent.specs), drawing or Drawing.TREE)
        output.finish(ExitCode.SUCCESS, text, new_plan.to_dict())


def check(
    file: options.PlanFile,
    tools: ToolOptions,
    output_type: OutputOptions,
    inputs: options.Inputs = None,
    secrets: options.Secrets = None,
    max_steps: options.MaxSteps = None,
    library: options.LibraryFolder = None,
    drawing: options.Draw = None,
    store: options.StorePath = None,
    as_json: options.AsJson = False,
) -> None:
    """Check a plan against its tools, without running it.

    Prints every error in the plan, or if there is none, the order in which its steps would run.

    Examples:
        foreplan check oslo.plan --tools tools.py
    """
    with command_output(as_json) as output:
        source, tools = resolve_plan(file, tools, library, StoreOptions(store))
        kwargs = tools.agent_kwargs() | output_type.agent_kwargs()
        agent = Agent(tools.load(), DEFAULT_MODEL, limits=Limits(steps=max_steps), **kwargs)
        checked = agent.check(source, inputs=read_inputs(inputs, secrets, placeholders=True))
        graph = checked.passed().graph(agent.specs)
        for note in checked.notes:
            eprint(f"note: {note}")
        eprint(f"{file} passes the check.")
        document = {
            "faults": [],
            "notes": [asdict(note) for note in checked.notes],
            "batches": graph.batches(),
            "critical_path": graph.critical_path(),
        }
        output.finish(ExitCode.SUCCESS, draw(graph, drawing or Drawing.TREE), document)


def execute(
    file: options.PlanFile,
    tools: ToolOptions,
    model: ModelOptions,
    policy: PolicyOptions,
    limits: LimitOptions,
    conversation: ConversationOptions,
    dry_run: DryRunOptions,
    store: StoreOptions,
    inputs: options.Inputs = None,
    secrets: options.Secrets = None,
    executor: options.ExecutorModel = None,
    library: options.LibraryFolder = None,
    repair: Annotated[
        bool,
        Option("--repair", help="Let the model repair the plan if the check or a step fails."),
    ] = False,
    record: options.RecordFile = None,
    as_json: options.AsJson = False,
) -> None:
    """Check and run a plan file or a saved plan.

    The model does not change the plan unless you pass --repair.

    Examples:
        foreplan exec oslo.plan --tools tools.py
        foreplan exec trip --input city=Rome --input nights=2
    """
    with command_output(as_json) as output:
        view, values = LiveView(), read_inputs(inputs, secrets)
        store = _local(store, conversation) if dry_run.is_enabled else store
        source, tools = resolve_plan(file, tools, library, store)
        kwargs = policy.agent_kwargs()
        kwargs.update(limits=limits.to_limits(), watch=view.watch)
        if store.service:
            ignored = [tools, executor, record]
            agent = create_temporal_client(store.service, model, ignored=ignored, **kwargs)
        else:
            kwargs |= {"executor": executor}
            agent = create_agent(tools, model, store=store.path, record=record, **kwargs)
        request = conversation.run_kwargs(values)
        if dry_run.is_enabled:
            _dry_run(agent, source, request, dry_run, output)
        work = agent.execute(source, repair=repair, **request)
        run_in_foreground(agent, work, view, output, store)


def _validate_output_path(file: Path, agent_file: Path | None) -> None:
    if file.is_dir() or not file.parent.is_dir():
        raise InputError(f"cannot write {file}. Name a file in a folder that exists.")
    require_not_database(file)
    if agent_file and file.resolve() == agent_file.with_suffix(".json").resolve():
        raise InputError(f"{file} is the path of the agent's sidecar file. Choose another.")


def _local(store: StoreOptions, conversation: ConversationOptions) -> StoreOptions:
    """Return the store for a dry run, which is always made in this process."""
    if store.temporal and conversation.thread:
        raise InputError("a dry run is local, and cannot read a thread on Temporal. Leave one out.")
    return StoreOptions(store.path)


def _dry_run(
    agent: Agent,
    plan: Plan | SavedPlan | str,
    request: dict[str, Any],
    settings: DryRunOptions,
    output: Output,
) -> NoReturn:
    result = asyncio.run(agent.dry_run(plan, reads=settings.with_reads, **request))
    eprint("Dry run: no write was made. Lines marked ! would have side effects.")
    is_infeasible = any(finding.kind is FindingKind.INFEASIBLE for finding in result.findings)
    code = ExitCode.FAILED if is_infeasible else ExitCode.SUCCESS
    output.finish(code, "\n".join(dry_run_lines(result)), result.to_dict())
