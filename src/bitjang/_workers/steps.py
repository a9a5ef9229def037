"""Work that waits on sockets is written once, as a generator, and driven with or without a loop."""

from __future__ import annotations

import select
import time
from collections.abc import Generator, Iterable
from typing import NamedTuple, TypeVar

T = TypeVar("T")

# `poll` takes milliseconds that fit an int.
_LONGEST = 86_400.0


class Wait(NamedTuple):
    """Resume when a descriptor is ready, or at `until` on the monotonic clock, or for no reason."""

    until: float
    readable: tuple[int, ...] = ()
    writable: tuple[int, ...] = ()
    # `watching` the same descriptors, from a caller that waits on them often.
    poll: select.poll | None = None


Steps = Generator[Wait, None, T]


def drive(steps: Steps[T]) -> T:
    """An interruption is thrown into `steps`, which may wait some more before it lets it go on."""
    try:
        wait = next(steps)
        while True:
            try:
                ready(wait)
            except BaseException as interruption:
                wait = steps.throw(interruption)
            else:
                wait = next(steps)
    except StopIteration as stop:
        result: T = stop.value
        return result


async def adrive(steps: Steps[T]) -> T:
    try:
        wait = next(steps)
        while True:
            try:
                await _aready(wait)
            except GeneratorExit:
                raise
            except BaseException as interruption:
                wait = steps.throw(interruption)
            else:
                wait = next(steps)
    except StopIteration as stop:
        result: T = stop.value
        return result


def ready(wait: Wait) -> bool:
    poll = wait.poll or watching(wait.readable, wait.writable)
    return bool(poll.poll(_left(wait) * 1000))


def watching(readable: Iterable[int], writable: Iterable[int] = ()) -> select.poll:
    poll = select.poll()
    for fd in readable:
        poll.register(fd, select.POLLIN)
    for fd in writable:
        poll.register(fd, select.POLLOUT)
    return poll


async def _aready(wait: Wait) -> None:
    import asyncio

    loop = asyncio.get_running_loop()
    woken = loop.create_future()

    def wake() -> None:
        if not woken.done():
            woken.set_result(None)

    timer = loop.call_later(_left(wait), wake)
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


def _left(wait: Wait) -> float:
    left = wait.until - time.monotonic()
    return 0.0 if left < 0 else _LONGEST if left > _LONGEST else left
