"""Makes the review: one JSON value, which the terminal and the page both show."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict
from datetime import UTC, datetime, timedelta
from typing import Any

from ..._audit.reading import Progress, read, stamp
from ..._base.labels import Labels
from ..._base.policy import Policy
from ..._base.words import counted
from .figures import figures
from .findings import Findings
from .known_entries import known_entries
from .questions import MAX_QUESTIONS, Question, summed_up
from .tally import MAX_RUNS, Spending, Tally

Report = dict[str, Any]

# Time for the backoff between attempts, and for the result to be written.
_GRACE = 5.0
# The most unreadable parts of a trail that are counted.
_MAX_DAMAGE = 10_000
_RUNS_LISTED = 100


def review(
    policy: Policy,
    trails: Sequence[str],
    since: datetime,
    until: datetime | None = None,
    progress: Progress | None = None,
    where: Labels | None = None,
) -> Report:
    damage: list[str] = []

    def damaged(message: str) -> None:
        if len(damage) < _MAX_DAMAGE:
            damage.append(message)

    tally = Tally(policy)
    records = read(
        trails, since=since, until=until, progress=progress, damaged=damaged, skim=not where
    )
    tally.add(tally.selected(records, where) if where else records)
    now = datetime.now(UTC)
    end = min(until or now, now)
    _count_unfinished_writes(policy, tally, end)
    findings = Findings(policy, tally, all_runs=not where)
    tools = sorted({*policy.tools, *findings.by_tool})
    agents = sorted({*policy.agents, *findings.by_agent, *tally.spending})
    halts = sorted(tally.last_halts.items(), key=lambda pair: pair[1]["time"], reverse=True)
    return {
        "version": 1,
        "policy": policy.source.file,
        "since": stamp(since),
        "until": stamp(until or now),
        "where": dict(where or {}),
        "records": tally.records,
        "total": figures(tally.uses.values())
        | _spent(tally.spending.values())
        | {"halts": tally.halts.total(), "pauses": tally.pauses.total()},
        "findings": findings.ranked,
        "not_judged": findings.not_judged,
        "notes": list(_notes(tally, damage)),
        "tools": [{"tool": name, **figures(findings.by_tool.get(name, ()))} for name in tools],
        "agents": [
            {"agent": name, **figures(findings.by_agent.get(name, ()))}
            | _spent([tally.spending[name]])
            | {"halts": tally.halts[name], "pauses": tally.pauses[name]}
            for name in agents
        ],
        "pairs": [
            {"agent": agent, "tool": tool, **figures([use])}
            for (agent, tool), use in sorted(tally.uses.items())
        ],
        "requirements": tally.business.requirements(),
        "totals": tally.business.totals(),
        "questions": _questions(policy, tally),
        "remembered": {
            "added": tally.events["remembered"],
            "revoked": tally.events["revoked"],
            "last": list(reversed(tally.last_remembered)),
        },
        "reloads": {"done": tally.events["reloads"], "failed": tally.events["failed_reloads"]},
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


def _questions(policy: Policy, tally: Tally) -> dict[str, Any]:
    asked, others = tally.questions.asked(), tally.other_questions
    by_run: defaultdict[str, list[Question]] = defaultdict(list)
    by_tool: defaultdict[str, list[Question]] = defaultdict(list)
    for question in asked:
        by_run[question.run].append(question)
        by_tool[question.tool].append(question)
    most_asked = sorted(by_run, key=lambda run: -len(by_run[run]))[:_RUNS_LISTED]
    # A rejection may be among those that were not counted.
    counted_all = not (tally.questions.overflowed or others.overflowed)
    doubted = tally.questions.doubted() | others.doubted()
    return summed_up(asked) | {
        "runs": len(tally.runs),
        "runs_asked": len(by_run),
        "per_run": len(asked) / len(tally.runs) if tally.runs else None,
        "by_run": [{"run": run, **summed_up(by_run[run])} for run in most_asked],
        "by_tool": [
            {"tool": tool, **summed_up(by_tool[tool])}
            for tool in sorted(by_tool, key=lambda tool: -len(by_tool[tool]))
        ],
        "known": known_entries(policy, asked, doubted) if counted_all else [],
    }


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
    if done := tally.events["reloads"]:
        yield f"The policy was reloaded {counted(done, 'time')}."
    if failed := tally.events["failed_reloads"]:
        yield f"{counted(failed, 'reload')} failed, which left the old policy in force."
    if last := tally.last_failed_reload:
        yield f"The last reload failed, at {last['time'][:19]}: {str(last.get('reason'))[:300]}"
    if unreported := sum(use.counts["unreported"] for use in tally.uses.values()):
        yield (
            f"A coding client never reported on {counted(unreported, 'call')}, as when its user "
            "says no. They count under `error`, but not as failed or approved."
        )
    if tally.questions.overflowed:
        yield f"Only the first {MAX_QUESTIONS:,} questions are counted."
    if len(tally.runs) >= MAX_RUNS:
        yield f"Only the first {MAX_RUNS:,} runs are counted, so questions a run are overstated."
    if unpriced := sum(spending.unpriced_turns for spending in tally.spending.values()):
        yield f"Costs leave out {counted(unpriced, 'turn')} whose model has no known price."
    for name, watched in tally.watchers.items():
        for watcher in watched:
            if watcher.usage.incomplete:
                argument = ".".join((name, *watcher.path))
                yield f"The width of {argument} is not judged: values were masked, cut or too many."
