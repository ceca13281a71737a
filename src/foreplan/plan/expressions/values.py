"""What can be done with a value. Values are JSON, so no Python object is ever in reach."""

import ast
import json
import operator
import re
from collections.abc import Callable
from itertools import chain
from typing import Any

import foreplan.plan.values as values
from foreplan.errors import suggest

MAX_ITEMS = 5_000_000
MAX_CHARACTERS = 100_000_000
MAX_INTEGER_BITS = 4096
MAX_NESTING = 200

_AGENT_RESULT = {"message", "response", "status"}


class ExpressionError(Exception):
    """An expression is not in the language, or has no value."""


class TooLargeError(ExpressionError):
    """A plan, or an expression in it, is past a limit on its size."""


def kind_of(value: Any) -> str:
    """The value's JSON Schema type."""
    return values.kind_of(value)


def as_text(value: Any) -> str:
    """Text stays as it is; anything else is written as JSON."""
    return value if isinstance(value, str) else values.as_text(bounded(value))


def require_size(items: int = 0, characters: int = 0) -> None:
    if items > MAX_ITEMS or characters > MAX_CHARACTERS:
        raise ExpressionError(
            f"the value would exceed {MAX_ITEMS:,} items or {MAX_CHARACTERS:,} characters. "
            "Have a tool do this work, or take it in parts."
        )


def bounded(value: Any) -> Any:
    """Refuse a value that is small in memory, because its parts repeat, but huge written out."""
    if isinstance(value, int | float):
        return value
    items = characters = 0
    unseen = [[value]]
    for _ in range(MAX_NESTING + 1):
        level, unseen = unseen, []
        for part in chain.from_iterable(level):
            if isinstance(part, str):
                characters += len(part)
            elif isinstance(part, int):
                characters += part.bit_length() // 4
            elif isinstance(part, list | dict):
                items += len(part)
                require_size(items)
                unseen += [part] if isinstance(part, list) else [[*part, *part.values()]]
        require_size(items, characters)
        if not unseen:
            return value
    raise ExpressionError(f"the value nests more than {MAX_NESTING} levels. Make it flatter.")


def as_list(value: Any) -> list[Any]:
    if not isinstance(value, list | dict | str):
        raise ExpressionError(f"cannot loop over a value of type {kind_of(value)}")
    require_size(len(value))
    return list(value)


def as_key(value: Any) -> str:
    if isinstance(value, list | dict):
        raise ExpressionError(f"a value of type {kind_of(value)} cannot be a key")
    return as_text(value)


def is_like_json(value: Any) -> bool:
    return isinstance(value, str) and value.lstrip().startswith(("{", "["))


def member(container: Any, key: Any) -> Any:
    """A field or an item. A path may lead into JSON text, and into a sub-agent's response."""
    if is_like_json(container):
        container = _json_or_text(container)
    if isinstance(container, dict):
        name = as_key(key)
        if name not in container and container.keys() == _AGENT_RESULT:
            return member(container["response"] or {}, key)
        if name not in container:
            raise ExpressionError(f"there is no field `{name}`.{suggest(name, container)}")
        return container[name]
    if isinstance(container, list | str) and isinstance(key, int):
        if not -len(container) <= key < len(container):
            raise ExpressionError(f"there is no item {key}, as the length is {len(container)}")
        return container[key]
    raise ExpressionError(f"a value of type {kind_of(container)} has no `{as_text(key)}`")


def follow(value: Any, path: str) -> Any:
    """What a path such as `steps.0.name` leads to."""
    for key in path.split("."):
        value = member(value, int(key) if re.fullmatch("[0-9]{1,18}", key) else key)
    return value


def _json_or_text(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text


def formatted(value: Any, spec: str) -> str:
    if len(spec) > 100 or any(int(digits) > 1000 for digits in re.findall(r"\d+", spec)):
        raise ExpressionError("a format's width and precision end at 1,000")
    return format(value, spec) if spec else as_text(value)


def _add(left: Any, right: Any) -> Any:
    if isinstance(left, str) and isinstance(right, str):
        require_size(characters=len(left) + len(right))
    elif isinstance(left, list) and isinstance(right, list):
        require_size(len(left) + len(right))
    return left + right


def _multiply(left: Any, right: Any) -> Any:
    for sequence, times in (left, right), (right, left):
        if isinstance(sequence, list | str) and isinstance(times, int):
            require_size(len(sequence) * times)
    if isinstance(left, int) and isinstance(right, int):
        _require_bits(left.bit_length() + right.bit_length())
    return left * right


def _power(base: Any, exponent: Any) -> Any:
    if isinstance(base, int) and isinstance(exponent, int):
        _require_bits((abs(base).bit_length() - 1) * exponent)
    result = base**exponent
    if isinstance(result, complex):
        raise ExpressionError("a negative number has no fractional power")
    return result


def _require_bits(bits: int) -> None:
    if bits > MAX_INTEGER_BITS:
        raise ExpressionError(f"the number would exceed {MAX_INTEGER_BITS:,} bits")


def _remainder(left: Any, right: Any) -> Any:
    if isinstance(left, str):
        raise ExpressionError("`%` does not format text. Use an f-string.")
    return left % right


def _contains(item: Any, container: Any) -> bool:
    return (as_key(item) if isinstance(container, dict) else item) in container


def _is(left: Any, right: Any) -> bool:
    return type(left) is type(right) and left == right


BINARY: dict[type[ast.AST], Callable[[Any, Any], Any]] = {
    ast.Add: _add,
    ast.Sub: operator.sub,
    ast.Mult: _multiply,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: _remainder,
    ast.Pow: _power,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: _contains,
    ast.NotIn: lambda item, container: not _contains(item, container),
    ast.Is: _is,
    ast.IsNot: lambda left, right: not _is(left, right),
}
UNARY: dict[type[ast.AST], Callable[[Any], Any]] = {
    ast.Not: operator.not_,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
