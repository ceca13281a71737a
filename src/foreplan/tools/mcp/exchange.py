"""One request to an MCP server: its time limit, and what the HTTP client saw of it.

The SDK sends a message from a task of its own, but in the context of the task that made the
request. So the HTTP client finds the request's `Exchange` in a context variable.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import httpx2


class NoAnswerError(Exception):
    """The time limit of a request has passed."""


class Exchange:
    """A request that is in progress.

    Attributes:
        response: The latest HTTP response, which the SDK's errors omit.
    """

    def __init__(self, seconds: float) -> None:
        self.response: httpx2.Response | None = None
        self._seconds = seconds
        self._deadline = asyncio.timeout(seconds)
        self._error: Exception | None = None

    @asynccontextmanager
    async def limited(self) -> AsyncIterator[None]:
        """Make this the current exchange, and raise `NoAnswerError` when its time is up."""
        CURRENT_EXCHANGE.set(self)
        try:
            async with self._deadline:
                yield
                return
        except Exception:
            if not self._deadline.expired():
                raise
        raise self._error or NoAnswerError(f"timed out after {self._seconds:g} seconds")

    def extend(self, seconds: float = 0) -> None:
        """Start the time limit anew, after this many more seconds."""
        if not self._error:
            self._reschedule(asyncio.get_running_loop().time() + seconds + self._seconds)

    def lift_limit(self) -> None:
        """Let the block last for any time."""
        self._reschedule(None)

    def fail(self, error: Exception) -> None:
        """End the request with an error, from another task."""
        self._error = self._error or error
        self._reschedule(0)

    def _reschedule(self, when: float | None) -> None:
        with suppress(RuntimeError):  # the request has ended
            if self._deadline.when() is not None:
                self._deadline.reschedule(when)


CURRENT_EXCHANGE: ContextVar[Exchange | None] = ContextVar("mcp exchange", default=None)
