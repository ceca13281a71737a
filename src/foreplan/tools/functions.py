"""Tools made from functions: the `@tool` decorator, and the loader of a Python file of tools."""

import functools
import inspect
import math
import os
import sys
import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from types import AsyncGeneratorType, MethodType, ModuleType
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, Self, TypeVar, cast, overload

from foreplan._util.concurrency import run_in_thread
from foreplan._util.files import read_text
from foreplan._util.text import suggest
from foreplan.errors import InputError, ToolError
from foreplan.plan import Effect, ToolSpec
from foreplan.plan.facts import as_facts, parse_literal
from foreplan.plan.schemas.types import fields
from foreplan.plan.spec import RESERVED_NAMES, SHARED_RESOURCE, compensation_name
from foreplan.tools.context import may_use_model
from foreplan.tools.protocol import Tool
from foreplan.tools.redaction import Credential, find_ambient_credentials, find_credentials

if TYPE_CHECKING:
    from foreplan.tools.signatures import Signature

Params = ParamSpec("Params")
Result = TypeVar("Result")
Predicate = Callable[[dict[str, Any]], object]


class FunctionTool(Generic[Params, Result]):
    """A `Tool` that wraps a function, and can still be called as that function.

    Attributes:
        spec: The declared options, with the schemas and description of the function.
        credentials: The secrets among its bound arguments, its defaults and its module's globals.
    """

    takes_values = True

    def __init__(
        self,
        function: Callable[Params, Result],
        declared: ToolSpec,
        predicate: Predicate | None = None,
        undo: Callable[..., Any] | None = None,
        first_type: Any = Any,
        signature: "Signature | None" = None,
    ) -> None:
        from foreplan.tools.signatures import Signature  # it imports pydantic, which is slow

        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._is_async = inspect.iscoroutinefunction(function)
        self._declared, self._predicate, self._undo = declared, predicate, undo
        self._signature = signature or Signature(function, declared.name, first_type)
        self.spec = replace(
            declared,
            description=declared.description or self._signature.description,
            parameters=self._signature.parameters,
            returns=self._signature.result.schema,
            uses_model=may_use_model(function),
        )
        _validate_conditions(self.spec)
        settings = self._signature.settings
        self.credentials = [found for pair in settings for found in find_credentials(*pair)]
        self.credentials += find_ambient_credentials(self._signature.globals)

    def __call__(self, *args: Params.args, **kwargs: Params.kwargs) -> Result:
        return self._function(*args, **kwargs)

    def __get__(
        self, instance: object, owner: type | None = None
    ) -> "Self | FunctionTool[..., Result]":
        """Bind the tool to an instance, so that `@tool` works on a method."""
        if instance is None:
            return self
        function, undo = self._function.__get__(instance, owner), _as_member(self._undo, instance)
        if not (isinstance(function, MethodType) and function.__func__ is self._function):
            return FunctionTool(function, self._declared, self._predicate, undo)
        # Building the schemas takes milliseconds, and they are the same for every instance.
        signature = self._method_signature.for_method(function)
        return FunctionTool(function, self._declared, self._predicate, undo, signature=signature)

    @functools.cached_property
    def _method_signature(self) -> "Signature":
        from foreplan.tools.signatures import Signature

        # It is bound to a placeholder, or it would keep the first instance alive.
        return Signature(MethodType(self._function, object()), self._declared.name)

    @functools.cached_property
    def compensation(self) -> "FunctionTool[..., Any] | None":
        """The tool that undoes a call of this one. Its first parameter takes the call's result.

        Raises:
            ToolError: The `undo` function cannot be called with a result.
        """
        if self._undo is None:
            return None
        undo, name, signature = self._undo, compensation_name(self.spec.name), self._signature
        declared, predicate, _ = _options_of(undo) or (ToolSpec(name), None, None)
        function = undo._function if isinstance(undo, FunctionTool) else undo
        # A client or a key that is bound to the write must serve its compensation too.
        shared = {
            k: signature.bound[k] for k in _later_parameters(function) if k in signature.bound
        }
        compensation = FunctionTool(
            functools.partial(function, **shared) if shared else function,
            replace(declared, name=name, has_undo=False, requires=(), adds=(), deletes=()),
            predicate,
            first_type=signature.result.annotation if self.spec.returns else Any,
        )
        _validate_compensation(self.spec.name, compensation.spec)
        return compensation

    def validate(self, args: Mapping[str, Any]) -> dict[str, Any]:
        """Return the arguments that the function would get, or raise `ArgumentError`."""
        return self._signature.validated(args)

    def needs_approval(self, args: Mapping[str, Any]) -> bool:
        """Ask the `approve` predicate about the arguments that the function would get."""
        return not self._predicate or bool(self._predicate(self._signature.arguments(args)))

    async def invoke(self, args: Mapping[str, Any]) -> Any:
        positional, named = self._signature.bind(args)
        if self._is_async:
            result = await cast("Any", self._function)(*positional, **named)
        else:
            call = functools.partial(self._function, *positional, **named)
            result = await run_in_thread(lambda: _materialize(call()), f"tool {self.spec.name}")
            if inspect.isawaitable(result):
                result = await result
        if type(result) is AsyncGeneratorType:
            result = [item async for item in result]
        return self._signature.result.to_value(result)


def _validate_conditions(spec: ToolSpec) -> None:
    parameters = fields(spec.parameters)
    for fact in *spec.requires, *spec.adds, *spec.deletes:
        for name in set(parse_literal(fact).variables) - parameters.keys():
            raise ToolError(f"{spec.name} has no `{name}` for {fact}.{suggest(name, parameters)}")
    if not all(parse_literal(fact).holds for fact in (*spec.adds, *spec.deletes)):
        raise ToolError(f"an effect of {spec.name} has a `not`. List that fact under `deletes`.")


def _as_member(undo: Callable[..., Any] | None, instance: object) -> Callable[..., Any] | None:
    """Bind a method's compensation to the same instance, if it is a method too."""
    members = (pair for owner in type(instance).__mro__ for pair in vars(owner).items())
    name = undo and next((name for name, member in members if member is undo), None)
    return getattr(instance, name) if name else undo


def _later_parameters(function: Callable[..., Any]) -> list[str]:
    """Return the names of a function's parameters after the first, unless a partial binds them."""
    try:
        names = list(inspect.signature(function).parameters)[1:]
    except ValueError:  # `Signature` reports it
        return []
    return [name for name in names if name not in getattr(function, "keywords", ())]


def _validate_compensation(write: str, spec: ToolSpec) -> None:
    names = list(parameters := fields(spec.parameters))
    has_first = names and not parameters[names[0]].get("x-variadic")
    if not has_first or set(spec.parameters.get("required", ())) - {names[0]}:
        raise ToolError(
            f"the `undo` of {write} takes ({', '.join(names)}), but is called with one argument, "
            f"the result of {write}. Have {write} return all that its compensation needs."
        )
    if spec.effect is Effect.READ:
        raise ToolError(f'the `undo` of {write} is a read. Use effect="write" or "idempotent".')


def _materialize(result: Any) -> Any:
    """Consume a lazy result, whose work must also be done in the tool's thread."""
    return list(result) if _is_lazy(result) else result


def _is_lazy(result: Any) -> bool:
    is_cursor = hasattr(type(result), "fetchall")  # a connection may belong to its thread
    return is_cursor or inspect.isgenerator(result) or isinstance(result, map | filter)


@overload
def tool(function: Callable[Params, Result], /) -> FunctionTool[Params, Result]: ...
@overload
def tool(
    *,
    effect: Effect | str = ...,
    resource: str | None = ...,
    timeout: float | None = ...,
    retries: int | None = ...,
    approve: bool | Predicate = ...,
    approval_timeout: float | None = ...,
    untrusted: bool = ...,
    undo: Callable[..., Any] | None = ...,
    name: str | None = ...,
    description: str = ...,
    requires: Sequence[str] = ...,
    adds: Sequence[str] = ...,
    deletes: Sequence[str] = ...,
) -> Callable[[Callable[Params, Result]], FunctionTool[Params, Result]]: ...
def tool(
    function: Callable[..., Any] | None = None,
    /,
    *,
    effect: Effect | str = Effect.WRITE,
    resource: str | None = SHARED_RESOURCE,
    timeout: float | None = None,
    retries: int | None = None,
    approve: bool | Predicate = False,
    approval_timeout: float | None = None,
    untrusted: bool = False,
    undo: Callable[..., Any] | None = None,
    name: str | None = None,
    description: str = "",
    requires: Sequence[str] = (),
    adds: Sequence[str] = (),
    deletes: Sequence[str] = (),
) -> Any:
    """Make a sync or async function into a tool. Use it as `@tool` or as `@tool(...)`.

    The tool's schemas come from the annotations, and its description from the docstring. Each
    call's arguments are validated and converted to the annotated types. A sync function runs in
    its own thread.

    Args:
        function: The function, when the decorator is used without options.
        effect: "read" has no side effect, "idempotent" has one that is safe to repeat, and
            "write" has one that is not.
        resource: What the tool touches. Writes to one resource keep the order of the script. By
            default all tools share one resource. `None` means one that nothing else touches.
        timeout: The seconds that one attempt may take. By default there is no limit.
        retries: The number of further attempts after any failure, except that a write whose
            outcome is unknown gets none. By default only transient errors are retried.
        approve: Whether each call waits for a person's approval, or a function that decides this
            from a dict of the validated arguments. If the function raises, the call waits.
        approval_timeout: The seconds after which a call that still waits for approval counts as
            rejected. It defaults to the run's `Limits.approval_seconds`.
        untrusted: Whether its result is text from outside, such as mail or a web page. A write
            that depends on it then waits for a person's approval.
        undo: The write's compensation: a function that `Agent.undo` calls with the result of each
            committed call. Plans cannot call it. Make it with `tool` to give it options.
        name: The name that plans call. Defaults to the function's.
        description: What the planner is told. Defaults to the docstring.
        requires: Preconditions for classical planning, such as "(at ?truck depot)", where
            `?truck` refers to a parameter.
        adds: Facts that the tool makes true.
        deletes: Facts that the tool makes false.

    Returns:
        A tool that can still be called as the function, or a decorator that returns one.

    Raises:
        ToolError: An option is invalid, or a parameter's type has no JSON form.

    Example:
        ```python
        @tool(effect="read", timeout=10)
        async def balance(account: str) -> Decimal:
            '''Get an account's balance in euros.'''
            return await bank.balance(account)

        run = await Agent([balance]).run("How much is in account 7?")
        ```
    """
    if effect not in list(Effect):
        raise ToolError(f"there is no effect {effect!r}.{suggest(str(effect), Effect)}")
    if timeout is not None and timeout <= 0:
        raise ToolError(f"timeout must be above 0 seconds, or None for no limit, not {timeout}")
    if approval_timeout is not None and not (
        isinstance(approval_timeout, int | float) and 1 <= approval_timeout < math.inf
    ):
        raise ToolError(f"approval_timeout must be 1 second or more, not {approval_timeout!r}")
    if retries is not None and retries < 0:
        raise ToolError(f"retries must be 0 or more, not {retries}")
    if inspect.iscoroutinefunction(approve):
        raise ToolError("the `approve` predicate cannot be async. Use a plain `def` or `lambda`.")
    if undo is not None and not callable(undo):
        raise ToolError(f"`undo` must be a function that takes the tool's result, not {undo!r}.")
    if undo is not None and effect == Effect.READ:
        raise ToolError("a read has nothing to undo. Leave `undo` out, or declare another effect.")
    predicate = approve if callable(approve) else None

    def decorate(function: Callable[..., Any]) -> FunctionTool[..., Any]:
        if isinstance(function, str):
            raise ToolError(f"{function!r} is not a function. Options go by name: effect=...")
        if not callable(function):
            raise ToolError(
                f"a tool is a function, and not a {type(function).__name__}. For a tool of another "
                "framework, give the function that it wraps, such as LangChain's `.func`."
            )
        declared = ToolSpec(
            name or _name_of(function),
            description,
            effect=Effect(effect),
            resource=resource,
            timeout=timeout,
            retries=retries,
            approve=bool(approve),
            approval_timeout=approval_timeout,
            has_predicate=predicate is not None,
            untrusted=bool(untrusted),
            has_undo=undo is not None,
            requires=as_facts(requires),
            adds=as_facts(adds),
            deletes=as_facts(deletes),
        )
        return FunctionTool(function, declared, predicate, undo)

    return decorate if function is None else decorate(function)


def _name_of(function: Callable[..., Any]) -> str:
    function = function.func if isinstance(function, functools.partial) else function
    name: str = getattr(function, "__name__", type(function).__name__)
    if name == "<lambda>":
        raise ToolError('a lambda has no name. Use tool(name="...")(the_lambda), or `def`.')
    return name


def as_tools(given: Iterable[Tool | Callable[..., Any]]) -> dict[str, Tool]:
    """Return tools by name. A plain function becomes a write.

    Raises:
        ToolError: A function cannot be a tool, or a name is reserved or used twice.
    """
    tools: dict[str, Tool] = {}
    for candidate in given:
        each = candidate if isinstance(candidate, Tool) else _from_callable(candidate)
        name = each.spec.name
        if name in RESERVED_NAMES or tools.setdefault(name, each) is not each:
            raise ToolError(f"the name `{name}` is taken. Give the tool another with name=...")
    for name in compensations_of(tools.values()).keys() & tools.keys():
        raise ToolError(f"the name `{name}` is a compensation's. Give the tool another.")
    return tools


def compensations_of(tools: Iterable[Tool]) -> dict[str, Tool]:
    """Return the compensations of those tools that have one, by `compensation_name`."""
    found = (each.compensation for each in tools if isinstance(each, FunctionTool))
    return {each.spec.name: each for each in found if each}


def _from_callable(function: Callable[..., Any]) -> Tool:
    """Make a tool. A decorator, a partial or a bound method of a `@tool` keeps its options."""
    if not (options := _options_of(function)):
        return tool(function)
    declared, predicate, undo = options
    if inspect.ismethod(function):
        undo = _as_member(undo, function.__self__)
    return FunctionTool(function, declared, predicate, undo)


def _options_of(
    function: Callable[..., Any],
) -> tuple[ToolSpec, Predicate | None, Callable[..., Any] | None] | None:
    """Return the spec, the predicate and the `undo` of the `@tool` that a function is or wraps."""
    inner = function.func if isinstance(function, functools.partial) else function
    if not isinstance(declared := getattr(inner, "_declared", None), ToolSpec):
        return None
    return declared, getattr(inner, "_predicate", None), getattr(inner, "_undo", None)


def tool_credentials(tools: Mapping[str, Tool]) -> tuple[Credential, ...]:
    """Return the secrets that the tools were configured with, and those that they can read."""
    found: dict[str, Credential] = {}
    # `redact` covers the uncertain variables, and `--secret` makes inputs of its own.
    variables = {k: v for k, v in os.environ.items() if not k.startswith("FOREPLAN_SECRET_")}
    ambient = {part.text: part for part in find_ambient_credentials(variables) if part.is_certain}
    for name, each in {**tools, **compensations_of(tools.values())}.items():
        own: Any = getattr(each, "credentials", None)
        is_listed = isinstance(own, list) and all(isinstance(part, Credential) for part in own)
        for number, part in enumerate(own if is_listed else find_credentials("self", each)):
            if part.is_ambient:  # every tool of a module has the same ones
                ambient.setdefault(part.text, part)
                continue
            label = f"{name}.{part.name}"
            label += f".{number}" * (label in found)
            found[label] = part._replace(name=label)
    bound = {part.text for part in found.values()}
    return *found.values(), *(part for part in ambient.values() if part.text not in bound)


def _is_marked(value: object) -> bool:
    """Return whether a value is a tool, or wraps one."""
    if inspect.isclass(value):
        return False
    return isinstance(value, Tool) or isinstance(getattr(value, "_declared", None), ToolSpec)


def _without_compensations(tools: list[Any]) -> list[Any]:
    """Leave out each tool that is another's `undo`, unless it has an `undo` itself."""
    undos = (undo for _, _, undo in filter(None, map(_options_of, tools)) if undo)
    # A tool shares its declaration with its partials and wrappers.
    left_out = {id(spec) for spec, _, own in filter(None, map(_options_of, undos)) if not own}
    return [one for one in tools if id(getattr(one, "_declared", None)) not in left_out]


def load_tools(path: str | Path) -> list[Tool]:
    """Run a Python file, and return its tools.

    Args:
        path: The file. It is executed, so name only one that you trust.

    Returns:
        Its list `TOOLS`, or else its public `@tool`s, or else the public functions that it defines.
            A compensation is among them only if `TOOLS` lists it, or if it has an `undo` itself.

    Raises:
        InputError: The file cannot be read, raises an exception, or has no tools.
        ToolError: A function cannot be a tool, or two tools have the same name.
    """
    module = run_file(Path(path))
    values = [value for name, value in vars(module).items() if not name.startswith("_")]
    marked = _without_compensations(list(filter(_is_marked, values)))
    functions = (v for v in values if callable(v) and inspect.isfunction(inspect.unwrap(v)))
    plain = [function for function in functions if function.__module__ == module.__name__]
    listed = getattr(module, "TOOLS", marked or plain)
    if not isinstance(listed, list | tuple) or not listed:
        raise InputError(f"{path} has no tools. Define functions, or a list named TOOLS.")
    return list(as_tools(listed).values())


def run_file(path: Path) -> ModuleType:
    """Execute a Python file as a new module. An error in it raises `InputError`, with its line."""
    source = read_text(path)
    module = ModuleType(f"foreplan_tools_{len(sys.modules)}")
    module.__file__ = str(path.resolve())
    # Dataclasses and pydantic look the module up by name, and the file may import its neighbours.
    sys.modules[module.__name__] = module
    if (folder := str(path.resolve().parent)) not in sys.path:
        sys.path.append(folder)
    try:
        exec(compile(source, module.__file__, "exec"), vars(module))
    except SyntaxError as error:
        where = f"{error.filename}, line {error.lineno}"
        raise InputError(f"{where}: {error.msg}. The file must be valid Python.") from error
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        line = [frame.lineno for frame in frames if frame.filename == module.__file__][-1]
        raise InputError(
            f"{path}, line {line}: {type(error).__name__}: {error}. "
            "The file must run without an error when it is imported."
        ) from error
    return module
