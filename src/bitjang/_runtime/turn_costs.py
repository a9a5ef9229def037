"""Prices a model's turn, puts it on the trail, and counts it against the run's limits."""

from __future__ import annotations

from typing import Any
from weakref import WeakKeyDictionary

from .._base.binding import Steps
from .._core import budgets
from .._core.state import State
from .._policyfile.prices import cost_of
from .driver import blocking
from .effects import LiveEffects
from .snapshot import Snapshot

# A model's first turn may load the table of prices, which takes too long for an event loop.
_priced: WeakKeyDictionary[Snapshot, set[str]] = WeakKeyDictionary()


def record_turn(
    effects: LiveEffects,
    model: str,
    input_tokens: int | None,
    output_tokens: int | None,
    cached: tuple[int, int],
    response: Any,
) -> Steps[float | None]:
    """`cached` are the tokens that were read from the provider's cache, and written to it."""
    for count in (input_tokens, output_tokens, *cached):
        if count is not None and (type(count) is not int or not 0 <= count < 2**53):
            raise ValueError(f"a count of tokens is a whole number, not {count!r}")
    if None in cached or sum(cached) > (input_tokens or 0):
        raise ValueError("the cached tokens are whole numbers, and parts of `input_tokens`")
    run, policy = effects.run, effects.policy
    tokens, cost = None, None
    if input_tokens is not None and output_tokens is not None:
        tokens = input_tokens + output_tokens
        terms = policy, model, input_tokens, output_tokens, *cached, response
        priced = _priced.setdefault(effects.snapshot, set())
        cost = cost_of(*terms) if model in priced else (yield blocking(cost_of, *terms))
        priced.add(model)

    def count_turn(state: State) -> None:
        budgets.count_time(state, run)
        budgets.count_turn(state, policy.source, run, model, tokens, cost)

    usage = {"input_tokens": input_tokens, "output_tokens": output_tokens, "cost": cost}
    if any(cached):
        usage |= {"cache_read_tokens": cached[0], "cache_write_tokens": cached[1]}
    yield from effects.note(run, "turn", {"model": model, **usage})
    yield from effects.save(count_turn)
    return cost
