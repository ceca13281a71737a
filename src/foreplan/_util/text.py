"""String helpers: escaping and normalization of outside text, and "Did you mean" hints."""

import json
import re
import unicodedata
from bisect import bisect
from collections.abc import Iterable

_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
# difflib is slow, so among very many names only the alphabetical neighbours are compared.
_MAX_CANDIDATES = 2000
_MAX_NAME_LENGTH = 300
_RESTRICTIVE_WORDS = {
    *("allow", "allowed", "allowlist", "whitelist", "deny", "denied", "denylist", "blacklist"),
    *("disallow", "disallowed", "forbid", "forbidden", "blocked", "blocklist", "disabled"),
    *("exclude", "excluded", "restrict", "restricted", "restrictions", "readonly"),
    *("permission", "permissions", "approval", "confirm", "confirmation", "sandbox"),
    *("approvals", "disable", "restriction", "sandboxed"),
}
_LIFTED_BY_FALSE = re.compile(
    r"(disable|block|restrict|sandbox|require|need|read_?only)", re.IGNORECASE
)


def escape_controls(text: str) -> str:
    """Escape control and bidirectional characters, which could mislead a terminal or a reader."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def escape_invisible(text: str) -> str:
    """Escape the invisible characters in JSON text, so that an approver sees all of it."""
    return re.sub(r"[^\n -~]", lambda found: _escape_if_invisible(found[0]), text)


def escape_line(text: str) -> str:
    """Escape newlines too, so that a name or an error cannot pass for other lines of a question."""
    return escape_invisible(text).replace("\n", r"\n")


def is_visible(text: str) -> bool:
    """Return whether a string has no invisible characters other than newlines and tabs."""
    return all(
        character in "\n\t" or _escape_if_invisible(character) == character
        for character in set(text)
    )


def _escape_if_invisible(character: str) -> str:
    is_hidden = unicodedata.category(character) in ("Cc", "Cf", "Cs", "Zl", "Zp")
    return json.dumps(character)[1:-1].replace("\x7f", r"\u007f") if is_hidden else character


def replace_surrogates(text: str) -> str:
    """Replace lone surrogates with `?`. File names can have them, and UTF-8 cannot encode them."""
    return text.encode(errors="replace").decode()


def normalize_nfc(text: str) -> str:
    """Compose each accent with its letter. macOS and PDFs often store the two separately."""
    return unicodedata.normalize("NFC", text)


def closest_match(name: str, known: Iterable[str]) -> str | None:
    """Return the known name that is most like `name`, ignoring case, or `None` if none is close."""
    from difflib import get_close_matches

    if len(name := name.casefold()) > _MAX_NAME_LENGTH:
        return None
    folded = {option.casefold(): option for option in known}
    names = sorted(folded)
    start = max(min(bisect(names, name) - _MAX_CANDIDATES // 2, len(names) - _MAX_CANDIDATES), 0)
    neighbours = names[start : start + _MAX_CANDIDATES]
    return next((folded[match] for match in get_close_matches(name, neighbours, n=1)), None)


def suggest(name: str, known: Iterable[str], otherwise: str = "") -> str:
    """Return a hint to append to a message about an unknown name. It starts with a space.

    The hint is the closest known name, or else `otherwise`, or else the first few known names.
    It is empty if there is none of these.
    """
    names = list(known)
    if match := closest_match(name, names):
        return f" Did you mean `{match}`?"
    if otherwise:
        return f" {otherwise}"
    if not names:
        return ""
    return f" Choose from: {', '.join(names[:12])}{', ...' if len(names) > 12 else ''}."


def is_lifted(key: str, value: object) -> bool:
    """Return whether a restriction is switched off. `allowWrites: false` is one that is not."""
    return value is False and _LIFTED_BY_FALSE.match(key) is not None


def looks_restrictive(key: str) -> bool:
    """Return whether another program's key may limit what is allowed, so must not be ignored."""
    return not _RESTRICTIVE_WORDS.isdisjoint(map(str.lower, re.findall("[A-Z]?[a-z]+|[A-Z]+", key)))


def has_phrase(text: str, phrase: str, flags: int = 0) -> bool:
    """Return whether a phrase is in a text, and not just as a part of a longer word."""
    return bool(re.search(rf"(?<!\w){re.escape(phrase)}(?!\w)", text, flags))
