"""The tools that a server offers now, and the digest that pins one."""

from __future__ import annotations

import asyncio
import json
import math
from hashlib import sha256
from time import monotonic

from .connection import Connection
from .messages import BadAnswer, Message, NoAnswer, has_lookalike

# A server need not announce a change, so its list is trusted for only a short time.
_FRESH_SECONDS = 10.0
_MAX_PAGES = 1_000
_PINNED = ("description", "inputSchema", "outputSchema")


def pin_of(listed: Message) -> str:
    pinned = [listed.get(key) or None for key in _PINNED]
    return f"sha256:{sha256(json.dumps(pinned, sort_keys=True).encode()).hexdigest()[:32]}"


def tools_in(page: Message) -> list[Message]:
    """The tools on one page of a list, less any nameless or ambiguous entry. Raises `BadAnswer`."""
    tools = page.get("tools")
    if not isinstance(tools, list):
        raise BadAnswer("the server's list of tools is malformed")
    named = (each for each in tools if type(each) is dict and type(each.get("name")) is str)
    return [each for each in named if not has_lookalike(each, {"name", *_PINNED})]


class ToolList:
    """A server's tools by name. `tools` is updated in place, because the transport reads it too."""

    def __init__(self, connection: Connection, tools: dict[str, Message]) -> None:
        self._connection = connection
        self.tools = tools
        self._version, self._read_at = -1, -math.inf
        self._reading = asyncio.Lock()

    def _is_fresh(self) -> bool:
        return (
            self._version == self._connection.tools_version
            and monotonic() - self._read_at < _FRESH_SECONDS
        )

    async def refresh(self, name: str, seconds: float) -> None:
        """Waits for the server, and calls `read` if the list is stale or lacks the tool `name`."""
        await self._connection.ready()
        if not (self._is_fresh() and name in self.tools):
            async with self._reading:
                if not (self._is_fresh() and name in self.tools):
                    await self.read(seconds)

    async def read(self, seconds: float) -> None:
        """Reads the whole list again, and allows each page `seconds`. Raises `NoAnswer`."""
        connection = self._connection
        await connection.ready()
        tools_version, params = connection.tools_version, None
        tools: dict[str, Message] = {}
        for _ in range(_MAX_PAGES):
            reply = await connection.request_within(
                seconds, connection.own_request("tools/list", params)
            )
            if "error" in reply:
                why = reply["error"]["message"][:200]
                raise NoAnswer(f"the server {connection.name} did not list its tools: {why}")
            tools |= {each["name"]: each for each in tools_in(reply["result"])}
            if not (cursor := reply["result"].get("nextCursor")):
                self.tools.clear()
                self.tools.update(tools)
                self._version, self._read_at = tools_version, monotonic()
                return
            params = {"cursor": cursor}
        raise BadAnswer(f"the server {connection.name} lists more than {_MAX_PAGES} pages of tools")
