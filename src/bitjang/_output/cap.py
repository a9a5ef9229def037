"""Fits a value into a number of bytes, keeping its structure, its head and its tail.

Only what is kept gets copied and sanitised, so the work follows the budget and not the value.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import orjson

from .jsonable import distinct, jsonable
from .sanitise import sanitise
from .tags import defuse

# Any value can be cut to this many bytes: a number, or a bare note of what was omitted.
_SMALLEST_CUT = 48
# How many characters are read for each byte of a budget, since sanitising may remove most.
_READ_AHEAD = 16


def serialise(value: Any) -> str:
    return defuse(orjson.dumps(value).decode())


def cap(value: Any, budget: int, *, spare: int = 0) -> tuple[Any, bool]:
    """Returns `value` sanitised and cut to `budget` bytes of JSON, and whether it was cut.

    A cut value leaves `spare` bytes of the budget unused, for saying so.
    """
    if whole := _whole_if_fits(value, budget):
        return whole.value, False
    room = budget = budget - spare
    while True:
        part = _cut(value, max(room, _SMALLEST_CUT))
        if part.size <= budget or room <= _SMALLEST_CUT:
            return part.value, True
        # Keys that sanitising made equal were numbered, which took room.
        room -= max(part.size - budget, budget // 20)


@dataclass(slots=True)
class _Part:
    value: Any
    size: int


@dataclass(slots=True)
class _Entry:
    """A member of a list or an object. `overhead` is its key, colon and comma."""

    key: str
    value: Any
    overhead: int
    kept: _Part | None = None


class _TooBig(Exception):
    pass


def _with_size(value: Any) -> _Part:
    return _Part(value, len(serialise(value).encode()))


def _builtin(value: Any) -> Any:
    return value if type(value) in (str, dict, list, tuple) else jsonable(value)


def _whole_if_fits(value: Any, budget: int) -> _Part | None:
    """All of `value`, sanitised, if it fits. It gives up as soon as it cannot."""
    room = budget

    def copy(value: Any) -> Any:
        nonlocal room
        value = _builtin(value)
        if isinstance(value, str):
            if len(value) > budget * _READ_AHEAD:
                raise _TooBig
            value = sanitise(value)
            room -= len(value) + 1
        room -= 1
        if room < 0:
            raise _TooBig
        if isinstance(value, dict):
            return distinct(zip(map(copy, value), map(copy, value.values()), strict=True))
        return list(map(copy, value)) if isinstance(value, list | tuple) else value

    try:
        part = _with_size(copy(value))
    except _TooBig:
        return None
    return part if part.size <= budget else None


def _omitted(count: int, what: str) -> str:
    return f"[... {count} {what} omitted ...]"


def _cut(value: Any, budget: int) -> _Part:
    value = _builtin(value)
    if isinstance(value, str):
        return _cut_text(value, budget)
    if not isinstance(value, dict | list | tuple):
        return _with_size(value)

    what = "keys" if isinstance(value, dict) else "items"
    entries, room = _choose_entries(value, budget)
    # What needs less than an equal share stays whole, and leaves more for the rest.
    large = [entry for entry in entries if entry.kept is None]
    while large:
        share = room // len(large)
        for entry in large:
            entry.kept = _whole_if_fits(entry.value, share)
            room -= entry.kept.size if entry.kept else 0
        before, large = len(large), [entry for entry in large if entry.kept is None]
        if len(large) == before:
            break
    for done, entry in enumerate(large):
        share = room // (len(large) - done)
        entry.kept = _whole_if_fits(entry.value, share) or _cut(entry.value, share)
        room -= entry.kept.size

    head, tail = entries[::2], entries[1::2][::-1]
    pairs = [(entry.key, entry.kept.value) for entry in head + tail if entry.kept]
    if missing := len(value) - len(pairs):
        pairs.insert(len(head), ("...", _omitted(missing, what)))
    return _with_size(distinct(pairs) if what == "keys" else [item for _, item in pairs])


def _choose_entries(value: Any, budget: int) -> tuple[list[_Entry], int]:
    """The entries to show, from the two ends in turn, and the room for those not yet `kept`."""
    # An object's small fields, such as a cursor, matter however large their siblings are.
    if isinstance(value, dict) or len(value) == 1:
        entries, room = _take_entries(value, budget - 1, most=_SMALLEST_CUT, least=_SMALLEST_CUT)
        if len(entries) == len(value):
            return entries, room
    # Rows are worth more whole, so one is cut only if it is huge or much room would go unused.
    room = budget - len(f'{{"...":"{_omitted(len(value), "items")}"}}')
    return _take_entries(
        value, room, most=max(room // 3, _SMALLEST_CUT), least=max(room // 8, _SMALLEST_CUT)
    )


def _take_entries(value: Any, room: int, *, most: int, least: int) -> tuple[list[_Entry], int]:
    """The entries that fit in `room`, and the room that the whole ones leave.

    An entry larger than `most` will be cut. It is taken only if at least `least` is left for it.
    """
    entries = []
    reserved = 0
    for entry in _from_both_ends(value, key_budget=max(room // 4, _SMALLEST_CUT)):
        allowed = min(most, room - reserved - entry.overhead)
        entry.kept = _whole_if_fits(entry.value, allowed)
        if entry.kept:
            room -= entry.kept.size
        elif allowed >= least:
            reserved += allowed
        else:
            break
        room -= entry.overhead
        entries.append(entry)
    return entries, room


def _from_both_ends(value: Any, key_budget: int) -> Iterator[_Entry]:
    members = value.items() if isinstance(value, dict) else value
    in_turn = chain.from_iterable(zip(members, reversed(members), strict=True))
    for member in islice(in_turn, len(value)):
        if isinstance(value, dict):
            key = _whole_if_fits(member[0], key_budget) or _cut_text(member[0], key_budget)
            yield _Entry(key.value, member[1], key.size + 2)
        else:
            yield _Entry("", member, 1)


def _cut_text(text: str, budget: int) -> _Part:
    window = min(budget * _READ_AHEAD, len(text) // 2)
    head, tail = sanitise(text[:window]), sanitise(text[len(text) - window :])

    def keeping(count: int) -> str:
        start, end = head[:count], tail[-count:] if count else ""
        return start + _omitted(len(text) - len(start) - len(end), "characters") + end

    counts = range(1, min(window, budget) + 1)
    count = bisect_right(counts, budget, key=lambda count: _with_size(keeping(count)).size)
    # An invisible character is kept only beside certain others, which the cut may have removed.
    return _with_size(sanitise(keeping(count)))
