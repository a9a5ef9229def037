"""The official SDK's client on top of a `Connection`, for a `Guard` and for `bitjang init`.

It does the handshake, and writes requests in the agreed revision. The proxy has no need of it,
because there the real client does both.
"""

from __future__ import annotations

import asyncio
import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Any

import anyio
from mcp import Client, MCPError
from mcp.shared.message import SessionMessage
from mcp_types import Implementation, jsonrpc_message_adapter

from .connection import START_TIMEOUT, Connection
from .messages import INTERNAL_ERROR, BadAnswer, Message, NoAnswer, NotRun
from .peer import Peer


class SdkClient:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._client = Client(
            self._transport(),
            client_info=Implementation(name="bitjang", version=version("bitjang")),
            validate_tool_results=False,
            cache=None,
        )
        self._closing = asyncio.Event()
        self._task: asyncio.Task[None] | None = None

    async def start(self) -> None:
        """Agrees on a revision with the server. Raises `NotRun`."""
        started = asyncio.get_running_loop().create_future()

        async def hold() -> None:
            # The SDK's client has to be entered and left by one task.
            async with self._client:
                started.set_result(None)
                await self._closing.wait()

        self._task = task = asyncio.create_task(hold())
        await asyncio.wait([started, task], timeout=START_TIMEOUT, return_when="FIRST_COMPLETED")
        if started.done():
            return
        error = task.exception() if task.done() else f"no answer within {START_TIMEOUT:g} s"
        task.cancel()
        await self.close()
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        raise NotRun(f"cannot connect to {self._connection.name}: {str(error)[:300]}")

    async def call(self, params: Message) -> Message:
        """Calls a tool, and gives the reply as JSON. Raises `NoAnswer`."""
        try:
            result = await self._client.call_tool(params["name"], params["arguments"])
        except MCPError as error:
            if isinstance(error.data, NoAnswer):
                raise error.data from None
            return {"error": {"code": error.code, "message": error.message}}
        except (ValueError, RuntimeError) as error:
            raise BadAnswer(f"the server's result cannot be used: {str(error)[:300]}") from None
        return {"result": result.model_dump(by_alias=True, mode="json", exclude_unset=True)}

    async def close(self) -> None:
        self._closing.set()
        if self._task is not None:
            await asyncio.gather(self._task, return_exceptions=True)
        await self._connection.close()

    @asynccontextmanager
    async def _transport(self) -> AsyncIterator[Any]:
        """A pair of streams in memory, which stands between the SDK and the connection."""
        to_client, incoming = anyio.create_memory_object_stream[SessionMessage](math.inf)
        outgoing, from_client = anyio.create_memory_object_stream[SessionMessage](math.inf)

        def send(message: Message) -> None:
            to_client.send_nowait(SessionMessage(jsonrpc_message_adapter.validate_python(message)))

        async def pump() -> None:
            async for item in from_client:
                peer.receive(
                    item.message.model_dump(by_alias=True, mode="json", exclude_unset=True)
                )

        async def forward(request: Message) -> Message:
            try:
                return await connection.request(request)
            except NoAnswer as error:
                # The exception itself travels through the SDK to `call`. No server can forge that.
                return {"error": {"code": INTERNAL_ERROR, "message": str(error), "data": error}}

        connection = self._connection
        peer = Peer(send, forward, connection.notify)
        connection.on_request = peer.request
        pumping = asyncio.create_task(pump())
        with to_client, incoming, outgoing, from_client:
            try:
                yield incoming, outgoing
            finally:
                pumping.cancel()
                peer.abandon()
