"""The application's end of one fork server: tells it what it is for, and requests workers."""

from __future__ import annotations

import os
import pickle
import socket
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from . import sockets
from .protocol import TOKEN, Job, Spec, frame
from .sandbox.plan import Grants, Layout, Plan
from .server_process import ServerProcess
from .waiting import Wait, Waiting
from .worker_handle import NotStarted, WorkerDied, WorkerHandle

if TYPE_CHECKING:
    from .sandbox.proxy import Proxy

# A worker has this many seconds to become ready. The tool's own timeout starts only then.
START_ALLOWANCE = 30.0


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
    """Safe to share between threads. Only `wait` blocks.

    Workers may be requested at once, and the requests queue until `process` has started.
    """

    def __init__(self, process: ServerProcess, spec: Spec) -> None:
        """Tells the server what it is for. Raises OSError."""
        self.process = process
        self._requests = Requests(process.control)
        self._proxy: Proxy | None = None
        self._requests.begin_with(frame(pickle.dumps(spec)))
        if spec.host and spec.host.tier == "namespaces":
            from .sandbox.proxy import Proxy

            self._proxy = Proxy(sockets.close_on_fork(process.control.dup()))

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
        self.process.abandon()

    def wait(self) -> None:
        """Closes the server and waits for it to exit. Kill its workers first."""
        self.close()
        self.process.wait()
        if self._proxy:
            self._proxy.wait()
