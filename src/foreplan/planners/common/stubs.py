"""Rendering of tools for a prompt: as Python stubs, or as signatures for calls in JSON.

The stubs declare a class for each kind of record that the tools return. A model copies what it is
shown, so a default or a choice that the checker would refuse is left out.
"""

import math
import re
from collections.abc import Collection, Iterator, Sequence
from functools import reduce
from itertools import count
from typing import Any, NamedTuple

from foreplan.plan import ToolSpec
from foreplan.plan.expressions import Expr
from foreplan.plan.schemas.types import (
    as_schema,
    choices,
    describe,
    fields,
    inline_refs,
    json_form,
    options,
)
from foreplan.plan.schemas.validation import mismatches
from foreplan.plan.signals import overloads
from foreplan.plan.spec import Callee, Schema, script_name, script_tool_name
from foreplan.plan.values.display import json_text

_SUMMARY_CHARACTERS = 120
_SENTENCE_END = re.compile(r"(?<!\be\.g)(?<!\bi\.e)\.(?: |$)|\u3002")
_HEADINGS = {Callee.TOOL: "Tools", Callee.SUBAGENT: "Sub-agents", Callee.SKILL: "Skills"}
_ARGUMENT_DEPTH = 12
_RECORD_DEPTH = 4
_SHORT_RECORD_FIELDS = 12
_SHORT_RESULT_CHARACTERS = 160
_BOUNDS = {
    "minimum": "at least {}",
    "exclusiveMinimum": "above {}",
    "maximum": "at most {}",
    "exclusiveMaximum": "below {}",
    "minLength": "at least {} characters",
    "maxLength": "at most {} characters",
    "minItems": "at least {} items",
    "maxItems": "at most {} items",
    "pattern": "matches {}",
}


class ResultStub(NamedTuple):
    """An output type as Python source: its annotation, and the classes that this uses by name."""

    annotation: str
    classes: dict[str, str]


def stubs(specs: Sequence[ToolSpec], shortened: Collection[str] = ()) -> str:
    """Return the tools as Python source: the result classes, and then a `def` for each tool.

    Args:
        specs: The tools, in the order in which to show them.
        shortened: Names of tools that get only one sentence and the top level of their result.
    """
    classes, specs = _RecordClasses(), [shown for spec in specs for shown in overloads(spec)]
    results = [
        classes.annotation(
            spec.returns, f"{spec.name} result", 1 if spec.name in shortened else _RECORD_DEPTH
        )
        for spec in specs
    ]
    functions = (
        _function(spec, result, classes, is_short=spec.name in shortened)
        for spec, result in zip(specs, results, strict=True)
    )
    return "\n\n".join([*classes.definitions(), *functions])


def result_stub(schema: Schema) -> ResultStub:
    """Return the type of a plan's output, with the bounds and defaults that its author needs."""
    classes, typed = _output_classes(schema)
    return ResultStub(typed, dict(zip(classes.records, classes.definitions(), strict=True)))


def result_records(schema: Schema) -> dict[str, str]:
    """Return each class of `result_stub` as a type that `think` takes, such as `{"id": int}`."""
    records = _output_classes(schema)[0].records
    return {
        name: _RecordClasses().annotation(json_form(record), None, _ARGUMENT_DEPTH)
        for name, record in records.items()
    }


def field_notes(schema: Schema) -> str:
    """Return a line for each described field of an output type, for a model that writes JSON."""
    named = (item for shape in _shapes(schema) for item in fields(shape).items())
    return "\n".join(line for name, part in named for line in _descriptions(name, part))


def _output_classes(schema: Schema) -> tuple["_RecordClasses", str]:
    classes = _RecordClasses(are_written=True)
    return classes, classes.annotation(inline_refs(schema), "Output", _ARGUMENT_DEPTH)


def json_listing(specs: Sequence[ToolSpec], shortened: Collection[str] = ()) -> str:
    """Return the tools by kind and under their real names, for a model that calls them in JSON."""
    sections, specs = [], [shown for spec in specs for shown in overloads(spec)]
    for kind, heading in _HEADINGS.items():
        entries = [json_signature(s, is_short=s.name in shortened) for s in specs if s.kind is kind]
        sections += ["\n".join([f"{heading}:", *entries])] if entries else []
    return "\n\n".join(sections)


def json_signature(spec: ToolSpec, *, is_short: bool = False) -> str:
    """Return a tool's entry in `json_listing`. With `is_short`, details are left out."""
    required = spec.parameters.get("required", [])
    listed, details = [], [summary(spec.description) if is_short else _one_line(spec.description)]
    for name, schema in fields(spec.parameters).items():
        default = Expr.of(schema["default"]) if _has_valid_default(schema) else "..."
        typed = f"{name}: {describe(_as_accepted(schema), _ARGUMENT_DEPTH)}"
        listed.append(typed if name in required else f"{typed} = {default}")
        details += () if is_short else _descriptions(name, schema)
    details += () if is_short else _descriptions("result", spec.returns)
    details += _condition_lines(spec)
    result = describe(spec.returns, depth=1 if is_short else 2)
    if is_short and len(result) > _SHORT_RESULT_CHARACTERS:
        result = result[:_SHORT_RESULT_CHARACTERS].rpartition(", ")[0] + ", ..."
    heading = f"{spec.name}({', '.join(listed)})"
    return "\n  ".join([heading + f" -> {result}" * bool(spec.returns), *filter(None, details)])


def summary(description: str) -> str:
    """Return the first sentence of a description, cut to a bounded length."""
    sentence = _SENTENCE_END.split(_one_line(description.strip().partition("\n\n")[0]), 1)[0]
    is_long = len(sentence) > _SUMMARY_CHARACTERS
    return f"{sentence[:_SUMMARY_CHARACTERS].rsplit(' ', 1)[0]} ..." if is_long else sentence


def _one_line(text: object) -> str:
    return " ".join(str(text).split()).encode(errors="replace").decode()


def _condition_lines(spec: ToolSpec) -> list[str]:
    """Return a line each for the facts that a tool requires, adds and deletes."""
    listed = {"requires": spec.requires, "adds": spec.adds, "deletes": spec.deletes}
    return [f"{kind}: {' '.join(facts)}" for kind, facts in listed.items() if facts]


class _RecordClasses:
    """The record types seen so far, each under a distinct name.

    Args:
        are_written: Whether a plan makes such records, and so must know their bounds and defaults.
    """

    def __init__(self, *, are_written: bool = False) -> None:
        self.records: dict[str, Schema] = {}
        self._are_written = are_written
        self._bodies: dict[str, str] = {}
        self._names: list[tuple[dict[str, Schema], str]] = []

    def definitions(self) -> list[str]:
        return [f"class {name}:\n{body}" for name, body in self._bodies.items()]

    def annotation(self, schema: Schema, hint: str | None, depth: int = _RECORD_DEPTH) -> str:
        """Return the Python type of a schema.

        A new record type becomes a class, named by its title or else by `hint`. Without a hint it
        is shown as a dict, since a plan cannot call a class to build an argument.
        """
        exact = schema.get("x-python-type")
        has_columns = exact == "Row" and fields(schema)
        if exact not in (None, "tuple", "set") and not has_columns:
            return str(exact)
        shapes = options(schema)
        values = [value for shape in shapes for value in choices(shape) if value is not None]
        literal = [f"Literal[{', '.join(map(_literal, values))}]"] if values else []
        others = [
            "None" if choices(shape) else self._single(shape, hint, depth)
            for shape in shapes
            if not choices(shape) or None in choices(shape)
        ]
        return " | ".join(dict.fromkeys([*literal, *others]))

    def _single(self, schema: Schema, hint: str | None, depth: int) -> str:
        """Return the Python type of a schema that is not a union."""

        def inner(part: Any) -> str:
            return self.annotation(as_schema(part), hint, depth)

        name = schema.get("x-python-type") or describe({"type": schema.get("type", "")})
        if positions := schema.get("prefixItems"):
            return f"tuple[{', '.join(map(inner, positions))}]"
        if items := as_schema(schema.get("items")):
            container = name if name in ("tuple", "set") else "list"
            return f"{container}[{inner(items)}{', ...' * (container == 'tuple')}]"
        if fields(schema):
            return self._record(schema, hint, depth) if depth else "dict"
        if values := as_schema(schema.get("additionalProperties")):
            keys = as_schema(schema.get("propertyNames"))
            return f"dict[{inner({'type': 'string'} | keys)}, {inner(values)}]"
        return str(name)

    def _record(self, schema: Schema, hint: str | None, depth: int) -> str:
        """Return the name of a record's class, defining it if it is new."""
        parts = fields(schema)
        if known := next((name for seen, name in self._names if seen == parts), None):
            return known
        if hint is None:
            entries = (
                f"{_literal(key)}: {self.annotation(part, None, depth - 1)}"
                for key, part in parts.items()
            )
            return f"{{{', '.join(entries)}}}"
        optional = parts.keys() - schema.get("required", ()) if self._are_written else ()
        lines = [self._field(key, part, depth - 1, key in optional) for key, part in parts.items()]
        if depth == 1 and len(lines) > _SHORT_RECORD_FIELDS:
            lines[_SHORT_RECORD_FIELDS:] = [
                f"    # and {len(lines) - _SHORT_RECORD_FIELDS} more fields"
            ]
        words = re.findall(r"[^\W_]+", schema.get("title") or hint)
        stem = script_name("".join(word[0].upper() + word[1:] for word in words) or "Record")
        numbered = (f"{stem}{number if number > 1 else ''}" for number in count(1))
        name = next(option for option in numbered if option not in self._bodies)
        self._bodies[name], self.records[name] = "\n".join(lines), schema
        self._names.append((parts, name))
        return name

    def _field(self, key: str, schema: Schema, depth: int, is_optional: bool) -> str:
        # A key such as `from` or `_id` can only be read as `record["from"]`.
        label = key if script_name(key) == key and key[0] != "_" else _literal(key)
        notes = [_own_description(schema), _bounds(schema) if self._are_written else ""]
        comment = f"  # {' '.join(filter(None, notes))}" if any(notes) else ""
        default = f" = {_default(schema)}" if is_optional else ""
        return f"    {label}: {self.annotation(schema, key, depth)}{default}{comment}"


def _function(spec: ToolSpec, result: str, classes: _RecordClasses, *, is_short: bool) -> str:
    lines = [summary(spec.description) if is_short else _one_line(spec.description)]
    if not is_short:
        for name, schema in fields(spec.parameters).items():
            lines += _descriptions(script_name(name), schema)
        lines += [f"Returns: {text}"] if (text := _own_description(spec.returns)) else []
    lines = list(filter(None, [*lines, *_condition_lines(spec)]))
    text = "\n    ".join(lines).replace('"""', "'''")
    body = f'\n    """{text}"""' if lines else " ..."
    returns = f" -> {result}" if spec.returns else ""
    parameters = ", ".join(_parameters(spec.parameters, classes))
    return f"def {script_tool_name(spec.name)}({parameters}){returns}:{body}"


def _parameters(parameters: Schema, classes: _RecordClasses) -> Iterator[str]:
    def annotation(schema: Any) -> str:
        return classes.annotation(_as_accepted(as_schema(schema)), None, _ARGUMENT_DEPTH)

    required = parameters.get("required", [])
    for name, schema in fields(parameters).items():
        if schema.get("x-variadic"):
            yield f"*{script_name(name)}: {annotation(schema.get('items'))}"
            continue
        typed = f"{script_name(name)}: {annotation(schema)}"
        yield typed if name in required else f"{typed} = {_default(schema)}"
    if extra := parameters.get("additionalProperties"):
        yield "**kwargs" if extra is True else f"**kwargs: {annotation(extra)}"


def _default(schema: Schema) -> str:
    return _literal(schema["default"]) if _has_valid_default(schema) else "..."


def _bounds(schema: Schema) -> str:
    shapes = (shape for shape in options(json_form(schema)) if "prefixItems" not in shape)
    found = (text.format(s[key]) for s in shapes for key, text in _BOUNDS.items() if key in s)
    return (listed := ", ".join(dict.fromkeys(found))) and f"({listed})"


def _has_valid_default(schema: Schema) -> bool:
    """Return whether the default could be passed. Many schemas have `null` for a string."""
    is_finite = not isinstance(default := schema.get("default"), float) or math.isfinite(default)
    return "default" in schema and is_finite and not mismatches(default, schema)


def _as_accepted(schema: Schema) -> Schema:
    """Rewrite an argument's schema so that each alternative that is shown is a valid value.

    `allOf` is merged, the keywords beside a union go into its branches, and choices that other
    keywords rule out are dropped.
    """
    if "allOf" in schema:
        parts = map(as_schema, schema["allOf"])
        return _as_accepted(reduce(_merged, parts, _without(schema, "allOf")))
    schema = dict(schema)
    for keyword in "anyOf", "oneOf":
        if keyword in schema and schema.keys() & {"type", "properties", "enum", "items"}:
            shared = _without(schema, keyword)
            schema = {keyword: [_merged(shared, as_schema(part)) for part in schema[keyword]]}
    if valid := [value for value in choices(schema) if not mismatches(value, schema)]:
        return schema | {"enum": valid}
    for keyword in "anyOf", "oneOf", "prefixItems":
        if keyword in schema:
            schema[keyword] = [_as_accepted(as_schema(part)) for part in schema[keyword]]
    for keyword in "items", "additionalProperties":
        if isinstance(schema.get(keyword), dict):
            schema[keyword] = _as_accepted(schema[keyword])
    if "properties" in schema:
        schema["properties"] = {name: _as_accepted(part) for name, part in fields(schema).items()}
    return schema


def _merged(one: Schema, other: Schema) -> Schema:
    parts = fields(one)
    for name, part in fields(other).items():
        parts[name] = _merged(parts.get(name, {}), part)
    return one | other | ({"properties": parts} if parts else {})


def _without(schema: Schema, keyword: str) -> Schema:
    return {key: value for key, value in schema.items() if key != keyword}


def _shapes(schema: Schema) -> Iterator[Schema]:
    """Yield a schema, its alternatives, and those of its items or values, but not its fields."""
    yield schema
    lists = "allOf", "anyOf", "oneOf", "prefixItems"
    inner = [part for keyword in lists for part in schema.get(keyword, ())]
    for part in (*inner, schema.get("items"), schema.get("additionalProperties")):
        if isinstance(part, dict):
            yield from _shapes(part)


def _own_description(schema: Schema) -> str:
    texts = (
        _one_line(shape["description"]) for shape in _shapes(schema) if shape.get("description")
    )
    return " ".join(dict.fromkeys(texts))


def _descriptions(path: str, schema: Schema) -> Iterator[str]:
    """Yield the description of a value, and those of the fields inside it."""
    if text := _own_description(schema):
        yield f"{path}: {text}"
    for shape in _shapes(schema) if path.count(".") < _ARGUMENT_DEPTH else ():
        for name, part in fields(shape).items():
            yield from _descriptions(f"{path}.{name}", part)


def _literal(value: Any) -> str:
    return json_text(value) if isinstance(value, str) else repr(value)
