"""Sockets that a forked child of the application does not keep.

Workers die when the application's ends close, so no other process may hold those ends open.
"""

from __future__ import annotations

import os
import socket
import threading
import weakref

_tracked: weakref.WeakSet[socket.socket] = weakref.WeakSet()
_lock = threading.RLock()


def pair() -> tuple[socket.socket, socket.socket]:
    """Returns our end, which is non-blocking, and the end for the other process."""
    with _lock:
        ours, theirs = socket.socketpair()
        _tracked.update((ours, theirs))
    ours.setblocking(False)
    if theirs.gettimeout() is not None:  # The application has set a default socket timeout.
        theirs.setblocking(True)
    return ours, theirs


def close_on_fork(connection: socket.socket) -> socket.socket:
    with _lock:
        _tracked.add(connection)
    return connection


def _close_all() -> None:
    for connection in list(_tracked):
        connection.close()
    _lock.release()


os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_close_all)
