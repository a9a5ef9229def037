"""Counts the questions that people were asked, and what came of each."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from ..records import VOUCHER_CODES, Record

# A kind, and a value of it in its normal form.
Value = tuple[str, str]

MAX_QUESTIONS = 200_000
# A record lists no more values than this, so a longer list may be incomplete.
_MOST_VALUES = 20


@dataclass(slots=True)
class Question:
    run: str = ""
    tool: str = ""
    # The times are those of a stored request. An approver's wait is not recorded.
    asked: datetime | None = None
    decided: datetime | None = None
    # `approved`, `rejected`, `unreported` or `unanswered`.
    answer: str = "unanswered"
    values: tuple[Value, ...] = ()
    only_for_values: bool = False

    @property
    def wait(self) -> float | None:
        if self.asked is None or self.decided is None:
            return None
        return max(0.0, (self.decided - self.asked).total_seconds())


class Questions:
    """A stored request is one question, however often its call is repeated."""

    def __init__(self) -> None:
        self._by_id: dict[str | int, Question] = {}
        self.revoked: set[Value] = set()
        self.overflowed = False

    def asked(self) -> list[Question]:
        """Leaves out the decisions on requests that were made before the period."""
        return [each for each in self._by_id.values() if each.run]

    def doubted(self) -> set[Value]:
        """The values that somebody said no to, or may have."""
        refused = (q for q in self._by_id.values() if q.answer in ("rejected", "unreported"))
        return self.revoked | {value for each in refused for value in each.values}

    def add_result(self, record: Record, root: str) -> None:
        approval, cause = record.get("approval"), record.get("cause")
        # A request that has expired, or is unknown, is a refusal too, but nobody was asked.
        if not approval and (cause != "refusal" or record["verdict"] != "ask"):
            return
        id = approval["id"] if approval else None
        if (question := self._entry(id)) is None:
            return
        if not question.values:
            lacking = record.get("unvouched", ())
            question.values = tuple((str(each["kind"]), str(each["value"])) for each in lacking)
            question.only_for_values = (
                0 < len(lacking) < _MOST_VALUES
                and all(type(each["value"]) is str for each in lacking)
                and VOUCHER_CODES.issuperset(record.get("codes", ()))
            )
        is_pending = record["status"] == "pending"
        if not question.run and (is_pending or id is None):
            question.run, question.tool = root, str(record["tool"])
            question.asked = _time(record) if is_pending else None
        if cause == "refusal":
            question.answer = "rejected"
        elif cause == "unreported" and id is None:
            question.answer = "unreported"
        elif not is_pending and (approval or {}).get("by") is not None:
            question.answer = "approved"

    def add_decision(self, record: Record) -> None:
        if record["event"] == "revoke":
            values = record["remembered"]["values"]
            self.revoked.update((str(kind), str(value)) for kind, value in values)
        elif record["id"] is not None and (question := self._entry(record["id"])):
            question.decided = _time(record)
            question.answer = "approved" if record["decision"] == "approved" else "rejected"

    def _entry(self, id: Any) -> Question | None:
        key = len(self._by_id) if id is None else str(id)
        if key not in self._by_id and len(self._by_id) >= MAX_QUESTIONS:
            self.overflowed = True
            return None
        return self._by_id.setdefault(key, Question())


def summed_up(questions: list[Question]) -> dict[str, Any]:
    answers = Counter(each.answer for each in questions)
    waits = sorted(wait for each in questions if (wait := each.wait) is not None)
    return {
        "asked": len(questions),
        "approved": answers["approved"],
        "rejected": answers["rejected"],
        "unanswered": answers["unanswered"] + answers["unreported"],
        "wait_s": {
            # By nearest rank.
            name: round(waits[(len(waits) * rank - 1) // 100], 3) if waits else None
            for name, rank in (("p50", 50), ("p95", 95), ("max", 100))
        },
    }


def _time(record: Record) -> datetime:
    if (time := datetime.fromisoformat(record["time"])).tzinfo is None:
        raise ValueError("a record's time is in UTC")
    return time
