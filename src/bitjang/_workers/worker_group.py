"""The workers of one fork server: which are idle, which are busy, and when each is replaced."""

from __future__ import annotations

import threading
import time
import weakref
from collections import deque
from collections.abc import Hashable
from contextlib import suppress

from .._base.attempt import Attempt
from .protocol import Spec
from .sandbox.plan import Plan
from .server_handle import START_ALLOWANCE, Order, ServerHandle
from .server_process import ServerProcess
from .waiting import Waiting, run_blocking
from .worker_handle import ExitReport, WorkerDied, WorkerHandle

# A sandboxed worker serves one call, so this many are forked ahead of need.
_SPARES = 2
# Only this many of the latest plans have spares. Any other plan's worker is forked on demand.
_MAX_PLANS = 8
# A `process` worker is reused, and at most this many are kept.
_MAX_IDLE = 8


class _Idle:
    """The waiting workers of one plan. `files` is the fingerprint that they were made for."""

    def __init__(self, plan: Plan | None, files: Hashable) -> None:
        self.order = Order.of(plan) if plan else Order()
        self.files = files
        self.workers: deque[WorkerHandle] = deque()
        self.spares = 0
        self.is_dropped = False

    def drop(self) -> None:
        self.is_dropped = True
        while self.workers:
            self.workers.pop().close()


class WorkerGroup:
    """One fork server and its workers. `version` lets the pool tell when they are stale."""

    def __init__(self, spec: Spec, version: object) -> None:
        assert spec.idle
        self.version = version
        # An idle worker ends itself after `spec.idle`. It is dropped well before that, so that it
        # cannot end just as a call is sent to it.
        self._max_idle_seconds = spec.idle * 0.9
        self._lock = threading.RLock()
        # By grants. The least recently used comes first.
        self._idle: dict[Hashable, _Idle] = {}
        self._busy: set[WorkerHandle] = set()
        self._adopted: weakref.WeakSet[WorkerHandle] = weakref.WeakSet()
        self._retired = self._killed = False
        self.server = ServerHandle(ServerProcess(), spec)
        self.server.process.start_in_thread(spec)

    def call(
        self, request: bytes, timeout: float, plan: Plan | None = None, files: Hashable = None
    ) -> Waiting[Attempt]:
        """Runs one call in a worker. If this raises NotStarted, the tool has not run."""
        idle = self._idle_for(plan, files)
        worker = self._take(idle) or (yield from self.server.request_worker(idle.order))
        self._busy.add(worker)
        reusable = False
        try:
            if self._killed:  # `kill` ran before this worker was marked busy, and so missed it.
                raise WorkerDied("its fork server was ended")
            yield from worker.await_ready(START_ALLOWANCE)
            attempt = yield from worker.call(request, timeout)
            undone: tuple[str, ...] = ()
            if not worker.in_sync or (plan and _needs_undoing(plan)):
                undone = (yield from _end(worker)).notes
            reusable = worker.in_sync and not plan
            return with_notes(attempt, worker, undone)
        except GeneratorExit:
            raise
        except BaseException:
            yield from _end(worker)
            raise
        finally:
            self._busy.discard(worker)
            self._put_back(idle, worker, reusable)

    def adopt(self, worker: WorkerHandle) -> None:
        """Has `kill` end this worker too, for as long as its owner keeps it."""
        with self._lock:
            self._adopted.add(worker)
        if self._killed:
            worker.kill()

    def retire(self) -> None:
        """Lets the calls under way finish, and starts no more."""
        with self._lock:
            self._retired = True
            self.server.close()
            while self._idle:
                self._idle.popitem()[1].drop()

    def kill(self) -> None:
        self._killed = True
        self.retire()
        self.server.abandon()
        with self._lock:
            adopted = list(self._adopted)
        for worker in (*list(self._busy), *adopted):
            worker.kill()

    def _idle_for(self, plan: Plan | None, files: Hashable) -> _Idle:
        key = plan and plan.grants
        with self._lock:
            idle = self._idle.pop(key, None)
            # Among tenants that take turns, a spare would be dropped before it was used.
            is_likely_again = idle is not None or not self._idle
            if idle and idle.files != files:
                idle.drop()
            if idle is None or idle.is_dropped:
                idle = _Idle(plan, files)
            if plan and is_likely_again and not _needs_undoing(plan):
                idle.spares = _SPARES
            self._idle[key] = idle
            if len(self._idle) > _MAX_PLANS:
                self._idle.pop(next(iter(self._idle))).drop()
            return idle

    def _take(self, idle: _Idle) -> WorkerHandle | None:
        while True:
            with self._lock:
                if not idle.workers:
                    return None
                # The oldest spare is likeliest to be ready, and the newest reused one is fastest.
                worker = idle.workers.popleft() if idle.spares else idle.workers.pop()
            # Reading a dead worker's exit may kill its process group. That is skipped for an old
            # worker, since its id may belong to another process by now.
            if time.monotonic() - worker.idle_since < self._max_idle_seconds:
                if worker.is_usable():
                    return worker
                run_blocking(worker.await_end(0))
            worker.close()

    def _put_back(self, idle: _Idle, worker: WorkerHandle, reusable: bool) -> None:
        """Keeps `worker` for reuse, or else closes it and tops up the spares."""
        with self._lock:
            is_wanted = not (self._retired or idle.is_dropped)
            if reusable and is_wanted and len(idle.workers) < _MAX_IDLE:
                idle.workers.append(worker)
                return
            worker.close()
            with suppress(WorkerDied, OSError):
                while is_wanted and len(idle.workers) < idle.spares:
                    if (spare := self.server.try_request_worker(idle.order)) is None:
                        break
                    idle.workers.append(spare)


def _needs_undoing(plan: Plan) -> bool:
    """Whether the server tidies up after each call. A spare would hold that up, or mislead it.

    It lists the modules in writable import folders as it forks a worker, and makes placeholders.
    """
    return bool(plan.writable_imports or plan.reserved)


def _end(worker: WorkerHandle) -> Waiting[ExitReport]:
    if worker.gateway and not worker.in_sync:
        worker.gateway.is_abandoned = True
    return worker.end()


def with_notes(attempt: Attempt, worker: WorkerHandle, undone: tuple[str, ...]) -> Attempt:
    """Adds what the proxy refused, and what the sandbox had to undo, which fails the call."""
    if undone:
        kind = "unusable" if attempt.kind == "returned" else attempt.kind
        attempt = Attempt(kind, detail="; ".join(filter(None, (attempt.detail, *undone))))
    if worker.gateway and (blocked := "; ".join(worker.blocked())):
        # A retry would be blocked again. But with listed hosts, a request may have been sent first.
        if attempt.kind == "passing" and worker.in_sync and not worker.gateway.grants.hosts:
            attempt = attempt._replace(kind="permanent")
        return attempt._replace(
            detail=f"{attempt.detail} ({blocked})" if attempt.detail else blocked
        )
    return attempt
