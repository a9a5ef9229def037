"""The proxy's client, and the notifications and questions that go to it."""

from __future__ import annotations

import asyncio
from typing import Any

from .._runtime.proxy_session import ProxySession
from .._runtime.remote import in_thread_if_large
from .._runtime.sizes import is_small
from .._upstream.handshake import ClientHello
from .._upstream.messages import SUBSCRIPTION_KEY, Message, member, new_message
from .._upstream.peer import Peer
from .content import clean

# This caps a notification or an error from a server.
MAX_NOTICE_BYTES = 50_000
_MAX_QUESTION_BYTES = 100_000
_MAX_QUEUED_NOTIFICATIONS = 1_000


class Client:
    def __init__(self, session: ProxySession, peer: Peer) -> None:
        self._session, self.peer = session, peer
        self.hello: ClientHello | None = None
        # Until the client has finished its handshake, nothing but replies may be sent to it.
        self.ready = asyncio.Event()
        # What each of a stateless client's open `subscriptions/listen` requests wants, by its id.
        self.listens: dict[Any, Message] = {}
        # While a large notification is cleaned in a thread, later ones wait here to keep order.
        self._queued: set[asyncio.Task[None]] = set()
        self._in_order = asyncio.Lock()

    @property
    def stateless(self) -> bool:
        return self.hello is not None and self.hello.stateless

    def announce_list(self, feature: str) -> None:
        self.announce(new_message(f"notifications/{feature}/list_changed"))

    def announce(self, change: Message) -> None:
        """Tells of a changed list or resource. A stateless client hears only what it asked for."""
        if not self.stateless:
            if self.ready.is_set():
                self.notify(change)
            return
        _, feature, kind = change["method"].split("/")
        for id, wanted in self.listens.items():
            is_followed = member(change, "params", "uri") in uris_in(wanted)
            if is_followed if kind == "updated" else wanted.get(f"{feature}ListChanged"):
                self.notify(change, id)

    def notify(self, notification: Message, subscription: Any = None) -> None:
        def cleaned() -> Message:
            return _tagged(self._cleaned(notification, MAX_NOTICE_BYTES), subscription)

        async def send_in_order() -> None:
            async with self._in_order:
                await self.ready.wait()
                self.peer.send(await in_thread_if_large(notification, cleaned))

        if not self._queued and self.ready.is_set() and is_small(notification):
            self.peer.send(cleaned())
        elif len(self._queued) < _MAX_QUEUED_NOTIFICATIONS:
            task = asyncio.create_task(send_in_order())
            self._queued.add(task)
            task.add_done_callback(self._queued.discard)

    async def ask(self, question: Message) -> Message:
        """Sends a server's request to a client that has a handshake. Raises `NoAnswer`."""
        cleaned = await in_thread_if_large(question, self._cleaned, question, _MAX_QUESTION_BYTES)
        await self.ready.wait()
        return await self.peer.request(cleaned)

    async def cleaned_questions(self, result: Message) -> Message:
        """A result that asks a stateless client for input, masked, sanitised and capped."""
        secrets = self._session.secrets()
        cleaned: Message = await in_thread_if_large(
            result, lambda: clean(secrets.mask(result), _MAX_QUESTION_BYTES)
        )
        return cleaned

    def _cleaned(self, message: Message, limit: int) -> Message:
        """A server's request or notification: masked, sanitised, and with `params` capped."""
        rest = dict(self._session.secrets().mask(message))
        params = rest.pop("params", None)
        cleaned = {**clean(rest, MAX_NOTICE_BYTES), "jsonrpc": "2.0", "method": message["method"]}
        return cleaned if params is None else {**cleaned, "params": clean(params, limit)}


def uris_in(wanted: Any) -> list[str]:
    """The resources that a subscription's filter names."""
    uris = member(wanted, "resourceSubscriptions")
    return [uri for uri in uris if isinstance(uri, str)] if isinstance(uris, list) else []


def _tagged(notification: Message, subscription: Any) -> Message:
    """Puts the id of the client's subscription in place of that of our own with the server."""
    meta = member(notification, "params", "_meta")
    meta = dict(meta) if isinstance(meta, dict) else {}
    if meta.pop(SUBSCRIPTION_KEY, None) is None and subscription is None:
        return notification
    if subscription is not None:
        meta[SUBSCRIPTION_KEY] = subscription
    return {**notification, "params": {**notification.get("params", {}), "_meta": meta}}
