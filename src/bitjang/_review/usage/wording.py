"""The tables and sentences that the terminal and the page share. None of it is escaped yet."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ..._base.words import counted
from .figures import span
from .findings import CALLS_FOR_A_RATE, CALLS_FOR_GRANTS
from .report import Report

Table = list[list[str]]

_LONGEST_NAME = 40


def period(report: Report) -> str:
    since, until = (report[name][:16].replace("T", " ") for name in ("since", "until"))
    return f"{since} to {until} UTC"


def tables(report: Report) -> dict[str, Table]:
    """Each table by its title. Row one is the heading, and the inner columns hold numbers."""
    return {
        "Tools": _calls("Tool", [(row["tool"], row) for row in report["tools"]]),
        "Agents": _calls("Agent", [(row["agent"], row) for row in report["agents"]]),
        "Model use": [
            ["Agent", "Turns", "Tokens in", "Tokens out", "Cost", "Halted runs", ""],
            *(
                [
                    short(row["agent"]),
                    *(f"{row[name]:,}" for name in ("turns", "input_tokens", "output_tokens")),
                    "-" if row["turns"] == row["unpriced_turns"] else dollars(row["cost"]),
                    f"{row['halts']:,}",
                    "",
                ]
                for row in report["agents"]
            ),
        ],
    }


def pairs(report: Report) -> Table:
    named = [(f"{row['agent']} → {row['tool']}", row) for row in report["pairs"]]
    return _calls("Agent → tool", named)


def caveats(report: Report) -> Iterator[str]:
    for what, subject, opening in (
        ("rates", "tool", f"a tool's rates or width (it takes {CALLS_FOR_A_RATE})"),
        ("grants", "agent", f"an agent's grants (it takes {CALLS_FOR_GRANTS})"),
    ):
        few = [f"{e[subject]} ({e['calls']})" for e in report["not_judged"] if e["what"] == what]
        if few:
            yield f"Too few calls to judge {opening}: {', '.join(few)}."
    yield from report["notes"]


def dollars(amount: float) -> str:
    return f"${amount:,.2f}" if amount >= 0.1 or not amount else f"${amount:.4f}"


def rate(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def short(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 1]}…"


def summary(report: Report) -> str:
    counts = (report["records"], "record"), (report["total"]["calls"], "call")
    return ", ".join(counted(*pair) for pair in (*counts, (len(report["findings"]), "finding")))


def _calls(title: str, rows: list[tuple[str, dict[str, Any]]]) -> Table:
    heading = [title, "Calls", "Failed", "Timed out", "p50", "p95", "p99"]
    table = [[*heading, "Retries", "Cut", "Approved", "Outcomes"]]
    for name, row in sorted(rows, key=lambda pair: -pair[1]["calls"]):
        given, refused = row["approvals"]["given"], row["approvals"]["refused"]
        table.append(
            [
                *(short(name), f"{row['calls']:,}"),
                *(rate(row["failure_rate"]), rate(row["timeout_rate"])),
                *(span(ms and float(f"{ms:.2g}")) for ms in row["latency_ms"].values()),
                *(f"{row['retries']:,}", f"{row['truncations']:,}"),
                f"{given:,}/{given + refused:,}" if given or refused else "-",
                ", ".join(f"{count:,} {status}" for status, count in row["outcomes"].items()),
            ]
        )
    return table
