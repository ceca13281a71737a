"""The checker: everything that can be known about a plan before it runs."""

from foreplan.plan.checking.checker import (
    Checked,
    Checker,
    check_reading,
    continuing,
    find_tool,
    limited_to,
    vocabulary_of,
)

__all__ = [
    "Checked",
    "Checker",
    "check_reading",
    "continuing",
    "find_tool",
    "limited_to",
    "vocabulary_of",
]
