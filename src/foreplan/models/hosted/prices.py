"""List prices and context sizes, from the table that ships with genai-prices."""

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any

from foreplan.engine.budget import Price, PriceTier

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, ModelPrice

_LONG_CACHE_WRITE_FACTORS = {"1h": 2.0, "12h": 2.5}


def look_up(provider: str, model: str) -> "ModelInfo | None":
    """Return the table's entry for a model, if it has one."""
    from genai_prices import Usage, calc_price

    provider = provider.removeprefix("gateway/").removesuffix("-responses")
    try:
        return calc_price(Usage(), model, provider_id=provider).model
    except LookupError:
        return None


def price_tiers(entry: "ModelInfo", settings: Mapping[str, Any]) -> tuple[PriceTier, ...]:
    """Return a model's price for each size of prompt, the first of which starts at 0.

    Some prices depend on the hour. A limit must hold whenever a call is made, so each is the
    highest of the next day.

    Args:
        entry: The model's entry in the table.
        settings: Its pydantic-ai settings, which may choose a dearer service or a longer cache.
    """
    chosen = {
        "service_tier": settings.get("openai_service_tier") or settings.get("service_tier"),
        "speed": settings.get("anthropic_speed"),
    }
    context: Any = {name: value for name, value in chosen.items() if value}
    now = datetime.now(UTC)
    day = [entry.get_prices(now + timedelta(hours=hour), context) for hour in range(24)]
    tiered = (getattr(rate, "tiers", ()) for prices in day for rate in vars(prices).values())
    starts = sorted({0, *(tier.start for tiers in tiered for tier in tiers)})
    caching = str([value for name, value in settings.items() if "cache" in name])
    factors = [factor for ttl, factor in _LONG_CACHE_WRITE_FACTORS.items() if ttl in caching]
    return tuple(PriceTier(start, _price(day, start, max(factors, default=0))) for start in starts)


def _price(day: list["ModelPrice"], start: int, cache_write_factor: float) -> Price:
    def highest(*names: str) -> float | None:
        rates = (getattr(prices, f"{name}_mtok") for prices in day for name in names)
        return max((_from(start, rate) for rate in rates if rate is not None), default=None)

    base, output = highest("input") or 0, highest("output", "output_reasoning") or 0
    cache_write = base * cache_write_factor or highest("cache_write")
    return Price(base, output, highest("cache_read"), cache_write)


def _from(start: int, rate: Any) -> float:
    """Return what a rate, which may have tiers, is for prompts of more than `start` tokens."""
    reached = [tier.price for tier in getattr(rate, "tiers", ()) if tier.start <= start]
    return float(reached[-1] if reached else getattr(rate, "base", rate))
