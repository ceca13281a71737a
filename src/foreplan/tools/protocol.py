"""What the runtime needs of a tool."""

from collections.abc import Mapping
from typing import Any, Protocol, runtime_checkable

from foreplan.errors import ToolError
from foreplan.plan import ToolSpec


class ArgumentError(ToolError):
    """The arguments do not fit, so the tool did nothing."""


@runtime_checkable
class Tool(Protocol):
    @property
    def spec(self) -> ToolSpec: ...

    async def invoke(self, args: Mapping[str, Any]) -> Any:
        """Take JSON values, and give a JSON value. Raise to fail the step."""


def argument_problem(tool: Tool | None, args: Mapping[str, Any]) -> str | None:
    """Why the tool would refuse these arguments, if it has a `validate` that can tell."""
    try:
        getattr(tool, "validate", lambda args: None)(args)
    except ArgumentError as error:
        return str(error)
    except Exception:
        return None  # a fault in a validator shows when the tool is called
    return None
