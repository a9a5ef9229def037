"""Who may call what, as Markdown."""

from __future__ import annotations

import re
from collections.abc import Iterator
from math import isfinite
from typing import Any

from .._base.business import Condition, Reference, Requirement, Total, value_in_words
from .._base.changes import duration
from .._base.policy import Agent, Policy, Tool
from .._base.printable import printable

_COLUMNS = ("Agent", "Tool", "Effect", "Runs in", "Arguments", "Limits")


def bindings(policy: Policy) -> str:
    rows = [_row(*_COLUMNS), _row(*["---"] * len(_COLUMNS))]
    notes = []
    for agent in policy.agents.values():
        rows += [_grant(agent, policy.tools[name]) for name in agent.tools]
        if not agent.tools:
            rows.append(_row(_code(agent.name), "none", "", "", "", ""))
        for verb, names in (
            ("delegate to", agent.delegates),
            ("read the resources of", agent.resources),
            ("read the prompts of", agent.prompts),
        ):
            if names:
                notes.append(f"- {_code(agent.name)} may {verb} {', '.join(map(_code, names))}.")
        if agent.asks_for_unlisted:
            notes.append(f"- In a hook, {_code(agent.name)} may ask a person for any other tool.")
    granted = {name for agent in policy.agents.values() for name in agent.tools}
    if unused := [name for name in policy.tools if name not in granted]:
        notes.append(f"- No agent may call {', '.join(map(_code, unused))}.")
    if policy.observe:
        notes.append("- The policy is in observe mode: argument rules stop no call.")
    parts = ["# Who may call what", "\n".join(rows), "\n".join(notes)]
    for tool in policy.tools.values():
        if rules := [f"- {rule}" for rule in _business_rules(tool)]:
            parts += [f"## Before {_code(tool.name)} runs", "\n".join(rules)]
    return "\n\n".join(filter(None, parts))


def _business_rules(tool: Tool) -> Iterator[str]:
    yield from map(_requirement, tool.requires)
    yield from map(_total, tool.totals)
    if tool.validator:
        yield f"The validator {_code(tool.validator)} must agree."
    if approvers := tool.approvers:
        roles = " or ".join(map(_code, approvers.roles))
        who = f"someone with the role {roles}" if roles else "anyone"
        but = f", but not by {_code(f'${approvers.but_not}')}" if approvers.but_not else ""
        yield f"A request is decided by {who}{but}."


def _requirement(requirement: Requirement) -> str:
    calls = " or ".join(map(_code, requirement.calls))
    text = f"The requirement {_code(requirement.name)} needs a call of {calls}"
    if args := [f"{_code(name)} = {_value(value)}" for name, value in requirement.args.items()]:
        text += f" with {' and '.join(args)}"
    if requirement.within is not None and isfinite(requirement.within):
        text += f", within {duration(requirement.within)}"
    if requirement.result:
        text += f", where {' and '.join(map(_condition, requirement.result))}"
    text += ". That call permits only one" * requirement.once
    return text + ". A person may waive it" * requirement.asks + "."


def _condition(condition: Condition) -> str:
    field = _code(".".join(condition.path)) if condition.path else "the result"
    test = "is" if condition.test == "is" else f"is {condition.test.replace('_', ' ')}"
    return f"{field} {test} {' or '.join(map(_value, condition.values))}"


def _total(total: Total) -> str:
    text = f"The sum of {_code('.'.join(total.sum))}" if total.sum else "The number of calls"
    if total.within is None:
        scope = "in one run"
    else:
        scope = f"within {duration(total.within)}" if isfinite(total.within) else "over all time"
    limits = [
        f"{words} {_value(limit)}"
        for words, limit in (("needs approval above", total.ask_above), ("is at most", total.max))
        if limit is not None
    ]
    return f"{text}{_for_each(total.per)} {scope} {' and '.join(limits)}."


def _for_each(per: tuple[Reference, ...]) -> str:
    return f" for each {' and '.join(map(_value, per))}" if per else ""


def _value(value: Any) -> str:
    return _code(str(value) if isinstance(value, Reference) else value_in_words(value))


def _grant(agent: Agent, tool: Tool) -> str:
    limits = [
        tool.always_ask and "always asks",
        tool.asks_when_tainted and "asks once tainted",
        tool.rate and _code(tool.rate.text) + _for_each(tool.rate.per),
        tool.max_calls is not None and f"{tool.max_calls} a run",
        f"timeout {tool.timeout:g}s",
    ]
    return _row(
        _code(agent.name),
        _code(tool.name),
        tool.effect,
        f"server {_code(tool.server)}" if tool.server else tool.isolation,
        ", ".join(_arguments(tool)) or "none",
        ", ".join(each for each in limits if isinstance(each, str)),
    )


def _arguments(tool: Tool) -> list[str]:
    cells = []
    for path, argument in tool.arguments():
        if argument.fields:
            continue
        marks = (
            argument.kind,
            argument.fixed and argument.fixed.provided and f"as {_code(argument.fixed.provided)}",
            argument.vouched and "vouched",
            argument.outgoing and "outgoing",
        )
        cells.append(
            f"{_code('.'.join(path))} ({', '.join(m for m in marks if isinstance(m, str))})"
        )
    return cells


def _row(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def _code(text: str) -> str:
    """A code span that nothing in `text` can end, nor the table's cell."""
    escaped = re.sub(r"[`|]", lambda match: f"\\x{ord(match[0]):x}", printable(text))
    return f"`{escaped or ' '}`"
