"""Works out what each step waits for, so that a parallel run ends as a sequential one would."""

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
    """A step in its place in the task graph."""

    id: str
    step: Step
    uses: tuple[str, ...]
    """Steps that it refers to, or is told to wait for."""
    follows: tuple[str, ...] = ()
    """Steps that it waits for only because of their effects, or of what they expect."""
    requires: tuple[str, ...] = ()
    """Earlier steps of its `try` blocks. If one fails, this step is not reached."""
    commits: bool = False
    """Whether it changes something or ends the run, and so may never start on a guess."""
    guards: tuple[str, ...] = ()
    """Of a step that sends data to a model, the earlier steps of its `try` blocks.

    They are among those that it waits for. If one fails, it is skipped when it is evaluated.
    """

    @property
    def waits_for(self) -> tuple[str, ...]:
        if not (self.follows or self.requires):
            return self.uses
        return tuple(dict.fromkeys([*self.uses, *self.follows, *self.requires]))


class _Footprint(NamedTuple):
    is_change: bool
    touches: dict[str, bool]
    """Each resource, and whether it is changed."""
    reaches_model: bool


class Sequencer:
    """Takes steps from top to bottom, and gives each the fewest edges that keep that order."""

    def __init__(self, specs: Mapping[str, ToolSpec], *, ordered: bool) -> None:
        self._footprint = cache(partial(_footprint, specs))
        self._ordered = ordered
        self._last_change: dict[str, str] = {}
        self._reads_since: defaultdict[str, list[str]] = defaultdict(list)
        self._gates: list[str] = []
        self._expectations: defaultdict[str, list[str]] = defaultdict(list)
        self._barrier: list[str] = []
        self._calls_since: list[str] = []
        self._unprinted: list[str] = []
        self._checks: defaultdict[str, list[str]] = defaultdict(list)
        self._caught_by: dict[str, str] = {}
        self._unconfirmed: defaultdict[str, list[str]] = defaultdict(list)

    def place(
        self, node_id: str, step: Step, tries: tuple[str, ...], resolve: Callable[[str], str | None]
    ) -> Node:
        """`resolve` gives the node that a name stands for, or nothing if there is none to await."""
        tools = (step.tool,) if isinstance(step, CallStep) else tools_called(step)
        is_change, touches, reaches_model = self._footprint(tools)
        returns = isinstance(step, ReturnStep)
        commits = returns or is_change
        uses = tuple(filter(None, map(resolve, names_needed(step))))
        follows = self._after_expectations(node_id, step, uses)
        if not self._ordered:
            return Node(node_id, step, uses, _others(follows, uses), commits=commits)

        follows += self._after_effects(node_id, touches)
        # Data that a model has been sent cannot be taken back, so that is no harmless read.
        discloses = reaches_model or (EXPECT.name in tools and _judges(step))
        # An early `return` may be all that keeps a `while` loop from being endless.
        if (
            commits
            or discloses
            or ASK_USER.name in tools
            or (isinstance(step, BlockStep) and step.code.has_while)
        ):
            follows += self._gates
        if isinstance(step, BlockStep):
            follows += self._around_waits(node_id, step)
        elif tools:
            follows += self._barrier
            self._calls_since.append(node_id)
        if isinstance(step, BlockStep) and step.code.prints and not tools:
            follows += self._unprinted  # so that "Done" is not printed early
            self._unprinted = [node_id]
        elif tools or returns:
            self._unprinted.append(node_id)
        if returns or EXPECT.name in tools or (isinstance(step, BlockStep) and step.code.raises):
            self._gates = [node_id] if commits else [*self._gates, node_id]
        guards = self._guards(node_id, step, tries, discloses and not commits) if tries else ()
        follows += guards
        requires = self._within_tries(node_id, tries, uses, commits)
        return Node(node_id, step, uses, _others(follows, uses), requires, commits, guards)

    def _guards(
        self, node_id: str, step: Step, tries: tuple[str, ...], discloses: bool
    ) -> tuple[str, ...]:
        """In a `try`, any earlier call may be a check that raises. A `think` is taken for none."""
        earlier = [other for label in tries for other in self._checks[label]] if discloses else []
        if not (isinstance(step, CallStep) and step.tool == THINK.name) and tools_called(step):
            self._checks[tries[-1]].append(node_id)
        return tuple(earlier)

    def _around_waits(self, node_id: str, block: BlockStep) -> list[str]:
        """Later calls must not overtake a block that waits for time to pass, or for a result."""
        earlier = list(self._barrier) if block.tools or block.code.is_timed else []
        if block.code.is_timed:
            earlier += [*self._calls_since, *self._gates]
            self._barrier, self._calls_since = [node_id], []
        elif block.tools and block.code.polls(block.tools):
            self._barrier = [node_id]
        elif block.tools:
            self._calls_since.append(node_id)
        return earlier

    def _after_expectations(self, node_id: str, step: Step, uses: tuple[str, ...]) -> list[str]:
        """A result is not used until what was expected of it is known to hold."""
        if not is_expectation(step):
            return [check for used in uses for check in self._expectations.get(used, ())]
        if self._ordered or len(uses) == 1:  # one over several steps could close a cycle
            for used in uses:
                self._expectations[used].append(node_id)
        return []

    def _after_effects(self, node_id: str, touches: Mapping[str, bool]) -> list[str]:
        earlier = []
        for resource, is_change in touches.items():
            if resource in self._last_change:
                earlier.append(self._last_change[resource])
            if is_change:
                earlier += self._reads_since.pop(resource, [])
                self._last_change[resource] = node_id
            else:
                self._reads_since[resource].append(node_id)
        return earlier

    def _within_tries(
        self, node_id: str, tries: tuple[str, ...], uses: tuple[str, ...], commits: bool
    ) -> tuple[str, ...]:
        """A read may run ahead in a `try`. A change must know that nothing before it failed.

        In `try: a = read(); b = read(); c = write(); d = write()`, the reads require nothing,
        `c` requires both, and `d` requires only `c`.
        """
        if not tries:
            return ()
        requires = [used for used in uses if self._caught_by.get(used) in tries]
        if commits:
            requires += [other for label in tries for other in self._unconfirmed[label]]
            # Not being reached counts as failing, so this step now answers for those before it.
            self._unconfirmed[tries[-1]].clear()
        self._unconfirmed[tries[-1]].append(node_id)
        self._caught_by[node_id] = tries[-1]
        return tuple(dict.fromkeys(requires))


def is_expectation(step: Step) -> bool:
    return isinstance(step, CallStep) and step.tool == EXPECT.name


def _footprint(specs: Mapping[str, ToolSpec], tools: tuple[str, ...]) -> _Footprint:
    called = [specs[tool] for tool in tools if tool in specs]
    touches: dict[str, bool] = {}
    for spec in called:
        for resource in spec.resources:
            touches[resource] = touches.get(resource, False) or spec.effect is not Effect.READ
    is_change = any(spec.effect is not Effect.READ for spec in called)
    return _Footprint(
        is_change, touches, THINK.name in tools or any(spec.reaches_model for spec in called)
    )


def _judges(step: Step) -> bool:
    """Whether a step that has an `expect` may have a model judge it."""
    for inner in walk([step]):
        if isinstance(inner, CallStep) and is_expectation(inner) and "that" in inner.args:
            return True
        if isinstance(inner, BlockStep) and EXPECT.name in inner.tools.values():
            return True
    return False


def _others(follows: list[str], uses: tuple[str, ...]) -> tuple[str, ...]:
    if not follows:
        return ()
    used = set(uses)
    return tuple(other for other in dict.fromkeys(follows) if other not in used)
