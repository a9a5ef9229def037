"""Host names and the patterns that admit them, for the rules and for the sandbox's proxy."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from functools import lru_cache

from .._base.rule import shown

_NAME = re.compile(r"[a-z0-9_-]{1,63}(?:\.[a-z0-9_-]{1,63})*")
_IPV6 = re.compile(r"\[[0-9A-Fa-f:.]+\]")
_PATTERN = re.compile(r"(\*\.)?(\[[^\]]*\]|[^:]*)(?::([0-9]{1,5}))?")
_NOT_IN_A_NAME = re.compile(r"[\x00-\x20/\\?#@:]")


def canonical(host: str) -> str:
    """`host` as a browser reads it: ASCII, lower case, no final dot. Raises ValueError."""
    from ada_url import URL

    if len(host) <= 255 and (_IPV6.fullmatch(host) or not _NOT_IN_A_NAME.search(host)):
        try:
            name = URL(f"http://{host}/").hostname.removesuffix(".")
        except ValueError:
            name = ""
        if _NAME.fullmatch(name) or _IPV6.fullmatch(name):
            return name
    raise ValueError(f"{shown(host)} is not a host name")


def check_pattern(pattern: str) -> str:
    """`host`, `*.host` or either with `:port`, normalised. Raises ValueError."""
    host, port = _parse(pattern)
    return host if port is None else f"{host}:{port}"


def check_literal(pattern: str) -> str:
    """As `check_pattern`, for a bound value, which is never a wildcard."""
    if "*" in pattern:
        raise ValueError("a bound value is never a wildcard")
    return check_pattern(pattern)


def admits(patterns: Iterable[str], host: str, port: int | None, *, default: bool) -> bool:
    """Whether a pattern covers the canonical `host` on `port`.

    `default` says that this is the usual port, which a pattern without a port admits.
    """
    for pattern in patterns:
        listed, listed_port = _parse(pattern)
        port_fits = default if listed_port is None else port == listed_port
        if port_fits and (host == listed or (listed[0] == "*" and host.endswith(listed[1:]))):
            return True
    return False


def host_covered(patterns: Collection[str], pattern: str) -> bool:
    """Whether `patterns` admit every host that `pattern` does. All are as a policy wrote them."""
    if pattern.startswith("$"):
        return pattern in patterns
    listed = [check_pattern(each) for each in patterns if not each.startswith("$")]
    pattern = check_pattern(pattern)
    # A pattern ends with its port, so a matching ending also means the same port.
    return any(
        pattern == each or (each[0] == "*" and pattern.endswith(each[1:])) for each in listed
    )


def host_allowed(patterns: Iterable[str], host: str, port: int) -> bool:
    """Whether a proxy may connect to `host`. A pattern without a port admits 80 and 443."""
    if ":" in host and not host.startswith("["):
        host = f"[{host}]"
    try:
        name = canonical(host)
    except ValueError:
        return False
    # The caller resolves `host` as it was spelt, and a resolver does not read it as a browser does.
    plain = host.isascii() and (name[0] == "[" or name == host.lower().removesuffix("."))
    return plain and admits(patterns, name, port, default=port in (80, 443))


@lru_cache(maxsize=4096)
def _parse(pattern: str) -> tuple[str, int | None]:
    if "/" in pattern:
        raise ValueError(f"{shown(pattern)} must be a host alone, without a scheme or a path")
    parts = _PATTERN.fullmatch(pattern)
    if not parts:
        raise ValueError(f"{shown(pattern)} must be host, host:port or [IPv6 address]:port")
    wildcard, name, port = parts.groups("")
    if "*" in name or name.startswith("."):
        raise ValueError(f"{shown(pattern)}: the only wildcard is *. before a domain")
    host = canonical(name)
    if wildcard and (host[0] == "[" or host.rpartition(".")[2].isdigit()):
        raise ValueError(f"{shown(pattern)}: an IP address cannot have a wildcard")
    if port and not 0 < int(port) < 65_536:
        raise ValueError(f"{shown(pattern)}: a port is from 1 to 65535")
    return wildcard + host, int(port) if port else None
