"""Results as they appear in prompts: bounded, and marked where they are cut."""

import logging
import re
from collections.abc import Callable
from typing import Any

from foreplan.plan.values import as_text, with_references

_LEAST_BYTES = 100
_TOKEN = re.compile(r" ?(?:[A-Z]?[a-z]{1,5}|[A-Z]{1,2}|[!-/:-@\[-`{-~]{1,2})|\s{1,8}|.")

Warn = Callable[[str], object]


def preview(value: Any, max_bytes: int) -> str:
    """The value as text, with its middle left out if it is too long.

    Bytes follow tokens more closely than characters do, most of all in Chinese.
    """
    text = as_text(value)
    encoded = text.encode(errors="replace")
    if len(encoded) <= max_bytes:
        return encoded.decode()
    tail_bytes = max_bytes // 4
    head = encoded[: max_bytes - tail_bytes].decode(errors="ignore")
    tail = encoded[len(encoded) - tail_bytes :].decode(errors="ignore")
    omitted = len(text) - len(head) - len(tail)
    return f"{head} [... truncated: {omitted:,} of {len(text):,} characters omitted ...] {tail}"


def preview_budget(context_tokens: int) -> int:
    """The bytes of results that one prompt may hold. A token is never less than a byte."""
    return context_tokens * 5 // 8


def shortened(value: Any, max_bytes: int, what: str, warn: Warn) -> str:
    """Return data for a model as a `preview`, and warn if that leaves anything out.

    Args:
        value: The data.
        max_bytes: The room for it.
        what: Names the reader and the data, as in "The planner saw the input `notes`".
        warn: Takes the warning.
    """
    text = as_text(with_references(value))
    if (size := len(text.encode(errors="replace"))) > max_bytes:
        warn(f"{what} without its middle: only {max_bytes:,} of {size:,} bytes fit.")
    return preview(text, max_bytes)


def warner(model: object) -> Warn:
    """Return what adds a warning to the run that a model works for, or else logs it."""
    return getattr(model, "warn", logging.getLogger("foreplan").warning)


def fair_share(texts: list[str], room: int) -> int:
    """Return the bytes to which the longest texts must be cut, for all to fit."""
    sizes = sorted(len(text.encode(errors="replace")) for text in texts)
    for done, size in enumerate(sizes):
        if size > (share := room // (len(sizes) - done)):
            return max(share, _LEAST_BYTES)
        room -= size
    return room + max(sizes, default=0)


def estimated_tokens(text: str) -> int:
    """Return about as many tokens as a small vocabulary needs, in which each digit is one."""
    wide = len(text.encode(errors="replace")) - len(text)
    return _TOKEN.subn("", text)[1] + wide // 2


def prompt_room(context_tokens: int) -> int:
    """Return the tokens that a step's prompt may have. The rest is for the reply."""
    return context_tokens * 13 // 16


def fits(text: str, room: int) -> bool:
    """Return whether a text has at most this many tokens."""
    return len(text) * 4 <= room or (len(text) <= room * 8 and estimated_tokens(text) <= room)
