"""A function's declared types as JSON Schemas, and its result as a value."""

import dataclasses
import sys
import typing
from contextlib import suppress
from typing import Any

import typing_extensions
from pydantic import PydanticUserError, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

from foreplan.plan.conversion import serialized
from foreplan.plan.schemas import PYTHON_TYPE, inlined
from foreplan.plan.spec import Schema
from foreplan.plan.values import to_value


def _marking(method: str, type_name: str) -> Any:
    def generate(generator: GenerateJsonSchema, schema: Any) -> Schema:
        made: Schema = getattr(GenerateJsonSchema, method)(generator, schema)
        return made | {PYTHON_TYPE: type_name}

    return generate


class PythonTypes(GenerateJsonSchema):
    """Generates schemas that also name the Python types which JSON lacks."""

    bytes_schema = _marking("bytes_schema", "bytes")
    date_schema = _marking("date_schema", "date")
    datetime_schema = _marking("datetime_schema", "datetime")
    time_schema = _marking("time_schema", "time")
    timedelta_schema = _marking("timedelta_schema", "timedelta")
    uuid_schema = _marking("uuid_schema", "UUID")
    tuple_schema = _marking("tuple_schema", "tuple")
    set_schema = _marking("set_schema", "set")
    frozenset_schema = _marking("frozenset_schema", "set")

    def decimal_schema(self, schema: Any) -> Schema:
        mark = {PYTHON_TYPE: "Decimal"}
        if self.mode == "serialization":
            return {"type": "number"} | mark
        return {"anyOf": [form | mark for form in super().decimal_schema(schema)["anyOf"]]} | mark

    def dict_schema(self, schema: Any) -> Schema:
        made, keys = super().dict_schema(schema), schema.get("keys_schema", {"type": "any"})
        is_implied = keys["type"] == "any" or (
            keys["type"] == "str" and "patternProperties" in made
        )
        return made if is_implied else made | {"propertyNames": self.generate_inner(keys)}

    def named_tuple_schema(self, schema: Any) -> Schema:
        as_tuple: Schema = super().named_tuple_schema(schema) | {PYTHON_TYPE: "tuple"}
        names = [field["name"] for field in schema["fields"]]
        is_result = self.mode == "serialization"
        record = {
            "type": "object",
            "title": schema["cls"].__name__,
            "properties": dict(zip(names, as_tuple.get("prefixItems", []), strict=True)),
            "required": names if is_result else names[: as_tuple.get("minItems", 0)],
        }
        return record | {PYTHON_TYPE: "Row"} if is_result else {"anyOf": [record, as_tuple]}


def admit_typed_dicts(annotation: Any, seen: set[type] | None = None) -> None:
    """Let pydantic read each `typing.TypedDict` in an annotation, which it refuses before 3.12.

    Each gets pydantic's schema hook, which points at an equal `typing_extensions.TypedDict`.
    """
    seen = set() if seen is None else seen
    for argument in typing.get_args(annotation):
        admit_typed_dicts(argument, seen)
    kind = typing.get_origin(annotation) or annotation
    if sys.version_info >= (3, 12) or not isinstance(kind, type) or kind in seen:
        return
    seen.add(kind)
    is_record = typing_extensions.is_typeddict(kind) or dataclasses.is_dataclass(kind)
    if not is_record and not hasattr(kind, "_fields"):
        return
    hints = {}
    with suppress(NameError):  # pydantic reports it
        hints = typing.get_type_hints(kind, include_extras=True)
    for hint in hints.values():
        admit_typed_dicts(hint, seen)
    if hints and typing.is_typeddict(kind) and not hasattr(kind, "__get_pydantic_core_schema__"):
        _add_schema_hook(kind, hints)


def _add_schema_hook(kind: Any, hints: dict[str, Any]) -> None:
    make: Any = typing_extensions.TypedDict
    optional: Any = typing.NotRequired
    marks = typing.Required, typing.NotRequired
    twin = make(
        kind.__name__,
        {
            name: optional[hint]
            if name in kind.__optional_keys__ and typing.get_origin(hint) not in marks
            else hint
            for name, hint in hints.items()
        },
    )
    twin.__doc__ = kind.__doc__
    kind.__get_pydantic_core_schema__ = staticmethod(
        lambda _, handler: handler.generate_schema(twin)
    )


class ResultType:
    """A function's return annotation: its schema, and how its result is serialized."""

    def __init__(self, annotation: Any) -> None:
        self.schema: Schema = {}
        self._serializer: Any = None
        if annotation is Any:
            return
        admit_typed_dicts(annotation)
        with suppress(PydanticUserError):
            adapter = TypeAdapter(annotation)
            schema = adapter.json_schema(mode="serialization", schema_generator=PythonTypes)
            self.schema = inlined(schema)
            self._serializer = adapter.serializer if _has_serializer(adapter.core_schema) else None

    def to_value(self, result: Any) -> Any:
        """Convert a result. This never raises, because the tool has already acted."""
        if self._serializer:
            with suppress(Exception):  # the result is not of the declared type
                result = serialized(self._serializer, result, warnings="error")
        return to_value(result)


def _has_serializer(part: Any) -> bool:
    """Whether the declared type decides what is returned, as a model hides a subclass's fields."""
    if isinstance(part, dict):
        is_own = part.get("type") in ("model", "dataclass") or "serialization" in part
        return is_own or any(map(_has_serializer, part.values()))
    return isinstance(part, list) and any(map(_has_serializer, part))
