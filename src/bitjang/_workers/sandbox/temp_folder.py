"""A worker's $TMPDIR in the lower tier: a real folder, which the unconfined server clears.

It is held by descriptor, so no link that a tool leaves in it, or in its place, is followed.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_FOLDER_ITSELF = os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW


class TempFolder:
    def __init__(self, parent: str) -> None:
        self.path = f"{parent}/bitjang-{os.urandom(8).hex()}"
        os.mkdir(self.path, 0o700)
        self.fd = os.open(self.path, _FOLDER_ITSELF)

    def remove(self) -> None:
        try:
            os.rmdir(self.path)
        except OSError:
            _empty(f"/proc/self/fd/{self.fd}")
            with suppress(OSError):
                os.rmdir(self.path)
        os.close(self.fd)


def _empty(top: str) -> None:
    """Each folder is moved up to `top` before it is emptied, so no depth is too great."""
    with suppress(OSError):
        os.chmod(top, 0o700)
        pending = _clear(top, top)
        while pending:
            path = pending.pop()
            with _opened(path) as folder:
                pending += _clear(folder, top)
            os.rmdir(path)


def _clear(folder: str, top: str) -> list[str]:
    moved = []
    for path in [f"{folder}/{name}" for name in os.listdir(folder)]:
        try:
            os.unlink(path)
        except IsADirectoryError:
            moved.append(f"{top}/{os.urandom(8).hex()}")
            with _opened(path):
                os.rename(path, moved[-1])
    return moved


@contextmanager
def _opened(path: str) -> Iterator[str]:
    """Even a folder that the tool made unreadable."""
    fd = os.open(path, _FOLDER_ITSELF)
    try:
        os.chmod(f"/proc/self/fd/{fd}", 0o700)
        yield f"/proc/self/fd/{fd}"
    finally:
        os.close(fd)
