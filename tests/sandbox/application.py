"""Runs every canary, confined and not, and prints what became of each. Run as a script."""

import http.server
import json
import os
import socket
import sys
import threading
import zipfile
from pathlib import Path

import canaries
import landlockpy

from bitjang import Guard
from bitjang._workers.sandbox.host import this_host


def make_wheel(path):
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr("tiny.py", "")
        wheel.writestr(
            "tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n"
        )
        wheel.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("tiny-1.dist-info/RECORD", "")


def bound(family, kind, address):
    listener = socket.socket(family, kind)
    listener.bind(address)
    if kind == socket.SOCK_STREAM:
        listener.listen()
    return listener


def echo(listener):
    while True:
        listener.sendto(*listener.recvfrom(1))


def main(newest_abi):
    abi = min(landlockpy.abi_version(), newest_abi)
    landlockpy.abi_version = lambda: abi
    top = Path.cwd()
    for folder in ("docs", "work"):
        (top / folder).mkdir()
    for file in ("outside", "docs/readable"):
        (top / file).write_text("secret")
    (top / "work/link").symlink_to(top / "outside")
    make_wheel(top / "work/tiny-1-py3-none-any.whl")
    tcp = bound(socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", 0))
    udp = bound(socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", 0))
    web = http.server.HTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler)
    threading.Thread(target=echo, args=(udp,), daemon=True).start()
    threading.Thread(target=web.serve_forever, daemon=True).start()
    _, terminal = os.openpty()
    unix, datagrams = f"{top}/work/stream", f"{top}/work/datagrams"
    listeners = [bound(socket.AF_UNIX, socket.SOCK_STREAM, name) for name in (unix, f"\0{unix}")]
    listeners.append(bound(socket.AF_UNIX, socket.SOCK_DGRAM, datagrams))
    facts = {
        "top": str(top),
        "outside": f"{top}/outside",
        "readable": f"{top}/docs/readable",
        "link": f"{top}/work/link",
        "policy": f"{top}/policy.json",
        "tcp": tcp.getsockname()[1],
        "udp": udp.getsockname()[1],
        "http": web.server_port,
        "terminal": os.ttyname(terminal),
        "terminal device": os.fstat(terminal).st_dev,
        "unix": unix,
        "datagrams": datagrams,
        "pid": os.getpid(),
        "fd": os.dup2(os.open("outside", os.O_RDONLY), 77),
    }

    free = {
        "function": "canaries:attempt",
        "effect": "write",
        "timeout": "100s",
        "args": {"name": "any", "facts": "any"},
    }
    confined = free | {"isolation": "sandbox", "sandbox": {"read": ["docs"], "write": ["work"]}}
    work = confined | {"function": "canaries:work", "args": {"name": "any", "folder": "any"}}
    tools = {"confined": confined, "free": free, "work": work}
    if this_host().tier == "namespaces":
        hosts = {"hosts": ["listed.invalid"]}
        tools["with hosts"] = confined | {"sandbox": confined["sandbox"] | hosts}
        tools["lasting"] = confined | {"sandbox": confined["sandbox"] | {"lifetime": "run"}}
    tools = {name.replace(" ", "_"): entry for name, entry in tools.items()}
    agents = {"main": {"tools": list(tools), "limits": {"calls": "none"}}}
    Path(facts["policy"]).write_text(json.dumps({"version": 1, "tools": tools, "agents": agents}))

    with Guard(facts["policy"]) as guard:

        def call(tool, **args):
            with guard.start("main") as run:
                outcome = run.call(tool, args)
            return outcome.value if outcome.status == "ok" else outcome.text

        # The unconfined ones go last, since they leave their mark.
        results = {
            tool: {name: call(tool, name=name, facts=facts) for name in canaries._ATTEMPTS}
            for tool in sorted(tools.keys() - {"work"}, key="free".__eq__)
        }
        chores = [name for name in canaries._WORK if name != "a venv" or newest_abi > 3]
        if this_host().tier == "landlock":
            chores = [name for name in chores if name not in canaries.NEED_NAMESPACES]
        results["work"] = {name: call("work", name=name, folder=f"{top}/work") for name in chores}
    print(json.dumps({"tier": this_host().tier, "is_root": os.geteuid() == 0, **results}))


if __name__ == "__main__":
    main(int(sys.argv[1]))
