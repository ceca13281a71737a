"""Gives a run a driver, and likewise each of its sub-agents."""

from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from pathlib import Path

from foreplan.engine import Limits, RunStatus
from foreplan.engine.events import Event, RunResumed, RunStarted
from foreplan.errors import LeaseError
from foreplan.plan.spec import SUBGOAL
from foreplan.runtime import overdue, subgoals
from foreplan.runtime.children import ChildCall, close_children
from foreplan.runtime.crew import Crew, Descent, Prices
from foreplan.runtime.driver import Driver, Setting
from foreplan.runtime.host import Host
from foreplan.runtime.journal import Journal
from foreplan.runtime.lease import Lease
from foreplan.runtime.run import Run, Watcher, unwatched
from foreplan.runtime.stored import StoredRun

ON_RUN: ContextVar[Callable[[str], object]] = ContextVar("on_run")
"""Is told the id of each run that is about to be started or resumed."""


@dataclass(frozen=True)
class Conductor:
    crew: Crew
    host: Host = field(default_factory=Host)
    watch: Watcher = unwatched

    async def drive(
        self,
        stored: StoredRun,
        lease: Lease,
        opening: Sequence[Event],
        parent: ChildCall | None = None,
    ) -> Run:
        """`opening` begins with `RunStarted` or `RunResumed`."""
        first = opening[0]
        if not isinstance(first, RunStarted | RunResumed):
            raise TypeError(f"a run cannot open with {first}")
        prices = parent.family.prices if parent else prices_in([*stored.history, first])
        tariff = await self.crew.tariff(prices, parent.family.limits if parent else first.limits)
        terms = first.limits, prices, tariff, parent
        setting = Setting(self.crew, self.host, self.watch, self._run_child, *terms)
        if not parent and (tell := ON_RUN.get(None)):
            tell(stored.id)
        start = first if isinstance(first, RunStarted) else stored.start
        file = stored.journal.store.file
        with overdue.shared_in(file and Path(f"{file.resolve()}-overdue"), stored.id):
            driving = Driver(stored, lease, setting).drive(opening)
            return await self.host.tracer.run(stored.id, start, driving)

    async def catch_up(self, journal: Journal, run: Run) -> Run:
        """Someone who decided just as the run stopped found it owned, and left it to this owner."""
        while not run.is_over and _has_open_decision(journal, run):
            try:
                with journal.lease(run.id) as lease:
                    stored = StoredRun.load(journal, run.id)
                    if stored.state.is_over:
                        return stored.view()
                    run = await self.drive(stored, lease, [RunResumed(stored.state.limits)])
            except LeaseError:
                return StoredRun.look_at(journal, run.id).view()
        if run.is_over and run.status is not RunStatus.FAILED:
            close_children(journal, run.id)
        return run

    async def _run_child(self, call: ChildCall) -> Run:
        child = Conductor(self.crew.for_child(Descent.of(call.name, call.args)), self.host)
        journal, parent = call.journal, call.parent
        revisions = subgoals.REVISIONS if call.name == SUBGOAL else None
        limits = Limits(concurrency=call.family.limits.concurrency, revisions=revisions)
        with journal.lease(call.run_id) as lease:
            if not (stored := StoredRun.if_any(journal, call.run_id)):
                start = await child._start_of(call, limits)
                return await child.drive(StoredRun(journal, call.run_id), lease, [start], call)
            for decision in call.decisions:
                journal.leave(call.run_id, decision)
            # A crash may have kept the parent from hearing of a failure. That is no call to retry.
            retried = sum(isinstance(e, RunResumed) and e.retry for e in stored.history)
            if not stored.can_resume(retry=retried < call.retries):
                return stored.view()
            known = await child.crew.fitting_specs(stored)
            resumed = RunResumed(
                limits,
                known,
                stored.state.is_over,
                parent.approval,
                parent.review,
                rules=parent.rules,
            )
            return await child.drive(stored, lease, [resumed], call)

    async def _start_of(self, call: ChildCall, limits: Limits) -> RunStarted:
        if call.name == SUBGOAL:
            start = subgoals.subgoal_start(call.parent, call.args)
        else:
            start = await self.crew.child_start(call.args)
        origin = start.origin | {"generation": call.generation}
        approval, review = call.parent.approval, call.parent.review
        start = replace(start, today=call.parent.today, rules=call.parent.rules, risks=call.risks)
        return replace(start, limits=limits, approval=approval, review=review, origin=origin)


def prices_in(history: Iterable[Event]) -> Prices:
    resumptions = (event for event in history if isinstance(event, RunResumed))
    return {model: price for resumed in resumptions for model, price in resumed.prices.items()}


def _has_open_decision(journal: Journal, run: Run) -> bool:
    asked = {0, *(question.number for question in run.questions)}
    return any(left.question in asked for left in journal.decisions(run.id))
