"""Durable storage for runs.

Each run is an append-only list of events in a SQLite file. From the bottom up:

- `connection` shares one connection to the file within a process, and groups its commits.
- `sqlite` opens, migrates and backs up the file.
- `blobs` stores each large value once.
- `codec` converts events to JSON and back.
- `lease` ensures that only one process, the run's owner, appends to a run.
- `schedule` tracks which runs need a worker, and when.
- `journal` reads and writes events, and the decisions that people record for the owner.
- `polling` waits for the decisions or events of many runs with one query.
- `stored_run` replays a run's events into its state.
- `threads` gives the order of the runs of a thread.
- `search` finds a tool, an argument or an error among them.
"""

from foreplan.store.journal import Journal, RunSummary
from foreplan.store.stored_run import StoredRun

__all__ = ["Journal", "RunSummary", "StoredRun"]
