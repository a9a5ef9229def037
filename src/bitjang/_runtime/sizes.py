"""Tells a value that an event loop can work through at once from one that would stall it."""

from __future__ import annotations

from .._base.binding import Shaped
from .._output.render import Encoded

# About a millisecond of work, counted in characters. Each item of a list or an object adds to it.
_BUDGET = 16_000
_AN_ITEM = 50
_SCALARS = (int, float, bool, type(None))


def is_small(value: object) -> bool:
    """False for any object but JSON's, since turning it into JSON can run any code."""
    if type(value) is str:
        return len(value) <= _BUDGET
    if type(value) is Encoded:
        return value.size <= _BUDGET
    left, unread = _BUDGET, [value]
    for each in unread:
        if type(each) is str:
            left -= len(each)
        elif type(each) is dict or type(each) is list or type(each) is tuple:
            if (left := left - _AN_ITEM * len(each)) >= 0:
                unread += each.values() if type(each) is dict else each
        elif type(each) is Shaped:
            unread.append(each.data)
        elif type(each) not in _SCALARS:
            return False
        if left < 0:
            return False
    return True
