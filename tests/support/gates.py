"""A write that a test can hold in flight."""

import asyncio

from foreplan import Agent, tool
from foreplan.testing import ScriptedModel


class Till:
    """`pay` sets `entered`, and pays once `release` is set."""

    def __init__(self, *, is_open=False):
        self.entered, self.release, self.paid = asyncio.Event(), asyncio.Event(), []
        if is_open:
            self.release.set()

    @tool
    async def pay(self, amount: int) -> int:
        self.entered.set()
        await self.release.wait()
        self.paid.append(amount)
        return amount

    def agent(self, *replies, **options):
        return Agent([self.pay], ScriptedModel(replies), **options)


async def until(condition):
    """Wait for something that no event announces, such as a worker's next poll."""
    async with asyncio.timeout(60):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.02)
