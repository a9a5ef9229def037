"""Makes the proxy's connections: to a checked address, or to the application's own proxy.

That proxy must be an `http://` URL, and its password stays outside the sandbox. A name that only it
can resolve is left to it, and plain HTTP through it needs a `Content-Length`.
"""

from __future__ import annotations

import base64
import ipaddress
import os
import socket
from contextlib import suppress
from http import HTTPStatus
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from ..._rules.hosts import host_allowed
from .. import sockets
from .plan import Grants

SOCKET_TIMEOUT = 30.0
MAX_HEAD = 65_536

# Some Python versions call these ranges global. All but the last embed an IPv4 address, which a
# gateway would connect to.
_NOT_PUBLIC = tuple(map(ipaddress.ip_network, ("::/96", "64:ff9b::/32", "2002::/16", "fec0::/10")))


class Refused(Exception):
    def __init__(self, status: HTTPStatus, why: str) -> None:
        self.status, self.why = status, why

    def response(self) -> bytes:
        # Clients quote the reason phrase in their errors.
        reason = "Blocked by the sandbox: " * (self.status == HTTPStatus.FORBIDDEN) + self.why
        return (
            f"HTTP/1.1 {self.status.value} {reason}\r\nContent-Type: text/plain\r\n"
            f"Content-Length: {len(reason)}\r\nConnection: close\r\n\r\n{reason}"
        ).encode("ascii", "replace")


class UpstreamProxy(NamedTuple):
    """A proxy that the application's environment names. `fields` go in each request to it."""

    host: str
    port: int
    fields: tuple[str, ...]

    def tunnel(self, connection: socket.socket, host: str, port: int) -> bytes:
        """Has it connect onwards. Returns what the host has sent already."""
        lines = [f"CONNECT {host}:{port} HTTP/1.1", f"Host: {host}:{port}", *self.fields, "", ""]
        connection.sendall("\r\n".join(lines).encode())
        (first, *_), early = read_head(connection)
        status = first.partition(" ")[2][:3]
        if status != "200":
            said = status if status.isdigit() else "nonsense"
            raise Refused(HTTPStatus.BAD_GATEWAY, f"The application's proxy answered {said}")
        return early


def upstream_proxy(scheme: str, host: str, port: int) -> UpstreamProxy | None:
    """What `http_proxy`, `https_proxy` and `no_proxy` say. The machine's loopback needs none."""
    if not any(name.lower() == f"{scheme}_proxy" for name in os.environ) or _is_loopback(host):
        return None
    import urllib.request

    url = urllib.request.getproxies().get(scheme)
    if not url or urllib.request.proxy_bypass(f"{host}:{port}"):
        return None
    with suppress(ValueError):
        parts = urlsplit(url if "://" in url else f"http://{url}")
        if parts.scheme == "http" and parts.hostname:
            login = unquote(f"{parts.username}:{parts.password or ''}").encode()
            field = f"Proxy-Authorization: Basic {base64.b64encode(login).decode()}"
            return UpstreamProxy(parts.hostname, parts.port or 80, (field,) * bool(parts.username))
    raise Refused(HTTPStatus.BAD_GATEWAY, f"The application's {scheme}_proxy is not an http:// URL")


def connect(
    host: str, port: int, grants: Grants, via: UpstreamProxy | None = None
) -> socket.socket:
    """Resolves the name once and connects to a checked address, so DNS cannot change between."""
    try:
        if via:
            # Behind a proxy, outside names often do not resolve. Then the proxy is the judge.
            with suppress(socket.gaierror):
                _admitted(host, port, grants)
            return _open(via.host, via.port)
        *first, last = _admitted(host, port, grants)
        for address in first:
            with suppress(OSError):
                return _open(address, port)
        return _open(last, port)
    except (OSError, UnicodeError) as error:
        why = getattr(error, "strerror", None) or type(error).__name__
        place = "the application's proxy" if via else f"{host}:{port}"
        raise Refused(HTTPStatus.BAD_GATEWAY, f"Cannot reach {place}: {why}") from None


def read_head(connection: socket.socket) -> tuple[list[str], bytes]:
    """Reads an HTTP message's head. Returns its lines, and any bytes that came after it."""
    received = b""
    while b"\r\n\r\n" not in received:
        part = connection.recv(MAX_HEAD)
        if not part or len(received) > MAX_HEAD:
            raise Refused(HTTPStatus.BAD_REQUEST, "The message's head is cut short, or too long")
        received += part
    head, _, rest = received.partition(b"\r\n\r\n")
    return head.decode("latin-1").split("\r\n"), rest


def _open(host: str, port: int) -> socket.socket:
    return sockets.close_on_fork(socket.create_connection((host, port), SOCKET_TIMEOUT))


def _admitted(host: str, port: int, grants: Grants) -> list[str]:
    answers = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)
    addresses = [str(answer[4][0]) for answer in answers]
    if admitted := [address for address in addresses if _may_connect(host, address, port, grants)]:
        return admitted
    raise Refused(HTTPStatus.FORBIDDEN, f"{host} leads to a private address, not listed")


def _may_connect(host: str, address: str, port: int, grants: Grants) -> bool:
    parsed = ipaddress.ip_address(address)
    parsed = getattr(parsed, "ipv4_mapped", None) or parsed
    is_public = parsed.is_global and not parsed.is_multicast
    return (
        (is_public and not any(parsed in network for network in _NOT_PUBLIC))
        or (parsed.is_loopback and host.lower() == "localhost")
        or host_allowed(grants.hosts, str(parsed), port)
    )


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"
