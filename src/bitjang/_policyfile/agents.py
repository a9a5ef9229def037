"""Builds the agents and the examples, and checks the names that they refer to."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from typing import Any

from .._base.policy import Agent, Example, Keys, Limits
from .._base.shape import quoted
from . import shapes
from .problems import Problems
from .reading import read
from .tools import TOOL_NAME

# An agent's or a server's name goes into run ids and command lines.
NAME = re.compile(r"\w[\w.-]{0,63}")
NAME_HINT = "Use up to 64 letters, digits, _, - and ., starting with a letter or a digit."


def build_agents(top: shapes.Policy, problems: Problems) -> dict[str, Agent]:
    agents = {name: _agent(name, data, top, problems) for name, data in top.agents.items()}
    for name in dict.fromkeys(each for agent in agents.values() for each in agent.delegates):
        _check_delegate(agents[name], top, problems)
    return agents


def _agent(name: str, data: Any, top: shapes.Policy, problems: Problems) -> Agent:
    keys = ("agents", name)
    shape = read(shapes.Agent, data, keys, problems)
    if not NAME.fullmatch(name):
        problems.add(keys, "this cannot be an agent's name", NAME_HINT)
    if shape.returns is not None:
        _check_schema(shape.returns, (*keys, "returns"), problems)
    limits = read(shapes.Limits, shape.limits, (*keys, "limits"), problems)

    def existing(key: str, section: str) -> tuple[str, ...]:
        names: list[str] = getattr(shape, key)
        defined: Collection[str] = getattr(top, section)
        for index, each in enumerate(names):
            if each not in defined and not problems.at(section):
                problems.unknown((*keys, key, index), each, section[:-1], defined)
        return tuple(each for each in dict.fromkeys(names) if each in defined)

    return Agent(
        name=name,
        where=problems.source.cite(*keys),
        tools=existing("tools", "tools"),
        delegates=existing("delegates", "agents"),
        description=shape.description,
        model=shape.model,
        instructions=shape.instructions,
        returns=shape.returns,
        halts_on_violation=shape.on_violation == "halt",
        untrusted_prompt=shape.prompt == "untrusted",
        limits=Limits(**dict(limits), calls_stated="calls" in limits.model_fields_set),
        resources=existing("resources", "servers"),
        prompts=existing("prompts", "servers"),
    )


def _check_schema(schema: Mapping[str, Any], keys: Keys, problems: Problems) -> None:
    import jsonschema_rs

    try:
        jsonschema_rs.validator_for(dict(schema), offline=True)
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        problems.add(
            (*keys, *getattr(error, "instance_path", ())),
            f"invalid JSON Schema: {str(error).splitlines()[0]}",
            "Write one such as {type: string}. A $ref may only point inside it.",
        )


def _check_delegate(agent: Agent, top: shapes.Policy, problems: Problems) -> None:
    keys = ("agents", agent.name)
    tool = f"delegate_to_{agent.name}"
    if tool in top.tools:
        problems.add(
            ("tools", tool), f"delegation to {agent.name} has this name", "Rename the tool."
        )
    if agent.model is None:
        return
    if not TOOL_NAME.fullmatch(tool):
        problems.add(
            keys,
            f"the model providers refuse {quoted(tool)}, the tool that delegates to this agent",
            "Name the agent with up to 52 of A-Z, a-z, 0-9, _ and -.",
        )
    if agent.limits.duration is None and not problems.at(*keys, "limits"):
        problems.add(
            (*keys, "limits", "duration"),
            "a delegate with a model needs a duration, which is the delegation's timeout",
            "Add one, such as limits: {duration: 2m}.",
        )


def build_examples(top: shapes.Policy, problems: Problems) -> tuple[Example, ...]:
    examples = []
    for index, data in enumerate(top.examples):
        keys = ("examples", index)
        shape = read(shapes.Example, data, keys, problems)
        if problems.at(*keys):
            continue
        if shape.agent not in top.agents and not problems.at("agents"):
            problems.unknown((*keys, "agent"), shape.agent, "agent", top.agents)
        # An example may show that a tool which the policy does not list is denied.
        if shape.call not in top.tools and shape.expect != "deny" and not problems.at("tools"):
            problems.unknown((*keys, "call"), shape.call, "tool", top.tools)
        if not problems.within(*keys):
            examples.append(Example(problems.source.cite(*keys), **dict(shape)))
    return tuple(examples)
