"""Top-down planning, in which each subtask that is rated complex is decomposed again."""

from dataclasses import dataclass, replace

from foreplan._util.concurrency import gather_all
from foreplan.engine.limits import require_number
from foreplan.plan import Plan
from foreplan.plan.formats.outline import Complexity, Outline, Subtask, leaves, with_parts
from foreplan.planners.common.outlines import (
    ListGrammar,
    divide_goal,
    outline_to_plan,
    request_outline,
    subtask_brief,
)
from foreplan.planners.protocol import Brief

_GRAMMAR = ListGrammar(1, 7, annotated=True)
_STEPS_PER_LEAF = 2
"""A leaf needs a step for its subgoal, and at least one for a call in the subgoal's own plan."""


@dataclass(frozen=True)
class HierarchicalPlanner:
    """A planner that decomposes a goal into up to 7 subtasks, and the complex ones recursively.

    Attributes:
        depth: The maximum number of levels.
        lazy: Whether to decompose a complex subtask only when the run reaches it, so that the model
            sees the earlier results.

    Raises:
        InputError: The depth is not a positive integer.
    """

    depth: int = 3
    lazy: bool = False
    takes_candidates = True

    def __post_init__(self) -> None:
        require_number("depth", self.depth, least=1)

    async def plan(self, brief: Brief) -> Plan:
        outline = await divide_goal(brief, "outline_tasks", _GRAMMAR)
        if self.lazy:
            return outline_to_plan(brief, outline, self._subgoal_options, summarize=True)
        for level in range(1, self.depth):
            outline = await _decompose_level(brief, outline, level)
        return outline_to_plan(brief, outline, summarize=True)

    def _subgoal_options(self, subtask: Subtask) -> dict[str, int]:
        return {"split": self.depth - 1} if subtask.complexity is Complexity.HIGH else {}


def lazy_planner() -> HierarchicalPlanner:
    """Create the planner for `--planner hierarchical-lazy`."""
    return HierarchicalPlanner(lazy=True)


async def _decompose_level(brief: Brief, outline: Outline, level: int) -> Outline:
    """Decompose the complex subtasks of one level concurrently, as far as the step limit allows."""
    complex_leaves = [
        subtask
        for subtask in leaves(outline)
        if subtask.complexity is Complexity.HIGH and subtask.label.count(".") == level - 1
    ]
    if (limit := brief.checker.max_steps) is not None:
        leaves_left = (limit - 1) // _STEPS_PER_LEAF - len(leaves(outline))
        complex_leaves = complex_leaves[: max(leaves_left // (_GRAMMAR.most - 1), 0)]
    lists = await gather_all(
        request_outline(subtask_brief(brief, outline, subtask), "outline_tasks", _GRAMMAR)
        for subtask in complex_leaves
    )
    divided = zip(complex_leaves, lists, strict=True)
    return _attach(outline, {leaf.label: parts for leaf, parts in divided if len(parts) > 1})


def _attach(outline: Outline, lists: dict[str, Outline]) -> Outline:
    """Return the outline with each list attached to the subtask that has its label."""
    return tuple(
        with_parts(subtask, lists[subtask.label])
        if subtask.label in lists
        else replace(subtask, parts=_attach(subtask.parts, lists))
        for subtask in outline
    )
