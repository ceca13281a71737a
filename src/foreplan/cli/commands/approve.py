"""The commands that decide on a stored run's questions, or signal, resume, cancel or undo it."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from foreplan import Agent, Run, RunStatus
from foreplan._util.files import read_text
from foreplan.agents.approvals import Approvals
from foreplan.agents.control import resume_after_decision, resume_after_signal
from foreplan.cli import options
from foreplan.cli.agent_factory import restore_agent
from foreplan.cli.batch_table import batch_lines, count_calls
from foreplan.cli.foreground import print_handoff_notice, run_in_foreground
from foreplan.cli.formatting import status_lines
from foreplan.cli.interactive import confirm, is_interactive
from foreplan.cli.live_view import LiveView
from foreplan.cli.option_groups import LimitOptions, ModelOptions, StoreOptions, ToolOptions
from foreplan.cli.output import ExitCode, command_output, eprint
from foreplan.cli.secret_inputs import read_missing_secrets
from foreplan.engine import Approval, Settlement
from foreplan.errors import InputError, MissingSecretError
from foreplan.models.resolve import DEFAULT_MODEL
from foreplan.plan.schemas.types import fields
from foreplan.plan.schemas.validation import parse_user_input
from foreplan.plan.spec import Schema
from foreplan.runtime.run import internals
from foreplan.runtime.signals import ORIGIN_KEY
from foreplan.store.journal import undo_id
from foreplan.store.schedule import has_worker

_NO_TOOLS = "was started by a Python program. Resume it there, or name its tools with --tools."

Step = Annotated[
    str, Argument(metavar="STEP", help="The id of the waiting step, or `plan` for a plan review.")
]


@dataclass(frozen=True)
class SenderOptions:
    """The options of every command that records something for a run, and resumes it."""

    tools: ToolOptions
    model: ModelOptions
    store: StoreOptions
    by: Annotated[
        str | None,
        Option(metavar="NAME", help="Who is sending this. Default: your login name."),
    ] = None
    as_json: options.AsJson = False


@dataclass(frozen=True)
class DecisionOptions(SenderOptions):
    """The options of every command that records a decision."""

    question: Annotated[
        int | None,
        Option(
            metavar="N",
            help="Fail if the step's question is no longer the one shown with this number.",
        ),
    ] = None


def approve(
    run_id: options.RunId,
    common: DecisionOptions,
    steps: Annotated[
        list[str] | None,
        Argument(metavar="STEP", help="The waiting steps, or `plan` for a plan review."),
    ] = None,
    is_all: Annotated[
        bool, Option("--all", help="Approve every waiting call, after showing them and asking.")
    ] = False,
    excepted: Annotated[
        list[str] | None,
        Option("--except", metavar="STEP", help="With --all: skip this call. Repeatable."),
    ] = None,
    batch: Annotated[
        int | None,
        Option(
            metavar="N",
            help="With --all: do not ask, if the calls are still those shown as batch N.",
        ),
    ] = None,
    edits: Annotated[
        list[str] | None,
        Option("--set", metavar="NAME=VALUE", help="Change an argument of the call. Repeatable."),
    ] = None,
    plan: Annotated[
        Path | None, Option(metavar="FILE", help="Run this plan in place of the one under review.")
    ] = None,
    choose: Annotated[
        int | None, Option(metavar="N", help="Run plan N of the alternatives under review.")
    ] = None,
) -> None:
    """Approve waiting calls or a plan, and resume the run.

    `foreplan show RUN` lists the steps that wait. The run keeps its own tools and model, unless you
    pass others.

    Examples:
        foreplan approve last --all
        foreplan approve last --all --except "refund[1]"
        foreplan approve last refund --set amount=20
    """
    file = plan and plan.absolute()  # restoring the agent changes the working folder

    def record(approvals: Approvals, run: Run) -> None:
        if not is_all and (excepted or batch is not None):
            raise InputError("--except and --batch need --all. Add that, or leave them out.")
        if is_all == bool(steps):
            raise InputError("either name the steps to approve, or pass --all.")
        if len(steps or ()) != 1 and (edits or {file, choose, common.question} != {None}):
            raise InputError("--set, --plan, --choose and --question are for a single step.")
        if not steps:
            _approve_batch(approvals, run, batch, excepted or [], common)
        elif len(steps) > 1:
            approvals.approve(run.id, steps, by=common.by)
        else:
            types, pairs = fields(_schema(run, steps[0])), options.parse_pairs("--set", edits)
            approvals.approve(
                run.id,
                steps[0],
                args={k: parse_user_input(text, types.get(k, {})) for k, text in pairs.items()},
                plan=read_text(file) if file else None,
                choose=choose,
                question=common.question,
                by=common.by,
            )

    _decide_and_resume(run_id, common, record)


def _approve_batch(
    approvals: Approvals, run: Run, number: int | None, excepted: list[str], common: DecisionOptions
) -> None:
    """Approve the batch that the person has seen: here, or under its number."""
    latest = f" The last decision is that {run.decisions[-1]}." if run.decisions else ""
    if not (batch := run.batch):
        raise InputError(f"no call of run {run.id} waits for approval.{latest}")
    if number not in (None, batch.number):
        raise InputError(
            f"the waiting calls are not those of batch {number}, so nothing is approved.{latest} "
            f"Read them again, with `foreplan show {run.id}`."
        )
    approved, skipped = batch.split(excepted)
    if number is None:
        eprint("\n".join([*batch_lines(batch), ""]))
        if common.as_json or not is_interactive():
            raise InputError(f"nothing is approved yet. If you agree, add --batch {batch.number}.")
        others = f", and skip {', '.join(excepted)}" * bool(excepted)
        if not confirm(f"Approve {count_calls(len(approved))}{others}?"):
            raise InputError("nothing is approved, and the calls still wait.")
    approvals.decide(run.id, approve=approved, skip=skipped, by=common.by)


def skip(
    run_id: options.RunId,
    steps: Annotated[list[str], Argument(metavar="STEP", help="The waiting steps.")],
    common: DecisionOptions,
    reason: Annotated[
        str | None, Option(metavar="TEXT", help="The reason, which is stored with the run.")
    ] = None,
) -> None:
    """Leave out calls that wait for approval, and resume the run.

    The plan gets None in place of a result, and the steps that need the result are skipped too. The
    run keeps its own tools and model, unless you pass others.

    Examples:
        foreplan skip last "refund[1]" --reason "Already refunded"
    """

    def record(approvals: Approvals, run: Run) -> None:
        approvals.skip(run.id, steps, reason, question=common.question, by=common.by)

    _decide_and_resume(run_id, common, record)


def reject(
    run_id: options.RunId,
    step: Step,
    common: DecisionOptions,
    reason: Annotated[
        str | None, Option(metavar="TEXT", help="The reason, which is passed to the model.")
    ] = None,
) -> None:
    """Reject a call, question or plan, and resume the run.

    The model is given your reason, and may revise the plan. To leave out a call and go on, use
    `foreplan skip`. The run keeps its own tools and model, unless you pass others.

    Examples:
        foreplan reject last refund --reason "Offer a voucher instead"
    """

    def record(approvals: Approvals, run: Run) -> None:
        approvals.reject(run.id, step, reason, question=common.question, by=common.by)

    _decide_and_resume(run_id, common, record)


def answer(
    run_id: options.RunId,
    step: Step,
    value: Annotated[str, Argument(metavar="VALUE", help="The answer, as plain text or JSON.")],
    common: DecisionOptions,
) -> None:
    """Answer a run's question, and resume the run.

    If the run asks for help with a failure, the answer is passed to the model as guidance. The run
    keeps its own tools and model, unless you pass others.

    Examples:
        foreplan answer last city Oslo
    """

    def record(approvals: Approvals, run: Run) -> None:
        parsed = parse_user_input(value, _schema(run, step))
        approvals.answer(run.id, step, parsed, question=common.question, by=common.by)

    _decide_and_resume(run_id, common, record)


def settle(
    run_id: options.RunId,
    step: Step,
    outcome: Annotated[
        Settlement,
        Argument(
            metavar="OUTCOME",
            help="happened: the write took effect. again: it did not, so run it again. "
            "skip: continue without it.",
        ),
    ],
    common: DecisionOptions,
    result: Annotated[
        str | None, Option(metavar="VALUE", help="With `happened`: what the call returned.")
    ] = None,
) -> None:
    """Say whether an interrupted write took effect.

    After a crash, a time-out or a transport error, the outcome of a write is unknown. Find out
    whether it took effect, and record that with this command. The run then resumes. It keeps its
    own tools and model, unless you pass others.

    Examples:
        foreplan settle last refund happened --result R-1042
        foreplan settle last refund again
    """

    def record(approvals: Approvals, run: Run) -> None:
        value = None if result is None else parse_user_input(result, _schema(run, step))
        approvals.settle(run.id, step, outcome, value, question=common.question, by=common.by)

    _decide_and_resume(run_id, common, record)


def signal(
    run_id: options.RunId,
    name: Annotated[str, Argument(metavar="NAME", help="The name that the plan waits for.")],
    common: SenderOptions,
    value: Annotated[
        str | None, Argument(metavar="VALUE", help="What `wait_for` returns, as text or JSON.")
    ] = None,
    untrusted: Annotated[
        bool, Option("--untrusted", help="Have writes that depend on the value wait for approval.")
    ] = False,
    key: Annotated[
        str | None,
        Option(
            metavar="TEXT", help="Ignore the signal if one with this key has already been sent."
        ),
    ] = None,
) -> None:
    """Send a run a signal that its plan waits for.

    A plan waits for a signal with `wait_for(NAME)`. If it is waiting, the run resumes. Otherwise
    the signal is kept until it waits. The run keeps its own tools and model, unless you pass
    others.

    Examples:
        foreplan signal last delivered '{"at": "noon"}'
    """

    def record(approvals: Approvals, run: Run) -> None:
        schemas = internals(run).origin.get(ORIGIN_KEY, {}) | {
            wait.signal: wait.schema for wait in run.waits if wait.schema
        }
        parsed = None if value is None else parse_user_input(value, schemas.get(name, {}))
        approvals.signal(run.id, name, parsed, untrusted=untrusted, key=key, by=common.by)

    _decide_and_resume(run_id, common, record, signal=name)


def resume(
    run_id: options.RunId,
    tools: ToolOptions,
    model: ModelOptions,
    limits: LimitOptions,
    store: StoreOptions,
    guidance: Annotated[
        str | None,
        Option(
            metavar="TEXT", help="Advice for the model, if the run asks for help with a failure."
        ),
    ] = None,
    retry: Annotated[bool, Option("--retry", help="Run the failed steps again.")] = False,
    approve: options.Approve = Approval.AUTO,
    review: options.Review = False,
    as_json: options.AsJson = False,
) -> None:
    """Resume a run after a crash, Ctrl-C or a limit.

    Completed steps are not repeated. The run keeps its own tools, model and limits, unless you pass
    others.

    Examples:
        foreplan resume last
        foreplan resume last --max-steps 100
        foreplan resume last --retry
    """
    with command_output(as_json) as output:
        view, new_limits = LiveView(), limits.to_limits()
        restored = restore_agent(
            run_id, store, tools, model, approve=approve, review=review, watch=view.watch
        )
        agent, run_id = restored.agent, restored.run_id
        before = agent.load(run_id)
        if not restored.has_tools and (retry or not before.is_over):
            raise InputError(f"run {run_id} {_NO_TOOLS}")
        view.skip_history(before)
        resume_run = partial(agent.resume, run_id, limits=new_limits, retry=retry)
        try:
            run_in_foreground(agent, resume_run(guidance=guidance), view, output, store)
        except MissingSecretError as error:  # any guidance is already recorded
            secrets = read_missing_secrets(error, store)
        run_in_foreground(agent, resume_run(inputs=secrets), view, output, store)


def cancel(run_id: options.RunId, store: StoreOptions, as_json: options.AsJson = False) -> None:
    """Cancel a run permanently.

    This also stops a run that is in progress in another process. It does not reverse the writes
    that the run has made: `foreplan undo` does.

    Examples:
        foreplan cancel last
    """
    with command_output(as_json) as output:
        agent = Agent(model=DEFAULT_MODEL, store=store.service or store.path)
        run = asyncio.run(agent.cancel(run_id))
        if run.is_over and run.status is not RunStatus.CANCELLED:
            raise InputError(f"run {run.id} has already {run.status}. There is nothing to cancel.")
        if not run.is_over:
            eprint("The process that owns the run was asked to stop, but has not stopped yet.")
        output.finish(ExitCode.SUCCESS, "\n".join(status_lines(run)), run.to_dict())


def undo(
    run_id: options.RunId,
    tools: ToolOptions,
    model: ModelOptions,
    store: StoreOptions,
    as_json: options.AsJson = False,
) -> None:
    """Undo a run's writes, the latest first.

    For each write, this calls the function that its tool declares with `undo=`. It lists the writes
    that have none. The run can then no longer be resumed or retried. The undo is a run of its own,
    and repeating this command only resumes it.

    Examples:
        foreplan undo last
    """
    with command_output(as_json) as output:
        view = LiveView()
        restored = restore_agent(run_id, store, tools, model, watch=view.watch)
        agent, run_id = restored.agent, restored.run_id
        if not restored.has_tools:
            raise InputError(f"run {run_id} {_NO_TOOLS.replace('Resume', 'Undo')}")
        try:
            run_in_foreground(agent, agent.undo(run_id), view, output, store)
        except MissingSecretError as error:
            secrets = read_missing_secrets(error, store)
        run_in_foreground(agent, agent.resume(undo_id(run_id), inputs=secrets), view, output, store)


def _schema(run: Run, step: str) -> Schema:
    return next((question.schema for question in run.questions if question.step == step), {})


def _decide_and_resume(
    run_id: str,
    common: SenderOptions,
    record: Callable[[Approvals, Run], None],
    signal: str | None = None,
) -> None:
    """Have `record` decide on the run as it is now, and resume it if its tools are available."""
    with command_output(common.as_json) as output:
        view, store = LiveView(), common.store
        restored = restore_agent(run_id, store, common.tools, common.model, watch=view.watch)
        agent, run_id = restored.agent, restored.run_id
        before = agent.load(run_id)
        record(agent.desk, before)
        if not restored.has_tools:
            name = internals(before).origin.get("name")
            with agent.runner.journal() as journal:
                is_taken = journal.owner(run_id) or has_worker(journal.store, name)
            what_next = "will be continued by its owner or a worker." if is_taken else _NO_TOOLS
            eprint(f"The {'signal' if signal else 'decision'} is recorded. The run {what_next}")
            code = ExitCode.SUCCESS if is_taken else ExitCode.WAITING
            output.finish(code, None, agent.load(run_id).to_dict())
        view.skip_history(before)
        resume_run = partial(resume_after_decision, agent, run_id, print_handoff_notice)
        if signal:
            after = agent.load(run_id)
            resume_run = partial(resume_after_signal, agent, after, signal, print_handoff_notice)
        try:
            run_in_foreground(agent, resume_run(), view, output, store)
        except MissingSecretError as error:
            secrets = read_missing_secrets(error, store)
        run_in_foreground(agent, resume_run(inputs=secrets), view, output, store)
