"""The value types that Foreplan adds to Python's own, and traversal of values."""

import json
import operator
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import date, timedelta
from decimal import Decimal
from typing import Any, NoReturn, Self
from uuid import UUID

from foreplan.errors import ForeplanError

_PADDING = re.compile(r"(?P<align>.?[<>^])?([1-9][0-9]*)?s?")

SEQUENCES = list, tuple, set, frozenset

ATOMS = frozenset({type(None), bool, int, float, str, bytes, Decimal, date, timedelta, UUID})
"""The immutable scalar types that need no conversion."""


class UnrepresentableError(ForeplanError):
    """A plan used an object that has no value form."""


class Unrepresentable:
    """A placeholder for an object that has no value form, such as a socket.

    It can be stored and returned. Any other use raises `UnrepresentableError`.
    """

    __slots__ = ("type_name",)

    def __init__(self, type_name: str) -> None:
        self.type_name = type_name

    def __repr__(self) -> str:
        return f"<unrepresentable {self.type_name}>"

    def refuse(self, *_: Any) -> NoReturn:
        """Raise the error that explains why this value cannot be used."""
        raise UnrepresentableError(
            f"an object of type {self.type_name} cannot be used in a plan. "
            "Have the tool return data instead, such as a dict, a dataclass or an id."
        )

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):  # copy and pickle probe for optional methods
            raise AttributeError(name)
        self.refuse()

    def _use(self, *_: Any) -> Any:
        self.refuse()

    __bool__ = __str__ = __format__ = __len__ = __iter__ = __contains__ = __getitem__ = _use
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = __int__ = __float__ = _use
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = _use
    __truediv__ = __rtruediv__ = __neg__ = __abs__ = __round__ = _use
    __hash__ = object.__hash__


def _as_tuples(compare: Callable[[Any, Any], bool]) -> Callable[[Any, Any], Any]:
    def method(row: "Row", other: Any) -> Any:
        is_sequence = isinstance(other, tuple | Row)
        return compare(tuple(row), tuple(other)) if is_sequence else NotImplemented

    return method


class Row(dict[str, Any]):
    """A named tuple or a database row: a record that is also a sequence of its values.

    `row["id"]`, `row.items()` and `dict(row)` work as on a dict. `row[0]`, unpacking, iteration,
    `in` and ordering work on the values, as they did on the original.
    """

    def __getitem__(self, key: Any) -> Any:
        return tuple(self)[key] if isinstance(key, int | slice) else super().__getitem__(key)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.values())

    def __reversed__(self) -> Iterator[Any]:
        return reversed(self.values())

    def __contains__(self, item: object) -> bool:
        return item in self.values()

    def __eq__(self, other: object) -> bool:
        return tuple(self) == other if isinstance(other, tuple) else super().__eq__(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(tuple(self))

    __lt__, __le__ = _as_tuples(operator.lt), _as_tuples(operator.le)
    __gt__, __ge__ = _as_tuples(operator.gt), _as_tuples(operator.ge)


class _Parsed:
    """A container that acts as its original text wherever a string is needed."""

    text: str | None

    def __str__(self) -> str:
        return original_text(self) or repr(self)

    def __radd__(self, other: Any) -> Any:
        text = original_text(self) if isinstance(other, str) else None
        return NotImplemented if text is None else other + text


class JsonList(_Parsed, list[Any]):
    """A list that was parsed from JSON text, or from several lines. `text` is the original."""

    def __init__(self, items: Iterable[Any] = (), text: str | None = None) -> None:
        super().__init__(items)
        self.text = text


class JsonDict(_Parsed, dict[Any, Any]):
    """A dict that was parsed from JSON text. `text` is the original."""

    def __init__(self, items: Any = (), text: str | None = None) -> None:
        super().__init__(items)
        self.text = text


def _text_or_number(name: str) -> Callable[[Any, Any], Any]:
    def method(number: "JsonNumber", other: Any) -> Any:
        if isinstance(other, str):
            return other + number.text if name == "__radd__" else getattr(number.text, name)(other)
        return getattr(number.number, name)(other)

    return method


class JsonNumber:
    """A number that a person entered, such as 3.10, which may have been meant as a string.

    It acts as a number with other numbers. It acts as `text` when it is formatted, or is compared
    with or added to a string.
    """

    text: str
    number: int | float

    def __str__(self) -> str:
        return self.text

    __repr__ = __str__

    def __format__(self, spec: str) -> str:
        padding = _PADDING.fullmatch(spec)
        if padding is None:
            return format(self.number, spec)
        is_aligned = padding["align"] or spec.endswith("s")
        return format(self.text, spec if is_aligned else f">{spec}")

    def __hash__(self) -> int:
        return hash(self.number)

    def __getnewargs__(self) -> tuple[Any, ...]:
        return (self.text,)

    __eq__, __ne__ = _text_or_number("__eq__"), _text_or_number("__ne__")
    __lt__, __le__ = _text_or_number("__lt__"), _text_or_number("__le__")
    __gt__, __ge__ = _text_or_number("__gt__"), _text_or_number("__ge__")
    __add__, __radd__ = _text_or_number("__add__"), _text_or_number("__radd__")


class JsonInt(JsonNumber, int):
    """An integer that remembers its text. See `JsonNumber`."""

    def __new__(cls, text: str) -> Self:
        made = super().__new__(cls, text)
        made.text, made.number = text, int(text)
        return made


class JsonFloat(JsonNumber, float):
    """A float that remembers its text. See `JsonNumber`."""

    def __new__(cls, text: str) -> Self:
        made = super().__new__(cls, text)
        made.text, made.number = text, float(text)
        return made


def parse_text(text: str) -> Any:
    """Parse JSON into a value that remembers its text. Anything else stays a string.

    So does a number with an exponent, which is more often an id such as 12e45.
    """
    try:
        value = json.loads(text, parse_float=_parse_float, parse_constant=_reject_constant)
    except (ValueError, RecursionError):
        return text
    match value:
        case bool() | None | str():
            return value
        case int():
            return JsonInt(text)
        case float():
            return text if "e" in text.lower() else JsonFloat(text)
    return JsonList(value, text) if isinstance(value, list) else JsonDict(value, text)


def _parse_float(text: str) -> float:
    """Keep the digits that a float would lose, in case a Decimal is wanted."""
    return float(text) if repr(float(text)) == text else JsonFloat(text)


def _reject_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON")


def original_text(value: Any) -> str | None:
    """Return the text that a value was parsed from, or `None` if it has none or was mutated."""
    if isinstance(value, JsonNumber):
        return value.text
    if not isinstance(value, _Parsed) or value.text is None:
        return None
    with suppress(TypeError, ValueError, RecursionError):
        parsed = json.loads(value.text)
        if parsed == value and json.dumps(parsed) == json.dumps(value):  # True == 1, too
            return value.text
    parts = value if isinstance(value, list) and len(value) > 1 else []
    lines = [part if isinstance(part, str) else original_text(part) for part in parts]
    is_whole = lines and None not in lines and "\n".join(map(str, lines)) == value.text
    return value.text if is_whole else None


def walk_value(value: Any) -> Iterator[Any]:
    """Yield a value and every value and key in it."""
    stack = [value]
    while stack:
        yield (part := stack.pop())
        if isinstance(part, dict):
            stack += [*part.keys(), *part.values()]
        elif isinstance(part, list | tuple | set | frozenset):
            stack += part


def is_opaque(value: Any) -> bool:
    """Return whether a value has a part that cannot be stored. A secret does not count."""
    return any(type(part) is Unrepresentable for part in walk_value(value))


def map_leaves(value: Any, transform: Callable[[Any, tuple[Any, ...]], Any], *path: Any) -> Any:
    """Copy a value, applying `transform(leaf, path)` to each scalar, key and original text."""
    made: Any
    if isinstance(value, dict):
        made = {
            map_leaves(key, transform, *path): map_leaves(part, transform, *path, key)
            for key, part in value.items()
        }
    elif isinstance(value, list | tuple | set | frozenset):
        made = [map_leaves(part, transform, *path, index) for index, part in enumerate(value)]
    else:
        return transform(value, path)
    if isinstance(value, JsonList | JsonDict):
        return type(value)(made, value.text and transform(value.text, path))
    return type(value)(made)


def json_type(value: Any) -> str:
    """Return the JSON Schema type that describes a value. A Decimal is a number."""
    match value:
        case None:
            return "null"
        case bool():
            return "boolean"
        case int():
            return "integer"
        case float() | Decimal():
            return "number"
        case dict():
            return "object"
        case list() | tuple() | set() | frozenset():
            return "array"
    return "string"
