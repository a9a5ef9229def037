"""The fork server: a single-threaded process that forks workers and kills them.

The application requests a worker by sending two sockets. The worker gets `channel`, which carries
calls, so the server never sees an argument. The server keeps `supervision`. When the application
closes its end, or dies, the server kills the worker and its descendants. Once they are all dead, it
reports on that socket how the worker ended.
"""

from __future__ import annotations

import os
import pickle
import signal
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NoReturn

from .._base.attempt import failed
from . import protocol, safe_import, worker
from .process_tree import ProcessTree
from .waiting import poller

# What a forked worker runs. It takes its channel, and the process group to report as its own.
WorkerMain = Callable[[int, int], None]

# Killed processes are waited for this long, and checked this often.
_KILL_WAIT_SECONDS = 2.0
_KILL_POLL_SECONDS = 0.01


def main(fd: int) -> NoReturn:
    control = socket.socket(fileno=fd)
    control.set_inheritable(False)
    # Unblock the signals that the application had blocked.
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    try:
        spec: protocol.Spec = pickle.loads(protocol.read(fd))
    except (EOFError, OSError):
        os._exit(0)
    os.environ.clear()
    os.environ.update(spec.env)
    try:
        if spec.plan is None:
            new_tree, worker_main = _set_up_unconfined(spec)
        else:
            from .sandbox.server_setup import set_up_server

            new_tree, worker_main = set_up_server(spec, control)
    except BaseException as error:
        _refuse_requests(control, failed(error).detail)
    _ForkServer(control, new_tree, worker_main, spec.idle).run()
    os._exit(0)


def _set_up_unconfined(spec: protocol.Spec) -> tuple[Callable[[], ProcessTree], WorkerMain]:
    """Sets the server up for `isolation: process`."""
    if sys.platform == "linux":
        from .linux import adopt_orphans

        adopt_orphans()

    safe_import.set_up(spec)

    def worker_main(channel: int, process_group: int) -> None:
        # Each worker imports for itself, so that no two share a connection that the module opens.
        module = safe_import.load(spec)
        protocol.send_json(channel, "ready", process_group)
        worker.serve(channel, module, spec.idle, failed, once=False)

    return ProcessTree, worker_main


def _refuse_requests(control: socket.socket, reason: str) -> NoReturn:
    """Answers every request for a worker with the reason why this server could not start."""
    with suppress(OSError):
        while fds := socket.recv_fds(control, 1, 2)[1]:
            with suppress(OSError):
                protocol.send_json(fds[0], "failed", reason)
            for fd in fds:
                os.close(fd)
    os._exit(1)


class _ForkServer:
    def __init__(
        self,
        control: socket.socket,
        new_tree: Callable[[], ProcessTree],
        worker_main: WorkerMain,
        idle: float | None,
    ) -> None:
        self._control = control
        self._new_tree = new_tree
        self._worker_main = worker_main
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
        while self._accepting or self._trees:
            handlers = self._handlers()
            idle = None if self._trees else self._idle
            wait = _KILL_POLL_SECONDS if self._kill_deadlines else idle
            readable = dict(poller(handlers).poll(None if wait is None else wait * 1000))
            if not readable and not self._trees:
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
            message, fds, _, _ = socket.recv_fds(self._control, 1, 2)
        except ConnectionError:
            message, fds = b"", []
        self._accepting = bool(message)
        if len(fds) == 2:
            self._start(*fds)
        elif fds:  # We are out of descriptors. The application sees both sockets close.
            os.close(fds[0])

    def _start(self, channel: int, supervision: int) -> None:
        try:
            tree = self._new_tree()
            if tree.fork():
                self._become_worker(tree, channel, supervision)
            self._trees[supervision] = tree
        except OSError as error:
            with suppress(OSError):
                protocol.send_json(channel, "failed", failed(error).detail)
            os.close(supervision)
        os.close(channel)

    def _become_worker(self, tree: ProcessTree, channel: int, supervision: int) -> NoReturn:
        """Runs in the forked child. It first closes every descriptor that is the server's."""
        code = 1
        try:
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            for fd in (*self._own_fds, supervision, *self._trees):
                os.close(fd)
            os.set_inheritable(channel, False)
            self._worker_main(channel, tree.enter(channel))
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
                self._kill(supervision)
            if tree.is_dead() or time.monotonic() > self._kill_deadlines[supervision]:
                self._report_exit(supervision)

    def _report_exit(self, supervision: int) -> None:
        tree = self._trees.pop(supervision)
        del self._kill_deadlines[supervision]
        code = None if tree.status is None else os.waitstatus_to_exitcode(tree.status)
        notes = tree.release()
        with suppress(OSError):
            protocol.send_json(supervision, code, notes)
        os.close(supervision)
