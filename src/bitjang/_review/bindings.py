"""Who may call what, as Markdown."""

from __future__ import annotations

import re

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
    granted = {name for agent in policy.agents.values() for name in agent.tools}
    if unused := [name for name in policy.tools if name not in granted]:
        notes.append(f"- No agent may call {', '.join(map(_code, unused))}.")
    if policy.observe:
        notes.append("- The policy is in observe mode: argument rules stop no call.")
    return "\n\n".join(filter(None, ["# Who may call what", "\n".join(rows), "\n".join(notes)]))


def _grant(agent: Agent, tool: Tool) -> str:
    limits = [
        tool.always_ask and "always asks",
        tool.rate and _code(tool.rate.text),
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
