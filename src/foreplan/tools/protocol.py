"""What the runtime needs of a tool."""

from collections.abc import Mapping
from typing import Any, Protocol, runtime_checkable

from foreplan.errors import ToolError
from foreplan.plan import ToolSpec
from foreplan.plan.coercion import coerce_to_json
from foreplan.plan.values import (
    Unrepresentable,
    UnrepresentableError,
    is_plain_json,
    parts_of,
    to_value,
)


class ArgumentError(ToolError):
    """The arguments do not fit, so the tool did nothing."""


@runtime_checkable
class Tool(Protocol):
    @property
    def spec(self) -> ToolSpec: ...

    async def invoke(self, args: Mapping[str, Any]) -> Any:
        """Make the call, and return its result. Raise to fail the step.

        The arguments are JSON values. A tool with the attribute `takes_values = True` gets exact
        values instead, such as a Decimal or a date.
        """


def arguments_for(tool: Tool, args: Mapping[str, Any]) -> dict[str, Any]:
    """Return a copy of the arguments in the form that the tool's `invoke` takes.

    Raises:
        ArgumentError: The tool takes JSON, and an argument has no JSON form.
    """
    if getattr(tool, "takes_values", False):
        return {name: to_value(value) for name, value in args.items()}
    return json_arguments(args, tool.spec)


def json_arguments(args: Mapping[str, Any], spec: ToolSpec) -> dict[str, Any]:
    """Return the arguments as ordinary JSON, or raise `ArgumentError`."""
    converted: dict[str, Any] = coerce_to_json(dict(args), spec.parameters)
    require_representable(converted)
    for name, value in converted.items():
        if not is_plain_json(value):
            raise ArgumentError(
                f"argument `{name}` has no exact JSON form, and {spec.name} takes only JSON. "
                "Have a tool encode the bytes as a string."
            )
    return converted


def require_representable(args: Mapping[str, Any]) -> None:
    """Raise `ArgumentError` if an argument holds an object that has no value form."""
    for name, value in args.items():
        try:
            for part in parts_of(value):
                if isinstance(part, Unrepresentable):
                    part.refuse()
        except UnrepresentableError as error:
            raise ArgumentError(f"argument `{name}`: {error}") from None


def argument_problem(tool: Tool | None, args: Mapping[str, Any]) -> str | None:
    """Return why the tool would refuse these arguments, if that can be told without a call."""
    try:
        if tool is not None:
            getattr(tool, "validate", lambda args: None)(arguments_for(tool, args))
    except ArgumentError as error:
        return str(error)
    except Exception:
        return None  # a fault in a validator shows when the tool is called
    return None
