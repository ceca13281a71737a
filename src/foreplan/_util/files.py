"""Reading and writing files.

Every kind of input file is read through `read_text`, so all accept the same encodings and line
endings, and fail with an `InputError` that names the file. Every output goes through
`require_not_database`, so that no mistyped path can overwrite a run store.
"""

import io
import json
import os
import re
import weakref
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from foreplan._util.json_syntax import JsonError, parse_json, strip_comments
from foreplan._util.text import normalize_nfc
from foreplan.errors import InputError

MAX_BYTES = 200_000_000
MAX_DATA_BYTES = 1_000_000_000
"""The size limit for documents and question sets."""

_CHUNK_BYTES = 1 << 20
_SQLITE_SUFFIXES = ("-wal", "-shm", "-journal")
# How a database begins, and the two ways in which its write-ahead log does.
_SQLITE_HEADERS = (b"SQLite format 3\0", b"\x37\x7f\x06\x82", b"\x37\x7f\x06\x83")
_OPENING_FENCE = re.compile(r"\s*+(`{3,}+|~{3,}+)[\w +-]*+(?=\n)")
_TOML_HINTS = {
    "\xa0": "The line has a no-break space. Type a plain one.",
    "[\u2018\u2019\u201c\u201d]": "The line has a curly quote. Type a straight one.",
    r'"[A-Za-z]:\\(?!\\)': "Write each backslash twice, or use / in a path.",
}

_open_databases: dict[object, Path] = {}


def cache_root() -> Path:
    """Return the cache folder: `FOREPLAN_CACHE`, or the platform's default."""
    from platformdirs import user_cache_path

    return Path(os.environ.get("FOREPLAN_CACHE") or user_cache_path("foreplan"))


def read_bytes(path: Path, limit: int = MAX_BYTES) -> bytes:
    """Read a file or a pipe, and raise `InputError` if that fails or it exceeds `limit` bytes."""
    chunks: list[bytes] = []  # a pipe has no size, so bytes are counted as they are read
    try:
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            while size <= limit and (chunk := file.read(_CHUNK_BYTES)):
                size = max(size, len(chunks) * _CHUNK_BYTES + len(chunk))
                chunks.append(chunk)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}. Check the path.") from error
    if size > limit:
        raise InputError(f"{path} has more than {limit:,} bytes. Split it.")
    return b"".join(chunks)


def read_text(path: Path, limit: int = MAX_BYTES) -> str:
    """Read a UTF-8, UTF-16 or UTF-32 file, with universal newlines and no byte-order marks.

    Raises:
        InputError: It cannot be read, exceeds `limit` bytes, or is not plain Unicode text. A
            legacy encoding is not guessed, as a wrong guess would silently change arguments.
    """
    raw = read_bytes(path, limit)
    if raw.startswith((b"{\\rtf", b"PK\x03\x04", b"%PDF-")):
        raise InputError(f"{path} is rich text, an office file or a PDF. Save it as plain text.")
    try:  # `detect_encoding` is not specific to JSON: it tells the Unicode encodings apart
        text = io.TextIOWrapper(io.BytesIO(raw), json.detect_encoding(raw)).read()
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}, is not UTF-8. Save the file as UTF-8.") from error
    if "\0" in text:
        raise InputError(f"{path} contains NUL bytes, so it is not UTF-8 text. Save it as UTF-8.")
    # A file that was concatenated, or saved twice, has further byte-order marks.
    return text.replace("\n\ufeff", "\n").lstrip("\ufeff")


def read_unfenced(path: Path, limit: int = MAX_BYTES) -> str:
    """Read a file without the code fence that surrounds it when it was copied from a chat.

    Line numbers are preserved.
    """
    text = read_text(path, limit)
    if opening := _OPENING_FENCE.match(text):
        inside, _, last = text[opening.end() :].rstrip().rpartition("\n")
        if last.strip() == opening[1]:
            return "\n" * opening[0].count("\n") + inside + "\n"
    return text


def read_json(path: Path) -> tuple[Any, str]:
    """Read a JSON file that may have comments and trailing commas.

    Returns:
        The value, and the source as strict JSON with the same line numbers.
    """
    text = strip_comments(read_unfenced(path))
    try:
        return parse_json(text), text
    except JsonError as error:
        raise InputError(_with_location(path, error.line, error)) from None


def read_toml(path: Path) -> tuple[dict[str, Any], str]:
    """Read a TOML file, and return its value and its source."""
    import tomllib

    text = read_unfenced(path)
    try:
        return tomllib.loads(text), text
    except tomllib.TOMLDecodeError as error:
        found = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(found[1]) - 1] if found else ""
        hints = [hint for cause, hint in _TOML_HINTS.items() if re.search(cause, line)]
        raise InputError(" ".join([f"{path} is not valid TOML: {error}.", *hints])) from None


def read_records(path: Path) -> Iterator[tuple[int, Any]]:
    """Read a file of JSON Lines, or one with a single JSON list or object.

    Yields:
        Each record's line number (or position in the list), and the record. For an invalid line,
        an `InputError` takes the record's place, so that the caller can skip it or raise it.
    """
    text = read_unfenced(path, MAX_DATA_BYTES)
    if re.match(r"\s*+(?://.*+\s*+)*(?:\[|\{\s*?\n)", text):
        try:
            document = parse_json(strip_comments(text))
        except JsonError as error:
            if "Extra data" not in str(error):  # otherwise it is JSON Lines of lists
                raise InputError(_with_location(path, error.line, error)) from None
        else:
            yield from enumerate(document if isinstance(document, list) else [document], start=1)
            return
    for number, line in enumerate(text.split("\n"), start=1):
        try:
            if plain := strip_comments(line).strip().removesuffix(","):
                yield number, parse_json(plain)
        except JsonError as error:
            yield number, InputError(_with_location(path, number, error))


def _with_location(path: Path, line: int | None, error: JsonError) -> str:
    return f"{path}, line {line}: {error}" if line else f"{path}: {error}"


def find_file(folder: Path, name: str) -> Path | None:
    """Find a file as Windows or macOS would: with either slash, and its name in any case.

    Returns `None` if no file matches, or several do.
    """
    path = folder / name.replace("\\", "/")
    try:
        if path.is_file():
            return path
        wanted = normalize_nfc(path.name).casefold()
        matches = [
            file for file in path.parent.iterdir() if normalize_nfc(file.name).casefold() == wanted
        ]
    except (OSError, ValueError):  # ValueError: the name has a NUL byte
        return None
    return matches[0] if len(matches) == 1 and matches[0].is_file() else None


def register_database(owner: object, path: Path) -> Callable[[], object]:
    """Record that this process has a SQLite database open, and return a function to undo that."""
    _open_databases[key := object()] = Path(os.path.realpath(path))
    return weakref.finalize(owner, _open_databases.pop, key)


def database_files(path: Path) -> list[Path]:
    """Return a SQLite database's path, and those of the files that SQLite keeps beside it."""
    return [path, *(Path(f"{path}{suffix}") for suffix in _SQLITE_SUFFIXES)]


def is_database_sidecar(path: Path) -> bool:
    """Return whether the path is a database's log or index, even one that does not exist now."""
    names = str(path), os.path.realpath(path)
    bases = (name.rpartition("-")[0] for name in names if name.lower().endswith(_SQLITE_SUFFIXES))
    return any(_is_database(Path(base)) for base in bases)


def require_not_database(path: Path) -> None:
    """Raise `InputError` if writing to the path would damage a run store, also through a link."""
    if is_database_sidecar(path) or _is_database(path):
        raise InputError(
            f"{path} belongs to a run store or another SQLite database, and is never overwritten. "
            "Choose another path."
        )


def _is_database(path: Path) -> bool:
    in_use = [
        file
        for database in set(_open_databases.copy().values())
        for file in database_files(database)
    ]
    # These must not be read: closing a file releases all of this process's locks on it.
    for file in in_use:
        with suppress(OSError, ValueError):
            if path.samefile(file):
                return True
    with suppress(OSError, ValueError):
        if path.is_file():  # reading a pipe would block
            with path.open("rb") as opened:
                return opened.read(16).startswith(_SQLITE_HEADERS)
    return False


def write_text(path: Path, text: str) -> None:
    """Replace a file atomically, so that a failure leaves the old content intact.

    Raises:
        InputError: The file cannot be written, or is part of a run store.
    """
    require_not_database(path)
    temporary = path.parent / f".{path.name}.{os.getpid()}.tmp"
    try:
        try:
            temporary.write_text(text, encoding="utf-8", errors="backslashreplace", newline="\n")
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}. Choose another path.") from error
