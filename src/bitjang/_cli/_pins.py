"""`bitjang check --pins`: shows what a server now says of each tool whose pin no longer fits."""

from __future__ import annotations

import asyncio
import json
import os
from collections.abc import Callable, Sequence

from .._base.policy import Policy, Server, Tool
from .._base.rule import Protected
from .._base.variables import VARIABLE
from .._output.secret_names import is_secret_name
from .._output.secrets import Secrets
from .._runtime.remote import connect
from .._upstream.messages import Message, NoAnswer
from .._upstream.tool_list import PINNED, pin_of


def check_pins(policy: Policy, protected: Protected, say: Callable[[str], None]) -> tuple[int, int]:
    """How many pins hold, and how many there are. It starts the servers, but calls no tool."""
    pinned = [tool for tool in policy.tools.values() if tool.pin is not None]
    holding = 0
    for name in dict.fromkeys(tool.server or "" for tool in pinned):
        server, own = policy.servers[name], [tool for tool in pinned if tool.server == name]
        mask = _secrets_of(server).mask
        try:
            listed = asyncio.run(_list_tools(server, policy.folder, protected))
        except NoAnswer as error:
            say(mask(f"{policy.source.cite('servers', name)}: failed: {error}"))
            continue
        for tool in own:
            if lines := _change_in(tool, listed.get(tool.remote_name or "")):
                where = policy.source.cite("tools", tool.name, "pin")
                say(mask(f"{where}: failed: " + "\n  ".join(lines)))
            else:
                holding += 1
    return holding, len(pinned)


async def _list_tools(server: Server, folder: str, protected: Protected) -> dict[str, Message]:
    connection, tool_list = connect(server, folder, protected)
    try:
        await tool_list.read(server.start_timeout)
    finally:
        await connection.close()
    return tool_list.tools


def _change_in(tool: Tool, listed: Message | None) -> Sequence[str]:
    if listed is None:
        return [f"the server {tool.server} does not offer {tool.remote_name}"]
    if (pin := pin_of(listed)) == tool.pin:
        return []
    # As JSON, a server's text cannot start a line that passes for one of ours.
    return [
        f"{tool.name} has changed since it was pinned",
        *(f"{key}: {json.dumps(listed.get(key), ensure_ascii=False)}" for key in PINNED),
        f"If that is sound, write `pin: {pin}`.",
    ]


def _secrets_of(server: Server) -> Secrets:
    """A server may quote its own key."""
    text = " ".join([server.url or "", *server.env.values(), *server.headers.values()])
    names = (found[1] for found in VARIABLE.finditer(text))
    return Secrets(os.getenv(name, "") for name in names if is_secret_name(name))
