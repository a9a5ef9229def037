"""The `url` rule: the tool receives a normal form in which every client finds the same host."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from .._base.rule import NEVER, Context, Rule, Violation, as_text, listing, shown
from .hosts import admits, canonical, check_literal, check_pattern
from .names import Allowlist, unbound_hint

MAX_LENGTH = 65_536

_DEFAULT_PORTS = {"http": 80, "https": 443, "ws": 80, "wss": 443, "ftp": 21}
_SCHEME = re.compile(r"[a-z][a-z0-9+.-]*")
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")


class _Url(NamedTuple):
    text: str
    scheme: str
    host: str
    # None for the scheme's default.
    port: int | None


class UrlRule(Rule):
    sends_outward = True

    def __init__(self, *, hosts: Iterable[str] = (), schemes: Iterable[str] = ("https",)) -> None:
        # The entries as written; `hosts(bind)` gives them as they stand in a run.
        self.listed_hosts = tuple(hosts)
        self.schemes = tuple(scheme.lower() for scheme in schemes)
        for scheme in self.schemes:
            if not _SCHEME.fullmatch(scheme):
                raise ValueError(f"{shown(scheme)} is not a scheme; write one such as https")
        self._hosts = Allowlist(self.listed_hosts, check_pattern, check_literal)

    @property
    def names(self) -> frozenset[str]:
        return frozenset(self._hosts.names)

    def hosts(self, bind: Mapping[str, Any]) -> list[str]:
        return self._hosts.entries(bind)

    def describe(self, bind: Mapping[str, Any]) -> str:
        return f"A URL ({listing(self.schemes)}) on these hosts: {listing(self.hosts(bind))}."

    def check(self, value: Any, context: Context) -> str:
        url = _parse(value)
        if url.scheme not in self.schemes:
            raise Violation(
                f"the scheme {shown(url.scheme)} is not allowed; use {listing(self.schemes)}",
                f"add {shown(url.scheme)} to `schemes`",
            )
        hosts = self.hosts(context.bind)
        port = _DEFAULT_PORTS.get(url.scheme) if url.port is None else url.port
        if not admits(hosts, url.host, port, default=url.port is None):
            host = shown(url.host if url.port is None else f"{url.host}:{url.port}")
            raise Violation(
                f"the host {host} is not allowed; these are: {listing(hosts)}",
                f"add {host} to `hosts`{unbound_hint(self.names, context.bind)}",
            )
        return url.text


def normalise(value: str) -> str:
    """The URL as a tool would receive it. Raises Violation."""
    return _parse(value).text


def _parse(value: object) -> _Url:
    from ada_url import URL

    text = as_text(value, "a URL", MAX_LENGTH).strip(" \t\r\n")
    if _CONTROL.search(text):
        raise Violation(f"{shown(text)} holds a control character", NEVER)
    try:
        url = URL(text)
        host = canonical(url.hostname)
        if host != url.hostname:
            url.hostname = host
        port = int(url.port) if url.port else None
    except ValueError:
        raise Violation(
            f"{shown(text)} is not a URL with a scheme and a host, as in https://host/path", NEVER
        ) from None
    if url.username or url.password:
        # The value is left out, since it may hold a password.
        raise Violation(f"the URL has a user name or password before {shown(host)}", NEVER)
    if _host_in_urllib(text) != host:
        raise Violation(f"{shown(text)} is ambiguous: clients disagree on its host", NEVER)
    return _Url(url.href, url.protocol[:-1], host, port)


def _host_in_urllib(text: str) -> str | None:
    try:
        authority = urlsplit(text).netloc
        return canonical(re.sub(r":[0-9]*\Z", "", authority))
    except ValueError:
        return None
