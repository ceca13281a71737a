"""What is special about an undo, which is otherwise an ordinary run. `runtime.undo` plans it.

Its plan has two kinds of step:

- A compensation is a write, with one difference. If it fails, it becomes `unknown`, so that a
  person chooses between calling it again, leaving it out, and having done it by hand. The rest
  wait, as they may rely on it.
- A `SETTLE` step stands for a write of the undone run whose outcome or result is not known. It is
  `unknown` from the start, and no tool is ever called for it. Every compensation waits for it.
"""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from foreplan.engine.status import StepStatus
from foreplan.plan import Effect, ToolSpec
from foreplan.plan.spec import Schema

if TYPE_CHECKING:
    from foreplan.engine.state import RunState
    from foreplan.engine.tasks import Task

UNDO_RESOURCE = "(undo)"
"""Every step of an undo has this resource, which keeps the steps in order."""

SETTLE = ToolSpec(
    name="undo.settle",
    parameters={"type": "object", "properties": {"step": {"type": "string"}}},
    effect=Effect.READ,
    resource=UNDO_RESOURCE,
)


@dataclass(frozen=True)
class Doubt:
    """What a person is asked about a write, before anything is undone.

    Attributes:
        step: The id of the `SETTLE` step.
        call: The write's call, for display.
        problem: Why it must be settled.
        returns: The schema of the write's result.
    """

    step: str
    call: str
    problem: str
    returns: Schema


@dataclass(frozen=True)
class Write:
    """A write of the undone run that has taken effect, or may have. Its fields are stored.

    Attributes:
        step: Its step, or for a child run's write a path such as `trip/room`.
        tool: The tool that it called.
        compensation: The id of the step that compensates for it, if there is one.
        obstacle: Otherwise, why there is none.
        doubt: What must be settled first, if anything.
    """

    step: str
    tool: str
    compensation: str | None = None
    obstacle: str | None = None
    doubt: Doubt | None = None


@dataclass(slots=True)
class UndoState:
    """The writes that an undo is for.

    Attributes:
        writes: The latest first.
        not_made: The `SETTLE` steps whose write, according to a person, did not take effect.
    """

    writes: tuple[Write, ...]
    not_made: set[str] = field(default_factory=set)


def doubt_of(state: "RunState", task: "Task") -> Doubt | None:
    """Return what a task asks, if it is a `SETTLE` step."""
    if not state.undo or task.tool != SETTLE.name:
        return None
    return next(w.doubt for w in state.undo.writes if w.doubt and w.doubt.step == task.id)


def can_undo(state: "RunState") -> bool:
    """Return whether a run has made a write that has a compensation, or may have."""
    tools = {name for name, spec in state.tools.items() if spec.has_undo}
    tasks = (*state.superseded, *state.tasks.values()) if tools else ()
    return any(t.tool in tools and (t.status is StepStatus.COMPLETED or t.in_doubt) for t in tasks)


def is_undone(state: "RunState", write: Write) -> bool:
    """Return whether an undo has completed the compensation of one of its writes."""
    task = state.tasks.get(write.compensation or "")
    return task is not None and task.status is StepStatus.COMPLETED


def undo_output(state: "RunState") -> dict[str, Any]:
    """Return the output of a completed undo: which writes it has undone, and which it has not."""
    assert state.undo is not None
    undone, not_undone = [], []
    for write in state.undo.writes:
        if is_undone(state, write):
            undone.append(write.step)
        elif not (write.doubt and write.doubt.step in state.undo.not_made):
            reason = write.obstacle or "a person skipped its compensation"
            not_undone.append({"step": write.step, "tool": write.tool, "reason": reason})
    return {"undone": undone, "not_undone": not_undone}
