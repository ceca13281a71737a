"""Records people's decisions on runs, without resuming them.

A decision is written to the journal, where the run's owner or the next `resume` finds it. Recording
one therefore needs no lease, and runs no tool.
"""

import asyncio
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from foreplan.agents.runner import Runner
from foreplan.engine import QuestionKind, Settlement
from foreplan.engine.events import Reply
from foreplan.engine.questions import PLAN
from foreplan.errors import InputError
from foreplan.plan import Plan
from foreplan.runtime import Run, decisions, signals
from foreplan.runtime.decisions import OpenQuestion
from foreplan.runtime.run_builder import build_run
from foreplan.store import StoredRun
from foreplan.store.polling import DECISION_POLL_SECONDS
from foreplan.tools import Tool

_CANCEL_WAIT_SECONDS = 10

Row = str | int
"""A waiting call: the id of its step, or the number of its question."""


@dataclass(frozen=True)
class Approvals:
    """Records decisions without resuming the run, as a web handler would. This is `agent.desk`.

    The methods correspond to those of `Agent`. Each takes a run's id, a unique prefix of it, or
    "last". The first decision on a question stands, and a later one raises `AlreadyDecidedError`.
    """

    _runner: Runner
    _tools: Mapping[str, Tool]
    """All the agent's tools, including those of its sub-agents."""

    def load(self, run_id: str) -> Run:
        """Load a snapshot of a run, as `Agent.load` does."""
        with self._runner.journal() as journal:
            return build_run(StoredRun.load_current(journal, run_id))

    def approve(
        self,
        run_id: str,
        step: Row | Iterable[Row],
        *,
        args: Mapping[str, Any] | None = None,
        plan: Plan | str | None = None,
        choose: int | None = None,
        question: int | None = None,
        by: str | None = None,
    ) -> str:
        """Record the approval of waiting calls, or of a plan under review.

        Args:
            run_id: The run.
            step: The waiting step, or "plan" for a review; or several calls, as `decide` takes.
            args: Arguments of the call to change.
            plan: An edited version of the plan under review, to run instead.
            choose: Which of the question's `alternatives` to run, counting from 1.
            question: The number of the question that was shown, which must still be the open one.
            by: Who decides, for the record. Defaults to the login name.

        Returns:
            The run's full id.

        Raises:
            InputError: The step is not waiting for this approval, or an edited argument is invalid.
            PlanError: The edited plan fails the check.
        """
        if not isinstance(step, Row):
            if args or (plan, choose, question) != (None, None, None):
                raise InputError(
                    "`args`, `plan`, `choose` and `question` are for a single step. "
                    "To edit some of several calls, use `agent.desk.decide`."
                )
            return self.decide(run_id, approve=step, by=by)
        with self._runner.load_for_decision(run_id) as stored:
            pending = OpenQuestion(stored, self._tools, step, question)
            proposal = pending.question.plan
            if choose is not None:
                if plan is not None:
                    raise InputError("give either an edited plan or a choice, and not both.")
                proposal = pending.alternative(choose)
            if proposal and plan is not None and step != PLAN:
                raise InputError("a sub-agent's plan cannot be edited. Approve it, or reject it.")
            reply: Reply
            if proposal and not args and plan is None:
                reply = pending.approve_plan(proposal, ())
            elif proposal and not args and plan is not None:
                edited = self._runner.accept_edit(stored, plan)
                reply = pending.approve_plan(edited.plan, edited.tools)
            elif plan is not None and not proposal:
                raise InputError(
                    f"`{step}` is not a plan under review. Edit its arguments instead."
                )
            else:
                reply = pending.approve(args or {})
                if question is None and isinstance(step, str):
                    decisions.require_seen(stored, [reply.question])
            return self._record(stored, [reply], by)

    def skip(
        self,
        run_id: str,
        step: Row | Iterable[Row],
        reason: str | None = None,
        *,
        question: int | None = None,
        by: str | None = None,
    ) -> str:
        """Record that waiting calls are to be left out.

        Args:
            run_id: The run.
            step: The waiting step; or several calls, as `decide` takes.
            reason: Why, for the record.
            question: The number of the question that was shown, which must still be the open one.
            by: Who decides, for the record. Defaults to the login name.

        Returns:
            The run's full id.

        Raises:
            InputError: A step is not waiting for approval.
        """
        with self._runner.load_for_decision(run_id) as stored:
            pending = (OpenQuestion(stored, self._tools, row, question) for row in _rows(step))
            return self._record(stored, [each.skip(reason) for each in pending], by)

    def decide(
        self,
        run_id: str,
        *,
        approve: Row | Iterable[Row] = (),
        skip: Row | Iterable[Row] = (),
        edits: Mapping[Any, Mapping[str, Any]] | None = None,
        reason: str | None = None,
        by: str | None = None,
    ) -> str:
        """Record decisions on several waiting calls at once. Either all are recorded, or none.

        A call is named by its step, or by the number of its question. A number covers only the
        call that was shown under it.

        Args:
            run_id: The run.
            approve: The calls to approve.
            skip: The calls to leave out.
            edits: The arguments to change, by the call as `approve` names it.
            reason: Why the calls are left out, for the record.
            by: Who decides, for the record. Defaults to the login name.

        Returns:
            The run's full id.

        Raises:
            InputError: A call is not waiting for approval or is named twice, or an edit is invalid.
        """
        approved, edits = _rows(approve), edits or {}
        for row in edits.keys() - set(approved):
            raise InputError(f"`{row}` is edited, but not approved. Add it to `approve`.")
        with self._runner.load_for_decision(run_id) as stored:
            find = partial(OpenQuestion, stored, self._tools)
            approvals = [find(row).approve(edits.get(row, {})) for row in approved]
            skips = [find(row).skip(reason) for row in _rows(skip)]
            pairs = zip(approved, approvals, strict=True)
            decisions.require_seen(stored, (a.question for row, a in pairs if isinstance(row, str)))
            return self._record(stored, [*skips, *approvals], by)

    def reject(
        self,
        run_id: str,
        step: str,
        reason: str | None = None,
        *,
        question: int | None = None,
        by: str | None = None,
    ) -> str:
        """Record the rejection of a call, a question, a plan under review or an escalation.

        Args:
            run_id: The run.
            step: The waiting step, or "plan" for a review.
            reason: Why it is rejected, which the model is told.
            question: The number of the question that was shown, which must still be the open one.
            by: Who decides, for the record. Defaults to the login name.

        Returns:
            The run's full id.

        Raises:
            InputError: The step has no such question.
        """
        with self._runner.load_for_decision(run_id) as stored:
            reply = OpenQuestion(stored, self._tools, step, question).reject(reason)
            return self._record(stored, [reply], by)

    def answer(
        self,
        run_id: str,
        step: str,
        value: Any,
        *,
        question: int | None = None,
        by: str | None = None,
    ) -> str:
        """Record the answer to an `ask_user` question or an escalation.

        Args:
            run_id: The run.
            step: The step that asked.
            value: The answer, or for an escalation the guidance.
            question: The number of the question that was shown, which must still be the open one.
            by: Who decides, for the record. Defaults to the login name.

        Returns:
            The run's full id.

        Raises:
            InputError: The step has no such question, or the value has the wrong type.
        """
        with self._runner.load_for_decision(run_id) as stored:
            reply = OpenQuestion(stored, self._tools, step, question).answer(value)
            return self._record(stored, [reply], by)

    def settle(
        self,
        run_id: str,
        step: str,
        outcome: Settlement | str,
        result: Any = None,
        *,
        question: int | None = None,
        by: str | None = None,
    ) -> str:
        """Record the decision on an interrupted write, whose status is `unknown`.

        Args:
            run_id: The run.
            step: The interrupted step.
            outcome: "happened" if the write took effect, "again" to repeat it, or "skip".
            result: With "happened", the result of the call. Required if later steps use it.
            question: The number of the question that was shown, which must still be the open one.
            by: Who decides, for the record. Defaults to the login name.

        Returns:
            The run's full id.

        Raises:
            InputError: The step has no such question, or the outcome or the result is invalid.
        """
        with self._runner.load_for_decision(run_id) as stored:
            reply = OpenQuestion(stored, self._tools, step, question).settle(outcome, result)
            return self._record(stored, [reply], by)

    def signal(
        self,
        run_id: str,
        name: str,
        value: Any = None,
        *,
        untrusted: bool = False,
        key: str | None = None,
        by: str | None = None,
    ) -> str:
        """Record a signal, which is kept until a `wait_for` takes it. See `Agent.signal`.

        Returns:
            The run's full id.

        Raises:
            InputError: The run has ended or takes no such signal, the value has the wrong type, or
                the key has been used with another value.
        """
        with self._runner.load_for_decision(run_id) as stored:
            signals.send(stored, self._tools, name, value, untrusted=untrusted, key=key, by=by)
            return stored.id

    async def cancel(self, run_id: str) -> Run:
        """Cancel a run, and return it after waiting up to ten seconds for its owner to stop."""
        with self._runner.load_for_decision(run_id) as stored:
            decisions.cancel(stored)
            deadline = time.monotonic() + _CANCEL_WAIT_SECONDS
            while stored.journal.owner(stored.id) and time.monotonic() < deadline:  # noqa: ASYNC110
                await asyncio.sleep(DECISION_POLL_SECONDS)
        return self.load(stored.id)

    def _record(self, stored: StoredRun, replies: list[Reply], by: str | None) -> str:
        decisions.record(stored, self._tools, replies, by)
        return stored.id


def _rows(given: Row | Iterable[Row]) -> list[Row]:
    rows = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    for row in rows:
        if not isinstance(row, Row) or isinstance(row, bool):
            raise InputError(
                f"a call is named by its step or its question's number, not a {type(row).__name__}."
            )
    return rows


def answer_escalation(approvals: Approvals, run_id: str, guidance: str) -> str:
    """Answer a run's escalation, whichever step it is about, and return the run's full id."""
    for question in approvals.load(run_id).questions:
        if question.kind is QuestionKind.ESCALATION:
            return approvals.answer(run_id, str(question.step), guidance, question=question.number)
    raise InputError(f"run {run_id} has not escalated, so it takes no guidance. Leave it out.")
