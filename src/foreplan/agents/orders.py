"""What a caller asks of an agent. It needs no knowledge of the agent's tools."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from foreplan.agents.saved_plan import SavedPlan
from foreplan.engine import Approval, Limits, Recovery
from foreplan.plan import Plan
from foreplan.plan.values import to_value


@dataclass(frozen=True)
class Terms:
    limits: Limits
    recovery: Recovery
    approval: Approval
    review: bool

    def filled_from(self, standing: Self) -> Self:
        """Another's terms hold where these set nothing, and a person is asked if either says so."""
        is_standing = standing.approval is Approval.WRITES or self.approval is Approval.AUTO
        return replace(
            self,
            limits=replace(standing.limits, **_changes(self.limits, Limits())),
            recovery=standing.recovery if self.recovery == Recovery() else self.recovery,
            approval=standing.approval if is_standing else self.approval,
            review=self.review or standing.review,
        )


@dataclass(frozen=True)
class Order:
    """For a new run, of a goal or of a plan."""

    terms: Terms
    inputs: dict[str, Any]
    origin: dict[str, Any] = field(default_factory=dict)
    goal: str | None = None
    planning_override: bool | None = None
    plan: Plan | SavedPlan | str | None = None
    repair: bool = False
    by_weak_model: bool = False


@dataclass(frozen=True)
class Resumption:
    terms: Terms
    asked: Limits | None
    retry: bool

    def limits(self, current: Limits, first: Limits) -> Limits:
        """An agent's own limits do not undo a raise, but those asked for now always hold."""
        changes = {
            name: value
            for name, value in _changes(self.terms.limits, first).items()
            if (now := getattr(current, name)) == getattr(first, name)
            or (isinstance(now, int | float) and value > now)
        }
        return replace(current, **changes | _changes(self.asked or Limits(), Limits()))


def stored_inputs(inputs: Mapping[str, Any] | None) -> dict[str, Any]:
    return {str(name): to_value(value) for name, value in (inputs or {}).items()}


def _changes(limits: Limits, before: Limits) -> dict[str, Any]:
    """The limits that are set, and were not so before."""
    unset = vars(Limits())
    return {k: v for k, v in vars(limits).items() if v not in (unset[k], getattr(before, k))}
