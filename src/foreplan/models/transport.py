"""What the HTTP model adapters share: retries, API keys, base URLs and error messages.

There are two kinds of transient error, because limits are hard. A request that the server did not
process costs nothing, so the adapter retries it within the same model call. A request whose
response was lost or unusable may be billed, so the runtime retries it, as a new call that counts.
"""

import asyncio
import os
from collections.abc import Awaitable, Callable
from typing import TypeVar
from urllib.parse import urlsplit

from foreplan._util.http import is_http_url
from foreplan.errors import ModelError
from foreplan.models.protocol import Reply

Result = TypeVar("Result")

_RETRY_DELAYS = (0.5, 2.0)
_MAX_RETRY_DELAY = 120.0
_MAX_MESSAGE_CHARACTERS = 300


class TransientModelError(ModelError):
    """There is no reply to use, and the same request may succeed if it is retried.

    Attributes:
        retry_after: The seconds that the server asked to wait, if it did.
    """

    def __init__(self, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class NotProcessedError(TransientModelError):
    """The server was unreachable or busy, and did no work."""


class ResponseLostError(TransientModelError):
    """The server may have done the work, but its response did not arrive."""


class DiscardedReplyError(ResponseLostError):
    """The server has marked its reply as unusable. Part of it may have been streamed.

    Attributes:
        reply: That reply, whose tokens are billed.
    """

    def __init__(self, message: str, reply: Reply) -> None:
        super().__init__(message)
        self.reply = reply


async def retry_on(
    error_type: type[TransientModelError], send: Callable[[], Awaitable[Result]]
) -> Result:
    """Call `send`, and retry it up to twice on `error_type`, unless the wait would be too long."""
    for default_delay in _RETRY_DELAYS:
        try:
            return await send()
        except error_type as error:
            delay = default_delay if error.retry_after is None else error.retry_after
            if delay > _MAX_RETRY_DELAY:
                raise
        await asyncio.sleep(delay)
    return await send()


def read_api_key(variable: str) -> str:
    """Return the API key in an environment variable, or an empty string.

    An invalid key is rejected here. The HTTP client's own error would quote it, and be journaled.
    """
    key = os.environ.get(variable, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise ModelError(f"{variable} holds a character that no key has. Set it again.")
    return key


def server_message(body: object, max_characters: int | None = _MAX_MESSAGE_CHARACTERS) -> str:
    """Extract a short, one-line message from an error response's body, however it is nested."""
    if isinstance(body, dict):
        parts = (body.get(name) for name in ("error", "Error", "message", "Message", "detail"))
        return server_message(next(filter(None, parts), str(body)), max_characters)
    return " ".join(str(body or "").split())[:max_characters]


def validate_base_url(url: str, setting: str = "the base URL") -> None:
    """Raise `ModelError`, naming the `setting`, unless the URL is HTTP and has no credentials."""
    if not is_http_url(url):
        raise ModelError(f"{setting} must look like http://localhost:8000/v1")
    parts = urlsplit(url)
    if parts.username or parts.password or parts.query:
        # Error messages quote the URL, and are journaled.
        raise ModelError(f"{setting} cannot hold a login or a query. Set FOREPLAN_API_KEY.")
