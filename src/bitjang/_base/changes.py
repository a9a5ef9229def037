"""What `bitjang diff` reports, and makers of the functions that compare one setting."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Collection, Iterable, Iterator
from enum import Enum
from operator import contains
from typing import Any, NamedTuple


class Direction(Enum):
    WIDENS = "Widens"
    NARROWS = "Narrows"
    NEITHER = "Changes no right"

    @property
    def opposite(self) -> Direction:
        return {WIDENS: NARROWS, NARROWS: WIDENS}.get(self, self)


WIDENS, NARROWS, NEITHER = Direction


class Change(NamedTuple):
    direction: Direction
    words: str
    # Where it stands in the policy.
    keys: tuple[str, ...] = ()


Changes = Iterator[Change]
# Called with the old value and the new.
Comparison = Callable[[Any, Any], Changes]
# Whether a list already allows all that an entry does.
Covers = Callable[[Collection[Any], Any], bool]


def under(key: str, changes: Iterable[Change]) -> Changes:
    """Places `changes` below `key` in the policy."""
    return (change._replace(keys=(key, *change.keys)) for change in changes)


def as_json(value: Any) -> str:
    """Unlike `==`, this tells 1 from true."""
    return json.dumps(value, ensure_ascii=False, sort_keys=True, default=str)


def differs(direction: Direction, words: str) -> Comparison:
    """Reports any difference as `direction`. `words` may hold {old} and {new}."""

    def compare(old: Any, new: Any) -> Changes:
        if as_json(old) != as_json(new):
            yield Change(direction, words.format(old=_shown(old), new=_shown(new)))

    return compare


def switch(when_on: Direction, on: str, off: str) -> Comparison:
    def compare(old: bool, new: bool) -> Changes:
        if old != new:
            yield Change(when_on, on) if new else Change(when_on.opposite, off)

    return compare


def amount(
    words: str,
    show: Callable[[Any], str] = "{:,}".format,
    *,
    more: Direction = WIDENS,
    none: float = math.inf,
) -> Comparison:
    """Compares a number. Growth counts as `more`, and an unset value as `none`.

    If `none` is NaN, an unset value cannot be compared, so the change counts as widening.
    """

    def compare(old: float | None, new: float | None) -> Changes:
        if old != new:
            growth = (none if new is None else new) - (none if old is None else old)
            direction = more if growth > 0 else more.opposite if growth < 0 else WIDENS
            before, after = ("none" if each is None else show(each) for each in (old, new))
            yield Change(direction, f"{words} goes from {before} to {after}")

    return compare


def entries(
    added: str,
    removed: str,
    covers: Covers = contains,
    *,
    more: Direction = WIDENS,
) -> Comparison:
    """Compares a list. An entry that the other list `covers` is no change."""

    def compare(old: Collection[Any], new: Collection[Any]) -> Changes:
        for direction, words, these, those in (
            (more, added, new, old),
            (more.opposite, removed, old, new),
        ):
            for entry in sorted(set(these), key=str):
                if not covers(those, entry):
                    yield Change(direction, words.format(entry))

    return compare


def allowlist(what: str, covers: Covers = contains) -> Comparison:
    return entries(f"now allows {what} {{}}", f"no longer allows {what} {{}}", covers)


def optional(added: str, removed: str, changed: Comparison) -> Comparison:
    """Compares a restriction that may be absent. `changed` decides if both versions have it."""

    def compare(old: Any, new: Any) -> Changes:
        if old is not None and new is not None:
            yield from changed(old, new)
        elif new is not None:
            yield Change(NARROWS, added.format(_shown(new)))
        elif old is not None:
            yield Change(WIDENS, removed.format(_shown(old)))

    return compare


def duration(seconds: float) -> str:
    for unit, size in (("d", 86_400), ("h", 3_600), ("m", 60)):
        if seconds >= size and seconds % size == 0:
            return f"{seconds / size:g}{unit}"
    return f"{seconds:.10g}s"


def _shown(value: Any) -> Any:
    return "none" if value is None else ", ".join(value) if isinstance(value, tuple) else value
