"""Paths such as `order.items.0` into a value, as templates and test cases write them."""

import json
import re
from contextlib import suppress
from typing import Any

from foreplan.errors import suggest
from foreplan.plan.expressions.syntax import ExpressionError
from foreplan.plan.values import kind_of

_AGENT_RESULT = {"message", "response", "status"}


def follow(value: Any, path: str) -> Any:
    """Return what a path leads to. It may lead into JSON text and into a sub-agent's response.

    Raises:
        ExpressionError: If a key or an index does not exist.
    """
    for key in path.split("."):
        value = _member(value, key)
    return value


def _member(container: Any, key: str) -> Any:
    if isinstance(container, str) and container.lstrip().startswith(("{", "[")):
        with suppress(ValueError):
            container = json.loads(container)
    index = int(key) if re.fullmatch("[0-9]{1,18}", key) else None
    if isinstance(container, dict):
        keys = container.keys()
        if key in keys or index in keys:
            return container[key if key in keys else index]
        if keys == _AGENT_RESULT:
            return _member(container["response"] or {}, key)
        raise ExpressionError(f"there is no field `{key}`.{suggest(key, map(str, keys))}")
    if isinstance(container, list | tuple | str) and index is not None:
        if index >= len(container):
            raise ExpressionError(f"there is no item {key}, as the length is {len(container)}")
        return container[index]
    raise ExpressionError(f"a value of type {kind_of(container)} has no `{key}`")
