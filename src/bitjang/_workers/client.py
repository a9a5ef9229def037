"""Starts a fork server, and orders workers from it."""

from __future__ import annotations

import os
import pickle
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import IO, Any

from . import sockets
from .handle import NotStarted, Vanished, Worker
from .steps import Steps, Wait
from .wire import Spec, frame

Stream = int | IO[Any] | None

# Seconds for a worker to become ready. A tool's own clock starts only then.
START_ALLOWANCE = 30.0

_PACKAGE_ROOT = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
# Only the standard library is on the path until the server knows which folders to distrust.
_BOOT = (
    "import sys; sys.path.append(sys.argv[1]); import bitjang; sys.path.pop(); "
    "from bitjang._workers.server import main; main(int(sys.argv[2]))"
)
# What an interpreter needs in order to start as this one did.
_STARTUP = ("PYTHONHOME", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH")


def search_path() -> tuple[str, ...]:
    return tuple(os.path.abspath(entry) for entry in sys.path if isinstance(entry, str))


class ForkServer:
    """Safe to share between threads. No method blocks, but for `wait`."""

    def __init__(self, spec: Spec, streams: Sequence[Stream] | None = None) -> None:
        """`streams` are for a command. No tool gets stdout, which may carry a protocol."""
        self._lock = threading.Lock()
        self._unsent = memoryview(frame(pickle.dumps(spec)))
        self._control, theirs = sockets.pair()
        flags = ["-S", "-P", *["-B"] * sys.dont_write_bytecode, *["-O"] * sys.flags.optimize]
        env = {name: os.environ[name] for name in _STARTUP if name in os.environ} | dict(spec.env)
        env.pop("PYTHONPATH", None)
        # A server that is importing cannot look at `control`, so the kernel watches this for it.
        self._lifeline, far_lifeline = sockets.pair()
        if streams is None and spec.plan:
            streams = (far_lifeline.fileno(), subprocess.DEVNULL, subprocess.DEVNULL)
        streams = streams or (subprocess.DEVNULL, subprocess.DEVNULL, None)
        with theirs, far_lifeline:
            try:
                self._process = subprocess.Popen(
                    [sys.executable, *flags, "-c", _BOOT, _PACKAGE_ROOT, str(theirs.fileno())],
                    stdin=streams[0],
                    stdout=streams[1],
                    stderr=streams[2],
                    env=env,
                    pass_fds=[theirs.fileno()],
                    # Out of reach of Ctrl-C and of a kill of the application's group, so that it
                    # lives long enough to kill the workers.
                    start_new_session=True,
                )
            except OSError:
                self._control.close()
                self._lifeline.close()
                raise
        self.pid = self._process.pid
        if spec.plan and spec.plan.grants.hosts:
            from .sandbox import proxy

            proxy.start(spec.plan.grants, sockets.own(self._control.dup()))

    def try_order(self) -> Worker | None:
        """None if the server is too busy to be told."""
        (channel, far_channel), (leash, far_leash) = sockets.pair(), sockets.pair()
        worker = Worker(channel, leash, (far_channel, far_leash))
        try:
            with self._lock:
                while self._unsent:
                    self._unsent = self._unsent[self._control.send(self._unsent) :]
                socket.send_fds(self._control, [b"+"], [far_channel.fileno(), far_leash.fileno()])
        except BlockingIOError:
            worker.close()
            return None
        except OSError:
            worker.close()
            raise Vanished("its fork server died") from None
        # macOS may discard a socket whose only holder is a message that has not been read yet.
        if sys.platform != "darwin":
            worker.let_go_of_far_ends()
        return worker

    def order(self) -> Steps[Worker]:
        until = time.monotonic() + START_ALLOWANCE
        while (worker := self.try_order()) is None:
            if time.monotonic() > until:
                raise NotStarted("its fork server does not answer")
            yield Wait(time.monotonic() + 0.01)
        return worker

    def close(self) -> None:
        """Take no more orders. The server ends with its last worker."""
        with self._lock:
            with suppress(OSError):
                self._control.shutdown(socket.SHUT_WR)
            self._control.close()

    def abandon(self) -> None:
        """`close`, and end the server even if it is still importing."""
        self.close()
        self._lifeline.close()

    def has_ended(self) -> bool:
        if self._process.poll() is None:
            return False
        self._lifeline.close()
        return True

    def wait(self) -> None:
        """After every worker was told to die."""
        self.abandon()
        try:
            self._process.wait(3)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
