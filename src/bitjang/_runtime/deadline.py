"""`thread` isolation: runs a function in this process, and releases its caller at the deadline.

A plain function runs in a pooled thread. A coroutine runs as a task: on the caller's loop if the
caller is async, and on a shared background loop if not. Python cannot kill a thread, so a job that
misses its deadline is abandoned and may go on running. `Deadlines` limits how many do.
"""

from __future__ import annotations

import asyncio
import contextlib
import math
import os
import threading
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from inspect import isawaitable, iscoroutinefunction
from time import monotonic
from typing import Any

from .._base.attempt import Attempt, failed
from . import threads

# Identifies the run whose tool is executing, so that an agent started inside a tool can inherit
# from that run. Each job runs in its own copy of the context, so the value ends with the job.
CALLER: ContextVar[object | None] = ContextVar("bitjang_caller", default=None)
MAX_ABANDONED = 32
# A cancelled coroutine gets this long to clean up before its caller moves on.
_CLEAN_UP_SECONDS = 0.02
_TIMEOUT = Attempt("timeout")
_EXPIRED = Attempt("expired")


def is_async(function: object) -> bool:
    return iscoroutinefunction(function) or iscoroutinefunction(type(function).__call__)


class Job:
    """One call of a function. `ended` is set by whichever thread or task runs it."""

    # `Deadlines` sets these as the job starts. `abandoned` is shared by all jobs of the same name.
    deadline: float
    abandoned: set[Job]

    def __init__(
        self,
        function: Callable[..., Any],
        coroutine: bool,
        args: tuple[Any, ...],
        kwargs: Mapping[str, Any],
        caller: object | None = None,
    ) -> None:
        self.function, self.coroutine, self.args, self.kwargs = function, coroutine, args, kwargs
        self.caller = caller
        self.began = False
        self.ended: Attempt | None = None
        self.task: asyncio.Task[Attempt] | None = None

    def run(self) -> Attempt:
        CALLER.set(self.caller)
        try:
            return self._end(_returned(self.function(*self.args, **self.kwargs)))
        except BaseException as error:
            return self._end(failed(error))

    async def arun(self) -> Attempt:
        CALLER.set(self.caller)
        try:
            return self._end(_returned(await self.function(*self.args, **self.kwargs)))
        except KeyboardInterrupt as error:
            attempt = self._end(failed(error))
            # On the main thread it may be the user's Ctrl-C, which is the caller's to handle.
            if threading.current_thread() is threading.main_thread():
                return Attempt("passing", error)
            return attempt
        except BaseException as error:
            return self._end(failed(error))

    def _end(self, attempt: Attempt) -> Attempt:
        if monotonic() > self.deadline:
            # The job blocked the loop or the thread that should have timed it out. It still counts
            # as late.
            ran = attempt.kind in ("returned", "permanent") and not _returned_awaitable(attempt)
            attempt = Attempt("late") if ran else _TIMEOUT
        self.ended = attempt
        self.abandoned.discard(self)
        return attempt

    def abandon(self) -> None:
        """Counts this job as still running without a caller, unless it has ended meanwhile."""
        self.abandoned.add(self)
        if self.ended is not None:
            self.abandoned.discard(self)

    def seconds_left(self) -> float | None:
        return None if self.deadline == math.inf else max(0.0, self.deadline - monotonic())

    def awaiting(self, awaitable: Any) -> Job:
        """A job that awaits what this one returned, as a sync wrapper of an async tool needs."""
        rest = Job(lambda: awaitable, True, (), {}, self.caller)
        rest.deadline, rest.abandoned = self.deadline, self.abandoned
        return rest


def _returned(value: Any) -> Attempt:
    """Wraps a function's result. Bitjang's own functions may return a finished Attempt."""
    return value if type(value) is Attempt else Attempt("returned", value)


def _returned_awaitable(attempt: Attempt) -> bool:
    return hasattr(type(attempt.value), "__await__") and isawaitable(attempt.value)


class Deadlines:
    """Runs jobs with a timeout, and refuses more of a name while too many are abandoned."""

    def __init__(self) -> None:
        self._abandoned: dict[str, set[Job]] = {}
        self._pid = os.getpid()

    def _start(self, name: str, job: Job, timeout: float) -> Attempt | None:
        """Gives `job` its deadline, or returns the attempt that says why it may not run."""
        abandoned = self._abandoned.get(name)
        if abandoned is None:
            abandoned = self._abandoned.setdefault(name, set())
        elif len(abandoned) >= MAX_ABANDONED and self._pid != os.getpid():
            # This is a forked child, and the abandoned threads stayed in its parent.
            self._abandoned, self._pid = {}, os.getpid()
            return self._start(name, job, timeout)
        elif len(abandoned) >= MAX_ABANDONED:
            return Attempt(
                "unstarted",
                detail=f"{MAX_ABANDONED} earlier calls of {name} are still running past their "
                "deadline; `isolation: process` would kill them",
            )
        job.deadline, job.abandoned = monotonic() + timeout, abandoned
        return None

    def call(self, name: str, job: Job, timeout: float) -> Attempt:
        if refused := self._start(name, job, timeout):
            return refused
        if not job.coroutine:
            attempt = _in_thread(job)
            if not _returned_awaitable(attempt):
                return attempt
            job = job.awaiting(attempt.value)
        return _in_background(job)

    async def acall(self, name: str, job: Job, timeout: float) -> Attempt:
        if refused := self._start(name, job, timeout):
            return refused
        if not job.coroutine:
            attempt = await _in_thread_from_loop(job)
            if not _returned_awaitable(attempt):
                return attempt
            job = job.awaiting(attempt.value)
        # The tool gets its own task, so that it cannot hold the caller by ignoring cancellation.
        job.task = task = asyncio.get_running_loop().create_task(job.arun())
        try:
            # This lets the task take its first step. A tool that never waits then needs no timer.
            await asyncio.sleep(0)
            if not task.done():
                await asyncio.wait([task], timeout=job.seconds_left())
        except BaseException:
            task.cancel()
            job.abandon()
            task.add_done_callback(lambda _: job.abandoned.discard(job))
            raise
        if not task.done():
            task.cancel()
            job.abandon()
            await asyncio.wait([task], timeout=_CLEAN_UP_SECONDS)
            return _TIMEOUT
        if task.cancelled():
            return Attempt("passing", detail="CancelledError")
        attempt = task.result()
        if attempt.kind == "passing" and isinstance(attempt.value, KeyboardInterrupt):
            raise attempt.value
        return attempt


def _no_thread(error: RuntimeError) -> Attempt:
    return Attempt("unstarted", detail=f"no thread could be started: {error}")


def _wait(job: Job, done: threading.Lock) -> Attempt:
    seconds_left = job.seconds_left()
    try:
        done.acquire(
            timeout=-1 if seconds_left is None else min(seconds_left, threading.TIMEOUT_MAX)
        )
    finally:
        if job.ended is None:
            job.abandon()
    return job.ended or _TIMEOUT


def _in_thread(job: Job) -> Attempt:
    done = threading.Lock()
    done.acquire()
    try:
        threads.submit(job.run, (), lambda result, error: done.release())
    except RuntimeError as error:
        return _no_thread(error)
    return _wait(job, done)


async def _in_thread_from_loop(job: Job) -> Attempt:
    try:
        future = threads.future(job.run)
    except RuntimeError as error:
        return _no_thread(error)
    try:
        await asyncio.wait([future], timeout=job.seconds_left())
    finally:
        if job.ended is None:
            job.abandon()
    return job.ended or _TIMEOUT


class _BackgroundLoop:
    """Runs async tools for sync callers. It is shared, as async clients are tied to a loop."""

    def __init__(self) -> None:
        self.loop = asyncio.new_event_loop()
        self.jobs: set[Job] = set()
        self.retired = False
        self.thread = threading.Thread(target=self._serve, name="bitjang-loop", daemon=True)
        self.thread.start()

    def _serve(self) -> None:
        self.loop.run_forever()
        self.loop.close()

    def start(self, job: Job, done: threading.Lock) -> None:
        def finish(_: object) -> None:
            self.jobs.discard(job)
            job.abandoned.discard(job)
            done.release()
            self.stop_if_unused()

        def begin() -> None:
            job.task = self.loop.create_task(unless_expired())
            job.task.add_done_callback(finish)

        async def unless_expired() -> Attempt:
            # This is set before the clock is read. So if a caller times out and finds it unset, the
            # tool is certain never to run.
            job.began = True
            if job.seconds_left() == 0:
                job.ended = _EXPIRED
            return job.ended or await job.arun()

        self.jobs.add(job)
        self.loop.call_soon_threadsafe(begin)

    def cancel(self, job: Job) -> bool:
        """Cancels the job. Returns False if the loop does not respond, because a tool blocks it."""
        answered = threading.Event()

        def cancel() -> None:
            if job.task is not None:
                job.task.cancel()
            self.loop.call_soon(answered.set)

        with contextlib.suppress(RuntimeError):  # The job has ended and the loop has closed.
            self.loop.call_soon_threadsafe(cancel)
        return answered.wait(5 * _CLEAN_UP_SECONDS)

    def stop_if_unused(self) -> None:
        if self.retired and not self.jobs:
            self.loop.stop()


_background: _BackgroundLoop | None = None
_background_lock = threading.Lock()


def _forget_background() -> None:
    global _background, _background_lock
    _background, _background_lock = None, threading.Lock()


os.register_at_fork(after_in_child=_forget_background)


def _in_background(job: Job) -> Attempt:
    global _background
    done = threading.Lock()
    done.acquire()
    with _background_lock:
        if _background is not None and _background.thread is threading.current_thread():
            # A tool on this loop is making a sync call, which blocks the loop.
            _retire(_background)
        try:
            background = _background = _background or _BackgroundLoop()
        except RuntimeError as error:
            return _no_thread(error)
        background.start(job, done)
    try:
        attempt = _wait(job, done)
        return attempt if job.began else _EXPIRED
    finally:
        if job.ended is None and not background.cancel(job):
            with _background_lock:
                _retire(background)


def _retire(background: _BackgroundLoop) -> None:
    """Gives later calls a new loop. The blocked one stops once its jobs have ended."""
    global _background
    if _background is background:
        _background, background.retired = None, True
        background.loop.call_soon_threadsafe(background.stop_if_unused)
