"""The review as lines of text."""

from __future__ import annotations

from collections.abc import Iterator

from click import style
from rich.cells import cell_len

from ..._base.printable import printable
from . import wording
from .report import Report

_CALLS_SHOWN = 5
_WITH_REASONS = ("observed", "unknown_effect", "announcement_failed")


def lines(report: Report) -> Iterator[str]:
    yield style(f"Review of {printable(report['policy'])}", bold=True)
    yield f"{printable(wording.period(report))}: {wording.summary(report)}"
    for table in wording.tables(report).values():
        yield ""
        yield from _aligned(table)
    for section in wording.sections(report):
        yield ""
        yield style(section.title, bold=True, underline=True)
        yield from map(printable, section.sentences)
        for index, table in enumerate(section.tables):
            yield from [""] * bool(index or section.sentences)
            yield from _aligned(table)
    yield ""
    yield style("Findings" if report["findings"] else "No findings.", bold=True)
    for finding in report["findings"]:
        yield ""
        yield f"{printable(finding['rule'])}: {style(finding['kind'], fg='yellow')}"
        yield f"  {printable(finding['message'])}"
        calls = finding.get("calls", [])[-_CALLS_SHOWN:]
        for call in calls:
            # The other kinds have one reason for all their calls, and the message gives it.
            reason = call["reason"] * (finding["kind"] in _WITH_REASONS)
            yield printable(f"    {call['time'][:19]}  run {call['run']}  {reason}".rstrip())
        if calls and finding["count"] > len(calls):
            yield f"    and {finding['count'] - len(calls):,} earlier; --json and --html list more"
        yield f"  {style('Edit:', fg='green')} {printable(finding['edit'])}"
    if caveats := list(wording.caveats(report)):
        yield ""
        yield from map(printable, caveats)


def _aligned(table: wording.Table) -> Iterator[str]:
    rows = [[printable(cell) for cell in row] for row in table]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    for index, (name, *numbers, words) in enumerate(rows):
        cells = [name + " " * (widths[0] - cell_len(name))]
        cells += map(str.rjust, numbers, widths[1:])
        yield style("  ".join([*cells, words]).rstrip(), bold=index == 0 or None)
