"""The state of a run: a fold over its events."""

from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from foreplan.engine.events import CallIssued, Concluded, Decision, Exchanged, SkillLoaded
from foreplan.engine.limits import Limits
from foreplan.engine.policy import Approval, Recovery, Turns
from foreplan.engine.questions import Question
from foreplan.engine.setbacks import Revision, Setback
from foreplan.engine.status import (
    FINAL,
    MOVES,
    UNCATCHABLE,
    Cause,
    IllegalMoveError,
    QuestionKind,
    RunStatus,
    StepStatus,
)
from foreplan.plan import Effect, Plan, ToolSpec
from foreplan.plan.ordering import Node
from foreplan.plan.steps import BlockStep, CallStep, tools_called

OUTPUT = "(output)"
"""The id of the step that stands for the plan's output. No plan can use it."""


@dataclass(frozen=True, slots=True)
class Round:
    """One iteration of a loop, or one call of a block."""

    loop: "Task"
    index: int
    ids: dict[str, str]
    """The id that each step of the body has in this round."""

    @property
    def item(self) -> Any:
        return self.loop.items[self.index]


@dataclass(slots=True)
class BlockProgress:
    """What a block step has done so far."""

    calls: list["Task"] = field(default_factory=list)
    """In the order in which they were issued."""
    settled: list["Task"] = field(default_factory=list)
    """Those that have an outcome, in the order in which it came."""
    printed: str = ""
    culprit: "Task | None" = None
    """The call whose exception ended the block."""

    def calls_since_last_write(self) -> list["Task"]:
        """Return the calls that can be made again without putting a committed write in doubt."""
        done = (index for index, call in enumerate(self.calls) if call.is_committed)
        return self.calls[max(done, default=-1) + 1 :]

    def failures_to_retry(self) -> list["Task"]:
        """Return the failed calls on whose failure no committed write depends."""
        recent = set(self.calls_since_last_write())
        earlier = [call.issued for call in self.calls if call not in recent and call.issued]
        met = {step for issued in earlier for step in issued.caught}
        met.update(issued.step for issued in earlier if not issued.is_ahead)
        return [c for c in self.calls if c.status is StepStatus.FAILED and c.id not in met]


class Provenance(NamedTuple):
    """What models have done to a step of the plan. Generation 0 is the first plan."""

    changed: int = 0
    """The last generation that added or changed it, or something that it waits for."""
    restated: int = 0
    """The last generation that made it anew, changed or not."""
    is_weak: bool = False
    """Whether a model that is too weak to be trusted with writes had a part in it."""


@dataclass(frozen=True, slots=True)
class Risk:
    """A write that failed and may have acted, or something that a person rejected."""

    task: "Task | None"
    generation: int
    text: str
    calls: set[str]
    """The signatures of the call, as the plan gave it and as an approver edited it."""
    is_rejection: bool


@dataclass(slots=True)
class CallKey:
    """The step id and the arguments from which an idempotency key is made."""

    step: str
    args: dict[str, Any]
    users: list["Task"]
    freed_in: int | None = None
    """The generation that gave up its last user unfinished, so that another may take it."""

    @property
    def is_inherited(self) -> bool:
        return len(self.users) > 1


class DroppedApproval(NamedTuple):
    """A call that was dropped with its approval unused, or with its question open."""

    task: "Task"
    generation: int
    question: int | None


@dataclass(eq=False, slots=True)
class Task:
    """One step of a run. A step inside a loop has a task in every round."""

    node: Node
    born: int
    """The generation of the plan in which the step first stood."""
    made: int = field(default=0, kw_only=True)
    """The generation in which this task was made, perhaps to do that step again."""
    position: int = 0
    """The place in the plan of the step, or of the outermost loop around it."""
    round: Round | None = None
    rank: float = 0
    """The length of the longest path from here on."""
    id: str = field(init=False)
    tool: str | None = field(init=False)
    status: StepStatus = field(default=StepStatus.PENDING, init=False)
    """Only `move` changes it."""
    history: list[StepStatus] = field(init=False)
    unmet: int = 0
    dependents: list["Task"] = field(default_factory=list)
    items: list[Any] = field(default_factory=list)
    rounds: list[Round] = field(default_factory=list)
    block: BlockProgress | None = field(init=False)
    issued: CallIssued | None = None
    """For a call of a block, the event that made it."""

    args: dict[str, Any] | None = None
    proposed: dict[str, Any] | None = None
    """The arguments as the plan gave them, once a person has approved or edited them."""
    shown: dict[str, Any] | None = None
    """The arguments after validation, as the approver sees them and the tool gets them."""
    edits: dict[str, Any] | None = None
    """An approver's changes, while they are being vetted."""
    is_approved: bool = False
    holds: Sequence[str] = ()
    """Why it waits for approval, other than its tool's mark and the run's policy."""
    missing: Sequence[str] = ()
    """The references in its arguments that resolve to nothing."""
    provenance: Provenance = Provenance()  # noqa: RUF009
    """Only that of the outermost task counts."""
    key: CallKey | None = None
    """Unset, its key is made from its own id and arguments."""
    question: int | None = None
    asks: list["Ask"] = field(default_factory=list)
    """The open questions of its sub-agent, or its own callback."""
    decisions: dict[int, Decision] = field(default_factory=dict)
    """For its sub-agent, by the numbers that the questions have there."""
    attempt: int = 0
    failures: int = 0
    delay: float = 0
    changes_seen: int = 0
    """How many changes its resource had had when it started."""
    in_doubt: bool = False
    """Whether it may have made a change without finishing, so that nothing may replace it."""

    result: Any = None
    error: str | None = None
    cause: Cause | None = None
    raised: dict[str, Any] | None = None
    reused_from: str | None = None
    is_unlike_reused: bool = False
    is_spare: bool = False
    dropped_in: int = 0
    """The generation that replaced it, if one has."""
    is_waived: bool = False
    """Whether a person skipped it, or a step whose result it needs."""
    is_withdrawn: bool = False
    is_in_batch: bool = False
    """Whether the model has let it go, in a run that stops between batches."""

    def __post_init__(self) -> None:
        step = self.node.step
        self.id, self.tool = self.node.id, step.tool if isinstance(step, CallStep) else None
        self.history = [self.status]
        self.block = BlockProgress() if isinstance(step, BlockStep) else None

    @property
    def tools(self) -> tuple[str, ...]:
        """The tools that it, or the tasks inside it, may call."""
        return tools_called(self.node.step)

    @property
    def is_committed(self) -> bool:
        """Whether it is a write that has been made, or that a person has chosen to skip."""
        is_done = self.status is StepStatus.COMPLETED or (self.is_waived and self.args is not None)
        return is_done and self.node.commits and self.tool is not None

    @property
    def outermost(self) -> "Task":
        return self if self.round is None else self.round.loop.outermost

    @property
    def is_settled(self) -> bool:
        """Whether the steps that wait for this one may go on."""
        if self.status in FINAL:
            return True
        is_caught = bool(self.node.step.tries) and self.cause not in UNCATCHABLE
        return is_caught and self.status is StepStatus.FAILED

    @property
    def may_be_acting(self) -> bool:
        """Whether it is a change that has begun, and whose outcome is not known."""
        is_open = self.status is StepStatus.RUNNING or (self.in_doubt and not self.is_settled)
        return is_open and self.node.commits and self.tool is not None

    def move(self, status: StepStatus) -> None:
        if status not in MOVES[self.status]:
            raise IllegalMoveError(f"{self.id} went {' -> '.join(self.history)}, so not {status}")
        self.status = status
        self.history.append(status)


@dataclass(slots=True)
class Spare:
    """A finished call, whose outcome a later version of the plan takes instead of repeating it."""

    task: Task
    generation: int
    is_taken: bool = False
    is_replayed: bool = False
    """Whether a plan with blocks replaced it, so that ids say nothing of which call is which."""


@dataclass(frozen=True, slots=True, eq=False)
class Ask:
    """An open question."""

    kind: QuestionKind
    task: Task | None = None
    question: Question | None = None
    """As a sub-agent, a callback or the model has put it."""

    @property
    def number_below(self) -> int | None:
        """The number that a sub-agent's question has in its own run."""
        return self.question.number if self.question else None


Queued = tuple[float, int, Task]


@dataclass(slots=True)
class Agenda:
    """Work that events have made possible, and that no command has taken up yet."""

    plan_wanted: bool = False
    diagnosis_wanted: bool = False
    unblocked: deque[Task] = field(default_factory=deque)
    foreseeable: list[Task] = field(default_factory=list)
    evaluable: list[Task] = field(default_factory=list)
    unvetted: list[Task] = field(default_factory=list)
    ready: list[Queued] = field(default_factory=list)
    """A heap, longest remaining path first."""
    held: list[Queued] = field(default_factory=list)
    """Changes that are ready, in a plan that is in question."""
    crowded: dict[str, list[Queued]] = field(default_factory=dict)
    """A heap for each tool that is at its own concurrency limit."""
    arrivals: int = 0
    retries: list[Task] = field(default_factory=list)
    aborts: list[Task] = field(default_factory=list)

    @property
    def is_tidy(self) -> bool:
        """Whether nothing but calls is left to take up."""
        has_tasks = self.evaluable or self.foreseeable or self.retries or self.aborts
        return not (has_tasks or self.unvetted or self.plan_wanted or self.diagnosis_wanted)


@dataclass(slots=True)
class Repair:
    """How far the run is in dealing with its failures."""

    failures: dict[Task, None] = field(default_factory=dict)
    """Those that no `try` catches, in the order in which they came."""
    in_hand: list[Task] = field(default_factory=list)
    """Those that a revision, or an escalation, is about."""
    is_revising: bool = False
    is_doomed: bool = False
    """Whether a step is known to be unable to start, so that no further change should."""
    dead_end: str | None = None
    """Why another revision is pointless."""
    exhausted: str | None = None
    """Why revising has stopped."""
    diagnosis: str | None = None
    history: list[Setback] = field(default_factory=list)
    guidance: list[str] = field(default_factory=list)
    is_guided: bool = False
    """Whether the last guidance has yet to be acted on."""


@dataclass(slots=True)
class Talk:
    """The conversation with a model that steers the run turn by turn."""

    exchanges: list[Exchanged] = field(default_factory=list)
    news: list[Task | SkillLoaded | str] = field(default_factory=list)
    """What the model has yet to be told."""
    callbacks: list[Ask] = field(default_factory=list)
    """The questions that wait for the model."""
    shown: Ask | None = None
    """The one of them that this turn is about."""
    asides: int = 0
    """Turns that made no plan and ran no step, which could otherwise go on for ever."""
    cap: str | None = None
    conclusion: Concluded | None = None


@dataclass(slots=True)
class RunState:
    goal: str | None = None
    origin: dict[str, Any] = field(default_factory=dict)
    today: str | None = None
    inputs: dict[str, Any] = field(default_factory=dict)
    limits: Limits = field(default_factory=Limits)
    recovery: Recovery = field(default_factory=Recovery)
    approval: Approval = Approval.MARKED
    review: bool = False
    rules: int = 1
    turns: Turns | None = None
    tools: dict[str, ToolSpec] = field(default_factory=dict)

    status: RunStatus = RunStatus.RUNNING
    reason: str | None = None
    is_over: bool = False
    """Whether it has ended for good, or at least until its failed steps are retried."""
    ending: tuple[RunStatus, str] | None = None
    """How it must end, without waiting for the work under way."""
    stalled: str | None = None
    """The limit that holds some of the work."""

    revisions: list[Revision] = field(default_factory=list)
    proposal: Plan | None = None
    """A plan that waits for a person's review."""
    generation: int = 0
    is_consulting: bool = False
    """Whether a model is writing a plan, a revision, a diagnosis or its turn."""
    talk: Talk = field(default_factory=Talk)
    repair: Repair = field(default_factory=Repair)
    questions: dict[int, Ask] = field(default_factory=dict)
    questions_asked: int = 0
    withdrawn: dict[str, set[str]] = field(default_factory=dict)
    """The calls of approval questions that went undecided, by the step that they were about."""
    edited: list[Task] = field(default_factory=list)
    has_waived: bool = False

    tasks: dict[str, Task] = field(default_factory=dict)
    superseded: list[Task] = field(default_factory=list)
    """Steps that ran or failed, and that a revision then replaced."""
    returned: Task | None = None
    agenda: Agenda = field(default_factory=Agenda)
    evaluating: set[Task] = field(default_factory=set)
    foreseeing: set[Task] = field(default_factory=set)
    vetting: dict[Task, int] = field(default_factory=dict)
    """Calls that are being validated, with the numbers that their questions will have."""
    in_flight: set[Task] = field(default_factory=set)
    delayed: set[Task] = field(default_factory=set)
    counted: set[Task] = field(default_factory=set)
    """The calls that count against the step limit."""
    charged: defaultdict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    """What else counts against each limit, such as the steps of sub-agents."""
    last_attempts: dict[str, int] = field(default_factory=dict)
    """Of dropped steps, so that a late answer is not taken for a new step's of the same id."""
    spares: dict[str, list[Spare]] = field(default_factory=dict)
    owed: Counter[str] = field(default_factory=Counter)
    """Changes that the last version of the plan had yet to make."""
    unaccounted: dict[Task, None] = field(default_factory=dict)
    """Committed writes of replaced steps that the revised plan has yet to reach again."""
    deferred: dict[Task, None] = field(default_factory=dict)
    """New writes, which wait until there are no such writes left."""
    replaced_writes: dict[Task, set[tuple[str | None, str]]] = field(default_factory=dict)
    """Committed writes of replaced loops, whose outcomes no new call has taken."""
    keys: dict[str, list[CallKey]] = field(default_factory=dict)
    dropped_approvals: dict[str, list[DroppedApproval]] = field(default_factory=dict)
    """These two go by the signature of the call."""
    risks: dict[Task | None, list[Risk]] = field(default_factory=dict)
    inherited_risks: Sequence[str] = ()
    changes: Counter[str] = field(default_factory=Counter)
    """How many changes have started on each resource."""

    @property
    def plan(self) -> Plan | None:
        """The plan in force. There is none until all of one has passed the check."""
        return self.revisions[-1].plan if self.revisions else None

    def needs_approval(self, tool: str) -> bool:
        spec = self.tools[tool]
        # A sub-agent asks for each of its own changes.
        return spec.approve or (
            self.approval is Approval.WRITES
            and spec.effect is not Effect.READ
            and not spec.is_delegate
        )

    def changes_to(self, tool: str) -> int:
        return sum(self.changes[resource] for resource in self.tools[tool].resources)

    def members(self, loop: Task) -> list[Task]:
        return [self.tasks[member] for round_ in loop.rounds for member in round_.ids.values()]

    def within(self, task: Task) -> list[Task]:
        """The task, and those of its rounds at any depth."""
        return [task, *(inner for member in self.members(task) for inner in self.within(member))]

    def named(self, name: str, round_: Round | None) -> Task | None:
        """The task that a name stands for in this round."""
        while round_ and name not in round_.ids:
            round_ = round_.loop.round
        return self.tasks.get(round_.ids[name] if round_ else name)
