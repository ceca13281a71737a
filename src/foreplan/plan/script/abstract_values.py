"""What the alias analysis knows of a value, and of the results of operators and library calls."""

import ast
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

from foreplan.plan.expressions.syntax import FAILED, FAILURE
from foreplan.plan.interpreter import MODULES


class Form(IntEnum):
    DATA = 0
    """Survives being stored and loaded."""
    VIEW = 1
    """Does not, but its items do: a range, a zip, a Counter, a set with its order."""
    OBJECT = 2


class Value(NamedTuple):
    """What is known of the value of an expression."""

    form: Form = Form.DATA
    shares: frozenset[str] = frozenset()
    """The variables whose mutable parts it may contain."""
    is_mutable: bool = True

    @property
    def item(self) -> "Value":
        return Value(Form.OBJECT if self.form is Form.OBJECT else Form.DATA, self.shares)


SCALAR, FRESH, OBJECT = Value(is_mutable=False), Value(), Value(Form.OBJECT)

# Functions and methods by what they return. Only the last part of a dotted name counts.
_RETURN_SCALAR = {
    *("as_text", "json_text"),
    *(FAILED, FAILURE, "len", "str", "repr", "ascii", "format", "int", "float", "bool", "round"),
    *("abs", "any", "all", "isinstance", "chr", "ord", "pow", "bin", "hex", "oct", "bytes"),
    *("print", "sleep", "dumps", "escape", "sub", "group", "start", "end", "total", "UUID"),
    *("Decimal", "date", "time", "datetime", "timedelta", "today", "now", "utcnow", "combine"),
    *("strptime", "strftime", "fromisoformat", "isoformat", "fromtimestamp", "quantize"),
    *("mean", "fmean", "median", "stdev", "pstdev", "variance", "pvariance", "isleap"),
    *MODULES["math"],
    *(name for name in dir(str) if name != "maketrans"),
}
_RETURN_FRESH = {
    *("split", "rsplit", "splitlines", "partition", "rpartition", "divmod", "loads", "findall"),
    *("groups", "groupdict", "span", "monthrange", "json_value"),
}
_RETURN_COLLECTION = {"list", "tuple", "sorted", "dict", "gather", "most_common"}
_RETURN_ITEM = {
    *("min", "max", "next", "sum", "get", "pop", "popitem", "popleft", "setdefault"),
    *("json_item", "json_key", "json_sum"),
}
_RETURN_VIEW = {
    *("range", "zip", "enumerate", "reversed", "iter", "keys", "values", "items"),
    *("set", "frozenset", "Counter", "OrderedDict", "deque", "chain", "islice", "pairwise"),
    *("combinations", "permutations", "isocalendar", "timetuple", "utctimetuple", "as_tuple"),
}


def result_of(
    name: str, call: ast.Call, operands: list[Value], options: list[Value], *, is_method: bool
) -> Value:
    """Return the result of the built-in, module function or method with this name."""
    has_hook = any((keyword.arg or "").endswith("_hook") for keyword in call.keywords)
    if name in _RETURN_FRESH and not has_hook:
        return FRESH
    if name in _RETURN_SCALAR or (name == "sum" and len(operands) + len(options) == 1):
        return SCALAR
    items = merged([*(operand.item for operand in operands[:1]), *operands[1:], *options])
    if name in _RETURN_COLLECTION or name in _RETURN_ITEM:
        return items._replace(is_mutable=True) if name in _RETURN_ITEM else holding(items)
    if name in _RETURN_VIEW:
        return view(merged([operand.item for operand in (*operands, *options)]))
    everything = merged([*operands, *options])
    if is_method and name != "fromkeys":
        return everything._replace(is_mutable=True)
    return Value(Form.OBJECT, everything.shares | own_identity(call))


def result_of_operator(operator: ast.operator, node: ast.AST, left: Value, right: Value) -> Value:
    both = merged([left, right])
    if isinstance(operator, ast.Mult):  # `[[]] * 3` holds one list three times
        return both._replace(shares=both.shares | own_identity(node)) if both.is_mutable else both
    is_on_collections = isinstance(
        operator, ast.Add | ast.Sub | ast.BitOr | ast.BitAnd | ast.BitXor
    )
    return both if is_on_collections and left.is_mutable and right.is_mutable else SCALAR


def merged(values: Sequence[Value]) -> Value:
    """Return a value that may be any of these."""
    return Value(
        max((value.form for value in values), default=Form.DATA),
        frozenset().union(*(value.shares for value in values)),
        any(value.is_mutable for value in values),
    )


def holding(item: Value) -> Value:
    """Return a list, tuple or dict of such items."""
    return Value(Form.DATA if item.form is Form.DATA else Form.OBJECT, item.shares)


def view(items: Value) -> Value:
    return Value(max(items.form, Form.VIEW), items.shares)


def own_identity(node: ast.AST) -> frozenset[str]:
    """A name for a value that no variable holds."""
    return frozenset({f"<{id(node)}>"})
