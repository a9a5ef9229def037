"""Compares two policies part by part. Each table names every field of its part."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from operator import contains
from typing import Any

from ..._base.business import Rate
from ..._base.changes import (
    NARROWS,
    NEITHER,
    WIDENS,
    Change,
    Changes,
    Comparison,
    Covers,
    amount,
    as_json,
    differs,
    duration,
    entries,
    optional,
    switch,
    under,
)
from ..._base.policy import Agent, Policy, Server, Tool, Voucher
from ..._rules.folders import folder_covered
from ..._rules.hosts import host_covered
from .arguments import argument_changes
from .business import (
    approver_changes,
    kind_changes,
    remember_changes,
    requirement_changes,
    total_changes,
)

# The fields whose key in the file is another word.
_KEYS = {
    "always_ask": "approval",
    "asks_for_unlisted": "unlisted",
    "observe": "mode",
    "remote_name": "name",
    "staging": "environment",
    "untrusted_prompt": "prompt",
}
_bytes = "{:,} bytes".format
_dollars = "{:g} USD".format
_reworded = differs(NEITHER, "is changed")


@dataclass(frozen=True)
class Part:
    """Compares one dataclass of the policy, field by field.

    `others` names the fields that are no setting, or are compared elsewhere. A test holds that
    each field is in one of the two, so a new key cannot be left out of `bitjang diff`.
    """

    comparisons: Mapping[str, Comparison]
    others: tuple[str, ...] = ()

    def __call__(self, old: Any, new: Any) -> Changes:
        for field, comparison in self.comparisons.items():
            changes = comparison(getattr(old, field), getattr(new, field))
            yield from under(_KEYS.get(field, field), changes)


def _by_name(added: Callable[[Any], Changes], removed: Change, changed: Comparison) -> Comparison:
    def compare(old: Mapping[str, Any], new: Mapping[str, Any]) -> Changes:
        for name in {**old, **new}:
            if name not in new:
                yield from under(name, [removed])
            elif name not in old:
                yield from under(name, added(new[name]))
            else:
                yield from under(name, changed(old[name], new[name]))

    return compare


def _grants(verb: str, covers: Covers = contains) -> Comparison:
    return entries(f"may now {verb} {{}}", f"may no longer {verb} {{}}", covers)


def _ranked(words: str, *strictest_first: str) -> Comparison:
    def compare(old: str, new: str) -> Changes:
        looser = strictest_first.index(new) > strictest_first.index(old)
        return differs(WIDENS if looser else NARROWS, words)(old, new)

    return compare


SANDBOX = Part(
    {
        "read": _grants("read", folder_covered),
        "write": _grants("write", folder_covered),
        "hosts": _grants("reach", host_covered),
        "env": _grants("see the variable"),
        # An unset limit is the sandbox's own default, which cannot be compared here.
        "memory": amount("the stated memory limit", _bytes, none=math.nan),
        "processes": amount("the stated process limit", none=math.nan),
        "hide": entries("now hides {}", "no longer hides {}", folder_covered, more=NARROWS),
        "read_only": entries(
            "may no longer change {}", "may now change {}", folder_covered, more=NARROWS
        ),
        "lifetime": _ranked("lasts for a {new}, not for a {old}", "call", "run"),
    }
)


def _vouchers(old: tuple[Voucher, ...], new: tuple[Voucher, ...]) -> Changes:
    def covered(listed: Any, words: str) -> bool:
        return any(_implies(each, found[words]) for each in map(found.get, listed) if each)

    found = {_voucher_words(each): each for each in (*old, *new)}
    return entries("now vouches for {}", "no longer vouches for {}", covered)(
        [*map(_voucher_words, old)], [*map(_voucher_words, new)]
    )


def _implies(wide: Voucher, narrow: Voucher) -> bool:
    conditions = {path: set(map(as_json, values)) for path, values in narrow.when}
    return (wide.path, wide.kind) == (narrow.path, narrow.kind) and all(
        path in conditions and conditions[path] <= set(map(as_json, values))
        for path, values in wide.when
    )


def _voucher_words(voucher: Voucher) -> str:
    conditions = " and ".join(f"{'.'.join(path)} is in {as_json(v)}" for path, v in voucher.when)
    words = f"{'.'.join(voucher.path) or 'the result'} as {voucher.kind}"
    return f"{words} when {conditions}" if conditions else words


RESULT = Part(
    {
        "trusted": switch(WIDENS, "the result no longer taints a run", "the result now taints"),
        "secret": switch(NARROWS, "the result is now secret", "the result is no longer secret"),
        "vouches": _vouchers,
        "html": switch(NARROWS, "only visible text is passed on", "hidden text is passed on too"),
        "error_key": differs(WIDENS, "a failure is marked by {new}, not by {old}"),
        "media": entries("now passes {} to the model", "no longer passes {} to the model"),
    }
)


def _rate(old: Rate, new: Rate) -> Changes:
    def within(rate: Rate, limit: Rate) -> bool:
        windows = math.ceil(Fraction(str(limit.window)) / Fraction(str(rate.window)))
        return rate.count * windows <= limit.count

    if (old.count, old.window) != (new.count, new.window):
        words = f"the rate goes from {old.text} to {new.text}"
        if within(new, old):
            yield Change(NARROWS, words)
        else:
            faster = new.count * old.window > old.count * new.window
            yield Change(WIDENS, words if faster else f"{words}, which allows a larger burst")
    per = entries("is now counted apart for each {}", "is no longer counted apart for each {}")
    yield from under("per", per(old.per, new.per))
    if old.name != new.name and old.name.startswith("rate:"):
        yield Change(WIDENS, f"no longer counts against the shared rate {old.name[5:]}")
    elif old.name != new.name:
        yield Change(NARROWS, f"now counts against the shared rate {new.name[5:]}")


def _identity(old: tuple[str, ...], new: tuple[str, ...]) -> Changes:
    words = "while a write's effect is unknown, one with another {} "
    return entries(words + "may now run", words + "now waits")(old, new)


TOOL = Part(
    {
        # A stronger effect may do more, and a weaker one skips checks, so both count as widening.
        "effect": differs(WIDENS, "is now a {new}, not a {old}"),
        "timeout": amount("the timeout", duration),
        "function": differs(WIDENS, "runs {new}, not {old}"),
        "description": _reworded,
        "isolation": _ranked("runs in a {new}, not in a {old}", "sandbox", "process", "thread"),
        "external": switch(
            NARROWS,
            "now needs approval once a secret was read",
            "may now carry a secret out unasked",
        ),
        "idempotent": switch(WIDENS, "may now be repeated", "may no longer be repeated"),
        "retries": amount("the number of retries"),
        "max_output": amount("the largest result", _bytes),
        "rate": optional("now has the rate {0.text}", "no longer has the rate {0.text}", _rate),
        "max_calls": amount("the limit on calls in a run"),
        "poll": amount("the time for which it may be repeated", duration, none=0),
        "identity": _identity,
        "dry_run_result": _reworded,
        "always_ask": switch(NARROWS, "now always needs approval", "no longer always asks"),
        "secret_args": entries("the audit masks {}", "the audit now shows {}", more=NARROWS),
        "result": RESULT,
        "server": differs(WIDENS, "is on the server {new}, not on {old}"),
        "remote_name": differs(WIDENS, "calls the server's {new}, not {old}"),
        "pin": optional("is now pinned", "is no longer pinned", differs(WIDENS, "has another pin")),
        "max_media": amount("the most media in a result", _bytes),
        "plain_args": entries("the audit no longer masks {} for its name", "the audit may mask {}"),
        "approvers": optional(
            "now only some may decide", "anyone may now decide", approver_changes
        ),
        "requires": requirement_changes,
        "totals": total_changes,
        "validator": optional(
            "is now checked by {}",
            "is no longer checked by {}",
            differs(WIDENS, "is checked by {new}, not by {old}"),
        ),
    },
    ("name", "where", "args", "sandbox", "kept", "asks_when_tainted"),
)


def _tool(old: Tool, new: Tool) -> Changes:
    confined = old.isolation == new.isolation == "sandbox"
    yield from TOOL(old, new)
    if not new.always_ask:
        asks = switch(NARROWS, "now asks in a tainted run", "no longer asks in a tainted run")
        yield from under("approval", asks(old.asks_when_tainted, new.asks_when_tainted))
    yield from under("args", argument_changes(old.args, new.args, confined))
    if confined:
        yield from under("sandbox", SANDBOX(old.sandbox, new.sandbox))


def _new_tool(tool: Tool) -> Changes:
    """Defining a tool gives no right. Granting it does, which is reported under the agent."""
    listed = ", ".join(f"{name} ({each.kind})" for name, each in tool.args.items())
    yield Change(NEITHER, f"is a new tool: a {tool.effect} that takes {listed or 'nothing'}")


LIMITS = Part(
    {
        "iterations": amount("the limit on iterations"),
        "calls": amount("the limit on calls"),
        "tokens": amount("the limit on tokens"),
        "cost": amount("the limit on cost", _dollars),
        "duration": amount("the limit on active time", duration),
    },
    ("calls_stated",),
)


def _on_violation(old: str, new: str) -> Changes:
    verb = {"halt": "halts", "pause": "pauses", "continue": "goes on"}[new]
    return _ranked(f"now {verb} after a violation", "halt", "pause", "continue")(old, new)


AGENT = Part(
    {
        "tools": _grants("call"),
        "delegates": _grants("delegate to"),
        "description": _reworded,
        "model": differs(NEITHER, "is {new}, not {old}"),
        "instructions": _reworded,
        "returns": optional(
            "its answer must now fit a schema",
            "its answer may now be anything",
            differs(WIDENS, "its answer has another schema, which may admit more"),
        ),
        "on_violation": _on_violation,
        "on_limit": _ranked("will {new} at a limit, and not {old}", "halt", "pause"),
        "asks_for_unlisted": switch(
            WIDENS, "a person may now allow an unlisted tool", "an unlisted tool is now denied"
        ),
        "model_options": _reworded,
        "untrusted_prompt": switch(
            NARROWS, "its prompt now taints", "its prompt now vouches, and no longer taints"
        ),
        "limits": LIMITS,
        "resources": _grants("read the resources of"),
        "prompts": _grants("read the prompts of"),
    },
    ("name", "where", "extends"),
)


def _agent(old: Agent, new: Agent) -> Changes:
    yield from AGENT(old, new)
    # Behind `bitjang mcp`, only a limit that is written holds.
    if old.limits.calls_stated and old.limits.calls and not new.limits.calls_stated:
        yield Change(WIDENS, "has no limit on calls behind `bitjang mcp`", ("limits", "calls"))


def _new_agent(agent: Agent) -> Changes:
    yield Change(NEITHER, "is a new agent")
    changes = AGENT(Agent(agent.name, ""), agent)
    yield from (c for c in changes if c.keys[0] in ("tools", "delegates", "resources", "prompts"))


def _settings(noun: str) -> Comparison:
    """Compares a server's variables or headers. No value is shown, since any may be a secret."""
    return _by_name(
        lambda _: iter([Change(WIDENS, f"is a new {noun}")]),
        # A variable such as READ_ONLY=1 restricts.
        Change(WIDENS, f"this {noun} is removed, and may have restricted the server"),
        differs(WIDENS, "has another value"),
    )


SERVER = Part(
    {
        "command": differs(WIDENS, "runs another command"),
        "url": differs(WIDENS, "is at another URL"),
        "env": _settings("variable"),
        "headers": _settings("header"),
        "sandbox": optional("is now in a sandbox", "is no longer in a sandbox", SANDBOX),
        "start_timeout": amount("the time to start", duration, more=NEITHER),
    },
    ("name",),
)


def _new_server(server: Server) -> Changes:
    yield Change(WIDENS, f"is a new server, which is {'started' if server.command else 'reached'}")


def _known(old: Mapping[str, tuple[str, ...]], new: Mapping[str, tuple[str, ...]]) -> Changes:
    vouched = entries("{} is now always vouched for", "{} is no longer vouched for")
    for kind in {**old, **new}:
        yield from under(kind, vouched(old.get(kind, ()), new.get(kind, ())))


def _notify(old: object, new: object) -> Changes:
    if old != new:
        yield Change(NEITHER, "requests are announced elsewhere")


_price = amount("the price", _dollars, more=NARROWS, none=math.nan)
PRICE = Part(dict.fromkeys(("input", "output", "cache_read", "cache_write"), _price))

POLICY = Part(
    {
        "staging": switch(NARROWS, "writes are now dry runs", "writes now really run"),
        "observe": switch(
            WIDENS, "argument rules and provenance now only record", "every rule is now enforced"
        ),
        "audit": differs(WIDENS, "the trail is written somewhere else"),
        "store": differs(WIDENS, "is another, without the old one's stops, halts and budgets"),
        "audit_rotate": _reworded,
        "retention": amount("the time that a halt or a budget is kept", duration, more=NARROWS),
        "approval_expires": amount("the life of an approval", duration),
        "agents": _by_name(_new_agent, Change(NARROWS, "is removed"), _agent),
        "tools": _by_name(_new_tool, Change(NARROWS, "is removed"), _tool),
        "servers": _by_name(_new_server, Change(NARROWS, "is removed"), SERVER),
        "known": _known,
        "labels": entries(
            "{} is now a label", "{} is no longer a label, so its stops lapse", more=NARROWS
        ),
        "kinds": kind_changes,
        "remember": remember_changes,
        "notify": _notify,
        "prices": _by_name(
            lambda _: iter([Change(WIDENS, "has a new price, so a cost limit may last longer")]),
            Change(WIDENS, "has no stated price, so a cost limit may last longer"),
            PRICE,
        ),
    },
    ("source", "path", "folder", "hash", "examples"),
)


def compare(old: Policy, new: Policy) -> list[Change]:
    return list(POLICY(old, new))
