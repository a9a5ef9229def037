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
from .._base.variables import expand_command
from .messages import MalformedMessage, Message, log, parse, serialise
from .pipes import LineReader, Writer
from .transport import TransportListener, expand_variables

# A server gets these, and what its entry names: the rest of our environment may hold secrets.
_PROXIES = ("ALL_PROXY", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")
_INHERITED = (
    *("HOME", "LANG", "LC_ALL", "LOGNAME", "PATH", "SHELL", "TERM", "TMPDIR", "USER"),
    # On a company's network, nothing can be reached without its proxy and its certificates.
    *(*_PROXIES, *map(str.lower, _PROXIES), "NODE_USE_ENV_PROXY"),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS", "NODE_USE_SYSTEM_CA"),
    *("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "AWS_CA_BUNDLE"),
    *("PIP_CERT", "UV_NATIVE_TLS", "UV_SYSTEM_CERTS", "NPM_CONFIG_CAFILE", "npm_config_cafile"),
    *("DENO_CERT", "DENO_TLS_CA_STORE", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH"),
)
# A server gets this many seconds to exit, at each step of being closed.
_EXIT_TIMEOUT = 0.7


class Process(Protocol):
    """A running server. A signal to it also reaches every process that it has started."""

    def poll(self) -> int | None: ...

    def send_signal(self, number: int, /) -> None: ...

    def kill(self) -> None: ...


class ProcessGroup:
    """A server with no sandbox. It leads a process group, so that its children end with it."""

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


class CommandTransport:
    """Starts the server with `start`, which takes the arguments of `Popen` and may raise."""

    def __init__(
        self,
        server: Server,
        folder: str,
        start: Callable[..., Process],
        listener: TransportListener,
    ) -> None:
        self._name, self._listener = server.name, listener
        env = expand_variables(server.env)
        (stdin, requests), (replies, stdout), (logs, stderr) = os.pipe(), os.pipe(), os.pipe()
        try:
            self._process = start(
                expand_command(server.command, env),
                env=env,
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
        except MalformedMessage as error:
            if not error.meant_as_message:  # Many servers print a banner, or a stray line.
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
            # Even a server that exited cleanly may have left children running.
            self._process.kill()
        await self._exits()
        await asyncio.sleep(0.01)  # This lets its last lines of standard error be logged.
        self._logs.close()

    async def _exits(self) -> bool:
        for _ in range(int(_EXIT_TIMEOUT * 100)):
            if self._process.poll() is not None:
                return True
            await asyncio.sleep(0.01)
        return False
