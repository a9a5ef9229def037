"""A stateless server announces changes only while a `subscriptions/listen` request is open."""

from __future__ import annotations

import asyncio
import os
from contextlib import suppress

from .messages import SUBSCRIPTION_KEY, Message, NoAnswer, member
from .peer import Peer

_ACKNOWLEDGED_WITHIN = 2.0
_LONGEST_PAUSE = 60.0


class Listener:
    """Keeps one such request open on one peer, and sends it again if the server ends it."""

    def __init__(self, peer: Peer) -> None:
        self._peer = peer
        self._task: asyncio.Task[None] | None = None
        self._id, self._acknowledged = "", asyncio.Event()

    async def listen(self, request: Message) -> None:
        """Replaces the open request, and keeps the old one until the new is acknowledged."""
        old, acknowledged = self._task, asyncio.Event()
        self._acknowledged = acknowledged
        self._task = asyncio.create_task(self._keep_open(request, acknowledged))
        try:
            with suppress(TimeoutError):
                await asyncio.wait_for(acknowledged.wait(), _ACKNOWLEDGED_WITHIN)
        finally:
            if old is not None:
                old.cancel()

    def notice(self, notification: Message) -> None:
        method, params = notification["method"], notification.get("params")
        if method == "notifications/subscriptions/acknowledged":
            if member(params, "_meta", SUBSCRIPTION_KEY) == self._id:
                self._acknowledged.set()
        elif method == "notifications/cancelled" and member(params, "requestId") == self._id:
            self._peer.fail(NoAnswer("the server has ended the subscription"), self._id)

    def close(self) -> None:
        if self._task is not None:
            self._task.cancel()

    async def _keep_open(self, request: Message, acknowledged: asyncio.Event) -> None:
        pause, refused = 1.0, False
        while not refused:
            self._id = f"listen-{os.urandom(6).hex()}"
            with suppress(NoAnswer):
                refused = "error" in await self._peer.request(request, self._id)
            acknowledged.set()
            await asyncio.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)
