"""The messages between the application, a fork server and its workers.

Each message is a frame: its length in `HEADER` bytes, then its body. The application is trusted, so
it sends pickles. Unpickling can run code, so the others send only JSON, up to `MAX_REPLY` bytes.
"""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from .sandbox.plan import Host, Layout, Plan

HEADER = 8
MAX_REPLY = 64_000_000
CHUNK = 1 << 16
# A request for a sandboxed worker begins with this many bytes, which name the worker to the proxy.
TOKEN = 8
# The job that asks a lasting sandbox's keeper to freeze it.
FREEZE = b"freeze"
BEGUN = b'["begun"]'

_ENCODER = json.JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":"))


class Module(NamedTuple):
    """A module of tools. `file` is None for one that is built into the interpreter."""

    name: str
    file: str | None


class Spec(NamedTuple):
    """The first message to a fork server. Its workers run `module`'s functions, or commands."""

    env: Mapping[str, str]
    module: Module | None = None
    cwd: str = "/"
    # The application's `sys.path`.
    path: tuple[str, ...] = ()
    # `exposed` are the folders that a sandboxed tool can write. Nothing is imported from them
    # except the `pins`, which the application had already loaded, and what lies in a `trusted`
    # folder.
    exposed: tuple[str, ...] = ()
    pins: tuple[Module, ...] = ()
    trusted: tuple[str, ...] = ()
    # An unused worker ends after this many seconds, and then so does its server.
    idle: float | None = None
    # What all of its sandboxes share. These are None for `isolation: process`.
    host: Host | None = None
    layout: Layout | None = None
    # The part of git's configuration that names the user.
    git_identity: str = ""


class Job(NamedTuple):
    """Comes with a request for a sandboxed worker. The plan's `layout` is left empty."""

    plan: Plan
    seccomp_filter: bytes
    # Workers whose jobs are equal share their mounts, so this differs once a file is replaced.
    edition: bytes
    # If set, the worker is the keeper of a lasting sandbox, which ends when idle for this long.
    lasts: float | None = None


class CommandLine(NamedTuple):
    """What a worker without a module runs. `env` is added to the sandbox's own variables."""

    words: tuple[str, ...]
    cwd: str
    env: Mapping[str, str]


def frame(body: bytes) -> bytes:
    return len(body).to_bytes(HEADER) + body


def send_json(fd: int, *items: object) -> None:
    """Sends `items` to the application as a JSON array."""
    write(fd, encode(items))


def encode(items: Sequence[object]) -> bytes:
    return _ENCODER.encode(items).encode(errors="replace")


def write(fd: int, body: bytes) -> None:
    unsent = memoryview(frame(body))
    while unsent:
        unsent = unsent[os.write(fd, unsent) :]


def read(fd: int) -> bytes:
    """Reads exactly one frame from the application. Raises EOFError."""
    return _read_exactly(fd, int.from_bytes(_read_exactly(fd, HEADER)))


def _read_exactly(fd: int, size: int) -> bytes:
    parts = []
    while size:
        part = os.read(fd, min(size, CHUNK))
        if not part:
            raise EOFError
        parts.append(part)
        size -= len(part)
    return b"".join(parts)
