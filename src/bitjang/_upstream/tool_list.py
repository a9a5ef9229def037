"""A server's paged lists, the tools that it offers now, and the digest that pins one."""

from __future__ import annotations

import asyncio
import json
import math
from hashlib import sha256
from importlib.util import find_spec
from time import monotonic

from .connection import Connection
from .messages import BadAnswer, Message, NoAnswer, has_lookalike, member, new_message

# A server need not announce a change, so its list is trusted for only a short time.
_FRESH_SECONDS = 10.0
_MAX_PAGES = 1_000
PINNED = ("description", "inputSchema", "outputSchema")


def pin_of(listed: Message) -> str:
    pinned = [listed.get(key) or None for key in PINNED]
    return f"sha256:{sha256(json.dumps(pinned, sort_keys=True).encode()).hexdigest()[:32]}"


async def read_pages(
    connection: Connection, method: str, key: str, name: str, seconds: float
) -> dict[str, Message]:
    """A whole list's entries by their member `name`. Each page has `seconds`. Raises `NoAnswer`."""
    entries: dict[str, Message] = {}
    cursors: list[object] = []
    for _ in range(_MAX_PAGES):
        request = new_message(method, {"cursor": cursors[-1]} if cursors else None)
        reply = await connection.request_within(seconds, request)
        if "error" in reply:
            if cursors[-1:] == [""]:  # Some servers write an empty cursor where they mean none.
                return entries
            why = reply["error"]["message"][:200]
            raise NoAnswer(f"the server {connection.name} did not list its {key}: {why}")
        page, cursor = reply["result"].get(key), reply["result"].get("nextCursor")
        if not isinstance(page, list):
            raise BadAnswer(f"the server {connection.name} sent a malformed list of {key}")
        entries |= {e[name]: e for e in page if type(e) is dict and type(e.get(name)) is str}
        if cursor is None or cursor in cursors:
            return entries
        cursors.append(cursor)
    raise BadAnswer(f"the server {connection.name} lists more than {_MAX_PAGES} pages of {key}")


def why_not_relayed(listed: Message) -> str | None:
    needs_task = member(listed, "execution", "taskSupport") == "required"
    return "it runs only as a task, which is not relayed" if needs_task else None


def _fault_in(listed: Message, stateless: bool) -> str | None:
    """Why a client must leave this tool out, if it must."""
    if has_lookalike(listed, {"name", *PINNED}):
        return "a member differs from one of MCP's only in letter case"
    schema = listed.get("inputSchema")
    # Without the SDK there is no HTTP, and so no header is ever sent.
    if stateless and "x-mcp-header" in str(schema) and find_spec("mcp"):
        from mcp.shared.inbound import find_invalid_x_mcp_header

        return find_invalid_x_mcp_header(schema)
    return None


class ToolList:
    """A server's tools by name. `tools` is updated in place, because the transport reads it too."""

    def __init__(self, connection: Connection, tools: dict[str, Message]) -> None:
        self._connection = connection
        self.tools = tools
        # Why each of the other tools that it listed is left out.
        self.faults: dict[str, str] = {}
        self._version, self._read_at = -1, -math.inf
        self._reading = asyncio.Lock()

    @property
    def is_current(self) -> bool:
        """Whether the running server gave this list, and has announced no change since."""
        return self._version == self._connection.tools_version

    def expire(self) -> None:
        """The next call reads the list again."""
        self._read_at = -math.inf

    def _is_fresh(self) -> bool:
        return self.is_current and monotonic() - self._read_at < _FRESH_SECONDS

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
        version = connection.tools_version
        tools = await read_pages(connection, "tools/list", "tools", "name", seconds)
        faults = {name: _fault_in(each, connection.stateless) for name, each in tools.items()}
        self.faults = {name: fault for name, fault in faults.items() if fault}
        self.tools.clear()
        self.tools.update({name: each for name, each in tools.items() if not faults[name]})
        self._version, self._read_at = version, monotonic()
