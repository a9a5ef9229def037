"""One server behind the proxy: whether its tools are on offer, and where its messages go."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, Protocol

from .._base.policy import Tool
from .._runtime.remote import ServerTools
from .._upstream.messages import METHOD_NOT_FOUND, Message, NoAnswer, error_reply, log, member
from .client import Client
from .tool_entries import usable_output_schema

# These are the only requests, apart from a ping, that a server may make of the client.
SERVER_QUESTIONS = ("elicitation/create", "roots/list")
# Each of these maps to the feature that the agent needs for it.
_CHANGES = {
    "notifications/tools/list_changed": "tools",
    "notifications/resources/list_changed": "resources",
    "notifications/resources/updated": "resources",
    "notifications/prompts/list_changed": "prompts",
}
# A server that has failed is tried again after each of these pauses, and then only when needed.
_RETRY_PAUSES = (5.0, 30.0, 120.0, 600.0)


class CallInFlight(Protocol):
    """What a server's own messages need of a call that the client has made."""

    @property
    def is_asking(self) -> bool: ...

    def can_ask(self, question: Message) -> bool: ...

    async def ask_for_server(self, question: Message) -> Message: ...

    def report_progress(self, notification: Message) -> None: ...

    def wants_log(self, notification: Message) -> bool: ...


class Backend:
    def __init__(self, server: ServerTools, client: Client) -> None:
        self.server, self.name, self.connection = server, server.name, server.connection
        self._client = client
        # Whether its questions begin with its name, so that the user can tell who is asking.
        self.is_one_of_several = False
        # A server that has only resources or prompts may refuse to list tools.
        self.has_granted_tools = False
        # The client's calls that are using it now.
        self.calls: list[CallInFlight] = []
        # It has kept the others waiting, so it is not waited for until it has listed its tools.
        self.late = False
        # The client was given a list without it, and has to be told when it is back.
        self.missed = False
        self._failures = 0
        self._listing: asyncio.Task[None] | None = None
        self._retry: asyncio.TimerHandle | None = None
        self._tasks: set[asyncio.Task[Any]] = set()
        self._closed = False
        # The progress tokens of its questions that the client has yet to answer, by the token
        # that the client was given. Two servers may well pick the same one.
        self._question_tokens: dict[str, Any] = {}
        self._output_schemas: dict[tuple[str, bool], tuple[Any, Any]] = {}
        self.connection.on_request = self._on_request
        self.connection.on_notification = self._on_notification
        self.connection.on_start = self._on_start

    def grant(self, features: set[str]) -> None:
        """Which of "tools", "resources" and "prompts" the agent may use."""
        changed, self.connection.features = features != self.connection.features, features
        if changed and self.connection.hello is not None:
            self.spawn(self.connection.listen())

    def offers(self, feature: str) -> bool:
        """False only if the server is known to lack it."""
        hello = self.connection.hello
        return hello is None or member(hello, "capabilities", feature) is not None

    def output_schema(self, tool: Tool, *, stateless: bool) -> Any:
        """The tool's `outputSchema`, unless it would make this client reject the whole list."""
        listed = member(self.server.tool_list.tools, tool.remote_name or "", "outputSchema")
        before, usable = self._output_schemas.get((tool.name, stateless), (None, None))
        if before != listed:
            usable = usable_output_schema(listed, stateless)
            self._output_schemas[tool.name, stateless] = listed, usable
        return usable

    def spawn(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        """Starts work that may outlast whoever waits for it."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        task.add_done_callback(lambda task: task.cancelled() or task.exception())
        return task

    def list_tools(self) -> asyncio.Task[None]:
        """Reads its tools again, unless that is under way. The task may raise `NoAnswer`."""
        if self._listing is None or self._listing.done():
            self._listing = self.spawn(self._list_tools())
        return self._listing

    def signed(self, question: Message) -> Message:
        text = member(question, "params", "message")
        if not (self.is_one_of_several and isinstance(text, str)):
            return question
        return {**question, "params": {**question["params"], "message": f"[{self.name}] {text}"}}

    def pass_on(self, notification: Message) -> None:
        """Gives the server one of the client's notifications, if it is meant for this server."""
        token = member(notification, "params", "progressToken")
        if notification["method"] != "notifications/progress":
            self.connection.notify(notification)
        elif isinstance(token, str) and token in self._question_tokens:
            params = {**notification["params"], "progressToken": self._question_tokens[token]}
            self.connection.notify({**notification, "params": params})

    async def close(self) -> None:
        self._closed = True
        for each in filter(None, (self._retry, *self._tasks)):
            each.cancel()
        await self.connection.close()

    async def _list_tools(self) -> None:
        tool_list, failures = self.server.tool_list, self._failures
        try:
            await self.connection.ready()
            if self.has_granted_tools:
                await tool_list.read(self.connection.start_timeout)
                if not tool_list.is_current:  # It changed while it was read.
                    await tool_list.read(self.connection.start_timeout)
                # A model thinks before it calls. Listing then finds a lost session at no cost.
                tool_list.expire()
        except NoAnswer as error:
            if self._failures == failures:
                self._failed(str(error))
            raise
        if self._failures or self.late:
            log(f"bitjang: the server {self.name} is available")
        self._failures, self.late = 0, False
        if self.missed:
            self.missed = False
            self.announce_lists()

    def _on_start(self, failure: str | None) -> None:
        is_listing = self._listing is not None and not self._listing.done()
        if failure is None:
            if self._failures or self.late or self.missed:
                self.list_tools()
            return
        self._failed(failure)
        if not (self.missed or is_listing) and self._listing is not None:
            self.missed = True
            self.announce_lists()

    def _failed(self, why: str) -> None:
        if self._closed:
            return
        log(f"bitjang: the tools of {self.name} are unavailable: {why}")
        if self._retry is not None:
            self._retry.cancel()
        with suppress(IndexError):
            pause = _RETRY_PAUSES[self._failures]
            self._retry = asyncio.get_running_loop().call_later(pause, self._try_again)
        self._failures += 1

    def _try_again(self) -> None:
        if self._failures:
            self.list_tools()

    def announce_lists(self) -> None:
        for feature in sorted(self.connection.features):
            self._client.announce_list(feature)

    async def _on_request(self, request: Message) -> Message:
        if request["method"] not in SERVER_QUESTIONS:
            return error_reply(METHOD_NOT_FOUND, "Method not found")
        if self._client.stateless:
            # Such a client can be asked only in the reply to a call. Any call will do, since the
            # answer goes back under the question's own id.
            if calls := [call for call in reversed(self.calls) if call.can_ask(request)]:
                return await min(calls, key=lambda call: call.is_asking).ask_for_server(request)
            return error_reply(METHOD_NOT_FOUND, "the client cannot be asked this now")
        given = os.urandom(8).hex()
        if (token := member(request, "params", "_meta", "progressToken")) is not None:
            self._question_tokens[given], params = token, request["params"]
            meta = {**params["_meta"], "progressToken": given}
            request = {**request, "params": {**params, "_meta": meta}}
        try:
            return await self._client.ask(self.signed(request))
        finally:
            self._question_tokens.pop(given, None)

    def _on_notification(self, notification: Message) -> None:
        method, client = notification["method"], self._client
        if _CHANGES.get(method) in self.connection.features:
            client.announce(notification)
        elif method == "notifications/progress":
            for call in self.calls:
                call.report_progress(notification)
        elif method == "notifications/message":
            # A stateless client asks for logs in each request, which an older server cannot know.
            unfiltered = client.stateless and not self.connection.stateless
            if not unfiltered or any(call.wants_log(notification) for call in self.calls):
                client.notify(notification)
        elif method == "notifications/elicitation/complete":
            client.notify(notification)
