"""The Landlock rules of each tier. Nothing is best effort: every right the kernel knows is held."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterable

from landlockpy import AccessFS, AccessNet, Ruleset, fs_for_abi, net_for_abi, scope_for_abi

from ..paths import within_any
from .files import DEVICES, SHARED_MEMORY, beside_state, hold
from .namespaces import PROXY_PORT
from .plan import Plan, listed_folders

_READ = AccessFS.READ_FILE | AccessFS.READ_DIR | AccessFS.EXECUTE
_WRITE = ~(AccessFS.MAKE_CHAR | AccessFS.MAKE_BLOCK | AccessFS.IOCTL_DEV | AccessFS.RESOLVE_UNIX)
# Sockets may be reached only where no other program can have put one.
_PRIVATE = _WRITE | AccessFS.RESOLVE_UNIX
_USE = AccessFS.READ_FILE | AccessFS.WRITE_FILE | AccessFS.TRUNCATE
_OF_A_FILE = _USE | AccessFS.EXECUTE
# What a POSIX semaphore takes. The folder cannot be listed.
_SEMAPHORES = _USE | AccessFS.MAKE_REG | AccessFS.REMOVE_FILE
# Facts about the machine, and none about a process.
_FACTS = ("/proc/cpuinfo", "/proc/meminfo", "/proc/stat", "/sys/devices/system/cpu")

# A path that stands for an open file, and the rights to it.
Rule = tuple[str, AccessFS]


def for_view(plan: Plan, temporary: Iterable[str]) -> Ruleset:
    """Built once, inside the view, all of which may be read."""
    # A rule on a mount point does not reach what each worker mounts there; one above it does.
    above = [os.path.dirname(folder) for folder in temporary]
    rules = [*_held(["/"], _READ), *_held(plan.grants.write, _WRITE), *_held(above, _PRIVATE)]
    ruleset = _ruleset(plan, [*rules, *_held(DEVICES, _USE), *_streams()])
    if plan.grants.hosts:
        ruleset.allow_port(PROXY_PORT, AccessNet.CONNECT_TCP)
    return ruleset


def host_rules(plan: Plan) -> list[Rule]:
    """For the lower tier, which sees the host's own file system."""
    listed = listed_folders(plan)
    entries = [entry for folder in listed for entry in beside_state(folder, plan)]
    readable = (*plan.layout.runtime, *plan.grants.read, *entries, *_FACTS)
    precious = (*plan.layout.guarded, *plan.layout.state, *plan.layout.project)
    is_spare = not any(within_any(path, [SHARED_MEMORY]) for path in precious)
    return [
        *_held((path for path in readable if path not in listed), _READ),
        *_held(listed, AccessFS.READ_DIR),
        *_held(plan.grants.write, _WRITE),
        *_held(DEVICES, _USE),
        *_held([SHARED_MEMORY] * is_spare, _SEMAPHORES),
        *_streams(),
    ]


def for_worker(plan: Plan, rules: list[Rule], temporary: str) -> Ruleset:
    return _ruleset(plan, [*rules, (temporary, _WRITE)])


def _ruleset(plan: Plan, rules: Iterable[Rule]) -> Ruleset:
    abi = plan.host.abi
    ruleset = Ruleset(
        handled_fs=fs_for_abi(abi),
        handled_net=net_for_abi(abi),
        scoped=scope_for_abi(abi),
        best_effort=False,
    )
    for path, access in rules:
        ruleset.allow_path(path, access)
    return ruleset


def _held(paths: Iterable[str], access: AccessFS) -> list[Rule]:
    fds = (fd for fd in map(hold, paths) if fd is not None)
    return [
        (f"/proc/self/fd/{fd}", access if os.path.isdir(fd) else access & _OF_A_FILE) for fd in fds
    ]


def _streams() -> list[Rule]:
    """So that /dev/stdout can be opened when a command's output is a file or a terminal."""
    return [
        (
            f"/proc/self/fd/{fd}",
            AccessFS.WRITE_FILE | AccessFS.TRUNCATE if fd else AccessFS.READ_FILE,
        )
        for fd in (0, 1, 2)
        if os.isatty(fd) or (stat.S_ISREG(os.fstat(fd).st_mode) and os.fstat(fd).st_nlink)
    ]
