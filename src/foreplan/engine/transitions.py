"""How each event changes the state. Replaying a journal needs nothing else.

`apply` routes an event to the module that owns the affected part of the state. The events that
start, stop and resume the whole run are handled here.
"""

from foreplan.engine import (
    approvals,
    budget,
    decisions,
    events,
    holds,
    lifecycle,
    offers,
    recovery,
    reuse,
    revisions,
    subtasks,
    turns,
    untrusted,
    waits,
)
from foreplan.engine.events import Event
from foreplan.engine.policy import Approval
from foreplan.engine.state import RunState, Settings, WorkQueue
from foreplan.engine.status import OPEN, QuestionKind, RunStatus, StepStatus
from foreplan.engine.tasks import Task
from foreplan.engine.undo import UndoState
from foreplan.plan import Effect, ToolSpec
from foreplan.plan.ordering import is_expectation
from foreplan.plan.schemas.types import fields
from foreplan.plan.spec import ASK_USER
from foreplan.plan.steps import ReturnStep, names_used


def apply(state: RunState, event: Event) -> None:
    """Fold an event into the state. An event that has no case here changes nothing.

    Raises:
        IllegalTransitionError: If the event cannot happen in this state.
    """
    match event:  # the most frequent events come first
        case events.StepResolved(step, args):
            reuse.resolve(state, state.tasks[step], args)
        case events.StepStarted(step, attempt):
            lifecycle.start(state, state.tasks[step], attempt)
        case events.StepCompleted(step, attempt, result):
            if task := _current_task(state, step, attempt):
                lifecycle.complete(state, task, result)
        case events.StepFailed(step, attempt):
            if task := _current_task(state, step, attempt):
                recovery.fail(state, task, event)
        case events.StepRequeued(step, attempt):
            if task := _current_task(state, step, attempt):
                lifecycle.finish(state, task, StepStatus.READY)
        case events.ChildPaused(step, attempt):
            if task := _current_task(state, step, attempt):
                lifecycle.pause_for_child(state, task, event)
                waits.deliver(state)
        case events.RisksReported(step, attempt, risks):
            if task := _current_task(state, step, attempt):
                holds.record_child_risks(state, task, risks)
        case events.ResolvedWithMissingValues(step, args, missing):
            state.tasks[step].approval.missing_references = missing
            reuse.resolve(state, state.tasks[step], args)
        case events.CallValidated(step, question):
            if task := offers.find_validating(state, step, question):
                _apply_validation(state, task, event)
        case events.PrecheckPassed(step):
            state.active.prechecking.discard(state.tasks[step])
        case events.StepBypassed(step):
            lifecycle.finish(state, state.tasks[step], StepStatus.SKIPPED)
        case events.LoopOpened(step, items):
            subtasks.open_loop(state, state.tasks[step], items)
        case events.CallIssued(block):
            subtasks.add_block_call(state, state.tasks[block], event)
        case events.Printed(step, text):
            subtasks.record_output(state, state.tasks[step], text)
        case events.BlockSuspended(step):
            state.active.evaluating.discard(state.tasks[step])
            state.queue.to_predict[state.tasks[step]] = None
        case events.CallsPredicted(step):
            subtasks.add_predicted_calls(state, state.tasks[step], event)
        case events.CallsCounted(step, count):
            budget.record_count(state, state.tasks[step], count)
        case events.RetryDue(step, attempt):
            if (task := _current_task(state, step, attempt)) and task in state.active.delayed:
                lifecycle.end_delay(state, task)
        case events.WaitStarted(step, attempt, due_at):
            if (task := _current_task(state, step, attempt)) and task in state.active.delayed:
                waits.start(state, task, due_at)
        case events.LimitReached(reason, step, attempt):
            state.blocking_limit = reason
            if step is None:
                state.is_planner_busy = False
            elif task := _current_task(state, step, attempt):
                lifecycle.finish(state, task, StepStatus.READY)
        case _:
            _apply_run_event(state, event)
    if state.reuse.unfinished:
        reuse.offer_late_results(state)
    if state.queue.unblocked:
        _sort_unblocked(state)


def _apply_run_event(state: RunState, event: Event) -> None:
    """Apply an event that is not about a single step."""
    untrusted.observe(state, event)
    match event:
        case events.RunStarted():
            _start_run(state, event)
        case events.RunEnded():
            _stop_run(state, event)
        case events.RunResumed():
            _resume_run(state, event)
        case events.ThreadLoaded():
            state.awaits_thread, state.thread = False, event
            state.inputs = event.inputs | state.inputs
        case events.PlanDrafted(plan, tools) if not state.trial.count:  # it would undo a trial
            revisions.register_tools(state, tools)
            revisions.adopt(state, plan)
        case events.TrialStarted(plan, tools) if not (state.plan or state.proposal):
            revisions.register_tools(state, tools)
            revisions.start_trial(state, plan)
        case events.PlanAccepted(plan, tools, doubt=str(doubt)):
            revisions.register_tools(state, tools)
            state.trial.doubt, state.trial.alternatives = doubt, event.alternatives
            revisions.propose(state, plan, by_weak_model=event.by_weak_model)
        case events.PlanAccepted(plan, tools) | events.PlanRevised(plan, tools):
            revisions.register_tools(state, tools)
            revisions.propose(state, plan, by_weak_model=event.by_weak_model)
        case events.PlanningFailed(reason):
            state.forced_end = RunStatus.FAILED, reason
        case events.RevisionStarted(steps):
            recovery.start_revising(state, steps)
        case events.RevisionFailed():
            recovery.stop_revising(state, event)
        case events.RecoveryExhausted(steps, reason):
            recovery.exhaust(state, steps, reason)
        case events.Diagnosed(diagnosis):
            recovery.escalate(state, diagnosis)
        case events.TurnStarted():
            turns.start(state)
        case events.TurnReplied():
            turns.record_exchange(state, event)
        case events.ExpirySet(numbers, due_at):
            state.waits.deadlines |= dict.fromkeys(numbers, due_at)
        case events.ChargeRequested():
            budget.charge(state, event)
        case _ if isinstance(event, events.TurnAction):
            turns.apply_action(state, event)
        case _ if isinstance(event, events.Decision):
            decisions.apply_decision(state, event)


def _current_task(state: RunState, step: str, attempt: int) -> Task | None:
    """Return the task that an answer is for, or `None` if that attempt has been aborted."""
    task = state.tasks.get(step)
    if task is None or task.attempt != attempt or task.is_settled:
        return None
    return task


def _apply_validation(state: RunState, task: Task, validated: events.CallValidated) -> None:
    if not validated.error or task.approval.edits:
        approvals.record_validation(state, task, validated)
        lifecycle.enqueue_if_approved(state, task)
    elif task.is_offer:  # earlier steps may yet make it valid, so it is validated again in its turn
        offers.withdraw(state, task.id)
    else:
        lifecycle.finish(state, task, StepStatus.FAILED, validated.error, validated.cause)


# Tasks whose dependencies have settled


def _sort_unblocked(state: RunState) -> None:
    """Fail, skip or queue each unblocked task. That may unblock others."""
    queue = state.queue
    while queue.unblocked:
        task = queue.unblocked.popleft()
        is_draft = not (state.versions or state.trial.plan)
        if task.status not in OPEN or (is_draft and not _may_start_in_draft(state, task)):
            continue
        if task.iterations and not task.block and (failed := subtasks.failed_member(state, task)):
            lifecycle.finish(state, task, StepStatus.FAILED, failed.error, failed.cause)
        elif task.node.requires and (failed := _failed_requirement(state, task)):
            lifecycle.finish(state, task, StepStatus.SKIPPED, failed.error)
        elif state.has_waived and _needs_waived_result(state, task):
            lifecycle.waive(state, task)
        elif not (state.settings.turns and turns.waits_for_batch(state, task)):
            queue.to_evaluate.append(task)


def _may_start_in_draft(state: RunState, task: Task) -> bool:
    """Return whether a task is harmless enough to start before the whole plan is checked."""
    tools = task.tools
    needs_person = ASK_USER.name in tools or any(map(state.needs_approval, tools))
    is_slow = any(state.tools[tool].is_delegate or state.tools[tool].is_wait for tool in tools)
    return not (task.node.commits or task.block or needs_person or is_slow)


def _failed_requirement(state: RunState, task: Task) -> Task | None:
    required = (state.tasks[name] for name in task.node.requires)
    return next((other for other in required if other.error is not None), None)


def _needs_waived_result(state: RunState, task: Task) -> bool:
    step = task.node.step
    # A `return` and an `expect` guard other steps, so they still run, and see the result as None.
    if isinstance(step, ReturnStep) or is_expectation(step):
        return False
    used = (state.named(name, task.iteration) for name in names_used(step))
    return task.status is StepStatus.PENDING and any(other and other.is_waived for other in used)


# Starting, stopping and resuming the run


def _start_run(state: RunState, started: events.RunStarted) -> None:
    state.goal, state.inputs = started.goal, started.inputs
    state.origin, state.today = started.origin, started.today
    state.instructions, state.output_schema = started.instructions, started.output_schema
    state.status = RunStatus.QUEUED if started.is_queued else RunStatus.RUNNING
    state.awaits_thread = started.thread is not None
    state.has_given_plan = not (started.needs_plan or started.turns or started.planned_in_thread)
    state.settings = Settings(
        limits=started.limits,
        recovery=started.recovery,
        approval=started.approval,
        review=started.review,
        turns=started.turns,
        model_settings=started.model_settings,
        rules=started.rules,
    )
    state.undo = None if started.undo is None else UndoState(started.undo)
    state.holds.inherited_risks = started.risks
    state.holds.earlier_writes = frozenset(started.earlier_writes)
    state.queue.plan_wanted = started.needs_plan
    state.is_planner_busy = not started.turns


def _stop_run(state: RunState, ended: events.RunEnded) -> None:
    state.status, state.reason = ended.status, ended.reason
    state.is_over = not ended.interrupted and ended.status is not RunStatus.WAITING
    state.blocking_limit = ended.limit or state.blocking_limit
    if ended.interrupted and ended.status is RunStatus.FAILED:  # its questions stay open
        state.forced_end = None
    state.is_idle, state.waits.due_at = ended.is_idle, ended.due_at
    _interrupt_work(state)
    if state.is_over:
        _close_open_tasks(state)


def _resume_run(state: RunState, resumed: events.RunResumed) -> None:
    """Update the settings, and rebuild the queue from the tasks, as a replay issues no commands."""
    _interrupt_work(state)  # first, as the tools' effects at the time of the call are what counts
    was_at_limit = budget.is_at_revision_limit(state)
    extended = {spec.name for spec in resumed.tools if _has_new_parameter(state, spec)}
    revisions.register_tools(state, resumed.tools)

    state.instructions = state.instructions or resumed.instructions
    state.output_schema = state.output_schema or resumed.output_schema
    settings = state.settings
    settings.limits = resumed.limits
    settings.rules = max(settings.rules, resumed.rules)
    settings.review |= resumed.review
    settings.prices |= resumed.prices
    settings.model_settings = settings.model_settings | resumed.model_settings
    is_stricter = resumed.approval is Approval.WRITES and settings.approval is not Approval.WRITES
    if is_stricter:
        settings.approval = resumed.approval
    state.status, state.reason, state.is_over = RunStatus.RUNNING, None, False
    state.forced_end = state.blocking_limit = state.waits.due_at = None

    state.active.evaluating.clear()
    state.active.prechecking.clear()
    state.active.predicting.clear()
    state.reuse.deferred.clear()
    state.reuse.restatements.clear()
    state.trial.held.clear()
    state.queue = WorkQueue(plan_wanted=not (state.plan or state.proposal or settings.turns))
    state.is_planner_busy = state.queue.plan_wanted
    _reschedule_offers(state, extended)
    if is_stricter:
        offers.predict_again(state)
    # A block is replayed in any case, so that it fails before its next write if it diverges.
    tasks = state.started_blocks if state.is_idle and not extended else state.tasks.values()
    state.is_idle = False
    for task in tasks:
        if task.tool in extended and task.approval.shown is not None:
            _request_new_approval(state, task)
        else:
            _reschedule(state, task)
    if resumed.retry:
        revisions.retry_failures(state)
    elif was_at_limit and not budget.is_at_revision_limit(state) and _is_escalated(state):
        recovery.reset(state)


def _interrupt_work(state: RunState) -> None:
    """Make each running write `unknown`, and each other running call ready again."""
    tasks = () if state.is_idle else state.tasks.values()
    for task in [task for task in tasks if task.status is StepStatus.RUNNING]:
        spec = state.tools.get(str(task.tool))
        # A sub-agent can be resumed, as its own journal knows what it has done.
        if spec and spec.effect is Effect.WRITE and not spec.is_delegate:
            lifecycle.mark_unknown(state, task, "interrupted")
        elif task.tool:
            task.in_doubt |= task.node.commits
            lifecycle.finish(state, task, StepStatus.READY)
    state.active.calls.clear()
    recovery.interrupt(state)
    state.is_planner_busy = False


def _close_open_tasks(state: RunState) -> None:
    state.trial.plan = None  # its tasks cannot continue after a retry
    for task in reversed(state.tasks.values()):  # so that a loop's steps come before the loop
        if task.status in (StepStatus.COMPLETED, StepStatus.FAILED, StepStatus.UNKNOWN):
            continue
        if task.may_be_acting:
            lifecycle.mark_unknown(state, task, "interrupted")
        elif task.status is StepStatus.RUNNING and (failed := subtasks.failed_member(state, task)):
            lifecycle.finish(state, task, StepStatus.FAILED, failed.error, failed.cause)
            task.is_withdrawn = True
        else:
            lifecycle.withdraw(state, task)
    state.questions.clear()


def _reschedule(state: RunState, task: Task) -> None:
    if task in state.active.delayed:
        state.queue.to_delay.append(task)
    elif task in state.active.validating:
        state.queue.to_validate.append(task)
    elif task.status is StepStatus.READY:
        lifecycle.admit(state, task)
    else:
        lifecycle.check_dependencies(state, task)


def _reschedule_offers(state: RunState, extended: set[str]) -> None:
    outdated = [offer for offer in state.offers.by_id.values() if offer.tool in extended]
    for offer in outdated:
        if not offer.approval.refusal:
            offers.withdraw(state, offer.id)
    if outdated:
        offers.predict_again(state)
    state.queue.to_validate += (task for task in state.active.validating if task.is_offer)


def _has_new_parameter(state: RunState, spec: ToolSpec) -> bool:
    old = state.tools.get(spec.name, spec)
    return not fields(spec.parameters).keys() <= fields(old.parameters).keys()


def _request_new_approval(state: RunState, task: Task) -> None:
    """Ask again, because what was shown lacks an argument that the tool will now receive."""
    if task.status in (StepStatus.READY, StepStatus.WAITING):
        lifecycle.release(state, task)
        approvals.revoke(task)
        lifecycle.admit(state, task)


def _is_escalated(state: RunState) -> bool:
    return any(pending.kind is QuestionKind.ESCALATION for pending in state.questions.values())
