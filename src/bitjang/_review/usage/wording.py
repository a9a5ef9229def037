"""The tables and sentences that the terminal and the page share. None of it is escaped yet."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from ..._base.changes import as_json
from ..._base.words import counted
from .business import NEAR
from .figures import span
from .findings import CALLS_FOR_A_RATE, CALLS_FOR_GRANTS
from .report import Report

Table = list[list[str]]

_LONGEST_NAME = 40
_RUNS_SHOWN = 5


class Section(NamedTuple):
    title: str
    sentences: list[str]
    tables: list[Table]


def period(report: Report) -> str:
    since, until = (report[name][:16].replace("T", " ") for name in ("since", "until"))
    where = "".join(f", {name}={value}" for name, value in report["where"].items())
    return f"{since} to {until} UTC{where}"


def tables(report: Report) -> dict[str, Table]:
    """Each table by its title. Row one is the heading, and the inner columns hold numbers."""
    return {
        "Tools": _calls("Tool", [(row["tool"], row) for row in report["tools"]]),
        "Agents": _calls("Agent", [(row["agent"], row) for row in report["agents"]]),
        "Model use": [
            ["Agent", "Turns", "Tokens in", "Tokens out", "Cost", "Halted runs", "Pauses", ""],
            *(
                [
                    short(row["agent"]),
                    *(f"{row[name]:,}" for name in ("turns", "input_tokens", "output_tokens")),
                    "-" if row["turns"] == row["unpriced_turns"] else dollars(row["cost"]),
                    *_numbers(row, "halts", "pauses"),
                    "",
                ]
                for row in report["agents"]
            ),
        ],
    }


def sections(report: Report) -> Iterator[Section]:
    """Those that have something to show. Their tables are laid out as those of `tables`."""
    if rows := report["requirements"]:
        table = [["Requirement", "Refused", "The last reason"]] + [
            [short(f"{row['tool']}: {row['requirement']}"), *_numbers(row, "refused"), reason]
            for row in rows
            for reason in [row["last"]["reason"]]
        ]
        yield Section("Refusals by requirement", [], [table])
    if rows := [row for row in report["totals"] if row["near"] or row["refused"]]:
        table = [["Tool", "Calls", f"At {NEAR:.0%} or more", "Refused", "Closest", "Total"]] + [
            [short(row["tool"]), *_numbers(row, "calls", "near", "refused"), closest, row["rule"]]
            for row in rows
            for closest in [f"{row['sum']} of {row['max']}" if row["calls"] else "-"]
        ]
        yield Section("Totals near their limit", [], [table])
    if (questions := report["questions"])["asked"]:
        tables = [
            _questions("Tool", "tool", questions["by_tool"]),
            _questions("Runs that asked most", "run", questions["by_run"][:_RUNS_SHOWN]),
        ]
        yield Section("Questions", list(_about_questions(questions)), tables)
    if (remembered := report["remembered"])["last"]:
        added, revoked = counted(remembered["added"], "value"), remembered["revoked"]
        table = [["When", "", "By", "What"]] + [
            [row["time"][:16].replace("T", " "), row["change"], short(row["by"]), row["what"]]
            for row in remembered["last"]
        ]
        yield Section("Remembered values", [f"{added} remembered, {revoked:,} revoked."], [table])


def _about_questions(questions: dict[str, Any]) -> Iterator[str]:
    yield (
        f"{counted(questions['asked'], 'question')} in {questions['runs_asked']:,} of "
        f"{counted(questions['runs'], 'run')}: {questions['per_run'] or 0:,.2f} for each run."
    )
    if (waits := questions["wait_s"])["max"] is not None:
        half, longest = _wait(waits["p50"]), _wait(waits["max"])
        yield f"Half of the decided requests waited at most {half}, and the longest {longest}."
    for each in questions["known"]:
        caution = ", if everyone with an address there is trusted" * each["entry"].startswith("*@")
        yield (
            f"`{as_json(each['entry'])}` under known.{each['kind']} would have spared "
            f"{each['spared']:,}{caution}."
        )


def _questions(title: str, key: str, rows: list[dict[str, Any]]) -> Table:
    answers = "asked", "approved", "rejected", "unanswered"
    return [[title, *map(str.capitalize, answers), "Wait p50", "p95", "Longest", ""]] + [
        [short(row[key]), *_numbers(row, *answers), *map(_wait, row["wait_s"].values()), ""]
        for row in rows
    ]


def _numbers(row: dict[str, Any], *names: str) -> list[str]:
    return [f"{row[name]:,}" for name in names]


def _wait(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    size, unit = (3_600, "h") if seconds >= 3_600 else (60, "min") if seconds >= 60 else (1, "s")
    return f"{round(seconds / size, 1):g} {unit}"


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
    if report["where"]:
        yield "All runs share the policy, so grants, width and approvals are not judged by a few."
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
