"""Makes a worker's new files, folders and links for it, where it must not make a git repository.

Landlock cannot refuse a name. So in those folders it refuses every new entry, and the fork server
makes each one whose name is harmless, in the very folder that it checked. Any other call is left to
the kernel. That is safe, since a path that the tool swaps meanwhile only meets Landlock.
"""

from __future__ import annotations

import ctypes
import errno
import fcntl
import os
import stat
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

from ..linux import check_errno, libc
from ..paths import within_any
from . import namespaces
from .paused_call import AT_EMPTY_PATH, AT_FDCWD, AT_SYMLINK_FOLLOW, PausedCall, signed
from .plan import Plan, server_creates_in
from .repository_names import is_same_name, makes_repository

_MAX_LINKS = 40
_RENAME_NOREPLACE, _RENAME_EXCHANGE = 1, 2
_CAPABILITY_HEADER = struct.pack("Ii", 0x20080522, 0)
# These let the server look into a worker and enter its mounts. None overrides a file's mode.
_SYS_CHROOT, _SYS_PTRACE, _SYS_ADMIN = 1 << 18, 1 << 19, 1 << 21
_REPOSITORY = (
    "blocked by the sandbox: {} was not made, since git would take its folder for a repository, "
    "whose settings can run commands outside the sandbox. Make a repository or a clone under /tmp "
    "instead, or ask the user to make it"
)
_PROTECTED = "blocked by the sandbox: {} is protected, and was left as it is"


class _LeftToKernel(Exception):
    """The call is not one to make for the worker. The kernel allows it, or gives its own error."""


class _Entry(NamedTuple):
    """A name in an open folder. `name` keeps any slashes that followed it."""

    fd: int
    folder: str
    name: bytes

    @property
    def path(self) -> str:
        return os.path.join(self.folder, os.fsdecode(self.name).rstrip("/"))

    def exists(self) -> bool:
        with suppress(OSError):
            os.lstat(self.name, dir_fd=self.fd)
            return True
        return False


class Creator:
    """Serves one worker. `tell` is given the reason for each name that is refused.

    `may_change` says whether the process with an id may write the file that a descriptor holds.
    """

    def __init__(
        self,
        plan: Plan,
        temporary: Sequence[str],
        may_change: Callable[[int, int], bool],
        tell: Callable[[str], None],
    ) -> None:
        self._grants, self._may_change, self._tell = plan.grants, may_change, tell
        self._protected: dict[str, list[str]] = {}
        for folder, name in map(os.path.split, (*plan.read_only, *plan.hidden)):
            self._protected.setdefault(folder, []).append(name)
        self._renameat2 = plan.host.number_of("renameat2")
        writable = (*plan.grants.write, *temporary)
        self._folders = [folder for folder in writable if server_creates_in(plan, folder)]
        # Effective, permitted and inheritable, and then the same for the higher capabilities.
        self._all_capabilities = (ctypes.c_uint32 * 6)()
        check_errno(libc.capget(_CAPABILITY_HEADER, self._all_capabilities), "capget")
        self._few_capabilities = few = (ctypes.c_uint32 * 6)(*self._all_capabilities)
        few[0], few[3] = _SYS_CHROOT | _SYS_PTRACE | _SYS_ADMIN, 0

    def answer(self, call: PausedCall, name: str) -> int | None:
        """Returns the call's result, or None to leave it to the kernel. Raises OSError."""
        check_errno(libc.capset(_CAPABILITY_HEADER, self._few_capabilities), "capset")
        try:
            return self._make(call, *_as_at_call(name, call.args))
        except _LeftToKernel:
            return None
        finally:
            libc.capset(_CAPABILITY_HEADER, self._all_capabilities)

    def _make(self, call: PausedCall, name: str, args: Sequence[int]) -> int:
        if name == "openat":
            return self._open(call, signed(args[0]), _path(call, args[1]), signed(args[2]), args[3])
        if name == "renameat2":
            old, new = (self._entry(call, *at, moves=True) for at in (args[:2], args[2:4]))
            _rename(call, self._renameat2, old, new, args[4])
        elif name == "linkat":
            _link(call, args[0], args[1], self._entry(call, *args[2:4]), signed(args[4]))
        elif name == "symlinkat":
            target, new = _path(call, args[0]), self._entry(call, *args[1:3])
            os.symlink(target, new.name, dir_fd=new.fd)
        else:
            new, mode = self._entry(call, *args[:2]), args[2] & 0o171777
            if name == "mknodat" and stat.S_IFMT(mode) not in (0, stat.S_IFREG, stat.S_IFIFO):
                raise _LeftToKernel
            with _callers_umask(call):
                (os.mkdir if name == "mkdirat" else os.mknod)(new.name, mode, dir_fd=new.fd)
        return 0

    def _open(self, call: PausedCall, start: int, path: bytes, flags: int, mode: int) -> int:
        if flags & (os.O_PATH | os.O_DIRECTORY):
            raise _LeftToKernel
        for _ in range(_MAX_LINKS):
            entry = _locate(call, start, path)
            try:
                kind = stat.S_IFMT(os.lstat(entry.name, dir_fd=entry.fd).st_mode)
            except OSError:
                kind = None
            if kind != stat.S_IFLNK or flags & (os.O_EXCL | os.O_NOFOLLOW):
                break
            path = os.path.join(os.fsencode(entry.folder), os.readlink(entry.name, dir_fd=entry.fd))
        # A file that exists is opened here too, or its removal just now would fail the call.
        if kind not in (None, stat.S_IFREG) and not flags & os.O_EXCL:
            raise _LeftToKernel
        self._admit(call, entry)
        # Whatever has taken the file's place by now is not followed, and cannot block the server.
        safe = flags | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
        with _callers_umask(call):
            fd = call.keep(os.open(entry.name, safe, mode & 0o1777, dir_fd=entry.fd))
        fcntl.fcntl(fd, fcntl.F_SETFL, flags)
        try:
            return call.hand_over(fd, flags)
        except OSError as error:
            # A caller that is out of descriptors may try again, with O_EXCL.
            if error.errno == errno.EMFILE and kind is None:
                os.unlink(entry.name, dir_fd=entry.fd)
            raise

    def _entry(self, call: PausedCall, start: int, address: int, *, moves: bool = False) -> _Entry:
        entry = _locate(call, signed(start), _path(call, address))
        self._admit(call, entry, moves=moves)
        return entry

    def _admit(self, call: PausedCall, entry: _Entry, *, moves: bool = False) -> None:
        """Raises unless the server may make `entry`. Its folder's mount decides the rest."""
        if not (within_any(entry.folder, self._folders) and self._may_change(call.pid, entry.fd)):
            raise _LeftToKernel
        call.check_still_paused()
        folder, name = os.path.split(path := entry.path)
        # A missing path may have no mount. Any mount goes when its file is removed outside.
        kept = self._protected.get(folder, ())
        is_protected = any(is_same_name(entry.fd, name, other) for other in kept)
        if not (is_protected or makes_repository(self._grants, folder, entry.fd, name, call)):
            return
        if (exists := entry.exists()) and not moves:
            raise _LeftToKernel  # It can open the one that is there, and make no other.
        self._tell((_PROTECTED if is_protected or exists else _REPOSITORY).format(path))
        raise PermissionError(errno.EACCES, "")


def _as_at_call(name: str, args: Sequence[int]) -> tuple[str, Sequence[int]]:
    """Rewrites a call in its newest form."""
    match name:
        case "open" | "mkdir" | "mknod":
            return f"{name}at", (AT_FDCWD, *args)
        case "creat":
            return "openat", (AT_FDCWD, args[0], os.O_CREAT | os.O_WRONLY | os.O_TRUNC, args[1])
        case "symlink":
            return "symlinkat", (args[0], AT_FDCWD, args[1])
        case "link" | "rename":
            newest = "linkat" if name == "link" else "renameat2"
            return newest, (AT_FDCWD, args[0], AT_FDCWD, args[1], 0)
        case "renameat":
            return "renameat2", (*args[:4], 0)
    return name, args


def _path(call: PausedCall, address: int) -> bytes:
    try:
        return call.path_at(address)
    except (OSError, OverflowError):
        raise _LeftToKernel from None


def _locate(call: PausedCall, start: int, path: bytes) -> _Entry:
    cut = path.rstrip(b"/").rfind(b"/") + 1
    if path[cut:].strip(b"/") in (b"", b".", b".."):
        raise _LeftToKernel
    try:
        fd = call.open(start, path[:cut])
        return _Entry(fd, os.readlink(f"/proc/self/fd/{fd}"), path[cut:])
    except OSError:
        raise _LeftToKernel from None


def _link(call: PausedCall, start: int, address: int, new: _Entry, flags: int) -> None:
    path = _path(call, address)
    if flags & ~(AT_SYMLINK_FOLLOW | AT_EMPTY_PATH) or not (path or flags & AT_EMPTY_PATH):
        raise _LeftToKernel
    # The kernel links only within one mount, so nothing read-only gains a writable name.
    old = call.open(signed(start), path, follow=bool(flags & AT_SYMLINK_FOLLOW))
    os.link(f"/proc/self/fd/{old}", new.name, dst_dir_fd=new.fd, follow_symlinks=True)


def _rename(call: PausedCall, number: int, old: _Entry, new: _Entry, flags: int) -> None:
    """A folder cannot bring a repository in, since mounts bound the places that refuse one."""
    if (flags := signed(flags)) & ~(_RENAME_NOREPLACE | _RENAME_EXCHANGE):
        raise _LeftToKernel
    # The kernel refuses to move a mount point only if the mount is the renaming process's own.
    home = call.keep(namespaces.open_own("mnt"))
    namespaces.join(call.keep(os.open(f"/proc/{call.pid}/ns/mnt", os.O_RDONLY)), namespaces.NEWNS)
    try:
        check_errno(libc.syscall(number, old.fd, old.name, new.fd, new.name, flags), "rename")
    finally:
        namespaces.join(home, namespaces.NEWNS)


@contextmanager
def _callers_umask(call: PausedCall) -> Iterator[None]:
    status = os.read(call.keep(os.open(f"/proc/{call.pid}/status", os.O_RDONLY)), 256)
    own = os.umask(int(status.partition(b"\nUmask:\t")[2][:4], 8))
    try:
        yield
    finally:
        os.umask(own)
