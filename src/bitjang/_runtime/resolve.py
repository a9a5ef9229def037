"""Where a path really leads: the I/O behind the `path` rule."""

from __future__ import annotations

import ctypes
import errno
import os
import re
import sys
from collections.abc import Callable, Iterator
from functools import partial
from posixpath import normpath

_MAX_LINKS = 40
_CODEC = sys.getfilesystemencoding(), sys.getfilesystemencodeerrors()
_NOT_A_LINK = frozenset({errno.EINVAL, errno.ENOENT, errno.ENOTDIR})
# Linux's openat2, which Python does not wrap.
_OPENAT2, _AT_FDCWD, _RESOLVE_NO_SYMLINKS = 437, -100, 4
_open_unless_linked: Callable[..., int] | None = None
# It came with Linux 5.6, and the seccomp filter of an older system may kill whoever tries it.
_KERNEL = [int(number) for number in re.findall(r"\d+", os.uname().release)[:2]]
if sys.platform == "linux" and _KERNEL >= [5, 6] and os.uname().machine in ("x86_64", "aarch64"):
    _open_unless_linked = partial(
        ctypes.CDLL(None, use_errno=True).syscall, ctypes.c_long(_OPENAT2), ctypes.c_long(_AT_FDCWD)
    )
    # O_PATH opens nothing: a FIFO does not block, and closing it drops no lock on the file.
    _HOW = (ctypes.c_uint64 * 3)(os.O_PATH | os.O_CLOEXEC, 0, _RESOLVE_NO_SYMLINKS)
    _HOW_SIZE = ctypes.c_size_t(ctypes.sizeof(_HOW))


def resolve(path: str) -> str:
    """`path`, absolute and with no link left in it. A tail that does not exist is kept.

    Raises OSError where the answer is unknown: a loop of links, a folder that may not be searched.
    `os.path.realpath` either hides those errors or refuses a missing tail, so it will not do.
    """
    if _open_unless_linked and path[:1] == "/" != path[1:2] and "\0" not in path:
        # Most paths exist and hold no link, which the kernel can confirm in one step. The walk
        # would add a quarter to the time of `run.check`. The tests hold both ways to one answer.
        descriptor = _open_unless_linked(path.encode(*_CODEC), _HOW, _HOW_SIZE)
        if descriptor >= 0:
            os.close(descriptor)
            return normpath(path)
        # It met no link before the part that is missing, and only `..` could lead out of that.
        if ctypes.get_errno() == errno.ENOENT and ".." not in path:
            return normpath(path)
    *_, found = _walk(path)
    return found


def leads_through_proc(path: str) -> bool:
    """A link such as /proc/self/cwd leads each process to a different file."""
    try:
        return any(step.startswith("/proc/") for step in _walk(path))
    except OSError as error:
        # A program that follows links itself may follow more of them than the kernel does.
        return error.errno == errno.ELOOP
    except ValueError:  # No process can open a path with a NUL.
        return False


def _walk(path: str) -> Iterator[str]:
    """Each entry that the kernel would look at, and last of all where the path leads."""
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
            yield step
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
    yield found or "/"
