"""The engine's entry points: `advance` for a live run, and `replay` for a stored one.

Theory of operation
-------------------
The engine is a state machine with no I/O, clock or randomness. A driver passes it events, which
say what has happened, and performs the commands that it returns, which say what to do next. The
outcome of a command comes back as another event. For one tool call:

    driver -> engine    engine -> driver    status of the task
    PlanAccepted        Evaluate            pending
    StepResolved        Call                ready
    StepStarted                             running
    StepCompleted       End                 completed
    RunEnded

`advance` works in two phases:

1. `transitions.apply` folds the event into the `RunState`. Any work that this makes possible goes
   into `state.queue`.
2. This module drains the queue into commands. First come the commands that take no slot, such as
   evaluations and timers. Once every evaluation has been answered, it has later calls predicted if
   a person is being asked (see `offers`). Then it starts a recovery stage if one is due, or else
   fills the free slots with calls. If nothing is in progress after that, the model takes a turn or
   the run ends.

Three rules make a run durable:

- Only phase 1 makes changes that must survive a crash. Phase 2 merely marks work as issued, and
  the start of a call is an event of its own. So `replay` needs only phase 1, and a stored run does
  not depend on how it was scheduled.
- `RunResumed` treats all work that was in progress as interrupted, and rebuilds the queue from the
  tasks. An interrupted write becomes `unknown`, and waits for a person. After an idle stop there
  is nothing to rebuild, so each decision on a long batch costs the same.
- An answer names its step and attempt, and a decision names its question by number. One that
  arrives too late, as for an aborted call, is ignored.

A question to a person is not a command. It is only state, and the run ends as `waiting` when
nothing else can proceed. So is a wait for a signal, or a long sleep (see `waits`).
"""

import heapq
from collections.abc import Iterable

from foreplan._util.text import escape_line
from foreplan.engine import commands, offers, turns, waits
from foreplan.engine.budget import is_at_step_cap, is_at_step_limit, is_first_write_of_loop
from foreplan.engine.commands import Call, Command, End
from foreplan.engine.decisions import address_of
from foreplan.engine.events import Event
from foreplan.engine.limits import allowed_concurrency
from foreplan.engine.questions import Question
from foreplan.engine.recovery import next_stage
from foreplan.engine.reuse import describe_unaccounted_writes
from foreplan.engine.state import QueueEntry, RunState
from foreplan.engine.status import OPEN, QuestionKind, RunStatus, StepStatus
from foreplan.engine.tasks import OUTPUT, PendingQuestion, Task
from foreplan.engine.transitions import apply
from foreplan.plan.spec import SLEEP


def advance(state: RunState, event: Event) -> list[Command]:
    """Apply an event to the state, and return the commands that the driver must now perform.

    The driver must perform the commands in order, and answer each as its docstring says. It must
    store each event that this function accepts, and store a `StepStarted` before it enters the
    tool. A command is returned only once, except that `End`, `TakeTurn` and the recovery commands
    are returned again until they are answered.

    Args:
        state: The run's state, which is changed in place. Start with `RunState()` and a
            `RunStarted`, or with the result of `replay` and a `RunResumed`.
        event: What has happened.

    Returns:
        The commands. The list is empty if the run has ended, or must wait for work in progress.

    Raises:
        IllegalTransitionError: If the event cannot happen in this state. The event must not be
            stored, and the state may be partly updated.
    """
    apply(state, event)
    if state.status is not RunStatus.RUNNING:
        return []
    if state.forced_end:
        status, reason = state.forced_end
        # A failed turn leaves the work as it is, so that a resume can ask the model again.
        is_failed_turn = bool(state.settings.turns and state.plan) and status is RunStatus.FAILED
        return [End(status, reason, interrupted=is_failed_turn)]
    if state.awaits_thread:
        is_requested, state.queue.is_thread_requested = state.queue.is_thread_requested, True
        return [] if is_requested else [commands.LoadThread()]

    issued, active = _drain_queue(state), state.active
    # Resolve every step that can be before choosing among them, so that the best gets the slot.
    is_resolving = active.evaluating or active.prechecking or active.predicting
    if is_resolving or (state.settings.turns and state.is_planner_busy):
        return issued
    if state.questions and state.queue.to_predict and (due := offers.due_predictions(state)):
        active.predicting.update(due)
        return [*issued, *(commands.Predict(task.id) for task in due)]
    if state.repair.failures and (stage := next_stage(state)):
        return [*issued, stage]
    if state.queue.ready or state.queue.throttled:
        issued += _start_calls(state)
    is_busy = active.calls or active.delayed or active.validating or active.predicting
    if not (is_busy or state.is_planner_busy):
        issued.append(_when_idle(state))
    return issued


def replay(history: Iterable[Event]) -> RunState:
    """Return the state after these events, without issuing any command."""
    state = RunState()
    for event in history:
        apply(state, event)
    return state


def _drain_queue(state: RunState) -> list[Command]:
    """Return the commands for all queued work that takes no slot."""
    queue, active = state.queue, state.active
    issued: list[Command] = []
    if queue.plan_wanted:
        issued.append(commands.RequestPlan())
    if queue.diagnosis_wanted:
        issued.append(commands.Diagnose())
    for task in queue.to_abort:
        issued.append(commands.Abort(task.id, task.attempt))
    for task in queue.to_delay:
        has_jitter = task.tool != SLEEP.name
        issued.append(commands.StartTimer(task.id, task.attempt, task.delay, has_jitter))
    for task in queue.to_precheck:
        if task.status is StepStatus.PENDING and task.unmet and task not in active.prechecking:
            active.prechecking.add(task)
            issued.append(commands.Precheck(task.id))
    for task in queue.to_evaluate:
        if task not in active.evaluating and task.status in OPEN:
            active.evaluating.add(task)
            issued.append(commands.Evaluate(task.id))
    if queue.to_validate:
        wanted = (task for task in dict.fromkeys(queue.to_validate) if task in active.validating)
        issued += (commands.Validate(task.id, active.validating[task]) for task in wanted)
    queue.plan_wanted = queue.diagnosis_wanted = False
    queue.to_abort, queue.to_delay, queue.to_precheck = [], [], []
    queue.to_evaluate, queue.to_validate = [], []
    return issued


# Scheduling calls


def _start_calls(state: RunState) -> list[Command]:
    """Fill the free slots with ready calls, highest rank first."""
    queue, running, repair = state.queue, state.active.calls, state.repair
    limits, policy = state.settings.limits, state.settings.turns
    slots = 1 if policy and not policy.parallel else allowed_concurrency(limits)
    plan_may_change = repair.is_revising or repair.has_unstartable_step or state.proposal
    calls: list[Command] = []
    while len(running) < slots and (entry := _pop_ready(state)):
        *_, task = entry
        is_uncharged = task not in state.charges.calls
        is_capped = policy and is_uncharged and is_at_step_cap(state)
        if task.status is not StepStatus.READY or task in running or is_capped:
            continue
        loop = task.outermost if limits.steps and is_first_write_of_loop(state, task) else None
        if task.node.commits and plan_may_change:
            queue.paused_writes.append(entry)
        elif loop and loop not in queue.overruns:
            queue.paused_writes.append(entry)
            state.active.predicting.add(loop)
            return [*calls, commands.Count(loop.id)]
        elif loop and queue.overruns[loop]:
            state.blocking_limit = queue.overruns[loop]
        elif limits.tool_concurrency and _is_throttled(state, str(task.tool)):
            heapq.heappush(queue.throttled.setdefault(str(task.tool), []), entry)
        elif is_uncharged and is_at_step_limit(state):
            state.blocking_limit = f"the limit of {limits.steps} steps is reached"
        else:
            running.add(task)
            state.charges.calls.add(task)
            calls.append(Call(task.id, max(task.attempt, state.last_attempts.get(task.id, 0)) + 1))
    return calls


def _pop_ready(state: RunState) -> QueueEntry | None:
    """Take the best ready call, also from the throttled tools that have a free slot again."""
    queue = state.queue
    if not queue.throttled:
        return heapq.heappop(queue.ready) if queue.ready else None
    freed = (heap for tool, heap in queue.throttled.items() if not _is_throttled(state, tool))
    heaps = [heap for heap in (queue.ready, *freed) if heap]
    return heapq.heappop(min(heaps, key=lambda heap: heap[0][:2])) if heaps else None


def _is_throttled(state: RunState, tool: str) -> bool:
    limit = state.settings.limits.tool_concurrency.get(tool)
    return limit is not None and sum(task.tool == tool for task in state.active.calls) >= limit


# Ending the run


def _when_idle(state: RunState) -> Command:
    """Return what to do when no work is in progress."""
    if state.reuse.deferred and not (state.questions or state.blocking_limit):
        # Nothing is left that could account for the committed writes, so the new ones must fail.
        task = next(iter(state.reuse.deferred))
        return commands.Refuse(task.id, task.attempt, describe_unaccounted_writes(state))
    return commands.TakeTurn() if turns.is_due(state) else _end(state)


def _end(state: RunState) -> End:
    if state.questions:
        asked = (q for q in state.questions.values() if q.kind is not QuestionKind.WAIT)
        oldest = next(asked, None) or next(iter(state.questions.values()))
        return End(RunStatus.WAITING, _describe_wait(state, oldest), is_idle=_is_idle(state))
    needs_turn = bool(state.settings.turns) and not state.conversation.conclusion
    needs_model = state.plan is None or state.repair.is_revising or needs_turn
    if state.blocking_limit and (needs_model or _has_ready_task(state)):
        return End(RunStatus.WAITING, state.blocking_limit)
    if state.repair.failures:
        first = min(state.repair.failures, key=lambda task: task.position)
        return End(RunStatus.FAILED, _describe_failure(state, first))
    return End(RunStatus.COMPLETED)


def _is_idle(state: RunState) -> bool:
    """Return whether no work is queued or set aside, which a resume would have to find again."""
    queue, reuse = state.queue, state.reuse
    is_queued = (
        queue.ready or queue.paused_writes or queue.to_predict or any(queue.throttled.values())
    )
    is_set_aside = reuse.deferred or reuse.restatements or state.trial.plan or state.blocking_limit
    return not (is_queued or is_set_aside or state.repair.failures or state.settings.turns)


def _has_ready_task(state: RunState) -> bool:
    return any(task.status is StepStatus.READY for task in state.tasks.values())


def _describe_wait(state: RunState, pending: PendingQuestion) -> str:
    match pending:
        case PendingQuestion(QuestionKind.WAIT):
            name = waits.signal_name(pending)
            what = "sleeps" if name is None else f"waits for the signal `{escape_line(name)}`"
            return f"`{address_of(state, pending)}` {what}"
        case PendingQuestion(_, Task() as task, Question(step=str())):
            return f"the sub-agent of `{task.id}` needs a decision"
        case PendingQuestion(QuestionKind.INPUT, None):
            return "the agent needs an answer"
        case PendingQuestion(QuestionKind.UNKNOWN, Task() as task) if state.undo:
            return f"`{task.id}` must be settled before the undo goes on: {task.error}"
        case PendingQuestion(QuestionKind.UNKNOWN, Task() as task):
            return f"`{task.id}` may or may not have acted: {task.error}"
        case PendingQuestion(QuestionKind.APPROVAL, Task() as task):
            return f"`{task.id}` needs approval"
        case PendingQuestion(QuestionKind.INPUT, Task() as task):
            return f"`{task.id}` needs an answer"
        case PendingQuestion(QuestionKind.ESCALATION):
            return _describe_failure(state, state.repair.targets[0])
    return "the plan needs a review"


def _describe_failure(state: RunState, task: Task) -> str:
    what = "the output" if task.id == OUTPUT else f"`{task.id}`"
    stopped = state.repair.exhausted
    failure = f"{what} failed: {task.error}"
    return f"{failure.removesuffix('.')}. Recovery stopped: {stopped}" if stopped else failure
