"""The `url` rule: the tool receives a normal form in which every client finds the same host."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, ClassVar, NamedTuple, Self
from urllib.parse import urlsplit

from .._base import settings as v
from .._base.changes import Changes, allowlist, under
from .._base.rule import NEVER, Access, Context, Rule, Usage, Violation, as_text, listing, shown
from .._base.shape import Shape, key
from .hosts import admits, canonical, check_literal, check_pattern, host_covered
from .names import Allowlist, unbound_hint

MAX_LENGTH = 65_536
# A review leaves a wildcard alone if it served more hosts than this.
_FEW_HOSTS = 5
_MAX_ORIGINS = 1_000

_DEFAULT_PORTS = {"http": 80, "https": 443, "ws": 80, "wss": 443, "ftp": 21}
_SCHEME = re.compile(r"[a-z][a-z0-9+.-]*")
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")


class _Url(NamedTuple):
    text: str
    scheme: str
    host: str
    # None for the scheme's default.
    port: int | None


class UrlKeys(Shape):
    required: ClassVar = {"hosts": ("Add the allowed hosts, such as hosts: [docs.example].", [])}
    hosts: list[v.NonEmpty] = key("The allowed hosts: host, host:port or '*.host'.", ...)
    schemes: list[v.NonEmpty] = key("Default: [https].")


class UrlRule(Rule):
    kind = "url"
    shape = UrlKeys
    summary = "A URL."
    example = "{hosts: [docs.example]}"
    value_kind = "url"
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

    def access(self, bind: Mapping[str, Any]) -> Access:
        hosts = tuple(self.hosts(bind))
        plain = hosts if {"http", "ws"} & set(self.schemes) else ()
        return Access(hosts=hosts, plain_hosts=plain, host_names=self._hosts.names)

    def usage(self) -> Usage:
        return _HostUsage(self.listed_hosts)

    def changes_to(self, new: Self) -> Changes:
        hosts = allowlist("the host", host_covered)
        yield from under("hosts", hosts(self.listed_hosts, new.listed_hosts))
        yield from under("schemes", allowlist("the scheme")(self.schemes, new.schemes))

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


class _HostUsage(Usage):
    finding = "wide_host"

    def __init__(self, written: tuple[str, ...]) -> None:
        super().__init__("hosts", written)
        self._origins: set[tuple[str, str]] = set()

    def add(self, value: str, masked: bool) -> None:
        scheme, _, rest = value.partition("://")
        host, slash, _ = rest.partition("/")
        if (masked and not slash) or len(self._origins) >= _MAX_ORIGINS:
            self.incomplete = True
        elif (scheme, host) not in self._origins:
            self._origins.add((scheme, host))
            self.covered = (*self.covered[-15:], f"{scheme}://{host}/")

    def narrowest(self) -> list[str]:
        entries = []
        for entry in self.written:
            if "$" in entry:
                entries.append(entry)
                continue
            pattern = check_pattern(entry)
            names = sorted(set(self._admitted_by(pattern)))
            if pattern.startswith("*.") and len(names) <= _FEW_HOSTS:
                _, colon, port = pattern.partition(":")
                entries += [name + colon + port for name in names]
            elif names:
                entries.append(entry)
        return list(dict.fromkeys(entries))

    def _admitted_by(self, pattern: str) -> Iterator[str]:
        for scheme, host in self._origins:
            name, _, port = host.rpartition(":")
            if name and port.isascii() and port.isdigit() and len(port) <= 5:
                if admits([pattern], name, int(port), default=False):
                    yield name
            elif admits([pattern], host, 80 if scheme in ("http", "ws") else 443, default=True):
                yield host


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
