"""Makes one attempt at a call: waits for room, and hands it to the crew or to a sub-agent."""

import asyncio
from dataclasses import dataclass, replace

from foreplan.engine import Cause, StepStatus
from foreplan.engine.commands import Call, Vet
from foreplan.engine.events import (
    ChargeRequested,
    Event,
    LimitReached,
    RisksReported,
    StepFailed,
    StepPutBack,
)
from foreplan.engine.holds import risks_before
from foreplan.engine.limits import allowed_depth
from foreplan.engine.state import RunState, Task
from foreplan.errors import LimitError
from foreplan.plan import ToolSpec
from foreplan.runtime.children import ChildCall, RunChild, child_of, outcome_of
from foreplan.runtime.crew import Crew
from foreplan.runtime.family import Family
from foreplan.runtime.journal import depth_of
from foreplan.runtime.keys import call_key
from foreplan.runtime.meter import Meter, Payer
from foreplan.runtime.performing import Attempt, outcome
from foreplan.runtime.run import Run, internals
from foreplan.runtime.stored import StoredRun
from foreplan.runtime.tracing import Tracer

Room = asyncio.Lock | asyncio.Semaphore


@dataclass(frozen=True)
class Caller:
    run: StoredRun
    crew: Crew
    run_child: RunChild
    meter: Meter
    family: Family
    tracer: Tracer

    async def attempt(self, call: Call, task: Task) -> None:
        state, meter = self.run.state, self.meter
        spec, key = state.tools[str(task.tool)], call_key(self.run.id, task)
        attempt = Attempt(
            task.args or {},
            spec,
            call.step,
            call.attempt,
            _seconds_for(spec, state),
            task.shown or {},
        )
        held: list[Room] = []
        try:
            try:
                await self._wait_for_room(spec, task, key, held)
            except LimitError as error:
                meter.post(LimitReached(str(error), call.step, call.attempt))
                return
            except asyncio.CancelledError:
                meter.post(StepPutBack(call.step, call.attempt))
                raise
            if spec.is_delegate:
                work = self.tracer.call(attempt, self._delegate(attempt, task))
            else:
                work = self.crew.perform(attempt, meter.account(self.run.id, call.step, key), meter)
            meter.post(await work)
        finally:
            for room in reversed(held):
                room.release()

    async def vet(self, command: Vet, task: Task) -> None:
        args, spec = (task.args or {}) | (task.edits or {}), self.run.state.tools[str(task.tool)]
        call = Attempt(args, spec, command.step, command.question, None)
        answer = await self.crew.vet(call, self.run.id)
        if not isinstance(answer, LimitReached):
            self.meter.post(answer)
        elif self.run.state.vetting.get(task) == command.question:  # a secret is missing
            self.meter.post(replace(answer, attempt=task.attempt))

    async def _wait_for_room(self, spec: ToolSpec, task: Task, key: str, held: list[Room]) -> None:
        if depth_of(self.run.id):
            await self.family.charge(ChargeRequested("steps", f"{key} {task.outermost.made}"))
        # A sub-agent holds no slot, or its own calls might never get one.
        family = self.family
        for room in [family.child_locks[key]] if spec.is_delegate else family.slots(spec.name):
            await room.acquire()
            held.append(room)

    async def _delegate(self, attempt: Attempt, task: Task) -> Event:
        run, deepest = self.run, allowed_depth(self.family.limits)
        if depth_of(run.id) >= deepest:
            problem = f"sub-agents and subgoals may nest only {deepest} deep."
            return attempt.failed(f"{problem} Do the work without one.", Cause.ERROR)
        child = ChildCall(
            run_id=child_of(run, task),
            generation=task.outermost.made,
            name=attempt.spec.name,
            args=attempt.args,
            decisions=tuple(task.decisions.values()),
            risks=risks_before(run.state, task),
            retries=task.history.count(StepStatus.UNKNOWN),
            parent=run.state,
            journal=run.journal,
            payer=Payer(self.meter, attempt.step),
            family=self.family,
        )

        below: Run | None = None

        async def work() -> Event:
            nonlocal below
            return outcome_of(attempt, below := await self.run_child(child))

        ended = await outcome(attempt, work())
        if below is None and (stored := StoredRun.if_any(run.journal, child.run_id)):
            below = stored.view()
        if below and (internals(below).risks or task in run.state.risks):
            self.meter.post(RisksReported(attempt.step, attempt.number, internals(below).risks))
        if isinstance(ended, StepFailed):
            return replace(ended, has_acted=bool(below and internals(below).has_acted))
        return ended


def _seconds_for(spec: ToolSpec, state: RunState) -> float | None:
    if not state.turns:
        return spec.timeout
    bounds = spec.timeout, state.turns.step_seconds
    return min((bound for bound in bounds if bound is not None), default=None)
