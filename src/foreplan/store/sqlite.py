"""The SQLite file that holds the runs: its schema, migrations, backups and errors.

The file uses a write-ahead log, so readers do not block the writer, and every commit is flushed to
the disk. Only its owner can read it. Every SQLite error becomes a `StoreError` with a hint.
"""

import asyncio
import errno
import os
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from foreplan._util.files import database_files, is_database_sidecar, require_not_database
from foreplan.errors import InputError, StoreError
from foreplan.store.connection import BUSY_TIMEOUT_SECONDS, SharedConnection, Write, make_durable

DEFAULT_STORE = Path(".foreplan", "runs.db")
IN_MEMORY = ":memory:"

_APPLICATION_ID = int.from_bytes(b"FPLN")
_FIRST_VERSION_WITH_LEASES = 2
_FILES_PER_STORE = 3  # the database, its log and the log's index
_FORMAT = (
    "SELECT user_version, application_id, (SELECT count(*) FROM sqlite_master) "
    "FROM pragma_user_version, pragma_application_id"
)

# A store's format version is the number of migrations applied to it. Append; never edit one.
MIGRATIONS = [
    [
        """CREATE TABLE runs (
            number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, goal TEXT,
            status TEXT NOT NULL, started_at REAL NOT NULL)""",
        """CREATE TABLE events (
            number INTEGER PRIMARY KEY, run INTEGER NOT NULL REFERENCES runs,
            at REAL NOT NULL, kind TEXT NOT NULL, data TEXT NOT NULL)""",
        "CREATE INDEX events_by_run ON events (run)",
        "CREATE TABLE blobs (digest TEXT PRIMARY KEY, json TEXT NOT NULL)",
    ],
    [
        "CREATE TABLE migrations (version INTEGER PRIMARY KEY, applied_at REAL NOT NULL)",
        """CREATE TABLE leases (
            run TEXT PRIMARY KEY, token TEXT NOT NULL,
            host TEXT NOT NULL, pid INTEGER NOT NULL, expires_at REAL NOT NULL)""",
        """CREATE TABLE decisions (
            number INTEGER PRIMARY KEY, run TEXT NOT NULL, question INTEGER NOT NULL,
            kind TEXT NOT NULL, data TEXT NOT NULL, UNIQUE (run, question))""",
    ],
    # Version 3 changes no rows. Its events may hold tagged values and block steps, which earlier
    # releases would misread. Each event lists its tagged fields, so old events need no rewriting.
    ["CREATE INDEX decisions_by_run ON decisions (run)"],
    # See `store.schedule` for `agent`, `due_at` and `new_decision`.
    [
        "ALTER TABLE runs ADD COLUMN thread TEXT",
        "ALTER TABLE runs ADD COLUMN key TEXT",
        "ALTER TABLE runs ADD COLUMN agent TEXT",
        "ALTER TABLE runs ADD COLUMN due_at REAL",
        "ALTER TABLE runs ADD COLUMN new_decision INTEGER",
        "CREATE INDEX runs_by_status ON runs (status)",
        "CREATE INDEX runs_by_thread ON runs (thread) WHERE thread IS NOT NULL",
        "CREATE UNIQUE INDEX runs_by_key ON runs (key) WHERE key IS NOT NULL",
        "CREATE INDEX runs_by_due_time ON runs (due_at) WHERE due_at IS NOT NULL",
        "CREATE INDEX runs_by_decision ON runs (new_decision) WHERE new_decision > 0",
    ],
]

_DAMAGED_HINT = "It is damaged, or not a run store. Restore it from a copy, or use another --store."
_UNWRITABLE_HINT = (
    "The file and its folder must be writable. Copy it, or name another with --store."
)
_DISK_FULL_HINT = "Check that the disk has room. `foreplan prune` removes old runs."
_OPEN_FILES_HINT = "There are too many open files. Close some, or raise the limit with `ulimit -n`."
_HINTS = {
    sqlite3.SQLITE_CORRUPT: _DAMAGED_HINT,
    sqlite3.SQLITE_NOTADB: _DAMAGED_HINT,
    sqlite3.SQLITE_READONLY: _UNWRITABLE_HINT,
    sqlite3.SQLITE_CANTOPEN: _UNWRITABLE_HINT,
    sqlite3.SQLITE_FULL: _DISK_FULL_HINT,
    sqlite3.SQLITE_IOERR: _DISK_FULL_HINT,
    sqlite3.SQLITE_BUSY: "Another program keeps it locked. Stop that one, and try again.",
}


def store_path(store: str | os.PathLike[str] | None) -> Path:
    """Return the store's path: the argument, else `FOREPLAN_STORE`, else the default."""
    return Path(store or os.environ.get("FOREPLAN_STORE") or DEFAULT_STORE).expanduser()


def existing_store(store: str | os.PathLike[str] | None) -> Path:
    """Return `store_path(store)`. Raises `InputError` if there is no such file."""
    if not (path := store_path(store)).exists():
        raise InputError(f"there is no run store at {path}. Name it with --store.")
    return path


class Store:
    """A run store, which is created or migrated when it is opened. It is thread-safe.

    All that have the same file open share one connection, so opening another costs little.

    Args:
        path: The file, or `IN_MEMORY`. See `store_path` for the default.

    Attributes:
        path: The path as given, for messages.
        file: The absolute path, or `None` for a store in memory.
        connection: The shared connection.

    Raises:
        StoreError: The file cannot be opened, is not a run store, or has a newer format.
    """

    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        self.path = store_path(path)
        self.file = None if str(self.path) == IN_MEMORY else self.path.absolute()
        if self.file and is_database_sidecar(self.file):
            raise StoreError(f"{self.path} is part of another database. Name another --store.")
        with _as_store_error(self.path):
            self.connection = (
                SharedConnection.to(self.file, self, partial(_create_private, self.path))
                if self.file
                else SharedConnection(None, self)
            )
            try:
                self._migrate()
            except BaseException:
                self.close()
                raise

    def close(self) -> None:
        """Stop using the connection. It is closed once nothing else uses it."""
        self.connection.leave(self)

    def rows(self, query: str, *values: Any) -> Sequence[Any]:
        """Execute one statement with these parameters, and return all its rows."""
        try:
            return self.connection.rows(query, values)
        except (sqlite3.Error, OSError) as error:
            raise _store_error(self.path, error) from error

    @contextmanager
    def transaction(self, *, flush: bool = True) -> Iterator[sqlite3.Connection]:
        """Open a write transaction, which is committed or, on an exception, rolled back.

        Do not `await` inside it, as the other runs on the loop use the same connection.

        Args:
            flush: Whether to wait for the disk. If not, other processes see the commit at once, but
                a power failure before the next flush may undo it.
        """
        with _as_store_error(self.path), self.connection.transaction(flush=flush) as database:
            yield database

    def commit(self, write: Write) -> None:
        """Commit a write durably, together with any that others have queued."""
        self.connection.enqueue(write)
        self._await_outcome(write)

    async def commit_with_others(self, write: Write) -> None:
        """Do as `commit`, after letting the loop's other tasks queue their writes.

        A cancellation is raised only once the write is committed.
        """
        self.connection.enqueue(write)
        try:
            await asyncio.sleep(0)
        finally:
            self._await_outcome(write)

    def _await_outcome(self, write: Write) -> None:
        try:
            self.connection.commit(write)
        except (sqlite3.Error, OSError) as error:
            raise _store_error(self.path, error) from error

    def _migrate(self) -> None:
        if self._version() == len(MIGRATIONS):
            return
        self._use_write_ahead_log()
        with self.transaction() as database:
            done = self._version()  # another process may have migrated it meanwhile
            for migration in MIGRATIONS[done:]:
                for statement in migration:
                    database.execute(statement)
            applied = [(version + 1, time.time()) for version in range(done, len(MIGRATIONS))]
            database.executemany("INSERT INTO migrations VALUES (?, ?)", applied)
            database.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
            database.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")

    def _use_write_ahead_log(self) -> None:
        # SQLite's busy timeout does not apply to the lock that this pragma takes.
        deadline = time.monotonic() + BUSY_TIMEOUT_SECONDS
        while True:
            try:
                self.connection.rows("PRAGMA journal_mode = WAL")
                return
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)

    def _version(self) -> int:
        version = _format_version(self.connection.rows(_FORMAT)[0], self.path)
        if version > len(MIGRATIONS):
            raise StoreError(f"{self.path} was written by a newer Foreplan. Upgrade to open it.")
        return version


def back_up(store: Path, target: Path) -> int:
    """Copy a consistent snapshot of a store, even while runs are writing to it.

    The store is not migrated. The copy is renamed to `target` only once it is complete.

    Returns:
        The number of runs in the copy.

    Raises:
        InputError: `target` exists, or cannot be written.
        StoreError: The store cannot be read, or is damaged.
    """
    require_not_database(target)
    temporary = target.parent / f".{target.name}.{os.getpid()}.tmp"
    try:
        # SQLite would apply a leftover write-ahead log of the same name to the copy.
        if taken := [file for file in database_files(target) if _has_content(file)]:
            raise InputError(f"{taken[0]} exists, and a backup replaces nothing. Name a new file.")
        temporary.touch(mode=0o600, exist_ok=False)
        try:
            runs = _copy(store, temporary)
            temporary.replace(target)
        finally:
            for file in database_files(temporary):
                file.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(
            f"cannot write {target}: {error.strerror}. Choose another path."
        ) from error
    return runs


def _has_content(path: Path) -> bool:
    return path.exists() and (not path.is_file() or path.stat().st_size > 0)


def _copy(store: Path, target: Path) -> int:
    with (
        _as_store_error(store),
        closing(sqlite3.connect(store, BUSY_TIMEOUT_SECONDS)) as source,
        closing(sqlite3.connect(target, isolation_level=None)) as copy,
    ):
        version = _format_version(source.execute(_FORMAT).fetchone(), store)
        make_durable(copy)
        source.backup(copy)  # in one step, so that commits meanwhile do not restart it
        if copy.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
            raise StoreError(f"cannot back up {store}. {_DAMAGED_HINT}")
        if version >= _FIRST_VERSION_WITH_LEASES:
            copy.execute("DELETE FROM leases")  # no process owns the runs in the copy
        return int(copy.execute("SELECT count(*) FROM runs").fetchone()[0]) if version else 0


def _format_version(row: tuple[int, int, int], path: Path) -> int:
    version, application, tables = row
    if tables and application != _APPLICATION_ID:
        raise StoreError(f"{path} is another program's database. Name another --store.")
    return int(version)


@contextmanager
def _as_store_error(path: Path) -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, OSError) as error:
        raise _store_error(path, error) from error


def _store_error(path: Path, error: Exception) -> StoreError:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF  # the primary code of an extended one
    hint = _HINTS.get(code, "Check the file and the disk, or name another --store.")
    if hint in (_UNWRITABLE_HINT, _DISK_FULL_HINT) or isinstance(error, OSError):
        hint = _OPEN_FILES_HINT if _lacks_descriptors() else hint
    return StoreError(f"cannot use the run store {path}: {error}. {hint}")


def _lacks_descriptors() -> bool:
    """Try to open as many files as a store needs, since SQLite does not say why it could not."""
    try:
        with ExitStack() as opened:
            for _ in range(_FILES_PER_STORE):
                opened.callback(os.close, os.open(os.devnull, os.O_RDONLY))
    except OSError as error:
        return error.errno in (errno.EMFILE, errno.ENFILE)
    return False


def _create_private(path: Path) -> None:
    """Create the file so that only its owner can read it and git ignores it.

    Results can be sensitive.
    """
    if path.exists():  # do not open it: closing it would release SQLite's locks on it
        if path.is_file() and not path.stat().st_size:
            path.chmod(0o600)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch(mode=0o600)
    if path.parts[-2:] == DEFAULT_STORE.parts:
        path.with_name(".gitignore").write_text("*\n")
