"""`bitjang exec`: run one command in the sandbox."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
from collections.abc import Callable
from typing import Any

import click
from pydantic import TypeAdapter, ValidationError

from .._base.policy import Sandbox
from .._base.rule import Protected
from .._base.settings import Duration, Size
from .._rules.hosts import check_pattern
from .._workers import launch

# These exit codes are the ones that timeout(1) and the shells use.
_TIMED_OUT, _SIGNALLED = 124, 128
_FORWARDED_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
_PATH = click.Path(exists=True)


def _parser_for(kind: Any) -> Callable[[str], Any]:
    """Returns a parser that reads an option as a policy file reads a value of that type."""

    def read(text: str) -> Any:
        try:
            return TypeAdapter(kind).validate_python(text)
        except ValidationError as error:
            first = error.errors()[0]
            raise ValueError(" ".join(map(str, first["ctx"]["error"].args))) from None

    return read


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--read", multiple=True, type=_PATH, help="A folder or file that it may read.")
@click.option("--write", multiple=True, type=_PATH, help="One that it may read and write.")
@click.option("--host", multiple=True, type=check_pattern, metavar="HOST", help="A host to reach.")
@click.option("--env", multiple=True, metavar="NAME", help="A variable to pass on.")
@click.option("--timeout", type=_parser_for(Duration), metavar="TIME", help="Such as 30s.")
@click.option("--memory", type=_parser_for(Size), metavar="SIZE", help="For each process.")
@click.option("--processes", type=click.IntRange(1), metavar="N", help="Threads count too.")
@click.argument("words", nargs=-1, required=True, metavar="-- COMMAND...")
def command(
    read: tuple[str, ...],
    write: tuple[str, ...],
    host: tuple[str, ...],
    env: tuple[str, ...],
    timeout: float | None,
    memory: int | None,
    processes: int | None,
    words: tuple[str, ...],
) -> None:
    """Run one command in the sandbox, passing its streams and exit code through.

    It gets the system's programs and a private $TMPDIR, and nothing else unless it is listed: not
    even the current folder. Exit 124 at the timeout.
    """
    sandbox = Sandbox(read, write, host, env, memory, processes)
    terminal = {"TERM": os.environ["TERM"]} if "TERM" in os.environ else {}
    running = launch(
        words, sandbox, Protected(), env=terminal, cwd=None, stdin=None, stdout=None, stderr=None
    )
    for number in _FORWARDED_SIGNALS:
        signal.signal(number, lambda number, _: running.send_signal(number))
    try:
        code = running.wait(timeout)
    except subprocess.TimeoutExpired:
        running.kill()
        click.echo(f"bitjang: the command was killed after {timeout:g} s", err=True)
        sys.exit(_TIMED_OUT)
    sys.exit(code if code >= 0 else _SIGNALLED - code)
