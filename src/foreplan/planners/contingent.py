"""Contingent planning: each risky step gets a fallback, which runs without replanning."""

import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial

from foreplan._util.text import suggest
from foreplan.errors import Diagnostic, PlanError
from foreplan.models import Message
from foreplan.models.prompting import few_shot_messages
from foreplan.plan import Plan, ToolSpec
from foreplan.plan.spec import script_name
from foreplan.plan.steps import CallStep, LoopStep, Step, step_signature, tools_called
from foreplan.planners.agreement import confirmed_plan
from foreplan.planners.common.prompting import (
    complete_and_parse,
    describe_task,
    select_tools,
    signature_lookup,
)
from foreplan.planners.common.tool_selection import can_substitute, write_tools
from foreplan.planners.graph import GraphPlanner
from foreplan.planners.protocol import Brief, Planner
from foreplan.prompts import prompt

_NO_FALLBACK = "# no fallback"
_FALLBACK = re.compile(
    r"(?:# *(?P<risk>.*)\n(?:.*except.*\n)?)?^ *(?P<step>\w+) *= *(?P<call>.+)", re.MULTILINE
)

logger = logging.getLogger("foreplan")


@dataclass(frozen=True)
class ContingentPlanner:
    """A planner that wraps the risky steps of another planner's plan in `try` and `except`.

    A second model call names the risks and the fallbacks. If it yields no valid ones, the plan is
    used as it is, with a warning.

    Attributes:
        planner: The planner that writes the primary actions.
    """

    planner: Planner = field(default_factory=GraphPlanner)
    takes_candidates = True

    async def plan(self, brief: Brief) -> Plan:
        plan = await confirmed_plan(replace(brief, on_draft=None), self.planner)
        if not (lines := dict(_eligible_steps(brief, plan))):
            return plan
        known = list(brief.checker.tools.values())
        substitutes = [
            spec for step in lines.values() for spec in _substitutes(brief, step, known)[:2]
        ]
        used = [spec for spec in known if spec.name in tools_called(*lines.values())]
        shown = select_tools(brief, first=[*used, *substitutes])
        asked = prompt(
            "contingent_request",
            task=describe_task(brief, shown),
            plan=_canonical_script(plan).rstrip(),
        )
        opening = (*few_shot_messages("contingent"), Message("user", asked))
        try:
            with_fallbacks = await complete_and_parse(
                brief,
                opening,
                None,
                partial(_with_fallbacks, brief, plan),
                lookup=signature_lookup(brief, shown),
            )
        except PlanError as error:
            logger.warning("The plan has no fallbacks, as the model wrote no valid ones: %s", error)
            return plan
        brief.on_text(with_fallbacks.to_script())
        return with_fallbacks


def _canonical_script(plan: Plan) -> str:
    """Return the plan as Foreplan writes it, with one line for each call."""
    return replace(plan, script=None).to_script()


def _eligible_steps(brief: Brief, plan: Plan) -> Iterator[tuple[int, Step]]:
    """Yield the line index and the step of each tool call that can take a fallback."""
    steps = {script_name(step.id): step for step in plan.steps if _can_take_fallback(step)}
    for index, line in enumerate(_canonical_script(plan).splitlines()):
        step = steps.get(line.strip().partition(" = ")[0])
        calls = tools_called(step) if step else ()
        if not step or "(" not in line or not any(name in brief.checker.tools for name in calls):
            continue
        # A loop that writes may fail halfway, and its fallback would repeat the earlier writes.
        if isinstance(step, CallStep) or not write_tools([step], brief.checker):
            yield index, step


def _can_take_fallback(step: Step) -> bool:
    return isinstance(step, CallStep | LoopStep) and not step.tries


def _with_fallbacks(brief: Brief, plan: Plan, reply: str) -> Plan:
    """Insert the fallbacks from a reply into the plan, and check it. Raises `PlanError`."""
    lines = _canonical_script(plan).splitlines()
    eligible = {script_name(step.id): (index, step) for index, step in _eligible_steps(brief, plan)}
    fallbacks = {found["step"]: found for found in _FALLBACK.finditer(reply.replace("`", ""))}
    if not fallbacks and _NO_FALLBACK.strip("# ") not in reply.lower():
        raise PlanError(
            [Diagnostic(f'write `step = tool(...)` on one line each, or "{_NO_FALLBACK}".')]
        )
    for name, found in fallbacks.items():
        if name not in eligible:
            raise PlanError(
                [Diagnostic(f"`{name}` can take no fallback.{suggest(name, eligible)}")]
            )
        index, step = eligible[name]
        primary, fallback = lines[index].strip(), f"{name} = {found['call'].strip()}"
        risk = f"  # {found['risk']}" if found["risk"] else ""
        block = ["try:", f"    {primary}", f"except Exception:{risk}", f"    {fallback}"]
        if _is_alternative(brief, step, fallback):
            indent = lines[index].removesuffix(primary)
            lines[index] = "\n".join(indent + line for line in block)
    return brief.checker.check_text("\n".join(lines)).passed()


def _is_alternative(brief: Brief, primary: Step, fallback: str) -> bool:
    """Return whether a fallback differs from its step. Raises `PlanError` if it adds a write."""
    steps = brief.checker.check_text(fallback).plan.steps
    if write_tools(steps, brief.checker) and not write_tools([primary], brief.checker):
        raise PlanError(
            [Diagnostic(f"`{primary.id}` only reads, so its fallback may change nothing.")]
        )
    return step_signature(primary) not in map(step_signature, steps)


def _substitutes(brief: Brief, step: Step, tools: list[ToolSpec]) -> list[ToolSpec]:
    primary = brief.checker.known[tools_called(step)[0]]
    return [spec for spec in tools if can_substitute(spec, primary)]
