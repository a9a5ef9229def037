"""Compares the arguments that two versions of a tool admit."""

from __future__ import annotations

from collections.abc import Mapping

from ..._base.changes import (
    NARROWS,
    WIDENS,
    Change,
    Changes,
    as_json,
    differs,
    optional,
    switch,
    under,
)
from ..._base.policy import Argument, Fixed


def argument_changes(
    old: Mapping[str, Argument], new: Mapping[str, Argument], sandbox: bool
) -> Changes:
    """`sandbox` says that both versions run in a sandbox, where a rule also grants access."""
    for name in {**old, **new}:
        if name not in old:
            yield Change(WIDENS, f"is a new argument ({_summary(new[name])})", (name,))
        elif name in new:
            yield from under(name, _argument(old[name], new[name], sandbox))
        elif _is_checked(old[name]):
            words = "is no longer listed, so the tool's default applies unchecked"
            yield Change(WIDENS, words, (name,))
        else:
            yield Change(NARROWS, "may no longer be sent", (name,))


def _argument(old: Argument, new: Argument, sandbox: bool) -> Changes:
    before, after = old.kind, new.kind
    if before != after:
        words = f"goes from {_summary(old)} to {_summary(new)}"
        if sandbox and _grants_access(new):
            yield Change(WIDENS, f"{words}, which the sandbox then grants too")
        else:
            # Any rule narrows `any`, except that a fixed value no longer needs its voucher.
            narrows = before == "any" and not (new.fixed and (old.vouched or old.outgoing))
            yield Change(NARROWS if narrows else WIDENS, words)
    elif old.fixed and new.fixed:
        # A constant is shown as JSON, so the text "$x" cannot be mistaken for the name $x.
        value = differs(WIDENS, "is set to {new}, not to {old}")
        yield from under("value", value(_fixed(old.fixed), _fixed(new.fixed)))
    elif old.fields is not None:
        yield from under("fields", argument_changes(old.fields, new.fields or {}, sandbox))
    elif old.rule and new.rule:
        yield from under(after, old.rule.changes_to(new.rule))
    if new.fixed is None:
        other = differs(WIDENS, "is vouched as {new}, not as {old}")
        vouched = optional("now needs a voucher ({})", "no longer needs a voucher ({})", other)
        yield from under("vouched", vouched(old.vouched, new.vouched))
        outgoing = switch(NARROWS, "its links now need vouchers", "its links need no vouchers")
        yield from under("outgoing", outgoing(old.outgoing, new.outgoing))
        follows = switch(WIDENS, "may now follow a site's links", "follows no links now")
        yield from under("follow", follows(old.follows, new.follows))


def _is_checked(argument: Argument) -> bool:
    return any(each.rule or each.fixed for _, each in argument.walk())


def _grants_access(argument: Argument) -> bool:
    return any(each.rule and each.rule.access({}) is not None for _, each in argument.walk())


def _fixed(fixed: Fixed) -> str:
    if fixed.provided is not None:
        return f"provided as {fixed.provided}"
    return as_json(fixed.constant) if fixed.name is None else f"${fixed.name}"


def _summary(argument: Argument) -> str:
    if argument.fixed:
        return f"the value {_fixed(argument.fixed)}"
    return "any value" if argument.kind == "any" else f"the rule `{argument.kind}`"
