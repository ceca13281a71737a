"""Makes one attempt at a call, and says how it went."""

import asyncio
import hashlib
import json
import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from foreplan.engine import Cause
from foreplan.engine.commands import Call
from foreplan.engine.events import Event, LimitReached, StepCompleted, StepFailed, Warned
from foreplan.errors import LimitError
from foreplan.plan import ToolSpec
from foreplan.plan.spec import BUILT_INS, EXPECT, THINK
from foreplan.runtime import faults
from foreplan.runtime.codec import as_stored
from foreplan.runtime.evaluation import cause_of_misfit
from foreplan.runtime.expectations import UnexpectedError, expect
from foreplan.runtime.meter import Meter
from foreplan.runtime.thinking import think
from foreplan.threads import StillRunning
from foreplan.tools import ArgumentError, StepContext, Tool
from foreplan.tools.context import CURRENT_STEP

logger = logging.getLogger("foreplan")


@dataclass(frozen=True)
class Caller:
    run_id: str
    tools: Mapping[str, Tool]
    meter: Meter
    post: Callable[[Event], None]

    async def attempt(self, call: Call, spec: ToolSpec, args: Mapping[str, Any]) -> None:
        try:
            async with asyncio.timeout(spec.timeout) as deadline:
                result = await self._invoke(call, spec, args)
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            if isinstance(error, asyncio.CancelledError) and _is_being_cancelled():
                raise
            logger.debug("Step %s raised.", call.step, exc_info=True)
            if deadline.expired():
                text = f"timed out after {spec.timeout} s"
                self.post(StepFailed(call.step, call.attempt, text, Cause.TIMEOUT))
            else:
                self.post(_failure(call, spec, args, error))
        else:
            self.post(StepCompleted(call.step, call.attempt, as_stored(result)))

    async def _invoke(self, call: Call, spec: ToolSpec, args: Mapping[str, Any]) -> Any:
        if spec.name == THINK.name:
            return await think(self.meter.model_for(call.step), args)
        if spec.name == EXPECT.name:
            return await expect(self.meter.model_for(call.step), args)
        written = json.dumps(args)
        key = hashlib.sha256(f"{self.run_id} {call.step} {spec.name} {written}".encode())
        CURRENT_STEP.set(StepContext(self.run_id, call.step, call.attempt, key.hexdigest()[:32]))
        try:
            return await self.tools[spec.name].invoke(json.loads(written))
        except StillRunning:
            self.post(
                Warned(f"The thread of step `{call.step}` cannot be stopped, and still runs.")
            )
            raise asyncio.CancelledError from None  # asyncio.timeout knows no subclass of it


def _failure(call: Call, spec: ToolSpec, args: Mapping[str, Any], error: BaseException) -> Event:
    match error:
        case LimitError() if spec.name in BUILT_INS:
            return LimitReached(str(error), call.step, call.attempt)
        case ArgumentError():
            cause = cause_of_misfit(args.values())
        case UnexpectedError():
            cause = Cause.UNEXPECTED
        case _ if _is_being_cancelled():  # it broke off midway, whatever it calls that
            cause = Cause.TIMEOUT
        case _:
            cause = faults.cause_of(error, spec.effect)
    wait = faults.retry_after(error)
    return StepFailed(call.step, call.attempt, faults.describe(error), cause, wait)


def _is_being_cancelled() -> bool:
    """False when a tool let out the cancellation of some task of its own."""
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0
