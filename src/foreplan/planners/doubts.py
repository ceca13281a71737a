"""Signs that a plan which ran without an error may still be wrong.

Each comes from comparing the script with the data that its trial has read: a key that no record
has, a comparison that just misses, a condition of the goal that nothing tests. Any of them may be
a false alarm.
"""

import ast
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from foreplan.errors import Diagnostic
from foreplan.plan.spec import SUBGOAL, THINK
from foreplan.plan.syntax.parser import dotted_name, parse_or_empty
from foreplan.plan.values.secrets import with_references
from foreplan.plan.values.types import walk_value
from foreplan.planners.revision.progress import format_value
from foreplan.prompts import prompt

_KEYS_BYTES = 600
_VALUE_BYTES = 200
_MAX_PARTS_SEARCHED = 100_000
_SHORTEST_TERM = 3
_ASKS_FOR_TEXT_ORDER = re.compile(r"(?i)alphabet|\b(?:first|last|sort|order by)")


@dataclass(frozen=True)
class Doubt:
    """Something that may be wrong with a script.

    Attributes:
        problem: What it is, and on which line.
        fix: The first words of its remedy, for the model to complete.
    """

    problem: Diagnostic
    fix: str = ""


class Evidence:
    """A script, and the fields of the records that its trial has read."""

    def __init__(self, script: str, results: Sequence[Any]) -> None:
        self._nodes = list(ast.walk(parse_or_empty(script)))
        self._fields = _fields(results)

    @property
    def compares_strings(self) -> bool:
        """Whether the script compares a field with a string."""
        return any(self._comparisons())

    def states_number(self, output: Any) -> bool:
        """Return whether an output is a number that the script falls back on, as in `return 0`."""
        fallbacks = [node.value for node in self._nodes if isinstance(node, ast.Return)]
        fallbacks += [node.orelse for node in self._nodes if isinstance(node, ast.IfExp)]
        stated = (node.value for node in fallbacks if isinstance(node, ast.Constant))
        return type(output) in (int, float) and output in stated

    def states_string(self, value: Any) -> bool:
        """Return whether a value is a string that the script spells out."""
        return isinstance(value, str) and bool(value) and value in map(_text, self._nodes)

    def absent_keys(self) -> dict[str, int]:
        """Return the line of each name that the script may look up, and that no record has."""
        names = ((_field_name(node), node) for node in self._nodes if isinstance(node, ast.expr))
        used = {name: node.lineno for name, node in names if name}
        return {key: line for key, line in used.items() if self._fields and key not in self._fields}

    def wrong_key(self, key: str, line: int) -> Doubt:
        """Return the doubt about one of the `absent_keys`."""
        shown, keys = format_value(key, _VALUE_BYTES), format_value(list(self._fields), _KEYS_BYTES)
        problem = Diagnostic(prompt("trial_no_key", key=shown, keys=keys), line)
        return Doubt(problem, f"replace {shown} with the key")

    def doubts(self, goal: str) -> Iterator[Doubt]:
        """Find the lines that do not fit the data."""
        yield from self._near_misses()
        yield from self._alphabetical_extremes(goal)
        yield from self._defaulted_keys()

    def keys_of_strings(self) -> Iterator[Doubt]:
        """Explain a failure of `order["city"]["name"]`, where the city is a plain string."""
        for node in self._nodes:
            match node:
                case ast.Subscript(ast.Subscript(_, ast.Constant(str(field))) as value, key):
                    values = self._fields.get(field, [])
                    if _text(key) and values and all(isinstance(one, str) for one in values):
                        shown, found = ast.unparse(value), format_value(values[0], _VALUE_BYTES)
                        problem = prompt("trial_string_key", value=shown, found=found)
                        yield Doubt(Diagnostic(problem, node.lineno), f"use {shown} alone")

    def ignored_conditions(self, goal: str) -> Iterator[Doubt]:
        """Find words of the goal that tell records apart, by a field that the script never uses."""
        names = {node.id for node in self._nodes if isinstance(node, ast.Name)}
        if names & {THINK.name, SUBGOAL}:  # a model may do the filtering
            return
        strings = [text for node in self._nodes if (text := _text(node))]
        keywords = (node.arg for node in self._nodes if isinstance(node, ast.keyword))
        used = {*map(_field_name, self._nodes), *keywords, *strings}
        mentioned = {word for text in strings for word in _words(text)}
        for field, values in self._fields.items():
            if field in used or len(distinct := dict.fromkeys(values)) < 2:
                continue
            terms = [value for value in distinct if isinstance(value, str)]
            terms += [field] * all(isinstance(value, bool) for value in distinct)
            terms += [f"no {field}"] * (None in distinct)
            for term in terms:
                if _is_term_of(goal, term) and mentioned.isdisjoint(_words(term)):
                    shown = format_value(term, _VALUE_BYTES)
                    problem = Diagnostic(prompt("trial_ignored", text=shown, field=field))
                    yield Doubt(problem, f"also check the key {format_value(field, _VALUE_BYTES)}")

    def _defaulted_keys(self) -> Iterator[Doubt]:
        """Find each `.get` of a key that no result has, and that the script does not set itself."""
        own = {
            dotted_name(node.targets[0])
            for node in self._nodes
            if isinstance(node, ast.Assign) and _makes_dict(node.value)
        } - {None}
        dicts = (node for node in self._nodes if isinstance(node, ast.Dict))
        absent = self.absent_keys().keys() - {_text(key) for node in dicts for key in node.keys}
        for node in self._nodes:
            match node:
                case ast.Call(ast.Attribute(record, "get"), [ast.Constant(str(key)), *_]):
                    if key in absent and dotted_name(record) not in own:
                        yield self.wrong_key(key, node.lineno)

    def _alphabetical_extremes(self, goal: str) -> Iterator[Doubt]:
        """Find a `max` or `min` by a field of words, where a count or an amount is meant."""
        for node in () if _ASKS_FOR_TEXT_ORDER.search(goal) else self._nodes:
            match node:
                case ast.Call(ast.Name("max" | "min"), _, [ast.keyword("key", ast.Lambda(_, key))]):
                    values = self._fields.get(field := _field_name(key) or "", [])
                    if values and all(isinstance(v, str) and _is_words(v) for v in values):
                        yield Doubt(Diagnostic(prompt("trial_by_text", field=field), node.lineno))

    def _near_misses(self) -> Iterator[Doubt]:
        """Find strings that match none of the values that they are compared with, but nearly do."""
        for line, field, text, is_part in self._comparisons():
            values = self._fields.get(field, [])
            strings = [value for value in values if isinstance(value, str)]
            if not values or (any(text in one for one in strings) if is_part else text in strings):
                continue
            shown = {"field": field, "text": format_value(text, _VALUE_BYTES)}
            if near := [value for value in values if _nearly_matches(text, value, is_part=is_part)]:
                found = format_value(near[0], _VALUE_BYTES)
                yield Doubt(Diagnostic(prompt("trial_near_miss", found=found, **shown), line))
            elif other := next((name for name, held in self._fields.items() if text in held), None):
                found = format_value(other, _VALUE_BYTES)
                yield Doubt(Diagnostic(prompt("trial_other_field", other=found, **shown), line))

    def _comparisons(self) -> Iterator[tuple[int, str, str, bool]]:
        """Yield the line, field and string of each comparison, and whether a part suffices."""
        names = (node for node in self._nodes if isinstance(node, ast.Name))
        assigned = Counter(name.id for name in names if type(name.ctx) is ast.Store)
        constants = {
            name: node.value
            for node in self._nodes
            if isinstance(node, ast.Assign)
            and assigned[name := dotted_name(node.targets[0]) or ""] == 1
        }
        for node in (node for node in self._nodes if isinstance(node, ast.Compare)):
            for record, string, is_part in _compared(node):
                text = _text(constants.get(string.id) if isinstance(string, ast.Name) else string)
                if text and (field := _field_name(record)):
                    yield node.lineno, field, text, is_part


def _compared(node: ast.Compare) -> list[tuple[ast.expr, ast.expr, bool]]:
    """Return what may be a field, what may be a string, and whether that may be a part of it."""
    match node:
        case ast.Compare(left, [ast.Eq() | ast.NotEq()], [right]):
            return [(left, right, False), (right, left, False)]
        case ast.Compare(left, [ast.In() | ast.NotIn()], [ast.List(items) | ast.Tuple(items)]):
            return [(left, item, False) for item in items]
        case ast.Compare(left, [ast.In() | ast.NotIn()], [right]):
            return [(right, left, True)]
    return []


def _nearly_matches(text: str, value: Any, *, is_part: bool) -> bool:
    """Return whether only letter case, a type or, for a name, its other words are in the way."""
    wanted, found = _words(text), _words(str(value))
    if is_part or not wanted:
        return isinstance(value, str) and text.casefold() in value.casefold()
    # "paid" is no near miss of "not paid", so only capitalized words count as parts of a name.
    is_name = isinstance(value, str) and text.istitle() and value.istitle()
    return wanted == found or (is_name and wanted[0] == found[0] and set(wanted) < set(found))


def _is_term_of(goal: str, term: str) -> bool:
    if len(term) < _SHORTEST_TERM or len(term) > len(goal) or not _is_words(term):
        return False
    return bool(re.search(rf"(?i)(?<!\w){re.escape(term.replace('_', ' '))}s?(?!\w)", goal))


def _is_words(text: str) -> bool:
    return bool(words := _words(text)) and all(map(str.isalpha, words))


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", text.casefold())


def _makes_dict(node: ast.expr) -> bool:
    name = dotted_name(node.func) if isinstance(node, ast.Call) else None
    is_constructor = (name or "").rpartition(".")[2] in ("dict", "defaultdict", "Counter", "loads")
    return is_constructor or isinstance(node, ast.Dict | ast.DictComp)


def _field_name(node: ast.AST) -> str | None:
    match node:
        case ast.Attribute(attr=name):
            return name
        case ast.Subscript(slice=key) | ast.Call(ast.Attribute(attr="get"), [key, *_]):
            return _text(key)
    return None


def _fields(results: Sequence[Any]) -> dict[str, list[Any]]:
    """Return the strings, integers and nulls in the results' records and their lists, by key."""
    fields: defaultdict[str, list[Any]] = defaultdict(list)
    parts = list(islice(walk_value(with_references(list(results))), _MAX_PARTS_SEARCHED + 1))
    # In a part of the data, anything might seem to be missing.
    for part in parts if len(parts) <= _MAX_PARTS_SEARCHED else ():
        for key, value in part.items() if isinstance(part, dict) else ():
            values = value if isinstance(value, list) else [value]
            fields[str(key)] += [one for one in values if isinstance(one, str | int | None)]
    return fields


def _text(node: ast.AST | None) -> str | None:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None
