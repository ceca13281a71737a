"""A run's events, and the state that replaying them produces."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Self

from foreplan.engine import RunState, RunStatus, events, replay, waits
from foreplan.engine.events import Event
from foreplan.engine.status import IllegalTransitionError
from foreplan.engine.transitions import apply
from foreplan.errors import InputError, LeaseError, StoreError
from foreplan.store.codec import Record
from foreplan.store.journal import Journal, run_depth, subject_id, undo_id

_OWNER_DIED = events.RunEnded(RunStatus.RUNNING, "its process has died", interrupted=True)


@dataclass
class StoredRun:
    """A run as the journal has it. The run's owner updates `records` and `state` in place.

    Attributes:
        journal: The journal that holds it.
        id: The run's full id.
        records: Its events with their times.
        state: The engine's state after those events.
        pending_decisions: The decisions that `load_current` has applied to `state`, although no
            owner has stored them as events yet.
        undone_by: The id of its undo, if that had been started when the run was loaded.
    """

    journal: Journal
    id: str
    records: list[Record] = field(default_factory=list)
    state: RunState = field(default_factory=RunState)
    pending_decisions: list[events.Decision] = field(default_factory=list)
    undone_by: str | None = None

    @classmethod
    def load(cls, journal: Journal, run_id: str) -> Self:
        """Replay exactly the stored events. A new owner resumes from this state.

        Raises:
            StoreError: The events are damaged.
        """
        records = journal.records(run_id)
        try:
            if not isinstance(records[0].event, events.RunStarted):
                raise LookupError("the start is missing")
            stored = cls(journal, run_id, records, replay([record.event for record in records]))
        except (LookupError, IllegalTransitionError) as error:
            raise StoreError(
                f"run {run_id} in {journal.location} is damaged: its events are inconsistent "
                f"({error!r}). Restore the store from a copy."
            ) from error
        if stored.state.is_over and run_id == subject_id(run_id):
            stored.undone_by = undo_id(run_id) if journal.has_run(undo_id(run_id)) else None
        return stored

    @classmethod
    def load_if_exists(cls, journal: Journal, run_id: str) -> Self | None:
        """Load the run with exactly this id, or return `None` if there is none."""
        return cls.load(journal, run_id) if journal.summary(run_id) else None

    @classmethod
    def load_current(cls, journal: Journal, prefix: str) -> Self:
        """Load a run for display, as its next owner will find it. Nothing is stored.

        If its owner has died, the state shows the interruption. Pending decisions are applied,
        and so is the expiry of any approval whose deadline has passed.

        Raises:
            InputError: `prefix` does not identify one run. See `Journal.find`.
        """
        run_id = journal.find(prefix)
        # Check the lease before and after loading, as an owner may start or stop meanwhile.
        had_owner = journal.owner(run_id)
        stored = cls.load(journal, run_id)
        if stored.state.status is RunStatus.RUNNING and not (had_owner or journal.owner(run_id)):
            apply(stored.state, _OWNER_DIED)
        stored.pending_decisions = stored._unapplied_decisions()
        for decision in stored.pending_decisions:
            apply(stored.state, decision)
        return stored

    @classmethod
    def load_for_decision(cls, journal: Journal, prefix: str) -> Self:
        """Load a root run as `load_current` does, so that one of its questions can be decided.

        A crash is stored first, because it opens questions about the writes that it interrupted.
        """
        run_id = journal.find_root(prefix)
        if journal.runs(1, run_id)[0].status is RunStatus.RUNNING:
            with suppress(LeaseError), journal.lease(run_id) as lease:
                found = cls.load(journal, run_id)
                if found.state.status is RunStatus.RUNNING:
                    due_at = waits.next_deadline(found.state)
                    stopped = replace(_OWNER_DIED, status=RunStatus.WAITING, due_at=due_at)
                    journal.append(lease, [Record(found.records[-1].at, stopped)])
        return cls.load_current(journal, run_id)

    @property
    def history(self) -> list[Event]:
        """The events without their times."""
        return [record.event for record in self.records]

    @property
    def start(self) -> events.RunStarted:
        """The run's first event."""
        start = self.records[0].event
        assert isinstance(start, events.RunStarted)
        return start

    @property
    def has_begun(self) -> bool:
        """Whether it has ever had an owner, as a run that is only queued has not."""
        return not self.start.is_queued or any(
            isinstance(e, events.RunResumed) for e in self.history
        )

    def can_resume(self, *, retry: bool) -> bool:
        """Return whether the run can continue. With `retry`, a failed run can too.

        Raises:
            InputError: A retry is asked of a run that has an undo.
        """
        if retry and self.undone_by:
            raise InputError(
                f"run {self.id} cannot be retried, as run {self.undone_by} undoes its writes. "
                "Start a new run."
            )
        return not self.state.is_over or (retry and self.state.status is RunStatus.FAILED)

    def _unapplied_decisions(self) -> list[events.Decision]:
        """Return the recorded decisions that no owner has acted on."""
        if (state := self.state).is_over:
            return []
        recorded = [
            decision
            for decision in self.journal.decisions(self.id)
            if decision.question in state.questions
            or isinstance(decision, events.CancelRequested)
            or (
                isinstance(decision, events.Signalled)
                and decision.question not in state.waits.received
            )
        ]
        # Only a root run knows whether a descendant's question has been decided.
        due = [] if run_depth(self.id) else waits.overdue(state, self.journal.now())
        decided = {decision.question for decision in recorded}
        expired = [d for d in due if isinstance(d, events.Rejected) and d.question not in decided]
        return [*recorded, *expired]
