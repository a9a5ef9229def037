"""Works out which folders and hosts the policy gives a sandboxed tool."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ..._base.sandbox import Sandbox
from ..._rules.folders import is_segment
from ..._rules.hosts import check_pattern
from ..._rules.names import literals
from ..paths import outermost, within, within_any
from . import repositories
from .layout import resolve_with_links
from .placeholders import content_for, is_placeholder
from .plan import ALLOW_NAMESPACES, Grants, Host, Unenforceable

if TYPE_CHECKING:
    from ..._base.policy import Tool


def stated(sandbox: Sandbox) -> Grants:
    """What a `sandbox:` entry gives in every run, with its paths resolved."""
    read, read_links = resolve_with_links(_fixed(sandbox.read))
    write, write_links = resolve_with_links(_fixed(sandbox.write))
    hosts, links = sandbox.hosts, (*read_links, *write_links)
    parts = (check_pattern(host).rpartition(":") for host in hosts if "*" not in host)
    ports = tuple((host, int(port)) for host, _, port in parts if host and port.isdigit())
    return Grants(read, write, hosts, hosts, sandbox.memory, sandbox.processes, links, ports)


def check_tier(sandbox: Sandbox, host: Host) -> None:
    """Raises Unenforceable if `sandbox` has a key that only the namespace tier can enforce."""
    keys = {
        "hide": sandbox.hide,
        "read_only": sandbox.read_only,
        "lifetime: run": sandbox.lifetime == "run",
    }
    if host.tier == "landlock" and (used := [f"`{key}`" for key in keys if keys[key]]):
        raise Unenforceable(
            f"{' and '.join(used)} cannot be enforced without user namespaces, and {host.obstacle}",
            f"Remove {' and '.join(used)} and grant only what the tool may use, "
            f"or {ALLOW_NAMESPACES}.",
        )


def for_run(
    grants: Grants, sandbox: Sandbox, bind: Mapping[str, Any] | None, folder: str
) -> Grants:
    """Adds the paths that begin with a `$name`, and takes back `hide` and `read_only`.

    Those two are looked up anew for each call, since their files come and go. A relative value
    starts at `folder`. With None for `bind`, every `$name` is left out.
    """
    if not (sandbox.read or sandbox.write or sandbox.hide or sandbox.read_only):
        return grants
    read = (*grants.read, *_bound(sandbox.read, bind or {}, folder))
    write = (*grants.write, *_bound(sandbox.write, bind or {}, folder))
    taken: dict[str, list[str]] = {"hide": [], "read_only": []}
    links: list[str] = []
    for key, entries in (("hide", sandbox.hide), ("read_only", sandbox.read_only)):
        for entry in entries:
            paths = [*_fixed([entry]), *_bound([entry], bind or {}, folder)]
            if bind is not None and not paths:
                name = entry.partition("/")[0]
                raise Unenforceable(
                    f"`{key}` names {entry}, and {name} has no usable value in this run",
                    f"Pass bind={{'{name[1:]}': ...}} with a folder.",
                )
            if key == "read_only" and entry.endswith(repositories.EVERY_REPOSITORY):
                tops = (path.removesuffix(repositories.EVERY_REPOSITORY) or "/" for path in paths)
                ends, on_the_way = resolve_with_links(tops)
                links += (link for link, _ in on_the_way if within_any(link, write))
                grants, paths = repositories.guard(grants, ends, write)
            ends, on_the_way = resolve_with_links(paths)
            links += (link for link, _ in on_the_way if within_any(link, write))
            for end in ends:
                path = _as_far_as_it_exists(end, outermost(write))
                # A file where a folder was expected, such as a worktree's .git, stays readable.
                is_in_the_way = path != end and os.path.lexists(path) and not is_placeholder(path)
                taken["read_only" if is_in_the_way else key].append(path)
    return grants._replace(
        read=read,
        write=write,
        hide=tuple(taken["hide"]),
        read_only=tuple(taken["read_only"]),
        fixed_links=tuple(links),
        refused_by_name=tuple(
            path
            for path in taken["read_only"]
            if path not in taken["hide"] and _would_show_in_git(path, grants)
        ),
    )


def _would_show_in_git(path: str, grants: Grants) -> bool:
    """Whether `path` needs a file as its placeholder, where the server makes every new entry."""
    is_at_top = os.path.dirname(path) in {*grants.no_new_repositories} - {*grants.git_folders}
    return is_at_top and content_for(path) is not None and not os.path.lexists(path)


def _fixed(entries: Sequence[str]) -> list[str]:
    return [entry for entry in entries if not entry.startswith("$")]


def _bound(entries: Sequence[str], bind: Mapping[str, Any], folder: str) -> Iterator[str]:
    """As under a `path` rule, a value is only text: no link in it is followed, and no `..`."""
    for entry in entries:
        first, _, rest = entry.partition("/")
        for value in literals(bind, first[1:]) if first.startswith("$") else ():
            segments = [segment for segment in value.split("/") if segment not in ("", ".")]
            if segments and all(map(is_segment, segments)):
                yield "/" + os.path.normpath(os.path.join(folder, value, rest)).lstrip("/")


def _as_far_as_it_exists(path: str, write: Sequence[str]) -> str:
    """The first part of `path`, within a writable folder, that is not a real folder."""
    here = next((root for root in write if within(path, root)), path)
    for segment in filter(None, path.removeprefix(here).split("/")):
        here = f"{here}/{segment}"
        if not os.path.isdir(here) or is_placeholder(here):
            break
    return here


def with_rules(grants: Grants, tool: Tool, bind: Mapping[str, Any]) -> Grants:
    """Adds what the tool's argument rules allow. A tool that only reads cannot write there."""
    roots: list[str] = []
    hosts: list[str] = []
    plain: list[str] = []
    for access in tool.access(bind):
        roots += access.folders
        hosts += access.hosts
        plain += access.plain_hosts
    reads = tool.effect == "read"
    return grants._replace(
        read=(*grants.read, *roots) if reads else grants.read,
        write=grants.write if reads else (*grants.write, *roots),
        hosts=tuple(dict.fromkeys((*grants.hosts, *hosts))),
        plain_hosts=(*grants.plain_hosts, *plain),
    )
