"""The `email` rule: every recipient that any reading of a header finds must be allowed.

Headers are read with `email.headerregistry`, since it drops no recipient.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any, Self

from .._base import settings as v
from .._base.changes import Changes, allowlist, under
from .._base.rule import NEVER, Context, Rule, Violation, as_text, listing, shown
from .._base.shape import Shape, key
from .hosts import admits, canonical, check_pattern, host_covered
from .names import Allowlist, unbound_hint

MAX_LENGTH = 4096
# The most text between two addresses, since the standard parser is quadratic in a name's length.
MAX_NAME = 400

# The part before the @. Quotes, `%` and `!` can route mail onwards, `|` and `/` name a program or a
# file, `?` starts an encoded word, and a leading `-` is an option to sendmail. All are refused.
_LOCAL = r"(?!-)[A-Za-z0-9#$&'*+=^_{}~-]+(?:\.[A-Za-z0-9#$&'*+=^_{}~-]+)*"
_ADDRESS = re.compile(rf"({_LOCAL})@((?:[A-Za-z0-9.-]|[^\x00-\x7f\s])+)")
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028\u2029]")


class EmailKeys(Shape):
    domains: list[v.NonEmpty] = key("The allowed domains.")
    addresses: list[v.NonEmpty] = key("The allowed addresses.")


class EmailRule(Rule):
    kind = "email"
    shape = EmailKeys
    summary = "Recipients."
    example = "{domains: [corp.example]}"
    value_kind = "email"

    def __init__(self, *, domains: Iterable[str] = (), addresses: Iterable[str] = ()) -> None:
        self.domains = tuple(domains)
        self.addresses = tuple(addresses)
        self._domains = Allowlist(self.domains, _listed_domain, _domain)
        self._addresses = Allowlist(self.addresses, _listed_address, _address)

    @property
    def names(self) -> frozenset[str]:
        return frozenset(self._domains.names + self._addresses.names)

    def describe(self, bind: Mapping[str, Any]) -> str:
        return f"Email recipients, separated by commas, among: {self._allowed(bind)}."

    def check(self, value: Any, context: Context) -> Any:
        domains = self._domains.entries(context.bind)
        addresses = self._addresses.entries(context.bind)
        for address in recipients(value):
            domain = address.partition("@")[2]
            if address not in addresses and not admits(domains, domain, None, default=True):
                raise Violation(
                    f"{shown(address)} is not an allowed recipient; "
                    f"these are: {self._allowed(context.bind)}",
                    f"add {shown(address)} to `addresses` or {shown(domain)} to `domains`"
                    + unbound_hint(self.names, context.bind),
                )
        return value

    def changes_to(self, new: Self) -> Changes:
        def covered(listed: Collection[str], address: str) -> bool:
            rule = self if listed is self.addresses else new
            if address.startswith("$"):
                return address in listed
            return address.lower() in map(str.lower, listed) or host_covered(
                rule.domains, address.rpartition("@")[2]
            )

        yield from under("domains", allowlist("anyone at", host_covered)(self.domains, new.domains))
        yield from under("addresses", allowlist("mail to", covered)(self.addresses, new.addresses))

    def _allowed(self, bind: Mapping[str, Any]) -> str:
        anyone = [f"anyone at {domain}" for domain in self._domains.entries(bind)]
        return listing(anyone + self._addresses.entries(bind))


def recipients(value: str) -> list[str]:
    """Every address in a header's value, in lower case and ASCII. Raises Violation."""
    text = as_text(value, "a list of recipients", MAX_LENGTH)
    if _CONTROL.search(text):
        raise Violation(f"{shown(text)} holds a line break or a control character", NEVER)
    if not text.strip(" \t"):
        return []
    try:
        spelt = [text] if _ADDRESS.fullmatch(text) else _mailboxes(text)
        return [_address(address) for address in spelt]
    except ValueError as error:
        raise Violation(
            f"{shown(text)} is not a plain list of recipients: {error}", NEVER
        ) from None


def _mailboxes(text: str) -> list[str]:
    from email.errors import ObsoleteHeaderDefect
    from email.policy import default
    from email.utils import getaddresses

    form = 'write a@b.example or "Name" <a@b.example>, with commas between'
    text = text.rstrip(", \t")
    if max(map(len, text.split("@"))) > MAX_NAME:
        raise ValueError(f"over {MAX_NAME} characters stand between two addresses")
    try:
        header: Any = default.header_factory("to", text)
        readings = [getaddresses([text]), getaddresses([str(header)])]
    except Exception:
        # On malformed input these parsers raise anything from IndexError to RecursionError.
        raise ValueError(form) from None
    found = [mailbox.addr_spec for mailbox in header.addresses]
    if (
        not found
        # The full stop in `J. Kim <j@b.example>` is obsolete, and common.
        or not all(isinstance(defect, ObsoleteHeaderDefect) for defect in header.defects)
        or any(group.display_name is not None for group in header.groups)
        # smtplib uses the older parser, on the text or on a header made of it, so it must agree.
        or any([address for _, address in reading] != found for reading in readings)
        or not all(address in text for address in found)
    ):
        raise ValueError(form)
    # A tool that splits at commas, or searches for addresses, would find one in a name or comment.
    expected = len(found)
    for mailbox in header.addresses:
        name = mailbox.display_name
        if name.strip("'").lower() == mailbox.addr_spec.lower():
            expected += name in text.replace(f"<{mailbox.addr_spec}>", "")
        elif "@" in name or "=?" in name or _CONTROL.search(name):
            raise ValueError("a name holds another address, or hidden text")
    if text.count("@") != expected:
        raise ValueError("an address stands in a comment or a route")
    return found


def _address(text: str) -> str:
    parts = _ADDRESS.fullmatch(text)
    if not parts:
        raise ValueError(f"{shown(text)} is not a plain address")
    return f"{parts[1].lower()}@{_domain(parts[2])}"


def _domain(text: str) -> str:
    from ada_url import idna

    name = canonical(text)
    # The tool receives the value as typed, so nothing may depend on a browser's repairs.
    spelt = text.encode().lower().decode()
    if name[0] == "[" or spelt not in (name, idna.decode(name)):
        raise ValueError(f"{shown(text)} is not a plain domain")
    return name


def _listed_domain(entry: str) -> str:
    if "@" in entry or ":" in entry:
        raise ValueError(f"{shown(entry)} must be a domain alone, such as corp.example")
    return check_pattern(entry)


def _listed_address(entry: str) -> str:
    if "*" in entry:
        raise ValueError(
            f"{shown(entry)}: an address has no wildcard; list its domain in `domains`"
        )
    return _address(entry)
