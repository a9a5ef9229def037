"""Where a path really leads: the I/O behind the `path` rule."""

from __future__ import annotations

import errno
import os

# Linux only. It opens nothing: a FIFO does not block, and closing it drops no lock on the file.
_O_PATH: int | None = getattr(os, "O_PATH", None)
_MAX_LINKS = 40
_NOT_A_LINK = frozenset({errno.EINVAL, errno.ENOENT, errno.ENOTDIR})


def resolve(path: str) -> str:
    """`path`, absolute and with no link left in it. A tail that does not exist is kept.

    Raises OSError where the answer is unknown: a loop of links, a folder that may not be searched.
    """
    if _O_PATH is not None:
        try:
            descriptor = os.open(path, _O_PATH)
            try:
                found = os.readlink(f"/proc/self/fd/{descriptor}")
            finally:
                os.close(descriptor)
        except OSError:
            pass  # The walk tells a missing tail, or a missing /proc, from a real failure.
        else:
            if found[0] == "/" and not found.endswith(" (deleted)"):
                return found
    return _walk(path)


def _walk(path: str) -> str:
    if not path.startswith("/"):
        path = f"{os.getcwd()}/{path}"
    pending = path.split("/")[::-1]
    found = ""
    links = 0
    while pending:
        segment = pending.pop()
        if segment == "..":
            found = found.rpartition("/")[0]
        elif segment and segment != ".":
            step = f"{found}/{segment}"
            try:
                target = os.readlink(step)
            except OSError as error:
                if error.errno not in _NOT_A_LINK:
                    raise
                found = step
                continue
            links += 1
            if links > _MAX_LINKS:
                raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), path)
            if target.startswith("/"):
                found = ""
            pending += target.split("/")[::-1]
    return found or "/"
