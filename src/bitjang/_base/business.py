"""The parts of a policy that look beyond one call: requirements, totals and rates."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Literal

from .changes import as_json, duration
from .numbers import amount_text

Path = tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Reference:
    """A `$name` in a business rule: `$args.NAME`, `$REQUIREMENT.FIELD`, or a bound value."""

    source: Literal["args", "record", "bind"]
    # `args`, the requirement's name, or the bound value's.
    name: str
    path: Path = ()

    def __str__(self) -> str:
        return "$" + ".".join((self.name, *self.path))

    @property
    def in_words(self) -> str:
        """For the model, which has not seen the policy."""
        if self.source == "bind":
            return f"this run's {self.name}"
        owner = "this call" if self.source == "args" else f"the {self.name}"
        return f"{owner}'s {'.'.join(self.path)}"


def value_in_words(value: Any) -> str:
    if isinstance(value, Decimal):
        return amount_text(value)
    return value.in_words if isinstance(value, Reference) else as_json(value)


@dataclass(frozen=True, slots=True)
class Condition:
    """What a field of a result must be. Each of `values` is a constant or a `Reference`."""

    path: Path
    test: Literal["is", "not", "at_least", "at_most"]
    values: tuple[Any, ...]
    where: str

    @property
    def in_words(self) -> str:
        test = {"is": "be", "not": "not be"}.get(self.test) or f"be {self.test.replace('_', ' ')}"
        values = " or ".join(map(value_in_words, self.values))
        return f"{'.'.join(self.path) or 'the result'} must {test} {values}"


@dataclass(frozen=True, slots=True)
class Requirement:
    """An earlier call, of one of `calls`, that must have been made with `args`."""

    name: str
    where: str
    calls: tuple[str, ...]
    # Each value is a constant or a `Reference`.
    args: Mapping[str, Any]
    result: tuple[Condition, ...] = ()
    within: float | None = None
    once: bool = False
    # If it is unmet, a person is asked, and the call is not denied.
    asks: bool = False
    # Of all that decides whether it is met, so that replay knows a requirement that is unchanged.
    digest: str = ""

    def references(self) -> Iterator[Reference]:
        values = (*self.args.values(), *(v for each in self.result for v in each.values))
        return (value for value in values if isinstance(value, Reference))


@dataclass(frozen=True, slots=True)
class Kept:
    """What is kept of a tool's calls, because other tools require them."""

    # Each set of arguments by which some requirement looks a call up.
    looked_up_by: tuple[tuple[str, ...], ...]
    fields: tuple[Path, ...]


@dataclass(frozen=True, slots=True)
class Total:
    """A cap on the sum of the argument at `sum` over many calls, or on their number."""

    where: str
    # Totals with the same series and the same `per` values count the same calls.
    series: str
    sum: Path | None
    max: Decimal | Reference | None
    ask_above: Decimal | Reference | None
    per: tuple[Reference, ...]
    # None for the delegation tree, and infinite for `forever`.
    within: float | None
    # The longest window of any total in the series, which is how long an entry is needed.
    kept_for: float = 0.0

    @property
    def scope_in_words(self) -> str:
        names = (".".join((each.name, *each.path)).removeprefix("args.") for each in self.per)
        each = f"for each {' and '.join(names)} " if self.per else ""
        if self.within is None or math.isinf(self.within):
            return each + ("in one run" if self.within is None else "over all time")
        return f"{each}within {duration(self.within)}"

    def references(self) -> Iterator[Reference]:
        values = (*self.per, self.max, self.ask_above)
        return (value for value in values if isinstance(value, Reference))


@dataclass(frozen=True, slots=True)
class Rate:
    """At most `count` calls in any `window`, for each value of `per`."""

    # The counter's key in the store: `tool:NAME`, or `rate:NAME` for a shared rate.
    name: str
    count: int
    window: float
    # As the policy wrote it.
    text: str
    per: tuple[Reference, ...] = ()


@dataclass(frozen=True, slots=True)
class Approvers:
    """Who may decide a tool's requests: anyone with one of `roles`, but not `$but_not`."""

    roles: tuple[str, ...] = ()
    but_not: str | None = None


@dataclass(frozen=True, slots=True)
class Remember:
    """Values that a person approved "always" vouch in later runs with the same `per` values."""

    per: tuple[str, ...]
    within: float
    kinds: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class CustomKind:
    """What may vouch for a declared kind of value, beside results, `known` and approvals."""

    prompt: bool = False
    quoted: bool = False
    names: tuple[str, ...] = ()
