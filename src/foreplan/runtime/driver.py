"""Runs the engine in this process: feeds it events, stores them, and performs its commands."""

import asyncio
import logging
import random
import time
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from foreplan.engine import RunState, RunStatus, advance, commands, events
from foreplan.engine.commands import Command
from foreplan.engine.events import Event
from foreplan.engine.transitions import apply
from foreplan.errors import ForeplanError
from foreplan.models import Model
from foreplan.plan import CallStep, Plan, ToolSpec
from foreplan.plan.steps import walk
from foreplan.runtime.calls import Caller
from foreplan.runtime.codec import Record
from foreplan.runtime.evaluation import evaluate_step
from foreplan.runtime.journal import Journal, new_run_id
from foreplan.runtime.recording import RecordedModel
from foreplan.runtime.run import Run
from foreplan.tools import Tool

_GRACE_SECONDS = 5.0

logger = logging.getLogger("foreplan")

PlanSource = Callable[[Model, Callable[[Plan], None]], Awaitable[Plan]]
"""Makes a checked plan with the given model, and may offer checked drafts on the way."""


@dataclass
class Progress:
    """What a watcher sees, as a plan is written and as it runs."""

    plan_text: str = ""
    """The planner's latest reply, as far as it has come."""
    snapshot: Callable[[], Run] | None = field(default=None, repr=False)
    """Gives the run as it stands, once there is one. It costs time in proportion to the run."""


Watcher = Callable[[Progress], None]


class LocalDriver:
    """Drives one run."""

    def __init__(self, journal: Journal, tools: Mapping[str, Tool], model: Model) -> None:
        self.run_id = new_run_id()
        self._journal = journal
        self._tools = tools
        self._model = model
        self._caller = Caller(tools, model, self._post)
        self._state = RunState()
        self._records: list[Record] = []
        self._stored = 0
        self._inbox: deque[Event] = deque()
        self._has_mail = asyncio.Event()
        self._after_commit: list[Callable[[], object]] = []
        self._workers: dict[object, asyncio.Task[None]] = {}
        self._crash: BaseException | None = None

    def snapshot(self) -> Run:
        return Run.of(self.run_id, self._records, self._state)

    async def drive(
        self, start: events.RunStarted, plan: Plan | PlanSource, on_turn: Callable[[], None]
    ) -> Run:
        self._post(start)
        if isinstance(plan, Plan):
            self._post(events.PlanAccepted(plan, self._specs_for(plan)))
        interrupted = events.RunEnded(RunStatus.CANCELLED, "the run was cancelled")
        try:
            while self._state.status is RunStatus.RUNNING:
                await self._has_mail.wait()
                self._turn(plan)
                on_turn()
        except Exception as error:
            interrupted = events.RunEnded(RunStatus.FAILED, f"the run broke off: {error!r}")
            raise
        finally:
            await self._wind_down(interrupted)
            on_turn()
        return self.snapshot()

    def _post(self, event: Event) -> None:
        self._inbox.append(event)
        self._has_mail.set()

    def _turn(self, plan: Plan | PlanSource) -> None:
        """Handle all that has arrived, commit once, and only then act on the world."""
        self._has_mail.clear()
        if self._crash:
            raise self._crash
        while self._inbox and self._state.status is RunStatus.RUNNING:
            pending = deque(advance(self._state, self._noted(self._inbox.popleft())))
            while pending:
                if answer := self._take_up(pending.popleft(), plan):
                    pending += advance(self._state, self._noted(answer))
        self._commit()
        actions, self._after_commit = self._after_commit, []
        for action in actions:
            action()

    def _take_up(self, command: Command, plan: Plan | PlanSource) -> Event | None:
        """Answer the command if that takes no time, and put its effects off until the commit."""
        state = self._state
        match command:
            case commands.Evaluate(step) if state.tasks[step] in state.evaluating:
                return evaluate_step(state, state.tasks[step], self._model.context_tokens)
            case commands.Call(step, attempt):
                task = state.tasks[step]
                if isinstance(task.node.step, CallStep):
                    spec = state.tools[task.node.step.tool]
                    self._later(
                        command, partial(self._caller.attempt, command, spec, task.args or {})
                    )
                return events.StepStarted(step, attempt)
            case commands.Abort(step, attempt):
                self._after_commit.append(partial(self._cancel, commands.Call(step, attempt)))
            case commands.StartTimer():
                self._later(command, partial(self._wait_to_retry, command))
            case commands.RequestPlan() if not isinstance(plan, Plan):
                self._later(command, partial(self._obtain_plan, plan))
            case commands.End(status, reason):
                return events.RunEnded(status, reason)
        return None

    def _noted(self, event: Event) -> Event:
        self._records.append(Record(time.time(), event))
        if isinstance(event, events.Warned):
            logger.warning("%s", event.message)
        return event

    def _commit(self) -> None:
        if unstored := self._records[self._stored :]:
            self._journal.append(self.run_id, unstored)
            self._stored = len(self._records)

    def _later(self, key: Command, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        def start() -> None:
            self._workers[key] = asyncio.create_task(work())
            self._workers[key].add_done_callback(partial(self._reap, key))

        self._after_commit.append(start)

    def _reap(self, key: Command, worker: asyncio.Task[None]) -> None:
        del self._workers[key]
        if not worker.cancelled() and (error := worker.exception()):
            self._crash = error
            self._has_mail.set()

    def _cancel(self, key: Command) -> None:
        if worker := self._workers.get(key):
            worker.cancel()

    async def _wait_to_retry(self, timer: commands.StartTimer) -> None:
        await asyncio.sleep(timer.seconds * random.uniform(0.5, 1.5))
        self._post(events.RetryDue(timer.step, timer.attempt))

    async def _obtain_plan(self, source: PlanSource) -> None:
        def offer(draft: Plan) -> None:
            self._post(events.PlanDrafted(draft, self._specs_for(draft)))

        try:
            plan = await source(RecordedModel(self._model, None, self._post), offer)
        except ForeplanError as error:
            self._post(events.PlanningFailed(str(error)))
        else:
            self._post(events.PlanAccepted(plan, self._specs_for(plan)))

    def _specs_for(self, plan: Plan) -> tuple[ToolSpec, ...]:
        used = dict.fromkeys(step.tool for step in walk(plan.steps) if isinstance(step, CallStep))
        return tuple(self._tools[name].spec for name in used if name in self._tools)

    async def _wind_down(self, interrupted: events.RunEnded) -> None:
        """Stop the workers, and keep whatever they finished before they stopped."""
        try:
            if workers := list(self._workers.values()):
                for worker in workers:
                    worker.cancel()
                _, stubborn = await asyncio.wait(workers, timeout=_GRACE_SECONDS)
                if stubborn:
                    self._post(events.Warned(f"{len(stubborn)} calls ignored their cancellation."))
        finally:
            late: Sequence[Event] = list(self._inbox)
            if self._state.status is RunStatus.RUNNING:
                late = [*late, interrupted]
            for event in late:
                apply(self._state, self._noted(event))
            self._commit()
