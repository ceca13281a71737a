"""Lossless serialization of values as tagged JSON, and a canonical form for comparing them."""

import base64
import json
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from typing import Any
from uuid import UUID

from foreplan.plan.values.conversion import to_value
from foreplan.plan.values.secrets import Secret
from foreplan.plan.values.types import (
    JsonDict,
    JsonFloat,
    JsonInt,
    JsonList,
    JsonNumber,
    Row,
    Unrepresentable,
)

TAG = "$python"
"""The key that marks a tagged value: `{"$python": ["Decimal", "19.99"]}`."""

INT_LIMIT = 10**4300  # Python refuses to convert longer integers to or from decimal digits

_MIN_INT = -INT_LIMIT
_STRING = {str}
_JSON_SCALARS = frozenset({str, float, bool, type(None)})


def dump_value(value: Any, dump_part: Callable[[Any], Any] | None = None) -> Any:
    """Return a value as strict JSON data, from which `load_value` restores it exactly.

    Plain JSON is unchanged, except for a dict whose only key is `TAG`.

    Args:
        value: The value.
        dump_part: Converts each of its parts, in place of this function.
    """
    kind = type(value)
    if kind is str or kind is bool or value is None:
        return value
    dump = dump_part or dump_value
    if kind is list:
        return list(map(dump, value))
    if kind is dict and set(map(type, value)) <= _STRING and not _is_tag(value):
        return dict(zip(value, map(dump, value.values()), strict=True))
    if (kind is int and abs(value) < INT_LIMIT) or (kind is float and math.isfinite(value)):
        return value
    if kind not in _PARTS:
        return dump(to_value(value))
    return {TAG: [kind.__name__, *map(dump, _PARTS[kind](value))]}


def load_value(data: Any, loaders: Mapping[str, Callable[..., Any]] | None = None) -> Any:
    """Restore the value that `dump_value` wrote.

    Args:
        data: The JSON data.
        loaders: For each further tag, the function that makes a value from its parts.

    Raises:
        ValueError: A tag is unknown or malformed.
    """
    if isinstance(data, list):
        return [load_value(part, loaders) for part in data]
    if not isinstance(data, dict):
        return data
    if not _is_tag(data):
        return {key: load_value(part, loaders) for key, part in data.items()}
    try:
        name, *parts = data[TAG]
        load = _LOADERS.get(name) or (loaders or {})[name]
        return load(*[load_value(part, loaders) for part in parts])
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise ValueError(f"{str(data)[:200]} is not a valid tagged value") from error


def _is_tag(record: dict[Any, Any]) -> bool:
    return len(record) == 1 and TAG in record


def _flattened(mapping: dict[Any, Any]) -> list[Any]:
    return [part for pair in mapping.items() for part in pair]


def _pairs(parts: tuple[Any, ...]) -> Iterator[tuple[Any, Any]]:
    return zip(parts[::2], parts[1::2], strict=True)


def _clock_parts(value: datetime | time) -> list[Any]:
    zone: Any = value.tzinfo
    if isinstance(zone, timezone):
        offset = zone.utcoffset(None)
        name = zone.tzname(None)
        zone = [offset.total_seconds(), *([name] if name != str(timezone(offset)) else [])]
    elif zone is not None:
        if type(zone).__name__ != "ZoneInfo" or not zone.key:
            return _clock_parts(to_value(value))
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
_PARTS: dict[type, Callable[[Any], Iterable[Any]]] = {
    int: lambda value: [hex(value)],
    float: lambda value: [repr(value)],
    bytes: lambda value: [base64.b64encode(value).decode()],
    Decimal: lambda value: [str(value)],
    UUID: lambda value: [str(value)],
    date: lambda value: [value.isoformat()],
    time: _clock_parts,
    datetime: _clock_parts,
    timedelta: lambda value: [value.days, value.seconds, value.microseconds],
    tuple: list,
    set: lambda value: stable_sorted(value),
    frozenset: lambda value: stable_sorted(value),
    dict: _flattened,
    Row: _flattened,
    JsonList: lambda value: [value.text, *value],
    JsonDict: lambda value: [value.text, *_flattened(value)],
    JsonInt: lambda value: [value.text],
    JsonFloat: lambda value: [value.text],
    Unrepresentable: lambda value: [value.type_name],
    Secret: lambda value: [value.reference, value.is_string, value.sources],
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


def is_plain_json(value: Any) -> bool:
    """Return whether the value survives `json.dumps` and `json.loads` unchanged."""
    kind = type(value)
    if kind is dict:
        for key, part in value.items():
            if type(key) is not str:
                return False
            kind = type(part)  # scalars are tested inline, since every event passes through here
            is_scalar = kind in _JSON_SCALARS or (kind is int and _MIN_INT < part < INT_LIMIT)
            if not (is_scalar or is_plain_json(part)):
                return False
        return True
    if kind is list:
        return all(map(is_plain_json, value))
    if kind is int:
        return bool(_MIN_INT < value < INT_LIMIT)
    return kind in _JSON_SCALARS


def stable_sorted(items: Iterable[Any]) -> list[Any]:
    """Return a set's items in an order that is the same in every process."""
    listed = list(items)
    if {type(item) for item in listed} in ({str}, {int}):
        return sorted(listed)
    return sorted(listed, key=canonical)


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
