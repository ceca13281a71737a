"""The world that a solver plans over when its actions are real tools."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from foreplan._util.concurrency import run_in_thread
from foreplan.errors import ToolError, UnexpectedError
from foreplan.plan import Effect, ToolSpec
from foreplan.plan.facts import Fact, as_facts, parse_literal
from foreplan.tools import Tool

REQUIRE = "require_facts"


@dataclass(frozen=True)
class Method:
    """An HTN method: one way to decompose a task.

    Attributes:
        task: The task, with variables as its arguments, such as `(deliver ?parcel ?place)`.
        subtasks: The subtasks in order. Each is a task, a tool call such as `(load ?parcel)`, or an
            instruction in natural language for a model to carry out.
        requires: The facts that must hold for the method to apply.

    Raises:
        InputError: The task or a required fact is malformed.
    """

    task: str
    subtasks: Sequence[str] = ()
    requires: Sequence[str] = ()

    def __post_init__(self) -> None:
        for name in "subtasks", "requires":
            object.__setattr__(self, name, as_facts(getattr(self, name)))
        for source in self.task, *self.requires:
            parse_literal(source)


@dataclass(frozen=True, eq=False)
class World:
    """The observable state that the `pddl` and `htn` planners plan from.

    Pass it to an agent among its tools. It is itself the tool `require_facts`, which plans call to
    detect that the world has drifted from what the solver expected.

    Attributes:
        observe: Returns every fact that holds now, each as `"(at t1 depot)"` or `("at", "t1",
            "depot")`. It must have no side effects.
        methods: The HTN methods, for the `htn` planner.
        example: A goal in natural language and as facts, shown to the model that translates goals.
    """

    observe: Callable[[], Iterable[str | Sequence[Any]]]
    methods: Sequence[Method] = ()
    example: tuple[str, str] | None = None

    spec = ToolSpec(
        REQUIRE,
        "Fail unless these facts hold now.",
        parameters={
            "type": "object",
            "properties": {"facts": {"type": "array", "items": {"type": "string"}}},
            "required": ["facts"],
        },
        returns={"type": "boolean"},
        effect=Effect.READ,
        observes=True,
    )

    def facts(self) -> set[Fact]:
        """Observe the world.

        Returns:
            The facts that hold, each as a tuple of strings.

        Raises:
            ToolError: `observe` raised an exception.
            InputError: It returned a malformed fact.
        """
        try:
            observed = list(self.observe())
        except Exception as error:
            raise ToolError(f"the world cannot be observed: {error!r}. Fix `observe`.") from error
        return {found.fact for found in map(parse_literal, observed) if found.holds}

    async def invoke(self, args: Mapping[str, Any]) -> bool:
        """Return `True` if all of `args["facts"]` hold. Otherwise raise `UnexpectedError`."""
        facts = await run_in_thread(self.facts, name="observing")
        wanted = map(parse_literal, args["facts"])
        if false := [str(one) for one in wanted if (one.fact in facts) is not one.holds]:
            raise UnexpectedError(f"the world has drifted, and this is false: {' '.join(false)}")
        return True


def with_precondition_checks(tools: Mapping[str, Tool]) -> Mapping[str, Tool]:
    """Wrap the tools so that each call checks its preconditions in the world just as it starts.

    The plan's own check comes earlier, and since then the call may have waited long for an approval
    or had its arguments edited. With no `World` among them, the tools are returned unchanged.
    """
    world = next((tool for tool in tools.values() if isinstance(tool, World)), None)
    if not world:
        return tools
    return {
        name: _PreconditionChecked(tool, world) if tool.spec.requires else tool
        for name, tool in tools.items()
    }


@dataclass(frozen=True)
class _PreconditionChecked:
    """A tool that observes the world before each call, and fails if a precondition is false."""

    tool: Tool
    world: World

    @property
    def spec(self) -> ToolSpec:
        """The declaration of the tool `require_facts`."""
        return self.tool.spec

    @property
    def takes_values(self) -> bool:
        return getattr(self.tool, "takes_values", False)

    def validate(self, args: Mapping[str, Any]) -> Any:
        return getattr(self.tool, "validate", lambda args: None)(args)

    def needs_approval(self, args: Mapping[str, Any]) -> Any:
        return getattr(self.tool, "needs_approval", lambda args: True)(args)

    async def invoke(self, args: Mapping[str, Any]) -> Any:
        stated = (
            one for one in map(parse_literal, self.spec.requires) if {*one.variables} <= {*args}
        )
        await self.world.invoke({"facts": [str(one.bound(args)) for one in stated]})
        return await self.tool.invoke(args)
