"""The statuses of runs and steps, and the moves between them."""

from enum import StrEnum


class RunStatus(StrEnum):
    RUNNING = "running"
    WAITING = "waiting"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"


class StepStatus(StrEnum):
    PENDING = "pending"
    """Something that it waits for is not done."""
    READY = "ready"
    """Its arguments are known, and it needs only a free slot."""
    RUNNING = "running"
    WAITING = "waiting"
    """It failed, and will be tried again after a delay."""
    COMPLETED = "completed"
    FAILED = "failed"
    SKIPPED = "skipped"
    UNKNOWN = "unknown"
    """A change was interrupted, and may or may not have happened."""


_S = StepStatus
MOVES: dict[StepStatus, set[StepStatus]] = {
    # A value is computed, and a loop opened, without taking a slot.
    _S.PENDING: {_S.READY, _S.RUNNING, _S.COMPLETED, _S.FAILED, _S.SKIPPED},
    _S.READY: {_S.RUNNING, _S.SKIPPED, _S.UNKNOWN},
    _S.RUNNING: {_S.COMPLETED, _S.FAILED, _S.WAITING, _S.UNKNOWN, _S.SKIPPED},
    _S.WAITING: {_S.READY, _S.SKIPPED, _S.UNKNOWN},
    _S.COMPLETED: set(),
    # A read that ran ahead of an early `return` was never meant to run.
    _S.FAILED: {_S.SKIPPED},
    _S.SKIPPED: set(),
    _S.UNKNOWN: set(),
}


class IllegalMoveError(RuntimeError):
    """A fault in Foreplan itself, or in a driver: an event that cannot happen now."""
