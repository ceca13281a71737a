"""Answers `Evaluate`: works out a step's expressions over the results so far."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from foreplan.engine import RunState, StepStatus
from foreplan.engine.events import (
    Cause,
    Event,
    LoopOpened,
    StepBypassed,
    StepCompleted,
    StepFailed,
    StepResolved,
)
from foreplan.engine.state import Round, Task
from foreplan.plan import CallStep, LoopStep, ReturnStep, ValueStep
from foreplan.plan.expressions import ExpressionError, evaluate
from foreplan.plan.expressions.values import bounded, kind_of, member
from foreplan.plan.spec import THINK, script_name
from foreplan.runtime.thinking import think_arguments

MAX_LOOP_STEPS = 100_000


@dataclass(frozen=True, slots=True)
class _Scope:
    state: RunState
    round: Round | None

    def value(self, name: str) -> Any:
        for round_ in self._rounds():
            step = round_.loop.node.step
            if isinstance(step, LoopStep) and step.variable == name:
                return round_.loop.items[round_.index]
        task = self._task(name)
        if task and task.status is StepStatus.COMPLETED:
            return task.result
        inputs = {script_name(key): value for key, value in self.state.inputs.items()}
        inputs |= self.state.inputs
        if task is None or name in inputs:  # an input that only another branch assigns
            return member(inputs, name)
        why = "failed" if task.status is StepStatus.FAILED else "did not run"
        raise ExpressionError(f"`{name}` has no value, as its step {why}")

    def failure(self, name: str) -> str | None:
        task = self._task(name)
        return task.error if task else None

    def _task(self, name: str) -> Task | None:
        own = (round_.ids[name] for round_ in self._rounds() if name in round_.ids)
        return self.state.tasks.get(next(own, name))

    def _rounds(self) -> Iterator[Round]:
        round_ = self.round
        while round_:
            yield round_
            round_ = round_.loop.round


def evaluate_step(state: RunState, task: Task, context_tokens: int) -> Event:
    """`context_tokens` sets how much of each result goes into the prompt of a `think`."""
    step, scope = task.node.step, _Scope(state, task.round)
    try:
        if isinstance(step, LoopStep) and task.status is StepStatus.RUNNING:
            return StepCompleted(task.id, task.attempt, _collect(state, task, step))
        if step.when and not evaluate(step.when, scope):
            return StepBypassed(task.id)
        match step:
            case ValueStep() | ReturnStep():
                return StepCompleted(task.id, task.attempt, evaluate(step.value, scope))
            case LoopStep():
                return LoopOpened(task.id, _items(state, step, scope))
            case CallStep(tool=THINK.name):
                return StepResolved(task.id, think_arguments(step.args, scope, context_tokens))
            case CallStep():
                args = {name: evaluate(value, scope) for name, value in step.args.items()}
                return StepResolved(task.id, args)
    except ExpressionError as error:
        return StepFailed(task.id, task.attempt, str(error), Cause.INVALID)


def _items(state: RunState, loop: LoopStep, scope: _Scope) -> list[Any]:
    items = evaluate(loop.items, scope)
    if not isinstance(items, list | dict):  # a call for each letter of a text is never meant
        raise ExpressionError(f"`{loop.items}` is of type {kind_of(items)}, and not a list")
    if len(state.tasks) + len(items) * len(loop.steps) > MAX_LOOP_STEPS:
        raise ExpressionError(
            f"a loop over {len(items):,} items would take the run past {MAX_LOOP_STEPS:,} steps. "
            "Give the tool a batch of items at a time."
        )
    return list(items)


def _collect(state: RunState, task: Task, loop: LoopStep) -> Any:
    scopes = (_Scope(state, round_) for round_ in task.rounds)
    kept = (scope for scope in scopes if not loop.keep or evaluate(loop.keep, scope))
    return bounded([evaluate(loop.collect, scope) for scope in kept])
