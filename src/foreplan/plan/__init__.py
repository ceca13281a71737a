"""A plan as data: its steps, its formats, its graph and its checker."""

from foreplan.plan.checking import Checked, Checker
from foreplan.plan.drawing import Drawing, draw
from foreplan.plan.graph import TaskGraph
from foreplan.plan.plan import Plan
from foreplan.plan.spec import Effect, ToolSpec
from foreplan.plan.steps import CallStep, LoopStep, ReturnStep, Step, ValueStep

__all__ = [
    "CallStep",
    "Checked",
    "Checker",
    "Drawing",
    "Effect",
    "LoopStep",
    "Plan",
    "ReturnStep",
    "Step",
    "TaskGraph",
    "ToolSpec",
    "ValueStep",
    "draw",
]
