"""Turns a run's stored decisions, and the deadlines that have passed, into events for its driver.

Any process may store a decision, such as an approval or a signal. The run's owner reads each once,
and posts it if its question is open. One whose question is not open is kept, since a call that was
offered early and then withdrawn may be offered again under the same number.

Deadlines belong to the root run. It stores an approval's expiry as a decision, so that the store
settles a race with an approver. See `engine.waits`.
"""

from collections.abc import Callable

from foreplan.engine import events, waits
from foreplan.runtime.executor import Host
from foreplan.runtime.waits import store_expiries
from foreplan.store.stored_run import StoredRun


class DecisionReader:
    """Reads the decisions of one run.

    Args:
        run: The run, whose state its driver updates in place.
        host: Waits for the next decision.
        post: Puts an event into the driver's inbox.
        is_root: Whether the run has no parent, and so ends the waits that are overdue.

    Attributes:
        is_cancelled: Whether someone has cancelled the run.
    """

    def __init__(
        self, run: StoredRun, host: Host, post: Callable[[events.Event], None], *, is_root: bool
    ) -> None:
        self._run, self._state, self._host = run, run.state, host
        self._post, self._is_root = post, is_root
        self.is_cancelled = False
        self._count_read = 0
        self._unapplied: list[events.Decision] = []
        self._questions_committed = 0
        self._alarm: float | None = None

    def start(self) -> None:
        """Post what has been decided while the run was stopped."""
        self._alarm, self._questions_committed = None, self._state.questions_asked
        self._read()

    def has_new(self) -> bool:
        """Return whether there is a decision or a passed deadline that has yet to be applied."""
        if waits.overdue(self._state, self._run.journal.now()):
            return True
        is_reopened = any(one.question in self._state.questions for one in self._unapplied)
        return is_reopened or bool(self._run.journal.decisions(self._run.id, self._count_read))

    async def poll(self, seconds: float) -> None:
        """Post the new decisions. Then wait for another, the next deadline, or so many seconds."""
        if self._alarm is not None and (to_alarm := self._alarm - self._run.journal.now()) > 0:
            seconds = min(seconds, to_alarm)
        self._read()
        used = self._count_read - len(self._unapplied)  # the others are looked at again
        await self._host.wait_for_decisions(self._run, used, seconds)

    def check_deadlines(self) -> None:
        """Post the deadlines of new approvals, and any that have passed."""
        if self._state.questions:
            now = self._run.journal.now()
            for expiry in waits.new_expiries(self._state, now):
                self._post(expiry)
            if self._is_root and waits.overdue(self._state, now):
                self._read()

    def note_commit(self, questions_asked: int) -> bool:
        """Note that so many questions are on disk. Return whether the next deadline has changed.

        If it has, `poll` must be started again, as a host may wait only for decisions.
        """
        self._questions_committed = questions_asked
        earlier = self._alarm
        self._alarm = waits.next_deadline(self._state) if self._is_root else None
        return self._alarm != earlier

    def _read(self) -> None:
        """Post the new decisions, and then the end of each wait that is overdue."""
        run, state = self._run, self._state
        due = waits.overdue(state, run.journal.now()) if self._is_root else []
        store_expiries(run, due, self._questions_committed)
        new = run.journal.decisions(run.id, skip=self._count_read)
        self._count_read += len(new)
        unapplied, self._unapplied = [*self._unapplied, *new], []
        for decision in unapplied:
            self.is_cancelled |= isinstance(decision, events.CancelRequested)
            if isinstance(decision, events.Signalled):
                if decision.question not in state.waits.received:
                    self._post(decision)
            elif decision.question in state.questions or not decision.question:
                self._post(decision)
            elif decision.question not in state.decided:  # a withdrawn offer may return
                self._unapplied += [decision] * (not isinstance(decision, events.WaitOutcome))
        for decision in due:
            if isinstance(decision, events.WaitExpired):
                self._post(decision)
