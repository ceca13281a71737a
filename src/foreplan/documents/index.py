"""A folder's search index. It is stored in the cache, and only changed files are read again."""

import hashlib
import logging
import os
import re
import sqlite3
import threading
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from foreplan._util.files import cache_root
from foreplan._util.search import CREATE_FTS_TABLE, rank_rows, segment_words
from foreplan._util.text import normalize_nfc, replace_surrogates, suggest
from foreplan.documents.formats import READERS, read_documents
from foreplan.documents.passages import Passage, split_passages
from foreplan.errors import InputError

_FORMAT_VERSION = 4
"""Part of the index's file name. Increase it when files are read or split differently."""
_TABLES = (
    "CREATE TABLE IF NOT EXISTS files (file TEXT PRIMARY KEY, stamp TEXT)",
    "CREATE TABLE IF NOT EXISTS documents (path TEXT PRIMARY KEY, file TEXT, text TEXT)",
    "CREATE TABLE IF NOT EXISTS passages (id INTEGER PRIMARY KEY, file TEXT, path, heading, text)",
    "CREATE INDEX IF NOT EXISTS documents_by_file ON documents (file)",
    "CREATE INDEX IF NOT EXISTS passages_by_file ON passages (file)",
    CREATE_FTS_TABLE,
)
_CANDIDATES = 50
_BUSY_SECONDS = 600
_STOP_WORD = re.compile("who|what|when|where|which|why|how|the|in|is|are|was|did|do", re.IGNORECASE)
_OFFICE_FILES = (".doc", ".docx", ".odt", ".rtf", ".pptx", ".xlsx", ".epub", ".csv")

Result = TypeVar("Result")

logger = logging.getLogger("foreplan")


class DocumentIndex:
    """A thread-safe full-text index of a folder, or of one file, as it is at construction.

    Attributes:
        source: The absolute path of the folder or file.
        version: A digest that changes whenever a file does.

    Raises:
        InputError: The source does not exist, or has no readable document.
    """

    def __init__(self, source: str | os.PathLike[str]) -> None:

        self.source = Path(source).resolve()
        if not self.source.exists():
            raise InputError(f"there is no folder or file {source}. Name one that has documents.")
        self._lock = threading.Lock()
        self.version = ""
        self._index = _index_file(self.source)
        self._open(rebuild=False)
        if not self._query(lambda database: database.execute("SELECT 1 FROM passages").fetchone()):
            raise InputError(f"{source} holds no readable {', '.join(READERS)} file. Name another.")

    def search(self, query: str, limit: int) -> list[Passage]:
        """Return the best passages by BM25, with those whose heading the query names first."""

        def candidates(database: sqlite3.Connection) -> list[Passage]:
            rows = rank_rows(database, query, max(limit, _CANDIDATES))
            select = "SELECT path, heading, text FROM passages WHERE id = ?"
            return [Passage(*database.execute(select, [row]).fetchone()) for row in rows]

        named = {passage: matched_heading(query, passage) for passage in self._query(candidates)}
        names = set(named.values()) - {""}
        longest = {name for name in names if not any(name in other for other in names - {name})}
        return sorted(named, key=lambda passage: named[passage] not in longest)[:limit]

    def search_linked(self, query: str, passage: Passage) -> list[Passage]:
        """Return the passages on things that a passage names and a query does not, best first."""
        return [
            other
            for other in self.search(f"{query} {passage.text}", _CANDIDATES)
            if other.heading != passage.heading
            and matched_heading(passage.text, other)
            and not matched_heading(query, other)
        ]

    def read(self, path: str) -> str:
        """Return a document's text, or raise `InputError`.

        It comes from the index, so no path can lead out of the folder.
        """
        name = _indexed_name(path.replace("\\", "/").removeprefix("./"))
        select = "SELECT text FROM documents WHERE path = ?"
        if found := self._query(lambda database: database.execute(select, [name]).fetchone()):
            return str(found[0])
        listing = "SELECT path FROM documents LIMIT 2000"
        known = self._query(lambda database: [row[0] for row in database.execute(listing)])
        raise InputError(f"there is no document `{path}`.{suggest(name, known)}")

    def _open(self, *, rebuild: bool) -> None:
        """Open the index. If that fails, rebuild it, and if that fails too, keep it in memory."""
        try:
            self._index.parent.mkdir(mode=0o700, parents=True, exist_ok=True)  # it copies the text
            if rebuild:
                self._index.unlink(missing_ok=True)
            self._connect(self._index)
        except (OSError, sqlite3.Error) as error:
            if not rebuild:
                self._open(rebuild=True)
                return
            logger.warning("The index is not saved, as %s cannot be used: %s", self._index, error)
            self._connect(":memory:")

    def _connect(self, file: Path | str) -> None:
        self._database = sqlite3.connect(
            file, _BUSY_SECONDS, isolation_level=None, check_same_thread=False
        )
        weakref.finalize(self, self._database.close)
        for statement in _TABLES:
            self._database.execute(statement)
        self._refresh()

    def _query(self, read: Callable[[sqlite3.Connection], Result]) -> Result:
        with self._lock:
            try:
                return read(self._database)
            except sqlite3.DatabaseError:
                self._open(rebuild=True)
                return read(self._database)

    def _refresh(self) -> None:
        found = {name: (path, _stamp(path)) for name, path in _files(self.source)}
        stamps = repr(sorted((name, stamp) for name, (_, stamp) in found.items()))
        self.version = hashlib.sha256(stamps.encode()).hexdigest()
        with self._database as database:
            database.execute("BEGIN IMMEDIATE")
            known = dict(database.execute("SELECT file, stamp FROM files"))
            current = {name for name, (_, stamp) in found.items() if known.get(name) == stamp}
            for name in known.keys() - current:
                self._remove(name)
            for name in sorted(found.keys() - current):
                try:
                    self._add(name, *found[name])
                except InputError as error:  # it is not recorded, so each start warns again
                    logger.warning("Skipped a document: %s", error)

    def _add(self, file: str, path: Path, stamp: str) -> None:
        execute = self._database.execute
        for part, text in read_documents(path):
            execute("REPLACE INTO documents VALUES (?, ?, ?)", [file + part, file, text])
            for passage in split_passages(file + part, text):
                fields = file, passage.path, passage.heading, passage.text
                row = execute("INSERT INTO passages VALUES (NULL, ?, ?, ?, ?)", fields).lastrowid
                # The name of a file of many records says nothing about one of them.
                title = passage.heading if part else f"{file} {passage.heading}"
                entry = row, segment_words(title), segment_words(passage.text)
                execute("INSERT INTO texts (rowid, title, body) VALUES (?, ?, ?)", entry)
        execute("INSERT INTO files VALUES (?, ?)", [file, stamp])

    def _remove(self, file: str) -> None:
        execute = self._database.execute
        execute("DELETE FROM texts WHERE rowid IN (SELECT id FROM passages WHERE file = ?)", [file])
        for table in "passages", "documents", "files":
            execute(f"DELETE FROM {table} WHERE file = ?", [file])


def matched_heading(query: str, passage: Passage) -> str:
    """Return the longest of a passage's headings that the query mentions as a proper name.

    It is case-folded and has no trailing `(remark)`. If there is none, it is an empty string.
    """
    names = [""]
    for heading in passage.heading.split(" > "):
        name = re.sub(r"\s*\([^()]*\)$", "", heading)
        found = re.search(rf"(?<![A-Za-z0-9]){re.escape(name)}(?![A-Za-z0-9])", query, re.I)
        if len(name) > 1 and found and not found[0].islower() and not _STOP_WORD.fullmatch(name):
            names.append(name.casefold())
    return max(names, key=len)


def _index_file(source: Path) -> Path:
    digest = hashlib.sha256(os.fsencode(source)).hexdigest()[:32]
    return cache_root() / "indexes" / f"{digest}-{_FORMAT_VERSION}.db"


def _stamp(path: Path) -> str:
    stat = path.stat()
    return f"{stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"


def _indexed_name(path: str) -> str:
    return replace_surrogates(normalize_nfc(path))


def _files(source: Path) -> Iterator[tuple[str, Path]]:
    if source.is_file() and source.suffix.lower() in READERS:
        yield _indexed_name(source.name), source
    for parent, folders, names in os.walk(source):
        folders[:] = [name for name in folders if not name.startswith(".")]
        for path in (Path(parent, name) for name in names if not name.startswith(".")):
            if path.suffix.lower() in _OFFICE_FILES:
                logger.warning("Skipped %s: save it as text, HTML or PDF.", path)
            if path.suffix.lower() not in READERS or not path.is_file():
                continue
            if path.resolve().is_relative_to(source):
                yield _indexed_name(path.relative_to(source).as_posix()), path
            else:
                logger.warning("Skipped %s: it links to a file outside the folder.", path)
