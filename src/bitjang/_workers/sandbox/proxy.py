"""The only way out of a sandbox's network: an HTTP and CONNECT proxy, in the application.

It connects only to hosts that the plan grants, and to a private address only if that is granted
too.
"""

from __future__ import annotations

import ipaddress
import math
import re
import select
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus

from ..._rules.hosts import host_allowed
from .. import sockets
from ..waiting import Wait, block_on, poller
from .plan import Grants

_MAX_CONNECTIONS = 64
_MAX_HEAD = 65_536
_SOCKET_TIMEOUT = 30.0

_AUTHORITY = r"(?P<host>[A-Za-z0-9._-]{1,255}|\[[0-9A-Fa-f:.]{2,45}\])(?::(?P<port>[0-9]{1,5}))?"
_CONNECT = re.compile(rf"CONNECT {_AUTHORITY} HTTP/1\.[01]")
_REQUEST = re.compile(
    rf"(?P<method>[A-Z-]+) http://(?P<authority>{_AUTHORITY})(?P<path>[/?][!-~\x80-\xff]*)? "
    r"(?P<version>HTTP/1\.[01])"
)
_FIELD = re.compile(r"([!#-'*+.^-z|~0-9A-Z-]+):[^\r\n]*")
_END_OF_HEAD = re.compile(rb"\n\r?\n")
_INTERIM = re.compile(rb"HTTP/1\.1 1[0-9][0-9].*?\n\r?\n", re.DOTALL)
_REPLACED = {"host", "connection", "keep-alive", "proxy-connection", "proxy-authorization"}
# Some Python versions call these ranges global. All but the last embed an IPv4 address, which a
# gateway would connect to.
_NOT_PUBLIC = tuple(map(ipaddress.ip_network, ("::/96", "64:ff9b::/32", "2002::/16", "fec0::/10")))


class _Refused(Exception):
    def __init__(self, status: HTTPStatus, why: str) -> None:
        reason = f"Blocked by the sandbox: {why}" if status == HTTPStatus.FORBIDDEN else why
        # Clients quote the reason phrase in their errors.
        self.response = (
            f"HTTP/1.1 {status.value} {reason}\r\nContent-Type: text/plain\r\n"
            f"Content-Length: {len(reason)}\r\nConnection: close\r\n\r\n{reason}"
        ).encode("ascii", "replace")


def start(grants: Grants, control: socket.socket) -> None:
    """Serve the listener that the fork server sends on `control`, until that server ends."""
    threading.Thread(
        target=_serve, args=(grants, control), name="bitjang-proxy", daemon=True
    ).start()


def _serve(grants: Grants, control: socket.socket) -> None:
    slots = threading.Semaphore(_MAX_CONNECTIONS)
    with control, suppress(OSError):
        while not block_on(Wait(math.inf, (control.fileno(),))):
            pass
        for fd in socket.recv_fds(control, 1, 1)[1]:
            with sockets.close_on_fork(socket.socket(fileno=fd)) as listener:
                listener.set_inheritable(False)
                listener.setblocking(False)
                # `control` becomes readable again only when the fork server has ended.
                while not block_on(Wait(0, (control.fileno(),))):
                    block_on(Wait(math.inf, (control.fileno(), fd)))
                    if slots.acquire(timeout=0.1):
                        _accept(listener, grants, slots)


def _accept(listener: socket.socket, grants: Grants, slots: threading.Semaphore) -> None:
    def serve_client(client: socket.socket) -> None:
        try:
            with client, suppress(OSError):
                client.settimeout(_SOCKET_TIMEOUT)
                try:
                    _relay(client, grants)
                except _Refused as refusal:
                    client.sendall(refusal.response)
        finally:
            slots.release()

    try:
        client = sockets.close_on_fork(listener.accept()[0])
        threading.Thread(
            target=serve_client, args=(client,), name="bitjang-proxy", daemon=True
        ).start()
    except (OSError, RuntimeError):
        slots.release()


def _relay(client: socket.socket, grants: Grants) -> None:
    (first, *fields), rest = _read_head(client)
    request = _CONNECT.fullmatch(first) or _REQUEST.fullmatch(first)
    if not request or not all(map(_FIELD.fullmatch, fields)):
        raise _Refused(HTTPStatus.BAD_REQUEST, "The sandbox's proxy takes HTTP and CONNECT only")
    is_tunnel = request.re is _CONNECT
    host, port = request["host"], int(request["port"] or (443 if is_tunnel else 80))
    if not host_allowed(grants.hosts, host, port):
        raise _Refused(HTTPStatus.FORBIDDEN, f"{host}:{port} is not a listed host")
    if (port == 80 or not is_tunnel) and not host_allowed(grants.plain_hosts, host, port):
        raise _Refused(HTTPStatus.FORBIDDEN, f"{host} is listed for https only")
    with _connect(host, port, grants) as upstream:
        # The tool was killed while we connected, so its request must not be sent.
        if _has_hung_up(client):
            return
        if is_tunnel:
            client.sendall(b"HTTP/1.1 200 Connection established\r\n\r\n")
        else:
            rest = _for_origin(request, fields) + rest
        upstream.sendall(rest)
        _pipe(client, upstream, bytes if is_tunnel else _AddConnectionClose())


def _read_head(client: socket.socket) -> tuple[list[str], bytes]:
    """Reads a request's head. Returns its lines, and any bytes that came after it."""
    received = b""
    while b"\r\n\r\n" not in received:
        part = client.recv(_MAX_HEAD)
        if not part or len(received) > _MAX_HEAD:
            raise _Refused(HTTPStatus.BAD_REQUEST, "The request's head is cut short, or too long")
        received += part
    head, _, rest = received.partition(b"\r\n\r\n")
    return head.decode("latin-1").split("\r\n"), rest


def _for_origin(request: re.Match[str], fields: list[str]) -> bytes:
    """Rewrites the head for the host. It allows one request, as the next may be for another."""
    path = (request["path"] or "").removeprefix("/")
    lines = [
        f"{request['method']} /{path} {request['version']}",
        f"Host: {request['authority']}",
        "Connection: close",
        *(field for field in fields if field.partition(":")[0].lower() not in _REPLACED),
    ]
    return "\r\n".join([*lines, "", ""]).encode("latin-1")


def _connect(host: str, port: int, grants: Grants) -> socket.socket:
    """Resolves the name once and connects to a checked address, so DNS cannot change between."""
    try:
        answers = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)
        addresses = [str(answer[4][0]) for answer in answers]
        admitted = [address for address in addresses if _may_connect(host, address, port, grants)]
        if not admitted:
            raise _Refused(HTTPStatus.FORBIDDEN, f"{host} leads to a private address, not listed")
        for address in admitted[:-1]:
            with suppress(OSError):
                return sockets.close_on_fork(
                    socket.create_connection((address, port), _SOCKET_TIMEOUT)
                )
        return sockets.close_on_fork(
            socket.create_connection((admitted[-1], port), _SOCKET_TIMEOUT)
        )
    except (OSError, UnicodeError) as error:
        why = getattr(error, "strerror", None) or type(error).__name__
        raise _Refused(HTTPStatus.BAD_GATEWAY, f"Cannot reach {host}:{port}: {why}") from None


def _may_connect(host: str, address: str, port: int, grants: Grants) -> bool:
    parsed = ipaddress.ip_address(address)
    parsed = getattr(parsed, "ipv4_mapped", None) or parsed
    is_public = parsed.is_global and not parsed.is_multicast
    return (
        (is_public and not any(parsed in network for network in _NOT_PUBLIC))
        or (parsed.is_loopback and host.lower() == "localhost")
        or host_allowed(grants.hosts, str(parsed), port)
    )


def _has_hung_up(client: socket.socket) -> bool:
    poll = select.poll()
    poll.register(client, select.POLLRDHUP)
    return bool(poll.poll(0))


class _AddConnectionClose:
    """Edits a response to close the connection. A reused one would reach the wrong host."""

    def __init__(self) -> None:
        # The part of the response's head that has arrived, or None once it has been passed on.
        self._head: bytes | None = b""

    def __call__(self, data: bytes) -> bytes:
        if self._head is None:
            return data
        passed, head = b"", self._head + data
        while interim := _INTERIM.match(head):
            passed, head = passed + interim[0], head[interim.end() :]
        if not _END_OF_HEAD.search(head) and len(head) <= _MAX_HEAD:
            self._head = head
            return passed
        self._head = None
        return passed + head.replace(b"\n", b"\nConnection: close\r\n", 1)


def _pipe(client: socket.socket, upstream: socket.socket, edit: Callable[[bytes], bytes]) -> None:
    """Copies bytes both ways until either side closes. `edit` is applied to the response."""
    poll = poller((client.fileno(), upstream.fileno()))
    while True:
        for fd, _ in poll.poll():
            is_request = fd == client.fileno()
            if not (data := (client if is_request else upstream).recv(_MAX_HEAD)):
                return
            if is_request:
                upstream.sendall(data)
            else:
                client.sendall(edit(data))
