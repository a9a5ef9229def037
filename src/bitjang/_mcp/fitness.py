"""What a policy may ask for, and a proxy cannot do. It is refused at the start and at a reload."""

from __future__ import annotations

from collections.abc import Iterator

from .._base.errors import Problem
from .._base.policy import Agent, Policy
from .._runtime.remote import setup_problems
from .backends import servers_of

_OWN_AGENT = "give the proxy an agent of its own"


def problems_in(policy: Policy, agent: str, only: str | None) -> Iterator[Problem]:
    """`only` is the one server that the command names, if it names one."""
    for kind, name, names in (("agent", agent, policy.agents), ("server", only, policy.servers)):
        if name is not None and name not in names:
            choices = f"There are: {', '.join(names) or 'none'}."
            yield policy.source.problem(
                (f"{kind}s",), f"there is no {kind} called {name!r}", choices
            )
    if only is not None and only in policy.servers:
        yield from setup_problems(policy, policy.servers[only])
    if agent in policy.agents:
        yield from _problems_of(policy, policy.agents[agent], only)


def _problems_of(policy: Policy, agent: Agent, only: str | None) -> Iterator[Problem]:
    problem, keys = policy.source.problem, ("agents", agent.name)
    servers = [only] if only else servers_of(policy, agent)
    if not servers:
        remedy = "Grant it a tool that has `server:`, or a server's resources or prompts."
        yield problem(keys, "this agent uses no MCP server", remedy)
    for limit in ("tokens", "cost"):
        if getattr(agent.limits, limit) is not None:
            message = "a proxy sees no model turns, so it cannot enforce this"
            remedy = f"Remove it, or {_OWN_AGENT}; `calls` limits a proxy."
            yield problem((*keys, "limits", limit), message, remedy)
    for key in ("on_violation", "on_limit"):
        if getattr(agent, key) == "pause":
            message = "a proxy sees no prompt, so nothing could end a pause"
            yield problem((*keys, key), message, f"Choose another value, or {_OWN_AGENT}.")
    for tool in (policy.tools[name] for name in agent.tools):
        for parameter in tool.provided if tool.server in servers else ():
            message = "a proxy has no application to provide this"
            remedy = f"Set it with `value`, or {_OWN_AGENT} that lacks this tool."
            yield problem(("tools", tool.name, "args", parameter), message, remedy)
