"""`Run` and its parts: the read-only records that users get back from an agent.

`run_builder.build_run` makes them from a stored run.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Generic

from typing_extensions import TypeVar

from foreplan.engine import Limits, RunStatus, StepStatus, events
from foreplan.engine.questions import Decided, Question
from foreplan.plan import Plan, TaskGraph
from foreplan.plan.amendment import diff
from foreplan.plan.values.display import to_jsonable
from foreplan.planners.findings import REVIEWS_KEY
from foreplan.runtime.batches import Batch, batch_of
from foreplan.runtime.notebooks import entries_by_step
from foreplan.runtime.waits import Wait
from foreplan.store.codec import Record

if TYPE_CHECKING:
    from foreplan.reasoning.trees.tree import SearchTree

Output = TypeVar("Output", default=Any, covariant=True)
"""An agent's `output_type`, for type checkers."""

_ATTEMPTED = StepStatus.COMPLETED, StepStatus.FAILED, StepStatus.UNKNOWN
_AFTER_A_PAUSE = events.RunResumed, events.ThreadLoaded


@dataclass(frozen=True)
class StepRun:
    """The status and outcome of one step of a run.

    Attributes:
        id: The step's id, such as `paid`, or `paid[2]` for an iteration of a loop.
        status: The step's current status. A loop or a block is `running` until it has ended.
        tool: The tool that it calls. `None` for a value, a loop, a block or an early return.
        args: The call's arguments. `None` until they are evaluated, or if it is not a call.
        result: Its result. `None` until it has completed.
        error: The error message, if it failed.
        attempts: How many times it was started.
        started_at: When its first attempt started, in seconds since the epoch, or `None`.
        ended_at: When its last attempt ended, in seconds since the epoch, or `None`.
        reused_from: The earlier step that made the same call, if its result was reused.
    """

    id: str
    status: StepStatus
    tool: str | None
    args: dict[str, Any] | None
    result: Any
    error: str | None
    attempts: int
    started_at: float | None
    ended_at: float | None
    reused_from: str | None = None

    @property
    def seconds(self) -> float | None:
        """The time from `started_at` to `ended_at`, or `None` if either is unknown."""
        return self.ended_at - self.started_at if self.started_at and self.ended_at else None


@dataclass(frozen=True)
class Revision:
    """A replacement of the plan during a run.

    Attributes:
        reason: The failures that led to it, one per line, or a note that the agent chose to amend.
        before: The plan that was replaced.
        plan: The whole new plan, including its finished steps.
    """

    reason: str
    before: Plan = field(repr=False)
    plan: Plan = field(repr=False)

    @property
    def diff(self) -> str:
        """The difference between `before` and `plan`, as a diff of their scripts."""
        return diff(self.before, self.plan)

    def to_dict(self) -> dict[str, Any]:
        """Return the reason, the diff and the new plan as JSON data."""
        return {"reason": self.reason, "diff": self.diff, "plan": self.plan.to_dict()}


@dataclass(frozen=True)
class TriedPlan:
    """A plan that the planner tried with its writes held, before it settled on one.

    Attributes:
        plan: The plan.
        stop: Why its trial stopped, as a `foreplan.planners.TrialStop`.
        error: The error, if a step failed.
    """

    plan: Plan = field(repr=False)
    stop: str
    error: str | None

    def to_dict(self) -> dict[str, Any]:
        """Return the plan's script, the stop and the error as JSON data."""
        return {"plan": self.plan.to_script(), "stop": self.stop, "error": self.error}


@dataclass(frozen=True)
class Usage:
    """What a run's model calls have consumed.

    Attributes:
        model_calls: The number of calls made, whether or not they were answered.
        input_tokens: The input tokens of the answered calls.
        output_tokens: The output tokens of the answered calls.
        dollars: Their cost in US dollars. `None` if the model's price is unknown.
    """

    model_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    dollars: float | None = None


@dataclass(frozen=True)
class PlanState:
    """The progress of an agent file's plan, in the terms of the agent's decision protocol.

    Attributes:
        plan: The current plan's calls, in the JSON form in which the agent submits them.
        completed_steps: The ids of the completed steps, including those of earlier plans.
        step_results: The results of those steps, by id.
        plan_revision: The number of plans submitted or amended, as `max_plan_revisions` counts.
    """

    plan: list[dict[str, Any]]
    completed_steps: list[str]
    step_results: dict[str, Any]
    plan_revision: int


@dataclass(frozen=True)
class Internals:
    """The parts of a `Run` that Foreplan uses itself, and that are not public.

    Attributes:
        records: The run's events, with their times.
        blocking_limit: Why some work is blocked, such as a limit that was reached, or `None`.
        has_acted: Whether a write has taken effect, or may have.
        risks: Descriptions of the rejections, and of the failed writes that may have taken effect.
        retry_warnings: A warning for each such write that a retry would repeat.
        is_batch_growing: Whether calls are being validated, and so are about to be asked about.
        untrusted: The untrusted tools whose results have entered the run.
        open_loops: The status to show for each unfinished loop and block, which is its calls'.
        awaits_thread: Whether it is running, and has yet to get its turn in its thread.
        can_undo: Whether it has no undo yet, and a write that has a compensation.
        wait_questions: Its waits, as a parent run relays them.
        signals_received: The numbers of the signals that it has read.
        output_schema: The JSON Schema of the run's output.
        concealed_output: The output before its conversion to a type, if it quotes a secret.
    """

    records: Sequence[Record]
    blocking_limit: str | None
    has_acted: bool
    risks: list[str]
    retry_warnings: list[str]
    is_batch_growing: bool
    untrusted: list[str]
    open_loops: dict[str, StepStatus]
    awaits_thread: bool
    can_undo: bool
    wait_questions: list[Question]
    signals_received: frozenset[int]
    output_schema: dict[str, Any] = field(default_factory=dict)
    concealed_output: Any = None

    @property
    def origin(self) -> dict[str, Any]:
        """What the program that started the run stored in order to find its tools again."""
        first = self.records[0].event if self.records else None
        return first.origin if isinstance(first, events.RunStarted) else {}


@dataclass(frozen=True)
class Run(Generic[Output]):
    """A snapshot of a run. It does not change when the run continues.

    Attributes:
        id: The id by which the run is loaded, resumed or decided on.
        status: `queued`, `running`, `waiting`, `completed`, `failed` or `cancelled`.
        output: What the plan returned, or an agent's final message. With an `output_type`, it has
            that type. `None` unless completed.
        reason: Why the run did not complete, or `None`.
        goal: The goal, or `None` if the run was given only a plan.
        thread: The name of the conversation that the run belongs to, or `None`.
        context: What the run's tools get as `current_step().context`.
        usage: The model calls, tokens and cost so far.
        questions: The open questions for a person, such as approvals.
        waits: The steps that wait for a signal, or sleep for long.
        due_at: When a waiting run is to be resumed, as a sleep ends, a wait times out or an
            approval expires. It is in seconds since the epoch, or `None`.
        kept_signals: The names of the signals that no wait has taken, oldest first.
        decisions: What people have decided so far, oldest first, with who and when.
        warnings: Problems that did not stop the run, such as data that was shortened for a model.
        steps: The steps by id: those of replaced or discarded plans, then the others in order.
            Replaced steps whose id was used again are listed as `id@1`, `id@2` and so on.
        inputs: The inputs by name, and the variables of its thread that the plan uses. Secrets in
            them are masked.
        plan: The latest plan. `None` until a plan has passed the checker and any review.
        revisions: The revisions of the plan, oldest first.
        limits: The limits in force.
        is_over: `False` while `resume` can continue the run without `retry`.
        graph: The dependency graph of the plan's top-level steps.
        message: The final message of an agent file or a tool loop. It is also the output, unless
            that is typed.
        response: The structured object that came with the final message, if any.
        plan_state: The progress of an agent file that plans, and otherwise `None`.
        log: What the plan has printed, in the order of the plan's lines.
        undone_by: The id of the run that undoes this one's writes, if `Agent.undo` has started it.
    """

    id: str
    status: RunStatus
    output: Output
    reason: str | None
    goal: str | None
    usage: Usage
    questions: list[Question]
    waits: list[Wait]
    due_at: float | None = field(repr=False)
    kept_signals: list[str] = field(repr=False)
    decisions: list[Decided] = field(repr=False)
    warnings: list[str]
    steps: dict[str, StepRun] = field(repr=False)
    inputs: dict[str, Any] = field(repr=False)
    plan: Plan | None = field(repr=False)
    revisions: list[Revision] = field(repr=False)
    limits: Limits = field(repr=False)
    is_over: bool = field(repr=False)
    graph: TaskGraph = field(repr=False, compare=False)
    message: str | None = field(repr=False)
    response: Any = field(repr=False)
    plan_state: PlanState | None = field(repr=False)
    log: str = field(repr=False)
    undone_by: str | None = field(repr=False)
    thread: str | None = field(repr=False)
    context: dict[str, Any] = field(repr=False)
    _internals: Internals = field(repr=False, compare=False)

    if not TYPE_CHECKING:  # so that a misspelled attribute is still a type error

        def __getattr__(self, name: str) -> Any:
            """Complete a run from `deferred_run`, when one of its other fields is first read."""
            if name in self.__dataclass_fields__ and (build := vars(self).get("_build")):
                vars(self).update(vars(build()) | vars(self), _build=None)
            return object.__getattribute__(self, name)

        def __getstate__(self) -> dict[str, Any]:
            return {name: getattr(self, name) for name in self.__dataclass_fields__}

    @property
    def batch(self) -> Batch | None:
        """The calls that wait for approval, or `None` if there are none."""
        return batch_of(self.id, self.questions)

    @property
    def reviews(self) -> list[dict[str, Any]]:
        """Each version of the plan that a model reviewed, with its findings and any score."""
        return list(self._notebooks().get(None, {}).get(REVIEWS_KEY, ()))

    @property
    def trials(self) -> list[TriedPlan]:
        """The plans that were tried before one was accepted, oldest first."""
        history = [record.event for record in self._internals.records]
        plans = {e.key: e.plan for e in history if isinstance(e, events.TrialStarted)}
        ended = (event for event in history if isinstance(event, events.TrialEnded))
        return [TriedPlan(plans[trial.key], str(trial.stop), trial.error) for trial in ended]

    @property
    def trees(self) -> list["SearchTree"]:
        """The trees of the searches that the planner and the steps have made or started."""
        from foreplan.reasoning.trees.tree import SearchTree, trees_in

        notebooks = self._notebooks().items()
        return [SearchTree(step, nodes) for step, notes in notebooks for nodes in trees_in(notes)]

    @property
    def counts(self) -> dict[StepStatus, int]:
        """The number of steps with each status."""
        return dict(Counter(step.status for step in self.steps.values()))

    @property
    def success_rate(self) -> float | None:
        """The fraction of the attempted calls that completed, or `None` if none was attempted."""
        tried = [s.status for s in self.steps.values() if s.tool and s.status in _ATTEMPTED]
        return tried.count(StepStatus.COMPLETED) / len(tried) if tried else None

    def to_dict(self) -> dict[str, Any]:
        """Return the run as plain JSON data, in which a Decimal or a date is a string."""
        document = {
            "id": self.id,
            "status": self.status,
            "output": shown_output(self),
            "reason": self.reason,
            "goal": self.goal,
            "thread": self.thread,
            "inputs": self.inputs,
            "plan": self.plan and self.plan.to_dict(),
            "steps": {step.id: vars(step) for step in self.steps.values()},
            "counts": self.counts,
            "success_rate": self.success_rate,
            "questions": [question.to_dict() for question in self.questions],
            "waits": list(map(vars, self.waits)),
            "due_at": self.due_at,
            "kept_signals": self.kept_signals,
            "batch": (batch := self.batch) and batch.to_dict(),
            "decisions": [decision.to_dict() for decision in self.decisions],
            "revisions": [revision.to_dict() for revision in self.revisions],
            "reviews": self.reviews,
            "trials": [trial.to_dict() for trial in self.trials],
            "trees": [tree._asdict() for tree in self.trees],
            "warnings": self.warnings,
            "log": self.log,
            "undone_by": self.undone_by,
            "usage": asdict(self.usage),
            "message": self.message,
            "response": self.response,
            "plan_state": self.plan_state and vars(self.plan_state),
        }
        return {name: to_jsonable(part, nan=True) for name, part in document.items()}

    def _notebooks(self) -> dict[str | None, dict[str, Any]]:
        return entries_by_step(record.event for record in self._internals.records)


@dataclass
class Progress:
    """What a watcher is passed while a plan is written and while it runs.

    Attributes:
        plan_text: The planner's latest reply, as far as it has been streamed.
        snapshot: Returns the current `Run`, in time proportional to the run's size. It is `None`
            until there is a run.
    """

    plan_text: str = ""
    snapshot: Callable[[], Run] | None = field(default=None, repr=False)


Watcher = Callable[[Progress], None]
"""A callback that is called whenever a run makes progress."""


def ignore_progress(progress: Progress) -> None:
    """Do nothing. This is the default watcher."""


def deferred_run(build: Callable[[], Run], **known: Any) -> Run:
    """Return a run with the `known` fields, which gets the others from `build` if they are read."""
    run = object.__new__(Run)
    vars(run).update(known, _build=build)
    return run


def internals(run: Run) -> Internals:
    """Return the parts of a run that are not public."""
    return run._internals


def shown_output(run: Run) -> Any:
    """Return a run's output in a form that `to_jsonable` and `as_text` show without its secrets."""
    return internals(run).concealed_output or run.output


def shown_steps(run: Run) -> list[StepRun]:
    """Return a run's steps for people, to whom a loop with a waiting iteration is waiting."""
    loops = internals(run).open_loops
    return [replace(s, status=loops[s.id]) if s.id in loops else s for s in run.steps.values()]


def failed_without_model_reply(run: Run) -> bool:
    """Return whether the run failed and one of its model calls was never answered."""
    replies = sum(isinstance(record.event, events.ModelCalled) for record in internals(run).records)
    return run.status is RunStatus.FAILED and run.usage.model_calls > replies


def running_seconds(records: Sequence[Record]) -> float:
    """Return how long a run has been running, without the time during which it was stopped."""
    spans = [
        later.at - earlier.at
        for earlier, later in pairwise(records)
        if type(later.event) not in _AFTER_A_PAUSE and type(earlier.event) is not events.RunEnded
    ]
    return sum(spans)
