"""Evaluates a step's expressions over the results so far, for `Evaluate` and `Precheck`.

The engine never interprets values, so it asks for this. Evaluation calls no tool or model, and the
driver runs it synchronously. It produces a call's arguments, a loop's items, a value step's result,
or a block's next event.
"""

import ast
import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING, Any, Self

from foreplan.engine import Cause, RunState, StepStatus
from foreplan.engine.events import (
    Event,
    LoopOpened,
    PrecheckPassed,
    ResolvedWithMissingValues,
    StepBypassed,
    StepCompleted,
    StepFailed,
    StepResolved,
    Warned,
)
from foreplan.engine.snapshots import describe_edits
from foreplan.engine.tasks import Iteration, Task
from foreplan.plan.expressions import EvaluationError, Expr, ExpressionError, Scope, evaluate
from foreplan.plan.formats.templates import blank_missing, is_path
from foreplan.plan.interpreter import (
    BoundExceeded,
    OutOfTime,
    SharedValues,
    export_value,
    import_value,
)
from foreplan.plan.schemas.validation import mismatches
from foreplan.plan.spec import ASK_USER, CLOCK, SUBGOAL, THINK, script_name
from foreplan.plan.steps import BlockStep, CallStep, LoopStep, ReturnStep, ValueStep
from foreplan.plan.values.types import json_type
from foreplan.runtime.builtins import prompt_pieces, think_arguments
from foreplan.runtime.subgoals import given_results
from foreplan.tools import Tool
from foreplan.tools.protocol import validation_error

if TYPE_CHECKING:
    from foreplan.runtime.blocks.code import Call
    from foreplan.runtime.blocks.run import BlockRun

MAX_TASKS = 100_000
"""The number of tasks beyond which loops and blocks may not grow a run."""


@dataclass(slots=True)
class _Scope(Scope):
    """Resolves names to loop items, step results and run inputs, in that order."""

    state: RunState
    iteration: Iteration | None
    time_left: Callable[[], float]
    shared: SharedValues

    def value(self, name: str) -> Any:
        iteration = self.iteration
        while iteration:
            step = iteration.loop.node.step
            if isinstance(step, LoopStep) and step.variable == name:
                return iteration.item
            iteration = iteration.loop.iteration
        task = self.state.named(name, self.iteration)
        if task and (task.status is StepStatus.COMPLETED or task.is_waived):
            return task.result
        if name in self.state.inputs:  # an undo has an input for each write, so do not copy them
            return self.state.inputs[name]
        inputs = _run_inputs(self.state)
        if task is None or name in inputs:  # an input that only another branch assigns
            return inputs[name]
        why = "failed" if task.status is StepStatus.FAILED else "did not run"
        raise ExpressionError(f"`{name}` has no value, as its step {why}")

    def failure(self, step: str) -> str | None:
        task = self.state.named(step, self.iteration)
        return task.error if task else None

    def seconds_left(self) -> float:
        return self.time_left()


@dataclass(frozen=True)
class Evaluator:
    """Evaluates the steps of one run. It holds the run's suspended blocks, so it must be closed.

    Attributes:
        tools: The tools, which validate a call's arguments before a person is asked about it.
        context_tokens: The model's context size, to which the prompt of a `think` is fitted.
        post: Receives warnings.
        now: Returns the time that a plan sees, in seconds since the epoch.
        seconds_left: Returns the time until the run's time limit.
    """

    tools: Mapping[str, Tool]
    context_tokens: int
    post: Callable[[Event], None] = lambda event: None
    now: Callable[[], float] = time.time
    seconds_left: Callable[[], float] = lambda: math.inf
    _blocks: dict[Task, "BlockRun"] = field(default_factory=dict)
    _shared: SharedValues = field(default_factory=SharedValues)

    def evaluate(self, state: RunState, task: Task) -> Event:
        """Evaluate a step, and return its next event. An error in the plan becomes `StepFailed`.

        Raises:
            OutOfTime: The run's time limit was reached.
        """
        if task.tool == CLOCK.name:
            moment = datetime.fromtimestamp(self.now(), UTC).astimezone()
            return StepCompleted(task.id, task.attempt, moment)
        if task.issued:
            return StepResolved(task.id, task.issued.args)
        event = self._evaluate_step(state, task)
        # Nobody should be asked to approve a call that cannot be made.
        if task.tool and state.needs_approval(task.tool):
            return self._validated(task, event)
        return event

    def precheck(self, state: RunState, task: Task) -> Event:
        """Evaluate a step early. Return `StepFailed` if it cannot run, else `PrecheckPassed`."""
        event = self._evaluate_step(state, task)
        if isinstance(event, StepResolved):
            event = self.check_arguments(state, task, event.args) or event
        return event if isinstance(event, StepFailed) else PrecheckPassed(task.id)

    def check_arguments(
        self, state: RunState, task: Task, args: dict[str, Any]
    ) -> StepFailed | None:
        """Return the failure of a call that is yet to be made, if its tool would refuse it."""
        # Run the tool's own validation only after a schema mismatch. It may look at the world,
        # which earlier steps have yet to change.
        if not mismatches(args, state.tools[str(task.tool)].parameters):
            return None
        event = self._validated(task, StepResolved(task.id, args))
        return event if isinstance(event, StepFailed) else None

    def known_arguments(self, state: RunState, task: Task) -> dict[str, Any] | None:
        """Return the arguments of a call that is not yet due, if the results so far give them."""
        step, scope = task.node.step, self._scope(state, task.iteration)
        with suppress(ExpressionError, BoundExceeded, OutOfTime):
            if isinstance(step, CallStep):
                return {name: evaluate(value, scope) for name, value in step.args.items()}
        return None

    def is_reached(self, state: RunState, task: Task) -> bool:
        """Return whether a step has no condition, or one that can be evaluated and holds."""
        condition = task.node.step.when
        with suppress(ExpressionError):
            scope = self._scope(state, task.iteration)
            return not condition or _is_true(condition, scope)
        return False

    def start_block(self, state: RunState, task: Task) -> "BlockRun":
        """Return a new interpreter for a block. The caller must close it."""
        from foreplan.runtime.blocks.run import BlockRun

        step = task.node.step
        assert isinstance(step, BlockStep)
        mentioned = {node.id for node in step.code.nodes() if isinstance(node, ast.Name)}
        variables = {k: v for k, v in _run_inputs(state).items() if k in mentioned}
        scope = self._scope(state, None)
        for name, value in step.inputs.items():
            try:
                # A whole result is passed as it is, since it may be too large for an expression.
                tree = value.tree
                variables[name] = (
                    scope.value(tree.id) if isinstance(tree, ast.Name) else evaluate(value, scope)
                )
            except (ExpressionError, KeyError):  # as in Python, it is unbound on this path
                continue
        prepare = partial(self._prepare_block_call, state)
        return BlockRun(state, task, variables, prepare, self.seconds_left, MAX_TASKS)

    def close(self) -> None:
        """Stop the interpreters of all suspended blocks."""
        while self._blocks:
            self._blocks.popitem()[1].close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _scope(self, state: RunState, iteration: Iteration | None) -> _Scope:
        return _Scope(state, iteration, self.seconds_left, self._shared)

    def _block_event(self, state: RunState, task: Task) -> Event:
        if task not in self._blocks:
            self._blocks[task] = self.start_block(state, task)
        event = self._blocks[task].next_event()
        if isinstance(event, StepCompleted | StepFailed):
            self._blocks.pop(task).close()
        return event

    def _prepare_block_call(
        self, state: RunState, call: "Call"
    ) -> tuple[dict[str, Any], str | None]:
        """Return the arguments for a call that a block makes, and any validation error."""
        name, args = call.spec.name, dict(call.args)
        if name == THINK.name:
            return self._think_arguments(state, [args["prompt"]], args), None
        if name == SUBGOAL and "given" in args:
            args["given"] = {"given": {"of": "given", "result": args["given"]}}
        if name == ASK_USER.name:
            args.setdefault("returns", "str")
        needs_approval = state.needs_approval(name)
        return args, validation_error(self.tools.get(name), args) if needs_approval else None

    def _evaluate_step(self, state: RunState, task: Task) -> Event:
        step, scope = task.node.step, self._scope(state, task.iteration)
        try:
            if isinstance(step, LoopStep) and task.status is StepStatus.RUNNING:
                return StepCompleted(task.id, task.attempt, _collect(task, step, scope))
            if step.when and task.status is StepStatus.PENDING and not _is_true(step.when, scope):
                return StepBypassed(task.id)
            if task.node.guards and _is_unreached(state, task):
                return StepBypassed(task.id)
            match step:
                case CallStep():
                    return self._resolve_call(task, step, scope)
                case ValueStep() | ReturnStep():
                    return StepCompleted(task.id, task.attempt, evaluate(step.value, scope))
                case LoopStep():
                    return LoopOpened(task.id, _loop_items(state, step, scope))
                case BlockStep():
                    return self._block_event(state, task)
        except BoundExceeded as error:
            return StepFailed(task.id, task.attempt, str(error), Cause.REFUSED)
        except ExpressionError as error:
            is_catchable = not isinstance(error, EvaluationError) or error.is_catchable
            cause = invalid_value_cause(_operands(error, scope)) if is_catchable else Cause.REFUSED
            return StepFailed(task.id, task.attempt, str(error), cause)

    def _resolve_call(self, task: Task, step: CallStep, scope: _Scope) -> Event:
        turns = scope.state.settings.turns
        missing: list[str] = []
        args = self._arguments(step, scope, missing)
        if missing and task.node.commits and turns and not turns.lenient_writes:
            return ResolvedWithMissingValues(task.id, args, list(dict.fromkeys(missing)))
        for reference in missing:
            self.post(
                Warned(f"{reference} in step `{step.id}` cannot be resolved, so it is empty.")
            )
        return StepResolved(task.id, args)

    def _arguments(self, step: CallStep, scope: _Scope, missing: list[str]) -> dict[str, Any]:
        """Evaluate a call's arguments. In lenient mode, add unresolved references to `missing`."""
        if step.tool == THINK.name:
            pieces = prompt_pieces(step.args["prompt"], scope)
            args = {k: evaluate(value, scope) for k, value in step.args.items() if k != "prompt"}
            return self._think_arguments(scope.state, pieces, args)
        expressions = dict(step.args)
        if (turns := scope.state.settings.turns) and turns.lenient:
            for name, expression in step.args.items():
                expressions[name], references = blank_missing(expression, scope)
                missing += references
        args = {name: evaluate(expressions[name], scope) for name in expressions}
        if step.tool == SUBGOAL and "given" in args:
            args["given"] = given_results(
                scope.state, scope.iteration, step.args["given"], args["given"]
            )
        return {"returns": "str"} | args if step.tool == ASK_USER.name else args

    def _think_arguments(
        self, state: RunState, pieces: list[Any], args: dict[str, Any]
    ) -> dict[str, Any]:
        edits = describe_edits(state)
        background = state.instructions + (state.thread.conversation if state.thread else "")
        return think_arguments(pieces, args, self.context_tokens, edits, background)

    def _validated(self, task: Task, event: Event) -> Event:
        if isinstance(event, StepResolved):
            problem = validation_error(self.tools.get(str(task.tool)), event.args)
            if problem:
                cause = invalid_value_cause(event.args.values())
                return StepFailed(task.id, task.attempt, problem, cause)
        return event


def _is_unreached(state: RunState, task: Task) -> bool:
    """Return whether an earlier step in the same `try` failed, so Python would skip this one."""
    has_failed = any(state.tasks[guard].error is not None for guard in task.node.guards)
    return has_failed and task.status is StepStatus.PENDING


def invalid_value_cause(values: Iterable[Any]) -> Cause:
    """Classify a failure on these values: `EMPTY` if one is `None` or empty, else `INVALID`."""
    sized = (
        value for value in values if value is None or isinstance(value, str | list | tuple | dict)
    )
    is_empty = not all(sized)
    return Cause.EMPTY if is_empty else Cause.INVALID


def _operands(error: ExpressionError, scope: _Scope) -> Iterator[Any]:
    """Yield the values of the names and paths in a failed expression, where they have one."""
    for node in ast.walk(error.expression.tree) if isinstance(error, EvaluationError) else ():
        if is_path(node):
            with suppress(ExpressionError):
                yield evaluate(Expr(node), scope)


def _loop_items(state: RunState, loop: LoopStep, scope: _Scope) -> list[Any]:
    items = evaluate(loop.items, scope)
    if not isinstance(items, list | tuple | set | frozenset | dict):
        # A call for each letter of a string is surely a mistake. Python would not raise for it,
        # so no `except` may catch this.
        message = f"`{loop.items}` is of type {json_type(items)}, and not a list"
        raise EvaluationError(message, loop.items, is_catchable=not isinstance(items, Iterable))
    # An iteration without steps adds no task, so count how often the whole loop is run instead.
    per_item = len(loop.steps) or _enclosing_iterations(scope.iteration)
    if len(state.tasks) + len(items) * per_item > MAX_TASKS:
        raise BoundExceeded(
            f"a loop over {len(items):,} items would take the run past {MAX_TASKS:,} steps. "
            "Give the tool a batch of items at a time."
        )
    if isinstance(items, set | frozenset):
        return list(map(export_value, import_value(items)))  # in a deterministic order
    return items if type(items) is list else list(items)


def _enclosing_iterations(iteration: Iteration | None) -> int:
    if iteration is None:
        return 1
    return len(iteration.loop.iterations) * _enclosing_iterations(iteration.loop.iteration)


def _collect(task: Task, loop: LoopStep, scope: _Scope) -> Any:
    """Return a finished loop's result, with one value for each iteration that it keeps."""
    scopes = [replace(scope, iteration=iteration) for iteration in task.iterations]
    kept = (inner for inner in scopes if not loop.keep or _unless_skipped(loop.keep.truth, inner))
    return export_value([_unless_skipped(loop.collect, inner) for inner in kept], scope.shared)


def _unless_skipped(expression: Expr, scope: _Scope) -> Any:
    """Evaluate an expression. It is `None` if it needs the result of a call that was skipped."""
    try:
        return evaluate(expression, scope)
    except EvaluationError:
        used = (scope.state.named(name, scope.iteration) for name in expression.names)
        if any(task and task.is_waived for task in used):
            return None
        raise


def _is_true(condition: Expr, scope: _Scope) -> bool:
    return bool(evaluate(condition.truth, scope))


def _run_inputs(state: RunState) -> dict[str, Any]:
    """Return the inputs under their own names, and under the names that a script uses for them."""
    return {script_name(key): value for key, value in state.inputs.items()} | state.inputs
