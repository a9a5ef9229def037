"""The review as one HTML page that loads nothing and runs nothing."""

from __future__ import annotations

from base64 import b64encode
from collections import Counter, deque
from collections.abc import Iterable, Sequence
from datetime import datetime
from hashlib import sha256
from importlib.resources import files
from typing import Any

from jinja2 import Environment, StrictUndefined

from ..._audit.reading import Progress, is_selected, read_runs
from ..._audit.timeline import timelines
from ..._base.policy import Policy
from ..._base.printable import printable
from . import charts, wording
from .report import Report

_LAST_RECORDS = 200


def page(
    report: Report, policy: Policy, trails: Sequence[str], progress: Progress | None = None
) -> str:
    """Reads the trail once more, for the timelines of the halted runs."""
    here = files(__package__)
    style = (here / "page.css").read_text("utf-8")
    environment = Environment(
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    return environment.from_string((here / "page.html").read_text("utf-8")).render(
        style=style,
        style_hash=b64encode(sha256(style.encode()).digest()).decode(),
        report=report,
        wording=wording,
        charts=charts.charts(report),
        width=charts.WIDTH,
        height=charts.HEIGHT,
        matrix=_matrix(report, policy),
        halted=_halted(report, trails, progress),
    )


def _matrix(report: Report, policy: Policy) -> dict[str, Any]:
    calls = {(row["agent"], row["tool"]): row["calls"] for row in report["pairs"]}

    def cell(agent: str, tool: str) -> tuple[str, int]:
        count = calls.get((agent, tool), 0)
        if tool in policy.agents[agent].tools:
            return "used" if count else "unused", count
        return "tried" if count else "none", count

    rows = [
        (tool, [cell(agent, tool.name) for agent in policy.agents])
        for tool in policy.tools.values()
    ]
    return {"agents": list(policy.agents), "rows": rows}


def _halted(
    report: Report, trails: Sequence[str], progress: Progress | None
) -> list[dict[str, Any]]:
    kept: dict[str, deque[dict[str, Any]]] = {
        halt["run"]: deque(maxlen=_LAST_RECORDS) for halt in report["halted"]
    }
    seen: Counter[str] = Counter()
    if kept:
        since = datetime.fromisoformat(report["since"])
        for run, record in read_runs(trails, kept, since=since, progress=progress):
            if is_selected(record, report["where"]):
                kept[run].append(record)
                seen[run] += 1
    return [
        halt
        | {
            "steps": [step for run in timelines(kept[halt["run"]]) for step in run.steps()],
            "reason": _reason(halt, kept[halt["run"]]),
            "earlier": max(0, seen[halt["run"]] - _LAST_RECORDS),
        }
        for halt in report["halted"]
    ]


def _reason(halt: dict[str, Any], records: Iterable[dict[str, Any]]) -> str:
    """Prefers the reason in the refused call's record, which has more detail than the halt's."""
    refusals = [each for each in records if each.get("event") == "result" and each.get("reason")]
    reasons = [each["reason"] for each in refusals if each.get("cause") == halt["cause"]]
    return str(reasons[-1] if reasons else halt["reason"])
