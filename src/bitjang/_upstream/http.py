"""A server at a Streamable HTTP URL, reached through the official SDK's transport."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping
from functools import partial
from typing import Any

import httpx2
from mcp.client.streamable_http import streamable_http_client
from mcp.shared import inbound
from mcp.shared.message import ClientMessageMetadata, SessionMessage
from mcp_types import jsonrpc_message_adapter

from .._base.policy import Server
from .._base.variables import VARIABLE, expand
from .http_responses import UnusableResponse, check_response
from .messages import (
    MAX_MESSAGE_BYTES,
    PARSE_ERROR,
    VERSION_KEY,
    MalformedMessage,
    Message,
    NoAnswer,
    NotRun,
    member,
)
from .transport import TransportListener, expand_variables

_CONNECT_TIMEOUT = 30.0
_CLOSE_TIMEOUT = 1.0
_SHORTEST_KEY = 8
_NO_CONNECTION = httpx2.ConnectError, httpx2.ConnectTimeout


class HttpTransport:
    """`tools` is the server's latest list. A tool's schema can ask for arguments as headers."""

    def __init__(
        self, server: Server, tools: Mapping[str, Message], listener: TransportListener
    ) -> None:
        self._server, self._tools, self._listener = server, tools, listener
        self._outbox: asyncio.Queue[SessionMessage] = asyncio.Queue()
        self._handshake_id: Any = None
        self._agreed_revision: Any = None
        self._closing = asyncio.Event()
        self._task = asyncio.get_running_loop().create_task(self._run())

    def send(self, message: Message) -> None:
        if message.get("method") == "initialize":
            self._handshake_id = message["id"]
        metadata = ClientMessageMetadata(headers=self._headers(message))
        self._outbox.put_nowait(
            SessionMessage(jsonrpc_message_adapter.validate_python(message), metadata)
        )

    def _headers(self, message: Message) -> dict[str, str]:
        """MCP repeats parts of a message in its headers, so that a gateway can route it."""
        version = member(message, "params", "_meta", VERSION_KEY)
        if not isinstance(version, str):
            agreed = isinstance(self._agreed_revision, str)
            return {inbound.MCP_PROTOCOL_VERSION_HEADER: self._agreed_revision} if agreed else {}
        method, params = message["method"], message["params"]
        headers = {inbound.MCP_PROTOCOL_VERSION_HEADER: version, inbound.MCP_METHOD_HEADER: method}
        name = params.get(inbound.NAME_BEARING_METHODS.get(method))
        if isinstance(name, str):
            headers[inbound.MCP_NAME_HEADER] = inbound.encode_header_value(name)
            if method == "tools/call" and name in self._tools:
                wanted = inbound.x_mcp_header_map(self._tools[name].get("inputSchema"))
                headers |= inbound.mcp_param_headers(wanted, params.get("arguments") or {})
        return headers

    async def _run(self) -> None:
        why = "the connection was closed"
        headers = {
            key: value.strip() for key, value in expand_variables(self._server.headers).items()
        }
        try:
            async with (
                httpx2.AsyncClient(
                    headers={"accept-encoding": "identity", **headers},
                    timeout=httpx2.Timeout(_CONNECT_TIMEOUT, read=None),
                    event_hooks={"response": [partial(check_response, self._server.name)]},
                ) as client,
                streamable_http_client(
                    expand(self._server.url or "").strip(),
                    http_client=client,
                    max_sse_event_size=MAX_MESSAGE_BYTES,
                    keep_open_on_network_error=True,
                ) as (incoming, outgoing),
                asyncio.TaskGroup() as group,
            ):
                pumps = (
                    group.create_task(self._write(outgoing)),
                    group.create_task(self._read(incoming)),
                )
                await self._closing.wait()
                for pump in pumps:
                    pump.cancel()
        except Exception as error:
            while isinstance(error, ExceptionGroup):
                error = error.exceptions[0]
            why = _describe(error)
        self._listener.ended(why)

    async def _write(self, outgoing: Any) -> None:
        while True:
            await outgoing.send(await self._outbox.get())

    async def _read(self, incoming: Any) -> None:
        async for item in incoming:
            if isinstance(item, Exception):
                self._listener.malformed(MalformedMessage(PARSE_ERROR, "it is not JSON-RPC"))
                continue
            message = item.message.model_dump(by_alias=True, mode="json", exclude_unset=True)
            # The SDK sets this on an error that it made up for a request which got no reply.
            if (cause := getattr(item.metadata, "cause", None)) is not None:
                self._listener.failed(message["id"], self._failure(cause))
                continue
            if "error" in message:
                message["error"]["message"] = _without_url_values(
                    message["error"]["message"], self._server
                )
            if "result" in message and message["id"] == self._handshake_id:
                self._agreed_revision = member(message, "result", "protocolVersion")
            self._listener.received(message)
        self._closing.set()

    def _failure(self, cause: Exception) -> NoAnswer:
        if isinstance(cause, UnusableResponse):
            return cause.failure
        self._listener.disconnected()
        server = f"the server {self._server.name}"
        # A GET that cannot connect was resuming the answer to a request that had been sent.
        if isinstance(cause, _NO_CONNECTION) and cause.request.method == "POST":
            return NotRun(f"cannot reach {server}: {_describe(cause)}", may_pass=True)
        return NoAnswer(f"lost the connection to {server}: {_describe(cause)}")

    async def close(self, *, gently: bool) -> None:
        self._closing.set()
        await asyncio.wait([self._task], timeout=_CLOSE_TIMEOUT)
        self._task.cancel()


def _without_url_values(text: str, server: Server) -> str:
    """A URL's variables may hold a key, and an error such as a redirect's may quote the URL."""
    for found in VARIABLE.finditer(server.url or ""):
        if len(value := expand(found[0]).strip()) >= _SHORTEST_KEY:
            text = text.replace(value, f"${{{found[1]}}}")
    return text


def _describe(error: BaseException) -> str:
    # The text of any other kind of error may quote a header, and so a secret.
    name = type(error).__name__
    return f"{name}: {error}" if isinstance(error, httpx2.NetworkError) else name
