"""What a run has used of its `Limits`: model calls, tokens, dollars, steps and revisions.

Model usage is a separate fold, `Budget`, which the runtime consults before each model call. Steps
and revisions are counted in the run's state. A child run charges its own to the outermost run.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from foreplan.engine.events import ChargeRequested, Event, ModelCalled, ModelReserved
from foreplan.engine.limits import Limits, allowed_revisions
from foreplan.engine.state import RunState
from foreplan.engine.tasks import Task
from foreplan.plan.estimate import Estimate

_USUAL_CACHE_WRITE_FACTOR = 1.25


class Price(NamedTuple):
    """A model's price, in dollars per million tokens.

    Attributes:
        input: For input tokens that do not involve the prompt cache.
        output: For output tokens, reasoning included.
        cache_read: For input tokens that are read from the cache. It defaults to `input`.
        cache_write: For those that are written to it. It defaults to the 1.25 times `input` that
            OpenAI and Anthropic charge.
    """

    input: float
    output: float
    cache_read: float | None = None
    cache_write: float | None = None

    def of(self, input_tokens: int, output_tokens: int, read: int = 0, written: int = 0) -> float:
        """Return the cost of a call, of whose input tokens some were cache reads and writes."""
        read_price = self.input if self.cache_read is None else self.cache_read
        usual = self.input * _USUAL_CACHE_WRITE_FACTOR
        write_price = usual if self.cache_write is None else self.cache_write
        uncached = max(input_tokens - read - written, 0)
        cached = read * read_price + written * write_price
        return (uncached * self.input + cached + output_tokens * self.output) / 1e6

    def exceeds(self, other: "Price") -> bool:
        """Return whether input or output costs more than at another price."""
        return self.input > other.input or self.output > other.output

    def at_most(self, input_tokens: int, output_tokens: int) -> float:
        """Return the most that a call can cost, whatever the cache does with its input."""
        uses = (0, 0), (input_tokens, 0), (0, input_tokens)
        return max(self.of(input_tokens, output_tokens, *use) for use in uses)


@dataclass(frozen=True)
class PriceTier:
    """The price of a whole call whose prompt has more than `start` tokens."""

    start: int
    price: Price


def tier_price(tiers: Sequence[PriceTier], input_tokens: int) -> Price | None:
    """Return the price of the last tier that a prompt reaches, if it reaches any."""
    return next((tier.price for tier in reversed(tiers) if input_tokens > tier.start), None)


FREE = Price(0, 0)


class Allowance(NamedTuple):
    """How many output tokens a model call may produce."""

    output_tokens: int
    shortfall: str | None = None
    """A description of the limit that made it fewer than requested."""


@dataclass
class Budget:
    """The model usage of a run.

    A call that never finished stays charged at its reservation, as it may have been billed.
    """

    calls: int = 0
    tokens: int = 0
    dollars: float = 0.0
    _reservations: dict[int | None, ModelReserved] = field(default_factory=dict)

    def note(self, event: Event) -> None:
        """Update the totals if the event is a model call or its reservation."""
        if isinstance(event, ModelReserved):
            self._reservations[event.number] = event
            self._charge(1, event.tokens, event.dollars)
        elif isinstance(event, ModelCalled):
            if reserved := self._reservations.pop(event.reservation, None):
                self._charge(-1, -reserved.tokens, -reserved.dollars)
            tokens = event.charged_tokens or event.input_tokens + event.output_tokens
            self._charge(1, tokens, event.dollars or 0)

    def allowance(self, limits: Limits, price: Price, input_tokens: int, wanted: int) -> Allowance:
        """Return how many of the `wanted` output tokens the next call may produce."""
        if limits.model_calls is not None and self.calls >= limits.model_calls:
            return Allowance(0, f"the limit of {limits.model_calls} model calls is reached")
        allowances = [Allowance(wanted)]
        if limits.tokens is not None:
            reason = (
                f"the limit of {limits.tokens:,} tokens is reached: {self.tokens:,} are used, "
                f"and the next model call may take {input_tokens + wanted:,}"
            )
            allowances.append(Allowance(limits.tokens - self.tokens - input_tokens, reason))
        cost = price.at_most(input_tokens, wanted)
        if limits.dollars is not None and cost + self.dollars > limits.dollars:
            reason = (
                f"the limit of ${limits.dollars:g} is reached: ${self.dollars:.4f} is spent, "
                f"and the next model call may take ${cost:.4f}"
            )
            left = limits.dollars - self.dollars - price.at_most(input_tokens, 0)
            allowances.append(Allowance(int(left // price.of(0, 1)) if left > 0 else 0, reason))
        return min(allowances, key=lambda allowance: allowance.output_tokens)

    def overrun(self, limits: Limits, price: Price, plan: Estimate) -> str | None:
        """Describe the limit that a plan would exceed on top of what is spent, or return `None`."""
        tokens = plan.input_tokens, plan.output_tokens
        accounts = {
            "steps": (limits.steps, 0, plan.steps),
            "model calls": (limits.model_calls, self.calls, plan.model_calls),
            "tokens": (limits.tokens, self.tokens, sum(tokens)),
            "dollars": (limits.dollars, self.dollars, price.of(*tokens)),
        }
        for unit, (limit, spent, needed) in accounts.items():
            if limit is not None and needed and spent + needed > limit:
                return (
                    f"the limit of {limit:,.12g} {unit} is too low for the plan, which needs "
                    f"at least {needed:,.12g} where {max(limit - spent, 0):,.12g} are left"
                )
        return None

    def _charge(self, calls: int, tokens: int, dollars: float) -> None:
        self.calls += calls
        self.tokens += tokens
        self.dollars += dollars


# Steps and revisions


def is_at_step_limit(state: RunState) -> bool:
    """Return whether the run and its sub-agents have used up `Limits.steps`."""
    limit = state.settings.limits.steps
    return limit is not None and _steps_used(state) >= limit


def _steps_used(state: RunState) -> int:
    return len(state.charges.calls) + len(state.charges.granted["steps"])


def is_first_write_of_loop(state: RunState, task: Task) -> bool:
    """Return whether a call is a write in a loop or a block that has yet to make one."""
    is_write_in_loop = task.iteration is not None and task.node.commits
    return is_write_in_loop and task.outermost not in state.charges.writing


def record_count(state: RunState, loop: Task, count: int) -> None:
    """Keep a loop from writing if `Limits.steps` would stop it halfway through its calls."""
    limit = state.settings.limits.steps or 0
    reusable = {
        r.task for results in state.reuse.results.values() for r in results if not r.is_taken
    }
    needed = _steps_used(state) + count - sum(task.tool in loop.tools for task in reusable)
    reason = f"the limit of {limit} steps is too low for `{loop.id}`, which needs at least {needed}"
    state.queue.overruns[loop] = reason if needed > limit else None
    state.active.predicting.discard(loop)
    state.queue.resume_writes()


def is_at_step_cap(state: RunState) -> bool:
    """Return whether the steps of the run and of its subgoals have used up `Turns.max_steps`."""
    turns, charges = state.settings.turns, state.charges
    return turns is not None and len(charges.calls) + len(charges.granted["cap"]) >= turns.max_steps


def is_at_revision_limit(state: RunState) -> bool:
    """Return whether no further revision is allowed.

    An agent file has a cap of its own, so its plans count only as charges against an explicit
    limit. So do the revisions of sub-agents.
    """
    limits = state.settings.limits
    own = 0 if state.settings.turns else len(state.versions) - 1
    charged = 0 if limits.revisions is None else len(state.charges.granted["revisions"])
    return own + charged >= allowed_revisions(limits)


def charge(state: RunState, request: ChargeRequested) -> None:
    """Grant a request, by adding its key to `state.charges.granted`, if the limit allows."""
    if request.limit == "steps":
        is_refused = is_at_step_limit(state)
    elif request.limit == "cap":
        is_refused = is_at_step_cap(state)
    else:
        is_refused = state.settings.limits.revisions is not None and is_at_revision_limit(state)
    if not is_refused:
        state.charges.granted[request.limit].add(request.key)
