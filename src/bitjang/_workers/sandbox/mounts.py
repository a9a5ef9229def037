"""Builds the namespace tier's file system: an empty root with only the plan's paths mounted."""

from __future__ import annotations

import ctypes
import os
import stat
import struct
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from typing import Literal

from ..linux import check_errno, libc
from ..paths import outermost, within, within_any
from .granted_files import (
    DEVICES,
    OWN_TERMINAL,
    SHARED_MEMORY,
    TERMINALS,
    entries_without_state,
    open_exact,
)
from .placeholders import content_for, is_placeholder
from .plan import MAX_FILE, Plan

TEMP_FOLDER, GIT_SETTINGS = "/bitjang-sandbox/tmp", "/bitjang-sandbox/gitconfig"

# The new root is put together over this folder. All sources are opened before it is covered.
_NEW_ROOT = "/dev"
# This is a file system of blank files while the new root is put together, and empty afterwards.
_BLANKS = _NEW_ROOT + TEMP_FOLDER
_HOSTS = "/etc/hosts"
_STREAMS = {"fd": "", "stdin": "/0", "stdout": "/1", "stderr": "/2"}

_MS_NOSUID, _MS_NODEV, _MS_BIND, _MS_REC = 0x2, 0x4, 0x1000, 0x4000
_MS_UNBINDABLE, _MS_PRIVATE, _MS_SLAVE = 1 << 17, 1 << 18, 1 << 19
_MNT_DETACH = 2
_MOUNT_SETATTR, _AT_FDCWD, _AT_RECURSIVE = 442, -100, 0x8000
_ATTR_RDONLY, _ATTR_NOSUID = 0x1, 0x2

_mount = libc.mount
_mount.argtypes = (*[ctypes.c_char_p] * 3, ctypes.c_ulong, ctypes.c_char_p)

# A "filtered" folder holds the audit or the store. It is replaced by an empty folder, into which
# its other entries are mounted one by one.
_Kind = Literal["read", "write", "filtered", "hidden", "link"]


def enter(plan: Plan, cwd: str, more_hosts: str, files: Mapping[str, str], held: ExitStack) -> None:
    """Builds the file system, with `files` and their text, and makes it this process's root.

    The files that the plan names stay open in `held`. While a file is open its inode number is not
    reused, which `planner.fingerprint` relies on to notice a replaced file.
    """
    _call_mount(None, "/", None, _MS_REC | _MS_PRIVATE)
    kinds, links = _what_to_mount(plan)
    others = (
        _NEW_ROOT,
        *kinds.keys() - {*plan.layout.installed},
        *plan.read_only,
        *plan.hidden,
        *plan.state_folders,
    )
    system = [path for path in kinds if kinds[path] == "read" and not within_any(path, others)]
    named = {*plan.grants.read, *plan.grants.write, *plan.read_only, *plan.hidden}
    named.update(plan.unrenamable, plan.state_folders)
    with ExitStack() as briefly:
        opened = {}
        for path in kinds.keys() - system:
            if (fd := open_exact(path, follow=kinds[path] != "link")) is not None:
                opened[path] = fd
                (held if path in named else briefly).callback(os.close, fd)
        for path in (*plan.read_only, *plan.state_folders, *plan.reserved):
            if path in kinds and path not in (*opened, *plan.grants.refused_by_name):
                raise OSError(f"{path} cannot be protected: it has gone, or has become a link")

        mount("tmpfs", _NEW_ROOT, "mode=755")
        _call_mount(None, _NEW_ROOT, None, _MS_UNBINDABLE)
        for folder in (TEMP_FOLDER, SHARED_MEMORY, TERMINALS, "/proc", "/tmp"):
            os.makedirs(_NEW_ROOT + folder)
        for path, text in files.items():
            with open(_NEW_ROOT + path, "xb") as file:
                file.write(os.fsencode(text))
        # The kernel lets a worker mount its own /proc only if a whole one is already mounted.
        mount("proc", f"{_NEW_ROOT}/proc", "")
        mount("tmpfs", _BLANKS, "mode=755")
        _attach_system(system)
        for path in sorted(opened):
            _attach(path, kinds[path], opened[path])
        if more_hosts:
            _extend_hosts(more_hosts)
        check_errno(libc.umount2(_BLANKS.encode(), _MNT_DETACH), "umount")
    whole = [*system, *(path for path in opened if kinds[path] != "filtered")]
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
    _call_mount(None, _NEW_ROOT, None, _MS_PRIVATE)

    os.chdir(_NEW_ROOT)
    check_errno(libc.syscall(plan.host.number_of("pivot_root"), b".", b"."), "pivot_root")
    check_errno(libc.umount2(b".", _MNT_DETACH), "umount")
    os.chdir("/")


def follow_the_machine() -> None:
    """Lets mounts that the machine makes later appear here, and none go the other way."""
    _call_mount(None, "/", None, _MS_REC | _MS_SLAVE)


class PrivateFolders:
    """The folders of which each worker gets its own. One that was granted is left as it is.

    Make this inside the new root, so that a worker has only the mounting left to do.
    """

    def __init__(self, plan: Plan) -> None:
        granted = (*plan.grants.read, *plan.grants.write)
        # A grant of / brings the machine's /tmp, but not its /dev.
        kept = ["/tmp"] * within_any("/tmp", granted) + [SHARED_MEMORY] * (SHARED_MEMORY in granted)
        self.temporary = tuple(f for f in (TEMP_FOLDER, "/tmp", SHARED_MEMORY) if f not in kept)
        self.has_terminals = not any(within(path, TERMINALS) for path in granted)
        self._options = f"size={min(MAX_FILE, plan.memory)},nr_inodes=200000,mode=700"
        # The ways to the grants that lie in each folder.
        self._entries = {
            folder: [(name, os.lstat(f"{folder}/{name}").st_mode) for name in os.listdir(folder)]
            for folder in self.temporary
        }

    def mount(self) -> None:
        for folder, entries in self._entries.items():
            # From the covered folder, a relative name still leads to what it held.
            os.chdir(folder)
            mount("tmpfs", folder, self._options)
            for name, mode in entries:
                target = f"{folder}/{name}"
                if stat.S_ISLNK(mode):
                    os.symlink(os.readlink(name), target)
                else:
                    (os.mkdir if stat.S_ISDIR(mode) else os.mknod)(target)
                    _call_mount(name, target, None, _MS_BIND | _MS_REC)
        os.chdir("/")
        if self.has_terminals:  # None of the machine's terminals appears among these.
            _call_mount(
                "devpts", TERMINALS, "devpts", _MS_NOSUID, "newinstance,ptmxmode=600,max=64"
            )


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
    links["/dev/ptmx"] = f"{TERMINALS}/ptmx"
    links.update((*plan.layout.links, *plan.grants.links))
    readable = [*plan.layout.runtime, *plan.grants.read]
    if "/" in readable:
        readable.remove("/")
        readable += _split_off_links([f"/{name}" for name in os.listdir("/")], links)
        own = ("/dev", "/proc", os.path.dirname(TEMP_FOLDER))
        readable = [path for path in readable if path not in own]
    read = [path for path in outermost(readable) if not within_any(path, write)]
    kinds: dict[str, _Kind] = dict.fromkeys(
        (*read, *DEVICES, OWN_TERMINAL, *plan.read_only), "read"
    )
    kinds.update((link, "link") for link in plan.grants.fixed_links if link in kinds)
    kinds.update(dict.fromkeys((*write, *plan.unrenamable), "write"))
    for folder in plan.state_folders:
        if within_any(folder, (*read, *write)):
            kinds[folder] = "filtered"
            writable = within_any(folder, write) and not within_any(folder, plan.read_only)
            for entry in _split_off_links(entries_without_state(folder, plan), links):
                kinds.setdefault(entry, "write" if writable else "read")
    for path in plan.hidden:
        if within_any(path, (*read, *write)):
            kinds = {other: kind for other, kind in kinds.items() if not within(other, path)}
            kinds[path] = "hidden"
    return kinds, links


def _split_off_links(paths: list[str], links: dict[str, str]) -> list[str]:
    """Adds the symbolic links among `paths` to `links`, and returns the other paths."""
    links.update((path, os.readlink(path)) for path in paths if os.path.islink(path))
    return [path for path in paths if path not in links]


def _attach_system(paths: list[str]) -> None:
    """Mounts installed files by name, which is quicker. No tool can put a link on their way."""
    for folder in {os.path.dirname(path) for path in paths}:
        os.makedirs(_NEW_ROOT + folder, exist_ok=True)
    for path in paths:
        try:
            is_folder = stat.S_ISDIR(os.stat(path).st_mode)
        except (FileNotFoundError, PermissionError):
            continue
        (os.mkdir if is_folder else os.mknod)(_NEW_ROOT + path)
        _call_mount(path, _NEW_ROOT + path, None, _MS_BIND | _MS_REC)
        restrict(_NEW_ROOT + path, writable=False)


def _attach(path: str, kind: _Kind, fd: int) -> None:
    """Mounts the open file `fd` at `path` in the new root."""
    target, is_folder = _NEW_ROOT + path, stat.S_ISDIR(os.fstat(fd).st_mode)
    if not os.path.lexists(target):
        os.makedirs(os.path.dirname(target), exist_ok=True)
        (os.mkdir if is_folder else os.mknod)(target)
    # A running tool may have put a symbolic link on the way to the target.
    target_fd = open_exact(target, follow=kind != "link")
    if target_fd is None:
        raise OSError(f"{path} changed while the sandbox was being set up")
    source, place = f"/proc/self/fd/{fd}", f"/proc/self/fd/{target_fd}"
    try:
        if kind == "filtered":
            mount("tmpfs", place, "mode=755")
            return
        if kind == "hidden":
            source = f"{_BLANKS}/{fd}"
            _make_blank(source, path, is_folder)
        _call_mount(source, place, None, _MS_BIND | _MS_REC)
        if kind != "link":
            restrict(target, writable=kind == "write")
    finally:
        os.close(target_fd)


def _make_blank(blank: str, hidden: str, is_folder: bool) -> None:
    """Makes what covers `hidden`. A placeholder's can be read, since programs expect no error."""
    can_read = is_placeholder(hidden)
    if is_folder:
        os.mkdir(blank, 0o555 * can_read)
        return
    with open(os.open(blank, os.O_WRONLY | os.O_CREAT, 0o444 * can_read), "wb") as file:
        file.write(content_for(hidden) or b"")


def _extend_hosts(lines: str) -> None:
    """Puts `lines` at the top of the sandbox's /etc/hosts."""
    real = os.path.realpath(_HOSTS)
    with open(f"{_BLANKS}/hosts", "w+b") as extended:
        extended.write(lines.encode())
        with suppress(FileNotFoundError), open(real, "rb") as original:
            extended.write(original.read())
        _attach(real, "read", extended.fileno())


def _call_mount(
    source: str | None, target: str, kind: str | None, flags: int, options: str | None = None
) -> None:
    texts = [
        None if text is None else os.fsencode(text) for text in (source, target, kind, options)
    ]
    check_errno(_mount(*texts[:3], flags, texts[3]), f"mount {kind or target}")
