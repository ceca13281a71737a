"""JSON Schemas as the types of the plan language."""

import ast
import json
import re
from itertools import count
from typing import Any

from foreplan.plan.expressions import ExpressionError
from foreplan.plan.expressions.parsing import parse_expression
from foreplan.plan.spec import Schema
from foreplan.plan.values import kind_of

FITS_TEXT = "x-fits-text"
"""Marks a number that may also be passed where text is wanted."""

_SPELLINGS = {
    "string": "str",
    "integer": "int",
    "number": "float",
    "boolean": "bool",
    "array": "list",
    "object": "dict",
    "null": "None",
}
_KINDS = {spelling.lower(): kind for kind, spelling in _SPELLINGS.items()}
_KINDS |= {kind: kind for kind in _SPELLINGS}
_DATA_KEYWORDS = {"const", "default", "enum", "examples"}
_REFERENCE_ELSEWHERE = re.compile(r'(?<!\\)"\$(?:ref|dynamicRef)": ("[^"#][^"]*")')
_MOST_INLINED = 100_000
_MOST_TRACKED = 5_000
_DEEPEST_TRACKED = 60


def inlined(schema: Schema) -> Schema:
    """The schema with each local `$ref` replaced. A type that contains itself becomes open."""
    parts = count()  # types that share types can double at each level, and so become open too

    def expand(node: Any, path: tuple[str, ...]) -> Any:
        has_room = next(parts) < _MOST_INLINED
        if isinstance(node, list):
            return [expand(item, path) for item in node]
        if not isinstance(node, dict):
            return node
        expanded: Schema = {}
        for key, value in node.items():
            if key == "$ref" and value not in path and has_room:
                expanded = expand(_pointed_at(schema, value), (*path, value)) | expanded
            elif key == "properties":
                expanded[key] = {name: expand(part, path) for name, part in value.items()}
            elif key not in ("$ref", "$defs", "definitions"):
                expanded[key] = value if key in _DATA_KEYWORDS else expand(value, path)
        return expanded

    result: Schema = expand(schema, ())
    return result


def _pointed_at(schema: Schema, pointer: str) -> Schema:
    for key in pointer.removeprefix("#").split("/")[1:]:
        schema = as_schema(schema.get(key))
    return schema


def as_schema(part: Any) -> Schema:
    """A part of a schema, where `true` or nothing stands for any value."""
    return part if isinstance(part, dict) else {}


def options(schema: Schema) -> list[Schema]:
    """The schema's alternatives, each with one `type`, or with none if it may be anything."""
    if branches := schema.get("anyOf") or schema.get("oneOf"):
        return [option for branch in branches for option in options(as_schema(branch))]
    if isinstance(schema.get("type"), list):
        return [schema | {"type": kind} for kind in schema["type"]]
    if "type" not in schema and (values := choices(schema)):
        return [{"type": kind_of(value), "enum": [value]} for value in values]
    return [schema]


def choices(schema: Schema) -> list[Any]:
    return [schema["const"]] if "const" in schema else list(schema.get("enum", []))


def union(schemas: list[Schema]) -> Schema:
    distinct = list({json.dumps(schema): schema for schema in schemas}.values())
    if not distinct or not all(distinct):
        return {}
    return distinct[0] if len(distinct) == 1 else {"anyOf": distinct}


def tracked(schema: Schema) -> Schema:
    """The type of a name, or an open one if it is huge. `a = [a, {"b": a}]` doubles it."""
    level: list[Any] = [schema]
    size = 0
    for _ in range(_DEEPEST_TRACKED):
        nested = [part for part in level if isinstance(part, dict | list)]
        if not nested:
            return schema
        if (size := size + sum(map(len, nested))) > _MOST_TRACKED:
            break
        level = [p for part in nested for p in (part.values() if isinstance(part, dict) else part)]
    return {}


def kinds(schema: Schema) -> set[str]:
    """The JSON types that a value may have."""
    found = {option.get("type") for option in options(schema)}
    return {str(kind) for kind in found} if found <= _SPELLINGS.keys() else set(_SPELLINGS)


def fields(schema: Schema) -> dict[str, Schema]:
    return {name: as_schema(part) for name, part in schema.get("properties", {}).items()}


def result_fields(schema: Schema) -> list[str]:
    """The fields of a record, or of the records in a list."""
    shapes = [as_schema(option.get("items", option)) for option in options(schema)]
    return [name for shape in shapes for name in fields(shape)]


def is_closed(schema: Schema) -> bool:
    """Whether an object has only the listed fields. Listing any is taken as listing all."""
    extra = schema.get("additionalProperties")
    return extra is False or (extra is None and bool(schema.get("properties")))


def may_fit(actual: Schema, wanted: Schema) -> bool:
    """False only when no value of `actual` would do, so the check never refuses a good plan."""
    return any(_option_fits(have, want) for have in options(actual) for want in options(wanted))


def _option_fits(have: Schema, want: Schema) -> bool:
    if have.get(FITS_TEXT) and want.get("type") == "string":
        return True
    if not kinds(have) & kinds(want):
        return kinds(have) | kinds(want) == {"integer", "number"}
    if choices(have) and choices(want):
        return any(value in choices(want) for value in choices(have))
    if have.get("type") == "array":
        return may_fit(as_schema(have.get("items")), as_schema(want.get("items")))
    present = fields(have)
    if is_closed(have) and not present.keys() >= set(want.get("required", [])):
        return False
    return all(may_fit(present[k], part) for k, part in fields(want).items() if k in present)


def schema_of(value: Any) -> Schema:
    """The type of a known value."""
    if isinstance(value, dict) and value:
        return {"type": "object", "properties": {k: schema_of(v) for k, v in value.items()}}
    if isinstance(value, list):
        return {"type": "array", "items": union([schema_of(item) for item in value])}
    return {"type": kind_of(value)}


def describe(schema: Schema, depth: int = 3) -> str:
    """The type as a script would write it, with fields down to `depth` levels."""
    return " | ".join(dict.fromkeys(_describe(option, depth) for option in options(schema)))


def _describe(schema: Schema, depth: int) -> str:
    if values := choices(schema):
        return " | ".join(json.dumps(value, ensure_ascii=False) for value in values)
    if items := as_schema(schema.get("items")):
        return f"list[{describe(items, depth)}]"
    if depth and (parts := fields(schema)):
        listed = (f"{name}: {describe(part, depth - 1)}" for name, part in parts.items())
        return "{" + ", ".join(listed) + "}"
    if values_schema := as_schema(schema.get("additionalProperties")):
        return f"dict[str, {describe(values_schema, depth)}]"
    return _SPELLINGS.get(schema.get("type", ""), "Any")


def parse_type(written: str | Schema) -> Schema:
    """The schema for what `think` is to return: a type such as `list[str]`, or a schema."""
    if isinstance(written, dict):
        if elsewhere := _REFERENCE_ELSEWHERE.search(json.dumps(written)):
            raise ExpressionError(f"a schema cannot refer to {elsewhere[1]}. Write that part out.")
        return inlined(written)
    try:
        return _type_of(parse_expression(written.strip()))
    except (SyntaxError, ValueError, KeyError, TypeError, RecursionError, MemoryError):
        raise ExpressionError(
            f"`{written[:80]}` is not a type. Use str, int, float, bool, list[...], "
            'Literal["a", "b"] or {"field": type}.'
        ) from None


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
    """Tell a JSON Schema from a record such as `{"type": "str"}`."""
    match key, value:
        case ast.Constant("type"), ast.Constant(kind):
            return kind in _SPELLINGS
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
    """An object with exactly these fields."""
    return {
        "type": "object",
        "properties": parts,
        "required": list(parts),
        "additionalProperties": False,
    }
