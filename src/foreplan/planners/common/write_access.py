"""Which part of a goal may make which writes.

A model that is shown the whole goal tends to do all of it in every part. So a write that some
subtasks name is not offered to the others. The list may also have forgotten a write that the goal
needs, so one that no subtask names is withheld only from plain look-ups.
"""

import re
from collections.abc import Callable

from foreplan.plan import Effect, ToolSpec
from foreplan.plan.formats.outline import Outline, Subtask, leaves
from foreplan.plan.spec import script_tool_name
from foreplan.planners.common.clauses import is_look_up
from foreplan.planners.common.intent import (
    changes_something,
    is_always_wanted,
    is_named_as_change,
    is_question,
)
from foreplan.planners.protocol import Brief

_LOOK_UP = re.compile(r"(?i)(?:get|list|find|search|read|fetch|look)s?(?![a-z])")


def allowed_writes(brief: Brief, outline: Outline) -> Callable[[Subtask], list[str] | None]:
    """Return a function that gives each leaf's `writes` argument, or `None` for no restriction."""
    specs = [spec for spec in brief.checker.tools.values() if spec.effect is not Effect.READ]
    guarded, forbidden, parts = likely_writes(brief), unasked_writes(brief), leaves(outline)
    if any(part.description == brief.goal for part in parts):
        granted = {part.label: guarded for part in parts if part.description == brief.goal}
    else:
        granted = {part.label: writes_named(brief, part) for part in parts}
        unnamed = guarded.difference(*granted.values())
        for part in [p for p in parts if not is_look_up(p.description, guarded)] or parts[-1:]:
            granted[part.label] |= unnamed
    # Only a subgoal that has a `writes` argument is kept from repeating an earlier one's write.
    may_repeat = len(parts) > 1 and (guarded or any(map(is_named_as_change, specs)))

    def writes_of(leaf: Subtask) -> list[str] | None:
        withheld = (guarded - granted.get(leaf.label, set())) | forbidden
        if not (withheld or may_repeat):
            return None
        return [spec.name for spec in specs if spec.name not in withheld]

    return writes_of


def writes_named(brief: Brief, subtask: Subtask) -> set[str]:
    """Return the writes that a subtask names in backticks."""
    names = likely_writes(brief)
    return {name for name in names if f"`{script_tool_name(name)}`" in subtask.description}


def unasked_writes(brief: Brief) -> set[str]:
    """Return the `optional_writes`, if the goal only asks a question."""
    only_asks = is_question(brief.goal, brief.checker.tools.values())
    return optional_writes(brief) if only_asks else set()


def optional_writes(brief: Brief) -> set[str]:
    """Return the tools that plainly change something, and that only a goal can call for."""
    return {
        spec.name
        for spec in brief.checker.tools.values()
        if changes_something(spec) and not is_always_wanted(brief.instructions, spec)
    }


def likely_writes(brief: Brief) -> set[str]:
    """Return the tools that need naming. A look-up that no one has marked as a read does not."""
    tools = brief.checker.tools.values()
    are_marked = any(spec.effect is Effect.READ for spec in tools)
    return {
        spec.name
        for spec in tools
        if changes_something(spec) or (are_marked and not seems_to_read(spec))
    }


def seems_to_read(spec: ToolSpec) -> bool:
    """Return whether a tool is a read, or is named or described as one without being marked."""
    is_named_so = any(map(_LOOK_UP.match, (spec.name, spec.description)))
    return spec.effect is Effect.READ or (is_named_so and not changes_something(spec))
