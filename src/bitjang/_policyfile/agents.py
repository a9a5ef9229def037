"""Builds the agents and the examples, and checks the names that they refer to."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from .._base.policy import Agent, Earlier, Example, Keys, Limits, Source
from .._base.shape import quoted
from . import shapes
from .problems import Problems
from .reading import read
from .tools import TOOL_NAME

# An agent's or a server's name goes into run ids and command lines.
NAME = re.compile(r"\w[\w.-]{0,63}")
NAME_HINT = "Use up to 64 letters, digits, _, - and ., starting with a letter or a digit."
# The keys whose field in `Agent` is another word.
_FIELDS = {"prompt": "untrusted_prompt", "unlisted": "asks_for_unlisted"}


def build_agents(top: shapes.Policy, problems: Problems) -> dict[str, Agent]:
    written = {
        name: read(shapes.Agent, data, ("agents", name), problems)
        for name, data in top.agents.items()
    }
    own = {name: _agent(name, shape, top, problems) for name, shape in written.items()}
    agents = {name: _extended(name, own, written, problems) for name in own}
    for name in dict.fromkeys(each for agent in agents.values() for each in agent.delegates):
        _check_delegate(agents[name], top, problems)
    return agents


def _extended(
    name: str, own: Mapping[str, Agent], written: Mapping[str, shapes.Agent], problems: Problems
) -> Agent:
    """The agent, with what it has from those that it extends."""
    line = [name]
    while (base := written[line[-1]].extends) is not None:
        keys = ("agents", line[-1], "extends")
        if base not in own:
            problems.unknown(keys, base, "agent", own)
        elif base in line:
            problems.add(keys, f"{base} would extend itself", "Remove one `extends`.")
        else:
            line.append(base)
            continue
        break
    agent = own[line.pop()]
    for each in reversed(line):
        shape, new = written[each], own[each]
        stated = (_FIELDS.get(key, key) for key in shape.model_fields_set - {"extends"})
        changes = {field: getattr(new, field) for field in ("name", "where", *stated)}
        for field in ("tools", "delegates"):
            changes[field] = tuple(dict.fromkeys(getattr(agent, field) + getattr(new, field)))
        keys_set = shape.limits.keys() if isinstance(shape.limits, dict) else set()
        limits = {k: getattr(new.limits, k) for k in keys_set & shapes.Limits.model_fields.keys()}
        calls_stated = agent.limits.calls_stated or new.limits.calls_stated
        changes["limits"] = replace(agent.limits, **limits, calls_stated=calls_stated)
        agent = replace(agent, **changes, extends=agent.name)
    return agent


def _agent(name: str, shape: shapes.Agent, top: shapes.Policy, problems: Problems) -> Agent:
    keys = ("agents", name)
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
        on_violation=shape.on_violation,
        on_limit=shape.on_limit,
        asks_for_unlisted=shape.unlisted == "ask",
        model_options=shape.model_options,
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


def earlier_call(data: Any) -> Earlier:
    """One that was not written in a policy. Raises ValueError."""
    problems = Problems(Source(""))
    shape = read(shapes.Earlier, data, (), problems)
    if problems.found:
        raise ValueError("; ".join(each.message for each in problems.found))
    return Earlier(**dict(shape))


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
        after = []
        for number, written in enumerate(shape.after):
            earlier = read(shapes.Earlier, written, (*keys, "after", number), problems)
            if earlier.call not in top.tools and not problems.within(*keys, "after", number):
                problems.unknown((*keys, "after", number, "call"), earlier.call, "tool", top.tools)
            after.append(Earlier(**dict(earlier)))
        if not problems.within(*keys):
            stated: dict[str, Any] = dict(shape) | {"after": tuple(after)}
            examples.append(Example(problems.source.cite(*keys), **stated))
    return tuple(examples)
