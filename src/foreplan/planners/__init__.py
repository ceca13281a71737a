"""Ways to get a plan. Each gives a checked `Plan` for the one engine."""

from collections.abc import Callable

from foreplan.errors import InputError, suggest
from foreplan.planners.graph import GraphPlanner
from foreplan.planners.protocol import Brief, Planner

__all__ = ["Brief", "GraphPlanner", "Planner", "resolve_planner"]

_PLANNERS: dict[str, Callable[[], Planner]] = {"graph": GraphPlanner}


def resolve_planner(name: str) -> Planner:
    if name not in _PLANNERS:
        raise InputError(f"there is no planner `{name}`.{suggest(name, _PLANNERS)}")
    return _PLANNERS[name]()
