"""The sync and the async driver. Each does what a generator of steps asks, until it returns."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, TypeVar

from .._base.binding import Steps
from .._core.effects import Cancelled
from . import threads
from .schedulers import need_asyncio
from .sizes import is_small

T = TypeVar("T")
# What a step yields: a function, its async twin, and the arguments of either. If there is no twin,
# an event loop runs the function in a thread, and does not let a cancellation interrupt it.
Request = tuple[Callable[..., Any], Callable[..., Awaitable[Any]] | None, tuple[Any, ...]]


def waiting(run: Callable[..., Any], arun: Callable[..., Awaitable[Any]], *args: Any) -> Request:
    """A wait that a cancellation can cut short."""
    return run, arun, args


def blocking(run: Callable[..., Any], *args: Any) -> Request:
    """Work that always runs to its end, such as a transaction."""
    return run, None, args


def by_size(value: object, work: Callable[..., T], *args: Any) -> Steps[T]:
    """Work on `value`. If that is small, a thread would cost an event loop more than the work."""
    result: T = work(*args) if is_small(value) else (yield blocking(work, *args))
    return result


def raise_if_cancelled() -> Steps[None]:
    yield waiting(bool, _on_a_loop)


def drive(steps: Steps[T], error: BaseException | None = None) -> T:
    reply = None
    while True:
        # One handler for the whole loop, since Ctrl-C can land anywhere in it.
        try:
            while True:
                run, _, args = steps.send(reply) if error is None else steps.throw(error)
                error = None
                reply = run(*args)
        except BaseException as raised:
            if isinstance(raised, StopIteration):
                return raised.value  # type: ignore[no-any-return]
            if steps.gi_frame is None:  # type: ignore[attr-defined]
                raise
            error = raised


async def adrive(steps: Steps[T]) -> T:
    """A cancellation never cuts a transaction or a record short: it lands at the next wait."""
    need_asyncio()
    reply: Any = None
    error: BaseException | None = None
    cancelled: asyncio.CancelledError | None = None
    while True:
        try:
            run, arun, args = steps.send(reply) if error is None else steps.throw(error)
        except (StopIteration, Cancelled) as stop:
            if cancelled is not None:
                raise cancelled from None
            return stop.value  # type: ignore[union-attr, no-any-return]
        error = None
        try:
            if arun is None:
                future = threads.future(run, *args)
                while not future.done():
                    try:
                        await asyncio.wait([future])
                    except asyncio.CancelledError as raised:
                        cancelled = raised
                reply, error = future.result()
            elif cancelled is not None:
                error = Cancelled()
            else:
                reply = await arun(*args)
        except GeneratorExit:
            # The event loop is gone, but the call must still be recorded.
            with suppress(asyncio.CancelledError):
                drive(steps, asyncio.CancelledError())
            raise
        except BaseException as raised:
            error = raised


async def off_the_loop(work: Callable[[], T]) -> T:
    def steps() -> Steps[T]:
        result: T = yield blocking(work)
        return result

    return await adrive(steps())


def together(work: Sequence[Steps[T]]) -> Steps[list[T]]:
    """Overlaps `work`: in tasks under the async driver, and in threads under the sync one."""
    # The sync driver answers this with `bool()`, which is False.
    if (yield waiting(bool, _on_a_loop)):
        return (yield waiting(list, _gather, work))  # type: ignore[no-any-return]
    return (yield from _interleave(work))


async def _on_a_loop() -> bool:
    return True


async def _gather(work: Sequence[Steps[T]]) -> list[T]:
    # Collecting the exceptions makes a cancellation wait for every part to close its record.
    results = await asyncio.gather(*map(adrive, work), return_exceptions=True)
    for result in results:
        if isinstance(result, BaseException):
            raise result
    return results  # type: ignore[return-value]


def _interleave(work: Sequence[Steps[T]]) -> Steps[list[T]]:
    """Only the waits go to other threads, so Ctrl-C can be thrown into every part from here."""
    answered: SimpleQueue[tuple[int, Any, BaseException | None]] = SimpleQueue()
    results: dict[int, T] = {}

    def advance(index: int, reply: Any, error: BaseException | None) -> None:
        steps = work[index]
        while True:
            try:
                run, arun, args = steps.send(reply) if error is None else steps.throw(error)
            except StopIteration as stop:
                results[index] = stop.value
                return
            if arun is not None:
                threads.submit(
                    run, args, lambda result, error: answered.put((index, result, error))
                )
                return
            try:
                reply, error = run(*args), None
            except BaseException as raised:
                error = raised

    try:
        for index in range(len(work)):
            advance(index, None, None)
        while len(results) < len(work):
            advance(*(yield waiting(answered.get, _on_a_loop)))
    except GeneratorExit:
        raise
    except BaseException as interruption:
        for index, steps in enumerate(work):
            if index not in results:
                try:
                    drive(steps, interruption)
                except BaseException as raised:
                    if raised is not interruption:
                        interruption.add_note(f"While closing a call: {raised!r}")
        raise
    return [results[index] for index in range(len(work))]
