"""Results as they appear in prompts: bounded, and marked where they are cut."""

from typing import Any

from foreplan.plan.values import as_text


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
