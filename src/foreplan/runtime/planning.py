"""Answers the commands that need a planner: for a plan, a revision, a diagnosis or a turn."""

import hashlib
import json
from collections import deque
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

from foreplan.engine import Cause, RunState, StepStatus, advance, commands, events, replay
from foreplan.engine.events import Event
from foreplan.engine.failures import Failure
from foreplan.engine.reuse import describe_unaccounted_writes
from foreplan.engine.snapshots import (
    RevisionContext,
    Turn,
    TurnContext,
    build_revision_context,
    build_turn_context,
)
from foreplan.engine.tasks import OUTPUT
from foreplan.errors import Diagnostic, ForeplanError, LimitError, PlanError
from foreplan.plan import Checker, Plan, ToolSpec
from foreplan.plan.plan import has_return
from foreplan.plan.steps import has_blocks, tools_called
from foreplan.planners import Brief, Planner
from foreplan.planners.budget import WithinBudget
from foreplan.planners.common.final_answer import with_final_answer
from foreplan.planners.protocol import Example, SymbolicPlanner
from foreplan.planners.trials import Trial, TrialStop, TryPlan, failed_line
from foreplan.runtime.evaluation import Evaluator
from foreplan.runtime.notebooks import StoredNotebook
from foreplan.runtime.trials import RunTrial
from foreplan.runtime.usage import Emit, TrackedModel
from foreplan.store.journal import run_depth
from foreplan.store.stored_run import StoredRun
from foreplan.tools.context import Notebook

if TYPE_CHECKING:
    from foreplan.planners.turns import TurnSettings

PlanningCommand = commands.RequestPlan | commands.Revise | commands.Diagnose | commands.TakeTurn

_EXAMPLES_KEY = "examples"
_UNFINISHED = (StepStatus.READY, StepStatus.RUNNING, StepStatus.WAITING, StepStatus.UNKNOWN)


@dataclass(frozen=True)
class RunPlanner:
    """The planner, the reviser and the turns of one run. Each plan from it has passed the checker.

    Attributes:
        planner: Writes the first plan.
        brief: The goal, the inputs and the checker. Its model is `model`.
        model: The run's model, which carries the run's context.
        specs: The agent's tools.
        find_examples: Returns saved plans for goals like the given one, if there is a library.
        turn_settings: The instructions and skills, if the model steers the run turn by turn.
        fit_output: Validates a value of the run's output type, or raises `PlanError`.
        conceal: Puts a reference in place of each secret that a value quotes.
    """

    planner: Planner
    brief: Brief
    model: TrackedModel
    specs: Mapping[str, ToolSpec]
    find_examples: Callable[[str, Checker], list[Example]] | None = None
    turn_settings: "TurnSettings | None" = None
    fit_output: Callable[[Any], Any] = lambda value: value
    conceal: Callable[[Any], Any] = lambda value: value

    def answer(
        self, command: PlanningCommand, stored: StoredRun, emit: Emit, run_trial: RunTrial
    ) -> Awaitable[list[Event]]:
        """Return the events that answer a command. Drafts and notebook entries go to `emit`.

        This is not a coroutine, so that the run's state is read before it can change.
        """
        state = stored.state
        match command:
            case commands.RequestPlan():
                calls = (event for event in stored.history if isinstance(event, events.ModelCalled))
                # A resumed planner may find all that it needs in its notebook.
                self.model.was_called = any(call.model == self.model.name for call in calls)
                return self._answer_request(emit, None if state.settings.review else run_trial)
            case commands.Revise():
                check = partial(self._check_revision, stored.history, state.plan)
                return self._answer_revise(
                    replace(build_revision_context(state), check_replay=check)
                )
            case commands.Diagnose():
                return self._answer_diagnose(build_revision_context(state))
            case commands.TakeTurn():
                return self._answer_turn(build_turn_context(state))

    async def write_plan(
        self,
        notebook: Notebook,
        on_draft: Callable[[Plan], None] | None = None,
        try_plan: TryPlan | None = None,
        request_review: Callable[[str, Sequence[Plan]], None] = lambda doubt, alternatives: None,
    ) -> Plan:
        """Have the planner write a plan that fits the limits."""
        brief = replace(
            self.brief,
            enlist=self.model.enlist,
            notebook=notebook,
            examples=self._examples(notebook),
            on_draft=on_draft,
            request_review=request_review,
            try_plan=None if self.brief.to_repair else try_plan,  # the plan is the user's
        )
        plan = await WithinBudget(self.planner, self.model.overrun).plan(brief)
        # A solver's plan has no output, and nor may that of a planner which ignores the type.
        is_missing = brief.checker.needs_output and not has_return(plan)
        return with_final_answer(plan, brief) if is_missing else plan

    async def take_turn(self, context: TurnContext) -> Turn:
        """Ask the model for its next move."""
        from foreplan.planners import turns

        assert self.turn_settings is not None
        return await turns.take_turn(self.brief, self.turn_settings, context)

    async def _answer_request(self, emit: Emit, run_trial: RunTrial | None) -> list[Event]:
        """Write the first plan. Without `run_trial`, no step may start before it is reviewed."""
        doubt: str | None = None
        alternatives: tuple[Plan, ...] = ()

        def emit_draft(draft: Plan) -> None:
            emit(events.PlanDrafted(draft, specs_for(draft, self.specs)))

        def request_review(reason: str, others: Sequence[Plan]) -> None:
            nonlocal doubt, alternatives
            alternatives = tuple(self.brief.checker.check(other).passed() for other in others)
            doubt = reason

        context = self.model.context
        notebook = StoredNotebook(context.notes, context.step, context.key, emit)
        try:
            if run_trial:
                try_plan = partial(self._try, run_trial)
                plan = await self.write_plan(notebook, emit_draft, try_plan, request_review)
            else:
                plan = await self.write_plan(notebook)
        except LimitError as error:
            return [events.LimitReached(str(error))]
        except ForeplanError as error:
            return [events.PlanningFailed(str(error))]
        tools = {s.name: s for each in (plan, *alternatives) for s in specs_for(each, self.specs)}
        is_weak = self.model.is_weak_author
        return [events.PlanAccepted(plan, tuple(tools.values()), is_weak, doubt, alternatives)]

    async def _try(
        self, run_trial: RunTrial, plan: Plan, *, patience: float | None = None
    ) -> Trial:
        key = hashlib.sha256(json.dumps([plan.to_dict(), patience]).encode()).hexdigest()[:16]
        tools = specs_for(plan, self.specs)
        trial = await run_trial(events.TrialStarted(plan, tools, key, patience))
        if trial.has_output and self.brief.checker.returns and has_return(plan):
            trial = self._with_checked_output(trial)
        return replace(trial, line=failed_line(plan, trial.failure)) if trial.failure else trial

    def _with_checked_output(self, trial: Trial) -> Trial:
        """Fail a trial whose output does not fit, before the run makes any write."""
        try:
            self.fit_output(trial.output)
        except PlanError as error:
            failure = Failure(OUTPUT, OUTPUT, Cause.INVALID, error.faults[0].message, None, ())
            return replace(trial, stop=TrialStop.FAILED, failure=failure, has_output=False)
        return trial

    async def _answer_revise(self, context: RevisionContext) -> list[Event]:
        try:
            if run_depth(self.model.context.run_id):  # the engine counts only the root run's
                await self._charge_revision(len(context.history))
            plan = await self._revise(context)
        except LimitError as error:
            return [events.LimitReached(str(error))]
        except ForeplanError as error:
            return [events.RevisionFailed(str(error), isinstance(error, PlanError))]
        return [events.PlanRevised(plan, specs_for(plan, self.specs), self.model.is_weak_author)]

    async def _answer_diagnose(self, context: RevisionContext) -> list[Event]:
        if isinstance(self.planner, SymbolicPlanner):  # such a run may have no model to ask
            return [events.Diagnosed("")]
        from foreplan.planners.revision import reviser

        try:
            return [events.Diagnosed(await reviser.diagnose(self.brief, context))]
        except ForeplanError:  # the person is asked anyway
            return [events.Diagnosed(None)]

    async def _answer_turn(self, context: TurnContext) -> list[Event]:
        try:
            exchange, move = await self.take_turn(context)
            if isinstance(move, Plan) and context.turns.plans and context.plans_made:
                await self._charge_revision(context.plans_made)
        except LimitError as error:
            return [events.LimitReached(str(error))]
        except ForeplanError as error:
            return [events.PlanningFailed(str(error))]
        if isinstance(move, events.Concluded):
            move = events.Concluded(self.conceal(move.message), self.conceal(move.result))
        if not isinstance(move, Plan):
            return [exchange, move]
        kind = events.PlanRevised if context.plans_made else events.PlanAccepted
        return [exchange, kind(move, specs_for(move, self.specs), self.model.is_weak_author)]

    async def _revise(self, context: RevisionContext) -> Plan:
        planner = self.planner
        if isinstance(planner, SymbolicPlanner) and (
            plan := await planner.replan(self.brief, context)
        ):
            return plan
        from foreplan.planners.revision import reviser

        return await reviser.revise(self.brief, context)

    def _examples(self, notebook: Notebook) -> list[Example]:
        if not self.find_examples:
            return []
        # A resumed run must send the same prompt to find its journaled reply, so these are saved.
        if _EXAMPLES_KEY not in notebook:
            found = self.find_examples(self.brief.goal, self.brief.checker)
            notebook[_EXAMPLES_KEY] = [(goal, args, plan.to_script()) for goal, args, plan in found]
        examples = []
        for goal, inputs, script in notebook[_EXAMPLES_KEY]:
            with suppress(PlanError):  # an earlier release may have written it
                examples.append(Example(goal, inputs, Plan.parse(script)))
        return examples

    def _check_revision(
        self, history: list[Event], old: Plan | None, new: Plan
    ) -> list[Diagnostic]:
        if not has_blocks([*(old.steps if old else ()), *new.steps]):
            return []
        return check_revision(history, new, specs_for(new, self.specs), self.model.context_tokens)

    async def _charge_revision(self, number: int) -> None:
        key = f"{self.model.context.run_id} {number}"
        await self.model.usage.charge(events.ChargeRequested("revisions", key))


def specs_for(plan: Plan, specs: Mapping[str, ToolSpec]) -> tuple[ToolSpec, ...]:
    """Return the specs of the tools that a plan calls."""
    return tuple(specs[name] for name in tools_called(*plan.steps) if name in specs)


def check_revision(
    history: Sequence[Event], plan: Plan, tools: tuple[ToolSpec, ...], context_tokens: int
) -> list[Diagnostic]:
    """Replay a revised plan on a copy of the run's state, without making any call.

    Returns:
        Diagnostics, if the plan would make a new write without reaching every committed one. A
        plan passes if that depends on the result of a new read. The engine then holds every new
        write until the committed ones are accounted for.
    """
    state = replay(history)
    state.settings.review = False
    initial_events = events.RunResumed(state.settings.limits), events.PlanRevised(plan, tools)
    with Evaluator({}, context_tokens) as evaluator:
        queue = deque(command for event in initial_events for command in advance(state, event))
        while queue and state.reuse.unaccounted:
            match queue.popleft():
                case commands.Evaluate(step) if state.tasks.get(step) in state.active.evaluating:
                    queue += advance(state, evaluator.evaluate(state, state.tasks[step]))
                case commands.Precheck(step) if state.tasks.get(step) in state.active.prechecking:
                    queue += advance(state, events.PrecheckPassed(step))
    if not state.reuse.unaccounted or not _has_new_write(state) or _is_waiting_for_call(state):
        return []
    failures = [Diagnostic(f"it fails: {task.error}") for task in state.repair.failures]
    return [*failures[:1], Diagnostic(describe_unaccounted_writes(state))]


def _has_new_write(state: RunState) -> bool:
    new = (task for task in state.tasks.values() if task.created_in == state.generation)
    return any(task.node.commits and task.tools and not task.reuse.source for task in new)


def _is_waiting_for_call(state: RunState) -> bool:
    """Return whether the replay stopped at a call whose result could let it continue."""
    calls = (task for task in state.tasks.values() if task.tool and task.status in _UNFINISHED)
    return not any(task.issued for task in state.reuse.deferred) and any(calls)
