"""Tracks a run's use of its model, and enforces the limits on calls, tokens and dollars.

Theory of operation
-------------------
Tools and planners get the model wrapped in a `TrackedModel`, which makes each call in three steps:

1. Reserve the most that the call can cost. `ModelReserved` is committed before the request is
   sent, so neither concurrent calls nor a crash can take the run past a limit.
2. Call the model, with `max_tokens` lowered to what the limits leave. `ModelAsked` has the prompt.
3. Settle: `ModelCalled` replaces the reservation with the actual cost. A call that ends in
   `ModelFailed`, or never ends, stays charged in full, since it may have been billed.

`ModelCalled` also holds the reply. When interrupted work is resumed and sends an equal request, it
gets that reply from the journal, so no call is paid for twice. A secret that a reply quotes is
replaced by its reference before anything reads the reply, so the work goes the same way both times.

A reservation prices all the input as cache writes, and at the rate for long prompts if it may be
one. Reasoning counts as output, so a model that may reason gets a larger `max_tokens`. Only the
reply shows whether the server has substituted a more expensive model. A call that costs more than
was reserved stops the run, and later calls are reserved at the higher price.

A child run reserves through its parent's tracker, so the root run's limits hold for the whole tree.
"""

import asyncio
import json
import logging
from collections.abc import Awaitable, Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any, NamedTuple, Protocol

from foreplan.engine import Limits, events
from foreplan.engine.budget import FREE, Allowance, Budget, Price, PriceTier, tier_price
from foreplan.engine.events import ChargeRequested, Event, ModelCalled, ModelFailed, ModelReserved
from foreplan.errors import ForeplanError, InputError, LimitError
from foreplan.models import Finish, Model, ModelSettings, Reply, Request
from foreplan.models.protocol import TextCallback, ignore_text, original_name, request_digest
from foreplan.models.resolve import is_weak
from foreplan.models.transport import DiscardedReplyError, ResponseLostError, retry_on
from foreplan.plan.estimate import Estimate
from foreplan.runtime import tracing
from foreplan.runtime.secrets import Vault
from foreplan.runtime.streaming import ReplyWriter, complete_concealed
from foreplan.tools.protocol import CURRENT_VAULT
from foreplan.tools.redaction import redact

_LONGEST_REPLY_TOKENS = 8192
_REASONING_REPLY_TOKENS = 32_768
_REPLY_TOKENS_BY_EFFORT = {"none": 0, "high": 65_536, "xhigh": 65_536, "max": 65_536}
_REASONING_SHARE = 0.25
"""The part of a limit that one reply may reserve to reason. A failed call loses it."""
_SHORTEST_REPLY_TOKENS = 16
_TEMPLATE_TOKENS = 16  # what a chat template may add to each message

Emit = Callable[[Event], object]
"""Sends an event to the run's driver."""


# Temporal stores the fields of these three records. "stored" keeps a renamed field's name there.


@dataclass(frozen=True)
class Pricing:
    """What a run needs to know about its model: its size, its price and its settings."""

    context_tokens: int
    price: Price | None
    tiers: tuple[PriceTier, ...] = ()
    """The prices for long prompts, in ascending order."""
    may_reason: bool = False
    settings: ModelSettings = field(default_factory=ModelSettings)

    def price_at(self, input_tokens: int) -> Price:
        """Return the price of a call with a prompt of this size."""
        return tier_price(self.tiers, input_tokens) or self.price or FREE

    def longest_reply(self, limits: Limits, price: Price) -> int:
        """Return how many output tokens to reserve for a call."""
        usual = min(self.context_tokens // 4, _LONGEST_REPLY_TOKENS)
        if not self.may_reason or (limits.tokens is None and limits.dollars is None):
            return usual
        effort = self.settings.reasoning_effort or ""
        rooms: list[float] = [_REPLY_TOKENS_BY_EFFORT.get(effort, _REASONING_REPLY_TOKENS)]
        if limits.tokens is not None:
            rooms.append(limits.tokens * _REASONING_SHARE)
        if limits.dollars is not None and price.output:
            rooms.append(limits.dollars * _REASONING_SHARE / price.of(0, 1))
        return max(usual, int(min(rooms)))


@dataclass(frozen=True)
class Reservation:
    """Permission to make one model call."""

    number: int = field(metadata={"stored": "reservation"})
    max_tokens: int | None
    shortfall: str | None
    """The limit that made `max_tokens` lower than usual, if any."""
    max_price: Price | None = None
    """The price that it allows for, if there is a limit in dollars."""
    limit: float | None = None
    """That limit, which a child run has no other way to know."""


@dataclass(slots=True)
class WorkContext:
    """What one tool call or planner call needs to know about its run, in any process."""

    run_id: str
    pricing: Pricing = field(metadata={"stored": "tariff"})
    limits: Limits
    budget: Budget
    step: str | None = None
    """`None` for the planner."""
    key: str = ""
    """The call's idempotency key."""
    replies: list[ModelCalled] = field(default_factory=list)
    """The replies that an interrupted attempt has paid for, and this one may reuse."""
    notes: dict[str, Any] = field(default_factory=dict)
    """The entries of its notebook."""


def pricing_of(
    model: Model, price: Price | None, limits: Limits, settings: ModelSettings | None = None
) -> Pricing:
    """Return a model's pricing, in which a given `price` overrides its own.

    Raises:
        InputError: There is a limit in dollars, and no price is known.
    """
    tiers = () if price else getattr(model, "price_tiers", ())
    price, settings = price or getattr(model, "price", None), settings or ModelSettings()
    if price is None and limits.dollars is not None:
        raise InputError(
            f"a limit in dollars needs the price of {model.name}, which is not known. Give the "
            "dollars per million input and output tokens: --price 3,15 or Agent(price=(3, 15))."
        )
    context_tokens = settings.context_tokens or model.context_tokens
    return Pricing(context_tokens, price, tiers, getattr(model, "may_reason", False), settings)


class UsageTracker(Protocol):
    """Counts work against a run's limits. A Temporal activity has a remote one."""

    async def reserve(self, input_tokens: int, pricing: Pricing) -> Reservation:
        """Reserve a model call, and return once that is stored. Raise `LimitError` at a limit."""

    def settle(self, reservation: int, call: ModelCalled | ModelFailed | None) -> None:
        """Replace a reservation with the call's actual cost. With no reply, it stays charged."""

    async def charge(self, charge: ChargeRequested) -> None:
        """Count a step or a revision, once for each key. Raise `LimitError` if it does not fit."""


class Payer(NamedTuple):
    """The step of a parent run to which a child run's model calls are charged."""

    usage: "LocalUsageTracker"
    step: str


async def _do_nothing(*_: object) -> None:
    pass


class LocalUsageTracker:
    """The `UsageTracker` that a run's driver holds.

    Args:
        pricing: That of the run's model.
        limits: The run's limits.
        history: The run's events so far.
        emit: Takes the tracker's own events, which reserve and settle model calls.
        wait_for_commit: Returns once the emitted events are on disk.
        charge: Counts a step or a revision against the limits of the run tree.
        payer: For a child run, who makes its reservations.
    """

    def __init__(
        self,
        pricing: Pricing,
        limits: Limits,
        history: Iterable[Event] = (),
        *,
        emit: Emit,
        wait_for_commit: Callable[[], Awaitable[None]] = _do_nothing,
        charge: Callable[[ChargeRequested], Awaitable[None]] = _do_nothing,
        payer: Payer | None = None,
    ) -> None:
        self._pricing, self._limits, self._payer = pricing, limits, payer
        self._emit, self._wait_for_commit, self._charge = emit, wait_for_commit, charge
        self._budget = Budget()
        self._in_flight: dict[int, asyncio.Event] = {}
        self._unused_replies: dict[str | None, list[ModelCalled]] = {}
        for event in history:
            self._budget.note(self._with_cost(event))
            self._track_replies(event)

    def context(
        self, run_id: str, step: str | None, key: str, notes: dict[str, Any]
    ) -> WorkContext:
        """Return the context for a step's call, or for the planner if `step` is `None`."""
        replies = self._unused_replies.get(step, [])
        return WorkContext(
            run_id, self._pricing, self._limits, self._budget, step, key, replies, notes
        )

    async def reserve(self, input_tokens: int, pricing: Pricing) -> Reservation:
        if self._payer:
            return await self._payer.usage.reserve(input_tokens, pricing)
        price = pricing.price_at(input_tokens)
        wanted = pricing.longest_reply(self._limits, price)
        output_tokens, shortfall = await self._allowance(price, input_tokens, wanted)
        number, cost = self._budget.calls, price.at_most(input_tokens, output_tokens)
        self._record(ModelReserved(number, input_tokens + output_tokens, cost))
        self._in_flight[number] = asyncio.Event()
        try:
            await self._wait_for_commit()
        except BaseException:
            self.settle(number, None)
            raise
        max_price = None if self._limits.dollars is None else price
        is_bounded = self._limits.tokens is not None or max_price is not None
        max_tokens = output_tokens if is_bounded else None
        return Reservation(number, max_tokens, shortfall, max_price, self._limits.dollars)

    def settle(self, reservation: int, call: ModelCalled | ModelFailed | None) -> None:
        if payer := self._payer:
            payer.usage.settle(reservation, call and replace(call, step=payer.step))
        else:
            self._in_flight.pop(reservation).set()
            if isinstance(call, ModelCalled):
                call = replace(call, reservation=reservation)
        if call:
            self._record(call)

    async def charge(self, charge: ChargeRequested) -> None:
        await self._charge(charge)

    async def _allowance(self, price: Price, input_tokens: int, wanted: int) -> Allowance:
        while True:
            allowance = self._budget.allowance(self._limits, price, input_tokens, wanted)
            if not allowance.shortfall or not self._in_flight:
                break
            # Calls in flight have reserved more than they will use, so a shortfall may pass.
            await next(iter(self._in_flight.values())).wait()
        if allowance.shortfall and allowance.output_tokens < _SHORTEST_REPLY_TOKENS:
            raise LimitError(allowance.shortfall)
        return allowance

    def _record(self, event: Event) -> None:
        self._budget.note(event)
        self._emit(event)

    def _with_cost(self, event: Event) -> Event:
        """Apply a price that was first given on a resume to an earlier call."""
        if isinstance(event, ModelCalled) and event.dollars is None and self._pricing.price:
            tokens = event.charged_tokens or event.input_tokens
            cached = event.cache_read_tokens, event.cache_write_tokens
            price = self._pricing.price_at(tokens)
            return replace(event, dollars=price.of(tokens, event.output_tokens, *cached))
        return event

    def _track_replies(self, event: Event) -> None:
        """Keep the replies of work that was interrupted before it could use them."""
        match event:
            case ModelCalled(step) if event.finish:
                self._unused_replies.setdefault(step, []).append(event)
            case events.StepCompleted(step) | events.StepFailed(step):
                self._unused_replies.pop(step, None)
            case events.PlanAccepted() | events.PlanningFailed() | events.Diagnosed():
                self._unused_replies.pop(None, None)
            case events.PlanRevised() | events.RevisionFailed() | events.TurnReplied():
                self._unused_replies.pop(None, None)


@dataclass(slots=True)
class TrackedModel:
    """The model as a tool or a planner gets it. Its calls are limited and journaled."""

    model: Model
    pricing: Pricing
    context: WorkContext
    usage: UsageTracker
    emit: Emit
    """Sends an event to the run's driver. It must be called on the event loop's thread."""
    vault: Vault | None = None
    """The secrets to keep out of its replies."""
    redact: Callable[[str], str] = redact
    """Masks the secrets in what is stored for people."""
    new_writer: Callable[[int], ReplyWriter] | None = None
    """Returns what streams the reply to the call of a given number, if replies are streamed."""
    was_called: bool = False
    _last_reply: int | None = None
    """The number of the call whose reply was returned last."""

    @property
    def name(self) -> str:
        return self.model.name

    @property
    def recorded_name(self) -> str:
        return original_name(self.model)

    @property
    def context_tokens(self) -> int:
        return self.pricing.context_tokens

    @property
    def is_weak_author(self) -> bool:
        """Whether a weak model had a part in the plan. A solver may not have called it at all."""
        return self.was_called and is_weak(self.model)

    async def complete(self, request: Request, on_text: TextCallback = ignore_text) -> Reply:
        """Return the journaled reply to an equal request, or else call the model.

        Raises:
            LimitError: A limit does not allow the call, or has cut its reply short.
        """
        if vault := CURRENT_VAULT.get():  # a tool may put its own key in a prompt
            concealed = (replace(m, content=vault.conceal(m.content)) for m in request.messages)
            request = replace(request, messages=tuple(concealed))
        self.was_called = True
        digest, unused = request_digest(request), self.context.replies
        if earlier := next((call for call in unused if call.request == digest), None):
            unused.remove(earlier)
            self._last_reply = earlier.number
            on_text(earlier.reply)
            return Reply(earlier.reply, finish=Finish(str(earlier.finish)))
        request = _with_settings(request, self.pricing.settings)

        async def attempt() -> Reply:
            nonlocal on_text
            try:
                return await self._call(request, on_text)
            except DiscardedReplyError as error:
                self.reject_reply(str(error))
                if error.reply.text:  # streamed text cannot be retracted, so stop streaming
                    on_text = ignore_text
                raise

        return await retry_on(ResponseLostError, attempt)

    def warn(self, message: str) -> None:
        """Add a warning to the run."""
        self.emit(events.Warned(message))

    def reject_reply(self, problems: str) -> None:
        """Record what is wrong with the latest reply."""
        if self._last_reply is not None:
            self.emit(events.ReplyRejected(self._last_reply, self.redact(problems)))

    def enlist(self, other: Model) -> Model:
        """Wrap another model, so that its calls count against the same limits."""
        if other is self.model:
            return self
        return replace(self, model=other, pricing=pricing_of(other, None, self.context.limits))

    def overrun(self, estimate: Estimate) -> str | None:
        """Describe the limit that a plan with this estimate would exceed, if there is one."""
        price = self.pricing.price or FREE
        return self.context.budget.overrun(self.context.limits, price, estimate)

    async def _call(self, request: Request, on_text: TextCallback) -> Reply:
        input_tokens, pricing = _max_input_tokens(request), self.pricing
        if served := getattr(self.model, "served_tiers", ()):
            pricing = replace(pricing, price=served[0].price, tiers=served[1:])
        reservation = await self.usage.reserve(input_tokens, pricing)
        step, number = self.context.step, reservation.number
        call: ModelCalled | ModelFailed = ModelFailed(step, self.name, number, None)
        writer = self.new_writer(number) if self.new_writer and request.is_streamed else None
        reply = None
        try:
            prompt = [[role, self.redact(text)] for role, text in _prompt_parts(request)]
            self.emit(
                events.ModelAsked(
                    step, self.name, number, prompt, request.temperature, bool(writer)
                )
            )
            caps = filter(None, (reservation.max_tokens, request.max_tokens))
            request = replace(
                request, max_tokens=min(caps, default=None), max_price=reservation.max_price
            )
            is_prose = bool(request.is_streamed and self.context.step)
            completion = complete_concealed(
                self.model, request, self.vault, writer, on_text, is_prose=is_prose
            )
            reply = await tracing.tracer.model_call(self.model, request, completion)
            is_cut = reply.finish is Finish.CUT_OFF and request.max_tokens == reservation.max_tokens
            cut_by = reservation.shortfall if is_cut else None
            call = self._event(number, request, reply, None if cut_by else reply.finish)
        except DiscardedReplyError as error:
            call, self._last_reply = self._event(number, request, error.reply, None), number
            raise
        except Exception as error:
            message = str(error) if isinstance(error, ForeplanError) else repr(error)
            call = ModelFailed(step, self.name, number, self.redact(message))
            raise
        finally:
            if writer:
                writer.close(reply.text if reply else None)
            self.usage.settle(number, call)
        self._last_reply = number
        for warning in reply.warnings:
            self.warn(warning)
        if request.max_tokens and reply.output_tokens > request.max_tokens:
            self.warn(f"{self.name} ignores max_tokens, so a limit can be passed.")
        if cut_by:
            raise LimitError(cut_by)
        if reservation.max_price and reply.dollars:
            reserved = reservation.max_price.at_most(input_tokens, reservation.max_tokens or 0)
            if reply.dollars > reserved:
                raise LimitError(
                    f"the limit of ${reservation.limit:g} may be passed: a call of "
                    f"{self.recorded_name} cost ${reply.dollars:.4f}, and only ${reserved:.4f} "
                    "was reserved"
                )
        has_reasoned = reply.reasoning or reply.reasoning_tokens
        if is_cut and has_reasoned and reply.output_tokens == request.max_tokens:
            self.warn(
                f"{self.name} was cut off after reasoning, at the {request.max_tokens:,} tokens "
                "that the limits allow for one reply. Raise them, or lower --reasoning-effort."
            )
        return reply

    def _event(
        self, number: int, request: Request, reply: Reply, finish: Finish | None
    ) -> ModelCalled:
        input_tokens, output_tokens = reply.input_tokens, reply.output_tokens
        if is_estimated := not (input_tokens or output_tokens):  # the model reports no usage
            input_tokens = _max_input_tokens(request)
            output_tokens = _byte_length(reply.text + reply.reasoning)
        cached = reply.cache_read_tokens, reply.cache_write_tokens
        if (cost := reply.dollars) is None and self.pricing.price:
            cost = self.pricing.price_at(input_tokens).of(input_tokens, output_tokens, *cached)
        return ModelCalled(
            step=self.context.step,
            model=self.name,
            request=request_digest(request),
            reply=reply.text,
            input_tokens=reply.input_tokens,
            output_tokens=reply.output_tokens,
            finish=finish,
            charged_tokens=input_tokens + output_tokens if is_estimated else None,
            dollars=cost,
            number=number,
            reasoning=self.redact(reply.reasoning),
            cache_read_tokens=reply.cache_read_tokens,
            cache_write_tokens=reply.cache_write_tokens,
        )


def standalone_model(
    model: Model,
    pricing: Pricing | None = None,
    limits: Limits | None = None,
    emit: Emit | None = None,
) -> TrackedModel:
    """Wrap a model for use outside a run, with a run's limits, settings and retries.

    All events go to `emit`. Without it, each warning is logged once.
    """
    warn_once = cache(partial(logging.getLogger("foreplan").warning, "%s"))

    def log_warning(event: Event) -> None:
        if isinstance(event, events.Warned):
            warn_once(event.message)

    limits, emit = limits or Limits(), emit or log_warning
    pricing = pricing or pricing_of(model, None, limits)
    usage = LocalUsageTracker(pricing, limits, emit=emit)
    return TrackedModel(model, pricing, usage.context("", None, "", {}), usage, emit)


def _with_settings(request: Request, settings: ModelSettings) -> Request:
    """Fill in what a request leaves unset. One that asks for a sample keeps its temperature."""
    unset = {k: v for k, v in settings.to_dict().items() if getattr(request, k) is None}
    return replace(request, **unset) if unset else request


def _prompt_parts(request: Request) -> Iterator[tuple[str, str]]:
    yield from ((message.role, message.content) for message in request.messages)
    if request.schema:
        yield "schema", json.dumps(request.schema, ensure_ascii=False)
    if request.prefill:
        yield "prefill", request.prefill.text


def _max_input_tokens(request: Request) -> int:
    """Return an upper bound, which holds since a token is at least one byte."""
    schema = json.dumps(request.schema) if request.schema else ""
    return _byte_length(request.text + schema) + _TEMPLATE_TOKENS * (len(request.messages) + 1)


def _byte_length(text: str) -> int:
    return len(text.encode(errors="replace"))
