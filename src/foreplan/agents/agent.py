"""`Agent`, the main entry point: its settings, and the ways to start a run.

Its methods for a run that exists, such as `resume` and `approve`, are in `control`.
"""

import os
from collections.abc import Callable, Iterable
from contextlib import AbstractAsyncContextManager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from foreplan._util.concurrency import run_blocking
from foreplan._util.text import suggest
from foreplan.agents import background
from foreplan.agents.config import (
    auxiliary_model,
    build_planner,
    load_agent,
    parse_instructions,
    parse_model_settings,
    parse_price,
    resolve_agent_models,
    runs_in_turns,
)
from foreplan.agents.control import Inputs, RunControl
from foreplan.agents.executor import LocalExecutor
from foreplan.agents.library import PlanLibrary, SavedPlan, library_folder
from foreplan.agents.output_types import OutputType
from foreplan.agents.requests import (
    RequestValidator,
    RunOptions,
    RunRequest,
    require_name,
    stored_inputs,
)
from foreplan.agents.runner import LocalRunner, Service, runner_for
from foreplan.agents.signals import Signal, declare_signals
from foreplan.agents.threads import start_and_wait, with_thread_variables
from foreplan.engine import Approval, Limits, Recovery
from foreplan.engine.limits import require_number
from foreplan.errors import InputError
from foreplan.models import ModelSettings
from foreplan.models.recording import Recorder
from foreplan.models.resolve import ModelLike
from foreplan.plan import Checked, Plan, ToolSpec
from foreplan.plan.values.display import to_jsonable
from foreplan.planners import Planner
from foreplan.runtime import Run, Watcher
from foreplan.runtime.run import Output, ignore_progress
from foreplan.runtime.run_context import stored_context
from foreplan.runtime.threads import Thread
from foreplan.runtime.usage import pricing_of
from foreplan.store.sqlite import IN_MEMORY, store_path
from foreplan.tools import Tool
from foreplan.tools.functions import as_tools, tool_credentials

if TYPE_CHECKING:
    from types import UnionType

    from typing_extensions import TypeForm

    from foreplan.runtime.dry_run import DryRun

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


class Agent(RunControl[Output]):
    """Plans how to reach a goal with a set of tools, checks the plan, and runs it.

    The model writes the plan as a Python script. Steps run as soon as their dependencies are done,
    and each is recorded in the store, so a run can wait for a person or survive a crash. One agent
    can serve many runs, including concurrent ones.

    Example:
        ```python
        from foreplan import Agent, tool

        @tool(effect="read")
        def temperature(city: str) -> float:
            "Return the current temperature in degrees Celsius."
            return {"Oslo": 4.0, "Rome": 17.5}[city]

        agent = Agent([temperature], model="ollama:qwen3:4b")
        run = agent.run_sync("How much warmer is Rome than Oslo?")
        print(run.status, run.output)
        ```

    Args:
        tools: The tools that plans may call. A plain function without `@tool` counts as a write.
        model: A model name such as "ollama:qwen3:4b", a pydantic-ai model or a `Model`. Defaults
            to `FOREPLAN_MODEL`, then to the agent file's model, then to the embedded model.
        instructions: Standing rules for the model, such as a company's policy. It sees all of them
            whenever it plans, revises or answers. They may fill a quarter of its context.
        output_type: The type of `Run.output`: any type that pydantic can validate, or a JSON
            Schema as a dict. An output that does not fit goes back to the model.
        name: Tells this agent's runs from others' in a store, since a worker takes only its own.
            Defaults to the agent file's id, then to a name that is made from the tools' names.
        base_url: The address of the model's server.
        model_settings: The model's temperature, reasoning effort and context size. They override
            those in agent files, and a run keeps them when it is resumed.
        price: The model's price in dollars per million input and output tokens, and optionally
            cache reads and writes. A limit in dollars needs it if the price is not already known.
        store: The SQLite file in which runs are stored, or ":memory:". Defaults to
            `FOREPLAN_STORE`, then to .foreplan/runs.db. With a `Temporal`, runs are stored there
            and driven by its workers.
        limits: Limits on each run, such as its steps, model calls, time and cost.
        recovery: What a run may do when a step fails.
        approve: Which calls wait for a person's approval. With "marked", calls of tools that have
            `approve=True` do. "auto" adds writes planned by a SmolLM model, and "writes" adds
            every write.
        review: Whether each plan and each revision waits for a person before it runs.
        planner: The planning method: a name such as "graph", the path of a Python file that
            defines `PLANNER`, or a `Planner`. With "loop" there is no plan, and the model chooses
            its calls one turn at a time.
        candidates: The most plans to sample and try for a goal or a subgoal. The first runs if
            two thirds agree on the output and the writes. Otherwise a person is asked to choose.
            Defaults to 3 for the embedded model with tools, and otherwise to 1.
        self_review: Whether the model reviews and refines each plan before it runs.
        critic: A model that reviews and scores each plan instead, or "same" for `model`.
        executor: The model that carries out subgoals. Defaults to `model`.
        library: The folder of saved plans. Defaults to `FOREPLAN_LIBRARY`, then to `plans`
            next to the store.
        subagents: The paths of agent files, which plans may call by their ids.
        skills: The folders of skills, which plans may call by their names.
        signals: The outside events that plans may wait for. The planner is shown each `Signal`.
        file: The agent file that defines this agent. Prefer `from_file`.
        record: A file in which to record the model's replies, for the model "replay:FILE".
        watch: A callback that gets a `Progress` as the plan is written and as the run advances.

    Attributes:
        name: The name that its runs are stored with.
        tools: The tools, by name.
        model: The resolved `Model`.
        model_settings: The settings that were given for it.
        limits: The limits of new runs.
        recovery: The recovery policy of new runs.
        library: The saved plans, as a `PlanLibrary`.
        desk: Has `approve`, `skip`, `reject`, `answer` and `settle` methods that only record the
            decision, without resuming the run. Its `decide` approves, edits and skips at once.
        definition: The contents of the agent file, or defaults if there is none.

    Raises:
        InputError: An argument or an agent file is invalid, or two options conflict.
    """

    def __init__(
        self,
        tools: Iterable[Tool | Callable[..., Any]] = (),
        model: "ModelLike | None" = None,
        *,
        instructions: str | None = None,
        output_type: "TypeForm[Output] | UnionType | dict[str, Any] | None" = None,
        name: str | None = None,
        base_url: str | None = None,
        model_settings: ModelSettings | None = None,
        price: tuple[float, ...] | None = None,
        store: str | os.PathLike[str] | Service | None = None,
        limits: Limits | None = None,
        recovery: Recovery | None = None,
        approve: Approval | str = Approval.AUTO,
        review: bool = False,
        planner: str | Planner = "graph",
        candidates: int | None = None,
        self_review: bool = False,
        critic: "ModelLike | None" = None,
        executor: "ModelLike | None" = None,
        library: str | os.PathLike[str] | None = None,
        subagents: Paths = (),
        skills: Paths = (),
        signals: Iterable[Signal] = (),
        file: str | os.PathLike[str] | None = None,
        record: str | os.PathLike[str] | Recorder | None = None,
        watch: Watcher | None = None,
    ) -> None:
        if approve not in list(Approval):
            raise InputError(f"cannot approve {approve!r}.{suggest(str(approve), Approval)}")
        takes_turns = runs_in_turns(
            planner,
            has_file=bool(file),
            is_reviewed=self_review or bool(critic),
            candidates=candidates,
        )
        self.tools = as_tools(tools)
        sources = {"agent": _paths(file), "subagents": _paths(subagents), "skills": _paths(skills)}
        loaded = load_agent(
            self.tools, Path(file) if file else None, sources["subagents"], sources["skills"]
        )
        declared_signals = declare_signals(loaded, signals)
        self.definition, self.name = loaded.definition, background.agent_name(name, loaded)
        recorder = Recorder(record) if isinstance(record, str | os.PathLike) else record
        self.model, own_models = resolve_agent_models(loaded, model, base_url, recorder)
        self.model_settings = parse_model_settings(model_settings)
        self.limits = limits or Limits()
        self.recovery = recovery or Recovery()
        # Stored with each run, so that the command line can rebuild this agent to resume it.
        self.origin: dict[str, Any] = {"price": price, "record": recorder and str(recorder.path)}
        self.origin["name"] = self.name
        self.origin |= {key: [str(p.absolute()) for p in paths] for key, paths in sources.items()}
        self.origin |= declared_signals
        if isinstance(model, str | None):
            # If a resume named the model, it would override the sub-agents' own models.
            model_name = model if own_models else self.model.name
            self.origin |= {"model": model_name, "base_url": base_url}
        declared_type = OutputType.of(output_type)
        self._options = RunOptions(
            self.limits,
            self.recovery,
            Approval(approve),
            review,
            instructions=parse_instructions(instructions),
            output_schema=declared_type.schema,
            model_settings=self.model_settings,
        )
        path = store_path(None if isinstance(store, Service) else store)
        self.library = PlanLibrary(library_folder(library, path))
        critic_model = auxiliary_model(self.model, "critic", critic, base_url, recorder)
        local_executor = LocalExecutor(
            loaded,
            self.model,
            parse_price(price),
            build_planner(planner, self.tools.values(), self_review, critic_model, candidates),
            self.recovery,
            own_models,
            auxiliary_model(self.model, "executor", executor, base_url, recorder),
            self.library if library or str(path) != IN_MEMORY else None,
            tool_credentials(self.tools),
            output_type=declared_type,
            model_settings=self.definition.model_settings | self.model_settings,
            candidates=candidates,
        )
        self._watch = watch or ignore_progress
        # `validator` and `runner` are internal. The command line, viewer and workers use them.
        self.validator = RequestValidator(local_executor, takes_turns)
        if isinstance(store, Service):
            runner = runner_for(store, self._watch)
        else:
            # Absolute, because a tool may change the working directory.
            location = path if str(path) == IN_MEMORY else path.absolute()
            runner = LocalRunner(self.validator, location, self._watch, self.name, self._options)
            if self.limits.dollars is not None:  # fail now if the price is unknown
                pricing_of(self.model, local_executor.price, self.limits)
        super().__init__(runner, self.tools, declared_type)

    @classmethod
    def from_file(
        cls,
        path: str | os.PathLike[str],
        tools: Iterable[Tool | Callable[..., Any]] = (),
        model: "ModelLike | None" = None,
        **options: Any,
    ) -> Self:
        """Create an agent from a Markdown agent file.

        Args:
            path: The agent file.
            tools: The available tools. The agent and each sub-agent get those that they list.
            model: The model for all of them, which overrides any that their sidecars name.
            **options: Other arguments of `Agent`.

        Returns:
            The agent.

        Raises:
            InputError: A file is invalid, or lists a tool, sub-agent or skill that is not found.
        """
        return cls(tools, model, file=path, **options)

    @property
    def specs(self) -> list[ToolSpec]:
        """The specs of the tools, sub-agents and skills that the agent's plans may call."""
        return list(self.validator.executor.agent.specs.values())

    async def run(
        self,
        goal: str | None = None,
        *,
        inputs: Inputs = None,
        thread: str | None = None,
        context: Inputs = None,
        planning_override: bool | None = None,
    ) -> Run[Output]:
        """Plan how to reach a goal, check the plan, run it, and repair it if a step fails.

        Example:
            ```python
            run = await agent.run("How warm is Oslo?")
            print(run.output if run.status == "completed" else run.reason)
            ```

        Args:
            goal: What to do, in natural language. Optional for an agent file.
            inputs: Values that the plan can use by name.
            thread: The name of a conversation. The run waits for the thread's earlier runs to
                stop, and is given their goals, answers and results.
            context: Values for the tools, as `current_step().context`, such as who is asking. They
                are stored with the run, and no model is shown them.
            planning_override: `True` to make a plan, or `False` to run a tool loop, whatever the
                agent file or `planner` says.

        Returns:
            The run, once it has ended or is waiting for a person. If the model cannot be reached
            or writes no valid plan, the run has failed and its `reason` says why.

        Raises:
            InputError: The goal is empty, an input is invalid, the context cannot be stored, or
                a limit cannot be enforced.
            StoreError: The store cannot be read or written.
        """
        request = self._request(
            inputs, context, goal=goal, thread=thread, planning_override=planning_override
        )
        return self._typed(await start_and_wait(self.runner, request))

    def run_sync(
        self,
        goal: str | None = None,
        *,
        inputs: Inputs = None,
        thread: str | None = None,
        context: Inputs = None,
        planning_override: bool | None = None,
    ) -> Run[Output]:
        """Call `run` from synchronous code, with the same arguments, result and errors."""
        return run_blocking(
            self.run(
                goal,
                inputs=inputs,
                thread=thread,
                context=context,
                planning_override=planning_override,
            )
        )

    async def plan(
        self, goal: str | None = None, *, inputs: Inputs = None, thread: str | None = None
    ) -> Plan:
        """Make a plan for a goal, without running any tool or storing a run.

        Args:
            goal: What to do, in natural language. Optional for an agent file.
            inputs: Values that the plan can use by name.
            thread: The name of a conversation whose results the plan may use. The plan can then
                be run only in that thread.

        Returns:
            A plan that has passed the check, and can be passed to `execute`.

        Raises:
            InputError: The goal is empty, or an input is invalid.
            ModelError: The model cannot be reached, or its reply is unusable.
            PlanError: The model wrote no valid plan.
            LimitError: A limit was reached while planning.
        """
        from foreplan.agents import previews

        request = self._request(inputs, goal=goal, thread=thread, planning_override=True)
        earlier = await self.runner.read_thread(thread) if thread else Thread()
        return await previews.plan_for(self.validator, request, earlier, self._watch)

    def check(self, plan: Plan | SavedPlan | str, *, inputs: Inputs = None) -> Checked:
        """Check a plan against the agent's tools and limits, without running it.

        Args:
            plan: A `Plan`, a saved plan, or a plan's text.
            inputs: The values that the plan would be run with.

        Returns:
            The result, whose `faults` are the errors and whose `notes` are the warnings.

        Raises:
            InputError: The inputs of a saved plan are missing or unknown.
            PlanError: The tools have changed since a saved plan was saved.
        """
        return self.validator.check(plan, stored_inputs(inputs), self.run_options())

    async def dry_run(
        self,
        plan: Plan | SavedPlan | str,
        *,
        inputs: Inputs = None,
        thread: str | None = None,
        context: Inputs = None,
        reads: bool = False,
    ) -> "DryRun":
        """Show which calls a plan would make, without making any write or storing a run.

        Args:
            plan: A `Plan`, a saved plan, or a plan's text.
            inputs: Values that the plan can use by name.
            thread: The name of a conversation whose results the plan uses.
            context: Values for the tools, as for `run`.
            reads: Whether to make the reads, so that more of the writes' arguments are known.

        Returns:
            The calls that the plan would make, as far as they can be known.

        Raises:
            InputError: The inputs of a saved plan are missing or unknown.
            PlanError: The plan fails the check.
        """
        from foreplan.agents import previews

        request = self._request(inputs, context, plan=plan, thread=thread)
        request = await with_thread_variables(self.runner, request)
        checked = self.validator.check(plan, request.inputs, request.options).passed()
        return await previews.dry_run(self.validator, request, checked, self._watch, reads=reads)

    async def execute(
        self,
        plan: Plan | SavedPlan | str,
        *,
        inputs: Inputs = None,
        thread: str | None = None,
        context: Inputs = None,
        repair: bool = False,
    ) -> Run[Output]:
        """Check and run an existing plan, without calling the planner.

        Example:
            ```python
            run = await agent.execute("return weather(city)", inputs={"city": "Oslo"})
            ```

        Args:
            plan: A `Plan`, a saved plan, or a plan's text.
            inputs: Values that the plan can use by name.
            thread: The name of a conversation, as for `run`.
            context: Values for the tools, as for `run`.
            repair: Whether the model may revise the plan if it fails the check or a step fails.

        Returns:
            The run, once it has ended or is waiting for a person.

        Raises:
            InputError: An input is invalid, or a limit cannot be enforced.
            PlanError: The plan fails the check and `repair` is false, or the tools have changed
                since a saved plan was saved.
            StoreError: The store cannot be read or written.
        """
        request = self._request(inputs, context, plan=plan, thread=thread, repair=repair)
        return self._typed(await start_and_wait(self.runner, request))

    async def start(
        self,
        goal: str | None = None,
        *,
        plan: Plan | SavedPlan | str | None = None,
        key: str | None = None,
        inputs: Inputs = None,
        thread: str | None = None,
        context: Inputs = None,
    ) -> str:
        """Store a new run, for a worker or `wait` to carry out, and return at once.

        Example:
            ```python
            run_id = await agent.start("How warm is Oslo?", key="request-19")
            run = await agent.wait(run_id)
            ```

        Args:
            goal: What to do, as for `run`.
            plan: A plan to run instead, as for `execute`.
            key: Identifies the request. A second start with this key starts nothing.
            inputs: Values that the plan can use by name.
            thread: The name of a conversation, as for `run`.
            context: Values for the tools, as for `run`.

        Returns:
            The id of the new run, or of the one that has this key. The run is on disk by then.

        Raises:
            InputError: As for `run`, or the key has started a run for a different request.
            PlanError: The plan fails the check.
            StoreError: The store cannot be read or written.
        """
        if goal is not None and plan is not None:
            raise InputError("a run is started from a goal or from a plan. Give only one.")
        request = self._request(inputs, context, goal=goal, plan=plan, thread=thread)
        key = key if key is None else require_name("a key", key)
        return await self.runner.enqueue(await with_thread_variables(self.runner, request), key)

    def worker(
        self, *, max_runs: int | None = None, grace: float = background.GRACE_SECONDS
    ) -> AbstractAsyncContextManager[None]:
        """Carry out this agent's runs as they become due, for as long as an `async with` lasts.

        A run is due when it has been started, when a timer, a signal or a decision has arrived for
        it, and when its process has died. Any number of workers may share a store.

        Args:
            max_runs: The most runs to work on at once. Defaults to 32. Temporal takes none.
            grace: Seconds that calls in flight get to finish when the block ends.

        Returns:
            An async context manager. Runs that it leaves unfinished go to the next worker.

        Raises:
            InputError: `max_runs` or `grace` is invalid.
            StoreError: The store cannot be opened.
        """
        require_number("grace", grace, whole=False)
        return self.runner.worker(self, max_runs, grace)

    def run_options(self) -> RunOptions:
        """Return the settings that the agent applies to a run. For Foreplan's own use."""
        return replace(
            self._options,
            limits=self.limits,
            recovery=self.recovery,
            model_settings=self.model_settings,
        )

    def _request(self, inputs: Inputs, context: Inputs = None, **fields: Any) -> RunRequest:
        request = RunRequest(
            self.run_options(),
            stored_inputs(inputs),
            to_jsonable(self.origin),
            context=stored_context(context),
            **fields,
        )
        return request.with_author()


def _paths(given: Paths | None) -> list[Path]:
    listed = [given] if isinstance(given, str | os.PathLike) else given or ()
    return [Path(path) for path in listed]
