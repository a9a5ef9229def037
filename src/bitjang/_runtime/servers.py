"""Lets a `Guard` call `server:` tools, from any thread or event loop."""

from __future__ import annotations

import asyncio
import os
import threading
import weakref
from collections.abc import Coroutine, Sequence
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, TypeVar

from .._base.binding import Binding, Signature
from .._base.errors import PolicyError, Problem
from .._base.outcome import Status
from .._base.policy import Policy, Tool
from .._upstream.connection import START_TIMEOUT
from .._upstream.messages import NoAnswer
from .._upstream.results import failed_attempt, read_tool_result
from .remote import Remote, Withheld, setup_problems
from .toolbox import Toolbox

if TYPE_CHECKING:
    from .._upstream.sdk import SdkClient

T = TypeVar("T")


class Servers:
    """Connects to each server that has one of `tools`, and binds them. Raises `PolicyError`."""

    def __init__(self, policy: Policy, toolbox: Toolbox, tools: Sequence[Tool]) -> None:
        self._policy, self._toolbox = policy, toolbox
        names = sorted({tool.server for tool in tools if tool.server})
        problems = [
            problem
            for name in names
            for problem in setup_problems(policy, policy.servers[name], sdk=True)
        ]
        if problems:
            raise PolicyError(problems)
        self._start_loop()
        try:
            starts = [self._submit(self._bind_all(name, tools)) for name in names]
            if problems := [problem for start in starts for problem in start.result()]:
                raise PolicyError(problems)
        except BaseException:
            self.close()
            raise

    def _start_loop(self) -> None:
        """The connections live on a loop of their own, which no tool or caller can stall."""
        self._pid, self._loop = os.getpid(), asyncio.new_event_loop()
        self._open: dict[str, tuple[Remote, SdkClient]] = {}
        self._opening = {name: asyncio.Lock() for name in self._policy.servers}
        thread = threading.Thread(target=self._loop.run_forever, name="bitjang-mcp", daemon=True)
        thread.start()
        self.close = weakref.finalize(self, _close, self._loop, thread, self._open, self._pid)

    def _submit(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        if self._pid != os.getpid():  # The thread and the servers are the parent's.
            self._start_loop()
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    async def _connected(self, name: str) -> tuple[Remote, SdkClient]:
        from .._upstream.sdk import SdkClient

        async with self._opening[name]:
            if name not in self._open:
                remote = Remote(self._policy, self._policy.servers[name], self._toolbox.protected)
                client = SdkClient(remote.connection)
                await client.start()
                self._open[name] = remote, client
        return self._open[name]

    async def _bind_all(self, name: str, tools: Sequence[Tool]) -> list[Problem]:
        source = self._policy.source
        try:
            remote, _ = await self._connected(name)
            await remote.tool_list.read(START_TIMEOUT)
        except NoAnswer as error:
            return [source.problem(("servers", name), str(error))]
        problems = []
        for tool in (tool for tool in tools if tool.server == name):
            signature = remote.signature(tool, remote.tool_list.tools.get(tool.remote_name or ""))
            if isinstance(signature, Withheld) and signature.status is Status.ERROR:
                problems.append(source.problem(("tools", tool.name), *signature.advice))
            self._bind(tool, signature)
        return problems

    def _bind(self, tool: Tool, signature: Signature) -> None:
        async def function(**arguments: Any) -> Any:
            return await asyncio.wrap_future(self._submit(self._call(tool, signature, arguments)))

        self._toolbox.bindings[tool.name] = Binding(tool, signature, function, is_async=True)

    async def _call(self, tool: Tool, checked_by: Signature, arguments: dict[str, Any]) -> Any:
        remote, client = await self._connected(tool.server or "")

        async def send() -> Any:
            reply = await client.call(tool.remote_name or "", arguments)
            if "error" in reply:
                return failed_attempt(reply["error"])
            return read_tool_result(tool, reply["result"])

        ended = await remote.attempt(tool, checked_by, send)
        # Later calls are checked against the tool as it is now.
        now = remote.signature(tool, remote.tool_list.tools.get(tool.remote_name or ""))
        if now is not checked_by and not (isinstance(now, Withheld) and now.status is Status.ERROR):
            self._bind(tool, now)
        return ended


def _close(
    loop: asyncio.AbstractEventLoop,
    thread: threading.Thread,
    opened: dict[str, tuple[Remote, SdkClient]],
    pid: int,
) -> None:
    async def close_all() -> None:
        await asyncio.gather(*(client.close() for _, client in opened.values()))
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)

    if pid == os.getpid() and threading.current_thread() is not thread:
        asyncio.run_coroutine_threadsafe(close_all(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
