"""Opens the paths that a plan grants. Both tiers use descriptors, as no rename redirects one."""

from __future__ import annotations

import os

from .plan import Plan, is_state

DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom")
SHARED_MEMORY = "/dev/shm"
TERMINALS, OWN_TERMINAL = "/dev/pts", "/dev/tty"

_MAX_ENTRIES = 400


def open_exact(path: str, *, follow: bool = True) -> int | None:
    """Opens `path`, or returns None if it is missing or leads through a symbolic link.

    The policy's paths were resolved at load, so a link in one was put there since. Without
    `follow`, `path` itself may be a link.
    """
    try:
        fd = os.open(path, os.O_PATH if follow else os.O_PATH | os.O_NOFOLLOW)
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return None
    if os.readlink(f"/proc/self/fd/{fd}") == path:
        return fd
    os.close(fd)
    return None


def entries_without_state(folder: str, plan: Plan) -> list[str]:
    """The entries of `folder`, except the audit, the store and their side files."""
    paths = (os.path.join(folder, name) for name in os.listdir(folder))
    entries = [path for path in paths if not is_state(path, plan.layout.state)]
    if len(entries) > _MAX_ENTRIES:
        raise OSError(
            f"the audit and the store cannot be hidden among the {len(entries)} entries of "
            f"{folder}; keep them outside the folders that the tool is given"
        )
    return entries
