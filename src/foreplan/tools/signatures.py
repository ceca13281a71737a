"""A function's signature as JSON Schemas, and the conversion of its arguments and result.

The parameters become the fields of a pydantic model, which provides both the schema that the
planner sees and the validation of each call. The return annotation provides the result's schema.
"""

import copy
import dataclasses
import inspect
import json
import sys
import typing
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from types import GenericAlias, MethodType, SimpleNamespace
from typing import Any, Self

import docstring_parser
import typing_extensions
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PydanticUserError,
    TypeAdapter,
    ValidationError,
    create_model,
)
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema

from foreplan.errors import ToolError
from foreplan.plan.schemas.types import PYTHON_TYPE, inline_refs
from foreplan.plan.schemas.validation import coerce
from foreplan.plan.spec import Schema
from foreplan.plan.values.conversion import serialize_with, to_value
from foreplan.plan.values.serialization import is_plain_json
from foreplan.tools.approval import (
    as_approved,
    is_scalar,
    require_bound_as_approved,
    shown_argument,
    shown_bound,
)
from foreplan.tools.descriptions import add_description, annotated_description, describe_fields
from foreplan.tools.protocol import ApprovedArguments, ArgumentError, require_representable
from foreplan.tools.redaction import declared_defaults, redact, without_secret_defaults

Parameter = inspect.Parameter


class Signature:
    """The parameters, result type and description of a function that is used as a tool.

    Args:
        function: The function.
        name: The tool's name, for messages.
        first_type: The type of the first parameter, if that has no annotation.

    Attributes:
        bound: The arguments that a partial has bound, by name.
        parameters: The JSON Schema of the arguments, without secret defaults.
        settings: The values that do not come from a plan, with their names: bound arguments, a
            method's `self`, and every default, also of nested models.
        globals: The variables of the function's module.
        result: The return type.
        description: The docstring's summary and body, and what it says of the result.

    Raises:
        ToolError: An annotation cannot be resolved, or has no JSON Schema.
    """

    def __init__(self, function: Callable[..., Any], name: str, first_type: Any = Any) -> None:
        try:
            parameters = inspect.signature(function).parameters.items()
            # A bound argument may be a key, so no planner sees it and no plan can replace it.
            function, self.bound = _unwrap_partials(function)
            self._parameters = {key: part for key, part in parameters if key not in self.bound}
            hints = _type_hints(function, self._parameters)
            if first_type is not Any and self._parameters:
                hints.setdefault(next(iter(self._parameters)), first_type)
            for hint in hints.values():
                support_typed_dicts(hint)
            self._has_kwargs = self._drop_keyword_variadic()
            self._arguments = _arguments_model(name, self._parameters, hints, self._has_kwargs)
            schema = inline_refs(self._arguments.model_json_schema(schema_generator=PythonTypes))
            self.parameters = without_secret_defaults(schema)
            for key, part in self.parameters["properties"].items():
                add_description(part, annotated_description(hints.get(key)))
            self.settings = self._read_settings(function)
        except (NameError, PydanticUserError, TypeError, ValueError) as error:
            cause = str(error).partition("\n")[0].partition(". Set `arbitrary")[0]
            raise ToolError(
                f"{name} cannot be a tool: {cause}. Annotate its arguments with types that have "
                "a JSON form, and that are defined at the top level of their module."
            ) from error
        self.globals: dict[str, Any] = getattr(inspect.unwrap(function), "__globals__", {})
        self._fields = [(name, _field_name(index)) for index, name in enumerate(self._parameters)]
        self._plain_defaults = {
            name: part.default
            for name, part in self._parameters.items()
            if _has_plain_default(part)
        }
        self._has_positional = any(
            part.kind in (Parameter.POSITIONAL_ONLY, Parameter.VAR_POSITIONAL)
            for part in self._parameters.values()
        )
        self.result = ResultType(hints.get("return", Any))
        self.description = self._read_docstring(inspect.cleandoc(function.__doc__ or ""))

    def for_method(self, method: MethodType) -> Self:
        """Return this signature of a method for another instance, without building it again."""
        signature = copy.copy(self)
        signature.settings = self._read_settings(method)
        return signature

    def bind(self, args: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """Validate arguments, and return them as the function's positional and keyword ones.

        They are new objects of the declared types, so a tool cannot mutate another's result.

        Raises:
            ArgumentError: They are invalid, or no longer match what was approved.
        """
        named = self._values(args)
        positional: list[Any] = []
        if not self._has_positional:
            return positional, named
        # A parameter before `*args` can only be passed by position once there are any.
        has_rest = any(
            part.kind is Parameter.VAR_POSITIONAL and args.get(name)
            for name, part in self._parameters.items()
        )
        for name, parameter in self._parameters.items():
            if parameter.kind is Parameter.VAR_POSITIONAL:
                positional += named.pop(name)
            elif parameter.kind is Parameter.POSITIONAL_ONLY or (
                has_rest and parameter.kind is Parameter.POSITIONAL_OR_KEYWORD
            ):
                positional.append(named.pop(name))
        return positional, named

    def validated(self, args: Mapping[str, Any]) -> dict[str, Any]:
        """Validate arguments, and return all that the function would get, for an approver."""
        values = self._values(args).items()
        shown = {name: shown_argument(name, value, args) for name, value in values}
        return shown | {name: shown_bound(name, value) for name, value in self.bound.items()}

    def arguments(self, args: Mapping[str, Any]) -> dict[str, Any]:
        """Validate arguments, and return all that the function would get, by name."""
        return self._values(args) | self.bound

    def _read_settings(self, function: Callable[..., Any]) -> list[tuple[str, Any]]:
        defaults = declared_defaults(self._arguments)
        return [*self.bound.items(), ("self", _instance_of(function)), *defaults]

    def _values(self, args: Mapping[str, Any]) -> dict[str, Any]:
        if self.bound and (fixed := self.bound.keys() & args.keys()):
            raise ArgumentError(f"the argument `{min(fixed)}` is fixed, and cannot be passed")
        try:
            model = self._parse(dict(args))
        except ValidationError as error:
            raise ArgumentError("; ".join(map(_describe_problem, error.errors()))) from None
        # An omitted argument gets the function's own default, and not pydantic's copy of it.
        values, parsed = {}, model.__dict__
        for name, field in self._fields:
            is_default = name not in args and name in self._plain_defaults
            values[name] = self._plain_defaults[name] if is_default else parsed[field]
        if self._has_kwargs:
            values |= model.model_extra or {}
        if isinstance(args, ApprovedArguments):
            require_bound_as_approved(self.bound, args.approved)
            for name, value in values.items():
                if not self._is_shared_default(name, value, args):
                    values[name] = as_approved(name, value, args.approved)
        return values

    def _is_shared_default(self, name: str, value: Any, args: Mapping[str, Any]) -> bool:
        """Return whether this is a default such as a client or a log, which must not be copied."""
        return name not in args and name in self._plain_defaults and not is_scalar(value)

    def _parse(self, args: dict[str, Any]) -> BaseModel:
        if is_plain_json(args):
            # In JSON mode even a strict model accepts a string for a date or an enum.
            try:
                return self._arguments.model_validate_json(json.dumps(args))
            except ValidationError as error:
                if error.errors()[0]["type"] != "json_invalid":  # such as a lone surrogate
                    raise
        require_representable(args := coerce(args, self.parameters))
        return self._arguments.model_validate(args, strict=False)

    def _drop_keyword_variadic(self) -> bool:
        kinds = {parameter.kind for parameter in self._parameters.values()}
        self._parameters = {
            name: parameter
            for name, parameter in self._parameters.items()
            if parameter.kind is not Parameter.VAR_KEYWORD
        }
        return Parameter.VAR_KEYWORD in kinds

    def _read_docstring(self, text: str) -> str:
        docstring = docstring_parser.parse(text)
        for entry in docstring.params:
            if entry.description and (name := entry.arg_name.lstrip("*")) in self._parameters:
                add_description(self.parameters["properties"][name], entry.description)
        parts = [docstring.description or ""]
        if (result := docstring.returns) and result.description:
            # A sample such as `{"id": 1}` is parsed as a type and a description.
            parts.append(": ".join(filter(None, ["Returns", result.type_name, result.description])))
        return "\n\n".join(part.strip() for part in parts).strip()


def _unwrap_partials(function: Callable[..., Any]) -> tuple[Callable[..., Any], dict[str, Any]]:
    """Return the function inside any partials, also under decorators, and what they have bound.

    The bound part of `*args` is named with its star, as a plan may still pass the rest.
    """
    outer = _undecorated(function)
    if not isinstance(outer, partial):
        return function, {}
    signature = inspect.signature(outer.func)
    positional = {
        f"*{name}" if signature.parameters[name].kind is Parameter.VAR_POSITIONAL else name: value
        for name, value in signature.bind_partial(*outer.args).arguments.items()
    }
    inner, bound = _unwrap_partials(outer.func)
    return inner, bound | positional | outer.keywords


def _instance_of(function: Callable[..., Any]) -> object:
    """Return the `self` of a bound method or a callable object, or `None`."""
    function = _undecorated(function)
    if inspect.isroutine(function):
        return getattr(function, "__self__", None)
    return None if inspect.isclass(function) else function


def _undecorated(function: Callable[..., Any]) -> Any:
    return inspect.unwrap(function, stop=lambda inner: isinstance(inner, partial | MethodType))


def _type_hints(function: Callable[..., Any], wanted: Mapping[str, Parameter]) -> dict[str, Any]:
    """Resolve annotations. Optional ones are skipped if their type is not imported."""
    function = inspect.unwrap(function)
    if not inspect.isroutine(function) and not inspect.isclass(function):
        function = type(function).__call__
    if inspect.isclass(function):
        return typing.get_type_hints(function, include_extras=True)
    annotations = getattr(function, "__annotations__", {})
    names = getattr(function, "__globals__", {})

    def resolve(keys: Iterable[str]) -> dict[str, Any]:
        holder = SimpleNamespace(
            __annotations__={k: annotations[k] for k in keys if k in annotations}
        )
        return typing.get_type_hints(holder, names, include_extras=True)

    variadic = Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD
    optional = ["return", *(name for name, part in wanted.items() if part.kind in variadic)]
    hints = resolve(name for name in wanted if name not in optional)
    for name in optional:
        with suppress(NameError):
            hints |= resolve([name])
    return hints


def _field_name(index: int) -> str:
    # An argument may be called `schema` or `_id`, which a pydantic field may not.
    return f"argument_{index}"


def _has_plain_default(parameter: Parameter) -> bool:
    return parameter.default is not Parameter.empty and not isinstance(parameter.default, FieldInfo)


def _arguments_model(
    tool: str, parameters: Mapping[str, Parameter], hints: Mapping[str, Any], has_kwargs: bool
) -> type[BaseModel]:
    definitions: dict[str, Any] = {}
    for index, (name, parameter) in enumerate(parameters.items()):
        hint = hints.get(name, Any)
        default: Any = ... if parameter.default is Parameter.empty else parameter.default
        if parameter.kind is Parameter.VAR_POSITIONAL:
            hint = GenericAlias(list, hint)
            default = Field(default_factory=list, json_schema_extra={"x-variadic": True})
        annotation = typing.Annotated[hint, Field(alias=name)]  # type: ignore[valid-type]
        definitions[_field_name(index)] = (annotation, default)
    config = ConfigDict(extra="allow" if has_kwargs else "forbid", coerce_numbers_to_str=True)
    return create_model(tool, __config__=config, **definitions)


def _describe_problem(problem: Any) -> str:
    where = ".".join(map(str, problem["loc"]))
    got = "" if problem["type"] == "missing" else f", not {redact(repr(problem['input']))[:80]}"
    return f"argument `{where}`: {problem['msg']}{got}"


def _with_python_type(method: str, type_name: str) -> Any:
    def generate(generator: GenerateJsonSchema, schema: Any) -> Schema:
        generated: Schema = getattr(GenerateJsonSchema, method)(generator, schema)
        return generated | {PYTHON_TYPE: type_name}

    return generate


def _with_field_descriptions(method: str) -> Any:
    def generate(generator: GenerateJsonSchema, schema: Any) -> Schema:
        generated: Schema = getattr(GenerateJsonSchema, method)(generator, schema)
        return describe_fields(generated, schema.get("cls"), generator.mode)

    return generate


class PythonTypes(GenerateJsonSchema):
    """A schema generator that also records Python's own types, and strings in `Annotated`."""

    model_schema = _with_field_descriptions("model_schema")
    dataclass_schema = _with_field_descriptions("dataclass_schema")
    typed_dict_schema = _with_field_descriptions("typed_dict_schema")
    bytes_schema = _with_python_type("bytes_schema", "bytes")
    date_schema = _with_python_type("date_schema", "date")
    datetime_schema = _with_python_type("datetime_schema", "datetime")
    time_schema = _with_python_type("time_schema", "time")
    timedelta_schema = _with_python_type("timedelta_schema", "timedelta")
    uuid_schema = _with_python_type("uuid_schema", "UUID")
    tuple_schema = _with_python_type("tuple_schema", "tuple")
    set_schema = _with_python_type("set_schema", "set")
    frozenset_schema = _with_python_type("frozenset_schema", "set")

    def decimal_schema(self, schema: Any) -> Schema:
        mark = {PYTHON_TYPE: "Decimal"}
        if self.mode == "serialization":
            return {"type": "number"} | mark
        return {"anyOf": [form | mark for form in super().decimal_schema(schema)["anyOf"]]} | mark

    def dict_schema(self, schema: Any) -> Schema:
        generated, keys = super().dict_schema(schema), schema.get("keys_schema", {"type": "any"})
        is_implied = keys["type"] == "any" or (
            keys["type"] == "str" and "patternProperties" in generated
        )
        return generated if is_implied else generated | {"propertyNames": self.generate_inner(keys)}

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
        record = describe_fields(record, schema["cls"], self.mode)
        return record | {PYTHON_TYPE: "Row"} if is_result else {"anyOf": [record, as_tuple]}


def support_typed_dicts(annotation: Any, seen: set[type] | None = None) -> None:
    """Let pydantic read each `typing.TypedDict` in an annotation, which it rejects before 3.12.

    Each gets pydantic's schema hook, which points at an equal `typing_extensions.TypedDict`.
    """
    seen = set() if seen is None else seen
    for argument in typing.get_args(annotation):
        support_typed_dicts(argument, seen)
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
        support_typed_dicts(hint, seen)
    if hints and typing.is_typeddict(kind) and not hasattr(kind, "__get_pydantic_core_schema__"):
        _add_schema_hook(kind, hints)


def _add_schema_hook(kind: Any, hints: dict[str, Any]) -> None:
    make: Any = typing_extensions.TypedDict
    optional: Any = typing.NotRequired
    marks = typing.Required, typing.NotRequired
    equivalent = make(
        kind.__name__,
        {
            name: optional[hint]
            if name in kind.__optional_keys__ and typing.get_origin(hint) not in marks
            else hint
            for name, hint in hints.items()
        },
    )
    equivalent.__doc__ = kind.__doc__
    kind.__get_pydantic_core_schema__ = staticmethod(
        lambda _, handler: handler.generate_schema(equivalent)
    )


class ResultType:
    """A function's return annotation: its schema, and how its result is serialized."""

    def __init__(self, annotation: Any) -> None:
        self.annotation = annotation
        self.schema: Schema = {}
        self._serializer: Any = None
        if annotation is Any:
            return
        support_typed_dicts(annotation)
        with suppress(PydanticUserError):
            adapter = TypeAdapter(annotation)
            schema = adapter.json_schema(mode="serialization", schema_generator=PythonTypes)
            self.schema = inline_refs(schema)
            add_description(self.schema, annotated_description(annotation))
            self._serializer = adapter.serializer if _has_serializer(adapter.core_schema) else None

    def to_value(self, result: Any) -> Any:
        """Convert a result. This never raises, because the tool has already acted."""
        if self._serializer:
            with suppress(Exception):  # the result is not of the declared type
                result = serialize_with(self._serializer, result, warnings="error")
        return to_value(result)


def _has_serializer(part: Any) -> bool:
    """Return whether the declared type affects the output, as when it hides a subclass's fields."""
    if isinstance(part, dict):
        is_own = part.get("type") in ("model", "dataclass") or "serialization" in part
        return is_own or any(map(_has_serializer, part.values()))
    return isinstance(part, list) and any(map(_has_serializer, part))
