"""Models send "" or null for an optional argument that they mean to leave out."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, TypeVar

from .._base.binding import Binding
from .._base.outcome import Refusal
from .._base.policy import Argument
from .._base.values import parse

T = TypeVar("T")
Place = tuple[str | int, ...]
# Each blank costs one more check of the whole call.
_MOST_BLANKS = 24


def without_blanks(binding: Binding, sent: object, check: Callable[[Any], T]) -> T | None:
    """For a call that was refused: what `check` gives if the blanks that it refuses are left out.

    None if that does not help, as when the parameter is required.
    """
    try:
        # With no schema nothing is known to be optional, and nothing checks what is left out.
        if not binding.signature.schema:
            return None
        blanks = list(islice(_blanks(binding.tool.args, parse(sent), ()), _MOST_BLANKS))
        passed = check(_without(sent, blanks)) if blanks else None
    except Exception:  # It is still refused, or the tool's own type has no schema.
        return None
    # A blank that passes may mean something, such as "clear this field", so it stays.
    for place in list(blanks) if len(blanks) > 1 else ():
        with suppress(Refusal):
            others = [each for each in blanks if each != place]
            passed, blanks = check(_without(sent, others)), others
    return passed


def _blanks(listed: Mapping[str, Argument], value: Any, place: Place) -> Iterator[Place]:
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _blanks(listed, item, (*place, index))
    for name, item in value.items() if isinstance(value, dict) else ():
        if (argument := listed.get(name)) is None or argument.fixed is not None:
            continue
        if item is None or item == "":
            yield (*place, name)
        elif argument.fields is not None:
            yield from _blanks(argument.fields, item, (*place, name))


def _without(sent: object, places: Sequence[Place]) -> dict[str, Any]:
    copy = parse(sent)
    for *steps, last in places:
        holder: Any = copy
        for step in steps:
            holder = holder[step]
        del holder[last]
    return copy
