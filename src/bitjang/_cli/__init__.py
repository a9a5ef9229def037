"""The `bitjang` command.

Each subcommand is the `command` of the module with its name, and only parses options and prints.
Modules whose names start with an underscore are shared helpers. A BitjangError from any subcommand
is printed here and becomes the exit code.
"""

from __future__ import annotations

import io
import sys
from importlib import import_module

import click

from .. import __version__
from .._base.errors import BitjangError, PolicyError
from .._base.printable import printable

_COMMANDS = (
    *("demo", "init", "check", "explain", "schema", "run", "doctor", "exec", "mcp", "hook"),
    *("approvals", "stop", "resume", "forget", "audit", "review", "replay", "diff"),
)


class _Commands(click.Group):
    """Imports a command only when it is used."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = import_module(f".{cmd_name}", __name__).command
        return command

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except BitjangError as error:
            click.echo(printable(str(error), lines=True), err=True)
            sys.exit(2 if isinstance(error, PolicyError) else 1)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="bitjang")
def main() -> None:
    """Run an LLM agent's tools under least privilege.

    Exit 0: fine. Exit 1: refused, failed or found something. Exit 2: wrong usage, or a policy
    that does not load.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
