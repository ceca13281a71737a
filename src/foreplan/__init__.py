"""Foreplan turns a goal into a plan that a person can read, checks it, and runs it in parallel."""

from foreplan.agents import Agent, Answer, Answerer
from foreplan.agents.streams import RunEvent
from foreplan.engine import Limits, Recovery, RunStatus, StepStatus
from foreplan.errors import (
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
from foreplan.plan import Plan
from foreplan.runtime import Run
from foreplan.tools import current_step, tool

__all__ = [
    "Agent",
    "Answer",
    "Answerer",
    "ForeplanError",
    "InputError",
    "LeaseError",
    "LimitError",
    "Limits",
    "MissingSecretError",
    "ModelError",
    "Plan",
    "PlanError",
    "Recovery",
    "Run",
    "RunEvent",
    "RunStatus",
    "SolverError",
    "StepStatus",
    "StoreError",
    "TransientError",
    "current_step",
    "tool",
]
