"""Which resources the client wants to hear of, in either generation, and from which server."""

from __future__ import annotations

import asyncio
from collections import Counter
from contextlib import suppress

from .._upstream.messages import INVALID_PARAMS, Message, NoAnswer, error_reply, member, new_message
from .backend import Backend
from .backends import Backends
from .client import Client, uris_in
from .directory import Directory

_MAX_URIS = 1_000


class Subscriptions:
    def __init__(self, client: Client, backends: Backends, directory: Directory) -> None:
        self._client, self._backends, self._directory = client, backends, directory
        # How many of a stateless client's subscriptions want each resource.
        self._wanted = Counter[str]()
        self._owners: dict[str, str] = {}

    async def set(self, uri: object, *, wanted: bool) -> Message:
        """The reply to `resources/subscribe` or `resources/unsubscribe`. Raises `NoAnswer`."""
        if not isinstance(uri, str):
            return error_reply(INVALID_PARAMS, "`uri` must be a string")
        if (routed := await self._directory.route("resources", {"uri": uri})) is None:
            return self._directory.not_found({"uri": uri})
        reply = await routed[0].connection.subscribe(uri, wanted=wanted)
        if not wanted:
            self._owners.pop(uri, None)
        elif "result" in reply:
            self._owners[uri] = routed[0].name
        return reply

    def renew(self, backend: Backend) -> None:
        """Subscribes again on a server that a new policy has replaced."""
        if "resources" in backend.connection.features:
            for uri in (uri for uri, name in self._owners.items() if name == backend.name):
                backend.spawn(backend.connection.subscribe(uri, wanted=True))

    async def listen(self, request: Message) -> Message:
        """Serves `subscriptions/listen` until the client cancels it."""
        id, asked = request["id"], member(request, "params", "notifications")
        if type(asked) is not dict or len(uris := set(uris_in(asked))) > _MAX_URIS:
            why = f"`notifications` must be an object, with at most {_MAX_URIS} resources"
            return error_reply(INVALID_PARAMS, why)
        features = self._backends.features()
        agreed: Message = {
            key: True for each in sorted(features) if asked.get(key := f"{each}ListChanged") is True
        }
        uris = uris if "resources" in features else set()
        self._wanted.update(uris)
        try:
            for uri in sorted(uris):
                with suppress(NoAnswer):
                    if uri in self._owners or "result" in await self.set(uri, wanted=True):
                        agreed.setdefault("resourceSubscriptions", []).append(uri)
            method = "notifications/subscriptions/acknowledged"
            self._client.notify(new_message(method, {"notifications": agreed}), id)
            self._client.listens[id] = agreed
            return await asyncio.Future[Message]()
        finally:
            self._client.listens.pop(id, None)
            self._wanted -= Counter(uris)
            for uri in uris - self._wanted.keys():
                if backend := self._backends.by_name.get(self._owners.pop(uri, "")):
                    backend.spawn(backend.connection.subscribe(uri, wanted=False))
