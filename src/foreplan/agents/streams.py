"""Streams a run's events to an application, by polling the journal."""

import asyncio
import re
from collections.abc import AsyncIterator, Callable, Coroutine, Generator
from contextlib import asynccontextmanager
from contextvars import copy_context
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from foreplan.agents.background import is_in_progress
from foreplan.agents.runner import Runner
from foreplan.agents.streamed_text import StreamedText
from foreplan.engine.events import ReplyStreamed
from foreplan.runtime.driver import ON_RUN
from foreplan.store import Journal
from foreplan.store.codec import readable_fields
from foreplan.store.journal import Entry, root_id
from foreplan.store.polling import EventWatch

_START_POLL_SECONDS = 0.005

Result = TypeVar("Result")


@dataclass(frozen=True)
class RunEvent:
    """Something that happened in a run. It is stored durably before it is streamed.

    The kinds "plan_text" and "answer_text" carry the next piece of the plan or of the answer, as
    `data["text"]`. After "plan_retracted" or "answer_retracted", the pieces so far no longer hold.

    Attributes:
        run_id: The id of the run. A sub-agent's is its parent's, a dot and a suffix.
        at: When it happened, in seconds since the Unix epoch.
        kind: What happened, such as "step_started" or "run_ended". Later releases may add kinds.
        step: The id of the step that it concerns, if any.
        data: The event's other fields, as JSON values.
    """

    run_id: str
    at: float
    kind: str
    step: str | None
    data: dict[str, Any]


@dataclass(frozen=True)
class Stream(Generic[Result]):
    """A call in progress. Iterate over it for its events, and await it for its result."""

    _events: AsyncIterator[RunEvent]
    _task: asyncio.Task[Result]

    def __aiter__(self) -> AsyncIterator[RunEvent]:
        return self._events

    def __await__(self) -> Generator[Any, None, Result]:
        return self._task.__await__()


@asynccontextmanager
async def stream(
    runner: Runner, work: Coroutine[Any, Any, Result]
) -> AsyncIterator[Stream[Result]]:
    """Run `work` in a task and stream its events. Leaving the block cancels the task."""
    with runner.journal(must_exist=False) as journal:
        starts, context = list[tuple[str, int]](), copy_context()

        def start_at_end(run_id: str) -> None:
            """Take the first run that `work` drives. Others may inherit the callback."""
            if not starts:
                starts.append((run_id, journal.position(run_id)))

        context.run(ON_RUN.set, start_at_end)
        task = asyncio.create_task(work, context=context)

        async def events() -> AsyncIterator[RunEvent]:
            while not (starts or task.done()):
                await asyncio.wait([task], timeout=_START_POLL_SECONDS)
            if starts:
                async for event in _tail(journal, *starts[0], task.done):
                    yield event
            task.result()

        try:
            yield Stream(events(), task)
        finally:
            task.cancel()
            await asyncio.wait([task])


async def stored_events(runner: Runner, prefix: str) -> AsyncIterator[RunEvent]:
    """Yield a run's events from the first, until the run has stopped."""
    with runner.journal() as journal:
        run_id = journal.find(prefix)
        root = root_id(run_id)
        async for event in _tail(journal, run_id, 0, lambda: not is_in_progress(journal, root)):
            yield event


async def _tail(
    journal: Journal, run_id: str, position: int, has_stopped: Callable[[], bool]
) -> AsyncIterator[RunEvent]:
    """Yield the events after a journal position, polling until the run has stopped."""
    texts, watch = StreamedText(), EventWatch(journal.store, run_id)
    for entry in journal.entries(run_id) if position else ():
        if entry.position <= position and entry.run_id == run_id:
            texts.observe(entry.event)
    texts.skip_plan()
    while True:
        # Asked before reading, so that the events written just before the stop are not missed.
        is_last_poll = has_stopped()
        for entry in journal.entries(run_id, after=position):
            position = entry.position
            if entry.run_id == run_id:
                texts.observe(entry.event)
                for kind, data in texts.changes():
                    yield RunEvent(run_id, entry.at, kind, None, data)
            if not isinstance(entry.event, ReplyStreamed):
                yield _event_of(entry)
        if is_last_poll:
            for kind, data in texts.changes():  # the answer of a run that had already completed
                yield RunEvent(run_id, journal.now(), kind, None, data)
            return
        await watch.wait(position)


def _event_of(entry: Entry) -> RunEvent:
    kind = re.sub("(?<=.)(?=[A-Z])", "_", entry.event.kind).lower()
    data = readable_fields(entry.event)
    return RunEvent(entry.run_id, entry.at, kind, data.pop("step", None), data)
