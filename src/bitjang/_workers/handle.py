"""The application's hold on one worker. Nothing that the worker says after a call is trusted."""

from __future__ import annotations

import json
import math
import os
import signal
import socket
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from .._base.attempt import Attempt
from .steps import Steps, Wait, watching
from .wire import BEGUN, CHUNK, HEADER, MAX_REPLY, frame

# A little longer than the server waits for a killed tree.
_TEARDOWN = 2.5
_MAX_DETAIL = 101_000
_GARBLED = Attempt("passing", detail="its worker sent something that is not a result")


class NotStarted(Exception):
    """The tool did not run."""

    def __init__(self, cause: str, stage: str = "its worker could not start") -> None:
        super().__init__(f"{stage}: {cause}")
        self.cause = cause


class Vanished(NotStarted):
    """It died before it read a call, so another worker may be tried."""


class Ending(NamedTuple):
    # An exit code, or minus a signal; None if the server could not say.
    code: int | None = None
    notes: tuple[str, ...] = ()


class _Ended(Exception):
    pass


class _Oversized(Exception):
    pass


class Worker:
    def __init__(
        self, channel: socket.socket, leash: socket.socket, far_ends: Sequence[socket.socket]
    ) -> None:
        self._far_ends = far_ends
        self._channel = channel
        self._leash = leash
        self._fds = (channel.fileno(), leash.fileno())
        self._poll = watching(self._fds)
        self._received = bytearray()
        self._ready = False
        self._group = 0
        self._ending: Ending | None = None
        self.idle_since = time.monotonic()
        # True while it has answered every call that it was sent.
        self.sound = True

    def let_go_of_far_ends(self) -> None:
        for end in self._far_ends:
            end.close()

    def await_ready(self, allowance: float) -> Steps[None]:
        if self._ready:
            return
        try:
            with suppress(BlockingIOError):  # A spare has usually said it by now.
                self._received += self._channel.recv(CHUNK)
            word, detail = _decode(
                (yield from self._receive(time.monotonic() + allowance)).decode()
            )
        except TimeoutError:
            raise NotStarted(f"it was not ready after {allowance:g} s") from None
        except (_Ended, OSError):
            raise Vanished(_in_words((yield from self.end()))) from None
        if word != "ready":
            raise NotStarted(detail)
        self._ready, self._group = True, detail
        self.let_go_of_far_ends()

    def await_exec(self, allowance: float) -> Steps[None]:
        """For a command: the channel closes as it starts, or else says why it could not."""
        with suppress(_Ended):
            _, detail = json.loads((yield from self._receive(time.monotonic() + allowance)))
            raise NotStarted(detail)

    def call(self, request: bytes, timeout: float) -> Steps[Attempt]:
        deadline = time.monotonic() + timeout
        self.sound = False
        try:
            yield from self._hand_over(request, deadline)
            reply = yield from self._receive(deadline)
        except TimeoutError:
            return Attempt("timeout")
        except _Oversized:
            return Attempt("permanent", detail=f"the result is over {MAX_REPLY // 10**6} MB")
        except (_Ended, OSError):
            return Attempt("passing", detail=_in_words((yield from self.end())))
        self.idle_since = time.monotonic()
        if self.idle_since > deadline:
            return Attempt("late")
        attempt = _parse(reply)
        self.sound = attempt is not _GARBLED and not self._received
        return attempt

    def is_usable(self) -> bool:
        """Whether an idle worker is still there, with nothing more to say."""
        return not (self._poll.poll(0) if self._ready else self._fds[1] in dict(self._poll.poll(0)))

    def signal(self, number: int) -> None:
        with suppress(OSError):
            self._leash.send(bytes([number]))

    def kill(self) -> None:
        """Have the tree killed. Any thread may call this."""
        with suppress(OSError):
            self._leash.shutdown(socket.SHUT_WR)

    def end(self) -> Steps[Ending]:
        """Kill the tree, and wait until it is dead."""
        self.kill()
        ending = yield from self.await_end(time.monotonic() + _TEARDOWN)
        return ending or self._orphaned()

    def await_end(self, until: float) -> Steps[Ending | None]:
        report = b""
        while self._ending is None:
            try:
                part = self._leash.recv(CHUNK)
            except BlockingIOError:
                if not report and time.monotonic() >= until:
                    break
                yield Wait(math.inf if report else until, (self._leash.fileno(),))
                continue
            except OSError:
                part = b""
            report += part
            if _is_whole(report):
                code, notes = json.loads(report[HEADER:])
                self._ending = Ending(code, tuple(notes))
            elif not part:
                self._orphaned()
        return self._ending

    def close(self) -> None:
        """Have the tree killed, without waiting."""
        self.kill()
        self.let_go_of_far_ends()
        self._leash.close()
        self._channel.close()

    def _orphaned(self) -> Ending:
        """The server is dead or stuck, so the group is ours to kill."""
        if self._group:
            with suppress(OSError):
                os.killpg(self._group, signal.SIGKILL)
        self._ending = Ending()
        return self._ending

    def _hand_over(self, request: bytes, deadline: float) -> Steps[None]:
        """Returns once the tool has begun."""
        try:
            data = frame(request)
            sent = self._channel.send(data)  # The last call was read whole, so there is room.
            if sent < len(data):
                yield from self._send(memoryview(data)[sent:], deadline)
            first = yield from self._receive(deadline)
        except (_Ended, ConnectionError):
            raise Vanished(_in_words((yield from self.end()))) from None
        if first != BEGUN:
            try:
                _, detail = json.loads(first)
            except (ValueError, TypeError):  # Left by a thread that an earlier call started.
                raise _Ended from None
            raise NotStarted(detail, "its worker could not load the call")

    def _send(self, rest: memoryview, deadline: float) -> Steps[None]:
        while rest:
            try:
                rest = rest[self._channel.send(rest) :]
            except BlockingIOError:
                if time.monotonic() >= deadline:
                    raise TimeoutError from None
                yield Wait(deadline, writable=(self._channel.fileno(),))

    def _receive(self, deadline: float) -> Steps[bytearray]:
        overdue = False
        while (body := self._take_frame()) is None:
            if overdue:
                raise TimeoutError
            yield Wait(deadline, self._fds, (), self._poll)
            overdue = time.monotonic() >= deadline
            try:
                part = self._channel.recv(CHUNK)
            except BlockingIOError:
                # A detached child may hold the channel open after the worker has gone.
                if [fd for fd, _ in self._poll.poll(0)] == [self._leash.fileno()]:
                    raise _Ended from None
                continue
            if not part:
                raise _Ended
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


def _not_a_number(text: str) -> Any:
    raise ValueError(text)


_decode = json.JSONDecoder(parse_constant=_not_a_number).decode


def _parse(reply: bytearray) -> Attempt:
    try:
        words = _decode(reply.decode())
    except (ValueError, RecursionError):
        return _GARBLED
    match words:
        case ["returned", value, ""]:
            return Attempt("returned", value)
        case ["permanent" | "passing" as kind, None, str(detail)]:
            return Attempt(kind, detail=detail[:_MAX_DETAIL].encode(errors="replace").decode())
    return _GARBLED


def _in_words(ending: Ending) -> str:
    if ending.code is None:
        return "its worker or its fork server died"
    if ending.code >= 0:
        return f"its worker exited with code {ending.code}"
    return f"its worker was killed by signal {-ending.code} ({signal.strsignal(-ending.code)})"
