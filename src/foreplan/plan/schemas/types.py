"""Operations on types, which are represented as JSON Schemas.

The empty schema is the unknown type. A union has several *options*, each of one JSON type.
`parse_type` and `describe` convert from and to Python's notation, such as `list[str]`.
"""

import ast
import json
import re
from collections.abc import Iterable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import count
from typing import Any
from urllib.parse import unquote
from uuid import UUID

from foreplan.plan.expressions import ExpressionError
from foreplan.plan.spec import Schema
from foreplan.plan.syntax.parser import parse_expression
from foreplan.plan.values.types import (
    JsonDict,
    JsonList,
    JsonNumber,
    Row,
    Unrepresentable,
    json_type,
)

FITS_TEXT = "x-fits-text"
"""The schema keyword that marks a number which is also accepted as a string."""
PYTHON_TYPE = "x-python-type"
"""The schema keyword that names a type which JSON lacks, such as Decimal."""

_PYTHON_NAMES = {
    "string": "str",
    "integer": "int",
    "number": "float",
    "boolean": "bool",
    "array": "list",
    "object": "dict",
    "null": "None",
}
_KINDS = {spelling.lower(): kind for kind, spelling in _PYTHON_NAMES.items()}
_KINDS |= {kind: kind for kind in _PYTHON_NAMES}
_DATA_KEYWORDS = {"const", "default", "enum", "examples"}
_SUBSCHEMA_KEYWORDS = {"items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf"}
_EXTERNAL_REFERENCE = re.compile(r'(?<!\\)"\$(?:ref|dynamicRef)": ("[^"#][^"]*")')
_MAX_INLINED = 100_000
_MAX_TRACKED_SIZE = 5_000
_MAX_TRACKED_DEPTH = 60
_MAX_OPTIONS = 16
_SMALL = 100
_MAX_TOTAL_SIZE = 3_000_000
_PLAIN = {type(value): json_type(value) for value in (None, True, 1, 1.0, "")}
_MARKED = Decimal, datetime, date, time, timedelta, UUID, bytes
_CONVERSIONS = {
    *(("date", "datetime"), ("datetime", "date"), ("int", "float"), ("float", "int")),
    *(("Decimal", name) for name in ("int", "float", "str")),
    *((name, made) for name in ("int", "float") for made in ("Decimal", "timedelta", "datetime")),
}
"""The (value, parameter) types that are compatible. So is `str` with any of `_MARKED`."""


def inline_refs(schema: Schema) -> Schema:
    """Return the schema with each local `$ref` expanded. A recursive reference becomes unknown."""
    parts = count()  # shared definitions can double the size at each level, so it is capped

    def expand(node: Any, path: tuple[str, ...]) -> Any:
        within_limit = next(parts) < _MAX_INLINED
        if isinstance(node, list):
            return [expand(item, path) for item in node]
        if not isinstance(node, dict):
            return node
        expanded: Schema = {}
        for key, value in node.items():
            if key == "$ref" and value not in path and within_limit:
                expanded = expand(_resolve_pointer(schema, value), (*path, value)) | expanded
            elif key == "properties":
                expanded[key] = {name: expand(part, path) for name, part in value.items()}
            elif key not in ("$ref", "$defs", "definitions"):
                expanded[key] = value if key in _DATA_KEYWORDS else expand(value, path)
        return expanded

    result: Schema = expand(schema, ())
    return result


def with_required_fields(schema: Schema) -> Schema:
    """Return the schema with every required field declared, so that a plan may pass it."""

    def complete(part: Any) -> Any:
        if isinstance(part, list):
            return list(map(complete, part))
        return with_required_fields(part) if isinstance(part, dict) else part

    completed = {key: complete(v) if key in _SUBSCHEMA_KEYWORDS else v for key, v in schema.items()}
    if isinstance(schema.get("required"), bool):  # an old draft's way to mark the field itself
        del completed["required"]
    parts = schema.get("properties", {})
    missing = [name for name in completed.get("required") or () if name not in parts]
    if parts or missing:
        has_patterns = "patternProperties" in schema
        extra = {} if has_patterns else as_schema(schema.get("additionalProperties"))
        declared = parts | dict.fromkeys(missing, extra)
        completed["properties"] = {name: complete(part) for name, part in declared.items()}
    if missing and not parts:  # it listed no fields, so it was not closed
        completed.setdefault("additionalProperties", True)
    return completed


def _resolve_pointer(schema: Schema, pointer: str) -> Schema:
    part: Any = schema
    for key in unquote(pointer).removeprefix("#").split("/")[1:]:
        members = {str(n): v for n, v in enumerate(part)} if isinstance(part, list) else part
        part = as_schema(members).get(key.replace("~1", "/").replace("~0", "~"))
    return as_schema(part)


def as_schema(part: Any) -> Schema:
    """Return a subschema as a dict. A boolean or missing one becomes the unknown type."""
    return part if isinstance(part, dict) else {}


def options(schema: Schema) -> list[Schema]:
    """Split a union into its alternatives. Each has one `type`, or none if it is unknown."""
    if branches := schema.get("anyOf") or schema.get("oneOf"):
        return [option for branch in branches for option in options(as_schema(branch))]
    if isinstance(schema.get("type"), list):
        return [schema | {"type": kind} for kind in schema["type"]]
    if "type" not in schema and (values := choices(schema)):
        return [{"type": json_type(value), "enum": [value]} for value in values]
    return [schema]


def choices(schema: Schema) -> list[Any]:
    """Return the values that `const` or `enum` allows, or none."""
    return [schema["const"]] if "const" in schema else list(schema.get("enum", []))


def union(schemas: Iterable[Schema]) -> Schema:
    """Return the type that covers all of these. It is unknown if there are none or very many."""
    distinct: list[Schema] = []
    for schema in schemas:
        if not schema or len(distinct) > _MAX_OPTIONS:
            return {}
        for part in schema["anyOf"] if schema.keys() == {"anyOf"} else [schema]:
            if part not in distinct:
                distinct.append(as_schema(part))
    if not distinct or not all(distinct):
        return {}
    return distinct[0] if len(distinct) == 1 else {"anyOf": distinct}


class Sizes:
    """Bounds the work on large types. Each `a = [a, {"b": a}]` doubles the size of one."""

    def __init__(self) -> None:
        self._measured: dict[int, tuple[int, int, Any]] = {}
        self._used = 0

    def bounded(self, schema: Schema) -> Schema:
        """Return the type, or the unknown type if it is huge."""
        if _is_scalar(schema):
            return schema
        size, depth, _ = self._measure(schema)
        return schema if size <= _MAX_TRACKED_SIZE and depth <= _MAX_TRACKED_DEPTH else {}

    def used(self, schema: Schema) -> Schema:
        """Count one use of a name's type. After very many, large types become unknown."""
        size = 1 if _is_scalar(schema) else self._measure(schema)[0]
        self._used += size if size > _SMALL else 0
        return schema if size <= _SMALL or self._used <= _MAX_TOTAL_SIZE else {}

    def _measure(self, part: dict[str, Any] | list[Any]) -> tuple[int, int, Any]:
        if id(part) not in self._measured:
            size, depth = len(part), 0
            for child in part.values() if isinstance(part, dict) else part:
                if isinstance(child, dict | list):
                    child_size, child_depth, _ = self._measure(child)
                    size, depth = size + child_size, max(depth, child_depth)
            self._measured[id(part)] = size, depth + 1, part  # which keeps its id in use
        return self._measured[id(part)]


def _is_scalar(schema: Schema) -> bool:
    return len(schema) == 1 and "type" in schema


def python_type(option: Schema) -> str | None:
    """Return the name of an option's Python type, or None if it may be anything."""
    plain = _PYTHON_NAMES.get(str(option.get("type")))
    return plain and str(option.get(PYTHON_TYPE, plain))


def item_types(option: Schema) -> list[Schema]:
    """Return the types that the items of an array may have."""
    listed, rest = option.get("prefixItems", []), option.get("items")
    is_fixed = listed and (rest is False or option.get("maxItems") == len(listed))
    return list(map(as_schema, listed if is_fixed else [*listed, rest]))


def kinds(schema: Schema) -> set[str]:
    """Return the JSON types that a value may have."""
    found = {option.get("type") for option in options(schema)}
    return {str(kind) for kind in found} if found <= _PYTHON_NAMES.keys() else set(_PYTHON_NAMES)


def fields(schema: Schema) -> dict[str, Schema]:
    """Return the type of each declared property of an object."""
    return {name: as_schema(part) for name, part in schema.get("properties", {}).items()}


def result_fields(schema: Schema) -> list[str]:
    """Return the field names of a record, or of the records in a list."""
    shapes = [as_schema(option.get("items", option)) for option in options(schema)]
    return [name for shape in shapes for name in fields(shape)]


def is_closed(schema: Schema) -> bool:
    """Return whether an object has only its listed fields, which is assumed if it lists any."""
    extra = schema.get("additionalProperties")
    is_listed = extra is False or (extra is None and bool(schema.get("properties")))
    return is_listed and "patternProperties" not in schema


def may_fit(actual: Schema, wanted: Schema) -> bool:
    """Return whether some value of `actual` fits `wanted`, so that no valid plan is rejected."""
    if _is_scalar(actual) and actual["type"] == wanted.get("type"):
        return True
    return any(_option_fits(have, want) for have in options(actual) for want in options(wanted))


def _option_fits(have: Schema, want: Schema) -> bool:
    actual, expected = python_type(have), python_type(want)
    if actual is None or expected is None or (have.get(FITS_TEXT) and want["type"] == "string"):
        return True
    if actual == "Row" and want["type"] == "array":
        return True
    if have["type"] not in ("array", "object") and actual != expected:
        are_strings = have["type"] == want["type"] == "string" and "str" in (actual, expected)
        return (
            are_strings
            or (actual, expected) in _CONVERSIONS
            or {actual, expected} == {"str", "Decimal"}
        )
    if have["type"] != want["type"]:
        return False
    if choices(have) and choices(want):
        return any(value in choices(want) for value in choices(have))
    if have["type"] == "array":
        return may_fit(union(item_types(have)), union(item_types(want)))
    present = fields(have)
    if is_closed(have) and not present.keys() >= set(want.get("required", [])):
        return False
    # A field that the type does not require may be absent.
    certain = present.keys() & have.get("required", present)
    return all(may_fit(present[k], part) for k, part in fields(want).items() if k in certain)


def schema_of(value: Any) -> Schema:
    """Return the type of a known value."""
    if type(value) in _PLAIN:
        return {"type": _PLAIN[type(value)]}
    if isinstance(value, JsonNumber | JsonList | JsonDict):  # it can also act as its text
        return {"anyOf": [_plain_schema_of(value), {"type": "string"}]}
    return {} if isinstance(value, Unrepresentable) else _plain_schema_of(value)


def _plain_schema_of(value: Any) -> Schema:
    schema: Schema = {"type": json_type(value)}
    if isinstance(value, dict):
        if not all(isinstance(key, str) for key in value.keys()):  # noqa: SIM118  # not for a Row
            keys, values = (union(map(schema_of, side)) for side in (value.keys(), value.values()))
            return schema | {"propertyNames": keys, "additionalProperties": values}
        parts = {key: schema_of(part) for key, part in value.items()}
        schema |= {"properties": parts} if parts else {}
        return schema | ({PYTHON_TYPE: "Row"} if isinstance(value, Row) else {})
    if schema["type"] == "array":
        schema["items"] = union(map(schema_of, value))
        name = "tuple" if isinstance(value, tuple) else "set"
        return schema | ({} if isinstance(value, list) else {PYTHON_TYPE: name})
    if marked := [kind.__name__ for kind in _MARKED if isinstance(value, kind)]:
        return schema | {PYTHON_TYPE: marked[0]}
    return schema if isinstance(value, str | int | float) else {}


def describe(schema: Schema, depth: int = 3) -> str:
    """Return the type as a script would write it, with fields down to `depth` levels."""
    return " | ".join(dict.fromkeys(_describe(option, depth) for option in options(schema)))


def _describe(schema: Schema, depth: int) -> str:
    name = python_type(schema) or "Any"
    if values := choices(schema):
        return " | ".join(json.dumps(value, ensure_ascii=False, default=str) for value in values)
    if listed := schema.get("prefixItems"):
        return f"tuple[{', '.join(describe(as_schema(part), depth) for part in listed)}]"
    if items := as_schema(schema.get("items")):
        container = "list" if name == "Any" else name
        return f"{container}[{describe(items, depth)}{', ...' * (name == 'tuple')}]"
    if depth and (parts := fields(schema)):
        entries = (f"{key}: {describe(part, depth - 1)}" for key, part in parts.items())
        return "{" + ", ".join(entries) + "}"
    if values_schema := as_schema(schema.get("additionalProperties")):
        keys = as_schema(schema.get("propertyNames"))
        key = describe(keys, depth) if "type" in keys else "str"
        return f"dict[{key}, {describe(values_schema, depth)}]"
    return "dict" if schema.get("type") == "object" else name


def parse_type(written: str | Schema) -> Schema:
    """Parse a type argument of a built-in: a type such as `list[str]`, or a JSON Schema.

    Raises:
        ExpressionError: If it is not a supported type, or refers to another document.
    """
    if isinstance(written, dict):
        if external := _EXTERNAL_REFERENCE.search(json.dumps(written)):
            raise ExpressionError(f"a schema cannot refer to {external[1]}. Write that part out.")
        return inline_refs(written)
    try:
        return _type_of(parse_expression(written.strip()))
    except (SyntaxError, ValueError, KeyError, TypeError, RecursionError, MemoryError):
        raise ExpressionError(
            f"`{written[:80]}` is not a type. Use str, int, float, bool, list[...], "
            'Literal["a", "b"] or {"field": type}. For a date or a Decimal, use str and convert it.'
        ) from None


def schema_problem(schema: Schema) -> str | None:
    """Return why a hand-written JSON Schema cannot be used, or `None` if it can."""
    from jsonschema import Draft202012Validator, SchemaError

    try:
        Draft202012Validator.check_schema(schema)
        parse_type(schema)
    except SchemaError as error:
        return error.message
    except (ExpressionError, TypeError) as error:  # it refers to another document, or is not JSON
        return str(error)
    return None


def json_form(schema: Schema) -> Schema:
    """Return a type as a model writes it in JSON, where a date or a Decimal is a string."""

    def convert(part: Any) -> Any:
        if isinstance(part, list):
            return list(map(convert, part))
        return json_form(part) if isinstance(part, dict) else part

    # Servers reject unknown keywords, and the lookahead in a Decimal's pattern.
    dropped = {PYTHON_TYPE, "title", "default", *["pattern"] * (PYTHON_TYPE in schema)}
    kept = {key: part for key, part in schema.items() if key not in dropped}
    if "properties" in kept:
        kept["properties"] = {name: convert(part) for name, part in kept["properties"].items()}
    nested = kept.keys() & {*_SUBSCHEMA_KEYWORDS, "propertyNames"}
    return kept | {key: convert(kept[key]) for key in kept if key in nested}


def type_as_text(node: ast.expr) -> ast.expr:
    """Return a type argument such as `list[str]` as a string. A JSON Schema stays as it is."""
    match node:
        case ast.Constant(str()):
            return node
        case ast.Dict() if not any(isinstance(part, ast.Name) for part in ast.walk(node)):
            if any(map(_is_schema_entry, node.keys, node.values)):
                return node
    return ast.Constant(ast.unparse(node))


def _is_schema_entry(key: ast.expr | None, value: ast.expr) -> bool:
    """Distinguish a JSON Schema from a record type such as `{"type": "str"}`."""
    match key, value:
        case ast.Constant("type"), ast.Constant(kind):
            return kind in _PYTHON_NAMES
        case ast.Constant("type" | "enum" | "anyOf" | "oneOf"), ast.List():
            return True
    return False


def _type_of(node: ast.expr) -> Schema:
    match node:
        case ast.Name("Any"):
            return {}
        case ast.Subscript(ast.Name("Optional"), present):
            return {"anyOf": [_type_of(present), {"type": "null"}]}
        case ast.Name(name) | ast.Constant(str() as name):
            return {"type": _KINDS[name.lower()]}
        case ast.Constant(None):
            return {"type": "null"}
        case ast.Subscript(ast.Name("list" | "List"), item) | ast.List([item]):
            return {"type": "array", "items": _type_of(item)}
        case ast.Subscript(ast.Name("dict" | "Dict"), ast.Tuple([_, value])):
            return {"type": "object", "additionalProperties": _type_of(value)}
        case ast.Subscript(ast.Name("Literal"), listed):
            values = listed.elts if isinstance(listed, ast.Tuple) else [listed]
            return {"enum": [_choice(value) for value in values]}
        case ast.BinOp(left, ast.BitOr(), right):
            return {"anyOf": [_type_of(left), _type_of(right)]}
        case ast.Dict(keys, values):
            names = [ast.unparse(key).strip("'") for key in keys if key]
            return record(dict(zip(names, map(_type_of, values), strict=True)))
    raise ValueError(ast.unparse(node))


def _choice(node: ast.expr) -> str | int | float:
    if not isinstance(value := ast.literal_eval(node), str | int | float):
        raise ValueError(value)
    return value


def record(parts: dict[str, Schema]) -> Schema:
    """Return the type of an object with exactly these fields."""
    return {
        "type": "object",
        "properties": parts,
        "required": list(parts),
        "additionalProperties": False,
    }
