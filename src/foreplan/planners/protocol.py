"""What a planner is given, and what it must give back."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from foreplan.models import Model
from foreplan.models.protocol import Listener, ignore
from foreplan.plan import Checker, Plan


@dataclass(frozen=True)
class Brief:
    goal: str
    inputs: dict[str, Any]
    checker: Checker
    """Knows the tools, the inputs and the limits."""
    model: Model
    to_repair: str | None = None
    """A plan that failed the check, to be mended in place of writing a new one."""
    on_text: Listener = ignore
    """Takes the reply so far, for people to watch."""
    on_draft: Callable[[Plan], None] | None = None
    """Takes the checked beginning of the plan, whose reads then start. Unset if none may."""


class Planner(Protocol):
    async def plan(self, brief: Brief) -> Plan:
        """A plan that has passed `brief.checker`. Raise `PlanError` if there is none."""
