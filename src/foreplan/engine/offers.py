"""Offers: approval questions about calls whose turn has yet to come.

Theory of operation
-------------------
Writes to one resource run one after another, but a person wants to see them all before the first
is made. So while any approval is open, the engine has the driver predict the calls of the steps
that wait only for their turn, and the later calls of a suspended block. A prediction assumes that
the writes before it succeed, and never uses their results.

Each predicted call that needs approval becomes an *offer*: a task that is not among the run's
tasks, under the id that the call will have. It is validated and asked about like any call, but
only keeps the decision. Nothing ever starts it.

When the real call is admitted, it takes over the offer's decision or its open question, if the
tool and the arguments are equal. So a wrong prediction costs a needless question, and cannot cause
a write. A skip or a rejection also takes effect only then, so the order of the decisions does not
matter: the approved calls before a rejected one are made, and those after it are not.

An offer is withdrawn in two ways:

- Its step ends without making the call, as after a `return`. The decision is discarded.
- Something fails, the plan is replaced, or a block makes another call than predicted. The call may
  yet be made, so `approvals` keeps the decision for an equal one.
"""

from collections.abc import Iterator

from foreplan.engine import approvals
from foreplan.engine.keys import signature, signatures
from foreplan.engine.state import RunState
from foreplan.engine.status import OPEN, QuestionKind, StepStatus
from foreplan.engine.tasks import Task
from foreplan.plan import Effect
from foreplan.plan.steps import names_used

# Predicting


def due_predictions(state: RunState) -> list[Task]:
    """Take from the queue the tasks whose calls are to be predicted now."""
    is_asking = any(q.kind is QuestionKind.APPROVAL for q in state.questions.values())
    if not is_asking or state.repair.failures or state.proposal or state.reuse.unaccounted:
        return []
    queued, state.queue.to_predict = state.queue.to_predict, {}
    wait = _first_wait(state)
    due = (t for t in queued if t.position < wait or (t.position == wait and t.block))
    return sorted((t for t in due if _can_predict(state, t)), key=lambda task: task.position)


def _first_wait(state: RunState) -> int:
    """Return the position of the first step that may yet wait. Nobody is asked beyond it."""
    tools = {name for name, spec in state.tools.items() if spec.may_wait}
    unfinished = (task for task in state.top_level_tasks() if not task.is_settled) if tools else ()
    waiting = (task.position for task in unfinished if tools.intersection(task.tools))
    return min(waiting, default=len(state.tasks))


def may_need_approval(state: RunState, tool: str) -> bool:
    """Return whether any call of a tool could wait for a person."""
    return state.tools[tool].effect is not Effect.READ or state.needs_approval(tool)


def are_known(state: RunState, task: Task, names: tuple[str, ...]) -> bool:
    """Return whether the steps that a task refers to by these names all have their outcomes."""
    used = (state.named(name, task.iteration) for name in names)
    return all(other.is_settled and not other.is_waived for other in used if other)


def _can_predict(state: RunState, task: Task) -> bool:
    if task.status not in OPEN or task in state.offers.predicted or task.id in state.offers.by_id:
        return False
    if not any(may_need_approval(state, tool) for tool in task.tools):
        return False
    if task.status is StepStatus.RUNNING:
        # A block's reads ahead come first, as its later calls may need their results.
        return task.block is not None and len(task.block.calls) - len(task.block.settled) == 1
    return task.args is None and are_known(state, task, names_used(task.node.step))


def record_prediction(state: RunState, task: Task, calls: list[Task]) -> None:
    """Offer the calls that a task is predicted to make, in place of any that it was before."""
    offers = state.offers
    offers.predicted[task] = None
    if task.block:
        expected = {call.id: signature(state, call, call.args) for call in calls}
        for offer in _offers_within(state, task.id):
            if expected.get(offer.id) != approvals.planned_signature(state, offer):
                _set_aside(state, offer)
    for call in calls:
        if call.id in offers.by_id or _may_be_reused(state, call):
            continue
        if approvals.is_required(state, call):
            _add(state, call)
            if task.block:
                task.block.unpredicted = 0


def _may_be_reused(state: RunState, call: Task) -> bool:
    """Nobody should be asked about a call that an earlier version of the plan has made."""
    if not (state.reuse.results or state.reuse.unfinished):
        return False
    planned = signature(state, call, call.args)
    if any(planned in signatures(state, write) for write in state.reuse.unfinished):
        return True
    return any(not result.is_taken for result in state.reuse.results.get(planned, ()))


def _add(state: RunState, offer: Task) -> None:
    offer.is_offer = True
    state.offers.by_id[offer.id] = offer
    for outer in _enclosing_ids(offer):
        state.offers.within.setdefault(outer, {})[offer.id] = None
    approvals.request_approval(state, offer)


# Handing over


def hand_over(state: RunState, task: Task) -> None:
    """Give a call whose turn has come the decision on its offer, or the open question."""
    if not (offer := state.offers.by_id.get(task.id)):
        return
    if approvals.planned_signature(state, offer) != signature(state, task, task.args):
        # A block has taken another path, so the ids of all its later calls may have shifted.
        for stale in _offers_within(state, task.outermost.id) if task.issued else [offer]:
            _set_aside(state, stale)
        return
    is_decided = approvals.inherit_decision(state, offer, task)
    if not is_decided and offer.question and _is_same_question(state, offer, task):
        approvals.inherit_question(state, offer, task, offer.question)
        offer.question = None
    _remove(state, offer)


def _is_same_question(state: RunState, offer: Task, task: Task) -> bool:
    if not approvals.is_required(state, task):
        return approvals.is_edited(offer)
    return {*task.approval.reasons} <= {*offer.approval.reasons}


def find_validating(state: RunState, step: str, question: int) -> Task | None:
    """Return the call or the offer that waits for this validation, if any still does."""
    for task in state.tasks.get(step), state.offers.by_id.get(step):
        if task and state.active.validating.get(task) == question:
            return task
    return None


# Withdrawing


def withdraw(state: RunState, step: str) -> None:
    """Withdraw the offer of this id, or those inside this loop or block, with their decisions."""
    for offer in filter(None, [state.offers.by_id.get(step), *_offers_within(state, step)]):
        _remove(state, offer)
        if offer in state.approvals.edited:
            state.approvals.edited.remove(offer)


def withdraw_all(state: RunState, generation: int) -> None:
    """Withdraw every offer, and keep its decision for an equal call of this generation."""
    for offer in list(state.offers.by_id.values()):
        approvals.keep_approval(state, offer, generation)
        _remove(state, offer)
    predict_again(state)


def predict_again(state: RunState) -> None:
    """Queue all the tasks whose calls have been predicted."""
    state.queue.to_predict |= state.offers.predicted
    state.offers.predicted = {}


def _set_aside(state: RunState, offer: Task) -> None:
    # Within this generation, only its own step can then inherit from it.
    approvals.keep_approval(state, offer, state.generation + 1)
    _remove(state, offer)


def _remove(state: RunState, offer: Task) -> None:
    del state.offers.by_id[offer.id]
    for outer in _enclosing_ids(offer):
        del state.offers.within[outer][offer.id]
    state.active.validating.pop(offer, None)
    if pending := state.questions.pop(offer.question or 0, None):
        approvals.record_withdrawal(state, pending)


def _offers_within(state: RunState, step: str) -> list[Task]:
    return [state.offers.by_id[name] for name in state.offers.within.get(step, ())]


def _enclosing_ids(task: Task) -> Iterator[str]:
    while task.iteration:
        task = task.iteration.loop
        yield task.id
