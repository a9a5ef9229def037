"""Joins a policy's `server:` tools to the MCP server that has them.

A `Guard` and the proxy both bind and call a server's tools through this file. They differ only in
how they put a request on the wire.
"""

from __future__ import annotations

import asyncio
import shlex
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from importlib.util import find_spec
from time import monotonic
from typing import Any, TypeVar

from .._arguments.describe import narrow_schema
from .._base.attempt import Attempt
from .._base.binding import Binding, Shaped
from .._base.errors import Problem
from .._base.outcome import Refusal, Status
from .._base.policy import Policy, Server, Tool
from .._base.rule import Protected
from .._output.sanitise import sanitise
from .._upstream import command
from .._upstream.connection import Connection
from .._upstream.messages import Message, NoAnswer, NotRun
from .._upstream.results import failed_attempt, read_tool_result
from .._upstream.tool_list import ToolList, pin_of
from .._upstream.transport import Transport, TransportListener, unset_variables
from .python_signature import Mismatch
from .schema_signature import OpenSignature, SchemaSignature
from .sizes import is_small

T = TypeVar("T")
# A server gets at least this many seconds to list its tools, however short a tool's timeout is.
_LIST_TIMEOUT = 10.0
NEEDS_SDK = "this needs the MCP SDK", "Install it with: pip install 'bitjang[mcp]'"


async def in_thread_if_large(value: object, work: Callable[..., T], *args: Any) -> T:
    """Calls `work`, whose cost grows with `value`, without stalling the other calls in flight."""
    return work(*args) if is_small(value) else await asyncio.to_thread(work, *args)


def refusing(tool: Tool, refusal: Refusal) -> Binding:
    """The binding of a tool that cannot be called now. Each call of it is refused, and recorded."""
    return Binding(tool, OpenSignature(), refusal=refusal)


def setup_problems(policy: Policy, server: Server) -> list[Problem]:
    """What is missing before the server can be tried."""
    keys, problems = ("servers", server.name), []
    if server.url and find_spec("mcp") is None:
        problems.append(policy.source.problem(keys, *NEEDS_SDK))
    settings = {"env": server.env, "headers": server.headers, "url": {"url": server.url or ""}}
    for key, values in settings.items():
        if unset := unset_variables(values):
            message = f"the environment does not set {', '.join(unset)}"
            remedy = "Set it for Bitjang; in an MCP client, under `env` in Bitjang's entry."
            problems.append(policy.source.problem((*keys, key), message, remedy))
    return problems


def connect(
    server: Server, folder: str, protected: Protected | None
) -> tuple[Connection, ToolList]:
    """A connection that starts on first use. A server that has a sandbox needs `protected`."""
    tools: dict[str, Message] = {}

    def start(words: Sequence[str], **settings: Any) -> Any:
        if server.sandbox is None:
            return command.ProcessGroup(words, **settings)
        from .._workers import launch

        assert protected is not None
        return launch(words, server.sandbox, protected, **settings)

    def open_transport(listener: TransportListener) -> Transport:
        if unset := unset_variables({**server.env, **server.headers, "": server.url or ""}):
            raise ValueError(f"the environment does not set {', '.join(unset)}")
        if server.url is None:
            return command.CommandTransport(server, folder, start, listener)
        if find_spec("mcp") is None:
            raise ValueError(". ".join(NEEDS_SDK))
        from .._upstream.http import HttpTransport

        return HttpTransport(server, tools, listener)

    connection = Connection(server.name, open_transport, server.start_timeout)
    return connection, ToolList(connection, tools)


class ServerTools:
    """One server, and the policy's tools on it. It must be used from one event loop."""

    def __init__(self, policy: Policy, server: Server, protected: Protected) -> None:
        self.name, self.source, self._file = server.name, policy.source, policy.path
        self.connection, self.tool_list = connect(server, policy.folder, protected)
        # Compiling a schema is slow, so each binding is kept with the entry that it was made from.
        self._bound: dict[str, tuple[Message | None, Binding]] = {}
        # These tools are refused for a fault in the server's own entry, which no policy can mend.
        self.malformed: set[str] = set()

    def bind(self, tool: Tool) -> Binding:
        """Joins `tool` to the server's entry as last listed. The caller adds the function."""
        listed = self.tool_list.tools.get(tool.remote_name or "")
        before, binding = self._bound.get(tool.name, (None, None))
        if binding is None or listed is None or binding.tool is not tool or before != listed:
            binding = self._join(tool, listed)
        self._bound[tool.name] = listed, binding
        return binding

    async def bind_fresh(self, tool: Tool) -> Binding:
        """Like `bind`, but it first waits for the server, and reads its list if that is stale."""
        try:
            await self._refresh(tool)
        except NotRun as error:
            # `call` reads the list again, and a failure there can be retried.
            if not (error.may_pass and tool.remote_name in self.tool_list.tools):
                message = f"the server that has {tool.name} is unavailable"
                return _unavailable(tool, message, str(error))
        return self.bind(tool)

    async def call(
        self,
        checked_by: Binding,
        send: Callable[[Message], Awaitable[Message]],
        arguments: dict[str, Any],
    ) -> Shaped | Attempt:
        """One attempt at a tool. `send` takes the parameters of `tools/call`, and gives a reply."""
        tool = checked_by.tool

        async def send_unless_changed() -> Message:
            # The tool may have changed since the check, during a wait for approval or a restart.
            await self._refresh(tool)
            now = self.bind(tool)
            if now.refusal is not None:
                raise NotRun(now.refusal.reason)
            if now.signature.schema != checked_by.signature.schema:
                raise NotRun("the server has just changed its schema")
            return await send({"name": tool.remote_name, "arguments": arguments})

        return await self.attempt(tool, send_unless_changed, partial(read_tool_result, tool))

    async def attempt(
        self, tool: Tool, send: Callable[[], Awaitable[Message]], read: Callable[[Message], Shaped]
    ) -> Shaped | Attempt:
        """Sends one request. A failure's `value` is the server's error, or the `NoAnswer`."""
        started = monotonic()
        try:
            reply = await send()
            if "error" in reply:
                return failed_attempt(reply["error"])
            return await in_thread_if_large(reply, read, reply["result"])
        except NotRun as error:
            return Attempt("busy" if error.may_pass else "unstarted", error, str(error))
        except NoAnswer as error:
            return Attempt("passing", error, str(error))
        except asyncio.CancelledError:
            # A timeout arrives as a cancellation. An early one is the caller's own, and says
            # nothing about the server.
            if monotonic() - started > tool.timeout / 2:
                self.connection.check_alive()
            raise

    async def _refresh(self, tool: Tool) -> None:
        try:
            await self.tool_list.refresh(tool.remote_name or "", max(tool.timeout, _LIST_TIMEOUT))
        except NotRun:
            raise
        except NoAnswer as error:
            # Only the list was asked for, so the call itself has not run.
            raise NotRun(str(error)) from None

    def _join(self, tool: Tool, listed: Message | None) -> Binding:
        self.malformed.discard(tool.name)
        if listed is None:
            if fault := self.tool_list.faults.get(tool.remote_name or ""):
                return self._malformed(tool, fault)
            message = f"the server {tool.server} does not offer {tool.remote_name}"
            return _unavailable(tool, message, "correct `name`, or remove the tool")
        if tool.pin is not None and tool.pin != (pin := pin_of(listed)):
            message = f"the description or schema of {tool.name} has changed since it was pinned"
            where = self.source.cite("tools", tool.name, "pin")
            how = f" with `bitjang check --pins {shlex.quote(self._file)}`" if self._file else ""
            remedy = f"read them{how}, and if they are sound write `pin: {pin}`"
            return refusing(tool, Refusal(Status.DENIED, "rule", message, where, remedy))
        schema, description = listed.get("inputSchema"), listed.get("description")
        try:
            if not isinstance(schema, Mapping):
                raise TypeError("its input schema is not an object")
            signature = SchemaSignature(schema, sanitise(description or ""), tool.args)
            narrow_schema(schema, tool.args, {})  # Failing here, it cannot spoil a list of tools.
            return Binding(tool, signature, is_async=True)
        except Mismatch as mismatch:
            why = " ".join(
                f"{f'args.{name}: ' if name else ''}{message}. {remedy}".strip()
                for name, message, remedy in mismatch.problems
            )
            if not any(remedy for _, _, remedy in mismatch.problems):
                return self._malformed(tool, why)
        except (TypeError, AttributeError, ValueError, LookupError, RecursionError) as error:
            return self._malformed(tool, str(error))
        message = f"the policy's entry for {tool.name} does not fit the server's tool"
        return _unavailable(tool, message, why)

    def _malformed(self, tool: Tool, why: str) -> Binding:
        self.malformed.add(tool.name)
        return _unavailable(tool, f"the server's entry for {tool.name} is malformed", why[:300])


def _unavailable(tool: Tool, message: str, remedy: str) -> Binding:
    return refusing(tool, Refusal(Status.ERROR, "unavailable", message, tool.where, remedy))
