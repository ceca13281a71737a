"""What happens next in a run. No I/O, clock, randomness or asyncio."""

from foreplan.engine.limits import Limits
from foreplan.engine.machine import advance, replay
from foreplan.engine.state import RunState
from foreplan.engine.status import RunStatus, StepStatus

__all__ = ["Limits", "RunState", "RunStatus", "StepStatus", "advance", "replay"]
