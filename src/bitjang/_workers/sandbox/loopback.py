"""Gives each sandbox of the namespace tier a network that has only a loopback.

The fork server listens there on the proxy's port, and on each port that may be reached by plain
TCP. It hands what it accepts to the application's proxy, which decides and connects.
"""

from __future__ import annotations

import fcntl
import ipaddress
import os
import socket
import struct
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import partial

from . import namespaces
from .plan import NO_PROXY_VARIABLES, PROXY_PORT, PROXY_VARIABLES, Grants

Ports = Sequence[tuple[str, int]]

_SIOCSIFFLAGS, _SIOCSIFADDR, _IFF_UP, _LOOPBACK_INDEX = 0x8914, 0x8916, 0x1, 1
_OWN_NAMES = ("localhost", "127.0.0.1", "[::1]", "0.0.0.0")
# Inside the sandbox, listed names lead to the addresses after this one.
_FIRST_ALIAS = ipaddress.IPv4Address("127.77.0.0")
_MAX_UNUSED = 8


def hosts_file(ports: Ports) -> str:
    """The lines of /etc/hosts that lead each listed name to its listener."""
    addresses = _addresses(ports)
    return "".join(f"{at} {host}\n" for host, at in addresses.items() if host.strip("[]") != at)


class Loopback:
    """One network namespace. Making it moves the server there, which has no use for a network."""

    def __init__(self, ports: Ports) -> None:
        namespaces.unshare(namespaces.NEWNET)
        with ExitStack() as held:
            self._namespace = namespaces.open_own("net")
            held.callback(os.close, self._namespace)
            with socket.socket() as any_socket:
                fcntl.ioctl(any_socket, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
            addresses = _addresses(ports)
            for index, address in enumerate(set(addresses.values())):
                _add_address(address, index)
            # Each stands beside its number in `ports`, counted from 1. The proxy's is 0.
            self.listeners: dict[int, socket.socket] = {}
            places = [("127.0.0.1", PROXY_PORT), *((addresses[host], port) for host, port in ports)]
            for number, place in enumerate(places):
                if places.index(place) == number:
                    family = socket.AF_INET6 if ":" in place[0] else socket.AF_INET
                    listener = held.enter_context(socket.create_server(place, family=family))
                    listener.setblocking(False)
                    self.listeners[number] = listener
            self._counters = os.open("/proc/self/net/dev", os.O_RDONLY)
            held.callback(os.close, self._counters)
            self._at_first = None if ports else self._traffic()
            self.close = held.pop_all().close

    def enter(self, grants: Grants) -> None:
        """Moves a worker here. Its clients call its own servers directly, and others by proxy."""
        namespaces.join(self._namespace, namespaces.NEWNET)
        if grants.hosts:
            _call_directly(set(grants.hosts) - {f"{host}:{port}" for host, port in grants.ports})

    def is_as_new(self) -> bool:
        return self._traffic() == self._at_first

    def _traffic(self) -> bytes:
        return os.pread(self._counters, 4096, 0)


class Loopbacks:
    """A namespace is slow to make, so one that has never carried a packet is used again."""

    def __init__(self, control: socket.socket) -> None:
        self._unused: list[Loopback] = []
        self._to_proxy, far_end = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._to_proxy.setblocking(False)
        with far_end:
            socket.send_fds(control, [b"+"], [far_end.fileno()])
        os.environ.update(dict.fromkeys(PROXY_VARIABLES, f"http://127.0.0.1:{PROXY_PORT}"))
        os.environ["NODE_USE_ENV_PROXY"] = "1"
        _call_directly(set())

    def take(self, ports: Ports) -> Loopback:
        return self._unused.pop() if self._unused and not ports else Loopback(ports)

    def give_back(self, loopback: Loopback) -> None:
        if len(self._unused) < _MAX_UNUSED and loopback.is_as_new():
            self._unused.append(loopback)
        else:
            loopback.close()

    def watched(self, loopback: Loopback, token: bytes) -> dict[int, Callable[[], None]]:
        return {
            listener.fileno(): partial(self._hand_over, listener, token + number.to_bytes(2))
            for number, listener in loopback.listeners.items()
        }

    def _hand_over(self, listener: socket.socket, label: bytes) -> None:
        with suppress(OSError), listener.accept()[0] as connection:
            socket.send_fds(self._to_proxy, [label], [connection.fileno()])


def _call_directly(by_proxy: set[str]) -> None:
    """Sets `no_proxy` to the loopback's names, except where one means the machine's own."""
    own = (
        name.strip("[]")
        for name in _OWN_NAMES
        if not any(f"{host}:".startswith(f"{name}:") for host in by_proxy)
    )
    os.environ.update(dict.fromkeys(NO_PROXY_VARIABLES, ",".join(own)))


def _addresses(ports: Ports) -> dict[str, str]:
    """Where each listed host is found inside the sandbox. An address stands for itself."""
    found = {"localhost": "127.0.0.1"} if ports else {}
    for host, _ in ports:
        try:
            found[host] = str(ipaddress.ip_address(host.strip("[]")))
        except ValueError:
            found.setdefault(host, str(_FIRST_ALIAS + len(found)))
    return found


def _add_address(text: str, index: int) -> None:
    address = ipaddress.ip_address(text)
    if address.is_loopback:
        return
    if address.version == 4:
        family = socket.AF_INET
        request = struct.pack("16sH2x4s16x", b"lo:%d" % index, family, address.packed)
    else:
        family = socket.AF_INET6
        request = struct.pack("16sIi", address.packed, 128, _LOOPBACK_INDEX)
    with socket.socket(family) as any_socket:
        fcntl.ioctl(any_socket, _SIOCSIFADDR, request)
