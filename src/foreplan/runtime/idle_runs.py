"""Keeps the last few runs that wait for approvals in memory, so that a resume need not load them.

Theory of operation
-------------------
Loading a run takes time in proportion to its events, and so do replaying its blocks and building
its `Run`. Approving a batch row by row would then take quadratic time. So a resumed run that stops
idle is kept, with its driver. It is used again only if the journal has not grown since, which makes
it the same state that a replay would give.

Whoever uses a kept run takes it out of the cache, so no two threads or tasks share one. The `Run`
that its resume returns shares no value with it, as a caller may change those. Most of that `Run` is
built only if it is read.
"""

import asyncio
import threading
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import partial

from foreplan.engine import QuestionKind, RunState, replay
from foreplan.engine.approvals import shown_call
from foreplan.engine.events import RunResumed
from foreplan.engine.questions import Question
from foreplan.engine.tasks import PendingQuestion
from foreplan.engine.waits import deadline
from foreplan.runtime.driver import Driver, new_driver
from foreplan.runtime.executor import Executor, Host
from foreplan.runtime.questions import open_question
from foreplan.runtime.run import Run, Watcher, deferred_run
from foreplan.runtime.run_builder import build_run
from foreplan.store import Journal, StoredRun
from foreplan.store.blobs import BlobReader
from foreplan.store.codec import Record, decode, encode
from foreplan.store.lease import Lease

_MAX_RUNS = 4


@dataclass
class LoadedRun:
    """A stored run that can be resumed several times. It must be closed, or kept in `IdleRuns`.

    Attributes:
        stored: The run.
        position: The position of its last event in the journal, once it has stopped idle.
    """

    stored: StoredRun
    position: int | None = None
    _driver: Driver | None = None
    _made_for: object = None
    _questions: dict[PendingQuestion, Question] = field(default_factory=dict)

    async def resume(
        self, executor: Executor, lease: Lease, resumed: RunResumed, host: Host, watch: Watcher
    ) -> Run:
        """Drive the run until it stops, as `driver.drive` does."""
        loop, self.position = asyncio.get_running_loop(), None
        settings = loop, host, resumed.limits, resumed.prices, resumed.model_settings
        if not self._driver or settings != self._made_for or resumed.retry:
            self.close()
            self._driver = await new_driver(executor, self.stored, resumed, host=host, watch=watch)
            self._made_for = settings
        run = await self._driver.run(lease, [resumed], self._snapshot)
        if self.stored.state.is_idle:
            self.position = self.stored.journal.position(run.id)
        return run

    def is_current(self) -> bool:
        """Return whether it has stopped idle, and has acted on every decision."""
        return bool(self.position and self._driver and not self._driver.has_new_decision())

    def close(self) -> None:
        """Release its driver."""
        if self._driver:
            self._driver.close()

    def _snapshot(self) -> Run:
        stored, state, known = self.stored, self.stored.state, self._questions
        if not state.is_idle:
            return build_run(stored)
        self._questions = {
            pending: _question(state, number, known.get(pending))
            for number, pending in state.questions.items()
            if pending.kind is not QuestionKind.WAIT
        }
        return deferred_run(
            partial(_build_copy, stored.journal, stored.id, stored.records, len(stored.records)),
            id=stored.id,
            status=state.status,
            output=None,
            reason=state.reason,
            is_over=False,
            questions=list(self._questions.values()),
        )


def _question(state: RunState, number: int, earlier: Question | None) -> Question:
    """Return a copy of an open question. An earlier one serves, unless a caller has changed it."""
    is_same = earlier and earlier.args == shown_call(state.questions[number])[1]
    if earlier and is_same and earlier.due_at == deadline(state, number):
        return earlier
    question = open_question(state, number)
    return replace(question, args=deepcopy(question.args))


def _build_copy(journal: Journal, run_id: str, records: Sequence[Record], count: int) -> Run:
    """Build the `Run` after the first `count` records, from copies of their values."""
    copies = list(map(_copy_record, records[:count]))
    return build_run(StoredRun(journal, run_id, copies, replay(event for _, event in copies)))


def _copy_record(record: Record) -> Record:
    row = encode(record.event)
    return Record(record.at, decode(row.kind, row.data, BlobReader(row.blobs.__getitem__)))


class IdleRuns:
    """The runs that one runner has most recently left idle."""

    def __init__(self) -> None:
        self._runs: dict[str, LoadedRun] = {}
        self._lock = threading.Lock()

    def take(self, journal: Journal, run_id: str) -> LoadedRun | None:
        """Remove a run and return it, if it is kept and has no newer events in the journal."""
        with self._lock:
            run = self._runs.pop(run_id, None)
        if run and run.position == journal.position(run_id):
            run.stored.journal = journal
            return run
        if run:
            run.close()
        return None

    def keep(self, run: LoadedRun) -> None:
        """Keep a run if it has stopped idle, in place of the oldest. Otherwise close it."""
        with self._lock:
            if run.position is None or self._runs.setdefault(run.stored.id, run) is not run:
                run.close()
            elif len(self._runs) > _MAX_RUNS:
                self._runs.pop(next(iter(self._runs))).close()

    def __del__(self) -> None:
        for run in self._runs.values():
            run.close()
