"""Runs the proxy on this process's standard input and output."""

from __future__ import annotations

import asyncio
import logging
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import closing

from .._base.errors import BitjangError, PolicyError, Problem
from .._base.policy import Policy
from .._runtime.driver import drive
from .._runtime.remote import Remote, setup_problems
from .._runtime.services import Services
from .._runtime.session import Session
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

# How long the requests in flight get, once the client has closed its end.
_LAST_REPLIES = 10.0


def serve(policy: str, agent: str, server: str, run: str | None) -> None:
    """Returns when the client has gone. Raises `PolicyError` if it cannot start."""
    # From here on, whatever else prints cannot corrupt the protocol.
    sys.stdout.flush()
    stdin, stdout = os.dup(0), os.dup(1)
    os.dup2(2, 1)
    logging.getLogger("mcp").addHandler(_OneLine(logging.WARNING))
    with closing(Services(policy, hosted=True)) as services:
        if problems := list(_problems(services.policy, agent, server)):
            raise PolicyError(problems)
        past = "the conversation, which a proxy cannot see"
        try:
            session = drive(Session.start(services, agent, id=run, tainted_by=past, uncapped=True))
        except ValueError as error:
            raise BitjangError(f"--run: {error}") from None
        try:
            asyncio.run(_serve(session, server, stdin, stdout))
        finally:
            drive(session.detach())


class _OneLine(logging.Handler):
    """The SDK's HTTP transport would print tracebacks, and a server's words unescaped."""

    def emit(self, record: logging.LogRecord) -> None:
        log(f"bitjang: {record.getMessage()}")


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


async def _serve(session: Session, name: str, stdin: int, stdout: int) -> None:
    services, loop = session.services, asyncio.get_running_loop()
    remote = Remote(
        services.policy, services.policy.servers[name], services.snapshot.toolbox.protected
    )
    try:
        remote.connection.open()
    except NotRun as error:
        raise PolicyError([services.policy.source.problem(("servers", name), str(error))]) from None
    said_all, gone = loop.create_future(), asyncio.Event()
    writer = Writer(stdout, gone.set)

    def send(message: Message) -> None:
        # A server that floods a slow client loses its notifications, and nothing else.
        if "id" in message or len(writer.backlog) < MAX_MESSAGE_BYTES:
            writer.write(serialise(message))

    client = Relay(session, remote, send).client

    def on_line(line: bytes) -> None:
        try:
            client.receive(parse(line))
        except MalformedMessage as error:
            if error.id not in client.sent:
                client.refuse(error.id, error.code, f"a malformed message: {error}")
            if error.id in client.sent or (error.id is None and error.may_be_reply):
                client.fail(BadAnswer(f"the client sent a malformed reply: {error}"), error.id)

    async def finish() -> None:
        await said_all
        client.fail(NoAnswer("the client has gone"))
        if tasks := [task for method, task in client.received.values() if method != LISTEN]:
            await asyncio.wait(tasks, timeout=_LAST_REPLIES)
        deadline = loop.time() + _LAST_REPLIES
        while writer.backlog and loop.time() < deadline:
            await asyncio.sleep(0.01)
        gone.set()

    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        loop.add_signal_handler(number, gone.set)
    reader = LineReader(stdin, on_line, lambda: said_all.set_result(None))
    finishing = loop.create_task(finish())
    try:
        await gone.wait()
    finally:
        finishing.cancel()
        reader.close()
        await asyncio.gather(*client.abandon(), return_exceptions=True)
        await remote.connection.close()
        writer.close()
