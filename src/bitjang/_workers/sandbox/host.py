"""Finds the best sandbox tier that this machine can enforce, by starting a trial worker in it."""

from __future__ import annotations

import functools
import logging
import os
import re
import sys

from ..._base.rule import Protected
from ..protocol import Module, Spec
from ..server_handle import START_ALLOWANCE, ServerHandle, search_path
from ..waiting import run_blocking
from ..worker_handle import NotStarted
from .layout import find_layout
from .plan import Grants, Host, Unenforceable, make_plan

VARIABLE = "BITJANG_SANDBOX"
# Older versions of Landlock let any file be truncated.
_OLDEST_ABI = 3
_OTHERWISE = "or use `isolation: process`, which does not confine."


def this_host() -> Host:
    """What this machine's kernel can enforce. Raises Unenforceable if there is no sandbox."""
    return _probe(os.environ.get(VARIABLE, "").strip().lower())


@functools.cache
def _probe(wanted: str) -> Host:
    if wanted not in ("", "namespaces", "landlock"):
        raise Unenforceable(
            f"{VARIABLE} is {wanted!r}", "Set it to namespaces or landlock, or unset it."
        )
    abi = _landlock_version()
    obstacle = f"{VARIABLE} is landlock"
    if wanted != "landlock":
        host = Host("namespaces", abi)
        if os.geteuid():
            host = host._replace(counter="rlimit")
        elif abi >= 7 and _kernel() >= (6, 14):
            # Root ignores the rlimit. On an older kernel `pid_max` is the whole machine's.
            host = host._replace(counter="pid_max")
        if not (failure := _failure(host)):
            return host
        obstacle = f"they do not work here ({failure})"
        if wanted:
            raise Unenforceable(
                f"{VARIABLE} asks for user namespaces, and {obstacle}",
                "Allow them (`bitjang doctor` says how), or unset it.",
            )
    else:
        logging.getLogger("bitjang").warning(
            "%s, so the sandbox uses its lower tier; `bitjang doctor` lists the gaps", obstacle
        )
    host = Host("landlock", abi, obstacle=obstacle)
    if failure := _failure(host):
        raise Unenforceable(
            f"the sandbox does not start on this host ({failure})",
            f"Install libseccomp 2.5 or newer and allow seccomp filters, {_OTHERWISE}",
        )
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
    # Granting a host makes the trial set up the proxy's listener too. Nothing connects to it.
    hosts = ("unused.invalid",) if host.tier == "namespaces" else ()
    plan = make_plan(Grants(hosts=hosts), find_layout(Protected(), (), ()), host)
    server = ServerHandle(Spec({}, Module("sys", None), path=search_path(), plan=plan))
    worker = None
    try:
        server.start()
        worker = run_blocking(server.request_worker())
        run_blocking(worker.await_ready(START_ALLOWANCE))
    except NotStarted as error:
        return error.cause
    finally:
        if worker:
            worker.close()
        server.wait()
    return ""
