"""Says whether a new entry would give git a repository whose settings a tool has written.

In a work tree, that takes the name `.git` or `HEAD`. In a git folder, git itself uses `HEAD` in
many places, so there it is only kept apart from the names that hold settings. `objects` and `refs`
cannot serve for this: git accepts a socket for either, and the server does not make sockets.
"""

from __future__ import annotations

import fcntl
import os
import stat
from contextlib import ExitStack

from ..paths import within
from .plan import Grants

_SETTINGS = ("commondir", "config", "hooks")
_MARKS = {name.lower().encode(): name for name in (".git", "HEAD", *_SETTINGS)}


def makes_repository(grants: Grants, folder: str, fd: int, name: str, held: ExitStack) -> bool:
    """`fd` holds `folder`. The answer stays true while `held` is open. Raises OSError."""
    if (mark := _MARKS.get(_plain(name))) is None:
        return False
    guarded = (*grants.no_new_repositories, *grants.git_folders)
    nearest = max((each for each in guarded if within(folder, each)), key=len, default=None)
    if nearest is None:
        return False
    if mark != ".git" and nearest in grants.git_folders:
        # At the top, mounts protect the settings.
        is_refused = folder != nearest and _joins_head_and_settings(fd, mark, held)
    else:
        is_refused = mark not in _SETTINGS
    return is_refused and is_same_name(fd, name, mark)


def _joins_head_and_settings(folder: int, mark: str, held: ExitStack) -> bool:
    if _kind(folder, mark) not in (None, stat.S_IFSOCK):
        return False
    # Another sandbox's server may be about to make the other name.
    lock = os.open(".", os.O_RDONLY, dir_fd=folder)
    held.callback(os.close, lock)
    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    return any(_kind(folder, other) for other in (_SETTINGS if mark == "HEAD" else ["HEAD"]))


def _kind(folder: int, name: str) -> int | None:
    try:
        return stat.S_IFMT(os.lstat(name, dir_fd=folder).st_mode)
    except FileNotFoundError:
        return None


def _plain(name: str) -> bytes:
    """Some file systems ignore case, final dots and spaces, or invisible characters."""
    return name.upper().casefold().encode("ascii", "ignore").rstrip(b". ")


def is_same_name(folder: int, name: str, other: str) -> bool:
    """Whether `folder` takes the two for one name. Only trying tells on every file system."""
    if name == other or _plain(name) != _plain(other):
        return name == other
    prefix = f".bitjang-{os.urandom(8).hex()}-"
    os.close(os.open(prefix + name, os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder))
    try:
        os.unlink(prefix + other, dir_fd=folder)
    except FileNotFoundError:
        os.unlink(prefix + name, dir_fd=folder)  # This raises if the tool has removed it.
        return False
    return True
