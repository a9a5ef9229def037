"""Our end of the thin client's socket. Both ends are this user's, and speak `marshal`."""

from __future__ import annotations

import marshal
import socket
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

Handler = Callable[[socket.socket, Mapping[str, Any]], None]
# A thin client that neither sends nor reads for this many seconds is dropped.
_PATIENCE = 60.0


def send(connection: socket.socket, kind: int, value: bytes | int | None) -> None:
    connection.sendall(marshal.dumps((kind, value)))


def accept(listener: socket.socket, handler: Handler) -> None:
    """Waits for one request, and has a new thread answer it."""
    connection, _ = listener.accept()
    threading.Thread(target=_answer, args=(connection, handler), daemon=True).start()


def _answer(connection: socket.socket, handler: Handler) -> None:
    connection.settimeout(_PATIENCE)
    # Without an exit code from us, the thin client refuses the call.
    with connection, suppress(OSError, EOFError):
        with connection.makefile("rb") as stream:
            request = marshal.load(stream)
        handler(connection, request)
