"""Switch off a part of the default planner, to measure what it adds."""

from contextlib import AbstractContextManager
from typing import Any
from unittest.mock import patch


def without_trials() -> AbstractContextManager[Any]:
    from foreplan.planners.trial_feedback import PlanTrials

    async def accept(trials: PlanTrials, plan: Any, script: str, **options: Any) -> None:
        trials.best = plan

    return patch.object(PlanTrials, "feedback", accept)


def without_diagnostics() -> AbstractContextManager[Any]:
    """Leave only the checker's own errors."""
    finders = "find_warnings", "find_mistakes", "find_likely_causes", "ignores_tools"
    return patch.multiple("foreplan.planners.graph", **dict.fromkeys(finders, lambda *args: []))


ABLATIONS = {"trials": without_trials, "diagnostics": without_diagnostics}
