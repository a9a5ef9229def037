"""Describes a tool's sandbox in words, for `bitjang explain` and `bitjang doctor`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from ..._base.policy import Policy, Tool
from ..._base.rule import Protected
from ..locate import NotImportable, locate
from .plan import MAX_FILE, Host, Plan, Unenforceable
from .planner import Planner

_TIERS = {
    "namespaces": "namespaces, Landlock {abi} and seccomp",
    "landlock": "Landlock {abi} and seccomp; no user namespaces, as {obstacle}",
}


def explain_plan(
    policy: Policy,
    protected: Protected,
    tool: Tool,
    function: Callable[..., Any] | None,
    bind: Mapping[str, Any],
) -> list[str]:
    """What confines a sandboxed `tool` in a run with these values. Nothing is created or run."""
    try:
        modules = [locate(function).module] if function else []
        planner = Planner(policy, protected, modules, will_run=False)
        planner.check(tool)
        plan = planner.plan(tool, bind)
    except (NotImportable, Unenforceable) as why:
        return [f"refused: {why.message}", f"remedy: {why.remedy}"]
    source = f" ({modules[0].file})" if modules else ""
    unenforced = [*dict.fromkeys(gap for access in tool.access(bind) for gap in access.unenforced)]
    if plan.grants.hosts:
        unenforced.append("what is sent to a listed host")
    if plan.writable_imports:
        unenforced.append(
            f"new modules in {', '.join(plan.writable_imports)}: one that shadows another is "
            "renamed after the call, but the application could import any other"
        )
    state = [f"the audit and the store in {folder}" for folder in plan.state_folders]
    rows = {
        "tier": describe_tier(plan.host),
        "read": ", ".join(plan.grants.read) or "none of your files",
        "also read": f"system programs, Python, its packages, and the tool's source{source}",
        "write": ", ".join((*plan.grants.write, "a private $TMPDIR")),
        "kept read-only": ", ".join(plan.read_only),
        "no new git repository in": ", ".join(plan.grants.no_new_repositories),
        "hidden": ", ".join((*plan.hidden, *state)),
        "hosts": ", ".join(plan.grants.hosts) or "none",
        "plain TCP": ", ".join(f"{host}:{port}" for host, port in plan.grants.ports),
        "lasts": "for the run, with its /tmp, loopback and jobs" * (tool.sandbox.lifetime == "run"),
        "environment": ", ".join(tool.sandbox.env) or "none of the application's",
        "limits": _limits(plan),
    }
    return [
        *(f"{name}: {text}" for name, text in rows.items() if text),
        *(f"not enforced: {text}" for text in (*unenforced, *never_enforced(plan.host))),
    ]


def describe_tier(host: Host) -> str:
    return _TIERS[host.tier].format_map(host._asdict())


def never_enforced(host: Host) -> list[str]:
    """What no plan can enforce on `host`."""
    found = ["total memory and processor time: the memory limit is for each process"]
    if not host.counter:
        found.append("the number of processes")
    if host.tier == "landlock":
        found += [
            "whether a file exists elsewhere, and its size and times",
            "this user's files in /dev/shm, if a tool knows their names",
        ]
    return found


def _limits(plan: Plan) -> str:
    limits = f"{plan.memory / 10**6:,g} MB of memory a process, {MAX_FILE // 10**6:,} MB a file"
    return f"{limits}, {plan.processes:,} processes and threads" if plan.processes else limits
