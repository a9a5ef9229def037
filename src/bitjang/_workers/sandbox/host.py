"""Finds the best sandbox tier that this machine can enforce, by starting a trial worker in it."""

from __future__ import annotations

import functools
import os
import pickle
import re
import sys

from ..._base.rule import Protected
from ..log import warn
from ..protocol import Module, Spec
from ..server_handle import START_ALLOWANCE, Order, ServerHandle, search_path
from ..server_process import ServerProcess
from ..waiting import run_blocking
from ..worker_handle import NotStarted
from .layout import find_layout
from .plan import INSIDE, Grants, Host, Unenforceable, make_plan

VARIABLE = "BITJANG_SANDBOX"
# Older versions of Landlock let any file be truncated.
_OLDEST_ABI = 3
_SCOPES_ABI = 6
_OTHERWISE = "or use `isolation: process`, which does not confine."


def this_host() -> Host:
    """What this machine's kernel can enforce. Raises Unenforceable if there is no sandbox."""
    return _probe(_wanted())


def likely_host() -> Host:
    """What `this_host` says if its first trial succeeds, for a caller whose start is that trial.

    If that start fails, the caller must ask `this_host`.
    """
    # The lower tier's trial tests more than a start does.
    if _wanted() == "landlock" or _probe.cache_info().currsize:
        return this_host()
    return _completed(_claimed(_wanted()))


def _wanted() -> str:
    return os.environ.get(VARIABLE, "").strip().lower()


def _claimed(wanted: str) -> Host:
    """The namespace tier, as far as the kernel's version says. Raises Unenforceable."""
    if wanted not in ("", "namespaces", "landlock"):
        raise Unenforceable(
            f"{VARIABLE} is {wanted!r}", "Set it to namespaces or landlock, or unset it."
        )
    if INSIDE in os.environ:
        raise Unenforceable(
            "this process is already in a Bitjang sandbox, and one cannot be made inside another",
            "Run the command directly, since it is confined already, or start Bitjang outside.",
        )
    abi = _landlock_version()
    if os.geteuid():
        return Host("namespaces", abi, "rlimit")
    # Root ignores the rlimit. On an older kernel `pid_max` is the whole machine's.
    return Host("namespaces", abi, "pid_max" if abi >= 7 and _kernel() >= (6, 14) else None)


@functools.cache
def _probe(wanted: str) -> Host:
    claimed = _claimed(wanted)
    obstacle = f"{VARIABLE} is landlock"
    if wanted != "landlock":
        host, failure = _try(claimed)
        if not failure:
            return host
        obstacle = f"they do not work here ({failure})"
        if wanted:
            raise Unenforceable(
                f"{VARIABLE} asks for user namespaces, and {obstacle}",
                "Allow them (`bitjang doctor` says how), or unset it.",
            )
    else:
        warn(f"{obstacle}, so the sandbox uses its lower tier; `bitjang doctor` lists the gaps")
    host, failure = _try(Host("landlock", claimed.abi, obstacle=obstacle))
    if failure:
        raise Unenforceable(
            f"the sandbox does not start on this host ({failure})",
            "If this process is itself in a sandbox or container, start it outside, or have "
            f"that one allow Landlock and seccomp filters, {_OTHERWISE}",
        )
    return host


def _try(host: Host) -> tuple[Host, str]:
    """Returns what `host` can really do, and why it does not work, if it does not."""
    failure = _failure(host := _completed(host))
    if "Landlock" in failure and host.abi >= _SCOPES_ABI:
        # RHEL 9.7 reports version 6, and lacks that version's scope for signals.
        older = _completed(host._replace(abi=_SCOPES_ABI - 1))
        if not _failure(older):
            return older, ""
    return host, failure


def _completed(host: Host) -> Host:
    """Adds what the libraries know of `host`. Raises Unenforceable."""
    from landlockpy import fs_for_abi, net_for_abi, scope_for_abi

    # The namespace tier has a network of its own, which it may use freely.
    network = net_for_abi(host.abi) if host.tier == "landlock" else 0
    handled = int(fs_for_abi(host.abi)), int(network), int(scope_for_abi(host.abi))
    try:
        from .seccomp import compile_filter, syscall_numbers

        host = host._replace(syscalls=syscall_numbers(), handled=handled)
        compile_filter(host, False)
    # That is how pyseccomp fails if the library is missing or too old, or cannot compile a rule.
    except (RuntimeError, AttributeError, OSError) as error:
        raise Unenforceable(
            f"the sandbox's seccomp filter cannot be compiled ({error})",
            f"Install libseccomp 2.5 or newer, {_OTHERWISE}",
        ) from None
    return host


def _landlock_version() -> int:
    if sys.platform != "linux":
        raise Unenforceable(
            f"the sandbox needs Linux, and this is {sys.platform}",
            f"Run in a Linux container or virtual machine, {_OTHERWISE}",
        )
    import landlockpy

    try:
        abi = landlockpy.abi_version()
    except OSError:
        abi = 0
    if abi < _OLDEST_ABI:
        raise Unenforceable(
            f"the sandbox needs Landlock {_OLDEST_ABI}, and this kernel offers {abi or 'none'}",
            f"Use Linux 6.2 or newer with landlock in its `lsm=` list, {_OTHERWISE}",
        )
    return min(abi, landlockpy.flags.LATEST_ABI)


def _kernel() -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))


def _failure(host: Host) -> str:
    """Starts a worker confined as `host` says. Returns why that failed, or "" if it worked."""
    layout = find_layout(Protected(), (), ())
    plan = make_plan(Grants(), layout, host)
    spec = Spec({}, Module("posix", None), path=search_path(), host=host, layout=layout)
    server = ServerHandle(ServerProcess(), spec)
    worker = None
    try:
        server.process.start_for_tools(spec)
        worker = run_blocking(server.request_worker(Order.of(plan)))
        run_blocking(worker.await_ready(START_ALLOWANCE))
        if host.tier == "landlock":
            # Signal 0 is checked like any other, and does nothing.
            call = pickle.dumps(("kill", (os.getpid(), 0), {}, "/"))
            if run_blocking(worker.call(call, START_ALLOWANCE)).kind == "returned":
                return "Landlock lets signals out"
    except NotStarted as error:
        return error.cause
    finally:
        if worker:
            worker.close()
        server.wait()
    return ""
