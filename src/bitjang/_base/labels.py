"""Labels: the bound values by which an operator selects runs, records and requests."""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping
from typing import Any

from .printable import printable

Labels = Mapping[str, str]


def as_text(value: Any) -> str:
    return (
        value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, sort_keys=True)
    )


def labels_in(bind: Mapping[str, Any], names: Collection[str]) -> dict[str, str]:
    return {name: as_text(bind[name]) for name in names if bind.get(name) is not None}


def selects(where: Labels, labels: Labels) -> bool:
    """A label that is missing is never selected."""
    return all(labels.get(name) == value for name, value in where.items())


def checked_where(where: Mapping[str, Any] | None, declared: Collection[str]) -> dict[str, str]:
    """Raises ValueError for an undeclared label, so that a misspelling cannot pass for no match."""
    for name, value in (where or {}).items():
        if name not in declared:
            known = ", ".join(declared) or "none"
            raise ValueError(printable(f"{name} is not under `labels` (the policy has: {known})"))
        if value is None:
            raise ValueError(printable(f"the label {name} needs a value to select by"))
    return labels_in(where or {}, where or ())
