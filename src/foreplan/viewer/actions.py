"""What a user can do on the page: decide on a question, and resume, retry, cancel or undo."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping
from contextvars import copy_context
from dataclasses import dataclass, field
from typing import Any, Literal

from foreplan.agents import Agent
from foreplan.engine import Limits, QuestionKind
from foreplan.errors import AlreadyDecidedError, ForeplanError, InputError, LeaseError, PlanError
from foreplan.plan.schemas.validation import parse_user_input
from foreplan.runtime import Question, Run
from foreplan.runtime.driver import ON_RUN
from foreplan.runtime.questions import limit_to_raise
from foreplan.store.journal import undo_id
from foreplan.viewer.arguments import Argument

logger = logging.getLogger("foreplan")


@dataclass(frozen=True)
class Action:
    """The body of a request to act on a run.

    Attributes:
        question: The number of the question, so that a decision covers only what was shown.
        text: An answer, a reason, a result, an edited plan, or the value of a new limit.
        approve: For `decide`, the calls to approve by question number, each with the new text of
            its edited arguments.
        skip: For `decide`, the question numbers of the calls to skip.
        choose: For `approve`, the number of one of the question's alternative plans.
        outcome: For `settle`, a `Settlement`.
        limit: For `resume`, the name of a limit to raise.
    """

    verb: Literal[
        "decide", "approve", "reject", "answer", "settle", "resume", "retry", "cancel", "undo"
    ]
    question: int | None = None
    text: str | None = None
    approve: dict[int, dict[str, str | None]] = field(default_factory=dict)
    skip: list[int] = field(default_factory=list)
    choose: int | None = None
    outcome: str = ""
    limit: str | None = None


ActionHandler = Callable[[str, Action], Awaitable[str | None]]
"""Applies an action to the run with a given id, and returns any notice for the user.

It does not wait for the run, which continues in the background.
"""


async def record_action(agent: Agent, run_id: str, action: Action) -> None:
    """Record an action's decision, if it has one, without resuming the run.

    Raises:
        InputError: The question is no longer open, or the decision is not valid for it.
    """
    approvals, text, number = agent.desk, action.text, action.question
    if action.verb == "cancel":
        await approvals.cancel(run_id)
    if action.verb in ("cancel", "resume", "retry", "undo"):
        return
    run = agent.load(run_id)
    if action.verb == "decide":
        questions = {question.number: question for question in run.questions}
        edits = {
            row: _parse_edits(questions[row], texts)
            for row, texts in action.approve.items()
            if texts and row in questions  # `decide` says what became of any other
        }
        approvals.decide(
            run_id, approve=list(action.approve), skip=action.skip, edits=edits, reason=text or None
        )
        return
    question = _open_question(run, number)
    step = str(question.step)
    match action.verb:
        case "approve":
            approvals.approve(run_id, step, plan=text, choose=action.choose, question=number)
        case "reject":
            approvals.reject(run_id, step, text or None, question=number)
        case "answer":
            value = parse_user_input(text or "", question.schema)
            approvals.answer(run_id, step, value, question=number)
        case "settle":
            result = parse_user_input(text, question.schema) if text else None
            approvals.settle(run_id, step, action.outcome, result, question=number)


def _parse_edits(question: Question, texts: Mapping[str, str | None]) -> dict[str, Any]:
    try:
        return {
            name: Argument.of(name, question.args, question.schema).parse(text)
            for name, text in texts.items()
        }
    except InputError as error:
        raise InputError(f"in `{question.step}`, {error}") from None


def _open_question(run: Run, number: int | None) -> Question:
    for question in run.questions:
        if question.number == number and question.kind is not QuestionKind.LIMIT:
            return question
    for decided in run.decisions:
        if decided.number == number:
            raise AlreadyDecidedError(f"{decided}, and that decision stands.")
    raise InputError("that question is no longer open.")


class BackgroundResumer:
    """Applies actions, and resumes their runs as tasks of this process."""

    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._tasks: set[asyncio.Task[None]] = set()

    async def apply(self, run_id: str, action: Action) -> str | None:
        """Record an action and resume its run. This is the default `ActionHandler`."""
        await record_action(self._agent, run_id, action)
        return await self.resume(run_id, action)

    async def resume(
        self, run_id: str, action: Action, secrets: Mapping[str, Any] | None = None
    ) -> str | None:
        """Resume a run after a recorded action, and return once it has resumed or has failed to.

        Returns:
            Why the run cannot continue, or `None`.

        Raises:
            InputError: The run cannot be resumed as the action asks, or needs `secrets`.
        """
        limits = self._new_limits(run_id, action)
        started_or_done, context = asyncio.Event(), copy_context()
        context.run(ON_RUN.set, lambda run_id: started_or_done.set())
        if action.verb == "undo":
            resuming = self._undo(run_id, secrets)
        else:
            resuming = self._drive(run_id, limits, secrets, retry=action.verb == "retry")
        task = asyncio.create_task(resuming, context=context)
        self._tasks.add(task)
        task.add_done_callback(self._on_done)
        task.add_done_callback(lambda task: started_or_done.set())
        await started_or_done.wait()
        try:
            return task.result() if task.done() else None
        except InputError:
            raise
        except ForeplanError as error:
            return f"The run cannot continue: {error}"

    async def wait(self) -> None:
        """Wait until every resumed run has stopped."""
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def stop(self) -> None:
        """Interrupt the resumed runs, and wait until they are stored."""
        for task in self._tasks:
            task.cancel()
        await self.wait()

    def _new_limits(self, run_id: str, action: Action) -> Limits | None:
        if not action.limit:
            return None
        if action.limit not in map(limit_to_raise, self._agent.load(run_id).questions):
            raise InputError("the run is no longer waiting at that limit.")
        return Limits(**{action.limit: parse_user_input(action.text or "", {"type": "number"})})

    async def _drive(
        self, run_id: str, limits: Limits | None, secrets: Mapping[str, Any] | None, *, retry: bool
    ) -> None:
        try:
            await self._agent.resume(run_id, limits=limits, retry=retry, inputs=secrets)
        except LeaseError:
            # The run's owner picks up a stored decision, but a limit or a retry is not stored.
            if limits or retry:
                raise InputError("other steps are still running. Try again after them.") from None

    async def _undo(self, run_id: str, secrets: Mapping[str, Any] | None) -> None:
        if secrets:
            await self._agent.resume(undo_id(run_id), inputs=secrets)
            return
        try:
            await self._agent.undo(run_id)
        except (LeaseError, PlanError) as error:
            raise InputError(str(error)) from None

    def _on_done(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            logger.info("A run could not continue: %s", error)
