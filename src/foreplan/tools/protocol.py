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
