"""Reads a tool's grants off its rules."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from ..._base.policy import Argument, Sandbox, Tool
from ..._base.rule import Rule
from ..._rules.path import PathRule
from ..._rules.url import UrlRule
from .layout import resolve_with_links
from .plan import Grants


def stated(sandbox: Sandbox) -> Grants:
    """What a `sandbox:` entry gives, with its paths resolved."""
    (read, read_links), (write, write_links) = (
        resolve_with_links(sandbox.read),
        resolve_with_links(sandbox.write),
    )
    hosts, links = sandbox.hosts, (*read_links, *write_links)
    return Grants(read, write, hosts, hosts, sandbox.memory, sandbox.processes, links)


def with_rules(grants: Grants, tool: Tool, bind: Mapping[str, Any]) -> Grants:
    roots: list[str] = []
    hosts: list[str] = []
    plain: list[str] = []
    for rule in rules(tool.args):
        if isinstance(rule, PathRule):
            roots += rule.roots(bind)
        elif isinstance(rule, UrlRule):
            hosts += rule.hosts(bind)
            plain += rule.hosts(bind) if {"http", "ws"} & set(rule.schemes) else ()
    reads = tool.effect == "read"
    return grants._replace(
        read=(*grants.read, *roots) if reads else grants.read,
        write=grants.write if reads else (*grants.write, *roots),
        hosts=tuple(dict.fromkeys((*grants.hosts, *hosts))),
        plain_hosts=(*grants.plain_hosts, *plain),
    )


def rules(arguments: Mapping[str, Argument]) -> Iterator[Rule]:
    for argument in arguments.values():
        if argument.rule:
            yield argument.rule
        yield from rules(argument.fields or {})
