"""Tells the application and its people that a new request waits. No call waits for that."""

from __future__ import annotations

import asyncio
import os
import threading
import time
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from contextvars import copy_context
from inspect import isawaitable
from typing import Any

from .._base.approval import Approval
from .._base.attempt import failed
from .._base.errors import Problem, Unavailable
from .._base.policy import Policy
from .._base.printable import printable
from .._base.variables import expand, unset
from . import threads
from .control import Control
from .deadline import is_async

OnPending = Callable[[Approval], Any]
# So many may be on their way at once. A further one is not sent, which is recorded.
_MOST_AT_ONCE = 64
_CLOSING_SECONDS = 5.0


class Announcer:
    def __init__(self, control: Control) -> None:
        self._control = control
        self._open: dict[object, int] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    def announce(self, request: Approval, policy: Policy, on_pending: OnPending | None) -> None:
        if policy.notify is not None:
            self._start(request, "notify", lambda: _send(policy, request))
        if on_pending is None:
            return
        with suppress(RuntimeError):
            # A coroutine may use what belongs to the caller's loop, if the caller is on one.
            if is_async(on_pending):
                loop = asyncio.get_running_loop()
                task = loop.create_task(self._await(request, on_pending))
                self._tasks.add(task)
                task.add_done_callback(self._tasks.discard)
                return
        self._start(request, "on_pending", lambda: on_pending(request))

    async def _await(self, request: Approval, on_pending: OnPending) -> None:
        try:
            await on_pending(request)
        except (Exception, asyncio.CancelledError) as error:
            self._record_soon(request, "on_pending", failed(error).detail)

    def _start(self, request: Approval, channel: str, work: Callable[[], Any]) -> None:
        def deliver() -> None:
            try:
                if isawaitable(result := work()):
                    asyncio.run(_awaited(result))
            except Exception as error:
                self._record(request, channel, failed(error).detail)
            finally:
                self._open.pop(deliver, None)

        if list(self._open.values()).count(os.getpid()) >= _MOST_AT_ONCE:
            self._record_soon(request, channel, f"{_MOST_AT_ONCE} earlier ones have not ended")
            return
        self._open[deliver] = os.getpid()
        try:
            threading.Thread(target=copy_context().run, args=(deliver,), daemon=True).start()
        except RuntimeError as error:
            del self._open[deliver]
            self._record(request, channel, str(error))

    def _record_soon(self, *failure: Any) -> None:
        with suppress(RuntimeError):
            threads.submit(self._record, failure, lambda result, error: None)

    def _record(self, request: Approval, channel: str, problem: str) -> None:
        head = {"run": request.run, "agent": request.agent}
        fields = {"id": request.id, "channel": channel, "error": problem[:1_000]}
        with suppress(Unavailable):
            self._control.record(head, "announcement_failed", fields, request.labels)

    def close(self) -> None:
        """Waits a little, so that a short-lived process still sends its messages."""
        until = time.monotonic() + _CLOSING_SECONDS
        while os.getpid() in list(self._open.values()) and time.monotonic() < until:
            time.sleep(0.02)


async def _awaited(result: Awaitable[Any]) -> None:
    await result


def notify_problems(policy: Policy) -> Iterable[Problem]:
    """No message shows a URL, since it usually holds a token."""
    if (notify := policy.notify) is None:
        return
    from apprise import Apprise

    if missing := unset(" ".join([*notify.urls, notify.page or ""])):
        message = f"the environment does not set {', '.join(missing)}"
        yield policy.source.problem(("notify",), message, "Set it for the application.")
        return
    for index, url in enumerate(notify.urls):
        if not Apprise().add(expand(url)):
            remedy = "Write an Apprise URL, such as slack://TOKENS/channel or jsons://host/path."
            yield policy.source.problem(("notify", "urls", index), "Apprise cannot use it", remedy)


def _send(policy: Policy, request: Approval) -> None:
    """The message holds nothing that a model chose, since a chat program may act on its text."""
    from apprise import Apprise

    assert policy.notify is not None
    tool = request.tool if request.tool in policy.tools else "a tool that the policy does not list"
    body = f"{request.agent} asks to call {tool}. Request {request.id} expires at "
    body += f"{request.expires:%Y-%m-%d %H:%M} UTC."
    if policy.notify.page:
        body += f"\n{expand(policy.notify.page).rstrip('/')}/#{request.id}"
    unsent = [
        str(number)
        for number, url in enumerate(policy.notify.urls, 1)
        if not Apprise(expand(url)).notify(printable(body, lines=True), "A call waits for approval")
    ]
    if unsent:
        raise ConnectionError(f"the message did not reach URL {', '.join(unsent)} of `notify`")
