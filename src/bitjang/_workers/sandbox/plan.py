"""Works out what a sandbox must enforce, with no I/O. All paths are absolute and resolved."""

import posixpath
from collections.abc import Iterable
from typing import Literal, NamedTuple

from ..paths import outermost, within, within_any

Tier = Literal["namespaces", "landlock"]

DEFAULT_MEMORY = 4 * 10**9
DEFAULT_PROCESSES = 1024
# The largest file, in bytes. In the namespace tier it also bounds the whole temporary folder.
MAX_FILE = 10**9
PROXY_PORT = 3128
PROXY_VARIABLES = ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY")
NO_PROXY_VARIABLES = ("no_proxy", "NO_PROXY")
# This variable is set in every sandbox.
INSIDE = "BITJANG_IN_SANDBOX"

ALLOW_NAMESPACES = "allow user namespaces (`bitjang doctor` says how)"


class Unenforceable(Exception):
    """This machine cannot give a tool what the policy grants, and nothing more."""

    def __init__(self, message: str, remedy: str) -> None:
        super().__init__(f"{message}. {remedy}")
        self.message = message
        self.remedy = remedy


class Host(NamedTuple):
    """What this machine's kernel offers."""

    tier: Tier
    # Landlock's version.
    abi: int
    # How processes can be counted here, if at all.
    counter: Literal["rlimit", "pid_max"] | None = None
    # Why the tier is not `namespaces`.
    obstacle: str = ""
    # The rest is from libseccomp and landlockpy, so that a fork server need load neither.
    # The numbers of the system calls that a server names. One that does not exist is negative.
    syscalls: tuple[tuple[str, int], ...] = ()
    # The file rights, network rights and scopes that Landlock denies unless a rule grants them.
    handled: tuple[int, int, int] = (0, 0, 0)

    def number_of(self, syscall: str) -> int:
        return dict(self.syscalls)[syscall]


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
    # The hosts and ports that may be reached by plain TCP.
    ports: tuple[tuple[str, int], ...] = ()
    # What the policy takes back out of `read` and `write`.
    hide: tuple[str, ...] = ()
    read_only: tuple[str, ...] = ()
    # The symbolic links on the way to those, which must not be redirected.
    fixed_links: tuple[str, ...] = ()
    # The writable folders in which no git repository may be made, and the git folders of those that
    # are there. In a git folder, `HEAD` is an ordinary name.
    no_new_repositories: tuple[str, ...] = ()
    git_folders: tuple[str, ...] = ()
    # The missing paths of `read_only` that need no placeholder, as the server refuses to make them.
    refused_by_name: tuple[str, ...] = ()


class Layout(NamedTuple):
    """Where things are on this machine."""

    # Programs, libraries, the interpreter and installed packages, and the links on the way there.
    runtime: tuple[str, ...] = ()
    links: tuple[tuple[str, str], ...] = ()
    # `runtime` without editable installs, whose source a tool may be allowed to change.
    installed: tuple[str, ...] = ()
    # The policy, and code that also runs outside the sandbox. No sandbox may write these.
    protected: tuple[str, ...] = ()
    # The links that lead to those. A mount cannot protect a link, so none may be in a write grant.
    protected_links: tuple[str, ...] = ()
    # The audit trail and the store. No sandbox may read or write them, or their side files.
    state: tuple[str, ...] = ()
    # Folders that modules are imported from, and the top-level modules that are in use.
    import_folders: tuple[str, ...] = ()
    imported: frozenset[str] = frozenset()
    # The project's own folders. A package that holds one is not opened as a tool's source.
    project: tuple[str, ...] = ()
    # The system's temporary folder.
    temp_folder: str = "/tmp"


class Plan(NamedTuple):
    host: Host
    layout: Layout
    grants: Grants
    # Protected paths that lie inside a write grant.
    read_only: tuple[str, ...]
    # Writable folders above what is protected or watched. Renaming one would let it be replaced.
    unrenamable: tuple[str, ...]
    # Visible folders that hold the audit trail or the store, which must be hidden in them.
    state_folders: tuple[str, ...]
    # Writable import folders. After each call, a new module there that shadows another is renamed.
    writable_imports: tuple[str, ...]
    memory: int
    processes: int | None
    # Paths that cannot be read, wherever they would be visible.
    hidden: tuple[str, ...]
    # The paths of `hide` and `read_only` that the tool could create, if they were missing.
    reserved: tuple[str, ...]


def make_plan(grants: Grants, layout: Layout, host: Host) -> Plan:
    """Raises Unenforceable."""
    hidden = outermost(grants.hide)
    taken_back = (*hidden, *grants.read_only)
    write = outermost(path for path in grants.write if not within_any(path, taken_back))
    read = outermost(
        path for path in (*grants.read, *grants.write) if not within_any(path, (*write, *hidden))
    )
    grants = grants._replace(read=read, write=write)
    all_state_folders = {posixpath.dirname(file) for file in layout.state}
    _check_roots(grants, layout, all_state_folders)
    read_only = outermost(
        path
        for path in (*layout.protected, *grants.read_only, *grants.fixed_links)
        if within_any(path, write) and not within_any(path, hidden)
    )
    sealed = outermost((*read_only, *(path for path in hidden if within_any(path, write))))
    for link in layout.protected_links:
        if within_any(link, write) and not within_any(link, sealed):
            raise writable_link_error(link)
    # What is protected includes the tool's own package, which is readable without a grant.
    visible = (*read, *write, *layout.runtime, *layout.protected)
    state_folders = tuple(
        path
        for path in sorted(all_state_folders)
        if within_any(path, visible) and not within_any(path, hidden)
    )
    needs_mount = [*sealed, *(folder for folder in state_folders if within_any(folder, write))]
    _check_host(grants, needs_mount, host)
    writable_imports = tuple(
        folder
        for folder in layout.import_folders
        if within_any(folder, write) and not within_any(folder, sealed)
    )
    watched = (*writable_imports, *grants.no_new_repositories, *grants.git_folders)
    above = {*watched, *(parent for path in (*needs_mount, *watched) for parent in _parents(path))}
    unrenamable = (
        path
        for path in above
        if within_any(path, write) and path not in write and not within_any(path, sealed)
    )
    processes = grants.processes or (DEFAULT_PROCESSES if host.counter else None)
    memory = grants.memory or DEFAULT_MEMORY
    return Plan(
        host,
        layout,
        grants,
        read_only,
        tuple(sorted(unrenamable)),
        state_folders,
        writable_imports,
        memory,
        processes,
        hidden,
        tuple(path for path in sealed if path in taken_back and path not in grants.refused_by_name),
    )


def server_creates_in(plan: Plan, folder: str) -> bool:
    """Whether new entries in a writable `folder` are made by the fork server, and not the tool.

    A Landlock right holds for all that is below its folder, so a folder above must lack it too.
    """
    guarded = (*plan.grants.no_new_repositories, *plan.grants.git_folders)
    return any(within(folder, each) or within(each, folder) for each in guarded)


def writable_link_error(link: str) -> Unenforceable:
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
        return plan.state_folders
    above = {path for folder in plan.state_folders for path in (folder, *_parents(folder))}
    readable = (*plan.grants.read, *plan.layout.runtime)
    return tuple(sorted(path for path in above if within_any(path, readable)))


def _check_roots(grants: Grants, layout: Layout, all_state_folders: set[str]) -> None:
    for root in (*grants.read, *grants.write):
        if within(root, "/proc") or root == "/dev" or is_state(root, layout.state):
            raise Unenforceable(f"a sandbox cannot be given {root}", "Leave it out.")
    for root in grants.write:
        if root == "/" or within(root, "/sys") or within_any(root, layout.protected):
            raise Unenforceable(
                f"{root} cannot be writable: it is the policy, the system, or code that runs "
                "outside the sandbox",
                "Give the tool a folder of its own.",
            )
        if root in all_state_folders:
            raise Unenforceable(
                f"the audit or the store lies directly in the writable folder {root}, "
                "where no mount can protect its side files",
                "Put it in a folder of its own, such as .bitjang/, the default.",
            )


def _check_host(grants: Grants, needs_mount: list[str], host: Host) -> None:
    lacking = f"which takes user namespaces, and {host.obstacle}"
    if host.tier == "landlock" and needs_mount:
        raise Unenforceable(
            f"{needs_mount[0]} lies in a writable folder and must be kept read-only, {lacking}",
            f"Give the tool a folder of its own, or {ALLOW_NAMESPACES}.",
        )
    if host.tier == "landlock" and grants.hosts:
        raise Unenforceable(
            f"the network must be limited to {', '.join(grants.hosts)}, {lacking}",
            f"Use `isolation: process`, which checks arguments only, or {ALLOW_NAMESPACES}.",
        )
    if grants.processes and host.tier == "landlock":
        raise Unenforceable(
            f"its processes must be counted, {lacking}",
            f"Remove `processes`, or {ALLOW_NAMESPACES}.",
        )
    if grants.processes and not host.counter:
        raise Unenforceable(
            "root's processes cannot be counted before Linux 6.14",
            "Run as an ordinary user, or remove `processes`.",
        )


def _parents(path: str) -> list[str]:
    parent = posixpath.dirname(path)
    return [] if parent == path else [parent, *_parents(parent)]
