"""Turns a run's pending questions into `Question` records with text for a person.

The engine tracks only a question's kind, number and task. `decisions` handles the replies.
"""

import re
from dataclasses import replace

from foreplan._util.text import escape_line
from foreplan.engine import QuestionKind, RunState, RunStatus, waits
from foreplan.engine.decisions import address_of
from foreplan.engine.failures import Failure
from foreplan.engine.holds import describe_risks
from foreplan.engine.questions import PLAN, Question, format_call
from foreplan.engine.recovery import failure_of
from foreplan.engine.sources import argument_sources, relayed_sources
from foreplan.engine.tasks import Task
from foreplan.engine.undo import Doubt, can_undo, doubt_of
from foreplan.plan import Plan
from foreplan.plan.amendment import diff
from foreplan.plan.formats.drawing import mark_writes
from foreplan.plan.schemas.types import parse_type
from foreplan.plan.schemas.validation import coerce
from foreplan.plan.values.display import as_text
from foreplan.runtime import overdue, secrets

# A run that waits for one of these reasons is not helped by a higher limit.
_NOT_LIMITS = overdue.REASON_PREFIX, secrets.REASON_PREFIX
_STOPPED = "Recovery has stopped"
_RISKS_LISTED = 5


def open_questions(state: RunState) -> list[Question]:
    """Return a run's open questions, and one more if it is waiting for a higher limit."""
    asked = (n for n, pending in state.questions.items() if pending.kind is not QuestionKind.WAIT)
    questions = [open_question(state, number) for number in asked]
    is_at_limit = (state.reason or "").startswith("the limit of")
    limit = state.reason if is_at_limit else state.blocking_limit
    if state.status is RunStatus.WAITING and limit and not limit.startswith(_NOT_LIMITS):
        text = f"So far, {limit}. Should the run continue with a higher one?"
        questions.append(Question(QuestionKind.LIMIT, None, text))
    return questions


def wait_questions(state: RunState) -> list[Question]:
    """Return a run's open waits, in the form in which a parent run relays them."""
    numbers = (n for n, pending in state.questions.items() if pending.kind is QuestionKind.WAIT)
    return [open_question(state, number) for number in numbers]


def limit_to_raise(question: Question) -> str | None:
    """Return the field of `Limits` that must be raised to get past a question, if any."""
    if question.kind is QuestionKind.ESCALATION:
        return "revisions" if question.text.startswith(f"{_STOPPED}: the limit") else None
    if question.kind is not QuestionKind.LIMIT:
        return None
    named = re.search(r"limit of \S+ (steps|revisions|model calls|tokens|seconds)", question.text)
    return named[1].replace(" ", "_") if named else "dollars"


def retry_warnings(state: RunState) -> list[str]:
    """Return a warning for each failed write that may have acted, and that a retry would repeat."""
    failed = {task.outermost for task in state.repair.failures}
    risks = (
        risk for risks in state.holds.risks.values() for risk in risks if not risk.is_rejection
    )
    texts = [risk.text for risk in risks if risk.task and risk.task.outermost in failed]
    return [f"{text} Check that before you retry." for text in texts[-_RISKS_LISTED:]]


def describe_failure(failure: Failure) -> str:
    """Describe a failed step in one sentence, with its call and its error."""
    call = f", {format_call(failure.call.tool, failure.call.args)[:200]}," if failure.call else ""
    return f"`{failure.step}`{call} failed: {failure.error}"


def open_question(state: RunState, number: int) -> Question:
    """Return the open question that has this number."""
    question, due_at = _question(state, number), waits.deadline(state, number)
    return question if due_at is None else replace(question, due_at=due_at)


def _question(state: RunState, number: int) -> Question:
    pending = state.questions[number]
    if relayed := pending.question:  # from a child run, a callback or the model
        sources = relayed_sources(state, pending.task, relayed) if pending.task else {}
        return replace(relayed, step=address_of(state, pending), number=number, sources=sources)
    if pending.task and (doubt := doubt_of(state, pending.task)):
        return Question(pending.kind, doubt.step, _doubt_text(doubt), number, schema=doubt.returns)
    if pending.task:
        return _step_question(state, number, pending.kind, pending.task)
    if pending.kind is QuestionKind.REVIEW and state.proposal:
        if state.trial.doubt is not None and not state.plan:
            plans = [state.proposal, *state.trial.alternatives]
            text = _choice_text(state, plans)
            return Question(pending.kind, PLAN, text, number, plan=plans[0], alternatives=plans)
        text = _review_text(state, state.proposal)
        return Question(pending.kind, PLAN, text, number, plan=state.proposal)
    step, text = address_of(state, pending), _escalation_text(state)
    return Question(pending.kind, step, text, number, schema={"type": "string"})


def _step_question(state: RunState, number: int, kind: QuestionKind, task: Task) -> Question:
    spec, args = state.tools[str(task.tool)], task.args or {}
    if task.approval.shown is None:
        call = format_call(task.tool, coerce(args, spec.parameters))
    else:
        call = format_call(task.tool, args := task.approval.shown)
    reasons = list(task.approval.reasons) if kind is QuestionKind.APPROVAL else []
    if kind is QuestionKind.APPROVAL:
        text, schema = "\n".join([f"May {call} run?", *map(escape_line, reasons)]), spec.parameters
    elif kind is QuestionKind.UNKNOWN and state.undo:
        text, schema = f"Did {call} take effect? It did not complete: {task.error}", spec.returns
    elif kind is QuestionKind.UNKNOWN:
        text, schema = f"Did {call} take effect? No answer came: {task.error}", spec.returns
    elif kind is QuestionKind.WAIT:
        text, schema = f"It waits in {call}.", {}
    else:
        text, schema = as_text(args["question"]), parse_type(args["returns"])
    sources = argument_sources(state, task) if kind is QuestionKind.APPROVAL else {}
    return Question(
        kind, task.id, text, number, args, schema, tool=task.tool, reasons=reasons, sources=sources
    )


def _doubt_text(doubt: Doubt) -> str:
    return (
        f"Did {doubt.call} take effect? In the run to be undone, {doubt.problem}\n"
        "If it happened, give its result. `again` says that it did not, and does not run it."
    )


def _review_text(state: RunState, proposal: Plan) -> str:
    marked = mark_writes(proposal, state.tools)
    risks = "".join(f"{risk}\n" for risk in describe_risks(state)[-_RISKS_LISTED:])
    if state.plan is None or state.settings.turns:
        return f"{risks}May this plan run? A line marked ! has side effects.\n\n{marked}"
    failed = "\n".join(describe_failure(failure_of(state, task)) for task in state.repair.targets)
    changes = diff(state.plan, proposal) or "(no change)"
    return (
        f"{failed}\n{risks}May the plan change like this?\n\n{changes}\n\n"
        f"It would then be as follows. Finished steps do not run again.\n\n{marked}"
    )


def _choice_text(state: RunState, plans: list[Plan]) -> str:
    listed = (f"Plan {n}:\n{mark_writes(p, state.tools).rstrip()}" for n, p in enumerate(plans, 1))
    asked = f"May plan 1 run{', or another' * (len(plans) > 1)}? A line marked ! has side effects."
    return "\n\n".join([str(state.trial.doubt), *listed, asked])


def _escalation_text(state: RunState) -> str:
    repair = state.repair
    failures = [*repair.history, *(failure_of(state, task) for task in repair.targets)]
    lines = [f"{_STOPPED}: {repair.exhausted}", "What went wrong, in order:"]
    lines += [f"  {n}. {describe_failure(failure)}" for n, failure in enumerate(failures, start=1)]
    lines += retry_warnings(state)
    if repair.diagnosis:
        lines.append(f"The model's diagnosis: {repair.diagnosis}")
    if can_undo(state):
        lines.append("The run can also be undone, which ends it and compensates for its writes.")
    return "\n".join([*lines, "How should the run continue?"])
