"""The adapter for hosted models, which streams replies through pydantic-ai."""

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from foreplan.engine.budget import Price, PriceTier, tier_price
from foreplan.errors import ModelError
from foreplan.models.hosted import prices
from foreplan.models.hosted.endpoint import IMITATED, SELF_HOSTED, Endpoint, is_ollama
from foreplan.models.hosted.truncation import ollama_context_tokens, truncation_warning
from foreplan.models.protocol import Finish, Reply, Request, TextCallback, ignore_text
from foreplan.models.transport import DiscardedReplyError, NotProcessedError, retry_on

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo
    from pydantic_ai import ModelResponse, RequestUsage
    from pydantic_ai.models import Model as Client

    from foreplan.models.hosted.parameters import Call, Refusal

_PROVIDER_CONTEXT_TOKENS = 100_000
_SELF_HOSTED_CONTEXT_TOKENS = 8192
_FINISH_REASONS = {
    "stop": Finish.COMPLETE,
    "tool_call": Finish.COMPLETE,
    "length": Finish.CUT_OFF,
    "content_filter": Finish.REFUSED,
    # Compatible servers have their own values, which pydantic-ai does not translate.
    "eos": Finish.COMPLETE,
    "eos_token": Finish.COMPLETE,
    "end_turn": Finish.COMPLETE,
    "stop_sequence": Finish.COMPLETE,
    "max_tokens": Finish.CUT_OFF,
    "model_length": Finish.CUT_OFF,
}
"""A reply that ends for any other reason is discarded, and asked for again."""


class HostedModel:
    """A model at a provider, or on an OpenAI-compatible server.

    Attributes:
        endpoint: Its server.
        served_name: The model that the server named in its latest reply.
        served_tiers: The prices of that model, if it is dearer than the named one.
    """

    may_reason = True
    """A name does not always tell, and a higher `max_tokens` costs nothing unless it is used."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint, self.name, self.served_name = endpoint, endpoint.name, ""
        self._refused: frozenset[Refusal] = frozenset()
        self._has_reasoned = False
        self.served_tiers: tuple[PriceTier, ...] = ()

    @cached_property
    def context_tokens(self) -> int:
        """The size to which prompts are fitted. It is capped, since a full window is expensive."""
        endpoint = self.endpoint
        if is_ollama(endpoint) and not endpoint.model.endswith("cloud"):
            return ollama_context_tokens()
        if endpoint.url and endpoint.provider in (*IMITATED, *SELF_HOSTED):
            return _SELF_HOSTED_CONTEXT_TOKENS
        window = self._listing and self._listing.context_window
        return min(window or _PROVIDER_CONTEXT_TOKENS, _PROVIDER_CONTEXT_TOKENS)

    @cached_property
    def price(self) -> Price | None:
        """The provider's list price, if it is known."""
        return self._tiers[0].price if self._tiers else None

    @property
    def price_tiers(self) -> tuple[PriceTier, ...]:
        """Its list prices for long prompts."""
        return self._tiers[1:]

    @cached_property
    def _tiers(self) -> tuple[PriceTier, ...]:
        return prices.price_tiers(self._listing, self.endpoint.settings) if self._listing else ()

    @cached_property
    def _listing(self) -> "ModelInfo | None":
        provider = self.endpoint.provider
        return None if provider in SELF_HOSTED else prices.look_up(provider, self.endpoint.model)

    async def complete(self, request: Request, on_text: TextCallback = ignore_text) -> Reply:
        reply = await retry_on(NotProcessedError, lambda: self._send(request, on_text))
        fitted_to = request.context_tokens or self.context_tokens
        if warning := await truncation_warning(self.endpoint, request, reply, fitted_to):
            return replace(reply, warnings=(*reply.warnings, warning))
        return reply

    def _note_served(self, response: "ModelResponse") -> None:
        """Note which model has answered. It may be a retired one's dearer successor."""
        name = response.model_name or ""
        if name != self.served_name and self.price and response.usage.cost is None:
            served = prices.look_up(self.endpoint.provider, name)
            tiers = prices.price_tiers(served, self.endpoint.settings) if served else ()
            self.served_tiers = tiers if tiers and tiers[0].price.exceeds(self.price) else ()
        self.served_name = name

    def _price_warning(self, request: Request) -> list[str]:
        """Say so if a dearer model has answered than a limit in dollars allowed for."""
        price = self.served_tiers[0].price if self.served_tiers else None
        if not (price and request.max_price and price.exceeds(request.max_price)):
            return []
        warning = (
            f"{self.name} is answered by {self.served_name}, which costs more. For a limit to hold "
            f"from the first call, give its price: --price {price.input:g},{price.output:g}."
        )
        return [warning]

    def _cost(self, usage: "RequestUsage") -> float | None:
        """Return what a router has billed, or what a dearer model than the named one costs."""
        if usage.cost is not None:
            return float(usage.cost)
        if not (price := tier_price(self.served_tiers, usage.input_tokens)):
            return None
        cached = usage.cache_read_tokens, usage.cache_write_tokens
        return price.of(usage.input_tokens, usage.output_tokens, *cached)

    async def _send(self, request: Request, on_text: TextCallback) -> Reply:
        """Send a request, and send it again without each parameter that the server refuses."""
        from pydantic_ai.exceptions import ModelAPIError

        from foreplan.models.hosted import errors
        from foreplan.models.hosted.parameters import Call, Feature, Refusal

        listener = _Listener(on_text)
        refused = dict.fromkeys(self._refused, True)
        while True:
            call = None
            try:
                responses_api = Refusal(Feature.CHAT_API) in refused
                async with self.endpoint.client(responses_api=responses_api) as client:
                    call = Call(
                        request, self.endpoint, client, refused, has_reasoned=self._has_reasoned
                    )
                    response = await _request(client, call, listener)
                break
            except Exception as caught:  # each SDK has exceptions of its own, which may quote keys
                if listener.has_failed:
                    raise
                error = caught.exceptions[-1] if isinstance(caught, ExceptionGroup) else caught
            found = None
            if isinstance(error, ModelAPIError) and call and not listener.has_output:
                if error.provider_error_code == "content_filter":  # Azure's way to refuse a prompt
                    return Reply("", finish=Finish.REFUSED)
                found = errors.find_refusal(error, call.used)
            if not found:
                raise errors.to_model_error(error, self.endpoint, has_output=listener.has_output)
            refused[found.refusal] = found.is_lasting
        # Only the success shows that those parameters were the cause.
        self._refused |= {refusal for refusal, is_lasting in refused.items() if is_lasting}
        self._note_served(response)
        reply = self._reply(response, (*call.warnings, *self._price_warning(request)))
        self._has_reasoned |= bool(reply.reasoning or reply.reasoning_tokens)
        return reply

    def _reply(self, response: "ModelResponse", warnings: tuple[str, ...]) -> Reply:
        import pydantic_ai as ai

        usage, reason = response.usage, _finish_reason(response)
        if not reason:
            raise ModelError(f"the reply from {self.name} broke off. Try again.")
        reply = Reply(
            text="".join(part.content for part in response.parts if isinstance(part, ai.TextPart)),
            reasoning=response.thinking or "",
            finish=_FINISH_REASONS.get(reason, Finish.CUT_OFF),
            input_tokens=usage.input_tokens,
            output_tokens=usage.output_tokens,
            warnings=warnings,
            cache_read_tokens=usage.cache_read_tokens,
            cache_write_tokens=usage.cache_write_tokens,
            reasoning_tokens=usage.output_reasoning_tokens,
            dollars=self._cost(usage),
        )
        if reason not in _FINISH_REASONS:
            raise DiscardedReplyError(
                f"{self.name} gave no usable reply: it stopped with `{reason[:80]}`. Try again.",
                reply,
            )
        return reply


class _Listener:
    """Passes streamed text on, and notes whether there was any and whether that has failed."""

    def __init__(self, on_text: TextCallback) -> None:
        self._on_text = on_text
        self.has_output = self.has_failed = False

    def __call__(self, text: str) -> None:
        self.has_output |= bool(text)
        self.has_failed = True
        self._on_text(text)
        self.has_failed = False


async def _request(client: "Client", call: "Call", on_text: TextCallback) -> "ModelResponse":
    import pydantic_ai as ai
    from pydantic_ai.direct import model_request, model_request_stream

    from foreplan.models.hosted.parameters import Feature

    options = {"model_settings": call.settings, "model_request_parameters": call.output}
    if Feature.STREAMING not in call.used:
        response = await model_request(client, call.messages, **options)
        on_text(response.text or "")
        return response
    async with model_request_stream(client, call.messages, **options) as stream:
        async for event in stream:
            match event:
                case ai.PartStartEvent(part=ai.TextPart(content=text)):
                    on_text(text)
                case ai.PartDeltaEvent(delta=ai.TextPartDelta(content_delta=text)):
                    on_text(text)
        return stream.get()


def _finish_reason(response: "ModelResponse") -> str | None:
    """Return why a reply ended, or `None` if its stream did so before the server said."""
    reason, details = response.finish_reason, response.provider_details or {}
    if not response.provider_url:  # a model in this process, such as pydantic-ai's `TestModel`
        return reason or "stop"
    stated: str | None = details.get("finish_reason")
    if reason == "stop" and not stated:  # pydantic-ai assumes that for Chat Completions
        return None
    return (stated or reason) if reason in (None, "error") else reason
