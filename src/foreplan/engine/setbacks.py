"""What went wrong in a run, as a reviser and a person are told of it."""

from dataclasses import dataclass
from typing import Any

from foreplan.engine.policy import Remedy
from foreplan.engine.status import Cause
from foreplan.plan import Plan
from foreplan.plan.amendment import Standing


@dataclass(frozen=True, slots=True)
class CallMade:
    step: str
    plan_step: str
    """The step itself, or the outermost loop around it."""
    tool: str
    args: dict[str, Any]
    result: Any = None


@dataclass(frozen=True, slots=True)
class Setback:
    """A failure that no retry and no `except` has dealt with."""

    step: str
    plan_step: str
    cause: Cause
    error: str
    call: CallMade | None
    """Nothing if the fault lies in what the step was given."""
    sources: tuple[CallMade, ...]
    """The nearest calls whose results the step uses."""

    @property
    def blamed(self) -> tuple[CallMade, ...]:
        return (self.call,) if self.call else self.sources

    def repeats(self, other: "Setback") -> bool:
        """Whether the same calls went wrong in the same way, under whatever names."""
        calls = [[(call.tool, call.args) for call in one.blamed] for one in (self, other)]
        is_same = calls[0] == calls[1] and (bool(calls[0]) or self.error == other.error)
        return is_same and self.cause is other.cause

    def resembles(self, other: "Setback") -> bool:
        """Whether one tool gave one error, for whatever arguments."""
        if not self.call or not other.call:
            return False
        return (self.call.tool, self.error) == (other.call.tool, other.error)


@dataclass(frozen=True, slots=True)
class Revision:
    """One version of a run's plan. The first has no setbacks."""

    plan: Plan
    setbacks: tuple[Setback, ...] = ()


@dataclass(frozen=True)
class Situation:
    """All that a reviser is told."""

    standing: Standing
    results: dict[str, Any]
    """Of the plan's finished steps."""
    earlier_calls: tuple[CallMade, ...]
    """Finished calls that `results` does not show: those of open loops and of replaced steps."""
    setbacks: tuple[Setback, ...]
    history: tuple[Setback, ...]
    remedies: tuple[Remedy, ...]
    remarks: tuple[str, ...]
    """What people have edited, skipped and advised."""
