"""The process that answers one policy's hooks, so that no event waits for the policy to load.

A thin client starts it, with the listening socket as its standard input. It ends when it has been
idle, when Bitjang is upgraded, or when its socket is gone. The next event then starts another.
"""

from __future__ import annotations

import fcntl
import json
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from .._base.errors import BitjangError, PolicyError
from .._runtime.driver import drive
from .._runtime.edits import version_of
from .._runtime.services import Services
from .clients import CLIENTS
from .events import Json, Origin
from .gateway import IDLE, Gateway, failure, need_usable
from .lines import Lines
from .replacement import Replacement, has_jobs
from .server import accept, send
from .thin_client import BLOCKED, ERRORS, EXIT, OUTPUT, RETIRED, installation

# `bitjang doctor` sends this in place of an event, and expects it back.
TRIAL = {"bitjang": "doctor"}
_TICK = 1.0
# For so many seconds, a policy that was edited must stay as it is before it is read.
_SETTLING, _MOST_SETTLINGS = 0.1, 30


class Resident:
    def __init__(self, listener: socket.socket, policy: str, agent: str) -> None:
        self._listener, self._policy, self._agent = listener, policy, agent
        self._path: str = listener.getsockname()
        self._socket_file, self._installation = version_of(self._path), installation()
        self._lines = Lines(lambda: self._path)
        self._lock = threading.Lock()
        self._gateway: Gateway | None = None
        self._loaded: object = None
        self._last_request = time.monotonic()
        self._replacement = Replacement(policy, f"{self._path}.replaced")
        # The lines that are running, and whether any process may have run in a sandbox since the
        # policy's file was last seen to be the same one.
        self._running_lines, self._had_jobs = 0, False

    def run(self) -> None:
        self._listener.settimeout(_TICK)
        try:
            while version_of(self._path) == self._socket_file and not self._is_idle():
                try:
                    accept(self._listener, self._serve)
                    self._last_request = time.monotonic()
                except TimeoutError:
                    with self._lock:
                        self._watch_jobs()
        finally:
            self._stop_listening()
            self._listener.close()
            with self._lock:
                self._unload()

    def _is_idle(self) -> bool:
        if gateway := self._gateway:
            gateway.close_idle()
        return time.monotonic() - self._last_request > IDLE and not (gateway and gateway.has_runs)

    def _stop_listening(self) -> None:
        with suppress(OSError), open(f"{self._path}.pid", "r+") as record:
            # A thin client holds this lock while it puts a new socket here.
            fcntl.flock(record, fcntl.LOCK_EX)
            if version_of(self._path) == self._socket_file:
                os.unlink(self._path)
                record.truncate()

    def _serve(self, connection: socket.socket, request: Mapping[str, Any]) -> None:
        if "token" in request:
            self._serve_line(connection, request)
        elif request.get("installation") != self._installation:
            # Its sandboxes end first, since the next process could not freeze their jobs.
            with self._lock:
                self._unload()
                self._stop_listening()
            send(connection, RETIRED, None)
        # After a freeze, the queue holds calls that their clients have refused long ago.
        elif time.time() < request["deadline"]:
            try:
                kind, text, code = OUTPUT, json.dumps(self._answer(request), allow_nan=False), 0
            except Exception as error:
                kind, text, code = ERRORS, failure(error), BLOCKED
            send(connection, kind, f"{text}\n".encode())
            send(connection, EXIT, code)

    def _serve_line(self, connection: socket.socket, request: Mapping[str, Any]) -> None:
        with self._lock:
            self._running_lines, self._had_jobs = self._running_lines + 1, True
        try:
            self._lines.serve(connection, request)
        finally:
            with self._lock:
                self._running_lines -= 1
                self._watch_jobs()

    def _watch_jobs(self) -> None:
        # In this order, a job that ends in between is still counted.
        still_has_jobs = self._had_jobs and bool(self._running_lines or has_jobs())
        if self._is_policy_exposed():
            self._unload()
        self._had_jobs = still_has_jobs

    def _is_policy_exposed(self) -> bool:
        if not (self._had_jobs and self._gateway and self._replacement.has_happened()):
            return False
        return self._gateway.lines_may_write(os.path.realpath(self._policy))

    def _answer(self, request: Mapping[str, Any]) -> Json:
        dialect = CLIENTS[request["client"]]
        try:
            payload = json.loads(request["event"])
        except (ValueError, RecursionError) as error:
            raise BitjangError(f"the event is not JSON ({error})") from None
        gateway = self._current()
        if payload == TRIAL:
            gateway.services.resources.read_kill_switches()
            return TRIAL
        origin = Origin(request["folder"], request["environment"])
        return drive(gateway.answer(dialect, dialect.read(payload), origin))

    def _current(self) -> Gateway:
        """Goes by the policy as it is now. While that does not load, nothing is admitted."""
        with self._lock:
            version = self._settled_version()
            if self._gateway is None or version != self._loaded:
                self._replacement.need_trusted()
                self._replacement.hold()
            if self._gateway is not None and version != self._loaded:
                try:
                    self._gateway.services.reload()
                    need_usable(self._gateway.services.policy, self._agent)
                except PolicyError:
                    # It may only name another store or trail, which a fresh start takes up.
                    self._unload()
            if self._gateway is None:
                services = Services(self._policy, hosted="hook")
                try:
                    self._gateway = Gateway(services, self._agent, self._lines)
                except BaseException:
                    services.close()
                    raise
            self._loaded = version
            return self._gateway

    def _settled_version(self) -> object:
        """Half of a policy may load and allow more, so a file must first have stopped changing."""
        version = self._loaded
        for _ in range(_MOST_SETTLINGS):
            if (latest := version_of(self._policy)) == version:
                return version
            version = latest
            time.sleep(_SETTLING)
            if self._is_policy_exposed():
                self._unload()
        raise BitjangError(f"{self._policy} keeps changing")

    def _unload(self) -> None:
        is_exposed = self._is_policy_exposed()
        gateway, self._gateway = self._gateway, None
        if gateway is not None:
            gateway.close()
            gateway.services.close()
        if is_exposed:
            self._replacement.doubt()


def main() -> None:
    # A client waits until every copy of its pipes is closed.
    os.closerange(3, os.sysconf("SC_OPEN_MAX"))
    listener = socket.socket(fileno=os.dup(0))
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    os.chdir("/")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    Resident(listener, *sys.argv[1:]).run()


if __name__ == "__main__":
    main()
