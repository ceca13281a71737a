"""The task graph of a plan, and what can be read off it."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property
from graphlib import CycleError, TopologicalSorter

from foreplan.plan.ordering import Node, Sequencer, is_expectation
from foreplan.plan.spec import ToolSpec
from foreplan.plan.steps import BlockStep, CallStep, LoopStep, Step


class TaskGraph:
    """Steps and the edges between them. A loop is one node until a run opens it."""

    def __init__(self, nodes: Iterable[Node]) -> None:
        self.nodes = {node.id: node for node in nodes}

    def ready(self, done: Collection[str] = ()) -> list[str]:
        """The steps that can start once those in `done` have finished."""
        return [
            node.id
            for node in self.nodes.values()
            if node.id not in done and all(earlier in done for earlier in node.waits_for)
        ]

    def batches(self) -> list[list[str]]:
        """Steps grouped by depth. This shows the parallelism; a run never waits for a batch."""
        position = {node_id: index for index, node_id in enumerate(self.nodes)}
        sorter = self._sorter()
        sorter.prepare()
        batches = []
        while batch := sorter.get_ready():
            batches.append(sorted(batch, key=position.__getitem__))
            sorter.done(*batch)
        return batches

    def cycle(self) -> list[str]:
        """One cycle, as steps that each wait for the next and end at the first. Empty if none."""
        try:
            self._sorter().prepare()
        except CycleError as error:
            return list(reversed(error.args[1]))
        return []

    def downstream(self, step_id: str) -> list[str]:
        """Every step that a failure of this one would hold."""
        found: set[str] = set()
        unseen = [step_id]
        while unseen:
            new = set(self._dependents[unseen.pop()]) - found
            found |= new
            unseen += new
        return [node_id for node_id in self.nodes if node_id in found]

    def upstream(self, step_ids: Iterable[str]) -> set[str]:
        """These steps, and all whose results they need. A name that is no step is left out."""
        found: set[str] = set()
        unseen = [step_id for step_id in step_ids if step_id in self.nodes]
        while unseen:
            if (step_id := unseen.pop()) not in found:
                found.add(step_id)
                unseen += self.nodes[step_id].uses
        return found

    def remaining(self, costs: Mapping[str, float] | None = None) -> dict[str, float]:
        """The cost of the longest path from each step on. By default every call costs 1."""
        lengths: dict[str, float] = {}
        for node_id in reversed(self._in_order()):
            is_work = isinstance(self.nodes[node_id].step, (CallStep, LoopStep, BlockStep))
            own = float(is_work) if costs is None else costs.get(node_id, 0.0)
            onward = self._dependents.get(node_id)
            lengths[node_id] = own + max(map(lengths.__getitem__, onward)) if onward else own
        return lengths

    def critical_path(self, costs: Mapping[str, float] | None = None) -> list[str]:
        """The chain of steps that decides how long the plan takes."""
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

    def _in_order(self) -> list[str]:
        """Each step after those that it waits for. A script lists them so already."""
        listed: set[str] = set()
        for node in self.nodes.values():
            if not listed.issuperset(node.waits_for):
                return list(self._sorter().static_order())
            listed.add(node.id)
        return list(self.nodes)

    def _sorter(self) -> TopologicalSorter[str]:
        return TopologicalSorter({node.id: node.waits_for for node in self.nodes.values()})


def graph_of(steps: Sequence[Step], specs: Mapping[str, ToolSpec], *, ordered: bool) -> TaskGraph:
    sequencer = Sequencer(specs, ordered=ordered)
    ids = {step.id: step.id for step in steps}
    placing = steps if ordered else sorted(steps, key=is_expectation, reverse=True)
    nodes = {step.id: sequencer.place(step.id, step, step.tries, ids.get) for step in placing}
    return TaskGraph(nodes[step.id] for step in steps)


def in_running_order(steps: Sequence[Step], *, ordered: bool = False) -> list[Step]:
    """The steps as listed, except that each is moved behind those it waits for.

    In an `ordered` plan, a step does not wait for an `expect` that is listed after it.
    """
    graph = graph_of(steps, {}, ordered=False)
    placed: dict[str, Step] = {}
    visited: set[str] = set()
    unseen = [step.id for step in reversed(steps)]
    while unseen:
        node = graph.nodes[unseen[-1]]
        if node.id in visited:
            placed.setdefault(unseen.pop(), node.step)
        else:
            visited.add(node.id)
            needed = node.uses if ordered else node.waits_for
            unseen += [earlier for earlier in reversed(needed) if earlier not in visited]
    return list(placed.values())
