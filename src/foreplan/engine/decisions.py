"""What follows from a person's decision."""

from foreplan.engine import approvals, events, holds, planning, relays
from foreplan.engine.progress import complete, finish, queue, queue_if_approved, release, waive
from foreplan.engine.state import Ask, RunState
from foreplan.engine.status import Cause, QuestionKind, RunStatus, Settlement, StepStatus
from foreplan.engine.tasks import release_changes
from foreplan.plan.values import as_text


def decide(state: RunState, decision: events.Decision) -> None:
    """A decision whose question is no longer open changes nothing."""
    asked = state.questions.pop(decision.question, None)
    if asked:
        approvals.note_decision(state, asked)
    if asked and isinstance(decision, events.Rejected) and _is_own_step_or_question(asked):
        holds.note_rejection(state, asked.task, decision.reason)
    if isinstance(decision, events.CancelRequested):
        state.ending = RunStatus.CANCELLED, "the run was cancelled"
    elif asked and not asked.question:
        _decide_own(state, asked, decision)
    elif asked and asked.task:
        relays.respond(state, asked, asked.task, decision)
    elif asked and isinstance(decision, events.Answered):
        state.talk.news.append(f"The answer: {as_text(decision.result)}")
    elif asked and isinstance(decision, events.Rejected):
        state.talk.news.append(decision.after("The user will not answer"))


def _is_own_step_or_question(asked: Ask) -> bool:
    """A sub-run reports the rejections of its own questions."""
    return asked.kind in (QuestionKind.APPROVAL, QuestionKind.INPUT) and not asked.number_below


def _decide_own(state: RunState, asked: Ask, decision: events.Decision) -> None:
    """For a question that the engine has raised, and not an agent."""
    match decision, asked:
        case events.Approved(_, args), Ask(QuestionKind.APPROVAL, task) if task:
            approvals.approve(state, task, args)
            queue_if_approved(state, task)
        case events.PlanApproved(_, plan, tools), Ask(QuestionKind.REVIEW):
            planning.learn_tools(state, tools)
            planning.enact(state, plan, is_reviewed=True)
        case events.Rejected() as refusal, Ask(QuestionKind.REVIEW) if state.turns and state.plan:
            state.proposal = None
            state.talk.news.append(refusal.after("The user refused that, so none of it has run"))
            release_changes(state)
        case events.Rejected() as refusal, Ask(QuestionKind.REVIEW):
            state.ending = RunStatus.CANCELLED, refusal.after("the plan was refused")
        case events.Rejected() as refusal, Ask(QuestionKind.ESCALATION):
            state.repair.exhausted = refusal.after("the user gave up")
        case events.Rejected() as refusal, Ask(_, task) if task:
            error = refusal.after("the user rejected it")
            finish(state, task, StepStatus.FAILED, error, Cause.REJECTED)
        case events.Answered(_, guidance), Ask(QuestionKind.ESCALATION):
            _guide(state, guidance)
        case events.Answered(_, answer), Ask(QuestionKind.INPUT, task) if task:
            complete(state, task, answer)
        case events.Settled(_, Settlement.HAPPENED, result), Ask(QuestionKind.UNKNOWN, task) if (
            task
        ):
            complete(state, task, result)
        case events.Settled(_, Settlement.SKIP), Ask(QuestionKind.UNKNOWN, task) if task:
            waive(state, task)
            holds.clear_risks(state, task)
        case events.Settled(_, Settlement.AGAIN), Ask(QuestionKind.UNKNOWN, task) if task:
            release(state, task)
            task.failures, task.error = 0, None
            task.in_doubt = state.tools[str(task.tool)].is_delegate  # what it has done stays done
            queue(state, task)


def _guide(state: RunState, guidance: str) -> None:
    planning.start_over(state)
    state.repair.guidance.append(guidance)
    state.repair.is_guided = True
