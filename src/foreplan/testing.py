"""Helpers for testing agents without a real model."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Iterable
from dataclasses import replace

from foreplan.errors import ModelError
from foreplan.models.protocol import Finish, Reply, Request, TextCallback, ignore_text

__all__ = ["Finish", "Reply", "ScriptedModel"]

Scripted = str | Reply | Exception | AsyncIterable[str]


class ScriptedModel:
    """A model that returns prepared replies in order, for tests.

    Example:
        ```python
        from foreplan import Agent
        from foreplan.testing import ScriptedModel

        model = ScriptedModel(["return 6 * 7"])
        run = Agent(model=model, store=":memory:").run_sync("What is six times seven?")
        assert run.output == 42
        assert "six times seven" in model.requests[0].text
        ```

    Args:
        replies: One item for each model call. A string is streamed a line at a time, and so is a
            `Reply`, which can also be cut off or carry reasoning. An async iterable of strings
            streams at its own pace. An exception is raised.
        context_tokens: The context size that the model reports.

    Attributes:
        name: Always "scripted".
        requests: Every request that it has received, in order.
    """

    name = "scripted"

    def __init__(self, replies: Iterable[Scripted], *, context_tokens: int = 8192) -> None:
        self.context_tokens = context_tokens
        self.requests: list[Request] = []
        self._replies = [replies] if isinstance(replies, str) else list(replies)

    async def complete(self, request: Request, on_text: TextCallback = ignore_text) -> Reply:
        """Record the request, and return the next reply.

        Args:
            request: The request, which does not affect the reply.
            on_text: Called with each piece of the reply as it is streamed.

        Returns:
            The next reply.

        Raises:
            ModelError: No reply is left.
        """
        self.requests.append(request)
        if len(self.requests) > len(self._replies):
            raise ModelError(
                f"the scripted model has {len(self._replies)} replies, and was asked for another: "
                f"{request.messages[-1].content[:300]}"
            )
        scripted = self._replies[len(self.requests) - 1]
        if isinstance(scripted, Exception):
            raise scripted
        reply = Reply(scripted) if isinstance(scripted, str) else scripted
        text = ""
        async for piece in _lines(reply.text) if isinstance(reply, Reply) else reply:
            text += piece
            on_text(piece)
        return replace(reply, text=text) if isinstance(reply, Reply) else Reply(text)


async def _lines(text: str) -> AsyncIterator[str]:
    for line in text.splitlines(keepends=True):
        yield line
        await asyncio.sleep(0)
