"""Runs plans: executes the engine's commands, and reports the outcome as a `Run`."""

from foreplan.engine.questions import Decided, Question
from foreplan.runtime.batches import Batch
from foreplan.runtime.run import Progress, Revision, Run, StepRun, Usage, Watcher
from foreplan.runtime.waits import Wait

__all__ = [
    "Batch",
    "Decided",
    "Progress",
    "Question",
    "Revision",
    "Run",
    "StepRun",
    "Usage",
    "Wait",
    "Watcher",
]
