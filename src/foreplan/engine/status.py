"""The statuses of runs and steps, their legal transitions, and related enums. Values are stored."""

from enum import StrEnum


class RunStatus(StrEnum):
    """The status of a run. A `WAITING` run needs a decision, a signal, time or a limit."""

    QUEUED = "queued"
    """It was started in the background, or its worker has stopped, and it needs a worker."""
    RUNNING = "running"
    """A process is working on it, or was when that process died."""
    WAITING = "waiting"
    """It has paused. `Run.questions` and `Run.waits` say what it needs."""
    COMPLETED = "completed"
    """Its plan has ended, and `Run.output` holds the result."""
    FAILED = "failed"
    """It could not reach its goal, and `Run.reason` says why."""
    CANCELLED = "cancelled"
    """It was cancelled, and cannot be resumed."""


class StepStatus(StrEnum):
    """The status of a step in a run."""

    PENDING = "pending"
    """A step that it depends on has not finished."""
    READY = "ready"
    """Its arguments are known, and it needs only a free slot."""
    RUNNING = "running"
    """It has started, and has no outcome yet."""
    WAITING = "waiting"
    """It waits for a person or a signal, sleeps, or waits for the delay before its next attempt."""
    COMPLETED = "completed"
    """It has succeeded, and has a result."""
    FAILED = "failed"
    """It has failed, and has an error."""
    SKIPPED = "skipped"
    """It was left out: by a branch, by a person, or because it needs a skipped step's result."""
    UNKNOWN = "unknown"
    """It is a write that was interrupted, and may or may not have happened."""


class Cause(StrEnum):
    """Why a step failed."""

    ERROR = "error"
    """The tool raised an exception."""
    TRANSIENT = "transient"
    """The tool was busy or unreachable, and a retry is safe."""
    TIMEOUT = "timeout"
    """No answer came, so the tool may have acted."""
    INVALID = "invalid"
    """An expression had no value, or an argument did not fit. The tool was not entered."""
    EMPTY = "empty"
    """Like `INVALID`, because an earlier result is empty."""
    UNEXPECTED = "unexpected"
    """An `expect` does not hold."""
    REJECTED = "rejected"
    """A person rejected the call."""
    REFUSED = "refused"
    """Foreplan stopped it: it exceeded a bound, diverged in a replay, or might repeat a write."""


UNCATCHABLE = (Cause.REJECTED, Cause.REFUSED)
"""Python would not have raised these, so a plan's `except` does not see them."""


class Settlement(StrEnum):
    """What a person decides about an `unknown` step."""

    HAPPENED = "happened"
    """The write took effect, so the step completes."""
    AGAIN = "again"
    """Make the call again."""
    SKIP = "skip"
    """Skip the step, and the steps that need its result."""


class QuestionKind(StrEnum):
    """What a question asks for."""

    APPROVAL = "approval"
    """Permission to make a call."""
    INPUT = "input"
    """An answer to `ask_user`, to a callback, or to an agent's own question."""
    UNKNOWN = "unknown"
    """A `Settlement` of a write that may or may not have happened."""
    REVIEW = "review"
    """Permission to run a plan."""
    ESCALATION = "escalation"
    """Guidance on a failure that revisions could not repair."""
    LIMIT = "limit"
    """A higher limit."""
    WAIT = "wait"
    """A signal, or the end of a sleep. Nobody is asked, so a `Run` lists it among its `waits`."""


_S = StepStatus
TRANSITIONS: dict[StepStatus, set[StepStatus]] = {
    # A value is computed, and a loop opened, without becoming ready.
    _S.PENDING: {_S.READY, _S.RUNNING, _S.WAITING, _S.COMPLETED, _S.FAILED, _S.SKIPPED},
    _S.READY: {_S.RUNNING, _S.WAITING, _S.SKIPPED, _S.UNKNOWN},
    # A call that is safe to repeat is ready again when it is interrupted.
    _S.RUNNING: {_S.COMPLETED, _S.FAILED, _S.WAITING, _S.UNKNOWN, _S.SKIPPED, _S.READY},
    _S.WAITING: {_S.READY, _S.COMPLETED, _S.FAILED, _S.SKIPPED, _S.UNKNOWN},
    _S.COMPLETED: set(),
    # A read that ran ahead of an early `return` was never meant to run.
    _S.FAILED: {_S.SKIPPED},
    _S.SKIPPED: set(),
    # Only a person settles an unknown write.
    _S.UNKNOWN: {_S.COMPLETED, _S.READY, _S.SKIPPED},
}
"""The statuses to which a step may change from each status."""
FINAL = frozenset(status for status, onward in TRANSITIONS.items() if not onward)
OPEN = StepStatus.PENDING, StepStatus.RUNNING
"""The statuses in which a task can be evaluated. A loop or a block is evaluated while it runs."""


class IllegalTransitionError(RuntimeError):
    """An event cannot happen in the current state. This is a bug in the engine or a driver."""
