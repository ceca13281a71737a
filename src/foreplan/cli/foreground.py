"""Running in the foreground: show a run's progress, ask its questions, and report how it ended."""

import asyncio
from collections.abc import Coroutine
from contextvars import copy_context
from functools import partial
from typing import Any, NoReturn

from foreplan import Agent, Run, RunStatus
from foreplan._util.concurrency import run_in_thread
from foreplan.agents.control import resume_after_decision
from foreplan.cli import formatting
from foreplan.cli.interactive import (
    BatchPrompt,
    QuestionPrompt,
    is_interactive,
    weak_model_preamble,
)
from foreplan.cli.live_view import LiveView
from foreplan.cli.option_groups import StoreOptions
from foreplan.cli.output import ExitCode, Output, eprint
from foreplan.models.recording import ReplayModel
from foreplan.runtime.batches import batch_of
from foreplan.runtime.driver import ON_RUN
from foreplan.runtime.run import internals

_POLL_SECONDS = 0.1
_EXIT_CODES = {
    RunStatus.COMPLETED: ExitCode.SUCCESS,
    RunStatus.RUNNING: ExitCode.SUCCESS,  # a decision was handed to the process that owns the run
    RunStatus.QUEUED: ExitCode.SUCCESS,
    RunStatus.WAITING: ExitCode.WAITING,
}

RunCoroutine = Coroutine[Any, Any, Run]


def run_in_foreground(
    agent: Agent, work: RunCoroutine, view: LiveView, output: Output, store: StoreOptions
) -> NoReturn:
    """Drive a run until it stops, print its result, and exit.

    Args:
        agent: The agent that `work` belongs to.
        work: A call that starts or resumes the run, such as `agent.run(goal)`.
        view: The display that the agent reports its progress to.
        output: Where the result goes.
        store: Where the run is stored, for the commands that are suggested.
    """
    if is_interactive() and not output.as_json:
        work = run_with_prompts(agent, work, view)
    run_ids: list[str] = []
    context = copy_context()
    context.run(ON_RUN.set, run_ids.append)
    try:
        run = context.run(asyncio.run, view.display_during(work))
    except KeyboardInterrupt:
        if store.service and run_ids:
            eprint("\n".join(formatting.detached_run_lines(run_ids[0], store)))
            output.finish(ExitCode.FAILED, None, {"id": run_ids[0], "error": "left to its workers"})
        if (interrupted := view.run) is None:
            raise
        run = interrupted
    # A request that is not in the recording fails the command, even if the plan caught the error.
    if isinstance(agent.model, ReplayModel) and agent.model.misses:
        eprint(f"error: {agent.model.misses[0]}")
        output.finish(ExitCode.FAILED, None, run.to_dict() | {"error": agent.model.misses[0]})
    report_run(run, output, store)


def print_handoff_notice() -> None:
    """Say that a decision was left for the process that owns the run."""
    eprint("The decision is recorded. The process that owns the run will continue it.")


def report_run(run: Run, output: Output, store: StoreOptions) -> NoReturn:
    """Print a run's result and what can be done next, and exit with the code for its status."""
    for line in (
        *formatting.subtask_lines(run),
        *formatting.evidence_lines(run),
        *formatting.status_lines(run),
        *formatting.next_action_lines(run, store),
    ):
        eprint(line)
    text = None if run.output is None else formatting.format_value(run.output)
    output.finish(exit_code(run), text, formatting.run_to_json(run))


def exit_code(run: Run) -> ExitCode:
    """Return the exit code for a run that has stopped."""
    if formatting.failed_in_planning(run):
        return ExitCode.BAD_INPUT
    return _EXIT_CODES.get(run.status, ExitCode.FAILED)


async def run_with_prompts(agent: Agent, work: RunCoroutine, view: LiveView) -> Run:
    """Await the run, and ask each question once as it opens, while other branches keep running."""
    task = asyncio.create_task(work)
    asked: set[int | None] = {None}  # a question without a number cannot be decided at a prompt
    last_preamble: str | None = None
    try:
        while True:
            await asyncio.wait([task], timeout=_POLL_SECONDS)
            run = task.result() if task.done() else view.last_drawn
            new = [q for q in run.questions if q.number not in asked] if run else []
            if run and new and (task.done() or not internals(run).is_batch_growing):
                preamble = weak_model_preamble(new[0], run)
                shown = preamble if preamble != last_preamble else None
                prompt: BatchPrompt | QuestionPrompt
                batch = batch_of(run.id, new)
                if batch and len(batch.rows) > 1 and new[0] in batch.rows:
                    prompt, new = BatchPrompt(agent.desk, batch, shown), batch.rows
                else:
                    new, can_undo = new[:1], internals(run).can_undo
                    prompt = QuestionPrompt(agent.desk, run.id, new[0], shown, can_undo)
                # While the run is stopping, the view can be ahead of the store.
                if not task.done() and not await run_in_thread(prompt.is_open, "ask"):
                    continue
                last_preamble = preamble or last_preamble
                with view.paused():
                    is_decided = await run_in_thread(prompt.ask, "ask")
                    after = await run_in_thread(partial(agent.load, run.id), "ask")
                # An offer that was withdrawn meanwhile may return under the same number.
                known = {q.number for q in after.questions} | {d.number for d in after.decisions}
                asked |= {question.number for question in new} & known
                if isinstance(prompt, QuestionPrompt) and prompt.wants_undo:
                    await task  # interrupting its other branches would leave writes `unknown`
                    task, asked = asyncio.create_task(agent.undo(run.id)), {None}
                    view.last_drawn = None
                elif is_decided and task.done() and not task.result().is_over:
                    resuming = resume_after_decision(agent, run.id, print_handoff_notice)
                    task = asyncio.create_task(resuming)
            elif task.done():
                return task.result()
    finally:
        task.cancel()
        await asyncio.wait([task])
