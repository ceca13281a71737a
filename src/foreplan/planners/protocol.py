"""The planner interface: a planner receives a `Brief` and returns a checked `Plan`.

A planner is any object with an async `plan` method. It needs no base class:

    class OneShotPlanner:
        async def plan(self, brief: Brief) -> Plan:
            tools = ", ".join(brief.checker.tools)
            asked = f"Tools: {tools}. Write a Python script to: {brief.goal}"
            reply = await brief.model.complete(Request((Message("user", asked),)))
            return brief.checker.check_text(reply.text).passed()

    agent = Agent(tools, planner=OneShotPlanner())

`plan` runs again from the start when a run is resumed during planning. Calls of `brief.model`
that it repeats exactly are answered from the journal, so build prompts from the brief alone, and
not from the clock or from random numbers.

To add a planner to Foreplan itself:

1. Put it in a module of this package, named after the method. `refine` is a short example.
   `common.prompting` has the usual parts: `select_tools`, `describe_task`, `signature_lookup`
   and `complete_and_parse`.
   To have a script written, checked and repaired, return
   `await confirmed_plan(replace(brief, background=...), GraphPlanner())`. That also handles
   `to_repair` and `candidates`.
2. Put its prompts in `foreplan/prompts/`, and load them with `foreplan.prompts.prompt`.
3. Add a line to `registry.PLANNERS`, which makes `--planner NAME` work and lists it in `--help`.
4. If users construct it with options, export it lazily from this package's `__init__`.
5. Test it with `foreplan.testing.ScriptedModel`, and add a row to `docs/methods.md`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from foreplan.engine import Limits
from foreplan.engine.snapshots import RevisionContext
from foreplan.errors import Diagnostic
from foreplan.models import Model
from foreplan.models.protocol import TextCallback, ignore_text
from foreplan.plan import Checker, Plan
from foreplan.planners.trials import TryPlan
from foreplan.tools.context import Notebook


class Example(NamedTuple):
    """A saved plan with its goal and inputs, to show to the model as a few-shot example."""

    goal: str
    inputs: Mapping[str, Any]
    plan: Plan


@dataclass(frozen=True)
class Brief:
    """Everything that a planner is given. Most need only `goal`, `inputs`, `checker` and `model`.

    Attributes:
        goal: What the user wants, in natural language.
        inputs: Values that the plan can use as variables, by name.
        checker: The static checker for this run's tools, inputs and step limit. Its `tools` maps
            each tool's name to its `ToolSpec`, and its `returns` is the type of the output.
        model: The model to plan with. Its calls are journaled and count against the run's limits.
        to_repair: The source of an existing plan to fix, or `None` to write a new plan.
        on_text: Called with the whole reply so far, to show progress to the user.
        on_draft: Called with each checked prefix of the plan, so that its reads can start early.
            `None` if no step may start before the plan is complete.
        objections: Problems with `to_repair` that the checker cannot find, such as review findings.
        background: Extra context for the prompt, such as the goals that a subgoal belongs to.
        input_descriptions: Descriptions of some of the inputs, by name.
        may_decline: Whether the model may reply that the goal cannot be reached.
        limits: The run's limits on steps, model calls, tokens, cost and time.
        examples: Saved plans for similar goals, the most similar first.
        notebook: A key-value store for JSON that survives a restart of the run.
        enlist: Wraps another model, such as a critic, so that its calls are journaled and limited
            like those of `model`.
        today: The date on which the run started, in ISO format.
        try_plan: Runs a plan's reads with its writes held, and returns a `Trial`. `None` if no
            tool may be called before the plan is accepted, as under `Agent.plan` or a review.
        may_rewrite: Whether the run's recovery policy lets a model rewrite a plan that fails.
        candidates: The most plans to compare in a vote. A planner that holds one says so with
            the attribute `takes_candidates`.
        request_review: Has a person review the plan that the planner returns. It takes the reason
            to show, and any other plans that the person may choose instead.
        on_rejected: Called with what is wrong with `model`'s latest reply, to store it for people.
        instructions: The user's standing rules, which every prompt must have whole.
        conversation: The earlier runs of the run's thread, as text for the prompt.
        earlier: The names of the `inputs` that come from those runs. `conversation` shows them.
    """

    goal: str
    inputs: dict[str, Any]
    checker: Checker
    model: Model
    to_repair: str | None = None
    on_text: TextCallback = ignore_text
    on_draft: Callable[[Plan], None] | None = None
    objections: tuple[Diagnostic, ...] = ()
    background: str = ""
    input_descriptions: Mapping[str, str] = field(default_factory=dict)
    may_decline: bool = False
    limits: Limits = field(default_factory=Limits)
    examples: Sequence[Example] = ()
    notebook: Notebook = field(default_factory=dict[str, Any])
    enlist: Callable[[Model], Model] = lambda model: model
    today: str | None = None
    try_plan: TryPlan | None = None
    may_rewrite: bool = True
    request_review: Callable[[str, Sequence[Plan]], None] = lambda reason, alternatives: None
    on_rejected: TextCallback = ignore_text
    instructions: str = ""
    conversation: str = ""
    earlier: Collection[str] = ()
    candidates: int = 1


class Planner(Protocol):
    """A planning method."""

    async def plan(self, brief: Brief) -> Plan:
        """Make a plan for a goal. No tool may be called, except through `brief.try_plan`.

        Args:
            brief: The goal, the inputs, the checker and the model.

        Returns:
            A plan that has passed `brief.checker`.

        Raises:
            PlanError: No valid plan was found.
        """


def takes_candidates(planner: Planner) -> bool:
    """Return whether a vote can confirm a planner's plans, or those of its subgoals."""
    return getattr(planner, "takes_candidates", False)


class SymbolicPlanner(ABC):
    """The base class of a planner whose plans come from a solver and are guaranteed correct.

    No model reviews or rewrites such a plan, and its run may have no model at all. The class is
    here so that callers can test for it without importing a solver.
    """

    @abstractmethod
    async def replan(self, brief: Brief, context: RevisionContext) -> Plan | None:
        """Plan again from the current state, after a failure.

        Args:
            brief: The brief of the run.
            context: The running plan, its progress and its failures.

        Returns:
            The whole new plan, including every finished or committed step, or `None` if the running
            plan was not made by this planner.

        Raises:
            PlanError: The goal can no longer be reached.
        """
