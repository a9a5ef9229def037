"""Finds where a policy that loads protects less than it seems to."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from difflib import get_close_matches

from .._arguments.answers import admits_free_text
from .._base.errors import Problem
from .._base.policy import Agent, Argument, Policy, Tool
from .._policyfile.questions import BUILT_IN_KINDS

# Words of a tool's name which say that it reads what outsiders write, or that it sends.
_READS_OUTSIDE = re.compile(
    r"\b(web|webpage|website|browse|scrape|crawl|download|inbox|emails|messages|comments|reviews"
    r"|read (e?mail|message|comment|review))\b"
)
_SENDS = re.compile(r"\b(send|post|publish|upload|forward|reply|tweet|webhook)\b")


def warnings(policy: Policy) -> list[Problem]:
    found = [each for tool in policy.tools.values() for each in _tool_warnings(policy, tool)]
    found += _leaks(policy)
    if policy.observe:
        found.append(
            policy.source.problem(
                ("mode",),
                "in observe mode, argument rules and provenance stop no call",
                "Remove `mode: observe` once `bitjang review` lists nothing that should pass.",
            )
        )
    return once_each(found)


def once_each(found: Iterable[Problem]) -> list[Problem]:
    """A rule under an anchor is on one line, however many tools use it."""
    once = {
        (each.line, each.column, each.suggestion) if each.line else each: each for each in found
    }
    return sorted(once.values(), key=lambda each: (each.line, each.column))


def words_of(name: str) -> str:
    """`readWeb_page` as `read web page`."""
    return re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", " ", name).lower()


def _takes(tool: Tool, value_kind: str) -> bool:
    """Whether a rule or a `vouched` says that one of its arguments holds such values."""
    return any(
        value_kind in (argument.vouched, argument.rule and argument.rule.value_kind)
        for _, argument in tool.arguments()
    )


def _has_outward_argument(tool: Tool) -> bool:
    return any(argument.sends_outward for _, argument in tool.arguments())


def is_confined(policy: Policy, tool: Tool) -> bool:
    if tool.server is not None:
        return policy.servers[tool.server].sandbox is not None
    return tool.isolation == "sandbox"


def limits_target(tool: Tool, name: str, argument: Argument) -> bool:
    """Whether this argument of the tool is held to something, and is no free pick."""
    required = (each for requirement in tool.requires for each in requirement.references())
    return any(each.source == "args" and each.path[0] == name for each in required) or any(
        each.vouched
        or (each.fixed and not each.is_provided)
        or (each.rule and each.rule.limits_target)
        for _, each in argument.walk()
    )


def _has_limited_target(tool: Tool) -> bool:
    return any(limits_target(tool, name, argument) for name, argument in tool.args.items())


def _tool_warnings(policy: Policy, tool: Tool) -> Iterator[Problem]:
    warn, keys = policy.source.problem, ("tools", tool.name)
    for path, argument in tool.arguments():
        at, rule = tool.keys_of(path), argument.rule
        for key, message, remedy in rule.warnings() if rule else ():
            yield warn((*at, argument.kind, key), message, remedy)
        kind = argument.vouched or ""
        if (meant := get_close_matches(kind, BUILT_IN_KINDS, 1, 0.8)) and meant != [kind]:
            yield warn(
                (*at, "vouched"),
                f"{kind!r} is a kind of your own, so its values are matched exactly",
                f"Did you mean {meant[0]!r}?",
            )
        if rule and rule.needs_sandbox and not is_confined(policy, tool):
            yield warn(
                (*at, argument.kind),
                rule.needs_sandbox,
                "Give the server a `sandbox`." if tool.server else "Add isolation: sandbox.",
            )
    free = tool.args.keys() - tool.provided and not _has_limited_target(tool)
    if tool.effect != "read" and free and not (tool.always_ask or tool.asks_when_tainted):
        yield warn(
            keys,
            f"this {tool.effect} has no constrained or vouched argument, so a misled model picks "
            "its target",
            "Give the argument that names the target a rule or `vouched`, or add "
            "approval: tainted.",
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
    if _takes(tool, "url") or "url" in tool.args:
        return "the tool reads a URL"
    if _READS_OUTSIDE.search(words_of(tool.name)):
        return "the tool's name says that it reads outside text"
    return None


def _leaks(policy: Policy) -> Iterator[Problem]:
    """Warns of each agent that can hold a secret and untrusted text, and can send outward.

    Both reach an agent from the agents that delegate to it, and from their delegates' answers.
    """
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
            if gap := _leak_remedy(policy, policy.tools[tool]):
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
            # A sending tool returns only a receipt, which is unlikely to carry an attack.
            if not tool.result.trusted and (
                tool.effect == "read" or not _seems_to_send(policy, tool)
            ):
                return tool.name
        delegates = map(policy.agents.__getitem__, each.delegates)
        heard += [one for one in delegates if one not in heard and admits_free_text(one.returns)]
    return None


def _seems_to_send(policy: Policy, tool: Tool) -> bool:
    """Guesses from more signs than a run goes by, since it looks for what the policy left out."""
    runs_programs = any(rule.needs_sandbox for rule in tool.rules())
    return bool(
        tool.external
        or _has_outward_argument(tool)
        or tool.sandbox.hosts
        or (runs_programs and not is_confined(policy, tool))
        or (tool.effect != "read" and (_takes(tool, "email") or _SENDS.search(words_of(tool.name))))
    )


def _leak_remedy(policy: Policy, tool: Tool) -> str | None:
    """What to do about a tool through which a secret can leave. None if a check stops that."""
    if not _seems_to_send(policy, tool) or tool.always_ask or tool.effect == "destroy":
        return None
    if tool.asks_when_tainted:
        return None
    model_chooses = any(
        each.kind not in ("value", "provided", "fields") for _, each in tool.arguments()
    )
    if not model_chooses or _has_outward_argument(tool):
        return None
    if not tool.external:
        return f"Nothing stands in between. Mark the text of {tool.name} `outgoing: true`."
    if _has_limited_target(tool):
        return None
    return f"A person is asked, but no rule limits where {tool.name} sends. Add one, or `vouched`."
