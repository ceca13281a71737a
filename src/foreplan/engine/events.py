"""Everything that can happen in a run. The journal is a list of these events.

Arguments, items and results pass through the engine, which compares them but never interprets them.

Stored runs of every release must keep loading. So a `kind` or a field is never renamed or removed,
and a new field needs a default.

A few kinds differ from their class's name. A stream shows the kind, as in `step_put_back`.

To add an event:

1. Define it here as a frozen dataclass that subclasses `Event`, with a new `kind`. It is then
   stored, sent through Temporal and listed in a run's event stream. If it answers a question, add
   it to `Reply` too. If it ends a model's turn, add it to `TurnAction`.
2. Keep its fields to plain JSON, or to the names that `foreplan.store.codec` converts: `args` and
   `result` may hold any value, such as a `Decimal`, and `plan` holds a `Plan`. The codec's
   docstring says how to add a name.
3. If it changes the state, add a case to `transitions.apply`. Without one, the engine ignores it.
   A step's state is on `tasks.Task`. Give the event `step` and `attempt`, and find its task with
   `_current_task`, which ignores late events. `lifecycle.start` begins each attempt.
4. Emit it. The driver calls its own `_post`, and an executor the `emit` that it is passed. For a
   tool to emit it, add a member to `StepContext`, and bind that in `runtime.tool_calls._invoke`.
5. To show it on a `Run`, add a field in `runtime.run`, and fill it in `runtime.run_builder`.
6. Add its kind to the list in `tests/engine/test_events.py`, which guards the stored names.
"""

from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

from foreplan.engine.limits import Limits
from foreplan.engine.policy import Approval, Recovery, Turns
from foreplan.engine.questions import Question
from foreplan.engine.status import Cause, RunStatus, Settlement
from foreplan.engine.undo import Write
from foreplan.plan import Plan, ToolSpec


class Event:
    """The base class of events. Defining a subclass registers it in `Event.by_kind`."""

    __slots__ = ()
    __match_args__: ClassVar[tuple[str, ...]]

    kind: ClassVar[str]
    """The name under which the event is stored. It never changes, even if the class is renamed."""
    by_kind: ClassVar[dict[str, type["Event"]]] = {}
    """Every event class, by its kind."""

    def __init_subclass__(cls) -> None:
        kind = vars(cls).get("kind")
        if not isinstance(kind, str) or "kind" in vars(cls).get("__annotations__", ()):
            raise TypeError(f'{cls.__name__} needs a line `kind = "..."`, with no annotation')
        # `dataclass(slots=True)` creates each class twice, and the second one must win.
        other = Event.by_kind.get(kind, cls)
        if (other.__module__, other.__name__) != (cls.__module__, cls.__name__):
            raise TypeError(f"{cls.__name__} has the same kind as {other.__name__}: {kind!r}")
        Event.by_kind[kind] = cls


@dataclass(frozen=True, slots=True)
class RunStarted(Event):
    """The first event of a run, with its request and settings."""

    kind = "RunStarted"
    goal: str | None
    inputs: dict[str, Any]
    limits: Limits
    needs_plan: bool
    recovery: Recovery = field(default_factory=Recovery.off)
    approval: Approval = Approval.MARKED
    review: bool = False
    to_repair: str | None = None
    """A plan that failed the check, which the planner is to repair."""
    origin: dict[str, Any] = field(default_factory=dict)
    """What the program that started the run needs to find its tools and its model again."""
    turns: Turns | None = None
    agent: str | None = None
    """The id of the agent file that the run uses."""
    today: str | None = None
    """The local date at the start, in ISO form, for prompts. A child run has its parent's."""
    rules: int = 1
    """See `policy.RULES`."""
    risks: list[str] = field(default_factory=list)
    """In a child run, the parent's failed writes and rejections, which its writes wait for."""
    untrusted: list[str] = field(default_factory=list)
    """The untrusted tools on whose results its inputs depend, or in a child run, its call."""
    earlier_writes: list[str] = field(default_factory=list)
    """In a subgoal's run, the signatures of the writes that earlier subgoals have made."""
    undo: tuple[Write, ...] | None = None
    """In an undo, the writes of the run that it undoes, the latest first."""
    thread: str | None = None
    """The name of the conversation that the run belongs to."""
    planned_in_thread: bool = False
    """Whether the plan that it was given is by a model that had read that conversation."""
    context: dict[str, Any] = field(default_factory=dict)
    """What the caller tells the tools. A child run has its parent's."""
    instructions: str = ""
    """What the caller tells the model. A subgoal or a skill has its parent's."""
    output_schema: dict[str, Any] = field(default_factory=dict)
    """The JSON Schema of the run's output, or an empty one if any will do."""
    is_queued: bool = False
    """Whether it was started in the background, and so does nothing until it is resumed."""
    key: str | None = None
    """The caller's key for the request, which starts at most one run."""
    model_settings: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The `ModelSettings` that the user gave, by model."""


@dataclass(frozen=True, slots=True)
class RunResumed(Event):
    """A new owner has taken over the run. Any work that was in progress has been interrupted."""

    kind = "RunResumed"
    limits: Limits
    tools: tuple[ToolSpec, ...] = ()
    retry: bool = False
    """Whether to run the failed steps again."""
    approval: Approval = Approval.AUTO
    review: bool = False
    """This and `approval` can only make the run stricter."""
    prices: dict[str, list[float]] = field(default_factory=dict)
    """The prices that the user gave, by model."""
    rules: int = 1
    """See `policy.RULES`. The run keeps its own version if that is higher."""
    untrusted: list[str] = field(default_factory=list)
    """In a child run, the untrusted tools whose results the parent's model has read by now."""
    model_settings: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Replaces those of the run, for each model that it names."""
    instructions: str = ""
    output_schema: dict[str, Any] = field(default_factory=dict)
    """This and `instructions` are the worker's, for a queued run that was started without."""


@dataclass(frozen=True, slots=True)
class ThreadLoaded(Event):
    """It is the run's turn in its thread, and this is what it knows of the earlier runs."""

    kind = "ThreadLoaded"
    number: int
    """The run's place in the thread, counted from 1."""
    conversation: str = ""
    """The earlier runs as text for a prompt."""
    inputs: dict[str, Any] = field(default_factory=dict)
    """The variables that the text names, with their whole values."""
    untrusted: list[str] = field(default_factory=list)
    """The untrusted tools on which the text may depend."""
    writes: list[str] = field(default_factory=list)
    """The signatures of the earlier writes that a model may not repeat without approval."""


@dataclass(frozen=True, slots=True)
class PlanDrafted(Event):
    """The checked beginning of a plan that is still being written. Only its reads may start."""

    kind = "PlanDrafted"
    plan: Plan
    tools: tuple[ToolSpec, ...]


@dataclass(frozen=True, slots=True)
class TrialStarted(Event):
    """The planner tries a checked plan. Its reads run, and its other calls are held."""

    kind = "TrialStarted"
    plan: Plan
    tools: tuple[ToolSpec, ...]
    key: str
    """The same for each request to try this plan with this patience."""
    patience: float | None = None
    """The seconds to wait for reads, once the trial delays a call or a repair."""


@dataclass(frozen=True, slots=True)
class TrialEnded(Event):
    """The planner has been told how a trial went. Any reads in progress continue."""

    kind = "TrialEnded"
    key: str
    stop: str
    """A `foreplan.planners.TrialStop`."""
    error: str | None
    events_seen: int
    """How many of the run's events the report was made from."""


@dataclass(frozen=True, slots=True)
class PlanAccepted(Event):
    """The first plan has passed the checker."""

    kind = "PlanAccepted"
    plan: Plan
    tools: tuple[ToolSpec, ...]
    by_weak_model: bool = False
    doubt: str | None = None
    """Why a person must review it, even if the run's policy does not say so."""
    alternatives: tuple[Plan, ...] = ()
    """The other plans that the person may choose."""


@dataclass(frozen=True, slots=True)
class PlanningFailed(Event):
    """The model wrote no valid plan."""

    kind = "PlanningFailed"
    reason: str


@dataclass(frozen=True, slots=True)
class RevisionStarted(Event):
    """The model has been asked to repair these failed steps."""

    kind = "RevisionStarted"
    steps: list[str]


@dataclass(frozen=True, slots=True)
class PlanRevised(Event):
    """A checked revision replaces the plan."""

    kind = "PlanRevised"
    plan: Plan
    """The whole plan, with its finished steps."""
    tools: tuple[ToolSpec, ...]
    by_weak_model: bool = False


@dataclass(frozen=True, slots=True)
class RevisionFailed(Event):
    """The model wrote no valid revision."""

    kind = "RevisionFailed"
    reason: str
    model_answered: bool


@dataclass(frozen=True, slots=True)
class RecoveryExhausted(Event):
    """No recovery stage is left for these failed steps."""

    kind = "RecoveryExhausted"
    steps: list[str]
    reason: str


@dataclass(frozen=True, slots=True)
class Diagnosed(Event):
    """The model has explained why the run stopped."""

    kind = "Diagnosed"
    diagnosis: str | None


@dataclass(frozen=True, slots=True)
class TurnStarted(Event):
    """The model of a turn-by-turn run has been asked what to do next."""

    kind = "TurnStarted"


@dataclass(frozen=True, slots=True)
class TurnReplied(Event):
    """The report that the model was sent in a turn, and its reply. The next event is its effect."""

    kind = "Exchanged"
    report: str
    reply: str
    news: int
    """How many items of `Conversation.news` the report covers."""
    instructs: bool = False
    """Whether the report is the task or a skill, which later prompts must keep whole."""


@dataclass(frozen=True, slots=True)
class Continued(Event):
    """The model lets the plan continue, and answers any callback that it was shown."""

    kind = "Continued"
    result: Any = None
    """The resolution of the first waiting callback, if the model gave one."""


@dataclass(frozen=True, slots=True)
class CallbackPassedOn(Event):
    """The model forwards a callback to its caller."""

    kind = "CallbackPassedOn"


@dataclass(frozen=True, slots=True)
class CallerAsked(Event):
    """The model asks its caller a question."""

    kind = "CallerAsked"
    asked: Question


@dataclass(frozen=True, slots=True)
class SkillLoaded(Event):
    """The model has read a skill's instructions."""

    kind = "SkillLoaded"
    skill: str
    result: str


@dataclass(frozen=True, slots=True)
class CapReached(Event):
    """The conversation has reached one of its limits."""

    kind = "CapReached"
    reason: str


@dataclass(frozen=True, slots=True)
class Concluded(Event):
    """The model has written its final answer."""

    kind = "Concluded"
    message: str
    result: Any = None
    """The `response` object, if any."""


@dataclass(frozen=True, slots=True)
class PrecheckPassed(Event):
    """A precheck found no reason why the step could not start."""

    kind = "StepCleared"
    step: str


@dataclass(frozen=True, slots=True)
class StepResolved(Event):
    """A call's arguments have been evaluated."""

    kind = "StepResolved"
    step: str
    args: dict[str, Any]


@dataclass(frozen=True, slots=True)
class ResolvedWithMissingValues(Event):
    """A `StepResolved` for a write in which the `missing` references have no value."""

    kind = "ResolvedWithBlanks"
    step: str
    args: dict[str, Any]
    missing: list[str]


@dataclass(frozen=True, slots=True)
class CallValidated(Event):
    """The arguments as the tool would receive them, or why it would refuse them."""

    kind = "CallVetted"
    step: str
    question: int
    args: dict[str, Any]
    error: str | None = None
    cause: Cause = Cause.INVALID
    is_exempt: bool = False
    """Whether the tool's `approve` predicate says that this call needs no approval."""
    predicate_error: str | None = None
    """The class of the exception that the predicate raised."""


@dataclass(frozen=True, slots=True)
class StepBypassed(Event):
    """The step's condition does not hold."""

    kind = "StepBypassed"
    step: str


@dataclass(frozen=True, slots=True)
class LoopOpened(Event):
    """A loop's items have been evaluated."""

    kind = "LoopOpened"
    step: str
    items: list[Any]


@dataclass(frozen=True, slots=True)
class CallIssued(Event):
    """A block's code has reached a call, which becomes the task `step`."""

    kind = "CallIssued"
    block: str
    step: str
    tool: str
    args: dict[str, Any]
    digest: str
    """A digest of the call as the code made it. A replay must produce the same one."""
    is_ahead: bool = False
    """Whether it is a read that was predicted, and that the code has yet to reach."""
    is_result_used: bool = True
    error: str | None = None
    """Why the tool would refuse the arguments, if that is known before a person is asked."""
    caught: list[str] = field(default_factory=list)
    """The reads issued ahead whose failure the code has seen since its last call."""
    site: int | None = None
    """The call's number in the block's code (see `number_calls`). `None` if it is indirect."""


@dataclass(frozen=True, slots=True)
class CallsPredicted(Event):
    """The calls that a step will make if the writes before them succeed. See `offers`."""

    kind = "CallsPredicted"
    step: str
    expected: tuple[StepResolved | LoopOpened | CallIssued, ...]
    """The events that will introduce those calls."""


@dataclass(frozen=True, slots=True)
class CallsCounted(Event):
    """How many more calls a loop or a block is sure to make. It is not stored."""

    kind = "CallsCounted"
    step: str
    count: int


@dataclass(frozen=True, slots=True)
class Printed(Event):
    """A step has written to the run's log."""

    kind = "Printed"
    step: str
    text: str


@dataclass(frozen=True, slots=True)
class BlockSuspended(Event):
    """A block waits for a call. This changes nothing that a replay needs, and is not stored."""

    kind = "BlockSuspended"
    step: str


@dataclass(frozen=True, slots=True)
class StepStarted(Event):
    """An attempt at a call has started."""

    kind = "StepStarted"
    step: str
    attempt: int


@dataclass(frozen=True, slots=True)
class StepCompleted(Event):
    """A step has its result."""

    kind = "StepCompleted"
    step: str
    attempt: int
    result: Any


@dataclass(frozen=True, slots=True)
class StepFailed(Event):
    """An attempt at a step has failed."""

    kind = "StepFailed"
    step: str
    attempt: int
    error: str
    cause: Cause
    retry_after: float | None = None
    """The delay in seconds that the service asked for."""
    has_acted: bool | None = None
    """Whether a sub-agent has made a write. `None` for a tool, where that is not known."""
    raised: dict[str, Any] | None = None
    """The "classes", "message" and "args" of the tool's exception, for a block's `except`."""
    culprit: str | None = None
    """For a block, the call whose exception it did not catch."""


@dataclass(frozen=True, slots=True)
class StepRequeued(Event):
    """The run stopped while the call still waited for a slot, so its tool was not entered."""

    kind = "StepPutBack"
    step: str
    attempt: int


@dataclass(frozen=True, slots=True)
class ChildPaused(Event):
    """The step's child run has stopped, to ask questions or at a limit."""

    kind = "ChildPaused"
    step: str
    attempt: int
    questions: tuple[Question, ...]
    limit: str | None
    has_acted: bool


@dataclass(frozen=True, slots=True)
class RisksReported(Event):
    """The rejections in a step's child run, and its writes that failed and may have acted."""

    kind = "RisksReported"
    step: str
    attempt: int
    risks: list[str]


@dataclass(frozen=True, slots=True)
class UntrustedReported(Event):
    """The untrusted tools whose results have reached a step's child run."""

    kind = "UntrustedReported"
    step: str
    untrusted: list[str]


@dataclass(frozen=True, slots=True)
class ChargeRequested(Event):
    """A step or a revision that counts against this run's limit, though it is not in its plan."""

    kind = "ChargeRequested"
    limit: Literal["steps", "revisions", "cap"]
    """The last is `Turns.max_steps`, for a call of one of the run's subgoals."""
    key: str


@dataclass(frozen=True, slots=True)
class RetryDue(Event):
    """The delay before a step's next attempt is over."""

    kind = "RetryDue"
    step: str
    attempt: int


@dataclass(frozen=True, slots=True)
class WaitStarted(Event):
    """A step has begun to wait for a signal, or to sleep for long. See `waits`."""

    kind = "WaitStarted"
    step: str
    attempt: int
    due_at: float | None
    """When the sleep ends or the wait times out, in seconds since the epoch."""


@dataclass(frozen=True, slots=True)
class ExpirySet(Event):
    """The approvals with these question numbers count as rejected from `due_at` on."""

    kind = "ExpirySet"
    numbers: list[int]
    due_at: float


@dataclass(frozen=True, slots=True)
class ModelReserved(Event):
    """The most that a model call can cost. It is stored before the call is made."""

    kind = "ModelReserved"
    number: int
    tokens: int
    dollars: float


@dataclass(frozen=True, slots=True)
class ModelAsked(Event):
    """A prompt has been sent to a model. It is kept for people, and no replay needs it."""

    kind = "ModelAsked"
    step: str | None
    model: str
    number: int
    """The `number` of its `ModelReserved`, which is in the root run."""
    prompt: list[list[str]]
    """The role and the text of each message, and then any "schema" and "prefill"."""
    temperature: float | None = None
    is_streamed: bool = False
    """Whether the reply may be the run's plan or answer, and is stored as it is written."""


@dataclass(frozen=True, slots=True)
class ReplyStreamed(Event):
    """The next piece of the reply to a model call, without secrets. No replay needs it."""

    kind = "ReplyStreamed"
    number: int
    text: str
    is_whole: bool = False
    """Whether it is all of a reply that quotes a secret, to show instead of `ModelCalled.reply`."""


@dataclass(frozen=True, slots=True)
class ModelCalled(Event):
    """A model call has returned, with its reply and its cost."""

    kind = "ModelCalled"
    step: str | None
    """`None` if the planner made the call."""
    model: str
    request: str
    """A digest of the request."""
    reply: str
    input_tokens: int
    output_tokens: int
    finish: str | None = "complete"
    """Why the reply ended. `None` if it was not used: a limit cut it short, or it was discarded."""
    reservation: int | None = None
    """The `number` of the `ModelReserved` that this call settles."""
    charged_tokens: int | None = None
    """What counts against the limit, if the model reported no usage."""
    dollars: float | None = None
    number: int | None = None
    """As in `ModelAsked`. Unlike `reservation`, a child run has it too."""
    reasoning: str = ""
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    """This and `cache_read_tokens` are part of `input_tokens`."""


@dataclass(frozen=True, slots=True)
class ModelFailed(Event):
    """A model call has ended without a reply. Its reservation stays charged."""

    kind = "ModelFailed"
    step: str | None
    model: str
    number: int
    error: str | None
    """`None` if the call was cancelled."""


@dataclass(frozen=True, slots=True)
class ReplyRejected(Event):
    """The planner has found problems in the reply to the model call with this number."""

    kind = "ReplyRejected"
    number: int
    problems: str


@dataclass(frozen=True, slots=True)
class Noted(Event):
    """A stored intermediate result of a step or, if `step` is `None`, of the planner."""

    kind = "Noted"
    step: str | None
    call: str
    """The call's key, which distinguishes it from a replaced step of the same name."""
    key: str
    result: Any


@dataclass(frozen=True, slots=True)
class LimitReached(Event):
    """A limit kept work from starting or finishing. A higher limit lets it continue."""

    kind = "LimitReached"
    reason: str
    step: str | None = None
    attempt: int = 0


@dataclass(frozen=True, slots=True)
class Warned(Event):
    """Something that the user should know, which does not stop the run."""

    kind = "Warned"
    message: str


@dataclass(frozen=True, slots=True)
class RunEnded(Event):
    """The run has finished, or has stopped until it is resumed."""

    kind = "RunEnded"
    status: RunStatus
    reason: str | None = None
    interrupted: bool = False
    """Whether it was stopped midway, as by Ctrl-C, and can be resumed from there."""
    limit: str | None = None
    """A description of the limit that blocks some of its work."""
    is_idle: bool = False
    """Whether it has no work but to wait for decisions, so that a resume has none to look for."""
    due_at: float | None = None
    """The earliest deadline of a waiting run or its descendants, at which it is to be resumed."""


@dataclass(frozen=True, slots=True)
class Approved(Event):
    """A person has approved a call with these arguments, which they may have edited."""

    kind = "Approved"
    question: int
    args: dict[str, Any]
    by: str | None = None
    """Who decided. This and `at` are `None` in the runs of earlier releases."""
    at: float | None = None
    """When, in seconds since the epoch."""


@dataclass(frozen=True, slots=True)
class Skipped(Event):
    """A person has chosen to leave a call out, and to let the plan continue without it."""

    kind = "Skipped"
    question: int
    reason: str | None = None
    by: str | None = None
    at: float | None = None


@dataclass(frozen=True, slots=True)
class PlanApproved(Event):
    """A person has accepted the plan under review."""

    kind = "PlanApproved"
    question: int
    plan: Plan
    tools: tuple[ToolSpec, ...]
    by: str | None = None
    at: float | None = None


@dataclass(frozen=True, slots=True)
class Rejected(Event):
    """A person has rejected a call, a plan or a question."""

    kind = "Rejected"
    question: int
    reason: str | None = None
    by: str | None = None
    at: float | None = None
    is_expiry: bool = False
    """Whether no person has, and the approval's deadline has passed."""

    def describe(self, what: str) -> str:
        """Return `what`, followed by the person's reason if there is one."""
        if self.is_expiry:
            return "its approval expired before anyone gave it"
        return f"{what}: {self.reason}" if self.reason else what


@dataclass(frozen=True, slots=True)
class Answered(Event):
    """The answer to an `ask_user`, or guidance after an escalation."""

    kind = "Answered"
    question: int
    result: Any
    by: str | None = None
    at: float | None = None


@dataclass(frozen=True, slots=True)
class Settled(Event):
    """A person has said what became of an `unknown` write."""

    kind = "Settled"
    question: int
    settlement: Settlement
    result: Any = None
    by: str | None = None
    at: float | None = None


@dataclass(frozen=True, slots=True)
class CancelRequested(Event):
    """A person has asked to cancel the run."""

    kind = "CancelRequested"
    question: int = 0
    """No question has this number, as they count from 1."""


@dataclass(frozen=True, slots=True)
class ReplacementShown(Event):
    """An approval by name was refused, as the question had been replaced. It decides nothing."""

    kind = "ReplacementShown"
    question: int
    """The negated question number, so that the real one stays free for a decision."""


@dataclass(frozen=True, slots=True)
class Signalled(Event):
    """A signal has been sent to the run. It is kept until a wait of its name takes it."""

    kind = "Signalled"
    question: int
    """A negative number that no question has, and that identifies the signal."""
    name: str
    result: Any
    at: float
    untrusted: bool = False
    by: str | None = None


@dataclass(frozen=True, slots=True)
class SignalDelivered(Event):
    """The parent run has passed a signal down to the wait with this question number."""

    kind = "SignalDelivered"
    question: int
    result: Any
    untrusted: bool = False


@dataclass(frozen=True, slots=True)
class WaitExpired(Event):
    """The sleep with this question number is over, or the wait has timed out."""

    kind = "WaitExpired"
    question: int


WaitOutcome = SignalDelivered | WaitExpired
"""What ends a wait."""
Reply = Approved | Skipped | PlanApproved | Rejected | Answered | Settled
"""A decision that closes a question."""
Decision = Reply | CancelRequested | ReplacementShown | Signalled | WaitOutcome
"""What can be sent to a run. A reply names its question by number, to cover only what was shown.
"""
TurnAction = Continued | CallbackPassedOn | CallerAsked | SkillLoaded | CapReached | Concluded
"""What a turn can result in, other than a plan."""
UNSTORED = BlockSuspended, CallsCounted
"""The events that only affect scheduling, which a replay does not need."""
