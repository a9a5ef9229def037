"""Writes a trail's records to a stream. The cursor passes only those that were delivered."""

from __future__ import annotations

import errno
import os
import select
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from fcntl import ioctl
from io import UnsupportedOperation
from termios import FIONREAD
from typing import Any, BinaryIO, Protocol

import orjson

from .._base.errors import Unavailable
from .._base.labels import Labels
from .._base.printable import printable
from .._db import is_postgres
from .chain import is_torn
from .cursor import Cursor
from .export_files import NewLines
from .reading import is_selected

_SECONDS_BETWEEN_LOOKS = 0.5
_SECONDS_BETWEEN_SAVES = 1.0


class Source(Protocol):
    def batches(self) -> Iterator[list[bytes]]: ...
    def position(self) -> dict[str, Any]: ...
    def close(self) -> None: ...


class Export:
    """`warn` is told of damage and of outages, after which the export goes on."""

    def __init__(
        self, out: BinaryIO, where: Labels, cursor: Cursor | None, warn: Callable[[str], None]
    ) -> None:
        self._out, self._where, self._cursor, self._warn = out, where, cursor, warn
        self._unsaved = True
        self._saved_at = 0.0

    def run(self, trail: str, *, follow: bool) -> None:
        with closing(self._source(trail)) as source:
            # A cursor that cannot be written fails here, before any output.
            self._save(source)
            self._copy(source, source.batches())
            while follow:
                self._wait(_SECONDS_BETWEEN_LOOKS)
                self._copy(source, self._once_available(source))

    def _source(self, trail: str) -> Source:
        position = self._cursor.position if self._cursor else {}
        try:
            if not is_postgres(trail):
                return NewLines(trail, position, self._warn)
            from .export_postgres import NewRows

            return NewRows(trail, position)
        except (ValueError, TypeError, AttributeError):
            if self._cursor is None:
                raise
            raise self._cursor.damaged() from None

    def _once_available(self, source: Source) -> Iterator[list[bytes]]:
        warned = False
        while True:
            try:
                return (yield from source.batches())
            except Unavailable as error:
                if not warned:
                    self._warn(f"{error}; trying again")
                warned = True
                self._wait(_SECONDS_BETWEEN_LOOKS)

    def _copy(self, source: Source, batches: Iterator[list[bytes]]) -> None:
        for lines in batches:
            text = b"".join(self._records(lines))
            if self._out.isatty():
                text = printable(text.decode(), lines=True).encode()
            # An unbuffered stream may take only a part.
            rest = memoryview(text)
            while rest:
                rest = rest[self._out.write(rest) :]
            self._out.flush()
            self._unsaved = True
            if time.monotonic() - self._saved_at > _SECONDS_BETWEEN_SAVES:
                self._save(source)
        self._save(source)

    def _records(self, lines: list[bytes]) -> Iterator[bytes]:
        for line in lines:
            try:
                record = orjson.loads(line)
            except ValueError:
                record = None
            if type(record) is dict and "event" in record:
                if is_selected(record, self._where):
                    yield line.rstrip() + b"\n"
            elif line.strip() and not is_torn(line):
                self._warn("a line that is no record was left out; run `bitjang audit verify`")

    def _save(self, source: Source) -> None:
        if self._cursor and self._unsaved:
            self._wait_for_delivery()
            self._cursor.save(source.position())
            self._unsaved, self._saved_at = False, time.monotonic()

    def _wait_for_delivery(self) -> None:
        """A write returns as soon as the kernel has the bytes, and they can still be lost there."""
        if (fd := self._descriptor()) is None:
            return
        mode = os.fstat(fd).st_mode
        if stat.S_ISREG(mode):
            os.fsync(fd)
        while stat.S_ISFIFO(mode) and _unread(fd):
            try:
                self._wait(0.01)
            except BrokenPipeError:
                if _unread(fd):
                    raise

    def _wait(self, seconds: float) -> None:
        """Raises BrokenPipeError as soon as the reader has gone."""
        watched = select.poll()
        if (fd := self._descriptor()) is not None:
            watched.register(fd, 0)
        if watched.poll(seconds * 1000):
            raise BrokenPipeError(errno.EPIPE, os.strerror(errno.EPIPE))

    def _descriptor(self) -> int | None:
        try:
            return self._out.fileno()
        except UnsupportedOperation:
            return None


def _unread(pipe: int) -> bool:
    return any(ioctl(pipe, FIONREAD, bytes(4)))
