"""Drafts a policy for MCP servers, from what each says of its tools."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

from ..._base.policy import Server
from ..._runtime.python_signature import Mismatch
from ..._runtime.schema_signature import SchemaSignature
from ..._upstream.messages import member
from ..._upstream.tool_list import pin_of
from .candidate import Candidate
from .writing import LeaveOut, draft_policy, scalar

_DEFAULT_START = Server("").start_timeout
# The word after one of these says where the server's own code is, not what it works on.
_CODE_FOLDERS = ("--directory", "--project", "--from", "--prefix", "--with", "node", "-C", "-m")


class Listing(NamedTuple):
    server: Server
    tools: Sequence[dict[str, Any]]
    # The folders that it was given, if they are not those in its command.
    folders: Sequence[str] = ()


def draft_servers(
    listings: Sequence[Listing],
    folder: str,
    *,
    others: Sequence[Candidate] = (),
    workspace: str | None = None,
    leave_out: LeaveOut = lambda name, why: None,
) -> str:
    """`folder` is where the policy will be, and so where its servers run.

    `workspace` is the project that they serve, if that is known.
    """
    lines = ["servers:", *(line for each in listings for line in _entry(each.server))]
    taken = {each.name for each in others}
    candidates = [each for each in _candidates(listings, folder, taken) if _fits(each, leave_out)]
    if workspace is not None:
        candidates = [replace(each, workspace=workspace) for each in candidates]
    return draft_policy(
        [*candidates, *others],
        sections=["\n".join(lines)],
        # One mistake must not end a proxy's run, which lasts as long as its client does.
        agent_keys={"on_violation": "continue"},
        leave_out=leave_out,
    )


def folders_in(command: Sequence[str], folder: str) -> list[str]:
    """The words of a command that name a folder, such as `repo` in `--repository=repo`."""
    found = []
    for before, word in pairwise(command):
        if word.startswith("--") and "=" in word:
            before, _, word = word.partition("=")
        is_folder = word and os.path.isdir(os.path.join(folder, os.path.expanduser(word)))
        if is_folder and "$" not in word and os.path.basename(before) not in _CODE_FOLDERS:
            found.append(word)
    return found


def _entry(server: Server) -> Iterator[str]:
    yield f"  {scalar(server.name)}:"
    if server.url is not None:
        yield f"    url: {scalar(server.url)}"
    else:
        yield f"    command: [{', '.join(map(scalar, server.command))}]"
    if server.env and all(text == f"${{{name}}}" for name, text in server.env.items()):
        yield f"    env: [{', '.join(map(scalar, server.env))}]"
    elif server.env:
        yield from _mapping("env", server.env)
    if server.headers:
        yield from _mapping("headers", server.headers)
    if server.start_timeout != _DEFAULT_START:
        yield f"    start_timeout: {server.start_timeout:.0f}s"


def _mapping(key: str, values: Mapping[str, str]) -> Iterator[str]:
    yield f"    {key}:"
    yield from (f"      {scalar(name)}: {scalar(text)}" for name, text in values.items())


def _candidates(listings: Sequence[Listing], folder: str, taken: set[str]) -> Iterator[Candidate]:
    offered = Counter([*taken, *(tool["name"] for each in listings for tool in each.tools)])
    for server, tools, folders in listings:
        common = Candidate(
            "",
            "",
            {},
            folders=folders or folders_in(server.command, folder),
            setting=" ".join([server.name, *map(_program_name, server.command)]),
            is_remote=server.url is not None,
        )
        for tool in tools:
            own = tool["name"]
            wanted = own if offered[own] == 1 else f"{server.name}_{own}"
            name = stem = re.sub(r"[^A-Za-z0-9_-]", "_", wanted)[:64] or "tool"
            while name in taken:
                name = f"{stem[:56]}_{len(taken)}"
                stem = f"_{stem}"
            taken.add(name)
            keys = {"server": server.name, **({"name": own} if name != own else {})}
            description, returns = tool.get("description"), tool.get("outputSchema")
            reads = member(tool, "annotations", "readOnlyHint")
            yield replace(
                common,
                name=name,
                description=description if isinstance(description, str) else "",
                schema=tool.get("inputSchema"),  # type: ignore[arg-type]
                effect=("read" if reads else "write") if isinstance(reads, bool) else None,
                keys=keys | {"pin": pin_of(tool)},
                returns=returns if isinstance(returns, Mapping) else {},
                is_open_world=member(tool, "annotations", "openWorldHint") is True,
            )


def _program_name(word: str) -> str:
    """The part of a word that may name a product: a URL's scheme, or a path's last parts."""
    return word.partition("://")[0] if "://" in word else " ".join(word.split("/")[-3:])


def _fits(tool: Candidate, leave_out: LeaveOut) -> bool:
    """Whether calls can be checked against its schema. A guard does not load if one cannot."""
    try:
        if not isinstance(tool.schema, Mapping):
            raise TypeError("its input schema is not an object")
        SchemaSignature(tool.schema, "", [each.name for each in tool.parameters])
    except Mismatch as mismatch:
        leave_out(tool.name, mismatch.problems[0][1])
    except (TypeError, AttributeError, RecursionError) as error:
        leave_out(tool.name, f"the server's entry for it is malformed: {error}")
    else:
        return True
    return False
