"""Converts a tool's JSON Schema to the 2020-12 draft, which is what the checker reads.

Many servers send draft-07, and not all say so. Each older form is invalid or has no meaning in the
newer draft, so it is recognized by its shape, and `$schema` is not consulted.
"""

from typing import Any

from foreplan.plan.schemas.types import inline_refs
from foreplan.plan.spec import Schema

_NESTED = {
    *("items", "prefixItems", "contains", "additionalProperties", "propertyNames"),
    *("allOf", "anyOf", "oneOf", "not", "if", "then", "else"),
}
_NESTED_BY_NAME = {"properties", "patternProperties", "dependentSchemas"}
_NEVER: Schema = {"not": {}}


def current_schema(schema: Schema) -> Schema:
    """Return a schema in the 2020-12 draft, with its references expanded."""
    converted: Schema = _convert(inline_refs(schema))  # references point into the old layout
    return converted


def _convert(node: Any) -> Any:
    if isinstance(node, list):
        return list(map(_convert, node))
    if not isinstance(node, dict):
        return node
    schema = _with_current_keywords(node)
    for key, part in schema.items():
        if key in _NESTED:
            schema[key] = _convert(part)
        elif key in _NESTED_BY_NAME and isinstance(part, dict):
            schema[key] = {name: _convert(member) for name, member in part.items()}
    return _unwrapped(schema)


def _with_current_keywords(node: Schema) -> Schema:
    schema = {key: part for key, part in node.items() if key not in ("$schema", "additionalItems")}
    if isinstance(schema.get("items"), list):
        schema["prefixItems"] = schema.pop("items")
        if "additionalItems" in node:
            schema["items"] = node["additionalItems"]
    if isinstance(dependencies := schema.pop("dependencies", None), dict):
        for name, needs in dependencies.items():
            key = "dependentRequired" if isinstance(needs, list) else "dependentSchemas"
            schema[key] = schema.get(key, {}) | {name: needs}
    for bound, exclusive in ("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum"):
        if schema.get(exclusive) is True and bound in schema:  # draft-04 and OpenAPI 3.0
            schema[exclusive] = schema.pop(bound)
    if schema.pop("nullable", False) is True and isinstance(schema.get("type"), str):
        schema["type"] = list(dict.fromkeys([schema["type"], "null"]))
        if isinstance(schema.get("enum"), list) and None not in schema["enum"]:
            schema["enum"] = [*schema["enum"], None]
    return schema


def _unwrapped(schema: Schema) -> Schema:
    """Remove the wrappers that would hide a type from the checker.

    Draft-07 ignores what stands beside a `$ref`, so generators put it in an `allOf` of one. zod
    writes an optional value as a union with a member that nothing fits.
    """
    for key in "allOf", "anyOf":
        if not isinstance(members := schema.get(key), list):
            continue
        if key == "anyOf":
            schema[key] = members = [each for each in members if each != _NEVER] or members
        outer = {name: part for name, part in schema.items() if name != key}
        is_annotated = outer.keys() <= {"title", "description", "default", "examples"}
        if len(members) == 1 and isinstance(members[0], dict) and is_annotated:
            schema = members[0] | outer
    return schema
