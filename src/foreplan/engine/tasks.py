"""Makes tasks: from a plan when it arrives, and from a loop when its items are known."""

from foreplan.engine.state import OUTPUT, Round, RunState, Task
from foreplan.engine.status import StepStatus
from foreplan.plan import CallStep, LoopStep, Plan, ReturnStep, TaskGraph
from foreplan.plan.expressions import Expr
from foreplan.plan.graph import in_running_order
from foreplan.plan.ordering import Sequencer


def adopt(state: RunState, plan: Plan, *, whole: bool) -> None:
    """Make the tasks match the plan, keeping those that an earlier draft had just the same."""
    steps = list(plan.steps)
    if whole:
        steps.append(ReturnStep(id=OUTPUT, value=plan.output or Expr.of(None)))
    graph = TaskGraph.of(steps, state.tools, ordered=plan.ordered)
    _drop_changed(state, graph)

    new = [Task(node, position=0) for node in graph.nodes.values() if node.id not in state.tasks]
    _link(state, new)
    ranks = graph.remaining()
    positions = {node_id: position for position, node_id in enumerate(graph.nodes)}
    for task in state.tasks.values():
        task.position = positions[_outermost(task).id]
        if task.round is None:
            task.rank = ranks[task.id]


def open_loop(state: RunState, task: Task, loop: LoopStep) -> None:
    """Add a task for each step of each round, in the order that a sequential run would take."""
    ordered = state.plan is None or state.plan.ordered  # only scripts are drafted
    body = loop.steps if ordered else in_running_order(loop.steps)
    ranks = TaskGraph.of(body, state.tools, ordered=ordered).remaining()
    sequencer = Sequencer(state.tools, ordered=ordered)
    outside = len(loop.tries)
    new = []
    for index in range(len(task.items)):
        prefix = f"{task.id}[{index}]"
        ids = {step.id: f"{prefix}.{step.id}" if len(body) > 1 else prefix for step in body}
        task.rounds.append(Round(task, index, ids))
        for step in body:
            tries = (*loop.tries, *(f"{label}[{index}]" for label in step.tries[outside:]))
            node = sequencer.place(ids[step.id], step, tries, ids.get)
            new.append(Task(node, task.position, task.rounds[-1], task.rank + ranks[step.id] - 1))
    _link(state, new)
    for member in new:
        member.dependents.append(task)
    task.unmet = len(new)
    if not new:
        state.agenda.unblocked.append(task)


def members(state: RunState, loop: Task) -> list[Task]:
    return [state.tasks[member] for round_ in loop.rounds for member in round_.ids.values()]


def withdraw(state: RunState, task: Task) -> None:
    """Skip a task that is not wanted any more, and stop whatever is under way for it."""
    if task.status not in (StepStatus.COMPLETED, StepStatus.SKIPPED):
        task.move(StepStatus.SKIPPED)
        task.error = None
    if task in state.in_flight:
        state.agenda.aborts.append(task)
    for under_way in state.in_flight, state.delayed, state.evaluating:
        under_way.discard(task)


def _link(state: RunState, new: list[Task]) -> None:
    state.tasks.update((task.id, task) for task in new)
    for task in new:
        for earlier in map(state.tasks.__getitem__, task.node.waits_for):
            if not earlier.is_settled:
                earlier.dependents.append(task)
                task.unmet += 1
        if not task.unmet:
            state.agenda.unblocked.append(task)


def _drop_changed(state: RunState, graph: TaskGraph) -> None:
    kept: set[str] = set()
    for node in graph.nodes.values():
        old = state.tasks.get(node.id)
        if old and old.node == node and kept.issuperset(node.waits_for):
            kept.add(node.id)
    for task in [task for task in state.tasks.values() if _outermost(task).id not in kept]:
        del state.tasks[task.id]
        if task.attempt:
            state.last_attempts[task.id] = task.attempt
        if task.status is StepStatus.COMPLETED and isinstance(task.node.step, CallStep):
            state.spare_reads.append(task)
        withdraw(state, task)


def _outermost(task: Task) -> Task:
    return task if task.round is None else _outermost(task.round.loop)
