"""Runs one long-lived command in a sandbox, for `bitjang exec` and for MCP servers."""

from __future__ import annotations

import math
import os
import shutil
import signal
import subprocess
import threading
import time
import weakref
from collections.abc import Mapping, Sequence

from ..._base.errors import BitjangError
from ..._base.policy import Sandbox
from ..._base.rule import Protected
from ..paths import outermost
from ..protocol import Spec
from ..server_handle import START_ALLOWANCE, ServerHandle, Stream, search_path
from ..waiting import run_blocking
from ..worker_handle import NotStarted, WorkerHandle
from .grants import stated
from .host import this_host
from .layout import find_layout, loaded_modules
from .plan import Unenforceable, make_plan
from .planner import environment, make_folders


class LaunchError(BitjangError):
    """The command did not start. The message says why, and names the remedy if there is one."""


class Launched:
    """Like `subprocess.Popen`, but for a command and its descendants. Dropping it kills them."""

    def __init__(self, command: Sequence[str], server: ServerHandle, worker: WorkerHandle) -> None:
        self._command = command
        self._worker = worker
        self._lock = threading.Lock()
        self._close = weakref.finalize(self, _close, server, worker, os.getpid())
        self.returncode: int | None = None
        # What the sandbox had to undo once the command had ended.
        self.notes: tuple[str, ...] = ()

    def poll(self) -> int | None:
        return self._wait(0)

    def wait(self, timeout: float | None = None) -> int:
        """Returns the exit code or the negated signal. Raises `subprocess.TimeoutExpired`."""
        code = self._wait(math.inf if timeout is None else timeout)
        if code is None:
            raise subprocess.TimeoutExpired(self._command, timeout or 0)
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
                if report := run_blocking(self._worker.await_end(until)):
                    self.returncode = -signal.SIGKILL if report.code is None else report.code
                    self.notes = report.notes
                    self._close()
            finally:
                self._lock.release()
        return self.returncode


def launch(
    command: Sequence[str],
    sandbox: Sandbox,
    protected: Protected,
    *,
    env: Mapping[str, str],
    cwd: str | None,
    stdin: Stream,
    stdout: Stream,
    stderr: Stream,
) -> Launched:
    """Start `command` confined. A stream is a descriptor, a file, or None to inherit it.

    Blocks until the command runs. Raises LaunchError.
    """
    variables = {**environment(sandbox.env), **env}
    cwd = os.path.realpath(cwd or os.curdir)
    name = os.path.join(cwd, command[0]) if "/" in command[0] else command[0]
    program = shutil.which(name, path=variables["PATH"]) or shutil.which(name)
    if program is None:
        raise LaunchError(f"{command[0]}: no such program")
    program = os.path.abspath(program)
    grants = stated(sandbox)
    itself = stated(Sandbox(read=(program,)))
    grants = grants._replace(read=grants.read + itself.read, links=grants.links + itself.links)
    project = [os.path.dirname(protected.policy)] if protected.policy else []
    try:
        plan = make_plan(grants, find_layout(protected, project, loaded_modules()), this_host())
        make_folders(plan)
        spec = Spec(
            variables,
            command=(program, *command[1:]),
            cwd=cwd,
            path=search_path(),
            exposed=plan.grants.write,
            trusted=outermost((*plan.layout.protected, *plan.layout.installed)),
            plan=plan,
        )
        server = ServerHandle(spec)
        server.start((stdin, stdout, stderr))
    except (Unenforceable, OSError) as error:
        raise LaunchError(str(error)) from None
    try:
        worker = run_blocking(server.request_worker())
        launched = Launched(command, server, worker)
        server.close()
        try:
            run_blocking(worker.await_ready(START_ALLOWANCE))
            run_blocking(worker.await_exec(START_ALLOWANCE))
        except BaseException:
            launched.kill()
            raise
    except NotStarted as error:
        server.wait()
        raise LaunchError(f"{command[0]} could not start in the sandbox: {error.cause}") from None
    return launched


def _close(server: ServerHandle, worker: WorkerHandle, owner: int) -> None:
    # A forked child of the application must not end its parent's command.
    if os.getpid() == owner:
        worker.close()
        server.wait()
