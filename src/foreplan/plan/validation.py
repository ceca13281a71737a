"""Checks a known value against a JSON Schema."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import Any

from foreplan.plan.coercion import COLLIDING_KEYS, coerce, coerce_to_json
from foreplan.plan.schemas import PYTHON_TYPE, as_schema, kinds
from foreplan.plan.spec import Schema
from foreplan.plan.values import JsonFloat, Secret, UnrepresentableError, is_plain_json, parse_text

# As loose as the parsers behind tools are, so that no good value is refused.
_FORMATS = {
    "date": r"\d{4}-(0[1-9]|1[0-2])-(0[1-9]|[12]\d|3[01])",
    "date-time": r"\d{4}-(0[1-9]|1[0-2])-(0[1-9]|[12]\d|3[01])",
    "time": r"\d\d:\d\d",
    "uuid": r"(urn:uuid:|\{)?([0-9a-fA-F]-?){32}",
}
_ANNOTATIONS = {"title", "description", "default"}
_PLAIN_TYPES = {
    "string": (str,),
    "integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
}
_YES_AND_NO = {"y": True, "yes": True, "true": True, "n": False, "no": False, "false": False}
_EXPONENT = re.compile(r"-?[0-9]+(\.[0-9]+)?[eE][-+]?[0-9]{1,2}")
_EXAMPLES = {"date": "2030-01-31", "date-time": "2030-01-31T14:30:00", "time": "14:30"}


def mismatches(value: Any, schema: Schema) -> list[str]:
    """Each way in which the value breaks the schema."""
    if _plainly_fits(value, schema):
        return []
    from jsonschema.exceptions import best_match
    from referencing import Registry  # the default one opens any file or URL that a schema names

    from foreplan.plan.schema_patterns import within_bounds

    def validate(safe: Schema) -> Any:
        return _validator_class()(safe, registry=Registry()).iter_errors(value)

    if not is_plain_json(value):
        value = coerce_to_json(value, schema)
    found = []
    try:
        for error in within_bounds(validate, schema):
            cause = best_match([error]) or error
            where = ".".join(map(str, cause.absolute_path))
            found.append(f"{where}: {cause.message[:200]}" if where else cause.message[:200])
    except UnrepresentableError as error:
        found.append(str(error))
    return found


def typed_value(text: str, wanted: Schema) -> Any:
    """Read what a person typed as the type that is wanted. If none fits, it stays a string."""
    parsed = parse_text(text)
    if not wanted.keys() - _ANNOTATIONS:
        return parsed
    if _EXPONENT.fullmatch(text):  # an id, unless only a number fits
        parsed = JsonFloat(text)
    readings = text, parsed, _YES_AND_NO.get(text.strip().lower(), text)
    found = next((reading for reading in readings if not mismatches(reading, wanted)), text)
    return found if isinstance(found, str) else coerce(found, wanted)


def _plainly_fits(value: Any, schema: Schema) -> bool:
    """Most arguments need no validator, which is slow to import and slow to set up."""
    has_only_type = schema.keys() - _ANNOTATIONS == {"type"}
    return has_only_type and type(value) in _PLAIN_TYPES.get(str(schema["type"]), ())


@cache
def _validator_class() -> Any:
    from jsonschema import Draft202012Validator, ValidationError, validators
    from referencing.exceptions import Unresolvable

    from foreplan.plan.schema_patterns import KEYWORDS

    def has_format(_: Any, name: str, value: Any, __: Schema) -> Iterator[ValidationError]:
        if isinstance(value, str) and not re.match(_FORMATS.get(name, ""), value):
            example = f" such as {_EXAMPLES[name]}" if name in _EXAMPLES else ""
            yield ValidationError(f"{value!r} is not a {name}{example}")

    def has_type(validator: Any, types: Any, value: Any, schema: Schema) -> Iterator[Any]:
        is_bytes = isinstance(value, bytes) and schema.get(PYTHON_TYPE) == "bytes"
        is_secret = isinstance(value, Secret) and "string" in types
        if not (is_bytes or is_secret) and not (value is COLLIDING_KEYS and "object" in types):
            yield from Draft202012Validator.VALIDATORS["type"](validator, types, value, schema)

    def has_names(validator: Any, names: Any, value: Any, schema: Schema) -> Iterator[Any]:
        if kinds(as_schema(names)) >= {"string"}:  # by now every key is a string
            check = Draft202012Validator.VALIDATORS["propertyNames"]
            yield from check(validator, names, value, schema)

    def where_python_can(keyword: str) -> Any:
        def check(*arguments: Any) -> Iterator[ValidationError]:
            # A pattern in another dialect, such as \p{L}, is left for the tool to apply.
            # So is a reference to another document.
            with suppress(re.error, Unresolvable):
                yield from validators_of[keyword](*arguments)

        return check

    validators_of: dict[str, Any] = {**Draft202012Validator.VALIDATORS, **KEYWORDS}
    keywords = {name: where_python_can(name) for name in (*KEYWORDS, "$ref", "$dynamicRef")}
    own = {"format": has_format, "type": has_type, "propertyNames": has_names}
    extend: Any = validators.extend
    return extend(Draft202012Validator, keywords | own)
