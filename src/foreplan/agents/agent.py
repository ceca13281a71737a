"""The `Agent`, through which a program plans and runs."""

import asyncio
import os
from collections.abc import Callable, Coroutine, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from typing import Any, TypeVar

from foreplan.engine import Limits
from foreplan.engine.events import RunStarted
from foreplan.errors import InputError
from foreplan.models import Model, resolve_model
from foreplan.plan import Checked, Checker, Plan
from foreplan.planners import Brief, Planner, resolve_planner
from foreplan.runtime import Journal, LocalDriver, Progress, Run, Watcher
from foreplan.runtime.driver import PlanSource
from foreplan.tools import Tool, as_tools

Inputs = Mapping[str, Any] | None
Result = TypeVar("Result")


class Agent:
    """Plans with a model, and runs plans over a set of tools.

    Args:
        tools: `@tool`s, or plain functions, which count as writes.
        model: A name such as "ollama:qwen3:4b", or a `Model`. By default the embedded one.
        base_url: The address of the model's server.
        store: The SQLite file of the runs. By default .foreplan/runs.db.
        limits: Bounds on each run.
        planner: A name, or a `Planner`.
        watch: Called whenever more of a plan is written or a run moves on.
    """

    def __init__(
        self,
        tools: Iterable[Tool | Callable[..., Any]] = (),
        model: str | Model | None = None,
        *,
        base_url: str | None = None,
        store: str | os.PathLike[str] | None = None,
        limits: Limits | None = None,
        planner: str | Planner = "graph",
        watch: Watcher | None = None,
    ) -> None:
        self.tools = as_tools(tools)
        self.model = resolve_model(model, base_url) if isinstance(model, str | None) else model
        self.limits = limits or Limits()
        self._store = store
        self._planner = resolve_planner(planner) if isinstance(planner, str) else planner
        self._watch = watch or (lambda progress: None)

    async def run(self, goal: str, *, inputs: Inputs = None) -> Run:
        """Plan, check and execute. If no plan can be had, the run fails with the reason."""
        brief = self._brief(goal, inputs, self.limits.for_model())
        start = RunStarted(goal, brief.inputs, self.limits.for_model(), needs_plan=True)
        return await self._drive(start, brief)

    def run_sync(self, goal: str, *, inputs: Inputs = None) -> Run:
        return _block_on(self.run(goal, inputs=inputs))

    async def plan(self, goal: str, *, inputs: Inputs = None) -> Plan:
        """A checked plan for the goal. No tool runs."""
        brief = self._brief(goal, inputs, self.limits.for_model())
        brief = replace(brief, on_text=lambda text: self._watch(Progress(text)))
        return await self._planner.plan(brief)

    def check(self, plan: Plan | str, *, inputs: Inputs = None) -> Checked:
        """The faults of a plan or of its text, and notes on it. No tool runs."""
        checker = self._checker(_as_json(inputs), self.limits)
        return checker.check_text(plan) if isinstance(plan, str) else checker.check(plan)

    async def execute(
        self, plan: Plan | str, *, inputs: Inputs = None, repair: bool = False
    ) -> Run:
        """Run a plan. If it fails the check, raise `PlanError`, or with `repair` have it mended."""
        inputs = _as_json(inputs)
        checked = self.check(plan, inputs=inputs)
        if repair and checked.faults:
            brief = self._brief("Do what the plan that follows means to do.", inputs, self.limits)
            start = RunStarted(None, inputs, self.limits, needs_plan=True)
            return await self._drive(start, replace(brief, to_repair=str(plan)))
        start = RunStarted(None, inputs, self.limits, needs_plan=False)
        return await self._drive(start, checked.passed())

    def _checker(self, inputs: Mapping[str, Any], limits: Limits) -> Checker:
        return Checker((tool.spec for tool in self.tools.values()), inputs, limits.steps)

    def _brief(self, goal: str, inputs: Inputs, limits: Limits) -> Brief:
        if not goal.strip():
            raise InputError("the goal is empty. Say what is to be done.")
        inputs = _as_json(inputs)
        return Brief(goal, inputs, self._checker(inputs, limits), self.model)

    async def _drive(self, start: RunStarted, work: Plan | Brief) -> Run:
        with closing(Journal(self._store)) as journal:
            driver = LocalDriver(journal, self.tools, self.model)
            progress = Progress(snapshot=driver.snapshot)
            plan = work if isinstance(work, Plan) else self._plan_source(work, progress)
            return await driver.drive(start, plan, lambda: self._watch(progress))

    def _plan_source(self, brief: Brief, progress: Progress) -> PlanSource:
        def show(text: str) -> None:
            progress.plan_text = text
            self._watch(progress)

        return lambda model, offer: self._planner.plan(
            replace(brief, model=model, on_text=show, on_draft=offer)
        )


def _as_json(inputs: Inputs) -> dict[str, Any]:
    if not inputs:
        return {}
    from foreplan.tools.results import to_json

    return {str(name): to_json(value) for name, value in inputs.items()}


def _block_on(work: Coroutine[Any, Any, Result]) -> Result:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:  # as in a notebook, whose loop is already running
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(asyncio.run, work).result()
    return asyncio.run(work)
