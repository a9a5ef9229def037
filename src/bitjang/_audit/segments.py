"""The files that one trail is spread over, by its own rotation or by logrotate's."""

from __future__ import annotations

import gzip
import io
import os
import re
import zlib
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from math import inf
from typing import BinaryIO, NamedTuple

from .chain import Seal, is_torn, seal_of

# Called with the amount read so far, and the total.
Progress = Callable[[int, int], None]
# Some lines of a trail: the file or table, the number of the first line there, and the lines.
Batch = tuple[str, int, list[bytes]]
# Looks up the first record of the file at a path.
FirstSeal = Callable[[str], Seal | None]

# Reading a file can raise any of these; the last two for a damaged gzip.
UNREADABLE = (OSError, EOFError, zlib.error)

_ROTATED = r"([.-]\d[\d._TZ-]*|\.old)?(\.gz)?"


class Segment(NamedTuple):
    first: Seal | None
    path: str
    # Other files that begin with the same record, and so are not read.
    copies: tuple[str, ...] = ()


def files_of(path: str) -> list[str]:
    """`path` and its rotated files, such as NAME.1, NAME.2.gz and NAME-20260131, if they exist."""
    folder, name = os.path.split(os.path.realpath(path) if os.path.islink(path) else path)
    pattern = re.compile(re.escape(name) + _ROTATED)
    found = [os.path.join(folder, n) for n in os.listdir(folder or ".") if pattern.fullmatch(n)]
    return sorted(filter(os.path.isfile, found))


@contextmanager
def lines_of(path: str) -> Iterator[tuple[BinaryIO, BinaryIO]]:
    """The file's lines, and the file itself, whose position tells the progress."""
    with open(path, "rb", buffering=1 << 16) as raw:
        if path.endswith(".gz"):
            with io.BufferedReader(gzip.GzipFile(fileobj=raw), 1 << 16) as unpacked:
                yield unpacked, raw
        else:
            yield raw, raw


def first_seal(path: str) -> Seal | None:
    try:
        with lines_of(path) as (lines, _):
            return next(filter(None, map(seal_of, lines)), None)
    except UNREADABLE:
        return None


def in_order(paths: list[str], first_of: FirstSeal = first_seal) -> list[Segment]:
    """Oldest first, by content and not by name. Of a file and its copy, the larger stays."""
    alike: dict[Seal | str, list[str]] = {}
    for path in sorted(paths, key=lambda path: (path.endswith(".gz"), -size_of(path))):
        alike.setdefault(first_of(path) or os.path.realpath(path), []).append(path)
    chosen = [
        Segment(None if isinstance(first, str) else first, path, tuple(copies))
        for first, (path, *copies) in alike.items()
    ]
    return sorted(chosen, key=lambda each: (each.first.seq if each.first else inf, each.path))


def size_of(path: str) -> int:
    try:
        return os.path.getsize(path)
    except OSError:
        return 0


def read_tail(fd: int, size: int) -> tuple[Seal | None, list[bytes]]:
    """The last seal in a plain file, and its last lines from the sealed one on."""
    window = 512
    while True:
        start = max(0, size - window)
        lines = io.BytesIO(os.pread(fd, size - start, start)).readlines()
        for index in reversed(range(len(lines))):
            if last := seal_of(lines[index]):
                return last, lines[index:]
        if start == 0:
            return None, lines
        window *= 16


def torn_end(lines: list[bytes]) -> bytes:
    """The torn lines that `lines` ends with."""
    count = len(lines)
    while count and is_torn(lines[count - 1]):
        count -= 1
    return b"".join(lines[count:])


def last_seal_in_gzip(path: str) -> Seal | None:
    """The last seal that can be read. Damage must stop no call, and `verify` reports it."""
    tail: deque[bytes] = deque(maxlen=100)
    with suppress(gzip.BadGzipFile, EOFError, zlib.error), lines_of(path) as (lines, _):
        tail.extend(lines)
    return next(filter(None, map(seal_of, reversed(tail))), None)
