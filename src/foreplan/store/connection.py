"""The connection to a store's file that a whole process shares, and its group commit.

Theory of operation
-------------------
Every `Store` that has a file open uses the same connection, whatever its agent, thread or event
loop. So open files do not grow with the number of runs, and no run waits in SQLite's busy handler
for another in its own process. The last user to leave closes the connection.

A flush to the disk takes far longer than an insert. So a run queues its `Write`, and lets the other
runs on its loop queue theirs. The first to go on, in any thread, commits the whole queue in one
transaction, and the rest find their writes done. If that transaction fails, each half of the group
is tried by itself, until the error reaches only the write that caused it. There is no writer
thread: a hand-over would slow every step of a lone run.

A connection belongs to one file and one process:

- If the file is deleted or replaced, its users get an error, as their commits would be lost. Later
  users get a connection to whatever file is there now.
- It is closed before a fork, and opened again on demand. A child would otherwise inherit SQLite's
  record of the parent's file locks, but not the locks.
"""

import os
import sqlite3
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from weakref import WeakSet, WeakValueDictionary

from foreplan._util.files import register_database
from foreplan.errors import StoreError

BUSY_TIMEOUT_SECONDS = 30
_LOG_PAGES = 256  # a short log is reused sooner, and a flush is quicker if the file does not grow

_by_file: "WeakValueDictionary[str, SharedConnection]" = WeakValueDictionary()
_by_file_lock = threading.RLock()
_held_for_fork = ExitStack()


@dataclass(eq=False, slots=True)
class Write:
    """Statements that are committed together, and at most once.

    Attributes:
        execute: Executes them. It is called again if its transaction is rolled back.
        is_committed: Whether they are on disk.
        error: Why the last attempt to commit them failed.
    """

    execute: Callable[[sqlite3.Connection], None]
    is_committed: bool = False
    error: Exception | None = None


class SharedConnection:
    """A thread-safe connection to a database file, or to a private database in memory.

    Its methods raise `sqlite3.Error` and `OSError`, and `StoreError` if the file has been replaced.
    """

    def __init__(self, file: Path | None, user: object) -> None:
        self._file = file
        self._identity = file and _identity_of(file)
        self._has_successor = False  # which may get the same inode
        self._users = WeakSet([user])
        self._queue: dict[Write, None] = {}
        self._writer: sqlite3.Connection | None = None
        self._reader: sqlite3.Connection | None = None
        self._writer_lock, self._reader_lock = threading.RLock(), threading.RLock()
        self._unregister: Callable[[], object] = lambda: None

    @classmethod
    def to(cls, file: Path, user: object, create: Callable[[], None]) -> "SharedConnection":
        """Return the process's connection to a file, and keep it open until `user` leaves.

        Args:
            file: The database.
            user: Any object. It also leaves by being garbage collected.
            create: Creates the file if there is none.
        """
        name = str(file) if str(file) in _by_file else os.path.realpath(file)
        with _by_file_lock:
            if shared := _by_file.get(name):
                shared._has_successor = shared._is_replaced()
                if shared._users and not shared._has_successor:
                    shared._users.add(user)
                    return shared
                shared._close()
            create()
            shared = _by_file[name] = cls(Path(name), user)
            return shared

    def leave(self, user: object) -> None:
        """Close the connection, unless others still use it."""
        self._users.discard(user)
        if not self._users:
            self._close()

    def rows(self, query: str, values: Sequence[Any] = ()) -> list[Any]:
        """Execute one statement, and return all its rows."""
        if not self._writer_lock.acquire(blocking=not self._file):
            # Another thread is writing, and may have to wait long for another process.
            with self._reader_lock:
                reader = None
                with suppress(sqlite3.OperationalError):  # such as with too many open files
                    reader = self._reader = self._opened(self._reader)
                if reader:
                    return reader.execute(query, values).fetchall()
            self._writer_lock.acquire()
        try:
            self._writer = self._opened(self._writer)
            return self._writer.execute(query, values).fetchall()
        finally:
            self._writer_lock.release()

    @contextmanager
    def transaction(self, *, flush: bool = True) -> Iterator[sqlite3.Connection]:
        """Open a write transaction. See `Store.transaction`."""
        with self._writer_lock:
            database = self._writer = self._opened(self._writer)
            try:
                if not flush:
                    database.execute("PRAGMA synchronous = NORMAL")
                database.execute("BEGIN IMMEDIATE")
                with database:
                    yield database
            finally:
                if not flush:
                    database.execute("PRAGMA synchronous = FULL")

    def enqueue(self, write: Write) -> None:
        """Have the next group commit include a write."""
        write.error = None
        self._queue[write] = None

    def commit(self, write: Write) -> None:
        """Commit every queued write, unless this one already has its outcome. Raise its error."""
        if not (write.is_committed or write.error):
            with self._writer_lock:
                if not (write.is_committed or write.error):
                    self._commit_group([one for one in self._queue.copy() if not one.is_committed])
        self._queue.pop(write, None)
        if write.error:
            raise write.error

    def _commit_group(self, group: Sequence[Write]) -> None:
        has_begun = False
        try:
            with self.transaction() as database:
                has_begun = True
                for write in group:
                    write.execute(database)
                try:
                    database.commit()
                except (KeyboardInterrupt, SystemExit):  # a signal's handler runs after the flush
                    if not database.in_transaction:
                        self._settle(group, None)
                    raise
                self._settle(group, None)
                return
        except Exception as error:
            if not has_begun or len(group) == 1:
                self._settle(group, error)
                return
        middle = len(group) // 2
        self._commit_group(group[:middle])
        self._commit_group(group[middle:])

    def _settle(self, group: Sequence[Write], error: Exception | None) -> None:
        for write in group:
            self._queue.pop(write, None)
            write.is_committed, write.error = error is None, error

    def _opened(self, database: sqlite3.Connection | None) -> sqlite3.Connection:
        if self._is_replaced():
            raise StoreError(
                f"the run store {self._file} was deleted, moved or replaced while it was in use. "
                "Put it back, or name its new place with --store, and resume its runs."
            )
        if database:
            return database
        if not self._users:
            raise sqlite3.ProgrammingError("it is closed")
        if self._file:
            self._unregister()
            self._unregister = register_database(self, self._file)
        database = sqlite3.connect(
            self._file or ":memory:",
            BUSY_TIMEOUT_SECONDS,
            isolation_level=None,
            check_same_thread=False,
        )
        try:
            make_durable(database)
            database.execute(f"PRAGMA wal_autocheckpoint = {_LOG_PAGES}")
        except BaseException:
            database.close()
            raise
        return database

    def _is_replaced(self) -> bool:
        file = self._file
        return file is not None and (self._has_successor or _identity_of(file) != self._identity)

    def _close(self) -> None:
        with self._writer_lock, self._reader_lock:
            for database in filter(None, [self._reader, self._writer]):
                if self._is_replaced():
                    # SQLite would leave the log behind, and apply it to the file's successor.
                    with suppress(sqlite3.Error):
                        database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
                database.close()
            self._reader = self._writer = None
            self._unregister()

    @classmethod
    def _before_fork(cls) -> None:
        _held_for_fork.enter_context(_by_file_lock)
        for shared in list(_by_file.values()):
            _held_for_fork.enter_context(shared._writer_lock)
            _held_for_fork.enter_context(shared._reader_lock)
            shared._close()

    @classmethod
    def _after_fork(cls) -> None:
        _held_for_fork.pop_all().close()

    @classmethod
    def _after_fork_in_child(cls) -> None:
        for shared in _by_file.values():
            shared._queue.clear()  # the parent commits these
        cls._after_fork()


def make_durable(database: sqlite3.Connection) -> None:
    """Have each commit on a connection flushed to the disk."""
    database.execute("PRAGMA synchronous = FULL")
    database.execute("PRAGMA fullfsync = ON")  # macOS's fsync leaves data in the drive's cache


def _identity_of(file: Path) -> tuple[int, int] | None:
    try:
        status = file.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino


if sys.platform != "win32":
    os.register_at_fork(
        before=SharedConnection._before_fork,
        after_in_parent=SharedConnection._after_fork,
        after_in_child=SharedConnection._after_fork_in_child,
    )
