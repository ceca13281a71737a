"""Options that are typed as NAME=VALUE."""

from typing import Any

from foreplan.errors import InputError
from foreplan.plan.values import parse_text


def parse_inputs(pairs: list[str] | None) -> dict[str, Any]:
    """Read each value as JSON or a string. A number remembers its text, so 3.10 can be either."""
    return {name: parse_text(text) for name, text in parse_pairs("--input", pairs).items()}


def parse_pairs(flag: str, pairs: list[str] | None) -> dict[str, str]:
    found = {}
    for pair in pairs or []:
        name, equals, text = pair.partition("=")
        if not equals or not name.strip():
            raise InputError(f"{flag} {pair} needs a name and a value. Write {flag} NAME=VALUE.")
        if name.strip() in found:
            raise InputError(f'`{name}` is given twice to {flag}. For a list, write ["a", "b"].')
        found[name.strip()] = text
    return found
