"""Compares the arguments that two versions of a tool admit."""

from __future__ import annotations

import os
import shlex
from collections.abc import Callable, Collection, Mapping
from decimal import Decimal
from typing import TYPE_CHECKING

from ..._base.policy import Argument, Fixed
from ..._rules.email import EmailRule
from ..._rules.hosts import check_pattern
from ..._rules.number import NumberRule
from ..._rules.path import PathRule
from ..._rules.places import below
from ..._rules.text import TextRule
from ..._rules.url import UrlRule
from .changes import (
    NARROWS,
    NEITHER,
    WIDENS,
    Change,
    Changes,
    Comparison,
    amount,
    as_json,
    differs,
    entries,
    optional,
    switch,
    under,
)

if TYPE_CHECKING:
    from ..._rules.command import CommandRule
    from ..._rules.sql import SqlRule


def _allowlist(
    what: str, covers: Callable[[Collection[str], str], bool] = lambda listed, each: each in listed
) -> Comparison:
    return entries(f"now allows {what} {{}}", f"no longer allows {what} {{}}", covers)


def folder_covered(folders: Collection[str], folder: str) -> bool:
    return any(below(folder, each) is not None for each in folders)


def host_covered(patterns: Collection[str], pattern: str) -> bool:
    if pattern.startswith("$"):
        return pattern in patterns
    listed = [check_pattern(each) for each in patterns if not each.startswith("$")]
    pattern = check_pattern(pattern)
    # The port ends both, so this holds it equal.
    return any(
        pattern == each or (each[0] == "*" and pattern.endswith(each[1:])) for each in listed
    )


def _roots(rule: PathRule) -> list[str]:
    """An entry that is one `$name` may be any folder, so only the same name covers it."""
    return [
        entry
        if entry.startswith("$") and "/" not in entry
        else os.path.realpath(os.path.join(rule.folder, os.path.expanduser(entry)))
        for entry in rule.under
    ]


def _path(old: PathRule, new: PathRule) -> Changes:
    before, after = _roots(old), _roots(new)
    yield from under("under", _allowlist("the folder", folder_covered)(before, after))
    moved = [root for root in {*before, *after} if (root in before) != (root in after)]
    if old.excluded and any(folder_covered(before, r) and folder_covered(after, r) for r in moved):
        yield Change(WIDENS, "`except` now starts at another folder, and may miss", ("under",))
    yield from under("except", _exclusions(old.excluded, new.excluded))
    starts = "a relative path starts at {new}, not at {old}"
    yield from under("base", differs(NEITHER, starts)(old.base, new.base))
    yield from under("relative_to", differs(WIDENS, starts)(old.relative_to, new.relative_to))
    inherits = switch(WIDENS, "now allows all under `relative_to`", "now has folders of its own")
    yield from under("under", inherits(old.inherits_root, new.inherits_root))


def _exclusions(old: tuple[str, ...], new: tuple[str, ...]) -> Changes:
    plain = [[each for each in listed if each[0] != "!"] for listed in (old, new)]
    negated = [[each[1:] for each in listed if each[0] == "!"] for listed in (old, new)]
    yield from entries("now refuses {}", "no longer refuses {}", more=NARROWS)(*plain)
    yield from entries("now lets {} back in", "no longer lets {} back in")(*negated)
    kept = [[each for each in listed if each in old and each in new] for listed in (old, new)]
    if negated[1] and kept[0] != kept[1]:
        yield Change(WIDENS, "the patterns are in another order, which matters with !")


def _email(old: EmailRule, new: EmailRule) -> Changes:
    def covered(listed: Collection[str], address: str) -> bool:
        rule = old if listed is old.addresses else new
        if address.startswith("$"):
            return address in listed
        return address.lower() in map(str.lower, listed) or host_covered(
            rule.domains, address.rpartition("@")[2]
        )

    yield from under("domains", _allowlist("anyone at", host_covered)(old.domains, new.domains))
    yield from under("addresses", _allowlist("mail to", covered)(old.addresses, new.addresses))


def _url(old: UrlRule, new: UrlRule) -> Changes:
    hosts = _allowlist("the host", host_covered)
    yield from under("hosts", hosts(old.listed_hosts, new.listed_hosts))
    yield from under("schemes", _allowlist("the scheme")(old.schemes, new.schemes))


def _text(old: TextRule, new: TextRule) -> Changes:
    choices = optional("must now be one of {}", "need not be one of {}", _allowlist("the value"))
    yield from under("one_of", choices(old.one_of, new.one_of))
    other = differs(WIDENS, "must match {new} instead of {old}, which may admit more")
    pattern = optional("must now match {}", "need not match {}", other)
    yield from under("pattern", pattern(old.pattern, new.pattern))
    yield from under("max_length", amount("the longest text")(old.max_length, new.max_length))


def _number(old: NumberRule, new: NumberRule) -> Changes:
    for key, words, more in (
        ("min", "the minimum", NARROWS),
        ("max", "the maximum", WIDENS),
        ("ask_above", "the most without approval", WIDENS),
    ):
        before, after = getattr(old, key), getattr(new, key)
        if "$" in f"{before}{after}":
            changed = differs(WIDENS, f"{words} goes from {{old}} to {{new}}")
        else:
            changed = amount(words, str, more=more)
            before, after = (None if n is None else Decimal(str(n)) for n in (before, after))
        bound = optional(f"{words} is now {{}}", f"{words} is no longer {{}}", changed)
        yield from under(key, bound(before, after))


def _command(old: CommandRule, new: CommandRule) -> Changes:
    def covered(listed: Collection[str], prefix: str) -> bool:
        words = shlex.split(prefix)
        return any(words[: len(each)] == each for each in map(shlex.split, listed))

    return under("allow", _allowlist("the command", covered)(old.allow, new.allow))


def _sql(old: SqlRule, new: SqlRule) -> Changes:
    dialect = differs(WIDENS, "is read as {new}, not as {old}")
    yield from under("dialect", dialect(old.dialect, new.dialect))
    read_only = switch(NARROWS, "may now only read", "may now write")
    yield from under("read_only", read_only(old.read_only, new.read_only))
    tables = optional("may now use only {}", "may now use any table", _allowlist("the table"))
    yield from under("tables", tables(old.tables, new.tables))
    if old.functions is None or new.functions is None:
        functions = differs(WIDENS, "the listed functions go from {old} to {new}")
    else:
        functions = _allowlist("the function")
    yield from under("functions", functions(old.functions, new.functions))


RULES: dict[str, Comparison] = {
    "path": _path,
    "email": _email,
    "url": _url,
    "text": _text,
    "number": _number,
    "command": _command,
    "sql": _sql,
}


def kind(argument: Argument) -> str:
    if argument.rule is not None:
        return type(argument.rule).__name__.removesuffix("Rule").lower()
    return "value" if argument.fixed else "any" if argument.fields is None else "fields"


def arguments(old: Mapping[str, Argument], new: Mapping[str, Argument], sandbox: bool) -> Changes:
    """`sandbox`: the tool was and is in one, so that its rules are also its grants."""
    for name in {**old, **new}:
        if name not in old:
            yield Change(WIDENS, f"is a new argument ({_summary(new[name])})", (name,))
        elif name in new:
            yield from under(name, _argument(old[name], new[name], sandbox))
        elif _holds(old[name], "value", *RULES):
            words = "is no longer listed, so the tool's default applies unchecked"
            yield Change(WIDENS, words, (name,))
        else:
            yield Change(NARROWS, "may no longer be sent", (name,))


def _argument(old: Argument, new: Argument, sandbox: bool) -> Changes:
    before, after = kind(old), kind(new)
    if before != after:
        words = f"goes from {_summary(old)} to {_summary(new)}"
        if sandbox and _holds(new, "path", "url"):
            yield Change(WIDENS, f"{words}, which the sandbox then grants too")
        else:
            # A `value` needs no voucher.
            free = before == "any" and not (new.fixed and (old.vouched or old.outgoing))
            yield Change(NARROWS if free else WIDENS, words)
    elif old.fixed and new.fixed:
        # A constant is in JSON, so it never looks like a name.
        value = differs(WIDENS, "is set to {new}, not to {old}")
        yield from under("value", value(_fixed(old.fixed), _fixed(new.fixed)))
    elif old.fields is not None:
        yield from under("fields", arguments(old.fields, new.fields or {}, sandbox))
    elif old.rule is not None:
        yield from under(after, RULES[after](old.rule, new.rule))
    if new.fixed is None:
        other = differs(WIDENS, "is vouched as {new}, not as {old}")
        vouched = optional("now needs a voucher ({})", "no longer needs a voucher ({})", other)
        yield from under("vouched", vouched(old.vouched, new.vouched))
        outgoing = switch(NARROWS, "its links now need vouchers", "its links need no vouchers")
        yield from under("outgoing", outgoing(old.outgoing, new.outgoing))


def _holds(argument: Argument, *kinds: str) -> bool:
    return any(kind(each) in kinds for _, each in argument.walk())


def _fixed(fixed: Fixed) -> str:
    return as_json(fixed.constant) if fixed.name is None else f"${fixed.name}"


def _summary(argument: Argument) -> str:
    if argument.fixed:
        return f"the value {_fixed(argument.fixed)}"
    name = kind(argument)
    return "any value" if name == "any" else f"the rule `{name}`"
