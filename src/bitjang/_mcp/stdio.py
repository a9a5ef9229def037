"""Runs the proxy on this process's standard input and output."""

from __future__ import annotations

import asyncio
import logging
import os
import signal
import sys
from contextlib import closing

from .._base.errors import BitjangError
from .._runtime.driver import drive
from .._runtime.proxy_session import ProxyServices, ProxySession
from .._upstream.messages import (
    LISTEN,
    MAX_MESSAGE_BYTES,
    BadAnswer,
    MalformedMessage,
    Message,
    NoAnswer,
    log,
    parse,
    serialise,
)
from .._upstream.pipes import LineReader, Writer
from .fitness import problems_in
from .relay import Relay

# Once the client has closed its end, the requests in flight get this many seconds to finish.
_LAST_REPLIES = 10.0


def serve(policy: str, agent: str, server: str | None, run: str | None) -> None:
    """Returns when the client has gone. Raises `PolicyError` if it cannot start."""
    # From here on, whatever else prints cannot corrupt the protocol.
    sys.stdout.flush()
    stdin, stdout = os.dup(0), os.dup(1)
    os.dup2(2, 1)
    logging.getLogger().addHandler(_OneLineHandler(logging.WARNING))
    # Until it can be handled, a request to reload would end the process.
    signal.signal(signal.SIGHUP, lambda *_: None)
    services = ProxyServices(policy, lambda loaded: problems_in(loaded, agent, server))
    with closing(services):
        try:
            session = ProxySession.open(services, agent, run)
        except ValueError as error:
            raise BitjangError(f"--run: {error}") from None
        try:
            asyncio.run(_serve(session, server, stdin, stdout))
        finally:
            drive(session.detach())


class _OneLineHandler(logging.Handler):
    """The SDK and asyncio would print tracebacks, and with them a server's words unescaped."""

    def emit(self, record: logging.LogRecord) -> None:
        # The SDK's exceptions can quote a header, and so a secret. Any other is a fault of ours.
        from_sdk = record.name.partition(".")[0] == "mcp"
        log(f"bitjang: {record.getMessage() if from_sdk else self.format(record)}")


async def _reload_when_asked(session: ProxySession, relay: Relay) -> None:
    asked = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, asked.set)
    while await asked.wait():
        asked.clear()
        try:
            await asyncio.to_thread(session.services.reload)
        except BitjangError as error:
            log("bitjang: the policy was not reloaded, so the old one stays:")
            for line in str(error).splitlines():
                log(f"bitjang: {line}")
        else:
            relay.follow_policy()
            log("bitjang: the policy was reloaded")


async def _serve(session: ProxySession, only: str | None, stdin: int, stdout: int) -> None:
    loop = asyncio.get_running_loop()
    input_ended, stop = loop.create_future(), asyncio.Event()
    writer = Writer(stdout, stop.set)

    def send(message: Message) -> None:
        # A server that floods a slow client loses its notifications, and nothing else.
        if "id" in message or len(writer.backlog) < MAX_MESSAGE_BYTES:
            writer.write(serialise(message))

    relay = Relay(session, only, send)
    client = relay.client.peer

    def on_line(line: bytes) -> None:
        try:
            client.receive(parse(line))
        except MalformedMessage as error:
            if error.id not in client.sent:
                client.refuse(error.id, error.code, f"a malformed message: {error}")
            if error.id in client.sent or (error.id is None and error.may_be_reply):
                client.fail(BadAnswer(f"the client sent a malformed reply: {error}"), error.id)

    async def finish() -> None:
        """Lets the last replies be written after the client's input ends, and then stops."""
        await input_ended
        client.fail(NoAnswer("the client has gone"))
        if tasks := [task for method, task in client.received.values() if method != LISTEN]:
            await asyncio.wait(tasks, timeout=_LAST_REPLIES)
        deadline = loop.time() + _LAST_REPLIES
        while writer.backlog and loop.time() < deadline:
            await asyncio.sleep(0.01)
        stop.set()

    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stop.set)
    reader = LineReader(stdin, on_line, lambda: input_ended.set_result(None))
    reloading = loop.create_task(_reload_when_asked(session, relay))
    finishing = loop.create_task(finish())
    try:
        await stop.wait()
    finally:
        finishing.cancel()
        reloading.cancel()
        reader.close()
        await asyncio.gather(*client.abandon(), return_exceptions=True)
        await relay.close()
        writer.close()
