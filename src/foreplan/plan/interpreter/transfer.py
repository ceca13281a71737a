"""Copies of the values that enter and leave the interpreter.

A block may change its objects, so they are copied both ways. An expression changes nothing that it
reads, and nothing changes its result. So that result can share its parts with the run's other
values, and a step that only refers to a large value takes no longer than any other.
"""

from collections import OrderedDict
from collections.abc import Callable
from datetime import date, time, timedelta
from decimal import Decimal
from operator import is_
from typing import Any
from uuid import UUID

from foreplan.plan.interpreter import bounds
from foreplan.plan.interpreter.objects import Iterator
from foreplan.plan.interpreter.sets import BaseSet, adopt
from foreplan.plan.values.types import JsonDict, JsonList, Row, Unrepresentable, original_text

_PLAIN = frozenset({type(None), bool, int, float, str})
_SHORT_STRING = 1000
_MANY_ITEMS = 64
_MAX_SHARED = 256  # it may hold values that were only tried, so it must not grow without end
_LISTED: tuple[type[Any], ...] = (range, *bounds.COLLECTIONS)
_IMMUTABLE = (int, float, str, bytes, Decimal, date, time, timedelta, UUID, Unrepresentable)

SharedValues = OrderedDict[int, tuple[Any, bounds.Size]]
"""By `id`, the large values that were exported most recently, and their sizes."""


def import_value(value: Any) -> Any:
    """Return a deep copy of a value, in the interpreter's own representation."""
    kind = type(value)
    if kind in _PLAIN:
        return value
    if kind is list:
        return list(map(import_value, value))
    if kind is tuple:
        return tuple(map(import_value, value))
    if kind is dict or kind is Row or kind is JsonDict:
        pairs = zip(map(import_value, value.keys()), map(import_value, value.values()), strict=True)
        return JsonDict(pairs, value.text) if kind is JsonDict else kind(pairs)
    if kind is JsonList:
        return JsonList(map(import_value, value), value.text)
    if kind is set or kind is frozenset:
        return adopt(kind(map(import_value, value)))
    return value


def export_value(value: Any, shared: SharedValues | None = None) -> Any:
    """Return a deep, plain copy of one of a plan's objects.

    With `shared`, the caller promises that the object never changes. Its plain parts are then not
    copied, and the large ones are remembered there, so that they are not read again.

    A range, view, deque or iterator becomes a list, any mapping a dict, and an exception its
    message. An iterator is used up, which may run plan code and call tools.

    Raises:
        TypeError: It holds a function, a module or the like.
        BoundExceeded: It is too large or too deeply nested.
    """
    if type(value) in _PLAIN and (type(value) is not str or len(value) < _SHORT_STRING):
        return value
    return (_Exporter() if shared is None else _SharingExporter(shared)).export(value)


class _Exporter:
    """Copies one value, and keeps its total size and depth within the bounds."""

    _shared: SharedValues | None = None

    def __init__(self) -> None:
        self._items = self._characters = self._depth = 0

    def export(self, value: Any) -> Any:
        # What iterators yield is measured as it appears, and counts towards the same bounds.
        size = bounds.measure(value, self._shared)
        self._items += size.items
        self._characters += size.characters
        bounds.require_size(self._items, self._characters)
        return self._copy(value)

    def _copy(self, value: Any) -> Any:
        if type(value) in _PLAIN or isinstance(value, _IMMUTABLE):
            return value
        if isinstance(value, BaseException):
            return str(value)
        self._depth += 1
        if self._depth > bounds.MAX_NESTING + 1:
            raise bounds.too_nested()
        copied = self._container(value, self._copy)
        self._depth -= 1
        return copied

    def _container(self, value: Any, copy: Callable[[Any], Any]) -> Any:
        if isinstance(value, dict):
            record = dict(zip(map(copy, value.keys()), map(copy, value.values()), strict=True))
            if text := original_text(value):
                return JsonDict(record, text)
            return Row(record) if isinstance(value, Row) else record
        if isinstance(value, tuple):
            return tuple(map(copy, value))
        if isinstance(value, BaseSet):
            return value.native_type(map(copy, value.native))
        if isinstance(value, set | frozenset):
            return type(value)(map(copy, value))
        if isinstance(value, Iterator):
            return self.export(value.run.enter(list, value))
        if isinstance(value, _LISTED):
            items = list(map(copy, value))
            return JsonList(items, text) if (text := original_text(value)) else items
        raise TypeError(
            f"a '{type(value).__name__}' object cannot be returned or passed to a tool. "
            "Use data, such as a string, a number, a list or a dict."
        )


class _SharingExporter(_Exporter):
    """Copies only the containers that are not plain data, or hold something that is not."""

    _shared: SharedValues

    def __init__(self, shared: SharedValues) -> None:
        super().__init__()
        self._shared, self._items_read = shared, 0

    def _container(self, value: Any, copy: Callable[[Any], Any]) -> Any:
        shared, before = self._shared, self._items_read
        if id(value) in shared:
            shared.move_to_end(id(value))
            return value
        if type(value) is dict and _PLAIN.issuperset(map(type, [*value, *value.values()])):
            exported = value  # as most rows are, so it is worth the test
        elif _has_same_parts(exported := super()._container(value, copy), value):
            exported = value
        self._items_read += len(exported)
        if self._items_read - before >= _MANY_ITEMS:
            shared[id(exported)] = exported, bounds.measure(exported, shared)
            if len(shared) > _MAX_SHARED:
                shared.popitem(last=False)
        return exported


def _has_same_parts(copied: Any, value: Any) -> bool:
    if type(copied) is not type(value):
        return False
    if isinstance(value, dict):
        has_same_keys = all(map(is_, copied.keys(), value.keys()))
        return has_same_keys and all(map(is_, copied.values(), value.values()))
    if isinstance(value, set | frozenset):
        return set(map(id, copied)) == set(map(id, value))
    return all(map(is_, copied, value))
