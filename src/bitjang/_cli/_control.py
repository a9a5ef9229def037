"""Helpers for the operator's commands: `approvals`, `stop` and `resume`."""

from __future__ import annotations

import getpass
import os
from collections.abc import Iterable
from contextlib import closing
from typing import Any

import click

from .._base.printable import printable
from .._policyfile import load
from .._policyfile.document import read_text
from .._policyfile.syntax import parse
from .._runtime.control import Control


def control_of(file: str) -> closing[Control]:
    """Opens the store and the audit trail of the policy in `file`, without importing any tool."""
    # A granted tool may be defined in code, with `@safe_tool`, and not in the file. Placeholder
    # entries let such a policy load, so that an operator can still stop its agent.
    data, _, _ = parse(read_text(file), file)
    entries = {name: {"effect": "read", "timeout": "1s"} for name in _granted_tools(data)}
    return closing(Control(load(file, entries=entries)))


def _granted_tools(data: Any) -> Iterable[str]:
    match data:
        case {"agents": dict(agents)}:
            for agent in agents.values():
                match agent:
                    case {"tools": list(names)}:
                        yield from (name for name in names if isinstance(name, str))


def need_agent(control: Control, agent: str) -> None:
    """Refuses an unknown agent, so that a misspelt name cannot look like a stop that worked."""
    if agent not in control.policy.agents:
        known = ", ".join(control.policy.agents) or "none"
        message = f"the policy has no agent called {agent} (there are: {known})"
        raise click.BadParameter(printable(message), param_hint="AGENT")


def _name_or_login(_: click.Context, __: click.Parameter, name: str | None) -> str:
    if name is None:
        try:
            return getpass.getuser()
        except (KeyError, OSError):  # A container's user may have no name.
            return f"uid {os.getuid()}"
    if not name.strip():
        raise click.BadParameter("name the person")
    return name


by_option = click.option(
    "--by",
    metavar="NAME",
    callback=_name_or_login,
    help="Who, for the audit. Default: your login name.",
)
