"""The workers of one fork server: which are idle, which are busy, and when each is replaced."""

from __future__ import annotations

import threading
import time
from collections import deque
from contextlib import suppress

from .._base.attempt import Attempt
from .protocol import Spec
from .server_handle import START_ALLOWANCE, ServerHandle
from .waiting import Waiting, run_blocking
from .worker_handle import WorkerDied, WorkerHandle

# A sandboxed worker serves one call, so this many are forked ahead of need.
_SPARES = 2
# A `process` worker is reused, and at most this many are kept.
_MAX_IDLE = 8


class WorkerGroup:
    """One fork server and its workers. `version` lets the pool tell when they are stale."""

    def __init__(self, spec: Spec, version: object) -> None:
        assert spec.idle
        self.version = version
        self._plan = spec.plan
        # An idle worker ends itself after `spec.idle`. It is dropped well before that, so that it
        # cannot end just as a call is sent to it.
        self._max_idle_seconds = spec.idle * 0.9
        self._lock = threading.Lock()
        self._idle: deque[WorkerHandle] = deque()
        self._busy: set[WorkerHandle] = set()
        self._retired = self._killed = False
        # If the tool can write in import folders, their modules are listed as the worker is forked
        # and compared after the call. A spare's list would be out of date, so there are no spares.
        self._spares = _SPARES if spec.plan and not spec.plan.writable_imports else 0
        self.server = ServerHandle(spec)
        self.server.start_in_thread()

    def call(self, request: bytes, timeout: float) -> Waiting[Attempt]:
        """Runs one call in a worker. If this raises NotStarted, the tool has not run."""
        worker = self._take_idle() or (yield from self.server.request_worker())
        self._busy.add(worker)
        reusable = False
        try:
            if self._killed:  # `kill` ran before this worker was marked busy, and so missed it.
                raise WorkerDied("its fork server was ended")
            yield from worker.await_ready(START_ALLOWANCE)
            attempt = yield from worker.call(request, timeout)
            if not worker.in_sync or (self._plan and self._plan.writable_imports):
                attempt = _with_notes(attempt, (yield from worker.end()).notes)
            reusable = worker.in_sync and not self._plan
            return attempt
        except GeneratorExit:
            raise
        except BaseException:
            yield from worker.end()
            raise
        finally:
            self._busy.discard(worker)
            self._put_back(worker, reusable)

    def retire(self) -> None:
        """Lets the calls under way finish, and starts no more."""
        with self._lock:
            self._retired = True
            idle, self._idle = self._idle, deque()
        self.server.close()
        for worker in idle:
            worker.close()

    def kill(self) -> None:
        self._killed = True
        self.retire()
        self.server.abandon()
        for worker in list(self._busy):
            worker.kill()

    def _take_idle(self) -> WorkerHandle | None:
        while True:
            with self._lock:
                if not self._idle:
                    return None
                # The oldest spare is likeliest to be ready, and the newest reused one is fastest.
                worker = self._idle.popleft() if self._plan else self._idle.pop()
            # Reading a dead worker's exit may kill its process group. That is skipped for an old
            # worker, since its id may belong to another process by now.
            if time.monotonic() - worker.idle_since < self._max_idle_seconds:
                if worker.is_usable():
                    return worker
                run_blocking(worker.await_end(0))
            worker.close()

    def _put_back(self, worker: WorkerHandle, reusable: bool) -> None:
        """Keeps `worker` for reuse, or else closes it and tops up the spares."""
        with self._lock:
            if reusable and not self._retired and len(self._idle) < _MAX_IDLE:
                self._idle.append(worker)
                return
            worker.close()
            with suppress(WorkerDied, OSError):
                while not self._retired and len(self._idle) < self._spares:
                    if (spare := self.server.try_request_worker()) is None:
                        break
                    self._idle.append(spare)


def _with_notes(attempt: Attempt, notes: tuple[str, ...]) -> Attempt:
    """Adds what the sandbox had to undo after the call. That turns a success into a failure."""
    if not notes:
        return attempt
    kind = "unusable" if attempt.kind == "returned" else attempt.kind
    return Attempt(kind, detail="; ".join(filter(None, (attempt.detail, *notes))))
