"""A run as its user sees it, made from its events."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Self

from foreplan.engine import RunState, RunStatus, StepStatus, events, replay
from foreplan.engine.state import OUTPUT, Task
from foreplan.plan import CallStep, Plan, TaskGraph
from foreplan.runtime.codec import Record


@dataclass(frozen=True)
class StepRun:
    id: str
    status: StepStatus
    tool: str | None
    """Nothing for a value, a loop or an early return."""
    args: dict[str, Any] | None
    result: Any
    error: str | None
    attempts: int
    started_at: float | None
    ended_at: float | None

    @property
    def seconds(self) -> float | None:
        return self.ended_at - self.started_at if self.started_at and self.ended_at else None


@dataclass(frozen=True)
class Question:
    """Something that a waiting run needs a person to settle."""

    step: str | None
    text: str


@dataclass(frozen=True)
class Usage:
    model_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0


@dataclass(frozen=True)
class Run:
    id: str
    status: RunStatus
    output: Any
    reason: str | None
    """Why the run did not complete."""
    goal: str | None
    usage: Usage
    questions: list[Question]
    warnings: list[str]
    steps: dict[str, StepRun] = field(repr=False)
    inputs: dict[str, Any] = field(repr=False)
    plan: Plan | None = field(repr=False)
    """Nothing if no plan passed the check."""
    graph: TaskGraph = field(repr=False, compare=False)
    records: Sequence[Record] = field(repr=False, compare=False)

    @classmethod
    def of(cls, run_id: str, records: Sequence[Record], state: RunState | None = None) -> Self:
        history = [record.event for record in records]
        state = state or replay(history)
        calls = [event for event in history if isinstance(event, events.ModelCalled)]
        tasks = [task for task in state.tasks.values() if task.id != OUTPUT]
        steps = _steps(sorted(tasks, key=lambda task: task.position), records)
        completed = state.status is RunStatus.COMPLETED
        return cls(
            id=run_id,
            status=state.status,
            output=state.returned.result if completed and state.returned else None,
            reason=state.reason,
            goal=state.goal,
            usage=Usage(
                len(calls),
                sum(call.input_tokens for call in calls),
                sum(call.output_tokens for call in calls),
            ),
            questions=_questions(state, steps),
            warnings=[event.message for event in history if isinstance(event, events.Warned)],
            steps=steps,
            inputs=state.inputs,
            plan=state.plan,
            graph=TaskGraph(task.node for task in tasks if task.round is None),
            records=list(records),
        )

    @property
    def counts(self) -> dict[StepStatus, int]:
        return dict(Counter(step.status for step in self.steps.values()))

    @property
    def success_rate(self) -> float | None:
        """The share of the calls that were tried and completed. Nothing if none was tried."""
        ends = (StepStatus.COMPLETED, StepStatus.FAILED, StepStatus.UNKNOWN)
        tried = [step.status for step in self.steps.values() if step.tool and step.status in ends]
        return tried.count(StepStatus.COMPLETED) / len(tried) if tried else None

    def to_dict(self) -> dict[str, Any]:
        return {
            "id": self.id,
            "status": self.status,
            "output": self.output,
            "reason": self.reason,
            "goal": self.goal,
            "inputs": self.inputs,
            "plan": self.plan and self.plan.to_dict(),
            "steps": {step.id: vars(step) for step in self.steps.values()},
            "counts": self.counts,
            "success_rate": self.success_rate,
            "questions": [asdict(question) for question in self.questions],
            "warnings": self.warnings,
            "usage": asdict(self.usage),
        }


def _steps(tasks: list[Task], records: Sequence[Record]) -> dict[str, StepRun]:
    started: dict[str, float] = {}
    ended: dict[str, float] = {}
    for record in records:
        match record.event:
            case events.StepResolved(step):  # an id's earlier times belong to a dropped draft
                started.pop(step, None)
            case events.StepStarted(step) | events.LoopOpened(step):
                started.setdefault(step, record.at)
                ended.pop(step, None)
            case events.StepCompleted(step) | events.StepFailed(step):
                ended[step] = record.at
    return {
        task.id: StepRun(
            id=task.id,
            status=task.status,
            tool=task.node.step.tool if isinstance(task.node.step, CallStep) else None,
            args=task.args,
            result=task.result,
            error=task.error,
            attempts=task.history.count(StepStatus.RUNNING),
            started_at=started.get(task.id),
            ended_at=ended.get(task.id),
        )
        for task in tasks
    }


def _questions(state: RunState, steps: dict[str, StepRun]) -> list[Question]:
    if state.status is not RunStatus.WAITING:
        return []
    doubts = [
        Question(step.id, f"Did {step.tool} take effect? Its call ended with: {step.error}")
        for step in steps.values()
        if step.status is StepStatus.UNKNOWN
    ]
    return doubts or [Question(None, f"Should the run go further? So far, {state.reason}.")]
