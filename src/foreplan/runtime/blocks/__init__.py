"""Runs block steps. `run.py` has the theory of operation."""

from foreplan.runtime.blocks.code import Call
from foreplan.runtime.blocks.run import MAX_TASKS, BlockRun

__all__ = ["MAX_TASKS", "BlockRun", "Call"]
