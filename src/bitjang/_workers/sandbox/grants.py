"""Works out which folders and hosts the policy gives a sandboxed tool."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..._base.policy import Sandbox, Tool
from .layout import resolve_with_links
from .plan import Grants


def stated(sandbox: Sandbox) -> Grants:
    """What a `sandbox:` entry gives, with its paths resolved."""
    read, read_links = resolve_with_links(sandbox.read)
    write, write_links = resolve_with_links(sandbox.write)
    hosts, links = sandbox.hosts, (*read_links, *write_links)
    return Grants(read, write, hosts, hosts, sandbox.memory, sandbox.processes, links)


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
