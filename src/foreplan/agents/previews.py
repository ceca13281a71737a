"""`Agent.plan` and `Agent.dry_run`: what an agent would do, with nothing stored and no write."""

import asyncio
from dataclasses import replace
from pathlib import Path

from foreplan.agents.executor import LocalExecutor
from foreplan.agents.requests import RequestValidator, RunRequest
from foreplan.agents.runner import LocalRunner
from foreplan.engine import Approval, Limits, RunStatus, replay
from foreplan.engine.events import RunStarted, ThreadLoaded
from foreplan.engine.snapshots import build_turn_context
from foreplan.errors import Diagnostic, LimitError, PlanError
from foreplan.plan import Plan
from foreplan.plan.estimate import estimate
from foreplan.plan.spec import with_built_ins
from foreplan.runtime import Progress, Watcher
from foreplan.runtime.dry_run import DryRun, build_dry_run
from foreplan.runtime.evaluation import Evaluator
from foreplan.runtime.executor import Host
from foreplan.runtime.planning import RunPlanner
from foreplan.runtime.secrets import Vault
from foreplan.runtime.threads import Thread, describe_thread
from foreplan.runtime.usage import TrackedModel, standalone_model
from foreplan.store.journal import new_run_id
from foreplan.store.sqlite import IN_MEMORY


async def plan_for(
    validator: RequestValidator, request: RunRequest, thread: Thread, watch: Watcher
) -> Plan:
    """Have the planner write a plan for the request's goal, without starting a run.

    Raises:
        PlanError: No plan passed the checker, or the agent replied without one.
        LimitError: A limit was reached first.
    """
    request = request.with_secrets(validator.secret_inputs(request))
    start, executor = validator.start_for_goal(request), validator.executor
    vault = Vault(new_run_id(), executor.credentials)
    vault.conceal(start.inputs)
    goal, instructions = start.goal and vault.redact(start.goal), vault.redact(start.instructions)
    start = replace(start, goal=goal, instructions=instructions)
    vault.release(RunStatus.CANCELLED)  # no run will need these secrets
    model = await _model(executor, start.limits)
    loaded, *warnings = describe_thread(thread, start, executor.specs, model.context_tokens)
    assert isinstance(loaded, ThreadLoaded)
    for warning in warnings:
        model.emit(warning)
    planner = executor.run_planner(start, model, lambda text: watch(Progress(text)), loaded)
    try:
        async with asyncio.timeout(start.limits.seconds) as deadline:
            plan = await (_first_turn(planner, start) if start.turns else planner.write_plan({}))
    except TimeoutError:
        if not deadline.expired():
            raise
        raise LimitError(f"the limit of {start.limits.seconds:g} seconds is reached") from None
    return replace(plan, by_weak_model=model.is_weak_author, thread=request.thread)


async def dry_run(
    validator: RequestValidator, request: RunRequest, plan: Plan, watch: Watcher, *, reads: bool
) -> DryRun:
    """Report the calls that a plan would make. With `reads`, its reads are really made.

    The plan runs in a private in-memory store, where each write waits for an approval that nobody
    can give.
    """
    request = request.with_secrets(validator.secret_inputs(replace(request, plan=plan)))
    executor, limits = validator.executor, request.options.limits
    inputs = executor.agent.definition.defaults | request.inputs
    needed = estimate(plan.steps, with_built_ins(executor.specs.values()), inputs)
    overrun = (await _model(executor, limits)).overrun(needed)
    start = RunStarted(
        None,
        inputs,
        limits if reads else Limits(steps=0),
        needs_plan=False,
        recovery=replace(request.options.recovery, remedies=()),
        approval=Approval.WRITES,
        context=request.context,
        instructions=request.options.instructions,
    )
    runner = LocalRunner(validator, Path(IN_MEMORY), watch)
    run = await runner.start_with([start, validator.accept(plan)], _DryRunHost())
    Vault(run.id).release(RunStatus.CANCELLED)
    evaluator = Evaluator(executor.agent.tools, executor.context_tokens({}))
    return build_dry_run(plan, run, evaluator, overrun)


class _DryRunHost(Host):
    """Stops a dry run at any sleep, so that it neither waits nor polls without a pause."""

    @property
    def long_sleep(self) -> float:
        return 0


async def _first_turn(planner: RunPlanner, start: RunStarted) -> Plan:
    exchange, move = await planner.take_turn(build_turn_context(replay([start])))
    if not isinstance(move, Plan):
        problem = f"the agent made no plan, and replied: {exchange.reply[:500]}"
        raise PlanError([Diagnostic(problem)])
    return move


async def _model(executor: LocalExecutor, limits: Limits) -> TrackedModel:
    return standalone_model(executor.model, await executor.pricing({}, limits, {}), limits)
