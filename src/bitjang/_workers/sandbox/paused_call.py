"""A worker's system call that seccomp has paused, as the fork server reads and answers it."""

from __future__ import annotations

import ctypes
import errno
import fcntl
import os
import re
import struct
from contextlib import ExitStack, suppress

from ..linux import check_errno, libc

AT_FDCWD, AT_SYMLINK_NOFOLLOW, AT_SYMLINK_FOLLOW, AT_EMPTY_PATH = -100, 0x100, 0x400, 0x1000

_RECEIVE, _SEND, _IS_VALID, _ADD_FD = 0xC0502100, 0xC0182101, 0x40082102, 0x40182103
_NOTICE = struct.Struct("QIIiIQ6Q")
_ANSWER = struct.Struct("QqiI")
_CONTINUE = 1
_OPENAT2, _RESOLVE_BENEATH, _RESOLVE_IN_ROOT = 437, 0x8, 0x10
_PATH_MAX = 4096
# The kernel gives up on a path with `..` if anything on the machine is renamed meanwhile.
_TRIES = 50
_OWN_LINK = re.compile(
    rb"/(?:proc/(?:thread-)?self|dev)/(?:fd/(\d+)|(?<=self/)cwd)(?:/+(.*))?", re.S
)


class PausedCall(ExitStack):
    """Reads the next call from `listener`. What it opens is closed when its `with` block ends."""

    def __init__(self, listener: int) -> None:
        super().__init__()
        notice = bytearray(_NOTICE.size)
        fcntl.ioctl(listener, _RECEIVE, notice)
        self._listener, self._memory = listener, -1
        self._id, self.pid, _, self.number, _, _, *self.args = _NOTICE.unpack(notice)

    def reply(self, result: int | None) -> None:
        """Ends the call with a result or a negated errno. With None, the kernel carries it out."""
        if result is None:
            answer = _ANSWER.pack(self._id, 0, 0, _CONTINUE)
        else:
            answer = _ANSWER.pack(self._id, max(result, 0), min(result, 0), 0)
        with suppress(OSError):
            fcntl.ioctl(self._listener, _SEND, answer)

    def check_still_paused(self) -> None:
        """Raises OSError if it is not, since `pid` may be another process by now."""
        fcntl.ioctl(self._listener, _IS_VALID, struct.pack("Q", self._id))

    def hand_over(self, fd: int, flags: int) -> int:
        """Gives the caller a copy of `fd`, and returns its number there."""
        request = bytearray(struct.pack("Q4I", self._id, 0, fd, 0, flags & os.O_CLOEXEC))
        return int(fcntl.ioctl(self._listener, _ADD_FD, request))

    def keep(self, fd: int) -> int:
        self.callback(os.close, fd)
        return fd

    def read(self, address: int, size: int) -> bytes:
        if self._memory < 0:
            self._memory = self.keep(os.open(f"/proc/{self.pid}/mem", os.O_RDONLY))
        return os.pread(self._memory, size, address)

    def path_at(self, address: int) -> bytes:
        path, end, _ = self.read(address, _PATH_MAX).partition(b"\0")
        if not end:
            raise OSError(errno.ENAMETOOLONG, "")
        return path

    def open(self, folder: int, path: bytes, *, follow: bool = True) -> int:
        """Opens `path` as the caller would resolve it, from its root, its cwd or `folder`."""
        if own := _OWN_LINK.fullmatch(path):
            folder, path = int(own[1] or AT_FDCWD), own[2] or b""
        start = "root" if path.startswith(b"/") else "cwd" if folder == AT_FDCWD else f"fd/{folder}"
        start, root = f"/proc/{self.pid}/{start}", f"/proc/{self.pid}/root"
        if not path:
            return self.keep(os.open(start, os.O_PATH))
        flags = os.O_PATH if follow else os.O_PATH | os.O_NOFOLLOW
        # An ordinary `open` would follow an absolute link from the server's root, not the worker's.
        if start != root:
            try:
                return self.keep(_open_under(start, path, flags, _RESOLVE_BENEATH))
            except OSError as error:
                if error.errno not in (errno.EXDEV, errno.EAGAIN):
                    raise
            path = os.path.join(os.readlink(start.encode()), path)
        for _ in range(_TRIES - 1):
            with suppress(BlockingIOError):
                return self.keep(_open_under(root, path, flags, _RESOLVE_IN_ROOT))
        return self.keep(_open_under(root, path, flags, _RESOLVE_IN_ROOT))


def signed(register: int) -> int:
    return (register + 2**31) % 2**32 - 2**31


def _open_under(folder: str, path: bytes, flags: int, resolve: int) -> int:
    how, start = struct.pack("3Q", flags, 0, resolve), os.open(folder, os.O_PATH)
    try:
        fd = libc.syscall(_OPENAT2, start, path, how, ctypes.c_size_t(len(how)))
        return check_errno(fd, "openat2")
    finally:
        os.close(start)
