"""The journal: the events of each run, and the decisions that people record for it.

Only a run's owner, which holds its lease, appends events. Any process may add a decision, such as
an approval. Decisions have their own table, with at most one for each question. The owner polls
that table, and turns each decision into an event.

A child run's id is its parent's id, a dot and a suffix. Nothing else links the two, so a run tree
is a range of ids. The id of an undo is a prefix and the id of the run that it undoes.
"""

import json
import os
import secrets
import sqlite3
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from foreplan._util.text import replace_surrogates
from foreplan.engine import RunStatus
from foreplan.engine.events import Decision, Event, RunEnded, RunResumed, RunStarted
from foreplan.errors import InputError, StoreError
from foreplan.store import schedule
from foreplan.store.blobs import REFERENCE_PREFIX, BlobReader, BlobWriter, delete_unused
from foreplan.store.codec import Record, decode, encode
from foreplan.store.connection import Write
from foreplan.store.lease import Lease, owner
from foreplan.store.sqlite import Store

UNDO_PREFIX = "undo-"

# Matches a run and its descendants, using the index on `id`: "/" is the character after ".".
_IN_RUN_TREE = "(id = ?1 OR id > ?1 || '.' AND id < ?1 || '/')"
_LAST_EVENT = "(SELECT data FROM events WHERE run = runs.number ORDER BY number DESC LIMIT 1)"
_INDEXED = {RunStarted.kind, RunResumed.kind, RunEnded.kind}
_FINAL_STATUSES = (RunStatus.COMPLETED, RunStatus.FAILED, RunStatus.CANCELLED)


Row = tuple[float, str, str]
"""A stored event: its time, kind and JSON."""


@dataclass(frozen=True)
class RunSummary:
    """A row of the list of runs, which can be read without replaying events.

    Attributes:
        id: The run's id.
        goal: Its goal. With an agent file, the id of that comes first, in brackets.
        status: Its last stored status, which is still `running` after a crash.
        started_at: Its start, in seconds since the epoch.
        thread: The name of its conversation, if it has one.
        reason: What it waits for, if it is waiting.
        due_at: When it is to be resumed, if it is waiting. See `Run.due_at`.
    """

    id: str
    goal: str | None
    status: RunStatus
    started_at: float
    thread: str | None = None
    reason: str | None = None
    due_at: float | None = None


class Entry(NamedTuple):
    """An event of a run tree, with its run, its time and its position in the journal."""

    position: int
    run_id: str
    at: float
    event: Event


def new_run_id() -> str:
    """Return a random id for a root run."""
    return secrets.token_hex(6)


def child_id(parent_id: str, key: str) -> str:
    """Return the id of the child run that the call with this idempotency key starts."""
    return f"{parent_id}.{key[:10]}"


def root_id(run_id: str) -> str:
    """Return the id of the root of a run's tree."""
    return run_id.partition(".")[0]


def subject_id(run_id: str) -> str:
    """Return the id of the root of a run's tree, or for an undo that of the run that it undoes."""
    return root_id(run_id).removeprefix(UNDO_PREFIX)


def undo_id(run_id: str) -> str:
    """Return the id that the undo of a run has, or will have. For an undo, that is its own."""
    return UNDO_PREFIX + subject_id(run_id)


def run_depth(run_id: str) -> int:
    """Return the number of a run's ancestors."""
    return run_id.count(".")


def run_title(goal: str | None, agent: str | None) -> str | None:
    """Return the title under which a run is listed: its goal, after its agent's id if any."""
    title = f"[{agent}] {goal or ''}".strip() if agent else goal
    return title and replace_surrogates(title)


class Journal:
    """Reads and writes the runs in one store.

    Every method that uses the store may raise `StoreError`.

    Args:
        store: The store's path. See `store_path` for the default.

    Attributes:
        store: The open database.
        location: Where the runs are stored, for messages.
    """

    def __init__(self, store: str | os.PathLike[str] | None = None) -> None:
        self.store = Store(store)
        self.location = str(self.store.path)

    def close(self) -> None:
        """Close the store."""
        self.store.close()

    def lease(self, run_id: str) -> Lease:
        """Return a lease on a run. Entering it acquires it."""
        return Lease(self.store, run_id)

    def owner(self, run_id: str) -> str | None:
        """Describe the process that owns a run, or return `None` if there is none."""
        return owner(self.store, run_id)

    def now(self) -> float:
        """Return the timestamp for a new event."""
        return time.time()

    def append(self, lease: Lease, records: Sequence[Record]) -> None:
        """Append events to the leased run in one durable commit.

        Raises:
            LeaseError: Another process has taken the run over.
        """
        self.store.commit(self.prepare_append(lease, records, BlobWriter()))

    def prepare_append(self, lease: Lease, records: Sequence[Record], writer: BlobWriter) -> Write:
        """Return the write that appends events to the leased run, for the store to commit.

        It leaves out the blobs that `writer` has made before, so commit its writes in order.
        """
        rows: list[Row] = []
        blobs: list[tuple[str, str]] = []
        for at, event in records:
            kind, data, large_values = encode(event, writer)
            rows.append((at, kind, data))
            if large_values:
                blobs += large_values.items()

        def insert(database: sqlite3.Connection) -> None:
            lease.require(database)
            if blobs:
                self._insert_blobs(database, blobs)
            self._insert_events(database, lease.run_id, rows)

        return Write(insert)

    def create(self, run_id: str, records: Sequence[Record], key: str | None) -> str:
        """Store the first events of a run that has no owner yet, unless a run has the same key.

        Returns:
            `run_id`, or the id of the run that has the key.
        """
        encoded = [(at, encode(event)) for at, event in records]
        with self.store.transaction() as database:
            if found := database.execute("SELECT id FROM runs WHERE key = ?", [key]).fetchone():
                return str(found[0])
            self._insert_blobs(database, [blob for _, row in encoded for blob in row.blobs.items()])
            self._insert_events(database, run_id, [(at, row.kind, row.data) for at, row in encoded])
        return run_id

    def records(self, run_id: str) -> list[Record]:
        """Return the events of one run, in order."""
        rows = self.store.rows(
            "SELECT at, kind, data FROM events JOIN runs ON runs.number = run "
            "WHERE id = ? ORDER BY events.number",
            run_id,
        )
        events = self.decode(run_id, [row[1:] for row in rows])
        return [Record(row[0], event) for row, event in zip(rows, events, strict=True)]

    def position(self, run_id: str) -> int:
        """Return the position of the last event of a run and its descendants, or 0 if none."""
        last = "SELECT max(number) FROM events WHERE run = runs.number"
        return (
            self.store.rows(f"SELECT max(({last})) FROM runs WHERE {_IN_RUN_TREE}", run_id)[0][0]
            or 0
        )

    def entries(self, run_id: str, after: int = 0) -> list[Entry]:
        """Return the events of a run and its descendants that come after a position."""
        rows = self.store.rows(
            "SELECT events.number, id, at, kind, data FROM runs JOIN events ON runs.number = run "
            f"WHERE {_IN_RUN_TREE} AND events.number > ?2 ORDER BY events.number",
            run_id,
            after,
        )
        events = self.decode(run_id, [row[3:] for row in rows])
        return [Entry(r[0], r[1], r[2], event) for r, event in zip(rows, events, strict=True)]

    def rows_mentioning(self, run_id: str, kinds: Sequence[str], text: str) -> Sequence[Any]:
        """Return the kind and JSON of a run tree's events that have a text, or a large argument."""
        placeholders = ", ".join(f"?{5 + index}" for index in range(len(kinds)))
        return self.store.rows(
            f"SELECT kind, data FROM runs JOIN events ON runs.number = run WHERE {_IN_RUN_TREE} "
            f"AND kind IN ({placeholders}) AND (data LIKE ?2 OR instr(data, ?4) "
            "OR data GLOB ?3 "  # as before version 4
            "AND EXISTS (SELECT 1 FROM json_each(data, '$.args') WHERE type = 'text'))",
            run_id,
            f"%{text}%",
            f'*":"{"[0-9a-f]" * 16}*',  # the start of a digest, which is quicker to rule out
            REFERENCE_PREFIX,
            *kinds,
        )

    def decode(self, run_id: str, rows: Iterable[Any]) -> list[Event]:
        """Restore a run's events from the kind and the JSON of each."""
        query = "SELECT json FROM blobs WHERE digest = ?"
        reader = BlobReader(lambda digest: self.store.rows(query, digest)[0][0])
        try:
            return [decode(kind, data, reader) for kind, data in rows]
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise StoreError(
                f"run {run_id} in {self.location} is damaged, or was written by a newer Foreplan "
                f"({error!r}). Upgrade Foreplan, or restore the store from a copy."
            ) from error

    def add_decision(self, run_id: str, *decisions: Decision) -> bool:
        """Store decisions for the run's owner, either all or none.

        Returns:
            `False` if one of their questions already has a decision.
        """
        rows = {decision.question: encode(decision) for decision in decisions}
        query = "SELECT 1 FROM decisions WHERE run = ? AND question = ?"
        with self.store.transaction() as database:
            if any(database.execute(query, [run_id, number]).fetchone() for number in rows):
                return False
            for number, row in rows.items():
                self._insert_blobs(database, list(row.blobs.items()))
                self._insert_decision(database, run_id, number, row.kind, row.data)
        return True

    def decisions(self, run_id: str, skip: int = 0) -> list[Decision]:
        """Return a run's decisions in the order they were made, without the first `skip`."""
        query = "SELECT kind, data FROM decisions WHERE run = ? ORDER BY number LIMIT -1 OFFSET ?"
        events = self.decode(run_id, self.store.rows(query, run_id, skip))
        return [event for event in events if isinstance(event, Decision)]

    def runs(self, limit: int = -1, prefix: str = "") -> list[RunSummary]:
        """List the runs whose ids start with `prefix`, newest first, without their descendants.

        A negative `limit` means no limit.
        """
        where = "substr(id, 1, ?1) = ?2 AND NOT instr(substr(id, ?1 + 1), '.')"
        return self._summaries(f"{where} ORDER BY number DESC LIMIT ?3", len(prefix), prefix, limit)

    def list_runs(
        self, status: RunStatus | None, thread: str | None, limit: int | None
    ) -> list[RunSummary]:
        """List the root runs with this status and thread, newest first. `None` stands for any."""
        self.refresh_runs(status)
        given = {
            name: value for name, value in {"status": status, "thread": thread}.items() if value
        }
        where = " AND ".join(["NOT instr(id, '.')", *(f"{name} = ?" for name in given)])
        return self._summaries(
            f"{where} ORDER BY number DESC LIMIT ?", *given.values(), limit or -1
        )

    def refresh_runs(self, status: RunStatus | None = None) -> None:
        """Update the table of runs, or those with a status. Only a replica has anything to do."""

    def summary(self, run_id: str) -> RunSummary | None:
        """Return the summary of the run with exactly this id, if there is one."""
        return next(iter(self._summaries("id = ?", run_id)), None)

    def has_run(self, run_id: str) -> bool:
        """Return whether there is a root run with exactly this id."""
        return bool(self.store.rows("SELECT 1 FROM runs WHERE id = ?", run_id))

    def descendants(self, run_id: str) -> list[RunSummary]:
        """List a run's child runs at any depth, oldest first."""
        return self._summaries("id > ? AND id < ? ORDER BY number", f"{run_id}.", f"{run_id}/")

    def find(self, prefix: str) -> str:
        """Resolve an id, a unique prefix of one, or `last` for the newest run, to a full id.

        Raises:
            InputError: No run matches, or several do.
        """
        if not prefix:
            raise InputError("the run's id is empty. `foreplan runs` lists them.")
        if self.summary(prefix):
            return prefix
        found = self.runs(limit=1) if prefix == "last" else self.runs(limit=2, prefix=prefix)
        if len(found) != 1:
            problem = "more than one run starts with" if found else "there is no run"
            raise InputError(
                f"{problem} `{prefix}` in {self.location}. `foreplan runs` lists them."
            )
        return found[0].id

    def find_root(self, prefix: str) -> str:
        """Resolve an id as `find` does, and raise `InputError` if it is a child run's."""
        if run_depth(run_id := self.find(prefix)):
            raise InputError(f"run {run_id} is a sub-agent's. Use its parent, {root_id(run_id)}.")
        return run_id

    def prune(self, before: float, *, dry_run: bool = False) -> list[str]:
        """Delete the runs that ended before a time, with their descendants, and return their ids.

        Runs that are waiting, interrupted or owned are kept. A run and its undo are deleted only
        together, so that the undo cannot be made twice. A dry run only returns the ids.
        """
        with self.store.transaction() as database:
            ended = database.execute(
                "SELECT id FROM runs JOIN events "
                "ON events.number = (SELECT max(number) FROM events WHERE run = runs.number) "
                "WHERE status IN (?, ?, ?) AND at < ? AND NOT instr(id, '.') "
                "AND json_extract(data, '$.interrupted') IS NOT 1",
                [*_FINAL_STATUSES, before],
            )
            old = [run_id for (run_id,) in ended.fetchall() if not self.owner(run_id)]
            pairs = {run_id: (subject_id(run_id), undo_id(run_id)) for run_id in old}
            old = [r for r in old if all(i in pairs or not self.has_run(i) for i in pairs[r])]
            if old and not dry_run:
                children = [child.id for run_id in old for child in self.descendants(run_id)]
                _delete_runs(database, [*old, *children])
        if old and not dry_run:
            with suppress(StoreError):  # on a full disk, the freed pages are reused instead
                self.store.rows("VACUUM")
        return old

    # Every write goes through these three methods, so that a subclass can log the rows.

    def _insert_blobs(self, database: sqlite3.Connection, blobs: Sequence[tuple[str, str]]) -> None:
        database.executemany("INSERT OR IGNORE INTO blobs VALUES (?, ?)", blobs)

    def _insert_events(
        self, database: sqlite3.Connection, run_id: str, rows: Sequence[Row]
    ) -> None:
        for at, kind, data in rows:
            if kind in _INDEXED:
                _update_runs_table(database, run_id, at, kind, data)
        (run,) = database.execute("SELECT number FROM runs WHERE id = ?", [run_id]).fetchone()
        database.executemany(
            "INSERT INTO events (run, at, kind, data) VALUES (?, ?, ?, ?)",
            [(run, *row) for row in rows],
        )

    def _insert_decision(
        self, database: sqlite3.Connection, run_id: str, question: int, kind: str, data: str
    ) -> bool:
        added = database.execute(
            "INSERT OR IGNORE INTO decisions (run, question, kind, data) VALUES (?, ?, ?, ?)",
            [run_id, question, kind, data],
        )
        if added.rowcount:
            schedule.record_decision(database, root_id(run_id))
        return bool(added.rowcount)

    def _summaries(self, where: str, *values: Any) -> list[RunSummary]:
        rows = self.store.rows(
            f"SELECT id, goal, status, started_at, thread, CASE status WHEN '{RunStatus.WAITING}' "
            f"THEN {_LAST_EVENT} END FROM runs WHERE {where}",
            *values,
        )
        summaries = []
        for run_id, goal, status, started_at, thread, ending in rows:
            reason = due_at = None
            with suppress(ValueError, AttributeError):  # loading a damaged run reports it
                reason, due_at = map(json.loads(ending or "{}").get, ("reason", "due_at"))
            summary = RunSummary(run_id, goal, RunStatus(status), started_at, thread)
            summaries.append(
                replace(summary, reason=reason and replace_surrogates(reason), due_at=due_at)
            )
        return summaries


def _update_runs_table(
    database: sqlite3.Connection, run_id: str, at: float, kind: str, data: str
) -> None:
    """Apply an event that starts, resumes or ends a run to the table of runs."""
    fields = json.loads(data)
    if kind == RunStarted.kind:
        title = run_title(fields["goal"], fields.get("agent"))
        status = RunStatus.QUEUED if fields.get("is_queued") else RunStatus.RUNNING
        database.execute(
            "INSERT INTO runs (id, goal, status, started_at, thread, key) "
            "VALUES (?1, ?2, ?3, ?4, ?5, ?6) "
            "ON CONFLICT (id) DO UPDATE SET status = ?3, thread = ?5",
            [run_id, title, status, at, fields.get("thread"), fields.get("key")],
        )
    else:
        status = fields.get("status", RunStatus.RUNNING)
        database.execute("UPDATE runs SET status = ? WHERE id = ?", [status, run_id])
    if not run_depth(run_id):
        schedule.record_event(database, run_id, at, fields)


def _delete_runs(database: sqlite3.Connection, runs: list[str]) -> None:
    for run_id in runs:
        (number,) = database.execute("SELECT number FROM runs WHERE id = ?", [run_id]).fetchone()
        database.execute("DELETE FROM events WHERE run = ?", [number])
        database.execute("DELETE FROM decisions WHERE run = ?", [run_id])
        database.execute("DELETE FROM leases WHERE run = ?", [run_id])
        database.execute("DELETE FROM runs WHERE number = ?", [number])
    delete_unused(database)  # runs share blobs
