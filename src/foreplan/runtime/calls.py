"""Makes one attempt at a call, and says how it went."""

import asyncio
import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from foreplan.engine.commands import Call
from foreplan.engine.events import Cause, Event, StepCompleted, StepFailed, Warned
from foreplan.errors import ForeplanError, ToolError
from foreplan.models import Model
from foreplan.plan import ToolSpec
from foreplan.plan.preview import preview
from foreplan.plan.spec import EXPECT, THINK
from foreplan.runtime.recording import RecordedModel
from foreplan.runtime.thinking import think
from foreplan.threads import StillRunning
from foreplan.tools import ArgumentError, Tool

_ERROR_BYTES = 2000

logger = logging.getLogger("foreplan")


@dataclass(frozen=True)
class Caller:
    tools: Mapping[str, Tool]
    model: Model
    post: Callable[[Event], None]

    async def attempt(self, call: Call, spec: ToolSpec, args: Mapping[str, Any]) -> None:
        try:
            async with asyncio.timeout(spec.timeout) as deadline:
                result = await self._invoke(call.step, spec, args)
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            if isinstance(error, asyncio.CancelledError) and _is_being_cancelled():
                raise
            logger.debug("Step %s raised.", call.step, exc_info=True)
            text = f"timed out after {spec.timeout} s" if deadline.expired() else _describe(error)
            cause = Cause.TIMEOUT if deadline.expired() else _cause_of(error)
            self.post(StepFailed(call.step, call.attempt, text, cause))
        else:
            self.post(StepCompleted(call.step, call.attempt, result))

    async def _invoke(self, step: str, spec: ToolSpec, args: Mapping[str, Any]) -> Any:
        if spec.name == THINK.name:
            return await think(RecordedModel(self.model, step, self.post), args)
        if spec.name == EXPECT.name:
            if not args["condition"]:
                raise ToolError(args.get("message") or "the expected condition does not hold")
            return True
        try:
            return await self.tools[spec.name].invoke(args)
        except StillRunning:
            self.post(Warned(f"The thread of step `{step}` cannot be stopped, and still runs."))
            raise asyncio.CancelledError from None  # asyncio.timeout knows no subclass of it


def _is_being_cancelled() -> bool:
    """False when a tool let out the cancellation of some task of its own."""
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0


def _cause_of(error: BaseException) -> Cause:
    # A tool's own time-out leaves the same doubt as ours about whether it acted.
    if any("Timeout" in kind.__name__ for link in _chain(error) for kind in type(link).__mro__):
        return Cause.TIMEOUT
    return Cause.INVALID if isinstance(error, ArgumentError) else Cause.ERROR


def _chain(error: BaseException) -> list[BaseException]:
    """The error, and all that it wraps."""
    chain = [error]
    for link in chain:
        grouped = link.exceptions if isinstance(link, BaseExceptionGroup) else ()
        wrapped = link.__cause__, link.__context__, *grouped
        chain += [other for other in wrapped if other is not None and other not in chain]
    return chain


def _describe(error: BaseException) -> str:
    named = f"{type(error).__name__}: {error}" if str(error) else type(error).__name__
    return preview(str(error) or named if isinstance(error, ForeplanError) else named, _ERROR_BYTES)
