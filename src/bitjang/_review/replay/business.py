"""Judges a recorded call by the business rules, as far as the trail shows what they read."""

from __future__ import annotations

from datetime import datetime
from typing import Any

from ..._audit import EVERY_ARGUMENT
from ..._base.outcome import Decision, Verdict
from ..._base.policy import Tool
from ..._runtime.recorded_totals import RecordedTotals
from ..records import Record, counts_in_totals
from .recorded import Unknowable, has_checked_args


class Business:
    def __init__(self) -> None:
        self._totals = RecordedTotals()
        # The series to which a call has added an amount that the trail does not show.
        self._incomplete: set[str] = set()

    def by_totals(self, record: Record, tool: Tool, tree: str) -> Decision | Unknowable | None:
        """Call it once for each record, in order. Sums are of the calls that really ran."""
        if not tool.totals or record.get("replayed") or not has_checked_args(record):
            return None
        counts = counts_in_totals(record)
        try:
            values = _values(record, tool)
        except Unknowable as gap:
            self._incomplete.update(total.series for total in tool.totals if counts)
            return gap
        at = datetime.fromisoformat(record["time"]).timestamp()
        decision = self._totals.judge(tool, tree, at, values, counts)
        is_refused = decision is not None and decision.verdict is Verdict.DENY
        if not is_refused and any(total.series in self._incomplete for total in tool.totals):
            return Unknowable("the trail does not show what an earlier call added to its total")
        return decision


def judge(record: Record, tool: Tool, by_totals: Decision | Unknowable | None) -> Decision | None:
    """For a call whose arguments pass. None if no business rule objects. Raises `Unknowable`."""
    asked = None
    for requirement in tool.requires:
        met = record.get("requires", {}).get(requirement.digest)
        if met is None:
            raise Unknowable(
                f"it was not judged by `{requirement.name}`, and no result is recorded"
            )
        if not met:
            reason = f"{requirement.where}: the requirement `{requirement.name}` was unmet"
            if not requirement.asks:
                return Decision(Verdict.DENY, reason)
            asked = Decision(Verdict.ASK, reason)
    if isinstance(by_totals, Unknowable):
        raise by_totals
    if tool.totals and not has_checked_args(record):
        raise Unknowable("it was refused before its amount was read")
    return asked if by_totals is None else by_totals


def _values(record: Record, tool: Tool) -> dict[str, Any]:
    """What the tool's totals read, as the kernel's operands."""
    altered = set(record.get("altered") or ())
    bind, read = {**record.get("labels", {}), **record.get("bind", {})}, record.get("read", {})
    records: dict[str, Any] = {}
    arguments = {EVERY_ARGUMENT, *(total.sum[0] for total in tool.totals if total.sum)}
    for each in (each for total in tool.totals for each in total.references()):
        if each.source == "args":
            arguments.add(each.path[0])
        elif str(each) in altered or not (each.name in bind or str(each) in read):
            raise Unknowable(f"the trail does not hold the value of {each}")
        elif each.source == "record":
            holder = records.setdefault(each.name, {})
            for step in each.path[:-1]:
                holder = holder.setdefault(step, {})
            holder[each.path[-1]] = read[str(each)]
    if arguments & altered:
        raise Unknowable("an argument that a total reads was masked or cut in the trail")
    return {"args": record["args"], "bind": bind, "records": records}
