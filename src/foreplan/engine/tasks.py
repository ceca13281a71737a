"""The state of one step in a run.

A plan's step is static. A `Task` is one execution of it: a step in a loop has a task for each
iteration, and each call that a block makes has a task too.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from foreplan.engine.events import CallIssued, Decision, Rejected, Skipped
from foreplan.engine.questions import Question
from foreplan.engine.status import (
    FINAL,
    TRANSITIONS,
    UNCATCHABLE,
    Cause,
    IllegalTransitionError,
    QuestionKind,
    StepStatus,
)
from foreplan.plan.ordering import Node
from foreplan.plan.steps import BlockStep, CallStep, tools_called

OUTPUT = "(output)"
"""The id of the task that computes the plan's output. It is not a legal step id in a plan."""


class Provenance(NamedTuple):
    """When and by whom a step was written. A generation is a version of the plan. See `holds`."""

    changed: int = 0
    """The last generation that added or changed the step, or something that it waits for."""
    restated: int = 0
    """The last generation that recreated its task, changed or not."""
    is_weak: bool = False
    """Whether a model that is too weak to be trusted with writes wrote any of it."""


@dataclass(slots=True)
class TaskApproval:
    """The approval of one call. Owned by `approvals`."""

    is_granted: bool = False
    reasons: Sequence[str] = ()
    """Why the call needs approval, apart from its tool's mark and the run's policy."""
    missing_references: Sequence[str] = ()
    """The references in its arguments that resolve to no value."""
    shown: dict[str, Any] | None = None
    """The validated arguments, as the approver sees them and the tool receives them."""
    proposed: dict[str, Any] | None = None
    """The arguments as the plan computed them. Set once a person has approved or edited them."""
    edits: dict[str, Any] | None = None
    """The approver's edits, while they are being validated."""
    is_exempt: bool = False
    """Whether the tool's `approve` predicate has let the call pass with the `shown` arguments."""
    refusal: Rejected | Skipped | None = None
    """A decision against an offer, which takes effect when the call's turn comes."""


@dataclass(slots=True)
class TaskReuse:
    """How a call has taken, or offered, a reusable result. Owned by `reuse`."""

    source: str | None = None
    """The id of the earlier call whose outcome this one took instead of running."""
    has_other_args: bool = False
    """Whether that call had different arguments, and was matched by its loop item."""
    equal_write: str | None = None
    """The id of an equal, committed write, if it is unclear whether this one merely repeats it."""
    is_offered: bool = False
    """Whether its own outcome is already on offer, or must never be."""


@dataclass(slots=True)
class TaskRelay:
    """The questions that a call passes up, and the answers to pass down. Owned by `lifecycle`."""

    questions: list["PendingQuestion"] = field(default_factory=list)
    """The open questions of its sub-agent, or its own callback."""
    decisions: dict[int, Decision] = field(default_factory=dict)
    """The decisions for its sub-agent, by question number in the child run."""


@dataclass(eq=False, slots=True)
class Task:
    """One execution of a step. Tasks compare by identity, as a revision may reuse an id."""

    # Place in the plan
    node: Node
    introduced_in: int
    """The generation of the plan in which the step first appeared."""
    position: int = 0
    """The index in the plan of the step, or of the outermost loop or block around it."""
    iteration: "Iteration | None" = None
    rank: float = 0
    """The length of the longest path from here to the end. The highest rank starts first."""
    id: str = field(init=False)
    tool: str | None = field(init=False)
    created_in: int = 0
    """The generation that created this task, perhaps to run the step again."""
    dropped_in: int = 0
    """The generation that replaced this task, or 0."""
    provenance: Provenance = Provenance()  # noqa: RUF009
    """Meaningful only on the outermost task."""

    # Scheduling
    status: StepStatus = field(default=StepStatus.PENDING, init=False)
    """Changed only by `set_status`."""
    history: list[StepStatus] = field(init=False)
    unmet: int = 0
    """How many of its dependencies are not yet settled."""
    dependents: list["Task"] = field(default_factory=list)
    is_in_batch: bool = False
    """Whether the model has released it, in a run that pauses between batches."""

    # Subtasks
    items: list[Any] = field(default_factory=list)
    iterations: list["Iteration"] = field(default_factory=list)
    block: "BlockProgress | None" = field(init=False)
    issued: CallIssued | None = None
    """For a call in a block, the event that created it."""
    is_offer: bool = False
    """Whether it only stands for a predicted call, and is not among the run's tasks."""

    # The call
    args: dict[str, Any] | None = None
    key: "CallKey | None" = None
    """If `None`, its idempotency key derives from its own id and arguments."""
    attempt: int = 0
    failures: int = 0
    delay: float = 0
    """The seconds until its next attempt, or until a sleep ends."""
    writes_seen: int = 0
    """How many writes had started on its resources when it started."""
    has_waited: bool = False
    """Whether a wait or a long sleep has ended in it, so that what came before is long past."""
    receipts_seen: int = 0
    """For a write, the number of the last wait that had ended before it. See `signals`."""
    question: int | None = None
    """The number of the question that the engine has asked about it."""
    approval: TaskApproval = field(default_factory=TaskApproval)
    reuse: TaskReuse = field(default_factory=TaskReuse)
    relay: TaskRelay = field(default_factory=TaskRelay)

    # Outcome
    result: Any = None
    error: str | None = None
    cause: Cause | None = None
    raised: dict[str, Any] | None = None
    """The tool's exception, as in `StepFailed.raised`."""
    in_doubt: bool = False
    """Whether it may have had a side effect without finishing, so that nothing may replace it."""
    is_waived: bool = False
    """Whether a person skipped it, or skipped a step whose result it needs."""
    is_withdrawn: bool = False
    """Whether the engine gave it up, as after an early `return` or when the run ended."""

    def __post_init__(self) -> None:
        step = self.node.step
        self.id, self.tool = self.node.id, step.tool if isinstance(step, CallStep) else None
        self.history = [self.status]
        self.block = BlockProgress() if isinstance(step, BlockStep) else None

    @property
    def tools(self) -> tuple[str, ...]:
        """The tools that it or its subtasks may call."""
        return tools_called(self.node.step)

    @property
    def outermost(self) -> "Task":
        """The task of the top-level step that contains it, or itself."""
        return self if self.iteration is None else self.iteration.loop.outermost

    @property
    def is_settled(self) -> bool:
        """Whether its dependents may proceed: it completed, was skipped, or failed in a `try`."""
        if self.status in FINAL:
            return True
        is_caught = bool(self.node.step.tries) and self.cause not in UNCATCHABLE
        return is_caught and self.status is StepStatus.FAILED

    @property
    def is_committed(self) -> bool:
        """Whether it is a write that has completed, or that a person has chosen to skip."""
        is_done = self.status is StepStatus.COMPLETED or (self.is_waived and self.args is not None)
        return is_done and self.node.commits and self.tool is not None

    @property
    def may_be_acting(self) -> bool:
        """Whether it is a write that has started, and whose outcome is not known."""
        is_open = self.status is StepStatus.RUNNING or (self.in_doubt and not self.is_settled)
        return is_open and self.node.commits and self.tool is not None

    @property
    def may_have_written(self) -> bool:
        """Whether it is a write that has had its effect, or may have, even if it then failed."""
        has_failed = self.status is StepStatus.FAILED and self.attempt > 0 and self.node.commits
        return self.is_committed or self.may_be_acting or (has_failed and self.tool is not None)

    def set_status(self, status: StepStatus) -> None:
        """Change the status, and record it in `history`.

        Raises:
            IllegalTransitionError: If `TRANSITIONS` does not allow it.
        """
        if status not in TRANSITIONS[self.status]:
            history = " -> ".join(self.history)
            raise IllegalTransitionError(f"{self.id} went {history}, so cannot become {status}")
        self.status = status
        self.history.append(status)


@dataclass(frozen=True, slots=True)
class Iteration:
    """One iteration of a loop, or one call of a block."""

    loop: Task
    index: int
    ids: dict[str, str]
    """The task id that each step of the body has in this iteration."""

    @property
    def item(self) -> Any:
        """The value of the loop variable."""
        return self.loop.items[self.index]


@dataclass(slots=True)
class BlockProgress:
    """What a block step has done so far. Owned by `subtasks`."""

    calls: list[Task] = field(default_factory=list)
    """Its calls, in the order in which they were issued."""
    settled: list[Task] = field(default_factory=list)
    """The calls that have an outcome, in the order in which the outcomes arrived."""
    by_site: dict[tuple[str, int | None], list[Task]] = field(default_factory=dict)
    """Its calls, by their tool and `CallIssued.site`."""
    printed: str = ""
    culprit: Task | None = None
    """The call whose exception ended the block."""
    unpredicted: int = 0
    """How many of its calls were asked about since a prediction last found a new one."""

    def calls_since_last_write(self) -> list[Task]:
        """Return the calls that can be repeated without changing what led to a write."""
        done = (index for index, call in enumerate(self.calls) if call.may_have_written)
        return self.calls[max(done, default=-1) + 1 :]

    def failures_to_retry(self) -> list[Task]:
        """Return the failed calls on whose failure no later write depends."""
        count = len(self.calls) - len(self.calls_since_last_write())
        earlier = [call.issued for call in self.calls[:count] if call.issued]
        seen = {step for issued in earlier for step in issued.caught}
        seen.update(issued.step for issued in earlier[:-1] if not issued.is_ahead)
        return [c for c in self.calls if c.status is StepStatus.FAILED and c.id not in seen]


@dataclass(slots=True)
class CallKey:
    """The step id and arguments from which an idempotency key is derived. Owned by `keys`."""

    step: str
    args: dict[str, Any]
    users: list[Task]
    """The calls that have had this key, oldest first."""
    freed_in: int | None = None
    """The generation that gave up its last user unfinished, so that another call may take it."""

    @property
    def is_inherited(self) -> bool:
        """Whether its present user took it from an earlier call."""
        return len(self.users) > 1


@dataclass(frozen=True, slots=True, eq=False)
class PendingQuestion:
    """An open question, and the task that it is about, if any."""

    kind: QuestionKind
    task: Task | None = None
    question: Question | None = None
    """The question as a sub-agent, a callback or the model asked it. `None` if the engine did."""

    @property
    def child_number(self) -> int | None:
        """The number that a sub-agent's question has in the child run."""
        return self.question.number if self.question else None
