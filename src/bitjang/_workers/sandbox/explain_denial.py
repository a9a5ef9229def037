"""Adds to a tool's exception why the sandbox blocked it, which the kernel's error does not say.

This runs inside the worker. It words the failure and says whether to retry, but enforces nothing.
"""

from __future__ import annotations

import errno
import os
import socket
from contextlib import suppress

from ..._base.attempt import Attempt, failed
from ..paths import within_any
from .granted_files import DEVICES
from .plan import MAX_FILE, Plan, is_state

_REFUSALS = (errno.EACCES, errno.EPERM, errno.EROFS, errno.EBUSY, errno.EXDEV)
# Other programs and libraries report a refusal with these phrases.
_PHRASES = (
    *map(os.strerror, (errno.EACCES, errno.EPERM, errno.EROFS)),
    *("unable to open database file", "readonly database", "Could not resolve host"),
)
_MAX_CAUSES = 10


def explain_denial(plan: Plan, error: BaseException) -> Attempt:
    attempt = failed(error)
    cause: BaseException | None = error
    with suppress(Exception):  # The exception's methods are the tool's code, and may raise.
        for _ in range(_MAX_CAUSES):
            if cause is None:
                break
            if why := _denial_reason(plan, cause):
                # A retry would be blocked again, so the failure is permanent. But a tool with
                # network access may have sent a request first, so its failure keeps its kind.
                kind = attempt.kind if plan.grants.hosts else "permanent"
                return Attempt(kind, detail=f"{attempt.detail} (blocked by the sandbox: {why})")
            cause = cause.__cause__ or cause.__context__
        if hint := _hint_for_missing(error):
            return attempt._replace(detail=f"{attempt.detail} ({hint})")
        said = f"{error} {getattr(error, 'stderr', '')} {getattr(error, 'output', '')}"
        if phrase := next((phrase for phrase in _PHRASES if phrase in said), None):
            detail = f"{attempt.detail} ({phrase}; probably blocked by the sandbox)"
            return attempt._replace(detail=detail)
    return attempt


def _hint_for_missing(error: BaseException) -> str:
    """Gives only a hint, since a file that the sandbox hides looks like one that is missing."""
    if isinstance(error, ModuleNotFoundError):
        return "a module of yours is blocked by the sandbox unless it is imported at the top"
    if _is_missing_program(error):
        return f"the sandbox's PATH is {os.environ.get('PATH')}"
    return ""


def _is_missing_program(error: BaseException) -> bool:
    """Whether `subprocess` failed to find a program on PATH."""
    if not isinstance(error, FileNotFoundError) or not (trace := error.__traceback__):
        return False
    while trace.tb_next:
        trace = trace.tb_next
    frame = trace.tb_frame
    is_start = frame.f_globals.get("__name__") == "subprocess"
    return (
        is_start and "/" not in str(error.filename) and error.filename != frame.f_locals.get("cwd")
    )


def _denial_reason(plan: Plan, error: BaseException) -> str:
    """Says which limit of the plan caused `error`, or returns "" if none did."""
    hosts = ", ".join(plan.grants.hosts)
    network = f"the tool may reach only {hosts}, by proxy" if hosts else "the tool has no network"
    if isinstance(error, MemoryError):
        return f"a process may use {plan.memory:,} bytes"
    if isinstance(error, socket.gaierror):
        return network
    if not isinstance(error, OSError) or _is_missing_program(error):
        return ""
    if error.errno == errno.ECONNREFUSED and plan.host.tier == "namespaces":
        return "it has its own loopback; to reach the machine's, list host:port in `sandbox.hosts`"
    if error.errno == errno.EFBIG:
        return f"a file may hold {MAX_FILE:,} bytes"
    if error.errno == errno.EBADF:
        return "files and connections that were opened on import are closed"
    if error.errno == errno.EAGAIN and plan.processes:
        return f"the tool may have {plan.processes} processes and threads"
    names = [name for name in (error.filename, error.filename2) if isinstance(name, str | bytes)]
    if names:
        return next(
            filter(None, (_path_reason(plan, os.fsdecode(name), error) for name in names)), ""
        )
    if error.errno in (errno.EPERM, errno.EACCES, errno.ENETUNREACH):
        return f"{network}, and cannot act on other processes"
    return ""


def _path_reason(plan: Plan, name: str, error: OSError) -> str:
    path = os.path.realpath(name)
    writable = (*plan.grants.write, os.environ.get("TMPDIR", os.devnull))
    readable = (*writable, *plan.grants.read, *plan.layout.runtime, *DEVICES)
    if error.errno not in (*_REFUSALS, errno.ENOENT):
        return ""
    if within_any(path, plan.hidden):
        return f"{path} is hidden"
    if is_state(path, plan.layout.state):
        return f"{path} is protected"
    if not within_any(path, readable):
        return f"{path} is outside the tool's folders"
    if error.errno == errno.ENOENT:
        return ""
    if not within_any(path, writable):
        return f"{path} is read-only to the tool"
    if within_any(path, (*plan.read_only, *plan.state_folders)) or path in plan.unrenamable:
        return f"{path} is protected"
    is_mark = os.path.basename(path) in (".git", "HEAD")
    if is_mark and within_any(path, plan.grants.no_new_repositories):
        return f"no git repository can be made in {os.path.dirname(path)}; make it under /tmp"
    return ""
