"""The application's end of a program that runs in a sandbox."""

from __future__ import annotations

import fcntl
import math
import os
import signal
import subprocess
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress

from .log import warn
from .protocol import CHUNK, CommandLine
from .server_handle import START_ALLOWANCE
from .waiting import Waiting, poller, run_blocking
from .worker_handle import WorkerHandle

# Once a command has ended, a reader that is slow has this long to take the rest of its output.
_FLUSH_SECONDS = 10.0


class Command:
    """Like `subprocess.Popen`, but for a command and its descendants. Dropping it kills them."""

    def __init__(
        self,
        words: Sequence[str],
        worker: WorkerHandle,
        relays: Sequence[_Relay],
        then: Callable[[], None] | None,
        log_notes: bool,
    ) -> None:
        self._words, self._worker, self._log_notes = words, worker, log_notes
        self._lock = threading.Lock()
        self._close = weakref.finalize(self, _close, worker, relays, then, os.getpid())
        self.returncode: int | None = None
        # Once it has ended: what the proxy refused it, and what the sandbox had to undo.
        self.notes: tuple[str, ...] = ()

    def poll(self) -> int | None:
        return self._wait(0)

    def wait(self, timeout: float | None = None) -> int:
        """Returns the exit code or the negated signal. Raises `subprocess.TimeoutExpired`."""
        code = self._wait(math.inf if timeout is None else timeout)
        if code is None:
            raise subprocess.TimeoutExpired(self._words, timeout or 0)
        return code

    def send_signal(self, number: int) -> None:
        """Sends a signal to the command's process group."""
        self._worker.signal(number)

    def kill(self) -> None:
        """Kills the command and its descendants, and waits until they are dead."""
        self._worker.kill()
        self.wait()

    def _wait(self, timeout: float) -> int | None:
        until = time.monotonic() + timeout
        if self._lock.acquire(timeout=min(timeout, threading.TIMEOUT_MAX)):
            try:
                if self._close.alive and (report := run_blocking(self._worker.await_end(until))):
                    self.notes = (*self._worker.blocked(), *report.notes)
                    self._close()
                    for note in self.notes if self._log_notes else ():
                        warn(f"{os.path.basename(self._words[0])}: {note}")
                    self.returncode = -signal.SIGKILL if report.code is None else report.code
            finally:
                self._lock.release()
        return self.returncode


def start_in(
    worker: WorkerHandle,
    line: CommandLine,
    streams: Sequence[int],
    *,
    then: Callable[[], None] | None = None,
    log_notes: bool = False,
) -> Waiting[Command]:
    """Has `worker` run `line`. `then` is called once it has ended. Raises NotStarted."""
    relays: list[_Relay] = []
    command = Command(line.words, worker, relays, then, log_notes)
    try:
        yield from worker.await_ready(START_ALLOWANCE)
        with ExitStack() as stack:
            given = list(streams[:1])
            for index, stream in enumerate(streams[1:]):
                # One pipe keeps the order of what goes to one place.
                if not (index and os.path.sameopenfile(stream, streams[1])):
                    output, writable = os.pipe()
                    stack.callback(os.close, writable)
                    relays.append(_Relay(output, stream))
                given.append(writable)
            yield from worker.run_command(line, given, START_ALLOWANCE)
    except GeneratorExit:
        raise
    except BaseException:
        yield from worker.end()
        command._close()
        raise
    return command


class _Relay:
    """Copies a command's output from a pipe, so that no job that outlives it holds `destination`.

    What such a job prints later is read and dropped, since a closed pipe would kill it.
    """

    def __init__(self, source: int, destination: int) -> None:
        self._source, self._destination = source, os.dup(destination)
        self._command_ended = os.eventfd(0)
        self._flushed = threading.Event()
        threading.Thread(target=self._run, name="bitjang-output", daemon=True).start()

    def finish(self) -> None:
        """Call this once, when the command has ended."""
        os.eventfd_write(self._command_ended, 1)
        self._flushed.wait(_FLUSH_SECONDS)

    def _run(self) -> None:
        try:
            self._copy()
        except OSError:  # The reader has gone, and the command learns it as it would unconfined.
            os.close(self._source)
            self._source = -1
        os.close(self._destination)
        self._flushed.set()
        if self._source >= 0:
            while os.read(self._source, CHUNK):
                pass
            os.close(self._source)
        os.eventfd_read(self._command_ended)
        os.close(self._command_ended)

    def _copy(self) -> None:
        either = poller((self._source, self._command_ended))
        while self._command_ended not in dict(either.poll()):
            if not (data := os.read(self._source, CHUNK)):
                return
            self._write(data)
        if poller([self._source]).poll(0):
            self._write(os.read(self._source, fcntl.fcntl(self._source, fcntl.F_GETPIPE_SZ)))

    def _write(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            with suppress(BlockingIOError):
                poller((), [self._destination]).poll()
                rest = rest[os.write(self._destination, rest) :]


def _close(
    worker: WorkerHandle, relays: Sequence[_Relay], then: Callable[[], None] | None, owner: int
) -> None:
    # A forked child of the application must not end its parent's command.
    if os.getpid() == owner:
        worker.close()
        for relay in relays:
            relay.finish()
        if then:
            then()
