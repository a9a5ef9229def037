"""Compares requirements, totals and the keys about questions. Doubt counts as widening."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

from ..._base.business import (
    Approvers,
    Condition,
    CustomKind,
    Reference,
    Remember,
    Requirement,
    Total,
)
from ..._base.changes import (
    NARROWS,
    WIDENS,
    Change,
    Changes,
    amount,
    as_json,
    differs,
    duration,
    entries,
    switch,
    under,
)
from ..._base.numbers import amount_text


def _shown(value: Any) -> str:
    if isinstance(value, Decimal):
        return amount_text(value)
    return str(value) if isinstance(value, Reference) else as_json(value)


def requirement_changes(old: Sequence[Requirement], new: Sequence[Requirement]) -> Changes:
    before, after = ({each.name: each for each in listed} for listed in (old, new))
    for name in {**before, **after}:
        if name not in after:
            yield Change(WIDENS, "is no longer required", (name,))
        elif name not in before:
            yield Change(NARROWS, f"now needs a call of {' or '.join(after[name].calls)}", (name,))
        else:
            yield from under(name, _requirement(before[name], after[name]))


def _requirement(old: Requirement, new: Requirement) -> Changes:
    # With fewer tools, a later call of the one that is gone no longer cancels an earlier record.
    if set(old.calls) != set(new.calls):
        words = f"is met by {' or '.join(new.calls)}, not by {' or '.join(old.calls)}"
        yield Change(WIDENS, words, ("call",))
    # Nor does a later call with other arguments, once more of them have to match.
    matched = differs(WIDENS, "is looked up by {new}, not by {old}")
    pairs = (
        ", ".join(f"{key} = {_shown(value)}" for key, value in sorted(each.args.items()))
        or "nothing"
        for each in (old, new)
    )
    yield from under("args", matched(*pairs))
    for direction, words, these, those in (
        (WIDENS, "no longer needs", old.result, new.result),
        (NARROWS, "now needs", new.result, old.result),
    ):
        for each in these:
            if not any(_implies(other, each) for other in those):
                yield Change(
                    direction, f"{words} {_in_words(each)}", ("result", ".".join(each.path))
                )
    yield from under("within", amount("the age of that call", duration)(old.within, new.within))
    once = switch(NARROWS, "that call now permits only one", "that call now permits any number")
    yield from under("once", once(old.once, new.once))
    asks = switch(WIDENS, "a person may now waive it", "nobody may waive it now")
    yield from under("otherwise", asks(old.asks, new.asks))


def _implies(strict: Condition, loose: Condition) -> bool:
    if (strict.path, strict.test) != (loose.path, loose.test):
        return False
    these, those = set(map(_shown, strict.values)), set(map(_shown, loose.values))
    if strict.test in ("is", "not"):
        return these <= those if strict.test == "is" else these >= those
    pair = strict.values[0], loose.values[0]
    return _is_at_most(*(pair if strict.test == "at_most" else reversed(pair)))


def _is_at_most(one: Any, other: Any) -> bool:
    """For limits, of which None is the highest. Two `$names` cannot be compared."""
    if isinstance(one, Decimal) and isinstance(other, Decimal):
        return one <= other
    return other is None or bool(one == other)


def _in_words(condition: Condition) -> str:
    test = {"is": "to be", "not": "not to be"}.get(condition.test)
    test = test or f"to be {condition.test.replace('_', ' ')}"
    values = " or ".join(map(_shown, condition.values))
    return f"{'.'.join(condition.path) or 'the result'} {test} {values}"


def total_changes(old: Sequence[Total], new: Sequence[Total]) -> Changes:
    for direction, words, these, those in (
        (WIDENS, "no longer", old, new),
        (NARROWS, "now", new, old),
    ):
        for total in these:
            for key, verb in (("max", "refuses"), ("ask_above", "asks")):
                limit = getattr(total, key)
                if limit is not None and not any(_holds(each, total, key) for each in those):
                    yield Change(direction, f"{words} {verb} past {_total_words(total, limit)}")


def _holds(strict: Total, loose: Total, key: str) -> bool:
    """Whether `strict` stops all that the limit under `key` of `loose` does."""
    if (strict.series, strict.sum, strict.per) != (loose.series, loose.sum, loose.per):
        return False
    if (strict.within is None) != (loose.within is None):
        return False
    limits = (strict.max,) if key == "max" else (strict.max, strict.ask_above)
    is_as_long = (strict.within or 0) >= (loose.within or 0)
    return is_as_long and any(_is_at_most(each, getattr(loose, key)) for each in limits)


def _total_words(total: Total, limit: Any) -> str:
    what = f"a sum of {_shown(limit)} in {'.'.join(total.sum)}" if total.sum else None
    shared = f" (shared as {total.series[5:]})" if total.series.startswith("name:") else ""
    return f"{what or f'{_shown(limit)} calls'} {total.scope_in_words}{shared}"


def approver_changes(old: Approvers, new: Approvers) -> Changes:
    if old.roles and new.roles:
        roles = entries("the role {} may now decide", "the role {} may no longer decide")
        yield from under("roles", roles(old.roles, new.roles))
    else:
        needed = switch(NARROWS, "deciding now needs a role", "deciding needs no role now")
        yield from under("roles", needed(bool(old.roles), bool(new.roles)))
    barred = entries("${} may no longer decide", "${} may now decide", more=NARROWS)
    yield from under(
        "except", barred(*([each.but_not] if each.but_not else [] for each in (old, new)))
    )


def remember_changes(old: Remember | None, new: Remember | None) -> Changes:
    on = switch(WIDENS, "a person may now approve a value always", "nothing is remembered now")
    yield from on(old is not None, new is not None)
    if old is not None and new is not None:
        per = entries("is now kept apart by ${}", "is now shared across ${}", more=NARROWS)
        yield from under("per", per(old.per, new.per))
        yield from under("within", amount("the time", duration)(old.within, new.within))
        kinds = entries("now remembers the kind {}", "no longer remembers the kind {}")
        yield from under("kinds", kinds(old.kinds, new.kinds))


def kind_changes(old: Mapping[str, CustomKind], new: Mapping[str, CustomKind]) -> Changes:
    def sources(kind: CustomKind) -> list[str]:
        words = ["the prompt"] * kind.prompt + ["quoted text"] * kind.quoted
        return [*words, *(f"${name}" for name in kind.names)]

    for name in {**old, **new}:
        if name not in new:
            words = "is no longer declared, so any word of the prompt and any bound value vouches"
            yield Change(WIDENS, words, (name,))
        elif name not in old:
            yield Change(NARROWS, "now only what `from` lists vouches for it", (name,))
            if new[name].quoted:
                yield Change(WIDENS, "quoted text now vouches, however short", (name,))
        else:
            compare = entries("{} now vouches", "{} no longer vouches")
            yield from under(name, compare(sources(old[name]), sources(new[name])))
