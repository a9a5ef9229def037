"""Caps on a sum over many calls. One with a window is in the store, and any other in the tree.

Admission reserves a call's amount. It is given back only if the tool is known to have done nothing.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from decimal import Decimal
from functools import reduce
from typing import Any, NamedTuple

from .._base.business import Rate, Reference, Total
from .._base.numbers import EXACT, amount_text, as_amount
from .._base.outcome import Cause, Refusal, Status
from .._base.policy import Tool
from .._base.ticket import Charge, Doubt, Grounds, Reached
from .._base.values import digest
from .._business.operands import Operands, key_of, values_at
from .state import State


class Claim(NamedTuple):
    """What a call would add to one ledger."""

    ledger: str
    amount: Decimal
    # The limits on that ledger.
    totals: list[Total]


def claims_of(tool: Tool, operands: Operands, spelt_alike: Operands) -> list[Claim]:
    """In the order of locking. In `spelt_alike`, equal arguments have one spelling."""
    by_ledger: dict[str, list[Total]] = {}
    for total in tool.totals:
        by_ledger.setdefault(_ledger(total, spelt_alike), []).append(total)
    claims = []
    for ledger, limits in sorted(by_ledger.items()):
        # Two limits on one sum count the call once. Two sums that share a name both count.
        parts = {total.sum: _amount(total, operands.args) for total in limits}
        claims.append(Claim(ledger, _sum(list(parts.values())), limits))
    return claims


def judge(
    state: State, tool: Tool, claims: Sequence[Claim], operands: Operands, grounds: Grounds
) -> list[Doubt]:
    """Raises past a `max`."""
    doubts, grounds.totals = [], ()
    for ledger, amount, total in ((*claim[:2], each) for claim in claims for each in claim.totals):
        if total.within is None:
            used = Decimal(state.facts.get(ledger) or 0)
        else:
            used = state.shared.total(ledger, total.within)
        reached = EXACT.add(used, amount)
        most, ask_above = (
            None if limit is None else operands.number(limit, total.where, "total")
            for limit in (total.max, total.ask_above)
        )
        shown = None if most is None else amount_text(most)
        grounds.totals = [*grounds.totals, Reached(total.where, amount_text(reached), shown)]
        if most is not None and reached > most:
            raise _past_max(tool, total, used, most)
        if ask_above is not None and reached > ask_above:
            why = f"it brings {_in_words(tool, total)} to {amount_text(reached)}"
            why += f", which is above {amount_text(ask_above)}"
            subject = f"{ledger} {total.within} {amount_text(reached)}"
            doubts.append(Doubt("total", total.where, why, subject))
    return doubts


def fields_read(tool: Tool, operands: Operands) -> dict[str, Any]:
    """The fields of earlier results that its totals read, without which replay cannot judge."""
    read = (each for total in tool.totals for each in total.references() if each.source == "record")
    return {str(each): operands.one(each, tool.where, "total") for each in read}


def reserve(state: State, claims: Sequence[Claim], call: str, grounds: Grounds) -> None:
    for ledger, amount, [total, *_] in claims:
        entry = None
        if total.within is None:
            _add_in_tree(state, ledger, amount)
            state.facts[f"reserved:{call}"] = True
        else:
            entry = state.shared.add_to_total(ledger, amount, total.kept_for, call)
        grounds.charges = [*grounds.charges, Charge(ledger, amount_text(amount), entry)]


def settle(state: State, charges: Sequence[Charge], call: str, *, give_back: bool) -> None:
    """Twice is the same as once."""
    in_tree = any(each.entry is None for each in charges) and state.facts.get(f"reserved:{call}")
    for ledger, amount, entry in charges if give_back else ():
        if entry is not None:
            state.shared.take_from_total(ledger, entry, call)
        elif in_tree:
            _add_in_tree(state, ledger, EXACT.minus(Decimal(amount)))
    if in_tree:
        state.facts[f"reserved:{call}"] = None


def rate_for(tool: Tool, operands: Operands) -> Rate | None:
    """The tool's rate, under the name of the counter for this call's `per` values."""
    if (rate := tool.rate) is None or not rate.per:
        return rate
    return replace(rate, name=f"{rate.name}:{_digest(rate.per, operands, tool.where, 'rate')}")


def _ledger(total: Total, operands: Operands) -> str:
    # The store holds only this digest, so a total can outlast the customer's other data.
    values = _digest(total.per, operands, total.where, "total")
    return f"total:{digest(total.series, total.within is None, values)}"


def _digest(per: Sequence[Reference], operands: Operands, where: str, cause: Cause) -> str:
    return digest([key_of(operands.one(each, where, cause)) for each in per])


def _amount(total: Total, args: Mapping[str, Any]) -> Decimal:
    if total.sum is None:
        return Decimal(1)
    found = [as_amount(value) for value in values_at(dict(args), total.sum)]
    amounts = [amount for amount in found if amount is not None and amount >= 0]
    if len(amounts) < len(found):
        message = f"{'.'.join(total.sum)} must be a number of 0 or more, since it is added up"
        raise Refusal(Status.DENIED, "total", message, total.where, advice="Correct it.")
    return _sum(amounts)


def _sum(amounts: Sequence[Decimal]) -> Decimal:
    return reduce(EXACT.add, amounts)


def _add_in_tree(state: State, ledger: str, amount: Decimal) -> None:
    state.facts[ledger] = amount_text(EXACT.add(Decimal(state.facts.get(ledger) or 0), amount))


def _in_words(tool: Tool, total: Total) -> str:
    """Such as "the total amount for this customer in the last 24 hours", for any reader."""
    what = f"the total {'.'.join(total.sum)}" if total.sum else f"the number of {tool.name} calls"
    names = [str(each).removeprefix("$").removeprefix("args.") for each in total.per]
    whose = f" for this {' and '.join(names)}" if names else ""
    return f"{what}{whose} {_period(total.within)}"


def _period(seconds: float | None) -> str:
    if seconds is None:
        return "in this run"
    if math.isinf(seconds):
        return "so far"
    for unit, size in (("day", 86_400), ("hour", 3_600), ("minute", 60)):
        # "The last day" could be taken for a calendar day, so one of a unit is put in the next.
        if seconds > size and seconds % size == 0:
            return f"in the last {seconds / size:,.0f} {unit}s"
    return f"in the last {seconds:,.10g} seconds"


def _past_max(tool: Tool, total: Total, used: Decimal, most: Decimal) -> Refusal:
    left = amount_text(max(EXACT.subtract(most, used), Decimal(0)))
    message = f"it would take {_in_words(tool, total)} past {amount_text(most)}; {left} is left"
    advice = "Smaller calls count toward the same total. Say what the limit leaves possible."
    remedy = "no approval lifts a `max`"
    return Refusal(Status.LIMITED, "total", message, total.where, remedy, advice=advice)
