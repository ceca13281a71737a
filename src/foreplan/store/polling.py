"""Waits for decisions that other processes store, with one query for all of a loop's runs.

SQLite cannot notify another process, so decisions are polled. With a timer and a query for each
run, a few thousand runs in progress would keep a core busy doing nothing else.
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
_MAX_SECONDS = 10  # a deadline is by the wall clock, and the loop's stops while the machine sleeps

_COUNTS = (
    "SELECT run, count(*) FROM decisions WHERE run IN (SELECT value FROM json_each(?)) GROUP BY run"
)


class _Waiter(NamedTuple):
    store: Store
    run_id: str
    seen: int


async def wait_for_decision(store: Store, run_id: str, seen: int, seconds: float) -> None:
    """Wait until a run has more than `seen` decisions, for at most `seconds`.

    It may return early. It does if the store cannot be read, so that the caller's read reports why.
    """
    loop = asyncio.get_running_loop()
    key, woken = (id(loop), store.connection), loop.create_future()
    poller = _pollers.get(key) or _pollers.setdefault(key, _Poller(loop))
    poller.waiters[woken] = _Waiter(store, run_id, seen)
    try:
        with suppress(TimeoutError):
            async with asyncio.timeout(None if math.isinf(seconds) else min(seconds, _MAX_SECONDS)):
                await woken
    finally:
        del poller.waiters[woken]
        if not poller.waiters:
            poller.timer.cancel()
            _pollers.pop(key, None)


class _Poller:
    """Polls one store for the waiters on one event loop."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.waiters: dict[asyncio.Future[None], _Waiter] = {}
        self.timer = loop.call_later(DECISION_POLL_SECONDS, self._poll, loop)

    def _poll(self, loop: asyncio.AbstractEventLoop) -> None:
        self.timer = loop.call_later(DECISION_POLL_SECONDS, self._poll, loop)
        store = next(iter(self.waiters.values())).store
        run_ids = json.dumps([waiter.run_id for waiter in self.waiters.values()])
        try:
            counts = dict(store.rows(_COUNTS, run_ids))
        except StoreError:
            counts = None
        for woken, (_, run_id, seen) in self.waiters.items():
            if (counts is None or counts.get(run_id, 0) > seen) and not woken.done():
                woken.set_result(None)


# Weak, so that the runs of a loop that was abandoned are collected, and release their leases.
_pollers = WeakValueDictionary[tuple[int, SharedConnection], _Poller]()
