"""Turns a client's action into a call for the kernel.

A client does some things that its tool's arguments do not show: it searches whole folders, and it
runs programs from its own PATH, outside any sandbox. Those are accounted for here.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from .._base.binding import Binding, Call
from .._base.outcome import Refusal, Status, quoted
from .._base.policy import Argument, Tool
from .._runtime.driver import drive
from .._runtime.hook_session import HookSession
from .._runtime.schema_signature import OpenSignature
from .._workers.paths import within_any
from .dialect import Dialect
from .events import Action, Event, Origin
from .searches import names_to_skip
from .thin_client import socket_folder

_BUILT_IN = ("shell", "read", "write", "fetch", "search")
# A tool that the policy does not define has no timeout. Its result is expected for this long.
_UNLISTED_TIMEOUT = 600.0
_OWN_CODE = [str(Path(__file__).resolve().parents[1]), os.path.realpath(sys.prefix)]


def call_for(
    session: HookSession, dialect: Dialect, event: Event, action: Action, origin: Origin
) -> tuple[Call, list[str]]:
    """The call and, for a search, the names that the client must leave out of it."""
    skipped: list[str] = []
    scope = {"tool": event.tool, "input": event.input, "folder": event.folder}
    call = Call(action.tool, action.args, event.call_id, turn=event.subagent, scope=scope)
    call.doubt = action.doubt
    agent, tool = session.identity.agent, session.policy.tools.get(action.tool)
    if tool is not None:
        call.binding = Binding(tool, OpenSignature())
        if tool.name in session.identity.tools:
            try:
                _need_enforceable(session, dialect, event, action, origin)
                skipped = names_to_skip(action, partial(_admits, session, tool), tool.where)
            except Refusal as refusal:
                call.refusal = refusal
    elif action.is_internal or agent.asks_for_unlisted:
        call.binding = _implied(action, agent.where)
        if not action.is_internal:
            call.doubt = f"the policy does not define {quoted(action.tool)}"
    return call, skipped


def confined(shell: Tool, bind: Mapping[str, Any], origin: Origin) -> Tool:
    """`shell`, unable to leave a program where the client would find it and run it unconfined.

    Nor can it replace the socket that answers the hooks, as it could in a home folder.
    """
    writable = _writable(shell, bind)
    kept = *_client_path(bind, origin), *_with_targets([socket_folder()])
    exposed = (each for each in kept if within_any(each, writable))
    read_only = tuple(dict.fromkeys([*shell.sandbox.read_only, *exposed]))
    return replace(shell, sandbox=replace(shell.sandbox, read_only=read_only))


def _implied(action: Action, where: str) -> Binding:
    names = action.args if isinstance(action.args, dict) else ()
    args = dict.fromkeys(names, Argument(where))
    # Each call of a tool that may write is put to a person, so none is repeated silently.
    tool = Tool(action.tool, where, "write", _UNLISTED_TIMEOUT, args, idempotent=True)
    if action.is_internal:
        # Waiting for a sub-agent repeats one call, and is no loop.
        tool = replace(tool, effect="read", poll=_UNLISTED_TIMEOUT)
    return Binding(tool, OpenSignature(), implied=True)


def _need_enforceable(
    session: HookSession, dialect: Dialect, event: Event, action: Action, origin: Origin
) -> None:
    tool, bind = session.policy.tools[action.tool], session.identity.bind
    shell = session.policy.tools.get("shell")
    is_sandboxed = shell is not None and shell.isolation == "sandbox"
    if action.tool == event.tool and action.tool in _BUILT_IN:
        message = f"{dialect.title} has a tool called {action.tool}, which Bitjang cannot read"
        raise Refusal(Status.DENIED, "unlisted_tool", message, tool.where)
    if tool is shell and is_sandboxed:
        if not isinstance(action.args.get("command"), str):
            raise Refusal(Status.INVALID, "argument", "the command must be text", tool.where)
        if way := dialect.way_around_sandbox(event) or _way_through_path(tool, bind, origin):
            raise Refusal(Status.ERROR, "unavailable", f"the sandbox would not hold: {way}")
    if action.tool == "write":
        kept = [*_OWN_CODE, os.path.realpath(socket_folder())]
        kept += _client_path(bind, origin) if is_sandboxed else ()
        for path in _as_list(action.args.get("path")):
            if "\0" not in path and within_any(os.path.realpath(path), kept):
                message = f"{quoted(path)} is in Bitjang's own installation or on the client's PATH"
                remedy = "no policy allows it, since what is there runs outside the sandbox"
                raise Refusal(Status.DENIED, "rule", message, tool.where, remedy, violation=True)


def _admits(session: HookSession, read: Tool, paths: Sequence[str]) -> bool:
    call = Call("read", {"path": list(paths)}, binding=Binding(read, OpenSignature()))
    return drive(session.checked_values(call)) is not None


def _client_path(bind: Mapping[str, Any], origin: Origin) -> list[str]:
    entries = origin.environment.get("PATH", os.defpath).split(os.pathsep)
    return _with_targets([os.path.join(bind["workspace"], each) for each in entries])


def _with_targets(folders: Sequence[str]) -> list[str]:
    """Each folder both as it is written and where it leads, since a link on the way could move."""
    written = [os.path.normpath(each) for each in folders]
    return [*written, *map(os.path.realpath, written)]


def _writable(shell: Tool, bind: Mapping[str, Any]) -> list[str]:
    """The folders that `shell` is granted. The workspace stands in for any `$name`."""
    return [
        os.path.realpath(each) if each[0] == "/" else bind["workspace"]
        for each in shell.sandbox.write
    ]


def _way_through_path(shell: Tool, bind: Mapping[str, Any], origin: Origin) -> str:
    if not set(_writable(shell, bind)).intersection(_client_path(bind, origin)):
        return ""
    return (
        "the client looks for programs in a folder that lines may write. The user should start it "
        "with a PATH that holds neither that folder, nor `.`, nor an empty entry"
    )


def _as_list(value: Any) -> list[str]:
    return value if isinstance(value, list) else [] if value is None else [value]
