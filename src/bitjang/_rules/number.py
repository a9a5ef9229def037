"""The `number` rule: bounds, compared exactly, and a threshold above which a person is asked."""

from __future__ import annotations

from collections.abc import Mapping
from decimal import Decimal
from typing import Any, Self

from .._base import settings as v
from .._base.changes import NARROWS, WIDENS, Changes, amount, differs, optional, under
from .._base.numbers import as_decimal, canonical_number
from .._base.rule import Context, Mistyped, Rule, Violation, shown
from .._base.shape import Shape, key
from .names import name_in, unbound

Bound = int | float | Decimal | str

_WORDS = {"min": "at least {}", "max": "at most {}", "ask_above": "needing approval above {}"}


class NumberKeys(Shape):
    min: v.NumberOrName = key("The least value allowed.")
    max: v.NumberOrName = key("The greatest value allowed.")
    ask_above: v.NumberOrName = key("A greater value needs approval.")


class NumberRule(Rule):
    kind = "number"
    shape = NumberKeys
    summary = "A number."
    example = "{max: 100}"

    def __init__(
        self, *, min: Bound | None = None, max: Bound | None = None, ask_above: Bound | None = None
    ) -> None:
        self.min = min
        self.max = max
        self.ask_above = ask_above
        self._fixed: dict[str, Decimal] = {}
        self._named: dict[str, str] = {}
        for limit, bound in {"min": min, "max": max, "ask_above": ask_above}.items():
            if isinstance(bound, str) and (name := name_in(bound, "value")):
                self._named[limit] = name
            elif (number := as_decimal(bound)) is not None:
                self._fixed[limit] = number
            elif bound is not None:
                raise ValueError(
                    f"`{limit}` must be a finite number or a $name, not {shown(bound)}"
                )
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
        parts = [words.format(bounds[limit]) for limit, words in _WORDS.items() if limit in bounds]
        return f"{', '.join(['A number', *parts])}."

    def check(self, value: Any, context: Context) -> Any:
        number = as_decimal(value)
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

    @property
    def limits_target(self) -> bool:
        return bool(self._fixed or self._named)

    def advice_to_ask_less(self, where: str) -> str | None:
        if self.ask_above is None:
            return None
        return f"Raise `ask_above` in {where} over the usual amounts."

    def canonical(self, value: Any) -> Any:
        return canonical_number(value)

    @property
    def admits_free_text(self) -> bool:
        return False

    def changes_to(self, new: Self) -> Changes:
        for limit, words, more in (
            ("min", "the minimum", NARROWS),
            ("max", "the maximum", WIDENS),
            ("ask_above", "the most without approval", WIDENS),
        ):
            before, after = getattr(self, limit), getattr(new, limit)
            if "$" in f"{before}{after}":
                changed = differs(WIDENS, f"{words} goes from {{old}} to {{new}}")
            else:
                changed = amount(words, str, more=more)
                before, after = (None if n is None else Decimal(str(n)) for n in (before, after))
            bound = optional(f"{words} is now {{}}", f"{words} is no longer {{}}", changed)
            yield from under(limit, bound(before, after))

    def _bounds(self, bind: Mapping[str, Any]) -> dict[str, Decimal]:
        bounds = self._fixed.copy()
        for limit, name in self._named.items():
            number = as_decimal(bind.get(name))
            if number is None:
                raise unbound(name, limit, "a number")
            bounds[limit] = number
        return bounds

    def _remedy(self, verb: str, limit: str) -> str:
        name = self._named.get(limit)
        return f"{verb} the value bound to ${name}" if name else f"{verb} `{limit}`"
