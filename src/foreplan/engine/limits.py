"""The limits that a user sets on a run, and their defaults. `budget` enforces them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from foreplan.errors import InputError

DEFAULT_MODEL_STEPS = 50
DEFAULT_REVISIONS = 3
DEFAULT_CONCURRENCY = 32
DEFAULT_DEPTH = 5


@dataclass(frozen=True, kw_only=True)
class Limits:
    """Hard limits on a run. Each covers the run and its sub-agents together, across resumes.

    `None` means the default given below, or else no limit.

    Example:
        ```python
        agent = Agent(tools, limits=Limits(steps=20, seconds=60))
        ```

    Attributes:
        steps: The number of calls. The default is 50 for a plan that a model writes.
        revisions: How many times the plan may be revised. The default is 3.
        model_calls: The number of requests to models.
        tokens: Input and output tokens together.
        dollars: The cost of the model calls.
        seconds: Running time. Time spent stopped, as for a person's answer, does not count.
        concurrency: The number of calls in progress at once. The default is 32.
        tool_concurrency: The same for single tools, by tool name.
        depth: How deeply sub-agents and skills may nest. The default is 5.
        approval_seconds: How long a call or a plan waits for approval before it counts as
            rejected. A tool's own `approval_timeout` comes first.

    Raises:
        InputError: If a limit is not a number, or is out of range.
    """

    steps: int | None = None
    revisions: int | None = None
    model_calls: int | None = None
    tokens: int | None = None
    dollars: float | None = None
    seconds: float | None = None
    concurrency: int | None = None
    tool_concurrency: Mapping[str, int] = field(default_factory=dict, hash=False)
    depth: int | None = None
    approval_seconds: float | None = None

    def __post_init__(self) -> None:
        for name in "steps", "revisions", "model_calls", "tokens", "dollars", "seconds", "depth":
            if (value := getattr(self, name)) is not None:
                is_whole = name not in ("dollars", "seconds")
                require_number(f"the limit on {name.replace('_', ' ')}", value, whole=is_whole)
        if self.approval_seconds is not None:
            require_number("approval_seconds", self.approval_seconds, least=1, whole=False)
        require_number("concurrency", allowed_concurrency(self), least=1)
        if not isinstance(self.tool_concurrency, Mapping):
            raise InputError('tool_concurrency maps tool names to limits, as in {"search": 2}')
        for name, value in self.tool_concurrency.items():
            require_number(f"the concurrency of {name}", value, least=1)
        object.__setattr__(self, "tool_concurrency", dict(self.tool_concurrency))


def allowed_revisions(limits: Limits) -> int:
    """Return `limits.revisions`, or its default."""
    return DEFAULT_REVISIONS if limits.revisions is None else limits.revisions


def allowed_concurrency(limits: Limits) -> int:
    """Return `limits.concurrency`, or its default."""
    return DEFAULT_CONCURRENCY if limits.concurrency is None else limits.concurrency


def allowed_depth(limits: Limits) -> int:
    """Return `limits.depth`, or its default."""
    return DEFAULT_DEPTH if limits.depth is None else limits.depth


def with_model_defaults(limits: Limits) -> Limits:
    """Return the limits that apply when a model writes the plan."""
    return replace(limits, steps=DEFAULT_MODEL_STEPS) if limits.steps is None else limits


def require_number(what: str, value: object, *, least: int = 0, whole: bool = True) -> None:
    """Check a numeric option, which the error message calls `what`.

    Raises:
        InputError: Unless the value is finite, at least `least`, and an integer if `whole`.
    """
    is_number = isinstance(value, int) or (isinstance(value, float) and not whole)
    if not (is_number and isinstance(value, int | float) and least <= value < math.inf):
        raise InputError(f"{what} must be a {'whole ' * whole}number from {least}, not {value!r}")
