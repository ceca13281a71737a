"""Validates a person's decision about a run, and records it in the journal.

Deciding needs no lease and runs nothing. The run's current or next owner finds the decision in the
journal and acts on it. If two people decide on one question, the first decision wins.
Several decisions that are recorded together are stored in one transaction, and read together.
"""

import getpass
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from foreplan._util.text import suggest
from foreplan.engine import QuestionKind, RunState, RunStatus, Settlement, events, waits
from foreplan.engine.approvals import is_replacement
from foreplan.engine.decisions import address_of, describe_decision
from foreplan.engine.questions import Decided
from foreplan.engine.tasks import Task
from foreplan.errors import AlreadyDecidedError, InputError, LeaseError
from foreplan.plan import Plan, ToolSpec
from foreplan.plan.schemas.types import describe, fields
from foreplan.plan.schemas.validation import coerce, mismatches, restore_types
from foreplan.plan.spec import Schema
from foreplan.plan.steps import LoopStep
from foreplan.plan.values.conversion import to_value
from foreplan.runtime.batches import suggest_step
from foreplan.runtime.questions import open_question
from foreplan.runtime.secret_flow import marked_answer
from foreplan.runtime.secrets import Vault
from foreplan.runtime.subruns import close_children
from foreplan.store.codec import Record
from foreplan.store.lease import Lease
from foreplan.store.stored_run import StoredRun
from foreplan.tools import Tool
from foreplan.tools.functions import tool_credentials
from foreplan.tools.protocol import validation_error

_MAX_REPLACED_LISTED = 20
_VERBS = {
    QuestionKind.APPROVAL: ("approve", "skip", "reject"),
    QuestionKind.REVIEW: ("approve", "reject"),
    QuestionKind.INPUT: ("answer", "reject"),
    QuestionKind.ESCALATION: ("answer", "reject"),
    QuestionKind.UNKNOWN: ("settle",),
    QuestionKind.WAIT: ("signal", "cancel"),
}


class OpenQuestion:
    """An open question of a run, with a method for each way to decide it.

    Each method returns the reply for `record`. It raises `InputError` if the decision does not suit
    the question, or if its value is invalid.

    Args:
        stored: The run, from `StoredRun.load_for_decision`.
        tools: The agent's tools, which validate edits, and whose secrets must not be stored.
        step: The step that the question is about, or the question's number.
        number: The number that the question must have, if the caller knows it.

    Raises:
        AlreadyDecidedError: The question has been decided.
        InputError: The run has ended, or it has no such question.
    """

    def __init__(
        self,
        stored: StoredRun,
        tools: Mapping[str, Tool],
        step: str | int,
        number: int | None = None,
    ) -> None:
        self._stored, self._tools = stored, tools
        self._number = _find_question(stored, step, number)
        self.question = open_question(stored.state, self._number)

    def approve(self, edits: Mapping[str, Any]) -> events.Approved:
        """Approve a call with the arguments that were shown, after applying any edits to them."""
        self._require_verb("approve")
        if self.question.kind is QuestionKind.REVIEW:
            raise InputError(
                "a plan has no arguments to edit. Give the edited plan instead."
                if edits
                else "a plan is not part of a batch. Approve it by itself."
            )
        edits, known = to_value(dict(edits)), fields(self.question.schema)
        shown = self.question.args or {}
        for name, value in edits.items():
            if name not in known and not self.question.schema.get("additionalProperties"):
                raise InputError(f"the call has no argument `{name}`.{suggest(name, known)}")
            edits[name] = coerced(
                f"`{name}`", restore_types(value, shown.get(name)), known.get(name, {})
            )
        # Arguments that have been through validation may not pass it a second time, so blame the
        # edits only if the call passes without them. The run validates every edit again anyway.
        tool = self._tools.get(str(self.question.tool))
        pending = self._stored.state.questions[self._number]
        given = pending.task.args or {} if pending.task and not pending.question else shown
        if (
            edits
            and not validation_error(tool, given)
            and (problem := validation_error(tool, given | edits))
        ):
            raise InputError(f"the edit is not valid: {problem}")
        return events.Approved(self._number, shown | edits)

    def approve_plan(self, plan: Plan, specs: tuple[ToolSpec, ...]) -> events.PlanApproved:
        """Approve the plan under review, or an edited and checked version of it with its tools."""
        return events.PlanApproved(self._number, plan, specs)

    def alternative(self, number: int) -> Plan:
        """Return one of the plans that the question offers, counting from 1."""
        plans = self.question.alternatives
        if not 1 <= number <= len(plans):
            offered = f"Choose from 1 to {len(plans)}." if plans else "It offers no alternatives."
            raise InputError(
                f"the question about `{self.question.step}` has no plan {number}. {offered}"
            )
        return plans[number - 1]

    def skip(self, reason: str | None) -> events.Skipped:
        """Leave a call out."""
        self._require_verb("skip")
        return events.Skipped(self._number, _checked_reason(reason))

    def reject(self, reason: str | None) -> events.Rejected:
        """Reject a call, a plan or a question."""
        self._require_verb("reject")
        return events.Rejected(self._number, _checked_reason(reason))

    def answer(self, value: Any) -> events.Answered:
        """Answer an `ask_user` step, or give guidance after an escalation."""
        self._require_verb("answer")
        value = coerced("the answer", to_value(value), self.question.schema)
        value = marked_answer(value, str(self.question.step), self._stored.state)
        return events.Answered(self._number, value)

    def settle(self, settlement: Settlement | str, result: Any) -> events.Settled:
        """Say what became of an `unknown` write. `result` is needed if it happened and is used."""
        self._require_verb("settle")
        task = self._stored.state.tasks.get(str(self.question.step))  # `None` in a child run
        if settlement not in list(Settlement):
            raise InputError(
                f"`{settlement}` is not a valid outcome. Choose from: {', '.join(Settlement)}."
            )
        if settlement != Settlement.HAPPENED and result is not None:
            raise InputError("only a step that happened has a result. Leave the result out.")
        if settlement == Settlement.HAPPENED and (
            result is not None or not task or _is_result_used(task)
        ):
            if result is None and task and self._stored.state.undo and not self.question.schema:
                raise InputError(f"the compensation of `{task.id}` needs its result. Give that.")
            what = "the result" if result is not None else "later steps use the result, which"
            result = coerced(what, to_value(result), self.question.schema)
        return events.Settled(self._number, Settlement(settlement), result)

    def _require_verb(self, verb: str) -> None:
        if verb not in (verbs := _VERBS[self.question.kind]):
            raise InputError(
                f"`{self.question.step}` cannot take `{verb}`. Use `{'` or `'.join(verbs)}`. "
                f"Its question is: {self.question.text[:300]}"
            )


def require_seen(stored: StoredRun, numbers: Iterable[int]) -> None:
    """Refuse the first approval, by step name alone, of questions that have replaced others."""
    state, journal = stored.state, stored.journal
    replaced = [number for number in numbers if is_replacement(state, state.questions[number])]
    shown = {-decision.question for decision in journal.decisions(stored.id)} if replaced else set()
    if unseen := [open_question(state, number) for number in replaced if number not in shown]:
        unseen = unseen[:_MAX_REPLACED_LISTED]
        journal.add_decision(
            stored.id, *(events.ReplacementShown(-(q.number or 0)) for q in unseen)
        )
        raise InputError(
            "".join(
                f"the question about `{question.step}` has been replaced, so nothing is approved. "
                f"It is now question {question.number}: {question.text}\n"
                for question in unseen
            )
            + "If you agree, approve it again."
        )


def record(
    stored: StoredRun, tools: Mapping[str, Tool], replies: Sequence[events.Reply], by: str | None
) -> None:
    """Store replies to open questions, either all or none, with references for any secrets.

    Args:
        stored: The run.
        tools: The agent's tools, whose secrets must not be stored.
        replies: The replies, from `OpenQuestion`.
        by: Who has decided. Defaults to the login name.

    Raises:
        AlreadyDecidedError: Someone else has just decided on one of the questions, or it expired.
        InputError: There is no reply, or there are two to one question.
    """
    state, journal = stored.state, stored.journal
    if not replies:
        raise InputError("no step is named, so nothing is decided. Name at least one.")
    vault, by, at = Vault(stored.id, tool_credentials(tools)), signer(by), journal.now()
    # The run was loaded before the replies were validated, which may have taken long.
    expired = {d.question: d for d in waits.overdue(state, at) if isinstance(d, events.Rejected)}
    signed: dict[int, events.Reply] = {}
    for reply in replies:
        step = address_of(state, pending := state.questions[reply.question])
        if expiry := expired.get(reply.question):
            raise _already_decided(describe_decision(state, pending, expiry))
        if reply.question in signed:
            raise InputError(f"`{step}` is named twice, so nothing is decided. Name it once.")
        names = {"args", "result", "reason"}.intersection(reply.__match_args__)
        concealed = {name: vault.conceal(getattr(reply, name), step) for name in names}
        signed[reply.question] = replace(reply, by=by, at=at, **concealed)
    if journal.add_decision(stored.id, *signed.values()):
        return
    for first in journal.decisions(stored.id):
        if first.question in signed and isinstance(first, events.Reply):
            raise _already_decided(describe_decision(state, state.questions[first.question], first))
    raise InputError(f"run {stored.id} has stopped taking decisions, so nothing is decided.")


def _checked_reason(reason: object) -> str | None:
    if reason is None or isinstance(reason, str):
        return reason
    raise InputError(f"`reason` must be a string, not a {type(reason).__name__}.")


def signer(by: str | None) -> str | None:
    """Return the name to record with a decision: `by`, or else the login name."""
    if by is not None and not (isinstance(by, str) and by.strip()):
        raise InputError(f"`by` must be a person's name, not {by!r}.")
    try:
        return by or getpass.getuser()
    except (OSError, KeyError, ImportError):  # as in a container whose user has no name
        return None


def _already_decided(first: Decided) -> AlreadyDecidedError:
    if first.is_expiry:
        return AlreadyDecidedError(f"{first}, so it counts as rejected.")
    changes = f", with a change to `{'`, `'.join(first.edited)}`" if first.edited else ""
    return AlreadyDecidedError(f"{first}{changes}, and that decision stands.")


def cancel(stored: StoredRun) -> None:
    """Cancel a run and its child runs. If the run has an owner, only ask the owner to do so."""
    if stored.state.is_over:
        return
    journal = stored.journal
    journal.add_decision(stored.id, events.CancelRequested())
    with suppress(LeaseError), journal.lease(stored.id) as lease:
        if not (current := StoredRun.load(journal, stored.id)).state.is_over:
            end_for_good(current, lease)


def end_for_good(stored: StoredRun, lease: Lease) -> None:
    """Cancel a leased run unless it is over, and cancel its unfinished child runs."""
    if not stored.state.is_over:
        ended = events.RunEnded(RunStatus.CANCELLED, "the run was cancelled")
        stored.journal.append(lease, [Record(stored.journal.now(), ended)])
    close_children(stored.journal, stored.id)


def _find_question(stored: StoredRun, step: str | int, number: int | None) -> int:
    """Return the number of the open question about a step, or with a number."""
    state = stored.state
    about = _questions_about(state, step)
    found = [each for each in about if number in (None, each)]
    is_over = state.is_over or state.forced_end
    if found and not is_over:
        return found[0]
    for first in reversed(state.decided.values()):
        if step in (first.step, first.number) and number in (None, first.number):
            raise _already_decided(first)
    if is_over:
        status = state.forced_end[0] if state.forced_end else state.status
        raise InputError(f"run {stored.id} has ended as {status}, so there is nothing to decide.")
    show = f"`foreplan show {stored.id}`"
    if isinstance(step, int):
        raise InputError(f"question {step} is not open, or has been withdrawn. Look again: {show}.")
    if about:
        raise InputError(
            f"the question about `{step}` is now number {about[0]}, not {number}. "
            f"Read it first, with {show}."
        )
    asked = (address_of(state, pending) for pending in state.questions.values())
    near = suggest_step(str(step), asked) or " None of its steps does."
    raise InputError(f"in run {stored.id}, `{step}` does not wait for a decision.{near}")


def _questions_about(state: RunState, step: str | int) -> list[int]:
    if isinstance(step, int):
        return [step] * (step in state.questions)
    task = state.offers.by_id.get(step) or state.tasks.get(step)
    if task and task.question in state.questions:  # so that a batch needs no search for each row
        return [task.question]
    return [n for n, pending in state.questions.items() if address_of(state, pending) == step]


def _is_result_used(task: Task) -> bool:
    """Return whether any later step uses the task's result."""
    if task.issued:
        return task.issued.is_result_used
    if any(task.id in other.node.uses for other in task.dependents):
        return True
    if task.iteration and isinstance(loop := task.iteration.loop.node.step, LoopStep):
        return task.node.step.id in loop.collect.names and _is_result_used(task.iteration.loop)
    return False


def coerced(what: str, value: Any, schema: Schema) -> Any:
    """Convert a value to the schema's types. Raise `InputError` if it does not match them."""
    value = coerce(value, schema)
    if problems := mismatches(value, schema):
        raise InputError(f"{what} must be {describe(schema)}: {'; '.join(problems)}")
    return value
