"""The task graph of a plan: building it, querying it and validating its structure."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from itertools import islice

from foreplan._util.text import suggest
from foreplan.errors import Diagnostic
from foreplan.plan.ordering import Node, Sequencer, is_expectation, may_pause
from foreplan.plan.spec import ToolSpec
from foreplan.plan.steps import (
    MAX_DIAGNOSTICS,
    BlockStep,
    CallStep,
    LoopStep,
    ReturnStep,
    Step,
    names_needed,
    walk,
)


class TaskGraph:
    """The dependency graph of a plan's top-level steps. Get one from `Plan.graph`.

    A loop or a block is a single node, which a run expands when it reaches it.

    Args:
        nodes: The steps with their edges, in plan order.

    Attributes:
        nodes: The nodes by step id. Each has its `step`, and the ids that it `waits_for`.
    """

    def __init__(self, nodes: Iterable[Node]) -> None:
        self.nodes = {node.id: node for node in nodes}

    def ready(self, done: Collection[str] = ()) -> list[str]:
        """List the steps that can start.

        Args:
            done: The ids of the finished steps.

        Returns:
            The ids of the other steps whose dependencies are all in `done`, in plan order.
        """
        return [
            node.id
            for node in self.nodes.values()
            if node.id not in done and all(earlier in done for earlier in node.waits_for)
        ]

    def batches(self) -> list[list[str]]:
        """Group the steps by depth.

        This only shows the available concurrency. A run starts each step as soon as its own
        dependencies are done, and never waits for a whole batch.

        Returns:
            Lists of step ids. Each step depends only on earlier lists.

        Raises:
            graphlib.CycleError: If the graph has a cycle, which that of a parsed plan never has.
        """
        position = {node_id: index for index, node_id in enumerate(self.nodes)}
        sorter = self._sorter()
        sorter.prepare()
        batches = []
        while batch := sorter.get_ready():
            batches.append(sorted(batch, key=position.__getitem__))
            sorter.done(*batch)
        return batches

    def cycle(self) -> list[str]:
        """Find a dependency cycle.

        Returns:
            Step ids that each wait for the next, with the first repeated at the end. The list is
                empty if there is no cycle.
        """
        try:
            self._sorter().prepare()
        except CycleError as error:
            return list(reversed(error.args[1]))
        return []

    def downstream(self, step_id: str) -> list[str]:
        """List the steps that a failure of this one would block.

        Args:
            step_id: The step.

        Returns:
            The ids of all that wait for it, directly or indirectly, in plan order.
        """
        found: set[str] = set()
        stack = [step_id]
        while stack:
            new = set(self._dependents[stack.pop()]) - found
            found |= new
            stack += new
        return [node_id for node_id in self.nodes if node_id in found]

    def upstream(self, step_ids: Iterable[str]) -> set[str]:
        """Find the steps that these depend on, ignoring edges that only order side effects.

        Args:
            step_ids: The steps to start from. A name that is not a step is ignored.

        Returns:
            Their ids, and those of their direct and indirect dependencies.
        """
        found: set[str] = set()
        stack = [step_id for step_id in step_ids if step_id in self.nodes]
        while stack:
            if (step_id := stack.pop()) not in found:
                found.add(step_id)
                stack += self.nodes[step_id].uses
        return found

    def remaining(self, costs: Mapping[str, float] | None = None) -> dict[str, float]:
        """Compute the cost of the longest path that starts at each step.

        Args:
            costs: The cost of each step, or 0 if it is missing. By default, each call, loop and
                block costs 1.

        Returns:
            The path's cost by step id, including the step's own.
        """
        lengths: dict[str, float] = {}
        for node_id in reversed(self._topological_ids()):
            is_work = isinstance(self.nodes[node_id].step, (CallStep, LoopStep, BlockStep))
            own = float(is_work) if costs is None else costs.get(node_id, 0.0)
            dependents = self._dependents.get(node_id)
            lengths[node_id] = (
                own + max(map(lengths.__getitem__, dependents)) if dependents else own
            )
        return lengths

    def critical_path(self, costs: Mapping[str, float] | None = None) -> list[str]:
        """Find the chain of steps that determines how long the plan takes.

        Args:
            costs: The cost of each step, or 0 if it is missing. By default, each call, loop and
                block costs 1.

        Returns:
            The ids on the most expensive path, from first to last.
        """
        lengths = self.remaining(costs)
        path = []
        candidates = self.ready()
        while candidates:
            path.append(max(candidates, key=lengths.__getitem__))
            candidates = self._dependents[path[-1]]
        return path

    @cached_property
    def _dependents(self) -> defaultdict[str, list[str]]:
        dependents = defaultdict(list)
        for node in self.nodes.values():
            for earlier in node.waits_for:
                dependents[earlier].append(node.id)
        return dependents

    def _topological_ids(self) -> list[str]:
        """Sort the ids. A script's steps are sorted already, which is cheaper to verify."""
        listed: set[str] = set()
        for node in self.nodes.values():
            if not listed.issuperset(node.waits_for):
                return list(self._sorter().static_order())
            listed.add(node.id)
        return list(self.nodes)

    def _sorter(self) -> TopologicalSorter[str]:
        return TopologicalSorter({node.id: node.waits_for for node in self.nodes.values()})


def build_graph(
    steps: Sequence[Step], specs: Mapping[str, ToolSpec], *, ordered: bool
) -> TaskGraph:
    """Build the task graph of some steps. With `ordered`, side effects keep the listed order."""
    sequencer = Sequencer(specs, ordered=ordered)
    ids = {step.id: step.id for step in steps}
    if ordered:
        placing = steps
    elif specs and any(may_pause(step, specs) for step in steps):
        placing = topological_order(steps)  # so that a wait does not hold up what it needs
    else:
        placing = sorted(steps, key=is_expectation, reverse=True)
    nodes = {step.id: sequencer.place(step.id, step, step.tries, ids.get) for step in placing}
    return TaskGraph(nodes[step.id] for step in steps)


def topological_order(steps: Sequence[Step], *, ordered: bool = False) -> list[Step]:
    """Sort the steps stably, so that each comes after those that it waits for.

    In an `ordered` plan, a step does not wait for an `expect` that is listed after it.
    """
    graph = build_graph(steps, {}, ordered=False)
    placed: dict[str, Step] = {}
    visited: set[str] = set()
    stack = [step.id for step in reversed(steps)]
    while stack:
        node = graph.nodes[stack[-1]]
        if node.id in visited:
            placed.setdefault(stack.pop(), node.step)
        else:
            visited.add(node.id)
            needed = node.uses if ordered else node.waits_for
            stack += [earlier for earlier in reversed(needed) if earlier not in visited]
    return list(placed.values())


def structural_diagnostics(
    steps: Sequence[Step], ordered: bool, unparsed: frozenset[str] = frozenset()
) -> list[Diagnostic]:
    """Report duplicate ids, bad dependencies, cycles and malformed loops. This needs no tools.

    Args:
        steps: The plan's steps.
        ordered: Whether a step may depend only on earlier ones.
        unparsed: Further names that count as steps.
    """
    return [
        *_duplicate_ids(steps),
        *islice(_dependency_diagnostics(steps, ordered, unparsed), MAX_DIAGNOSTICS),
    ]


def _duplicate_ids(steps: Sequence[Step]) -> Iterator[Diagnostic]:
    seen: set[str] = set()
    for step in walk(steps):
        if step.id in seen:
            yield step.diagnostic(f"the id `{step.id}` is used twice. Give each step its own.")
        seen.add(step.id)


def _dependency_diagnostics(
    steps: Sequence[Step], ordered: bool, outer: frozenset[str]
) -> Iterator[Diagnostic]:
    later = {step.id for step in steps}
    visible = outer | later
    for step in steps:
        if ordered and (early := [name for name in names_needed(step) if name in later]):
            yield step.diagnostic(f"`{early[0]}` is used before its step. Move that step up.")
        later.discard(step.id)
        if isinstance(step, CallStep) and not ordered:
            for name in (*step.depends_on, *step.after):
                if name not in visible:
                    near = suggest(name, sorted(visible - {step.id}))
                    yield step.diagnostic(f"there is no step `{name}` to wait for.{near}")
        if isinstance(step, ReturnStep) and not ordered:
            yield step.diagnostic(
                'a "return" step needs `"ordered": true`. Otherwise use "output".'
            )
        if isinstance(step, LoopStep):
            yield from _loop_diagnostics(step, visible)
            yield from _dependency_diagnostics(step.steps, ordered, visible)
    if not ordered and (cycle := build_graph(steps, {}, ordered=False).cycle()):
        first = next(step for step in steps if step.id == cycle[0])
        yield first.diagnostic(f"these steps wait for each other in a cycle: {' -> '.join(cycle)}")


def _loop_diagnostics(loop: LoopStep, visible: frozenset[str]) -> Iterator[Diagnostic]:
    if loop.variable in visible or any(step.id == loop.variable for step in walk(loop.steps)):
        yield loop.diagnostic(f"the loop's variable `{loop.variable}` is also a step. Rename one.")
    for step in loop.steps:
        if isinstance(step, ReturnStep):
            yield step.diagnostic("a loop cannot return. Collect the results and return after it.")
        if isinstance(step, BlockStep):
            yield step.diagnostic('a loop cannot hold "code". Write the loop in that code.')
