"""What a client runs or obeys outside any sandbox. Whatever the policy says, no call changes it."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from .._base.policy import Policy, Tool
from .._rules.names import literals
from .._runtime.hook_session import HookSession
from .._workers.paths import within_any
from .clients import CLIENTS
from .events import Origin
from .thin_client import socket_folder

_OWN_CODE = str(Path(__file__).resolve().parents[1]), sys.prefix
# These name what the client's own shell reads as it starts.
_STARTUP_VARIABLES = ("BASH_ENV", "ENV", "ZDOTDIR")


def sandboxed_shell(policy: Policy) -> Tool | None:
    shell = policy.tools.get("shell")
    return shell if shell is not None and shell.isolation == "sandbox" else None


def confined(session: HookSession, shell: Tool, origin: Origin) -> Tool:
    """`shell`, with those paths read-only. The sandbox itself keeps the policy and our own code."""
    writable = writable_folders(session, shell)
    kept = _with_targets([*_hook_files(session, origin), *_programs(origin)])
    exposed = (each for each in kept if within_any(each, writable))
    read_only = tuple(dict.fromkeys([*shell.sandbox.read_only, *exposed]))
    return replace(shell, sandbox=replace(shell.sandbox, read_only=read_only))


def why_unwritable(session: HookSession, origin: Origin, path: str) -> str:
    """What the file is, if no file tool may write it."""
    kinds = {
        "is the policy": filter(None, [session.policy.path]),
        "is in Bitjang's own installation": _OWN_CODE,
        "decides whether a client calls the hook": _hook_files(session, origin),
        "is on the client's PATH, or read by its shell": (
            _programs(origin) if sandboxed_shell(session.policy) else ()
        ),
    }
    spellings = _with_targets([path])
    for what, paths in kinds.items():
        kept = _with_targets(paths)
        if any(within_any(each, kept) for each in spellings):
            return what
    return ""


def way_out_of_sandbox(session: HookSession, shell: Tool, origin: Origin) -> str:
    """How a line could leave a program for the client to run, in a place that cannot be kept."""
    writable, on_path = writable_folders(session, shell), _path_entries(origin)
    if has_relative_entry(on_path) or set(writable) & set(_with_targets(on_path)):
        return (
            "the client looks for programs in a folder that lines may write. The user should start "
            "it with a PATH that holds neither that folder, nor a relative or empty entry"
        )
    home = origin.environment.get("HOME") or os.path.expanduser("~")
    if within_any(os.path.realpath(home), writable):
        return (
            "lines may write the home folder, whose startup files the client's own shell runs. "
            "The user should start the client in a project's folder"
        )
    return ""


def has_relative_entry(on_path: Iterable[str]) -> bool:
    """Such an entry starts at the folder of each call, which the model picks."""
    return not all(map(os.path.isabs, on_path))


def writable_folders(session: HookSession, shell: Tool) -> list[str]:
    found = []
    for entry in shell.sandbox.write:
        name, _, rest = entry.partition("/")
        tops = literals(session.identity.bind, name[1:]) if name.startswith("$") else [name or "/"]
        found += [os.path.join(session.policy.folder, top, rest) for top in tops]
    return [os.path.realpath(each) for each in found]


def _hook_files(session: HookSession, origin: Origin) -> Iterator[str]:
    yield socket_folder()
    workspace = Path(session.identity.bind["workspace"])
    for dialect in CLIENTS.values():
        yield from map(str, dialect.settings_files(workspace, origin.environment))


def _programs(origin: Origin) -> list[str]:
    named = [*_path_entries(origin), *map(origin.environment.get, _STARTUP_VARIABLES)]
    return [each for each in named if each and os.path.isabs(each)]


def _path_entries(origin: Origin) -> list[str]:
    return origin.environment.get("PATH", os.defpath).split(os.pathsep)


def _with_targets(paths: Iterable[str]) -> list[str]:
    """Each path both as it is written and where it leads, since a link on the way could move."""
    written = [os.path.abspath(each) for each in paths]
    return [*written, *map(os.path.realpath, written)]
