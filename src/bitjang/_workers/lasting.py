"""The sandboxes with `lifetime: run`, as the application starts, freezes and ends them."""

from __future__ import annotations

import os
import threading
import time
import weakref
from collections.abc import Callable, Hashable
from contextlib import suppress

from .._base.attempt import Attempt
from .._base.identity import RunIdentity
from .._base.policy import Tool
from .log import warn
from .protocol import FREEZE
from .sandbox.plan import Plan
from .server_handle import START_ALLOWANCE, Order, Requests, keep_trying
from .waiting import Wait, Waiting, run_blocking
from .worker_group import WorkerGroup, with_notes
from .worker_handle import NotStarted, WorkerDied, WorkerHandle

# A sandbox that has had no call for this many seconds ends.
IDLE = 1800.0

_FREEZE_SECONDS = 5.0
# A worker that has answered has this long to exit, before it is killed with its jobs.
_EXIT_SECONDS = 5.0
_THAW_POLL_SECONDS = 0.01


class _Sandbox:
    """`runs` are the ids of its run and that run's ancestors."""

    def __init__(self, runs: frozenset[str], version: Hashable, keeper: WorkerHandle) -> None:
        self.runs, self.version, self.keeper = runs, version, keeper
        self.requests = Requests(keeper.channel)
        # The worker that holds its jobs still, while it is frozen.
        self.freezer: WorkerHandle | None = None

    def end(self) -> Waiting[None]:
        if self.keeper.gateway:
            self.keeper.gateway.is_abandoned = True
        try:
            for note in (yield from self.keeper.end()).notes:
                warn(note)
        finally:
            self.keeper.close()
            if self.freezer:
                self.freezer.close()


class Frozen:
    """Keeps a run's jobs still until `thaw`, which may be called more than once."""

    def __init__(self, run_id: str, seconds: float, release: Callable[[Frozen], None]) -> None:
        self.run_id, self._release = run_id, release
        self._timer = threading.Timer(min(seconds, threading.TIMEOUT_MAX), self.thaw)
        self._timer.name, self._timer.daemon = "bitjang-thaw", True

    def start_timer(self) -> None:
        self._timer.start()

    def thaw(self) -> None:
        self._timer.cancel()
        self._release(self)


class LastingSandboxes:
    """At most one for each tool in each run. Threads and tasks may share this."""

    def __init__(self) -> None:
        self._reset()
        _all.add(self)

    def _reset(self) -> None:
        self._lock = threading.RLock()
        # Held while a freeze or a thaw is under way, so that a sandbox has one freezer at a time.
        self._freezing = threading.RLock()
        self._sandboxes: dict[tuple[str, str], _Sandbox] = {}
        self._frozen: set[Frozen] = set()

    def has(self, run_id: str) -> bool:
        return bool(self._sandboxes) and bool(self._of(run_id))

    def call(
        self,
        run: RunIdentity,
        tool: Tool,
        group: WorkerGroup,
        plan: Plan,
        request: bytes,
        timeout: float,
    ) -> Waiting[Attempt]:
        """Runs one call. What it leaves running lives on, unless the call is cut short."""
        worker = yield from self.worker(run, tool, group, plan, is_command=False)
        try:
            attempt = yield from worker.call(request, timeout)
            until = time.monotonic() + _EXIT_SECONDS
            report = (yield from worker.await_end(until)) if worker.in_sync else None
            return with_notes(attempt, worker, (report or (yield from worker.end())).notes)
        except GeneratorExit:
            raise
        except BaseException:
            yield from worker.end()
            raise
        finally:
            worker.close()

    def worker(
        self, run: RunIdentity, tool: Tool, group: WorkerGroup, plan: Plan, is_command: bool = True
    ) -> Waiting[WorkerHandle]:
        """A ready worker in the run's sandbox, which is started or replaced if need be."""
        from .sandbox import placeholders
        from .sandbox.planner import fingerprint

        key, runs = (run.id, tool.name), frozenset(each.id for each in run.chain())
        # The placeholders are part of the fingerprint, so they must outlast a change of sandbox.
        with placeholders.held(plan.reserved):
            version = (plan.grants, fingerprint(plan), is_command)
            give_up = time.monotonic() + START_ALLOWANCE
            while True:
                for stale in self._take_stale(key, version):
                    yield from stale.end()
                with self._lock:
                    if any(frozen.run_id in runs for frozen in self._frozen):
                        give_up = time.monotonic() + START_ALLOWANCE
                    elif found := self._try_request(key, runs, version, group, plan):
                        break
                if time.monotonic() > give_up:
                    raise NotStarted("its sandbox does not answer")
                yield Wait(time.monotonic() + _THAW_POLL_SECONDS)
            sandbox, worker = found
            try:
                yield from worker.await_ready(START_ALLOWANCE)
            except BaseException as error:
                worker.close()
                if isinstance(error, WorkerDied) and self._remove(sandbox):
                    try:
                        # A keeper speaks only to say why it could not start.
                        yield from sandbox.keeper.await_ready(0)
                    finally:
                        run_blocking(sandbox.end())
                raise
        return worker

    def end(self, run_id: str | None) -> None:
        """With None, ends every sandbox."""
        with self._lock:
            ending = [sandbox for sandbox in self._of(run_id) if self._remove(sandbox)]
            frozen = list(self._frozen) if run_id is None else []
        for sandbox in ending:
            sandbox.keeper.kill()
        for sandbox in ending:
            run_blocking(sandbox.end())
        for each in frozen:
            each.thaw()

    def freeze(self, run_id: str, seconds: float) -> Frozen:
        frozen = Frozen(run_id, seconds, self._thaw)
        with self._lock:
            self._frozen.add(frozen)
        try:
            if self.has(run_id):
                with self._freezing:
                    for sandbox in self._of(run_id):
                        self._hold_still(sandbox)
            frozen.start_timer()
        except BaseException:
            frozen.thaw()
            raise
        return frozen

    def _hold_still(self, sandbox: _Sandbox) -> None:
        if sandbox.freezer:
            return
        try:
            sandbox.freezer = run_blocking(keep_trying(lambda: sandbox.requests.try_send(FREEZE)))
            run_blocking(sandbox.freezer.await_ready(_FREEZE_SECONDS))
        except (NotStarted, OSError):
            if self._remove(sandbox):
                run_blocking(sandbox.end())

    def _thaw(self, frozen: Frozen) -> None:
        with self._freezing:
            with self._lock:
                still = {each.run_id for each in self._frozen if each is not frozen}
            for sandbox in self._of(frozen.run_id):
                if sandbox.freezer and not sandbox.runs & still:
                    freezer, sandbox.freezer = sandbox.freezer, None
                    with suppress(OSError):
                        run_blocking(freezer.end())
                    freezer.close()
            with self._lock:
                self._frozen.discard(frozen)

    def _try_request(
        self,
        key: tuple[str, str],
        runs: frozenset[str],
        version: Hashable,
        group: WorkerGroup,
        plan: Plan,
    ) -> tuple[_Sandbox, WorkerHandle] | None:
        if key not in self._sandboxes:
            if (keeper := group.server.try_request_worker(Order.of(plan, IDLE))) is None:
                return None
            group.adopt(keeper)
            self._sandboxes[key] = _Sandbox(runs, version, keeper)
        sandbox = self._sandboxes[key]
        if sandbox.version != version or (worker := sandbox.requests.try_send()) is None:
            return None
        worker.gateway = sandbox.keeper.gateway
        return sandbox, worker

    def _take_stale(self, key: tuple[str, str], version: Hashable) -> list[_Sandbox]:
        """Removes the one at `key` if it is out of date, and any that has ended by itself."""
        with self._lock:
            stale = [
                sandbox
                for at, sandbox in self._sandboxes.items()
                if (at == key and sandbox.version != version) or not sandbox.keeper.is_usable()
            ]
            return [sandbox for sandbox in stale if self._remove(sandbox)]

    def _of(self, run_id: str | None) -> list[_Sandbox]:
        with self._lock:
            return [s for s in self._sandboxes.values() if run_id is None or run_id in s.runs]

    def _remove(self, sandbox: _Sandbox) -> bool:
        """Whoever gets True is the one to end it."""
        with self._lock:
            keys = [key for key, each in self._sandboxes.items() if each is sandbox]
            return any(self._sandboxes.pop(key) for key in keys)


def _forget_all() -> None:
    """A forked child of the application has none of its parent's sandboxes."""
    for sandboxes in _all:
        sandboxes._reset()


_all: weakref.WeakSet[LastingSandboxes] = weakref.WeakSet()
os.register_at_fork(after_in_child=_forget_all)
