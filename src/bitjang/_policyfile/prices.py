"""What a model's tokens cost: the policy's own prices first, then those bundled offline."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from .._base.policy import Policy
from .._base.tokens import api_of, tokens_of

if TYPE_CHECKING:
    from genai_prices.types import PriceCalculation

_COUNTS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")
# For a server that genai-prices cannot read: the provider whose API it speaks, and that API's name.
_ORIGINS = {
    "anthropic": ("anthropic", "default"),
    "chat": ("openai", "chat"),
    "responses": ("openai", "responses"),
}


def cost_of(
    policy: Policy,
    model: str,
    input_tokens: int,
    output_tokens: int,
    cache_read_tokens: int = 0,
    cache_write_tokens: int = 0,
    response: object = None,
) -> float | None:
    """In US dollars, or None for a model with no price. `model` is `provider:name` or a name.

    `response` is the provider's, as a mapping or an SDK's object. It can only add to the counts.
    """
    body = _usage_part(response)
    given = input_tokens, output_tokens, cache_read_tokens, cache_write_tokens
    counts = [max(one, other or 0) for one, other in zip(given, tokens_of(body), strict=True)]
    provider, _, name = model.partition(":")
    provider = provider.removesuffix("-responses")
    prices = policy.prices
    # A provider's response names the model without the provider.
    price = (
        prices.get(model)
        or prices.get(f"{provider}:{name}")
        or prices.get(name)
        or next((each for key, each in prices.items() if key.partition(":")[2] == model), None)
    )
    if price:
        cost = counts[0] * price.input + counts[1] * price.output
        for count, cached in zip(counts[2:], (price.cache_read, price.cache_write), strict=True):
            cost += 0 if cached is None else count * (cached - price.input)
        return cost / 1_000_000

    from genai_prices import Usage, calc_price

    usage = Usage(**dict(zip(_COUNTS, counts, strict=True)))
    # A colon may also be part of the name, as in a fine-tuned model's. And one provider's API may
    # serve another's model, as in `openai:gemini-2.5-pro`.
    readings = [(name, provider), (model, None), (name, None)] if name else [(model, None)]
    for reference, provider_id in readings:
        try:
            by_counts = calc_price(usage, reference, provider_id=provider_id)
        except LookupError:
            continue
        except ValueError:  # The counts contradict each other, as when more is cached than sent.
            return cost_of(policy, model, *counts[:2]) if any(counts[2:]) else None
        return float((_by_response(by_counts, body, counts) or by_counts).total_price)
    return None


def _by_response(
    found: PriceCalculation, body: Mapping[str, Any], counts: list[int]
) -> PriceCalculation | None:
    """With what only the response tells, such as one-hour cache writes, audio and searches."""
    from genai_prices import extract_usage

    api = api_of(body)
    for provider_id, flavour in ((found.provider.id, api), _ORIGINS[api]) if body else ():
        with suppress(LookupError, TypeError, ValueError):
            usage = extract_usage(body, provider_id=provider_id, api_flavor=flavour).usage
            for name, count in zip(_COUNTS, counts, strict=True):
                if count > usage.reported_value(name):
                    setattr(usage, name, count)
            terms = {**body["usage"], **body}
            context = {key: terms[key] for key in ("service_tier", "speed") if terms.get(key)}
            return found.model.calc_price(usage, found.provider, price_context=context)
    return None


def _usage_part(response: Any) -> dict[str, Any]:
    """All of a response that bears on its price. It is empty if the response has no usage."""
    keys = {"usage", "service_tier"}
    if hasattr(response, "model_dump"):
        response = response.model_dump(include=keys, exclude_none=True, warnings=False)
    if not (isinstance(response, Mapping) and isinstance(response.get("usage"), Mapping)):
        return {}
    return {key: response[key] for key in keys & response.keys()}
