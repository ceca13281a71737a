"""Answers the commands that need a planner: for a plan, a revision or a diagnosis."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Protocol

from foreplan.engine import events
from foreplan.engine.events import Event
from foreplan.engine.setbacks import Situation
from foreplan.errors import ForeplanError, LimitError, PlanError
from foreplan.models import Model
from foreplan.plan import Plan, ToolSpec
from foreplan.plan.steps import tools_called
from foreplan.tools import Tool


class Adviser(Protocol):
    """The planning side of a run. Each plan that it gives has passed the check."""

    async def plan(self, model: Model, offer_draft: Callable[[Plan], None]) -> Plan: ...

    async def revise(self, model: Model, situation: Situation) -> Plan: ...

    async def diagnose(self, model: Model, situation: Situation) -> str: ...


def specs_for(plan: Plan, tools: Mapping[str, Tool]) -> tuple[ToolSpec, ...]:
    return tuple(tools[name].spec for name in tools_called(*plan.steps) if name in tools)


@dataclass(frozen=True)
class Consultation:
    adviser: Adviser
    model: Model
    tools: Mapping[str, Tool]
    post: Callable[[Event], None]

    async def plan(self) -> None:
        def offer(draft: Plan) -> None:
            self.post(events.PlanDrafted(draft, specs_for(draft, self.tools)))

        try:
            plan = await self.adviser.plan(self.model, offer)
        except LimitError as error:
            self.post(events.LimitReached(str(error)))
        except ForeplanError as error:
            self.post(events.PlanningFailed(str(error)))
        else:
            self.post(events.PlanAccepted(plan, specs_for(plan, self.tools)))

    async def revise(self, situation: Situation) -> None:
        try:
            plan = await self.adviser.revise(self.model, situation)
        except LimitError as error:
            self.post(events.LimitReached(str(error)))
        except ForeplanError as error:
            self.post(events.RevisionFailed(str(error), isinstance(error, PlanError)))
        else:
            self.post(events.PlanRevised(plan, specs_for(plan, self.tools)))

    async def diagnose(self, situation: Situation) -> None:
        try:
            self.post(events.Diagnosed(await self.adviser.diagnose(self.model, situation)))
        except ForeplanError:  # the person is asked all the same
            self.post(events.Diagnosed(None))
