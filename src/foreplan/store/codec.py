"""Converts events to the JSON that the journal stores, and back.

Some fields hold a plan's values, such as arguments and results. Two things are done to them:

- Tagging. A field that holds more than plain JSON, such as a Decimal or a large value, is written
  as tagged JSON (see `plan.values` and `blobs`), and its name is listed under the key `tagged`.
  Every other field is read literally, so stored JSON is never mistaken for a tag.
- Boxing. Each value is wrapped in a list. Stores before version 4 have the digest of a large
  value's blob in the place of that list.

A `prompt` is cut into pieces of a fixed length, and each piece is a blob. So the prefix that
prompts share, within a run or across runs, is stored once.

Fields are converted by name, whichever event has them. A new field that is not plain JSON needs an
entry in `_WRITERS` and `_READERS`, or in `_VALUE_FIELDS` or `_VALUE_MAPS` if it holds values.
"""

import json
import weakref
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from operator import is_
from typing import Any, NamedTuple

from foreplan.engine import (
    Approval,
    Cause,
    Limits,
    QuestionKind,
    Recovery,
    RunStatus,
    Settlement,
    Turns,
)
from foreplan.engine.events import Event, ThreadLoaded
from foreplan.engine.questions import Audience, Question
from foreplan.engine.undo import Doubt, Write
from foreplan.plan import Effect, Plan, ToolSpec
from foreplan.plan.renaming import is_unchecked_form_of
from foreplan.plan.script import read_script
from foreplan.plan.spec import Callee
from foreplan.plan.values.display import to_jsonable
from foreplan.plan.values.serialization import dump_value, is_plain_json, load_value
from foreplan.store.blobs import BlobReader, BlobWriter, compact_json

# Fields that hold one value, and fields that hold a dict of values, each converted by itself.
_VALUE_FIELDS = frozenset({"result", "items", "reply"})
_VALUE_MAPS = frozenset({"args", "inputs", "notes", "approved", "context"})
_HOLDS_VALUES = _VALUE_FIELDS | _VALUE_MAPS
_TAGGED = "tagged"
_PROMPT = "prompt"
_PIECE_CHARACTERS = 1024

_plan_documents: dict[int, dict[str, Any]] = {}


class Record(NamedTuple):
    """An event and its time, in seconds since the epoch."""

    at: float
    event: Event


class Encoded(NamedTuple):
    """An event in its stored form.

    Attributes:
        kind: The event's stored name.
        data: The JSON of its fields.
        blobs: The JSON of each large value, by digest.
    """

    kind: str
    data: str
    blobs: dict[str, str]


def encode(event: Event, writer: BlobWriter | None = None) -> Encoded:
    """Convert an event to its stored form, without the blobs that `writer` has made before."""
    data: dict[str, Any] = {}
    writer, tagged = writer or BlobWriter(), []
    for name in event.__match_args__:
        value = getattr(event, name)
        if name not in _CONVERTED:
            pass
        elif name in _WRITERS:
            value = _WRITERS[name](value)
        elif name in _VALUE_FIELDS:
            if (dumped := writer.dump(value)) is not value:
                tagged.append(name)
            value = [dumped]
        elif name in _VALUE_MAPS:
            parts = list(map(writer.dump, value.values()))
            if not all(map(is_, parts, value.values())):
                tagged.append(name)
            value = {key: [part] for key, part in zip(value, parts, strict=True)}
        elif name == _PROMPT:
            value = _cut_into_blobs(writer, value)
        data[name] = value
    if tagged:
        data[_TAGGED] = tagged
    try:
        return Encoded(event.kind, compact_json(data), writer.take_blobs())
    except TypeError as error:
        error.add_note(f"{event.kind} has a field that is not plain JSON. See {__name__}.")
        raise


def decode(kind: str, text: str, reader: BlobReader) -> Event:
    """Restore the event that `encode` converted."""
    data = json.loads(text)
    tagged = data.pop(_TAGGED, ())
    for name in data:
        if name in _HOLDS_VALUES:
            data[name] = _convert(name, data[name], partial(_unbox, reader, name in tagged))
        elif name == _PROMPT:
            data[name] = json.loads("".join(map(reader.blob, data[name])))
    return event_from_fields(kind, data)


def stored_fields(event: Event) -> dict[str, Any]:
    """Return an event's fields as JSON data with tags, but without boxing."""
    return tag_values(_fields(event))


def event_from_fields(kind: str, data: dict[str, Any]) -> Event:
    """Restore an event from what `stored_fields` returned."""
    fields = dict(untag_values(data))
    for name in fields:
        if name in _READERS:
            fields[name] = _READERS[name](fields[name])
    return Event.by_kind[kind](**fields)


def readable_fields(event: Event) -> dict[str, Any]:
    """Return an event's fields as plain, lossy JSON data, for programs that follow a run."""
    data = _fields(event)
    data.pop(_PROMPT, None)  # it is large, and applications pass events on to their users
    data.pop("context", None)  # it is for the tools alone
    data.pop("instructions", None)  # likewise
    if isinstance(event, ThreadLoaded):  # the rest is a part of the prompt
        return {"number": event.number}
    if "asked" in data:
        data["asked"] = untag_values(data["asked"])
    if "expected" in data:
        data["expected"] = [[kind, untag_values(fields)] for kind, fields in data["expected"]]
    if "questions" in data:
        data["questions"] = list(map(untag_values, data["questions"]))
    readable: dict[str, Any] = json.loads(json.dumps(to_jsonable(data, nan=True)))
    return readable


def tag_values(data: dict[str, Any]) -> dict[str, Any]:
    """Return the fields of an event or a message, with values that are not plain JSON tagged."""
    names = [name for name in data if name in _HOLDS_VALUES and not is_plain_json(data[name])]
    if not names:
        return data
    dumped = {name: _convert(name, data[name], dump_value) for name in names}
    return data | dumped | {_TAGGED: names}


def untag_values(data: dict[str, Any]) -> dict[str, Any]:
    """Reverse `tag_values`."""
    if _TAGGED not in data:
        return data
    loaded = {name: _convert(name, data[name], load_value) for name in data[_TAGGED]}
    return {name: part for name, part in (data | loaded).items() if name != _TAGGED}


def _fields(event: Event) -> dict[str, Any]:
    data = {name: getattr(event, name) for name in event.__match_args__}
    return data | {name: _WRITERS[name](data[name]) for name in data if name in _WRITERS}


def _convert(name: str, field: Any, convert: Callable[[Any], Any]) -> Any:
    """Apply a function to a field's value, or to each value if the field is a map of values."""
    if name in _VALUE_MAPS:
        return {key: convert(value) for key, value in field.items()}
    return convert(field)


def _cut_into_blobs(writer: BlobWriter, value: Any) -> list[str]:
    text = compact_json(value)
    pieces = (text[at : at + _PIECE_CHARACTERS] for at in range(0, len(text), _PIECE_CHARACTERS))
    return list(map(writer.add, pieces))


def _unbox(reader: BlobReader, has_tags: bool, box: Any) -> Any:
    if type(box) is not list:
        return reader.blob(box, has_tags)
    return reader.load(box[0]) if has_tags else box[0]


def read_plan(stored: dict[str, Any]) -> Plan:
    """Restore a stored plan.

    A plan of version 1 keeps its script only if the script still compiles to the same steps.
    """
    plan, script = Plan.from_dict(stored["json"]), stored["script"]
    if script and stored["json"]["version"] == 1 and not _script_matches(script, plan):
        script = None
    return Plan(plan.steps, plan.output, plan.ordered, script)


def _script_matches(script: str, plan: Plan) -> bool:
    reading = read_script(script)
    is_same = is_unchecked_form_of(reading.steps, plan.steps) and reading.output == plan.output
    return is_same and not reading.diagnostics


def read_spec(stored: dict[str, Any]) -> ToolSpec:
    """Restore a tool's spec from its JSON data."""
    spec = ToolSpec(**stored)
    tuples: dict[str, Any] = {k: tuple(v) for k, v in stored.items() if isinstance(v, list)}
    return replace(spec, effect=Effect(spec.effect), kind=Callee(spec.kind), **tuples)


def write_plan(plan: Plan) -> dict[str, Any]:
    """Return a plan and its script as JSON data, for `read_plan`."""
    if id(plan) not in _plan_documents:  # the runs of one script share their plan
        _plan_documents[id(plan)] = plan.to_dict()
        weakref.finalize(plan, _plan_documents.pop, id(plan), None)
    return {"json": _plan_documents[id(plan)], "script": plan.script}


def _flat_fields(record: Any) -> dict[str, Any]:
    """Do as `asdict` for a dataclass that holds no other, without copying its schemas."""
    return {name: getattr(record, name) for name in record.__dataclass_fields__}


def _write_question(question: Question) -> dict[str, Any]:
    alternatives = list(map(write_plan, question.alternatives))
    plans = {"plan": question.plan and write_plan(question.plan), "alternatives": alternatives}
    return tag_values(vars(question) | plans)


def _read_question(stored: dict[str, Any]) -> Question:
    stored = untag_values(stored)
    stored["kind"], stored["audience"] = QuestionKind(stored["kind"]), Audience(stored["audience"])
    stored["plan"] = stored["plan"] and read_plan(stored["plan"])
    stored["alternatives"] = list(map(read_plan, stored.get("alternatives", ())))
    return Question(**stored)


def _read_write(stored: dict[str, Any]) -> Write:
    return replace(Write(**stored), doubt=stored["doubt"] and Doubt(**stored["doubt"]))


_WRITERS: dict[str, Callable[[Any], Any]] = {
    "plan": write_plan,
    "alternatives": lambda plans: list(map(write_plan, plans)),
    "asked": _write_question,
    "questions": lambda questions: list(map(_write_question, questions)),
    "expected": lambda expected: [[event.kind, stored_fields(event)] for event in expected],
    "turns": lambda turns: turns and asdict(turns),
    "tools": lambda specs: list(map(_flat_fields, specs)),
    "undo": lambda writes: None if writes is None else list(map(asdict, writes)),
    "limits": _flat_fields,
    "recovery": _flat_fields,
}
_CONVERTED = frozenset({*_WRITERS, *_HOLDS_VALUES, _PROMPT})
_READERS: dict[str, Callable[[Any], Any]] = {
    "plan": read_plan,
    "alternatives": lambda stored: tuple(map(read_plan, stored)),
    "asked": _read_question,
    "questions": lambda stored: tuple(map(_read_question, stored)),
    "expected": lambda stored: tuple(event_from_fields(*event) for event in stored),
    "turns": lambda stored: stored and Turns(**stored),
    "tools": lambda stored: tuple(map(read_spec, stored)),
    "undo": lambda stored: None if stored is None else tuple(map(_read_write, stored)),
    "limits": lambda stored: Limits(**stored),
    "recovery": lambda stored: Recovery(**stored),
    "approval": Approval,
    "settlement": Settlement,
    "cause": Cause,
    "status": RunStatus,
}
