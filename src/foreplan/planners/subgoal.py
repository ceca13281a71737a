"""The planner of a `subgoal` step, which runs when a plan reaches that step."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from foreplan.errors import Diagnostic, PlanError
from foreplan.models import Message, Request
from foreplan.plan import Plan
from foreplan.plan.expressions import Expr
from foreplan.plan.values.display import as_text
from foreplan.plan.values.preview import (
    fair_share,
    fits,
    preview,
    preview_budget,
    preview_or_warn,
    prompt_budget,
    warning_callback,
)
from foreplan.planners.agreement import confirmed_plan
from foreplan.planners.common.clauses import is_look_up
from foreplan.planners.common.outlines import parent_goals_note, writes_poor_lists
from foreplan.planners.common.prompting import (
    DECLINED,
    instructed_message,
    raise_if_declined,
    reply_text,
)
from foreplan.planners.graph import GraphPlanner
from foreplan.planners.hierarchical import HierarchicalPlanner
from foreplan.planners.protocol import Brief
from foreplan.prompts import prompt

_WRITES_BYTES = 1500


@dataclass(frozen=True)
class SubgoalPlanner:
    """The planner of one subgoal. The model may decline it, which fails the step.

    Attributes:
        split: The number of levels to decompose the subgoal into. With 0, it is planned directly.
        one_call: Whether its plan may make only one call.
        writes: The only tools with side effects that it may call, or `None` for all.
    """

    split: int = 0
    one_call: bool = False
    writes: Sequence[str] | None = None

    async def plan(self, brief: Brief) -> Plan:
        for name in self.writes or ():
            if not brief.checker.find_tool(name):
                raise PlanError([Diagnostic(f"`writes` lists `{name}`, which is not a tool.")])
        if self.split:
            return await HierarchicalPlanner(self.split, lazy=True).plan(brief)
        if not brief.checker.tools:
            return Plan(output=Expr.of(await _answer_directly(brief)), ordered=True)
        checker = brief.checker.with_step_limit(1) if self.one_call else brief.checker
        return await confirmed_plan(
            replace(brief, checker=checker), GraphPlanner(), is_look_up=is_look_up(brief.goal, ())
        )


def for_subgoal(brief: Brief, origin: Mapping[str, Any]) -> tuple[SubgoalPlanner, Brief]:
    """Return the planner and the brief of a subgoal's run, given what its parent has recorded."""
    made = origin.get("made", ())
    planner = SubgoalPlanner(**origin["how"])
    if planner.writes is not None:
        brief = replace(brief, checker=brief.checker.with_writes(planner.writes))
    wholes = [goal for goal in origin["wholes"] if goal != brief.goal]
    # A small model that is shown the clauses after its own does their work too. It sees the earlier
    # ones as the descriptions of its inputs.
    words = brief.goal.casefold().removesuffix(".")
    is_clause = any(words in goal.casefold() for goal in origin["wholes"][-1:])
    is_bare = is_clause and writes_poor_lists(brief)
    done = made and prompt("subgoal_made", calls=preview("\n".join(made), _WRITES_BYTES))
    notes = [parent_goals_note([] if is_bare else wholes), done]
    brief = replace(
        brief,
        background="\n".join(filter(None, notes)),
        input_descriptions=origin["meanings"],
        may_decline=not is_bare,
    )
    return planner, brief


async def _answer_directly(brief: Brief) -> str:
    """Have the model do the task itself, as there are no tools."""
    inputs = {name: value for name, value in brief.inputs.items() if name not in brief.earlier}
    texts = {name: as_text(value) for name, value in inputs.items()}
    context, warn = brief.model.context_tokens, warning_callback(brief.model)
    share = fair_share(list(texts.values()), preview_budget(context))
    if fits(
        "".join(
            [*texts.values(), brief.instructions, brief.conversation, brief.background, brief.goal]
        ),
        prompt_budget(context) * 7 // 8,
    ):
        share = sys.maxsize
    known = [
        f"{brief.input_descriptions.get(name, name)}\n"
        + preview_or_warn(value, share, f"The subgoal's model saw `{name}`", warn)
        for name, value in inputs.items()
    ]
    parts = ["Known so far:" if known else "", *known, brief.background, f"Task: {brief.goal}"]
    messages = (
        Message("system", prompt("subgoal_alone", declining=prompt("declining", mark=DECLINED))),
        instructed_message(brief, "\n\n".join(filter(None, parts))),
    )
    reply = await brief.model.complete(Request(messages))
    raise_if_declined(brief, reply)
    return reply_text(reply).strip()
