"""What `approvals`, `stop` and `resume` share."""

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
    # A tool that is granted but not defined may bring its entry in code, as `@safe_tool` does.
    # That must not keep an operator from stopping the agent.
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
    """A misspelt name must not look like a stop that worked."""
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
