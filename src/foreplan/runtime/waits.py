"""The driver's side of waiting: when a wait is due, and how it is shown. See `engine.waits`."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import timedelta
from decimal import Decimal
from typing import Any

from foreplan._util.text import escape_line, suggest
from foreplan.engine import Cause, QuestionKind, RunState, events, waits
from foreplan.engine.decisions import address_of
from foreplan.engine.questions import format_time
from foreplan.engine.tasks import Task
from foreplan.plan.schemas.types import fields
from foreplan.plan.schemas.validation import coerce
from foreplan.plan.signals import value_type
from foreplan.plan.spec import SLEEP, Schema, ToolSpec
from foreplan.plan.values.display import json_text
from foreplan.store.stored_run import StoredRun

LONG_SLEEP_SECONDS = 60
"""From this length on, a sleep stops the run instead of holding its process."""


@dataclass(frozen=True)
class Wait:
    """A step that waits for a signal, or sleeps for long.

    Attributes:
        step: The step. In a sub-agent, a path such as `returns/parcel`.
        signal: The name of the signal, or `None` for a sleep.
        due_at: When the sleep ends or the wait times out, in seconds since the epoch, or `None`.
        schema: The JSON Schema of the signal's value. It is empty unless the signal has a type.
    """

    step: str
    signal: str | None
    due_at: float | None
    schema: Schema = field(default_factory=dict, repr=False)

    def __str__(self) -> str:
        what = "sleeps" if self.signal is None else f"waits for the signal `{self.signal}`"
        until = "" if self.due_at is None else f" until {format_time(self.due_at)}"
        return escape_line(f"`{self.step}` {what}{until}")


def open_waits(state: RunState) -> list[Wait]:
    """Return the waits of a run and of its child runs, oldest first."""
    found = []
    for number, pending in state.questions.items():
        if pending.kind is QuestionKind.WAIT and pending.task:
            name, spec = waits.signal_name(pending), state.tools[str(pending.task.tool)]
            schema = value_type((spec.signals or {}).get(str(name), {}))
            due_at = waits.deadline(state, number)
            found.append(Wait(address_of(state, pending), name, due_at, schema))
    return found


def start_wait(
    state: RunState, task: Task, now: float, long_sleep: float
) -> events.WaitStarted | events.StepFailed | None:
    """Answer `StartTimer` for a wait, or for a sleep of at least `long_sleep` seconds.

    Returns:
        `None` for any other timer, which the driver runs itself.
    """
    spec, args = state.tools[str(task.tool)], task.args or {}
    if task.tool == SLEEP.name and task.delay >= long_sleep:
        return events.WaitStarted(task.id, task.attempt, now + task.delay)
    if not spec.is_wait:
        return None
    try:
        _require_name(spec, args.get("name"))
        seconds = _seconds(coerce(args.get("timeout"), fields(spec.parameters)["timeout"]))
    except ValueError as error:
        return events.StepFailed(task.id, task.attempt, str(error), Cause.INVALID)
    return events.WaitStarted(task.id, task.attempt, None if seconds is None else now + seconds)


def _require_name(spec: ToolSpec, name: object) -> None:
    if not isinstance(name, str) or not name.strip():
        raise ValueError(f"`wait_for` needs the name of a signal, not {json_text(name)[:100]}.")
    if spec.signals and name not in spec.signals:
        raise ValueError(f"there is no signal `{name}`.{suggest(name, spec.signals)}")


def _seconds(timeout: Any) -> float | None:
    """Convert a time-out. As in asyncio, one that is negative has already passed."""
    seconds = timeout.total_seconds() if isinstance(timeout, timedelta) else timeout
    if seconds is None:
        return None
    if isinstance(seconds, int | float | Decimal) and not Decimal(seconds).is_nan():
        return None if seconds > waits.MAX_SECONDS else float(max(seconds, 0))
    raise ValueError(f"`timeout` must be seconds or a timedelta, not {json_text(timeout)[:100]}.")


def store_expiries(stored: StoredRun, due: Iterable[events.Decision], committed: int) -> None:
    """Reject each approval that has expired, unless someone has decided on it first.

    Only the first `committed` questions are on disk. After a crash, a later number might go to
    another question.
    """
    expired = [d for d in due if isinstance(d, events.Rejected) and d.question <= committed]
    if expired and not stored.journal.add_decision(stored.id, *expired):
        for decision in expired:
            stored.journal.add_decision(stored.id, decision)
