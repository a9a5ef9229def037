"""Who may hand work to whom, and with which tools."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

from .._arguments.answers import admits_free_text
from .._base.errors import Denied
from .._base.outcome import quoted
from .._base.policy import Agent, Argument, Policy, Result, Tool
from .state import Place

MAX_DEPTH = 5


def child_place(
    policy: Policy, parent: Place, name: str, tools: Iterable[str] | None, suffix: str
) -> Place:
    """Raises `Denied`. A child's tools are its own, less whatever any delegator above withheld."""
    where = policy.source.cite("agents", parent.agent.name, "delegates")
    if name not in parent.agent.delegates:
        raise Denied(
            f"{where}: {parent.agent.name} may not delegate to {quoted(name)}. "
            f"To allow it, add it to agents.{parent.agent.name}.delegates."
        )
    if sum(1 for _ in parent.chain()) > MAX_DEPTH:
        raise Denied(f"{where}: delegation may go no more than {MAX_DEPTH} levels deep")
    agent = policy.agents[name]
    ceiling, own = parent.ceiling, tools_under(parent, agent)
    if tools is not None:
        ceiling = frozenset(tools)
        if extra := ceiling - own:
            raise Denied(
                f"{policy.source.cite('agents', name, 'tools')}: {name} cannot be given "
                f"{', '.join(sorted(map(quoted, extra)))}: narrowing only takes tools away"
            )
    return Place(
        f"{parent.id}/{name}-{suffix}",
        agent,
        own if ceiling is None else own & ceiling,
        parent.bind,
        parent,
        ceiling,
        quarantined=not admits_free_text(agent.returns),
    )


def tools_under(parent: Place, agent: Agent) -> frozenset[str]:
    own = frozenset(agent.tools)
    return own if parent.ceiling is None else own.intersection(parent.ceiling)


def delegate_tool(policy: Policy, parent: Agent, agent: Agent) -> Tool:
    """The delegation as its parent sees it: a call whose result is the child's answer.

    It counts as a read, since each of the child's writes is a guarded call of its own.
    """
    where = policy.source.cite("agents", parent.name, "delegates")
    return Tool(
        f"delegate_to_{agent.name}",
        where,
        "read",
        agent.limits.duration or math.inf,
        {"task": Argument(where), "tools": Argument(where)},
        result=Result(trusted=not admits_free_text(agent.returns), error_key=None),
    )


def delegate_schema(tools: Iterable[str]) -> dict[str, Any]:
    names = sorted(tools)
    return {
        "type": "object",
        "properties": {
            "task": {"type": "string", "description": "The whole task; the agent sees no more."},
            "tools": {
                "type": ["array", "null"],
                "items": {"type": "string", "enum": names} if names else False,
                "description": "Only the tools that the task needs. Leave it out to give all.",
            },
        },
        "required": ["task"],
    }
