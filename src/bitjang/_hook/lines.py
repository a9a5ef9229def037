"""Runs a shell line that was admitted, once the client starts the command that stands in for it.

That command holds a token, good for one line, and none of the model's own syntax. So whatever the
client's shell makes of it, nothing that the model wrote runs outside the sandbox.
"""

from __future__ import annotations

import hashlib
import os
import secrets
import selectors
import shlex
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import quote

from .._base.attempt import Attempt
from .._base.errors import BitjangError
from .._base.printable import printable
from . import thin_client
from .events import Action
from .server import accept, send
from .thin_client import ERRORS, EXIT, NOT_RUN, OUTPUT

# The exit codes of timeout(1) and the shells.
_TIMED_OUT, _SIGNALLED = 124, 128
_LONGEST_LABEL = 500
# The most that a pipe can hold, and the most output that is kept as the call's result.
_CHUNK = 1 << 20


class NotStarted(BitjangError):
    """A line that was admitted may no longer run."""


class Line(NamedTuple):
    # Takes `env` and `streams`, and returns the sandbox's command.
    start: Callable[..., Any]
    # Records how the line ended, and returns a note for the model.
    end: Callable[[Attempt], str]
    timeout: float


def thin_client_words(*arguments: str) -> list[str]:
    """With -I and -S, nothing in the project or the environment can change what it imports."""
    return [sys.executable, "-I", "-S", thin_client.__file__, *arguments]


class Lines:
    """`socket_path` gives the socket whose requests come to `serve`."""

    def __init__(self, socket_path: Callable[[], str]) -> None:
        self._socket_path = socket_path
        self._offered: dict[str, Line] = {}

    def offer(self, line: Line, text: str) -> tuple[str, str]:
        """Returns the line's token, and the command that stands in for it."""
        token = secrets.token_hex(12)
        label = quote(text[:_LONGEST_LABEL], safe=" /=,:+", errors="replace")
        label += " ..." * (len(text) > _LONGEST_LABEL)
        command = shlex.join(thin_client_words("line", self._socket_path(), token, label))
        self._offered[token] = line
        return token, command

    def withdraw(self, token: str) -> None:
        self._offered.pop(token, None)

    def is_stand_in(self, action: Action) -> bool:
        command = action.args.get("command") if action.tool == "shell" else None
        return isinstance(command, str) and command.startswith(
            shlex.join(thin_client_words("line"))
        )

    def serve(self, connection: socket.socket, request: Mapping[str, Any]) -> None:
        if (line := self._offered.pop(request["token"], None)) is None:
            code, notes = NOT_RUN, ["Bitjang: this line is no longer admitted. Send it again."]
        else:
            try:
                attempt, code, notes = _run(line, connection, request["environment"])
            except Exception as error:
                detail = str(error) or type(error).__name__
                attempt, code, notes = Attempt("unstarted", detail=detail), NOT_RUN, []
            notes.append(line.end(attempt))
        for note in filter(None, notes):
            send(connection, ERRORS, f"{printable(note, lines=True)}\n".encode())
        send(connection, EXIT, code)


class LineSocket:
    """For a process that gets its events in another way. It listens only once a line is offered."""

    def __init__(self) -> None:
        self.lines = Lines(self._path)
        self._listener: socket.socket | None = None
        self._lock = threading.Lock()

    def close(self) -> None:
        with self._lock:
            listener, self._listener = self._listener, None
        if listener is not None:
            with listener, suppress(OSError):
                os.unlink(listener.getsockname())
                listener.shutdown(socket.SHUT_RDWR)

    def _path(self) -> str:
        with self._lock:
            if self._listener is None:
                listener = socket.socket(socket.AF_UNIX)
                listener.bind(f"{thin_client.private_folder()}/{secrets.token_hex(8)}")
                listener.listen()
                threading.Thread(target=self._serve, args=(listener,), daemon=True).start()
                self._listener = listener
            return str(self._listener.getsockname())

    def _serve(self, listener: socket.socket) -> None:
        with suppress(OSError):
            while True:
                accept(listener, self.lines.serve)


def _run(
    line: Line, connection: socket.socket, environment: Mapping[str, str]
) -> tuple[Attempt, int, list[str]]:
    """Raises only if the line did not start."""
    reader, writer = os.pipe()
    with open(reader, "rb", buffering=0) as pipe:
        # One pipe for both streams keeps them in order, as the model reads them.
        with open(writer, "wb"), open(os.devnull, "rb") as nothing:
            command = line.start(env=environment, streams=(nothing.fileno(), writer, writer))
        relay = _Relay(pipe.fileno(), connection, command.kill)
        relay.start()
        try:
            code = command.wait(line.timeout)
        except subprocess.TimeoutExpired:
            command.kill()
            code = None
        relay.join()
    notes = [f"Bitjang: {note}" for note in command.notes]
    if code is None:
        return Attempt("timeout"), _TIMED_OUT, notes
    code = code if code >= 0 else _SIGNALLED - code
    if code == 0:
        return Attempt("returned", relay.kept.decode(errors="replace")), code, notes
    # The digest keeps failures with different output from counting as a loop.
    what = "the client ended it" if relay.client_left else f"exit code {code}"
    return Attempt("permanent", detail=f"{what} (output {relay.hash.hexdigest()[:8]})"), code, notes


class _Relay(threading.Thread):
    """Passes a line's output to the thin client, and kills the line if that goes away."""

    def __init__(self, pipe: int, connection: socket.socket, kill: Callable[[], None]) -> None:
        super().__init__(daemon=True)
        self._pipe, self._connection, self._kill = pipe, connection, kill
        self.kept, self.hash, self.client_left = bytearray(), hashlib.sha256(), False

    def run(self) -> None:
        with selectors.DefaultSelector() as selector, suppress(OSError):
            selector.register(self._pipe, selectors.EVENT_READ)
            # The thin client sends nothing more, so this is readable only once it has gone.
            selector.register(self._connection, selectors.EVENT_READ)
            while all(ready.fd == self._pipe for ready, _ in selector.select()):
                if not (chunk := os.read(self._pipe, _CHUNK)):
                    return
                self.hash.update(chunk)
                self.kept += chunk
                del self.kept[:-_CHUNK]
                send(self._connection, OUTPUT, chunk)
        self.client_left = True
        # Killing waits for the line's last output, so the pipe must be emptied meanwhile.
        threading.Thread(target=self._kill, daemon=True).start()
        while os.read(self._pipe, _CHUNK):
            pass
