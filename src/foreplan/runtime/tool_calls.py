"""Makes one attempt at a tool call in this process, and turns its outcome into an event.

`call_tool` waits until the call may start, `capture_outcome` applies the time-out and catches
exceptions, and `_invoke` enters the tool. `validate_call` finds the arguments that the tool would
get, without entering it.
"""

import asyncio
import hashlib
import json
import logging
import threading
from collections.abc import Awaitable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from foreplan._util.concurrency import ThreadStillRunning
from foreplan.engine import Cause
from foreplan.engine.events import (
    CallValidated,
    ChargeRequested,
    Event,
    LimitReached,
    StepCompleted,
    StepFailed,
    StepRequeued,
)
from foreplan.engine.tasks import Task
from foreplan.errors import LeaseError, LimitError, StoreError, UnexpectedError
from foreplan.plan import Effect, ToolSpec
from foreplan.plan.schemas.types import as_schema, fields, inline_refs, options
from foreplan.plan.schemas.validation import coerce
from foreplan.plan.spec import EXPECT, THINK, Schema
from foreplan.plan.values.conversion import to_value
from foreplan.plan.values.display import to_jsonable
from foreplan.plan.values.secrets import MASK
from foreplan.plan.values.serialization import is_plain_json
from foreplan.runtime import overdue, tool_errors, tracing
from foreplan.runtime.builtins import CONVERSATION, INSTRUCTIONS, expect, think
from foreplan.runtime.evaluation import invalid_value_cause
from foreplan.runtime.notebooks import StoredNotebook
from foreplan.runtime.run_context import context_for_tool
from foreplan.runtime.usage import Emit, TrackedModel
from foreplan.tools import ArgumentError, StepContext, Tool
from foreplan.tools.context import CURRENT_STEP
from foreplan.tools.protocol import CURRENT_VAULT, prepare_arguments, validation_error
from foreplan.tools.redaction import contains_secret

MODEL_STEPS = {THINK.name: think, EXPECT.name: expect}
"""The built-in steps that the model answers in place of a tool."""

MAY_START_CALLS: ContextVar[asyncio.Event | None] = ContextVar("may start calls", default=None)
"""While this event is clear, a local run enters no further tool."""

logger = logging.getLogger("foreplan")


@dataclass(slots=True)
class Attempt:
    """One attempt at a call. Temporal stores its fields."""

    args: dict[str, Any]
    spec: ToolSpec
    step: str
    number: int
    """Counts from 1. For `validate_call`, it is the number of the question to be asked."""
    seconds: float | None
    """The time-out."""
    approved: dict[str, Any] = field(default_factory=dict)
    """The validated arguments that a person was shown, if the call needed approval."""
    context: dict[str, Any] = field(default_factory=dict)
    """See `RunStarted.context`."""
    instructions: str = ""
    """The run's instructions, if the call is a `think`."""
    conversation: str = ""
    """Likewise the earlier runs of its thread."""

    def failed(self, error: str, cause: Cause, retry_after: float | None = None) -> StepFailed:
        """Return the event for a failure of this attempt."""
        return StepFailed(self.step, self.number, error, cause, retry_after)


def idempotency_key(run_id: str, task: Task) -> str:
    """Return the key that identifies a call across attempts, restarts and revisions."""
    step, args = (task.key.step, task.key.args) if task.key else (task.id, task.args or {})
    # Stored runs depend on this exact text.
    data = args if is_plain_json(args) else to_jsonable(args, nan=True)
    text = f"{run_id} {step} {task.tool} {json.dumps(data)}"
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def share_context(call: Attempt, run_id: str) -> None:
    """Give the run's context to the code that runs before a tool is entered.

    That is an `approve` predicate, or a read that is repeated to get a secret again.
    """
    CURRENT_STEP.set(StepContext(run_id, call.step, 0, "", context=context_for_tool(call.context)))


async def call_tool(attempt: Attempt, tools: Mapping[str, Tool], model: TrackedModel) -> Event:
    """Make one attempt at a call, once no overdue call holds its resources.

    Args:
        attempt: The call.
        tools: The agent's tools.
        model: The run's model, which carries the call's context.

    Returns:
        `StepCompleted` or `StepFailed`, or `LimitReached` if the run must wait.
    """
    spec, context = attempt.spec, model.context
    if may_start := MAY_START_CALLS.get():
        try:
            await may_start.wait()
        except asyncio.CancelledError:
            model.emit(StepRequeued(attempt.step, attempt.number))
            raise
        MAY_START_CALLS.set(None)  # a run that the tool starts is part of a call in flight
    if reason := await overdue.wait_until_free(context.run_id, context.key, spec):
        return LimitReached(reason, attempt.step, attempt.number)
    work = capture_outcome(attempt, _invoke(attempt, tools, model))
    return await tracing.tracer.call(spec, attempt.args, attempt.step, attempt.number, work)


async def _invoke(attempt: Attempt, tools: Mapping[str, Tool], model: TrackedModel) -> Event:
    context, name = model.context, attempt.spec.name
    emit = partial(_emit_on_loop, asyncio.get_running_loop(), threading.get_ident(), model.emit)
    CURRENT_STEP.set(
        StepContext(
            run_id=context.run_id,
            step=attempt.step,
            attempt=attempt.number,
            idempotency_key=context.key,
            model=model,
            notebook=StoredNotebook(context.notes, context.step, context.key, emit),
            count_step=partial(_count_step, model),
            context=context_for_tool(attempt.context),
        )
    )
    try:
        if name in MODEL_STEPS:
            told = {INSTRUCTIONS: attempt.instructions, CONVERSATION: attempt.conversation}
            result = await MODEL_STEPS[name](model, attempt.args | told)
        else:
            tool = tools[name]
            result = await tool.invoke(prepare_arguments(tool, attempt.args, attempt.approved))
    except ArgumentError as error:
        is_read = attempt.spec.effect is Effect.READ
        if is_read or validation_error(tools[name], attempt.args, attempt.approved) == str(error):
            raise
        return _step_failed(attempt, error)  # it came from inside the tool, which may have acted
    except ThreadStillRunning as thread:
        overdue.hold(context.run_id, attempt.step, context.key, attempt.spec, thread.outcome)
        model.warn(f"The thread of step `{attempt.step}` cannot be stopped, and still runs.")
        raise asyncio.CancelledError from None  # asyncio.timeout recognizes no subclass of it
    value = to_value(result)
    if vault := CURRENT_VAULT.get():
        value = vault.conceal_result(value, attempt.step, attempt.spec, attempt.args)
    return StepCompleted(attempt.step, attempt.number, value)


def _emit_on_loop(loop: asyncio.AbstractEventLoop, thread: int, emit: Emit, event: Event) -> None:
    """Emit an event on the loop's thread. A sync tool runs on another."""
    if threading.get_ident() == thread:
        emit(event)
    elif not loop.is_closed():  # a thread that timed out can outlive its run
        loop.call_soon_threadsafe(emit, event)


async def _count_step(model: TrackedModel, key: str) -> None:
    await model.usage.charge(ChargeRequested("steps", f"{model.context.key} {key}"))


async def capture_outcome(attempt: Attempt, work: Awaitable[Event]) -> Event:
    """Await `work` within the attempt's time-out, and turn any exception into an event.

    Only Ctrl-C, a cancellation of the current task, and a child run's store or lease error are
    raised. A tool that calls `sys.exit`, or whose native code panics, has merely failed.
    """
    timeout = None if attempt.seconds is None else asyncio.timeout(attempt.seconds)
    try:
        if timeout is None:  # the usual case, which needs no timer
            return await work
        async with timeout:
            return await work
    except GeneratorExit:  # this coroutine is being closed
        raise
    except BaseException as error:
        if tool_errors.is_or_groups(error, KeyboardInterrupt):
            raise
        if isinstance(error, asyncio.CancelledError) and _is_being_cancelled():
            raise
        if attempt.spec.is_delegate and isinstance(error, StoreError | LeaseError):
            raise
        logger.debug("Step %s raised.", attempt.step, exc_info=True)
        if timeout is None or not timeout.expired():
            return _event_for(attempt, error)
    return attempt.failed(f"timed out after {attempt.seconds} s", Cause.TIMEOUT)


def _event_for(attempt: Attempt, error: BaseException) -> Event:
    match error:
        case LimitError() if attempt.spec.effect is Effect.READ:  # a write may be halfway through
            return LimitReached(str(error), attempt.step, attempt.number)
        case ArgumentError():
            return _step_failed(attempt, error, invalid_value_cause(attempt.args.values()))
        case UnexpectedError() if attempt.spec.effect is Effect.READ:
            return _step_failed(attempt, error, Cause.UNEXPECTED)
        case _ if _is_being_cancelled():  # the tool was interrupted, whatever it then raised
            return _step_failed(attempt, error, Cause.TIMEOUT)
        case _:
            return _step_failed(attempt, error)


def _step_failed(attempt: Attempt, error: BaseException, cause: Cause | None = None) -> StepFailed:
    cause = cause or tool_errors.cause_of(error, attempt.spec, attempt.args.values())
    failed = attempt.failed(tool_errors.describe(error), cause, tool_errors.retry_after(error))
    return replace(failed, raised=tool_errors.serialize_exception(error))


def _is_being_cancelled() -> bool:
    """Tell a cancellation of this task from one that a tool let out of a task of its own."""
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0


def validate_call(tool: Tool | None, call: Attempt) -> CallValidated:
    """Validate a call for an approver, and ask its tool's `approve` predicate, if there is one."""
    validated, predicate = _validate_arguments(tool, call), getattr(tool, "needs_approval", None)
    if validated.error or not (tool and predicate and call.spec.has_predicate):
        return validated
    try:
        is_needed = predicate(prepare_arguments(tool, call.args, validated.args))
        return replace(validated, is_exempt=not is_needed)
    except Exception as error:
        logger.debug("The `approve` predicate of step %s raised.", call.step, exc_info=True)
        return replace(validated, predicate_error=type(error).__name__)


def _validate_arguments(tool: Tool | None, call: Attempt) -> CallValidated:
    """Return the arguments that a tool would get, or why it would refuse them.

    A tool whose `validate` returns `None` gets its arguments unchanged, and applies the defaults
    of its schema itself. They are added here, so that the approver sees them. A sub-agent has no
    `tool`, and is treated likewise.
    """
    args: dict[str, Any] = coerce(call.args, call.spec.parameters)
    try:
        if tool is not None:
            args = prepare_arguments(tool, call.args)
            validated = getattr(tool, "validate", lambda args: None)(args)
            if isinstance(validated, dict) and getattr(tool, "takes_values", False):
                return CallValidated(call.step, call.number, validated)
    except ArgumentError as error:
        cause = invalid_value_cause(call.args.values())
        return CallValidated(call.step, call.number, {}, str(error), cause)
    except (Exception, SystemExit) as error:
        problem = f"the validation of its arguments raised {type(error).__name__}: {error}"
        return CallValidated(call.step, call.number, {}, problem)
    shown = _with_defaults(args, inline_refs(call.spec.parameters))
    return CallValidated(call.step, call.number, shown)


def _with_defaults(value: Any, schema: Schema) -> Any:
    """Add a schema's defaults at every depth, except in a union that has several such shapes."""
    if isinstance(value, dict):
        shapes = [option for option in options(schema) if "properties" in option]
        if len(shapes) == 1 or "properties" in schema:
            declared = fields(schema if "properties" in schema else shapes[0])
            filled = {k: _with_defaults(part, declared.get(k, {})) for k, part in value.items()}
            for name, part in declared.items():
                if "default" in part and name not in filled:
                    is_secret = contains_secret(name, part["default"])
                    filled[name] = MASK if is_secret else part["default"]
            return filled
    elif isinstance(value, list):
        shapes = [option for option in options(schema) if "items" in option]
        if len(shapes) == 1 and "prefixItems" not in shapes[0]:
            return [_with_defaults(item, as_schema(shapes[0]["items"])) for item in value]
    return value
