"""Requests to start or resume a run, and their validation.

A request is plain data, which a client can build without having the agent's tools. With Temporal
it is sent to a worker, so its field names are a stored format, which "stored" pins where they
differ. `RequestValidator` runs where the tools are, and turns a request into the events that start
or resume the run.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from datetime import date
from functools import cached_property, lru_cache
from typing import Any, Self

from foreplan._util.text import suggest
from foreplan.agents.executor import LocalExecutor
from foreplan.agents.library import SavedPlan
from foreplan.engine import Approval, Limits, Recovery
from foreplan.engine.events import Event, PlanAccepted, RunResumed, RunStarted
from foreplan.engine.limits import with_model_defaults
from foreplan.engine.policy import RULES
from foreplan.engine.snapshots import build_plan_progress
from foreplan.errors import InputError
from foreplan.models import ModelSettings
from foreplan.plan import Checked, Plan
from foreplan.plan.plan import parse_any
from foreplan.plan.script import Symbols
from foreplan.plan.spec import RESERVED_NAMES, Schema
from foreplan.plan.steps import ParseResult, tools_called
from foreplan.plan.values.conversion import to_value
from foreplan.planners.protocol import SymbolicPlanner
from foreplan.runtime.executor import ChildRef, GivenSettings, Prices
from foreplan.runtime.planning import specs_for
from foreplan.runtime.secret_flow import SecretPlaces, secret_parameters, secret_paths
from foreplan.runtime.secrets import Vault
from foreplan.runtime.subruns import child_run_id
from foreplan.runtime.undo import UndoPlanner
from foreplan.store import StoredRun

_PARSES_KEPT = 8


@dataclass(frozen=True)
class RunOptions:
    """The settings that an agent applies to a run."""

    limits: Limits
    recovery: Recovery
    approval: Approval
    review: bool
    instructions: str = ""
    output_schema: dict[str, Any] = field(default_factory=dict)
    model_settings: ModelSettings = field(default_factory=ModelSettings)

    def with_defaults(self, defaults: Self) -> Self:
        """Fill unset options from a worker's.

        A person is asked if either side requires it, and the instructions of both sides apply.
        """
        use_default = defaults.approval is Approval.WRITES or self.approval is Approval.AUTO
        return replace(
            self,
            limits=replace(defaults.limits, **_changed_limits(self.limits, Limits())),
            recovery=defaults.recovery if self.recovery == Recovery() else self.recovery,
            approval=defaults.approval if use_default else self.approval,
            review=self.review or defaults.review,
            instructions=_joined(defaults.instructions, self.instructions),
            output_schema=self.output_schema or defaults.output_schema,
            model_settings=defaults.model_settings | self.model_settings,
        )


@dataclass(frozen=True)
class RunRequest:
    """A request for a new run, of a goal or of an existing plan.

    Attributes:
        options: The run's settings.
        inputs: The inputs, as plan values.
        origin: What the command line needs to rebuild the agent.
        goal: The goal to plan for.
        planning_override: Whether to plan, if that overrides the agent's own setting.
        plan: The plan to run instead of planning.
        repair: Whether the model may revise `plan`.
        by_weak_model: Whether a model that is not trusted with writes wrote `plan`.
        thread: The name of the conversation that the run belongs to.
        context: What the run's tools are told, as stored values.
        untrusted: The untrusted tools on whose results some of the inputs depend.
        planned_in_thread: Whether a model wrote `plan` after reading `thread`.
    """

    options: RunOptions = field(metadata={"stored": "terms"})
    inputs: dict[str, Any]
    origin: dict[str, Any] = field(default_factory=dict)
    goal: str | None = None
    planning_override: bool | None = None
    plan: Plan | SavedPlan | str | None = None
    repair: bool = False
    by_weak_model: bool = False
    thread: str | None = None
    context: dict[str, Any] = field(default_factory=dict)
    untrusted: list[str] = field(default_factory=list)
    planned_in_thread: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.goal, str | None):
            raise InputError(f"a goal is a string, and not of type {type(self.goal).__name__}.")
        if self.plan is not None:
            _require_plan(self.plan)
        if self.thread is not None:
            require_name("a thread's name", self.thread)

    def with_author(self) -> Self:
        """Return the request with what only a `Plan` object knows of who wrote it.

        Raises:
            InputError: A model wrote the plan for another thread.
        """
        if not isinstance(plan := self.plan, Plan):
            return self
        if plan.thread not in (None, self.thread):
            raise InputError(
                f"this plan was written for the thread `{plan.thread}`, and may quote it. "
                f"Run it with thread={plan.thread!r}."
            )
        return replace(self, by_weak_model=plan.by_weak_model, planned_in_thread=bool(plan.thread))

    def with_secrets(self, places: SecretPlaces) -> Self:
        """Return the request with a secret in place of each plain input in these places."""
        return replace(self, inputs=places.mark(self.inputs))


@dataclass(frozen=True)
class ResumeRequest:
    """A request to resume a run.

    Attributes:
        options: The settings of the agent that resumes it.
        limits: The limits that were passed to `Agent.resume`.
        retry: Whether to retry the failed steps.
    """

    options: RunOptions = field(metadata={"stored": "terms"})
    limits: Limits | None = field(metadata={"stored": "asked"})
    retry: bool

    def merged_limits(self, current: Limits, initial: Limits) -> Limits:
        """Return the limits to resume with, given the run's current and initial ones.

        Limits passed to `resume` always apply. The agent's own apply too, unless they would undo
        an earlier increase.
        """
        changes = {
            name: value
            for name, value in _changed_limits(self.options.limits, initial).items()
            if (now := getattr(current, name)) == getattr(initial, name)
            or (isinstance(now, int | float) and value > now)
        }
        return replace(current, **changes | _changed_limits(self.limits or Limits(), Limits()))


@dataclass(frozen=True)
class RequestValidator:
    """Validates requests against an agent's tools, and returns the events that carry them out.

    Attributes:
        executor: The agent's tools, model and planner.
        takes_turns: Whether the agent runs turn by turn unless a request says otherwise.
    """

    executor: LocalExecutor
    takes_turns: bool

    @cached_property
    def _parse(self) -> Callable[[str, frozenset[str]], tuple[ParseResult, str | None]]:
        """A cached parser of a plan and its input names, as a server runs one script many times."""
        find_tool = self.executor.checker({}).find_tool
        return lru_cache(_PARSES_KEPT)(
            lambda text, names: parse_any(text, Symbols(find_tool, names))
        )

    @cached_property
    def _checks(self) -> Callable[[str, str], list[Checked]]:
        """Returns the list that holds a script's check, once it is made, for a `cache_key`."""
        return lru_cache(_PARSES_KEPT)(lambda text, key: [])

    @cached_property
    def _secret_parameters(self) -> list[str]:
        agents = self.executor.agent.all_agents()
        return secret_parameters(spec for agent in agents for spec in agent.specs.values())

    def secret_inputs(self, request: RunRequest) -> SecretPlaces:
        """Find the plain inputs that may reach a `SecretStr` parameter, by their names alone."""
        if not request.inputs or not self._secret_parameters:
            return SecretPlaces()
        plan, specs = request.plan, self.executor.specs
        if isinstance(plan, str):
            names = self.executor.agent.definition.defaults | request.inputs
            steps = self._parse(plan, frozenset(names))[0].steps
        else:
            steps = (plan.plan if isinstance(plan, SavedPlan) else plan).steps if plan else ()
        delegates = any(name in specs and specs[name].is_delegate for name in tools_called(*steps))
        may_be_planned = plan is None or request.repair or delegates
        paths = secret_paths(steps, self.executor.checker({}).find_tool)
        return SecretPlaces(paths, self._secret_parameters if may_be_planned else [])

    def check(
        self, plan: Plan | SavedPlan | str, inputs: Mapping[str, Any], options: RunOptions
    ) -> Checked:
        """Check a plan, with the agent file's default inputs filled in."""
        _require_plan(plan)
        given = self.executor.agent.definition.defaults | dict(inputs)
        checker = self.executor.checker(given, options.limits.steps)
        checker = checker.returning(options.output_schema)
        if isinstance(plan, str):
            known = self._checks(plan, key) if (key := checker.cache_key) else []
            if not known:
                parsed = self._parse(plan, frozenset(checker.symbols.inputs))
                known.append(checker.require_output(checker.check_parsed(*parsed)))
            return known[0]
        if isinstance(plan, SavedPlan):
            plan.require_compatible(self.executor.specs, given)
            plan = plan.plan
        return checker.require_output(checker.check(plan))

    async def initial_events(self, request: RunRequest) -> list[Event]:
        """Validate a run request, and return the first events of the run.

        Raises:
            InputError: The goal or an input is invalid, or a limit cannot be enforced.
            PlanError: The request's plan fails the check, and may not be repaired.
        """
        await self._require_enforceable(request.options.limits, {})
        if (plan := request.plan) is None:
            return [self.start_for_goal(request)]
        start = self._run_started(request, self.executor.agent.definition.defaults | request.inputs)
        checked = self.check(plan, start.inputs, request.options)
        if request.repair and checked.faults:
            text = str(plan.plan if isinstance(plan, SavedPlan) else plan)
            return [replace(start, needs_plan=True, to_repair=text)]
        if not request.repair:
            start = replace(start, recovery=replace(start.recovery, remedies=()))
        return [start, replace(self.accept(checked.passed()), by_weak_model=request.by_weak_model)]

    def start_for_goal(self, request: RunRequest) -> RunStarted:
        """Return the event that starts a run from a goal, with a planner or turn by turn."""
        goal = request.goal if request.goal and request.goal.strip() else None
        has_file, override = self.executor.agent.definition.path, request.planning_override
        if not goal and not has_file:
            raise InputError("the goal is empty. Say what is to be done.")
        start = replace(self._run_started(request, request.inputs), goal=goal)
        if has_file or (self.takes_turns if override is None else not override):
            return self.executor.in_turns(start, override)
        has_solver = isinstance(self.executor.planner, SymbolicPlanner)
        limits = start.limits if has_solver else with_model_defaults(start.limits)
        return replace(start, needs_plan=True, limits=limits)

    async def resume_event(self, stored: StoredRun, request: ResumeRequest) -> RunResumed:
        """Validate a resume request, and return the event that resumes the run.

        Raises:
            InputError: The run belongs to another agent, or a limit cannot be enforced.
            PlanError: The tools of the run, or of an unfinished child run, have changed.
        """
        executor, options = self.executor, request.options
        limits = request.merged_limits(stored.state.settings.limits, stored.start.limits)
        known = await executor.compatible_specs(stored)
        earlier = stored.state.settings.model_settings
        settings = self._given_settings(options, earlier)
        instructions, output_schema = self._added_by_worker(stored, options)
        executor.require_room_for(stored.state.instructions or instructions, earlier | settings)
        await _require_compatible_children(executor, stored)
        await self._require_enforceable(limits, stored.state.settings.prices)
        price = [part for part in executor.price or () if part is not None]
        prices = {executor.model.name: price} if price else {}
        resumed = RunResumed(
            limits, known, request.retry, options.approval, options.review, prices, RULES
        )
        return replace(
            resumed, model_settings=settings, instructions=instructions, output_schema=output_schema
        )

    def _added_by_worker(self, stored: StoredRun, options: RunOptions) -> tuple[str, Schema]:
        """Return the agent's instructions and output type, for a queued run that has none."""
        start = stored.start
        if stored.has_begun:
            return "", {}
        vault = Vault(stored.id, self.executor.credentials)
        needs_type = not start.output_schema and (start.needs_plan or start.turns)
        return (
            "" if start.instructions else vault.conceal(options.instructions),
            options.output_schema if needs_type else {},
        )

    async def undo_events(self, stored: StoredRun, options: RunOptions) -> list[Event]:
        """Validate a request to undo a run, and return the first events of the undo.

        Raises:
            InputError: The run belongs to another agent, or a limit cannot be enforced.
            PlanError: A compensation is missing, or does not take its write's result.
        """
        executor, journal = self.executor, stored.journal
        executor.require_own(stored)
        await self._require_enforceable(options.limits, {})
        policy = options.limits, options.recovery, options.approval
        planner = UndoPlanner(executor.compensations, executor.undo_specs, *policy)
        return planner.initial_events(journal.entries(stored.id), journal.decisions(stored.id))

    def accept_edit(self, stored: StoredRun, plan: Plan | str) -> PlanAccepted:
        """Check a person's edit of a plan under review, and return the event that accepts it."""
        state = stored.state
        checker = self.executor.checker(
            state.inputs, state.settings.limits.steps, state.settings.turns
        )
        checker = checker.returning({} if state.settings.turns else state.output_schema)
        text = plan if isinstance(plan, str) else plan.to_json()
        if state.plan:
            from foreplan.planners.revision.amendments import read_amendment

            amended = read_amendment(text, build_plan_progress(state), checker, is_patch=False)
            return self.accept(amended.plan)
        checked = checker.check_text(text) if isinstance(plan, str) else checker.check(plan)
        return self.accept(checker.require_output(checked).passed())

    def accept(self, plan: Plan) -> PlanAccepted:
        """Return the event that accepts a checked plan, with the specs of the tools it calls."""
        return PlanAccepted(plan, specs_for(plan, self.executor.specs))

    def _run_started(self, request: RunRequest, inputs: dict[str, Any]) -> RunStarted:
        settings = self._given_settings(request.options, {})
        self.executor.require_room_for(request.options.instructions, settings)
        return replace(_run_started(request, inputs), model_settings=settings)

    def _given_settings(self, options: RunOptions, earlier: GivenSettings) -> GivenSettings:
        """Return the settings to store. They name their model, since a resume may use another."""
        name, given = self.executor.model.name, options.model_settings.to_dict()
        return {name: earlier.get(name, {}) | given} if given else {}

    async def _require_enforceable(self, limits: Limits, prices: Prices) -> None:
        """Reject a concurrency limit on an unknown tool, or a cost limit without a price."""
        known = {name for agent in self.executor.agent.all_agents() for name in agent.specs}
        for name in limits.tool_concurrency.keys() - known - {*RESERVED_NAMES}:
            raise InputError(f"there is no tool `{name}` to limit.{suggest(name, known)}")
        await self.executor.pricing(prices, limits, {})


def require_name(what: str, name: object) -> str:
    """Return a key or a name. Raise `InputError` unless it is a printable string."""
    if not isinstance(name, str) or not name.strip() or not name.isprintable():
        raise InputError(f"{what} must be a printable string that is not empty, and not {name!r}.")
    return name


def stored_inputs(inputs: Mapping[str, Any] | None) -> dict[str, Any]:
    """Convert a caller's inputs to the values that plans use and the journal stores."""
    return {str(name): to_value(value) for name, value in (inputs or {}).items()}


def _changed_limits(limits: Limits, before: Limits) -> dict[str, Any]:
    """Return the limits that are set, and that differ from those in `before`."""
    unset = vars(Limits())
    return {k: v for k, v in vars(limits).items() if v not in (unset[k], getattr(before, k))}


def _joined(*instructions: str) -> str:
    return "\n\n".join(filter(None, dict.fromkeys(instructions)))


def _require_plan(plan: object) -> None:
    if not isinstance(plan, Plan | SavedPlan | str):
        raise InputError(
            f"a plan is a `Plan` or its text, and not a {type(plan).__name__}. "
            "Use `Plan.load(path)` for a file, or `Plan.from_dict(data)` for parsed JSON."
        )


def _run_started(request: RunRequest, inputs: dict[str, Any]) -> RunStarted:
    options = request.options
    return RunStarted(
        goal=None,
        inputs=inputs,
        limits=options.limits,
        needs_plan=False,
        recovery=options.recovery,
        approval=options.approval,
        review=options.review,
        origin=request.origin,
        today=date.today().isoformat(),
        thread=request.thread,
        planned_in_thread=request.planned_in_thread,
        context=request.context,
        instructions=options.instructions,
        output_schema=options.output_schema,
        untrusted=request.untrusted,
        rules=RULES,
    )


async def _require_compatible_children(executor: LocalExecutor, stored: StoredRun) -> None:
    if not any(spec.is_delegate for spec in stored.state.tools.values()):
        return
    for task in stored.state.tasks.values():
        spec = executor.specs.get(str(task.tool))
        if not spec or not spec.is_delegate or task.is_settled or not task.attempt:
            continue
        if child := StoredRun.load_if_exists(stored.journal, child_run_id(stored, task)):
            child_executor = executor.for_child(ChildRef.of(spec.name, task.args or {}))
            await child_executor.compatible_specs(child)
            await _require_compatible_children(child_executor, child)
