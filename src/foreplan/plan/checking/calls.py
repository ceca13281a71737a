"""Checks a call's arguments against its tool's spec, and a plan's output against its type."""

import ast
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from foreplan._util.text import closest_match, suggest
from foreplan.plan.checking import hints
from foreplan.plan.checking.findings import Finding
from foreplan.plan.checking.inference import MEMBER, Inference
from foreplan.plan.checking.operations import STRING, UNKNOWN
from foreplan.plan.expressions import Expr, ExpressionError, Scope, evaluate
from foreplan.plan.schemas.types import (
    as_schema,
    describe,
    fields,
    is_closed,
    may_fit,
    options,
    parse_type,
    schema_problem,
    type_as_text,
)
from foreplan.plan.schemas.validation import mismatches
from foreplan.plan.signals import value_type
from foreplan.plan.spec import TYPE_ARGUMENTS, Schema, ToolSpec, bind_arguments, script_name
from foreplan.plan.steps import CallStep

Named = dict[str, ast.expr]

_AFTER = "after"
_NESTED = ast.List, ast.Dict
_LITERALS = str, int, float, bytes, type(None)
_CONSTRUCTORS = frozenset({"Decimal", "UUID", "date", "timedelta"})


def constant_value(expr: Expr) -> Any:
    """Return the value of an expression that uses no step or input.

    Raises:
        ExpressionError: If it uses one, or has no value.
    """
    return evaluate(expr, Scope())


def check_step(step: CallStep, spec: ToolSpec, inference: Inference) -> tuple[CallStep, Schema]:
    """Check a call step, and add the diagnostics to `inference`.

    Returns:
        The step with its tool and arguments resolved to their real names, and its result type.
    """
    parameters = spec.parameters.get("properties", {})
    if step.tool != spec.name or not step.args.keys() <= parameters.keys():
        step = _with_real_names(step, spec, inference)
    args = {name: value.tree for name, value in step.args.items()}
    for value in args.values():
        if not (isinstance(value, ast.Constant) and isinstance(value.value, str | int)):
            inference.infer(value)
    _check_names(None, spec, args, inference, is_complete=True)
    _check_values(spec, args, inference)
    return step, result_type(spec, args, inference.diagnostics.append)


def _with_real_names(step: CallStep, spec: ToolSpec, inference: Inference) -> CallStep:
    named, after, parameters = dict(step.args), step.after, list(fields(spec.parameters))
    positional: list[Expr] = []
    while (key := str(len(positional))) in named and key not in parameters:
        positional.append(named.pop(key))
    waits = named.get(_AFTER)
    if waits and waits.names and _AFTER not in parameters and not _accepts_extra_arguments(spec):
        inference.infer(named.pop(_AFTER).tree)
        after += waits.names
    try:
        args = bind_arguments(spec, positional, named, _packed)
    except TypeError as error:
        inference.diagnostics.append(Finding(f"{error}. Write {_signature(spec)}."))
        args = dict(zip(parameters, positional, strict=False)) | named
    return replace(step, tool=spec.name, args=args, after=after)


def _packed(values: list[Expr]) -> Expr:
    return Expr(ast.List([value.tree for value in values]))


def check_block_call(call: ast.Call, spec: ToolSpec, inference: Inference) -> None:
    """Check a call in a block whose types are inferred, and add the diagnostics to `inference`."""
    positional, named, is_complete = written_arguments(call, spec)
    try:
        args = bind_arguments(spec, positional, named, _listed)
    except TypeError as error:
        inference.diagnostics.append(Finding(f"{error}. Write {_signature(spec)}.", call))
        return
    _check_names(call, spec, args, inference, is_complete=is_complete)
    _check_values(spec, args, inference)
    result_type(spec, args, inference.diagnostics.append)


def _listed(items: list[ast.expr]) -> ast.expr:
    return ast.copy_location(ast.List(items), items[0])


def written_arguments(call: ast.Call, spec: ToolSpec) -> tuple[list[ast.expr], Named, bool]:
    """Return a block call's positional and named arguments, and whether those are all of them."""
    positional: list[ast.expr] = []
    is_complete = True
    for argument in call.args:
        match argument:
            case ast.Starred(ast.List(items) | ast.Tuple(items)) if not _has_star(items):
                positional += items
            case ast.Starred():
                is_complete = False
                break
            case _:
                positional.append(argument)
    named: Named = {}
    for keyword in call.keywords:
        if keyword.arg:
            is_type = keyword.arg == TYPE_ARGUMENTS.get(spec.name)
            value = type_as_text(keyword.value) if is_type else keyword.value
            named[keyword.arg] = ast.copy_location(value, keyword.value)
        else:
            entries = dict(_entries(keyword.value))
            is_complete &= isinstance(keyword.value, ast.Dict) and None not in entries
            named |= {name: value for name, value in entries.items() if name is not None}
    if _AFTER not in fields(spec.parameters):  # a block already runs in order
        named.pop(_AFTER, None)
    return positional, named, is_complete


def _has_star(items: Sequence[ast.expr]) -> bool:
    return any(isinstance(item, ast.Starred) for item in items)


def _entries(node: ast.expr) -> Iterator[tuple[str | None, ast.expr]]:
    """Yield the entries of a dict display, with None for a key that is not a plain string."""
    if isinstance(node, ast.Dict):
        for key, value in zip(node.keys, node.values, strict=True):
            name = key.value if isinstance(key, ast.Constant) else None
            yield (name if isinstance(name, str) else None), value


def _accepts_extra_arguments(spec: ToolSpec) -> bool:
    return spec.parameters.get("additionalProperties", False) is not False


def _signature(spec: ToolSpec) -> str:
    return f"`{spec.name}({', '.join(f'{script_name(n)}=...' for n in fields(spec.parameters))})`"


def _check_names(
    call: ast.Call | None, spec: ToolSpec, args: Named, inference: Inference, *, is_complete: bool
) -> None:
    parameters = spec.parameters.get("properties", {})
    misspelled = set()
    for name, value in args.items():
        if name not in parameters and (name.isdecimal() or not _accepts_extra_arguments(spec)):
            spellings = list(map(script_name, parameters))
            near = suggest(name, spellings) or " It takes none."
            inference.diagnostics.append(
                Finding(f"{spec.name} has no argument `{name}`.{near}", value)
            )
            misspelled.add(closest_match(name, spellings))
    for name in spec.parameters.get("required", ()) if is_complete else ():
        if name not in args and script_name(name) not in misspelled:
            wanted = describe(as_schema(parameters.get(name)))
            message = f"{spec.name} needs the argument `{script_name(name)}` ({wanted})"
            inference.diagnostics.append(Finding(message, call))


def _check_values(spec: ToolSpec, args: Named, inference: Inference) -> None:
    if inference.guard.has_type_test:
        return
    parameters = spec.parameters.get("properties", {})
    extra = spec.parameters.get("additionalProperties")
    for name, value in args.items():
        if name == TYPE_ARGUMENTS.get(spec.name) and isinstance(value, ast.Name | ast.Subscript):
            continue  # `result_type` reports it
        wanted = as_schema(parameters.get(name, extra))
        where = f"`{script_name(name)}` of {spec.name}"
        is_nested = isinstance(value, _NESTED)
        if is_nested and (unknown := list(_unknown_fields(where, value, wanted))):
            inference.diagnostics += unknown
        else:
            _check_value(where, value, wanted, inference)


def check_output(node: ast.expr, wanted: Schema, inference: Inference) -> None:
    """Check a returned value whose type is inferred, and add the diagnostics to `inference`."""
    if wanted and not (inference.guard.has_type_test or inference.diagnostics):
        _check_output_part("the output", node, wanted, inference)


def _check_output_part(where: str, node: ast.expr, wanted: Schema, inference: Inference) -> None:
    """Check a record that is written out field by field, so that each error names its field."""
    match node:
        case ast.Call(ast.Name("dict"), [], keywords) if inference.is_predefined("dict"):
            entries = {keyword.arg: keyword.value for keyword in keywords}
        case _:
            entries = dict(_entries(node))
    shapes = _non_null_options(wanted)
    if not entries or None in entries or len(shapes) != 1 or not (known := fields(shapes[0])):
        _check_value(where, node, wanted, inference)
        return
    for name, value in entries.items():
        if name in known:
            _check_output_part(f"`{name}` of {where}", value, known[name], inference)
        elif is_closed(shapes[0]):
            hint = suggest(str(name), known)
            inference.diagnostics.append(Finding(f"{where} has no field `{name}`.{hint}", value))
    for name in shapes[0].get("required", ()):
        if name not in entries:
            message = f"{where} needs the field `{name}` ({describe(known[name])})"
            inference.diagnostics.append(Finding(message, node))


def _non_null_options(wanted: Schema) -> list[Schema]:
    return [option for option in options(wanted) if option.get("type") != "null"]


def _unknown_fields(where: str, node: ast.expr, wanted: Schema) -> Iterator[Finding]:
    """Report unknown fields in a literal, which a tool would silently ignore."""
    match node, _non_null_options(wanted):
        case ast.List(items), [shape]:
            for item in items:
                yield from _unknown_fields(where, item, as_schema(shape.get("items")))
        case ast.Dict(), [shape]:
            known = fields(shape)
            for name, value in _entries(node):
                if name is not None and name not in known and is_closed(shape):
                    yield Finding(f"{where} has no field `{name}`.{suggest(name, known)}", value)
                yield from _unknown_fields(where, value, known.get(str(name), {}))


def _check_value(where: str, node: ast.expr, wanted: Schema, inference: Inference) -> None:
    if not isinstance(node, ast.Name) and _is_literal(node, inference.is_predefined):
        _check_literal(where, node, wanted, inference)
        return
    match node, _non_null_options(wanted) if isinstance(node, ast.List) else ():
        case ast.List(items), [{"type": "array", "items": dict() as item} as shape] if (
            "prefixItems" not in shape
        ):
            for part in items:
                _check_value(f"each item of {where}", part, item, inference)
            return
    actual = inference.final_type(node)
    if isinstance(node, ast.Name) and actual == {MEMBER: node.id} and node.id != "__name__":
        inference.report_undefined(node, node.id)  # a missing input with the name of a built-in
    elif not may_fit(actual, wanted):
        value = inference.operand(node)._replace(type=actual)
        hint = hints.for_type(value, wanted)
        inference.diagnostics.append(
            Finding(f"{where} must be {describe(wanted)}, but {value}.{hint}", node)
        )


def _is_literal(node: ast.expr | None, is_predefined: Callable[[str], bool]) -> bool:
    """Return whether an expression is a constant that is cheap to evaluate."""
    parts: Collection[ast.expr | None]
    match node:
        case ast.Constant(value):
            return isinstance(value, _LITERALS)
        case ast.List(parts) | ast.Tuple(parts) | ast.Set(parts):
            pass
        case ast.Dict(keys, values):
            parts = [*keys, *values]
        case ast.UnaryOp(operand=operand):
            parts = [operand]
        case ast.BinOp(left, ast.Add() | ast.Sub() | ast.Div(), right):
            parts = [left, right]
        case ast.Call(ast.Name(name), parts, []) if name in _CONSTRUCTORS and is_predefined(name):
            pass
        case _:
            return False
    return all(_is_literal(part, is_predefined) for part in parts)


def _check_literal(where: str, node: ast.expr, wanted: Schema, inference: Inference) -> None:
    try:
        value = node.value if isinstance(node, ast.Constant) else constant_value(Expr(node))
    except ExpressionError as error:
        if isinstance(error.__cause__, ArithmeticError | ValueError):  # others are inferred
            inference.report(node, error.__str__, (type(error.__cause__),))
        return
    if problems := mismatches(value, wanted):
        message = f"{where} must be {describe(wanted)}: {'; '.join(problems[:5])}"
        inference.diagnostics.append(Finding(message, node))


def result_type(
    spec: ToolSpec, args: Mapping[str, ast.expr], report: Callable[[Finding], object]
) -> Schema:
    """Return the type of a call's result, and report a type argument that is not valid."""
    if spec.is_wait and spec.signals and isinstance(signal := args.get("name"), ast.Constant):
        return value_type(spec.signals.get(str(signal.value), {}))
    if spec.name not in TYPE_ARGUMENTS:
        return spec.returns
    name = TYPE_ARGUMENTS[spec.name]
    try:
        stated = _stated_type(name, args[name]) if name in args else STRING
    except ExpressionError as error:
        report(Finding(str(error), args[name]))
        stated = UNKNOWN
    return spec.returns or stated


def _stated_type(name: str, node: ast.expr) -> Schema:
    if isinstance(node, ast.Name | ast.Subscript):
        raise ExpressionError(f"write the type out, and pass it by name: `{name}=list[str]`")
    written = constant_value(Expr(node))
    if isinstance(written, dict) and (problem := schema_problem(written)):
        raise ExpressionError(f"`{name}` is not a valid JSON Schema: {problem}")
    return parse_type(written) if isinstance(written, str | dict) else UNKNOWN
