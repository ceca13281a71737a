"""The life of a task: its changes of status, and what each one triggers.

A call normally passes through these functions in order:

1. `check_dependencies` finds that it waits for nothing more, and it is evaluated.
2. `admit` takes it with its arguments. It may first have to wait for a person or a timer.
3. `enqueue` makes it ready, and `start` records that it has been given a slot.
4. `finish` ends the attempt, and unblocks its dependents if it is settled.

`withdraw` skips a task at any point. `status.TRANSITIONS` lists the legal changes of status.
"""

import heapq
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from foreplan.engine import approvals, events, holds, offers, signals, trials, untrusted
from foreplan.engine.policy import RULES
from foreplan.engine.questions import Audience, Question, audience_of
from foreplan.engine.state import RunState
from foreplan.engine.status import OPEN, Cause, QuestionKind, StepStatus
from foreplan.engine.tasks import PendingQuestion, Task
from foreplan.engine.undo import doubt_of
from foreplan.plan.spec import ASK_USER, CALLBACK, CLOCK, SLEEP
from foreplan.plan.steps import BlockStep, ReturnStep
from foreplan.plan.values.display import as_text

# Starting


def add_tasks(state: RunState, new: list[Task]) -> None:
    """Add tasks to the run, and link each to the unsettled tasks that it waits for."""
    for task in new:
        state.tasks[task.id] = task
    for task in new:
        for name in task.node.waits_for:
            if not (earlier := state.tasks[name]).is_settled:
                earlier.dependents.append(task)
                task.unmet += 1
        check_dependencies(state, task)


def check_dependencies(state: RunState, task: Task) -> None:
    """Unblock a task that waits for nothing, or precheck one that waits only for its turn."""
    if task.status not in OPEN:
        return
    if not task.unmet:
        state.queue.unblocked.append(task)
        return
    state.queue.to_predict[task] = None
    if task.unmet <= len(task.node.follows) and _is_worth_prechecking(state, task):
        used = [state.tasks[name] for name in task.node.uses]
        if all(other.is_settled and not other.is_waived for other in used):
            state.queue.to_precheck.append(task)


def _is_worth_prechecking(state: RunState, task: Task) -> bool:
    """An early failure helps only if a revision can then repair the step."""
    is_caught = bool(task.node.step.tries or task.block)
    can_revise = bool(state.versions and state.settings.recovery.remedies)
    return can_revise and task.status is StepStatus.PENDING and not is_caught


def admit(state: RunState, task: Task) -> None:
    """Queue a call whose arguments are known, unless it must wait for a person or a timer."""
    if task.tool == CLOCK.name:
        state.queue.to_evaluate.append(task)
    elif state.trial.plan and task.status is StepStatus.PENDING and trials.must_hold(state, task):
        state.trial.held[task] = None
    elif task.tool == SLEEP.name or state.tools[str(task.tool)].is_wait:
        trials.expire_reads(state)
        task.set_status(StepStatus.WAITING)
        task.attempt = state.last_attempts.get(task.id, 0) + 1
        delay(state, task, (task.args or {}).get("seconds", 0))
    elif task.tool == CALLBACK.name:
        task.set_status(StepStatus.WAITING)
        _relay_question(state, task, _callback_question(task.args or {}))
    elif task.tool == ASK_USER.name:
        _wait_for_person(state, task, QuestionKind.INPUT)
    elif state.undo and (doubt := doubt_of(state, task)):
        task.set_status(StepStatus.WAITING)
        finish(state, task, StepStatus.UNKNOWN, doubt.problem)
        ask(state, QuestionKind.UNKNOWN, task)
    else:
        _admit_tool_call(state, task)


def _admit_tool_call(state: RunState, task: Task) -> None:
    if state.waits.receipts and state.tools[str(task.tool)].may_wait:
        signals.continue_child(state, task)
    if state.offers.by_id:
        offers.hand_over(state, task)
    approval = task.approval
    if state.approvals.dropped and approval.shown is None and not approval.refusal:
        approvals.inherit_objection(state, task)
    if approval.refusal:
        refuse(state, task, approval.refusal)
    elif approvals.is_required(state, task):
        _wait_for_person(state, task, QuestionKind.APPROVAL)
    else:
        enqueue(state, task)


def _wait_for_person(state: RunState, task: Task, kind: QuestionKind) -> None:
    if task.status is not StepStatus.WAITING:
        task.set_status(StepStatus.WAITING)
    if kind is QuestionKind.INPUT or state.settings.rules < RULES:
        ask(state, kind, task)
    else:
        approvals.request_approval(state, task)
        enqueue_if_approved(state, task)


def enqueue_if_approved(state: RunState, task: Task) -> None:
    """Make a call ready if it is approved. An offer only keeps its approval."""
    if approvals.may_run(state, task) and not task.is_offer:
        enqueue(state, task)


def enqueue(state: RunState, task: Task) -> None:
    """Make a call ready, so that it needs only a free slot."""
    if task.status is not StepStatus.READY:
        task.set_status(StepStatus.READY)
    state.queue.arrivals += 1
    heapq.heappush(state.queue.ready, (-task.rank, state.queue.arrivals, task))


def start(state: RunState, task: Task, attempt: int) -> None:
    """Record that an attempt at a call has started."""
    task.set_status(StepStatus.RUNNING)
    task.attempt = attempt
    state.active.calls.add(task)
    state.charges.calls.add(task)
    if task.iteration and task.node.commits:
        state.charges.writing.add(task.outermost)
    if state.waits.receipts and task.node.commits:
        signals.note_write(state, task)
    task.writes_seen = 0
    for resource in state.tools[str(task.tool)].resources:
        state.write_counts[resource] += task.node.commits
        task.writes_seen += state.write_counts[resource]


def delay(state: RunState, task: Task, seconds: float) -> None:
    """Start the timer of a sleep, a wait or a retry."""
    task.delay = seconds
    state.active.delayed.add(task)
    state.queue.to_delay.append(task)


def end_delay(state: RunState, task: Task) -> None:
    """Complete a sleep, or admit a call for its next attempt."""
    release(state, task)
    if task.tool == SLEEP.name:
        complete(state, task, None)
    else:
        admit(state, task)


# Finishing


def complete(state: RunState, task: Task, result: object) -> None:
    """Finish a task with its result. A `return` also withdraws the steps after it."""
    task.result = result
    finish(state, task, StepStatus.COMPLETED)
    if state.holds.risks:
        holds.clear_risks(state, task)
    if isinstance(task.node.step, ReturnStep):
        state.returned = task
        later = [other for other in state.tasks.values() if other.position > task.position]
        acting = {other.outermost for other in later if other.may_be_acting}
        for other in later:
            if other.outermost not in acting:
                withdraw(state, other)


def mark_unknown(state: RunState, task: Task, error: str) -> None:
    """Ask a person whether a write has happened."""
    task.in_doubt = True
    holds.record_unknown(state, task)
    finish(state, task, StepStatus.UNKNOWN, error)
    ask(state, QuestionKind.UNKNOWN, task)


def refuse(state: RunState, task: Task, refusal: events.Rejected | events.Skipped) -> None:
    """Fail a task that a person has rejected, or waive one that they have skipped."""
    task.approval.refusal = None
    if isinstance(refusal, events.Skipped):
        if task.tool:  # so that a replay gives the skip to the same one of several equal calls
            task.writes_seen = state.writes_to(task.tool)
        waive(state, task)
    else:
        error = refusal.describe("the user rejected it")
        finish(state, task, StepStatus.FAILED, error, Cause.REJECTED)


def waive(state: RunState, task: Task) -> None:
    """Skip a task on a person's word. The steps that need its result are then skipped too."""
    task.is_waived = state.has_waived = True
    if isinstance(step := task.node.step, BlockStep):
        task.result = dict.fromkeys(step.outputs)
    finish(state, task, StepStatus.SKIPPED)


def finish(
    state: RunState,
    task: Task,
    status: StepStatus,
    error: str | None = None,
    cause: Cause | None = None,
) -> None:
    """End a task's current attempt. If that settles it, unblock its dependents."""
    task.set_status(status)
    task.error, task.cause = error, cause
    if task.tool and (state.untrusted.results or state.thread or state.tools[task.tool].untrusted):
        untrusted.record_outcome(state, task)
    if status is StepStatus.FAILED and not task.is_settled:
        offers.withdraw_all(state, state.generation + 1)
    release(state, task)
    if status not in (StepStatus.READY, StepStatus.WAITING):
        if task.relay.questions:
            _close_questions(state, task, task.relay.questions)
        if state.settings.turns and status is not StepStatus.UNKNOWN:
            state.conversation.news.append(task)
    if task.block:
        for call in task.block.calls:  # such as reads that were issued ahead, and never used
            if not (call.is_settled or call.may_be_acting or call.status is StepStatus.FAILED):
                withdraw(state, call)
    if task.is_settled:
        if task.iteration and (block := task.iteration.loop.block):
            block.settled.append(task)
            state.queue.unblocked.append(task.iteration.loop)
        for dependent in task.dependents:
            dependent.unmet -= 1
            check_dependencies(state, dependent)
        task.dependents = []
    elif status is StepStatus.FAILED:
        state.repair.failures[task] = None


def withdraw(state: RunState, task: Task) -> None:
    """Skip a task that is no longer wanted, and abort any work in progress for it."""
    if task.status not in (StepStatus.COMPLETED, StepStatus.SKIPPED):
        task.set_status(StepStatus.SKIPPED)
        task.error, task.is_withdrawn = None, True
    if task in state.active.calls:
        state.queue.to_abort.append(task)
    _close_questions(state, task, task.relay.questions)
    release(state, task)


def release(state: RunState, task: Task) -> None:
    """Remove a task from every list of pending work, and close the engine's question about it."""
    active, reuse = state.active, state.reuse
    # This runs for every step, and a membership test is cheaper than a method call.
    for tasks in active.calls, active.delayed, active.evaluating, active.prechecking:
        if task in tasks:
            tasks.remove(task)
    for by_task in active.validating, state.repair.failures, reuse.deferred, reuse.restatements:
        if task in by_task:
            del by_task[task]
    if task in state.trial.held:
        del state.trial.held[task]
    if task in active.predicting:
        active.predicting.remove(task)
    if state.offers.by_id:
        offers.withdraw(state, task.id)
    if task.question is not None:
        if pending := state.questions.pop(task.question, None):
            approvals.record_withdrawal(state, pending)
        task.question = None


# Questions


def ask(state: RunState, kind: QuestionKind, task: Task | None = None) -> None:
    """Open a question of the engine's own, about a task or about the whole run."""
    number = ask_caller(state, PendingQuestion(kind, task))
    if task:
        task.question = number


def ask_caller(state: RunState, pending: PendingQuestion) -> int:
    """Open a question for a person or the parent run, and return its number."""
    state.questions_asked += 1
    state.questions[state.questions_asked] = pending
    return state.questions_asked


def pause_for_child(state: RunState, task: Task, paused: events.ChildPaused) -> None:
    """Relay the questions of a paused sub-agent. One that is already open keeps its number."""
    task.in_doubt = paused.has_acted
    state.blocking_limit = paused.limit or state.blocking_limit
    finish(state, task, StepStatus.READY if paused.limit else StepStatus.WAITING)
    known = {pending.child_number: pending for pending in task.relay.questions}
    numbers = {question.number for question in paused.questions}
    _close_questions(state, task, [old for number, old in known.items() if number not in numbers])
    for question in paused.questions:
        state.waits.has_relayed_deadline |= question.due_at is not None
        if question.number in task.relay.decisions:  # it was decided while the sub-agent ran
            enqueue(state, task)
        elif question.number not in known:
            _relay_question(state, task, question)


def relay_decision(
    state: RunState, pending: PendingQuestion, task: Task, decision: events.Decision
) -> None:
    """Pass a decision down to the task's sub-agent, or finish the task's own callback with it."""
    _close_questions(state, task, [pending])
    if number := pending.child_number:
        task.relay.decisions[number] = replace(decision, question=number)
        if task.status is not StepStatus.RUNNING and task not in state.active.delayed:
            enqueue(state, task)
    elif isinstance(decision, events.Answered):
        complete(state, task, decision.result)
    elif isinstance(decision, events.Rejected):
        refuse(state, task, decision)


def _relay_question(state: RunState, task: Task, question: Question) -> None:
    """Put a task's question to the steering model if it may answer, or else to the caller."""
    task.relay.questions.append(pending := PendingQuestion(question.kind, task, question))
    is_steered = state.settings.turns and not state.conversation.conclusion
    if is_steered and question.audience is not Audience.PERSON:
        state.conversation.callbacks.append(pending)
    else:
        ask_caller(state, pending)


def _close_questions(state: RunState, task: Task, closing: Collection[PendingQuestion]) -> None:
    if not closing:
        return
    for pending in state.questions.values():
        if pending in closing:
            approvals.record_withdrawal(state, pending)
    state.questions = {n: q for n, q in state.questions.items() if q not in closing}
    state.conversation.callbacks = [q for q in state.conversation.callbacks if q not in closing]
    task.relay.questions = [q for q in task.relay.questions if q not in closing]


def _callback_question(args: dict[str, Any]) -> Question:
    intent, text = str(args["intent"]), as_text(args["message"])
    if details := {k: v for k, v in args.items() if k not in ("intent", "message")}:
        text += f"\n{as_text(details)}"
    return Question(QuestionKind.INPUT, None, text, intent=intent, audience=audience_of(intent))
