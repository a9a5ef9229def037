"""One end of a JSON-RPC conversation: pairs requests with replies, and handles cancellation."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Awaitable, Callable
from itertools import count
from typing import Any

from .messages import (
    HANDSHAKES,
    INTERNAL_ERROR,
    INVALID_REQUEST,
    Message,
    NoAnswer,
    error_reply,
    is_id,
    log,
    new_message,
)

MAX_IN_FLIGHT = 1_000

# A handler returns the reply's `result` or `error`, and the `Peer` adds the id.
RequestHandler = Callable[[Message], Awaitable[Message]]
NotificationHandler = Callable[[Message], None]


class Peer:
    """Requests go out under ids of our own, so those of two parties can never be confused."""

    def __init__(
        self,
        send: Callable[[Message], None],
        on_request: RequestHandler,
        on_notification: NotificationHandler,
    ) -> None:
        self.send, self._on_request, self._on_notification = send, on_request, on_notification
        # This is told the id of each request that the other side cancels, even a finished one.
        self.on_cancelled: Callable[[Any], None] = lambda id: None
        self._prefix, self._numbers = os.urandom(4).hex(), count(1)
        # These are the requests in flight in each direction, by id, each with its method.
        self.sent: dict[Any, tuple[str, asyncio.Future[Message]]] = {}
        self.received: dict[Any, tuple[str, asyncio.Task[None]]] = {}

    async def request(self, message: Message, id: Any = None) -> Message:
        """Sends a request and gives its reply. Raises `NoAnswer`. Passes a cancellation on."""
        if id is None:
            id = f"{self._prefix}-{next(self._numbers)}"
        reply: asyncio.Future[Message] = asyncio.get_running_loop().create_future()
        self.sent[id] = message["method"], reply
        try:
            self.send({**message, "id": id})
            return await reply
        except asyncio.CancelledError:
            if reply.cancelled() and message["method"] not in HANDSHAKES:
                self.send(new_message("notifications/cancelled", {"requestId": id}))
            raise
        finally:
            del self.sent[id]

    def receive(self, message: Message) -> None:
        method = message.get("method")
        if method is None:
            _, reply = self.sent.get(message.get("id"), (None, None))
            if reply is not None and not reply.done():
                reply.set_result(message)
        elif "id" in message:
            self._begin(message)
        elif method != "notifications/cancelled" or not self._cancel(message):
            try:
                self._on_notification(message)
            except Exception as error:
                log(f"bitjang: dropped a notification: {error!r}")

    def fail(self, error: NoAnswer, id: Any = None) -> None:
        """Makes the sent request with this id raise `error`; with no id, every sent request."""
        for each, (_, reply) in self.sent.items():
            if id in (None, each) and not reply.done():
                reply.set_exception(error)

    def abandon(self) -> list[asyncio.Task[None]]:
        """Cancels the work on every request that was received."""
        tasks = [task for _, task in self.received.values()]
        for task in tasks:
            task.cancel()
        return tasks

    def reply(self, id: Any, reply: Message) -> None:
        """A handler may call this to reply early. It then runs on, and its result is dropped."""
        self.send({"jsonrpc": "2.0", **reply, "id": id})
        self.received.pop(id, None)

    def refuse(self, id: Any, code: int, why: str) -> None:
        self.send({"jsonrpc": "2.0", "id": id, **error_reply(code, why)})

    def _begin(self, request: Message) -> None:
        id = request["id"]
        if id in self.received:
            # Under that id, the error would be taken for the answer to the first request.
            self.refuse(None, INVALID_REQUEST, f"the id {str(id)[:100]} is already in use")
        elif len(self.received) >= MAX_IN_FLIGHT:
            self.refuse(id, INVALID_REQUEST, f"{MAX_IN_FLIGHT} requests are already in flight")
        else:
            task = asyncio.get_running_loop().create_task(self._reply(request))
            self.received[id] = request["method"], task

    async def _reply(self, request: Message) -> None:
        id = request["id"]
        mine = self.received[id]
        try:
            reply = await self._on_request(request)
            if self.received.get(id) is mine:
                self.reply(id, reply)
        except NoAnswer as error:
            self.refuse(id, INTERNAL_ERROR, str(error))
        except Exception as error:
            log(f"bitjang: {request['method']} failed: {error!r}")
            self.refuse(id, INTERNAL_ERROR, f"the message cannot be used ({type(error).__name__})")
        finally:
            if self.received.get(id) is mine:
                del self.received[id]

    def _cancel(self, notification: Message) -> bool:
        id = (notification.get("params") or {}).get("requestId")
        if not is_id(id):
            return False
        self.on_cancelled(id)
        if id not in self.received:
            return False
        task = self.received[id][1]
        # The task is let begin first, so that even a call which is cancelled at once is recorded.
        task.get_loop().call_soon(task.cancel)
        return True
