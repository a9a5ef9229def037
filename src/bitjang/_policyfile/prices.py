"""What a model's tokens cost: the policy's own prices first, then those bundled offline."""

from __future__ import annotations

from .._base.policy import Policy


def cost_of(
    policy: Policy,
    model: str,
    input_tokens: int,
    output_tokens: int,
    cache_read_tokens: int = 0,
    cache_write_tokens: int = 0,
    response: object = None,
) -> float | None:
    """In US dollars, or None for a model with no price. `model` is `provider:name` or a name."""
    provider, _, name = model.partition(":")
    prices = policy.prices
    # A provider's response names the model without the provider.
    price = (
        prices.get(model)
        or prices.get(name)
        or next((each for key, each in prices.items() if key.partition(":")[2] == model), None)
    )
    if price:
        cost = input_tokens * price.input + output_tokens * price.output
        for count, cached in (
            (cache_read_tokens, price.cache_read),
            (cache_write_tokens, price.cache_write),
        ):
            cost += 0 if cached is None else count * (cached - price.input)
        return cost / 1_000_000

    from genai_prices import Usage, calc_price

    usage = Usage(
        input_tokens=input_tokens,
        output_tokens=output_tokens,
        cache_read_tokens=cache_read_tokens,
        cache_write_tokens=cache_write_tokens,
    )
    # A colon may also be part of the name, as in a fine-tuned model's.
    for reference, provider_id in [(name, provider), (model, None)] if name else [(model, None)]:
        try:
            return float(calc_price(usage, reference, provider_id=provider_id).total_price)
        except LookupError:
            continue
    return None
