"""What the checker and the planners know about a tool."""

import keyword
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any, TypeVar

Schema = dict[str, Any]
Argument = TypeVar("Argument")


class Effect(StrEnum):
    READ = "read"
    """Changes nothing, so it may start early and be repeated."""
    IDEMPOTENT = "idempotent"
    """Changes something, and a repeat changes nothing more."""
    WRITE = "write"
    """Changes something, and a repeat would change it again."""


class Callee(StrEnum):
    """What a call goes to. Any but a tool is a run of its own."""

    TOOL = "tool"
    SUBAGENT = "subagent"
    SKILL = "skill"
    SUBGOAL = "subgoal"


SHARED_RESOURCE = "shared"


@dataclass(frozen=True)
class ToolSpec:
    name: str
    description: str = ""
    parameters: Schema = field(default_factory=lambda: {"type": "object", "properties": {}})
    """A JSON Schema of the arguments. Only `additionalProperties` admits unlisted ones."""
    returns: Schema = field(default_factory=dict)
    """A JSON Schema of the result. Empty when the tool declares none."""
    effect: Effect = Effect.WRITE
    resource: str | None = SHARED_RESOURCE
    """What the tool touches. With `None`, nothing that any other tool does."""
    timeout: float | None = None
    retries: int | None = None
    """Further attempts after any failure. Unset, only a passing fault is retried."""
    approve: bool = False
    """Whether each call waits for a person's approval."""
    kind: Callee = Callee.TOOL
    more_resources: tuple[str, ...] = ()
    """A sub-agent touches all that its tools do."""
    requires: tuple[str, ...] = ()
    adds: tuple[str, ...] = ()
    deletes: tuple[str, ...] = ()
    """These three are facts, such as `(at ?truck depot)`, in which `?truck` is a parameter."""
    observes: bool = False
    """Whether it looks at the world anew, so that no call that waits for it is a mere repeat."""
    uses_model: bool = False
    """Whether it sends data to a model, so that even as a read it never starts ahead of a guard."""

    @property
    def has_conditions(self) -> bool:
        return bool(self.requires or self.adds or self.deletes)

    @property
    def resources(self) -> tuple[str, ...]:
        return () if self.resource is None else (self.resource, *self.more_resources)

    @property
    def is_delegate(self) -> bool:
        return self.kind is not Callee.TOOL

    @property
    def reaches_model(self) -> bool:
        return self.uses_model or self.is_delegate or self.name == THINK.name


THINK = ToolSpec(
    name="think",
    description="Have a language model read, judge, extract or write.",
    parameters={
        "type": "object",
        "properties": {
            "prompt": {"type": "string"},
            "data": {},
            "returns": {"type": ["string", "object"]},
            "verify": {"type": "boolean"},
        },
        "required": ["prompt"],
    },
    effect=Effect.READ,
    resource=None,
)
EXPECT = ToolSpec(
    name="expect",
    description="Fail unless a value is true, fits a schema, or is as a sentence says.",
    parameters={
        "type": "object",
        "properties": {
            "condition": {},
            "message": {"type": "string"},
            "schema": {"type": ["string", "object"]},
            "that": {"type": "string"},
        },
        "required": ["condition"],
    },
    returns={"type": "boolean"},
    effect=Effect.READ,
    resource=None,
)
ASK_USER = ToolSpec(
    name="ask_user",
    description="Put a question to the person, and wait for the answer.",
    parameters={
        "type": "object",
        "properties": {"question": {"type": "string"}, "returns": {"type": ["string", "object"]}},
        "required": ["question"],
    },
    effect=Effect.READ,
    resource=None,
)
CALLBACK = ToolSpec(
    name="agent.callback",
    description="Put a question to the planning model, or to a person.",
    parameters={
        "type": "object",
        "properties": {"intent": {"type": "string"}, "message": {"type": "string"}},
        "required": ["intent", "message"],
        "additionalProperties": True,
    },
    effect=Effect.READ,
    resource=None,
)
"""A step of an agent file's plan. Scripts have `ask_user` instead."""
SLEEP = ToolSpec(name="(sleep)", effect=Effect.READ, resource=None)
CLOCK = ToolSpec(name="(clock)", effect=Effect.READ, resource=None)
"""A block's `time.sleep` and `datetime.now` are journaled like calls, but are no tools."""
TIMERS = SLEEP.name, CLOCK.name
BUILT_INS = {spec.name: spec for spec in (THINK, EXPECT, ASK_USER)}
TYPE_ARGUMENTS = {THINK.name: "returns", ASK_USER.name: "returns", EXPECT.name: "schema"}
"""The argument of each built-in that is a type, such as `list[int]`, and not a value."""

SUBGOAL = "subgoal"
_SUBGOAL = ToolSpec(
    name=SUBGOAL,
    description="Plan for a goal once it is reached, and run that plan.",
    parameters={
        "type": "object",
        "properties": {
            "goal": {"type": "string"},
            "given": {},
            "part_of": {"type": "array", "items": {"type": "string"}},
            "complexity": {"enum": ["low", "medium", "high"]},
            "split": {"type": "integer", "minimum": 0},
            "one_call": {"type": "boolean"},
        },
        "required": ["goal"],
    },
    kind=Callee.SUBGOAL,
)
RESERVED_NAMES = (*BUILT_INS, SUBGOAL)


def reaching(spec: ToolSpec, tools: Collection[ToolSpec]) -> ToolSpec:
    """The spec, with the strongest effect and all the resources of the tools that it may call."""
    effect = max((tool.effect for tool in tools), key=list(Effect).index, default=Effect.READ)
    resources = list(dict.fromkeys(name for tool in tools for name in tool.resources))
    first = next(iter(resources), None)
    return replace(spec, effect=effect, resource=first, more_resources=tuple(resources[1:]))


def with_built_ins(tools: Iterable[ToolSpec]) -> dict[str, ToolSpec]:
    """All that a plan over these tools may call. What a `subgoal` may do depends on them."""
    given = {spec.name: spec for spec in tools}
    return {SUBGOAL: reaching(_SUBGOAL, given.values())} | given | BUILT_INS


def bind_arguments(
    spec: ToolSpec,
    positional: Sequence[Argument],
    named: Mapping[str, Argument],
    pack: Callable[[list[Argument]], Argument],
) -> dict[str, Argument]:
    """Give each argument of a call the real name of its parameter.

    Args:
        spec: The tool.
        positional: The positional arguments.
        named: The keyword arguments, as a script spells them. Unknown ones are kept.
        pack: Makes one argument of all that go to a `*args` parameter.

    Raises:
        TypeError: If there are too many arguments, or one is given twice.
    """
    parameters: dict[str, Any] = spec.parameters.get("properties", {})
    args: dict[str, Argument] = {}
    rest = list(positional)
    for name, schema in parameters.items():
        if rest and isinstance(schema, dict) and schema.get("x-variadic"):
            args[name], rest = pack(rest), []
        elif rest:
            args[name] = rest.pop(0)
    if rest:
        raise TypeError(f"{spec.name} takes at most {len(parameters)} arguments")
    for written, value in named.items():
        spelled = (n for n in parameters if written in (script_name(n), n.removesuffix("_")))
        name = written if written in parameters else next(spelled, written)
        if name in args:
            raise TypeError(f"{spec.name} is given `{name}` twice")
        args[name] = value
    return args


def script_name(name: str) -> str:
    """How a script spells a name that Python would not take: `from_`, `page_size`."""
    spelled = name if name.isalnum() else re.sub(r"\W", "_", name)
    if keyword.iskeyword(spelled):
        return spelled + "_"
    return spelled if spelled.isidentifier() else "_" + spelled


def script_tool_name(name: str) -> str:
    """A tool's name keeps its dots."""
    return ".".join(map(script_name, name.split(".")))
