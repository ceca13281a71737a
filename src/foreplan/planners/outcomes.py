"""Whether two tried plans do the same thing.

Their writes must be equal, in any order. Their outputs are compared by content, since `42`,
`{"total": 42.0}` and "The total is 42." are one answer. A plan that writes usually returns a
confirmation in its own words, so there only the numbers and names that it adds are compared.
Two sentences agree if they state the same such facts in the same order. If they state none, they
agree only where neither plan has called a tool, as in two replies to "Thanks".

A false difference costs a question, and a false agreement hides an error. So the rules are strict
wherever the meaning is not plain.
"""

import math
import re
from collections import Counter
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any

from foreplan._util.text import has_phrase
from foreplan.engine.failures import CallRecord
from foreplan.plan import Plan
from foreplan.plan.schemas.types import fields
from foreplan.plan.schemas.validation import coerce
from foreplan.plan.spec import BUILT_INS, SUBGOAL
from foreplan.plan.values.display import as_text
from foreplan.plan.values.secrets import with_references
from foreplan.plan.values.serialization import canonical
from foreplan.plan.values.types import walk_value
from foreplan.planners.common.tool_selection import write_tools
from foreplan.planners.protocol import Brief
from foreplan.planners.trials import Trial, TrialStop

_NUMBER = re.compile(r"(?<![\w.-])-?\d+(?:,\d{3})*(?:\.\d+)?(?![\w-])")
_NEGATION = re.compile(r"\b(?:no|not|never|none|cannot)\b|n't")
_SENTENCE_WORDS = 3
_NAME_FIELDS = "id", "name", "title"

Leaf = str | float | bool | None


@dataclass(frozen=True)
class Outcome:
    """A plan for a brief's goal, and its trial.

    If the goal `is_look_up`, a record and one of its names are the same answer: either tells a
    later subgoal which thing was found.
    """

    brief: Brief
    plan: Plan
    trial: Trial
    is_look_up: bool = False

    @property
    def can_vote(self) -> bool:
        """Whether the plan may be right. Plans that make the same mistake confirm nothing."""
        return not self.trial.is_plan_error and self.trial.stop is not TrialStop.LIMIT

    @property
    def is_left_to_recovery(self) -> bool:
        """Whether the plan only reads, and a tool that is down has left no outcome to compare."""
        failure = self.trial.failure
        return bool(failure and failure.call) and self.can_vote and not self._write_tools

    @cached_property
    def writes(self) -> Counter[str]:
        """The signatures of the writes that it would make."""
        return Counter(map(self._signature, self.trial.writes))

    def writes_beyond(self, others: Counter[str]) -> list[CallRecord]:
        """Return the writes that it would make besides those with these signatures."""
        left, own = others.copy(), []
        for write in self.trial.writes:
            left[signature := self._signature(write)] -= 1
            own += [write] * (left[signature] < 0)
        return own

    def agrees_with(self, other: "Outcome") -> bool:
        """Return whether both plans do the same, as far as their trials got."""
        if not (self.can_vote and other.can_vote):
            return False
        if self.writes != other.writes or self._untried_part != other._untried_part:
            return False
        if self._untried_part:
            return True
        if self._write_tools and other._write_tools:
            return self._reported == other._reported
        outputs = self.trial.output, other.trial.output
        if self.is_look_up and (_identifies(*outputs) or _identifies(*reversed(outputs))):
            return True
        ours, theirs = _leaves(self.trial.output), _leaves(other.trial.output)
        goal = self.brief.goal
        if _is_same(ours, theirs) or _says(ours, theirs, goal) or _says(theirs, ours, goal):
            return True
        return self._statement is not None and self._statement == other._statement

    @cached_property
    def _statement(self) -> object:
        """What a sentence states, or `None` for another output or if its wording is the answer."""
        match _leaves(self.trial.output):
            case [str(text)] if len(text.split()) >= _SENTENCE_WORDS:
                names = sorted((n for n in self._reported if isinstance(n, str)), key=text.find)
                numbers = [n for n in _numbers(text) if n not in _numbers(self.brief.goal)]
                if not (self.trial.reads or self.trial.writes):
                    return names, numbers
                if names or numbers:
                    return names, numbers, bool(_NEGATION.search(text))
        return None

    @cached_property
    def _write_tools(self) -> set[str]:
        return write_tools(self.plan.steps, self.brief.checker)

    @cached_property
    def _untried_part(self) -> object:
        """What can be compared of a plan whose trial stopped early, or `None` if it did not."""
        trial = self.trial
        if failure := trial.failure:
            return failure.cause, failure.call and failure.call.tool, self._write_tools
        if trial.has_all_writes and not trial.next_calls:
            return None
        # No two prompts are worded alike, so a call of a model is known by the data before it.
        worded = (*BUILT_INS, SUBGOAL)
        stops = {c.tool if c.tool in worded else self._signature(c) for c in trial.next_calls}
        return stops, set(map(self._signature, trial.reads)), self._write_tools

    @cached_property
    def _reported(self) -> set[Leaf]:
        """The numbers and names in the output that the goal and the writes do not account for."""
        trial = self.trial
        results = with_references([read.result for read in trial.reads])
        keys = {key for part in walk_value(results) if isinstance(part, dict) for key in part}
        data = [results, with_references(self.brief.inputs)]
        strings = (part for part in walk_value(data) if isinstance(part, str))
        names = {text.strip().casefold() for text in strings if text not in keys}
        # A confirmation may name the record that a write is about, as well as its id.
        given = {canonical(value) for write in trial.writes for value in write.args.values()}
        records = (part for part in walk_value(results) if isinstance(part, dict))
        written = [record for record in records if canonical(record.get("id")) in given]
        known = [
            self.brief.goal,
            len(trial.writes),
            [write.args for write in trial.writes],
            [[record["id"], record.get("name")] for record in written if "id" in record],
        ]
        return _facts(_leaves(trial.output), names) - _facts(_leaves(known), names)

    def _signature(self, call: CallRecord) -> str:
        spec = self.brief.checker.known.get(call.tool)
        schema = spec.parameters if spec else {}
        defaults = {k: part["default"] for k, part in fields(schema).items() if "default" in part}
        return canonical([call.tool, defaults | coerce(call.args, schema)])


def _leaves(value: Any) -> list[Leaf]:
    """Flatten a value. The keys of a dict are dropped if they may be the labels of an answer."""
    value = with_references(value)
    if isinstance(value, dict):
        keys = [] if len(value) == 1 and str(next(iter(value))).islower() else list(value)
        ordered = sorted(keys, key=as_text)
        return _leaves([[key, value[key]] for key in ordered] if keys else list(value.values()))
    if isinstance(value, list | tuple | set | frozenset):
        items = value if isinstance(value, list | tuple) else sorted(value, key=as_text)
        return [leaf for item in items for leaf in _leaves(item)]
    if value is None or isinstance(value, bool):
        return [value]
    text = " ".join(as_text(value).casefold().split())
    is_number = isinstance(value, int | float | Decimal) or _NUMBER.fullmatch(text)
    # Long ids, and those that begin with a zero, are not quantities.
    is_id = text.isdigit() and (len(text) > 15 or (len(text) > 1 and text[0] == "0"))
    return [float(text.replace(",", "")) if is_number and not is_id else text]


def _identifies(names: Any, records: Any) -> bool:
    """Return whether each name is the id or name of the record in its place, and is unique."""
    names, records = (
        value if isinstance(value, list) else [value] for value in with_references([names, records])
    )
    if not (records and all(isinstance(record, dict) for record in records)):
        return False
    keys = (key for key in _NAME_FIELDS if key in records[0])
    is_field = any(names == [record.get(key) for record in records] for key in keys)
    return is_field and len(set(map(canonical, names))) == len(names)


def _is_same(ours: list[Leaf], theirs: list[Leaf]) -> bool:
    return len(ours) == len(theirs) and all(map(_is_same_leaf, ours, theirs))


def _is_same_leaf(one: Leaf, other: Leaf) -> bool:
    """Two numbers are the same if one is the other, rounded to at least two decimals."""
    if not (isinstance(one, float) and isinstance(other, float)):
        return type(one) is type(other) and one == other
    pairs = ((a, round(b, n)) for a, b in ((one, other), (other, one)) for n in (2, 3, 4, 12))
    return one == other or any(a and math.isclose(a, b, rel_tol=1e-15) for a, b in pairs)


def _says(sentence: list[Leaf], answer: list[Leaf], goal: str) -> bool:
    """Return whether a sentence states an answer of one number or one name, and no other."""
    match sentence, answer:
        case [str(text)], _ if _NEGATION.search(text):
            return False
        case [str(text)], [float(number)]:
            return _is_same([n for n in _numbers(text) if n not in _numbers(goal)], [number])
        case [str(text)], [str(name)] if name:
            return bool(re.search(rf"(?:\b(?:is|was)|:) {re.escape(name)}\.?$", text))
    return False


def _numbers(text: str) -> list[Leaf]:
    return [float(found.replace(",", "")) for found in _NUMBER.findall(text)]


def _facts(leaves: list[Leaf], names: set[str]) -> set[Leaf]:
    facts: set[Leaf] = set()
    for leaf in leaves:
        for number in _numbers(leaf) if isinstance(leaf, str) else [leaf]:
            facts |= {round(number, 2)} if isinstance(number, float) else set()
        if isinstance(leaf, str):
            found = (name for name in names if name and name in leaf)
            facts |= {name for name in found if has_phrase(leaf, name)}
    return facts
