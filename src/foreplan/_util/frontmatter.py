"""Markdown files with YAML front matter, such as agent files, skills and cases.

The YAML is composed into PyYAML's node tree, and not loaded into Python values. A node knows its
line, so an error can name it, and keeps its source text, so `no` or `007` is converted only when
the caller asks for a boolean or a number. `Entry` wraps a node with those typed accessors.
"""

import json
import math
import re
import textwrap
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from foreplan._util.files import read_json, read_unfenced
from foreplan._util.text import looks_restrictive, normalize_nfc, suggest
from foreplan.errors import InputError

if TYPE_CHECKING:
    from yaml import Node

MAX_CHARACTERS = 500_000
MAX_VALUES = 100_000
MAX_EXPANDED_CHARACTERS = 10_000_000
"""Like `MAX_VALUES`, it applies after aliases are expanded."""
MAX_DEPTH = 50

_BOOLEANS = dict.fromkeys(("true", "yes", "on", "1"), True)
_BOOLEANS |= dict.fromkeys(("false", "no", "off", "0"), False)
_DELIMITER = re.compile(r"---[ \t\xa0]*")
_FENCE = re.compile(r"[ \t]*(`{3,}|~{3,})(.*)")
_KEY_LINE = re.compile(r"(?:#.*+\n|\n)*[\w-]+:(?:\s|$)")
_LEADING_COMMENT = re.compile(r"\s*+<!--(?s:.*?)-->(?=\s*+---)")
# TOML, a `---` that a word processor made into a dash, or a title above the front matter.
_MALFORMED_START = re.compile(
    r"\s*+(?:\+\+\+\s*+[\w-]+ *="
    r"|(?:[-\u2013\u2014]++|#.*+\s*+---) *+\n[\w-]+:\s(?s:.*?)\n[-\u2013\u2014]+ *$)",
    re.MULTILINE,
)
_LINE_PREFIX = re.compile(r"^[ \xa0-]*+(?:[\w-]+:[ \xa0]+)?", re.MULTILINE)
# A key that holds prose, and its text up to the next key. A dialogue in an example has no keys.
_PROSE = re.compile(
    r"^(description|argument-hint|when[_-]to[_-]use|name|color|examples?): *+"
    r"((?:.*+)(?:\n(?!#|(?!(?i:user|assistant|context|commentary|examples?):)[\w-]+:).*+)*+)",
    re.MULTILINE,
)
_LABEL = re.compile(r"""\n[ \t"']*+([\w-]++(?: [\w-]++)?)[ "']*+[:=]""")
_LIMITS = "tools", "hooks", "maxturns", "isolation", "enabled", "disablemodelinvocation"


@dataclass(frozen=True)
class Entry:
    """A YAML value and its location. It is false if the value is absent or null.

    Each accessor returns its default for such a value, and raises `InputError`, with the file and
    the line, for a value of the wrong type.

    Attributes:
        path: The file.
        line: The line of the value's key, or else of the value.
        name: What error messages call the value.
        node: PyYAML's node, if there is a value.
    """

    path: Path
    line: int
    name: str
    node: "Node | None" = None

    def __bool__(self) -> bool:
        return self.node is not None

    def refuse(self, problem: str) -> NoReturn:
        """Raise an `InputError` that starts with this entry's file and line."""
        raise InputError(f"{self.path}, line {self.line}: {problem}")

    @property
    def is_mapping(self) -> bool:
        """Whether the value is a YAML mapping."""
        return getattr(self.node, "id", None) == "mapping"

    @property
    def is_list(self) -> bool:
        """Whether the value is a YAML sequence."""
        return getattr(self.node, "id", None) == "sequence"

    def keys(self, known: Collection[str] | None = None, *, and_others: bool = False) -> "Keys":
        """Return a mapping's entries by key.

        Args:
            known: The expected keys, which match in any case, and with or without `-` or `_`. If
                it is given, any other key is an error.
            and_others: Accept keys that are not in `known`.
        """
        if self and not self.is_mapping:
            self.refuse(f"{self.name} must be made of `key: value` lines.")
        found, spellings = Keys(self), {_normalize_key(name): name for name in known or ()}
        for key, value in self.node.value if self.node else ():
            entry = self._child(f"`{key.value}`" if key.id == "scalar" else "", value, key)
            if key.id != "scalar":
                entry.refuse("a key must be a name. Put quotes around text that starts with {{.")
            if key.tag.endswith(":merge"):
                entry.refuse("`<<` merges nothing here. Write the keys out.")
            name = spellings.get(_normalize_key(key.value), key.value)
            if name in found:
                entry.refuse(f"{entry.name} is given twice. Keep one.")
            if known is not None and name not in known and not and_others:
                entry.refuse(f"there is no key {entry.name}.{suggest(name, known)}")
            found[name] = entry
        return found

    def items(self) -> list["Entry"]:
        """Return a list's entries. A single value counts as a list of one."""
        if not self.node or not self.is_list:
            return [self] if self else []
        return [self._child(f"each of {self.name}", item, item) for item in self.node.value]

    def text(self, default: str = "") -> str:
        """Return a scalar exactly as it is written, also `007` or `no`."""
        if self.is_list or self.is_mapping:
            self.refuse(f"{self.name} must be text. Put quotes around it.")
        return str(self.node.value) if self.node else default

    def section(self) -> "Section":
        """Return a string with the line on which its text starts."""
        is_block = getattr(self.node, "style", None) in ("|", ">")
        return Section(self.text(), self.line + is_block)

    def flag(self, default: bool) -> bool:
        """Return a boolean, written as true, yes, on or 1, or as their opposites."""
        if (value := _BOOLEANS.get(self.text(str(default)).lower())) is None:
            self.refuse(f"{self.name} must be true or false, not `{self.text()}`.")
        return value

    def number(self, default: float, *, least: int = 0) -> float:
        """Return a finite number of at least `least`."""
        try:
            value = float(self.text(str(default)))
        except ValueError:
            value = math.nan
        if not least <= value < math.inf:
            self.refuse(f"{self.name} must be a number from {least}, not `{self.text()}`.")
        return value

    def count(self, default: int, *, least: int = 1) -> int:
        """Return an integer of at least `least`."""
        if not (number := self.number(default, least=least)).is_integer():
            self.refuse(f"{self.name} must be a whole number, not {number}.")
        return int(number)

    def choice(self, options: Collection[str], default: str) -> str:
        """Return one of the lowercase `options`, written in any case."""
        if (value := self.text(default).lower()) not in options:
            self.refuse(f"{self.name} cannot be `{self.text()}`.{suggest(value, options)}")
        return value

    def value(self) -> Any:
        """Return the value as JSON data.

        What only YAML 1.1 would convert stays a string: `NO`, `010`, `12:30`, a date.
        """
        if self.is_mapping:
            return {key: entry.value() for key, entry in self.keys().items()}
        if self.is_list:
            return [entry.value() for entry in self.items()]
        if self.node and self.node.tag.endswith((":bool", ":int", ":float")):
            with suppress(ValueError):
                return json.loads(self.text().lower())
        return self.node and self.text()

    def _child(self, name: str, node: "Node", at: "Node") -> "Entry":
        present = None if node.tag.endswith(":null") else node
        return Entry(self.path, at.start_mark.line + 1, name, present)


class Keys(dict[str, Entry]):
    """A mapping's entries by key. A missing key returns an absent `Entry`."""

    def __init__(self, parent: Entry) -> None:
        self._parent = parent

    def __missing__(self, key: str) -> Entry:
        return Entry(self._parent.path, self._parent.line, f"`{key}`")


@dataclass(frozen=True)
class Section:
    """A part of a file's text, and the number of its first line."""

    text: str
    line: int

    def split(self) -> tuple["Section", "Section | None"]:
        """Split at the first `---` line outside a code fence. Without one, the rest is `None`."""
        lines = self.text.split("\n")
        if (at := next(_delimiter_lines(lines), None)) is None:
            return self, None
        before, after = "\n".join(lines[:at]), "\n".join(lines[at + 1 :])
        return Section(before, self.line), Section(after, self.line + at + 1)


def read_markdown(path: Path, *, has_prose: bool = False) -> tuple[Entry, Section]:
    """Return a file's front matter and its body. The opening `---` is optional.

    Args:
        path: The file.
        has_prose: Whether a description or the like may be text that is not valid YAML, such as
            `Use when: ...`, which Claude Code writes and reads.

    Raises:
        InputError: The file cannot be read, or its front matter is malformed or too large.
    """
    text = _strip_preamble(normalize_nfc(read_unfenced(path)))
    lines = text.split("\n")
    delimiters = [number for number, line in enumerate(lines) if _DELIMITER.fullmatch(line)]
    start = 0
    if delimiters and not "".join(lines[: delimiters[0]]).strip():
        start = delimiters.pop(0) + 1
        if not delimiters:
            Entry(path, start, "").refuse("the front matter has no end. Add a line of `---`.")
    elif _MALFORMED_START.match(text):
        Entry(path, 1, "").refuse("front matter is YAML, and comes first, between lines of `---`.")
    elif not delimiters or not _KEY_LINE.match(text):
        return Entry(path, 1, "the front matter"), Section(text, 1)
    head = "\n" * start + "\n".join(lines[start : delimiters[0]]) + "\n"
    head = _LINE_PREFIX.sub(lambda found: found[0].replace("\xa0", " "), head)
    body = Section("\n".join(lines[delimiters[0] + 1 :]), delimiters[0] + 2)
    try:
        return _parse(path, head, "the front matter"), body
    except InputError:
        if not has_prose:
            raise
    quoted = _PROSE.sub(lambda found: _quoted_if_invalid(path, found), head)
    return _parse(path, quoted, "the front matter"), body


def _quoted_if_invalid(path: Path, prose: re.Match[str]) -> str:
    """Return a key with its text as a YAML string, on as many lines as before.

    It is left as it is if that could hide a mistyped key, such as one that is indented.
    """
    labels = _LABEL.findall(prose[2])
    hides_key = any(looks_restrictive(key) or _normalize_key(key) in _LIMITS for key in labels)
    if hides_key or "\x1b" in prose[2] or (labels and prose[1] in ("name", "color")):
        return prose[0]
    with suppress(InputError):
        if len(_parse(path, prose[0], "").keys()) == 1:
            return prose[0]
    text = re.sub(r"\A[|>][+-]?\n", "", prose[2]).strip()
    return f"{prose[1]}: {json.dumps(text, ensure_ascii=False)}" + "\n" * prose[0].count("\n")


def read_json_entry(path: Path) -> Entry:
    """Read a JSON file as an `Entry`, so that it can be validated as front matter is."""
    _, text = read_json(path)
    return _parse(path, text.replace("\t", " "), "the file")  # JSON without tabs is YAML


def _normalize_key(key: str) -> str:
    return key.lower().replace("-", "").replace("_", "")


def _strip_preamble(text: str) -> str:
    """Remove a leading HTML comment and a common indent, and preserve line numbers."""
    if comments := _LEADING_COMMENT.match(text):
        text = "\n" * comments[0].count("\n") + text[comments.end() :]
    return textwrap.dedent(text) if re.match(r"\n*+[ \t]+---", text) else text


def _delimiter_lines(lines: list[str]) -> Iterator[int]:
    """Yield the index of each `---` line that is outside a code fence."""
    fence = ""
    for number, line in enumerate(lines):
        found = _FENCE.fullmatch(line)
        if found and not fence and "`" not in found[2]:
            fence = found[1]
        elif found and fence and found[1].startswith(fence) and not found[2].strip():
            fence = ""
        elif not fence and _DELIMITER.fullmatch(line):
            yield number


def _parse(path: Path, text: str, name: str) -> Entry:
    import yaml

    root = Entry(path, 1, name)
    if len(text) > MAX_CHARACTERS:
        root.refuse(f"{name} has more than {MAX_CHARACTERS:,} characters. Move long texts out.")
    try:
        node = yaml.compose(text, yaml.SafeLoader)
    except yaml.reader.ReaderError as error:
        Entry(path, text.count("\n", 0, error.position) + 1, name).refuse(
            f"YAML cannot contain the control character U+{error.character:04X}. Take it out."
        )
    except RecursionError:
        root.refuse(f"{name} is too deep. It may nest {MAX_DEPTH} levels.")
    except (yaml.YAMLError, ValueError, OverflowError) as error:  # the last two for a bad \U
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", None)
        Entry(path, mark.line + 1 if mark else 1, name).refuse(
            f"not valid YAML: {problem or 'it cannot be read'}. "
            "Indent with spaces, and quote text that contains `: ` or starts with `{` or `*`."
        )
    entry = Entry(path, node.start_mark.line + 1 if node else 1, name, node)
    if node and not _is_within_bounds(node):
        entry.refuse(
            f"{name} is too large or too deep, with its aliases expanded. It may have "
            f"{MAX_VALUES:,} values, {MAX_EXPANDED_CHARACTERS:,} characters and {MAX_DEPTH} levels."
        )
    return entry


def _is_within_bounds(root: "Node") -> bool:
    """Check the size with aliases expanded, as a small file can expand exponentially."""
    parts, characters = [(root, 0)], 0
    for part, depth in parts:
        if isinstance(part.value, str):
            characters += len(part.value)
        else:
            pairs = (item if isinstance(item, tuple) else [item] for item in part.value)
            parts += [(child, depth + 1) for pair in pairs for child in pair]
        if len(parts) > MAX_VALUES or characters > MAX_EXPANDED_CHARACTERS or depth > MAX_DEPTH:
            return False
    return True
