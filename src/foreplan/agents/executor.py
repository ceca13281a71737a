"""The executor that calls an agent's tools, model and planner in this process."""

import logging
from collections.abc import Awaitable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Self

from foreplan.agents.config import default_candidates
from foreplan.agents.files.definition import LoadedAgent
from foreplan.agents.library import PlanLibrary
from foreplan.agents.output_types import OutputType
from foreplan.agents.thread_order import TakeOver, cannot_take_over, wait_for_turn
from foreplan.engine import Cause, Limits, Recovery, Remedy, Turns
from foreplan.engine.budget import Price
from foreplan.engine.events import (
    Event,
    LimitReached,
    RunStarted,
    StepCompleted,
    StepFailed,
    ThreadLoaded,
)
from foreplan.errors import InputError, PlanError
from foreplan.models import Model, ModelSettings
from foreplan.models.protocol import TextCallback
from foreplan.plan import Checker, ToolSpec
from foreplan.plan.spec import CALLBACK, SUBGOAL, THINK, WAIT_FOR, Schema, with_built_ins
from foreplan.plan.steps import walk
from foreplan.plan.values.preview import estimated_tokens, fits
from foreplan.plan.values.secrets import has_secrets
from foreplan.plan.values.serialization import dump_value, load_value
from foreplan.planners import Brief, Planner
from foreplan.planners.registry import find_world
from foreplan.runtime import subgoals
from foreplan.runtime.executor import ChildRef, GivenSettings, Prices
from foreplan.runtime.planning import PlanningCommand, RunPlanner
from foreplan.runtime.secrets import Vault, missing_secret_reason
from foreplan.runtime.streaming import PIECE_SECONDS, ReplyWriter
from foreplan.runtime.threads import Thread, describe_thread, read_thread
from foreplan.runtime.tool_calls import (
    MODEL_STEPS,
    Attempt,
    call_tool,
    share_context,
    validate_call,
)
from foreplan.runtime.tool_drift import require_compatible_tools
from foreplan.runtime.trials import RunTrial
from foreplan.runtime.undo import undo_specs
from foreplan.runtime.usage import (
    Emit,
    Pricing,
    TrackedModel,
    UsageTracker,
    WorkContext,
    pricing_of,
)
from foreplan.store import StoredRun
from foreplan.store.journal import run_depth
from foreplan.store.threads import runs_before
from foreplan.tools import Tool
from foreplan.tools.functions import compensations_of
from foreplan.tools.redaction import Credential

_GOAL_OF_A_GIVEN_PLAN = "Do what the plan that follows means to do."
_INSTRUCTIONS_SHARE = 4
"""Instructions may fill one part in so many of a model's context."""

logger = logging.getLogger("foreplan")


@dataclass(frozen=True)
class LocalExecutor:
    """The `runtime.executor.Executor` of one agent in this process.

    Attributes:
        agent: The agent's definition, tools, skills and sub-agents.
        model: Its model.
        price: The model's price, if the user gave one.
        planner: Writes the first plan of each run.
        recovery: How failures are retried and repaired.
        own_models: The models of the sub-agents that do not use their parent's.
        subgoal_model: The model of subgoals, if it is not the planner's.
        library: Saved plans, which the planner gets as examples.
        credentials: The secrets of all the agent's tools, since one tool may quote another's.
        output_type: The agent's output type, whose validators only this process has.
        piece_seconds: How long a reply's tokens are collected before they are stored.
        take_over: Drives a queued run that holds up a thread.
        model_settings: How its model is called, unless a run has settings of its own.
        candidates: The most plans to compare for a goal or a subgoal, if the user gave a number.
    """

    agent: LoadedAgent
    model: Model
    price: Price | None
    planner: Planner
    recovery: Recovery
    own_models: Mapping[LoadedAgent, Model] = field(default_factory=dict)
    subgoal_model: Model | None = None
    library: PlanLibrary | None = None
    credentials: tuple[Credential, ...] = field(default=(), repr=False)
    output_type: OutputType = field(default_factory=OutputType)
    piece_seconds: float = PIECE_SECONDS
    take_over: TakeOver = field(default=cannot_take_over, repr=False)
    model_settings: ModelSettings = field(default_factory=ModelSettings)
    candidates: int | None = None

    def settings_for(self, given: GivenSettings) -> ModelSettings:
        """Return the model's settings in a run that has been given these."""
        return self.model_settings | ModelSettings(**given.get(self.model.name, {}))

    def context_tokens(self, given: GivenSettings) -> int:
        """Return the model's context size in a run that has been given these settings."""
        return self.settings_for(given).context_tokens or self.model.context_tokens

    @cached_property
    def tools(self) -> Mapping[str, Tool]:
        others = self.compensations | self.agent.file_readers
        if not find_world(self.agent.tools.values()):
            return {**others, **self.agent.tools}
        from foreplan.classical.world import with_precondition_checks

        return {**others, **with_precondition_checks(self.agent.tools)}

    @cached_property
    def compensations(self) -> dict[str, Tool]:
        """Those of its own and its sub-agents' tools. They are not in `specs`, which plans see."""
        return compensations_of(t for one in self.agent.all_agents() for t in one.tools.values())

    @cached_property
    def undo_specs(self) -> dict[str, ToolSpec]:
        """The specs of what an undo may call."""
        specs = (spec for agent in self.agent.all_agents() for spec in agent.specs.values())
        return undo_specs(specs, self.compensations)

    @cached_property
    def specs(self) -> dict[str, ToolSpec]:
        """The specs of the agent's tools and sub-agents, and of the built-ins that depend on it."""
        subgoal = with_built_ins(self.agent.specs.values())[SUBGOAL]
        readers = {name: tool.spec for name, tool in self.agent.file_readers.items()}
        own = self.agent.specs | readers | {CALLBACK.name: CALLBACK, SUBGOAL: subgoal}
        return own | {WAIT_FOR.name: own.get(WAIT_FOR.name, WAIT_FOR)}

    async def call(
        self, attempt: Attempt, context: WorkContext, usage: UsageTracker, emit: Emit
    ) -> Event:
        # Even an empty vault is activated, since this or a concurrent call may return a secret.
        (vault := Vault(context.run_id, self.credentials)).activate()
        is_tool = attempt.spec.name not in MODEL_STEPS
        needs_secrets = is_tool and has_secrets([attempt.args, attempt.context])
        if needs_secrets and (missing := await self._prepare(attempt, context.run_id, vault)):
            return LimitReached(
                missing_secret_reason(attempt.step, missing), attempt.step, attempt.number
            )
        model = TrackedModel(self.model, context.pricing, context, usage, emit, vault)
        # Only a `think` outside any loop can be what a plan returns.
        if attempt.spec.name == THINK.name and "[" not in attempt.step:
            self._stream(model, vault)
        return await call_tool(attempt, self.tools, model)

    async def validate(self, call: Attempt, run_id: str) -> Event:
        (vault := Vault(run_id, self.credentials)).activate()
        if missing := await self._prepare(call, run_id, vault):
            return LimitReached(missing_secret_reason(call.step, missing), call.step)
        event = validate_call(self.tools.get(call.spec.name), call)
        error = event.error and vault.redact(event.error)
        given = load_value(dump_value(call.args))  # without the text of its secrets
        return replace(event, args=vault.conceal_for_approval(event.args, given), error=error)

    async def check_output(self, output: StepCompleted, schema: Schema, run_id: str) -> Event:
        vault = Vault(run_id, self.credentials)
        try:
            return replace(output, result=self.output_type.fit(schema, vault, output.result))
        except PlanError as error:
            return StepFailed(output.step, output.attempt, error.faults[0].message, Cause.INVALID)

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
        vault = Vault(context.run_id, self.credentials)
        model = TrackedModel(self.model, context.pricing, context, usage, emit, vault, vault.redact)
        self._stream(model, vault)
        state = stored.state  # which has what a worker has added to the request
        start = replace(
            stored.start, instructions=state.instructions, output_schema=state.output_schema
        )
        planner = self.run_planner(start, model, on_text, state.thread)
        return planner.answer(command, stored, emit, run_trial)

    async def _prepare(self, call: Attempt, run_id: str, vault: Vault) -> list[str]:
        """Share a call's context and get its secrets again. Return those that are missing."""
        if missing := vault.missing(call.context):
            return missing
        share_context(call, run_id)
        return await vault.unresolved(call.args, self.agent.tools)

    async def load_thread(self, stored: StoredRun) -> list[Event]:
        warnings = await wait_for_turn(stored, self.take_over)
        thread = read_thread(stored.journal, runs_before(stored.journal, stored.id))
        return [*self.describe_thread(stored, thread), *warnings]

    def describe_thread(self, stored: StoredRun, thread: Thread) -> list[Event]:
        """Return the events that tell a run of the earlier runs of its thread."""
        plan = stored.state.plan or stored.state.proposal
        taken = {*self.specs, *(step.id for step in walk(plan.steps if plan else ()))}
        tokens = self.context_tokens(stored.state.settings.model_settings)
        return describe_thread(thread, stored.start, taken, tokens)

    async def pricing(self, prices: Prices, limits: Limits, settings: GivenSettings) -> Pricing:
        stored = prices.get(self.model.name)
        price = self.price or (Price(*stored) if stored else None)
        return pricing_of(self.model, price, limits, self.settings_for(settings))

    async def compatible_specs(self, stored: StoredRun) -> tuple[ToolSpec, ...]:
        self.require_own(stored)
        specs = self.undo_specs if stored.state.undo else self.specs
        require_compatible_tools(stored.state, specs)
        current = (specs[name] for name in stored.state.tools if name in specs)
        return tuple(spec for spec in current if spec != WAIT_FOR)  # it keeps its declared signals

    def require_own(self, stored: StoredRun) -> None:
        """Raise `InputError` if a run belongs to another agent file."""
        definition = self.agent.definition
        if (owner := stored.start.agent) and (owner != definition.id or not definition.path):
            raise InputError(f"run {stored.id} belongs to the agent `{owner}`. Give its file.")

    def for_child(self, child: ChildRef) -> Self:
        if child.name == SUBGOAL:
            agent, model = self.agent, None if child.splits else self.subgoal_model
            own, shared = ModelSettings(), self.model_settings
        else:
            agent = self.agent.delegate(child.name)
            model, own = self.own_models.get(agent), agent.definition.model_settings
            shared = ModelSettings(context_tokens=self.model_settings.context_tokens)
        executor = replace(
            self, agent=agent, library=None, model_settings=shared | own, output_type=OutputType()
        )
        if model and model is not self.model:
            return replace(executor, model=model, price=None, model_settings=own)
        return executor

    async def child_start(self, args: dict[str, Any]) -> RunStarted:
        goal, inputs = self.agent.definition.split_arguments(args)
        start = RunStarted(goal, inputs, Limits(), needs_plan=False, recovery=self.recovery)
        return self.in_turns(start)

    def in_turns(self, start: RunStarted, planning_override: bool | None = None) -> RunStarted:
        """Return a run's first event, changed so that the model steers it, with no reviser."""
        definition = self.agent.definition
        inputs = definition.validate_inputs(start.goal, start.inputs)
        definition.first_message(start.goal, inputs, self.context_tokens({}), logger.warning)
        return replace(
            start,
            inputs=inputs,
            recovery=replace(start.recovery, remedies=()),
            turns=definition.turn_policy(planning_override),
            agent=definition.id if definition.path else None,
            output_schema=start.output_schema or definition.output_schema,
        )

    def require_room_for(self, instructions: str, given: GivenSettings) -> None:
        """Raise `InputError` if a run's instructions would leave a model too little context."""
        for model in filter(None, [self.model, self.subgoal_model] if instructions else []):
            tokens = self.context_tokens(given) if model is self.model else model.context_tokens
            if not fits(instructions, room := tokens // _INSTRUCTIONS_SHARE):
                raise InputError(
                    f"the instructions have about {estimated_tokens(instructions):,} tokens, and "
                    f"{model.name} has room for {room:,} of its {tokens:,}. They are "
                    "never cut. Shorten them, or use a model with a larger context."
                )

    def checker(
        self,
        inputs: Mapping[str, Any],
        steps: int | None = None,
        turns: Turns | None = None,
        *,
        any_signal: bool = True,
    ) -> Checker:
        """Return a checker for plans over this agent's tools. See `Checker` for the arguments."""
        if turns:
            return Checker(self.specs.values(), inputs, lenient=turns.lenient, any_signal=False)
        # A plan that an agent file wrote and saved may hold callbacks.
        specs = self.specs if self.agent.definition.path else self.agent.specs
        world = find_world(self.agent.tools.values())
        return Checker(
            specs.values(),
            inputs,
            steps,
            facts=world.facts if world else None,
            any_signal=any_signal,
        )

    def run_planner(
        self,
        start: RunStarted,
        model: TrackedModel,
        on_text: TextCallback,
        thread: ThreadLoaded | None = None,
    ) -> RunPlanner:
        """Return the `RunPlanner` for the run that begins with `start`, and knows `thread`."""
        earlier = thread.inputs if thread else {}
        inputs = earlier | start.inputs
        definition, skills = self.agent.definition, self.agent.skills
        # Nobody would send a signal that a model has made up.
        is_given = not start.needs_plan or start.to_repair is not None
        checker = self.checker(inputs, model.context.limits.steps, start.turns, any_signal=is_given)
        goal, planner, turn_settings = start.goal or _GOAL_OF_A_GIVEN_PLAN, self.planner, None
        vault = Vault(model.context.run_id, self.credentials)
        fit_output = partial(self.output_type.fit, start.output_schema, vault)
        if start.turns:
            from foreplan.agents.files.turn_rules import decide
            from foreplan.planners.turns import ResponseType, TurnSettings

            tokens = model.context_tokens
            goal = definition.first_message(start.goal, start.inputs, tokens, on_cut=model.warn)
            turn_settings = TurnSettings(
                definition.instructions,
                lambda name: self.agent.skill_instructions(skills[name]),
                ResponseType(start.output_schema, fit_output) if start.output_schema else None,
                partial(decide, definition),
            )
        else:
            checker = checker.returning(start.output_schema)
        brief = Brief(
            goal,
            inputs,
            checker,
            model,
            start.to_repair,
            on_text,
            on_rejected=model.reject_reply,
            limits=start.limits,  # later ones would change the prompt, and miss journaled replies
            today=start.today,
            instructions=start.instructions,
            conversation=thread.conversation if thread else "",
            earlier=earlier.keys(),
            may_rewrite=Remedy.APPROACH in start.recovery.remedies and start.limits.revisions != 0,
            candidates=self.candidates or (default_candidates(model) if self.agent.tools else 1),
        )
        if subgoal := start.origin.get(subgoals.ORIGIN_KEY):
            from foreplan.planners.subgoal import for_subgoal

            planner, brief = for_subgoal(brief, subgoal)
        find_examples = self.library.similar_examples if self.library else None
        return RunPlanner(
            planner,
            brief,
            model,
            self.specs,
            find_examples,
            turn_settings,
            fit_output,
            vault.conceal,
        )

    def _stream(self, model: TrackedModel, vault: Vault) -> None:
        """Have a model store its replies as it writes them, unless it works for a child run."""
        if not run_depth(model.context.run_id):
            model.new_writer = lambda n: ReplyWriter(n, model.emit, vault, self.piece_seconds)
