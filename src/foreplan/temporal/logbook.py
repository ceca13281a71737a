"""A journal in memory, which can be copied line by line to another process."""

import sqlite3
import weakref
from collections.abc import Sequence
from itertools import groupby

from foreplan.errors import StoreError
from foreplan.runtime.journal import Journal, Row
from foreplan.runtime.store import IN_MEMORY
from foreplan.temporal.messages import Log

FORMAT_VERSION = 2
"""Version 2 adds tagged values and block steps. Each line of version 1 means the same in it."""


class Logbook(Journal):
    """Each line of its log is one of these, and none ever changes:

    ["format", version]
    ["blob", digest, json]
    ["event", run id, time, kind, json]
    ["decision", run id, question, kind, json]
    """

    def __init__(self, log: Log | None = None) -> None:
        super().__init__(IN_MEMORY)
        weakref.finalize(self, self.store.close)
        self.place = "Temporal"
        self.log: Log = [["format", FORMAT_VERSION]]
        self.decisions_left = 0
        self._digests: set[str] = set()
        self.take(log or [])

    def take(self, lines: Log) -> None:
        """Add the lines of another logbook."""
        with self.store.transaction() as database:
            for (sort, subject), group in groupby(lines, key=lambda line: line[:2]):
                rests = [tuple(line[2:]) for line in group]
                if sort == "event":
                    self._add_events(database, subject, rests)
                elif sort == "blob":
                    self._add_blobs(database, [(subject, *rests[0])])
                elif sort == "decision":
                    for rest in rests:
                        self._add_decision(database, subject, *rest)
                elif sort != "format" or subject > FORMAT_VERSION:
                    raise StoreError("the run was written by a newer Foreplan. Upgrade to open it.")

    def _add_blobs(self, database: sqlite3.Connection, blobs: Sequence[tuple[str, str]]) -> None:
        super()._add_blobs(database, blobs)
        for digest, text in blobs:
            if digest not in self._digests:
                self._digests.add(digest)
                self.log.append(["blob", digest, text])

    def _add_events(self, database: sqlite3.Connection, run_id: str, rows: Sequence[Row]) -> None:
        super()._add_events(database, run_id, rows)
        self.log += (["event", run_id, *row] for row in rows)

    def _add_decision(
        self, database: sqlite3.Connection, run_id: str, question: int, kind: str, data: str
    ) -> bool:
        if is_new := super()._add_decision(database, run_id, question, kind, data):
            self.log.append(["decision", run_id, question, kind, data])
            self.decisions_left += 1
        return is_new
