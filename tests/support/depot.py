"""Tools for tests of waiting, and a clock that the test moves."""

import time
from dataclasses import dataclass

from foreplan import Agent, Signal, tool
from foreplan.testing import ScriptedModel

DAY = 86_400


@dataclass
class Parcel:
    code: str
    grams: int


ARRIVED = Signal("arrived", "The parcel has reached the depot", Parcel)


class Depot:
    """Tools on separate resources, so that only a wait orders them. They log their calls."""

    def __init__(self):
        self.calls = []
        self.broken = set()

    def _log(self, name, value):
        self.calls.append((name, value))
        if name in self.broken:
            raise RuntimeError(f"{name} is broken")
        return f"{name} {value}"

    @tool(effect="read", resource="tracking")
    async def track(self, code: str) -> str:
        return self._log("track", code)

    @tool(effect="read", resource=None)
    async def weigh(self, code: str) -> str:
        return self._log("weigh", code)

    @tool(resource="labels")
    async def label(self, code: str) -> str:
        return self._log("label", code)

    @tool(resource="money")
    async def refund(self, code: str) -> str:
        return self._log("refund", code)

    @tool(resource="money", approve=True, approval_timeout=3600)
    async def pay(self, code: str) -> str:
        return self._log("pay", code)

    @property
    def tools(self):
        return [self.track, self.weigh, self.label, self.refund, self.pay]

    def agent(self, *replies, **options):
        """Create an agent, as a new process would."""
        return Agent(self.tools, ScriptedModel(replies), **options)

    def made(self, name):
        return [value for called, value in self.calls if called == name]


class Clock:
    """The time of the local journal, which runs on, and which a test can also set ahead."""

    def __init__(self):
        self._offset = 0

    def now(self):
        return time.time() + self._offset

    def advance(self, seconds):
        self._offset += seconds
