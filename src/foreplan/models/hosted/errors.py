"""What a failed request means: a parameter to leave out, a retry, or an error for the user."""

import json
import re
import typing
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from openai.types import ResponsesModel
from pydantic_ai import exceptions as ai

from foreplan.errors import ModelError
from foreplan.models.hosted.endpoint import Endpoint, is_ollama
from foreplan.models.hosted.keys import redact
from foreplan.models.hosted.parameters import SAMPLING_SETTINGS, Feature, Refusal
from foreplan.models.transport import NotProcessedError, ResponseLostError, server_message

_BUSY_STATUSES = (408, 409, 429, 503, 529)
_INVALID_STATUSES = (400, 422)
_LOWEST_MAX_TOKENS = 1024

_TOO_LONG = re.compile(
    r"context (length|size|window)|(prompt|input) (is )?too long|too many tokens", re.IGNORECASE
)
_MAX_TOKENS = re.compile(r"max(imum)?[_ ]?(completion|output|new)?[_ ]?tokens", re.IGNORECASE)
_UNKNOWN = re.compile(r"unsupported|not supported|unrecognized|unknown|not permitted|instead")
_NOT_FOR_CHAT = re.compile(r"v1/responses|responses api|not a chat model|chatcompletion operation")
_RESPONSES_ONLY = typing.get_args(typing.get_args(ResponsesModel)[-1])
_MENTIONS = {
    **{name: name.replace("_", "[_ ]?") for name in SAMPLING_SETTINGS},
    Feature.STREAMED_USAGE: r"stream_options",
    Feature.STREAMING: r"\bstream(ing)?\b",
    Feature.CACHING: r"cach(e|ing)",
    Feature.REASONING_EFFORT: r"reasoning|thinking|effort",
}


class Refused(NamedTuple):
    """What a server has refused, and whether it would do so in other requests too."""

    refusal: Refusal
    is_lasting: bool = True


def find_refusal(error: ai.ModelAPIError, used: Mapping[str, object]) -> Refused | None:
    """Return which of the parameters that a request has `used` caused an error, if any did."""
    if error.in_stream or not (status := _status(error)):
        return None
    body = error.body.get("error", error.body) if isinstance(error.body, dict) else None
    named = body.get("param") if isinstance(body, dict) else None
    text = f"{named or ''} {_message(error)}".lower()
    is_too_long, is_about_cap = _is_too_long(error), bool(_MAX_TOKENS.search(text))

    def refused(parameter: str, *, is_lasting: bool = True) -> Refused:
        return Refused(Refusal(parameter, used[parameter]), is_lasting)

    is_for_responses = error.model_name in _RESPONSES_ONLY or _NOT_FOR_CHAT.search(text)
    if status in (400, 404) and Feature.CHAT_API in used and is_for_responses:
        return refused(Feature.CHAT_API)
    formats = used.keys() & {Feature.JSON_SCHEMA, Feature.JSON_OBJECT}
    quotes_schema = formats and "schema" in text  # whose properties may have any name
    if status in _INVALID_STATUSES and not (is_too_long or quotes_schema):
        if Feature.MAX_TOKENS_NAME in used and is_about_cap and _UNKNOWN.search(text):
            return refused(Feature.MAX_TOKENS_NAME)
        for parameter, mention in _MENTIONS.items():
            if parameter in used and re.search(mention, text):
                # A budget for thinking may just not fit into this request's `max_tokens`.
                return refused(parameter, is_lasting=not is_about_cap)
    # The cap counts against the context, the account's credit and its tokens per minute.
    cap = used.get(Feature.MAX_TOKENS)
    is_too_large = "request too large" in text or (
        status in (402, *_INVALID_STATUSES) and (is_about_cap or is_too_long)
    )
    if is_too_large and isinstance(cap, int) and cap > _LOWEST_MAX_TOKENS:
        is_models_own = status in _INVALID_STATUSES and not is_too_long
        return refused(Feature.MAX_TOKENS, is_lasting=is_models_own)
    # Servers word the refusal of a format in too many ways, so this goes by the status.
    is_spent = isinstance(error, ai.ModelQuotaExceededError)
    if status in (*_INVALID_STATUSES, 500, 501) and not (is_too_long or is_spent):
        for parameter in formats:
            return refused(parameter, is_lasting=status != 500)  # a 500 may just be transient
    return None


def to_model_error(error: Exception, endpoint: Endpoint, *, has_output: bool) -> ModelError:
    """Convert an error to a `ModelError`, which is a transient one if a retry is safe.

    A reply that has broken off is not retried, as a server that does so is likely to do it again.
    """
    if not isinstance(error, ai.ModelAPIError):
        return ModelError(f"cannot call {endpoint.name}: {_detail(error, endpoint)}.")
    message, status = _explain(error, endpoint), _status(error) or 0
    is_read_timeout = isinstance(error, ai.ModelTimeoutError) and error.phase == "read"
    if has_output or is_read_timeout or isinstance(error, ai.ModelQuotaExceededError):
        return ModelError(message)
    if _was_not_sent(error) or (status in _BUSY_STATUSES and not error.in_stream):
        return NotProcessedError(message, error.retry_after)
    if isinstance(error, ai.ModelConnectionError) or status in _BUSY_STATUSES or status >= 500:
        return ResponseLostError(message, error.retry_after)
    return ModelError(message)


def _status(error: ai.ModelAPIError) -> int | None:
    return error.status_code if isinstance(error, ai.ModelHTTPError) else None


def _was_not_sent(error: ai.ModelAPIError) -> bool:
    return isinstance(error, ai.ModelConnectionError) and error.phase in ("pool", "connect")


def _is_too_long(error: ai.ModelAPIError) -> bool:
    if isinstance(error, ai.ModelContextWindowExceededError):
        return True
    return _status(error) != 429 and bool(_TOO_LONG.search(_message(error)))


def _explain(error: ai.ModelAPIError, endpoint: Endpoint) -> str:
    server, detail = endpoint.url or endpoint.provider, _detail(error, endpoint)
    status = _status(error)
    if _was_not_sent(error):
        start = "Start it with `ollama serve`" if is_ollama(endpoint) else "Check that it is up"
        return f"cannot reach {server}: {detail}. {start}, or correct --base-url."
    if isinstance(error, ai.ModelConnectionError) and not status:
        return f"the reply from {server} broke off: {detail}. Try again, or check --base-url."
    if _is_too_long(error):
        return (
            f"the prompt is too long for the context of {endpoint.name}: {detail}. Shorten the "
            "goal, give the context's size as --context-tokens, or choose a larger model."
        )
    pull = f"Run `ollama pull {endpoint.model}`." if is_ollama(endpoint) else ""
    wait = f"{error.retry_after:,.0f} seconds" if (error.retry_after or 0) >= 2 else "a while"
    key = f"the key in {endpoint.key_variable}" if endpoint.key_variable else "your credentials"
    hints = {
        401: f"Check {key}.",
        403: f"Check what {key} may do.",
        404: pull or "Check the model's name, and that --base-url has its path, such as /v1.",
        429: f"Wait {wait}, or check the account's rate limits.",
    }
    if isinstance(error, ai.ModelAuthenticationError):
        hints[400] = hints[401]  # Gemini's status for a wrong key
    hint = hints.get(status or 0, "Try again, or check --model and --base-url.")
    if status == 404 and "max price" in detail.lower():
        hint = "The limit in dollars allows no host above the model's price. Give a higher --price."
    if isinstance(error, ai.ModelQuotaExceededError):
        hint = "Check the account's credit and its spending limit."
    return f"{server} answered {status or 'wrongly'}: {detail}. {hint}"


def _detail(error: Exception, endpoint: Endpoint) -> str:
    """Return the server's or SDK's message. It is redacted first, as shortening may cut a key."""
    return server_message(redact(_message(error), endpoint)).rstrip(".")


def _message(error: Exception) -> str:
    if not isinstance(error, ai.ModelAPIError):
        return str(error) or type(error).__name__
    body = error.body
    if isinstance(body, str):  # Mistral's SDK leaves it unparsed
        with suppress(ValueError):
            body = json.loads(body)
    return server_message(body, max_characters=None) or error.message
