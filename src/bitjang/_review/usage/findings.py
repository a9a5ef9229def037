"""What a tally says about a policy. Each finding carries the edit that answers it."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from math import ceil
from typing import Any

from ..._base.changes import as_json
from ..._base.policy import Keys, Policy, Tool
from ..._base.words import counted
from .figures import figures, percentile, span
from .tally import OTHER_TOOLS, Tally, Use
from .watchers import ArgumentWatcher

Finding = dict[str, Any]

# Fewer calls than these are too few to judge by.
CALLS_FOR_A_RATE = 20
CALLS_FOR_GRANTS = 50
_HIGH_TIMEOUT_RATE = 0.10
# Findings are listed in this order, the most pressing first. Other kinds come last.
_ORDER = (
    *("unknown_effect", "observed", "not_granted", "timeout_rate", "loop", "always_approved"),
    *("unused_grant", "unused_delegate", "wide_root"),
)
_RANK = {kind: rank for rank, kind in enumerate(_ORDER)}


class Findings:
    """Works out the findings, and lists in `not_judged` what had too few calls to tell."""

    def __init__(self, policy: Policy, tally: Tally) -> None:
        self._tally, self._policy = tally, policy
        self.by_tool: defaultdict[str, list[Use]] = defaultdict(list)
        self.by_agent: defaultdict[str, list[Use]] = defaultdict(list)
        for (agent, name), use in tally.uses.items():
            self.by_tool[name].append(use)
            self.by_agent[agent].append(use)
        self.not_judged: list[dict[str, Any]] = []
        found = [*self._of_calls(), *self._of_grants()]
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
            return (
                ("mode",) if self._policy.observe else ("tools", name, "args"),
                f"`mode: observe` let through {calls} of {name} by {agent} that the policy would "
                "have stopped.",
                f"Widen tools.{name}.args for those that were right"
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

    def _of_grants(self) -> Iterator[Finding]:
        for name, agent in self._policy.agents.items():
            calls = sum(sum(use.outcomes.values()) for use in self.by_agent.get(name, ()))
            delegations = {other: self._tally.delegations[name, other] for other in agent.delegates}
            # In the built-in loop a delegation is a call too; in an application's own, it is not.
            calls = max(calls, sum(delegations.values()))
            if calls < CALLS_FOR_GRANTS:
                self._too_few("grants", name, None, calls)
                continue
            unused = [tool for tool in agent.tools if (name, tool) not in self._tally.uses]
            for tool in unused:
                yield self._finding(
                    *("unused_grant", name, tool, ("agents", name, "tools")),
                    message=f"{name} never called {tool} in {counted(calls, 'call')}.",
                    edit=f"Remove {tool} from agents.{name}.tools.",
                )
            for other in [other for other, count in delegations.items() if not count]:
                yield self._finding(
                    *("unused_delegate", name, None, ("agents", name, "delegates")),
                    message=f"{name} never delegated to {other} in {counted(calls, 'call')}.",
                    edit=f"Remove {other} from agents.{name}.delegates.",
                    delegate=other,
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
        if tool.always_ask:
            edit = f"Remove `approval: always` from tools.{tool.name}, and let its rules decide."
        elif cause == "provenance":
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
