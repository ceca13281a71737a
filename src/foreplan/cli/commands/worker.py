"""`foreplan start`, `wait` and `worker`: runs in the background."""

import asyncio
import logging
import signal
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager, suppress
from typing import Annotated, Any, TypeVar

from typer import Option

from foreplan import Agent, Run
from foreplan.agents.background import GRACE_SECONDS, driven_by_wait, stop_all
from foreplan.cli import formatting, options
from foreplan.cli.agent_factory import (
    create_agent,
    create_running_agent,
    resolve_plan,
    restore_agent,
)
from foreplan.cli.foreground import report_run
from foreplan.cli.live_view import LiveView
from foreplan.cli.option_groups import (
    ConversationOptions,
    LimitOptions,
    ModelOptions,
    PlannerOptions,
    PolicyOptions,
    StoreOptions,
    ToolOptions,
)
from foreplan.cli.output import ExitCode, command_output, eprint
from foreplan.plan.values.secrets import has_secrets
from foreplan.store.schedule import IN_PROGRESS

Result = TypeVar("Result")


def start(
    tools: ToolOptions,
    model: ModelOptions,
    policy: PolicyOptions,
    limits: LimitOptions,
    planner: PlannerOptions,
    conversation: ConversationOptions,
    store: StoreOptions,
    goal: options.Goal = None,
    plan: Annotated[
        str | None, Option(metavar="FILE", help="Run this plan file or saved plan, with no goal.")
    ] = None,
    key: Annotated[
        str | None,
        Option(
            "--key",
            metavar="KEY",
            help="If this key has already started a run, print its id and start no other.",
        ),
    ] = None,
    inputs: options.Inputs = None,
    as_json: options.AsJson = False,
) -> None:
    """Queue a run for a worker, and print its id.

    This only stores the run. `foreplan worker` or `foreplan wait` executes it.

    Examples:
        foreplan start "Refund order A1" --tools tools.py --key request-19
    """
    with command_output(as_json) as output:
        source, tools = resolve_plan(plan, tools, planner.library, store) if plan else (None, tools)
        kwargs = policy.agent_kwargs()
        kwargs.update(limits=limits.to_limits())
        agent = create_running_agent(tools, model, planner, store, **kwargs)
        request = conversation.run_kwargs(options.parse_inputs(inputs))
        run = agent.load(asyncio.run(agent.start(goal, plan=source, key=key, **request)))
        if has_secrets(run.inputs) and not run.is_over:
            eprint("note: its secret inputs are not stored, so only `foreplan resume` can run it.")
        output.finish(ExitCode.SUCCESS, run.id, {"id": run.id, "status": run.status})


def wait(
    run_id: options.RunId,
    tools: ToolOptions,
    model: ModelOptions,
    store: StoreOptions,
    timeout: Annotated[
        float | None, Option(metavar="SECONDS", help="Stop waiting after this time, and exit 3.")
    ] = None,
    as_json: options.AsJson = False,
) -> None:
    """Wait until a run ends or pauses, and print its result.

    If no worker serves the run's agent, this command executes the run. Ctrl-C does not cancel it.
    The run keeps its own tools and model, unless you pass others.

    Examples:
        foreplan wait last --timeout 60
    """
    with command_output(as_json) as output:
        view = LiveView()
        restored = restore_agent(run_id, store, tools, model, watch=view.watch)
        agent, run_id = restored.agent, restored.run_id
        view.skip_history(agent.load(run_id))
        run = _until_stopped(view.display_during(_wait(agent, run_id, timeout)))
        if (run := run or agent.load(run_id)).status in IN_PROGRESS:
            eprint("\n".join(formatting.background_run_lines(run_id, store)))
            output.finish(ExitCode.WAITING, None, run.to_dict())
        report_run(run, output, store)


def worker(
    tools: ToolOptions,
    model: ModelOptions,
    planner: PlannerOptions,
    policy: PolicyOptions,
    limits: LimitOptions,
    store: StoreOptions,
    max_runs: Annotated[
        int | None, Option(metavar="N", help="Maximum number of runs at once. Default: 32.")
    ] = None,
    grace: Annotated[
        float,
        Option(min=0, metavar="SECONDS", help="Time for calls in progress to finish after Ctrl-C."),
    ] = GRACE_SECONDS,
) -> None:
    """Execute an agent's queued and interrupted runs.

    The worker takes the runs that `foreplan start` has queued, those whose timer, signal or
    decision has arrived, and those whose process has died. It uses the tools, model and planner
    that you name here. With --temporal, it serves a task queue in place of the run store.

    Examples:
        foreplan worker --tools tools.py
        foreplan worker --tools tools.py --temporal localhost:7233
    """
    with command_output(as_json=False) as output, _printing_worker_log():
        kwargs = policy.agent_kwargs() | planner.agent_kwargs() | {"limits": limits.to_limits()}
        agent = create_agent(tools, model, store=store.service or store.path, **kwargs)
        if not (store.service or store.path):
            eprint("note: this worker serves the run store. For Temporal, add --temporal ADDRESS.")
        _until_stopped(_serve(agent, max_runs, grace))
        output.finish(ExitCode.SUCCESS, None, {})


async def _wait(agent: Agent, run_id: str, seconds: float | None) -> Run:
    try:
        return await agent.wait(run_id, timeout=seconds)
    finally:
        await stop_all(driven_by_wait(agent.runner), GRACE_SECONDS)


async def _serve(agent: Agent, max_runs: int | None, grace: float) -> None:
    async with agent.worker(max_runs=max_runs, grace=grace):
        names = ", ".join(spec.name for spec in agent.specs) or "no tools"
        eprint(f"Serving {agent.runner.store} as `{agent.name}`: {names}. Press Ctrl-C to stop.")
        try:
            await asyncio.Event().wait()
        finally:
            eprint(f"Stopping. Calls in progress have {grace:g} seconds to finish.")


def _until_stopped(work: Coroutine[Any, Any, Result]) -> Result | None:
    """Run `work`, and return `None` if Ctrl-C or SIGTERM cancels it. It may clean up first."""

    async def main() -> Result:
        # A shell's background job ignores Ctrl-C, so asyncio has no handler to pass SIGTERM to.
        loop, task = asyncio.get_running_loop(), asyncio.create_task(work)
        signal.signal(signal.SIGTERM, lambda *_: loop.call_soon_threadsafe(task.cancel))
        return await task

    handler = signal.getsignal(signal.SIGTERM)
    try:
        with suppress(KeyboardInterrupt, asyncio.CancelledError):
            return asyncio.run(main())
        return None
    finally:
        signal.signal(signal.SIGTERM, handler)


@contextmanager
def _printing_worker_log() -> Iterator[None]:
    """Print how each run has stopped. `command_output` prints the warnings."""

    def print_info(record: logging.LogRecord) -> bool:
        if record.levelno == logging.INFO:
            eprint(record.getMessage())
        return record.levelno > logging.INFO

    logger = logging.getLogger("foreplan.worker")
    logger.setLevel(logging.INFO)
    logger.addFilter(print_info)
    try:
        yield
    finally:
        logger.removeFilter(print_info)
        logger.setLevel(logging.NOTSET)
