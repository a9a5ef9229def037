"""`bitjang exec`: run one command in the sandbox.

It may start for each line of a script, so what an option needs is imported only when it is used.
"""

from __future__ import annotations

import gc
import os
import signal
import subprocess
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from .._base.printable import printable
from .._base.sandbox import Sandbox
from .._workers import launch
from ._bind import bind_option

if TYPE_CHECKING:
    from .._workers import Command

# These exit codes are the ones that timeout(1) and the shells use.
_TIMED_OUT, _SIGNALLED = 124, 128
_FORWARDED_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
# A start is nearly all imports, which leave no garbage to look for.
_OBJECTS_BETWEEN_COLLECTIONS = 50_000
_PATH = click.Path(exists=True)


def _parser_for(kind: str) -> Callable[[str], Any]:
    """Returns a parser that reads an option as a policy file reads a value of that type."""

    def read(text: str) -> Any:
        from pydantic import TypeAdapter, ValidationError

        from .._base import settings

        try:
            return TypeAdapter(getattr(settings, kind)).validate_python(text)
        except ValidationError as error:
            first = error.errors()[0]
            raise ValueError(" ".join(map(str, first["ctx"]["error"].args))) from None

    return read


def _host(text: str) -> str:
    from .._rules.hosts import check_pattern

    return check_pattern(text)


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--read", multiple=True, type=_PATH, help="A folder or file that it may read.")
@click.option("--write", multiple=True, type=_PATH, help="One that it may read and write.")
@click.option("--hide", multiple=True, metavar="PATH", help="One in those that it may not read.")
@click.option("--read-only", multiple=True, metavar="PATH", help="One that it may not change.")
@click.option("--host", multiple=True, type=_host, metavar="HOST", help="A host to reach.")
@click.option("--env", multiple=True, metavar="NAME", help="A variable to pass on.")
@click.option("--timeout", type=_parser_for("Duration"), metavar="TIME", help="Such as 30s.")
@click.option("--memory", type=_parser_for("Size"), metavar="SIZE", help="For each process.")
@click.option("--processes", type=click.IntRange(1), metavar="N", help="Threads count too.")
@click.option("--policy", metavar="POLICY", help="Use the sandbox of a tool in this policy.")
@click.option("--tool", metavar="TOOL", help="That tool.")
@click.option("--agent", metavar="AGENT", help="Whose call it is. The first that has the tool.")
@bind_option
@click.argument("words", nargs=-1, required=True, metavar="-- COMMAND...")
def command(
    read: tuple[str, ...],
    write: tuple[str, ...],
    hide: tuple[str, ...],
    read_only: tuple[str, ...],
    host: tuple[str, ...],
    env: tuple[str, ...],
    timeout: float | None,
    memory: int | None,
    processes: int | None,
    policy: str | None,
    tool: str | None,
    agent: str | None,
    bind: dict[str, Any],
    words: tuple[str, ...],
) -> None:
    """Run one command in the sandbox, passing its streams and exit code through.

    It gets the system's programs and a private $TMPDIR, and nothing else unless it is listed: not
    even the current folder. With --policy and --tool, it gets that tool's sandbox and timeout, and
    the call is audited. Exit 124 at the timeout.

    You chose the command, so the tool's argument rules and business rules do not apply. Its rate,
    its `approval` and the kill switch do.
    """
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    # As absolute paths, none of these can be taken for a `$name`.
    read, write, hide, read_only = (
        tuple(map(os.path.abspath, paths)) for paths in (read, write, hide, read_only)
    )
    sandbox = Sandbox(read, write, host, env, memory, processes, hide, read_only)
    if policy is None and tool is None and not (agent or bind):
        terminal = {"TERM": os.environ["TERM"]} if "TERM" in os.environ else {}
        running = launch(
            words,
            sandbox,
            None,
            env=terminal,
            cwd=None,
            stdin=None,
            stdout=None,
            stderr=None,
            for_terminal=True,
        )
        code = _wait(running, timeout)
    elif policy is None or tool is None:
        raise click.UsageError("a tool's sandbox takes both --policy and --tool")
    elif sandbox != Sandbox() or timeout is not None:
        raise click.UsageError("with --policy, the grants and the limits are the tool's own")
    else:
        from ._exec_as_tool import run_as_tool

        code = run_as_tool(policy, tool, agent, bind, words, _wait)
    gc.freeze()  # Otherwise Python searches the whole heap for garbage as it exits.
    sys.exit(_TIMED_OUT if code is None else code)


def _wait(running: Command, timeout: float | None) -> int | None:
    """Passes signals on, and tells what was blocked. Gives the exit code, or None at `timeout`."""
    for number in _FORWARDED_SIGNALS:
        signal.signal(number, lambda number, _: running.send_signal(number))
    try:
        code = running.wait(timeout)
    except subprocess.TimeoutExpired:
        running.kill()
        click.echo(f"bitjang: the command was killed after {timeout:g} s", err=True)
        return None
    finally:
        for note in running.notes:
            click.echo(f"bitjang: {printable(note)}", err=True)
    return code if code >= 0 else _SIGNALLED - code
