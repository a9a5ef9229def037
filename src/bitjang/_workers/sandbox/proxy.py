"""The only way out of a sandbox's network: an HTTP and CONNECT proxy, in the application.

It connects only to hosts that the plan grants, and to a private address only if that is granted
too. It also carries plain TCP, for the ports that the policy lists.
"""

from __future__ import annotations

import itertools
import math
import os
import re
import select
import socket
import threading
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus

from ..._rules.hosts import host_allowed
from .. import sockets
from ..protocol import CHUNK, TOKEN
from ..waiting import Wait, block_on, poller
from .outbound import (
    MAX_HEAD,
    SOCKET_TIMEOUT,
    Refused,
    UpstreamProxy,
    connect,
    read_head,
    upstream_proxy,
)
from .plan import Grants

_MAX_CONNECTIONS = 256
_MAX_NOTES = 5
_numbers = itertools.count(1)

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


class Gateway:
    """One sandbox's way out, and the record of what it was refused."""

    def __init__(self, grants: Grants) -> None:
        self.grants = grants
        # Only the fork server puts this on a connection, so it need not be secret.
        self.token = next(_numbers).to_bytes(TOKEN)
        self.clients: set[socket.socket] = set()
        # Set when the sandbox was killed in mid-call, after which nothing more of it is sent.
        self.is_abandoned = False
        self._blocked: deque[str] = deque(maxlen=_MAX_NOTES)

    def note(self, why: str) -> None:
        if why not in tuple(self._blocked):
            self._blocked.append(why)

    def take_notes(self) -> tuple[str, ...]:
        if not self._blocked:
            return ()
        taken, self._blocked = self._blocked, deque(maxlen=_MAX_NOTES)
        return tuple(f"blocked by the sandbox: {why}" for why in tuple(taken))


class Proxy:
    """Serves the connections that one fork server accepts (loopback.py), until that server ends."""

    def __init__(self, control: socket.socket) -> None:
        self._control = control
        self._gateways: weakref.WeakValueDictionary[bytes, Gateway] = weakref.WeakValueDictionary()
        # A tool may send its last bytes and end before we have seen the connection.
        self._recent: deque[Gateway] = deque(maxlen=64)
        self._thread = threading.Thread(target=self._serve, name="bitjang-proxy", daemon=True)
        try:
            self._thread.start()
        except RuntimeError as error:  # The interpreter is exiting, or has too many threads.
            control.close()
            raise OSError(f"the sandbox's proxy cannot start: {error}") from None

    def open(self, grants: Grants) -> Gateway:
        gateway = Gateway(grants)
        self._gateways[gateway.token] = gateway
        if grants.ports:
            self._recent.append(gateway)
        return gateway

    def wait(self) -> None:
        """Call this once the fork server has ended."""
        if self._thread.is_alive() and self._thread is not threading.current_thread():
            self._thread.join(1)
        self._control.close()

    def _serve(self) -> None:
        with suppress(OSError):
            with self._control:
                _, accepted = _receive(self._control)
            if accepted is None:
                return
            with accepted:
                while (message := _receive(accepted))[0]:
                    if message[1]:
                        self._dispatch(message[0], message[1])

    def _dispatch(self, label: bytes, client: socket.socket) -> None:
        gateway = self._gateways.get(label[:TOKEN])
        if gateway is None or len(gateway.clients) >= _MAX_CONNECTIONS:
            client.close()
            return
        gateway.clients.add(client)
        args = (client, gateway, int.from_bytes(label[TOKEN:]))
        try:
            threading.Thread(target=_serve, args=args, name="bitjang-proxy", daemon=True).start()
        except RuntimeError:
            gateway.clients.discard(client)
            client.close()


def _receive(source: socket.socket) -> tuple[bytes, socket.socket | None]:
    while not block_on(Wait(math.inf, (source.fileno(),))):
        pass
    label, fds, _, _ = socket.recv_fds(source, TOKEN + 2, 1)
    for fd in fds:
        os.set_inheritable(fd, False)
        return label, sockets.close_on_fork(socket.socket(fileno=fd))
    return label, None


def _serve(client: socket.socket, gateway: Gateway, port_number: int) -> None:
    """`port_number` counts the grants' `ports` from 1. It is 0 for a request to the proxy."""
    try:
        with client, suppress(OSError):
            client.settimeout(SOCKET_TIMEOUT)
            try:
                if port_number:
                    _forward(client, gateway, *gateway.grants.ports[port_number - 1])
                else:
                    _relay(client, gateway.grants)
            except Refused as refusal:
                if refusal.status == HTTPStatus.FORBIDDEN:
                    gateway.note(refusal.why)
                if not port_number:
                    client.sendall(refusal.response())
    finally:
        gateway.clients.discard(client)


def _forward(client: socket.socket, gateway: Gateway, host: str, port: int) -> None:
    with connect(host, port, gateway.grants) as upstream:
        if not gateway.is_abandoned and _pipe(client, upstream, bytes) is client:
            # The client has said all that it had to, and may still await the answer.
            upstream.shutdown(socket.SHUT_WR)
            while data := upstream.recv(CHUNK):
                client.sendall(data)


def _relay(client: socket.socket, grants: Grants) -> None:
    (first, *fields), rest = read_head(client)
    request = _CONNECT.fullmatch(first) or _REQUEST.fullmatch(first)
    if not request or not all(map(_FIELD.fullmatch, fields)):
        raise Refused(HTTPStatus.BAD_REQUEST, "The sandbox's proxy takes HTTP and CONNECT only")
    is_tunnel = request.re is _CONNECT
    host, port = request["host"], int(request["port"] or (443 if is_tunnel else 80))
    if not host_allowed(grants.hosts, host, port):
        entry = host if port in (80, 443) else f"{host}:{port}"
        remedy = f"to allow it, list {entry} under `sandbox.hosts`, or with --host"
        raise Refused(HTTPStatus.FORBIDDEN, f"{host}:{port} is not a listed host; {remedy}")
    if (port == 80 or not is_tunnel) and not host_allowed(grants.plain_hosts, host, port):
        raise Refused(HTTPStatus.FORBIDDEN, f"{host} is listed for https only")
    via = upstream_proxy("https" if is_tunnel else "http", host, port)
    with connect(host, port, grants, via) as upstream:
        early = via.tunnel(upstream, host, port) if via and is_tunnel else b""
        # The tool was killed while we connected, so its request must not be sent.
        if _has_hung_up(client):
            return
        if is_tunnel:
            client.sendall(b"HTTP/1.1 200 Connection established\r\n\r\n" + early)
        else:
            rest = _for_origin(request, fields, via) + rest
        if via and not is_tunnel:
            _send_one_request(client, upstream, fields, rest)
        else:
            upstream.sendall(rest)
            _pipe(client, upstream, bytes if is_tunnel else _AddConnectionClose())


def _send_one_request(
    client: socket.socket, upstream: socket.socket, fields: list[str], start: bytes
) -> None:
    """Another proxy would take whatever follows the body for a request to any host at all."""
    values = [[part.strip().lower() for part in field.split(":", 1)] for field in fields]
    lengths = [value for name, value in values if name in ("content-length", "transfer-encoding")]
    if len(lengths) > 1 or not re.fullmatch("[0-9]{1,18}", (lengths or ["0"])[0]):
        raise Refused(HTTPStatus.LENGTH_REQUIRED, "Send one Content-Length, or use https")
    left = start.index(b"\r\n\r\n") + 4 + int((lengths or ["0"])[0])

    def up_to_the_end(data: bytes) -> bytes:
        nonlocal left
        data = data[:left]
        left -= len(data)
        return data

    upstream.sendall(up_to_the_end(start))
    _pipe(client, upstream, _AddConnectionClose(), up_to_the_end)


def _for_origin(request: re.Match[str], fields: list[str], via: UpstreamProxy | None) -> bytes:
    """Rewrites the head for the host. It allows one request, as the next may be for another."""
    path = (request["path"] or "").removeprefix("/")
    origin = f"http://{request['authority']}" if via else ""
    lines = [
        f"{request['method']} {origin}/{path} {request['version']}",
        f"Host: {request['authority']}",
        "Connection: close",
        *(via.fields if via else ()),
        *(field for field in fields if field.partition(":")[0].lower() not in _REPLACED),
    ]
    return "\r\n".join([*lines, "", ""]).encode("latin-1")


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
        if not _END_OF_HEAD.search(head) and len(head) <= MAX_HEAD:
            self._head = head
            return passed
        self._head = None
        return passed + head.replace(b"\n", b"\nConnection: close\r\n", 1)


def _pipe(
    client: socket.socket,
    upstream: socket.socket,
    edit_response: Callable[[bytes], bytes],
    edit_request: Callable[[bytes], bytes] = bytes,
) -> socket.socket:
    """Copies bytes both ways until one side closes, and returns that side."""
    poll = poller((client.fileno(), upstream.fileno()))
    while True:
        for fd, _ in poll.poll():
            source = client if fd == client.fileno() else upstream
            if not (data := source.recv(CHUNK)):
                return source
            if source is client:
                upstream.sendall(edit_request(data))
            else:
                client.sendall(edit_response(data))
