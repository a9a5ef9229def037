"""Tells a value that an event loop can work through at once from one that would stall it."""

from __future__ import annotations

from typing import Any

from .._base.binding import Shaped
from .._output.render import Encoded

# About a millisecond of work, counted in characters. Each item of a list or an object adds to it.
_BUDGET = 16_000
_AN_ITEM = 50
_SCALARS = (int, float, bool, type(None))


def is_small(value: object) -> bool:
    """False for any object but JSON's, since turning it into JSON can run any code."""
    if value is None:
        return True
    if type(value) is str:
        return len(value) <= _BUDGET
    if type(value) is Encoded:
        return value.size <= _BUDGET
    left = _BUDGET
    unread: list[Any] = [value]
    for each in unread:
        kind = type(each)
        if kind is str:
            left -= len(each)
        elif kind is dict or kind is list or kind is tuple:
            if (left := left - _AN_ITEM * len(each)) < 0:
                return False
            unread += each.values() if kind is dict else each
        elif kind is Shaped:
            unread.append(each.data)
        elif kind not in _SCALARS:
            return False
    return left >= 0
