"""Loops: a call, or a cycle of up to four, repeated with unchanged results.

`Node.recent` holds [tick, call digest, result digest, patient until] for the last calls, in the
order of admission. The result is None until the call ends. The last field is set for a poller.
"""

from __future__ import annotations

from typing import Any

from .state import Node

_LONGEST_CYCLE = 4
_ROUNDS = 3
_KEPT = _ROUNDS * _LONGEST_CYCLE
# The lengths of cycle to try, by the longest for which there are enough entries.
_PERIODS = [tuple(range(1, min(longest, _LONGEST_CYCLE) + 1)) for longest in range(_KEPT)]
WARNING = (
    "You have now made the same calls three times with the same results, and a fourth round will "
    "be refused. Do something else, or answer with what you have."
)


def repeated(node: Node, call: str, now: float) -> list[Any] | None:
    """The entry that `call` would repeat, if it would be part of a fourth round."""
    recent = node.recent
    for period in _PERIODS[len(recent) // _ROUNDS]:
        if recent[-period][1] == call and _cycles(recent, period, (_ROUNDS - 1) * period, now):
            return recent[-period]
    return None


def begin(node: Node, entry: list[Any]) -> None:
    node.recent.append(entry)
    if len(node.recent) > _KEPT:
        del node.recent[0]


def end(node: Node, tick: int, result: str, poll: float | None, now: float) -> bool:
    """Notes a call's result. True if the call was part of a third round."""
    recent = node.recent
    index = len(recent) - 1
    while index >= 0 and recent[index][0] != tick:
        index -= 1
    if index < 0:
        return False
    entry = recent[index]
    entry[2] = result
    if poll is not None:
        same = (each[3] for each in reversed(recent[:index]) if each[1:3] == entry[1:3])
        entry[3] = next(same, None) or now + poll
    for period in _PERIODS[index // (_ROUNDS - 1)]:
        if recent[index - period][1] == entry[1] and _cycles(
            recent[: index + 1], period, (_ROUNDS - 2) * period + 1, now
        ):
            return True
    return False


def _cycles(recent: list[list[Any]], period: int, count: int, now: float) -> bool:
    """Whether each of the last `count` entries is the one `period` before it, and none polls."""
    return all(
        recent[-back][2] is not None and recent[-back][1:3] == recent[-back - period][1:3]
        for back in range(1, count + 1)
    ) and not any(entry[3] is not None and entry[3] > now for entry in recent[-period:])
