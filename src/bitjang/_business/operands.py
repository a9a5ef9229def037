"""Gives the `$names` of a business rule their values in one call, and compares values."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from .._base.business import Path, Reference
from .._base.numbers import amount_text, as_amount, as_decimal
from .._base.outcome import Cause, Refusal, Status
from .._base.values import digest

# Text that spells a number as JSON would. "007" and "1e3" are more likely ids.
_PLAIN_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?")
_SEALED = "\0secret "


def values_at(value: Any, path: Path) -> Iterator[Any]:
    """Lists on the way are entered, and `*` is every value of an object.

    A gap gives None, and so does an empty list, which would otherwise go unseen beside others.
    """
    if isinstance(value, list):
        for item in value or [None]:
            yield from values_at(item, path)
    elif not path:
        yield value
    elif not isinstance(value, dict):
        yield None
    else:
        inner = list(value.values()) if path[0] == "*" else value.get(path[0])
        yield from values_at(inner, path[1:])


def key_of(value: Any) -> str:
    """The same for 7, 7.0 and "7", since an id may come as a number or as text."""
    if isinstance(value, str):
        return value.removeprefix(_SEALED) if value.startswith(_SEALED) else digest("", value)
    number = as_decimal(value)
    return digest(value) if number is None else digest("", amount_text(number))


def sealed(value: Any, mask: Callable[[Any], Any] = lambda text: text) -> Any:
    """`value`, with a stand-in for each text that holds a secret. The two are still equal.

    Text that looks like a stand-in gets one too, or it could pass for any value. So whatever comes
    from a model or a tool goes through here once, before it is compared.
    """
    if isinstance(value, list):
        return [sealed(item, mask) for item in value]
    if isinstance(value, dict):
        return {sealed(name, mask): sealed(item, mask) for name, item in value.items()}
    if isinstance(value, str) and (value.startswith(_SEALED) or mask(value) != value):
        return _SEALED + digest("", value)
    return value


def equal(one: Any, other: Any) -> bool:
    for text, number in ((one, other), (other, one)):
        if isinstance(text, str) and not isinstance(number, str) and _PLAIN_NUMBER.fullmatch(text):
            return as_decimal(text) == as_decimal(number)
    return key_of(one) == key_of(other)


def surely_differs(value: Any, forbidden: Any) -> bool:
    """For `not`, where any other spelling or type of the forbidden value would be a way round."""
    # A typed result spells a missing field as null.
    if value is None or forbidden is None:
        return value is not None
    if isinstance(value, dict) or isinstance(forbidden, dict) or equal(value, forbidden):
        return False
    if isinstance(forbidden, bool):
        return _loosely(value) == _loosely(not forbidden)
    return _loosely(value) != _loosely(forbidden)


def _loosely(value: Any) -> Decimal | str:
    text = unicodedata.normalize("NFKC", str(value)).strip().casefold()
    number = as_decimal({"true": 1, "false": 0}.get(text, text))
    return text if number is None else number


@dataclass(slots=True)
class Operands:
    """`where` and `cause` are those of the rule that reads them. Each method raises a `Refusal`."""

    args: Mapping[str, Any]
    bind: Mapping[str, Any]
    # The kept fields of each requirement's record.
    records: dict[str, Any] = field(default_factory=dict)

    def each(self, operand: Any, where: str, cause: Cause) -> list[Any]:
        """One value, or every item of an argument that is a list."""
        if not isinstance(operand, Reference):
            return [operand]
        if operand.source == "args":
            found = list(values_at(dict(self.args), operand.path))
        else:
            holder = self.bind if operand.source == "bind" else self.records
            found = list(values_at(holder.get(operand.name), operand.path))
        # An application may well bind "" for a visitor who has not signed in.
        if None in found or (operand.source == "bind" and "" in found):
            raise _unusable(operand, "has no value", where, cause)
        if len(found) > 1 and operand.source != "args":
            raise _unusable(operand, "has several values", where, cause)
        return found if operand.source == "record" else list(map(sealed, found))

    def one(self, operand: Any, where: str, cause: Cause) -> Any:
        first, *others = self.each(operand, where, cause)
        if others:
            raise _unusable(operand, "has several values", where, cause)
        return first

    def number(self, operand: Any, where: str, cause: Cause) -> Decimal:
        if (number := as_amount(self.one(operand, where, cause))) is None:
            raise _unusable(operand, "is no number", where, cause)
        return number


def _unusable(reference: Reference, problem: str, where: str, cause: Cause) -> Refusal:
    message = f"the call cannot be checked, because {reference.in_words} {problem}"
    remedy = {
        "bind": f"pass one value for it in bind={{{reference.name!r}: ...}}",
        "record": f"the required call's result must hold {reference} once",
        "args": f"the rule reads {reference}",
    }[reference.source]
    advice = "Call again with one value for it." if reference.source == "args" else ""
    return Refusal(Status.DENIED, cause, message, where, remedy, advice=advice)
