"""What a running tool can learn about the step that called it."""

import inspect
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from types import CodeType
from typing import Any, Protocol

from foreplan.errors import ToolError

_FOLLOWED_PACKAGES = ("foreplan.qa", "foreplan.reasoning")


class Notebook(Protocol):
    """A mapping from strings to JSON values, in which a long step or a planner saves progress.

    A run's notebook is stored in its journal, so it survives a restart.
    """

    def __contains__(self, key: str, /) -> bool: ...

    def __getitem__(self, key: str, /) -> Any: ...

    def __setitem__(self, key: str, value: Any, /) -> None: ...


@dataclass(frozen=True)
class StepContext:
    """The call that a tool is serving, as returned by `current_step()`.

    Attributes:
        run_id: The run's id.
        step: The step's id.
        attempt: The number of this attempt at the call, counted from 1.
        idempotency_key: The same for every attempt at this call, also across restarts, and
            different for every other call. Pass it to a service that deduplicates requests.
        model: The run's `Model`. Its calls are journaled, and count against the run's limits.
        notebook: JSON values by string key. What is stored here is available to every later
            attempt at this call.
        count_step: Counts a call that the tool makes itself against the run's step limit. It
            takes a key, and counts each key once.
        context: What the run's caller gave as `context`, such as who is asking. It is read-only,
            and is the same in sub-agents and after a restart. No model is shown it.
    """

    run_id: str
    step: str
    attempt: int
    idempotency_key: str
    model: Any = field(default=None, repr=False, compare=False)
    notebook: Notebook = field(default_factory=dict[str, Any], repr=False, compare=False)
    count_step: Callable[[str], Awaitable[None]] | None = field(
        default=None, repr=False, compare=False
    )
    context: Mapping[str, Any] = field(default_factory=dict, repr=False, compare=False)


CURRENT_STEP: ContextVar[StepContext] = ContextVar("foreplan step")


def current_step() -> StepContext:
    """Return the context of the call that the current tool is serving.

    It works in sync and async tools, and in the tasks that they create.

    Example:
        ```python
        @tool(effect="idempotent")
        def charge(amount: int) -> str:
            return bank.charge(amount, key=current_step().idempotency_key)
        ```

    Returns:
        The run, step, attempt and idempotency key of the call, and the run's context and model.

    Raises:
        ToolError: It was called outside a tool that a run is calling.
    """
    if (context := CURRENT_STEP.get(None)) is None:
        raise ToolError("current_step() works only in a tool that a run is calling")
    return context


def may_use_model(function: Any) -> bool:
    """Return whether a tool's code, or a helper that it uses, may read `current_step().model`.

    This is a heuristic. It looks for both names in the bytecode, and follows the functions and
    classes of the tool's own module and of Foreplan's reasoning packages.
    """
    while isinstance(function := inspect.unwrap(function, stop=inspect.ismethod), partial):
        function = function.func
    owner = type(getattr(function, "__self__", function))
    first = function if inspect.isroutine(function) else owner
    module, names, queue = getattr(first, "__module__", None), set[str](), [first]
    for found in queue:
        helpers = list(vars(found).values()) if inspect.isclass(found) else []
        if inspect.isfunction(found := inspect.unwrap(getattr(found, "__func__", found))):
            names |= (used := set(_names_in(found.__code__)))
            helpers = [found.__globals__.get(n, vars(owner).get(n)) for n in used]
            with suppress(ValueError):  # a variable of the closure may have no value yet
                helpers += [cell.cell_contents for cell in found.__closure__ or ()]
        for helper in helpers:
            code = helper if inspect.isfunction(helper) or inspect.isclass(helper) else type(helper)
            origin = str(code.__module__)
            if (origin == module or origin.startswith(_FOLLOWED_PACKAGES)) and code not in queue:
                queue.append(code)
    return {"current_step", "model"} <= names


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        yield from _names_in(inner) if isinstance(inner, CodeType) else ()
