"""How a plan comes into force: as a draft, a trial, the first plan or a revision, or on a retry.

Theory of operation
-------------------
The engine never patches a plan. A model's reply is merged with the current plan before it arrives
(see `foreplan.plan.amendment`), so a revision is a whole, checked plan that still contains the
finished steps. Each revision, and each retry of the failed steps, starts a new *generation*.

`adopt` makes the tasks match the new plan in three steps:

1. Choose the tasks to keep. A task is kept if it has started or finished, and its step and all the
   steps whose results it uses are unchanged. A *committed* step, which has had a side effect or
   may have, is always kept: an amendment cannot replace it, or what it was computed from.
2. Drop the other tasks. Each first offers what a successor may need: its outcome (`reuse`), its
   idempotency key (`keys`), and its unused approval or open question (`approvals`).
3. Create a task for each step that has none, and record which steps the revision has touched, as
   their writes may have to wait for a person (`holds`).

So finished work survives in two ways. A kept task is simply still there. A dropped task, such as
an iteration of a loop that failed halfway, passes its outcome to the equal call of the new plan
when that call's arguments are known.

No write starts while a revision is being written, so the committed steps that the model was shown
are the only ones. A draft, which is the checked beginning of a first plan, is adopted by the same
code. It starts no generation, and only its reads may run. So is a plan on trial (see `trials`).
"""

from collections.abc import Collection

from foreplan.engine import (
    approvals,
    holds,
    keys,
    lifecycle,
    offers,
    recovery,
    reuse,
    signals,
    turns,
)
from foreplan.engine.failures import PlanVersion
from foreplan.engine.state import RunState
from foreplan.engine.status import Cause, QuestionKind, StepStatus
from foreplan.engine.tasks import OUTPUT, Provenance, Task
from foreplan.plan import Plan, TaskGraph, ToolSpec
from foreplan.plan.expressions import Expr
from foreplan.plan.graph import build_graph
from foreplan.plan.ordering import Node
from foreplan.plan.spec import BUILT_INS, CLOCK, SLEEP
from foreplan.plan.steps import CallStep, ReturnStep, has_blocks, tools_called, walk


def register_tools(state: RunState, specs: tuple[ToolSpec, ...]) -> None:
    """Add or update the specs of the tools that the plan may call."""
    state.tools |= BUILT_INS | {spec.name: spec for spec in (SLEEP, CLOCK, *specs)}


def start_trial(state: RunState, plan: Plan) -> None:
    """Run a checked plan with all but its reads held."""
    redo = _loops_in_other_order(state, plan)
    state.trial.plan = plan
    state.trial.count += 1
    adopt(state, plan, redo)


def propose(state: RunState, plan: Plan, *, by_weak_model: bool) -> None:
    """Activate a checked plan, or ask a person to review it first."""
    state.is_planner_busy = False
    if state.settings.review or (state.trial.doubt is not None and not state.plan):
        state.proposal = plan
        lifecycle.ask(state, QuestionKind.REVIEW)
    else:
        activate(state, plan, by_weak_model=by_weak_model)


def activate(
    state: RunState, plan: Plan, *, is_reviewed: bool = False, by_weak_model: bool = False
) -> None:
    """Make a plan the current version, and run again the failed steps that it repairs."""
    repaired = list(state.repair.failures) if state.settings.turns else state.repair.targets
    failures = tuple(recovery.failure_of(state, task) for task in repaired)
    reordered = _loops_in_other_order(state, plan) if state.trial.plan else []
    state.generation += bool(state.versions)
    state.versions.append(PlanVersion(plan, failures))
    state.proposal = None
    holds.record_misfit(state, repaired)
    recovery.reset(state, repaired=failures)
    author = Provenance(state.generation, state.generation, by_weak_model)
    if plan == state.trial.plan:  # it simply continues
        holds.assign_first_provenance(state, None if is_reviewed else author)
    else:
        adopt(state, plan, [*repaired, *reordered], author=None if is_reviewed else author)
    if state.trial.plan:
        _end_trials(state)
    turns.start_batch(state)


def _loops_in_other_order(state: RunState, plan: Plan) -> list[Task]:
    """Return the open loops, if their iterations are not ordered as this plan would order them."""
    tasks = state.tasks.values() if plan.ordered != state.is_ordered else ()
    return [task for task in tasks if task.iterations]


def _end_trials(state: RunState) -> None:
    """Continue the tasks that the accepted plan has kept from a trial."""
    held, state.trial.held, state.trial.plan = state.trial.held, {}, None
    for task in held:
        lifecycle.admit(state, task)
    for task in state.tasks.values():
        if task.unmet:  # it may now be worth a precheck
            lifecycle.check_dependencies(state, task)


def retry_failures(state: RunState) -> None:
    """Run each failed step again, together with the reads whose results it failed on."""
    if not state.plan or state.proposal:
        return
    failed = list(state.repair.failures)
    on_bad_data = (t for t in failed if t.cause in (*recovery.UNSTARTABLE, Cause.UNEXPECTED))
    reads = [read for task in on_bad_data for read in _reads_to_redo(state, task)]
    for read in reads:
        reuse.discard_result(state, read)
    signals.void_timeouts(state)
    state.generation += 1
    recovery.reset(state)
    adopt(state, state.plan, redo=[*failed, *reads])
    approvals.forget_expiries(state)


def _reads_to_redo(state: RunState, failed: Task) -> list[Task]:
    sources = list(recovery.sources_of(state, failed))
    if failed.block and any(call.may_have_written for call in failed.block.calls):
        # The block must reach its writes again, so it keeps all that led to them.
        sources = failed.block.calls_since_last_write()
    return [task for task in sources if not task.node.commits and task.args is not None]


def adopt(
    state: RunState, plan: Plan, redo: Collection[Task] = (), author: Provenance | None = None
) -> None:
    """Make the tasks match a plan or a draft, keeping the work that is still valid under it.

    Args:
        state: The run.
        plan: The whole plan, including its finished steps.
        redo: Tasks whose top-level steps must run again even if they are unchanged.
        author: The provenance of the steps that a model has added or changed. `None` for a draft,
            a retry, or a plan that a person has reviewed.
    """
    steps = list(plan.steps)
    if (state.plan or state.trial.plan) and not state.settings.turns:
        steps.append(ReturnStep(id=OUTPUT, value=plan.output or Expr.of(None)))
    graph = build_graph(steps, state.tools, ordered=plan.ordered)
    before = dict(state.tasks)
    is_replayed = bool(state.generation) and (
        has_blocks(plan.steps) or any(task.block for task in before.values())
    )
    kept = _steps_to_keep(state, graph, {task.outermost for task in redo}, is_replayed)
    for task in before.values() if is_replayed else ():
        successor = graph.nodes.get(task.id)
        if not task.iteration and not (successor and _continues(successor, task)):
            reuse.note_replaced_step(state, task)
    _drop_all_but(state, kept, is_replayed)

    new = []
    for node in graph.nodes.values():
        if node.id in state.tasks:
            state.tasks[node.id].node = node
        else:
            old = before.get(node.id)
            introduced_in = old.introduced_in if old and _continues(node, old) else state.generation
            new.append(Task(node, introduced_in, created_in=state.generation))
    lifecycle.add_tasks(state, new)
    holds.assign_provenance(state, before, graph, author)

    ranks = graph.remaining()
    positions = {node_id: position for position, node_id in enumerate(graph.nodes)}
    for task in state.tasks.values():
        if task.iteration is None:
            task.position, task.rank = positions[task.id], ranks[task.id]
        else:
            task.position = positions[task.outermost.id]
    state.queue.resume_writes()


def _continues(node: Node, old: Task) -> bool:
    """Return whether a step is the old one of the same id, and not a new step.

    A write that gets other arguments, or another tool, before it is made is still the same write.
    """
    if old.node.step == node.step:
        return True
    if not (old.node.commits and node.commits):
        return False
    if old.block:
        return set(tools_called(node.step)).issuperset(old.tools)
    before, after = (
        [s for s in walk([n.step]) if isinstance(s, CallStep)] for n in (old.node, node)
    )
    has_same_tools = [call.tool for call in before] == [call.tool for call in after]
    has_same_arguments = [call.args for call in before] == [call.args for call in after]
    return has_same_tools or has_same_arguments


def _steps_to_keep(
    state: RunState, graph: TaskGraph, redo: set[Task], is_replayed: bool
) -> set[str]:
    """Return the ids of the steps that have started or finished, and mean what they did before."""
    unchanged: set[str] = set()
    kept: set[str] = set()
    batches = graph.batches() if state.tasks else []
    for node in (graph.nodes[name] for batch in batches for name in batch):
        old = state.tasks.get(node.id)
        if old is None or old.node.step != node.step:
            continue
        if state.is_step_committed(old):
            unchanged.add(node.id)
            kept.add(node.id)
        elif old not in redo and unchanged.issuperset(node.uses):
            waits = node.waits_for
            is_in_place = old.node.waits_for == waits and unchanged.issuperset(waits)
            # A read is stale if a write now precedes it, unless the amendment has handled that.
            if is_in_place or (state.generation and not is_replayed):
                unchanged.add(node.id)
                if _is_worth_keeping(old, node, unchanged):
                    kept.add(node.id)
    return kept


def _is_worth_keeping(task: Task, node: Node, unchanged: set[str]) -> bool:
    if task.status is StepStatus.PENDING or task.is_withdrawn or isinstance(node.step, ReturnStep):
        return False
    has_new_wait = not unchanged.intersection(task.node.waits_for).issuperset(node.waits_for)
    has_ended = task.is_settled or task.status is StepStatus.FAILED
    return has_ended or not has_new_wait or not node.commits


def _drop_all_but(state: RunState, kept: set[str], is_replayed: bool) -> None:
    """Have each task offer its outcome and key, and drop those outside the kept steps."""
    state.returned = None
    offers.withdraw_all(state, state.generation)
    reuse.start_generation(state, kept)
    tasks = list(state.tasks.values())
    if is_replayed:  # equal calls must get their outcomes in the order in which they were made
        tasks.sort(key=lambda task: task.position)
    for task in tasks:
        is_dropped = task.outermost.id not in kept
        if state.generation or is_dropped:
            reuse.offer_result(state, task, is_dropped=is_dropped, is_replayed=is_replayed)
            keys.offer_key(state, task, is_dropped=is_dropped)
        if is_dropped:
            approvals.keep_approval(state, task, state.generation)
            _drop(state, task)


def _drop(state: RunState, task: Task) -> None:
    del state.tasks[task.id]
    task.dropped_in = state.generation
    if task.attempt:
        state.last_attempts[task.id] = task.attempt
    has_failed = task.status is StepStatus.FAILED and task.id != OUTPUT
    has_run = task.attempt or (task.args is not None and task.status is StepStatus.COMPLETED)
    has_printed = task.block and task.block.printed
    is_listed = state.generation or state.trial.count
    if is_listed and (has_run or has_failed or has_printed) and not task.reuse.source:
        state.superseded.append(task)
    if task.status is StepStatus.FAILED:
        lifecycle.release(state, task)
    else:
        lifecycle.withdraw(state, task)
