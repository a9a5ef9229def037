"""Counts what requirements refused, and how close totals came to their limits."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import asdict, dataclass
from decimal import Decimal
from typing import Any

from ..records import Record, counts_in_totals

NEAR = 0.8


@dataclass(slots=True)
class _Total:
    calls: int = 0
    # Calls that left the sum at `NEAR` of its `max` or above, and those that would have passed it.
    near: int = 0
    refused: int = 0
    # The sum that came closest to its `max`, which can differ from call to call.
    share: float | None = None
    sum: str | None = None
    max: str | None = None


class Business:
    def __init__(self) -> None:
        self._refusals: Counter[tuple[str, str]] = Counter()
        self._last_refusal: dict[tuple[str, str], dict[str, str]] = {}
        self._totals: defaultdict[tuple[str, str], _Total] = defaultdict(_Total)

    def add_result(self, record: Record) -> None:
        tool = str(record["tool"])
        if "requirement" in record:
            key = tool, str(record["requirement"])
            self._last_refusal[key] = {
                name: str(record.get(name, ""))[:300] for name in ("rule", "time", "run", "reason")
            }
            self._refusals[key] += 1
        took_effect = counts_in_totals(record)
        for each in record.get("totals", ()):
            if each["max"] is None:
                continue
            reached, most = Decimal(each["sum"]), Decimal(each["max"])
            total = self._totals[tool, str(each["rule"])]
            if reached > most:
                total.refused += 1
            elif took_effect:
                share = float(reached / most) if most else 1.0
                total.calls += 1
                total.near += share >= NEAR
                if total.share is None or share > total.share:
                    total.share, total.sum, total.max = share, str(each["sum"]), str(each["max"])

    def requirements(self) -> list[dict[str, Any]]:
        return [
            {"tool": tool, "requirement": name, "refused": count}
            | {"last": self._last_refusal[tool, name]}
            for (tool, name), count in self._refusals.most_common()
        ]

    def totals(self) -> list[dict[str, Any]]:
        rows = [{"tool": t, "rule": r, **asdict(total)} for (t, r), total in self._totals.items()]
        return sorted(rows, key=lambda row: (-row["refused"], -row["near"]))
