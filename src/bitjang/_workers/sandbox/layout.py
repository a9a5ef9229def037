"""Finds where the system, the interpreter and the loaded code lie, as input for a plan."""

from __future__ import annotations

import os
import site
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from ..paths import outermost, within, within_any
from ..protocol import Module
from .plan import Layout

if TYPE_CHECKING:
    from ..._base.rule import Protected

# Only these folders of a prefix are readable, since projects live in /usr/src and secrets in
# ~/.local/share.
_PREFIX_FOLDERS = ("bin", "sbin", "lib", "lib32", "lib64", "libexec", "include")
_SYSTEM = (
    *(f"{prefix}/{part}" for prefix in ("", "/usr", "/usr/local") for part in _PREFIX_FOLDERS),
    *("/usr/share", "/usr/local/share", "/nix/store"),
)
_ETC_FILES = """
    alternatives crypto-policies debian_version fonts group hosts ld.so.cache localtime mime.types
    nsswitch.conf passwd pki/ca-trust pki/tls/cert.pem pki/tls/certs pki/tls/openssl.cnf protocols
    services ssl/cert.pem ssl/certs ssl/openssl.cnf
"""
_ETC_PREFIXES, _ETC_SUFFIX = ("java-", "python3"), "-release"
_MAX_LINKS = 40


def find_layout(
    protected: Protected,
    project: Sequence[str],
    modules: Iterable[Module],
    named: Sequence[str] = (),
) -> Layout:
    """Finds what every sandbox must be able to read, and what none may write.

    `modules` are those that the application has loaded. `named` holds the policy's path as the user
    gave it, since a tool must not be able to redirect a link on the way to it.
    """
    # Imported late, since it loads `random`, which every worker of a fork server would reseed.
    import tempfile

    matched = (
        n for n in _listing("/etc") if n.startswith(_ETC_PREFIXES) or n.endswith(_ETC_SUFFIX)
    )
    settings = (f"/etc/{name}" for name in (*_ETC_FILES.split(), *matched))
    installed, links = resolve_with_links(
        filter(os.path.exists, (*_SYSTEM, *settings, *_interpreter()))
    )
    editable, editable_links = resolve_with_links(_editable(project))
    layout = Layout(
        runtime=outermost((*installed, *editable)),
        links=(*links, *editable_links),
        installed=outermost(installed),
        project=tuple(project),
        temp_folder=os.path.realpath(tempfile.gettempdir()),
    )
    if not (protected.policy or protected.state or protected.modules or project):
        return layout  # There is no policy, and so nothing to protect.

    modules = list(modules)
    files = [*protected.modules, *(file for _, file in modules if file and os.path.isfile(file))]
    code = code_roots(files, installed, project)
    prefixes = tuple(f"{folder}/" for folder in installed)
    _, code_links = resolve_with_links(
        [*named, *(file for file in files if not file.startswith(prefixes))]
    )
    folders = {os.path.dirname(path) for path in code if not os.path.isdir(path)}
    # Python runs cached bytecode whose timestamp matches the source, so caches are protected too.
    caches = (os.path.join(folder, "__pycache__") for folder in folders)
    # All of a virtual environment is protected, unless the project lies inside it.
    venv = os.path.realpath(sys.prefix)
    is_own_folder = sys.prefix != sys.base_prefix and not any(within(p, venv) for p in project)
    guarded = (*installed, *code, *caches, *[venv] * is_own_folder, protected.policy)
    return layout._replace(
        protected=outermost(filter(None, guarded)),
        protected_links=tuple(link for link, _ in (*links, *code_links)),
        state=protected.state,
        import_folders=tuple(sorted({*folders, *map(os.path.realpath, (*sys.path, *project))})),
        imported=frozenset(name.partition(".")[0] for name, _ in modules),
    )


def loaded_modules() -> Iterator[Module]:
    """The modules in `sys.modules`. A namespace package's `file` is its first folder."""
    for name, module in list(sys.modules.items()):
        # Asking a lazy module for an attribute would import it.
        with suppress(AttributeError):
            namespace: Mapping[str, object] = object.__getattribute__(module, "__dict__")
            file = namespace.get("__file__")
            if file is None:
                folders = getattr(namespace.get("__path__"), "_path", None)
                file = folders[0] if isinstance(folders, list) and folders else None
            yield Module(name, os.path.abspath(file) if isinstance(file, str) else None)


def code_roots(files: Iterable[str], known: Sequence[str], project: Sequence[str]) -> list[str]:
    """The top-level packages and lone modules that hold `files`, outside the `known` folders."""
    prefixes = tuple(f"{folder}/" for folder in known)
    roots = set()
    for file in files:
        if file.startswith(prefixes) or (root := os.path.realpath(file)).startswith(prefixes):
            continue
        while _is_package(parent := os.path.dirname(root), project):
            root = parent
        roots.add(root)
    return sorted(roots)


def resolve_with_links(paths: Iterable[str]) -> tuple[tuple[str, ...], tuple[tuple[str, str], ...]]:
    """Returns the real path of each of `paths`, and each link on the way with its target."""
    links: dict[str, str] = {}
    ends = tuple(_resolve(os.path.abspath(path), links) for path in paths)
    return ends, tuple(links.items())


def _resolve(path: str, links: dict[str, str]) -> str:
    here, ahead, followed = "/", path.split("/")[::-1], 0
    while ahead:
        if (name := ahead.pop()) in ("", "."):
            continue
        step = os.path.dirname(here) if name == ".." else f"{here.rstrip('/')}/{name}"
        if followed < _MAX_LINKS and os.path.islink(step):
            followed += 1
            target = links[step] = os.readlink(step)
            ahead += target.split("/")[::-1]
            here = "/" if target.startswith("/") else here
        else:
            here = step
    return here


def _is_package(folder: str, project: Sequence[str]) -> bool:
    holds_project = folder == "/" or any(within(path, folder) for path in project)
    return not holds_project and os.path.isfile(os.path.join(folder, "__init__.py"))


def _listing(folder: str) -> list[str]:
    """The names in `folder`, without those that begin with a dot."""
    try:
        return [name for name in os.listdir(folder) if not name.startswith(".")]
    except OSError:
        return []


def _site_folders() -> list[str]:
    user = [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
    return [*site.getsitepackages(), *user]


def _interpreter() -> list[str]:
    prefixes = {sys.prefix, sys.base_prefix, sys.exec_prefix, sys.base_exec_prefix}
    parts = (*_PREFIX_FOLDERS, "pyvenv.cfg", "ssl/cert.pem", "ssl/openssl.cnf")
    own = (os.path.join(prefix, part) for prefix in prefixes for part in parts)
    return [sys.executable, *own, *_site_folders()]


def _editable(project: Sequence[str]) -> list[str]:
    """The folders that `.pth` files add, unless one is a whole project."""
    folders = []
    for packages in _site_folders():
        for file in (f"{packages}/{name}" for name in _listing(packages) if name.endswith(".pth")):
            with suppress(OSError), open(file, errors="replace") as lines:
                folders += [os.path.join(packages, line.strip()) for line in lines if line.strip()]
    marks = ("pyproject.toml", "setup.py", ".git")
    return [
        folder
        for folder in filter(os.path.isdir, folders)
        if not any(within_any(path, [os.path.realpath(folder)]) for path in project)
        and not any(os.path.exists(os.path.join(folder, mark)) for mark in marks)
    ]
