"""The driver's two interfaces to the outside: the `Executor` of its work, and its `Host`.

`agents.executor.LocalExecutor` works in this process. In a Temporal workflow,
`temporal.executor.ActivityExecutor` forwards each method to a `LocalExecutor` on a worker.
"""

import asyncio
import logging
import random
from collections.abc import Awaitable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, Protocol, Self

from foreplan.engine import Limits, RunState, RunStatus
from foreplan.engine.events import Event, RunEnded, RunStarted, StepCompleted
from foreplan.models.protocol import TextCallback
from foreplan.plan import ToolSpec
from foreplan.plan.spec import SUBGOAL, Schema
from foreplan.runtime import overdue, tracing, waits
from foreplan.runtime.planning import PlanningCommand
from foreplan.runtime.tool_calls import Attempt
from foreplan.runtime.trials import RunTrial
from foreplan.runtime.usage import Emit, Pricing, UsageTracker, WorkContext
from foreplan.store.polling import wait_for_decision
from foreplan.store.stored_run import StoredRun
from foreplan.tools import Tool

Prices = dict[str, list[float]]
"""The prices that a user has given, by model: the fields of `Price` that are set."""

GivenSettings = dict[str, dict[str, Any]]
"""The `ModelSettings` that a user has given, by model."""

logger = logging.getLogger("foreplan")


@dataclass(frozen=True)
class ChildRef:
    """Identifies a sub-agent, a skill or a subgoal that a run calls. Temporal stores its fields."""

    name: str
    splits: bool
    """Whether it is a subgoal that is to be split further."""

    @classmethod
    def of(cls, name: str, args: Mapping[str, Any]) -> Self:
        """Return the reference for a call of the tool `name`."""
        return cls(name, name == SUBGOAL and bool(args.get("split")))


class Executor(Protocol):
    """Does the work of a run that needs the agent's tools, model or planner."""

    @property
    def tools(self) -> Mapping[str, Tool]:
        """The tools that are in this process, and so can validate arguments without I/O."""

    def call(
        self, attempt: Attempt, context: WorkContext, usage: UsageTracker, emit: Emit
    ) -> Awaitable[Event]:
        """Make one attempt at a tool call.

        Args:
            attempt: The tool and its arguments.
            context: The run's limits, and what earlier attempts at the call have saved.
            usage: Reserves any model calls that the tool makes.
            emit: Sends the driver any event that arises during the call, such as a warning.

        Returns:
            `StepCompleted` or `StepFailed`, or `LimitReached` if the run must wait.
        """

    async def validate(self, call: Attempt, run_id: str) -> Event:
        """Have a tool validate a call's arguments, before a person is asked to approve them.

        Returns:
            `CallValidated`, or `LimitReached` if the call needs a secret that is missing.
        """

    async def check_output(self, output: StepCompleted, schema: Schema, run_id: str) -> Event:
        """Validate the value of a `return` against the run's output type.

        Returns:
            `StepCompleted` with the value to store, or `StepFailed` with what does not fit.
        """

    def plan(
        self,
        command: PlanningCommand,
        stored: StoredRun,
        context: WorkContext,
        usage: UsageTracker,
        emit: Emit,
        on_text: TextCallback,
        run_trial: RunTrial,
    ) -> Awaitable[list[Event]]:
        """Answer a command that needs the planner, and return the resulting events.

        `stored` is read before this returns, since the run continues while the planner works.
        `on_text` gets the planner's reply so far, and `run_trial` tries a plan for it. The other
        arguments are those of `call`.
        """

    async def load_thread(self, stored: StoredRun) -> list[Event]:
        """Wait for a run's turn in its thread, and return `ThreadLoaded` and any warning."""

    async def pricing(self, prices: Prices, limits: Limits, settings: GivenSettings) -> Pricing:
        """Return the model's price and settings. Raise `InputError` if a limit lacks a price."""

    async def compatible_specs(self, stored: StoredRun) -> tuple[ToolSpec, ...]:
        """Return the current specs of a run's tools. Raise if it cannot resume with them."""

    def for_child(self, child: ChildRef) -> "Executor":
        """Return the executor of a child run."""

    async def child_start(self, args: dict[str, Any]) -> RunStarted:
        """Return the first event of this agent's run, when a parent calls it with `args`."""


class Host:
    """A driver's environment. This base class is the local process; Temporal subclasses it."""

    @property
    def tracer(self) -> tracing.Tracer:
        """The tracer for runs and child runs."""
        return tracing.tracer

    @property
    def accepts_calls(self) -> bool:
        """Whether new calls may start. If not, they stay ready for the run's next driver."""
        return True

    def driving(self, state: RunState) -> AbstractContextManager[None]:
        """Return a context that lasts while a driver works on this state."""
        return nullcontext()

    @property
    def long_sleep(self) -> float:
        """The seconds from which a sleep stops the run, instead of holding its driver."""
        return waits.LONG_SLEEP_SECONDS

    def jitter(self) -> float:
        """Return a random number from 0 to 1."""
        return random.random()

    def warn(self, message: str) -> None:
        """Log one of the run's warnings."""
        logger.warning("%s", message)

    async def wait_for_decisions(self, run: StoredRun, seen: int, seconds: float) -> None:
        """Wait until a run may have more than `seen` decisions, for at most `seconds`."""
        await wait_for_decision(run.journal.store, run.id, seen, seconds)

    def hold_resources(
        self, run_id: str, step: str, key: str, spec: ToolSpec, task: asyncio.Task[None]
    ) -> None:
        """Keep the resources of a call that ignores its cancellation, until its task ends."""
        if not spec.is_delegate:  # a child run's driver does so for its own calls
            overdue.hold(run_id, step, key, spec, task)

    def interruption(self) -> RunEnded:
        """Return the event to record when the driver's own task is cancelled."""
        return RunEnded(RunStatus.CANCELLED, "the run was interrupted", interrupted=True)


THIS_PROCESS = Host()
