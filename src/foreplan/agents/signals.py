"""`Signal`, with which an agent declares an outside event that its plans may wait for."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from foreplan.agents.files.definition import LoadedAgent
from foreplan.errors import InputError
from foreplan.plan.schemas.types import inline_refs
from foreplan.plan.signals import value_type
from foreplan.plan.spec import WAIT_FOR, Schema
from foreplan.runtime.signals import ORIGIN_KEY

_GIVEN_KEY = "given_signals"


@dataclass(frozen=True)
class Signal:
    """An event from outside, which a plan waits for with `wait_for`, and `Agent.signal` sends.

    Example:
        ```python
        Agent(tools, signals=[Signal("delivered", "The parcel has arrived.", type=Parcel)])
        ```

    Attributes:
        name: The name that the plan and the sender use.
        description: What has happened when it comes. The planner is told this.
        type: The type of its value, as a tool's return annotation or a JSON Schema. The planner is
            shown it, and a value that does not fit is refused. By default any value is taken.

    Raises:
        InputError: The name or the description is empty.
    """

    name: str
    description: str
    type: Any = Any

    def __post_init__(self) -> None:
        for what, text in ("name", self.name), ("description", self.description):
            if not isinstance(text, str) or not text.strip():
                raise InputError(f"a signal needs a {what}, and {text!r} is none.")


def declare_signals(agent: LoadedAgent, signals: Iterable[Signal]) -> dict[str, Any]:
    """Add signals to a newly loaded agent. One replaces a signal of the same name in its file.

    Returns:
        What a run's origin must have, to validate a signal and to rebuild the agent.

    Raises:
        InputError: An item is not a `Signal`, a name is used twice, a type has no JSON form, or an
            agent with signals has something else that is called `wait_for`.
    """
    schemas: dict[str, Schema] = {}
    for signal in [signals] if isinstance(signals, Signal | str) else signals:
        if not isinstance(signal, Signal):
            raise InputError(f"{signal!r} is not a signal. Write Signal(name, description).")
        if signal.name in schemas:
            raise InputError(f"the signal `{signal.name}` is declared twice. Rename one.")
        schemas[signal.name] = _schema(signal) | {"description": signal.description.strip()}
    agent.definition = replace(agent.definition, signals={**agent.definition.signals, **schemas})
    for each in agent.all_agents():
        if each.definition.signals and WAIT_FOR.name in (
            *each.tools,
            *each.subagents,
            *each.skills,
        ):
            raise InputError("an agent with signals needs the name `wait_for`. Rename that tool.")
    everyone = reversed(agent.all_agents())
    known = {name: schema for each in everyone for name, schema in each.definition.signals.items()}
    return {ORIGIN_KEY: known, _GIVEN_KEY: list(schemas)} if known else {}


def given_signals(origin: Mapping[str, Any]) -> list[Signal]:
    """Return the signals that were passed to the agent which started a run."""
    schemas = {name: origin[ORIGIN_KEY][name] for name in origin.get(_GIVEN_KEY, ())}
    return [Signal(name, part["description"], value_type(part)) for name, part in schemas.items()]


def _schema(signal: Signal) -> Schema:
    if signal.type is Any or signal.type is None:
        return {}
    if isinstance(signal.type, dict):
        return inline_refs(signal.type)
    from foreplan.tools.signatures import ResultType  # it imports pydantic, which is slow

    if not (schema := ResultType(signal.type).schema):
        raise InputError(
            f"the type of the signal `{signal.name}` has no JSON form. "
            "Use a dataclass, a TypedDict, a pydantic model or a built-in type."
        )
    return schema
