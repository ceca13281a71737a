"""The spec of `wait_for` for an agent that declares its signals.

Such a spec is listed among the agent's tools, so the planner is shown it, and the checker knows
each signal's name and type. Without a declaration there is only `spec.WAIT_FOR`, which takes any
name, and which no prompt mentions.
"""

from collections.abc import Mapping
from dataclasses import replace

from foreplan.plan.schemas.types import fields
from foreplan.plan.spec import WAIT_FOR, Schema, ToolSpec


def declared_wait(signals: Mapping[str, Schema]) -> ToolSpec:
    """Return `wait_for` for these signals. Each has the schema of its value, with a description."""
    events = " Or: ".join(_sentence(signal["description"]) for signal in signals.values())
    name = {"type": "string", "enum": list(signals)}
    parameters = WAIT_FOR.parameters | {"properties": fields(WAIT_FOR.parameters) | {"name": name}}
    types = [value_type(signal) for signal in signals.values()]
    return replace(
        WAIT_FOR,
        description=f"Pause until this has happened: {events} "
        "Raises TimeoutError if `timeout` seconds pass first.",
        parameters=parameters,
        returns=types[0] if types.count(types[0]) == len(types) else {},
        signals=dict(signals),
    )


def overloads(spec: ToolSpec) -> list[ToolSpec]:
    """Return a spec as a prompt shows it: `wait_for` once for each signal, with its own type."""
    if not (spec.is_wait and spec.signals):
        return [spec]
    return [declared_wait({name: signal}) for name, signal in spec.signals.items()]


def value_type(signal: Schema) -> Schema:
    """Return the schema of a declared signal's value."""
    return {key: part for key, part in signal.items() if key != "description"}


def _sentence(text: str) -> str:
    return text if text.endswith((".", "!", "?")) else f"{text}."
