"""What both the review and the replay read from a call's record."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

Record = Mapping[str, Any]
# A question with any other code would be asked even if its values were vouched for.
VOUCHER_CODES = frozenset({"unvouched", "tainted", "untrusted_prompt"})


def counts_in_totals(record: Record) -> bool:
    return record["ran"] != "no" and not record.get("given_back")
