"""Keeps one server available, by replacing a process or an HTTP session that has failed.

The client's handshake and subscriptions are sent again to the replacement, so the client need not
know. A call of a tool is never sent again here, since it may have had an effect.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

from .._base.errors import BitjangError
from .messages import (
    CAPABILITIES_KEY,
    CLIENT_KEY,
    CONTINUATION_KEYS,
    METHOD_NOT_FOUND,
    VERSION_KEY,
    BadAnswer,
    MalformedMessage,
    Message,
    NoAnswer,
    NotRun,
    SessionExpired,
    error_reply,
    is_stateless,
    log,
    member,
    new_message,
)
from .peer import NotificationHandler, Peer, RequestHandler
from .transport import Transport, TransportListener

START_TIMEOUT = 60.0
# How long a server has to show that it is alive, after a request to it has timed out.
_STUCK_AFTER = 2.0


class Connection:
    """Set `on_request` and `on_notification` to handle what the server itself sends."""

    def __init__(self, name: str, open_transport: Callable[[TransportListener], Transport]) -> None:
        self.name, self._open_transport = name, open_transport
        self.on_request: RequestHandler = _refuse
        self.on_notification: NotificationHandler = lambda notification: None
        # This grows whenever the server's tools may have changed, which outdates a `ToolList`.
        self.tools_version = 0
        self._instance: _Instance | None = None
        # Requests wait while this task restarts the server, or checks that it is alive.
        self._recovery: asyncio.Task[None] | None = None
        self._closings: set[asyncio.Task[None]] = set()
        # These HTTP sessions take no new request, but stay open for their requests in flight.
        self._retiring: dict[_Instance, asyncio.Task[None]] = {}
        # These requests set up the session, so a replacement is sent them too.
        self._setup: dict[str, Message] = {}
        # This is the `_meta` of the client's last request, if its revision has no handshake.
        self._client_meta: Message | None = None
        self._closed = False

    def open(self) -> _Instance:
        """Starts a process or a session, with no handshake. Raises `NotRun`."""
        try:
            self._instance = _Instance(self, self._open_transport)
        except (OSError, ValueError, BitjangError) as error:
            raise NotRun(f"the server {self.name} cannot be started: {error}") from None
        self.tools_version += 1
        return self._instance

    async def ready(self) -> Peer:
        """Waits until the server can take a request, and restarts it once. Raises `NotRun`."""
        restarted = False
        while (recovery := self._running_recovery()) or self._instance is None:
            if self._closed or (restarted and recovery is None):
                raise NotRun(f"the server {self.name} is not running")
            restarted |= recovery is None
            await asyncio.shield(recovery or self._start_recovery(self._restart()))
        return self._instance.peer

    async def request(self, message: Message, id: Any = None) -> Message:
        """Sends a request and gives the reply. Raises `NoAnswer`."""
        self.note_revision(message)
        try:
            reply = await (await self.ready()).request(message, id)
        except NotRun as error:
            if any(member(message, "params", key) is not None for key in CONTINUATION_KEYS):
                # This round was not run, but an earlier round of the call may have had an effect.
                raise NoAnswer(str(error)) from None
            raise
        if "result" in reply:
            self._remember_setup(message)
        return reply

    async def request_within(self, seconds: float, message: Message) -> Message:
        """Like `request`, with a deadline. It may send twice, so it is only for reading."""
        try:
            async with asyncio.timeout(seconds):
                try:
                    return await self.request(message)
                except NoAnswer as error:
                    # Only a request finds out that an idle session or process has gone.
                    if type(error) not in (NoAnswer, SessionExpired):
                        raise
                    return await self.request(message)
        except TimeoutError:
            self.check_alive()
            why = f"did not answer {message['method']} within {seconds:g} s"
            raise NoAnswer(f"the server {self.name} {why}") from None

    def notify(self, message: Message) -> None:
        """Sends a notification after the requests that came before it. It starts no server."""
        if recovery := self._running_recovery():
            recovery.add_done_callback(lambda _: self.notify(message))
        elif self._instance is not None:
            asyncio.get_running_loop().call_soon(self._instance.peer.send, message)

    def note_revision(self, request: Message) -> None:
        """Learns from a client's request which revision our own requests have to use."""
        if request["method"] == "initialize":
            self._client_meta = None
        elif is_stateless(request) and "initialize" not in self._setup:
            self._client_meta = request["params"]["_meta"]

    def own_request(self, method: str, params: Message | None = None) -> Message:
        """A request of our own, in the revision that the client speaks."""
        if self._client_meta is None:
            return new_message(method, params)
        keys = self._client_meta.keys() & {VERSION_KEY, CAPABILITIES_KEY, CLIENT_KEY}
        return new_message(
            method, {**(params or {}), "_meta": {key: self._client_meta[key] for key in keys}}
        )

    def check_alive(self) -> None:
        """Pings the server in the background after a timeout, and ends it if it does not answer."""
        if self._running_recovery() is None and self._instance is not None:
            self._start_recovery(self._probe(self._instance))

    async def close(self) -> None:
        self._closed = True
        if self._recovery is not None:
            self._recovery.cancel()
        for instance in filter(None, (self._instance, *self._retiring)):
            self.drop(instance, "the connection was closed", gently=True)
        await asyncio.gather(*self._closings, return_exceptions=True)

    def drop(self, instance: _Instance, why: str, *, gently: bool = False) -> None:
        """Closes an instance and fails its requests. The next request starts a new one."""
        if instance is self._instance:
            self._instance = None
            self.tools_version += 1
        elif waiting := self._retiring.pop(instance, None):
            waiting.cancel()
        else:
            return
        if not gently:
            log(f"bitjang: lost the server {self.name} ({why}); it restarts when it is needed")
        instance.peer.fail(NoAnswer(f"lost the server {self.name}: {why}"))
        instance.peer.abandon()
        closing = asyncio.get_running_loop().create_task(instance.transport.close(gently=gently))
        self._closings.add(closing)
        closing.add_done_callback(self._closings.discard)

    def retire(self, instance: _Instance) -> None:
        """Sends later requests to a new session. Those in flight still get their own answers."""

        async def drop_when_idle() -> None:
            if replies := [reply for _, reply in instance.peer.sent.values()]:
                await asyncio.wait(replies)
            self.drop(instance, "its session has expired", gently=True)

        if instance is self._instance:
            self._instance = None
            self.tools_version += 1
            log(f"bitjang: the server {self.name} has ended the session; a new one will be opened")
            self._retiring[instance] = asyncio.create_task(drop_when_idle())

    def _remember_setup(self, request: Message) -> None:
        method = request["method"]
        if method in ("initialize", "logging/setLevel"):
            self._setup[method] = request
        elif method == "resources/subscribe":
            self._setup[f"uri {member(request, 'params', 'uri')}"] = request
        elif method == "resources/unsubscribe":
            self._setup.pop(f"uri {member(request, 'params', 'uri')}", None)

    def _running_recovery(self) -> asyncio.Task[None] | None:
        return None if self._recovery is None or self._recovery.done() else self._recovery

    def _start_recovery(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        self._recovery = asyncio.get_running_loop().create_task(work)
        # Whoever waited for it may have given up, and would leave its exception unread.
        self._recovery.add_done_callback(lambda task: task.cancelled() or task.exception())
        return self._recovery

    async def _restart(self) -> None:
        if self._closings:  # Until it has ended, the last instance may hold a lock or a port.
            await asyncio.wait(self._closings)
        instance = self.open()
        try:
            async with asyncio.timeout(START_TIMEOUT):
                if self._client_meta is not None:
                    await instance.peer.request(self.own_request("server/discover"))
                for request in list(self._setup.values()):
                    reply = await instance.peer.request(request)
                    if request["method"] == "initialize":
                        if "error" in reply:
                            raise NoAnswer("it refused the handshake")
                        instance.peer.send(new_message("notifications/initialized"))
        except (NoAnswer, TimeoutError) as error:
            why = str(error) or f"it did not answer within {START_TIMEOUT:g} s"
            self.drop(instance, why)
            why = f"the server {self.name} did not start again: {why}"
            raise NotRun(why, may_pass=isinstance(error, NotRun) and error.may_pass) from None

    async def _probe(self, instance: _Instance) -> None:
        peer = instance.peer
        ping = self.own_request("ping" if self._client_meta is None else "server/discover")
        probe = asyncio.ensure_future(peer.request(ping))
        try:
            await asyncio.wait([probe], timeout=_STUCK_AFTER)
            # A server that does one thing at a time may be busy with a call that is still wanted.
            while not probe.done() and any(sent == "tools/call" for sent, _ in peer.sent.values()):
                await asyncio.wait([probe], timeout=_STUCK_AFTER)
            if not probe.done():
                self.drop(instance, "it is stuck")
            with suppress(NoAnswer):
                await probe
        finally:
            probe.cancel()


class _Instance:
    """One process or one HTTP session of the server. It is its transport's listener."""

    def __init__(
        self, connection: Connection, open_transport: Callable[[TransportListener], Transport]
    ) -> None:
        self._connection = connection
        self.transport = open_transport(self)
        self.peer = Peer(
            self.transport.send,
            lambda request: connection.on_request(request),
            self._on_notification,
        )
        self.received = self.peer.receive

    def _on_notification(self, notification: Message) -> None:
        if notification["method"] == "notifications/tools/list_changed":
            self._connection.tools_version += 1
        self._connection.on_notification(notification)

    def malformed(self, error: MalformedMessage) -> None:
        bad_answer = BadAnswer(
            f"the server {self._connection.name} sent a malformed message: {error}"
        )
        if error.id in self.peer.sent:
            self.peer.fail(bad_answer, error.id)
        elif error.meant_as_message:
            log(f"bitjang: {bad_answer}")
            if error.id is not None:
                self.peer.refuse(error.id, error.code, str(error))
            elif error.may_be_reply:  # With no id, it could be the reply to any request in flight.
                self.peer.fail(bad_answer)

    def failed(self, id: Any, error: NoAnswer) -> None:
        self.peer.fail(error, id)
        if isinstance(error, SessionExpired):
            self._connection.retire(self)

    def disconnected(self) -> None:
        # The server may have restarted. Listing its tools finds that out at no cost to a call.
        self._connection.tools_version += 1

    def ended(self, why: str) -> None:
        self._connection.drop(self, why)


async def _refuse(request: Message) -> Message:
    return error_reply(METHOD_NOT_FOUND, "Method not found")
