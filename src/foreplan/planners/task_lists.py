"""The planners that ask for one flat list of subtasks: `tasks`, `linear` and `least-to-most`."""

from dataclasses import dataclass

from foreplan.plan import Plan
from foreplan.plan.formats.outline import Subtask, leaves
from foreplan.planners.common.outlines import (
    ListGrammar,
    divide_goal,
    outline_to_plan,
    writes_poor_lists,
)
from foreplan.planners.common.write_access import writes_named
from foreplan.planners.protocol import Brief


@dataclass(frozen=True)
class TasksPlanner:
    """A planner for broad goals, which lists subtasks with their dependencies and complexity.

    Independent subtasks can run concurrently. The model finally answers from all their results.

    Attributes:
        least: The minimum number of subtasks to ask for.
        most: The maximum number of subtasks.
    """

    least: int = 1
    most: int = 8
    takes_candidates = True

    async def plan(self, brief: Brief) -> Plan:
        grammar = ListGrammar(self.least, self.most, annotated=True)
        outline = await divide_goal(brief, "outline_tasks", grammar)
        return outline_to_plan(brief, outline, summarize=True)


@dataclass(frozen=True)
class LinearPlanner:
    """Plan-and-execute: a sequence of steps, each one tool call or the model's own answer.

    Attributes:
        most: The maximum number of steps.
    """

    most: int = 10
    takes_candidates = True

    async def plan(self, brief: Brief) -> Plan:
        outline = await divide_goal(brief, "outline_linear", ListGrammar(1, self.most))
        are_calls = len(outline) > 1 and not writes_poor_lists(brief)

        def options(subtask: Subtask) -> dict[str, bool]:
            return {"one_call": are_calls and len(writes_named(brief, subtask)) < 2}

        return outline_to_plan(brief, outline, options)


@dataclass(frozen=True)
class LeastToMostPlanner:
    """Least-to-most prompting (Zhou et al., 2023).

    Subproblems are solved from the simplest up, each with all the earlier answers. The last is
    the goal itself.

    Attributes:
        most: The maximum number of subproblems.
    """

    most: int = 6
    takes_candidates = True

    async def plan(self, brief: Brief) -> Plan:
        outline = await divide_goal(brief, "outline_least_to_most", ListGrammar(1, self.most))
        # The goal itself takes the last problem's place, and makes all the writes.
        simpler = [p.description for p in leaves(outline)[:-1] if not writes_named(brief, p)]
        chain = (Subtask(str(n), text) for n, text in enumerate([*simpler, brief.goal], 1))
        return outline_to_plan(brief, tuple(chain))
