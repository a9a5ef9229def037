"""Sums up the calls of one tool, of one agent, or of one agent to one tool."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import accumulate
from math import exp
from typing import Any

from .tally import STEPS, Use


def figures(uses: Iterable[Use]) -> dict[str, Any]:
    """Rates are of the calls that ran: a refused call can neither fail nor time out."""
    outcomes: Counter[str] = Counter()
    counts: Counter[str] = Counter()
    steps: Counter[int] = Counter()
    for use in uses:
        outcomes.update(use.outcomes)
        counts.update(use.counts)
        counts["given"] += use.asked_by.total()
        steps.update(use.finished)
        steps.update(use.drawn_out)
    ran = steps.total()
    return {
        "calls": outcomes.total(),
        "outcomes": dict(outcomes.most_common()),
        "ran": ran,
        "timeouts": counts["timeout"],
        "failure_rate": counts["error"] / ran if ran else None,
        "timeout_rate": counts["timeout"] / ran if ran else None,
        "latency_ms": {f"p{rank}": percentile(steps, rank) for rank in (50, 95, 99)},
        "retries": counts["retries"],
        "timed_out_attempts": counts["timed_out_attempts"],
        "truncations": counts["truncations"],
        "approvals": {
            "given": counts["given"],
            "refused": counts["rejected"],
            "pending": outcomes["pending"],
        },
    }


def percentile(steps: Mapping[int, int], rank: int) -> float | None:
    """In milliseconds, by nearest rank."""
    order, total = sorted(steps), sum(steps.values())
    for step, reached in zip(order, accumulate(steps[step] for step in order), strict=True):
        if reached * 100 >= total * rank:
            return float(f"{(exp((step + 0.5) / STEPS) - 1) / 1000:.3g}")
    return None


def span(milliseconds: float | None) -> str:
    if milliseconds is None:
        return "-"
    if milliseconds < 1000:
        return f"{round(milliseconds, 2):g} ms"
    return f"{round(milliseconds / 1000, 2):g} s"
