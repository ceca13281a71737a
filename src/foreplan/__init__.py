"""Foreplan turns a goal into a plan that a person can read, checks it, and runs it in parallel."""

from foreplan.agents import Agent
from foreplan.engine import Limits, RunStatus, StepStatus
from foreplan.errors import ForeplanError, ModelError, PlanError
from foreplan.plan import Plan
from foreplan.runtime import Run
from foreplan.tools import tool

__all__ = [
    "Agent",
    "ForeplanError",
    "Limits",
    "ModelError",
    "Plan",
    "PlanError",
    "Run",
    "RunStatus",
    "StepStatus",
    "tool",
]
