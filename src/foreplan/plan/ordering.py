"""Dependence analysis: the edges that make a concurrent run equivalent to a sequential one.

Theory of operation
-------------------
This is the problem of an instruction scheduler. `Sequencer` visits the steps once, in program
order, and adds an edge only where reordering could be observed:

- *Data dependences.* A step waits for the steps whose results it reads, and for each `expect` on
  those results. Ids are in SSA form, so variables cause no other dependences.
- *Resource dependences.* A tool's resource acts as a memory location. A read waits for the last
  write to it. A write waits for the last write and for all reads since.
- *Control dependences.* A `return`, an `expect` or a block that can raise is a *guard*. Reads run
  past a guard speculatively. A step that cannot be undone waits for it: a write, a `return`, a
  question to a person, or a call that sends data to a model.
- *Exceptions.* In a `try`, a write waits until every earlier step there has succeeded.
- *Barriers.* No call moves across a step that sleeps, reads the clock or may wait for a signal, or
  ahead of a block that polls. A block that only prints waits for the calls before it.

An unordered plan, such as most plan JSON, gets only the data dependences, and no call of it moves
ahead of a step that sleeps, reads the clock or may wait for a signal. The analysis is incremental,
so the engine also applies it to a loop's iterations when it expands them.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import NamedTuple

from foreplan.plan.spec import ASK_USER, EXPECT, THINK, Effect, ToolSpec
from foreplan.plan.steps import (
    BlockStep,
    CallStep,
    ReturnStep,
    Step,
    names_needed,
    tools_called,
    walk,
)


class Node(NamedTuple):
    """A step with its incoming edges in the task graph."""

    id: str
    step: Step
    uses: tuple[str, ...]
    """The steps that it refers to, or lists as dependencies."""
    follows: tuple[str, ...] = ()
    """The steps that it waits for only because of side effects, guards or expectations."""
    requires: tuple[str, ...] = ()
    """Earlier steps of its `try` blocks. If one fails, this step is not reached."""
    commits: bool = False
    """Whether it writes or ends the run, and so must never start speculatively."""
    guards: tuple[str, ...] = ()
    """For a step that sends data to a model, the earlier calls in its `try` blocks.

    They are among those that it waits for. If one fails, the step is skipped when it is evaluated.
    """

    @property
    def waits_for(self) -> tuple[str, ...]:
        """The ids of all the steps that it waits for."""
        if not (self.follows or self.requires):
            return self.uses
        return tuple(dict.fromkeys([*self.uses, *self.follows, *self.requires]))


class _Footprint(NamedTuple):
    """The combined side effects of the tools that one step calls."""

    is_write: bool
    accesses: dict[str, bool]
    """For each resource, whether it is written."""
    reaches_model: bool
    may_wait: bool


class Sequencer:
    """Computes each step's edges, given the steps in program order.

    Args:
        specs: The tools by name. A tool that is missing has no side effects.
        ordered: Whether to keep side effects in program order.
    """

    def __init__(self, specs: Mapping[str, ToolSpec], *, ordered: bool) -> None:
        self._footprint = cache(partial(_footprint, specs))
        self._specs, self._ordered = specs, ordered
        self._last_write: dict[str, str] = {}
        self._reads_since: defaultdict[str, list[str]] = defaultdict(list)
        self._guards: list[str] = []
        self._expectations: defaultdict[str, list[str]] = defaultdict(list)
        self._barrier: list[str] = []
        self._calls_since: list[str] = []
        self._since_print: list[str] = []
        self._calls_in_try: defaultdict[str, list[str]] = defaultdict(list)
        self._caught_by: dict[str, str] = {}
        self._unchecked_in_try: defaultdict[str, list[str]] = defaultdict(list)

    def place(
        self, node_id: str, step: Step, tries: tuple[str, ...], resolve: Callable[[str], str | None]
    ) -> Node:
        """Add the next step, and return it with its edges.

        Args:
            node_id: Its id in the graph, which differs from `step.id` in a loop's iteration.
            step: The step.
            tries: The labels of its enclosing `try` blocks.
            resolve: Maps a name to the id of its node, or to `None` if there is none to wait for.
        """
        tools = (step.tool,) if isinstance(step, CallStep) else tools_called(step)
        is_write, accesses, reaches_model, may_wait = self._footprint(tools)
        returns = isinstance(step, ReturnStep)
        commits = returns or is_write
        uses = tuple(filter(None, map(resolve, names_needed(step))))
        follows = self._expectation_edges(node_id, step, uses)
        if not self._ordered:
            # Without specs only the stated edges are wanted, and the steps come in any order.
            pauses = bool(self._specs) and may_pause(step, self._specs)
            follows += self._barrier if tools or pauses else ()
            if pauses:
                self._barrier = [node_id]
            return Node(node_id, step, uses, _without(follows, uses), commits=commits)

        follows += self._resource_edges(node_id, accesses)
        # Sending data to a model cannot be undone, so it is not speculated like other reads.
        discloses = reaches_model or (EXPECT.name in tools and _may_ask_model(step))
        # An early `return` may be all that keeps a `while` loop from being endless.
        if (
            commits
            or discloses
            or ASK_USER.name in tools
            or (isinstance(step, BlockStep) and step.code.has_while)
        ):
            follows += self._guards
        if may_wait or (isinstance(step, BlockStep) and step.code.is_timed):
            follows += [*self._barrier, *self._calls_since, *self._guards]
            self._barrier, self._calls_since = [node_id], []
        elif isinstance(step, BlockStep):
            follows += self._polling_edges(node_id, step)
        elif tools:
            follows += self._barrier
            self._calls_since.append(node_id)
        if isinstance(step, BlockStep) and step.code.prints and not tools:
            follows += self._since_print  # so that "Done" is not printed early
            self._since_print = [node_id]
        elif tools or returns:
            self._since_print.append(node_id)
        if returns or EXPECT.name in tools or (isinstance(step, BlockStep) and step.code.raises):
            self._guards = [node_id] if commits else [*self._guards, node_id]
        guards = self._guard_edges(node_id, step, tries, discloses and not commits) if tries else ()
        follows += guards
        requires = self._try_edges(node_id, tries, uses, commits or may_wait)
        return Node(node_id, step, uses, _without(follows, uses), requires, commits, guards)

    def _guard_edges(
        self, node_id: str, step: Step, tries: tuple[str, ...], discloses: bool
    ) -> tuple[str, ...]:
        """Treat every earlier call in a `try`, except `think`, as a check that may raise."""
        earlier = (
            [other for label in tries for other in self._calls_in_try[label]] if discloses else []
        )
        if not (isinstance(step, CallStep) and step.tool == THINK.name) and tools_called(step):
            self._calls_in_try[tries[-1]].append(node_id)
        return tuple(earlier)

    def _polling_edges(self, node_id: str, block: BlockStep) -> list[str]:
        """Order a block after the last barrier, and keep later calls behind it if it polls."""
        earlier = list(self._barrier) if block.tools else []
        if block.tools and block.code.polls(block.tools):
            self._barrier = [node_id]
        elif block.tools:
            self._calls_since.append(node_id)
        return earlier

    def _expectation_edges(self, node_id: str, step: Step, uses: tuple[str, ...]) -> list[str]:
        """Make the users of a result wait for each `expect` on it."""
        if not is_expectation(step):
            return [check for used in uses for check in self._expectations.get(used, ())]
        if self._ordered or len(uses) == 1:  # one over several steps could close a cycle
            for used in uses:
                self._expectations[used].append(node_id)
        return []

    def _resource_edges(self, node_id: str, accesses: Mapping[str, bool]) -> list[str]:
        """Order a read after the last write, and a write after all earlier accesses."""
        earlier = []
        for resource, is_write in accesses.items():
            if resource in self._last_write:
                earlier.append(self._last_write[resource])
            if is_write:
                earlier += self._reads_since.pop(resource, [])
                self._last_write[resource] = node_id
            else:
                self._reads_since[resource].append(node_id)
        return earlier

    def _try_edges(
        self, node_id: str, tries: tuple[str, ...], uses: tuple[str, ...], commits: bool
    ) -> tuple[str, ...]:
        """Make a write in a `try` wait until no earlier step there can fail. Reads run ahead.

        In `try: a = read(); b = read(); c = write(); d = write()`, the reads require no step, `c`
        requires both, and `d` requires only `c`.
        """
        if not tries:
            return ()
        requires = [used for used in uses if self._caught_by.get(used) in tries]
        if commits:
            requires += [other for label in tries for other in self._unchecked_in_try[label]]
            # Not being reached counts as failing, so this step now stands for those before it.
            self._unchecked_in_try[tries[-1]].clear()
        self._unchecked_in_try[tries[-1]].append(node_id)
        self._caught_by[node_id] = tries[-1]
        return tuple(dict.fromkeys(requires))


def is_expectation(step: Step) -> bool:
    """Return whether the step is a call of `expect`."""
    return isinstance(step, CallStep) and step.tool == EXPECT.name


def may_pause(step: Step, specs: Mapping[str, ToolSpec]) -> bool:
    """Return whether the step sleeps, reads the clock, or may wait for a signal at any depth."""
    is_timed = isinstance(step, BlockStep) and step.code.is_timed
    return is_timed or any(specs[tool].may_wait for tool in tools_called(step) if tool in specs)


def _footprint(specs: Mapping[str, ToolSpec], tools: tuple[str, ...]) -> _Footprint:
    called = [specs[tool] for tool in tools if tool in specs]
    accesses: dict[str, bool] = {}
    for spec in called:
        for resource in spec.resources:
            accesses[resource] = accesses.get(resource, False) or spec.effect is not Effect.READ
    is_write = any(spec.effect is not Effect.READ for spec in called)
    reaches_model = THINK.name in tools or any(spec.reaches_model for spec in called)
    return _Footprint(is_write, accesses, reaches_model, any(spec.may_wait for spec in called))


def _may_ask_model(step: Step) -> bool:
    """Return whether an `expect` in the step may have a model judge its value."""
    for inner in walk([step]):
        if isinstance(inner, CallStep) and is_expectation(inner) and "that" in inner.args:
            return True
        if isinstance(inner, BlockStep) and EXPECT.name in inner.tools.values():
            return True
    return False


def _without(follows: list[str], uses: tuple[str, ...]) -> tuple[str, ...]:
    if not follows:
        return ()
    used = set(uses)
    return tuple(other for other in dict.fromkeys(follows) if other not in used)
