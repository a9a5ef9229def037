"""Runs the official MCP conformance suite's server scenarios against `bitjang mcp`.

    npm install --no-package-lock --prefix bench/mcp_conformance
    python bench/mcp_conformance/run.py [SETUP...]

It needs Linux, `unshare`, `ip` and Node 22 or later. Parts of the suite listen on every interface,
so it all runs in a network namespace that has only loopback. It fails unless the required
scenarios that fail or warn are exactly those in `ON_PURPOSE`.

Among the scenarios that are not required, `tasks-*` fail because a task's result would come later,
around the guard. `http-header-validation`, `http-custom-header-server-validation` and
`server-sse-polling` test an HTTP server, which the proxy is not. The client scenarios are not run:
Bitjang has no OAuth, which most of them test, and its HTTP transport is the official SDK's.
"""

import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import yaml
from server import listed_tools

HERE = Path(__file__).parent
SUITE = HERE / "node_modules/@modelcontextprotocol/conformance"
PORT = 8931
OLD, NEW = "2025-11-25", "2026-07-28"
# The client's revision, the servers' generation, and whether one proxy has several servers.
SETUPS = {
    "old-one": (OLD, "handshake", False),
    "old-several": (OLD, "handshake", True),
    "old-translated": (OLD, "stateless", True),
    "new-one": (NEW, "stateless", False),
    "new-several": (NEW, "stateless", True),
    "new-translated": (NEW, "handshake", True),
}
# The proxy relays no sampling.
SAMPLING = {
    OLD: {"tools-call-sampling"},
    NEW: {
        "input-required-result-basic-sampling",
        "input-required-result-capability-check",
        "input-required-result-multiple-input-requests",
    },
}
ON_PURPOSE = {name: set(SAMPLING[revision]) for name, (revision, _, _) in SETUPS.items()}
# These need the name of a question, and an older server gives its questions none.
ON_PURPOSE["new-translated"] |= {
    "input-required-result-basic-elicitation",
    "input-required-result-ignore-extra-params",
}


def policy(generation, several):
    """With `several`, two copies of the server take turns to have the tools."""
    names = ["a", "b"] if several else ["a"]
    command = [sys.executable, str(HERE / "server.py"), generation]
    tools = {
        tool["name"]: {
            "server": names[index % len(names)],
            "effect": "read",
            "timeout": "20s",
            "retries": 0,
            "poll": "1h",  # Many scenarios make the same call.
            "args": dict.fromkeys(tool["inputSchema"].get("properties", ()), "any"),
        }
        for index, tool in enumerate(listed_tools())
    }
    agent = {"tools": list(tools), "resources": names, "prompts": names, "on_violation": "continue"}
    servers = {name: {"command": command} for name in names}
    return {"version": 1, "servers": servers, "tools": tools, "agents": {"main": agent}}


def wait_for_port():
    for _ in range(600):
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", PORT)) == 0:
                return
        time.sleep(0.1)
    sys.exit("The bridge did not start.")


def complaints(folder, revision, generation, several):
    """For each scenario that ran, its checks that failed or warned."""
    (folder / "policy.yaml").write_text(json.dumps(policy(generation, several)))
    proxy = ["-m", "bitjang", "mcp", folder / "policy.yaml", "main", *([] if several else ["a"])]
    bridge = subprocess.Popen(
        [sys.executable, HERE / "bridge.py", str(PORT), sys.executable, *proxy],
        stderr=subprocess.DEVNULL,
    )
    try:
        wait_for_port()
        options = [
            "--url",
            f"http://localhost:{PORT}/mcp",
            "--requirements",
            revision,
            "-o",
            folder,
        ]
        subprocess.run(
            ["node", SUITE / "dist/index.js", "server", *options], stdout=subprocess.DEVNULL
        )
    finally:
        bridge.terminate()
        bridge.wait()
    return {
        re.sub(r"^server-|-\d{4}-\d\d-\d\dT.*", "", file.parent.name, count=2): [
            f"{check['id']}: {check.get('errorMessage', '')[:300]}"
            for check in json.loads(file.read_text())
            if check["status"] in ("FAILURE", "WARNING")
        ]
        for file in folder.glob("*/checks.json")
    }


def main():
    as_expected = True
    for name in sys.argv[1:] or SETUPS:
        revision = SETUPS[name][0]
        required = yaml.safe_load((SUITE / f"requirements/{revision}.yaml").read_text())["server"]
        with tempfile.TemporaryDirectory() as folder:
            found = complaints(Path(folder), *SETUPS[name])
        failed = {each for each in required if found.get(each, ["it did not run"])}
        print(f"{name}: {len(required) - len(failed)} of {len(required)} required scenarios pass")
        for each in sorted(failed ^ ON_PURPOSE[name]):
            as_expected = False
            print(f"  UNEXPECTED {each}:", *found.get(each, ["it did not run"]), sep="\n    ")
        others = sorted(each for each in found.keys() - set(required) if found[each])
        print(f"  not required, and failing: {', '.join(others) or 'none'}", flush=True)
    sys.exit(not as_expected)


if __name__ == "__main__":
    if [name for _, name in socket.if_nameindex()] == ["lo"]:
        main()
    elif "BITJANG_UNSHARED" in os.environ:
        sys.exit("A new network namespace has more than loopback here.")
    else:
        os.environ["BITJANG_UNSHARED"] = "1"
        script = ["sh", "-c", 'ip link set lo up && exec "$@"', "sh", sys.executable, *sys.argv]
        os.execvp("unshare", ["unshare", "--map-root-user", "--net", *script])
