"""The default planner: one call writes the plan script, and the checker's faults go back."""

import json
from dataclasses import dataclass

from foreplan.errors import Fault, ModelError, PlanError
from foreplan.models import Message, Reply, Request
from foreplan.models.answers import answer_text
from foreplan.plan import Plan, ReturnStep, ToolSpec
from foreplan.plan.expressions import Expr
from foreplan.plan.plan import read
from foreplan.plan.preview import preview, preview_budget
from foreplan.plan.replies import find_plan, without_reasoning
from foreplan.planners.catalogue import listing, relevant_tools, signature
from foreplan.planners.drafts import DraftListener
from foreplan.planners.final_answer import with_final_answer
from foreplan.planners.grammar import PlanGrammar
from foreplan.planners.protocol import Brief
from foreplan.prompts import prompt, worked_examples

_INPUT_BYTES = 500


@dataclass(frozen=True)
class GraphPlanner:
    repairs: int = 2
    """How often a faulty plan is sent back."""
    max_tools: int | None = None
    """How many tools the prompt shows. By default 8 to 32, as the model's context allows."""

    async def plan(self, brief: Brief) -> Plan:
        known = list(brief.checker.tools.values())
        room = self.max_tools or _room_for_tools(brief.model.context_tokens)
        shown = relevant_tools(known, f"{brief.goal} {brief.to_repair or ''}", room)
        shared = _instructions()
        opening = (*shared, Message("user", _request(brief, shown)))
        text = brief.to_repair
        faults = brief.checker.check_text(text).faults if text else ()

        for _ in range(self.repairs + 1):
            messages, offered = opening, shown
            if faults:
                # The plan may have reached for a tool that the prompt left out.
                wanted = relevant_tools(known, " ".join(map(str, faults)), room=3)
                offered = [*shown, *(spec for spec in wanted if spec not in shown)]
                messages += _repair_request(brief, text, faults, offered[len(shown) :])
            grammar = PlanGrammar(brief.checker, offered, brief.goal)
            request = Request(messages, grammar=grammar, shared_messages=len(shared))
            reply = await brief.model.complete(request, DraftListener(brief))
            brief.on_text(reply.text)
            try:
                return _plan_in(reply, brief)
            except PlanError as error:
                text, faults = _plan_text(reply.text), error.faults
        gave_up = f"{brief.model.name} wrote no valid plan in {self.repairs + 1} tries."
        raise PlanError([Fault(f"{gave_up} Reword the goal, or use a stronger model."), *faults])


def _room_for_tools(context_tokens: int) -> int:
    return min(max(context_tokens // 1000, 8), 32)


def _instructions() -> tuple[Message, ...]:
    messages = [Message("system", prompt("graph"))]
    for asked, answered in worked_examples("graph_examples"):
        messages += [Message("user", asked), Message("assistant", answered)]
    return tuple(messages)


def _request(brief: Brief, tools: list[ToolSpec]) -> str:
    share = preview_budget(brief.model.context_tokens) // max(len(brief.inputs), 1)
    inputs = [
        f"{name} = {preview(json.dumps(value, ensure_ascii=False), min(share, _INPUT_BYTES))}\n"
        for name, value in brief.inputs.items()
    ]
    return prompt(
        "graph_request",
        tools=listing(tools, brief.model.context_tokens // 3) or "(none)",
        inputs="".join(["\nInputs, to use by name:\n", *inputs]) if inputs else "",
        goal=brief.goal,
    )


def _repair_request(
    brief: Brief, text: str | None, faults: tuple[Fault, ...], more_tools: list[ToolSpec]
) -> tuple[Message, Message]:
    earlier = preview(text or "(no plan)", preview_budget(brief.model.context_tokens) * 2)
    listed = "\n".join(f"- {fault}" for fault in faults)
    tools = "".join(f"{signature(spec)}\n" for spec in more_tools)
    asked = prompt("graph_repair", faults=listed, tools=tools and f"\nMore tools:\n{tools}")
    return Message("assistant", earlier), Message("user", asked)


def _plan_text(reply: str) -> str:
    """The plan without the prose around it, so that the faults' line numbers hold."""
    return (read(reply)[1] or without_reasoning(reply)).strip("\n")


def _plan_in(reply: Reply, brief: Brief) -> Plan:
    try:
        text = answer_text(reply)
    except ModelError as error:
        raise PlanError([Fault(str(error))]) from None
    checked = brief.checker.check_text(_plan_text(text))
    if checked.faults and not brief.checker.tools and not brief.to_repair and not find_plan(text):
        return Plan(output=Expr.of(text.strip()), ordered=True)  # with no tools, prose is an answer
    plan = checked.passed()
    returns = plan.output or any(isinstance(step, ReturnStep) for step in plan.steps)
    return plan if returns or brief.to_repair else with_final_answer(plan, brief)
