"""Performs the commands that reach the user's code: a call, its validation, and an output's check.

This is the driver's side of a call. It builds the `Attempt`, charges it to the enclosing runs, and
holds its slots. The executor's side, which may be in another process, is `tool_calls`.
"""

import asyncio
from collections.abc import Callable
from dataclasses import replace

from foreplan.engine import Cause, commands, events
from foreplan.engine.events import Event
from foreplan.engine.tasks import Task
from foreplan.errors import LimitError
from foreplan.plan.spec import THINK
from foreplan.runtime.executor import Host
from foreplan.runtime.subruns import ChildRunner
from foreplan.runtime.tool_calls import Attempt, idempotency_key
from foreplan.runtime.usage import WorkContext

_MAX_VALIDATIONS = 64
"""How many run at once. On Temporal each is an activity, and a batch may have thousands."""

_CAP_IS_REACHED = "the agent's cap on its steps is reached, so this call was not made."


class CallRunner:
    """Makes and validates the calls of one run.

    Args:
        children: Makes the calls that are child runs. It has the run, its executor and its tree.
        host: The environment: this process, or a Temporal workflow.
        post: Puts an event into the driver's inbox.
        context: Returns the context of a step's call, given the step and its idempotency key.
    """

    def __init__(
        self,
        children: ChildRunner,
        host: Host,
        post: Callable[[Event], None],
        context: Callable[[str, str], WorkContext],
    ) -> None:
        self._children, self._host, self._post, self._context = children, host, post, context
        self._run, self._state, self._executor = children.run, children.run.state, children.executor
        self._validations = asyncio.Semaphore(_MAX_VALIDATIONS)

    async def call(self, command: commands.Call, task: Task) -> None:
        """Wait for a free slot, and have the executor or a child run make one attempt at a call."""
        children, tree = self._children, self._children.tree
        attempt, key = self._attempt(command, task), idempotency_key(self._run.id, task)
        spec, step, number = attempt.spec, attempt.step, attempt.number
        acquired = []
        try:
            try:
                if parent := children.parent:
                    charge = events.ChargeRequested("steps", f"{key} {task.outermost.created_in}")
                    if parent.charge_cap and not await parent.charge_cap(
                        replace(charge, limit="cap")
                    ):
                        self._post(attempt.failed(_CAP_IS_REACHED, Cause.REFUSED))
                        return
                    await tree.charge(charge)
                # A child run holds no slot, or its own calls might never get one.
                for lock in [tree.child_locks[key]] if spec.is_delegate else tree.slots(spec.name):
                    await lock.acquire()
                    acquired += [lock]
            except LimitError as error:
                self._post(events.LimitReached(str(error), step, number))
                return
            except asyncio.CancelledError:
                self._post(events.StepRequeued(step, number))
                raise
            if spec.is_delegate:
                work = children.call(attempt, task)
                event = await self._host.tracer.call(spec, attempt.args, step, number, work)
            else:
                context = self._context(step, key)
                event = await self._executor.call(attempt, context, children.usage, children.emit)
            self._post(event)
        finally:
            for lock in reversed(acquired):
                lock.release()

    async def validate(self, command: commands.Validate, task: Task) -> None:
        """Have the executor find the arguments that a tool would get, to show to an approver."""
        args = (task.args or {}) | (task.approval.edits or {})
        spec, context = self._state.tools[str(task.tool)], self._run.start.context
        call = Attempt(args, spec, command.step, command.question, None, {}, context)
        async with self._validations:
            if not self._host.accepts_calls:  # the run's next driver asks again
                return
            event = await self._executor.validate(call, self._run.id)
        if not isinstance(event, events.LimitReached):
            self._post(event)
        elif task.is_offer:  # a secret is missing, which stops the run only in the call's turn
            self._post(events.CallValidated(command.step, command.question, {}, event.reason))
        elif self._state.active.validating.get(task) == command.question:
            self._post(replace(event, attempt=task.attempt))

    async def check_output(self, task: Task, output: events.StepCompleted) -> Event:
        """Return the outcome of a `return`, once the output type's validators have seen it."""
        event = await self._executor.check_output(output, self._state.output_schema, self._run.id)
        if isinstance(event, events.StepFailed) and task.node.step.tries:
            return replace(event, cause=Cause.REFUSED)  # which no `except` catches
        return event

    def _attempt(self, command: commands.Call, task: Task) -> Attempt:
        state = self._state
        spec = state.tools[str(task.tool)]
        seconds = spec.timeout
        if (turns := state.settings.turns) and turns.step_seconds is not None:
            seconds = turns.step_seconds if seconds is None else min(seconds, turns.step_seconds)
        args, shown, context = task.args or {}, task.approval.shown or {}, self._run.start.context
        attempt = Attempt(args, spec, command.step, command.attempt, seconds, shown, context)
        if spec.name == THINK.name:
            attempt.instructions = state.instructions
            attempt.conversation = state.thread.conversation if state.thread else ""
        return attempt
