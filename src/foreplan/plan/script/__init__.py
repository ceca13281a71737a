"""The plan script: a subset of Python's syntax that is read into steps and never executed."""

from foreplan.plan.script.statements import read_script
from foreplan.plan.script.writer import write_script

__all__ = ["read_script", "write_script"]
