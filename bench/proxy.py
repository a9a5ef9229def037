"""The latency that the MCP proxy adds to a call, beside what FastMCP's proxy adds, in one run.

The official client calls the same server five ways, taking turns in short rounds. Ours checks a
path in the file system and writes the audit trail, in front of that server alone and in front of
three; FastMCP's has no policy. The floor is a Python process that only copies bytes each way.
"""

from __future__ import annotations

import asyncio
import json
import statistics
import sys
import tempfile
from contextlib import AsyncExitStack
from pathlib import Path
from time import perf_counter

from mcp import Client, StdioServerParameters

ROUNDS = 21
CALLS = 40
GOAL = 0.25
QUIET = {"FASTMCP_CHECK_FOR_UPDATES": "off", "FASTMCP_TELEMETRY_MODE": "off"}

SERVER = """
from mcp.server.mcpserver import MCPServer

server = MCPServer("bench", log_level="ERROR")

@server.tool()
async def read(path: str) -> str:
    return f"the text of {path}"

server.run()
"""
FASTMCP = """
import sys
from fastmcp.client.transports import StdioTransport
from fastmcp.server import create_proxy

proxy = create_proxy(StdioTransport(sys.executable, [sys.argv[1]]), mode="auto")
proxy.run(show_banner=False, log_level="ERROR")
"""
RELAY = """
import os, select, sys
from subprocess import PIPE, Popen

server = Popen([sys.executable, sys.argv[1]], stdin=PIPE, stdout=PIPE)
targets = {0: server.stdin.fileno(), server.stdout.fileno(): 1}
while data := os.read(source := select.select(list(targets), [], [])[0][0], 1 << 16):
    os.write(targets[source], data)
"""


def contestants(folder: Path) -> dict[str, list[str]]:
    server, policy = folder / "server.py", folder / "policy.yaml"
    server.write_text(SERVER)
    (folder / "docs").mkdir()
    read = {"effect": "read", "timeout": "10s", "args": {"path": {"path": {"under": ["./docs"]}}}}
    entries = {
        "version": 1,
        "servers": {"bench": {"command": [sys.executable, str(server)]}},
        "tools": {"read": {"server": "bench", **read}},
        "agents": {"agent": {"tools": ["read"], "on_violation": "continue"}},
    }
    policy.write_text(json.dumps(entries))
    for name in ("second", "third"):
        entries["servers"][name] = entries["servers"]["bench"]
        entries["tools"][name] = {"server": name, "name": "read", **read}
        entries["agents"]["agent"]["tools"].append(name)
    several = folder / "several.yaml"
    several.write_text(json.dumps(entries | {"audit": "several.jsonl"}))
    return {
        "direct": [str(server)],
        "bitjang": ["-m", "bitjang", "mcp", str(policy), "agent", "bench"],
        "several": ["-m", "bitjang", "mcp", str(several), "agent"],
        "fastmcp": ["-c", FASTMCP, str(server)],
        "relay": ["-c", RELAY, str(server)],
    }


async def medians(folder: Path, mode: str) -> dict[str, float]:
    """Milliseconds a call."""
    async with AsyncExitStack() as stack:
        clients = {
            name: await stack.enter_async_context(
                Client(
                    StdioServerParameters(command=sys.executable, args=args, env=QUIET),
                    mode=mode,
                    read_timeout_seconds=60,
                )
            )
            for name, args in contestants(folder).items()
        }
        times: dict[str, list[float]] = {name: [] for name in clients}
        for round in range(ROUNDS + 1):
            for name, client in clients.items():
                for number in range(CALLS):
                    path = str(folder / "docs" / f"{round}-{number}.md")
                    started = perf_counter()
                    result = await client.call_tool("read", {"path": path})
                    if round:  # The first warms up.
                        times[name].append((perf_counter() - started) * 1000)
                    assert result.structured_content == {"result": f"the text of {path}"}, result
        for name in ("bitjang", "several"):
            refused = await clients[name].call_tool("read", {"path": str(folder / "server.py")})
            assert refused.is_error and refused.content[0].text.startswith("Denied"), refused
        assert len((await clients["several"].list_tools()).tools) == 3
    for trail in (".bitjang/audit.jsonl", "several.jsonl"):
        records = map(json.loads, (folder / trail).read_text().splitlines())
        statuses = [record["status"] for record in records if record["event"] == "result"]
        assert statuses == ["ok"] * (ROUNDS + 1) * CALLS + ["denied"]
    return {name: statistics.median(each) for name, each in times.items()}


def main() -> None:
    for revision, mode in {"2026-07-28": "auto", "2025-11-25": "legacy"}.items():
        with tempfile.TemporaryDirectory() as folder:
            found = asyncio.run(medians(Path(folder).resolve(), mode))
        theirs = found["fastmcp"] - found["direct"]
        for name, label in {"bitjang": "one server", "several": "three servers"}.items():
            ours = found[name] - found["direct"]
            print(
                f"MCP {revision}, {label}: direct {found['direct']:.2f} ms; the proxy adds "
                f"{ours:.2f} ms, FastMCP's {theirs:.2f} ms; ratio {ours / theirs:.2f}  goal {GOAL}"
            )
        floor = found["relay"] - found["direct"]
        print(
            f"MCP {revision}, floor: a bare relay adds {floor:.2f} ms; ratio {floor / theirs:.2f}"
        )


if __name__ == "__main__":
    main()
