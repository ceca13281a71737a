"""A question that blocks a run, and the decision on it, as people and parent runs see them."""

from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import Any, Literal

from foreplan._util.text import escape_line
from foreplan.engine.status import QuestionKind
from foreplan.plan import Plan
from foreplan.plan.formats.decision_form import PLANNER_INTENTS
from foreplan.plan.spec import Schema
from foreplan.plan.values.display import json_text, to_jsonable

PLAN = "plan"
"""The step name by which a plan review is addressed."""
AGENT = "agent"
"""The step name by which a question from the model itself is addressed."""

Verdict = Literal["approved", "skipped", "rejected", "answered", "settled"]

_SOURCES = {
    "(goal)": "the goal",
    "(model)": "the model",
    "(plan)": "the plan",
    "(default)": "the tool's default",
    "(edited)": "an approver's edit",
}


class Audience(StrEnum):
    """Who may answer a question."""

    PERSON = "person"
    """Only a person."""
    CALLER = "caller"
    """The parent run's model, which forwards the question further up if it has no answer."""
    PLANNER = "planner"
    """The parent run's model. If it has no answer, the step fails."""


@dataclass(frozen=True)
class Question:
    """Something that a run needs a person to decide.

    Attributes:
        kind: What is asked for, which determines how to respond.
        step: The step that it is about. For a sub-agent's question, a path such as
            `research/search`.
        text: The question, for display.
        number: Pass it with a decision, to be sure of deciding on exactly what was shown.
        args: For an approval, the arguments as the tool will receive them: validated, and with
            defaults.
        schema: The JSON Schema of the answer, of the step's result, or of the arguments to approve.
        plan: The plan to review.
        tool: The tool that the step calls.
        intent: Why an agent has called back.
        audience: Who may answer it.
        reasons: Why a call needs approval, apart from its tool's mark. They are also in `text`.
        alternatives: If the planner is unsure, the plans to choose from, as `text` numbers them.
            The first is `plan`.
        sources: For an approval, where each argument came from. An entry is the id of a step,
            `(input NAME)`, `(default)`, `(edited)`, or one of these for a literal: `(goal)` if the
            goal has it, and otherwise `(model)`, or `(plan)` in a plan that the caller gave.
        due_at: When it expires and counts as rejected, in seconds since the epoch, or `None`.
    """

    kind: QuestionKind
    step: str | None
    text: str
    number: int | None = None
    args: dict[str, Any] | None = None
    schema: Schema = field(default_factory=dict, repr=False)
    plan: Plan | None = field(default=None, repr=False)
    tool: str | None = None
    intent: str | None = None
    audience: Audience = field(default=Audience.PERSON, repr=False)
    reasons: list[str] = field(default_factory=list, repr=False)
    alternatives: list[Plan] = field(default_factory=list, repr=False)
    sources: dict[str, list[str]] = field(default_factory=dict, repr=False)
    due_at: float | None = field(default=None, repr=False)

    def to_dict(self) -> dict[str, Any]:
        """Return the question as JSON-compatible data."""
        args = to_jsonable(self.args, nan=True)
        alternatives = [plan.to_dict() for plan in self.alternatives]
        plans = {"plan": self.plan and self.plan.to_dict(), "alternatives": alternatives}
        return vars(self) | {"args": args} | plans


@dataclass(frozen=True)
class Decided:
    """A person's decision on a question.

    Attributes:
        number: The question's number.
        kind: What it asked for.
        step: The step that it was about.
        verdict: "approved", "skipped", "rejected", "answered" or "settled".
        by: Who decided. `None` in a run of an earlier release.
        at: When, in seconds since the epoch, or `None` likewise.
        tool: The tool that the step calls, if any.
        args: The call's arguments as they were approved, or else as they were shown.
        edited: The names of the arguments that the approver changed.
        reason: The reason that was given for a skip or a rejection.
        is_expiry: Whether it counts as rejected because nobody decided in time. `by` is `None`.
    """

    number: int
    kind: QuestionKind
    step: str
    verdict: Verdict
    by: str | None
    at: float | None
    tool: str | None = None
    args: dict[str, Any] | None = None
    edited: tuple[str, ...] = ()
    reason: str | None = None
    is_expiry: bool = False

    def __str__(self) -> str:
        when = f" at {format_time(self.at)}" if self.at else ""
        if self.is_expiry:
            return f"the approval of `{self.step}` expired{when}"
        return f"{escape_line(self.by or 'someone')} {self.verdict} `{self.step}`{when}"

    def to_dict(self) -> dict[str, Any]:
        """Return the decision as JSON-compatible data."""
        return vars(self) | {"args": to_jsonable(self.args, nan=True), "edited": list(self.edited)}


def format_time(at: float) -> str:
    """Format seconds since the epoch as the local date and time."""
    return f"{datetime.fromtimestamp(at):%Y-%m-%d %H:%M:%S}"


def format_call(tool: str | None, args: dict[str, Any] | None) -> str:
    """Format a call for a person, with invisible characters escaped."""
    listed = (
        f"{escape_line(name)}={escape_line(json_text(value))}"
        for name, value in (args or {}).items()
    )
    return f"{tool}({', '.join(listed)})"


def describe_source(source: str) -> str:
    """Put an entry of `Question.sources` into words that can follow "from"."""
    if source.startswith("(input "):
        return f"the input `{escape_line(source.removeprefix('(input ')[:-1])}`"
    return _SOURCES.get(source, f"`{source}`")


def audience_of(intent: str | None) -> Audience:
    """Return who may answer a callback with this intent."""
    return Audience.PLANNER if intent in PLANNER_INTENTS else Audience.PERSON
