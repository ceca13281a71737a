"""The journals of a run on Temporal: the one in its workflow, and a client's replica of that."""

import re
import sqlite3
import weakref
from collections import Counter
from collections.abc import Sequence
from itertools import groupby
from typing import Any

from foreplan.engine import RunStatus
from foreplan.engine.events import Decision, Signalled
from foreplan.errors import InputError, LeaseError, StoreError
from foreplan.store.codec import encode
from foreplan.store.journal import UNDO_PREFIX, Entry, Journal, Row, RunSummary, root_id
from foreplan.store.lease import Lease
from foreplan.store.schedule import IN_PROGRESS
from foreplan.store.sqlite import IN_MEMORY
from foreplan.temporal.client import TemporalClient, block_on_background, in_background
from foreplan.temporal.messages import Log, LogPage

FORMAT_VERSION = 2
"""Version 2 adds tagged values and block steps. Each line of version 1 means the same in it."""

_FULL_RUN_ID = re.compile(f"({UNDO_PREFIX})?[0-9a-f]{{12}}")


class WorkflowJournal(Journal):
    """A journal in memory, with a log of its rows from which another process can copy it.

    The log is append-only, and each line is one of these:

    ["format", version]
    ["blob", digest, json]
    ["event", run id, time, kind, json]
    ["decision", run id, question, kind, json]
    """

    def __init__(self, log: Log | None = None) -> None:
        super().__init__(IN_MEMORY)
        weakref.finalize(self, self.store.close)
        self.location = "Temporal"
        self.log: Log = [["format", FORMAT_VERSION]]
        self.decision_count = 0
        self.signal_numbers: set[int] = set()
        self._digests: set[str] = set()
        self.extend(log or [])

    def extend(self, lines: Log) -> None:
        """Append lines from another journal's log."""
        with self.store.transaction() as database:
            for (kind, subject), group in groupby(lines, key=lambda line: line[:2]):
                rows = [tuple(line[2:]) for line in group]
                if kind == "event":
                    self._insert_events(database, subject, rows)
                elif kind == "blob":
                    self._insert_blobs(database, [(subject, *rows[0])])
                elif kind == "decision":
                    for row in rows:
                        self._insert_decision(database, subject, *row)
                elif kind != "format" or subject > FORMAT_VERSION:
                    raise StoreError("the run was written by a newer Foreplan. Upgrade to open it.")

    def _insert_blobs(self, database: sqlite3.Connection, blobs: Sequence[tuple[str, str]]) -> None:
        super()._insert_blobs(database, blobs)
        for digest, text in blobs:
            if digest not in self._digests:
                self._digests.add(digest)
                self.log.append(["blob", digest, text])

    def _insert_events(
        self, database: sqlite3.Connection, run_id: str, rows: Sequence[Row]
    ) -> None:
        super()._insert_events(database, run_id, rows)
        self.log += (["event", run_id, *row] for row in rows)

    def _insert_decision(
        self, database: sqlite3.Connection, run_id: str, question: int, kind: str, data: str
    ) -> bool:
        if is_new := super()._insert_decision(database, run_id, question, kind, data):
            self.log.append(["decision", run_id, question, kind, data])
            self.decision_count += 1
            if kind == Signalled.kind:
                self.signal_numbers.add(question)
        return is_new


class JournalReplica(WorkflowJournal):
    """A client's copy of the runs that it asks about, which each read brings up to date.

    With it, `show`, the viewer and the streams need no Temporal code. All methods but `refresh`
    block until Temporal answers.
    """

    def __init__(self, client: TemporalClient) -> None:
        super().__init__()
        self.location = str(client)
        self._client = client
        self._lines_read = Counter[str]()
        self._is_running: dict[str, bool] = {}
        self._listed: dict[str, RunSummary] = {}

    async def refresh(self, run_id: str) -> LogPage | None:
        """Copy the new lines of a root run's log, and return them. `None` if there is no run."""
        page = await in_background(self._client.read_log(run_id, self._lines_read[run_id]))
        self._copy(run_id, page)
        return page

    def lease(self, run_id: str) -> Lease:
        raise LeaseError(f"run {run_id} belongs to its workflow.")

    def owner(self, run_id: str) -> str | None:
        root = root_id(run_id)
        if self._lines_read[root] or root not in self._is_running:  # else known from the list
            self._fetch(root)
        return "a Temporal worker" if self._is_running.get(root) else None

    def has_run(self, run_id: str) -> bool:
        return block_on_background(self._client.has_workflow(run_id))

    def position(self, run_id: str) -> int:
        self._fetch(run_id)
        return super().position(run_id)

    def entries(self, run_id: str, after: int = 0) -> list[Entry]:
        self._fetch(run_id)
        return super().entries(run_id, after)

    def add_decision(self, run_id: str, *decisions: Decision) -> bool:
        is_sent = block_on_background(self._client.decide(run_id, decisions))
        if not is_sent and decisions[0].question:
            raise InputError(f"the workflow of run {run_id} has closed, so it takes no decision.")
        self._fetch(run_id)  # a query sees each signal that was sent before it
        stored = {encode(decision).data for decision in self.decisions(run_id)}
        return all(encode(decision).data in stored for decision in decisions)

    def runs(self, limit: int = -1, prefix: str = "") -> list[RunSummary]:
        if not self._lines_read[root_id(prefix)]:
            self.refresh_runs()
        return super().runs(limit, prefix)

    def refresh_runs(self, status: RunStatus | None = None) -> None:
        only_open = status in (*IN_PROGRESS, RunStatus.WAITING)
        listed = block_on_background(self._client.summaries(only_open=only_open))
        with self.store.transaction() as database:
            for summary, is_open in listed:
                _insert_summary(database, summary)
                self._listed[summary.id] = summary
                is_running = summary.status is RunStatus.RUNNING
                self._is_running.setdefault(summary.id, is_open and is_running)

    def find(self, prefix: str) -> str:
        self._fetch(prefix)
        run_id = super().find(prefix)
        if not self._lines_read[root_id(run_id)]:
            self._fetch(run_id)
        if not super().position(run_id):
            raise InputError(f"run {run_id} has not begun. Check that its queue has a worker.")
        return run_id

    def _summaries(self, where: str, *values: Any) -> list[RunSummary]:
        """For a run whose log has not been read, only its memo says what it waits for."""
        found = super()._summaries(where, *values)
        return [one if self._lines_read[one.id] else self._listed.get(one.id, one) for one in found]

    def _fetch(self, run_id: str) -> None:
        if _FULL_RUN_ID.fullmatch(root := root_id(run_id)):
            self._copy(
                root, block_on_background(self._client.read_log(root, self._lines_read[root]))
            )

    def _copy(self, run_id: str, page: LogPage | None) -> None:
        if page:
            self.extend(page.log)
            self._lines_read[run_id] += len(page.log)
            self._is_running[run_id] = page.is_running


def _insert_summary(database: sqlite3.Connection, summary: RunSummary) -> None:
    database.execute(
        "INSERT OR IGNORE INTO runs (id, goal, status, started_at, thread) VALUES (?, ?, ?, ?, ?)",
        [summary.id, summary.goal, summary.status, summary.started_at, summary.thread],
    )
