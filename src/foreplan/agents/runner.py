"""Starts and resumes runs: takes the lease, and gives a driver the parts that it needs."""

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from foreplan.agents.adviser import RunAdviser
from foreplan.engine import Approval, Limits, RunStatus, events
from foreplan.engine.budget import Price
from foreplan.errors import InputError, LeaseError, LimitError, suggest
from foreplan.models import Model
from foreplan.plan import Checker, Plan
from foreplan.plan.spec import BUILT_INS
from foreplan.planners import Brief, Planner
from foreplan.runtime import Journal, LocalDriver, Progress, Run, StoredRun, Watcher
from foreplan.runtime.compatibility import require_fitting_tools
from foreplan.runtime.consulting import specs_for
from foreplan.runtime.journal import new_run_id
from foreplan.runtime.lease import Lease
from foreplan.runtime.meter import Meter, price_of
from foreplan.runtime.store import IN_MEMORY, existing_store
from foreplan.tools import Tool

_GOAL_OF_A_GIVEN_PLAN = "Do what the plan that follows means to do."


@dataclass(frozen=True)
class Runner:
    tools: Mapping[str, Tool]
    model: Model
    price: Price | None
    planner: Planner
    store: Path
    watch: Watcher

    def checker(self, inputs: Mapping[str, Any], steps: int | None = None) -> Checker:
        return Checker((tool.spec for tool in self.tools.values()), inputs, steps)

    @contextmanager
    def journal(self, *, must_exist: bool = True) -> Iterator[Journal]:
        if str(self.store) == IN_MEMORY:
            yield self._memory
            return
        with closing(Journal(existing_store(self.store) if must_exist else self.store)) as journal:
            yield journal

    async def plan(self, start: events.RunStarted) -> Plan:
        meter = Meter(self.model, start.limits, self._price_under(start.limits))
        brief = self._brief(start, start.limits, Progress())
        try:
            async with asyncio.timeout(start.limits.seconds) as deadline:
                return await self.planner.plan(replace(brief, model=meter.model_for(None)))
        except TimeoutError:
            if not deadline.expired():
                raise
        raise LimitError(f"the limit of {start.limits.seconds:g} seconds is reached")

    async def start(self, start: events.RunStarted, plan: Plan | None = None) -> Run:
        given = [events.PlanAccepted(plan, specs_for(plan, self.tools))] if plan else []
        with self.journal(must_exist=False) as journal:
            with journal.lease(new_run_id()) as lease:
                stored = StoredRun(journal, lease.run_id)
                run = await self._drive(stored, lease, start, [start, *given], start.limits)
            return await self._catch_up(journal, run)

    async def resume(
        self,
        prefix: str,
        standing: Limits | None = None,
        asked: Limits | None = None,
        *,
        retry: bool = False,
        approval: Approval = Approval.MARKED,
        review: bool = False,
    ) -> Run:
        """`standing` are the agent's limits, and `asked` those given for this resumption."""
        with self.journal() as journal:
            with journal.lease(journal.find(prefix)) as lease:
                stored = StoredRun.load(journal, lease.run_id)
                state = stored.state
                if state.is_over and not (retry and state.status is RunStatus.FAILED):
                    return stored.view()
                specs = {name: tool.spec for name, tool in self.tools.items()}
                require_fitting_tools(state, specs)
                known = tuple(specs[name] for name in state.tools if name in specs)
                bounds = _overridden(state.limits, stored.start.limits, standing, asked)
                prices = {self.model.name: list(self.price)} if self.price else {}
                resumed = events.RunResumed(bounds, known, retry, approval, review, prices)
                run = await self._drive(stored, lease, stored.start, [resumed], bounds)
            return await self._catch_up(journal, run)

    async def _catch_up(self, journal: Journal, run: Run) -> Run:
        """Someone who decided just as the run stopped found it owned, and left it to this owner."""
        asked = {0, *(question.number for question in run.questions)}
        if run.is_over or not any(left.question in asked for left in journal.decisions(run.id)):
            return run
        try:
            return await self.resume(run.id)
        except LeaseError:
            return StoredRun.look_at(journal, run.id).view()

    async def _drive(
        self,
        stored: StoredRun,
        lease: Lease,
        start: events.RunStarted,
        opening: Sequence[events.Event],
        limits: Limits,
    ) -> Run:
        for name in limits.tool_concurrency.keys() - self.tools.keys() - BUILT_INS.keys():
            raise InputError(f"there is no tool `{name}` to limit.{suggest(name, self.tools)}")
        progress = Progress()
        reviews = (
            e.review for e in opening if isinstance(e, events.RunStarted | events.RunResumed)
        )
        is_reviewed = stored.state.review or any(reviews)
        adviser = RunAdviser(self.planner, self._brief(start, limits, progress), not is_reviewed)
        driver = LocalDriver(
            stored,
            lease,
            limits,
            tools=self.tools,
            model=self.model,
            price=self._price_under(limits, stored.history),
            adviser=adviser,
        )
        progress.snapshot = driver.snapshot
        return await driver.drive(opening, lambda: self.watch(progress))

    def _brief(self, start: events.RunStarted, limits: Limits, progress: Progress) -> Brief:
        def show(text: str) -> None:
            progress.plan_text = text
            self.watch(progress)

        checker = self.checker(start.inputs, limits.steps)
        goal = start.goal or _GOAL_OF_A_GIVEN_PLAN
        return Brief(goal, start.inputs, checker, self.model, start.to_repair, on_text=show)

    def _price_under(self, limits: Limits, history: Sequence[events.Event] = ()) -> Price | None:
        resumptions = (event for event in reversed(history) if isinstance(event, events.RunResumed))
        kept = (
            Price(*e.prices[self.model.name]) for e in resumptions if self.model.name in e.prices
        )
        return price_of(self.model, self.price or next(kept, None), limits)

    @cached_property
    def _memory(self) -> Journal:
        return Journal(IN_MEMORY)


def _overridden(
    current: Limits, first: Limits, standing: Limits | None, asked: Limits | None
) -> Limits:
    """An agent's own limits do not undo a raise, but those asked for now always hold."""
    changes = {
        name: value
        for name, value in (standing.changed_from(first) if standing else {}).items()
        if (now := getattr(current, name)) == getattr(first, name)
        or (isinstance(now, int | float) and value > now)
    }
    return replace(current, **changes | (asked.changed_from(Limits()) if asked else {}))
