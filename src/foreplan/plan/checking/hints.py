"""The hints that follow a diagnostic and say what to write instead. Each starts with a space."""

import ast
from typing import NamedTuple

from foreplan._util.text import closest_match, suggest
from foreplan.plan.checking.operations import DATES, KEY, METHOD, NUMERIC, member_names, names_of
from foreplan.plan.interpreter import METHOD_NAMES, MODULES
from foreplan.plan.schemas.types import (
    describe,
    fields,
    item_types,
    kinds,
    may_fit,
    options,
    result_fields,
)
from foreplan.plan.spec import Schema, script_name

_DATE_MEMBERS = {"year", "month", "day", "hour", "date", "weekday", "strftime", "isoformat"}
_BUILT_INS = {"sum", "min", "max", "len", "round", "abs", "sorted", "any", "all"}
_KEYS = " A loop over a dict gives its keys. Loop over one of its fields, or over `.items()`."
_SORTED = " A method such as `.sort()` returns None. Write `sorted(...)`."
_TO_DICT = {"dict", "to_dict", "model_dump", "json"}


class Operand(NamedTuple):
    """An expression as a message shows it, and its type."""

    source: str
    type: Schema
    is_literal: bool = False

    def __str__(self) -> str:
        return f"`{self.source}` is {describe(self.type, depth=1)[:300]}"


RETURNS_DEFAULT = "returns its default."
NEVER_EQUAL = "compares a date with a str, and those are never equal."
"""Parts of the notes about an expression that ignores its data, by which a planner finds them."""

UNIT_FIELDS = frozenset({"currency", "unit"})
"""A record with one of these fields is a quantity, whose number is meaningless alone."""


def for_type(value: Operand, wanted: Schema) -> str:
    """Suggest how to convert a value to the wanted type."""
    source, have, want = value.source, names_of(value.type), names_of(wanted)
    if have == {"str"}:
        return _from_string(source, wanted)
    if fitting := _fitting_fields(options(value.type), wanted):
        return f" Pass a field, such as `{_field(source, fitting[0])}`."
    if kinds(value.type) - {"null"} == {"array"}:
        if "array" not in kinds(wanted):
            arrays = (option for option in options(value.type) if "array" in kinds(option))
            items = [item for array in arrays for item in item_types(array)]
            fitting = _fitting_fields(items, wanted)
            first = _field(f"{source}[0]", fitting[0]) if len(fitting) == 1 else f"{source}[0]"
            return f" Pick an item with `{first}`, or loop over it."
        listed = result_fields(value.type)
        return f" Write `[{_field('item', listed[0])} for item in {source}]`." if listed else ""
    if have == {"timedelta"} and want <= NUMERIC:
        return f" Write `({source}).days` or `({source}).total_seconds()`."
    if want == {"list"}:
        return f" Write `[{source}]`."
    if have == {"dict"}:  # its text would pass the check, and be of no use to the tool
        return _look_up(value)
    return f" Write `str({source})`." if "str" in want else ""


def _look_up(mapping: Operand) -> str:
    if fields(mapping.type):
        return f" Use one field of `{mapping.source}`."
    return f" Look up one value, with `{mapping.source}[key]`."


def _fitting_fields(records: list[Schema], wanted: Schema) -> list[str]:
    parts = (pair for record in records for pair in fields(record).items())
    return [name for name, part in parts if may_fit(part, wanted)]


def _from_string(source: str, wanted: Schema) -> str:
    want = names_of(wanted)
    name = min(map(str, want))
    if want <= DATES:
        return f" Write `{name}.fromisoformat({source})`."
    if want <= NUMERIC - {"bool"}:
        direct = f"`{name}({source})`"
    elif want == {"list"}:
        direct = f'`[{source}]` or `{source}.split(",")`'
    else:
        direct = ""
    type_argument = describe(wanted, depth=0).replace("Decimal", "float")
    extraction = f'think("Extract ...", data={source}, returns={type_argument})'
    return f" Write {direct}, or for free text {extraction}." if direct else f" Use {extraction}."


def for_operands(op: ast.AST, left: Operand, right: Operand) -> str:
    """Suggest how to make the operands of an operator compatible."""
    if isinstance(op, ast.In | ast.NotIn):
        is_in_string = names_of(right.type) == {"str"}
        return f" Write `str({left.source if is_in_string else right.source})`."
    for one, other in (left, right), (right, left):
        mine, theirs = names_of(one.type), names_of(other.type)
        if one.type == METHOD:
            return f" Call the method: `{one.source}()`."
        if mine == {"list"} and theirs <= NUMERIC:
            return f" Write `len({one.source})` or `sum({one.source})`, or loop over it."
        if "None" in mine:
            return f" Give `{one.source}` a value first."
        if mine == {"str"} and isinstance(op, ast.Add) and one.is_literal:
            return f" Write `str({other.source})`, or use an f-string."
        if mine == {"str"} and theirs <= NUMERIC:
            return _from_string(one.source, {"type": "number"})
        if mine == {"str"} and theirs <= DATES | {"timedelta"}:
            kind = "datetime" if theirs == {"datetime"} else "date"
            return f" Write `{kind}.fromisoformat({one.source})`."
        if mine == theirs == {"str"}:
            return " Convert both first, with `float(...)` or `date.fromisoformat(...)`."
        if mine == {"datetime"} and theirs == {"date"}:
            return f" Write `{one.source}.date()`."
        if mine <= DATES and theirs <= NUMERIC and isinstance(op, ast.Add | ast.Sub):
            return f" Write `timedelta(days={other.source})`."
        if mine <= {"dict", "Row", "list", "timedelta"} and mine != theirs:
            return for_type(one, other.type)
    if units := UNIT_FIELDS.intersection(fields(left.type)):
        return f" Convert each to the same {min(units)} first."
    return _look_up(left) if fields(left.type) else ""


def for_member(owner: Operand, name: str, *, is_key: bool = False) -> str:
    """Suggest a replacement for a field, an attribute or a method that the value lacks."""
    source, have = owner.source, names_of(owner.type)
    members = [] if is_key and have == {"str"} else member_names(owner.type)
    if have == {"None"}:
        return _SORTED if source.endswith(")") else ""
    if owner.type == KEY and not closest_match(name, members):
        return _KEYS
    if name in _BUILT_INS and "dict" not in have:
        return f" Write `{name}({source})`."
    if name in ("filter", "map", "where") and have == {"list"}:
        return f" Write `[item for item in {source} if ...]`."
    if hasattr(str, name) and have <= DATES | NUMERIC | {"UUID"}:
        return f" Write `str({source}).{name}(...)`."
    if name in ("length", "size") and have <= {"str", "list", "tuple", "set"}:
        return f" Write `len({source})`."
    if name in _DATE_MEMBERS and have == {"str"}:
        return f" Write `datetime.fromisoformat({source}).{name}`."
    if name == "date" and have == {"date"}:
        return f" Write `{source}` alone."
    if name == "quantize" and have <= NUMERIC:
        return f" Write `round({source}, 2)`."
    if name in _TO_DICT and "dict" in have:
        return f" A record is already a dict: write `{source}` alone."
    if have <= {"list", "tuple"} and (
        name in result_fields(owner.type) or not closest_match(name, members)
    ):
        return f" Pick an item with `{source}[0]`, or loop over it."
    is_record = any(map(fields, options(owner.type)))
    return suggest(name, members, "" if is_record else f"Use `{source}` itself.")


def for_function(name: str, tools: list[str]) -> str:
    """Suggest a replacement for a call of an undefined name."""
    if name in ("today", "now"):
        return " Write `date.today()` or `datetime.now()`."
    if modules := [module for module, members in MODULES.items() if name in members]:
        statement = f"`from {modules[0]} import {name}`"
        # A guess at a tool's name, such as `search`, can be a module's function by chance.
        if similar := [tool for tool in tools if set(tool.split("_")) & set(name.split("_"))]:
            return f"{suggest(name, similar)} If you mean no tool, write {statement} first."
        return f" Write {statement} first."
    is_class = name.isidentifier() and name[0].isupper() and not name.isupper()
    return suggest(name, tools) + ' For a record, write a dict: `{"field": value}`.' * is_class


def for_method(name: str) -> str:
    """Suggest a replacement for a method that no value in a plan has."""
    if name in _TO_DICT:
        return " A record is already a dict, so leave that call out."
    return suggest(name, METHOD_NAMES, "Use the methods of str, list, dict, set and date.")


def for_items(value: Operand) -> str:
    """Suggest how to get a list from a value that is not one."""
    if names_of(value.type) == {"str"}:
        return _from_string(value.source, {"type": "array", "items": {"type": "string"}})
    if names_of(value.type) == {"None"}:
        return _SORTED if value.source.endswith(")") else ""
    if names_of(value.type) <= DATES:
        return f" Use `{value.source}.year`, `.month` and `.day`, or `str({value.source})`."
    if names_of(value.type) == {"int"}:
        return f" Write `range({value.source})`."
    if names_of(value.type) == {"dict"}:
        return for_type(value, {"type": "array"})
    return f" Use `{value.source}` itself, or write `[{value.source}]`."


def _field(source: str, name: str) -> str:
    return f"{source}.{name}" if script_name(name) == name else f'{source}["{name}"]'
