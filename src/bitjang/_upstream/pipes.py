"""Reads and writes lines on an event loop. Unlike asyncio's pipes, these accept a plain file."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable

from .messages import MAX_MESSAGE_BYTES, OverlongLine

_CHUNK = 1 << 16
# This much of each end of an overlong line is kept, so that its id can still be found.
_KEPT_BYTES = 300
_MAX_BACKLOG = 4 * MAX_MESSAGE_BYTES


class LineReader:
    """Calls `on_line` with each line that is not blank. Too long a line is an `OverlongLine`."""

    def __init__(
        self, fd: int, on_line: Callable[[bytes], None], on_end: Callable[[], None]
    ) -> None:
        self._fd, self._on_line, self._on_end = fd, on_line, on_end
        self._loop = asyncio.get_running_loop()
        self._partial = bytearray()
        self._cut = self._closed = False
        try:
            self._loop.add_reader(fd, self._read)
        except OSError:  # A file cannot be waited for, and is always ready.
            self._loop.call_soon(self._read_file)

    def _read_file(self) -> None:
        if not self._closed:
            self._read()
            self._loop.call_soon(self._read_file)

    def _read(self) -> None:
        try:
            data = os.read(self._fd, _CHUNK)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        *ends, rest = (data or b"\n").split(b"\n")
        for end in ends:
            line = end
            if self._partial:
                self._add(end)
                line, self._cut = (OverlongLine if self._cut else bytes)(self._partial), False
                self._partial.clear()
            if line and not line.isspace() and not self._closed:
                self._on_line(line)
        self._add(rest)
        if not data and not self._closed:
            self.close()
            self._on_end()

    def _add(self, piece: bytes) -> None:
        self._partial += piece
        if self._cut or len(self._partial) > MAX_MESSAGE_BYTES:
            del self._partial[_KEPT_BYTES:-_KEPT_BYTES]
            self._cut = True

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._loop.remove_reader(self._fd)
            os.close(self._fd)


class Writer:
    """Never blocks. Calls `on_end` if the reader has gone, or has fallen too far behind."""

    def __init__(self, fd: int, on_end: Callable[[], None]) -> None:
        self._fd, self._on_end = fd, on_end
        self._loop = asyncio.get_running_loop()
        self._closed = self._waiting = False
        self.backlog = bytearray()
        os.set_blocking(fd, False)

    def write(self, data: bytes) -> None:
        if self._closed:
            return
        self.backlog += data
        if len(self.backlog) > _MAX_BACKLOG:
            self._end()
        elif not self._waiting:
            self._flush()

    def _flush(self) -> None:
        try:
            del self.backlog[: os.write(self._fd, self.backlog)]
        except BlockingIOError:
            pass
        except OSError:
            self._end()
            return
        if self.backlog and not self._waiting:
            self._loop.add_writer(self._fd, self._flush)
        elif self._waiting and not self.backlog:
            self._loop.remove_writer(self._fd)
        self._waiting = bool(self.backlog)

    def _end(self) -> None:
        self.close()
        self._loop.call_soon(self._on_end)

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self.backlog.clear()
            self._loop.remove_writer(self._fd)
            # A terminal shares this setting with the user's shell, so it is put back.
            os.set_blocking(self._fd, True)
            os.close(self._fd)
