"""Drafts a policy for MCP servers, from what each says of its tools."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from .._base.policy import Server
from .._base.rule import Effect
from .._upstream.messages import member
from .._upstream.tool_list import pin_of
from .draft import DESTROYS, Candidate, draft_policy, scalar
from .lint import words_of

AGENT = "assistant"


class Listing(NamedTuple):
    server: Server
    tools: Sequence[dict[str, Any]]


def draft_servers(listings: Sequence[Listing], folder: str) -> str:
    """`folder` is where the policy will be, and so where its servers run."""
    lines = ["servers:", *(line for each in listings for line in _entry(each.server))]
    return draft_policy(
        list(_candidates(listings, folder)),
        sections=["\n".join(lines)],
        agent=AGENT,
        # One mistake must not end a proxy's run, which lasts as long as its client does.
        agent_keys={"on_violation": "continue"},
    )


def _entry(server: Server) -> Iterator[str]:
    yield f"  {scalar(server.name)}:"
    if server.url is not None:
        yield f"    url: {scalar(server.url)}"
    else:
        yield f"    command: [{', '.join(map(scalar, server.command))}]"
    if server.env:
        yield f"    env: [{', '.join(map(scalar, server.env))}]"
    if server.headers:
        yield "    headers:"
        yield from (f"      {scalar(key)}: {scalar(text)}" for key, text in server.headers.items())


def _candidates(listings: Sequence[Listing], folder: str) -> Iterator[Candidate]:
    offered = Counter(tool["name"] for each in listings for tool in each.tools)
    taken: set[str] = set()
    for server, tools in listings:
        folders = [
            word
            for word in server.command[1:]
            if word and "$" not in word and os.path.isdir(os.path.join(folder, word))
        ]
        for tool in tools:
            own = tool["name"]
            wanted = own if offered[own] == 1 else f"{server.name}_{own}"
            name = stem = re.sub(r"[^A-Za-z0-9_-]", "_", wanted)[:64] or "tool"
            while name in taken:
                name = f"{stem[:56]}_{len(taken)}"
                stem = f"_{stem}"
            taken.add(name)
            keys = {"server": server.name, **({"name": own} if name != own else {})}
            description, schema = tool.get("description"), tool.get("inputSchema")
            yield Candidate(
                name,
                description if isinstance(description, str) else "",
                schema if isinstance(schema, Mapping) else {},
                _suggested_effect(tool),
                keys | {"pin": pin_of(tool)},
                folders=folders,
            )


def _suggested_effect(tool: dict[str, Any]) -> Effect | None:
    """Servers call any edit destructive, so only the name makes a tool a `destroy`."""
    reads = member(tool, "annotations", "readOnlyHint")
    if not isinstance(reads, bool) or DESTROYS.search(words_of(tool["name"])):
        return None
    return "read" if reads else "write"
