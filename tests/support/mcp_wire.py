"""The proxy in front of mcp_puppet.py, seen message by message."""

import json
import os
import subprocess
import sys
import threading
import time
from itertools import count
from pathlib import Path
from queue import SimpleQueue

import yaml
from support.mcp import proxy_command, records

PUPPET = [sys.executable, "-I", "-S", str(Path(__file__).with_name("mcp_puppet.py"))]
HELLO = {
    "protocolVersion": "2025-11-25",
    "serverInfo": {"name": "puppet", "version": "1"},
    "capabilities": {"tools": {"listChanged": True}},
}

# With this among its results, the puppet speaks revision 2026-07-28.
STATELESS = {
    "server/discover": {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}}
}


def listed(name="act", **fields):
    """A tool as the server lists it."""
    schema = {"type": "object", "additionalProperties": True}
    return {"name": name, "description": "Acts.", "inputSchema": schema, **fields}


def entry(effect="read", **keys):
    """A tool as the policy has it. `n` is there to tell calls apart, which is then no loop."""
    args = {"steps": "any", "n": "any"} | keys.pop("args", {})
    return {"server": "s", "effect": effect, "timeout": "20s", "retries": 0, "args": args, **keys}


def text(words, **fields):
    return {"content": [{"type": "text", "text": words}], **fields}


def stage(folder, tools=None, *, pages=None, results=None, agent=None, top=None):
    """Writes a policy whose agent `main` has `tools`, and what the server `s` is to say."""
    tools = tools or {"act": entry()}
    policy = {
        "version": 1,
        "servers": {"s": {"command": PUPPET}},
        "tools": tools,
        "agents": {"main": {"tools": list(tools), "on_violation": "continue", **(agent or {})}},
        **(top or {}),
    }
    (folder / "policy.yaml").write_text(yaml.safe_dump(policy, sort_keys=False))
    (folder / "tools.json").write_text(json.dumps(pages or [list(map(listed, tools))]))
    results = {"initialize": HELLO, "ping": {}, **(results or {})}
    (folder / "results.json").write_text(json.dumps(results))
    return folder / "policy.yaml"


def stage_several(folder, tools, *, results=None, servers=None, agent=None, top=None):
    """Like `stage`, but each server that `tools` name is a puppet in a folder of that name."""
    names = dict.fromkeys(each["server"] for each in tools.values())
    for name in names:
        (folder / name).mkdir()
        own = {key: each for key, each in tools.items() if each["server"] == name}
        stage(folder / name, own, results=(results or {}).get(name))
    entries = {name: {"command": [*PUPPET, name]} for name in names} | (servers or {})
    return stage(folder, tools, agent=agent, top={"servers": entries, **(top or {})})


def received(folder, method=None):
    log = folder / "received.jsonl"
    messages = map(json.loads, log.read_text().splitlines() if log.exists() else [])
    return [each for each in messages if method in (None, each.get("method"))]


def eventually(condition):
    deadline = time.monotonic() + 30
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return found


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True).stdout
    return bool(state.strip()) and not state.strip().startswith(b"Z")


def status(reply):
    own = reply["result"].get("_meta", {}).get("bitjang/outcome")
    return (own["status"], own["ran"]) if own else ("passed", "yes")


def echoed(reply):
    return json.loads(reply["result"]["content"][0]["text"])


class Wire:
    """With `stateless` it speaks revision 2026-07-28, and otherwise shakes hands."""

    def __init__(self, folder, *options, server="s", stateless=False, capabilities=None, env=None):
        self.folder, self._ids, self._lines = folder, count(1), SimpleQueue()
        self.others = []
        self._log = folder / f"stderr-{id(self)}"
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                proxy_command(folder / "policy.yaml", "main", server, *options),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env={**os.environ, **(env or {})},
            )
        threading.Thread(target=self._read, daemon=True).start()
        client = {"name": "Editor", "version": "1"}
        hello = {"capabilities": capabilities or {}, "clientInfo": client}
        self._meta = {}
        if stateless:
            self._meta = {
                "io.modelcontextprotocol/protocolVersion": "2026-07-28",
                "io.modelcontextprotocol/clientCapabilities": capabilities or {},
                "io.modelcontextprotocol/clientInfo": client,
            }
        else:
            self.hello = self.request("initialize", protocolVersion="2025-11-25", **hello)
            self.send(method="notifications/initialized")

    def _read(self):
        with self.process.stdout as lines:
            for line in lines:
                self._lines.put(line)
        self._lines.put(b"the proxy has exited")

    def write(self, data):
        self.process.stdin.write(data)
        self.process.stdin.flush()

    def send(self, **message):
        self.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")

    def next(self):
        line = self._lines.get(timeout=60)
        assert line.startswith(b"{"), (line, self.log)
        return json.loads(line)

    def begin(self, method, **params):
        id = next(self._ids)
        if self._meta:
            params["_meta"] = self._meta | params.get("_meta", {})
        self.send(id=id, method=method, params=params)
        return id

    def reply_to(self, id):
        """Whatever comes before it is kept in `others`."""
        while (message := self.next()).get("id") != id or "method" in message:
            self.others.append(message)
        return message

    def request(self, method, **params):
        return self.reply_to(self.begin(method, **params))

    def call(self, name="act", **arguments):
        return self.request("tools/call", name=name, arguments=arguments)

    def do(self, *steps, name="act"):
        return self.call(name, steps=steps, n=next(self._ids))

    def names(self, **params):
        return [tool["name"] for tool in self.request("tools/list", **params)["result"]["tools"]]

    def received(self, method=None):
        return received(self.folder, method)

    def records(self, event="result"):
        return records(self.folder, event)

    @property
    def log(self):
        return self._log.read_text()

    def close(self):
        self.process.terminate()
        self.process.wait(30)
        self.process.stdin.close()
        assert "\nTraceback" not in "\n" + self.log, self.log
        # The proxy logs an unhandled exception on one line, with its line breaks spelt out.
        assert "\\nTraceback" not in self.log, self.log
