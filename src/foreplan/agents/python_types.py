"""A Python type as an output type: its JSON Schema, and its validation by pydantic."""

import dataclasses
import json
from collections.abc import Callable
from typing import Any

from pydantic import BaseModel, PydanticUserError, SecretStr, TypeAdapter, ValidationError

from foreplan.errors import InputError
from foreplan.plan.schemas.types import inline_refs
from foreplan.plan.schemas.validation import coerce
from foreplan.plan.spec import Schema
from foreplan.plan.values.conversion import to_value
from foreplan.plan.values.secrets import MASK, Secret
from foreplan.plan.values.serialization import is_plain_json
from foreplan.plan.values.types import map_leaves
from foreplan.tools.redaction import without_secret_defaults
from foreplan.tools.signatures import PythonTypes, support_typed_dicts

_QUOTED_CHARACTERS = 80


class PythonType:
    """Any type that pydantic can validate.

    Attributes:
        schema: The JSON Schema of the values that it accepts, without secret defaults.

    Raises:
        InputError: The type has no JSON form.
    """

    def __init__(self, declared: Any) -> None:
        try:
            support_typed_dicts(declared)
            self._adapter = TypeAdapter[Any](declared)
            schema = self._adapter.json_schema(schema_generator=PythonTypes)
        except (NameError, PydanticUserError, SyntaxError, TypeError, ValueError) as error:
            cause = str(error).partition("\n")[0].partition(". Set `arbitrary")[0]
            raise InputError(
                f"{declared!r} cannot be an output type: {cause}. Give a type that has a JSON "
                "form, such as a pydantic model, a dataclass or list[str]."
            ) from error
        self.schema: Schema = without_secret_defaults(schema)

    def parse(self, value: Any) -> Any:
        """Return a plan's value as this type. Raises whatever the type's validation raises."""
        if is_plain_json(value):
            try:  # in JSON mode even a strict model accepts a string for a date or an enum
                return self._adapter.validate_json(json.dumps(value))
            except ValidationError as error:
                if error.errors()[0]["type"] != "json_invalid":  # such as a lone surrogate
                    raise
        typed = coerce(value, inline_refs(self.schema))
        return self._adapter.validate_python(map_leaves(typed, _unwrap_secret), strict=False)

    @staticmethod
    def problems(error: Exception, redact: Callable[[str], str]) -> list[str]:
        """Describe an error of `parse`, with one message for each field."""
        if not isinstance(error, ValidationError):
            return [redact(f"its validation raised {error!r}")]
        messages = []
        for problem in error.errors():
            where = ".".join(map(str, problem["loc"]))
            got = f", not {redact(repr(problem['input']))[:_QUOTED_CHARACTERS]}"
            message = problem["msg"] + got * (problem["type"] != "missing")
            messages.append(redact(f"`{where}`: {message}" if where else message))
        return messages

    @classmethod
    def with_generated_defaults(cls, value: Any, parsed: Any) -> Any:
        """Add what each `default_factory` made, such as an id, so that every load has the same."""
        fill = cls.with_generated_defaults
        if type(value) in (list, tuple) and isinstance(parsed, list | tuple):
            return type(value)(map(fill, value, parsed)) if len(value) == len(parsed) else value
        if not isinstance(value, dict):
            return value
        given = dict(value.items())
        parts, generated = (parsed, []) if isinstance(parsed, dict) else _fields_of(parsed)
        filled = {key: fill(part, parts.get(key)) for key, part in given.items()}
        filled |= {key: to_value(parts[key]) for key in generated if key not in given}
        return value if filled == given else filled


def _unwrap_secret(leaf: Any, path: tuple[Any, ...]) -> Any:
    """Return a secret as Python would have it. That of a stored run has lost its text."""
    if not isinstance(leaf, Secret):
        return leaf
    if leaf.is_string:
        return leaf.get_secret_value() if leaf.has_text else leaf.reference
    return SecretStr(leaf.get_secret_value() if leaf.has_text else MASK)


def _fields_of(record: Any) -> tuple[dict[str, Any], list[str]]:
    """Return a record's fields under their keys in a value, and the keys that a factory filled."""
    if isinstance(record, BaseModel):
        declared = type(record).model_fields
        keys = {name: field.validation_alias or name for name, field in declared.items()}
        plain = {name: key for name, key in keys.items() if isinstance(key, str)}
        unset = (name for name in plain if name not in record.model_fields_set)
        made = [plain[name] for name in unset if declared[name].default_factory]
        return {key: getattr(record, name) for name, key in plain.items()}, made
    if dataclasses.is_dataclass(record):
        own = [field for field in dataclasses.fields(record) if field.init]
        made = [field.name for field in own if field.default_factory is not dataclasses.MISSING]
        return {field.name: getattr(record, field.name) for field in own}, made
    return {}, []
