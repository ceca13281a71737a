"""Redaction of credentials from error messages, which may quote them and which are stored."""

import os
import re
from collections import deque
from collections.abc import Iterator
from types import ModuleType

_SECRET_NAME = re.compile(r"(key|token|secret|authorization|_bedrock|key_id)$", re.IGNORECASE)
_LIKE_A_KEY = re.compile(r"(?=[A-Za-z0-9+=]*\d)[A-Za-z0-9+=]{32}[\w+/=]*")
_SHORTEST_KEY = 8
_MAX_OBJECTS = 2000


def redact(text: str, holder: object) -> str:
    """Mask the keys in the environment and in an object, and any long run of random characters."""
    settings = *os.environ.items(), *_strings_in(holder)
    # A header's value may begin with "Bearer".
    secrets = (value.split() for name, value in settings if _SECRET_NAME.search(name))
    keys = {words[-1] for words in secrets if words and len(words[-1]) >= _SHORTEST_KEY}
    for key in sorted(keys, key=len, reverse=True):
        text = text.replace(key, "***")
    return _LIKE_A_KEY.sub("***", text)


def _strings_in(holder: object) -> Iterator[tuple[str, str]]:
    """Yield the named strings nearest to an object. Each SDK keeps its key in another place."""
    queue, seen = deque([holder]), {id(holder)}
    while queue and len(seen) < _MAX_OBJECTS:
        found = queue.popleft()
        if isinstance(found, list | tuple):
            found = dict(enumerate(found))
        members = found if isinstance(found, dict) else getattr(found, "__dict__", {})
        for name, value in list(members.items()):
            if isinstance(value, str):
                yield str(name), value
            elif id(value) not in seen and not isinstance(value, type | ModuleType):
                seen.add(id(value))
                queue.append(value)
