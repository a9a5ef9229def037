"""Routes each message between one client and one server. A method not named here goes nowhere.

Calls of tools, and reads of resources and prompts, go through the guard (calls.py). The other
methods that are listed below are passed on without a record, and what the server sends is cleaned.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

from .._arguments.describe import narrow_schema
from .._runtime.proxy_session import ProxySession
from .._runtime.remote import ServerTools, in_thread_if_large
from .._runtime.sizes import is_small
from .._upstream.connection import START_TIMEOUT
from .._upstream.messages import (
    HANDSHAKES,
    MAX_MESSAGE_BYTES,
    METHOD_NOT_FOUND,
    Message,
    error_reply,
    log,
    member,
)
from .._upstream.peer import Peer
from .._upstream.results import require_final
from .._upstream.tool_list import tools_in
from . import approvals, capabilities, replies
from .calls import GuardedRequests
from .content import clean
from .forwarding import MAX_QUESTION_BYTES, SERVER_QUESTIONS
from .reads import READS, granted_features

LISTEN = "subscriptions/listen"
# In these two tables, each method maps to the grant that the agent needs for it, if any.
_UNGUARDED_REQUESTS = {
    **dict.fromkeys(("initialize", "server/discover", "ping", "logging/setLevel", "tools/list")),
    LISTEN: None,
    "resources/list": "resources",
    "resources/templates/list": "resources",
    "resources/subscribe": "resources",
    "resources/unsubscribe": "resources",
    "prompts/list": "prompts",
}
_SERVER_NOTIFICATIONS = {
    "notifications/progress": None,
    "notifications/message": None,
    "notifications/tools/list_changed": None,
    "notifications/elicitation/complete": None,
    "notifications/subscriptions/acknowledged": None,
    "notifications/resources/list_changed": "resources",
    "notifications/resources/updated": "resources",
    "notifications/prompts/list_changed": "prompts",
}
_CLIENT_NOTIFICATIONS = (
    "notifications/initialized",
    "notifications/progress",
    "notifications/roots/list_changed",
)
# These are not masked, since a secret that is a common word would spoil a tool's name or schema.
_DESCRIBE_THE_SERVER = (*HANDSHAKES, "tools/list")
# This caps a notification or an error from the server.
_MAX_BYTES = 50_000
_MAX_QUEUED_NOTIFICATIONS = 1_000


class Relay:
    """Give each message from the client to `client.receive`. `send` writes one to the client."""

    def __init__(
        self, session: ProxySession, server: ServerTools, send: Callable[[Message], None]
    ) -> None:
        self._session, self._server, self._connection = session, server, server.connection
        self._logged: set[str] = set()
        # While a large notification is cleaned in a thread, later ones wait here to keep order.
        self._queued: set[asyncio.Task[None]] = set()
        self._in_order = asyncio.Lock()
        self.client = Peer(send, self._on_client_request, self._on_client_notification)
        self._guarded = GuardedRequests(session, self.client, server)
        self.client.on_cancelled = self._guarded.on_cancelled
        self._connection.on_request = self._on_server_request
        self._connection.on_notification = self._on_server_notification

    @property
    def _granted(self) -> set[str]:
        return granted_features(self._session.identity.agent, self._server.name)

    def _allows(self, methods: dict[str, str | None], method: str) -> bool:
        return method in methods and methods[method] in (None, *self._granted)

    async def _on_client_request(self, request: Message) -> Message:
        method = request["method"]
        capabilities.narrow_request(request)
        if method == "tools/call" or method in READS:
            return await self._guarded.answer(request)
        if not self._allows(_UNGUARDED_REQUESTS, method):
            return error_reply(METHOD_NOT_FOUND, f"Method not found: {method[:100]} is not relayed")
        if method == "initialize":
            self._choose_approver(request.get("params"))
        if method == LISTEN:
            capabilities.narrow_subscription(request, self._granted)
            # A subscription keeps the client's id, which its notifications quote, and no timeout.
            reply = await self._connection.request(request, request["id"])
        else:
            reply = await self._connection.request_within(START_TIMEOUT, request)
        return await self._cleaned_reply(method, reply)

    async def _cleaned_reply(self, method: str, reply: Message) -> Message:
        """The server's reply, less the tools, features and secrets that the client may not see."""
        if method not in _DESCRIBE_THE_SERVER or "error" in reply:
            reply = await in_thread_if_large(reply, self._session.secrets().mask, reply)
        if "error" in reply:
            error = reply["error"]
            return await in_thread_if_large(error, replies.server_error, error, _MAX_BYTES)
        result = reply["result"]
        require_final(result)
        if method == "tools/list":
            result["tools"] = [tool for each in tools_in(result) for tool in self._as_granted(each)]
        elif method in HANDSHAKES:
            capabilities.narrow_server(result.get("capabilities"), self._granted)
        cleaned: Message = await in_thread_if_large(reply, clean, reply, MAX_MESSAGE_BYTES)
        return cleaned

    def _choose_approver(self, handshake: Message | None) -> None:
        if capabilities.shows_forms(member(handshake, "capabilities")):
            user = approvals.user_of(member(handshake, "clientInfo"))
            self._guarded.approver = approvals.ElicitationApprover(self.client, user)

    def _as_granted(self, listed: Message) -> Iterator[Message]:
        """The server's tool as the client sees it, once for each granted entry that names it."""
        for name in self._session.identity.agent.tools:
            tool = self._session.policy.tools[name]
            if (tool.server, tool.remote_name) != (self._server.name, listed["name"]):
                continue
            self._server.tool_list.tools[listed["name"]] = listed
            binding = self._server.bind(tool)
            if binding.refusal is not None:
                self._log_once(f"{tool.name} is hidden: {binding.refusal.reason}")
                continue
            task_support = member(listed, "execution", "taskSupport")
            if task_support == "required":
                self._log_once(f"{name} is hidden: it runs only as a task, which is not relayed")
                continue
            # One tool with a schema that makes no sense must not take the list with it.
            with suppress(TypeError, AttributeError, ValueError):
                schema = narrow_schema(binding.signature.schema, tool.args, {})
                shown = {**listed, "name": tool.name, "inputSchema": schema}
                if tool.description:
                    shown["description"] = tool.description
                if task_support == "optional":
                    shown["execution"] = {**listed["execution"], "taskSupport": "forbidden"}
                yield shown

    def _log_once(self, text: str) -> None:
        if text not in self._logged and len(self._logged) < 1_000:
            self._logged.add(text)
            log(f"bitjang: {text}")

    def _on_client_notification(self, notification: Message) -> None:
        if notification["method"] in _CLIENT_NOTIFICATIONS:
            self._connection.notify(notification)

    async def _on_server_request(self, request: Message) -> Message:
        if request["method"] not in ("ping", *SERVER_QUESTIONS):
            return error_reply(METHOD_NOT_FOUND, "Method not found")
        question = await in_thread_if_large(
            request, self._cleaned_message, request, MAX_QUESTION_BYTES
        )
        return await self.client.request(question)

    def _on_server_notification(self, notification: Message) -> None:
        method = notification["method"]
        if method == "notifications/cancelled":
            # A server ends a subscription by cancelling the client's request for it.
            id = member(notification, "params", "requestId")
            if isinstance(id, str | int) and self.client.received.get(id, [None])[0] == LISTEN:
                self._notify_client(notification)
                self.client.received[id][1].cancel()
        elif self._allows(_SERVER_NOTIFICATIONS, method):
            self._notify_client(notification)

    def _notify_client(self, notification: Message) -> None:
        cleaned = partial(self._cleaned_message, notification, _MAX_BYTES)

        async def send_in_order() -> None:
            async with self._in_order:
                self.client.send(await in_thread_if_large(notification, cleaned))

        if not self._queued and is_small(notification):
            self.client.send(cleaned())
        elif len(self._queued) < _MAX_QUEUED_NOTIFICATIONS:
            task = asyncio.create_task(send_in_order())
            self._queued.add(task)
            task.add_done_callback(self._queued.discard)

    def _cleaned_message(self, message: Message, limit: int) -> Message:
        """A server's request or notification: masked, sanitised, and with `params` capped."""
        rest = dict(self._session.secrets().mask(message))
        params = rest.pop("params", None)
        cleaned = {**clean(rest, _MAX_BYTES), "jsonrpc": "2.0", "method": message["method"]}
        return cleaned if params is None else {**cleaned, "params": clean(params, limit)}
