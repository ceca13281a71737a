"""The order of a thread's runs in a store, which is the order in which they were first stored."""

from collections.abc import Container

from foreplan.engine import RunStatus
from foreplan.store.journal import Journal

_BEFORE = "FROM runs AS own JOIN runs ON runs.thread = own.thread AND runs.number < own.number"


def runs_of(journal: Journal, thread: str) -> list[str]:
    """Return the ids of a thread's runs, oldest first."""
    rows = journal.store.rows("SELECT id FROM runs WHERE thread = ? ORDER BY number", thread)
    return [run_id for (run_id,) in rows]


def runs_before(journal: Journal, run_id: str) -> list[str]:
    """Return the ids of the earlier runs of a run's thread, oldest first."""
    query = f"SELECT runs.id {_BEFORE} WHERE own.id = ? ORDER BY runs.number"
    return [earlier for (earlier,) in journal.store.rows(query, run_id)]


def blocker(journal: Journal, run_id: str, ignored: Container[str] = ()) -> str | None:
    """Return the oldest run that a run must wait for: an earlier one that is queued or being run.

    One that waits, or whose owner has died, holds nothing up.
    """
    rows = journal.store.rows(
        f"SELECT runs.id, runs.status {_BEFORE} WHERE own.id = ? "
        "AND runs.status IN ('queued', 'running') ORDER BY runs.number",
        run_id,
    )
    active = (id_ for id_, status in rows if status != RunStatus.RUNNING or journal.owner(id_))
    return next((id_ for id_ in active if id_ not in ignored), None)
