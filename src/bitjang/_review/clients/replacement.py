"""The one entry that puts the proxy in the place of a client's servers, in that client's form."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Sequence

from ..._base.policy import Server
from ..._base.variables import VARIABLE
from ..draft.writing import AGENT
from .variables import Variables

_NAME = "bitjang"


def proxy_entry(servers: Sequence[Server], variables: Variables, policy: str) -> str:
    """It names this interpreter by its full path, because a client has its own PATH."""
    client = variables.configuration.client
    args = ["-P", "-m", "bitjang", "mcp", os.path.abspath(policy), AGENT]
    texts = (
        text
        for each in servers
        for text in (each.url or "", *each.env.values(), *each.headers.values())
    )
    names = (found[1] for text in texts for found in VARIABLE.finditer(text))
    env = {name: variables.for_entry[name] for name in names if name in variables.for_entry}
    if client == "codex":
        return _toml(args, env, max(each.start_timeout for each in servers))
    entry: dict[str, object]
    if client == "opencode":
        entry = {"type": "local", "command": [sys.executable, *args], "environment": env}
    else:
        kind = "stdio" if client == "vscode" else ""
        entry = {"type": kind, "command": sys.executable, "args": args, "env": env}
    lines = (f"    {_json(key)}: {_json(value)}" for key, value in entry.items() if value)
    return f'  "{_NAME}": {{\n' + ",\n".join(lines) + "\n  }"


def _toml(args: list[str], env: dict[str, str], start_timeout: float) -> str:
    """Codex has no variables in its values. It passes on those that `env_vars` names."""
    given = {name: text for name, text in env.items() if text.startswith("TODO")}
    lines = [
        f"[mcp_servers.{_NAME}]",
        f"command = {_json(sys.executable)}",
        f"args = {_json(args)}",
    ]
    lines.append(f"startup_timeout_sec = {start_timeout:.0f}")
    if passed := [name for name in env if name not in given]:
        lines.append(f"env_vars = {_json(passed)}")
    lines += [f"env.{name} = {_json(text)}" for name, text in given.items()]
    return "\n".join(lines)


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
