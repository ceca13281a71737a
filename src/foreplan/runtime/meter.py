"""A run's ledger: it reserves each model call within the limits, and records what it took."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import replace
from typing import Any, NamedTuple

from foreplan.engine import Limits, events
from foreplan.engine.budget import FREE, Allowance, Budget
from foreplan.engine.events import Event, ModelCalled, ModelReserved
from foreplan.errors import LimitError
from foreplan.runtime.ledger import Account, Grant, Tariff

_LONGEST_REPLY_TOKENS = 8192
_SHORTEST_REPLY_TOKENS = 16


async def _at_once(*_: object) -> None:
    """Stands for a commit or a charge where nothing is stored."""


class Payer(NamedTuple):
    """The step of a parent run, on whose account a sub-agent calls its model."""

    meter: "Meter"
    step: str


class Meter:
    def __init__(
        self,
        tariff: Tariff,
        limits: Limits,
        history: Iterable[Event] = (),
        post: Callable[[Event], object] = lambda event: None,
        committed: Callable[[], Awaitable[None]] = _at_once,
        charge: Callable[[events.ChargeRequested], Awaitable[None]] = _at_once,
        payer: Payer | None = None,
    ) -> None:
        self._tariff, self._limits, self._payer = tariff, limits, payer
        self._post, self._committed, self._charge = post, committed, charge
        self._budget = Budget()
        self._in_flight: dict[int, asyncio.Event] = {}
        self._unspent: defaultdict[str | None, list[ModelCalled]] = defaultdict(list)
        self._notes: defaultdict[str, dict[str, Any]] = defaultdict(dict)
        self._warned: set[str] = set()
        for event in history:
            self._budget.note(self._priced(event))
            self._keep(event)

    def account(self, run_id: str = "", step: str | None = None, key: str = "") -> Account:
        replies, notes = self._unspent.get(step, []), dict(self._notes.get(key, ()))
        return Account(run_id, self._tariff, self._limits, self._budget, step, key, replies, notes)

    async def reserve(self, reads: int, tariff: Tariff) -> Grant:
        if self._payer:
            return await self._payer.meter.reserve(reads, tariff)
        writes, shortfall = await self._allowance(reads, tariff)
        number, cost = self._budget.calls, (tariff.price or FREE).of(reads, writes)
        self._record(ModelReserved(number, reads + writes, cost))
        self._in_flight[number] = asyncio.Event()
        try:
            await self._committed()
        except BaseException:
            self.settle(number, None)
            raise
        is_bounded = self._limits.tokens is not None or self._limits.dollars is not None
        return Grant(number, writes if is_bounded else None, shortfall)

    def settle(self, reservation: int, receipt: ModelCalled | None) -> None:
        if payer := self._payer:
            payer.meter.settle(reservation, receipt and replace(receipt, step=payer.step))
        else:
            self._in_flight.pop(reservation).set()
        if receipt:
            self._record(receipt if payer else replace(receipt, reservation=reservation))

    async def charge(self, wanted: events.ChargeRequested) -> None:
        await self._charge(wanted)

    def post(self, event: Event) -> None:
        if isinstance(event, events.Noted):
            self._keep(event)
        elif isinstance(event, events.Warned):
            if event.message in self._warned:  # a prompt is written anew for each try and turn
                return
            self._keep(event)
            if payer := self._payer:
                payer.meter.post(events.Warned(f"In `{payer.step}`: {event.message}"))
        self._post(event)

    async def _allowance(self, reads: int, tariff: Tariff) -> Allowance:
        """Calls in flight hold more than they will use, so a shortfall waits for them."""
        wanted = min(tariff.context_tokens // 4, _LONGEST_REPLY_TOKENS)
        while True:
            allowance = self._budget.allowance(self._limits, tariff.price or FREE, reads, wanted)
            if not allowance.shortfall or not self._in_flight:
                break
            await next(iter(self._in_flight.values())).wait()
        if allowance.shortfall and allowance.output_tokens < _SHORTEST_REPLY_TOKENS:
            raise LimitError(allowance.shortfall)
        return allowance

    def _priced(self, event: Event) -> Event:
        """A price that is first given on resuming holds for the earlier calls too."""
        if isinstance(event, ModelCalled) and event.dollars is None and self._tariff.price:
            read = event.charged_tokens or event.input_tokens
            return replace(event, dollars=self._tariff.price.of(read, event.output_tokens))
        return event

    def _record(self, event: Event) -> None:
        self._budget.note(event)
        self._post(event)

    def _keep(self, event: Event) -> None:
        """Notes, and the replies of work that was interrupted before it could use them."""
        match event:
            case events.Noted(_, call, key, result):
                self._notes[call][key] = result
            case events.Warned(message):
                self._warned.add(message)
            case ModelCalled(step) if event.finish:
                self._unspent[step].append(event)
            case events.StepCompleted(step) | events.StepFailed(step):
                self._unspent.pop(step, None)
            case events.PlanAccepted() | events.PlanningFailed() | events.Diagnosed():
                self._unspent.pop(None, None)
            case events.PlanRevised() | events.RevisionFailed() | events.Exchanged():
                self._unspent.pop(None, None)
