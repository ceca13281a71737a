"""Everything that can happen in a run. The journal stores these, so fields are only ever added.

Arguments, items and results pass through the engine, which never looks inside them.
"""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from foreplan.engine.limits import Limits
from foreplan.engine.status import RunStatus
from foreplan.plan import Plan, ToolSpec


class Cause(StrEnum):
    ERROR = "error"
    """The tool raised."""
    TIMEOUT = "timeout"
    INVALID = "invalid"
    """An expression had no value, or an argument did not fit. The tool was not entered."""


@dataclass(frozen=True, slots=True)
class RunStarted:
    goal: str | None
    inputs: dict[str, Any]
    limits: Limits
    needs_plan: bool


@dataclass(frozen=True, slots=True)
class PlanDrafted:
    """The checked beginning of a plan that is still being written. Only its reads may start."""

    plan: Plan
    tools: tuple[ToolSpec, ...]


@dataclass(frozen=True, slots=True)
class PlanAccepted:
    plan: Plan
    tools: tuple[ToolSpec, ...]


@dataclass(frozen=True, slots=True)
class PlanningFailed:
    reason: str


@dataclass(frozen=True, slots=True)
class StepResolved:
    step: str
    args: dict[str, Any]


@dataclass(frozen=True, slots=True)
class StepBypassed:
    """The step's condition does not hold."""

    step: str


@dataclass(frozen=True, slots=True)
class LoopOpened:
    step: str
    items: list[Any]


@dataclass(frozen=True, slots=True)
class StepStarted:
    step: str
    attempt: int


@dataclass(frozen=True, slots=True)
class StepCompleted:
    step: str
    attempt: int
    result: Any


@dataclass(frozen=True, slots=True)
class StepFailed:
    step: str
    attempt: int
    error: str
    cause: Cause


@dataclass(frozen=True, slots=True)
class RetryDue:
    step: str
    attempt: int


@dataclass(frozen=True, slots=True)
class ModelCalled:
    step: str | None
    """Nothing, when the planner made the call."""
    model: str
    request: str
    """A digest of the request."""
    reply: str
    input_tokens: int
    output_tokens: int


@dataclass(frozen=True, slots=True)
class Warned:
    message: str


@dataclass(frozen=True, slots=True)
class RunEnded:
    status: RunStatus
    reason: str | None = None


Event = (
    RunStarted
    | PlanDrafted
    | PlanAccepted
    | PlanningFailed
    | StepResolved
    | StepBypassed
    | LoopOpened
    | StepStarted
    | StepCompleted
    | StepFailed
    | RetryDue
    | ModelCalled
    | Warned
    | RunEnded
)
