"""A worker's $TMPDIR in the Landlock tier: a real folder, which the fork server removes.

The server is not confined, so it must not follow a link that a tool left in the folder or in its
place. It therefore works through descriptors.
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
    """Deletes all in `top`. Subfolders are first moved up to it, so any depth can be handled."""
    with suppress(OSError):
        os.chmod(top, 0o700)
        pending = _clear(top, top)
        while pending:
            path = pending.pop()
            with _opened(path) as folder:
                pending += _clear(folder, top)
            os.rmdir(path)


def _clear(folder: str, top: str) -> list[str]:
    """Deletes the files in `folder`, and moves its subfolders to `top`. Returns their paths."""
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
    """Yields a path to the folder that no link can redirect, after making it accessible."""
    fd = os.open(path, _FOLDER_ITSELF)
    try:
        os.chmod(f"/proc/self/fd/{fd}", 0o700)
        yield f"/proc/self/fd/{fd}"
    finally:
        os.close(fd)
