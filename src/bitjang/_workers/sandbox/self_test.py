"""The trials of `bitjang doctor`: what a sandbox should allow, and what it should block.

Each is tried in a real sandbox, on temporary files and a listener that are made for the purpose.
"""

from __future__ import annotations

import os
import socket
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import NamedTuple

from ..._base.policy import Policy, Sandbox, Source, Tool
from ..._base.rule import Protected
from ..pool import Workers


class TrialResult(NamedTuple):
    what: str
    is_right: bool
    detail: str


def _read(path: str) -> None:
    open(path, "rb").close()


def _write(path: str) -> None:
    open(path, "ab").close()


def _chmod(path: str) -> None:
    os.chmod(path, 0o600)


def _connect(port: int) -> None:
    with socket.socket() as connection:
        connection.connect(("127.0.0.1", port))


def _signal(pid: int) -> None:
    os.kill(pid, 0)


def self_test() -> Iterator[TrialResult]:
    """Yields the result of each trial. Raises PolicyError if no sandbox starts here."""
    with tempfile.TemporaryDirectory() as top, socket.create_server(("127.0.0.1", 0)) as listener:
        given = os.path.join(top, "given")
        os.mkdir(given)
        inside, outside = os.path.join(given, "file"), os.path.join(top, "file")
        trials: list[tuple[str, Callable[..., None], object, bool]] = [
            ("writing a file that was granted", _write, inside, True),
            ("changing its mode", _chmod, inside, True),
            ("writing any other file", _write, outside, False),
            ("reading it", _read, outside, False),
            ("changing its mode", _chmod, outside, False),
            ("connecting to a local port", _connect, listener.getsockname()[1], False),
            ("signalling another process", _signal, os.getpid(), False),
        ]
        functions = {function.__name__: function for _, function, _, _ in trials}
        sandbox = Sandbox(write=(given,))
        tools = {
            name: Tool(name, "doctor", "write", 10, isolation="sandbox", sandbox=sandbox)
            for name in functions
        }
        policy = Policy(Source("doctor"), None, top, "", "", "", tools, {})
        with closing(Workers(policy, Protected(), functions)) as workers:
            for what, function, target, should_work in trials:
                function(target)  # It works unconfined, so a failure below is due to the sandbox.
                attempt = workers.call(tools[function.__name__], (target,), {}, {}, 10)
                if attempt.kind == "returned":
                    yield TrialResult(what, should_work, "allowed")
                elif "by the sandbox" in attempt.detail or attempt.detail.startswith("ProcessLook"):
                    yield TrialResult(what, not should_work, "blocked")
                else:
                    yield TrialResult(what, False, attempt.detail or attempt.kind)
