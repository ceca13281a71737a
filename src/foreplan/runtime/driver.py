"""Runs the engine: feeds it events, stores them, and performs its commands."""

import asyncio
import math
from collections import deque
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from foreplan.engine import Cause, Limits, RunStatus, advance, commands, events
from foreplan.engine.commands import Command
from foreplan.engine.events import Event
from foreplan.engine.transitions import apply
from foreplan.plan.interpreter import OutOfTime
from foreplan.runtime.calls import Caller
from foreplan.runtime.children import ChildCall, RunChild
from foreplan.runtime.codec import Record
from foreplan.runtime.consulting import Advice, Matter
from foreplan.runtime.crew import Crew, Prices
from foreplan.runtime.evaluation import Evaluator
from foreplan.runtime.family import Family
from foreplan.runtime.host import Host
from foreplan.runtime.lease import Lease
from foreplan.runtime.ledger import Tariff
from foreplan.runtime.meter import Meter
from foreplan.runtime.run import Progress, Run, Watcher, running_seconds
from foreplan.runtime.stored import StoredRun
from foreplan.runtime.workers import Work, Workers


@dataclass(frozen=True)
class Setting:
    """With whom, where and on what terms a run is driven."""

    crew: Crew
    host: Host
    watch: Watcher
    run_child: RunChild
    limits: Limits
    prices: Prices
    tariff: Tariff
    parent: ChildCall | None


class Driver:
    """Drives one run from where it stands, for as long as it can go on."""

    def __init__(self, stored: StoredRun, lease: Lease, setting: Setting) -> None:
        self._run, self._journal, self._lease = stored, stored.journal, lease
        self._state, self._records = stored.state, stored.records
        self._stored = len(self._records)
        self._crew, self._host, self._limits = setting.crew, setting.host, setting.limits
        self._clock = asyncio.get_running_loop().time
        self._progress = Progress(snapshot=stored.view)
        self._tell_watcher = partial(setting.watch, self._progress)
        if parent := setting.parent:
            family, payer = parent.family, parent.payer
        else:
            family = Family(self._limits, setting.prices, self._charge)
            payer = None
        bookkeeping = self._post, self._committed, family.charge, payer
        self._meter = Meter(setting.tariff, self._limits, stored.history, *bookkeeping)
        self._caller = Caller(
            stored, self._crew, setting.run_child, self._meter, family, self._host.tracer
        )
        self._deadline = math.inf
        self._evaluator = Evaluator(
            self._crew.tools,
            setting.tariff.context_tokens,
            post=self._post,
            now=self._journal.now,
            seconds_left=lambda: self._deadline - self._clock(),
        )
        self._workers = Workers(self._break_off)
        self._inbox: deque[Event] = deque()
        self._has_mail = asyncio.Event()
        self._after_commit: list[Callable[[], object]] = []
        self._decisions_seen = 0
        self._ending: events.RunEnded | None = None
        self._crash: BaseException | None = None

    async def drive(self, opening: Sequence[Event]) -> Run:
        """`opening` starts or resumes the run."""
        deadline = self._deadline = self._clock() + self._seconds_allowed()
        self._inbox += opening
        self._fetch_decisions()
        self._workers.start("clock", partial(self._keep_watch, deadline))
        try:
            while True:
                self._turn(deadline)
                if self._ending:
                    break
                self._tell_watcher()
                await self._has_mail.wait()
        except Exception as error:
            reason = f"the run broke off: {error!r}"
            self._ending = events.RunEnded(RunStatus.FAILED, reason, interrupted=True)
            raise
        except BaseException:
            self._ending = self._host.interruption()
            raise
        finally:
            await self._wind_down()
            self._tell_watcher()
        return self._run.view()

    def _turn(self, deadline: float) -> None:
        """Handle all that has arrived, commit once, and only then act on the world."""
        self._has_mail.clear()
        if self._crash:
            raise self._crash
        if any(isinstance(event, events.CancelRequested) for event in self._inbox):
            self._ending = events.RunEnded(RunStatus.CANCELLED, "the run was cancelled")
            return
        if self._clock() >= deadline:
            reason = f"the limit of {self._limits.seconds:g} seconds is reached"
            self._ending = events.RunEnded(RunStatus.WAITING, reason)
            return
        while self._inbox:
            self._ending = None
            pending = deque(self._advance(self._inbox.popleft()))
            while pending:
                if answer := self._take_up(pending.popleft()):
                    pending += self._advance(answer)
        if not self._ending:
            self._commit()
            actions, self._after_commit = self._after_commit, []
            for action in actions:
                action()

    def _take_up(self, command: Command) -> Event | None:
        """Answer the command if that takes no time, and put its effects off until the commit."""
        state = self._state
        match command:
            case commands.Evaluate(step) if state.tasks[step] in state.evaluating:
                with suppress(OutOfTime):  # the deadline ends the run, and a resume asks again
                    return self._evaluator.evaluate(state, state.tasks[step])
            case commands.Foresee(step) if state.tasks[step] in state.foreseeing:
                with suppress(OutOfTime):
                    return self._evaluator.foresee(state, state.tasks[step])
            case commands.Vet(step) if self._host.takes_calls and step in state.tasks:
                self._later(command, partial(self._caller.vet, command, state.tasks[step]))
            case commands.Refuse(step, attempt, reason) if state.tasks[step] in state.deferred:
                return events.StepFailed(step, attempt, reason, Cause.REFUSED)
            case commands.Call(step, attempt) if self._host.takes_calls:
                self._later(command, partial(self._caller.attempt, command, state.tasks[step]))
                return events.StepStarted(step, attempt)
            case commands.Abort(step, attempt):
                self._after_commit.append(
                    partial(self._workers.cancel, commands.Call(step, attempt))
                )
            case commands.StartTimer():
                self._later(command, partial(self._wait_to_retry, command))
            case commands.RequestPlan():
                self._later(command, partial(self._consult, Matter.PLAN))
            case commands.Revise(steps):
                self._later(command, partial(self._consult, Matter.REVISION))
                return events.RevisionStarted(list(steps))
            case commands.StopRecovering(steps, reason):
                return events.RecoveryExhausted(list(steps), reason)
            case commands.Diagnose():
                self._later(command, partial(self._consult, Matter.DIAGNOSIS))
            case commands.TakeTurn() if not self._inbox:
                self._later(command, partial(self._consult, Matter.TURN))
                return events.TurnStarted()
            case commands.End(status, reason, interrupted):
                self._ending = events.RunEnded(status, reason, interrupted, state.stalled)
        return None

    def _consult(self, matter: Matter) -> Coroutine[Any, Any, None]:
        async def pass_on(advice: Advice) -> None:
            for event in await advice:
                self._post(event)

        account = self._meter.account(self._run.id)
        return pass_on(self._crew.consult(matter, self._run, account, self._meter, self._show))

    def _show(self, plan_text: str) -> None:
        self._progress.plan_text = plan_text
        self._tell_watcher()

    def _post(self, event: Event) -> None:
        self._inbox.append(event)
        self._has_mail.set()

    def _advance(self, event: Event) -> list[Command]:
        issued = advance(self._state, event)
        self._note(event)  # only now, as an event that the engine refuses would spoil the journal
        return issued

    def _note(self, event: Event) -> None:
        if not isinstance(event, events.BlockSuspended):
            self._records.append(Record(self._journal.now(), event))
        if isinstance(event, events.Warned):
            self._host.warn(event.message)

    def _commit(self) -> None:
        if unstored := self._records[self._stored :]:
            self._journal.append(self._lease, unstored)
            self._stored = len(self._records)

    async def _committed(self) -> None:
        """Wait until all that has been posted is on the disk."""
        done = asyncio.Event()
        self._after_commit.append(done.set)
        await done.wait()

    async def _charge(self, wanted: events.ChargeRequested) -> bool:
        granted = self._state.charged[wanted.limit]
        if wanted.key not in granted:
            self._post(wanted)
            await self._committed()
        return wanted.key in granted

    def _later(self, key: Command, work: Work) -> None:
        self._after_commit.append(partial(self._workers.start, key, work))

    def _break_off(self, error: BaseException) -> None:
        self._crash = error
        self._has_mail.set()

    def _seconds_allowed(self) -> float:
        allowed = math.inf if self._limits.seconds is None else self._limits.seconds
        return allowed - running_seconds(self._records)

    async def _keep_watch(self, deadline: float) -> None:
        while (left := deadline - self._clock()) > 0:
            self._fetch_decisions()
            await self._host.wait_for_decisions(left)
        self._has_mail.set()

    def _fetch_decisions(self) -> None:
        for decision in self._journal.decisions(self._lease.run_id, skip=self._decisions_seen):
            self._decisions_seen += 1
            if decision.question in self._state.questions or not decision.question:
                self._post(decision)

    async def _wait_to_retry(self, timer: commands.StartTimer) -> None:
        jitter = min(timer.seconds, 5) * self._host.jitter() / 2 if timer.has_jitter else 0
        await asyncio.sleep(timer.seconds + jitter)
        self._post(events.RetryDue(timer.step, timer.attempt))

    async def _wind_down(self) -> None:
        """Stop the workers, and keep whatever they finished before they stopped."""
        self._evaluator.close()
        try:
            if stubborn := await self._workers.stop():
                self._post(events.Warned(f"{stubborn} calls ignored their cancellation."))
        finally:
            for event in filter(None, [*self._inbox, self._ending]):
                apply(self._state, event)
                self._note(event)
            self._commit()
