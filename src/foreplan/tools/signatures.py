"""Reads a function's annotations and docstring, and turns JSON arguments into its types."""

import inspect
import json
import typing
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from types import SimpleNamespace
from typing import Any

import docstring_parser
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PydanticUserError,
    ValidationError,
    create_model,
)
from pydantic.fields import FieldInfo

from foreplan.errors import ToolError
from foreplan.plan.schemas import inlined
from foreplan.tools.protocol import ArgumentError
from foreplan.tools.results import ResultType

Parameter = inspect.Parameter


class Signature:
    def __init__(self, function: Callable[..., Any], name: str) -> None:
        try:
            # What a partial has bound may be a key. No plan sees it, or can replace it.
            self._bound = set(function.keywords) if isinstance(function, partial) else set()
            parameters = inspect.signature(function).parameters.items()
            self._parameters = {key: part for key, part in parameters if key not in self._bound}
            function = function.func if isinstance(function, partial) else function
            hints = _type_hints(function, self._parameters)
            self._takes_any = self._drop_variadics()
            self._arguments = _arguments_model(name, self._parameters, hints, self._takes_any)
            self.parameters = inlined(self._arguments.model_json_schema())
        except (NameError, PydanticUserError, TypeError, ValueError) as error:
            cause = str(error).partition("\n")[0].partition(". Set `arbitrary")[0]
            raise ToolError(
                f"{name} cannot be a tool: {cause}. Annotate its arguments with types that have "
                "a JSON form, and that are defined at the top level of their module."
            ) from error
        self.result = ResultType(hints.get("return", Any))
        self.description = self._read_docstring(inspect.cleandoc(function.__doc__ or ""))

    def bind(self, args: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """Fresh values of the declared types, so that no tool can alter another's result."""
        if fixed := self._bound & args.keys():
            raise ArgumentError(f"the argument `{min(fixed)}` is fixed, and cannot be passed")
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


def _type_hints(function: Callable[..., Any], wanted: Iterable[str]) -> dict[str, Any]:
    """Each is resolved alone, since one that is not needed may name a type that is not imported."""
    function = inspect.unwrap(function)
    if not inspect.isroutine(function) and not inspect.isclass(function):
        function = type(function).__call__
    if inspect.isclass(function):
        return typing.get_type_hints(function, include_extras=True)
    written = getattr(function, "__annotations__", {})
    names = getattr(function, "__globals__", {})

    def resolve(keys: Iterable[str]) -> dict[str, Any]:
        holder = SimpleNamespace(__annotations__={k: written[k] for k in keys if k in written})
        return typing.get_type_hints(holder, names, include_extras=True)

    hints = resolve(wanted)
    with suppress(NameError):
        hints |= resolve(["return"])
    return hints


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


def _describe_problem(problem: Any) -> str:
    where = ".".join(map(str, problem["loc"]))
    got = "" if problem["type"] == "missing" else f", not {repr(problem['input'])[:80]}"
    return f"argument `{where}`: {problem['msg']}{got}"
