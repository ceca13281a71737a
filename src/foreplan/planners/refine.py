"""Planning by progressive refinement, in three passes."""

import re
from dataclasses import dataclass, replace

from foreplan._util.concurrency import gather_all
from foreplan._util.text import suggest
from foreplan.errors import Diagnostic, PlanError
from foreplan.models.gbnf import terminal
from foreplan.models.prompting import whole_reply
from foreplan.plan import Plan
from foreplan.plan.formats.outline import Outline, Subtask, leaves, with_parts, write_outline
from foreplan.planners.agreement import confirmed_plan
from foreplan.planners.common.outlines import (
    ListGrammar,
    divide_goal,
    outline_to_plan,
    request_outline,
    subtask_brief,
)
from foreplan.planners.common.prompting import complete_and_parse, instructed_message
from foreplan.planners.graph import GraphPlanner
from foreplan.planners.protocol import Brief
from foreplan.prompts import prompt

_MAX_ADDITIONS = 4
_ADDITION = re.compile(r"\W*after (?:step )?(\d+(?:\.\d+)*)\W+(.+)", re.IGNORECASE)


@dataclass(frozen=True)
class RefinePlanner:
    """A planner that lists up to 5 phases, then up to 4 steps for each, and then fills the gaps.

    With tools, the third pass writes a script, so that its checks and error handling can run.
    Without tools, it adds the missing steps to the outline.
    """

    takes_candidates = True

    async def plan(self, brief: Brief) -> Plan:
        phases = await divide_goal(brief, "outline_phases", ListGrammar(1, 5))
        lists = await gather_all(
            request_outline(subtask_brief(brief, phases, phase), "outline_steps", ListGrammar(1, 4))
            for phase in phases
        )
        outline = tuple(map(_with_steps, phases, lists))
        if not brief.checker.tools:
            return outline_to_plan(brief, await _add_missing_steps(brief, outline), summarize=True)
        drafted = prompt("refine_script", outline=write_outline(outline))
        background = "\n".join(filter(None, [brief.background, drafted]))
        return await confirmed_plan(replace(brief, background=background), GraphPlanner())


def _with_steps(phase: Subtask, steps: Outline) -> Subtask:
    """A lone step would only restate its phase, and might lose a detail."""
    return with_parts(phase, steps if len(steps) > 1 else (Subtask("1", phase.description),))


async def _add_missing_steps(brief: Brief, outline: Outline) -> Outline:
    labels = [step.label for step in leaves(outline)]
    line = rf'("After " ({" | ".join(map(terminal, labels))}) ": " [^\x00-\x1f]{{2,200}})'
    grammar = whole_reply(rf'root ::= "Nothing" | {line} ("\n" {line}){{0,{_MAX_ADDITIONS - 1}}}')
    asked = prompt("refine_gaps", goal=brief.goal, outline=write_outline(outline))

    def parse(reply: str) -> list[tuple[str, str]]:
        additions = [(m[1], m[2]) for m in map(_ADDITION.fullmatch, reply.splitlines()) if m]
        for label in (label for label, _ in additions if label not in labels):
            raise PlanError([Diagnostic(f"there is no step {label}.{suggest(label, labels)}")])
        attempted = re.findall(r"(?im)^\W*(?:after|before)\b", reply)
        says_none = reply.strip(" \n*").lower().startswith("nothing")
        if len(attempted) > len(additions) or not (additions or says_none):
            raise PlanError([Diagnostic('write each as "After 1.2: ...", or reply "Nothing".')])
        return list(dict.fromkeys(additions))

    additions = await complete_and_parse(brief, (instructed_message(brief, asked),), grammar, parse)
    return tuple(_with_additions(phase, additions) for phase in outline)


def _with_additions(phase: Subtask, additions: list[tuple[str, str]]) -> Subtask:
    texts = []
    for step in leaves(phase.parts):
        texts += [step.description, *(new for label, new in additions if label == step.label)]
    steps = (Subtask(str(number), text) for number, text in enumerate(dict.fromkeys(texts), 1))
    return with_parts(phase, tuple(steps))
