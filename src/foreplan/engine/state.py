"""The state of a run, which is a fold over its events.

`RunState` is made of a few records. The docstring of each names the module that owns its rules.
They are all defined here because those modules take the whole state as an argument. Code outside
the engine only reads the state.
"""

import heapq
from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from foreplan.engine.events import (
    Concluded,
    SignalDelivered,
    Signalled,
    SkillLoaded,
    ThreadLoaded,
    TurnReplied,
)
from foreplan.engine.failures import Failure, PlanVersion
from foreplan.engine.limits import Limits
from foreplan.engine.policy import Approval, Recovery, Turns
from foreplan.engine.questions import Decided
from foreplan.engine.status import RunStatus
from foreplan.engine.tasks import CallKey, Iteration, PendingQuestion, Task
from foreplan.engine.undo import UndoState
from foreplan.plan import Effect, Plan, ToolSpec

if TYPE_CHECKING:
    from foreplan.plan.dependence import Dependences

QueueEntry = tuple[float, int, Task]
"""A ready call as a heap entry: its negated rank, its arrival number, and its task."""


@dataclass(slots=True)
class Settings:
    """The options that `RunStarted` sets and `RunResumed` may change. Owned by `transitions`."""

    limits: Limits = field(default_factory=Limits)
    recovery: Recovery = field(default_factory=Recovery)
    approval: Approval = Approval.MARKED
    review: bool = False
    """Whether a person must approve each plan before it runs."""
    turns: Turns | None = None
    """Set if a model steers the run turn by turn."""
    prices: dict[str, list[float]] = field(default_factory=dict)
    """The prices that the user has given when resuming, by model."""
    model_settings: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The `ModelSettings` that the user has given, by model."""
    rules: int = 1
    """See `policy.RULES`."""


@dataclass(slots=True)
class WorkQueue:
    """Work that events have made possible, and for which no command has been issued yet.

    Any module adds to it, and `machine` drains it. A resume rebuilds it from the tasks.
    """

    is_thread_requested: bool = False
    plan_wanted: bool = False
    diagnosis_wanted: bool = False
    unblocked: deque[Task] = field(default_factory=deque)
    """Tasks whose dependencies have just settled. `transitions` sorts them after each event."""
    to_precheck: list[Task] = field(default_factory=list)
    to_evaluate: list[Task] = field(default_factory=list)
    to_predict: dict[Task, None] = field(default_factory=dict)
    """Tasks whose later calls may be known. They stay here until someone is asked to approve."""
    to_validate: list[Task] = field(default_factory=list)
    to_delay: list[Task] = field(default_factory=list)
    to_abort: list[Task] = field(default_factory=list)
    ready: list[QueueEntry] = field(default_factory=list)
    """A heap of the calls that need only a free slot, longest remaining path first."""
    paused_writes: list[QueueEntry] = field(default_factory=list)
    """Ready writes that must not start while the plan may be replaced."""
    throttled: dict[str, list[QueueEntry]] = field(default_factory=dict)
    """A heap of ready calls for each tool that is at its own concurrency limit."""
    overruns: dict[Task, str | None] = field(default_factory=dict)
    """For each loop or block whose calls were counted, why they exceed the limit on steps."""
    arrivals: int = 0
    """How many calls have been queued. It breaks ties in the heaps."""

    def resume_writes(self) -> None:
        """Put the paused writes back among the ready calls."""
        while self.paused_writes:
            heapq.heappush(self.ready, self.paused_writes.pop())


@dataclass(slots=True)
class ActiveWork:
    """The tasks with an unanswered command. `machine` adds to it, and `lifecycle` removes."""

    evaluating: set[Task] = field(default_factory=set)
    prechecking: set[Task] = field(default_factory=set)
    predicting: set[Task] = field(default_factory=set)
    """The tasks whose calls are being predicted or counted."""
    validating: dict[Task, int] = field(default_factory=dict)
    """Each with the number that its approval question will have."""
    calls: set[Task] = field(default_factory=set)
    delayed: set[Task] = field(default_factory=set)
    """The tasks that wait for a timer."""


@dataclass(slots=True)
class Charges:
    """What counts against the limits on steps and revisions. Owned by `budget`."""

    calls: set[Task] = field(default_factory=set)
    """The run's own calls that have started."""
    writing: set[Task] = field(default_factory=set)
    """The top-level loops and blocks in which a write has started."""
    granted: defaultdict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    """The keys of each granted `ChargeRequested`, such as a sub-agent's steps, by limit."""


@dataclass(slots=True)
class Repair:
    """How far the run is in recovering from its failures. Owned by `recovery`."""

    failures: dict[Task, None] = field(default_factory=dict)
    """The failed tasks that no `try` catches, in the order in which they failed."""
    targets: list[Task] = field(default_factory=list)
    """The failed tasks that the current revision or escalation is about."""
    is_revising: bool = False
    has_unstartable_step: bool = False
    """Whether a step is known to be unable to start, so that no further write should."""
    dead_end: str | None = None
    """Why another revision is pointless."""
    exhausted: str | None = None
    """Why revising has stopped."""
    diagnosis: str | None = None
    history: list[Failure] = field(default_factory=list)
    """The failures that earlier revisions were meant to repair."""
    guidance: list[str] = field(default_factory=list)
    """What people have answered to escalations."""
    is_guided: bool = False
    """Whether the latest guidance has yet to be acted on."""


@dataclass(slots=True)
class ReusableResult:
    """A finished call, whose outcome a later version of the plan takes instead of repeating it."""

    task: Task
    generation: int
    """The generation to which it was offered."""
    is_taken: bool = False
    is_replayed: bool = False
    """Whether a plan with blocks replaced it, so that ids do not tell which call is which."""


@dataclass(slots=True)
class ReuseState:
    """What earlier versions of the plan have done, or meant to do. Owned by `reuse`."""

    results: dict[str, list[ReusableResult]] = field(default_factory=dict)
    """By call signature, and for a write in a loop also by its item."""
    planned_repeats: Counter[str] = field(default_factory=Counter)
    """The signatures of the writes that the previous version had yet to make."""
    unaccounted: dict[Task, None] = field(default_factory=dict)
    """Committed writes of replaced steps that the revised plan has yet to reach again."""
    deferred: dict[Task, None] = field(default_factory=dict)
    """New writes, which wait until `unaccounted` is empty."""
    unfinished: dict[Task, ReusableResult] = field(default_factory=dict)
    """Writes that were in progress or `unknown` when the plan changed, and what they will offer."""
    restatements: dict[Task, None] = field(default_factory=dict)
    """New calls that equal one of those, and wait for its outcome."""
    replaced_tools: set[str] = field(default_factory=set)
    """The tools of unfinished steps that a replayed revision has removed or renamed."""


class DroppedApproval(NamedTuple):
    """A call that was dropped with its approval unused, or with its question open."""

    task: Task
    generation: int
    question: int | None


@dataclass(slots=True)
class ApprovalState:
    """What outlives the approval question of a single task. Owned by `approvals`."""

    dropped: dict[str, list[DroppedApproval]] = field(default_factory=dict)
    """By call signature."""
    withdrawn: dict[str, set[str]] = field(default_factory=dict)
    """The calls of the questions that closed undecided, by the step that they were about."""
    edited: list[Task] = field(default_factory=list)
    """The calls whose arguments an approver has changed."""


@dataclass(slots=True)
class OfferState:
    """The calls that a person is asked about before their turn. Owned by `offers`."""

    by_id: dict[str, Task] = field(default_factory=dict)
    within: dict[str, dict[str, None]] = field(default_factory=dict)
    """The ids of the offers, by each loop and block around them."""
    predicted: dict[Task, None] = field(default_factory=dict)
    """The tasks whose calls need not be predicted again."""


@dataclass(frozen=True, slots=True)
class Risk:
    """A write that failed and may have acted, or something that a person rejected."""

    task: Task | None
    generation: int
    text: str
    calls: set[str]
    """The signatures of the call, as the plan computed it and as an approver edited it."""
    is_rejection: bool


@dataclass(slots=True)
class HoldState:
    """The reasons for which a revision's writes must wait for a person. Owned by `holds`."""

    risks: dict[Task | None, list[Risk]] = field(default_factory=dict)
    inherited_risks: Sequence[str] = ()
    """In a child run, the parent's risks."""
    earlier_writes: frozenset[str] = frozenset()
    """See `RunStarted.earlier_writes`."""
    replaced_writes: dict[Task, set[tuple[str | None, str]]] = field(default_factory=dict)
    """Committed writes of replaced loops that no new call has reused, and what names their item."""
    writes_before_misfit: dict[int, set[str]] = field(default_factory=dict)
    """By the generation of a revision that repairs only the output, the tools that had written."""


@dataclass(slots=True)
class UntrustedState:
    """Where untrusted data has entered the run, and who has read it. Owned by `untrusted`."""

    results: dict[tuple[str, str], set[str]] = field(default_factory=dict)
    """By a step of the plan and a tool that it has called, the untrusted tools in the outcome."""
    read_by_model: set[str] = field(default_factory=set)
    """The untrusted tools whose results have had a part in writing or choosing the plan."""
    inherited: set[str] = field(default_factory=set)
    """In a child run, those on which the parent's call depends."""
    first_tried: Plan | None = None
    has_trial_ended: bool = False
    may_follow_trial: bool = False
    """Whether the planner has done more than try one plan and keep it."""


@dataclass(slots=True)
class TrialState:
    """The trials of the first plan. Owned by `trials`."""

    count: int = 0
    plan: Plan | None = None
    """The plan that was tried last, until one is accepted."""
    held: dict[Task, None] = field(default_factory=dict)
    """The calls that would have been admitted, if the plan were not on trial."""
    doubt: str | None = None
    """Why the planner wants a person to review its plan."""
    alternatives: tuple[Plan, ...] = ()
    """The other plans that the person may choose."""


@dataclass(slots=True)
class Receipt:
    """How a `wait_for` has ended: with a signal, or with a time-out if that is `None`."""

    number: int
    name: str
    signal: SignalDelivered | None
    task: Task
    """The wait, or the call whose child run has it."""
    is_void: bool = False


@dataclass(slots=True)
class WaitState:
    """The run's signals and deadlines. Owned by `signals` and `waits`."""

    kept: list[Signalled] = field(default_factory=list)
    """The signals that no wait has taken yet, oldest first."""
    received: set[int] = field(default_factory=set)
    """The number of every signal that has reached the run."""
    receipts: list[Receipt] = field(default_factory=list)
    deadlines: dict[int, float] = field(default_factory=dict)
    """When the run's own questions time out or expire, by number."""
    has_relayed_deadline: bool = False
    """Whether any question of a child run has had one."""
    due_at: float | None = None
    """See `RunEnded.due_at`. It is `None` while the run is running."""


@dataclass(slots=True)
class Conversation:
    """The conversation with a model that steers the run turn by turn. Owned by `turns`."""

    exchanges: list[TurnReplied] = field(default_factory=list)
    news: list[Task | SkillLoaded | str] = field(default_factory=list)
    """What the model has yet to be told."""
    callbacks: list[PendingQuestion] = field(default_factory=list)
    """The questions that wait for the model."""
    shown: PendingQuestion | None = None
    """The callback that the current turn is about."""
    idle_turns: int = 0
    """The turns that made no plan and ran no step. They are capped, so that the run ends."""
    cap: str | None = None
    """The reason of a `CapReached`."""
    conclusion: Concluded | None = None


@dataclass(slots=True)
class RunState:
    """Everything that the engine knows about a run."""

    # The request, from `RunStarted`
    goal: str | None = None
    inputs: dict[str, Any] = field(default_factory=dict)
    origin: dict[str, Any] = field(default_factory=dict)
    today: str | None = None
    instructions: str = ""
    output_schema: dict[str, Any] = field(default_factory=dict)
    has_given_plan: bool = False
    """Whether the first plan is the caller's own, rather than a model's."""
    settings: Settings = field(default_factory=Settings)
    awaits_thread: bool = False
    """Whether it has yet to get its turn in its thread. Until then, no work starts."""
    thread: ThreadLoaded | None = None

    # Status
    status: RunStatus = RunStatus.RUNNING
    reason: str | None = None
    is_over: bool = False
    """Whether it has ended for good, or at least until its failed steps are retried."""
    is_idle: bool = False
    """Whether it has stopped with an empty queue. See `RunEnded.is_idle`."""
    forced_end: tuple[RunStatus, str] | None = None
    """The status and reason with which it must end, without waiting for work in progress."""
    blocking_limit: str | None = None
    """A description of the limit that keeps some of its work from starting."""

    # The plan
    tools: dict[str, ToolSpec] = field(default_factory=dict)
    versions: list[PlanVersion] = field(default_factory=list)
    """The first plan and each revision."""
    proposal: Plan | None = None
    """A plan that waits for a person's review."""
    dependences: "Dependences | None" = field(default=None, compare=False)
    """A cache. See `sources.dependences`."""
    generation: int = 0
    """0 for the first plan. Each revision, and each retry of the failed steps, adds 1."""
    is_planner_busy: bool = False
    """Whether a model is writing a plan, a revision, a diagnosis or a turn."""

    # Tasks
    tasks: dict[str, Task] = field(default_factory=dict)
    superseded: list[Task] = field(default_factory=list)
    """The tasks that ran or failed, and that a revision then replaced."""
    started_blocks: list[Task] = field(default_factory=list)
    returned: Task | None = None
    """The `return` that was taken."""
    has_waived: bool = False
    """Whether any task is waived. Until then, no task needs to be checked for it."""
    last_attempts: dict[str, int] = field(default_factory=dict)
    """The last attempt of each dropped task, so that its late answer cannot pass for another's."""
    write_counts: Counter[str] = field(default_factory=Counter)
    """How many writes have started on each resource."""

    # Open questions, by number
    questions: dict[int, PendingQuestion] = field(default_factory=dict)
    questions_asked: int = 0
    decided: dict[int, Decided] = field(default_factory=dict)
    """The decisions so far, by the number of their question."""

    queue: WorkQueue = field(default_factory=WorkQueue)
    active: ActiveWork = field(default_factory=ActiveWork)
    charges: Charges = field(default_factory=Charges)
    repair: Repair = field(default_factory=Repair)
    reuse: ReuseState = field(default_factory=ReuseState)
    approvals: ApprovalState = field(default_factory=ApprovalState)
    offers: OfferState = field(default_factory=OfferState)
    holds: HoldState = field(default_factory=HoldState)
    untrusted: UntrustedState = field(default_factory=UntrustedState)
    waits: WaitState = field(default_factory=WaitState)
    trial: TrialState = field(default_factory=TrialState)
    conversation: Conversation = field(default_factory=Conversation)
    undo: UndoState | None = None
    """Set if the run is the undo of another."""
    keys: dict[str, list[CallKey]] = field(default_factory=dict)
    """The keys of earlier generations' writes, by call signature. Owned by `keys`."""

    @property
    def plan(self) -> Plan | None:
        """The current plan, or `None` until a whole plan has passed the checker."""
        return self.versions[-1].plan if self.versions else None

    @property
    def is_ordered(self) -> bool:
        """Whether the running plan keeps its effects in order. A draft is a script, so it does."""
        plan = self.plan or self.trial.plan
        return plan is None or plan.ordered

    def needs_approval(self, tool: str) -> bool:
        """Return whether the tool's mark or the run's policy requires approval of its calls."""
        return self.tools[tool].approve or self.policy_needs_approval(tool)

    def policy_needs_approval(self, tool: str) -> bool:
        """Return whether the run's policy requires approval of a tool's calls."""
        spec = self.tools[tool]
        # A sub-agent asks about each of its own writes.
        return (
            self.settings.approval is Approval.WRITES
            and spec.effect is not Effect.READ
            and not spec.is_delegate
        )

    def writes_to(self, tool: str) -> int:
        """Return how many writes have started on the tool's resources."""
        return sum(self.write_counts[resource] for resource in self.tools[tool].resources)

    def top_level_tasks(self) -> list[Task]:
        """Return the tasks of the plan's own steps in order, without their many subtasks."""
        return [self.tasks[step.id] for step in self.plan.steps] if self.plan else []

    def members(self, loop: Task) -> list[Task]:
        """Return the direct subtasks of a loop or a block."""
        return [self.tasks[name] for each in loop.iterations for name in each.ids.values()]

    def within(self, task: Task) -> list[Task]:
        """Return a task and its subtasks at any depth."""
        return [task, *(inner for member in self.members(task) for inner in self.within(member))]

    def named(self, name: str, iteration: Iteration | None) -> Task | None:
        """Return the task that a step's name refers to, seen from inside an iteration."""
        while iteration and name not in iteration.ids:
            iteration = iteration.loop.iteration
        return self.tasks.get(iteration.ids[name] if iteration else name)

    def is_step_committed(self, task: Task) -> bool:
        """Return whether a step has had a side effect, or may have, so that it cannot be replaced.

        A loop that is stuck halfway can be. Its finished calls are reused instead.
        """
        writes = [inner for inner in self.within(task) if inner.tool and inner.node.commits]
        if any(write.may_be_acting for write in writes):
            return True
        has_acted = any(write.is_committed for write in writes)
        return has_acted and task.is_settled and not task.is_withdrawn
