"""Decides where each of the client's messages goes. A method not named here goes nowhere.

Calls of tools, and reads of resources and prompts, go through the guard (calls.py). The other
methods are answered without a record, and whatever a server adds to the answer is cleaned.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

from .._base.policy import Tool
from .._runtime.proxy_session import ProxySession
from .._runtime.remote import in_thread_if_large
from .._upstream.handshake import ClientHello
from .._upstream.messages import (
    HANDSHAKES,
    INTERNAL_ERROR,
    INVALID_PARAMS,
    LISTEN,
    MAX_MESSAGE_BYTES,
    METHOD_NOT_FOUND,
    Message,
    NoAnswer,
    error_reply,
    is_stateless,
    log,
    member,
)
from .._upstream.peer import Peer
from .._upstream.results import require_final
from .._upstream.tool_list import why_not_relayed
from . import approvals, capabilities, handshake, replies
from .backend import Backend
from .backends import Backends, succeeded, wait_for_most
from .calls import GuardedRequests
from .client import MAX_NOTICE_BYTES, Client
from .content import clean
from .directory import LISTS, Directory
from .forwarding import LOG_LEVELS
from .listing import Share
from .reads import READS
from .subscriptions import Subscriptions
from .tool_entries import entry_for

_SUBSCRIBING = {"resources/subscribe": True, "resources/unsubscribe": False}
_CLIENT_NOTIFICATIONS = ("notifications/progress", "notifications/roots/list_changed")
# A list of tools has this key in its `_meta` when it lacks those of some servers.
UNAVAILABLE_KEY = "bitjang/unavailable"


class Relay:
    """Give each message from the client to `client.peer.receive`. `send` writes one to it."""

    def __init__(
        self, session: ProxySession, only: str | None, send: Callable[[Message], None]
    ) -> None:
        self._session = session
        self._logged: set[str] = set()
        self.client = client = Client(session, Peer(send, self._on_request, self._on_notification))
        self._backends = backends = Backends(session, client, only)
        self._directory = Directory(backends)
        self._subscriptions = Subscriptions(client, backends, self._directory)
        self._guarded = GuardedRequests(session, client, backends, self._directory)
        # A list that a new policy takes away is empty, since the client may still ask for it.
        self._offered = backends.features()
        backends.on_new_policy = self._on_new_policy
        client.peer.on_cancelled = self._guarded.on_cancelled

    def follow_policy(self) -> None:
        """Call this when the policy has been read again."""
        self._backends.follow_policy()

    def _on_new_policy(self, started: list[Backend]) -> None:
        self._logged.clear()
        for backend in started:
            self._subscriptions.renew(backend)
        self._offered |= self._backends.features()
        for feature in sorted(self._offered):
            self.client.announce_list(feature)

    async def close(self) -> None:
        await self._backends.close()

    async def _on_request(self, request: Message) -> Message:
        try:
            return await self._answer(request)
        except NoAnswer as error:  # Its text may quote a server.
            why = clean(self._session.secrets().mask(str(error)), MAX_NOTICE_BYTES)
            return error_reply(INTERNAL_ERROR, why)

    async def _answer(self, request: Message) -> Message:
        method, client = request["method"], self.client
        if refusal := handshake.refusal_of(request):
            return refusal
        capabilities.narrow_request(request)
        self.follow_policy()
        if method == "initialize" or (client.hello is None and is_stateless(request)):
            self._meet(ClientHello.of(request))
        if method not in ("initialize", "ping"):
            client.ready.set()
        if method == "tools/call" or method in READS:
            return await self._guarded.answer(request)
        if method in HANDSHAKES:
            reply = await self._describe(request)
        elif method == "tools/list":
            reply = await self._list_tools(request)
        else:
            # The two above are not masked: a secret that is a common word would spoil a schema.
            reply = await self._answer_unguarded(request)
            reply = await in_thread_if_large(reply, self._session.secrets().mask, reply)
        if (error := reply.get("error")) is not None:
            return await in_thread_if_large(error, replies.server_error, error, MAX_NOTICE_BYTES)
        require_final(reply["result"])
        cleaned = await in_thread_if_large(reply, clean, reply["result"], MAX_MESSAGE_BYTES)
        return handshake.suited(request, {"result": dict(cleaned)})

    def _meet(self, hello: ClientHello) -> None:
        self.client.hello = hello
        self.client.ready.clear()
        for backend in self._backends.by_name.values():
            backend.connection.client = hello
        if not hello.stateless and capabilities.shows_forms(hello.params.get("capabilities")):
            user = approvals.user_of(hello.params.get("clientInfo"))
            self._guarded.approver = approvals.ElicitationApprover(self.client.peer, user)

    async def _describe(self, request: Message) -> Message:
        only, backends = self._backends.only, list(self._backends.by_name.values())
        if only is None:
            await wait_for_most({each: each.spawn(each.connection.ready()) for each in backends})
        elif request["method"] == "initialize" or await only.connection.speaks_stateless():
            await only.connection.ready()
        else:
            # The client then shakes hands, so that nothing is lost in translation.
            return error_reply(METHOD_NOT_FOUND, "Method not found: the server needs `initialize`")
        return {"result": handshake.description(request, backends, only)}

    async def _list_tools(self, request: Message) -> Message:
        work = {each: each.list_tools() for each in self._backends.by_name.values()}
        await wait_for_most(work)
        if (only := self._backends.only) in work:
            work[only].result()
        policy, agent = self._backends.follow_policy()
        granted = [policy.tools[name] for name in agent.tools]
        entries: list[Message] = []
        missing = []
        for name, backend in self._backends.by_name.items():
            # A server that is only busy keeps the tools that it last listed.
            task = work.get(backend)
            is_busy = not (task and task.done()) and backend.server.tool_list.is_current
            backend.missed = not (is_busy or (task and succeeded(task)))
            if backend.missed:
                missing.append(name)
            else:
                entries += self._entries(backend, granted, is_stateless(request))
        meta = {"_meta": {UNAVAILABLE_KEY: missing}} if missing else {}
        return {"result": {"tools": entries, **meta}}

    def _entries(self, backend: Backend, granted: list[Tool], stateless: bool) -> Iterator[Message]:
        """The server's tools that are granted, in its own order."""
        listed = backend.server.tool_list.tools
        places = {name: place for place, name in enumerate(listed)}
        own = [tool for tool in granted if tool.server == backend.name]
        share = Share(len(self._backends.by_name))
        for tool in sorted(own, key=lambda tool: places.get(tool.remote_name or "", 0)):
            binding, entry = backend.server.bind(tool), listed.get(tool.remote_name or "", {})
            if binding.refusal is not None:
                self._log_once(f"{tool.name} is hidden: {binding.refusal.reason}")
            elif why := why_not_relayed(entry):
                self._log_once(f"{tool.name} is hidden: {why}")
            else:
                shown = entry_for(binding, entry, backend.output_schema(tool, stateless=stateless))
                if share.admits(shown):
                    yield shown
                else:
                    why = "its entry is too large or too deeply nested"
                    self._log_once(f"{tool.name} is hidden: {why}")

    def _log_once(self, text: str) -> None:
        if text not in self._logged and len(self._logged) < 1_000:
            self._logged.add(text)
            log(f"bitjang: {text}")

    async def _answer_unguarded(self, request: Message) -> Message:
        method = request["method"]
        if method == "ping":
            return {"result": {}}
        if method == "logging/setLevel":
            return self._set_log_level(member(request, "params", "level"))
        if method == LISTEN:
            return await self._subscriptions.listen(request)
        if method in _SUBSCRIBING and self._backends.granted("resources"):
            uri = member(request, "params", "uri")
            return await self._subscriptions.set(uri, wanted=_SUBSCRIBING[method])
        if method in LISTS and LISTS[method].feature in self._offered:
            return await self._directory.answer(request)
        return error_reply(METHOD_NOT_FOUND, f"Method not found: {method[:100]} is not relayed")

    def _set_log_level(self, level: object) -> Message:
        if not isinstance(level, str) or level not in LOG_LEVELS:
            return error_reply(INVALID_PARAMS, f"`level` is one of {', '.join(LOG_LEVELS)}")
        self._backends.log_level = level
        for backend in self._backends.by_name.values():
            backend.spawn(backend.connection.set_log_level(level))
        return {"result": {}}

    def _on_notification(self, notification: Message) -> None:
        if notification["method"] == "notifications/initialized":
            self.client.ready.set()
        elif notification["method"] in _CLIENT_NOTIFICATIONS:
            for backend in self._backends.by_name.values():
                backend.pass_on(notification)
