"""Code shared by the planners that divide a goal into subtasks in natural language.

The model writes a numbered list, which is parsed into an `Outline`. Each leaf becomes a `subgoal`
step, which is planned only when the run reaches it.
"""

import ast
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from foreplan.errors import Diagnostic, PlanError
from foreplan.models import Message
from foreplan.models.gbnf import terminal
from foreplan.models.prompting import few_shot_messages
from foreplan.models.protocol import Constraint
from foreplan.models.resolve import is_weak
from foreplan.plan import Plan
from foreplan.plan.formats.outline import (
    Complexity,
    Options,
    Outline,
    Subtask,
    leaves,
    lower_outline,
    write_outline,
)
from foreplan.plan.formats.outline_parser import read_outline
from foreplan.plan.spec import script_tool_name
from foreplan.planners.common.clauses import split_look_ups
from foreplan.planners.common.final_answer import with_final_answer
from foreplan.planners.common.prompting import complete_and_parse, describe_task, select_tools
from foreplan.planners.common.write_access import allowed_writes, likely_writes
from foreplan.planners.protocol import Brief
from foreplan.prompts import prompt, worked_examples

_ANNOTATION = re.compile(r" \[needs.*")
_WRITES = re.compile(r" *\[writes: *([^\]]*)\]")


@dataclass(frozen=True)
class ListGrammar:
    """A `Grammar` for a numbered list, which constrains one line at a time.

    Attributes:
        least: The minimum number of items.
        most: The maximum number of items.
        annotated: Whether each item states its dependencies and its complexity.
        writes: The tools with side effects, of which each item states those that it calls.
    """

    least: int
    most: int
    annotated: bool = False
    writes: tuple[str, ...] = ()

    def __call__(self, so_far: str) -> Constraint | None:
        lines = so_far.splitlines()
        items = [_ANNOTATION.sub("", line).partition(" ")[2] for line in lines]
        if len(set(items)) < len(items):  # a repeated item: drop it, and end the list
            return Constraint("\n".join(lines[:-1]), 'root ::= ""\n')
        if so_far and not so_far.endswith("\n"):
            return None
        number = len(lines) + 1
        ending = r'"\n"' if number < self.least else r'"\n"?' * (number < self.most)
        notes = f"{self._writes()} {self._annotation(number)}"
        line = rf'"{number}. " [^\x00-\x1f\[|]{{2,300}} {notes} {ending}'
        return Constraint(so_far, f"root ::= {line}\n")

    def _writes(self) -> str:
        tool = f"({' | '.join(map(terminal, self.writes))})"
        closing = terminal("] " if self.annotated else "]")
        return f'"[writes: " ("none" | {tool} (", " {tool}){{0,3}}) {closing}' * bool(self.writes)

    def _annotation(self, number: int) -> str:
        if not self.annotated:
            return ""
        earlier = f"({' | '.join(terminal(str(n)) for n in range(1, number))})"
        some = f' | {earlier} (", " {earlier}){{0,{number - 2}}}' if number > 1 else ""
        return f'"[needs: " ("none"{some}) "; " ({" | ".join(map(terminal, Complexity))}) "]"'


async def request_outline(
    brief: Brief, prompt_name: str, grammar: ListGrammar, **values: object
) -> Outline:
    """Ask the model for a list of subtasks.

    Args:
        brief: The goal to divide.
        prompt_name: The prompt that says what kind of list to write.
        grammar: The list's size and format. A list that is too short is still accepted.
        **values: More values for the prompt.

    Raises:
        PlanError: The model wrote no valid list.
    """
    examples = worked_examples("outline_examples")
    if not grammar.annotated:
        examples = [(asked, _ANNOTATION.sub("", listed)) for asked, listed in examples]
    instruction = prompt(prompt_name, least=grammar.least, most=grammar.most, **values)
    form = prompt("outline_rated" if grammar.annotated else "outline_plain")
    asked = Message("user", f"{describe_task(brief, select_tools(brief))}\n\n{instruction} {form}")

    def parse(reply: str) -> Outline:
        outline = read_outline(_WRITES.sub(_as_sentence, reply))
        if len(outline) > grammar.most:
            raise PlanError(
                [Diagnostic(f"there are {len(outline)} steps. Use at most {grammar.most}.")]
            )
        lower_outline(outline)  # raises on a dependency cycle
        return outline

    opening = (*few_shot_messages("outline", examples), asked)
    writes = tuple(sorted(map(script_tool_name, likely_writes(brief))))
    return await complete_and_parse(brief, opening, replace(grammar, writes=writes), parse)


def _as_sentence(writes: re.Match[str]) -> str:
    """Make `[writes: pay]` a part of its item's description, where `allowed_writes` finds it."""
    names = [f"`{name}`" for name in re.findall(r"[\w.]+", writes[1]) if name.lower() != "none"]
    return f" Use {' and '.join(names)}." if names else ""


async def divide_goal(brief: Brief, prompt_name: str, grammar: ListGrammar) -> Outline:
    """Return a goal's subtasks. A lone one is the goal itself, so that no detail is lost."""
    if writes_poor_lists(brief):
        return _clauses(brief, grammar.most)
    outline = await request_outline(brief, prompt_name, grammar)
    if writes_poor_lists(brief):  # a server names its model only once it has been called
        return _clauses(brief, grammar.most)
    if len(found := leaves(outline)) == 1:
        return (Subtask("1", brief.goal, complexity=found[0].complexity),)
    return _in_sequence(outline) if likely_writes(brief) else outline


def writes_poor_lists(brief: Brief) -> bool:
    """Given tools, a small model pads its list with invented work, and drops conditions."""
    return bool(brief.checker.tools) and is_weak(brief.model)


def _clauses(brief: Brief, most: int) -> Outline:
    clauses = split_look_ups(brief.goal, likely_writes(brief))
    parts = clauses if len(clauses) <= most else [brief.goal]
    return tuple(Subtask(str(number), text) for number, text in enumerate(parts, 1))


def _in_sequence(outline: Outline) -> Outline:
    """Make each subtask that has prerequisites also need the one before it.

    Models misnumber them, and subgoals that may write run one at a time anyway.
    """
    later = (
        replace(
            subtask, needs=subtask.needs and tuple(dict.fromkeys([*subtask.needs, before.label]))
        )
        for before, subtask in pairwise(outline)
    )
    return outline[0], *later


def outline_to_plan(
    brief: Brief,
    outline: Outline,
    options: Options = lambda subtask: {},
    *,
    summarize: bool = False,
) -> Plan:
    """Convert an outline to a checked plan of `subgoal` steps, each with the writes it may make.

    Args:
        brief: Supplies the goal and the checker.
        outline: The subtasks.
        options: Returns more arguments for a subtask's `subgoal` call.
        summarize: Whether the model finally answers the goal from all results, if there are
            several. With tools, a last step that follows from all the others gives the answer.
    """
    writes_of = allowed_writes(brief, outline)
    lowered = lower_outline(outline, lambda leaf: {**options(leaf), "writes": writes_of(leaf)})
    plan = brief.checker.returning({}).check_parsed(lowered).passed()
    has_answer = brief.checker.tools and plan.output and isinstance(plan.output.tree, ast.Name)
    if brief.checker.returns or (summarize and len(leaves(outline)) > 1 and not has_answer):
        plan = with_final_answer(replace(plan, output=None), brief)
    brief.on_text(plan.to_script())
    return plan


def parent_goals_note(goals: Sequence[str]) -> str:
    """Tell the model which goals a subtask belongs to, given the outermost first."""
    listed = ", within ".join(f'"{goal}"' for goal in reversed(goals))
    return listed and prompt("subgoal_background", wholes=listed)


def subtask_brief(brief: Brief, outline: Outline, subtask: Subtask) -> Brief:
    """Return the brief for dividing a subtask. It shows the siblings, to avoid duplicated work."""
    others = prompt("subgoal_siblings", outline=write_outline(outline), label=subtask.label)
    background = "\n".join(
        filter(None, [brief.background, parent_goals_note([brief.goal]), others])
    )
    return replace(brief, goal=subtask.description, background=background, examples=())
