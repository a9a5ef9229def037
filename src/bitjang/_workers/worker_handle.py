"""The application's end of one worker: sends it calls, reads its replies, and has it killed.

Once a tool has begun, the worker runs untrusted code. So its replies are capped in size, parsed as
JSON, and accepted only in a known shape.
"""

from __future__ import annotations

import json
import math
import os
import pickle
import signal
import socket
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

from .._base.attempt import NO_EFFECT, Attempt
from .protocol import BEGUN, CHUNK, HEADER, MAX_REPLY, CommandLine, frame
from .waiting import Wait, Waiting, poller

if TYPE_CHECKING:
    from .sandbox.proxy import Gateway

# This is a little longer than the fork server waits for killed processes to die.
_KILL_SECONDS = 2.5
_MAX_DETAIL = 101_000
_GARBLED = Attempt("passing", detail="its worker sent something that is not a result")


class NotStarted(Exception):
    """The tool did not run."""

    def __init__(self, cause: str, stage: str = "its worker could not start") -> None:
        super().__init__(f"{stage}: {cause}")
        self.cause = cause


class WorkerDied(NotStarted):
    """The worker died before it read a call, so another worker may be tried."""


class JobRefused(NotStarted):
    """This one sandbox or command could not be set up. Its fork server can still serve others."""


class ExitReport(NamedTuple):
    """How a worker ended. `notes` say what the sandbox had to undo afterwards."""

    # The exit code, or the negated signal number. None if the fork server could not report it.
    code: int | None = None
    notes: tuple[str, ...] = ()


class _Disconnected(Exception):
    """The worker is gone, or its channel can no longer be used."""


class _Oversized(Exception):
    """The worker announced a reply that is larger than MAX_REPLY."""


class WorkerHandle:
    """Talks to the worker over `channel`, and to its fork server over `supervision`.

    `far_ends` are our copies of the other ends of those two sockets.
    """

    def __init__(
        self, channel: socket.socket, supervision: socket.socket, far_ends: Sequence[socket.socket]
    ) -> None:
        self._far_ends = far_ends
        self.channel = channel
        self._supervision = supervision
        self._fds = (channel.fileno(), supervision.fileno())
        self._poll = poller(self._fds)
        self._received = bytearray()
        self._ready = False
        self._process_group = 0
        self._report: ExitReport | None = None
        self.idle_since = time.monotonic()
        # True while it has given exactly one valid reply to each call. Only then is it reused.
        self.in_sync = True
        # Its sandbox's way out, in the namespace tier.
        self.gateway: Gateway | None = None

    def close_far_ends(self) -> None:
        ends, self._far_ends = self._far_ends, ()
        for end in ends:
            end.close()

    def await_ready(self, allowance: float) -> Waiting[None]:
        if self._ready:
            return
        with suppress(OSError):  # A spare has said so already, which saves a wait.
            self._received += self.channel.recv(CHUNK)
        try:
            status, detail = json.loads((yield from self._receive(time.monotonic() + allowance)))
        except TimeoutError:
            raise NotStarted(f"it was not ready after {allowance:g} s") from None
        except (_Disconnected, OSError):
            raise WorkerDied(_describe_exit((yield from self.end()))) from None
        if status != "ready":
            raise (JobRefused if status == "refused" else NotStarted)(detail)
        self._ready, self._process_group = True, detail
        self.close_far_ends()

    def run_command(
        self, line: CommandLine, streams: Sequence[int], allowance: float
    ) -> Waiting[None]:
        """Has a ready worker become the command. With no `streams`, it keeps its server's."""
        try:
            socket.send_fds(self.channel, [b"+"], streams)
            yield from self._send(
                memoryview(frame(pickle.dumps(line))), time.monotonic() + allowance
            )
        except ConnectionError:
            raise WorkerDied(_describe_exit((yield from self.end()))) from None
        # The exec closes the channel, so any message is an error.
        with suppress(_Disconnected):
            _, detail = json.loads((yield from self._receive(time.monotonic() + allowance)))
            raise JobRefused(detail)

    def call(self, request: bytes, timeout: float) -> Waiting[Attempt]:
        deadline = time.monotonic() + timeout
        self.in_sync = False
        try:
            yield from self._deliver(request, deadline)
            reply = yield from self._receive(deadline)
        except TimeoutError:
            return Attempt("timeout")
        except _Oversized:
            return Attempt("unusable", detail=f"the result is over {MAX_REPLY // 10**6} MB")
        except (_Disconnected, OSError):
            return Attempt("passing", detail=_describe_exit((yield from self.end())))
        self.idle_since = time.monotonic()
        if self.idle_since > deadline:
            return Attempt("late")
        attempt = _parse(reply)
        self.in_sync = attempt is not _GARBLED and not self._received
        return attempt

    def blocked(self) -> tuple[str, ...]:
        """What the proxy has refused its sandbox, since this was last asked."""
        return self.gateway.take_notes() if self.gateway else ()

    def is_usable(self) -> bool:
        """Whether this idle worker is still alive, and has sent nothing unasked."""
        readable = dict(self._poll.poll(0))
        # A spare that has not been used yet has its "ready" message waiting on the channel.
        return not readable if self._ready else self._supervision.fileno() not in readable

    def signal(self, number: int) -> None:
        with suppress(OSError):
            self._supervision.send(bytes([number]))

    def kill(self) -> None:
        """Tells the fork server to kill the worker and its descendants. Safe from any thread."""
        with suppress(OSError):
            self._supervision.shutdown(socket.SHUT_WR)

    def end(self) -> Waiting[ExitReport]:
        """Kills the worker and its descendants, and waits until they are dead."""
        self.kill()
        report = yield from self.await_end(time.monotonic() + _KILL_SECONDS)
        return report or self._kill_without_server()

    def await_end(self, until: float) -> Waiting[ExitReport | None]:
        """Waits for the fork server to report the worker's exit. Returns None at `until`."""
        received = b""
        while self._report is None:
            try:
                part = self._supervision.recv(CHUNK)
            except BlockingIOError:
                if not received and time.monotonic() >= until:
                    break
                yield Wait(math.inf if received else until, (self._supervision.fileno(),))
                continue
            except OSError:
                part = b""
            received += part
            if _is_whole(received):
                code, notes = json.loads(received[HEADER:])
                self._report = ExitReport(code, tuple(notes))
            elif not part:
                self._kill_without_server()
        return self._report

    def close(self) -> None:
        """Has the worker killed and closes its sockets, without waiting."""
        self.kill()
        self.close_far_ends()
        self._supervision.close()
        self.channel.close()

    def _kill_without_server(self) -> ExitReport:
        """Kills the worker's process group from here, since the fork server is dead or stuck."""
        if self._process_group:
            with suppress(OSError):
                os.killpg(self._process_group, signal.SIGKILL)
        self._report = ExitReport()
        return self._report

    def _deliver(self, request: bytes, deadline: float) -> Waiting[None]:
        """Sends a call, and returns once the worker says that the tool has begun."""
        try:
            yield from self._send(memoryview(frame(request)), deadline)
            first = yield from self._receive(deadline)
        except (_Disconnected, ConnectionError):
            raise WorkerDied(_describe_exit((yield from self.end()))) from None
        if first != BEGUN:
            try:
                _, detail = json.loads(first)
            # A thread that an earlier call left running has written to the channel.
            except (ValueError, TypeError):
                raise _Disconnected from None
            raise NotStarted(detail, "its worker could not load the call")

    def _send(self, rest: memoryview, deadline: float) -> Waiting[None]:
        while rest:
            try:
                rest = rest[self.channel.send(rest) :]
            except BlockingIOError:
                if time.monotonic() >= deadline:
                    raise TimeoutError from None
                yield Wait(deadline, writable=(self.channel.fileno(),))

    def _receive(self, deadline: float) -> Waiting[bytearray]:
        # The channel is read once more after the deadline, to tell a late reply from none.
        overdue = False
        while (body := self._take_frame()) is None:
            if overdue:
                raise TimeoutError
            yield Wait(deadline, self._fds)
            overdue = time.monotonic() >= deadline
            try:
                part = self.channel.recv(CHUNK)
            except BlockingIOError:
                # A detached child may hold the channel open after the worker has gone.
                if [fd for fd, _ in self._poll.poll(0)] == [self._supervision.fileno()]:
                    raise _Disconnected from None
                continue
            if not part:
                raise _Disconnected
            self._received += part
        return body

    def _take_frame(self) -> bytearray | None:
        received = self._received
        if len(received) < HEADER:
            return None
        end = HEADER + int.from_bytes(received[:HEADER])
        if end > HEADER + MAX_REPLY:
            raise _Oversized
        if len(received) < end:
            return None
        body = received[HEADER:end]
        del received[:end]
        return body


def _is_whole(data: bytes | bytearray) -> bool:
    return len(data) >= HEADER and len(data) - HEADER >= int.from_bytes(data[:HEADER])


def _reject_nan(text: str) -> Any:
    raise ValueError(text)


_decode = json.JSONDecoder(parse_constant=_reject_nan).decode


def _parse(reply: bytearray) -> Attempt:
    """Accepts a reply only in one of the shapes that an honest worker sends."""
    try:
        message = _decode(reply.decode())
    except (ValueError, RecursionError):
        return _GARBLED
    match message:
        case ["returned", value, ""]:
            return Attempt("returned", value)
        case ["permanent" | "passing" | "unusable" as kind, value, str(detail)] if value in (
            None,
            NO_EFFECT,
        ):
            return Attempt(kind, value, detail[:_MAX_DETAIL].encode(errors="replace").decode())
    return _GARBLED


def _describe_exit(report: ExitReport) -> str:
    if report.code is None:
        return "its worker or its fork server died"
    if report.code >= 0:
        return f"its worker exited with code {report.code}"
    return f"its worker was killed by signal {-report.code} ({signal.strsignal(-report.code)})"
