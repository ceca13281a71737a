"""Stores each large value once, wherever it appears in a run's events.

A string or a container of about 2,048 characters or more becomes a blob: its JSON is stored under
its digest, and a tag takes its place: `{"$python": ["Blob", digest, has tags]}`. This is done from
the inside out, so a blob may refer to others. A record that wraps a large list then costs only
its own fields.

A run's values never change, and a step that only refers to one gets the same object (see
`plan.interpreter.transfer`). So a `BlobWriter` knows a value that it has written by its identity,
and neither reads nor hashes it again.
"""

import hashlib
import json
import re
import sqlite3
from collections.abc import Callable
from operator import is_
from typing import Any

from foreplan.plan.values.serialization import TAG, dump_value, load_value

LARGE_VALUE_CHARACTERS = 2048
REFERENCE_PREFIX = '["Blob",'
"""What the JSON of a tag that refers to a blob starts with."""

compact_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode

_BLOB = "Blob"
_DIGEST = re.compile(r'"([0-9a-f]{64})"')
_PART_CHARACTERS = 6  # a guess for a number, or for the punctuation around a string
_REFERENCE_CHARACTERS = 96
_SCALARS = frozenset({type(None), bool, int, float})
_SMALL_NUMBER = 2**64
_FEW_FIELDS = 64


class BlobWriter:
    """Converts the values of one run to JSON data. Its blobs must be stored in the order made."""

    def __init__(self) -> None:
        self._blobs: dict[str, str] = {}
        self._written: dict[int, tuple[Any, Any]] = {}
        """By `id`, each large value and its tag. Holding the value keeps the `id` from reuse."""
        self._characters = 0

    def take_blobs(self) -> dict[str, str]:
        """Return the JSON of the blobs that were made since the last call, by digest."""
        blobs, self._blobs = self._blobs, {}
        return blobs

    def add(self, data: Any) -> str:
        """Make a blob of JSON data, and return its digest."""
        text = compact_json(data)
        digest = hashlib.sha256(text.encode()).hexdigest()
        self._blobs[digest] = text
        return digest

    def dump(self, value: Any) -> Any:
        """Return a value as `dump_value` does, but the value itself if it needs no tag."""
        kind, before = type(value), self._characters
        if kind is str and len(value) < LARGE_VALUE_CHARACTERS:
            self._characters += len(value)
            return value
        if kind is dict and (characters := _characters_if_flat(value)):  # as most rows are
            self._characters += characters
            return value
        if kind in _SCALARS and _is_plain_scalar(value):
            return value
        if written := self._written.get(id(value)):
            self._characters += _REFERENCE_CHARACTERS
            return written[1]
        data = self._dump_new(value)
        if self._characters - before < LARGE_VALUE_CHARACTERS:
            return data
        reference = {TAG: [_BLOB, self.add(data), data is not value]}
        self._written[id(value)] = value, reference
        self._characters = before + _REFERENCE_CHARACTERS
        return reference

    def _dump_new(self, value: Any) -> Any:
        if not isinstance(value, dict | list | tuple | set | frozenset):
            data = dump_value(value)
            self._characters += len(str(data))
            return data
        self._characters += _PART_CHARACTERS * len(value)
        data = dump_value(value, self.dump)
        if type(value) is list:
            return value if all(map(is_, data, value)) else data
        if type(value) is dict and data.keys() == value.keys():
            self._characters += sum(map(len, value))
            return value if all(map(is_, data.values(), value.values())) else data
        return data


def _is_plain_scalar(value: float | None) -> bool:
    return value is None or -_SMALL_NUMBER < value < _SMALL_NUMBER


def _characters_if_flat(record: dict[Any, Any]) -> int:
    """Return the size of a small record of strings and numbers, or 0 for any other."""
    if len(record) > _FEW_FIELDS or TAG in record:
        return 0
    characters = 0
    for key, part in record.items():
        kind = type(part)
        if type(key) is not str:
            return 0
        if kind is str:
            characters += len(part)
        elif kind not in _SCALARS or not _is_plain_scalar(part):
            return 0
        characters += len(key) + _PART_CHARACTERS
    return characters if characters < LARGE_VALUE_CHARACTERS else 0


class BlobReader:
    """Restores what a `BlobWriter` dumped. Values that refer to one blob share its object.

    Args:
        read: Returns the JSON text of the blob with a digest.
    """

    def __init__(self, read: Callable[[str], str]) -> None:
        self._read = read
        self._values: dict[tuple[str, bool], Any] = {}
        self._loaders = {_BLOB: self.blob}

    def blob(self, digest: str, has_tags: bool = False) -> Any:
        """Return the value of a blob."""
        if (key := (digest, has_tags)) not in self._values:
            data = json.loads(self._read(digest))
            self._values[key] = self.load(data) if has_tags else data
        return self._values[key]

    def load(self, data: Any) -> Any:
        """Return the value of JSON data with tags."""
        return load_value(data, self._loaders)


def delete_unused(database: sqlite3.Connection) -> None:
    """Delete the blobs that no event or decision refers to, directly or through another blob."""
    unused = {digest for (digest,) in database.execute("SELECT digest FROM blobs")}
    nested = "SELECT json FROM blobs WHERE digest = ? AND instr(json, ?)"
    for row in database.execute("SELECT data FROM events UNION ALL SELECT data FROM decisions"):
        texts = [row]
        while texts:
            for digest in unused.intersection(_DIGEST.findall(texts.pop()[0])):
                unused.remove(digest)
                texts += database.execute(nested, [digest, REFERENCE_PREFIX])
    database.executemany("DELETE FROM blobs WHERE digest = ?", [[digest] for digest in unused])
