"""Keeps one server available, whichever generation of the protocol it speaks.

A process or an HTTP session that fails is replaced, and gets the handshake and the subscriptions
again. A call of a tool is never sent again here, since it may have had an effect.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from typing import Any

from .._base.errors import BitjangError
from .handshake import ClientHello, refusal_in
from .listening import Listener
from .messages import (
    CONTINUATION_KEYS,
    LISTEN,
    METHOD_NOT_FOUND,
    BadAnswer,
    MalformedMessage,
    Message,
    NoAnswer,
    NotRun,
    SessionExpired,
    error_reply,
    log,
    member,
    new_message,
)
from .peer import NotificationHandler, Peer, RequestHandler
from .transport import Transport, TransportListener

_DISCOVER = "server/discover"
# Some older servers never answer `server/discover`, so after this long they get `initialize`.
_DISCOVER_TIMEOUT = 10.0
# How long a server has to show that it is alive, after a request to it has timed out.
_STUCK_AFTER = 2.0


class Connection:
    """Takes requests of either generation. Set `on_request` and `on_notification` to handle what
    the server itself sends."""

    def __init__(
        self,
        name: str,
        open_transport: Callable[[TransportListener], Transport],
        start_timeout: float,
    ) -> None:
        self.name, self._open_transport, self.start_timeout = name, open_transport, start_timeout
        self.on_request: RequestHandler = _refuse
        self.on_notification: NotificationHandler = lambda notification: None
        # This is told of each attempt to start the server: why it failed, or None.
        self.on_start: Callable[[str | None], None] = lambda failure: None
        # The server is offered this client's generation first, since that needs no translation.
        self.client = ClientHello.of_stateless()
        self.log_level: str | None = None
        # The lists whose changes a stateless server is asked to announce.
        self.features = {"tools"}
        # The server's latest description of itself, and its generation.
        self.hello: Message | None = None
        self.stateless = False
        # This grows whenever the server's tools may have changed, which outdates a `ToolList`.
        self.tools_version = 0
        self._instance: _Instance | None = None
        # Requests wait while this task restarts the server, or checks that it is alive.
        self._recovery: asyncio.Task[None] | None = None
        self._closings: set[asyncio.Task[None]] = set()
        # These HTTP sessions take no new request, but stay open for their requests in flight.
        self._retiring: dict[_Instance, asyncio.Task[None]] = {}
        self._needs_handshake = False
        self._subscribed: set[str] = set()
        self._closed = False

    def open(self) -> _Instance:
        """Starts a process or a session, with no handshake. Raises `NotRun`."""
        try:
            self._instance = _Instance(self, self._open_transport)
        except (OSError, ValueError, BitjangError) as error:
            why = f"the server {self.name} cannot be started: {error}"
            if isinstance(error, FileNotFoundError) and "/" not in (error.filename or "/"):
                why += "; it is not on this process's PATH, so give its full path in `command`"
            raise NotRun(why) from None
        self.tools_version += 1
        return self._instance

    def start_after(self, closing: asyncio.Task[None]) -> None:
        """Holds back the next start until an earlier process of the same server has ended."""
        self._closings.add(closing)
        closing.add_done_callback(self._closings.discard)

    async def ready(self) -> Peer:
        """Waits until the server can take a request, and starts it once. Raises `NotRun`."""
        restarted = False
        while (recovery := self._running_recovery()) or not self._is_greeted():
            if self._closed or (restarted and recovery is None):
                raise NotRun(f"the server {self.name} is not running")
            restarted |= recovery is None
            await self._await_recovery(recovery or self._start_recovery(self._start()))
        assert self._instance is not None
        return self._instance.peer

    async def speaks_stateless(self) -> bool:
        """Finds that out with no `initialize`, which the client can then make in its own words."""
        if self._running_recovery() is None and not (self.hello or self._needs_handshake):
            self._start_recovery(self._start(only_discover=True))
        if recovery := self._running_recovery():
            await self._await_recovery(recovery)
        return self.stateless

    async def request(self, message: Message) -> Message:
        """Sends a request and gives the reply. Raises `NoAnswer`."""
        try:
            peer = await self.ready()
            return await peer.request(self._translated(message))
        except NotRun as error:
            if any(member(message, "params", key) is not None for key in CONTINUATION_KEYS):
                # This round was not run, but an earlier round of the call may have had an effect.
                raise NoAnswer(str(error)) from None
            raise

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
        """Sends a notification, if the server is running and its generation takes any."""
        if self._instance is not None and self._instance.greeted and not self.stateless:
            self._instance.peer.send(message)

    async def set_log_level(self, level: str) -> None:
        """Raises `NoAnswer`. A server that is not running is told when it starts."""
        self.log_level = level
        if self._is_greeted() and not self.stateless:
            await self.request_within(self.start_timeout, self._log_level_request())

    async def subscribe(self, uri: str, *, wanted: bool) -> Message:
        """Starts or stops the updates of a resource, and gives the reply. Raises `NoAnswer`."""
        await self.ready()
        reply: Message = {"result": {}}
        if not self.stateless:
            method = "resources/subscribe" if wanted else "resources/unsubscribe"
            reply = await self.request_within(self.start_timeout, new_message(method, {"uri": uri}))
        if "result" in reply:
            (self._subscribed.add if wanted else self._subscribed.discard)(uri)
        await self.listen()
        return reply

    async def listen(self) -> None:
        """Tells a stateless server which changes to announce."""
        if not self.stateless or (instance := self._instance) is None:
            return
        wanted: Message = {
            f"{feature}ListChanged": True
            for feature in sorted(self.features)
            if member(self.hello, "capabilities", feature, "listChanged")
        }
        if self._subscribed:
            wanted["resourceSubscriptions"] = sorted(self._subscribed)
        if wanted:
            request = new_message(LISTEN, {"notifications": wanted})
            await instance.listener.listen(self._translated(request))
        else:
            instance.listener.close()

    def check_alive(self) -> None:
        """Pings the server in the background after a timeout, and ends it if it does not answer."""
        if self._running_recovery() is None and self._instance and self._instance.greeted:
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
        instance.listener.close()
        if instance.greeted and not gently:
            log(f"bitjang: lost the server {self.name} ({why}); it restarts when it is needed")
        instance.peer.fail(NoAnswer(f"lost the server {self.name}: {why}"))
        instance.peer.abandon()
        self.start_after(asyncio.create_task(instance.transport.close(gently=gently)))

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

    def _is_greeted(self) -> bool:
        return self._instance is not None and self._instance.greeted

    def _translated(self, request: Message) -> Message:
        return self.client.in_generation(
            request, stateless=self.stateless, log_level=self.log_level
        )

    def _log_level_request(self) -> Message:
        return new_message("logging/setLevel", {"level": self.log_level})

    async def _await_recovery(self, recovery: asyncio.Task[None]) -> None:
        await asyncio.wait([recovery])
        if recovery.cancelled():
            raise NotRun(f"the connection to {self.name} was closed")
        recovery.result()

    def _running_recovery(self) -> asyncio.Task[None] | None:
        return None if self._recovery is None or self._recovery.done() else self._recovery

    def _start_recovery(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        self._recovery = asyncio.get_running_loop().create_task(work)
        # Whoever waited for it may have given up, and would leave its exception unread.
        self._recovery.add_done_callback(lambda task: task.cancelled() or task.exception())
        return self._recovery

    async def _start(self, *, only_discover: bool = False) -> None:
        # A server that starts slowly may answer a `server/discover` that we have given up on, and
        # then refuse `initialize`. So it is asked once more.
        methods = [_DISCOVER, "initialize", _DISCOVER]
        if not self.client.stateless or self._needs_handshake:
            del methods[0]
        try:
            async with asyncio.timeout(self.start_timeout):
                await self._greet(methods[:1] if only_discover else methods)
        except (NoAnswer, TimeoutError) as error:
            why = str(error) or f"no answer within its start_timeout of {self.start_timeout:g} s"
            if self._instance is not None:
                self.drop(self._instance, why)
            why = f"cannot connect to {self.name}: {why}"
            self.on_start(why)
            raise NotRun(why, may_pass=isinstance(error, NotRun) and error.may_pass) from None

    async def _greet(self, methods: Sequence[str]) -> None:
        """Tries each opening request in turn, until the server accepts one."""
        refusals = []
        for index, method in enumerate(methods):
            if self._instance is None and self._closings:
                # Until it has ended, the last instance may hold a lock or a port.
                await asyncio.wait(self._closings)
            instance = self._instance or self.open()
            is_probe = index == 0 and method == _DISCOVER
            patience = min(_DISCOVER_TIMEOUT, self.start_timeout / 2) if is_probe else None
            try:
                async with asyncio.timeout(patience):
                    reply = await instance.peer.request(self.client.greeting(method))
            except (NoAnswer, TimeoutError):
                if not is_probe:  # An older server may even exit at a method that it does not know.
                    raise
            else:
                if (refusal := refusal_in(method, reply)) is None:
                    self.hello, self.stateless = reply["result"], method == _DISCOVER
                    self._needs_handshake = not self.stateless
                    await self._set_up(instance)
                    return
                refusals += [] if is_probe else [refusal]
        if refusals:
            raise NoAnswer(f"it refused the handshake: {refusals[0]}")
        self._needs_handshake = True

    async def _set_up(self, instance: _Instance) -> None:
        if self.stateless:
            await self.listen()
        else:
            instance.peer.send(new_message("notifications/initialized"))
            if self.log_level is not None:
                await instance.peer.request(self._log_level_request())
            for uri in sorted(self._subscribed):
                await instance.peer.request(new_message("resources/subscribe", {"uri": uri}))
        instance.greeted = True
        self.on_start(None)

    async def _probe(self, instance: _Instance) -> None:
        peer = instance.peer
        ping = self._translated(new_message(_DISCOVER if self.stateless else "ping"))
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
        self.peer = Peer(self.transport.send, self._on_request, self._on_notification)
        self.received = self.peer.receive
        self.listener = Listener(self.peer)
        self.greeted = False

    async def _on_request(self, request: Message) -> Message:
        if request["method"] == "ping":
            return {"result": {}}
        return await self._connection.on_request(request)

    def _on_notification(self, notification: Message) -> None:
        self.listener.notice(notification)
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
