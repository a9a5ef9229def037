"""What a sandbox is to enforce, worked out from facts alone. Paths are absolute and resolved."""

from __future__ import annotations

import posixpath
from collections.abc import Iterable
from typing import Literal, NamedTuple

from ..paths import outermost, within, within_any

Tier = Literal["namespaces", "landlock"]

DEFAULT_MEMORY = 4 * 10**9
DEFAULT_PROCESSES = 1024
# Of one file, and in the namespace tier of the whole temporary folder.
MAX_FILE = 10**9

_ALLOW_NAMESPACES = "allow user namespaces (`bitjang doctor` says how)"


class Unenforceable(Exception):
    def __init__(self, message: str, remedy: str) -> None:
        super().__init__(f"{message}. {remedy}")
        self.message = message
        self.remedy = remedy


class Host(NamedTuple):
    tier: Tier
    # Landlock's version.
    abi: int
    # How processes can be counted here, if at all.
    counter: Literal["rlimit", "pid_max"] | None = None
    # Why the tier is not `namespaces`.
    obstacle: str = ""


class Grants(NamedTuple):
    """What the policy gives one tool in one run."""

    read: tuple[str, ...] = ()
    write: tuple[str, ...] = ()
    hosts: tuple[str, ...] = ()
    # Those of `hosts` that may be reached without TLS.
    plain_hosts: tuple[str, ...] = ()
    memory: int | None = None
    processes: int | None = None
    # The symbolic links through which the policy names these paths, with their targets.
    links: tuple[tuple[str, str], ...] = ()


class Layout(NamedTuple):
    """Where things are on this machine."""

    # Programs, libraries, the interpreter and installed packages, and the links on the way there.
    runtime: tuple[str, ...] = ()
    links: tuple[tuple[str, str], ...] = ()
    # The same without editable installs, which are somebody's work in progress.
    installed: tuple[str, ...] = ()
    # What is run outside the sandbox, or decides what is: it is never writable inside.
    guarded: tuple[str, ...] = ()
    # The links through which those are reached. No mount can hold a link in place.
    guarded_links: tuple[str, ...] = ()
    # The audit and the store, which are not readable either, nor are their side files.
    state: tuple[str, ...] = ()
    # Folders that modules are imported from, and the top-level modules that are in use.
    import_folders: tuple[str, ...] = ()
    imported: frozenset[str] = frozenset()
    # A package that holds one of these is the project itself, and not merely a tool's source.
    project: tuple[str, ...] = ()
    # The system's temporary folder.
    scratch: str = "/tmp"


class Plan(NamedTuple):
    host: Host
    layout: Layout
    grants: Grants
    # Read-only islands in what is writable, and the folders above them, which cannot be renamed.
    sealed: tuple[str, ...]
    anchored: tuple[str, ...]
    # Folders of the audit or the store that lie in a grant, or among code.
    screened: tuple[str, ...]
    # Writable import folders, from which a module that shadows another is moved after each call.
    swept: tuple[str, ...]
    memory: int
    processes: int | None


def make_plan(grants: Grants, layout: Layout, host: Host) -> Plan:
    """Raises Unenforceable."""
    write = outermost(grants.write)
    read = outermost(path for path in grants.read if not within_any(path, write))
    grants = grants._replace(read=read, write=write)
    state_folders = {posixpath.dirname(file) for file in layout.state}
    _check_roots(grants, layout, state_folders)
    sealed = outermost(path for path in layout.guarded if within_any(path, write))
    for link in layout.guarded_links:
        if within_any(link, write) and not within_any(link, sealed):
            raise redirectable(link)
    # The tool's own package is among what is guarded, and is readable without a grant.
    visible = (*read, *write, *layout.runtime, *layout.guarded)
    screened = tuple(sorted(path for path in state_folders if within_any(path, visible)))
    held = [*sealed, *(folder for folder in screened if within_any(folder, write))]
    _check_host(grants, held, host)
    swept = tuple(
        folder
        for folder in layout.import_folders
        if within_any(folder, write) and not within_any(folder, sealed)
    )
    above = {*swept, *(parent for path in (*held, *swept) for parent in _parents(path))}
    anchored = (
        path
        for path in above
        if within_any(path, write) and path not in write and not within_any(path, sealed)
    )
    processes = grants.processes or (DEFAULT_PROCESSES if host.counter else None)
    memory = grants.memory or DEFAULT_MEMORY
    return Plan(
        host, layout, grants, sealed, tuple(sorted(anchored)), screened, swept, memory, processes
    )


def redirectable(link: str) -> Unenforceable:
    return Unenforceable(
        f"the link {link} lies in a writable folder, where a tool could redirect it",
        "Use what it leads to in its place, or give the tool a folder of its own.",
    )


def is_state(path: str, state: Iterable[str]) -> bool:
    """Whether `path` is the audit or the store, or a side file of either."""
    return any(path == file or path.startswith((f"{file}-", f"{file}.")) for file in state)


def listed_folders(plan: Plan) -> tuple[str, ...]:
    """The folders whose entries are granted one by one, so that the state can be left out."""
    if plan.host.tier == "namespaces":
        return plan.screened
    above = {path for folder in plan.screened for path in (folder, *_parents(folder))}
    readable = (*plan.grants.read, *plan.layout.runtime)
    return tuple(sorted(path for path in above if within_any(path, readable)))


def _check_roots(grants: Grants, layout: Layout, state_folders: set[str]) -> None:
    for root in (*grants.read, *grants.write):
        if within(root, "/proc") or root == "/dev" or is_state(root, layout.state):
            raise Unenforceable(f"a sandbox cannot be given {root}", "Leave it out.")
    for root in grants.write:
        if root == "/" or within(root, "/sys") or within_any(root, layout.guarded):
            raise Unenforceable(
                f"{root} cannot be writable: it is the policy, the system, or code that runs "
                "outside the sandbox",
                "Give the tool a folder of its own.",
            )
        if root in state_folders:
            raise Unenforceable(
                f"the audit or the store lies directly in the writable folder {root}, "
                "where no mount can protect its side files",
                "Put it in a folder of its own, such as .bitjang/, the default.",
            )


def _check_host(grants: Grants, held: list[str], host: Host) -> None:
    lacking = f"which takes user namespaces, and {host.obstacle}"
    if host.tier == "landlock" and held:
        raise Unenforceable(
            f"{held[0]} lies in a writable folder and must be kept read-only, {lacking}",
            f"Give the tool a folder of its own, or {_ALLOW_NAMESPACES}.",
        )
    if host.tier == "landlock" and grants.hosts:
        raise Unenforceable(
            f"the network must be limited to {', '.join(grants.hosts)}, {lacking}",
            f"Use `isolation: process`, which checks arguments only, or {_ALLOW_NAMESPACES}.",
        )
    if grants.processes and host.tier == "landlock":
        raise Unenforceable(
            f"its processes must be counted, {lacking}",
            f"Remove `processes`, or {_ALLOW_NAMESPACES}.",
        )
    if grants.processes and not host.counter:
        raise Unenforceable(
            "root's processes cannot be counted before Linux 6.14",
            "Run as an ordinary user, or remove `processes`.",
        )


def _parents(path: str) -> list[str]:
    parent = posixpath.dirname(path)
    return [] if parent == path else [parent, *_parents(parent)]
