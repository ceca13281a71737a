"""Lets a tool find out which step of which run is calling it."""

from contextvars import ContextVar
from dataclasses import dataclass

from foreplan.errors import ToolError


@dataclass(frozen=True)
class StepContext:
    run_id: str
    step: str
    attempt: int
    idempotency_key: str
    """The same for every attempt at this call, across restarts, and for no other call."""


CURRENT_STEP: ContextVar[StepContext] = ContextVar("foreplan step")


def current_step() -> StepContext:
    if (context := CURRENT_STEP.get(None)) is None:
        raise ToolError("current_step() works only in a tool that a run is calling")
    return context
