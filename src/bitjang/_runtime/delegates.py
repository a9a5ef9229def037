"""A delegation as its parent's model sees it: a tool whose result is the child's answer."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from .._arguments.answers import admits_free_text
from .._base.binding import Binding, Steps
from .._base.identity import RunIdentity
from .._base.policy import Agent, Argument, Policy, Result, Tool
from .._core import runs
from .schema_signature import SchemaSignature


def delegate_tool(policy: Policy, parent: Agent, agent: Agent) -> Tool:
    """It counts as a read, since each of the child's writes is a guarded call of its own."""
    where = policy.source.cite("agents", parent.name, "delegates")
    return Tool(
        f"delegate_to_{agent.name}",
        where,
        "read",
        agent.limits.duration or math.inf,
        {"task": Argument(where), "tools": Argument(where)},
        result=Result(trusted=not admits_free_text(agent.returns), error_key=None),
    )


def delegate_binding(
    policy: Policy, parent: RunIdentity, name: str, work: Callable[[dict[str, Any]], Steps[Any]]
) -> Binding:
    """`work` gets the checked `task` and `tools`, and delegates."""
    child = runs.child("", policy.agents[name], parent, parent.ceiling)
    tool, names = delegate_tool(policy, parent.agent, child.agent), sorted(child.tools)
    about = f"Hand a task to the sub-agent {name}. {child.agent.description}".strip()
    about += f" Its tools: {', '.join(names) or 'none'}."
    schema = {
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
    reached = (policy.tools[each] for agent in policy.team(name) for each in agent.tools)
    writes = any(each.effect != "read" for each in reached)
    signature = SchemaSignature(schema, about, tool.args)
    return Binding(tool, signature, steps=work, implied=True, alone=writes)
