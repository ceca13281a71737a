"""Truncation of values for prompts, and the token budgets that it is based on."""

import logging
import re
from collections.abc import Callable
from typing import Any

from foreplan.plan.values.display import as_text
from foreplan.plan.values.secrets import with_references

_MIN_BYTES = 100
_TOKEN = re.compile(r" ?(?:[A-Z]?[a-z]{1,5}|[A-Z]{1,2}|[!-/:-@\[-`{-~]{1,2})|\s{1,8}|.")
TRUNCATION = re.compile(r"\[\.\.\. truncated: [\d,]+ of [\d,]+ characters omitted \.\.\.\]")
"""The marker that `preview` puts in place of what it leaves out."""

Warn = Callable[[str], object]


def preview(value: Any, max_bytes: int) -> str:
    """Return the value as a string, with its middle replaced by a marker if it is too long.

    The limit is in bytes, which track tokens more closely than characters do, above all in Chinese.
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
    """Return how many bytes of results one prompt may hold. A token is at least one byte."""
    return context_tokens * 5 // 8


def preview_or_warn(value: Any, max_bytes: int, what: str, warn: Warn) -> str:
    """Return a `preview` of data for a model, and warn if it was truncated.

    Args:
        value: The data.
        max_bytes: The size limit.
        what: The start of the warning, as in "The planner saw the input `notes`".
        warn: Receives the warning.
    """
    text = as_text(with_references(value))
    if (size := len(text.encode(errors="replace"))) > max_bytes:
        warn(f"{what} without its middle: only {max_bytes:,} of {size:,} bytes fit.")
    return preview(text, max_bytes)


def warning_callback(model: object) -> Warn:
    """Return the function that adds a warning to the model's run, or else a logger's."""
    return getattr(model, "warn", logging.getLogger("foreplan").warning)


def fair_share(texts: list[str], budget: int) -> int:
    """Return the size in bytes to truncate the longest strings to, so that all of them fit."""
    sizes = sorted(len(text.encode(errors="replace")) for text in texts)
    for done, size in enumerate(sizes):
        if size > (share := budget // (len(sizes) - done)):
            return max(share, _MIN_BYTES)
        budget -= size
    return budget + max(sizes, default=0)


def estimated_tokens(text: str) -> int:
    """Estimate the token count for a small vocabulary, in which each digit is a token."""
    wide = len(text.encode(errors="replace")) - len(text)
    return _TOKEN.subn("", text)[1] + wide // 2


def prompt_budget(context_tokens: int) -> int:
    """Return how many input tokens a step's prompt may have. The rest is for the reply."""
    return context_tokens * 13 // 16


def fits(text: str, budget: int) -> bool:
    """Return whether a string has at most `budget` tokens."""
    return len(text) * 4 <= budget or (len(text) <= budget * 8 and estimated_tokens(text) <= budget)
