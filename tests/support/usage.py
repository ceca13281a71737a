"""What a run has spent."""

from foreplan.engine.events import ModelCalled
from foreplan.runtime.run import internals


def dollars(run):
    events = (record.event for record in internals(run).records)
    return sum(event.dollars for event in events if isinstance(event, ModelCalled))
