"""Foreplan turns a goal into a readable plan, checks it, and runs it concurrently."""

from typing import TYPE_CHECKING

from foreplan.agents import Agent
from foreplan.agents.signals import Signal
from foreplan.agents.streams import RunEvent
from foreplan.engine import Limits, Recovery, RunStatus, StepStatus
from foreplan.errors import (
    AlreadyDecidedError,
    ForeplanError,
    InputError,
    LeaseError,
    LimitError,
    MissingSecretError,
    ModelError,
    PlanError,
    SolverError,
    StoreError,
    TransientError,
)
from foreplan.models import ModelSettings
from foreplan.plan import Plan
from foreplan.runtime import Run
from foreplan.tools import current_step, tool

if TYPE_CHECKING:
    from foreplan.qa.answerer import Answerer
    from foreplan.qa.answers import Answer
else:

    def __getattr__(name: str) -> type:
        """Load question answering on first use, since most programs never need it."""
        if name not in ("Answer", "Answerer"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from foreplan.qa import answerer

        return getattr(answerer, name)


__all__ = [
    "Agent",
    "AlreadyDecidedError",
    "Answer",
    "Answerer",
    "ForeplanError",
    "InputError",
    "LeaseError",
    "LimitError",
    "Limits",
    "MissingSecretError",
    "ModelError",
    "ModelSettings",
    "Plan",
    "PlanError",
    "Recovery",
    "Run",
    "RunEvent",
    "RunStatus",
    "Signal",
    "SolverError",
    "StepStatus",
    "StoreError",
    "TransientError",
    "current_step",
    "tool",
]
