"""Reads a tool's exception: is the fault a passing one, and might the tool have acted?"""

import re
from typing import Any

from foreplan.engine import Cause
from foreplan.errors import ForeplanError, TransientError
from foreplan.plan import Effect
from foreplan.plan.preview import preview
from foreplan.retry_after import as_seconds

_ERROR_BYTES = 2000

# HTTP clients share no base class, but they name their errors alike.
_NO_ANSWER = re.compile(
    r"Timeout|Connection(Reset|Aborted)|Disconnected|IncompleteRead|ReadError|RemoteProtocol"
)
_PASSING = re.compile(r"RateLimit|TooManyRequests|Connect(ion)?Error|ServiceUnavailable")
_NO_ANSWER_STATUSES = {502, 504}
_PASSING_STATUSES = {408, 429, 500, 503, 529}


def cause_of(error: BaseException, effect: Effect) -> Cause:
    if isinstance(error, TransientError):
        return Cause.TRANSIENT
    chain = _chain(error)
    names = " ".join(kind.__name__ for link in chain for kind in type(link).__mro__)
    statuses = {_status(link) for link in chain}
    if _NO_ANSWER.search(names) or statuses & _NO_ANSWER_STATUSES:
        return Cause.TIMEOUT
    # A write may have done half of its work by then, so only its own word counts.
    is_passing = _PASSING.search(names) or statuses & _PASSING_STATUSES
    return Cause.TRANSIENT if is_passing and effect is not Effect.WRITE else Cause.ERROR


def retry_after(error: BaseException) -> float | None:
    """The seconds that the error asks for, as an attribute or in a Retry-After header."""
    for link in _chain(error):
        stated = _attribute(link, "retry_after")
        for holder in link, _attribute(link, "response"):
            if stated is None and hasattr(headers := _attribute(holder, "headers"), "items"):
                stated = {str(k).lower(): v for k, v in headers.items()}.get("retry-after")
        if stated is not None and (seconds := as_seconds(stated)) is not None:
            return seconds
    return None


def describe(error: BaseException) -> str:
    named = f"{type(error).__name__}: {error}" if str(error) else type(error).__name__
    return preview(str(error) or named if isinstance(error, ForeplanError) else named, _ERROR_BYTES)


def as_raised(error: BaseException) -> dict[str, Any]:
    """Return what a block needs to raise the exception again, as JSON."""
    message = preview(str(error), _ERROR_BYTES)
    is_simple = all(arg is None or type(arg) in (str, int, bool) for arg in error.args)
    is_short = is_simple and len(repr(error.args)) <= _ERROR_BYTES
    return {
        "classes": [kind.__name__ for kind in type(error).__mro__[:-2]],
        "message": message,
        "args": list(error.args) if is_short else [message],
    }


def _status(error: BaseException) -> int | None:
    holders = error, _attribute(error, "response")
    found = (_attribute(holder, name) for holder in holders for name in ("status_code", "status"))
    return next((status for status in found if isinstance(status, int)), None)


def _attribute(holder: object, name: str) -> Any:
    try:
        return getattr(holder, name, None)
    except Exception:  # a property of an error may itself raise
        return None


def _chain(error: BaseException) -> list[BaseException]:
    """The error, and all that it wraps."""
    chain = [error]
    for link in chain:
        grouped = link.exceptions if isinstance(link, BaseExceptionGroup) else ()
        wrapped = link.__cause__, link.__context__, *grouped
        chain += [other for other in wrapped if other is not None and other not in chain]
    return chain
