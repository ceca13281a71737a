"""Checks one call against its tool, and gives the tool and the arguments their real names."""

import ast
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from foreplan.errors import suggest
from foreplan.plan.checking.inference import TEXT, Inference, Types, extraction_hint
from foreplan.plan.expressions import Expr, ExpressionError, Scope, evaluate
from foreplan.plan.schemas import (
    as_schema,
    describe,
    fields,
    is_closed,
    kinds,
    may_fit,
    options,
    parse_type,
)
from foreplan.plan.spec import TYPE_ARGUMENTS, Schema, ToolSpec, script_name
from foreplan.plan.steps import CallStep
from foreplan.plan.validation import mismatches


def constant(expr: Expr) -> Any:
    """The value of an expression that uses no name. Raises `ExpressionError` for any other."""
    return evaluate(expr, Scope())


def check_call(
    step: CallStep, spec: ToolSpec, types: Types, found: Inference
) -> tuple[CallStep, Schema]:
    """The call as the tool will get it, and the type of its result. Faults go into `found`."""
    parameters = fields(spec.parameters)
    is_spelled_right = step.tool == spec.name and step.args.keys() <= parameters.keys()
    if not (is_spelled_right and step.args.keys() >= set(_required(spec))):
        step = _with_real_names(step, spec, types, found)
    extra = as_schema(spec.parameters.get("additionalProperties"))
    for name, value in step.args.items():
        where = f"`{script_name(name)}` of {spec.name}"
        wanted = parameters.get(name, extra)
        is_nested = isinstance(value.tree, ast.List | ast.Dict)
        if is_nested and (unknown := list(_unknown_fields(where, value.tree, wanted))):
            found.faults += unknown
            found.type_of(value.tree, types)
        else:
            _check_argument(where, value, wanted, types, found)
    if spec.name not in TYPE_ARGUMENTS:
        return step, spec.returns
    stated = _stated_type(TYPE_ARGUMENTS[spec.name], step.args, found)
    return step, spec.returns or stated


def _with_real_names(step: CallStep, spec: ToolSpec, types: Types, found: Inference) -> CallStep:
    parameters = list(fields(spec.parameters))
    spellings = {str(index): name for index, name in enumerate(parameters)}
    spellings |= {script_name(name): name for name in parameters}
    spellings |= {name.removesuffix("_"): name for name in parameters}
    spellings |= {name: name for name in parameters}
    takes_any = spec.parameters.get("additionalProperties", False) is not False

    args: dict[str, Expr] = {}
    after, misspelled = step.after, ""
    for written, value in step.args.items():
        name = spellings.get(written, written)
        if name in args:
            found.faults.append(f"{spec.name} is given `{name}` twice")
        elif name in parameters or (takes_any and not written.isdecimal()):
            args[name] = value
        elif written == "after" and value.names:
            found.type_of(value.tree, types)
            after += value.names
        elif written.isdecimal():
            found.faults.append(f"{spec.name} takes at most {len(parameters)} arguments")
        else:
            near = suggest(written, map(script_name, parameters))
            found.faults.append(f"{spec.name} has no argument `{written}`.{near}")
            found.type_of(value.tree, types)
            misspelled += near if "Did you mean" in near else ""
    for name in _required(spec):
        if name not in args and f"`{script_name(name)}`" not in misspelled:
            wanted = describe(fields(spec.parameters).get(name, {}))
            found.faults.append(f"{spec.name} needs the argument `{script_name(name)}` ({wanted})")
    return replace(step, tool=spec.name, args=args, after=after)


def _required(spec: ToolSpec) -> list[str]:
    names: list[str] = spec.parameters.get("required", [])
    return names


def _shapes(wanted: Schema) -> list[Schema]:
    return [option for option in options(wanted) if option.get("type") != "null"]


def _unknown_fields(where: str, node: ast.expr, wanted: Schema) -> Iterator[str]:
    """A tool would drop a misspelled field without a word, and use its default."""
    match node, _shapes(wanted):
        case ast.List(items), [shape]:
            for item in items:
                yield from _unknown_fields(where, item, as_schema(shape.get("items")))
        case ast.Dict(keys, values), [shape]:
            known = fields(shape)
            for key, value in zip(keys, values, strict=True):
                name = key.value if isinstance(key, ast.Constant) else None
                if isinstance(name, str) and name not in known and is_closed(shape):
                    yield f"{where} has no field `{name}`.{suggest(name, known)}"
                yield from _unknown_fields(where, value, known.get(str(name), {}))


def _check_argument(
    where: str, value: Expr, wanted: Schema, types: Types, found: Inference
) -> None:
    if isinstance(value.tree, ast.List) and value.names:
        match _shapes(wanted):
            case [{"type": "array", "items": dict() as item}]:
                for part in value.tree.elts:
                    _check_argument(f"each item of {where}", Expr(part), item, types, found)
                return
    actual = found.type_of(value.tree, types)
    if not value.names:
        _check_constant(where, value, wanted, found)
    elif not may_fit(actual, wanted):
        found.faults.append(
            f"{where} must be {describe(wanted)}, but `{value}` is {describe(actual, depth=1)}."
            + _conversion_hint(value, actual, wanted)
        )


def _check_constant(where: str, value: Expr, wanted: Schema, found: Inference) -> None:
    try:
        known = constant(value)
    except ExpressionError as error:
        found.faults.append(str(error))
        return
    if problems := mismatches(known, wanted):
        found.faults.append(f"{where} must be {describe(wanted)}: {'; '.join(problems)}")


def _conversion_hint(value: Expr, actual: Schema, wanted: Schema) -> str:
    if kinds(actual) - {"null"} == {"string"}:
        return extraction_hint(str(value), describe(wanted))
    if fitting := [name for name, part in fields(actual).items() if may_fit(part, wanted)]:
        return f" Pass a field, such as `{value}.{fitting[0]}`."
    if kinds(actual) == {"array"} and "array" not in kinds(wanted):
        return f" Pick an item with `{value}[0]`, or loop over it."
    return f" Use str({value})." if "string" in kinds(wanted) else ""


def _stated_type(name: str, args: Mapping[str, Expr], found: Inference) -> Schema:
    from jsonschema import Draft202012Validator, SchemaError

    if name not in args:
        return TEXT
    try:
        written = constant(args[name])
        if isinstance(written, dict):
            Draft202012Validator.check_schema(written)
        return parse_type(written) if isinstance(written, str | dict) else {}
    except ExpressionError as error:
        found.faults.append(str(error))
    except SchemaError as error:
        found.faults.append(f"`{name}` is not a valid JSON Schema: {error.message}")
    return {}
