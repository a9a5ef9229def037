"""Lets a `Guard` call `server:` tools, from any thread or event loop."""

from __future__ import annotations

import asyncio
import os
import threading
import weakref
from collections import ChainMap
from collections.abc import Coroutine, Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from .._base.binding import Binding
from .._base.errors import PolicyError, Problem
from .._base.outcome import Status
from .._base.policy import Policy, Tool
from .._upstream.connection import Connection
from .._upstream.messages import BadAnswer, Message, NoAnswer, log, new_message
from .._upstream.rounds import final_reply
from .remote import ServerTools, setup_problems
from .toolbox import Toolbox

T = TypeVar("T")


class Servers:
    """Connects to each server that has one of `tools`, and binds them. Raises `PolicyError`."""

    def __init__(self, policy: Policy, toolbox: Toolbox, tools: Sequence[Tool]) -> None:
        self._policy, self._protected = policy, toolbox.protected
        # A server can change a tool while it runs, but a snapshot must not change. So these
        # bindings are kept here, and the snapshot that is being made reads through to them.
        self._bindings: dict[str, Binding] = {}
        toolbox.bindings = ChainMap(self._bindings, toolbox.bindings)  # type: ignore[assignment]
        names = sorted({tool.server for tool in tools if tool.server})
        problems = [
            problem for name in names for problem in setup_problems(policy, policy.servers[name])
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
        self._open: dict[str, ServerTools] = {}
        thread = threading.Thread(target=self._loop.run_forever, name="bitjang-mcp", daemon=True)
        thread.start()
        self.close = weakref.finalize(self, _close, self._loop, thread, self._open, self._pid)

    def _submit(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        if self._pid != os.getpid():  # After a fork, the thread and the servers are the parent's.
            self._start_loop()
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    def _server(self, name: str) -> ServerTools:
        if name not in self._open:
            entry = self._policy.servers[name]
            self._open[name] = ServerTools(self._policy, entry, self._protected)
        return self._open[name]

    async def _bind_all(self, name: str, tools: Sequence[Tool]) -> list[Problem]:
        source, server = self._policy.source, self._server(name)
        try:
            await server.tool_list.read(server.connection.start_timeout)
        except NoAnswer as error:
            return [source.problem(("servers", name), str(error))]
        problems = []
        for tool in (tool for tool in tools if tool.server == name):
            binding = server.bind(tool)
            if (refusal := binding.refusal) is not None and refusal.status is Status.ERROR:
                if tool.name in server.malformed:
                    log(f"bitjang: {tool.name} cannot be called: {refusal.reason}")
                else:
                    keys = "tools", tool.name
                    problems.append(source.problem(keys, refusal.message, refusal.remedy))
            self._offer(binding)
        return problems

    def _offer(self, binding: Binding) -> None:
        async def function(**arguments: Any) -> Any:
            return await asyncio.wrap_future(self._submit(self._call(binding, arguments)))

        self._bindings[binding.tool.name] = replace(binding, function=function)

    async def _call(self, binding: Binding, arguments: dict[str, Any]) -> Any:
        server = self._server(binding.tool.server or "")
        result = await server.call(binding, partial(_send_call, server.connection), arguments)
        # Later calls are checked against the tool as it is now. One that has only gone missing
        # keeps its binding, so that a later call can find that it is back.
        now = server.bind(binding.tool)
        if now is not binding and (now.refusal is None or now.refusal.status is not Status.ERROR):
            self._offer(now)
        return result


async def _send_call(connection: Connection, params: Message) -> Message:
    async def refuse_questions(result: Message) -> None:
        if result.get("inputRequests"):
            raise BadAnswer("the server asked a question, which only an MCP client can answer")

    return await final_reply(
        lambda more: connection.request(new_message("tools/call", params | more)), refuse_questions
    )


def _close(
    loop: asyncio.AbstractEventLoop,
    thread: threading.Thread,
    opened: dict[str, ServerTools],
    pid: int,
) -> None:
    async def close_all() -> None:
        await asyncio.gather(*(server.connection.close() for server in opened.values()))
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)
        await loop.shutdown_asyncgens()
        await loop.shutdown_default_executor()

    if pid == os.getpid() and threading.current_thread() is not thread:
        asyncio.run_coroutine_threadsafe(close_all(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
