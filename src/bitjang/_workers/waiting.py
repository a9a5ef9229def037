"""Work that waits on sockets is written once, as a generator, and driven with or without a loop."""

from __future__ import annotations

import select
import time
from collections.abc import Generator, Iterable
from typing import NamedTuple, TypeVar

T = TypeVar("T")

# `poll` takes milliseconds that fit an int.
_MAX_POLL_SECONDS = 86_400.0


class Wait(NamedTuple):
    """Resume when a descriptor is ready, or at `until` on the monotonic clock, or for no reason."""

    until: float
    readable: tuple[int, ...] = ()
    writable: tuple[int, ...] = ()


Waiting = Generator[Wait, None, T]


def run_blocking(work: Waiting[T]) -> T:
    """An interruption is thrown into `steps`, which may wait some more before it lets it go on."""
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
    return bool(poller(wait.readable, wait.writable).poll(_seconds_left(wait) * 1000))


def poller(readable: Iterable[int], writable: Iterable[int] = ()) -> select.poll:
    poll = select.poll()
    for fd in readable:
        poll.register(fd, select.POLLIN)
    for fd in writable:
        poll.register(fd, select.POLLOUT)
    return poll


async def _wait_on_loop(wait: Wait) -> None:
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
