"""The values that tools and plans exchange, and their stored, JSON and text forms.

A value is a tree of None, bool, int, float, str, bytes, list, tuple, set, frozenset, dict,
Decimal, date, time, datetime, timedelta and UUID, and of the classes in this module.

`to_value` makes one from any Python object. `dump_value` and `load_value` convert it to tagged
JSON and back without loss. `to_jsonable`, `as_text` and `json_text` are lossy, and are for
people, models and programs that only know JSON.
"""

import base64
import json
import math
import operator
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from typing import Any, NoReturn, Self
from uuid import UUID

from foreplan.errors import ForeplanError

TAG = "$python"
"""The key that marks a tagged value: `{"$python": ["Decimal", "19.99"]}`."""

MASK = "***"
REFERENCE = re.compile(r"\*\*\*(?P<name>[\w.-]+):(?P<id>[0-9a-f]{8})(?::(?P<form>[a-z]+))?\*\*\*")
"""What stands for a secret in stored text and in prompts, such as `***api_key:5f0c21d7***`."""

_INT_LIMIT = 10**4300  # Python refuses to convert longer integers to or from decimal digits
_PADDING = re.compile(r"(?P<align>.?[<>^])?([1-9][0-9]*)?s?")
_SEQUENCES = list, tuple, set, frozenset
_ATOMS = frozenset({type(None), bool, int, float, str, bytes, Decimal, date, timedelta, UUID})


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


class Secret(Unrepresentable):
    """A `SecretStr`, or a string that a plan has built around one.

    A plan can pass it to a tool, and can join it with strings. Any other use raises
    `UnrepresentableError`. Only `reference` is stored or shown, and `runtime.vault` resolves it.

    Attributes:
        reference: Its text, with a `REFERENCE` in place of each secret.
        is_string: Whether Python would have a `str` here, and not a `SecretStr`.
        sources: The read that returned each secret, by which it can be fetched again.
    """

    __slots__ = ("_text", "is_string", "reference", "sources")

    def __init__(
        self,
        reference: str,
        is_string: bool = False,
        sources: dict[str, Any] | None = None,
        text: str | None = None,
    ) -> None:
        super().__init__("SecretStr")
        self.reference, self.is_string, self.sources = reference, is_string, sources or {}
        self._text = text

    @classmethod
    def joined(cls, *parts: "str | Secret") -> Self:
        """Return the concatenation of strings and secrets."""
        made = [part if isinstance(part, Secret) else cls(part, text=part) for part in parts]
        texts = [part._text for part in made if part._text is not None]
        sources = {key: source for part in made for key, source in part.sources.items()}
        whole = "".join(texts) if len(texts) == len(made) else None
        return cls("".join(part.reference for part in made), True, sources, whole)

    @property
    def has_text(self) -> bool:
        """False once it has been stored and loaded."""
        return self._text is not None

    def get_secret_value(self) -> str:
        """Return the text.

        Raises:
            UnrepresentableError: It comes from a stored run, which holds no secrets.
        """
        if self._text is None:
            raise UnrepresentableError("a stored run holds no secrets, so this one has no text.")
        return self._text

    def __repr__(self) -> str:
        return REFERENCE.sub(MASK, self.reference)

    def __str__(self) -> str:
        return repr(self)

    def __format__(self, spec: str) -> str:
        return format(repr(self), spec)

    def __bool__(self) -> bool:
        return bool(self.reference)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Secret) and self.reference == other.reference

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(self.reference)

    def __add__(self, other: Any) -> Any:
        return self.joined(self, other) if isinstance(other, str | Secret) else self.refuse()

    def __radd__(self, other: Any) -> Any:
        return self.joined(other, self) if isinstance(other, str) else self.refuse()

    def refuse(self, *_: Any) -> NoReturn:
        """Raise the error that explains what a plan can do with a secret."""
        raise UnrepresentableError(
            "a plan cannot read a secret. Pass it to a tool as it is, or inside an f-string."
        )


class Revealed(str):
    """A string in `run.output` that quotes a secret.

    It is exact for the calling program. Its `repr`, and all that Foreplan writes, have `concealed`.
    """

    concealed: str

    def __repr__(self) -> str:
        return repr(self.concealed)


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
    """A container that stands for its original text wherever a string is needed."""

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
    """A number that a person typed, such as 3.10, which may have been meant as a string.

    It is a number among numbers. It is `text` when it is formatted, or is compared with or added
    to a string.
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
    """A typed integer. See `JsonNumber`."""

    def __new__(cls, text: str) -> Self:
        made = super().__new__(cls, text)
        made.text, made.number = text, int(text)
        return made


class JsonFloat(JsonNumber, float):
    """A typed float. See `JsonNumber`."""

    def __new__(cls, text: str) -> Self:
        made = super().__new__(cls, text)
        made.text, made.number = text, float(text)
        return made


def parse_text(text: str) -> Any:
    """Read text as JSON, in a form that remembers the text. Anything else stays a string.

    So does a number with an exponent, which is more often an id such as 12e45.
    """
    try:
        value = json.loads(text, parse_float=_parse_float, parse_constant=_refuse_constant)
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


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON")


def original_text(value: Any) -> str | None:
    """Return the text that a value was parsed from. None if there is none, or it has changed."""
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


def to_value(obj: Any) -> Any:
    """Return a deep copy of any object as a value. This never raises.

    Models, dataclasses and table rows become records. A part that has no value form becomes an
    `Unrepresentable`, and the parts around it are kept.
    """
    if type(obj) in _ATOMS:
        return obj
    from foreplan.plan.conversion import convert

    return convert(obj)


def is_plain_json(value: Any) -> bool:
    """Return whether `json.dumps` and `json.loads` would give the same value back."""
    kind = type(value)
    if kind is dict:
        for key, part in value.items():
            if type(key) is not str or not (type(part) is str or is_plain_json(part)):
                return False
        return True
    if kind is list:
        return all(map(is_plain_json, value))
    if kind is int:
        return bool(abs(value) < _INT_LIMIT)
    return kind is str or kind is float or kind is bool or value is None


def parts_of(value: Any) -> Iterator[Any]:
    """Yield a value and every value and key in it."""
    unseen = [value]
    while unseen:
        yield (part := unseen.pop())
        if isinstance(part, dict):
            unseen += [*part.keys(), *part.values()]
        elif isinstance(part, list | tuple | set | frozenset):
            unseen += part


def has_secrets(value: Any) -> bool:
    """Return whether a value holds a `Secret`, or a string with a `REFERENCE`."""
    parts = [value]
    for part in parts:  # every result passes through here, so this is kept flat and fast
        kind = type(part)
        if kind is str:
            if MASK in part and REFERENCE.search(part):
                return True
        elif kind is bytes:
            parts += [part.decode(errors="replace")] if MASK.encode() in part else ()
        elif kind in _ATOMS:
            continue
        elif isinstance(part, dict):
            parts += part.keys()
            parts += part.values()
        elif isinstance(part, _SEQUENCES):
            parts += part
        elif kind is Secret:
            return True
    return False


def map_leaves(value: Any, change: Callable[[Any, tuple[Any, ...]], Any], *path: Any) -> Any:
    """Return a copy of a value, with `change(leaf, path)` for each scalar, key and parsed text."""
    made: Any
    if isinstance(value, dict):
        made = {
            map_leaves(key, change, *path): map_leaves(part, change, *path, key)
            for key, part in value.items()
        }
    elif isinstance(value, list | tuple | set | frozenset):
        made = [map_leaves(part, change, *path, index) for index, part in enumerate(value)]
    else:
        return change(value, path)
    if isinstance(value, JsonList | JsonDict):
        return type(value)(made, value.text and change(value.text, path))
    return type(value)(made)


def with_references(value: Any) -> Any:
    """Return a value as a model sees it. It can pass a secret on by copying its reference."""
    if not has_secrets(value):
        return value
    return map_leaves(value, lambda leaf, _: leaf.reference if isinstance(leaf, Secret) else leaf)


def in_order(items: Iterable[Any]) -> list[Any]:
    """Return the items of a set in an order that is the same in every process."""
    listed = list(items)
    if {type(item) for item in listed} in ({str}, {int}):
        return sorted(listed)
    return sorted(listed, key=canonical)


# Tagged JSON


def dump_value(value: Any) -> Any:
    """Return a value as strict JSON data, from which `load_value` restores it exactly.

    Plain JSON is unchanged, except for a dict whose only key is `TAG`.
    """
    kind = type(value)
    if kind is str or kind is bool or value is None:
        return value
    if kind is list:
        return list(map(dump_value, value))
    if kind is dict and all(type(key) is str for key in value) and value.keys() != {TAG}:
        return dict(zip(value, map(dump_value, value.values()), strict=True))
    if (kind is int and abs(value) < _INT_LIMIT) or (kind is float and math.isfinite(value)):
        return value
    if kind not in _DUMPERS:
        return dump_value(to_value(value))
    return {TAG: [kind.__name__, *_DUMPERS[kind](value)]}


def load_value(data: Any) -> Any:
    """Restore the value that `dump_value` wrote.

    Raises:
        ValueError: A tag is unknown or malformed.
    """
    if isinstance(data, list):
        return list(map(load_value, data))
    if not isinstance(data, dict):
        return data
    if len(data) != 1 or TAG not in data:
        return dict(zip(data, map(load_value, data.values()), strict=True))
    try:
        name, *parts = data[TAG]
        return _LOADERS[name](*map(load_value, parts))
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise ValueError(f"{str(data)[:200]} is not a valid tagged value") from error


def _dump_pairs(mapping: dict[Any, Any]) -> list[Any]:
    return [dump_value(part) for pair in mapping.items() for part in pair]


def _pairs(parts: tuple[Any, ...]) -> Iterator[tuple[Any, Any]]:
    return zip(parts[::2], parts[1::2], strict=True)


def _dump_clock(value: datetime | time) -> list[Any]:
    zone: Any = value.tzinfo
    if isinstance(zone, timezone):
        offset = zone.utcoffset(None)
        name = zone.tzname(None)
        zone = [offset.total_seconds(), *([name] if name != str(timezone(offset)) else [])]
    elif zone is not None:
        if type(zone).__name__ != "ZoneInfo" or not zone.key:
            return _dump_clock(to_value(value))
        zone = zone.key
    return [value.replace(tzinfo=None).isoformat(), zone, value.fold]


def _load_clock(kind: type[datetime] | type[time], text: str, zone: Any, fold: int) -> Any:
    if isinstance(zone, str):
        from zoneinfo import ZoneInfo

        zone = ZoneInfo(zone)
    elif zone is not None:
        zone = timezone(timedelta(seconds=zone[0]), *zone[1:])
    return kind.fromisoformat(text).replace(tzinfo=zone, fold=fold)


# A class's name is its stored tag, so `_LOADERS` must keep the old name of a renamed class.
_DUMPERS: dict[type, Callable[[Any], Iterable[Any]]] = {
    int: lambda value: [hex(value)],
    float: lambda value: [repr(value)],
    bytes: lambda value: [base64.b64encode(value).decode()],
    Decimal: lambda value: [str(value)],
    UUID: lambda value: [str(value)],
    date: lambda value: [value.isoformat()],
    time: _dump_clock,
    datetime: _dump_clock,
    timedelta: lambda value: [value.days, value.seconds, value.microseconds],
    tuple: lambda value: map(dump_value, value),
    set: lambda value: map(dump_value, in_order(value)),
    frozenset: lambda value: map(dump_value, in_order(value)),
    dict: _dump_pairs,
    Row: _dump_pairs,
    JsonList: lambda value: [value.text, *map(dump_value, value)],
    JsonDict: lambda value: [value.text, *_dump_pairs(value)],
    JsonInt: lambda value: [value.text],
    JsonFloat: lambda value: [value.text],
    Unrepresentable: lambda value: [value.type_name],
    Secret: lambda value: [value.reference, value.is_string, dump_value(value.sources)],
}
_LOADERS: dict[str, Callable[..., Any]] = {
    "int": lambda text: int(text, 16),
    "float": float,
    "bytes": base64.b64decode,
    "Decimal": Decimal,
    "UUID": UUID,
    "date": date.fromisoformat,
    "time": lambda *parts: _load_clock(time, *parts),
    "datetime": lambda *parts: _load_clock(datetime, *parts),
    "timedelta": timedelta,
    "tuple": lambda *parts: parts,
    "set": lambda *parts: set(parts),
    "frozenset": lambda *parts: frozenset(parts),
    "dict": lambda *parts: dict(_pairs(parts)),
    "Row": lambda *parts: Row(_pairs(parts)),
    "JsonList": lambda text, *parts: JsonList(parts, text),
    "JsonDict": lambda text, *parts: JsonDict(_pairs(parts), text),
    "JsonInt": JsonInt,
    "JsonFloat": JsonFloat,
    "Unrepresentable": Unrepresentable,
    "Secret": Secret,
}


# Lossy forms


def to_jsonable(value: Any, *, nan: bool = False) -> Any:
    """Return a value as ordinary JSON data.

    A Decimal or a UUID becomes a string, a date, time or duration ISO 8601, bytes base64, a tuple
    or set a list, and a key a string.

    Args:
        value: The value.
        nan: Whether to keep NaN and infinity, which JSON lacks. Otherwise they become None.
    """
    match value:
        case Revealed():
            return value.concealed
        case None | str() | bool():
            return value
        case JsonNumber():
            return to_jsonable(value.number, nan=nan)
        case int():
            return value if abs(value) < _INT_LIMIT else hex(value)
        case float():
            return value if nan or math.isfinite(value) else None
        case dict():
            record = {as_text(key): to_jsonable(part, nan=nan) for key, part in value.items()}
            # Keys such as 1 and "1" would overwrite each other.
            return record if len(record) == len(value) else to_jsonable([*value.items()], nan=nan)
        case list() | tuple():
            return [to_jsonable(part, nan=nan) for part in value]
        case set() | frozenset():
            return to_jsonable(in_order(value), nan=nan)
        case Decimal() | UUID():
            return str(value)
        case date() | time():
            return value.isoformat()
        case timedelta():
            return _iso_duration(value)
        case bytes():
            return base64.b64encode(value).decode()
        case Unrepresentable():
            return repr(value)
    return to_jsonable(to_value(value), nan=nan)


def _iso_duration(span: timedelta) -> str:
    size = abs(span)
    seconds = f"{size.seconds}.{size.microseconds:06}".rstrip("0").rstrip(".")
    days = f"{size.days}D" if size.days else ""
    clock = f"T{seconds}S" if seconds != "0" or not days else ""
    return f"{'-' if span.days < 0 else ''}P{days}{clock}"


def as_text(value: Any) -> str:
    """Return a string unchanged, a date or the like unquoted, and all else as JSON.

    A value that was parsed from text returns that text.
    """
    if isinstance(value, str):
        return value.concealed if isinstance(value, Revealed) else value
    if isinstance(value, date | time | timedelta | UUID | bytes | Unrepresentable):
        return str(to_jsonable(value))
    return as_text(original_text(value) or json_text(value))


def json_text(value: Any, indent: int | None = None) -> str:
    """Return a value as JSON text for a reader. A Decimal is a number, with all its digits."""
    if is_plain_json(value):
        return json.dumps(value, ensure_ascii=False, indent=indent)
    if isinstance(value, Decimal | JsonNumber):
        return str(value).strip()
    if isinstance(value, dict):
        pairs = value.items()
        parts = [f"{json_text(as_text(key))}: {json_text(part, indent)}" for key, part in pairs]
    elif isinstance(value, list | tuple | set | frozenset):
        items = value if isinstance(value, list | tuple) else in_order(value)
        parts = [json_text(item, indent) for item in items]
    else:
        return json_text(to_jsonable(value, nan=True), indent)
    opening, closing = "{}" if isinstance(value, dict) else "[]"
    if indent is None or not parts:
        return opening + ", ".join(parts) + closing
    body = ("\n" + ",\n".join(parts)).replace("\n", "\n" + " " * indent)
    return f"{opening}{body}\n{closing}"


def kind_of(value: Any) -> str:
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


def canonical(value: Any) -> str:
    """Return a string that is the same for equal values, by which calls are matched.

    The order of keys and of a set's items is ignored, and so is the type of a number. A float
    counts as its shortest decimal form. True is not 1.
    """
    match value:
        case None | str() | bool():
            return json.dumps(value)
        case JsonNumber():  # as strings, 3.10 and 3.1 are different arguments
            return canonical(value.number) if value.text == repr(value.number) else f"<{value}>"
        case int() | float() | Decimal():
            return _canonical_number(Decimal(repr(value) if isinstance(value, float) else value))
        case dict():
            pairs = (f"{canonical(key)}:{canonical(part)}" for key, part in value.items())
            return f"{{{','.join(sorted(pairs))}}}"
        case list():
            return f"[{','.join(map(canonical, value))}]"
        case tuple():
            return f"({','.join(map(canonical, value))})"
        case set() | frozenset():
            return f"set({','.join(sorted(map(canonical, value)))})"
        case datetime() if value.tzinfo is not None:
            return f"instant({value - datetime.min.replace(tzinfo=UTC)})"
    return json.dumps(dump_value(value))


def _canonical_number(number: Decimal) -> str:
    if not number.is_finite():
        return str(number)
    if not number:
        return "0"
    sign, digits, _ = number.as_tuple()
    return f"{'-' * sign}{''.join(map(str, digits)).rstrip('0')}e{number.adjusted()}"
