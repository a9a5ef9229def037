"""The file in which an export keeps its place."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from fcntl import LOCK_EX, LOCK_NB, flock
from functools import partial
from pathlib import Path
from typing import Any

import orjson

from .._base.errors import Unavailable
from .._base.labels import Labels

_FORMAT = {"bitjang_cursor": 1}
_private = partial(os.open, mode=0o600)


def count(stored: object, most: int = 2**62) -> int:
    """A number in a cursor's position. Raises ValueError."""
    if type(stored) is not int or not 0 <= stored <= most:
        raise ValueError("a position holds only counts")
    return stored


class Cursor:
    """It is tied to one kind of trail and one `where`, since it has passed all other records."""

    def __init__(self, path: str, kind: str, where: Labels) -> None:
        self._path, self._head = os.path.realpath(path), {"kind": kind, "where": dict(where)}
        self.name = path
        self.is_new = True
        self.position: dict[str, Any] = {}
        self._saved = b""

    @contextmanager
    def held(self) -> Iterator[None]:
        """Reads it, and keeps any other export from using it."""
        with self._explained():
            self._read()
            lock = open(f"{self._path}.lock", "wb", opener=_private)  # noqa: SIM115
        with lock:
            with self._explained():
                flock(lock, LOCK_EX | LOCK_NB)
                # The last holder may have moved it since.
                self._read()
            yield

    def save(self, position: dict[str, Any]) -> None:
        text = orjson.dumps({**_FORMAT, **self._head, "position": position})
        if text != self._saved:
            with self._explained():
                with open(f"{self._path}.new", "wb", opener=_private) as file:
                    file.write(text)
                    file.flush()
                    os.fsync(file.fileno())
                os.replace(file.name, self._path)
            self._saved = text

    def damaged(self) -> Unavailable:
        return Unavailable(f"{self.name} is not a cursor; name a new file to start again")

    def _read(self) -> None:
        path = Path(self._path)
        if path.exists() and not path.is_file():
            raise self.damaged()
        if not (text := path.read_bytes() if path.exists() else b""):
            return
        try:
            stored = orjson.loads(text)
            if not _FORMAT.items() <= stored.items():
                raise self.damaged()
            head, self.position = {name: stored[name] for name in self._head}, stored["position"]
        except (ValueError, AttributeError, KeyError):
            raise self.damaged() from None
        if head != self._head:
            other = "--where" if head["kind"] == self._head["kind"] else "kind of trail"
            raise Unavailable(f"the cursor {self.name} is for another {other}; give each its own")
        self.is_new, self._saved = False, text

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except BlockingIOError:
            raise Unavailable(f"another export is using the cursor {self.name}") from None
        except OSError as error:
            raise Unavailable(f"the cursor {self.name} cannot be used: {error.strerror}") from error
