"""Bounds on a run."""

from dataclasses import dataclass, replace
from typing import Self

from foreplan.errors import InputError

DEFAULT_MODEL_STEPS = 50


@dataclass(frozen=True, kw_only=True)
class Limits:
    steps: int | None = None
    """Calls that a run may make. Unset: 50 for a plan that a model writes, and none otherwise."""
    concurrency: int = 32
    """Calls in flight at once."""

    def __post_init__(self) -> None:
        if self.steps is not None and (not isinstance(self.steps, int) or self.steps < 0):
            raise InputError(f"the step limit must be a whole number from 0, not {self.steps!r}")
        if not isinstance(self.concurrency, int) or self.concurrency < 1:
            raise InputError(f"concurrency must be a whole number from 1, not {self.concurrency!r}")

    def for_model(self) -> Self:
        """The limits that hold when a model writes the plan."""
        return replace(self, steps=DEFAULT_MODEL_STEPS) if self.steps is None else self
