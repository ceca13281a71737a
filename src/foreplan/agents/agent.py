"""`Agent`, the main entry point for planning, running and resuming."""

import math
import os
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Mapping
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Self

from foreplan._util.concurrency import run_blocking
from foreplan._util.text import suggest
from foreplan.agents import background, streams
from foreplan.agents.approvals import Approvals, Row, answer_escalation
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
from foreplan.agents.executor import LocalExecutor
from foreplan.agents.library import PlanLibrary, SavedPlan, library_folder
from foreplan.agents.output_types import OutputType
from foreplan.agents.requests import (
    RequestValidator,
    ResumeRequest,
    RunOptions,
    RunRequest,
    require_name,
    stored_inputs,
)
from foreplan.agents.runner import LocalRunner, Service, runner_for
from foreplan.agents.signals import Signal, declare_signals
from foreplan.agents.threads import start_and_wait, with_thread_variables
from foreplan.engine import Approval, Limits, Recovery, RunStatus, Settlement
from foreplan.engine.limits import require_number
from foreplan.errors import InputError, LeaseError
from foreplan.models import ModelSettings
from foreplan.models.recording import Recorder
from foreplan.models.resolve import ModelLike
from foreplan.plan import Checked, Plan, ToolSpec
from foreplan.plan.values.display import to_jsonable
from foreplan.planners import Planner
from foreplan.runtime import Run, Watcher
from foreplan.runtime.run import Output, ignore_progress
from foreplan.runtime.run_context import stored_context
from foreplan.runtime.secrets import Vault
from foreplan.runtime.threads import Thread
from foreplan.runtime.usage import pricing_of
from foreplan.store import RunSummary
from foreplan.store.sqlite import IN_MEMORY, store_path
from foreplan.tools import Tool
from foreplan.tools.functions import as_tools, tool_credentials

if TYPE_CHECKING:
    from types import UnionType

    from typing_extensions import TypeForm

    from foreplan.runtime.dry_run import DryRun

Inputs = Mapping[str, Any] | None
Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


class Agent(Generic[Output]):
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
            Defaults to the agent file's id, then to a name that changes with the set of tools.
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
        candidates: The most plans to sample and try for a goal. One runs if two thirds of that
            number agree on the output and the writes. Otherwise a person is asked to choose.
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
        self._approval, self._review = Approval(approve), review
        self._instructions = parse_instructions(instructions)
        self._output_type = OutputType.of(output_type)
        path = store_path(None if isinstance(store, Service) else store)
        self.library = PlanLibrary(library_folder(library, path))
        critic_model = auxiliary_model(self.model, "critic", critic, base_url, recorder)
        local_executor = LocalExecutor(
            loaded,
            self.model,
            parse_price(price),
            build_planner(
                planner, self.tools.values(), self.model, self_review, critic_model, candidates
            ),
            self.recovery,
            own_models,
            auxiliary_model(self.model, "executor", executor, base_url, recorder),
            self.library if library or str(path) != IN_MEMORY else None,
            tool_credentials(self.tools),
            output_type=self._output_type,
            model_settings=self.definition.model_settings | self.model_settings,
        )
        self._watch = watch or ignore_progress
        # `validator` and `runner` are internal. The command line, viewer and workers use them.
        self.validator = RequestValidator(local_executor, takes_turns)
        if isinstance(store, Service):
            self.runner = runner_for(store, self._watch)
        else:
            # Absolute, because a tool may change the working directory.
            location = path if str(path) == IN_MEMORY else path.absolute()
            self.runner = LocalRunner(self.validator, location, self._watch, self.name)
            if self.limits.dollars is not None:  # fail now if the price is unknown
                pricing_of(self.model, local_executor.price, self.limits)
        self.desk = Approvals(self.runner, self.tools)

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
            thread: The name of a conversation whose results the plan may use. Give it to
                `execute` too.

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
        is_weak = isinstance(plan, Plan) and plan.by_weak_model
        request = self._request(
            inputs, context, plan=plan, thread=thread, repair=repair, by_weak_model=is_weak
        )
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
        is_weak = isinstance(plan, Plan) and plan.by_weak_model
        request = self._request(
            inputs, context, goal=goal, plan=plan, thread=thread, by_weak_model=is_weak
        )
        key = key if key is None else require_name("a key", key)
        return await self.runner.enqueue(await with_thread_variables(self.runner, request), key)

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

        The undo is a run of its own, with no model. A second call only resumes it. The undone run
        is cancelled if it was waiting, and can no longer be resumed or retried.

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

    def run_options(self) -> RunOptions:
        """Return the settings that the agent applies to a run. For Foreplan's own use."""
        return RunOptions(
            self.limits,
            self.recovery,
            self._approval,
            self._review,
            instructions=self._instructions,
            output_schema=self._output_type.schema,
            model_settings=self.model_settings,
        )

    def _typed(self, run: Run) -> Run[Output]:
        return self._output_type.convert(run)

    def _request(self, inputs: Inputs, context: Inputs = None, **fields: Any) -> RunRequest:
        fields["context"] = stored_context(context)
        return RunRequest(
            self.run_options(), stored_inputs(inputs), to_jsonable(self.origin), **fields
        )


async def resume_after_decision(
    agent: Agent, run_id: str, if_owned: Callable[[], None] = lambda: None, inputs: Inputs = None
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
    agent: Agent,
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


def _paths(given: Paths | None) -> list[Path]:
    listed = [given] if isinstance(given, str | os.PathLike) else given or ()
    return [Path(path) for path in listed]
