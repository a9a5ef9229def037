"""What a tally says about a policy. Each finding carries the edit that answers it."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial
from math import ceil
from typing import Any

from ..._base.changes import as_json
from ..._base.policy import Keys, Policy, Tool
from ..._base.words import counted
from .figures import figures, percentile, span
from .grants import Section, is_required, removal
from .tally import OTHER_TOOLS, Tally, Use
from .watchers import ArgumentWatcher

Finding = dict[str, Any]

# Fewer calls than these are too few to judge by.
CALLS_FOR_A_RATE = 20
CALLS_FOR_GRANTS = 50
_HIGH_TIMEOUT_RATE = 0.10
# Findings are listed in this order, the most pressing first. Other kinds come last.
_ORDER = (
    *("unknown_effect", "announcement_failed", "observed", "not_granted", "timeout_rate", "loop"),
    *("always_approved", "unused_grant", "unused_delegate", "wide_root"),
)
_RANK = {kind: rank for rank, kind in enumerate(_ORDER)}
# Beside the argument rules, what can object in observe mode, by its code.
_OBSERVED_BY = {
    "requirement": "tools.{}.requires",
    "validator": "the validator",
    "unvouched": "`known`",
    "when_tainted": "tools.{}.approval",
}
_MEANT_TO_ASK = ("requirement", "validator", "unreadable")


class Findings:
    """Works out the findings, and lists in `not_judged` what had too few calls to tell.

    Of only some runs, nothing can be said about what the policy could do without.
    """

    def __init__(self, policy: Policy, tally: Tally, *, all_runs: bool) -> None:
        self._tally, self._policy, self._all_runs = tally, policy, all_runs
        self.by_tool: defaultdict[str, list[Use]] = defaultdict(list)
        self.by_agent: defaultdict[str, list[Use]] = defaultdict(list)
        for (agent, name), use in tally.uses.items():
            self.by_tool[name].append(use)
            self.by_agent[agent].append(use)
        self.not_judged: list[dict[str, Any]] = []
        found = [*self._of_calls(), *self._of_announcements()]
        found += self._of_grants() if all_runs else ()
        for tool in self._policy.tools.values():
            found += self._of_tool(tool)
        self.ranked = sorted(found, key=lambda finding: _RANK.get(finding["kind"], len(_RANK)))

    def _finding(
        self, kind: str, agent: str | None, tool: str | None, keys: Keys, **rest: Any
    ) -> Finding:
        rule = self._policy.source.cite(*keys)
        return {"kind": kind, "tool": tool, "agent": agent, "rule": rule, **rest}

    def _too_few(self, what: str, agent: str | None, tool: str | None, calls: int) -> None:
        needed = CALLS_FOR_GRANTS if agent else CALLS_FOR_A_RATE
        entry = {"what": what, "tool": tool, "agent": agent, "calls": calls, "needed": needed}
        self.not_judged.append(entry)

    def _of_calls(self) -> Iterator[Finding]:
        for (agent, name), use in sorted(self._tally.uses.items()):
            for kind, examples in use.examples.items():
                if answer := self._answer(kind, agent, name, use.counts[kind]):
                    keys, message, edit = answer
                    details = {"count": use.counts[kind], "calls": list(examples)}
                    yield self._finding(
                        kind, agent, name, keys, message=message, edit=edit, **details
                    )

    def _answer(self, kind: str, agent: str, name: str, count: int) -> tuple[Keys, str, str] | None:
        """The finding's keys, message and edit. None if the policy has been mended since."""
        tool, entry = self._policy.tools.get(name), self._policy.agents.get(agent)
        times, calls = counted(count, "time"), counted(count, "call")
        if kind == "not_granted":
            if entry is None or name in entry.tools:
                return None
            what = "further tools that do not exist" if name == OTHER_TOOLS else as_json(name)
            grant = f"add it to agents.{agent}.tools"
            return (
                ("agents", agent, "tools"),
                f"{agent} tried {what} {times}, and has no such grant.",
                f"If it is needed, {grant if tool else f'define it under `tools` and {grant}'}"
                ". If not, change nothing, and find out what in those runs asked for it.",
            )
        if tool is None:
            return None
        if kind == "observed":
            codes = self._tally.uses[agent, name].observed_codes
            keys = [key for code, key in _OBSERVED_BY.items() if codes[code]]
            places = f"tools.{name}.args" + "".join(f" or {key.format(name)}" for key in keys)
            return (
                ("mode",) if self._policy.observe else ("tools", name, "args"),
                f"`mode: observe` let through {calls} of {name} by {agent} that the policy would "
                "have stopped.",
                f"Widen {places} for those that were right"
                + (", then remove `mode: observe`." if self._policy.observe else "."),
            )
        if kind == "loop":
            return (
                ("tools", name),
                f"{agent} was warned or stopped {times} for repeating {name} to the same result.",
                f"If it was waiting for something, set tools.{name}.poll, as in `poll: 10m`. If "
                f"not, say in agents.{agent}.instructions what to do instead.",
            )
        if tool.idempotent:
            return None
        return (
            ("tools", name),
            f"{calls} of {name} by {agent} may or may not have taken effect. Check each one.",
            f"If a repeat does no harm, set `idempotent: true` on tools.{name}. If it does, "
            + ("" if tool.identity else "set `identity`, so that only a true repeat is held, and ")
            + f"raise the `timeout` ({span(tool.timeout * 1000)}) if these calls timed out.",
        )

    def _of_announcements(self) -> Iterator[Finding]:
        kind = "announcement_failed"
        for channel, failures in sorted(self._tally.failed_announcements.items()):
            count = failures.counts[kind]
            what = "the addresses under notify.urls" if channel == "notify" else "that function"
            if channel == "on_decision":
                noun, then = "decision", "The decisions stand, but their runs may still wait"
            else:
                noun, then = "request", "`bitjang approvals list` shows the requests that wait"
            yield self._finding(
                *(kind, None, None, ("notify",)),
                message=f"`{channel}` failed to announce {counted(count, noun)}.",
                edit=f"Check {what}. {then}.",
                count=count,
                calls=list(failures.examples[kind]),
            )

    def _of_grants(self) -> Iterator[Finding]:
        sections: tuple[Section, ...] = ("tools", "delegates")
        for name, agent in self._policy.agents.items():
            if (calls := self._calls_of(name)) < CALLS_FOR_GRANTS:
                self._too_few("grants", name, None, calls)
                continue
            for section in sections:
                for grant in getattr(agent, section):
                    if self._can_spare(section, grant, name):
                        yield self._unused(name, section, grant, calls)

    def _calls_of(self, agent: str) -> int:
        calls = sum(sum(use.outcomes.values()) for use in self.by_agent.get(agent, ()))
        delegates = self._policy.agents[agent].delegates
        # In the built-in loop a delegation is a call too; in an application's own, it is not.
        return max(calls, sum(self._tally.delegations[agent, other] for other in delegates))

    def _can_spare(self, section: Section, grant: str, agent: str) -> bool:
        used = self._tally.uses if section == "tools" else self._tally.delegations
        return (
            (agent, grant) not in used
            and self._calls_of(agent) >= CALLS_FOR_GRANTS
            and not is_required(self._policy, agent, section, grant)
        )

    def _unused(self, agent: str, section: Section, grant: str, calls: int) -> Finding:
        can_spare = partial(self._can_spare, section, grant)
        owner, edit = removal(self._policy, agent, section, grant, can_spare)
        keys, during = ("agents", owner, section), f"in {counted(calls, 'call')}"
        if section == "tools":
            message = f"{agent} never called {grant} {during}."
            return self._finding("unused_grant", agent, grant, keys, message=message, edit=edit)
        message = f"{agent} never delegated to {grant} {during}."
        return self._finding(
            "unused_delegate", agent, None, keys, message=message, edit=edit, delegate=grant
        )

    def _of_tool(self, tool: Tool) -> Iterator[Finding]:
        uses = self.by_tool.get(tool.name, [])
        totals = figures(uses)
        if totals["ran"] < CALLS_FOR_A_RATE:
            self._too_few("rates", None, tool.name, totals["ran"])
        elif totals["timeout_rate"] > _HIGH_TIMEOUT_RATE:
            yield self._timeouts(tool, uses, totals)
        approvals = totals["approvals"]
        refused = approvals["refused"] or self._tally.rejections[tool.name]
        refused = refused or any(use.counts["unreported"] for use in uses)
        if not self._all_runs:
            return
        if approvals["given"] >= CALLS_FOR_A_RATE and not refused:
            yield from self._approvals(tool, uses, approvals["given"])
        for watcher in self._tally.watchers[tool.name]:
            if watcher.count >= CALLS_FOR_A_RATE and totals["calls"] >= CALLS_FOR_A_RATE:
                yield from self._width(tool, watcher)

    def _timeouts(self, tool: Tool, uses: list[Use], totals: dict[str, Any]) -> Finding:
        limit = tool.timeout * 1000
        slow = percentile(sum((Counter(use.finished) for use in uses), Counter()), 95)
        suggested = 2 * max(limit, slow or 0)
        value = f"{ceil(suggested / 1000)}s" if suggested >= 1000 else f"{ceil(suggested)}ms"
        doubt = "Calls that timed out hide their true length, so this is a guess to review again"
        if slow is None:
            doubt += "; none finished at the first attempt, so check that the tool works at all"
        elif slow < limit / 4:
            doubt += f"; 95% of the rest took at most {span(slow)}, so these may be hangs"
        return self._finding(
            *("timeout_rate", None, tool.name, ("tools", tool.name, "timeout")),
            message=f"{tool.name} timed out in {totals['timeouts']:,} of {totals['ran']:,} calls "
            f"({totals['timeout_rate']:.1%}). Its limit is {span(limit)}.",
            edit=f"Set `timeout: {value}` on tools.{tool.name}. {doubt}.",
            rate=totals["timeout_rate"],
            suggested=value,
        )

    def _approvals(self, tool: Tool, uses: list[Use], given: int) -> Iterator[Finding]:
        asked_by = sum((use.asked_by for use in uses), Counter())
        (cause, rule), _ = asked_by.most_common(1)[0]
        codes = sum((use.approved_codes for use in uses), Counter())
        # These questions are the point of their rule, and no edit here would spare them.
        if tool.approvers or any(codes[code] * 2 > given for code in _MEANT_TO_ASK):
            return
        if tool.always_ask:
            edit = f"Remove `approval: always` from tools.{tool.name}, and let its rules decide."
        elif codes["total"] * 2 > given:
            if not any(total.ask_above is not None for total in tool.totals):
                return
            edit = f"Raise `ask_above` in tools.{tool.name}.totals."
        elif codes["when_tainted"] * 2 > given:
            if not tool.asks_when_tainted:
                return
            edit = f"Remove `approval: tainted` from tools.{tool.name}, if a misuse does no harm."
        elif cause == "provenance":
            if codes["destroy"] * 2 > given or codes["secret"] * 2 > given:
                return
            edit = "List the usual values under `known`, or let a trusted tool's result vouch."
        elif cause == "unknown_effect":
            edit = f"Set `identity` or `idempotent: true` on tools.{tool.name}."
        elif advice := _advice_to_ask_less(tool):
            edit = advice
        else:
            return
        message = f"{tool.name} was approved {given:,} times and never refused."
        finding = self._finding("always_approved", None, tool.name, ("tools", tool.name))
        yield finding | {"message": message, "edit": edit, "count": given, "asked_by": rule}

    def _width(self, tool: Tool, watcher: ArgumentWatcher) -> Iterator[Finding]:
        usage, argument = watcher.usage, ".".join(watcher.path)
        enough, written = usage.narrowest(), list(usage.written)
        if usage.incomplete or not enough or enough == written:
            return
        keys = tool.keys_of(watcher.path)
        yield self._finding(
            *(usage.finding, None, tool.name, keys),
            message=f"{tool.name}.{argument} allows {as_json(written)}, but "
            f"{watcher.count:,} uses stayed within {as_json(enough)}.",
            edit=f"In {'.'.join(keys)}, set {usage.edit()}.",
            argument=argument,
            suggested=enough,
        )


def _advice_to_ask_less(tool: Tool) -> str | None:
    advice = (rule.advice_to_ask_less(f"tools.{tool.name}.args") for rule in tool.rules())
    return next(filter(None, advice), None)
