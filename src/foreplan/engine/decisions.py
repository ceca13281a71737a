"""How a person's decision changes the state."""

from foreplan.engine import approvals, events, holds, lifecycle, recovery, revisions, signals, waits
from foreplan.engine.questions import AGENT, PLAN, Decided, Verdict
from foreplan.engine.state import RunState
from foreplan.engine.status import QuestionKind, RunStatus, Settlement
from foreplan.engine.tasks import OUTPUT, PendingQuestion, Task
from foreplan.engine.undo import doubt_of
from foreplan.plan.values.display import as_text

_VERDICTS: dict[type[events.Reply], Verdict] = {
    events.Approved: "approved",
    events.PlanApproved: "approved",
    events.Skipped: "skipped",
    events.Rejected: "rejected",
    events.Answered: "answered",
    events.Settled: "settled",
}


def apply_decision(state: RunState, decision: events.Decision) -> None:
    """Close a question, and act on its answer. A decision on a closed question changes nothing.

    An offer may be withdrawn by what an earlier decision of the same batch causes. The decision on
    it is then kept for the call, which may yet be made.
    """
    if isinstance(decision, events.CancelRequested):
        state.forced_end = RunStatus.CANCELLED, "the run was cancelled"
        return
    if isinstance(decision, events.Signalled):
        signals.keep(state, decision)
        waits.deliver(state)
        return
    if isinstance(decision, events.WaitOutcome):
        waits.end(state, decision)
        return
    pending = state.questions.pop(decision.question, None)
    pending = pending or approvals.withdrawn_offer(state, decision.question)
    if not (pending and isinstance(decision, events.Reply)):
        return
    state.decided[decision.question] = describe_decision(state, pending, decision)
    approvals.record_decision(state, pending)
    if isinstance(decision, events.Rejected) and _is_risk_of_this_run(pending):
        reason = "its approval expired" if decision.is_expiry else decision.reason
        holds.record_rejection(state, pending.task, reason)

    if pending.question and pending.task:  # a sub-agent or a callback asked
        lifecycle.relay_decision(state, pending, pending.task, decision)
    elif pending.question:  # the steering model asked
        _tell_model(state, decision)
    elif pending.task:
        _decide_on_task(state, pending.kind, pending.task, decision)
    else:
        _decide_on_run(state, pending.kind, decision)


def address_of(state: RunState, pending: PendingQuestion) -> str:
    """Return the step name, or the path into a sub-agent, by which a person names a question."""
    task = pending.task
    if relayed := pending.question:
        return "/".join(filter(None, [task.id if task else None, relayed.step])) or AGENT
    if pending.kind is QuestionKind.ESCALATION:
        task = state.repair.targets[0]
    return task.id if task and task.id != OUTPUT else PLAN


def describe_decision(state: RunState, pending: PendingQuestion, reply: events.Reply) -> Decided:
    """Return the record of a reply to an open question."""
    tool, args = approvals.shown_call(pending)
    edited: tuple[str, ...] = ()
    if isinstance(reply, events.Approved):
        edited, args = tuple(approvals.edits_to(args or {}, reply.args)), reply.args
    reason = reply.reason if isinstance(reply, events.Rejected | events.Skipped) else None
    return Decided(
        number=reply.question,
        kind=pending.kind,
        step=address_of(state, pending),
        verdict=_VERDICTS[type(reply)],
        by=reply.by,
        at=reply.at,
        tool=tool,
        args=args,
        edited=edited,
        reason=reason,
        is_expiry=isinstance(reply, events.Rejected) and reply.is_expiry,
    )


def _is_risk_of_this_run(pending: PendingQuestion) -> bool:
    """A child run reports the rejections of its own questions."""
    return pending.kind in (QuestionKind.APPROVAL, QuestionKind.INPUT) and not pending.child_number


def _tell_model(state: RunState, decision: events.Decision) -> None:
    if isinstance(decision, events.Answered):
        state.conversation.news.append(f"The answer: {as_text(decision.result)}")
    elif isinstance(decision, events.Rejected):
        state.conversation.news.append(decision.describe("The user will not answer"))


def _decide_on_task(
    state: RunState, kind: QuestionKind, task: Task, decision: events.Decision
) -> None:
    match kind, decision:
        case _, (events.Rejected() | events.Skipped()) as refusal if task.is_offer:
            task.approval.refusal, task.question = refusal, None
        case _, (events.Rejected() | events.Skipped()) as refusal:
            lifecycle.refuse(state, task, refusal)
        case QuestionKind.APPROVAL, events.Approved(_, args):
            approvals.approve(state, task, args)
            lifecycle.enqueue_if_approved(state, task)
        case QuestionKind.INPUT, events.Answered(_, answer):
            lifecycle.complete(state, task, answer)
        case QuestionKind.UNKNOWN, events.Settled(_, Settlement.HAPPENED, result):
            lifecycle.complete(state, task, result)
        case QuestionKind.UNKNOWN, events.Settled(_, Settlement.SKIP):
            lifecycle.waive(state, task)
            holds.clear_risks(state, task)
        case QuestionKind.UNKNOWN, events.Settled() if state.undo and doubt_of(state, task):
            state.undo.not_made.add(task.id)  # "again": it did not happen, and is no longer wanted
            lifecycle.waive(state, task)
        case QuestionKind.UNKNOWN, events.Settled(_, Settlement.AGAIN):
            lifecycle.release(state, task)
            task.failures, task.error = 0, None
            # What a sub-agent has already done stays done.
            task.in_doubt = state.tools[str(task.tool)].is_delegate
            lifecycle.enqueue(state, task)


def _decide_on_run(state: RunState, kind: QuestionKind, decision: events.Decision) -> None:
    match kind, decision:
        case QuestionKind.REVIEW, events.PlanApproved(_, plan, tools):
            revisions.register_tools(state, tools)
            revisions.activate(state, plan, is_reviewed=True)
        case QuestionKind.REVIEW, events.Rejected() as rejection:
            _reject_proposal(state, rejection)
        case QuestionKind.ESCALATION, events.Answered(_, guidance):
            recovery.guide(state, guidance)
        case QuestionKind.ESCALATION, events.Rejected() as rejection:
            state.repair.exhausted = rejection.describe("the user gave up")


def _reject_proposal(state: RunState, rejection: events.Rejected) -> None:
    """Cancel the run, unless a steering model has an earlier plan to continue with."""
    if state.settings.turns and state.plan:
        state.proposal = None
        news = rejection.describe("The user refused that, so none of it has run")
        state.conversation.news.append(news)
        state.queue.resume_writes()
    else:
        state.forced_end = RunStatus.CANCELLED, rejection.describe("the plan was refused")
