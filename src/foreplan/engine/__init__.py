"""The engine: a state machine that decides what happens next in a run.

It has no I/O, clock, randomness or asyncio. Start with `machine`, which explains how it works.

- Interface: `machine`, `events`, `commands`, and `snapshots` for planners.
- Data: `state`, `tasks`, `status`, `questions`, `failures`, `limits`, `policy`.
- Running a plan: `transitions`, `lifecycle`, `subtasks`, `budget`, `turns`, `trials`.
- Repairing a plan: `recovery`, `revisions`, `reuse`, `keys`.
- Compensating for a run's writes: `undo`.
- Asking a person: `approvals`, `holds`, `decisions`.
"""

from foreplan.engine.limits import Limits
from foreplan.engine.machine import advance, replay
from foreplan.engine.policy import Approval, Recovery, Remedy, Turns
from foreplan.engine.state import RunState
from foreplan.engine.status import Cause, QuestionKind, RunStatus, Settlement, StepStatus

__all__ = [
    "Approval",
    "Cause",
    "Limits",
    "QuestionKind",
    "Recovery",
    "Remedy",
    "RunState",
    "RunStatus",
    "Settlement",
    "StepStatus",
    "Turns",
    "advance",
    "replay",
]
