"""Drives the loop's steps for a reader, who takes its events one at a time.

Events come from whichever thread or task reads the model or ends a call, so they pass through a
queue. Before the loop asks the model, and before it starts a turn's calls, it waits until the
reader has taken all of them and wants the next. So a reader who has gone causes no new work.
"""

from __future__ import annotations

import asyncio
import threading
from collections.abc import AsyncGenerator, Generator, Sequence
from contextlib import closing, suppress
from queue import SimpleQueue
from typing import Any

from .._base.binding import Steps
from .._base.identity import RunIdentity
from .._base.outcome import Outcome
from .._runtime import threads
from .._runtime.driver import adrive, drive, raise_if_cancelled, waiting
from .._runtime.schedulers import need_asyncio
from .._wire.format import ToolCall, accepted_arguments
from ._events import AgentEvent, CallEvent, DoneEvent, OutcomeEvent, TextEvent
from ._result import AgentResult
from ._team import Watcher


class _Stream(Watcher):
    streams = True

    def _put(self, event: AgentEvent) -> None:
        raise NotImplementedError

    def saying(self, run: RunIdentity, text: str) -> None:
        self._put(TextEvent(run.agent.name, text))

    def starting(self, run: RunIdentity, calls: Sequence[ToolCall]) -> None:
        for tool, args, _, label in calls:
            self._put(CallEvent(run.agent.name, tool, accepted_arguments(args), label))

    def ended(self, run: RunIdentity, call: ToolCall, outcome: Outcome) -> None:
        self._put(OutcomeEvent(run.agent.name, call.tool, call.label, outcome))


class SyncStream(_Stream):
    """The steps run in the reader's thread. Their waits go to others, which leaves it free."""

    def __init__(self) -> None:
        # Events, and the (result, exception) of the current wait.
        self._queue: SimpleQueue[AgentEvent | tuple[Any, BaseException | None]] = SimpleQueue()

    def _put(self, event: AgentEvent) -> None:
        self._queue.put(event)

    def wait_for_reader(self) -> Steps[None]:
        # Any wait will do, since its answer is queued behind the events.
        return raise_if_cancelled()

    def events(self, agent: str, steps: Steps[AgentResult]) -> Generator[AgentEvent, None, None]:
        # Whatever the reader throws in closes the stream, and is not taken for a step's failure.
        with closing(self._events(agent, steps)) as events:
            for event in events:  # noqa: UP028
                yield event

    def _events(self, agent: str, steps: Steps[AgentResult]) -> Generator[AgentEvent, None, None]:
        queue, reply, error = self._queue, None, None
        while True:
            try:
                run, arun, args = steps.send(reply) if error is None else steps.throw(error)
                error = None
                if arun is None:
                    reply = run(*args)
                    continue
                threads.submit(run, args, lambda *answer: queue.put(answer))
                while not isinstance(item := queue.get(), tuple):
                    yield item
                reply, error = item
            except StopIteration as stop:
                result = stop.value
                break
            except GeneratorExit:
                with suppress(asyncio.CancelledError):
                    drive(steps, asyncio.CancelledError())
                raise
            except Exception as raised:
                if steps.gi_frame is None:  # type: ignore[attr-defined]
                    yield from self._left_over()
                    raise
                error = raised
            except BaseException as raised:  # Ctrl-C. The wait that it cut short may still answer.
                result = drive(steps, raised)
                break
        yield from self._left_over()
        yield DoneEvent(agent, result)

    def _left_over(self) -> Generator[AgentEvent, None, None]:
        while not self._queue.empty():
            if not isinstance(item := self._queue.get(), tuple):
                yield item


class AsyncStream(_Stream):
    """The steps run in a task of their own."""

    def __init__(self) -> None:
        # None follows the last event.
        self._queue: asyncio.Queue[AgentEvent | None] = asyncio.Queue()

    def _put(self, event: AgentEvent) -> None:
        if threading.get_ident() == self._thread:
            self._queue.put_nowait(event)
        else:
            with suppress(RuntimeError):  # The loop has closed.
                self._loop.call_soon_threadsafe(self._queue.put_nowait, event)

    def wait_for_reader(self) -> Steps[None]:
        yield waiting(bool, self._queue.join)

    async def events(
        self, agent: str, steps: Steps[AgentResult]
    ) -> AsyncGenerator[AgentEvent, None]:
        need_asyncio()
        self._loop, self._thread = asyncio.get_running_loop(), threading.get_ident()
        task = self._loop.create_task(adrive(steps))
        task.add_done_callback(lambda _: self._queue.put_nowait(None))
        try:
            while (event := await self._queue.get()) is not None:
                yield event
                self._queue.task_done()
        except BaseException:
            await _cancel(task)
            raise
        yield DoneEvent(agent, task.result())


async def _cancel(task: asyncio.Task[Any]) -> None:
    """Waits until the task has saved the conversation, even if this is cancelled meanwhile."""
    task.cancel()
    cancelled = None
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as raised:
            cancelled = raised
    if not task.cancelled():
        task.exception()  # Nobody is left to hear of it.
    if cancelled is not None:
        raise cancelled
