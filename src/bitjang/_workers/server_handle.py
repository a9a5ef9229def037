"""The application's end of one fork server: starts it, requests workers, and ends it."""

from __future__ import annotations

import os
import pickle
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import IO, TYPE_CHECKING, Any, Literal, NamedTuple

from .._base.attempt import failed
from . import sockets
from .protocol import TOKEN, Job, Spec, frame
from .sandbox.plan import Grants, Layout, Plan
from .waiting import Wait, Waiting
from .worker_handle import NotStarted, WorkerDied, WorkerHandle

if TYPE_CHECKING:
    from .sandbox.proxy import Proxy

Stream = int | IO[Any] | None
Isolation = Literal["process", "sandbox"]

# A worker has this many seconds to become ready. The tool's own timeout starts only then.
START_ALLOWANCE = 30.0

_PACKAGE_ROOT = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
# Only the standard library is on the path until the server knows which folders to distrust. Its own
# imports leave no garbage, so it starts sooner if it looks for none.
_BOOT = (
    "import gc, sys; gc.disable(); sys.path.append(sys.argv[1]); import bitjang; sys.path.pop(); "
    "from bitjang._workers.server_start import main; main(int(sys.argv[2]), sys.argv[3])"
)
# The fork server's interpreter needs these variables in order to start as this one did.
_STARTUP = ("PYTHONHOME", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH")


def search_path() -> tuple[str, ...]:
    return tuple(os.path.abspath(entry) for entry in sys.path if isinstance(entry, str))


class Requests:
    """The socket over which workers are requested, of a fork server or of a lasting sandbox."""

    def __init__(self, control: socket.socket) -> None:
        self._control = control
        self._unsent = memoryview(b"")
        self._lock = threading.Lock()

    def begin_with(self, message: bytes) -> None:
        """Sends `message`. What does not fit now goes ahead of the first request."""
        self._unsent = memoryview(message)
        with suppress(OSError):
            self._unsent = self._unsent[self._control.send(message) :]

    def try_send(self, job: bytes = b"") -> WorkerHandle | None:
        """Asks for a worker. Returns None if the socket is full for now."""
        (channel, far_channel), (supervision, far_supervision) = sockets.pair(), sockets.pair()
        worker = WorkerHandle(channel, supervision, (far_channel, far_supervision))
        fds = [far_channel.fileno(), far_supervision.fileno()]
        try:
            if job:
                fds.append(os.memfd_create("job"))
                os.write(fds[2], job)
            with self._lock:
                while self._unsent:
                    self._unsent = self._unsent[self._control.send(self._unsent) :]
                socket.send_fds(self._control, [bytes([len(fds)])], fds)
        except BlockingIOError:
            worker.close()
            return None
        except OSError:
            worker.close()
            raise WorkerDied("its fork server died") from None
        finally:
            for fd in fds[2:]:
                os.close(fd)
        # macOS may discard a socket whose only holder is a message that has not been read yet.
        if sys.platform != "darwin":
            worker.close_far_ends()
        return worker

    def close(self) -> None:
        with self._lock:
            with suppress(OSError):
                self._control.shutdown(socket.SHUT_WR)
            self._control.close()


def keep_trying(request: Callable[[], WorkerHandle | None]) -> Waiting[WorkerHandle]:
    until = time.monotonic() + START_ALLOWANCE
    while (worker := request()) is None:
        if time.monotonic() > until:
            raise NotStarted("its fork server does not answer")
        yield Wait(time.monotonic() + 0.01)
    return worker


class Order(NamedTuple):
    """What to ask a fork server for: a pickled `Job`, and the grants that its proxy enforces."""

    job: bytes = b""
    grants: Grants | None = None

    @classmethod
    def of(cls, plan: Plan, lasts: float | None = None) -> Order:
        from .sandbox.seccomp import compile_filter

        seccomp_filter = compile_filter(plan.host, bool(plan.grants.no_new_repositories))
        job = Job(plan._replace(layout=Layout()), seccomp_filter, os.urandom(8), lasts)
        return cls(pickle.dumps(job), plan.grants)


class ServerHandle:
    """Safe to share between threads. Only `start`, `start_for_tools` and `wait` block.

    A server needs a start and an `assign`, in either order. Workers may be requested once it is
    assigned, and the requests queue until it has started.
    """

    def __init__(self) -> None:
        self._control, self._far_control = sockets.pair()
        self._requests = Requests(self._control)
        # A server that is stuck importing a tool's module cannot notice `control` closing. It has
        # the kernel kill it when this second socket closes.
        self._liveness, self._far_liveness = sockets.pair()
        self._proxy: Proxy | None = None
        self._starter: threading.Thread | None = None
        self._process: subprocess.Popen[bytes] | None = None
        # Says why the process could not be started, if it could not.
        self.failure = ""

    def assign(self, spec: Spec) -> None:
        """Tells the server what it is for. Raises OSError."""
        self._requests.begin_with(frame(pickle.dumps(spec)))
        if spec.host and spec.host.tier == "namespaces":
            from .sandbox.proxy import Proxy

            self._proxy = Proxy(sockets.close_on_fork(self._control.dup()))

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

    def try_request_worker(self, order: Order) -> WorkerHandle | None:
        """Asks the server to fork a worker. Returns None if its socket is full for now."""
        if order.grants is None:
            return self._requests.try_send()
        gateway = self._proxy.open(order.grants) if self._proxy else None
        worker = self._requests.try_send((gateway.token if gateway else bytes(TOKEN)) + order.job)
        if worker:
            worker.gateway = gateway
        return worker

    def request_worker(self, order: Order) -> Waiting[WorkerHandle]:
        return keep_trying(lambda: self.try_request_worker(order))

    def close(self) -> None:
        """Stops requesting workers. The server exits when its last worker has ended."""
        self._requests.close()

    def abandon(self) -> None:
        """Like `close`, but also ends a server that is still importing."""
        self.close()
        self._liveness.close()

    def has_ended(self) -> bool:
        if not self.failure and (self._process is None or self._process.poll() is None):
            return False
        self._liveness.close()
        return True

    def wait(self) -> None:
        """Closes the server and waits for it to exit. Kill its workers first."""
        self.abandon()
        # The garbage collector may close a guard from any thread, even the starting one.
        if self._starter and self._starter is not threading.current_thread():
            self._starter.join()
        if self._process:
            try:
                self._process.wait(3)
            except subprocess.TimeoutExpired:
                self._process.kill()
                self._process.wait()
        if self._proxy:
            self._proxy.wait()
