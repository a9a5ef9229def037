"""A server at a Streamable HTTP URL, reached through the official SDK's transport."""

from __future__ import annotations

import asyncio
import json
from collections.abc import AsyncIterator, Mapping
from typing import Any

import httpx2
from mcp.client.streamable_http import streamable_http_client
from mcp.shared import inbound
from mcp.shared.exceptions import SessionNotFoundError
from mcp.shared.message import ClientMessageMetadata, SessionMessage
from mcp_types import jsonrpc_message_adapter

from .._base.policy import Server
from .link import Listener, expanded
from .messages import MAX_MESSAGE_BYTES, PARSE_ERROR, VERSION, Malformed, Message, log, member

_CONNECT_TIMEOUT = 30.0
_CLOSE_TIMEOUT = 1.0
_EVENTS = "text/event-stream"


class HttpLink:
    """`tools` is the server's list as last seen: a schema can ask for arguments as headers."""

    def __init__(self, server: Server, tools: Mapping[str, Message], listener: Listener) -> None:
        self._server, self._tools, self._listener = server, tools, listener
        self._outbox: asyncio.Queue[SessionMessage] = asyncio.Queue()
        self._handshake: Any = None
        self._version: Any = None
        self._closing = asyncio.Event()
        self._task = asyncio.get_running_loop().create_task(self._run())

    def send(self, message: Message) -> None:
        if message.get("method") == "initialize":
            self._handshake = message["id"]
        metadata = ClientMessageMetadata(headers=self._headers(message))
        self._outbox.put_nowait(
            SessionMessage(jsonrpc_message_adapter.validate_python(message), metadata)
        )

    def _headers(self, message: Message) -> dict[str, str]:
        version = member(message, "params", "_meta", VERSION)
        if not isinstance(version, str):
            agreed = isinstance(self._version, str)
            return {inbound.MCP_PROTOCOL_VERSION_HEADER: self._version} if agreed else {}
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
        headers = {key: value.strip() for key, value in expanded(self._server.headers).items()}
        try:
            async with (
                httpx2.AsyncClient(
                    headers={"accept-encoding": "identity", **headers},
                    timeout=httpx2.Timeout(_CONNECT_TIMEOUT, read=None),
                    event_hooks={"response": [self._inspect]},
                ) as client,
                streamable_http_client(
                    self._server.url or "", http_client=client, max_sse_event_size=MAX_MESSAGE_BYTES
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
            # Other messages may quote a header.
            told = isinstance(error, httpx2.NetworkError | BadReply)
            why = f"{type(error).__name__}: {error}" if told else type(error).__name__
        self._listener.ended(why)

    async def _write(self, outgoing: Any) -> None:
        while True:
            await outgoing.send(await self._outbox.get())

    async def _read(self, incoming: Any) -> None:
        async for item in incoming:
            if isinstance(item, Exception):
                self._listener.malformed(Malformed(PARSE_ERROR, "it is not JSON-RPC"))
                continue
            if getattr(item.metadata, "error_type", None) is SessionNotFoundError:
                self._listener.ended("it no longer knows the session")
                break
            message = item.message.model_dump(by_alias=True, mode="json", exclude_unset=True)
            if "result" in message and message["id"] == self._handshake:
                self._version = member(message, "result", "protocolVersion")
            self._listener.received(message)
        self._closing.set()

    async def _inspect(self, response: httpx2.Response) -> None:
        if response.status_code in (401, 403):
            log(f"{self._server.name}: HTTP {response.status_code}; check its `headers`")
        kind = response.headers.get("content-type", "").lower()
        accepted = response.status_code == 202
        unreadable = accepted or not kind.startswith((_EVENTS, "application/json"))
        # The SDK would make up a final error, though the server may be acting on the request.
        if response.is_success and unreadable and _is_request(response.request):
            raise BadReply(f"it answered a request with HTTP {response.status_code} and no message")
        if not kind.startswith(_EVENTS):
            if response.headers.get("content-encoding", "identity").lower() != "identity":
                raise BadReply("a reply is compressed, so its size cannot be bounded")
            response.stream = _Bounded(response.stream)

    async def close(self, *, gently: bool) -> None:
        self._closing.set()
        await asyncio.wait([self._task], timeout=_CLOSE_TIMEOUT)
        self._task.cancel()


def _is_request(request: httpx2.Request) -> bool:
    return request.method == "POST" and {"id", "method"} <= json.loads(request.read()).keys()


class BadReply(Exception):
    """It ends the session, and its name and text say why."""


class _Bounded(httpx2.AsyncByteStream):
    """The SDK limits the size of an event, but not that of a plain body."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self._stream:
            size += len(chunk)
            if size > MAX_MESSAGE_BYTES:
                raise BadReply(f"a reply is over {MAX_MESSAGE_BYTES:,} bytes")
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()
