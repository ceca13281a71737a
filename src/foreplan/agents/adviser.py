"""The planning side of one run: its planner and the reviser, behind the driver's protocol."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from foreplan.engine.setbacks import Situation
from foreplan.models import Model
from foreplan.plan import Plan
from foreplan.planners import Brief, Planner, reviser


@dataclass(frozen=True)
class RunAdviser:
    planner: Planner
    brief: Brief
    may_draft: bool

    async def plan(self, model: Model, offer_draft: Callable[[Plan], None]) -> Plan:
        on_draft = offer_draft if self.may_draft else None
        return await self.planner.plan(replace(self.brief, model=model, on_draft=on_draft))

    async def revise(self, model: Model, situation: Situation) -> Plan:
        return await reviser.revise(replace(self.brief, model=model), situation)

    async def diagnose(self, model: Model, situation: Situation) -> str:
        return await reviser.diagnose(replace(self.brief, model=model), situation)
