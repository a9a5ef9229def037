"""What the application, a fork server and its workers say to each other.

Pickles go down, from the trusted side. Only JSON comes up, and never more than `MAX_REPLY`.
"""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from .sandbox.plan import Plan

HEADER = 8
MAX_REPLY = 64_000_000
CHUNK = 1 << 16
BEGUN = b'["begun"]'

_ENCODER = json.JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":"))


class Module(NamedTuple):
    """A module of tools. `file` is None for one that is built into the interpreter."""

    name: str
    file: str | None


class Spec(NamedTuple):
    """All that a fork server is told. It runs a `module`'s functions, or a `command`."""

    env: Mapping[str, str]
    module: Module | None = None
    command: tuple[str, ...] = ()
    cwd: str = "/"
    # The application's `sys.path`.
    path: tuple[str, ...] = ()
    # Folders that a sandboxed tool can write. Only `pins`, and what lies in a `trusted` folder,
    # may be imported from them.
    exposed: tuple[str, ...] = ()
    pins: tuple[Module, ...] = ()
    trusted: tuple[str, ...] = ()
    # Seconds after which an unused worker, and then its server, ends.
    idle: float | None = None
    plan: Plan | None = None


def frame(body: bytes) -> bytes:
    return len(body).to_bytes(HEADER) + body


def send_json(fd: int, *items: object) -> None:
    """Send a JSON array up."""
    write(fd, encode(items))


def encode(items: Sequence[object]) -> bytes:
    return _ENCODER.encode(items).encode(errors="replace")


def write(fd: int, body: bytes) -> None:
    unsent = memoryview(frame(body))
    while unsent:
        unsent = unsent[os.write(fd, unsent) :]


def read(fd: int) -> bytes:
    """One frame from the application, and no byte more. Raises EOFError."""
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
