"""Reads the lines of a trail's files that an export has not had yet.

A file is known by its first record, so its place is kept when it is renamed or compressed.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from hashlib import sha256
from typing import Any, BinaryIO, NamedTuple

from .._base.errors import Unavailable
from . import segments
from .chain import Seal, seal_of
from .cursor import count
from .reading import segments_of

_BATCH_BYTES = 1 << 18
# The end of a line, which holds its hash.
_TAIL_BYTES = 80
# A file that is being renamed can be missing from one listing, so its place is kept for a while.
_MISSING_KEPT = 100


class _Place(NamedTuple):
    """How far a file has been read."""

    offset: int = 0
    # A digest of the last bytes before the offset, and their number.
    tail: str = ""
    tail_bytes: int = 0
    # The size of its gzip, once that was read to the end.
    packed: int = 0


class NewLines:
    def __init__(self, path: str, position: dict[str, Any], warn: Callable[[str], None]) -> None:
        self._path, self._warn = path, warn
        self._seq = count(position.get("seq", 0))
        self._places = {
            first: _Place(count(at), str(tail), count(size, min(at, _TAIL_BYTES)), count(packed))
            for first, (at, tail, size, packed) in position.get("files", {}).items()
        }
        # By path, the file's state when its first record was looked up, and when it was last read.
        self._firsts: dict[str, tuple[object, Seal | None]] = {}
        self._read: dict[str, object] = {}

    def position(self) -> dict[str, Any]:
        """Just past the last batch that `batches` yielded."""
        return {"seq": self._seq, "files": {key: list(at) for key, at in self._places.items()}}

    def close(self) -> None:
        """No file stays open between two calls of `batches`."""

    def batches(self) -> Iterator[list[bytes]]:
        while True:
            listed = segments_of([self._path], self._first_seal)
            try:
                for first, path, _ in listed:
                    if first and self._read.get(path) != (state := _state(path)):
                        yield from self._rest_of(path, first)
                        self._read[path] = state
            except FileNotFoundError:
                # It was rotated since it was listed.
                self._firsts.clear()
                continue
            return self._forget_all_but(listed)

    def _first_seal(self, path: str) -> Seal | None:
        try:
            state = _state(path)
            if self._firsts.get(path, (None,))[0] != state:
                # `first_seal` takes a file that may not be read for an empty one.
                open(path, "rb").close()
                self._firsts[path] = state, segments.first_seal(path)
                if path.endswith(".gz") and not self._firsts[path][1]:
                    self._check_empty(path)
        except FileNotFoundError:
            return None
        except OSError as error:
            raise Unavailable(f"{path} cannot be read: {error.strerror}") from error
        return self._firsts[path][1]

    def _check_empty(self, path: str) -> None:
        # While the plain file is there, this one is still being written.
        if not os.path.exists(path.removesuffix(".gz")):
            try:
                with segments.lines_of(path) as (lines, _):
                    lines.read(1)
            except FileNotFoundError:
                raise
            except segments.UNREADABLE as error:
                self._warn(f"{path} cannot be read: {error}")

    def _rest_of(self, path: str, first: Seal) -> Iterator[list[bytes]]:
        try:
            with segments.lines_of(path) as (lines, raw):
                if next(filter(None, map(seal_of, lines)), None) != first:
                    raise FileNotFoundError
                packed = os.fstat(raw.fileno()).st_size if path.endswith(".gz") else 0
                key = first.hash.decode()
                if key not in self._places and 0 < self._seq < first.seq - 1:
                    gone = f"records {self._seq + 1} to {first.seq - 1}"
                    self._warn(f"{gone} were removed before they were exported")
                if not packed or packed != self._places.get(key, _Place()).packed:
                    yield from self._lines_after(key, lines, path)
                    self._places[key] = self._places[key]._replace(packed=packed)
        except FileNotFoundError:
            raise
        except segments.UNREADABLE as error:
            self._warn(f"{path} cannot be read: {getattr(error, 'strerror', None) or error}")

    def _lines_after(self, key: str, lines: BinaryIO, path: str) -> Iterator[list[bytes]]:
        place = self._places.setdefault(key, _Place())
        offset = place.offset
        lines.seek(max(0, offset - place.tail_bytes))
        if offset and _digest(lines.read(place.tail_bytes)) != place.tail:
            self._warn(f"{path} was cut or changed since it was exported, so all of it is repeated")
            offset = lines.seek(0)
        at_end = False
        while not at_end and (batch := lines.readlines(_BATCH_BYTES)):
            at_end = not batch[-1].endswith(b"\n")
            if at_end and not seal_of(batch[-1]):
                # It is still being written, or the next writer will mark it as torn.
                batch.pop()
            if batch:
                offset += sum(map(len, batch))
                tail = b"".join(batch[-2:])[-_TAIL_BYTES:]
                self._places[key] = _Place(offset, _digest(tail), len(tail))
                if last := next(filter(None, map(seal_of, reversed(batch))), None):
                    self._seq = last.seq
                yield batch

    def _forget_all_but(self, listed: list[segments.Segment]) -> None:
        present = {each.first.hash.decode() for each in listed if each.first}
        for key in [key for key in self._places if key not in present][:-_MISSING_KEPT]:
            del self._places[key]
        paths = {path for each in listed for path in (each.path, *each.copies)}
        self._firsts = {path: each for path, each in self._firsts.items() if path in paths}
        self._read = {path: each for path, each in self._read.items() if path in paths}


def _state(path: str) -> object:
    status = os.stat(path)
    return status.st_ino, status.st_size, status.st_ctime_ns


def _digest(tail: bytes) -> str:
    return sha256(tail).hexdigest()[:16]
