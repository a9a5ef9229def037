"""Starts a fork server's process, and waits for its end.

This imports little, so that a command's server can start while the application loads the rest.
"""

from __future__ import annotations

import os
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import IO, TYPE_CHECKING, Any, Literal

from .._base.attempt import failed
from .._base.errors import BitjangError
from . import sockets
from .waiting import poller

if TYPE_CHECKING:
    from .protocol import Spec

Stream = int | IO[Any] | None
Isolation = Literal["process", "sandbox"]

_EXIT_SECONDS = 3
_PACKAGE_ROOT = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
# Only the standard library is on the path until the server knows which folders to distrust. Its own
# imports leave no garbage, so it starts sooner if it looks for none.
_BOOT = (
    "import gc, sys; gc.disable(); sys.path.append(sys.argv[1]); import bitjang; sys.path.pop(); "
    "from bitjang._workers.server_start import main; main(int(sys.argv[2]), sys.argv[3])"
)
# The fork server's interpreter needs these variables in order to start as this one did.
_STARTUP = ("PYTHONHOME", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH")


class LaunchError(BitjangError):
    """The command did not start. The message says why, and names the remedy if there is one."""


class ServerProcess:
    """`control` is the socket that leads to the server. It may be written before the start."""

    def __init__(self) -> None:
        self.control, self._far_control = sockets.pair()
        # A server that is stuck importing a tool's module cannot notice `control` closing. It has
        # the kernel kill it when this second socket closes.
        self._liveness, self._far_liveness = sockets.pair()
        self._starter: threading.Thread | None = None
        self._process: subprocess.Popen[bytes] | None = None
        # Says why the process could not be started, if it could not.
        self.failure = ""

    def start(
        self, isolation: Isolation, env: Mapping[str, str], streams: Sequence[Stream]
    ) -> None:
        """Starts the server's process. Its commands inherit its stdin, stdout and stderr."""
        control = self._far_control.fileno()
        flags = ["-S", "-P", *["-B"] * sys.dont_write_bytecode, *["-O"] * sys.flags.optimize]
        env = {name: os.environ[name] for name in _STARTUP if name in os.environ} | dict(env)
        env.pop("PYTHONPATH", None)
        with self._far_control, self._far_liveness:
            try:
                self._process = subprocess.Popen(
                    [sys.executable, *flags, "-c", _BOOT, _PACKAGE_ROOT, str(control), isolation],
                    stdin=streams[0],
                    stdout=streams[1],
                    stderr=streams[2],
                    env=env,
                    pass_fds=[control],
                    # In its own session the server survives Ctrl-C and a kill of the application's
                    # process group, and so lives long enough to kill the workers.
                    start_new_session=True,
                )
            except BaseException as error:
                self.failure = failed(error).detail
                self._liveness.close()
                raise

    def start_for_tools(self, spec: Spec) -> None:
        """A tool never gets the application's stdout, which may carry a protocol such as MCP."""
        null = subprocess.DEVNULL
        if spec.host:
            self.start("sandbox", spec.env, (self._far_liveness.fileno(), null, null))
        else:
            self.start("process", spec.env, (null, null, None))

    def start_in_thread(self, spec: Spec) -> None:
        """Calls `start_for_tools` without blocking a loop. An error is left in `failure`."""

        def start() -> None:
            with suppress(Exception):
                self.start_for_tools(spec)

        starter = threading.Thread(target=start, name="bitjang-starter", daemon=True)
        try:
            starter.start()
            self._starter = starter
        except RuntimeError:  # The interpreter is exiting, or cannot start a thread.
            start()

    def abandon(self) -> None:
        """Ends a server that is still importing."""
        self._liveness.close()

    def has_ended(self) -> bool:
        if not self.failure and (self._process is None or self._process.poll() is None):
            return False
        self._liveness.close()
        return True

    def wait(self) -> None:
        """Closes `control`, and waits for the server to exit. One that does not is killed."""
        self.control.close()
        self.abandon()
        # The garbage collector may close a guard from any thread, even the starting one.
        if self._starter and self._starter is not threading.current_thread():
            self._starter.join()
        if self._process:
            try:
                _await_exit(self._process)
            except subprocess.TimeoutExpired:
                self._process.kill()
                self._process.wait()


def _await_exit(process: subprocess.Popen[bytes]) -> None:
    """With a timeout, `Popen.wait` sleeps between looks, and so is late by up to half the wait."""
    seconds = _EXIT_SECONDS
    if sys.platform == "linux" and process.poll() is None:
        with suppress(OSError, AttributeError), open(os.pidfd_open(process.pid), "rb", 0) as exited:
            poller([exited.fileno()]).poll(seconds * 1000)
            seconds = 0
    process.wait(seconds)
