"""The life of an approval: the call is validated, shown, approved, and made once.

Only the tool knows its validators and defaults, so the engine first issues `Validate`. The answer
is what the person sees, and what the tool later receives. An edit is validated too, and is shown
again if validation changes it.

When a revision or a retry replaces a call with an equal one, the new call inherits an unused
approval, or the open question with its number, so that no decision is lost.

If a tool's `approve` is a predicate, validation also evaluates that. A call that it exempts runs
with the arguments that the predicate saw, unless something else makes it wait.
"""

from itertools import chain
from typing import Any

from foreplan.engine import events
from foreplan.engine.budget import is_at_step_cap
from foreplan.engine.holds import has_failed_before, reasons_to_hold
from foreplan.engine.keys import assign_key, is_successor, signature
from foreplan.engine.state import DroppedApproval, RunState
from foreplan.engine.status import QuestionKind, StepStatus
from foreplan.engine.tasks import PendingQuestion, Task
from foreplan.plan.values.display import to_jsonable
from foreplan.plan.values.serialization import canonical

_UNPREDICTED_BEFORE_BACKOFF = 8

# Asking and approving


def is_required(state: RunState, task: Task) -> bool:
    """Return whether a call must wait for a person, and note the reasons for that."""
    if task.approval.is_granted or task.tool is None:
        return False
    task.approval.reasons = reasons_to_hold(state, task)
    if is_edited(task):  # whatever made it wait at first, nobody has approved these arguments
        return True
    if not (task.approval.reasons or state.needs_approval(task.tool)) or _is_exempt(state, task):
        return False
    return task in state.charges.calls or not is_at_step_cap(state)  # or else it will never start


def is_edited(task: Task) -> bool:
    """Return whether a person has changed a call's arguments."""
    approval = task.approval
    has_other_args = approval.proposed is not None and task.args is not approval.proposed
    return approval.shown is not None and bool(approval.edits or has_other_args)


def may_run(state: RunState, task: Task) -> bool:
    """Return whether a call that was waiting has been approved, or exempted by its predicate."""
    return task.approval.is_granted or _is_exempt(state, task)


def _is_exempt(state: RunState, task: Task) -> bool:
    tool = str(task.tool)
    is_overruled = task.approval.reasons or state.policy_needs_approval(tool)
    return task.approval.is_exempt and state.tools[tool].has_predicate and not is_overruled


def request_approval(state: RunState, task: Task) -> None:
    """Start asking about a call. If it inherits an approval, that is granted on return."""
    if task.question or task in state.active.validating:  # it has taken over from an offer
        return
    dropped = _take_dropped(state, task)
    if dropped and inherit_decision(state, dropped.task, task):
        return
    if dropped and dropped.question and dropped.task.approval.reasons == task.approval.reasons:
        inherit_question(state, dropped.task, task, dropped.question)
    else:
        _request_validation(state, task)


def record_validation(state: RunState, task: Task, validated: events.CallValidated) -> None:
    """Ask about a validated call, unless validation merely confirms an approved edit."""
    del state.active.validating[task]
    approval = task.approval
    edits, approval.edits = approval.edits, None
    if not edits or approval.shown is None:
        approval.shown, approval.is_exempt = validated.args, validated.is_exempt
        if validated.predicate_error:
            problem = f"The tool's `approve` predicate raised {validated.predicate_error}."
            approval.reasons = [*approval.reasons, problem]
    elif validated.error:
        problem = f"The edit does not fit, and was not made: {validated.error}"
        approval.reasons = [*approval.reasons, problem]
    else:
        accepted = {name: validated.args.get(name, value) for name, value in edits.items()}
        task.args, approval.shown = (task.args or {}) | edits, approval.shown | accepted
        assign_key(state, task)
        if task not in state.approvals.edited:
            state.approvals.edited.append(task)
        approval.is_granted = all(_is_same_value(edits[name], accepted[name]) for name in edits)
    if not may_run(state, task):
        _open_question(state, task, validated.question)


def approve(state: RunState, task: Task, args: dict[str, Any]) -> None:
    """Record an approval of these arguments. If they are edited, it counts only once validated."""
    approval = task.approval
    approval.is_exempt = False
    if approval.proposed is None:
        approval.proposed = task.args
    if (shown := approval.shown) is None:  # under version 1 of `RULES`, nothing was validated
        task.args, approval.is_granted = args, True
        if approval.proposed != args:
            state.approvals.edited.append(task)
        return
    approval.edits = edits_to(shown, args)
    if not approval.edits:
        approval.is_granted = True
    elif not task.is_offer or state.offers.by_id.get(task.id) is task:
        task.question = None
        _request_validation(state, task)


def edits_to(shown: dict[str, Any], args: dict[str, Any]) -> dict[str, Any]:
    """Return those of the approved arguments that differ from what was shown."""
    return {k: v for k, v in args.items() if k not in shown or canonical(v) != canonical(shown[k])}


def revoke(task: Task) -> None:
    """Forget what was shown and approved, so that the call is asked about again."""
    task.approval.shown, task.approval.edits, task.approval.is_granted = None, None, False
    task.approval.is_exempt = False


def _request_validation(state: RunState, task: Task) -> None:
    # The number is taken now, so that questions keep their order however long validation takes.
    state.questions_asked += 1
    state.active.validating[task] = state.questions_asked
    state.queue.to_validate.append(task)


def _open_question(state: RunState, task: Task, number: int) -> None:
    is_new = number not in state.questions
    is_in_order = not is_new or number > next(reversed(state.questions), 0)
    state.questions[number], task.question = PendingQuestion(QuestionKind.APPROVAL, task), number
    if not is_in_order:
        state.questions = dict(sorted(state.questions.items()))
    if is_new and task.issued and not task.is_offer:
        _predict_again(state, task.outermost)


def _predict_again(state: RunState, block: Task) -> None:
    """A block has reached a call that was not offered, so more of its calls may now be known."""
    assert block.block is not None
    count = block.block.unpredicted = block.block.unpredicted + 1
    # Each prediction replays the block, so back off if each of its calls needs the one before.
    if count <= _UNPREDICTED_BEFORE_BACKOFF or count.bit_count() == 1:
        state.offers.predicted.pop(block, None)
        state.queue.to_predict[block] = None


def _is_same_value(typed: Any, validated: Any) -> bool:
    """A person types a date or a tuple as JSON, which does not make it another value."""
    if canonical(typed) == canonical(validated):
        return True
    return canonical(to_jsonable(typed, nan=True)) == canonical(to_jsonable(validated, nan=True))


# Carrying decisions over to an equal call


def keep_approval(state: RunState, task: Task, generation: int) -> None:
    """Keep the unused decision, or the open question, of a call that a generation drops."""
    approval = task.approval
    is_used = (
        task.failures or task.status is StepStatus.COMPLETED or task.in_doubt or task.is_waived
    )
    pending = state.questions.get(task.question or 0)
    is_open = pending is not None and pending.kind is QuestionKind.APPROVAL
    if (approval.is_granted and not is_used) or approval.edits or approval.refusal or is_open:
        dropped = DroppedApproval(task, generation, task.question if is_open else None)
        state.approvals.dropped.setdefault(planned_signature(state, task), []).append(dropped)


def forget_expiries(state: RunState) -> None:
    """Have a retry ask again about the later calls whose approvals expired, as nobody decided."""
    for dropped in state.approvals.dropped.values():
        dropped[:] = [one for one in dropped if not _has_expired(one.task)]


def _has_expired(task: Task) -> bool:
    return isinstance(refusal := task.approval.refusal, events.Rejected) and refusal.is_expiry


def withdrawn_offer(state: RunState, question: int) -> PendingQuestion | None:
    """Return the question of an offer that was withdrawn undecided, if no call has inherited it."""
    for dropped in chain.from_iterable(state.approvals.dropped.values()):
        if dropped.question == question and dropped.task.is_offer and question not in state.decided:
            return PendingQuestion(QuestionKind.APPROVAL, dropped.task)
    return None


def planned_signature(state: RunState, task: Task) -> str:
    """Return a call's signature as the plan computed it, before any edit."""
    proposed = task.approval.proposed
    return signature(state, task, task.args if proposed is None else proposed)


def inherit_decision(state: RunState, earlier: Task, task: Task) -> bool:
    """Give a call the decision on an equal one, and return whether there was any."""
    decided = earlier.approval
    if decided.refusal:
        task.approval.refusal = decided.refusal
    elif decided.is_granted:
        _copy_arguments(state, earlier, task)
        task.approval.is_granted = True
    elif decided.edits:  # approved with edits that await validation
        _copy_arguments(state, earlier, task)
        task.approval.edits = decided.edits
        _request_validation(state, task)
    return bool(decided.refusal or decided.is_granted or decided.edits)


def inherit_question(state: RunState, earlier: Task, task: Task, number: int) -> None:
    """Give a call the undecided question about an equal one."""
    _copy_arguments(state, earlier, task)
    task.approval.reasons = earlier.approval.reasons
    _open_question(state, task, number)


def inherit_objection(state: RunState, task: Task) -> None:
    """Give a call the skip, rejection or edit of a dropped one, even if it needs no approval."""
    if not (dropped := _find_dropped(state, task)):
        return
    earlier = dropped.task
    if earlier.approval.refusal or (is_edited(earlier) and not is_required(state, task)):
        _take_dropped(state, task)
        if not inherit_decision(state, earlier, task) and dropped.question:
            inherit_question(state, earlier, task, dropped.question)


def _take_dropped(state: RunState, task: Task) -> DroppedApproval | None:
    if dropped := _find_dropped(state, task):
        state.approvals.dropped[signature(state, task, task.args)].remove(dropped)
    return dropped


def _find_dropped(state: RunState, task: Task) -> DroppedApproval | None:
    """Return the dropped approval that covers a call, preferring one of the same id."""
    if not state.approvals.dropped:
        return None
    offered = state.approvals.dropped.get(signature(state, task, task.args), [])
    covering = [dropped for dropped in offered if _covers(state, dropped, task)]
    return min(covering, key=lambda dropped: dropped.task.id != task.id, default=None)


def _covers(state: RunState, dropped: DroppedApproval, task: Task) -> bool:
    earlier = dropped.task
    if earlier.id == task.id:
        return True
    is_decided = earlier.approval.is_granted or earlier.approval.refusal
    if not (is_decided and is_successor(state, task, earlier, dropped.generation)):
        return False
    # The second of two equal calls must not lend its approval to a repeat of the first.
    call = signature(state, task, task.args)
    own = (old for old in state.superseded if old.id == task.id and old.tool == task.tool)
    is_repeat = any(signature(state, old, old.args) == call for old in own)
    return not (is_repeat or has_failed_before(state, task))


def _copy_arguments(state: RunState, earlier: Task, task: Task) -> None:
    task.args = earlier.args
    task.approval.proposed, task.approval.shown = earlier.approval.proposed, earlier.approval.shown
    if task.approval.proposed is not None and task.args is not task.approval.proposed:
        assign_key(state, task)  # the approver has edited them


# Replaced questions


def is_replacement(state: RunState, pending: PendingQuestion) -> bool:
    """Return whether the step was asked about before, for another call, and nobody decided.

    An approval that names only the step might then be meant for the earlier call.
    """
    if pending.kind is not QuestionKind.APPROVAL:
        return False
    step, call = _step_and_call(pending)
    return bool(state.approvals.withdrawn.get(step, set()) - {call})


def record_withdrawal(state: RunState, pending: PendingQuestion) -> None:
    """Remember an approval question that closes undecided, as someone may still be reading it."""
    if pending.kind is QuestionKind.APPROVAL:
        step, call = _step_and_call(pending)
        state.approvals.withdrawn.setdefault(step, set()).add(call)


def record_decision(state: RunState, pending: PendingQuestion) -> None:
    """Forget a step's withdrawn questions, now that a person has decided on its current one."""
    if state.approvals.withdrawn and pending.kind is QuestionKind.APPROVAL:
        state.approvals.withdrawn.pop(_step_and_call(pending)[0], None)


def shown_call(pending: PendingQuestion) -> tuple[str | None, dict[str, Any] | None]:
    """Return the tool and the arguments that a question shows, if it is about a call."""
    if relayed := pending.question:
        return relayed.tool, relayed.args
    if not (task := pending.task):
        return None, None
    return task.tool, task.args if task.approval.shown is None else task.approval.shown


def _step_and_call(pending: PendingQuestion) -> tuple[str, str]:
    """Return the path by which a person names the step, and the call that is shown."""
    task = pending.task
    assert task is not None
    step = f"{task.id}/{pending.question.step}" if pending.question else task.id
    return step, canonical(list(shown_call(pending)))
