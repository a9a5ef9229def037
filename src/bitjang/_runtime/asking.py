"""A request for approval as lines of text, for a terminal or an MCP client's dialog."""

from __future__ import annotations

import json

from .._base.approval import Approval, Reason, memo_of
from .._base.changes import duration
from .._base.printable import printable


def question_of(request: Approval | str) -> str:
    """`request` is a stored request, or the `reason` that an approver was given."""
    return printable(getattr(request, "question", "") or str(request))


def evidence_lines(request: Approval | str) -> list[str]:
    """Where each doubted value came from. Every line is safe to print."""
    lines = []
    for each in getattr(request, "evidence", ()):
        value = f"{each.argument} = {json.dumps(each.value, ensure_ascii=False)}"
        if each.tool is None:
            lines.append(f"{value} was not found in anything that the agent has read.")
        elif each.excerpt is None:
            lines.append(f"{value} first stood in a secret result of {each.tool}.")
        else:
            lines.append(f"{value} first stood in this outside text, from {each.tool}:")
            lines.append(f"  > {' '.join(each.excerpt.split())}")
    return list(map(printable, lines))


def always_means(request: Approval | str) -> str | None:
    """What approving "always" would do, or None if it should not be offered."""
    memo = memo_of(request) if isinstance(request, Approval | Reason) else None
    if memo is None:
        return None
    values = ", ".join(value for _, value in memo.values)
    whom = " and ".join(f"{name} {value}" for name, value in memo.per.items()) or "everyone"
    return printable(
        f"For {duration(memo.within)}, any tool may use {values} with no question, for {whom}."
    )
