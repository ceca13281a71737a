"""The interpreter's fixed resource limits, and the measurement of a value against them."""

from collections import OrderedDict, deque
from collections.abc import Mapping
from decimal import Decimal
from typing import Any, NamedTuple

from foreplan.plan.interpreter.errors import BoundExceeded
from foreplan.plan.interpreter.sets import BaseSet
from foreplan.plan.values.secrets import Secret

MAX_OPERATIONS = 20_000_000
MAX_MEMORY = 1_000_000_000
MAX_ITEMS = 5_000_000
MAX_CHARACTERS = 100_000_000
MAX_NESTING = 200
MAX_CALL_DEPTH = 500
MAX_INTEGER_BITS = 65_536
MAX_DECIMAL_DIGITS = 10_000
MAX_PRECISION = 1_000
MAX_REGEX_SECONDS = 3.0
MAX_PATTERN_SIZE = 100_000

USE_A_TOOL = "Have a tool do this work, or take it in parts."

VIEWS: tuple[type[Any], ...] = tuple(
    type(view)
    for mapping in (dict[Any, Any](), OrderedDict[Any, Any]())
    for view in (mapping.keys(), mapping.values(), mapping.items())
)
COLLECTIONS: tuple[type[Any], ...] = (list, tuple, deque, BaseSet, set, frozenset, *VIEWS)
_SIZED: tuple[type[Any], ...] = (str, bytes, dict, *COLLECTIONS)
_FIXED_SIZE = frozenset({type(None), bool, float})


class Size(NamedTuple):
    """How large a value is when written out, with a shared part counted each time it occurs."""

    items: int
    characters: int
    depth: int
    cost: int
    """The operations needed to traverse the value once."""
    has_native_set: bool
    has_secret: bool = False


def require_size(items: int = 0, characters: int = 0) -> None:
    """Raise BoundExceeded if a value of this size is too large."""
    if items > MAX_ITEMS or characters > MAX_CHARACTERS:
        raise BoundExceeded(
            f"the value would exceed {MAX_ITEMS:,} items or {MAX_CHARACTERS:,} characters. "
            + USE_A_TOOL
        )


def require_bits(bits: float) -> None:
    """Raise BoundExceeded if an integer of this length is too large."""
    if bits > MAX_INTEGER_BITS:
        raise BoundExceeded(f"the number would exceed {MAX_INTEGER_BITS:,} bits. {USE_A_TOOL}")


def too_deep() -> BoundExceeded:
    """Return the error for recursion past the bound."""
    return BoundExceeded(
        f"recursion goes too deep: the bound is {MAX_CALL_DEPTH} nested calls. Use a loop instead."
    )


def too_nested() -> BoundExceeded:
    """Return the error for a value that nests past the bound."""
    return BoundExceeded(
        f"the value nests more than {MAX_NESTING} levels, or contains itself. Make it flatter."
    )


def too_precise() -> BoundExceeded:
    """Return the error for a Decimal precision past the bound."""
    return BoundExceeded(f"Decimal precision ends at {MAX_PRECISION:,} digits. Ask for fewer.")


def length(value: Any) -> int:
    """Return a container's length, even that of a huge range, or 0 for any other value."""
    if isinstance(value, range):
        return (value[-1] - value[0]) // value.step + 1 if value else 0
    return len(value) if isinstance(value, _SIZED) else 0


def decimal_digits(number: Decimal) -> int:
    """Return about how many digits a Decimal has without an exponent, which is bounded."""
    digits = abs(number.adjusted()) + max(number.__sizeof__() - _ZERO_SIZE, 0) * 2
    if digits > MAX_DECIMAL_DIGITS:
        raise BoundExceeded(f"the Decimal exceeds {MAX_DECIMAL_DIGITS:,} digits. {USE_A_TOOL}")
    return digits


_ZERO_SIZE = Decimal().__sizeof__()


def measure(value: Any, known: Mapping[int, tuple[Any, Size]] | None = None) -> Size:
    """Measure a value level by level, and stop as soon as it is known to be too large.

    Args:
        value: The value.
        known: By `id`, containers and their sizes. Only their items, characters and depth count.

    Raises:
        BoundExceeded: It has too many items, characters or levels.
    """
    items = characters = cost = deepest = 0
    has_native_set = has_secret = False
    level = [value]
    for depth in range(MAX_NESTING + 2):
        below: list[Any] = []
        kinds = set(map(type, level))
        cost += 2 + len(level) // 10
        if kinds == {str}:
            characters += sum(map(len, level))
        elif kinds == {int}:
            characters += sum(map(int.bit_length, level)) // 4
        elif not kinds <= _FIXED_SIZE:
            cost += len(level) // 4
            for part in level:
                kind = type(part)
                if kind is str:
                    characters += len(part)
                elif kind is int:
                    characters += part.bit_length() // 4
                elif kind in _FIXED_SIZE:
                    pass
                elif known and id(part) in known:
                    size = known[id(part)][1]
                    items, characters = items + size.items, characters + size.characters
                    deepest = max(deepest, depth + size.depth)
                elif isinstance(part, dict):
                    items += len(part)
                    below += part.keys()
                    below += part.values()
                    cost += 1
                elif isinstance(part, COLLECTIONS):
                    items += len(part)
                    below += part.native if isinstance(part, BaseSet) else part
                    has_native_set |= kind is set or kind is frozenset
                    cost += 1
                elif isinstance(part, range):
                    items += length(part)
                    cost += length(part) // 2
                else:
                    characters += _measure_other(part, below)
                    has_secret |= kind is Secret
                    cost += 2
                if items > MAX_ITEMS or len(below) > 2 * MAX_ITEMS:
                    require_size(max(items, len(below)))
        require_size(items, characters)
        if deepest > MAX_NESTING + 1:
            break
        if not below:
            cost += characters // 100
            return Size(items, characters, max(depth, deepest), cost, has_native_set, has_secret)
        level = below
    raise too_nested()


def _measure_other(part: Any, below: list[Any]) -> int:
    """Return the characters of a less common value, and add its parts to `below`."""
    if isinstance(part, str | bytes):
        return len(part)
    if isinstance(part, Decimal):
        return decimal_digits(part)
    if isinstance(part, Secret):
        return len(part.reference)
    if isinstance(part, slice):
        below += part.start, part.stop, part.step
    elif isinstance(part, BaseException):
        below += part.args
        below.append(vars(part).get("message"))
        if isinstance(part, OSError):
            below += part.filename, part.filename2
    return 20
