"""Stands something in for a missing path under `hide` or `read_only`, as a mount needs a real one.

A placeholder is a file that sets nothing, or else an empty folder, which git does not see. It is
marked with the sticky bit. Removing one lifts its mount in every sandbox, so each holds a shared
lock on it, and the last removes it.
"""

from __future__ import annotations

import fcntl
import os
import stat
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from fnmatch import fnmatchcase

from .granted_files import open_exact

# Programs stop if one of these is a folder, and `cp` would copy into it. With this content they
# change nothing. The first match counts.
_FILES = {
    "*.d": None,
    "commondir": b".\n",
    "*mcp.json": b'{"mcpServers": {}}\n',
    "*.json": b"{}\n",
    **dict.fromkeys(("config.worktree", ".gitmodules", ".gitconfig", ".gitattributes"), b""),
    **dict.fromkeys(("*.env", ".env.*", ".*rc", "*.toml", "*.yaml", "*.yml", "*.md"), b""),
}
_TRIES, _PAUSE_SECONDS = 50, 0.002


def content_for(path: str) -> bytes | None:
    """What a placeholder at `path` holds, or None if it is a folder."""
    name = os.path.basename(path)
    return next((_FILES[pattern] for pattern in _FILES if fnmatchcase(name, pattern)), None)


def is_placeholder(path: str) -> bool:
    try:
        status = os.lstat(path)
        if status.st_mode & (stat.S_ISVTX | stat.S_IWOTH) != stat.S_ISVTX:
            return False
        if stat.S_ISDIR(status.st_mode):
            return not os.listdir(path)
        if not stat.S_ISREG(status.st_mode) or (content := content_for(path)) is None:
            return False
        with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            return file.read(len(content) + 1) in (b"", content)
    except OSError:
        return False


@contextmanager
def held(paths: Iterable[str]) -> Iterator[None]:
    """Each of `paths` exists until this ends. Raises OSError."""
    with ExitStack() as stack:
        for path in paths:
            folder, name = os.path.split(path)
            if (parent := open_exact(folder)) is None:
                raise OSError(f"{path} cannot be protected: its folder has gone, or is a link")
            stack.callback(os.close, parent)
            # No link that a running tool makes can redirect this name.
            entry = f"/proc/self/fd/{parent}/{name}"
            try:
                fd = _lock(entry)
            except OSError as error:
                raise OSError(f"{path} cannot be protected: {error.strerror}") from None
            if fd is not None:
                stack.callback(_release, entry, fd)
        yield


def _lock(path: str) -> int | None:
    """Locks the placeholder at `path`, making it if need be. None if a real file is there."""
    for _ in range(_TRIES):
        if not os.path.lexists(path):
            with suppress(FileExistsError):
                _make(path)
        if is_placeholder(path):
            with suppress(FileNotFoundError, BlockingIOError), ExitStack() as stack:
                fd = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
                stack.callback(os.close, fd)
                fcntl.flock(fd, fcntl.LOCK_SH | fcntl.LOCK_NB)
                if _is_at(path, fd):
                    stack.pop_all()
                    return fd
        elif os.path.lexists(path) and not is_placeholder(path):
            return None
        time.sleep(_PAUSE_SECONDS)  # Another sandbox is removing it just now.
    raise OSError(0, "another program keeps it locked")


def _make(path: str) -> None:
    if (content := content_for(path)) is None:
        os.mkdir(path, 0o755 | stat.S_ISVTX)
    else:
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        with open(os.open(path, flags, 0o644 | stat.S_ISVTX), "wb") as file:
            file.write(content)


def _release(path: str, fd: int) -> None:
    with suppress(OSError):
        fcntl.flock(fd, fcntl.LOCK_UN)
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if _is_at(path, fd) and is_placeholder(path):
            (os.rmdir if os.path.isdir(fd) else os.unlink)(path)
        fcntl.flock(fd, fcntl.LOCK_UN)
    os.close(fd)


def _is_at(path: str, fd: int) -> bool:
    return os.path.samestat(os.lstat(path), os.fstat(fd))
