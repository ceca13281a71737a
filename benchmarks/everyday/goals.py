"""Goals, their reference solutions, and the log of the writes that tools make.

A tool set is a module with a `ToolSet` named `goals`. Its data never changes: a write is
validated and logged, and no goal depends on reading one back.
"""

import importlib
import inspect
import pkgutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from decimal import Decimal
from functools import wraps
from typing import Any

from pydantic_core import to_jsonable_python

SPLITS = ("tune", "report", "long_tune", "long")
KINDS = ("filter", "total", "comparison", "date", "money", "condition", "paging", "write", "writes")

Write = dict[str, Any]

_log = ContextVar[list[Write]]("writes")


def logged(function: Callable[..., Any]) -> Callable[..., Any]:
    """Decorate a tool that writes, so that each call of it that succeeds is logged."""

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        bound = inspect.signature(function).bind(*args, **kwargs)
        bound.apply_defaults()
        values = {name: _comparable(value) for name, value in bound.arguments.items()}
        _log.get([]).append({"tool": function.__name__, "args": values})
        return result

    return call


def _comparable(value: Any) -> Any:
    """Convert to JSON, such that 5, 5.0 and Decimal("5.00") are one amount."""
    if isinstance(value, str):
        return value.casefold()  # as `find` does
    if isinstance(value, int | float | Decimal) and not isinstance(value, bool):
        return round(float(value), 6)
    return to_jsonable_python(value)


@contextmanager
def capture_writes() -> Iterator[list[Write]]:
    """Yield a list of the writes that are made inside the block."""
    writes: list[Write] = []
    token = _log.set(writes)
    try:
        yield writes
    finally:
        _log.reset(token)


def find(records: Iterable[Any], **wanted: Any) -> Any:
    """Return the record that has the given field, ignoring case, or raise `LookupError`."""
    [(field, value)] = wanted.items()
    for record in records:
        held = record[field] if isinstance(record, dict) else getattr(record, field)
        if str(held).casefold() == str(value).casefold():
            return record
    raise LookupError(f"no record with {field} {value!r}")


@dataclass(frozen=True)
class Goal:
    """A request in words, and the Python function that meets it."""

    id: str
    text: str
    kinds: tuple[str, ...]
    tools: Sequence[Any]
    solution: Callable[[], Any]
    """Returns the expected answer, or `None` if the goal asks for none."""
    among: tuple[str, ...]
    """Where the answer is one or more names, all the names that it could have been."""

    def expected(self) -> tuple[Any, list[Write]]:
        """Run the reference solution, and return its answer and its writes."""
        with capture_writes() as writes:
            answer = self.solution()
        return answer, writes


class ToolSet:
    """Some tools, and the goals that are posed over them."""

    def __init__(self, *tools: Any) -> None:
        self.tools = tools
        self.goals: list[Goal] = []

    def add(self, text: str, *kinds: str, among: Iterable[str] = ()) -> Callable[[Any], None]:
        """Decorate the reference solution of the goal `text`."""

        def register(solution: Callable[[], Any]) -> None:
            name = f"{solution.__module__.rpartition('.')[2]}/{solution.__name__}"
            self.goals.append(Goal(name, text, kinds, self.tools, solution, tuple(among)))

        return register


def load(split: str) -> dict[str, list[Goal]]:
    """Return the goals of a split, by the name of their tool set."""
    package = importlib.import_module(f"{__package__}.{split}")
    return {
        module.name: importlib.import_module(f"{package.__name__}.{module.name}").goals.goals
        for module in pkgutil.iter_modules(package.__path__)
    }
