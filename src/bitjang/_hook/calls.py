"""Turns a client's action into a call for the kernel.

A client does some things that its tool's arguments do not show. It searches whole folders
(`searches`), reads instruction files (`instructions`), and runs programs outside any sandbox
(`unconfined`). A call is refused here if one of those would get around the policy.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from .._base.binding import Binding, Call
from .._base.outcome import Refusal, Status, quoted
from .._base.policy import Argument, Tool
from .._runtime.driver import drive
from .._runtime.hook_session import HookSession
from .._runtime.resolve import leads_through_proc
from .._runtime.schema_signature import OpenSignature
from .dialect import ARGUMENTS, Dialect, paths
from .events import Action, Event, Origin
from .instructions import hidden_read
from .searches import names_to_skip
from .unconfined import sandboxed_shell, way_out_of_sandbox, why_unwritable

# A tool that the policy does not define has no timeout. Its result is expected for this long.
_UNLISTED_TIMEOUT = 600.0
_LONGEST_PATH = 4096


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
    elif action.is_internal or agent.asks_for_unlisted:
        call.binding = _implied(action, agent.where)
        if not action.is_internal:
            call.doubt = f"the policy does not define {quoted(action.tool)}"
    try:
        if tool is not None and tool.name in session.identity.tools:
            _need_enforceable(session, dialect, event, action, origin)
            skipped = names_to_skip(action, partial(_admits, session, tool), tool.where)
        # A sub-agent reads them anew. The shell stays open, so that the model can mend them.
        if call.binding is not None and (action.is_internal or action.paths):
            need_plain_instructions(session, dialect, action.paths)
    except Refusal as refusal:
        call.refusal = refusal
    return call, skipped


def need_plain_instructions(session: HookSession, dialect: Dialect, used: Sequence[str]) -> None:
    """Raises a `Refusal` if the client would read what the policy keeps from the model."""
    granted = (name for name in ("read", "write") if name in session.identity.tools)
    if (tool := session.policy.tools.get(next(granted, ""))) is None:
        return
    workspace, admits = session.identity.bind["workspace"], partial(_admits, session, tool)
    if problem := hidden_read(dialect.instructions, workspace, used, admits):
        remedy = f"remove that link or @ import, or let `{tool.name}` admit the file"
        raise Refusal(Status.DENIED, "rule", problem, tool.where, remedy)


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
    tool, shell, way = session.policy.tools[action.tool], sandboxed_shell(session.policy), ""
    if action.tool == event.tool and action.tool in ARGUMENTS:
        message = f"{dialect.title} has a tool called {action.tool}, which Bitjang cannot read"
        raise Refusal(Status.DENIED, "unlisted_tool", message, tool.where)
    if tool is shell:
        if not isinstance(action.args.get("command"), str):
            raise Refusal(Status.INVALID, "argument", "the command must be text", tool.where)
        way = dialect.way_around_sandbox(event)
    if shell is not None and (tool is shell or action.paths):
        way = way or way_out_of_sandbox(session, shell, origin)
    if way:
        raise Refusal(Status.ERROR, "unavailable", f"the sandbox would not hold: {way}")
    for path in action.paths or _possible_paths(session, tool, event):
        if leads_through_proc(path):
            message = f"{quoted(path)} leads through /proc or too many links, and cannot be checked"
            raise Refusal(Status.DENIED, "rule", message, tool.where, "name the file itself")
    for path in action.paths if action.tool == "write" else ():
        if what := why_unwritable(session, origin, path):
            message = f"{quoted(path)} is protected: it {what}"
            remedy = "no policy allows it, since it would let the agent act unchecked"
            raise Refusal(Status.DENIED, "rule", message, tool.where, remedy, violation=True)


def _possible_paths(session: HookSession, tool: Tool, event: Event) -> Iterator[str]:
    """Any other tool with a `path` rule also gets its paths as typed, and not as resolved."""
    roots = [root for access in tool.access(session.identity.bind) for root in access.folders]
    pending = [event.input] if roots and tool.name not in ARGUMENTS else []
    while pending:
        if isinstance(value := pending.pop(), dict | list):
            pending += value.values() if isinstance(value, dict) else value
        elif isinstance(value, str) and "\0" not in value and len(value) <= _LONGEST_PATH:
            yield from (path for start in (event.folder, *roots) for path in paths(start, value))


def _admits(session: HookSession, tool: Tool, files: Sequence[str]) -> bool:
    call = Call(tool.name, {"path": list(files)}, binding=Binding(tool, OpenSignature()))
    return drive(session.checked_values(call)) is not None
