"""Lets code that waits on sockets be written once for both sync and async callers.

Such code is a generator that yields a `Wait` wherever it would block. `run_blocking` does the
waiting with poll, and `run_on_loop` does it on the running asyncio loop.
"""

from __future__ import annotations

import select
import time
from collections.abc import Generator, Iterable
from typing import NamedTuple, TypeVar

T = TypeVar("T")

# The timeout of `poll` is in milliseconds, and must fit a C int.
_MAX_POLL_SECONDS = 86_400.0


class Wait(NamedTuple):
    """Resume once a descriptor is ready, or at the monotonic time `until`. It may be sooner."""

    until: float
    readable: tuple[int, ...] = ()
    writable: tuple[int, ...] = ()


Waiting = Generator[Wait, None, T]


def run_blocking(work: Waiting[T]) -> T:
    """Runs `work` to its end. An interruption is thrown into it, so that it can clean up."""
    try:
        wait = next(work)
        while True:
            try:
                block_on(wait)
            except BaseException as interruption:
                wait = work.throw(interruption)
            else:
                wait = next(work)
    except StopIteration as stop:
        result: T = stop.value
        return result


async def run_on_loop(work: Waiting[T]) -> T:
    """Like `run_blocking`. A cancellation is thrown into `work`, which may still wait."""
    try:
        wait = next(work)
        while True:
            try:
                await _wait_on_loop(wait)
            except GeneratorExit:
                raise
            except BaseException as interruption:
                wait = work.throw(interruption)
            else:
                wait = next(work)
    except StopIteration as stop:
        result: T = stop.value
        return result


def block_on(wait: Wait) -> bool:
    """Returns whether a descriptor became ready before the time was up."""
    return bool(poller(wait.readable, wait.writable).poll(_seconds_left(wait) * 1000))


def poller(readable: Iterable[int], writable: Iterable[int] = ()) -> select.poll:
    poll = select.poll()
    for fd in readable:
        poll.register(fd, select.POLLIN)
    for fd in writable:
        poll.register(fd, select.POLLOUT)
    return poll


async def _wait_on_loop(wait: Wait) -> None:
    # This is imported late, since fork servers use this module and asyncio is slow to load.
    import asyncio

    loop = asyncio.get_running_loop()
    woken = loop.create_future()

    def wake() -> None:
        if not woken.done():
            woken.set_result(None)

    timer = loop.call_later(_seconds_left(wait), wake)
    try:
        for fd in wait.readable:
            loop.add_reader(fd, wake)
        for fd in wait.writable:
            loop.add_writer(fd, wake)
        await woken
    finally:
        timer.cancel()
        for fd in wait.readable:
            loop.remove_reader(fd)
        for fd in wait.writable:
            loop.remove_writer(fd)


def _seconds_left(wait: Wait) -> float:
    return min(max(wait.until - time.monotonic(), 0.0), _MAX_POLL_SECONDS)
