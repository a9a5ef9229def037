"""The fork server: a single-threaded process that forks workers and kills them.

It is started by exec, so that it has none of the application's heap or locks.

The application requests a worker by sending two sockets, and for a sandbox a file that holds its
job. The worker gets `channel`, which carries calls, so the server never sees an argument. The
server keeps `supervision`. When the application closes its end, or dies, the server kills the
worker and its descendants. Once they are all dead, it reports on that socket how the worker ended.
"""

from __future__ import annotations

import os
import signal
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NoReturn

from .._base.attempt import failed
from . import protocol
from .process_tree import NewWorker, ProcessTree, WorkerMain
from .waiting import poller

# Killed processes are waited for this long, and checked this often.
_KILL_WAIT_SECONDS = 2.0
_KILL_POLL_SECONDS = 0.01


class ForkServer:
    """Serves requests until `control` closes, or until it has had no worker for `idle` seconds."""

    def __init__(self, control: socket.socket, new_worker: NewWorker, idle: float | None) -> None:
        self._control = control
        self._new_worker = new_worker
        self._idle = idle
        self._accepting = True
        # Both are keyed by supervision socket. A worker gets a deadline when it is killed.
        self._trees: dict[int, ProcessTree] = {}
        self._kill_deadlines: dict[int, float] = {}
        # SIGCHLD writes to this pipe, which wakes the main loop when a child exits.
        self._child_exited, wakeup_fd = os.pipe()
        os.set_blocking(wakeup_fd, False)
        signal.set_wakeup_fd(wakeup_fd, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        self._own_fds = [control.fileno(), self._child_exited, wakeup_fd]

    def run(self) -> None:
        last_busy = time.monotonic()
        while self._accepting or self._trees:
            handlers, wait = self._handlers(), None
            if self._kill_deadlines:
                wait = _KILL_POLL_SECONDS
            elif self._idle is not None and not self._trees:
                wait = max(last_busy + self._idle - time.monotonic(), 0)
            readable = dict(poller(handlers).poll(None if wait is None else wait * 1000))
            if self._trees or self._control.fileno() in readable:
                last_busy = time.monotonic()
            elif wait == 0:
                return
            for fd, handle in handlers.items():
                if fd in readable:
                    handle()
            self._reap()

    def _handlers(self) -> dict[int, Callable[[], object]]:
        """What to do when each descriptor is readable. Requests come last, as kills are urgent."""
        handlers: dict[int, Callable[[], object]] = {
            self._child_exited: partial(os.read, self._child_exited, 512)
        }
        for supervision, tree in self._trees.items():
            if supervision not in self._kill_deadlines:
                handlers[supervision] = partial(self._obey, supervision)
                handlers.update(tree.watched())
        if self._accepting:
            handlers[self._control.fileno()] = self._take_request
        return handlers

    def _take_request(self) -> None:
        try:
            message, fds, _, _ = socket.recv_fds(self._control, 1, 3)
        except ConnectionError:
            message, fds = b"", []
        self._accepting = bool(message)
        if message and len(fds) == message[0]:
            job = b"".join(os.pread(fd, os.fstat(fd).st_size, 0) for fd in fds[2:])
            self._start(fds.pop(0), fds.pop(0), job)
        # With too few, we are out of descriptors. The application sees its sockets close.
        for fd in fds:
            os.close(fd)

    def _start(self, channel: int, supervision: int, job: bytes) -> None:
        try:
            tree, worker_main = self._new_worker(job)
            if tree.fork():
                self._become_worker(tree, worker_main, channel, supervision)
            self._trees[supervision] = tree
        except OSError as error:
            with suppress(OSError):
                protocol.send_json(channel, "refused", failed(error).detail)
            os.close(supervision)
        os.close(channel)

    def _become_worker(
        self, tree: ProcessTree, worker_main: WorkerMain, channel: int, supervision: int
    ) -> NoReturn:
        """Runs in the forked child. It first closes every descriptor that is the server's."""
        code = 1
        try:
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            for fd in (*self._own_fds, supervision, *self._trees):
                os.close(fd)
            os.set_inheritable(channel, False)
            worker_main(channel, tree.enter(channel))
            code = 0
        except BaseException as error:
            protocol.send_json(channel, "failed", failed(error).detail)
        finally:
            os._exit(code)

    def _obey(self, supervision: int) -> None:
        """Reads a supervision socket. A byte is a signal to send, and end of file means kill."""
        try:
            number = os.read(supervision, 1)
        except ConnectionError:
            number = b""
        if number:
            self._trees[supervision].signal(number[0])
        else:
            self._kill(supervision)

    def _kill(self, supervision: int) -> None:
        self._kill_deadlines[supervision] = time.monotonic() + _KILL_WAIT_SECONDS
        self._trees[supervision].kill()

    def _reap(self) -> None:
        """Kills what an ended worker left running, and reports each tree that is fully dead."""
        statuses = {}
        with suppress(ChildProcessError):
            while (child := os.waitpid(-1, os.WNOHANG))[0]:
                statuses[child[0]] = child[1]
        for supervision, tree in list(self._trees.items()):
            if tree.status is None:
                tree.status = statuses.get(tree.pid)
            if supervision not in self._kill_deadlines:
                if not tree.has_ended():
                    continue
                if tree.leaves_jobs:
                    self._report_exit(supervision)
                    continue
                self._kill(supervision)
            if tree.is_dead() or time.monotonic() > self._kill_deadlines[supervision]:
                self._report_exit(supervision)

    def _report_exit(self, supervision: int) -> None:
        tree = self._trees.pop(supervision)
        self._kill_deadlines.pop(supervision, None)
        code = None if tree.status is None else os.waitstatus_to_exitcode(tree.status)
        notes = tree.release()
        with suppress(OSError):
            protocol.send_json(supervision, code, notes)
        os.close(supervision)
