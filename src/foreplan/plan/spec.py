"""Tool specifications: what the checker, the planners and the engine know about a tool."""

import keyword
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any, TypeVar

Schema = dict[str, Any]
Argument = TypeVar("Argument")


class Effect(StrEnum):
    """What a tool call does to the world, which decides how it is ordered and retried.

    Attributes:
        READ: No side effect. The call may start early and be repeated.
        IDEMPOTENT: A side effect that is harmless to repeat.
        WRITE: A side effect that would happen again if the call were repeated.
    """

    READ = "read"
    IDEMPOTENT = "idempotent"
    WRITE = "write"


class Callee(StrEnum):
    """The kind of thing that a call invokes. Anything but a tool starts a child run."""

    TOOL = "tool"
    SUBAGENT = "subagent"
    SKILL = "skill"
    SUBGOAL = "subgoal"


SHARED_RESOURCE = "shared"
"""The resource of every tool that declares none."""


@dataclass(frozen=True)
class ToolSpec:
    """The declaration of a tool, without its implementation. It is stored with each run.

    Attributes:
        name: The name that plans call. It may contain dots and dashes.
        description: What the planner is told about the tool.
        parameters: A JSON Schema of the arguments. Unlisted arguments are rejected unless it has
            `additionalProperties`.
        returns: A JSON Schema of the result, or empty if the tool declares none.
        effect: Whether a call has a side effect, and whether that is safe to repeat.
        resource: What the tool reads or writes. Calls on one resource keep their order unless both
            are reads. `None` means that it shares no state with any other call.
        timeout: The time limit of one attempt, in seconds.
        retries: The number of further attempts after any failure. With `None`, only transient
            errors are retried.
        approve: Whether each call waits for a person's approval.
        kind: Whether this is a plain tool, a sub-agent, a skill or a subgoal.
        more_resources: Further resources. A sub-agent has all those of its tools.
        requires: Preconditions, as facts such as `(at ?truck depot)`, where `?truck` is a
            parameter.
        adds: The facts that a call makes true.
        deletes: The facts that a call makes false.
        observes: Whether it takes a fresh observation of the world, so that a call that waits for
            it is never treated as a repeat of an earlier one.
        uses_model: Whether it sends data to a model. Such a call never starts ahead of a guard,
            even if it is a read.
        has_predicate: With `approve`, whether the tool's `needs_approval` method may exempt a call.
        untrusted: Whether its results and errors come from outside, so that a write that depends
            on one waits for approval.
        has_undo: Whether it has a compensation. For a sub-agent, whether one of its tools has.
        approval_timeout: The seconds after which a call that nobody has approved is rejected.
        signals: Set if a call may wait for a signal, as `wait_for` and a sub-agent that has it may.
            It has the schema and the description of each declared signal, by name.
    """

    name: str
    description: str = ""
    parameters: Schema = field(default_factory=lambda: {"type": "object", "properties": {}})
    returns: Schema = field(default_factory=dict)
    effect: Effect = Effect.WRITE
    resource: str | None = SHARED_RESOURCE
    timeout: float | None = None
    retries: int | None = None
    approve: bool = False
    kind: Callee = Callee.TOOL
    more_resources: tuple[str, ...] = ()
    requires: tuple[str, ...] = ()
    adds: tuple[str, ...] = ()
    deletes: tuple[str, ...] = ()
    observes: bool = False
    uses_model: bool = False
    has_predicate: bool = False
    untrusted: bool = False
    has_undo: bool = False
    approval_timeout: float | None = None
    signals: dict[str, Schema] | None = None

    @property
    def may_wait(self) -> bool:
        """Whether a call may wait for a signal, directly or through a child run."""
        return self.signals is not None

    @property
    def is_wait(self) -> bool:
        """Whether this is the built-in `wait_for`, and not a user's tool of that name."""
        return self.signals is not None and self.kind is Callee.TOOL

    @property
    def has_conditions(self) -> bool:
        """Whether the tool declares any of `requires`, `adds` and `deletes`."""
        return bool(self.requires or self.adds or self.deletes)

    @property
    def resources(self) -> tuple[str, ...]:
        """All the resources that the tool reads or writes."""
        return () if self.resource is None else (self.resource, *self.more_resources)

    @property
    def is_delegate(self) -> bool:
        """Whether a call starts a child run."""
        return self.kind is not Callee.TOOL

    @property
    def reaches_model(self) -> bool:
        """Whether a call sends data to a model, directly or through a child run."""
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
"""The step with which an agent file's plan asks a question. Scripts use `ask_user`."""
WAIT_FOR = ToolSpec(
    name="wait_for",
    description="Pause until a signal comes, and return its value.",
    parameters={
        "type": "object",
        "properties": {
            "name": {"type": "string"},
            "timeout": {
                "anyOf": [
                    {"type": "number"},
                    {"type": "string", "format": "duration", "x-python-type": "timedelta"},
                    {"type": "null"},
                ],
                "default": None,
            },
        },
        "required": ["name"],
    },
    effect=Effect.READ,
    resource=None,
    signals={},
)
"""Its name is not reserved: a tool, or a function of the plan, with that name replaces it."""
SLEEP = ToolSpec(name="(sleep)", effect=Effect.READ, resource=None)
CLOCK = ToolSpec(name="(clock)", effect=Effect.READ, resource=None)
"""A block's `time.sleep` and `datetime.now` are journaled like calls, but are not tools."""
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
            "writes": {"type": "array", "items": {"type": "string"}},
        },
        "required": ["goal"],
    },
    kind=Callee.SUBGOAL,
)
RESERVED_NAMES = (*BUILT_INS, SUBGOAL)


def with_effects_of(spec: ToolSpec, tools: Collection[ToolSpec]) -> ToolSpec:
    """Return the spec with the strongest effect and all resources of the tools that it can call."""
    effect = max((tool.effect for tool in tools), key=list(Effect).index, default=Effect.READ)
    resources = list(dict.fromkeys(name for tool in tools for name in tool.resources))
    first = next(iter(resources), None)
    spec = replace(spec, has_undo=any(tool.has_undo for tool in tools))
    if waiting := [tool.signals for tool in tools if tool.signals is not None]:
        spec = replace(spec, signals={k: v for signals in waiting for k, v in signals.items()})
    return replace(spec, effect=effect, resource=first, more_resources=tuple(resources[1:]))


def compensation_name(tool: str) -> str:
    """Return the name under which an undo calls a tool's compensation."""
    return f"{tool}.undo"


def with_built_ins(tools: Iterable[ToolSpec]) -> dict[str, ToolSpec]:
    """Return the tools by name, plus the built-ins. `subgoal` gets the effects of the tools."""
    given = {spec.name: spec for spec in tools}
    replaceable = {SUBGOAL: with_effects_of(_SUBGOAL, given.values()), WAIT_FOR.name: WAIT_FOR}
    return replaceable | given | BUILT_INS


def bind_arguments(
    spec: ToolSpec,
    positional: Sequence[Argument],
    named: Mapping[str, Argument],
    pack: Callable[[list[Argument]], Argument],
) -> dict[str, Argument]:
    """Bind a call's arguments to the names of the tool's parameters.

    Args:
        spec: The tool.
        positional: The positional arguments.
        named: The keyword arguments, as a script spells them. Unknown ones are kept.
        pack: Combines the arguments of a `*args` parameter into one.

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
        candidates = (n for n in parameters if written in (script_name(n), n.removesuffix("_")))
        name = written if written in parameters else next(candidates, written)
        if name in args:
            raise TypeError(f"{spec.name} is given `{name}` twice")
        args[name] = value
    return args


def script_name(name: str) -> str:
    """Return a name as a Python identifier: `from` is `from_`, and `page-size` is `page_size`."""
    candidates = name if name.isalnum() else re.sub(r"\W", "_", name)
    if keyword.iskeyword(candidates):
        return candidates + "_"
    return candidates if candidates.isidentifier() else "_" + candidates


def script_tool_name(name: str) -> str:
    """Apply `script_name` to each part of a dotted tool name."""
    return ".".join(map(script_name, name.split(".")))
