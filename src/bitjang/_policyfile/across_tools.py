"""Checks the business rules of all tools against one another, and links them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from .._base.business import Kept, Path, Total
from .._base.policy import Agent, Keys, Policy, Tool
from .problems import Problems


def link(
    tools: Mapping[str, Tool], defined: Mapping[str, object], problems: Problems
) -> dict[str, Tool]:
    """Tells each tool what to keep of its calls, and each total for how long."""
    lookups: dict[str, dict[tuple[str, ...], None]] = {}
    fields: dict[str, dict[Path, None]] = {}
    for tool in tools.values():
        _check_requirements(tool, tools, defined, problems)
        for requirement in tool.requires:
            paths = [condition.path for condition in requirement.result]
            paths += (
                each.path
                for each in tool.references()
                if each.source == "record" and each.name == requirement.name
            )
            for name in requirement.calls:
                lookups.setdefault(name, {})[tuple(sorted(requirement.args))] = None
                fields.setdefault(name, {}).update(dict.fromkeys(paths))
    _check_cycles(tools, problems)
    windows = _longest_windows(tools, problems)
    return {
        name: replace(
            tool,
            kept=Kept(tuple(lookups[name]), tuple(fields[name])) if name in lookups else None,
            totals=tuple(replace(each, kept_for=windows[each.series]) for each in tool.totals),
        )
        if name in lookups or tool.totals
        else tool
        for name, tool in tools.items()
    }


def _keys(tool: Tool, requirement: str) -> Keys:
    return "tools", tool.name, "requires", requirement


def _check_requirements(
    tool: Tool, tools: Mapping[str, Tool], defined: Mapping[str, object], problems: Problems
) -> None:
    read = {each.name for each in tool.references() if each.source == "record"}
    for requirement in tool.requires:
        keys = _keys(tool, requirement.name)
        if requirement.asks and requirement.name in read:
            problems.add(
                (*keys, "otherwise"),
                f"a person could let the call go on without ${requirement.name}'s fields",
                "Remove `otherwise`, or the rules that read those fields.",
            )
        for name in requirement.calls:
            if name not in defined and not problems.at(*keys):
                problems.unknown((*keys, "call"), name, "tool", defined)
            elif name in tools:
                listed = [key for key, each in tools[name].args.items() if not each.is_provided]
                for argument in requirement.args.keys() - set(listed):
                    problems.unknown((*keys, "args", argument), argument, "argument", listed)


def _check_cycles(tools: Mapping[str, Tool], problems: Problems) -> None:
    """A tool can be called once each of its requirements names a tool that can be."""
    stuck = {name: tool for name, tool in tools.items() if tool.requires}

    def blocking(tool: Tool) -> list[str]:
        hard = (each for each in tool.requires if each.calls and not each.asks)
        return [each.name for each in hard if stuck.keys() >= set(each.calls)]

    while free := [name for name, tool in stuck.items() if not blocking(tool)]:
        for name in free:
            del stuck[name]
    for tool in stuck.values():
        problems.add(
            _keys(tool, blocking(tool)[0]),
            f"a cycle of requirements keeps these from ever being called: {', '.join(stuck)}",
            "Remove one of those requirements.",
        )


def _longest_windows(tools: Mapping[str, Tool], problems: Problems) -> dict[str, float]:
    def form(total: Total) -> object:
        return total.sum is None, len(total.per), total.within is None

    first: dict[str, Total] = {}
    windows: dict[str, float] = {}
    for tool in tools.values():
        for index, total in enumerate(tool.totals):
            other = first.setdefault(total.series, total)
            if total.series.startswith("name:") and form(total) != form(other):
                problems.add(
                    ("tools", tool.name, "totals", index, "name"),
                    f"the total of that name at {other.where} counts something else",
                    "Give all or none of them `sum`, the same for `within`, and as many `per`.",
                )
            elif _in_another_order(total, other):
                problems.add(
                    ("tools", tool.name, "totals", index, "per"),
                    f"the total of that name at {other.where} has these in another order",
                    "List them in the same order, or the two would be counted apart.",
                )
            windows[total.series] = max(windows.get(total.series, 0.0), total.within or 0.0)
    return windows


def _in_another_order(total: Total, other: Total) -> bool:
    """Only a bound value is known to mean the same for both tools."""
    shared = (each for each in total.per if each.source == "bind" and each in other.per)
    return any(total.per.index(each) != other.per.index(each) for each in shared)


def check_whole(policy: Policy, problems: Problems) -> None:
    """What can be checked only once the agents and the labels are known."""
    if not any(tool.requires for tool in policy.tools.values()):
        return
    bound = policy.bound_names()
    for tool in policy.tools.values():
        for name in bound.intersection(each.name for each in tool.requires):
            hint = "Give the requirement another name."
            problems.add(_keys(tool, name), f"${name} is also a bound value of this policy", hint)
    teams = [policy.team(name) for name in policy.agents]
    for agent in policy.agents.values():
        # A sub-agent can rely on what any member of a team that it works in has called.
        members = [
            member for team in teams if any(each is agent for each in team) for member in team
        ]
        _check_team(policy, agent, members, problems)


def _check_team(policy: Policy, agent: Agent, team: list[Agent], problems: Problems) -> None:
    granted = {name for member in team for name in member.tools}
    for tool in map(policy.tools.__getitem__, agent.tools):
        for each in tool.requires:
            known = policy.tools.keys() >= set(each.calls)
            if each.calls and known and not each.asks and granted.isdisjoint(each.calls):
                problems.add(
                    ("agents", agent.name, "tools"),
                    f"{tool.name} requires a call of {' or '.join(each.calls)} ({each.where}), "
                    "which no agent of this team may make",
                    f"Add {each.calls[0]} to its tools, or take {tool.name} away.",
                )
