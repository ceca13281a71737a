"""The asyncio tasks that do a run's slow work."""

import asyncio
from collections.abc import Callable, Coroutine, Hashable
from functools import partial
from typing import Any

from foreplan.runtime.performing import hold_resources

_GRACE_SECONDS = 5.0

Work = Callable[[], Coroutine[Any, Any, None]]


class Workers:
    def __init__(self, on_crash: Callable[[BaseException], None]) -> None:
        self._on_crash = on_crash
        self._tasks: dict[Hashable, asyncio.Task[None]] = {}

    def start(self, key: Hashable, work: Work) -> None:
        self._tasks[key] = asyncio.create_task(work())
        self._tasks[key].add_done_callback(partial(self._reap, key))

    def cancel(self, key: Hashable) -> None:
        if task := self._tasks.get(key):
            task.cancel()

    async def stop(self) -> int:
        """Cancel them all, and tell how many would not end."""
        # The last to finish are not reaped yet, and waiting for them would cost a callback each.
        tasks = [task for task in self._tasks.values() if not task.done()]
        for task in tasks:
            task.cancel()
        stubborn = (await asyncio.wait(tasks, timeout=_GRACE_SECONDS))[1] if tasks else ()
        for task in stubborn:
            hold_resources(task)
        return len(stubborn)

    def _reap(self, key: Hashable, task: asyncio.Task[None]) -> None:
        if self._tasks.get(key) is task:
            del self._tasks[key]
        if not task.cancelled() and (error := task.exception()):
            self._on_crash(error)
