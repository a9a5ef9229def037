"""The `number` rule: bounds, compared exactly, and a threshold above which a person is asked."""

from __future__ import annotations

import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from .._base.rule import Context, Mistyped, Rule, Violation, shown
from .names import name_in, unbound

Bound = int | float | Decimal | str

_DECIMAL = re.compile(r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]{1,6})?")
_WORDS = {"min": "at least {}", "max": "at most {}", "ask_above": "needing approval above {}"}


class NumberRule(Rule):
    def __init__(
        self, *, min: Bound | None = None, max: Bound | None = None, ask_above: Bound | None = None
    ) -> None:
        self.min = min
        self.max = max
        self.ask_above = ask_above
        self._fixed: dict[str, Decimal] = {}
        self._named: dict[str, str] = {}
        for key, bound in {"min": min, "max": max, "ask_above": ask_above}.items():
            if isinstance(bound, str) and (name := name_in(bound, "value")):
                self._named[key] = name
            elif (number := _exact(bound)) is not None:
                self._fixed[key] = number
            elif bound is not None:
                raise ValueError(f"`{key}` must be a finite number or a $name, not {shown(bound)}")
        if self._fixed.keys() >= {"min", "max"} and self._fixed["min"] > self._fixed["max"]:
            raise ValueError(f"`min` ({min}) is above `max` ({max})")

    @property
    def names(self) -> frozenset[str]:
        return frozenset(self._named.values())

    def describe(self, bind: Mapping[str, Any]) -> str:
        try:
            bounds = self._bounds(bind)
        except Violation:
            return "A number; none is allowed in this run."
        parts = [words.format(bounds[key]) for key, words in _WORDS.items() if key in bounds]
        return f"{', '.join(['A number', *parts])}."

    def check(self, value: Any, context: Context) -> Any:
        number = _exact(value)
        if number is None:
            raise Mistyped("send a finite number")
        bounds = self._bounds(context.bind)
        if "min" in bounds and number < bounds["min"]:
            raise Violation(
                f"{shown(number)} is below the minimum, {bounds['min']}",
                self._remedy("lower", "min"),
            )
        if "max" in bounds and number > bounds["max"]:
            raise Violation(
                f"{shown(number)} is above the maximum, {bounds['max']}",
                self._remedy("raise", "max"),
            )
        if "ask_above" in bounds and number > bounds["ask_above"]:
            context.questions.append(f"{shown(number)} is above {bounds['ask_above']}")
        return value

    def _bounds(self, bind: Mapping[str, Any]) -> dict[str, Decimal]:
        bounds = self._fixed.copy()
        for key, name in self._named.items():
            number = _exact(bind.get(name))
            if number is None:
                raise unbound(name, key, "a number")
            bounds[key] = number
        return bounds

    def _remedy(self, verb: str, key: str) -> str:
        name = self._named.get(key)
        return f"{verb} the value bound to ${name}" if name else f"{verb} `{key}`"


def _exact(value: object) -> Decimal | None:
    """A float counts as the decimal that was written for it, so 0.1 equals "0.10"."""
    if isinstance(value, int):
        return None if isinstance(value, bool) else Decimal(value)
    if isinstance(value, float | Decimal | str) and _DECIMAL.fullmatch(text := str(value)):
        return Decimal(text)
    return None
