"""Which runs need a worker, and when.

Three columns of the table of runs answer that without reading any event:

- `agent` is the name of the agent that started the run.
- `due_at` is when the run needs an owner. For a run in progress that is now, so that it is found if
  its owner dies. For one that waits, it is the time of its next timer, if it has one.
- `new_decisions` counts the decisions that no worker has looked at yet.

They are updated in the transaction that stores the event or the decision, so no crash loses a
wake-up. Their indexes leave out the runs that need nothing, however many those are.
"""

import sqlite3
from collections.abc import Mapping
from typing import Any

from foreplan.engine import RunStatus


def record_event(
    database: sqlite3.Connection, run_id: str, at: float, fields: Mapping[str, Any]
) -> None:
    """Update a root run's schedule from the fields of an event that starts, resumes or ends it."""
    status = fields.get("status", RunStatus.RUNNING)
    due_at = at if status == RunStatus.RUNNING else fields.get("due_at")
    database.execute(
        "UPDATE runs SET agent = coalesce(agent, ?), due_at = ?, new_decisions = new_decisions * ? "
        "WHERE id = ?",
        [
            fields.get("origin", {}).get("name"),
            due_at,
            status in (RunStatus.RUNNING, RunStatus.WAITING),
            run_id,
        ],
    )


def record_decision(database: sqlite3.Connection, run_id: str) -> None:
    """Note that a root run has a new decision."""
    database.execute("UPDATE runs SET new_decisions = new_decisions + 1 WHERE id = ?", [run_id])
