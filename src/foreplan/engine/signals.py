"""Which signal goes to which `wait_for`, so that none is lost and none is used twice.

Theory of operation
-------------------
Every signal is sent to the root run, and is *kept* there until a wait of its name is open, in that
run or in a descendant. Signals of one name are used in the order in which they were stored.

A wait that has ended leaves a `Receipt`, with its signal or its time-out. If a revision or a retry
then drops the wait's task, the receipt is *free*, and the next wait of that name takes it instead
of waiting. So a signal follows its name, however the plan is rewritten. Waits therefore do not take
part in `reuse`, which matches calls by all their arguments.

A free receipt is *spent* for any wait that comes after a write which was made on the strength of
it. Otherwise a revision that left out the first of two waits would act twice on one signal.

A run also keeps a receipt for each signal that it passes to a child run. That one becomes free if
the child's step is dropped before it has made a write, and no new step continues the child.
"""

from foreplan.engine.events import SignalDelivered, Signalled
from foreplan.engine.state import Receipt, RunState
from foreplan.engine.status import StepStatus
from foreplan.engine.tasks import Task


def keep(state: RunState, signal: Signalled) -> None:
    """Keep a signal until a wait takes it. One that has been received before is ignored."""
    if signal.question not in state.waits.received:
        state.waits.received.add(signal.question)
        state.waits.kept.append(signal)


def take_kept(state: RunState, name: str, due_at: float | None) -> Signalled | None:
    """Take the oldest kept signal of this name that was sent in time, if there is one."""
    for index, signal in enumerate(state.waits.kept):
        if signal.name == name and (due_at is None or signal.at <= due_at):
            return state.waits.kept.pop(index)
    return None


def add_receipt(state: RunState, task: Task, name: str, signal: SignalDelivered | None) -> None:
    """Record that a task has been given a signal, or has timed out if `signal` is `None`."""
    receipts = state.waits.receipts
    receipts.append(Receipt(len(receipts) + 1, name, signal, task))


def take_free(state: RunState, task: Task, name: str) -> Receipt | None:
    """Give a task the receipt that a dropped one has left for this name, if there is one."""
    receipts = state.waits.receipts if state.generation else []
    if not (free := [r for r in receipts if r.name == name and _is_free(state, r)]):
        return None
    earlier = (other for other in state.tasks.values() if other.position <= task.position)
    spent = max((other.receipts_seen for other in earlier if other.may_have_written), default=0)
    # A revised loop may leave out the items that it has finished. A replay cannot.
    replaced = () if state.reuse.unaccounted else state.superseded
    acted_on = max((other.receipts_seen for other in replaced if other.is_committed), default=0)
    for receipt in free:
        if receipt.number <= acted_on and _loop_items(receipt.task) != _loop_items(task):
            continue
        if receipt.number > spent and (receipt.signal or _keeps_timeout(receipt.task, task)):
            receipt.task = task
            return receipt
    return None


def _loop_items(task: Task) -> list[object]:
    if not task.iteration or task.issued:
        return []
    return [*_loop_items(task.iteration.loop), task.iteration.item]


def _is_free(state: RunState, receipt: Receipt) -> bool:
    task = receipt.task
    is_dropped = state.tasks.get(task.id) is not task
    return is_dropped and not (receipt.is_void or task.is_committed or task.in_doubt)


def _keeps_timeout(earlier: Task, task: Task) -> bool:
    """A time-out stands if the plan has handled it, and its successor would wait no longer."""
    block = earlier.outermost.block
    is_handled = earlier.is_settled and not (block and block.culprit is earlier)
    return is_handled and earlier.args == task.args and bool(task.node.step.tries)


def void_timeouts(state: RunState) -> None:
    """Before a retry, have a failed block wait again, unless it has written since its time-out."""
    blocks = (task.block for task in state.repair.failures if task.block)
    retried = {call for block in blocks for call in block.failures_to_retry()}
    for receipt in state.waits.receipts:
        receipt.is_void |= receipt.signal is None and receipt.task in retried


def note_write(state: RunState, write: Task) -> None:
    """Record the latest receipt that a starting write comes after."""
    for receipt in reversed(state.waits.receipts):
        if state.tasks.get(receipt.task.id) is receipt.task and (
            receipt.task.position <= write.position
        ):
            write.receipts_seen = receipt.number
            return


# Child runs


def inherit(state: RunState, earlier: Task, task: Task) -> None:
    """Give a call the receipts of the dropped one whose outcome or child run it takes over."""
    task.receipts_seen = earlier.receipts_seen
    for receipt in state.waits.receipts:
        if receipt.task is earlier:
            receipt.task = task


def continue_child(state: RunState, task: Task) -> None:
    """If a call will resume the child run of a dropped one, leave that child its signals."""
    for earlier in dict.fromkeys(receipt.task for receipt in state.waits.receipts):
        is_same = (earlier.id, earlier.tool, earlier.args) == (task.id, task.tool, task.args)
        if is_same and earlier is not task and earlier.status is StepStatus.SKIPPED:
            inherit(state, earlier, task)
            task.relay.decisions |= earlier.relay.decisions  # it may not have read them yet
