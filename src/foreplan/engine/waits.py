"""Waits that hold no process, and the deadlines of waits and approvals.

Theory of operation
-------------------
A `wait_for` or a long sleep is an open question of the kind `WAIT`, which no person is asked. So
the run stops as `waiting` when nothing else can proceed, and a child run's wait is relayed to the
root run like any other question of it.

The engine has no clock. The driver reads the time when a wait or an approval opens, and states the
deadline in an event. A stopped run's `RunEnded` has the earliest one, for whoever is to resume it.

Only the root run ends a wait: with a signal that it keeps (see `signals`), or with a decision from
`overdue`. A signal counts if it was *sent* before the deadline, however late it is read. The driver
stores an approval's expiry as a person's rejection would be. A question takes only one decision, so
the store settles a race between an approver and the expiry.
"""

from dataclasses import replace

from foreplan.engine import events, holds, lifecycle, signals, trials, untrusted
from foreplan.engine.approvals import shown_call
from foreplan.engine.state import RunState
from foreplan.engine.status import Cause, QuestionKind, StepStatus
from foreplan.engine.tasks import PendingQuestion, Task
from foreplan.plan.spec import SLEEP

MAX_SECONDS = 1000 * 365 * 86_400
"""A longer time-out or expiry counts as none, since no date could show it."""

_EXPIRING = QuestionKind.APPROVAL, QuestionKind.REVIEW

# Opening


def reuse_outcome(state: RunState, task: Task) -> bool:
    """End a `wait_for` as the one that it replaces has ended. Return whether there was one."""
    if not (receipt := signals.take_free(state, task, str((task.args or {}).get("name")))):
        return False
    task.has_waited = True
    _finish(state, task, receipt.name, receipt.signal)
    return True


def start(state: RunState, task: Task, due_at: float | None) -> None:
    """Open the question of a wait or a long sleep, in place of its timer."""
    state.active.delayed.discard(task)
    lifecycle.ask(state, QuestionKind.WAIT, task)
    if due_at is not None:
        state.waits.deadlines[state.questions_asked] = due_at
    deliver(state)


def signal_name(pending: PendingQuestion) -> str | None:
    """Return the signal that a question waits for, or `None` if it is a sleep or no wait."""
    name = (shown_call(pending)[1] or {}).get("name")
    return name if pending.kind is QuestionKind.WAIT else None


# Ending


def deliver(state: RunState) -> None:
    """End each open wait for which there is a signal, oldest first."""
    if not (state.waits.kept or state.waits.receipts):
        return
    for number, pending in list(state.questions.items()):
        name, task = signal_name(pending), pending.task
        if name is None or task is None or number not in state.questions:
            continue
        if pending.question and (receipt := signals.take_free(state, task, name)):
            assert receipt.signal, "only a run's own waits have receipts of time-outs"
            _end(state, replace(receipt.signal, question=number))
        elif sent := signals.take_kept(state, name, deadline(state, number)):
            end(state, events.SignalDelivered(number, sent.result, sent.untrusted))


def end(state: RunState, outcome: events.WaitOutcome) -> None:
    """End a wait with a new signal, or at its deadline. A late outcome changes nothing."""
    if not ((pending := state.questions.get(outcome.question)) and pending.task):
        return
    signal = outcome if isinstance(outcome, events.SignalDelivered) else None
    if (name := signal_name(pending)) is not None and (signal or not pending.question):
        signals.add_receipt(state, pending.task, name, signal)
    _expire_reads(state)
    _end(state, outcome)


def _end(state: RunState, outcome: events.WaitOutcome) -> None:
    pending = state.questions.pop(outcome.question)
    task, name = pending.task, signal_name(pending)
    assert task is not None
    state.waits.deadlines.pop(outcome.question, None)
    task.has_waited = True
    if pending.question:
        lifecycle.relay_decision(state, pending, task, outcome)
    elif task.tool == SLEEP.name:
        lifecycle.complete(state, task, None)
    else:
        signal = outcome if isinstance(outcome, events.SignalDelivered) else None
        if not signal:  # a revision might go ahead without what the plan waited for
            holds.record_timeout(state, task)
        _finish(state, task, str(name), signal)
    # No call is offered ahead of a wait, so the later ones have yet to be predicted.
    state.queue.to_predict |= dict.fromkeys(state.top_level_tasks()[task.position :])


def _finish(state: RunState, task: Task, name: str, signal: events.SignalDelivered | None) -> None:
    if signal:
        if signal.untrusted:
            untrusted.record_signal(state, task, name)
        lifecycle.complete(state, task, signal.result)
        return
    error = f"the signal `{name}` did not come in time"
    task.raised = {"classes": ["TimeoutError"], "message": error, "args": [error]}
    lifecycle.finish(state, task, StepStatus.FAILED, error, Cause.TIMEOUT)


def _expire_reads(state: RunState) -> None:
    """Have later steps read again, unless a replay still needs the results that led to writes."""
    trials.expire_reads(state)
    for results in () if state.reuse.unaccounted else state.reuse.results.values():
        for result in results:  # a later replay of the plan up to here needs them again
            result.task.reuse.is_offered &= result.task.node.commits
        results[:] = [result for result in results if result.task.node.commits]


# Deadlines


def deadline(state: RunState, number: int) -> float | None:
    """Return when an open question times out or expires, in seconds since the epoch."""
    relayed = state.questions[number].question
    return relayed.due_at if relayed else state.waits.deadlines.get(number)


def next_deadline(state: RunState) -> float | None:
    """Return the earliest deadline of an open question, if any has one."""
    return min(_deadlines(state).values(), default=None)


def overdue(state: RunState, now: float) -> list[events.WaitExpired | events.Rejected]:
    """Return the decision for each open question whose deadline has come, earliest first."""
    due = sorted((at, number) for number, at in _deadlines(state).items() if at <= now)
    return [
        events.WaitExpired(number)
        if state.questions[number].kind is QuestionKind.WAIT
        else events.Rejected(number, at=at, is_expiry=True)
        for at, number in due
    ]


def new_expiries(state: RunState, now: float) -> list[events.ExpirySet]:
    """Return the events that give a deadline to the open approvals that are to have one."""
    default = state.settings.limits.approval_seconds
    if default is None and not any(spec.approval_timeout for spec in state.tools.values()):
        return []
    by_seconds: dict[float, list[int]] = {}
    for number, pending in state.questions.items():
        if pending.kind in _EXPIRING and not pending.question and not deadline(state, number):
            own = pending.task and state.tools[str(pending.task.tool)].approval_timeout
            if (seconds := own or default) and seconds <= MAX_SECONDS:
                by_seconds.setdefault(seconds, []).append(number)
    return [events.ExpirySet(numbers, now + seconds) for seconds, numbers in by_seconds.items()]


def _deadlines(state: RunState) -> dict[int, float]:
    # A long batch of approvals without deadlines must not be scanned at each poll.
    numbers = state.questions if state.waits.has_relayed_deadline else state.waits.deadlines
    found = ((n, deadline(state, n)) for n in numbers if n in state.questions)
    return {number: at for number, at in found if at is not None}
