"""Keeps `bitjang exec` from running another Python than the one that its caller means.

The caller's environment is not granted unasked. It often lies in a writable project, where a tool
could have pointed its links at anything.
"""

from __future__ import annotations

import functools
import os
import shlex
import shutil
from collections.abc import Mapping
from contextlib import suppress

from ..log import warn
from .plan import Plan, Unenforceable
from .planner import is_visible

# A command is planned again if it has to start in the lower tier.
_warn_once = functools.cache(warn)


def check_interpreter(name: str, plan: Plan, env: Mapping[str, str]) -> None:
    """Raises Unenforceable if `name` is in a Python environment that the sandbox cannot use."""
    program = shutil.which(name, path=env.get("PATH"))
    if program and (missing := unreadable_parts(os.path.dirname(os.path.dirname(program)), plan)):
        raise Unenforceable(
            f"{name} is {program}, whose Python environment the sandbox cannot read",
            f"Add {_flags(missing)}.",
        )


def warn_of_unseen_environment(plan: Plan, env: Mapping[str, str]) -> None:
    """A script or a Makefile may run `python` too, and would get another one unawares."""
    active = env.get("VIRTUAL_ENV") or env.get("CONDA_PREFIX")
    if active and (missing := unreadable_parts(active, plan)):
        _warn_once(
            "bitjang: the sandbox cannot read your active Python environment; "
            f"to use it, add {_flags(missing)}"
        )


def _flags(folders: list[str]) -> str:
    return " ".join(f"--read {shlex.quote(folder)}" for folder in folders)


def unreadable_parts(prefix: str, plan: Plan) -> list[str]:
    """What the sandbox lacks of a virtual or conda environment. Any other folder lacks nothing."""
    prefix = os.path.abspath(prefix)
    needed = [prefix] if os.path.isdir(f"{prefix}/conda-meta") else []
    with suppress(OSError), open(f"{prefix}/pyvenv.cfg", errors="replace") as settings:
        needed = [prefix]
        for key, _, value in (line.partition("=") for line in settings):
            if key.strip() == "home":
                needed.append(os.path.dirname(value.strip()))
    return [
        folder
        for folder in needed
        if not all(is_visible(plan, f"{folder}/{part}") for part in ("bin", "lib"))
    ]
