"""The settings that a user may give for any model."""

from dataclasses import dataclass, replace
from typing import Any, Literal, Self, get_args

from foreplan._util.text import suggest
from foreplan.engine.limits import require_number
from foreplan.errors import InputError

ReasoningEffort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
REASONING_EFFORTS: tuple[str, ...] = get_args(ReasoningEffort)

_MIN_CONTEXT_TOKENS = 1024


@dataclass(frozen=True, kw_only=True)
class ModelSettings:
    """How a model is called. `None` leaves a setting at the model's default.

    Attributes:
        temperature: The sampling temperature. A model that refuses one is called without it.
        reasoning_effort: How much a reasoning model thinks: "none", "minimal", "low", "medium",
            "high", "xhigh" or "max". A model that is known to lack a level gets the nearest one.
        context_tokens: The size of the context window, to which prompts are fitted.

    Raises:
        InputError: A value is invalid.
    """

    temperature: float | None = None
    reasoning_effort: ReasoningEffort | None = None
    context_tokens: int | None = None

    def __post_init__(self) -> None:
        if self.temperature is not None:
            require_number("the temperature", self.temperature, whole=False)
            object.__setattr__(self, "temperature", float(self.temperature))
        if self.context_tokens is not None:
            require_number("the context size", self.context_tokens, least=_MIN_CONTEXT_TOKENS)
        if (effort := self.reasoning_effort) not in (None, *REASONING_EFFORTS):
            levels = f"The levels are {', '.join(REASONING_EFFORTS)}."
            hint = suggest(str(effort), REASONING_EFFORTS, levels)
            raise InputError(f"there is no reasoning effort {effort!r}.{hint}")

    def __or__(self, other: Self) -> Self:
        """Return these settings, overridden by those that `other` sets."""
        return replace(self, **other.to_dict())

    def to_dict(self) -> dict[str, Any]:
        """Return the settings that are set, by name."""
        return {name: value for name, value in vars(self).items() if value is not None}
