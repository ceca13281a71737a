"""What the engine asks a driver to do. Each docstring names the events that answer the command.

"At once" means before any other event is passed to `advance`. Commands are never stored.
"""

from dataclasses import dataclass

from foreplan.engine.status import RunStatus


@dataclass(frozen=True, slots=True)
class LoadThread:
    """Wait for the run's turn in its thread. Answer `ThreadLoaded`."""


@dataclass(frozen=True, slots=True)
class RequestPlan:
    """Get the first plan.

    Answer with any number of `PlanDrafted` and `TrialStarted`, and then `PlanAccepted` or
    `PlanningFailed`.
    """


@dataclass(frozen=True, slots=True)
class Revise:
    """Get a revision that repairs these failed steps.

    Answer `RevisionStarted` at once, and later `PlanRevised` or `RevisionFailed`.
    """

    steps: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class StopRecovering:
    """Stop revising for these failed steps. Answer `RecoveryExhausted` at once."""

    steps: tuple[str, ...]
    reason: str


@dataclass(frozen=True, slots=True)
class Diagnose:
    """Ask the model why the run is stuck. Answer `Diagnosed`."""


@dataclass(frozen=True, slots=True)
class TakeTurn:
    """Ask a turn-by-turn run's model what to do next, unless another event is waiting.

    Answer `TurnStarted` at once. Later answer `TurnReplied` and then a plan or a `TurnAction`, or
    else `PlanningFailed`.
    """


@dataclass(frozen=True, slots=True)
class Precheck:
    """Check, before its turn, whether a step will be able to start.

    Answer `PrecheckPassed` or `StepFailed` at once.
    """

    step: str


@dataclass(frozen=True, slots=True)
class Evaluate:
    """Evaluate a step's expressions, or run a block until its next event.

    Answer at once: `StepResolved`, `ResolvedWithMissingValues`, `StepBypassed`, `LoopOpened`,
    `StepCompleted` or `StepFailed`. For a block, also `CallIssued`, `Printed` or `BlockSuspended`.
    """

    step: str


@dataclass(frozen=True, slots=True)
class Predict:
    """Find the calls of a step whose turn has yet to come. Answer `CallsPredicted` at once."""

    step: str


@dataclass(frozen=True, slots=True)
class Count:
    """Count the calls that a loop or a block has yet to make. Answer `CallsCounted` at once."""

    step: str


@dataclass(frozen=True, slots=True)
class Validate:
    """Have the tool validate a call's arguments. Answer `CallValidated`, at once or later."""

    step: str
    question: int


@dataclass(frozen=True, slots=True)
class Call:
    """Make one attempt at a tool call.

    Answer `StepStarted` at once, and store it before the tool is entered. Later answer
    `StepCompleted`, `StepFailed`, `StepRequeued`, `ChildPaused` or `LimitReached`.
    """

    step: str
    attempt: int


@dataclass(frozen=True, slots=True)
class Abort:
    """Cancel a read whose result is no longer wanted. It needs no answer."""

    step: str
    attempt: int


@dataclass(frozen=True, slots=True)
class StartTimer:
    """Wait at least this long, plus jitter if `has_jitter`. Then answer `RetryDue`.

    For a `wait_for` or a long sleep, answer `WaitStarted` or `StepFailed` at once instead.
    """

    step: str
    attempt: int
    seconds: float
    has_jitter: bool = True


@dataclass(frozen=True, slots=True)
class Refuse:
    """Fail a deferred write. Answer at once with a `StepFailed` whose cause is `REFUSED`."""

    step: str
    attempt: int
    reason: str


@dataclass(frozen=True, slots=True)
class End:
    """Stop all work and answer `RunEnded`, unless another event is waiting."""

    status: RunStatus
    reason: str | None = None
    interrupted: bool = False
    is_idle: bool = False


Command = (
    LoadThread
    | RequestPlan
    | Revise
    | StopRecovering
    | Diagnose
    | TakeTurn
    | Precheck
    | Evaluate
    | Predict
    | Count
    | Validate
    | Call
    | Abort
    | StartTimer
    | Refuse
    | End
)
