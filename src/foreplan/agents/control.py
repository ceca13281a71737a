"""The methods of `Agent` that act on stored runs: reading, resuming and deciding on them."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Mapping
from contextlib import AbstractAsyncContextManager
from typing import Any, Generic

from foreplan.agents import background, streams
from foreplan.agents.approvals import Approvals, Row, answer_escalation
from foreplan.agents.output_types import OutputType
from foreplan.agents.requests import ResumeRequest, RunOptions, stored_inputs
from foreplan.agents.runner import LocalRunner, Runner
from foreplan.engine import Limits, RunStatus, Settlement
from foreplan.errors import InputError, LeaseError
from foreplan.plan import Plan
from foreplan.runtime import Run
from foreplan.runtime.run import Output
from foreplan.runtime.secrets import Vault
from foreplan.store import RunSummary
from foreplan.tools import Tool

Inputs = Mapping[str, Any] | None


class RunControl(ABC, Generic[Output]):
    """The base class of `Agent`, with all that it does to a run that already exists."""

    def __init__(self, runner: Runner, tools: Mapping[str, Tool], output_type: OutputType) -> None:
        self.runner, self._output_type = runner, output_type
        self.desk = Approvals(runner, tools)

    @abstractmethod
    def run_options(self) -> RunOptions:
        """Return the settings that the agent applies to a run. For Foreplan's own use."""

    async def wait(self, run_id: str, *, timeout: float | None = None) -> Run[Output]:  # noqa: ASYNC109
        """Wait until a run has ended, or waits for a person, a signal or a timer.

        If the run has work to do and this agent has no worker, the work is done in this process.
        A time-out or a cancellation ends only the waiting, and not the run.

        Args:
            run_id: The run's id, a unique prefix of it, or "last".
            timeout: The most seconds to wait.

        Returns:
            The run. After a time-out, its status may still be `queued` or `running`.

        Raises:
            InputError: There is no such run, or `timeout` is negative.
            MissingSecretError: The run needs secrets that this process does not have.
            PlanError: Its tools have changed incompatibly.
        """
        run = await background.within(timeout, self.runner.wait(run_id, self.run_options()))
        return self._typed(run) if run else self.load(run_id)

    def runs(
        self,
        *,
        status: RunStatus | str | None = None,
        thread: str | None = None,
        limit: int | None = None,
    ) -> list[RunSummary]:
        """List the runs in the agent's store, newest first.

        Args:
            status: List only those with this status, such as "waiting".
            thread: List only those of this conversation.
            limit: The most runs to list.

        Returns:
            The `id`, `goal`, `status`, `started_at` and `thread` of each. `load` has the rest.

        Raises:
            InputError: There is no such status, the thread's name is empty, or `limit` is below 1.
        """
        with self.runner.journal(must_exist=False) as journal:
            return background.list_runs(journal, status, thread, limit)

    async def resume(
        self,
        run_id: str,
        *,
        limits: Limits | None = None,
        guidance: str | None = None,
        retry: bool = False,
        inputs: Inputs = None,
    ) -> Run[Output]:
        """Resume a run that has paused or was interrupted. Finished steps are not repeated.

        Args:
            run_id: The run's id, a unique prefix of it, or "last".
            limits: New limits. Each one that is set replaces the run's.
            guidance: Instructions for a run that has escalated. They allow one more revision.
            retry: Whether to retry the failed steps, even if the run has failed.
            inputs: The run's secret inputs. They are never stored, so a new process needs them.

        Returns:
            The run, once it has ended or is waiting again. One that is over is returned unchanged.

        Raises:
            InputError: There is no such run, it belongs to another agent, or `guidance` is given
                with `retry` or for a run that has not escalated.
            LeaseError: Another process is running it.
            MissingSecretError: It needs secrets that are not in `inputs`.
            PlanError: Its tools have changed incompatibly.
        """
        if guidance is not None and retry:
            raise InputError("guidance revises the plan, and a retry keeps it. Choose one.")
        if guidance is not None:
            answer_escalation(self.desk, run_id, guidance)
        request = ResumeRequest(self.run_options(), limits, retry)
        return self._typed(await self.runner.resume(run_id, request, stored_inputs(inputs)))

    async def approve(
        self,
        run_id: str,
        step: Row | Iterable[Row],
        *,
        args: Inputs = None,
        plan: Plan | str | None = None,
        choose: int | None = None,
        question: int | None = None,
        by: str | None = None,
    ) -> Run[Output]:
        """Approve waiting calls, or a plan under review, and resume the run.

        If another process is running the run, that process picks the decision up, and this method
        returns at once. The same holds for `skip`, `reject`, `answer` and `settle`.

        Example:
            ```python
            run = await agent.run("Refund order A1")
            [question] = run.questions
            print(question.tool, question.args)
            run = await agent.approve(run.id, question.step, question=question.number, by="dana")
            ```

        Args:
            run_id: The run's id, a unique prefix of it, or "last".
            step: The waiting step, or "plan" for a review. Or a list of steps or of question
                numbers, of which either all are approved or none.
            args: Arguments of the call to change.
            plan: An edited version of the plan under review, to run instead.
            choose: Which of the question's `alternatives` to run, counting from 1.
            question: The number of the question that was shown. If the step now has another
                question, nothing is approved.
            by: Who decides, for the record. Defaults to the login name.

        Returns:
            The run, once it has ended or is waiting again.

        Raises:
            AlreadyDecidedError: Someone else has decided first.
            InputError: The step is not waiting for this approval, or an edited argument is invalid.
            MissingSecretError: The decision is recorded, but `resume` needs the run's secrets.
            PlanError: The edited plan fails the check, or the run's tools have changed.
        """
        decided = self.desk.approve(
            run_id, step, args=args, plan=plan, choose=choose, question=question, by=by
        )
        return await resume_after_decision(self, decided)

    async def skip(
        self,
        run_id: str,
        step: Row | Iterable[Row],
        reason: str | None = None,
        *,
        by: str | None = None,
    ) -> Run[Output]:
        """Leave out calls that wait for approval, and resume the run without a revision.

        The plan gets `None` in place of a result, and the steps that need one are skipped too.

        Args:
            run_id: The run's id, a unique prefix of it, or "last".
            step: The waiting step, or a list of steps or of question numbers.
            reason: Why, for the record.
            by: Who decides, for the record. Defaults to the login name.

        Returns:
            The run, once it has ended or is waiting again.

        Raises:
            InputError: A step is not waiting for approval.
            MissingSecretError: The decision is recorded, but `resume` needs the run's secrets.
            PlanError: The run's tools have changed.
        """
        return await resume_after_decision(self, self.desk.skip(run_id, step, reason, by=by))

    async def reject(
        self, run_id: str, step: str, reason: str | None = None, *, by: str | None = None
    ) -> Run[Output]:
        """Reject a call, a question, a plan under review or an escalation, and resume the run.

        Args:
            run_id: The run's id, a unique prefix of it, or "last".
            step: The waiting step, or "plan" for a review.
            reason: Why it is rejected. The model is told this, and may revise the plan.
            by: Who decides, for the record. Defaults to the login name.

        Returns:
            The run, once it has ended or is waiting again.

        Raises:
            InputError: The step has no question that can be rejected.
            MissingSecretError: The decision is recorded, but `resume` needs the run's secrets.
            PlanError: The run's tools have changed.
        """
        return await resume_after_decision(self, self.desk.reject(run_id, step, reason, by=by))

    async def answer(
        self, run_id: str, step: str, value: Any, *, by: str | None = None
    ) -> Run[Output]:
        """Answer an `ask_user` question or an escalation, and resume the run.

        Args:
            run_id: The run's id, a unique prefix of it, or "last".
            step: The step that asked.
            value: The answer, of the type that was asked for. For an escalation, the guidance.
            by: Who decides, for the record. Defaults to the login name.

        Returns:
            The run, once it has ended or is waiting again.

        Raises:
            InputError: The step is not waiting for an answer, or the value has the wrong type.
            MissingSecretError: The decision is recorded, but `resume` needs the run's secrets.
            PlanError: The run's tools have changed.
        """
        return await resume_after_decision(self, self.desk.answer(run_id, step, value, by=by))

    async def settle(
        self,
        run_id: str,
        step: str,
        outcome: Settlement | str,
        result: Any = None,
        *,
        by: str | None = None,
    ) -> Run[Output]:
        """Decide on an interrupted write, whose status is `unknown`, and resume the run.

        Args:
            run_id: The run's id, a unique prefix of it, or "last".
            step: The interrupted step.
            outcome: "happened" if the write took effect, "again" to repeat it, or "skip".
            result: With "happened", the result of the call. Required if later steps use it.
            by: Who decides, for the record. Defaults to the login name.

        Returns:
            The run, once it has ended or is waiting again.

        Raises:
            InputError: The step is not `unknown`, or the outcome or the result is invalid.
            MissingSecretError: The decision is recorded, but `resume` needs the run's secrets.
            PlanError: The run's tools have changed.
        """
        decided = self.desk.settle(run_id, step, outcome, result, by=by)
        return await resume_after_decision(self, decided)

    async def signal(
        self,
        run_id: str,
        name: str,
        value: Any = None,
        *,
        untrusted: bool = False,
        key: str | None = None,
        by: str | None = None,
    ) -> Run[Output]:
        """Send a signal to a run, and resume the run if a `wait_for` of it takes the signal.

        A signal that comes early is kept for the next wait of its name, also in a sub-agent.

        Args:
            run_id: The run's id, a unique prefix of it, or "last".
            name: The signal's name.
            value: What `wait_for` returns.
            untrusted: Whether the value is text from outside. A write that depends on it then
                waits for a person's approval.
            key: An idempotency key, such as a webhook's delivery id. A signal that is sent again
                with the same name and key is ignored, even after the run has ended.
            by: Who sends it, for the record. Defaults to the login name.

        Returns:
            The run, once it has ended or is waiting again. If the signal is only kept, or another
            process is running the run, it is returned at once.

        Raises:
            InputError: The run has ended or takes no such signal, the value has the wrong type, or
                the key has been used with another value.
            MissingSecretError: The signal is recorded, but `resume` needs the run's secrets.
            PlanError: The run's tools have changed.
        """
        run = self.load(self.desk.signal(run_id, name, value, untrusted=untrusted, key=key, by=by))
        return await resume_after_signal(self, run, name)

    async def cancel(self, run_id: str) -> Run[Output]:
        """Cancel a run permanently, even if another process is running it.

        Args:
            run_id: The run's id, a unique prefix of it, or "last".

        Returns:
            The run, after waiting up to ten seconds for it to stop. One that was already over is
            returned unchanged.

        Raises:
            InputError: There is no such run, or it is a sub-agent's.
        """
        run = await self.desk.cancel(run_id)
        Vault(run.id).release(run.status)
        return self._typed(run)

    async def undo(self, run_id: str) -> Run:
        """Call the compensations of a run's writes, in reverse order of commit.

        The undo is a run of its own, with no model. A second call resumes it, or retries it if it
        has failed. The undone run is cancelled if it was waiting, and can no longer be resumed or
        retried.

        Args:
            run_id: The run's id, a unique prefix of it, or "last".

        Returns:
            The undo, once it has ended or is waiting, as for an `unknown` write to be settled. Its
            output lists the writes that are "undone" and those that are "not_undone".

        Raises:
            InputError: There is no such run, or it belongs to another agent.
            LeaseError: The run or its undo is in progress.
            MissingSecretError: The undo has begun, and `resume` needs its secrets.
            PlanError: A compensation is missing, or does not take its write's result.
        """
        return await self.runner.undo(run_id, self.run_options())

    def load(self, run_id: str) -> Run[Output]:
        """Load a run from the store, without resuming it.

        Args:
            run_id: The run's id, a unique prefix of it, or "last".

        Returns:
            A snapshot of the run.

        Raises:
            InputError: There is no such run, or the prefix matches more than one.
        """
        return self._typed(self.desk.load(run_id))

    def stream(
        self, work: Coroutine[Any, Any, streams.Result]
    ) -> AbstractAsyncContextManager[streams.Stream[streams.Result]]:
        """Stream the events of a run while it is in progress.

        Example:
            ```python
            async with agent.stream(agent.run("How warm is Oslo?")) as events:
                async for event in events:
                    print(event.kind, event.step)
                run = await events
            ```

        Args:
            work: A call that starts or resumes a run, such as `agent.run(goal)`, not yet awaited.

        Returns:
            An async context manager. Iterate over its value for each `RunEvent`, and await it for
            the call's result. Both raise any error of the call. Leaving the block early interrupts
            the run, which can be resumed.
        """
        return streams.stream(self.runner, work)

    def events(self, run_id: str) -> AsyncIterator[streams.RunEvent]:
        """Follow a stored run's events, whichever process is running it.

        Args:
            run_id: The run's id, a unique prefix of it, or "last".

        Returns:
            An async iterator over its events and those of its sub-agents, from the first until
            the run stops.

        Raises:
            InputError: There is no such run. It is raised when iteration starts.
        """
        return streams.stored_events(self.runner, run_id)

    def _typed(self, run: Run) -> Run[Output]:
        return self._output_type.convert(run)


async def resume_after_decision(
    agent: RunControl,
    run_id: str,
    if_owned: Callable[[], None] = lambda: None,
    inputs: Inputs = None,
) -> Run:
    """Resume a run after a decision has been recorded.

    If another process owns the run, it will pick the decision up. Then `if_owned` is called, and
    the run is returned as it is.
    """
    try:
        return await agent.resume(run_id, inputs=inputs)
    except LeaseError:
        if_owned()
        return agent.load(run_id)


async def resume_after_signal(
    agent: RunControl,
    run: Run,
    name: str,
    if_owned: Callable[[], None] = lambda: None,
    inputs: Inputs = None,
) -> Run:
    """Resume a run that was loaded after a signal was recorded, unless it only keeps the signal."""
    is_blocked = (run.waits or run.questions) and time.time() < (run.due_at or math.inf)
    if name in run.kept_signals and (is_blocked or run.status is not RunStatus.WAITING):
        return run
    if not isinstance(agent.runner, LocalRunner) and not inputs:  # a workflow resumes by itself
        return await agent.wait(run.id)
    return await resume_after_decision(agent, run.id, if_owned, inputs)
