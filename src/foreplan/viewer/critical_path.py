"""The critical path: the chain of work and waits that determined how long a run took.

Theory of operation
-------------------
The driver handles one outside event at a time, such as a result, a timer or a decision, and stores
all that follows from it before it takes the next. So whatever released a call is the last outside
event before the call's `StepStarted`. That holds whether the call waited for a result, a resource,
a free slot or a revision, none of which the plan's graph alone would show.

One pass over the events links each segment of work to the segment that released it. The path is the
chain behind the last one. Its segments are contiguous, so their lengths add up to the running time.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from itertools import pairwise

from foreplan.engine import RunState, events
from foreplan.engine.events import Event
from foreplan.engine.tasks import Task
from foreplan.runtime.transcript import ModelCall
from foreplan.viewer.timeline import Timeline

_NEGLIGIBLE_SECONDS = 0.02


class Activity(StrEnum):
    """What the run was waiting for."""

    PLANNING = "planning"
    REVISING = "revising"
    CALL = "calls"
    BACK_OFF = "back-off"
    SLEEP = "sleep"
    PERSON = "a person"
    OTHER = "other"
    """Such as the plan's own computing."""


@dataclass(frozen=True, slots=True, eq=False)
class Segment:
    """A part of the path. It starts where the segment `before` it ends."""

    activity: Activity
    end: float
    before: "Segment | None" = field(repr=False)
    step: str | None = None

    @property
    def start(self) -> float:
        return self.before.end if self.before else 0


class CriticalPath:
    """The critical path of a run.

    Attributes:
        segments: Its segments, in order.
    """

    def __init__(
        self, history: Sequence[Event], timeline: Timeline, calls: Sequence[ModelCall]
    ) -> None:
        self._now = 0.0
        self._latest = origin = Segment(Activity.OTHER, 0, None)
        """What the last outside event ended."""
        self._planner: Segment | None = None
        """The chain up to the planner's present work, while it has any."""
        self._planning = Activity.PLANNING
        self._running: dict[str, Segment] = {}
        """What released each call that is in progress."""
        self._waiting: dict[str | int, Segment] = {}
        """What came before the wait of each step, and of each question."""
        self._finished: dict[str, int] = {}
        self._started: dict[str, int] = {}

        planner_calls = {call.start: call for call in calls if call.model and not call.step}
        for position, event in enumerate(history):
            if isinstance(event, events.RunResumed):
                self._resume()
            self._now = timeline.times[position]
            if call := planner_calls.get(position):
                self._start_planner_call(call)
            self._follow_planner(event)
            self._follow_steps(position, event)
        self._now = timeline.now

        self.segments: list[Segment] = []
        segment: Segment | None = self._in_progress()
        while segment and segment is not origin:
            self.segments.append(segment)
            segment = segment.before
        self.segments.reverse()

    def steps(self, state: RunState) -> list[str]:
        """Return the present plan's steps on the path, with the values and loops between calls."""
        ids = dict.fromkeys(s.step for s in self.segments if s.activity is Activity.CALL)
        calls = [state.tasks[step] for step in ids if step in state.tasks]
        path = calls[:1]
        for earlier, later in pairwise(calls):
            path += *reversed(list(self._between(state, earlier, later))), later
        path += [task.outermost for task in calls[-1:]]
        return list(dict.fromkeys(task.id for task in path))

    def _between(self, state: RunState, earlier: Task, later: Task) -> Iterator[Task]:
        """Yield the steps through which one call's result reached the next call, last first."""
        after, before = self._finished.get(earlier.id, 0), self._started[later.id]
        while found := [
            task
            for task in _dependencies(state, later)
            if after < self._finished.get(task.id, 0) < before
        ]:
            later = max(found, key=lambda task: self._finished[task.id])
            before = self._finished[later.id]
            yield later

    def _follow_steps(self, position: int, event: Event) -> None:
        match event:
            case events.StepResolved(step) | events.CallIssued(_, step):
                self._waiting[step] = self._latest
            case events.CallValidated(step, question):
                self._waiting[question] = self._latest = self._waiting.get(step, self._latest)
            case events.StepStarted(step):
                self._latest = self._running[step] = self._after(Activity.OTHER)
                self._started[step] = position
            case events.StepCompleted(step) | events.StepFailed(step) | events.StepBypassed(step):
                self._end_call(step)
                self._finished[step] = position
            case events.ChildPaused(step) | events.LimitReached(_, str(step)):
                self._end_call(step)
            case events.RetryDue(step):
                activity = Activity.BACK_OFF if step in self._finished else Activity.SLEEP
                before = self._waiting.get(step, self._latest)
                self._latest = Segment(activity, self._now, before, step)
            case events.Signalled() | events.SignalDelivered() | events.WaitExpired():
                self._latest = self._after(Activity.SLEEP)
            case _ if isinstance(event, events.Decision):
                self._latest = self._after(Activity.PERSON, self._waiting.get(event.question))

    def _end_call(self, step: str) -> None:
        if before := self._running.pop(step, None):
            self._waiting[step] = self._latest = Segment(Activity.CALL, self._now, before, step)

    def _follow_planner(self, event: Event) -> None:
        match event:
            case events.RunStarted(needs_plan=True) | events.TurnStarted():
                self._planner, self._planning = self._latest, Activity.PLANNING
            case events.RevisionStarted():
                self._planner, self._planning = self._latest, Activity.REVISING
            case events.PlanDrafted() | events.ModelFailed(None):
                self._advance_planner()
            case events.TrialStarted():
                self._advance_planner()
                self._planner = None
            case events.TrialEnded():
                self._planner = self._in_progress()
            case (
                events.PlanAccepted()
                | events.PlanRevised()
                | events.PlanningFailed()
                | events.RevisionFailed()
                | events.TurnReplied()
                | events.Diagnosed()
                | events.LimitReached(_, None)
            ):
                self._advance_planner()
                self._planner = None

    def _start_planner_call(self, call: ModelCall) -> None:
        if not self._planner:  # no event announces a diagnosis, or planning after a limit
            self._planner = self._latest
        elif call.retry_of:
            self._planner = self._after(Activity.BACK_OFF, self._planner)

    def _advance_planner(self) -> None:
        if self._planner:
            self._planner = self._latest = Segment(self._planning, self._now, self._planner)

    def _resume(self) -> None:
        self._latest = self._in_progress()
        self._planner = self._planner and self._latest
        self._running.clear()
        self._waiting.clear()

    def _in_progress(self) -> Segment:
        """Return the chain up to now, through the work that is in progress."""
        if self._planner:
            return Segment(self._planning, self._now, self._planner)
        for step, before in self._running.items():  # the oldest
            return Segment(Activity.CALL, self._now, before, step)
        return self._after(Activity.OTHER)

    def _after(self, activity: Activity, before: Segment | None = None) -> Segment:
        """Extend a chain, by default the latest, up to now. A negligible wait gets no segment."""
        before = before or self._latest
        is_negligible = self._now - before.end < _NEGLIGIBLE_SECONDS
        return before if is_negligible else Segment(activity, self._now, before)


def _dependencies(state: RunState, task: Task) -> Iterator[Task]:
    """Yield what a task waited for: its members, and the graph edges into it and its loops."""
    yield from state.members(task)
    while True:
        yield from (state.tasks[name] for name in task.node.waits_for if name in state.tasks)
        if not task.iteration:
            return
        task = task.iteration.loop
