"""Builds the namespace tier's file system: an empty root with only the plan's paths mounted."""

from __future__ import annotations

import ctypes
import os
import stat
import struct
from contextlib import suppress
from typing import Literal

from ..linux import check_errno, libc
from ..paths import outermost, within_any
from .granted_files import DEVICES, SHARED_MEMORY, entries_without_state, open_exact
from .plan import Plan

TEMP_FOLDER = "/bitjang-sandbox/tmp"

# The new root is put together over this folder. All sources are opened before it is covered.
_NEW_ROOT = "/dev"
_STREAMS = {"fd": "", "stdin": "/0", "stdout": "/1", "stderr": "/2"}

_MS_NOSUID, _MS_NODEV, _MS_BIND, _MS_REC = 0x2, 0x4, 0x1000, 0x4000
_MS_UNBINDABLE, _MS_PRIVATE = 1 << 17, 1 << 18
_MNT_DETACH = 2
_MOUNT_SETATTR, _AT_FDCWD, _AT_RECURSIVE = 442, -100, 0x8000
_ATTR_RDONLY, _ATTR_NOSUID = 0x1, 0x2

_mount = libc.mount
_mount.argtypes = (*[ctypes.c_char_p] * 3, ctypes.c_ulong, ctypes.c_char_p)

# A "filtered" folder holds the audit or the store. It is replaced by an empty folder, into which
# its other entries are mounted one by one.
_Kind = Literal["read", "write", "filtered"]


def enter(plan: Plan, cwd: str) -> None:
    """Builds the file system, and makes it this process's root."""
    _call_mount(None, "/", None, _MS_REC | _MS_PRIVATE)
    kinds, links = _what_to_mount(plan)
    # These are never closed. While a file is open its inode number is not reused, which
    # `planner.fingerprint` relies on to notice a replaced file.
    opened = {path: fd for path in kinds if (fd := open_exact(path)) is not None}
    for path in (*plan.read_only, *plan.state_folders):
        if path in kinds and path not in opened:
            raise OSError(f"{path} cannot be protected: it has gone, or has become a link")

    mount("tmpfs", _NEW_ROOT, "mode=755")
    _call_mount(None, _NEW_ROOT, None, _MS_UNBINDABLE)
    for folder in (TEMP_FOLDER, SHARED_MEMORY, "/proc"):
        os.makedirs(_NEW_ROOT + folder)
    # The kernel lets a worker mount its own /proc only if a whole one is already mounted.
    mount("proc", f"{_NEW_ROOT}/proc", "")
    for path in sorted(opened):
        _attach(path, kinds[path], opened[path])
    whole = [path for path in opened if kinds[path] != "filtered"]
    filtered = [path for path in opened if kinds[path] == "filtered"]
    for link, target in links.items():
        if os.path.dirname(link) in filtered or not within_any(link, whole):
            with suppress(FileExistsError):
                os.makedirs(os.path.dirname(_NEW_ROOT + link), exist_ok=True)
                os.symlink(target, _NEW_ROOT + link)
    if not within_any(cwd, (*whole, "/proc")):
        os.makedirs(_NEW_ROOT + cwd, exist_ok=True)
    for folder in (*filtered, ""):
        restrict(_NEW_ROOT + folder, writable=False, recursive=False)

    os.chdir(_NEW_ROOT)
    check_errno(libc.syscall(_pivot_root(), b".", b"."), "pivot_root")
    check_errno(libc.umount2(b".", _MNT_DETACH), "umount")
    os.chdir("/")


def mount(kind: str, folder: str, options: str) -> None:
    _call_mount(kind, folder, kind, _MS_NOSUID | _MS_NODEV, options)


def restrict(path: str, *, writable: bool, recursive: bool = True) -> None:
    """Turns off set-user-id on the mount at `path`, and makes it read-only unless `writable`."""
    wanted = struct.pack("4Q", _ATTR_NOSUID | (0 if writable else _ATTR_RDONLY), 0, 0, 0)
    flags, size = _AT_RECURSIVE * recursive, ctypes.c_size_t(len(wanted))
    result = libc.syscall(_MOUNT_SETATTR, _AT_FDCWD, os.fsencode(path), flags, wanted, size)
    check_errno(result, f"restrict {path}")


def _what_to_mount(plan: Plan) -> tuple[dict[str, _Kind], dict[str, str]]:
    """Returns how each path is to be mounted, and the symbolic links to recreate."""
    write = plan.grants.write
    links = {f"/dev/{name}": f"/proc/self/fd{tail}" for name, tail in _STREAMS.items()}
    links.update((*plan.layout.links, *plan.grants.links))
    readable = [*plan.layout.runtime, *plan.grants.read]
    if "/" in readable:
        readable.remove("/")
        readable += _split_off_links([f"/{name}" for name in os.listdir("/")], links)
        own = ("/dev", "/proc", os.path.dirname(TEMP_FOLDER))
        readable = [path for path in readable if path not in own]
    read = [path for path in outermost(readable) if not within_any(path, write)]
    kinds: dict[str, _Kind] = dict.fromkeys((*read, *DEVICES, *plan.read_only), "read")
    kinds.update(dict.fromkeys((*write, *plan.unrenamable), "write"))
    for folder in plan.state_folders:
        if within_any(folder, (*read, *write)):
            kinds[folder] = "filtered"
            writable = within_any(folder, write) and not within_any(folder, plan.read_only)
            for entry in _split_off_links(entries_without_state(folder, plan), links):
                kinds.setdefault(entry, "write" if writable else "read")
    return kinds, links


def _split_off_links(paths: list[str], links: dict[str, str]) -> list[str]:
    """Adds the symbolic links among `paths` to `links`, and returns the other paths."""
    links.update((path, os.readlink(path)) for path in paths if os.path.islink(path))
    return [path for path in paths if path not in links]


def _attach(path: str, kind: _Kind, fd: int) -> None:
    """Mounts the open file `fd` at `path` in the new root."""
    target = _NEW_ROOT + path
    if not os.path.lexists(target):
        os.makedirs(os.path.dirname(target), exist_ok=True)
        if stat.S_ISDIR(os.fstat(fd).st_mode):
            os.mkdir(target)
        else:
            os.mknod(target)
    # A running tool may have put a symbolic link on the way to the target.
    target_fd = open_exact(target)
    if target_fd is None:
        raise OSError(f"{path} changed while the sandbox was being set up")
    if kind == "filtered":
        mount("tmpfs", f"/proc/self/fd/{target_fd}", "mode=755")
    else:
        _call_mount(f"/proc/self/fd/{fd}", f"/proc/self/fd/{target_fd}", None, _MS_BIND | _MS_REC)
        restrict(target, writable=kind == "write")
    os.close(target_fd)


def _call_mount(
    source: str | None, target: str, kind: str | None, flags: int, options: str | None = None
) -> None:
    texts = [
        None if text is None else os.fsencode(text) for text in (source, target, kind, options)
    ]
    check_errno(_mount(*texts[:3], flags, texts[3]), f"mount {kind or target}")


def _pivot_root() -> int:
    # This is imported late, since a fork server loads this module before it has site-packages.
    from .seccomp import syscall_number

    return syscall_number("pivot_root")
