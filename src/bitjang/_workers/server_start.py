"""Where a fork server's process begins: it reads what it is for, and sets itself up for that."""

from __future__ import annotations

import gc
import os
import pickle
import signal
import socket
import sys
from contextlib import suppress
from typing import NoReturn

from .._base.attempt import failed
from . import protocol, safe_import
from .fork_server import ForkServer
from .process_tree import NewWorker, ProcessTree


def main(fd: int, isolation: str) -> NoReturn:
    control = socket.socket(fileno=fd)
    control.set_inheritable(False)
    # Unblock the signals that the application had blocked.
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    # Loaded before the first message is read, since the application may still be working on that.
    if isolation == "sandbox":
        from .sandbox.server_setup import set_up_server
    try:
        spec: protocol.Spec = pickle.loads(protocol.read(fd))
    except (EOFError, OSError):
        os._exit(0)
    os.environ.clear()
    os.environ.update(spec.env)
    if spec.module:  # The collector has been off since the start, and a tool's import may need it.
        gc.enable()
    try:
        new_worker = set_up_server(spec, control) if spec.host else _set_up_unconfined(spec)
    except BaseException as error:
        _refuse_requests(control, failed(error).detail)
    if not spec.module:
        gc.enable()
    ForkServer(control, new_worker, spec.idle).run()
    os._exit(0)


def _set_up_unconfined(spec: protocol.Spec) -> NewWorker:
    """Sets the server up for `isolation: process`."""
    from . import worker

    if sys.platform == "linux":
        from .linux import adopt_orphans

        adopt_orphans()

    safe_import.set_up(spec)

    def worker_main(channel: int, process_group: int) -> None:
        # Each worker imports for itself, so that no two share a connection that the module opens.
        module = safe_import.load(spec)
        protocol.send_json(channel, "ready", process_group)
        worker.serve(channel, module, spec.idle, failed, once=False)

    return lambda _: (ProcessTree(), worker_main)


def _refuse_requests(control: socket.socket, reason: str) -> NoReturn:
    """Answers every request for a worker with the reason why this server could not start."""
    with suppress(OSError):
        while fds := socket.recv_fds(control, 1, 3)[1]:
            with suppress(OSError):
                protocol.send_json(fds[0], "failed", reason)
            for fd in fds:
                os.close(fd)
    os._exit(1)
