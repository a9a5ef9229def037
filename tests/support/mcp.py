"""Drives `bitjang mcp` with the official client, from plain synchronous tests.

policy = {..., "servers": {"test": {"command": server_command(tmp_path / "tools.py")}}}
with proxy(policy_file, "assistant", "test") as client:
    result = client.call_tool("add", {"a": 1, "b": 2})
    assert status_of(result) == ("ok", "yes")
"""

import json
import sys
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pytest
from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters
from mcp_types import ElicitResult

# The client's `mode` for each generation of the protocol: 2025-11-25 and 2026-07-28.
MODES = ("legacy", "auto")


def server_command(file, *args):
    """The command of a server whose tools are the functions in `file`; see mcp_server.py."""
    # -P, or this module would stand in for the SDK.
    return [sys.executable, "-P", str(Path(__file__).with_name("mcp_server.py")), str(file), *args]


def proxy_command(policy, agent, server, *options):
    """With `server` None, the proxy stands in front of all of the agent's servers."""
    names = [agent] if server is None else [agent, server]
    return [sys.executable, "-m", "bitjang", "mcp", str(policy), *names, *options]


def node_server(name, *args):
    """The command of one of the servers in tests/node. Skips the test if it cannot run."""
    import shutil

    script = Path(__file__).parents[1] / "node/node_modules/@modelcontextprotocol" / name
    if shutil.which("node") is None:
        pytest.skip("Node is not installed")
    if not script.exists():
        pytest.skip(f"{name} is missing: run `npm install --no-package-lock` in tests/node")
    return [shutil.which("node"), str(script / "dist/index.js"), *map(str, args)]


class Blocking:
    """The SDK's `Client`, with each of its methods made synchronous."""

    def __init__(self, portal, client):
        self.portal, self.client = portal, client

    def __getattr__(self, name):
        method = getattr(self.client, name)
        return lambda *args, **kwargs: self.portal.call(partial(method, *args, **kwargs))


@contextmanager
def connect(command, *, env=None, **options):
    """`options` are the `Client`'s. `env` is added to a minimal environment."""
    server = StdioServerParameters(command=command[0], args=command[1:], env=env)
    client = Client(server, read_timeout_seconds=60, cache=None, **options)
    with start_blocking_portal() as portal:
        entered = portal.wrap_async_context_manager(client)
        entered.__enter__()
        try:
            yield Blocking(portal, client)
        finally:  # Passing it a failed assertion would bury that in exception groups.
            entered.__exit__(None, None, None)


def proxy(policy, agent, server=None, *, run=None, approver=None, **options):
    """`approver(message)` answers elicitations: True, False, or None to close the dialog."""

    async def elicit(context, params):
        answer = approver(params.message)
        if answer:
            return ElicitResult(action="accept", content={"approve": True})
        return ElicitResult(action="cancel" if answer is None else "decline")

    if approver is not None:
        options["elicitation_callback"] = elicit
    return connect(proxy_command(policy, agent, server, *(["--run", run] * bool(run))), **options)


def status_of(result):
    """The `status` and `ran` of a tool's result, as an `Outcome` has them."""
    own = (result.meta or {}).get("bitjang/outcome")
    if own is not None:
        return own["status"], own["ran"]
    return "error" if result.is_error else "ok", "yes"


def text_of(result):
    return "\n".join(block.text for block in result.content if block.type == "text")


def records(folder, event="result"):
    """From the default audit trail of a policy in `folder`."""
    trail = Path(folder, ".bitjang/audit.jsonl")
    lines = trail.read_text().splitlines() if trail.exists() else []
    return [record for record in map(json.loads, lines) if record["event"] == event]
