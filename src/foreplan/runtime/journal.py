"""The run store: each run's events in one SQLite file."""

import functools
import json
import os
import secrets
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from foreplan.engine import RunStatus
from foreplan.engine.events import RunEnded, RunStarted
from foreplan.errors import InputError, StoreError
from foreplan.runtime.codec import Record, decode, encode

DEFAULT_STORE = Path(".foreplan", "runs.db")
IN_MEMORY = ":memory:"

_APPLICATION_ID = int.from_bytes(b"FPLN")
_BUSY_SECONDS = 30

# A store's format version is the number of these that it has been through. Only ever add one.
_MIGRATIONS = [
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
]


@dataclass(frozen=True)
class RunSummary:
    id: str
    goal: str | None
    status: RunStatus
    started_at: float


def store_path(store: str | os.PathLike[str] | None) -> Path:
    return Path(store or os.environ.get("FOREPLAN_STORE") or DEFAULT_STORE).expanduser()


def new_run_id() -> str:
    return secrets.token_hex(6)


class Journal:
    def __init__(self, store: str | os.PathLike[str] | None = None) -> None:
        self.path = store_path(store)
        with self._explained():
            if str(self.path) != IN_MEMORY:
                _create_private(self.path)
            self._database = sqlite3.connect(self.path, _BUSY_SECONDS, isolation_level=None)
            try:
                self._prepare()
            except BaseException:
                self.close()
                raise

    def close(self) -> None:
        self._database.close()

    def append(self, run_id: str, records: Sequence[Record]) -> None:
        """Store the records in one durable commit."""
        encoded = [encode(record.event) for record in records]
        with self._explained(), self._transaction() as database:
            for record in records:
                _index(database, run_id, record)
            (run,) = database.execute("SELECT number FROM runs WHERE id = ?", [run_id]).fetchone()
            database.executemany(
                "INSERT INTO events (run, at, kind, data) VALUES (?, ?, ?, ?)",
                [(run, r.at, row.kind, row.data) for r, row in zip(records, encoded, strict=True)],
            )
            database.executemany(
                "INSERT OR IGNORE INTO blobs VALUES (?, ?)",
                [blob for row in encoded for blob in row.blobs.items()],
            )

    def records(self, run_id: str) -> list[Record]:
        @functools.cache
        def load_blob(digest: str) -> Any:
            found = self._database.execute("SELECT json FROM blobs WHERE digest = ?", [digest])
            return json.loads(found.fetchone()[0])

        with self._explained():
            rows = self._database.execute(
                "SELECT at, kind, data FROM events JOIN runs ON runs.number = run "
                "WHERE id = ? ORDER BY events.number",
                [run_id],
            ).fetchall()
            try:
                return [Record(at, decode(kind, data, load_blob)) for at, kind, data in rows]
            except (LookupError, TypeError, ValueError) as error:
                raise StoreError(
                    f"run {run_id} in {self.path} is damaged, or was written by a newer Foreplan "
                    f"({error!r}). Upgrade Foreplan, or restore the store from a copy."
                ) from error

    def runs(self, limit: int = -1, prefix: str = "") -> list[RunSummary]:
        """The runs whose ids start with `prefix`, newest first."""
        with self._explained():
            rows = self._database.execute(
                "SELECT id, goal, status, started_at FROM runs "
                "WHERE substr(id, 1, ?) = ? ORDER BY number DESC LIMIT ?",
                [len(prefix), prefix, limit],
            )
            return [RunSummary(id_, goal, RunStatus(status), at) for id_, goal, status, at in rows]

    def find(self, prefix: str) -> str:
        """The id of the one run that starts like this. `last` is the newest run."""
        found = self.runs(limit=1) if prefix == "last" else self.runs(limit=2, prefix=prefix)
        if len(found) != 1:
            problem = "more than one run starts with" if found else "there is no run"
            raise InputError(f"{problem} `{prefix}` in {self.path}. `foreplan runs` lists them.")
        return found[0].id

    def _prepare(self) -> None:
        outdated = self._version() < len(_MIGRATIONS)
        self._database.execute("PRAGMA synchronous = FULL")
        if not outdated:
            return
        self._use_write_ahead_log()
        with self._transaction() as database:
            for migration in _MIGRATIONS[self._version() :]:  # another process may have been first
                for statement in migration:
                    database.execute(statement)
            database.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
            database.execute(f"PRAGMA user_version = {len(_MIGRATIONS)}")

    def _use_write_ahead_log(self) -> None:
        # SQLite does not wait for this lock, as it does for the others.
        deadline = time.monotonic() + _BUSY_SECONDS
        while True:
            try:
                self._database.execute("PRAGMA journal_mode = WAL")
                return
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)

    def _version(self) -> int:
        version, owner, tables = self._database.execute(
            "SELECT user_version, application_id, (SELECT count(*) FROM sqlite_master) "
            "FROM pragma_user_version, pragma_application_id"
        ).fetchone()
        if tables and owner != _APPLICATION_ID:
            raise StoreError(f"{self.path} is another program's database. Name another --store.")
        if version > len(_MIGRATIONS):
            raise StoreError(f"{self.path} was written by a newer Foreplan. Upgrade to open it.")
        return int(version)

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        self._database.execute("BEGIN IMMEDIATE")
        with self._database:
            yield self._database

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            raise StoreError(
                f"cannot use the run store {self.path}: {error}. "
                "Check the file and the disk, or name another with --store."
            ) from error


def _index(database: sqlite3.Connection, run_id: str, record: Record) -> None:
    """Keep the list of runs in step with their events."""
    match record.event:
        case RunStarted(goal):
            listed = goal and goal.encode(errors="replace").decode()
            database.execute(
                "INSERT INTO runs (id, goal, status, started_at) VALUES (?, ?, ?, ?)",
                [run_id, listed, RunStatus.RUNNING, record.at],
            )
        case RunEnded(status):
            database.execute("UPDATE runs SET status = ? WHERE id = ?", [status, run_id])


def _create_private(path: Path) -> None:
    """Results can be sensitive, so the store is its owner's alone, and stays out of git."""
    if path.exists():  # closing a file that SQLite has open would release its locks
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch(mode=0o600)
    if path == DEFAULT_STORE:
        path.with_name(".gitignore").write_text("*\n")
