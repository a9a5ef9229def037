"""A pool of daemon threads, started on demand and reused.

ThreadPoolExecutor does not suit tools that may hang: it joins its threads at exit, and each hung
thread uses up one of a fixed number of slots.
"""

from __future__ import annotations

import asyncio
import contextlib
import os
import threading
from collections.abc import Callable
from contextvars import Context, copy_context
from typing import Any

_IDLE_SECONDS = 30.0
_MOST_IDLE = 32
# A callback that gets (result, None) on success, or (None, exception) on failure.
Done = Callable[[Any, BaseException | None], object]
_idle: list[_Thread] = []
os.register_at_fork(after_in_child=_idle.clear)


class _Thread:
    """One pooled thread. It sleeps on `wake` until `submit` gives it a job."""

    def __init__(self) -> None:
        self.wake = threading.Lock()
        self.wake.acquire()
        self.job: tuple[Context, Callable[..., Any], tuple[Any, ...], Done] | None = None
        threading.Thread(target=self._serve, name="bitjang", daemon=True).start()

    def _serve(self) -> None:
        self.wake.acquire()
        while self._work():
            if not self.wake.acquire(timeout=_IDLE_SECONDS):
                try:
                    _idle.remove(self)
                    return
                except ValueError:  # `submit` took this thread from the pool just as it timed out.
                    self.wake.acquire()

    def _work(self) -> bool:
        """Runs the job. Returns whether this thread went back into the pool."""
        assert self.job is not None
        (context, function, args, done), self.job = self.job, None
        try:
            result, error = context.run(function, *args), None
        except BaseException as raised:
            result, error = None, raised
        stays = len(_idle) < _MOST_IDLE
        if stays:
            _idle.append(self)
        done(result, error)
        return stays


def submit(function: Callable[..., Any], args: tuple[Any, ...], done: Done) -> None:
    """Runs `function` in a thread, with the caller's context variables, and then calls `done`.

    Raises RuntimeError if no thread can be started.
    """
    try:
        thread = _idle.pop()
    except IndexError:
        thread = _Thread()
    thread.job = copy_context(), function, args, done
    thread.wake.release()


def future(
    function: Callable[..., Any], *args: Any
) -> asyncio.Future[tuple[Any, BaseException | None]]:
    """Like `submit`, but returns a future of (result, exception) on the running loop."""
    loop = asyncio.get_running_loop()
    ended: asyncio.Future[tuple[Any, BaseException | None]] = loop.create_future()

    def deliver(result: Any, error: BaseException | None) -> None:
        if not ended.done():
            ended.set_result((result, error))

    def done(result: Any, error: BaseException | None) -> None:
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(deliver, result, error)

    submit(function, args, done)
    return ended
