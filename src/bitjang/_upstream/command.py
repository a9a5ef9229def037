"""A server that is a child process, spoken to over its standard input and output."""

from __future__ import annotations

import asyncio
import os
import signal
import subprocess
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Protocol

from .._base.policy import Server
from .link import Listener, expanded
from .messages import Malformed, Message, log, parse, serialise
from .pipes import LineReader, Writer

# A server gets these, and what its entry names: the rest of our environment may hold secrets.
_INHERITED = ("HOME", "LANG", "LC_ALL", "LOGNAME", "PATH", "SHELL", "TERM", "TMPDIR", "USER")
_PATIENCE = 0.7


class Process(Protocol):
    """Its signals reach whatever it has started, too."""

    def poll(self) -> int | None: ...

    def send_signal(self, number: int, /) -> None: ...

    def kill(self) -> None: ...


class Group:
    """An unconfined process, and its group."""

    def __init__(self, command: Sequence[str], *, env: Mapping[str, str], **settings: Any) -> None:
        inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
        self._leader = subprocess.Popen(
            command, env={**inherited, **env}, start_new_session=True, **settings
        )

    def poll(self) -> int | None:
        return self._leader.poll()

    def send_signal(self, number: int, /) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._leader.pid, number)

    def kill(self) -> None:
        self.send_signal(signal.SIGKILL)


class CommandLink:
    """Raises whatever `start` does."""

    def __init__(
        self, server: Server, folder: str, start: Callable[..., Process], listener: Listener
    ) -> None:
        self._name, self._listener = server.name, listener
        (stdin, requests), (replies, stdout), (logs, stderr) = os.pipe(), os.pipe(), os.pipe()
        try:
            self._process = start(
                server.command,
                env=expanded(server.env),
                cwd=folder,
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
            )
        except BaseException:
            for ours in (requests, replies, logs):
                os.close(ours)
            raise
        finally:
            for theirs in (stdin, stdout, stderr):
                os.close(theirs)
        self._writer = Writer(requests, lambda: listener.ended("it stopped reading"))
        self._reader = LineReader(replies, self._on_line, lambda: listener.ended("it exited"))
        self._logs = LineReader(logs, self._on_log, lambda: None)

    def send(self, message: Message) -> None:
        self._writer.write(serialise(message))

    def _on_line(self, line: bytes) -> None:
        try:
            message = parse(line)
        except Malformed as error:
            if not error.attempted:  # Many servers print a banner, or a stray line.
                self._on_log(line)
            self._listener.malformed(error)
        else:
            self._listener.received(message)

    def _on_log(self, line: bytes) -> None:
        log(f"{self._name}: {line[:2000].decode(errors='replace').rstrip()}")

    async def close(self, *, gently: bool) -> None:
        self._writer.close()
        self._reader.close()
        try:
            if gently and not await self._exits():
                self._process.send_signal(signal.SIGTERM)
                await self._exits()
        finally:
            # Even after a clean exit, for whatever it left running.
            self._process.kill()
        await self._exits()
        await asyncio.sleep(0.01)  # For its last words.
        self._logs.close()

    async def _exits(self) -> bool:
        for _ in range(int(_PATIENCE * 100)):
            if self._process.poll() is not None:
                return True
            await asyncio.sleep(0.01)
        return False
