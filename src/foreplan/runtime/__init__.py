"""Performs the engine's commands, and records what happens."""

from foreplan.runtime.driver import LocalDriver, Progress, Watcher
from foreplan.runtime.journal import Journal, RunSummary
from foreplan.runtime.run import Question, Run, StepRun, Usage

__all__ = [
    "Journal",
    "LocalDriver",
    "Progress",
    "Question",
    "Run",
    "RunSummary",
    "StepRun",
    "Usage",
    "Watcher",
]
