"""The engine's one move: take an event, and say what to do next."""

import heapq
from collections.abc import Iterable, Iterator

from foreplan.engine import commands, turns
from foreplan.engine.charges import is_at_step_cap, is_at_step_limit
from foreplan.engine.commands import Call, Command, End
from foreplan.engine.events import Event
from foreplan.engine.limits import allowed_concurrency
from foreplan.engine.questions import Question
from foreplan.engine.recovery import next_rung
from foreplan.engine.reuse import unaccounted_problem
from foreplan.engine.state import OUTPUT, Ask, Queued, RunState, Task
from foreplan.engine.status import QuestionKind, RunStatus, StepStatus
from foreplan.engine.transitions import apply
from foreplan.plan.spec import SLEEP

_OPEN = StepStatus.PENDING, StepStatus.RUNNING


def advance(state: RunState, event: Event) -> list[Command]:
    """Apply an event to the state, and return the commands that the driver must now perform."""
    apply(state, event)
    if state.status is not RunStatus.RUNNING:
        return []
    if state.ending:
        # A turn that fails leaves the work as it stands, for the model to have another go.
        is_lost_turn = bool(state.turns and state.plan) and state.ending[0] is RunStatus.FAILED
        return [End(*state.ending, interrupted=is_lost_turn)]
    issued = [] if state.agenda.is_tidy else list(_housekeeping(state))
    # Nothing is decided until every step that can be is resolved, so that the best gets the slot.
    if state.evaluating or state.foreseeing or (state.turns and state.is_consulting):
        return issued
    if rung := next_rung(state):
        return [*issued, rung]
    if state.agenda.ready or state.agenda.crowded:
        issued += _calls(state)
    if not (state.in_flight or state.delayed or state.vetting or state.is_consulting):
        issued.append(_when_idle(state))
    return issued


def _when_idle(state: RunState) -> Command:
    if state.deferred and not (state.questions or state.stalled):
        task = next(iter(state.deferred))
        return commands.Refuse(task.id, task.attempt, unaccounted_problem(state))
    return commands.TakeTurn() if turns.is_due(state) else _ending(state)


def replay(history: Iterable[Event]) -> RunState:
    """The state after these events. It does not depend on how they were scheduled."""
    state = RunState()
    for event in history:
        apply(state, event)
    return state


def _housekeeping(state: RunState) -> Iterator[Command]:
    agenda = state.agenda
    if agenda.plan_wanted:
        yield commands.RequestPlan()
    if agenda.diagnosis_wanted:
        yield commands.Diagnose()
    for task in agenda.aborts:
        yield commands.Abort(task.id, task.attempt)
    for task in agenda.retries:
        yield commands.StartTimer(task.id, task.attempt, task.delay, task.tool != SLEEP.name)
    for task in agenda.foreseeable:
        if task.status is StepStatus.PENDING and task.unmet and task not in state.foreseeing:
            state.foreseeing.add(task)
            yield commands.Foresee(task.id)
    for task in agenda.evaluable:
        if task not in state.evaluating and task.status in _OPEN:
            state.evaluating.add(task)
            yield commands.Evaluate(task.id)
    for task in dict.fromkeys(agenda.unvetted):
        if task in state.vetting:
            yield commands.Vet(task.id, state.vetting[task])
    agenda.unvetted = []
    agenda.plan_wanted = agenda.diagnosis_wanted = False
    agenda.aborts, agenda.retries, agenda.foreseeable, agenda.evaluable = [], [], [], []


def _calls(state: RunState) -> Iterator[Call]:
    agenda, limits = state.agenda, state.limits
    room = 1 if state.turns and not state.turns.parallel else allowed_concurrency(limits)
    while len(state.in_flight) < room and (entry := _next_in_line(state)):
        *_, task = entry
        is_capped = task not in state.counted and is_at_step_cap(state)
        if task.status is not StepStatus.READY or task in state.in_flight or is_capped:
            continue
        is_in_question = state.repair.is_revising or state.repair.is_doomed or state.proposal
        if task.node.commits and is_in_question:
            agenda.held.append(entry)
        elif _is_crowded(state, str(task.tool)):
            heapq.heappush(agenda.crowded.setdefault(str(task.tool), []), entry)
        elif task not in state.counted and is_at_step_limit(state):
            state.stalled = f"the limit of {limits.steps} steps is reached"
        else:
            state.in_flight.add(task)
            state.counted.add(task)
            yield Call(task.id, max(task.attempt, state.last_attempts.get(task.id, 0)) + 1)


def _next_in_line(state: RunState) -> Queued | None:
    if not state.agenda.crowded:
        return heapq.heappop(state.agenda.ready) if state.agenda.ready else None
    with_room = (h for tool, h in state.agenda.crowded.items() if not _is_crowded(state, tool))
    heaps = [heap for heap in (state.agenda.ready, *with_room) if heap]
    return heapq.heappop(min(heaps, key=lambda heap: heap[0][:2])) if heaps else None


def _is_crowded(state: RunState, tool: str) -> bool:
    limit = state.limits.tool_concurrency.get(tool)
    return limit is not None and sum(task.tool == tool for task in state.in_flight) >= limit


def _ending(state: RunState) -> End:
    """How the run ends, now that nothing is under way."""
    if state.questions:
        return End(RunStatus.WAITING, _awaited(state, next(iter(state.questions.values()))))
    needs_turn = bool(state.turns) and not state.talk.conclusion
    is_held_by_limit = state.plan is None or state.repair.is_revising or needs_turn
    if state.stalled and (is_held_by_limit or _has_ready_task(state)):
        return End(RunStatus.WAITING, state.stalled)
    if failures := state.repair.failures:
        return End(RunStatus.FAILED, _failure(state, min(failures, key=lambda task: task.position)))
    return End(RunStatus.COMPLETED)


def _has_ready_task(state: RunState) -> bool:
    return any(task.status is StepStatus.READY for task in state.tasks.values())


def _awaited(state: RunState, asked: Ask) -> str:
    match asked:
        case Ask(_, Task() as task, Question(step=str())):
            return f"the sub-agent of `{task.id}` needs a decision"
        case Ask(QuestionKind.INPUT, None):
            return "the agent needs an answer"
        case Ask(QuestionKind.UNKNOWN, Task() as task):
            return f"`{task.id}` may or may not have acted: {task.error}"
        case Ask(QuestionKind.APPROVAL, Task() as task):
            return f"`{task.id}` needs approval"
        case Ask(QuestionKind.INPUT, Task() as task):
            return f"`{task.id}` needs an answer"
        case Ask(QuestionKind.ESCALATION):
            return _failure(state, state.repair.in_hand[0])
    return "the plan needs a review"


def _failure(state: RunState, task: Task) -> str:
    what = "the output" if task.id == OUTPUT else f"`{task.id}`"
    stopped = state.repair.exhausted
    return f"{what} failed: {task.error}" + (f". Recovery stopped: {stopped}" if stopped else "")
