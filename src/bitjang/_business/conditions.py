"""Judges the fields of an earlier result by a requirement's conditions."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from itertools import product
from math import prod
from typing import Any, NamedTuple

from .._base.business import Condition, Path
from .._base.numbers import as_amount
from .._base.outcome import Refusal, Status
from .operands import Operands, equal, surely_differs

# Each item of a list argument is judged apart. A call that needs more than this is refused.
MAX_COMBINATIONS = 1_000
_MISSING = object()


class _Test(NamedTuple):
    """A condition, with values in place of its `$names`."""

    condition: Condition
    values: Sequence[Any]


def only(value: Any, paths: Collection[Path]) -> Any:
    """`value` with nothing but the fields at `paths`. Its lists keep their items apart."""
    if () in paths:
        return value
    if isinstance(value, list):
        return [only(item, paths) for item in value]
    fields = value.items() if isinstance(value, dict) else ()
    below = (
        (key, item, [path[1:] for path in paths if path[0] in (key, "*")]) for key, item in fields
    )
    return {key: only(item, rest) for key, item, rest in below if rest}


def combinations(choices: Sequence[Sequence[Any]], where: str) -> Iterator[tuple[Any, ...]]:
    if prod(map(len, choices)) > MAX_COMBINATIONS:
        message = f"its lists give more than {MAX_COMBINATIONS:,} combinations to check"
        advice = "Split it into smaller calls."
        raise Refusal(Status.DENIED, "requirement", message, where, advice=advice)
    return product(*choices)


def all_unmet(
    fields: Any, conditions: Sequence[Condition], operands: Operands
) -> Iterator[Condition]:
    """The others would hold if these were left out."""
    left = list(conditions)
    while left:
        choices = [_tests(condition, operands) for condition in left]
        failures = (_unmet(fields, tests, 0) for tests in combinations(choices, left[0].where))
        if (unmet := next(filter(None, failures), None)) is None:
            return
        yield unmet.condition
        left.remove(unmet.condition)


def _tests(condition: Condition, operands: Operands) -> list[_Test]:
    """One test for each item of a list argument, since every item needs a match."""
    found = [operands.each(each, condition.where, "requirement") for each in condition.values]
    if condition.test == "not":
        return [_Test(condition, [value for values in found for value in values])]
    return [_Test(condition, values) for values in combinations(found, condition.where)]


def _unmet(value: Any, tests: Sequence[_Test], depth: int) -> _Test | None:
    """`value` is what stands at the first `depth` steps of each test's path."""
    if isinstance(value, list):
        return _unmet_in_list(value, tests, depth)
    deeper: dict[str, list[_Test]] = {}
    for test in tests:
        if len(test.condition.path) > depth:
            deeper.setdefault(test.condition.path[depth], []).append(test)
        elif value is _MISSING or not _passes(value, test):
            return test
    fields = value if isinstance(value, dict) else {}
    for step, group in deeper.items():
        inner = list(fields.values()) if step == "*" else fields.get(step, _MISSING)
        if unmet := _unmet(inner, group, depth + 1):
            return unmet
    return None


def _unmet_in_list(items: list[Any], tests: Sequence[_Test], depth: int) -> _Test | None:
    """`not` must hold for every item, and all other conditions for one and the same item."""
    if not items:
        return tests[0]
    forbidding = [test for test in tests if test.condition.test == "not"]
    wanting = [test for test in tests if test.condition.test != "not"]
    for item in items if forbidding else ():
        if unmet := _unmet(item, forbidding, depth):
            return unmet
    failures = []
    for item in items if wanting else ():
        if (unmet := _unmet(item, wanting, depth)) is None:
            return None
        failures.append(unmet)
    # The item that came closest tells best what is wrong.
    return max(failures, key=wanting.index, default=None)


def _passes(value: Any, test: _Test) -> bool:
    kind = test.condition.test
    if kind == "is":
        return any(equal(value, each) for each in test.values)
    if kind == "not":
        return all(surely_differs(value, each) for each in test.values)
    number, bound = as_amount(value), as_amount(test.values[0])
    if number is None or bound is None:
        return False
    return number >= bound if kind == "at_least" else number <= bound
