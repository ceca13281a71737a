"""Which runs need a worker, and when.

Three columns of the table of runs answer that without reading any event:

- `agent` is the name of the agent that started the run.
- `due_at` is when the run needs an owner. For a run in progress that is now, so that it is found if
  its owner dies. For one that waits, it is the time of its next timer, if it has one.
- `new_decision` is the number of its latest decision, until a worker has looked at that.

They are updated in the transaction that stores the event or the decision, so no crash loses a
wake-up. Their indexes leave out the runs that need nothing, however many those are.

A worker announces itself by holding a lease, on a made-up id in place of a run's.
"""

import hashlib
import json
import secrets
import sqlite3
import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from foreplan.engine import RunStatus
from foreplan.store.lease import Lease, owner
from foreplan.store.sqlite import Store

IN_PROGRESS = RunStatus.QUEUED, RunStatus.RUNNING
"""The statuses of a run that has work to do, whether or not it has an owner."""

_COLUMNS = "id, agent, status, due_at, new_decision"
_HAS_LEASE = "EXISTS (SELECT 1 FROM leases WHERE run = id)"
_DUE = """number IN (
    SELECT number FROM runs WHERE due_at <= ?
    UNION ALL SELECT number FROM runs WHERE new_decision > 0)"""
_IS_HELD_UP = """(status = 'queued' AND EXISTS (
    SELECT 1 FROM runs AS earlier WHERE earlier.thread = runs.thread
    AND earlier.number < runs.number AND earlier.status IN ('queued', 'running') AND (
        earlier.status = 'queued' AND earlier.agent = runs.agent
        AND earlier.id NOT IN (SELECT value FROM json_each(?))
        OR EXISTS (SELECT 1 FROM leases WHERE run = earlier.id AND expires_at > ?))))"""
_WORKER_PREFIX = "worker-"
_STALE_SECONDS = 86_400


class Scheduled(NamedTuple):
    """A root run's place in the schedule. Its fields are the columns of the same names."""

    id: str
    agent: str | None
    status: RunStatus
    due_at: float | None
    new_decision: int | None

    def is_due(self, now: float) -> bool:
        """Return whether the run needs an owner, whatever has been decided."""
        return self.status in IN_PROGRESS or (self.due_at is not None and self.due_at <= now)


# Writing


def record_event(
    database: sqlite3.Connection, run_id: str, at: float, fields: Mapping[str, Any]
) -> None:
    """Update a root run's schedule from the fields of an event that starts, resumes or ends it."""
    status = fields.get("status", RunStatus.RUNNING)
    is_waiting = status == RunStatus.WAITING
    # Whoever decides on a crashed run stores the crash as an interrupted wait.
    has_work = status in IN_PROGRESS or (is_waiting and fields["interrupted"])
    database.execute(
        "UPDATE runs SET agent = coalesce(agent, ?), due_at = ?, "
        "new_decision = CASE WHEN ? THEN new_decision END WHERE id = ?",
        [
            fields.get("origin", {}).get("name"),
            at if has_work else fields.get("due_at"),
            has_work or is_waiting,
            run_id,
        ],
    )


def record_decision(database: sqlite3.Connection, run_id: str) -> None:
    """Note that the decision which was just inserted is a root run's latest."""
    database.execute("UPDATE runs SET new_decision = last_insert_rowid() WHERE id = ?", [run_id])


def clear_decision(store: Store, run: Scheduled) -> None:
    """Note that a run's new decision has been dealt with, unless it has a newer one by now."""
    if run.new_decision:
        with store.transaction() as database:
            query = "UPDATE runs SET new_decision = NULL WHERE id = ? AND new_decision = ?"
            database.execute(query, [run.id, run.new_decision])


# Reading


def scheduled(store: Store, run_id: str) -> Scheduled | None:
    """Return a run's place in the schedule, or `None` if there is no such run."""
    return next(iter(_select(store, "id = ?", run_id)), None)


def due_runs(
    store: Store, agent: str, now: float, limit: int, stuck: Sequence[str] = ()
) -> list[Scheduled]:
    """List an agent's runs that are due or have a new decision, and no lease, oldest first.

    A queued run is left out while it would only wait for its turn in its thread. It does not wait
    here for the `stuck` runs, which the caller has failed to resume.
    """
    where = (
        f"{_DUE} AND agent = ? AND NOT {_HAS_LEASE} AND NOT {_IS_HELD_UP} ORDER BY number LIMIT ?"
    )
    return _select(store, where, now, agent, json.dumps(stuck), now, limit)


def orphaned_runs(store: Store, agent: str, now: float) -> list[Scheduled]:
    """List an agent's runs that are due or have a new decision, and whose owner has died."""
    is_due = "(due_at <= ? OR new_decision > 0)"
    leased = _select(
        store, f"id IN (SELECT run FROM leases) AND {is_due} AND agent = ?", now, agent
    )
    return [run for run in leased if not owner(store, run.id)]


def agents_without_worker(store: Store, now: float) -> dict[str, str]:
    """Return the agents that have due runs and no worker, each with the id of one such run."""
    due = store.rows(
        "SELECT agent, id FROM runs INDEXED BY runs_by_due_time "
        f"WHERE due_at <= ? AND agent NOT NULL AND NOT {_HAS_LEASE} GROUP BY agent",
        now,
    )
    return {agent: run_id for agent, run_id in due if not has_worker(store, agent)}


def _select(store: Store, where: str, *values: Any) -> list[Scheduled]:
    rows = store.rows(f"SELECT {_COLUMNS} FROM runs WHERE {where}", *values)
    return [Scheduled(id_, agent, RunStatus(status), *rest) for id_, agent, status, *rest in rows]


# Workers


def worker_lease(store: Store, agent: str) -> Lease:
    """Return a lease that announces a worker of an agent for as long as it is held."""
    with store.transaction() as database:  # nobody takes over the lease of a killed worker
        query = "DELETE FROM leases WHERE run GLOB ? AND expires_at < ?"
        database.execute(query, [f"{_WORKER_PREFIX}*", time.time() - _STALE_SECONDS])
    return Lease(store, _worker_prefix(agent) + secrets.token_hex(6))


def has_worker(store: Store, agent: str | None) -> bool:
    """Return whether a live worker takes the runs of an agent."""
    leases = store.rows("SELECT run FROM leases WHERE run GLOB ?", f"{_worker_prefix(agent)}*")
    return any(owner(store, worker) for (worker,) in leases)


def _worker_prefix(agent: str | None) -> str:
    return f"{_WORKER_PREFIX}{hashlib.sha256(repr(agent).encode()).hexdigest()[:12]}-"
