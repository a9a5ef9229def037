"""Makes the review: one JSON value, which the terminal and the page both show."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict
from datetime import UTC, datetime, timedelta
from typing import Any

from ..._audit.reading import Progress, read, stamp
from ..._base.policy import Policy
from ..._base.words import counted
from .figures import figures
from .findings import Findings
from .tally import Spending, Tally

Report = dict[str, Any]

# Time for the backoff between attempts, and for the result to be written.
_GRACE = 5.0
# The most unreadable parts of a trail that are counted.
_MAX_DAMAGE = 10_000


def review(
    policy: Policy,
    trails: Sequence[str],
    since: datetime,
    until: datetime | None = None,
    progress: Progress | None = None,
) -> Report:
    damage: list[str] = []

    def damaged(message: str) -> None:
        if len(damage) < _MAX_DAMAGE:
            damage.append(message)

    tally = Tally(policy)
    tally.add(read(trails, since=since, until=until, progress=progress, damaged=damaged, skim=True))
    now = datetime.now(UTC)
    end = min(until or now, now)
    _count_unfinished_writes(policy, tally, end)
    findings = Findings(policy, tally)
    tools = sorted({*policy.tools, *findings.by_tool})
    agents = sorted({*policy.agents, *findings.by_agent, *tally.spending})
    halts = sorted(tally.last_halts.items(), key=lambda pair: pair[1]["time"], reverse=True)
    return {
        "version": 1,
        "policy": policy.source.file,
        "since": stamp(since),
        "until": stamp(until or now),
        "records": tally.records,
        "total": figures(tally.uses.values())
        | _spent(tally.spending.values())
        | {"halts": tally.halts.total()},
        "findings": findings.ranked,
        "not_judged": findings.not_judged,
        "notes": list(_notes(tally, damage)),
        "tools": [{"tool": name, **figures(findings.by_tool.get(name, ()))} for name in tools],
        "agents": [
            {"agent": name, **figures(findings.by_agent.get(name, ()))}
            | _spent([tally.spending[name]])
            | {"halts": tally.halts[name]}
            for name in agents
        ],
        "pairs": [
            {"agent": agent, "tool": tool, **figures([use])}
            for (agent, tool), use in sorted(tally.uses.items())
        ],
        "hours": _hours(tally),
        "halted": [
            {"run": run}
            | {name: str(halt.get(name)) for name in ("agent", "time", "cause", "reason")}
            for run, halt in halts
        ],
    }


def _count_unfinished_writes(policy: Policy, tally: Tally, end: datetime) -> None:
    """An intent with no result is a process that died, unless the call can still be running."""
    for intent in tally.open_writes.values():
        tool = policy.tools.get(str(intent["tool"]))
        longest = (tool.timeout + _GRACE) * (tool.retries + 1) if tool else _GRACE
        with suppress(OverflowError):
            if intent["time"] < stamp(end - timedelta(seconds=longest)):
                reason = "it started, and the trail has no result"
                tally.use(intent).note("unknown_effect", intent | {"reason": reason})


def _spent(parts: Iterable[Spending]) -> dict[str, Any]:
    sums: Counter[str] = Counter(asdict(Spending()))
    for part in parts:
        sums.update(asdict(part))
    return {**sums, "cost": round(sums["cost"], 6)}


def _hours(tally: Tally) -> list[dict[str, Any]]:
    return [
        {
            "hour": hour,
            "outcomes": dict(tally.hourly[hour]),
            **_spent([tally.hourly_spending[hour]]),
        }
        for hour in sorted({*tally.hourly, *tally.hourly_spending})
    ]


def _notes(tally: Tally, damage: list[str]) -> Iterator[str]:
    if not tally.records:
        yield "The trail has no records in this period."
    if unread := tally.malformed + len(damage):
        first = f" ({damage[0]})" if damage else ""
        yield (
            f"{counted(unread, 'part')} of the trail could not be read{first}. "
            "Run `bitjang audit verify`."
        )
    if tally.lost:
        yield f"{counted(tally.lost, 'record')} could not be written, and are missing here."
    if tally.other_policy:
        yield f"Another version of the policy decided {counted(tally.other_policy, 'call')}."
    if unpriced := sum(spending.unpriced_turns for spending in tally.spending.values()):
        yield f"Costs leave out {counted(unpriced, 'turn')} whose model has no known price."
    for name, watched in tally.watchers.items():
        for watcher in watched:
            if watcher.usage.incomplete:
                argument = ".".join((name, *watcher.path))
                yield f"The width of {argument} is not judged: values were masked, cut or too many."
