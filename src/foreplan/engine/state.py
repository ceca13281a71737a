"""The state of a run: a fold over its events."""

from collections import deque
from dataclasses import dataclass, field
from typing import Any

from foreplan.engine.limits import Limits
from foreplan.engine.status import MOVES, IllegalMoveError, RunStatus, StepStatus
from foreplan.plan import Plan, ToolSpec
from foreplan.plan.ordering import Node

OUTPUT = "(output)"
"""The id of the step that stands for the plan's output. No plan can use it."""


@dataclass(frozen=True, slots=True)
class Round:
    """One pass through a loop's body."""

    loop: "Task"
    index: int
    ids: dict[str, str]
    """The id that each step of the body has in this round."""


@dataclass(eq=False, slots=True)
class Task:
    """One step of a run. A step inside a loop has a task in every round."""

    node: Node
    position: int
    """The place in the plan of the step, or of the outermost loop around it."""
    round: Round | None = None
    rank: float = 0
    """The length of the longest path from here on."""
    history: list[StepStatus] = field(default_factory=lambda: [StepStatus.PENDING])
    unmet: int = 0
    dependents: list["Task"] = field(default_factory=list)
    attempt: int = 0
    failures: int = 0
    in_doubt: bool = False
    """Whether an attempt at a change timed out, and so may have happened."""
    args: dict[str, Any] | None = None
    items: list[Any] = field(default_factory=list)
    rounds: list[Round] = field(default_factory=list)
    result: Any = None
    error: str | None = None

    @property
    def id(self) -> str:
        return self.node.id

    @property
    def status(self) -> StepStatus:
        return self.history[-1]

    @property
    def is_settled(self) -> bool:
        """Whether the steps that wait for this one may go on."""
        if self.status is StepStatus.FAILED:
            return bool(self.node.step.tries)
        return self.status in (StepStatus.COMPLETED, StepStatus.SKIPPED)

    def move(self, status: StepStatus) -> None:
        if status not in MOVES[self.status]:
            raise IllegalMoveError(f"{self.id} went {' -> '.join(self.history)}, so not {status}")
        self.history.append(status)


@dataclass(slots=True)
class Agenda:
    """Work that events have made possible, and that no command has taken up yet."""

    plan_wanted: bool = False
    unblocked: deque[Task] = field(default_factory=deque)
    evaluable: list[Task] = field(default_factory=list)
    held: list[Task] = field(default_factory=list)
    """Steps that commit, in a plan that has not yet passed as a whole."""
    ready: list[tuple[float, int, Task]] = field(default_factory=list)
    """A heap, longest remaining path first."""
    arrivals: int = 0
    retries: list[Task] = field(default_factory=list)
    aborts: list[Task] = field(default_factory=list)


@dataclass(slots=True)
class RunState:
    goal: str | None = None
    inputs: dict[str, Any] = field(default_factory=dict)
    limits: Limits = field(default_factory=Limits)
    status: RunStatus = RunStatus.RUNNING
    reason: str | None = None
    plan: Plan | None = None
    """The plan, once all of it has passed the check."""
    planning_error: str | None = None
    tools: dict[str, ToolSpec] = field(default_factory=dict)
    tasks: dict[str, Task] = field(default_factory=dict)
    returned: Task | None = None
    agenda: Agenda = field(default_factory=Agenda)
    evaluating: set[Task] = field(default_factory=set)
    in_flight: set[Task] = field(default_factory=set)
    delayed: set[Task] = field(default_factory=set)
    counted: set[Task] = field(default_factory=set)
    """The calls that count against the step limit."""
    last_attempts: dict[str, int] = field(default_factory=dict)
    """Of dropped drafts, so that a late answer is not taken for a new step's of the same id."""
    spare_reads: list[Task] = field(default_factory=list)
    """Finished reads of dropped drafts. They stay good until something is changed."""
