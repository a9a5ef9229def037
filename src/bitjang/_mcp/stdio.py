"""Runs the proxy on this process's standard input and output."""

from __future__ import annotations

import asyncio
import logging
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import closing
from typing import cast

from .._base.errors import BitjangError, PolicyError, Problem
from .._base.policy import Policy
from .._runtime.driver import drive
from .._runtime.proxy_session import ProxySession
from .._runtime.remote import ServerTools, setup_problems
from .._runtime.services import Services
from .._upstream.messages import (
    MAX_MESSAGE_BYTES,
    BadAnswer,
    MalformedMessage,
    Message,
    NoAnswer,
    NotRun,
    log,
    parse,
    serialise,
)
from .._upstream.pipes import LineReader, Writer
from .relay import LISTEN, Relay

# Once the client has closed its end, the requests in flight get this many seconds to finish.
_LAST_REPLIES = 10.0


def serve(policy: str, agent: str, server: str, run: str | None) -> None:
    """Returns when the client has gone. Raises `PolicyError` if it cannot start."""
    # From here on, whatever else prints cannot corrupt the protocol.
    sys.stdout.flush()
    stdin, stdout = os.dup(0), os.dup(1)
    os.dup2(2, 1)
    logging.getLogger().addHandler(_OneLineHandler(logging.WARNING))
    with closing(Services(policy, hosted=True)) as services:
        if problems := list(_problems(services.policy, agent, server)):
            raise PolicyError(problems)
        past = "the conversation, which a proxy cannot see"
        try:
            session = drive(
                ProxySession.start(services, agent, id=run, tainted_by=past, uncapped=True)
            )
        except ValueError as error:
            raise BitjangError(f"--run: {error}") from None
        try:
            asyncio.run(_serve(cast(ProxySession, session), server, stdin, stdout))
        finally:
            drive(session.detach())


class _OneLineHandler(logging.Handler):
    """The SDK and asyncio would print tracebacks, and with them a server's words unescaped."""

    def emit(self, record: logging.LogRecord) -> None:
        # The SDK's exceptions can quote a header, and so a secret. Any other is a fault of ours.
        from_sdk = record.name.partition(".")[0] == "mcp"
        log(f"bitjang: {record.getMessage() if from_sdk else self.format(record)}")


def _problems(policy: Policy, agent: str, server: str) -> Iterator[Problem]:
    problem = policy.source.problem
    for kind, name, names in (("agent", agent, policy.agents), ("server", server, policy.servers)):
        if name not in names:
            choices = f"There are: {', '.join(names) or 'none'}."
            yield problem((f"{kind}s",), f"there is no {kind} called {name!r}", choices)
    if server in policy.servers:
        yield from setup_problems(policy, policy.servers[server], sdk=False)
    for limit in ("tokens", "cost") if agent in policy.agents else ():
        if getattr(policy.agents[agent].limits, limit) is not None:
            yield problem(
                ("agents", agent, "limits", limit),
                "a proxy sees no model turns, so it cannot enforce this",
                "Remove it, or give the proxy an agent of its own; `calls` limits a proxy.",
            )


async def _serve(session: ProxySession, name: str, stdin: int, stdout: int) -> None:
    policy, loop = session.policy, asyncio.get_running_loop()
    server = ServerTools(policy, policy.servers[name], session.services.snapshot.toolbox.protected)
    try:
        server.connection.open()
    except NotRun as error:
        raise PolicyError([policy.source.problem(("servers", name), str(error))]) from None
    input_ended, stop = loop.create_future(), asyncio.Event()
    writer = Writer(stdout, stop.set)

    def send(message: Message) -> None:
        # A server that floods a slow client loses its notifications, and nothing else.
        if "id" in message or len(writer.backlog) < MAX_MESSAGE_BYTES:
            writer.write(serialise(message))

    client = Relay(session, server, send).client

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

    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        loop.add_signal_handler(number, stop.set)
    reader = LineReader(stdin, on_line, lambda: input_ended.set_result(None))
    finishing = loop.create_task(finish())
    try:
        await stop.wait()
    finally:
        finishing.cancel()
        reader.close()
        await asyncio.gather(*client.abandon(), return_exceptions=True)
        await server.connection.close()
        writer.close()
