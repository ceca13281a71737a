"""Switch off a part of the default planner, to measure what it adds."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any
from unittest.mock import patch


@contextmanager
def without_trials() -> Iterator[None]:
    """Neither send a plan back nor ask a person because of what its reads return."""
    from foreplan.planners.trial_feedback import PlanTrials

    async def accept(trials: PlanTrials, plan: Any, script: str, **options: Any) -> None:
        trials.best = plan

    with patch.object(PlanTrials, "feedback", accept), _silence("trial_feedback", "_doubts"):
        yield


@contextmanager
def without_diagnostics() -> Iterator[None]:
    """Leave only the checker's own errors, and what a trial shows."""
    with (
        _silence("graph", "find_warnings", "find_mistakes", "find_likely_causes", "ignores_tools"),
        _silence("trial_feedback", "find_warnings", "names_a_change"),
    ):
        yield


def _silence(module: str, *finders: str) -> AbstractContextManager[Any]:
    return patch.multiple(f"foreplan.planners.{module}", **dict.fromkeys(finders, lambda *_: []))


ABLATIONS = {"trials": without_trials, "diagnostics": without_diagnostics}
