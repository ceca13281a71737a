"""Enters a tool, or asks the model a step's question, and says how it went."""

import asyncio
import logging
from collections.abc import Awaitable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from foreplan.engine import Cause
from foreplan.engine.events import (
    ChargeRequested,
    Event,
    LimitReached,
    StepCompleted,
    StepFailed,
    Warned,
)
from foreplan.errors import LeaseError, LimitError, StoreError, UnexpectedError
from foreplan.plan import Effect, ToolSpec
from foreplan.plan.spec import EXPECT, THINK
from foreplan.plan.values import to_value
from foreplan.runtime import faults
from foreplan.runtime.evaluation import cause_of_misfit
from foreplan.runtime.expectations import expect
from foreplan.runtime.metered import MeteredModel
from foreplan.runtime.notes import StoredNotebook
from foreplan.runtime.thinking import think
from foreplan.threads import StillRunning
from foreplan.tools import ArgumentError, StepContext, Tool
from foreplan.tools.context import CURRENT_STEP
from foreplan.tools.protocol import arguments_for

MODEL_STEPS = {THINK.name: think, EXPECT.name: expect}

logger = logging.getLogger("foreplan")


@dataclass(slots=True)
class Attempt:
    args: dict[str, Any]
    spec: ToolSpec
    step: str
    number: int
    seconds: float | None

    def failed(self, error: str, cause: Cause, retry_after: float | None = None) -> StepFailed:
        return StepFailed(self.step, self.number, error, cause, retry_after)


async def invoke(attempt: Attempt, tools: Mapping[str, Tool], model: MeteredModel) -> Event:
    account, ledger, name = model.account, model.ledger, attempt.spec.name

    async def count_step(inner: str) -> None:
        await ledger.charge(ChargeRequested("steps", f"{account.key} {inner}"))

    place = account.run_id, attempt.step, attempt.number, account.key
    CURRENT_STEP.set(StepContext(*place, model, StoredNotebook(account, ledger), count_step))
    try:
        if name in MODEL_STEPS:
            result = await MODEL_STEPS[name](model, attempt.args)
        else:
            result = await tools[name].invoke(arguments_for(tools[name], attempt.args))
    except StillRunning:
        ledger.post(
            Warned(f"The thread of step `{attempt.step}` cannot be stopped, and still runs.")
        )
        raise asyncio.CancelledError from None  # asyncio.timeout knows no subclass of it
    return StepCompleted(attempt.step, attempt.number, to_value(result))


async def outcome(attempt: Attempt, work: Awaitable[Event]) -> Event:
    """Holds the work to its time, and turns what it raises into an event."""
    deadline = None if attempt.seconds is None else asyncio.timeout(attempt.seconds)
    try:
        if deadline is None:  # the usual case, which needs no timer
            return await work
        async with deadline:
            return await work
    except (Exception, SystemExit, asyncio.CancelledError) as error:
        if isinstance(error, asyncio.CancelledError) and _is_being_cancelled():
            raise
        if attempt.spec.is_delegate and isinstance(error, StoreError | LeaseError):
            raise
        logger.debug("Step %s raised.", attempt.step, exc_info=True)
        if deadline is None or not deadline.expired():
            return _failure(attempt, error)
    return attempt.failed(f"timed out after {attempt.seconds} s", Cause.TIMEOUT)


def _failure(attempt: Attempt, error: BaseException) -> Event:
    effect = attempt.spec.effect
    match error:
        case LimitError() if effect is Effect.READ:  # any other may be halfway through
            return LimitReached(str(error), attempt.step, attempt.number)
        case ArgumentError():
            cause = cause_of_misfit(attempt.args.values())
        case UnexpectedError():
            cause = Cause.UNEXPECTED
        case _ if _is_being_cancelled():  # it broke off midway, whatever it calls that
            cause = Cause.TIMEOUT
        case _:
            cause = faults.cause_of(error, effect)
    failed = attempt.failed(faults.describe(error), cause, faults.retry_after(error))
    return replace(failed, raised=faults.as_raised(error))


def _is_being_cancelled() -> bool:
    """False when a tool let out the cancellation of some task of its own."""
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0
