"""Says how to take an unused grant away, without harm to the agents and rules that rely on it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Literal

from ..._base.policy import Agent, Policy

Section = Literal["tools", "delegates"]


def is_required(policy: Policy, agent: str, section: Section, name: str) -> bool:
    """Whether some tool of a team with this agent requires a call that the grant makes possible."""
    if section == "tools":
        given = {name}
    else:
        given = {tool for each in policy.team(name) for tool in each.tools}
    teams = (team for team in map(policy.team, policy.agents) if policy.agents[agent] in team)
    through = {agent} if section == "tools" else {each.name for each in policy.team(name)}
    for team in teams:
        elsewhere = {tool for each in team if each.name not in through for tool in each.tools}
        kept = elsewhere | (set(policy.agents[agent].tools) - given)
        needs = (set(need.calls) for tool in kept for need in policy.tools[tool].requires)
        if any(calls & given and not calls & kept for calls in needs):
            return True
    return False


def removal(
    policy: Policy, agent: str, section: Section, name: str, can_spare: Callable[[str], bool]
) -> tuple[str, str]:
    """The agent that lists the grant, and the edit. `can_spare` says which agents do without it."""
    line = [each.name for each in _line(policy, agent) if name in getattr(each, section)]
    owner = line[-1]
    edit = f"Remove {name} from agents.{owner}.{section}"
    if owner != agent:
        edit += f", which {agent} inherits through `extends`"
    heirs = [each for each in policy.agents if policy.agents[owner] in _line(policy, each)]
    others = [each for each in heirs if not can_spare(each)]
    if keepers := [each for each in line if each in others]:
        base = policy.agents[agent].extends
        return owner, (
            f"{agent} has it through `extends`, and {keepers[0]} may need it. Let {agent} extend "
            f"a narrower agent than {base}, or list its grants itself."
        )
    if others:
        edit += f", and list it for {', '.join(others)}, which would lose it too and may need it"
    return owner, f"{edit}."


def _line(policy: Policy, name: str | None) -> Iterator[Agent]:
    """The agent, and then those that it extends."""
    while name is not None:
        yield policy.agents[name]
        name = policy.agents[name].extends
