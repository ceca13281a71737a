"""Converts a value to the type that a schema asks for, where that is exact and natural.

A date becomes ISO text for a string, a set a list for an array, and "19.99" a Decimal where the
schema is marked as one. A value that has no such conversion is left for validation to refuse.
"""

import base64
import json
from collections.abc import Iterator
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import cache
from typing import Any
from uuid import UUID

from foreplan.errors import InputError
from foreplan.plan.schemas import PYTHON_TYPE, as_schema, choices, fields, options
from foreplan.plan.spec import Schema
from foreplan.plan.values import (
    MASK,
    JsonNumber,
    Row,
    Secret,
    Unrepresentable,
    as_text,
    in_order,
    kind_of,
    original_text,
    parts_of,
    to_jsonable,
)

COLLIDING_KEYS = Unrepresentable("dict whose keys would become equal")
"""What a dict with keys such as 9 and "9" becomes where every key must be a string."""

_PARSED = {kind.__name__: kind for kind in (Decimal, date, datetime, time, timedelta, UUID)}
_CONTAINERS = (dict, list, tuple, set, frozenset)


def coerce(value: Any, schema: Schema) -> Any:
    """Return a copy of a value with the Python types that the schema declares."""
    return _coerce(value, schema, as_json=False)


def coerce_to_json(value: Any, schema: Schema) -> Any:
    """Return a copy of a value as ordinary JSON data, in the form that the schema declares.

    What JSON cannot carry exactly is left as it is: an `Unrepresentable`, and bytes that are
    neither UTF-8 nor declared as base64.
    """
    return _coerce(value, schema, as_json=True)


def _coerce(value: Any, schema: Schema, *, as_json: bool) -> Any:
    if value is None or isinstance(value, bool):
        return value
    offered = [option for option in options(schema) if option.get("type") != "null"]
    if isinstance(value, _CONTAINERS):
        return _container(value, offered, as_json)
    if isinstance(value, JsonNumber):
        value = _typed_number(value, offered, as_json)
    return _json_scalar(value, offered) if as_json else _python_scalar(value, offered)


def _types(offered: list[Schema]) -> set[str | None]:
    """The JSON types on offer. None stands for any type."""
    return {option.get("type") for option in offered}


def _typed_number(value: JsonNumber, offered: list[Schema], as_json: bool) -> Any:
    types, is_exact = _types(offered), value.text == repr(value.number)
    if any(value.text in choices(option) for option in offered):
        return value.text
    if any(option.get(PYTHON_TYPE) == "Decimal" for option in offered):
        return Decimal(value.text)
    if "string" in types and not (is_exact and types & {"number", kind_of(value), None}):
        return value.text
    # Only an untyped parameter can still turn out to want the text.
    return value if types == {None} and not is_exact and not as_json else value.number


def _python_scalar(value: Any, offered: list[Schema]) -> Any:
    marked = [option[PYTHON_TYPE] for option in offered if PYTHON_TYPE in option]
    plain = _types([option for option in offered if PYTHON_TYPE not in option])
    if type(value).__name__ in marked or None in plain:
        return value
    if isinstance(value, str | int | float):
        if kind_of(value) in plain or (isinstance(value, int) and "number" in plain):
            return value
        for name in marked:
            with suppress(ArithmeticError, LookupError, ValueError):
                return _parse(value, name)
        return value
    return _json_scalar(value, offered) if plain else value


def _parse(value: str | int | float, type_name: str) -> Any:
    if type_name == "Decimal":
        return Decimal(repr(value) if isinstance(value, float) else value)
    if type_name == "bytes" and isinstance(value, str):
        return value.encode()
    return _adapter(_PARSED[type_name]).validate_python(value)


@cache
def _adapter(kind: type) -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(kind)


def _json_scalar(value: Any, offered: list[Schema]) -> Any:
    match value:
        case Decimal():
            return _decimal_as_json(value, _types(offered))
        case bytes():
            return _bytes_as_json(value, offered)
        case date() | time() | timedelta() | UUID():
            return to_jsonable(value)
    return value


def _decimal_as_json(value: Decimal, types: set[str | None]) -> Any:
    if "string" in types or value.is_snan():
        return str(value)
    if value.is_finite() and value == value.to_integral_value() and value.adjusted() < 100:
        return int(value)
    is_exact = Decimal(repr(float(value))) == value
    return float(value) if is_exact or "number" in types else str(value)


def _bytes_as_json(value: bytes, offered: list[Schema]) -> Any:
    encodings = {option.get(key) for option in offered for key in ("contentEncoding", "format")}
    if "base64url" in encodings:
        return base64.urlsafe_b64encode(value).decode()
    if encodings & {"base64", "byte"}:
        return base64.b64encode(value).decode()
    with suppress(UnicodeDecodeError):
        return value.decode()
    return value


def _container(value: Any, offered: list[Schema], as_json: bool) -> Any:
    types, kind = _types(offered), kind_of(value)
    if "string" in types and not types & {kind, None}:
        text = original_text(value)
        if text is not None:
            return text
    if isinstance(value, Row) and "array" in types and not types & {"object", None}:
        value, kind = tuple(value), "array"
    fitting = [option for option in offered if option.get("type") == kind]
    if len(fitting) > 1:
        fitting = _best_fitting(value, fitting)
    wanted = fitting[0] if fitting and None not in types else {}
    if isinstance(value, dict):
        return _mapping(value, wanted, as_json)
    items = list(_items(value, wanted, as_json))
    if as_json:
        return items
    own = list if isinstance(value, list) else type(value)
    made: Any = (
        {"tuple": tuple, "set": set}.get(wanted.get(PYTHON_TYPE, ""), list) if wanted else own
    )
    with suppress(TypeError):  # the items of a set must be hashable
        return made(items)
    return items


def _best_fitting(value: Any, fitting: list[Schema]) -> list[Schema]:
    """The members of a union that take the value, with one of its own type first."""
    from foreplan.plan.validation import mismatches

    name = type(value).__name__
    ranked = sorted(fitting, key=lambda option: option.get(PYTHON_TYPE, "list") != name)
    return [option for option in ranked if not mismatches(value, option)]


def _items(value: Any, wanted: Schema, as_json: bool) -> Iterator[Any]:
    first, rest = wanted.get("prefixItems", []), as_schema(wanted.get("items"))
    for index, item in enumerate(in_order(value) if isinstance(value, set | frozenset) else value):
        yield _coerce(
            item, as_schema(first[index]) if index < len(first) else rest, as_json=as_json
        )


def _mapping(value: dict[Any, Any], wanted: Schema, as_json: bool) -> Any:
    known, rest = fields(wanted), as_schema(wanted.get("additionalProperties"))
    keys = as_schema(wanted.get("propertyNames"))
    made = {}
    for key, part in value.items():
        name = as_text(key) if as_json else _key(key, keys)
        made[name] = _coerce(part, known.get(key, rest), as_json=as_json)
    if len(made) < len(value):
        return COLLIDING_KEYS
    return Row(made) if isinstance(value, Row) and not wanted and not as_json else made


def _key(key: Any, wanted: Schema) -> Any:
    if wanted.get("type") == "string" and PYTHON_TYPE not in wanted:
        return as_text(key)
    if isinstance(key, str) and wanted.get("type") == "integer":  # JSON has only string keys
        with suppress(ValueError):
            return int(key)
    return key if isinstance(key, _CONTAINERS) else coerce(key, wanted)


def edited(new: Any, old: Any) -> Any:
    """Give the parts of an edited value the types that they had before it was shown as JSON."""
    is_same = json.dumps(to_jsonable(new, nan=True)) == json.dumps(to_jsonable(old, nan=True))
    if is_same and not any(isinstance(part, Secret) for part in parts_of(new)):
        return new if original_text(new) else old
    match new, old:
        case str(), Secret() if MASK in new:
            raise InputError(f"{MASK} only stands for a secret. Give the whole value, or leave it.")
        case dict(), dict():
            keys = {as_text(key): key for key in dict(old.items())}
            pairs = ((keys.get(key, key), part) for key, part in new.items())
            before = dict(old.items())
            return {key: edited(part, before.get(key)) for key, part in pairs}
        case list(), list() | tuple() | set() | frozenset():
            items = in_order(old) if isinstance(old, set | frozenset) else list(old)
            parts = [edited(p, items[min(n, len(items) - 1)]) for n, p in enumerate(new) if items]
            with suppress(TypeError):
                return (list if isinstance(old, list) else type(old))(parts or new)
        case str() | int() | float(), _ if type(old).__name__ in _PARSED:
            return coerce(new, {"type": kind_of(old), PYTHON_TYPE: type(old).__name__})
    return new
