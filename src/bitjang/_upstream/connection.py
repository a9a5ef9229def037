"""A server that stays available: one that has crashed or is stuck is replaced, unseen."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

from .._base.errors import BitjangError
from .link import Link, Listener
from .messages import (
    CAPABILITIES,
    CLIENT,
    CONTINUATION,
    METHOD_NOT_FOUND,
    VERSION,
    Garbled,
    Lost,
    Malformed,
    Message,
    SessionExpired,
    Unreachable,
    call,
    failure,
    is_stateless,
    log,
    member,
)
from .peer import Answer, Hear, Peer

START_TIMEOUT = 60.0
# How long a server has to show that it is alive, after a request to it has timed out.
_STUCK_AFTER = 2.0


class Connection:
    """`answer` and `hear` get the server's requests and notifications."""

    def __init__(self, name: str, open_link: Callable[[Listener], Link]) -> None:
        self.name, self._open_link = name, open_link
        self.answer: Answer = _refuse
        self.hear: Hear = lambda notification: None
        # It grows whenever the server's tools may have changed.
        self.epoch = 0
        self._instance: _Instance | None = None
        # A restart or a check, which requests wait for.
        self._mending: asyncio.Task[None] | None = None
        self._chores: set[asyncio.Task[None]] = set()
        # HTTP sessions that take no new request, each kept open for its requests in flight.
        self._retiring: dict[_Instance, asyncio.Task[None]] = {}
        # What the client has set up, for the next instance to be told.
        self._setup: dict[str, Message] = {}
        self._envelope: Message | None = None
        self._closed = False

    def open(self) -> _Instance:
        """Raises `Unreachable`."""
        try:
            self._instance = _Instance(self, self._open_link)
        except (OSError, ValueError, BitjangError) as error:
            raise Unreachable(f"the server {self.name} cannot be started: {error}") from None
        self.epoch += 1
        return self._instance

    async def ready(self) -> Peer:
        """Raises `Unreachable`."""
        restarted = False
        while (mending := self._unfinished()) or self._instance is None:
            if self._closed or (restarted and mending is None):
                raise Unreachable(f"the server {self.name} is not running")
            restarted |= mending is None
            await asyncio.shield(mending or self._mend(self._restart()))
        return self._instance.peer

    async def request(self, message: Message, id: Any = None) -> Message:
        """The reply. Raises `Lost`."""
        self.note_revision(message)
        try:
            reply = await (await self.ready()).request(message, id)
        except Unreachable as error:
            if any(member(message, "params", key) is not None for key in CONTINUATION):
                # This round was not run, but an earlier round of the call may have had an effect.
                raise Lost(str(error)) from None
            raise
        if "result" in reply:
            self._remember(message)
        return reply

    async def request_within(self, seconds: float, message: Message) -> Message:
        """For a request that has no effect, and so can be sent again."""
        try:
            async with asyncio.timeout(seconds):
                try:
                    return await self.request(message)
                except Lost as error:
                    # Only a request finds out that an idle session or process has gone.
                    if type(error) not in (Lost, SessionExpired):
                        raise
                    return await self.request(message)
        except TimeoutError:
            self.check()
            why = f"did not answer {message['method']} within {seconds:g} s"
            raise Lost(f"the server {self.name} {why}") from None

    def notify(self, message: Message) -> None:
        """It is sent in order with the requests that came before it, and starts no server."""
        if mending := self._unfinished():
            mending.add_done_callback(lambda _: self.notify(message))
        elif self._instance is not None:
            asyncio.get_running_loop().call_soon(self._instance.peer.send, message)

    def note_revision(self, request: Message) -> None:
        if request["method"] == "initialize":
            self._envelope = None
        elif is_stateless(request) and "initialize" not in self._setup:
            self._envelope = request["params"]["_meta"]

    def own(self, method: str, params: Message | None = None) -> Message:
        """A request of our own, in the revision that the client speaks."""
        if self._envelope is None:
            return call(method, params)
        keys = self._envelope.keys() & {VERSION, CAPABILITIES, CLIENT}
        return call(method, {**(params or {}), "_meta": {key: self._envelope[key] for key in keys}})

    def check(self) -> None:
        """After a timeout: ends the server unless it shows that it is alive."""
        if self._unfinished() is None and self._instance is not None:
            self._mend(self._probe(self._instance))

    async def close(self) -> None:
        self._closed = True
        if self._mending is not None:
            self._mending.cancel()
        for instance in filter(None, (self._instance, *self._retiring)):
            self.drop(instance, "the connection was closed", gently=True)
        await asyncio.gather(*self._chores, return_exceptions=True)

    def drop(self, instance: _Instance, why: str, *, gently: bool = False) -> None:
        if instance is self._instance:
            self._instance = None
            self.epoch += 1
        elif waiting := self._retiring.pop(instance, None):
            waiting.cancel()
        else:
            return
        if not gently:
            log(f"bitjang: lost the server {self.name} ({why}); it restarts when it is needed")
        instance.peer.fail(Lost(f"lost the server {self.name}: {why}"))
        instance.peer.abandon()
        chore = asyncio.get_running_loop().create_task(instance.link.close(gently=gently))
        self._chores.add(chore)
        chore.add_done_callback(self._chores.discard)

    def retire(self, instance: _Instance) -> None:
        """Sends later requests to a new session. Those in flight still get their own answers."""

        async def drop_when_idle() -> None:
            if replies := [reply for _, reply in instance.peer.sent.values()]:
                await asyncio.wait(replies)
            self.drop(instance, "its session has expired", gently=True)

        if instance is self._instance:
            self._instance = None
            self.epoch += 1
            log(f"bitjang: the server {self.name} has ended the session; a new one will be opened")
            self._retiring[instance] = asyncio.create_task(drop_when_idle())

    def _remember(self, request: Message) -> None:
        method = request["method"]
        if method in ("initialize", "logging/setLevel"):
            self._setup[method] = request
        elif method == "resources/subscribe":
            self._setup[f"uri {member(request, 'params', 'uri')}"] = request
        elif method == "resources/unsubscribe":
            self._setup.pop(f"uri {member(request, 'params', 'uri')}", None)

    def _unfinished(self) -> asyncio.Task[None] | None:
        return None if self._mending is None or self._mending.done() else self._mending

    def _mend(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        self._mending = asyncio.get_running_loop().create_task(work)
        # Whoever waited for it may have given up, and would leave its exception unread.
        self._mending.add_done_callback(lambda task: task.cancelled() or task.exception())
        return self._mending

    async def _restart(self) -> None:
        if self._chores:  # The last instance may hold a lock or a port.
            await asyncio.wait(self._chores)
        instance = self.open()
        try:
            async with asyncio.timeout(START_TIMEOUT):
                if self._envelope is not None:
                    await instance.peer.request(self.own("server/discover"))
                for request in list(self._setup.values()):
                    reply = await instance.peer.request(request)
                    if request["method"] == "initialize":
                        if "error" in reply:
                            raise Lost("it refused the handshake")
                        instance.peer.send(call("notifications/initialized"))
        except (Lost, TimeoutError) as error:
            why = str(error) or f"it did not answer within {START_TIMEOUT:g} s"
            self.drop(instance, why)
            raise Unreachable(f"the server {self.name} did not start again: {why}") from None

    async def _probe(self, instance: _Instance) -> None:
        peer = instance.peer
        ping = self.own("ping" if self._envelope is None else "server/discover")
        probe = asyncio.ensure_future(peer.request(ping))
        try:
            await asyncio.wait([probe], timeout=_STUCK_AFTER)
            # A server that does one thing at a time may be busy with a call that is still wanted.
            while not probe.done() and any(sent == "tools/call" for sent, _ in peer.sent.values()):
                await asyncio.wait([probe], timeout=_STUCK_AFTER)
            if not probe.done():
                self.drop(instance, "it is stuck")
            with suppress(Lost):
                await probe
        finally:
            probe.cancel()


class _Instance:
    """One process, or one HTTP session. It is its link's listener."""

    def __init__(self, connection: Connection, open_link: Callable[[Listener], Link]) -> None:
        self._connection = connection
        self.link = open_link(self)
        self.peer = Peer(self.link.send, lambda request: connection.answer(request), self._hear)
        self.received = self.peer.receive

    def _hear(self, notification: Message) -> None:
        if notification["method"] == "notifications/tools/list_changed":
            self._connection.epoch += 1
        self._connection.hear(notification)

    def malformed(self, error: Malformed) -> None:
        garbled = Garbled(f"the server {self._connection.name} sent a malformed message: {error}")
        if error.id in self.peer.sent:
            self.peer.fail(garbled, error.id)
        elif error.attempted:
            log(f"bitjang: {garbled}")
            if error.id is not None:
                self.peer.refuse(error.id, error.code, str(error))
            elif error.may_answer:  # To any of them.
                self.peer.fail(garbled)

    def failed(self, id: Any, error: Lost) -> None:
        self.peer.fail(error, id)
        if isinstance(error, SessionExpired):
            self._connection.retire(self)

    def disconnected(self) -> None:
        # The server may have restarted. Listing its tools finds that out at no cost to a call.
        self._connection.epoch += 1

    def ended(self, why: str) -> None:
        self._connection.drop(self, why)


async def _refuse(request: Message) -> Message:
    return failure(METHOD_NOT_FOUND, "Method not found")
