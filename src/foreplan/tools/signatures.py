"""Reads a function's annotations and docstring, and converts values between JSON and its types."""

import inspect
import json
import typing
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import docstring_parser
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
from pydantic_core import to_jsonable_python

from foreplan.errors import ToolError
from foreplan.plan.schemas import inlined
from foreplan.plan.spec import Schema
from foreplan.tools.protocol import ArgumentError

Parameter = inspect.Parameter


class Signature:
    def __init__(self, function: Callable[..., Any], name: str) -> None:
        try:
            self._parameters = dict(inspect.signature(function).parameters)
            function = function.func if isinstance(function, partial) else function
            hints = _type_hints(function)
            self._takes_any = self._drop_variadics()
            self._arguments = _arguments_model(name, self._parameters, hints, self._takes_any)
            self.parameters = inlined(self._arguments.model_json_schema())
        except (NameError, PydanticUserError, TypeError, ValueError) as error:
            cause = str(error).partition("\n")[0].partition(". Set `arbitrary")[0]
            raise ToolError(
                f"{name} cannot be a tool: {cause}. Annotate its arguments with types that have "
                "a JSON form, and that are defined at the top level of their module."
            ) from error
        self._result, self.returns = _result_type(hints.get("return", Any))
        self.description = self._read_docstring(inspect.getdoc(function) or "")

    def bind(self, args: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """Fresh values of the declared types, so that no tool can alter another's result."""
        try:
            model = self._arguments.model_validate_json(json.dumps(dict(args)))
        except ValidationError as error:
            raise ArgumentError("; ".join(map(_describe_problem, error.errors()))) from None
        positional, named = [], dict(model.model_extra or {})
        for index, (name, parameter) in enumerate(self._parameters.items()):
            value = getattr(model, _field_name(index))
            if name not in args and _has_plain_default(parameter):
                value = parameter.default
            if parameter.kind is Parameter.POSITIONAL_ONLY:
                positional.append(value)
            else:
                named[name] = value
        return positional, named

    def to_json(self, result: Any) -> Any:
        """The result as JSON values. This never fails, because the tool has already acted."""
        try:
            return self._result.dump_python(
                result, mode="json", by_alias=True, warnings="error", fallback=_unknown_to_json
            )
        except Exception:
            return to_json(result)

    def _drop_variadics(self) -> bool:
        kinds = {parameter.kind for parameter in self._parameters.values()}
        self._parameters = {
            name: parameter
            for name, parameter in self._parameters.items()
            if parameter.kind not in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
        }
        return Parameter.VAR_KEYWORD in kinds

    def _read_docstring(self, text: str) -> str:
        docstring = docstring_parser.parse(text)
        for entry in docstring.params:
            if entry.description and entry.arg_name in self._parameters:
                schema = self.parameters["properties"][entry.arg_name]
                schema["description"] = entry.description
        return (docstring.description or "").strip()


def to_json(value: Any) -> Any:
    """Any Python value as JSON values. What has no such form becomes its text."""
    try:
        return to_jsonable_python(value, by_alias=True, fallback=_unknown_to_json)
    except Exception:
        return value if isinstance(value, str) else repr(value)


def _unknown_to_json(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)  # NumPy's arrays and numbers


def _type_hints(function: Callable[..., Any]) -> dict[str, Any]:
    if not inspect.isroutine(function) and not inspect.isclass(function):
        function = type(function).__call__
    return typing.get_type_hints(function, include_extras=True)


def _field_name(index: int) -> str:
    # An argument may be called `schema` or `_id`, which a pydantic field may not.
    return f"argument_{index}"


def _has_plain_default(parameter: Parameter) -> bool:
    return parameter.default is not Parameter.empty and not isinstance(parameter.default, FieldInfo)


def _arguments_model(
    tool: str, parameters: Mapping[str, Parameter], hints: Mapping[str, Any], takes_any: bool
) -> type[BaseModel]:
    definitions: dict[str, Any] = {}
    for index, (name, parameter) in enumerate(parameters.items()):
        annotation = typing.Annotated[hints.get(name, Any), Field(alias=name)]  # type: ignore[valid-type]
        default = ... if parameter.default is Parameter.empty else parameter.default
        definitions[_field_name(index)] = (annotation, default)
    config = ConfigDict(extra="allow" if takes_any else "forbid", coerce_numbers_to_str=True)
    return create_model(tool, __config__=config, **definitions)


def _result_type(annotation: Any) -> tuple[TypeAdapter[Any], Schema]:
    try:
        adapter = TypeAdapter(annotation)
        return adapter, inlined(adapter.json_schema(mode="serialization"))
    except PydanticUserError:
        return TypeAdapter(Any), {}


def _describe_problem(problem: Any) -> str:
    where = ".".join(map(str, problem["loc"]))
    got = "" if problem["type"] == "missing" else f", not {repr(problem['input'])[:80]}"
    return f"argument `{where}`: {problem['msg']}{got}"
