"""Classification of a failed MCP request: is the session over, and may the tool have acted?

Only a failure that proves that the call was not executed is transient. One that the server itself
reports is a plain `ToolError`. Any other leaves the outcome of a write unknown.
"""

from dataclasses import dataclass

import httpx2
from mcp import MCPError, types
from mcp.client.oauth import OAuthError, OAuthUnavailableError
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError
from pydantic import ValidationError

from foreplan._util.http import retry_after_header
from foreplan.errors import ToolError, TransientError
from foreplan.tools.mcp.exchange import NoAnswerError
from foreplan.tools.protocol import ArgumentError

_RESERVED_CODES = range(-32768, -31999)
_REJECTION_CODES = (
    types.METHOD_NOT_FOUND,
    types.HEADER_MISMATCH,
    types.MISSING_REQUIRED_CLIENT_CAPABILITY,
    types.UNSUPPORTED_PROTOCOL_VERSION,
    types.URL_ELICITATION_REQUIRED,
)


class ServerDisconnectedError(ToolError):
    """No result arrived, so the call may have acted.

    The runtime recognizes this kind of error by the word "Disconnect" in the class name.
    """

    def __init__(self, message: str, *, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


@dataclass(frozen=True)
class RequestFailure:
    """What the SDK raised for a request, and the HTTP response if there was one."""

    error: Exception
    response: httpx2.Response | None

    @property
    def ends_session(self) -> bool:
        """Whether the session is unusable. Closing it needlessly would interrupt other calls."""
        if isinstance(self.error, ConnectionClosedError):  # over HTTP, only one stream is closed
            return self.response is None and self.error.__cause__ is None
        affects_one = MCPError | ValidationError | NoAnswerError | OAuthError
        return self._is_session_expired or not isinstance(self.error, affects_one)

    def to_tool_error(
        self, server: str, detail: str, *, is_probe: bool = False, is_write: bool = False
    ) -> ToolError:
        """Return the error to raise for this failure.

        Args:
            server: The server's name.
            detail: The cause, without secrets.
            is_probe: The request was the probe before a write, so the write itself was not sent.
            is_write: The request was a call to a tool that has side effects.
        """
        status = self._status
        is_rejected = 400 <= status < 499 and status != 408  # 408 and 499 are time-outs
        delay = retry_after_header(self.response.headers) if self.response else None
        if isinstance(self.error, OAuthError):  # the call was held back, or was refused
            kind = TransientError if isinstance(self.error, OAuthUnavailableError) else ToolError
            return kind(f"cannot sign in to the MCP server `{server}`: {detail}")
        if self._was_not_sent:
            return TransientError(f"cannot reach the MCP server `{server}`: {detail}")
        # A write's session has just been probed, so this 400 more likely means that it crashed.
        has_crashed = is_write and status == 400 and self._code == types.INTERNAL_ERROR
        is_expired = self._is_session_expired and not has_crashed
        if is_expired or status == 429 or (is_probe and not is_rejected):
            return TransientError(
                f"the MCP server `{server}` is not ready: {detail}", retry_after=delay
            )
        if self._code == types.INVALID_PARAMS and (self.is_definitive or is_rejected):
            return ArgumentError(detail)
        if self.is_definitive or is_rejected:
            return ToolError(detail)
        # A proxy reports a server that it lost midway as an internal error, or with a 5xx status.
        return ServerDisconnectedError(
            f"the MCP server `{server}` gave no result: {detail}", retry_after=delay
        )

    @property
    def is_definitive(self) -> bool:
        """Whether the server itself, and not a proxy or the transport, said why the call failed."""
        if self._code is None or self._status not in (0, 200, 400):
            return False
        return self._code in (types.INVALID_PARAMS, *_REJECTION_CODES) or (
            self._code not in _RESERVED_CODES
        )

    @property
    def _code(self) -> int | None:
        return self.error.code if isinstance(self.error, MCPError) else None

    @property
    def _status(self) -> int:
        return self.response.status_code if self.response else 0

    @property
    def _was_not_sent(self) -> bool:
        failed_to_connect = httpx2.ConnectError, httpx2.ConnectTimeout
        return self.response is None and isinstance(self.error.__cause__, failed_to_connect)

    @property
    def _is_session_expired(self) -> bool:
        """Whether the server has lost the session. It should answer 404, but many answer 400."""
        if isinstance(self.error, SessionNotFoundError):
            return True
        has_session = self.response and "mcp-session-id" in self.response.request.headers
        return bool(has_session) and self._status == 400 and not self.is_definitive
