"""Routes each message between one client and one server. A method not named here goes nowhere."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress

from .._arguments.describe import narrow_schema
from .._runtime.remote import Remote, Withheld
from .._runtime.session import Session
from .._upstream.connection import START_TIMEOUT
from .._upstream.messages import (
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
from .calls import READS, Calls
from .content import clean
from .forwarding import MAX_QUESTION_BYTES, SERVER_QUESTIONS

LISTEN = "subscriptions/listen"
# Each with the grant that it needs.
_REQUESTS = {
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
_MAX_NOTICE_BYTES = 50_000


class Relay:
    """`client` is to be given each message from the client; `send` writes one to it."""

    def __init__(self, session: Session, remote: Remote, send: Callable[[Message], None]) -> None:
        self._remote, self._server = remote, remote.connection
        agent, name = session.identity.agent, remote.connection.name
        grants = {"resources": agent.resources, "prompts": agent.prompts}
        self._granted = {feature for feature, servers in grants.items() if name in servers}
        tools = (session.policy.tools[each] for each in agent.tools)
        self._tools = [tool for tool in tools if tool.server == name]
        self._told: set[str] = set()
        self.client = Peer(send, self._on_client_request, self._on_client_notification)
        self._calls = Calls(session, self.client, remote, self._granted)
        self._server.on_request = self._on_server_request
        self._server.on_notification = self._on_server_notification

    def _allows(self, methods: dict[str, str | None], method: str) -> bool:
        return method in methods and methods[method] in (None, *self._granted)

    async def _on_client_request(self, request: Message) -> Message:
        method = request["method"]
        capabilities.narrow_request(request)
        if method == "tools/call" or method in READS:
            return await self._calls.answer(request)
        if not self._allows(_REQUESTS, method):
            return error_reply(METHOD_NOT_FOUND, f"Method not found: {method[:100]} is not relayed")
        if method == "initialize":
            self._meet(request.get("params"))
        if method == LISTEN:
            capabilities.narrow_subscription(request, self._granted)
            # Its notifications name it by its id, and it lasts for as long as the client likes.
            reply = await self._server.request(request, request["id"])
        else:
            reply = await self._server.request_within(START_TIMEOUT, request)
        if "error" in reply:
            return {"error": replies.server_error(reply["error"], _MAX_NOTICE_BYTES)}
        result = reply["result"]
        require_final(result)
        if method == "tools/list":
            result["tools"] = [shown for each in tools_in(result) for shown in self._offered(each)]
        elif method in ("initialize", "server/discover"):
            capabilities.narrow_server(result.get("capabilities"), self._granted)
        return clean(reply, MAX_MESSAGE_BYTES)  # type: ignore[no-any-return]

    def _meet(self, params: Message | None) -> None:
        if capabilities.shows_forms(member(params, "capabilities")):
            user = approvals.user_of(member(params, "clientInfo"))
            self._calls.approver = approvals.ElicitationApprover(self.client, user)

    def _offered(self, listed: Message) -> Iterator[Message]:
        """A server's tool as the policy grants it, if it does."""
        for tool in self._tools:
            if tool.remote_name != listed["name"]:
                continue
            self._remote.tool_list.tools[listed["name"]] = listed
            signature = self._remote.signature(tool, listed)
            if isinstance(signature, Withheld):
                self._tell(f"{tool.name} is hidden: {signature.reason}")
                continue
            if member(listed, "execution", "taskSupport") == "required":
                self._tell(f"{tool.name} is hidden: it runs only as a task, which is not relayed")
                continue
            # One tool with a schema that makes no sense must not take the list with it.
            with suppress(TypeError, AttributeError, ValueError):
                schema = narrow_schema(signature.schema, tool.args, {})
                shown = {**listed, "name": tool.name, "inputSchema": schema}
                if tool.description:
                    shown["description"] = tool.description
                if member(listed, "execution", "taskSupport") == "optional":
                    shown["execution"] = {**listed["execution"], "taskSupport": "forbidden"}
                yield shown

    def _tell(self, text: str) -> None:
        if text not in self._told and len(self._told) < 1_000:
            self._told.add(text)
            log(f"bitjang: {text}")

    def _on_client_notification(self, notification: Message) -> None:
        if notification["method"] in _CLIENT_NOTIFICATIONS:
            self._server.notify(notification)

    async def _on_server_request(self, request: Message) -> Message:
        if request["method"] not in ("ping", *SERVER_QUESTIONS):
            return error_reply(METHOD_NOT_FOUND, "Method not found")
        return await self.client.request(_with_clean_params(request, MAX_QUESTION_BYTES))

    def _on_server_notification(self, notification: Message) -> None:
        method = notification["method"]
        if method == "notifications/cancelled":
            # How a server ends a subscription.
            id = member(notification, "params", "requestId")
            if isinstance(id, str | int) and self.client.received.get(id, [None])[0] == LISTEN:
                self.client.send(_with_clean_params(notification, _MAX_NOTICE_BYTES))
                self.client.received[id][1].cancel()
        elif self._allows(_SERVER_NOTIFICATIONS, method):
            self.client.send(_with_clean_params(notification, _MAX_NOTICE_BYTES))


def _with_clean_params(message: Message, limit: int) -> Message:
    rest = {key: value for key, value in message.items() if key != "params"}
    cleaned = {**clean(rest, _MAX_NOTICE_BYTES), "jsonrpc": "2.0", "method": message["method"]}
    if message.get("params") is not None:
        cleaned["params"] = clean(message["params"], limit)
    return cleaned
