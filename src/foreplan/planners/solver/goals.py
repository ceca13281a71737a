"""A run's goal as facts or tasks: parsed directly, or translated by a model."""

import re
from collections.abc import Collection

from foreplan._util.text import suggest
from foreplan.classical.from_tools import ArgumentSlot, ToolDomain, objects_by_slot, require_known
from foreplan.errors import Diagnostic, InputError, PlanError
from foreplan.models import Grammar
from foreplan.models.gbnf import Rules, sequence, terminal
from foreplan.models.prompting import few_shot_messages
from foreplan.models.protocol import Constraint
from foreplan.plan.facts import Fact, Literal, parse_literal
from foreplan.plan.values.preview import preview_budget, preview_or_warn, warning_callback
from foreplan.planners.common.prompting import complete_and_parse, instructed_message
from foreplan.planners.protocol import Brief
from foreplan.prompts import prompt, worked_examples

_MAX_FACTS = 20
_ATOM = r"""\((?:[^()"]|"(?:[^"\\]|\\.)*")*\)"""
_LITERAL = re.compile(rf"\(\s*not\s*{_ATOM}\s*\)|{_ATOM}")


async def translate_goal(
    brief: Brief, domain: ToolDomain, facts: Collection[Fact], example: tuple[str, str] | None
) -> list[Literal]:
    """Return the brief's goal as literals. A goal that starts with `(` needs no model call.

    Args:
        brief: The goal and the model.
        domain: The predicates and tasks that the goal may use.
        facts: The current state, whose objects the goal may use.
        example: A goal in natural language and as facts, to show to the model.

    Raises:
        InputError: A goal that is written as facts is invalid.
        PlanError: The model wrote no valid translation.
    """
    objects = sorted({value for fact in facts for value in fact[1:]})
    if brief.goal.lstrip().startswith("("):
        return _parse_goal(brief.goal, domain, objects)

    heads = domain.tasks or domain.predicates
    now = " ".join(str(Literal(fact)) for fact in sorted(facts))
    forms = " ".join(f"({' '.join([name, *domain.argument_names(name)])})" for name in heads)
    room, warn = preview_budget(brief.model.context_tokens), warning_callback(brief.model)
    known = {"now": preview_or_warn(now, room, "The planner saw the facts", warn), "forms": forms}
    examples = worked_examples("translate_goal_examples")
    examples += (
        [(prompt("translate_goal_request", goal=example[0], **known), example[1])]
        if example
        else []
    )
    asked = instructed_message(brief, prompt("translate_goal_request", goal=brief.goal, **known))
    grammar = _grammar(brief.goal, heads, objects_by_slot(domain.atom_groups(), facts))
    return await complete_and_parse(
        brief,
        (*few_shot_messages("translate_goal", examples), asked),
        grammar,
        lambda reply: _parse_reply(reply, domain, objects),
    )


def _parse_goal(text: str, domain: ToolDomain, objects: list[str]) -> list[Literal]:
    """Parse a conjunction of facts or tasks. Raises `InputError` for anything unknown."""
    goal = list(dict.fromkeys(map(parse_literal, _LITERAL.findall(text))))
    if not goal or not re.fullmatch(r"[\s(),]*(?:and)?[\s(),]*", _LITERAL.sub("", text)):
        raise InputError(f"write only {'tasks' if domain.tasks else 'facts'}, as (name a b).")
    for atom in goal:
        require_known(atom, domain.predicates | domain.tasks, "task or fact")
        for value in set(atom.fact[1:]) - {*objects, *domain.constants}:
            raise InputError(f"nothing in the world is called `{value}`.{suggest(value, objects)}")
    return goal


def _parse_reply(reply: str, domain: ToolDomain, objects: list[str]) -> list[Literal]:
    known = domain.predicates | domain.tasks
    try:
        found = _LITERAL.findall(re.sub(r";.*", "", reply))
        # Parentheses in prose are skipped. A literal on a line of its own always counts.
        atoms = [f for f in found if f in reply.split("\n") or parse_literal(f).fact[0] in known]
        return _parse_goal(" ".join(atoms), domain, objects)
    except InputError as error:
        raise PlanError([Diagnostic(str(error))]) from None


def _grammar(
    goal: str, heads: dict[str, int], candidates: dict[ArgumentSlot, list[str]]
) -> Grammar:
    """Return a grammar of well-typed facts. Objects that the goal mentions exclude the others."""
    rules = Rules()

    def value(slot: ArgumentSlot) -> str:
        named = [name for name in candidates[slot] if name.casefold() in goal.casefold()]
        return rules.choice(
            terminal(f" {str(Literal((name,)))[1:-1]}") for name in named or candidates[slot]
        )

    forms = (
        sequence(terminal(f"({head}"), *(value((head, n)) for n in range(arity)), '")"')
        for head, arity in heads.items()
    )
    line = rules.choice(forms)

    def next_line(so_far: str) -> Constraint | None:
        lines = so_far.splitlines()
        is_done = so_far and (not so_far.endswith("\n") or len(set(lines)) < len(lines))
        more = r' "\n"?' * (len(lines) < _MAX_FACTS)
        return None if is_done or not line else Constraint(so_far, rules.render(line + more))

    return next_line
