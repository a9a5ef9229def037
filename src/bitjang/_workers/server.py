"""The fork server: one thread that forks workers, kills them, and never sees an argument.

The application orders a worker by sending two sockets. The worker gets the `channel`. The server
keeps the `leash`, and kills the worker's tree when the other end closes, which the kernel does too
if the application dies. Once the tree is dead, the server says on the leash how the worker ended.
"""

from __future__ import annotations

import os
import pickle
import select
import signal
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NoReturn

from .._base.attempt import failed
from . import importing, wire, worker
from .tree import Tree, set_handler

# Given a worker's channel and the group to report, says that it is ready and does the work.
Job = Callable[[int, int], None]

# How long a killed tree is waited for, and how often it is looked at.
_PATIENCE = 2.0
_GLANCE = 0.01


def main(fd: int) -> NoReturn:
    control = socket.socket(fileno=fd)
    control.set_inheritable(False)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())  # Whatever the application's thread blocks.
    try:
        spec: wire.Spec = pickle.loads(wire.read(fd))
    except (EOFError, OSError):
        os._exit(0)
    os.environ.clear()
    os.environ.update(spec.env)
    try:
        if spec.plan is None:
            new_tree, job = _prepare(spec)
        else:
            from .sandbox.prepare import prepare

            new_tree, job = prepare(spec, control)
    except BaseException as error:
        _refuse(control, failed(error).detail)
    _Server(control, new_tree, job, spec.idle).run()
    os._exit(0)


def _prepare(spec: wire.Spec) -> tuple[Callable[[], Tree], Job]:
    if sys.platform == "linux":
        from .linux import adopt_orphans

        adopt_orphans()

    importing.set_up(spec)

    def job(channel: int, group: int) -> None:
        # Each worker imports for itself, so that no two share a connection that the module opens.
        module = importing.load(spec)
        wire.say(channel, "ready", group)
        worker.serve(channel, module, spec.idle, failed, once=False)

    return Tree, job


def _refuse(control: socket.socket, reason: str) -> NoReturn:
    """Give every order the reason why this server could not start."""
    with suppress(OSError):
        while order := socket.recv_fds(control, 1, 2)[1]:
            with suppress(OSError):
                wire.say(order[0], "failed", reason)
            for fd in order:
                os.close(fd)
    os._exit(1)


class _Server:
    def __init__(
        self, control: socket.socket, new_tree: Callable[[], Tree], job: Job, idle: float | None
    ) -> None:
        self._control = control
        self._new_tree = new_tree
        self._job = job
        self._idle = idle
        self._open = True
        # By leash: every tree, and when each killed one is given up on.
        self._trees: dict[int, Tree] = {}
        self._dying: dict[int, float] = {}
        self._alarm, bell = os.pipe()
        os.set_blocking(bell, False)
        signal.set_wakeup_fd(bell, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        self._own = [control.fileno(), self._alarm, bell]

    def run(self) -> None:
        while self._open or self._trees:
            handlers = self._handlers()
            poll = select.poll()
            for fd in handlers:
                poll.register(fd, select.POLLIN)
            wait = _GLANCE if self._dying else None if self._trees else self._idle
            stirred = {fd for fd, _ in poll.poll(None if wait is None else wait * 1000)}
            if not stirred and not self._trees:
                return
            for fd, handle in handlers.items():
                if fd in stirred:
                    handle()
            self._reap()

    def _handlers(self) -> dict[int, Callable[[], object]]:
        """Orders come last: a kill is more urgent than a fork."""
        handlers: dict[int, Callable[[], object]] = {
            self._alarm: partial(os.read, self._alarm, 512)
        }
        for leash, tree in self._trees.items():
            if leash not in self._dying:
                handlers[leash] = partial(self._tugged, leash)
                handlers.update(tree.watched())
        if self._open:
            handlers[self._control.fileno()] = self._take_order
        return handlers

    def _take_order(self) -> None:
        try:
            message, order, _, _ = socket.recv_fds(self._control, 1, 2)
        except ConnectionError:
            message, order = b"", []
        self._open = bool(message)
        if len(order) == 2:
            self._start(*order)
        elif order:  # Out of descriptors. The application sees both sockets close.
            os.close(order[0])

    def _start(self, channel: int, leash: int) -> None:
        try:
            tree = self._new_tree()
            if tree.fork():
                self._work(tree, channel, leash)
            self._trees[leash] = tree
        except OSError as error:
            with suppress(OSError):
                wire.say(channel, "failed", failed(error).detail)
            os.close(leash)
        os.close(channel)

    def _work(self, tree: Tree, channel: int, leash: int) -> NoReturn:
        code = 1
        try:
            signal.set_wakeup_fd(-1)
            set_handler(signal.SIGCHLD, signal.SIG_DFL)
            for fd in (*self._own, leash, *self._trees):
                os.close(fd)
            os.set_inheritable(channel, False)
            self._job(channel, tree.enter(channel))
            code = 0
        except BaseException as error:
            wire.say(channel, "failed", failed(error).detail)
        finally:
            os._exit(code)

    def _tugged(self, leash: int) -> None:
        """A byte is a signal to pass on, and the end of the stream is an order to kill."""
        try:
            number = os.read(leash, 1)
        except ConnectionError:
            number = b""
        if number:
            self._trees[leash].signal(number[0])
        else:
            self._kill(leash)

    def _kill(self, leash: int) -> None:
        self._dying[leash] = time.monotonic() + _PATIENCE
        self._trees[leash].kill()

    def _reap(self) -> None:
        statuses = {}
        with suppress(ChildProcessError):
            while (child := os.waitpid(-1, os.WNOHANG))[0]:
                statuses[child[0]] = child[1]
        for leash, tree in list(self._trees.items()):
            if tree.status is None:
                tree.status = statuses.get(tree.pid)
            if leash not in self._dying:
                if not tree.has_ended():
                    continue
                self._kill(leash)
            if tree.is_dead() or time.monotonic() > self._dying[leash]:
                self._bury(leash)

    def _bury(self, leash: int) -> None:
        tree = self._trees.pop(leash)
        del self._dying[leash]
        code = None if tree.status is None else os.waitstatus_to_exitcode(tree.status)
        notes = tree.release()
        with suppress(OSError):
            wire.say(leash, code, notes)
        os.close(leash)
