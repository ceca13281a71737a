"""Everything that can happen in a run. The journal stores these, so fields are only ever added.

Arguments, items and results pass through the engine, which never looks inside them.
"""

from dataclasses import dataclass, field
from typing import Any, Literal

from foreplan.engine.limits import Limits
from foreplan.engine.policy import Approval, Recovery, Turns
from foreplan.engine.questions import Question
from foreplan.engine.status import Cause, RunStatus, Settlement
from foreplan.plan import Plan, ToolSpec


@dataclass(frozen=True, slots=True)
class RunStarted:
    """The first event of a run, with its request and settings."""

    goal: str | None
    inputs: dict[str, Any]
    limits: Limits
    needs_plan: bool
    recovery: Recovery = field(default_factory=Recovery.off)
    approval: Approval = Approval.MARKED
    review: bool = False
    to_repair: str | None = None
    """A plan that failed the check, which the planner is to mend."""
    origin: dict[str, Any] = field(default_factory=dict)
    """What the program that started the run needs to find its tools and its model again."""
    turns: Turns | None = None
    agent: str | None = None
    """The id of the agent file that it runs under."""
    today: str | None = None
    """The local date at the start, in ISO form, which prompts state. A sub-run has its parent's."""
    rules: int = 1
    """See `RULES`."""
    risks: list[str] = field(default_factory=list)
    """For a sub-run: the parent's failed writes and rejections, for which its writes must wait."""


@dataclass(frozen=True, slots=True)
class RunResumed:
    """A new owner takes over. Whatever was under way has been interrupted."""

    limits: Limits
    tools: tuple[ToolSpec, ...] = ()
    retry: bool = False
    """Whether failed steps get another go."""
    approval: Approval = Approval.AUTO
    review: bool = False
    """These two can only make the run stricter."""
    prices: dict[str, list[float]] = field(default_factory=dict)
    """Any that the user gave, by model."""
    rules: int = 1
    """The run keeps its own, if those are later."""


@dataclass(frozen=True, slots=True)
class PlanDrafted:
    """The checked beginning of a plan that is still being written. Only its reads may start."""

    plan: Plan
    tools: tuple[ToolSpec, ...]


@dataclass(frozen=True, slots=True)
class PlanAccepted:
    """The first plan has passed the checker."""

    plan: Plan
    tools: tuple[ToolSpec, ...]
    by_weak_model: bool = False


@dataclass(frozen=True, slots=True)
class PlanningFailed:
    """The model wrote no valid plan."""

    reason: str


@dataclass(frozen=True, slots=True)
class RevisionStarted:
    """The model is asked to repair these failed steps."""

    steps: list[str]
    """The failed steps that the revision is to deal with."""


@dataclass(frozen=True, slots=True)
class PlanRevised:
    """A checked revision replaces the plan."""

    plan: Plan
    """The whole plan, with its finished steps."""
    tools: tuple[ToolSpec, ...]
    by_weak_model: bool = False


@dataclass(frozen=True, slots=True)
class RevisionFailed:
    """The model wrote no valid revision."""

    reason: str
    model_answered: bool


@dataclass(frozen=True, slots=True)
class RecoveryExhausted:
    """No recovery stage is left for these failed steps."""

    steps: list[str]
    reason: str


@dataclass(frozen=True, slots=True)
class Diagnosed:
    """The model has explained why the run stopped."""

    diagnosis: str | None


@dataclass(frozen=True, slots=True)
class TurnStarted:
    """The model is asked for its next move."""


@dataclass(frozen=True, slots=True)
class Exchanged:
    """What the model was told in a turn, and its reply. The reply's effect is the next event."""

    report: str
    reply: str
    news: int
    """How many items of news the report covers."""
    instructs: bool = False
    """Whether the report is the task or a skill, which later prompts must keep whole."""


@dataclass(frozen=True, slots=True)
class Continued:
    """The model lets the plan go on, and answers any callback that it was shown."""

    result: Any = None
    """The resolution of the first waiting callback, if the model gave one."""


@dataclass(frozen=True, slots=True)
class CallbackPassedOn:
    """The model passes a callback on to its caller."""


@dataclass(frozen=True, slots=True)
class CallerAsked:
    """The model puts a question to its caller."""

    asked: Question


@dataclass(frozen=True, slots=True)
class SkillLoaded:
    """The model has read a skill's instructions."""

    skill: str
    result: str


@dataclass(frozen=True, slots=True)
class CapReached:
    """The conversation has reached one of its limits."""

    reason: str


@dataclass(frozen=True, slots=True)
class Concluded:
    """The model has given its final answer."""

    message: str
    result: Any = None
    """The `response` object, if any."""


@dataclass(frozen=True, slots=True)
class StepCleared:
    """An early look at the step found nothing that would stop it."""

    step: str


@dataclass(frozen=True, slots=True)
class StepResolved:
    """A call's arguments have been evaluated."""

    step: str
    args: dict[str, Any]


@dataclass(frozen=True, slots=True)
class ResolvedWithBlanks:
    """A `StepResolved` for a write in which these references resolve to nothing."""

    step: str
    args: dict[str, Any]
    missing: list[str]


@dataclass(frozen=True, slots=True)
class CallVetted:
    """The arguments as the tool would get them, or why it would refuse them."""

    step: str
    question: int
    args: dict[str, Any]
    error: str | None = None
    cause: Cause = Cause.INVALID


@dataclass(frozen=True, slots=True)
class StepBypassed:
    """The step's condition does not hold."""

    step: str


@dataclass(frozen=True, slots=True)
class LoopOpened:
    """A loop's items have been evaluated."""

    step: str
    items: list[Any]


@dataclass(frozen=True, slots=True)
class CallIssued:
    """A block's code has reached a call, which becomes the task `step`."""

    block: str
    step: str
    tool: str
    args: dict[str, Any]
    digest: str
    """Of the call as the code made it, which a replay must make again."""
    is_ahead: bool = False
    """Whether it is a read that was predicted, and that the code has yet to reach."""
    is_result_used: bool = True
    error: str | None = None
    """Why the tool would refuse the arguments, if that is known before a person is asked."""
    caught: list[str] = field(default_factory=list)
    """The reads issued ahead whose failure the code has met since its last call."""


@dataclass(frozen=True, slots=True)
class Printed:
    """A step has written to the run's log."""

    step: str
    text: str


@dataclass(frozen=True, slots=True)
class BlockSuspended:
    """A block waits for a call. This changes nothing that a replay needs, and is not stored."""

    step: str


@dataclass(frozen=True, slots=True)
class StepStarted:
    """An attempt at a call has begun."""

    step: str
    attempt: int


@dataclass(frozen=True, slots=True)
class StepCompleted:
    """A step has its result."""

    step: str
    attempt: int
    result: Any


@dataclass(frozen=True, slots=True)
class StepFailed:
    """An attempt at a step has failed."""

    step: str
    attempt: int
    error: str
    cause: Cause
    retry_after: float | None = None
    has_acted: bool | None = None
    """Whether a sub-agent has changed something. Of a tool, that is not known."""
    raised: dict[str, Any] | None = None
    """The "classes", "message" and "args" of the tool's exception, for a block's `except`."""
    culprit: str | None = None
    """Of a block: the call whose exception it did not catch."""


@dataclass(frozen=True, slots=True)
class StepPutBack:
    """The run stopped while the call still waited for a slot, so its tool was not entered."""

    step: str
    attempt: int


@dataclass(frozen=True, slots=True)
class ChildPaused:
    """The step's sub-agent can go no further by itself."""

    step: str
    attempt: int
    questions: tuple[Question, ...]
    limit: str | None
    has_acted: bool


@dataclass(frozen=True, slots=True)
class RisksReported:
    """The rejections in a step's sub-run, and its writes that failed and may have acted."""

    step: str
    attempt: int
    risks: list[str]


@dataclass(frozen=True, slots=True)
class ChargeRequested:
    """A step or a revision that counts against this run's limit, though it is not in its plan."""

    limit: Literal["steps", "revisions"]
    key: str


@dataclass(frozen=True, slots=True)
class RetryDue:
    """The delay before a step's next attempt is over."""

    step: str
    attempt: int


@dataclass(frozen=True, slots=True)
class ModelReserved:
    """The most that a model call can take. It is stored before the call is made."""

    number: int
    tokens: int
    dollars: float


@dataclass(frozen=True, slots=True)
class ModelCalled:
    """A model call has returned, with its reply and its cost."""

    step: str | None
    """Nothing, when the planner made the call."""
    model: str
    request: str
    """A digest of the request."""
    reply: str
    input_tokens: int
    output_tokens: int
    finish: str | None = "complete"
    """Nothing, when the run's own limit cut the reply short."""
    reservation: int | None = None
    charged_tokens: int | None = None
    """What counts against the limit, if the model reported no usage."""
    dollars: float | None = None


@dataclass(frozen=True, slots=True)
class Noted:
    """An entry in the notebook of a step or, with no step, of the planner."""

    step: str | None
    call: str
    """Tells the step from one of the same name that a revision has replaced."""
    key: str
    result: Any


@dataclass(frozen=True, slots=True)
class LimitReached:
    """A model call was not made, or not finished. A higher limit lets it go on."""

    reason: str
    step: str | None = None
    attempt: int = 0


@dataclass(frozen=True, slots=True)
class Warned:
    """Something that the user should know, which does not stop the run."""

    message: str


@dataclass(frozen=True, slots=True)
class RunEnded:
    """The run has finished, or has stopped until it is resumed."""

    status: RunStatus
    reason: str | None = None
    interrupted: bool = False
    """Whether it was stopped midway, as by Ctrl-C, and can go on from there."""
    limit: str | None = None
    """The limit that holds some of its work."""


@dataclass(frozen=True, slots=True)
class Approved:
    """A decision names its question by number, so it covers just what the person was shown."""

    question: int
    args: dict[str, Any]


@dataclass(frozen=True, slots=True)
class PlanApproved:
    """A person has accepted the plan under review."""

    question: int
    plan: Plan
    tools: tuple[ToolSpec, ...]


@dataclass(frozen=True, slots=True)
class Rejected:
    """A person has rejected a call, a plan or a question."""

    question: int
    reason: str | None = None

    def after(self, what: str) -> str:
        return f"{what}: {self.reason}" if self.reason else what


@dataclass(frozen=True, slots=True)
class Answered:
    """The answer to an `ask_user`, or guidance after an escalation."""

    question: int
    result: Any


@dataclass(frozen=True, slots=True)
class Settled:
    """A person has said what became of an `unknown` write."""

    question: int
    settlement: Settlement
    result: Any = None


@dataclass(frozen=True, slots=True)
class CancelRequested:
    """A person has asked to cancel the run."""

    question: int = 0
    """It answers none, and questions count from 1."""


@dataclass(frozen=True, slots=True)
class ReplacementShown:
    """An approval by name was refused, as the question had been replaced. It decides nothing."""

    question: int
    """Minus the question's number, since the journal takes one decision for each number."""


Decision = (
    Approved | PlanApproved | Rejected | Answered | Settled | CancelRequested | ReplacementShown
)
Move = Continued | CallbackPassedOn | CallerAsked | SkillLoaded | CapReached | Concluded
"""What a turn can come to, other than a plan."""
Event = (
    RunStarted
    | RunResumed
    | PlanDrafted
    | PlanAccepted
    | PlanningFailed
    | RevisionStarted
    | PlanRevised
    | RevisionFailed
    | RecoveryExhausted
    | Diagnosed
    | TurnStarted
    | Exchanged
    | Move
    | StepCleared
    | StepResolved
    | ResolvedWithBlanks
    | CallVetted
    | StepBypassed
    | LoopOpened
    | CallIssued
    | Printed
    | BlockSuspended
    | StepStarted
    | StepCompleted
    | StepFailed
    | StepPutBack
    | ChildPaused
    | RisksReported
    | ChargeRequested
    | RetryDue
    | ModelReserved
    | ModelCalled
    | Noted
    | LimitReached
    | Warned
    | RunEnded
    | Decision
)
