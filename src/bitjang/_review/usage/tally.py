"""Counts a trail in one pass, in bounded memory."""

from __future__ import annotations

import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from math import log1p
from typing import Any

from ..._audit.reading import is_selected
from ..._audit.timeline import remembered_in_words
from ..._base.labels import Labels
from ..._base.policy import Policy
from .business import Business
from .questions import Questions
from .watchers import ArgumentWatcher, watchers

Record = dict[str, Any]

OTHER_TOOLS = "(other tools)"
# Latencies are counted in steps of 1%: step N starts at e ** (N / STEPS) microseconds.
STEPS = 100.0
HALTS_KEPT = 20
_EXAMPLES_KEPT = 100
_MAX_UNKNOWN_TOOLS = 200
_MAX_OPEN_WRITES = 50_000
MAX_RUNS = 500_000
_CHANGES_KEPT = 20
_UNUSUAL = frozenset(
    {"attempts", "truncated", "replayed", "approval", "observed", "loop_warning", "altered"}
    | {"totals"}
)
_MALFORMED = (ArithmeticError, AttributeError, KeyError, TypeError, ValueError)
_CHILDREN = re.compile(r"(/[^/]+-[0-9a-f]{4,})+\Z")


@dataclass(slots=True)
class Use:
    """One agent's calls of one tool."""

    watchers: tuple[ArgumentWatcher, ...] = ()
    outcomes: defaultdict[str, int] = field(default_factory=lambda: defaultdict(int))
    # Calls by latency step: those that finished in one attempt, and those timed out or retried.
    finished: defaultdict[int, int] = field(default_factory=lambda: defaultdict(int))
    drawn_out: Counter[int] = field(default_factory=Counter)
    counts: Counter[str] = field(default_factory=Counter)
    # The lines of the policy that asked for the approvals given, by cause.
    asked_by: Counter[tuple[str, str]] = field(default_factory=Counter)
    # The `codes` of the approvals given, and of the calls that were only observed.
    approved_codes: Counter[str] = field(default_factory=Counter)
    observed_codes: Counter[str] = field(default_factory=Counter)
    examples: dict[str, deque[Record]] = field(default_factory=dict)

    def note(self, what: str, record: Record) -> None:
        self.counts[what] += 1
        example = {name: str(record.get(name)) for name in ("time", "run")}
        example["reason"] = str(record.get("observed") or record.get("reason") or "")[:300]
        self.examples.setdefault(what, deque(maxlen=_EXAMPLES_KEPT)).append(example)


@dataclass
class Spending:
    turns: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float = 0.0
    unpriced_turns: int = 0


class Tally:
    def __init__(self, policy: Policy) -> None:
        self._policy_hash = policy.hash
        self.records = 0
        self.malformed = 0
        self.lost = 0
        self.other_policy = 0
        self.uses: dict[tuple[str, str], Use] = {}
        self.watchers = {name: tuple(watchers(tool)) for name, tool in policy.tools.items()}
        self.spending: defaultdict[str, Spending] = defaultdict(Spending)
        self.delegations: Counter[tuple[str, str]] = Counter()
        self.rejections: Counter[str] = Counter()
        # By the hour, as in 2026-01-31T09.
        self.hourly: defaultdict[str, dict[str, int]] = defaultdict(lambda: defaultdict(int))
        self.hourly_spending: defaultdict[str, Spending] = defaultdict(Spending)
        self.halts: Counter[str] = Counter()
        self.last_halts: dict[str, Record] = {}
        self.open_writes: dict[tuple[Any, Any], Record] = {}
        self.pauses: Counter[str] = Counter()
        # The hash of each run that made a call. A child counts with its root.
        self.runs: set[int] = set()
        self.business = Business()
        self.questions = Questions()
        # Those that `--where` left out. Their rejections still count against a `known` entry.
        self.other_questions = Questions()
        self.events: Counter[str] = Counter()
        self.last_remembered: deque[Record] = deque(maxlen=_CHANGES_KEPT)
        self.last_failed_reload: Record = {}
        self.failed_announcements: defaultdict[str, Use] = defaultdict(Use)
        self._unknown_tools = 0

    def selected(self, records: Iterable[Record], where: Labels) -> Iterator[Record]:
        for record in records:
            with suppress(*_MALFORMED):
                event = record["event"]
                # These two have no labels, and concern every run.
                if is_selected(record, where) or event in ("lost", "reload"):
                    yield record
                elif event == "result":
                    self.other_questions.add_result(record, _root(record))
                elif event in ("approval", "revoke"):
                    self.other_questions.add_decision(record)

    def add(self, records: Iterable[Record]) -> None:
        # A plain success skips `_add_unusual` and other calls, which saves a third of the time.
        uses, current = self.uses, self._policy_hash
        count, hour, next_hour, run = 0, "", "", None
        for record in records:
            count += 1
            try:
                event = record["event"]
                if event != "result":
                    if event != "intent" or record["effect"] != "read":
                        self._add_other(event, record)
                    continue
                use = uses.get((record["agent"], record["tool"])) or self.use(record)
                status = record["status"]
                if status == "ok" and record.keys().isdisjoint(_UNUSUAL):
                    use.finished[int(log1p(record["duration_ms"] * 1e3) * STEPS)] += 1
                    for watcher in use.watchers:
                        watcher.see(record["args"])
                else:
                    self._add_unusual(use, status, record)
                use.outcomes[status] += 1
                if not hour <= record["time"] < next_hour:
                    hour = record["time"][:13]
                    next_hour, hourly = hour + "~", self.hourly[hour]
                hourly[status] += 1
                if record["run"] != run:
                    run = record["run"]
                    if len(self.runs) < MAX_RUNS:
                        self.runs.add(hash(_root(record)))
                if record["effect"] != "read":
                    self.open_writes.pop((record["run"], record["call"]), None)
                if record["policy"] != current:
                    self.other_policy += 1
            except _MALFORMED:
                self.malformed += 1
        self.records += count

    def _keep_halt(self, run: str, record: Record) -> None:
        self.last_halts.setdefault(run, record)
        if len(self.last_halts) > HALTS_KEPT:
            del self.last_halts[min(self.last_halts, key=lambda r: self.last_halts[r]["time"])]

    def use(self, record: Record) -> Use:
        agent, tool = str(record["agent"]), str(record["tool"])
        # A model can invent any number of tool names, so past a limit they share one entry.
        if (agent, tool) not in self.uses and record["effect"] is None:
            self._unknown_tools += 1
            if self._unknown_tools > _MAX_UNKNOWN_TOOLS:
                tool = OTHER_TOOLS
        if (agent, tool) not in self.uses:
            self.uses[agent, tool] = Use(self.watchers.get(tool, ()))
        return self.uses[agent, tool]

    def _add_unusual(self, use: Use, status: str, record: Record) -> None:
        if not status.isidentifier():
            raise ValueError(status)
        counts, cause = use.counts, record.get("cause")
        # A replay, or a repeat that was held back, ran nothing: the first call was counted.
        if record.get("replayed") or (cause == "unknown_effect" and record["verdict"] == "deny"):
            return
        self.questions.add_result(record, _root(record))
        self.business.add_result(record)
        # A coding client's user has most often said no, so this is no approval and no failure.
        if cause == "unreported":
            counts["unreported"] += 1
            return
        if cause == "unlisted_tool":
            use.note("not_granted", record)
        elif cause == "loop" or record.get("loop_warning"):
            use.note("loop", record)
        elif cause == "refusal":
            counts["rejected"] += 1
        ran = record["ran"] != "no"
        if not ran and status != "dry_run":
            return
        for watcher in use.watchers:
            watcher.see(record["args"])
        if record.get("observed"):
            use.note("observed", record)
            use.observed_codes.update(map(str, record.get("codes", ())))
        if record.get("approval"):
            use.asked_by[str(cause), str(record.get("rule"))] += 1
            use.approved_codes.update(map(str, record.get("codes", ())))
        if not ran:
            return
        retries = int(record.get("attempts", 1)) - 1
        steps = use.drawn_out if retries or status == "timeout" else use.finished
        steps[int(log1p(record["duration_ms"] * 1e3) * STEPS)] += 1
        counts["retries"] += retries
        counts["timed_out_attempts"] += int(record.get("timeouts", 0))
        counts["truncations"] += bool(record.get("truncated"))
        if status == "timeout" or (status == "error" and cause != "cancelled"):
            counts[status] += 1
        if record["ran"] == "maybe" and record["effect"] != "read":
            use.note("unknown_effect", record)

    def _add_other(self, event: str, record: Record) -> None:
        if event == "intent":
            if len(self.open_writes) < _MAX_OPEN_WRITES:
                kept = {name: record[name] for name in ("time", "run", "agent", "tool", "effect")}
                self.open_writes[record["run"], record["call"]] = kept
        elif event == "turn":
            read, written = int(record["input_tokens"]), int(record["output_tokens"])
            cost = float(record["cost"] or 0)
            for sums in (
                self.spending[str(record["agent"])],
                self.hourly_spending[record["time"][:13]],
            ):
                sums.turns += 1
                sums.input_tokens += read
                sums.output_tokens += written
                sums.cost += cost
                sums.unpriced_turns += record["cost"] is None
        elif event == "delegate":
            self.delegations[str(record["agent"]), str(record["delegate"])] += 1
        elif event == "approval":
            self.rejections[str(record["tool"])] += record["decision"] == "rejected"
            self.questions.add_decision(record)
            if record.get("remembered"):
                self._add_remembered("remembered", record)
        elif event == "revoke":
            self.questions.add_decision(record)
            self._add_remembered("revoked", record)
        elif event == "pause":
            self.pauses[str(record["agent"])] += 1
        elif event == "reload":
            failed = record["verdict"] == "deny"
            self.events["failed_reloads" if failed else "reloads"] += 1
            self.last_failed_reload = record if failed else {}
        elif event == "announcement_failed":
            failures = self.failed_announcements[str(record["channel"])]
            failures.note(event, record | {"reason": record["error"]})
        elif event == "halt":
            self.halts[str(record["agent"])] += 1
            self._keep_halt(_root(record), record)
        elif event == "lost":
            self.lost += int(record["records"])

    def _add_remembered(self, change: str, record: Record) -> None:
        self.events[change] += len(record["remembered"]["values"])
        what = remembered_in_words(record["remembered"])
        entry = {"time": str(record["time"]), "change": change, "by": str(record["by"])}
        self.last_remembered.append(entry | {"what": what})


def _root(record: Record) -> str:
    return _CHILDREN.sub("", record["run"]) if "parent" in record else str(record["run"])
