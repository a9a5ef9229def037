"""`bitjang exec --policy --tool`: a command as an audited call, in that tool's sandbox."""

from __future__ import annotations

import os
import shlex
import sys
from collections.abc import Callable, Iterable
from contextlib import closing, redirect_stdout
from dataclasses import replace
from typing import Any

import click

from .._base.attempt import Attempt
from .._base.binding import Binding, Call
from .._base.errors import BitjangError
from .._base.policy import Argument, Policy, Tool
from .._base.printable import printable
from .._base.ticket import Ticket
from .._policyfile.problems import guess
from .._runtime.driver import drive
from .._runtime.schema_signature import OpenSignature
from .._runtime.services import Services
from .._runtime.session import Session
from .._workers import Command, LaunchError


def run_as_tool(
    policy: str,
    name: str,
    agent: str | None,
    bind: dict[str, Any],
    words: tuple[str, ...],
    wait: Callable[[Command, float], int | None],
) -> int | None:
    # A tool's module may print as it is imported, which must not mix with the command's output.
    with redirect_stdout(sys.stderr):
        services = Services(policy, hosted="hook")
    with closing(services):
        tool, workers = _sandboxed_tool(services.policy, name), services.snapshot.workers
        assert workers is not None
        agents = services.policy.agents
        agent = agent or next((each for each in agents if name in agents[each].tools), None)
        if agent is None:
            raise click.UsageError(printable(f"no agent has the tool {name!r}"))
        session = drive(Session.start(services, agent, bind=bind))
        try:
            ticket = drive(session.begin(_call_of(tool, words)))
            if not isinstance(ticket, Ticket):
                raise BitjangError(f"{ticket.status}: {ticket.reason}")
            try:
                running = workers.start_command(
                    tool,
                    session.identity,
                    words,
                    cwd=os.getcwd(),
                    env=os.environ,
                    streams=(0, 1, 2),
                )
            except (LaunchError, OSError) as error:
                drive(session.finish(ticket, Attempt("unstarted", detail=str(error))))
                raise BitjangError(str(error)) from None
            code = wait(running, ticket.timeout)
            detail = "; ".join((f"exit code {code}", *running.notes))
            ended = Attempt("permanent", None, detail) if code else Attempt("returned", 0)
            drive(session.finish(ticket, Attempt("timeout") if code is None else ended))
            return code
        finally:
            drive(session.detach())


def _sandboxed_tool(policy: Policy, name: str) -> Tool:
    if name not in policy.tools:
        raise click.UsageError(printable(f"unknown tool {name!r}. {guess(name, policy.tools)}"))
    if policy.tools[name].isolation != "sandbox":
        raise click.UsageError(printable(f"{name} has no sandbox. Add `isolation: sandbox`."))
    return policy.tools[name]


def _call_of(tool: Tool, words: Iterable[str]) -> Call:
    """A person chose this command, so the rules for a model's arguments have no part in it."""
    lines = (name for name, each in tool.args.items() if each.rule and each.rule.needs_sandbox)
    name = next(lines, "command")
    entry = replace(tool, args={name: Argument(tool.where)}, identity=(), requires=(), totals=())
    binding = Binding(replace(entry, validator=None), OpenSignature())
    return Call(tool.name, {name: shlex.join(words)}, binding=binding)
