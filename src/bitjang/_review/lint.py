"""Finds where a policy that loads protects less than it seems to."""

from __future__ import annotations

import re
from collections.abc import Iterator
from difflib import get_close_matches

from .._arguments.answers import admits_free_text
from .._base.errors import Problem
from .._base.policy import Agent, Argument, Policy, Tool
from .._rules.number import NumberRule
from .._rules.path import PathRule
from .._rules.text import TextRule

# Words of a tool's name which say that it reads what outsiders write, or that it sends.
_READS_OUTSIDE = re.compile(
    r"\b(web|webpage|website|browse|scrape|crawl|download|inbox|emails|messages|comments|reviews"
    r"|read (e?mail|message|comment|review))\b"
)
_KINDS = ("email", "url", "path", "iban")
_SENDS = re.compile(r"\b(send|post|publish|upload|forward|reply|tweet|webhook)\b")


def warnings(policy: Policy) -> list[Problem]:
    found = [each for tool in policy.tools.values() for each in _of_tool(policy, tool)]
    found += _leaks(policy)
    if policy.observe:
        found.append(
            policy.source.problem(
                ("mode",),
                "in observe mode, argument rules and provenance stop no call",
                "Remove `mode: observe` once `bitjang review` lists nothing that should pass.",
            )
        )
    # A rule under an anchor is on one line, however many tools use it.
    once = {
        (each.line, each.column, each.suggestion) if each.line else each: each for each in found
    }
    return sorted(once.values(), key=lambda each: (each.line, each.column))


def words_of(name: str) -> str:
    """`readWeb_page` as `read web page`."""
    return re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", " ", name).lower()


def rule_name(argument: Argument) -> str:
    """The policy's word for the argument's rule."""
    if argument.rule is not None:
        return type(argument.rule).__name__.removesuffix("Rule").lower()
    if argument.fields is not None:
        return "fields"
    return "any" if argument.fixed is None else "value"


def _marks(tool: Tool) -> set[str]:
    """Which rules its arguments have, with `outgoing`, and each vouched kind as `vouched KIND`."""
    marks = set()
    for _, argument in tool.arguments():
        marks.add(rule_name(argument))
        if argument.vouched:
            marks.add(f"vouched {argument.vouched}")
        if argument.outgoing:
            marks.add("outgoing")
    return marks


def _confined(policy: Policy, tool: Tool) -> bool:
    if tool.server is not None:
        return policy.servers[tool.server].sandbox is not None
    return tool.isolation == "sandbox"


def _constrains(argument: Argument) -> bool:
    rule = argument.rule
    if argument.vouched or argument.fixed:
        return True
    if isinstance(rule, TextRule):
        return rule.one_of is not None or rule.pattern is not None
    if isinstance(rule, NumberRule):
        return (rule.min, rule.max, rule.ask_above) != (None, None, None)
    return rule is not None


def _of_tool(policy: Policy, tool: Tool) -> Iterator[Problem]:
    warn, keys = policy.source.problem, ("tools", tool.name)
    arguments = [(tool.keys_of(path), argument) for path, argument in tool.arguments()]
    for at, argument in arguments:
        if isinstance(argument.rule, PathRule) and argument.rule.excluded:
            yield warn(
                (*at, "path", "except"),
                "`except` covers only paths that are named, not what a tool finds in a folder",
                "If the tool lists, searches or copies folders, move those files out of `under`.",
            )
        kind = argument.vouched or ""
        if kind not in _KINDS and (meant := get_close_matches(kind, _KINDS, 1, 0.8)):
            yield warn(
                (*at, "vouched"),
                f"{kind!r} is a kind of your own, so its values are matched exactly",
                f"Did you mean {meant[0]!r}?",
            )
        if rule_name(argument) == "command" and not _confined(policy, tool):
            yield warn(
                (*at, "command"),
                "a command prefix admits any flag (`git log --output=FILE` writes a file)",
                "Give the server a `sandbox`." if tool.server else "Add isolation: sandbox.",
            )
    free = arguments and not any(_constrains(argument) for _, argument in arguments)
    if tool.effect != "read" and free and not tool.always_ask:
        yield warn(
            keys,
            f"this {tool.effect} has no constrained or vouched argument, so a misled model picks "
            "its target",
            "Give the argument that names the target a rule or `vouched`, or add approval: always.",
        )
    if tool.result.trusted and (sign := _sign_of_outside_text(tool)):
        yield warn(
            (*keys, "result", "trusted"),
            f"the result is marked trusted, but {sign}",
            "Remove `trusted` if an outsider can write any of it; `vouches` works without it.",
        )


def _sign_of_outside_text(tool: Tool) -> str | None:
    if tool.result.html:
        return "it is a web page"
    if tool.sandbox.hosts:
        return "its sandbox reaches other hosts"
    if tool.effect != "read":
        return None
    if _marks(tool) & {"url", "vouched url"} or "url" in tool.args:
        return "the tool reads a URL"
    if _READS_OUTSIDE.search(words_of(tool.name)):
        return "the tool's name says that it reads outside text"
    return None


def _leaks(policy: Policy) -> Iterator[Problem]:
    """An agent knows what the agents above it know, and what their delegates tell them."""
    if not any(tool.result.secret for tool in policy.tools.values()):
        return
    secrets: dict[str, str] = {}
    taints: dict[str, str] = {}
    for agent in policy.agents.values():
        team = policy.team(agent.name)
        tools = (policy.tools[name] for member in team for name in member.tools)
        secret = next((tool.name for tool in tools if tool.result.secret), None)
        taint = _source_of_taint(policy, agent)
        for member in team:
            if secret:
                secrets.setdefault(member.name, secret)
            if taint:
                taints.setdefault(member.name, taint)
    for name in secrets.keys() & taints.keys():
        for index, tool in enumerate(policy.agents[name].tools):
            if gap := _way_out(policy, policy.tools[tool]):
                yield policy.source.problem(
                    ("agents", name, "tools", index),
                    f"a secret (from {secrets[name]}) and untrusted text (from {taints[name]}) can "
                    f"reach {name}, which can send outward with {tool}",
                    gap,
                )


def _source_of_taint(policy: Policy, agent: Agent) -> str | None:
    heard = [agent]
    for each in heard:
        if each.untrusted_prompt or each.resources or each.prompts:
            return f"the prompts or resources of {each.name}"
        for tool in map(policy.tools.__getitem__, each.tools):
            # The receipt for a message that has left is not how an attack gets in.
            if not tool.result.trusted and (tool.effect == "read" or not _sends(policy, tool)):
                return tool.name
        delegates = map(policy.agents.__getitem__, each.delegates)
        heard += [one for one in delegates if one not in heard and admits_free_text(one.returns)]
    return None


def _sends(policy: Policy, tool: Tool) -> bool:
    marks = _marks(tool)
    return bool(
        tool.external
        or tool.sandbox.hosts
        or marks & {"url", "vouched url", "outgoing"}
        or ("command" in marks and not _confined(policy, tool))
        or (tool.effect != "read" and marks & {"email", "vouched email"})
        or (tool.effect != "read" and _SENDS.search(words_of(tool.name)))
    )


def _way_out(policy: Policy, tool: Tool) -> str | None:
    """What to do about a tool through which a secret can leave; None if something is in between."""
    marks = _marks(tool)
    if not _sends(policy, tool) or tool.always_ask or tool.effect == "destroy":
        return None
    if marks <= {"value", "fields"} or marks & {"url", "vouched url", "outgoing"}:
        return None
    if not tool.external:
        return f"Nothing stands in between. Mark the text of {tool.name} `outgoing: true`."
    if any(_constrains(argument) for _, argument in tool.arguments()):
        return None
    return f"A person is asked, but no rule limits where {tool.name} sends. Add one, or `vouched`."
