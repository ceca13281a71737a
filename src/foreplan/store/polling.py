"""Waits for a run's next decision or event, with one query for all of a loop's waiters.

SQLite cannot notify another process, so the store is polled. With a timer and a query for each run
or stream, a thousand idle ones would keep a core busy.
"""

import asyncio
import json
import math
from contextlib import suppress
from typing import NamedTuple
from weakref import WeakValueDictionary

from foreplan.errors import StoreError
from foreplan.store.connection import SharedConnection
from foreplan.store.sqlite import Store

DECISION_POLL_SECONDS = 0.1

_EVENT_POLL_SECONDS = 0.05
_MAX_DECISION_SECONDS = 10  # deadlines are by the wall clock, and the loop's stops in a suspend
_MAX_EVENT_SECONDS = 1


class _Poll(NamedTuple):
    """A query that takes a JSON list of run ids and returns a number for each, and its interval."""

    query: str
    seconds: float


_DECISION_COUNTS = _Poll(
    "SELECT run, count(*) FROM decisions WHERE run IN (SELECT value FROM json_each(?)) GROUP BY 1",
    DECISION_POLL_SECONDS,
)
_POSITIONS = _Poll(  # see `Journal.position`
    "SELECT value, max((SELECT max(number) FROM events WHERE run = runs.number)) "
    "FROM json_each(?) JOIN runs ON runs.id >= value AND runs.id < value || '/' "
    "WHERE runs.id = value OR runs.id > value || '.' GROUP BY 1",
    _EVENT_POLL_SECONDS,
)


async def wait_for_decision(store: Store, run_id: str, seen: int, seconds: float) -> None:
    """Wait until a run has more than `seen` decisions, for at most `seconds`.

    It may return early. It does if the store cannot be read, so that the caller's read reports why.
    """
    timeout = None if math.isinf(seconds) else min(seconds, _MAX_DECISION_SECONDS)
    await _wait(_DECISION_COUNTS, _Waiter(store, run_id, seen), timeout)


class EventWatch:
    """Paces a loop that follows a run and its descendants."""

    def __init__(self, store: Store, run_id: str) -> None:
        self._last = _Waiter(store, run_id, -1)
        self._seconds = _EVENT_POLL_SECONDS

    async def wait(self, position: int) -> None:
        """Wait for an event after a position in the journal, or for a second at most.

        An owner can leave without an event, and mostly does so just after one. So the wait starts
        short, and doubles while nothing happens.
        """
        # A replica in memory learns of events only when it is read.
        is_idle = position == self._last.seen and self._last.store.file
        self._seconds = (
            min(2 * self._seconds, _MAX_EVENT_SECONDS) if is_idle else _EVENT_POLL_SECONDS
        )
        self._last = self._last._replace(seen=position)
        if is_idle:
            await _wait(_POSITIONS, self._last, self._seconds)
        else:
            await asyncio.sleep(self._seconds)


class _Waiter(NamedTuple):
    store: Store
    run_id: str
    seen: int


async def _wait(poll: _Poll, waiter: _Waiter, seconds: float | None) -> None:
    loop = asyncio.get_running_loop()
    key, woken = (poll, id(loop), waiter.store.connection), loop.create_future()
    poller = _pollers.get(key) or _pollers.setdefault(key, _Poller(poll, loop))
    poller.waiters[woken] = waiter
    try:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await woken
    finally:
        del poller.waiters[woken]
        if not poller.waiters:
            poller.timer.cancel()
            _pollers.pop(key, None)


class _Poller:
    """Polls one store for the waiters on one event loop."""

    def __init__(self, poll: _Poll, loop: asyncio.AbstractEventLoop) -> None:
        self._poll, self._loop = poll, loop
        self.waiters: dict[asyncio.Future[None], _Waiter] = {}
        self.timer = loop.call_later(poll.seconds, self._wake_waiters)

    def _wake_waiters(self) -> None:
        self.timer = self._loop.call_later(self._poll.seconds, self._wake_waiters)
        store = next(iter(self.waiters.values())).store
        run_ids = json.dumps([waiter.run_id for waiter in self.waiters.values()])
        try:
            numbers = dict(store.rows(self._poll.query, run_ids))
        except StoreError:
            numbers = None
        for woken, (_, run_id, seen) in self.waiters.items():
            if (numbers is None or (numbers.get(run_id) or 0) > seen) and not woken.done():
                woken.set_result(None)


# Weak, so that the runs of a loop that was abandoned are collected, and release their leases.
_pollers = WeakValueDictionary[tuple[_Poll, int, SharedConnection], _Poller]()
