"""Joins a policy's `server:` tools to the MCP server that has them."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from importlib.util import find_spec
from time import monotonic
from typing import Any

from .._base.attempt import Attempt
from .._base.binding import Signature
from .._base.errors import Problem
from .._base.outcome import Cause, Refusal, Status
from .._base.policy import Policy, Server, Tool
from .._base.rule import Protected
from .._output.sanitise import sanitise
from .._upstream import command
from .._upstream.connection import Connection
from .._upstream.messages import Message, NoAnswer, NotRun
from .._upstream.tool_list import ToolList, pin_of
from .._upstream.transport import Transport, TransportListener, unset_variables
from .python_signature import Mismatch
from .schema_signature import OpenSignature, SchemaSignature

# The least time that a server gets to list its tools.
_LIST_TIMEOUT = 10.0
NEEDS_SDK = "this needs the MCP SDK", "Install it with: pip install 'bitjang[mcp]'"


class Withheld(OpenSignature):
    """Stands for a tool that cannot be called now: each call of it is refused, and recorded."""

    def __init__(
        self, status: Status, cause: Cause, message: str, rule: str, remedy: str = ""
    ) -> None:
        self._parts = status, cause, message, rule, remedy
        self.status, self.advice = status, (message, remedy)
        self.reason = Refusal(*self._parts).reason

    def convert(self, sent: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        raise Refusal(*self._parts)


def setup_problems(policy: Policy, server: Server, *, sdk: bool) -> list[Problem]:
    keys, problems = ("servers", server.name), []
    if (sdk or server.url) and find_spec("mcp") is None:
        problems.append(policy.source.problem(keys, *NEEDS_SDK))
    for key, values in (("env", server.env), ("headers", server.headers)):
        if unset := unset_variables(values):
            message = f"the environment does not set {', '.join(unset)}"
            remedy = "Set it for Bitjang; in an MCP client, under `env` in Bitjang's entry."
            problems.append(policy.source.problem((*keys, key), message, remedy))
    return problems


def connect(
    server: Server, folder: str, protected: Protected | None
) -> tuple[Connection, ToolList]:
    """Nothing is started yet. `protected` is for a server that has a sandbox."""
    tools: dict[str, Message] = {}

    def start(words: Sequence[str], **settings: Any) -> Any:
        if server.sandbox is None:
            return command.ProcessGroup(words, **settings)
        from .._workers import launch

        assert protected is not None
        return launch(words, server.sandbox, protected, **settings)

    def open_transport(listener: TransportListener) -> Transport:
        if server.url is None:
            return command.CommandTransport(server, folder, start, listener)
        from .._upstream.http import HttpTransport

        return HttpTransport(server, tools, listener)

    connection = Connection(server.name, open_transport)
    return connection, ToolList(connection, tools)


class Remote:
    """One server's tools. It lives on one event loop."""

    def __init__(self, policy: Policy, server: Server, protected: Protected) -> None:
        self._source = policy.source
        self.connection, self.tool_list = connect(server, policy.folder, protected)
        self._known: dict[str, tuple[Message | None, Signature]] = {}

    async def current(self, tool: Tool) -> Signature:
        try:
            seconds = max(tool.timeout, _LIST_TIMEOUT)
            return self.signature(tool, await self.tool_list.find(tool.remote_name or "", seconds))
        except NoAnswer as error:
            message = f"the server that has {tool.name} is unavailable"
            return Withheld(Status.ERROR, "unavailable", message, tool.where, str(error))

    def signature(self, tool: Tool, listed: Message | None) -> Signature:
        known = self._known.get(tool.name)
        if known is None or (known[0] is not listed and known[0] != listed):
            signature = self._read(tool, listed)
        else:
            signature = known[1]
        self._known[tool.name] = listed, signature
        return signature

    def _read(self, tool: Tool, listed: Message | None) -> Signature:
        if listed is None:
            message = f"the server {tool.server} does not offer {tool.remote_name}"
            remedy = "correct `name`, or remove the tool"
            return Withheld(Status.ERROR, "unavailable", message, tool.where, remedy)
        if tool.pin is not None and tool.pin != (pin := pin_of(listed)):
            return Withheld(
                Status.DENIED,
                "rule",
                f"the description or schema of {tool.name} has changed since it was pinned",
                self._source.cite("tools", tool.name, "pin"),
                f"read them with `bitjang init -o -`, and if they are sound write `pin: {pin}`",
            )
        schema, description = listed.get("inputSchema"), listed.get("description")
        try:
            if not isinstance(schema, Mapping):
                raise TypeError("its input schema is not an object")
            return SchemaSignature(schema, sanitise(description or ""), tool.args)
        except Mismatch as mismatch:
            why = " ".join(
                f"{f'args.{name}: ' if name else ''}{message}. {remedy}".strip()
                for name, message, remedy in mismatch.problems
            )
        except (TypeError, AttributeError, RecursionError) as error:
            why = f"the server's entry for it is malformed: {error}"
        message = f"the policy's entry for {tool.name} does not fit the server's tool"
        return Withheld(Status.ERROR, "unavailable", message, tool.where, why)

    async def attempt(
        self, tool: Tool, checked_by: Signature | None, send: Callable[[], Awaitable[Any]]
    ) -> Any:
        """One try, for a binding's function. A wait or a restart may have changed the tool."""
        started = monotonic()
        try:
            if checked_by is not None:
                now = await self.current(tool)
                if isinstance(now, Withheld):
                    return Attempt("unstarted", detail=now.reason)
                if now.schema != checked_by.schema:
                    return Attempt("unstarted", detail="the server has just changed its schema")
            return await send()
        except NotRun as error:
            # Only a `passing` attempt is retried. No write is held for a tool that has retries.
            retried = error.may_pass and tool.retries > 0
            return Attempt("passing" if retried else "unstarted", detail=str(error))
        except NoAnswer as error:
            return Attempt("passing", detail=str(error))
        except asyncio.CancelledError:
            # An earlier cancellation is the caller's own, and says nothing about the server.
            if monotonic() - started > tool.timeout / 2:
                self.connection.check_alive()
            raise
