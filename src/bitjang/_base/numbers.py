"""Numbers as exact decimals, however JSON or a string spells them."""

from __future__ import annotations

import re
from decimal import MAX_EMAX, MAX_PREC, MIN_EMIN, Context, Decimal

_DECIMAL = re.compile(r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]{1,6})?")
EXACT = Context(prec=MAX_PREC, Emax=MAX_EMAX, Emin=MIN_EMIN)
# No float is this long. A longer number is not written out, since "1e999999" would be slow.
_MAX_DIGITS = 310
# The most digits of an amount, on each side of its point.
_AMOUNT_DIGITS = 40


def as_decimal(value: object) -> Decimal | None:
    """None if it is no finite number. A float counts as it is written, so 0.1 equals "0.10"."""
    if isinstance(value, int):
        return None if isinstance(value, bool) else Decimal(value)
    if isinstance(value, float | Decimal | str) and _DECIMAL.fullmatch(text := str(value)):
        return Decimal(text)
    return None


def as_amount(value: object) -> Decimal | None:
    """As `as_decimal`, but None for a number so large or so fine that adding it would be slow."""
    number = as_decimal(value)
    if number is None:
        return None
    number = number.normalize(EXACT) if number else Decimal(0)
    places = -int(number.as_tuple().exponent)
    return number if number.adjusted() < _AMOUNT_DIGITS >= places else None


def amount_text(number: Decimal) -> str:
    return f"{number.normalize(EXACT):f}"


def canonical_number(value: object) -> object:
    """One JSON value for all spellings of a number, and for no other number.

    It is an integer or a float where that is exact, and otherwise the digits as a string.
    Anything that is no number is returned as it is.
    """
    number = as_decimal(value)
    if number is None:
        return value
    number = number.normalize(EXACT)
    if number.adjusted() < _MAX_DIGITS and number == number.to_integral_value():
        return int(number)
    return float(number) if as_decimal(float(number)) == number else str(number)
