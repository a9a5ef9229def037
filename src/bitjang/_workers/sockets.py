"""Sockets that a forked child of the application does not keep.

Workers die when the application's ends close, so no other process may hold those ends open.
"""

from __future__ import annotations

import os
import socket
import threading
import weakref

_ours: weakref.WeakSet[socket.socket] = weakref.WeakSet()
_lock = threading.RLock()


def pair() -> tuple[socket.socket, socket.socket]:
    """Our end, which never blocks, and theirs."""
    with _lock:
        ours, theirs = socket.socketpair()
        _ours.update((ours, theirs))
    ours.setblocking(False)
    if theirs.gettimeout() is not None:  # The application has set a default.
        theirs.setblocking(True)
    return ours, theirs


def own(connection: socket.socket) -> socket.socket:
    with _lock:
        _ours.add(connection)
    return connection


def _disown() -> None:
    for connection in list(_ours):
        connection.close()
    _lock.release()


os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_disown)
