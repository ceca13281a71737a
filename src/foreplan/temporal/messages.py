"""The messages between a client, a run's workflow and the activities on its workers.

Temporal stores every name and message in a workflow's history, which a later release must be able
to replay. So the names here, and the fields of each message, never change. A field whose Python
name differs gives its stored name as `metadata={"stored": ...}`.
"""

import hashlib
import json
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any, Self

from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from foreplan import errors
from foreplan._util.text import replace_surrogates
from foreplan.agents.requests import ResumeRequest, RunOptions
from foreplan.engine import Limits, commands
from foreplan.engine.events import ChargeRequested, Event, ModelCalled, ModelFailed, StepCompleted
from foreplan.errors import Diagnostic, ForeplanError, PlanError
from foreplan.plan import Plan
from foreplan.planners.trials import Trial
from foreplan.runtime.executor import ChildRef, GivenSettings, Prices
from foreplan.runtime.planning import PlanningCommand
from foreplan.runtime.tool_calls import Attempt
from foreplan.runtime.usage import Pricing, Reservation, WorkContext
from foreplan.store.journal import RunSummary

RUN_WORKFLOW = "ForeplanRun"
REQUEST_WORKFLOW = "ForeplanErrand"
THREAD_WORKFLOW = "ForeplanThread"

THREAD_QUERY = "runs"
JOIN_SIGNAL = "join"
READ_LOG_QUERY = "read"
TRIAL_QUERY = "trial"
DECISION_SIGNAL = "leave"
DECISIONS_SIGNAL = "decide_all"
REPORT_SIGNAL = "post"
RESUME_UPDATE = "go_on"
RESERVE_UPDATE = "reserve"
CHARGE_UPDATE = "charge"

SUMMARY_MEMO = "foreplan"
_FAILURE_TYPE = "Trouble"

PLANNING_COMMANDS: dict[str, PlanningCommand] = {
    "plan": commands.RequestPlan(),
    "revision": commands.Revise(()),  # the planner finds the failed steps in the run's state
    "diagnosis": commands.Diagnose(),
    "turn": commands.TakeTurn(),
}
"""Each command that needs the planner, by its stored name."""

Log = list[Any]
"""The lines of a `WorkflowJournal`. As a message's first field, its start is always cut into the
same chunks, which the `ClaimCheckCodec` then stores only once."""

AgentPath = tuple[ChildRef, ...]
"""The way from a worker's root agent to the sub-agent or subgoal that a message is for."""


class ActivityName(StrEnum):
    """The stored name of each method of `workers.Activities`."""

    CHECK_SHARED_FOLDER = "foreplan.greet"
    SECRET_INPUTS = "foreplan.secret_inputs"
    INITIAL_EVENTS = "foreplan.opening"
    RESUME_EVENT = "foreplan.resumed"
    UNDO_EVENTS = "foreplan.undo_events"
    ACCEPT_EDIT = "foreplan.edited"
    CHILD_START = "foreplan.child_start"
    COMPATIBLE_SPECS = "foreplan.fitting_specs"
    PRICING = "foreplan.tariff"
    LOAD_THREAD = "foreplan.load_thread"
    VALIDATE = "foreplan.vet"
    CHECK_OUTPUT = "foreplan.check_output"
    CALL = "foreplan.perform"
    PLAN = "foreplan.consult"


def workflow_id(run_id: str) -> str:
    """Return the id of a run's workflow."""
    return f"foreplan-{run_id}"


def thread_workflow_id(queue: str, thread: str) -> str:
    """Return the id of a thread's workflow. Each queue has its own threads."""
    return f"foreplan-thread-{hashlib.sha256(json.dumps([queue, thread]).encode()).hexdigest()}"


def memo_of(summary: RunSummary) -> dict[str, RunSummary]:
    """Return the workflow memo from which `foreplan runs` lists a run."""
    goal, reason = (text and text[:300] for text in (summary.goal, summary.reason))
    return {SUMMARY_MEMO: replace(summary, goal=goal, reason=reason)}


# Errors


@dataclass(frozen=True)
class SerializedError:
    """An error that is to be raised again in another process."""

    kind: str
    """The name of its class in `foreplan.errors`."""
    message: str
    diagnostics: tuple[Diagnostic, ...] = field(default=(), metadata={"stored": "faults"})

    @classmethod
    def of(cls, error: BaseException) -> Self:
        """Serialize an error. Any that is not Foreplan's own becomes a `ForeplanError`."""
        if not isinstance(error, ForeplanError):
            message = f"a worker raised {error!r}. Its log has the traceback."
            return cls(ForeplanError.__name__, message)
        if isinstance(error, PlanError):
            return cls(PlanError.__name__, "", error.faults)
        kind = next(kind for kind in type(error).__mro__ if kind.__module__ == errors.__name__)
        return cls(kind.__name__, str(error))

    def to_exception(self) -> Exception:
        """Return the error, ready to raise."""
        if self.kind == PlanError.__name__:
            return PlanError(self.diagnostics)
        kind: type[Exception] = getattr(errors, self.kind, ForeplanError)
        return kind(self.message)


def to_failure(error: BaseException) -> ApplicationError:
    """Wrap an error in a failure that Temporal passes on, and does not retry."""
    return ApplicationError(
        replace_surrogates(str(error)[:500]),
        SerializedError.of(error),
        type=_FAILURE_TYPE,
        non_retryable=True,
        category=ApplicationErrorCategory.BENIGN,  # or the SDK logs a traceback for each one
    )


def from_failure(failure: BaseException) -> Exception | None:
    """Return the error that `to_failure` wrapped, if it is the cause of `failure`."""
    cause = failure.__cause__
    if not (isinstance(cause, ApplicationError) and cause.type == _FAILURE_TYPE):
        return None
    stored = cause.details[0]
    diagnostics = tuple(Diagnostic(**fields) for fields in stored["faults"])
    return SerializedError(stored["kind"], stored["message"], diagnostics).to_exception()


# Between a client and a run's workflow


@dataclass(frozen=True)
class WorkflowInput:
    """The input of one execution of a run's workflow, with all that has happened before it."""

    log: Log
    run_id: str
    initial_events: list[Event] = field(metadata={"stored": "opening"})
    """The events that start or resume the run. Empty if it is to stay stopped."""
    error: SerializedError | None = field(default=None, metadata={"stored": "trouble"})


@dataclass(frozen=True)
class LogPage:
    """The end of a run's log, and whether the run is running."""

    log: Log
    is_running: bool = field(metadata={"stored": "is_driven"})
    error: SerializedError | None = field(metadata={"stored": "trouble"})
    """The error that stopped its last driver, if any."""


@dataclass(frozen=True)
class ResumeUpdate:
    """The events that resume a run, provided that its journal is still at `position`."""

    initial_events: list[Event] = field(metadata={"stored": "opening"})
    position: int


# The inputs of activities


@dataclass(frozen=True)
class ResumeEventInput:
    """Asks a worker to validate a resume."""

    log: Log
    run_id: str
    request: ResumeRequest = field(metadata={"stored": "wanted"})


@dataclass(frozen=True)
class UndoEventsInput:
    """Asks a worker to plan the undo of a run."""

    log: Log
    run_id: str
    options: RunOptions


@dataclass(frozen=True)
class AcceptEditInput:
    """Asks a worker to check a person's version of a plan."""

    log: Log
    run_id: str
    plan: Plan | str


@dataclass(frozen=True)
class ChildStartInput:
    """The arguments of `Executor.child_start`."""

    path: AgentPath
    args: dict[str, Any]


@dataclass(frozen=True)
class CompatibleSpecsInput:
    """The arguments of `Executor.compatible_specs`."""

    log: Log
    run_id: str
    path: AgentPath


@dataclass(frozen=True)
class LoadThreadInput:
    """The arguments of `Executor.load_thread`."""

    log: Log
    run_id: str


@dataclass(frozen=True)
class PricingInput:
    """The arguments of `Executor.pricing`."""

    path: AgentPath
    prices: Prices
    limits: Limits
    settings: GivenSettings = field(default_factory=dict)


@dataclass(frozen=True)
class ValidateInput:
    """The arguments of `Executor.validate`."""

    call: Attempt
    run_id: str
    path: AgentPath


@dataclass(frozen=True)
class CheckOutputInput:
    """The arguments of `Executor.check_output`."""

    output: StepCompleted
    schema: dict[str, Any]
    run_id: str


@dataclass(frozen=True)
class CallInput:
    """The arguments of `Executor.call`. The activity's session stands for the callbacks."""

    attempt: Attempt
    path: AgentPath
    context: WorkContext = field(metadata={"stored": "account"})
    session: int = field(metadata={"stored": "ticket"})


@dataclass(frozen=True)
class PlanInput:
    """The arguments of `Executor.plan`. The activity's session stands for the callbacks."""

    log: Log
    command: str = field(metadata={"stored": "matter"})
    """A key of `PLANNING_COMMANDS`."""
    path: AgentPath
    context: WorkContext = field(metadata={"stored": "account"})
    session: int = field(metadata={"stored": "ticket"})


# From a running activity to its workflow


@dataclass(frozen=True)
class ReserveUpdate:
    """The arguments of `UsageTracker.reserve`."""

    session: int = field(metadata={"stored": "ticket"})
    input_tokens: int = field(metadata={"stored": "reads"})
    pricing: Pricing = field(metadata={"stored": "tariff"})


@dataclass(frozen=True)
class ChargeUpdate:
    """The arguments of `UsageTracker.charge`."""

    session: int = field(metadata={"stored": "ticket"})
    charge: ChargeRequested = field(metadata={"stored": "wanted"})


@dataclass(frozen=True)
class UsageReply:
    """The result of a `ReserveUpdate` or a `ChargeUpdate`."""

    reservation: Reservation | None = field(default=None, metadata={"stored": "grant"})
    refusal: str | None = None
    """The message of the `LimitError`, if the request does not fit."""


@dataclass(frozen=True)
class TrialQuery:
    """Asks how the trial went that an activity has requested, by reporting a `TrialStarted`."""

    session: int
    key: str


@dataclass(frozen=True)
class TrialReply:
    """The result of a `TrialQuery`. It is empty while the trial is in progress."""

    trial: Trial | None = None
    error: SerializedError | None = None


@dataclass(frozen=True)
class Report:
    """Either an emitted `event`, or the arguments of `UsageTracker.settle`."""

    event: Event | None = None
    reservation: int | None = None
    call: ModelCalled | ModelFailed | None = field(default=None, metadata={"stored": "receipt"})


@dataclass(frozen=True)
class ReportSignal:
    """An activity's reports since its last signal, in order."""

    session: int = field(metadata={"stored": "ticket"})
    reports: list[Report] = field(metadata={"stored": "postings"})
