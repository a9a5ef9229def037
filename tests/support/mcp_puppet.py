"""An MCP server that does what each call tells it to, in either revision, however wrong that is.

It lists the tools in ./tools.json (a list of pages), gives the results in ./results.json for other
methods, and appends all that it receives to ./received.jsonl. A call's argument `steps` is a list
of [verb, value]; a call without it gets its own parameters back. It works in the folder that
its first argument names, if it has one.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path


def send(message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def receive():
    line = sys.stdin.readline()
    if not line:
        sys.exit()
    message = json.loads(line)
    with open("received.jsonl", "a") as log:
        log.write(json.dumps({"pid": os.getpid(), **message}) + "\n")
    return message


def echo(id, value):
    send({"id": id, "result": {"content": [{"type": "text", "text": json.dumps(value)}]}})


def perform(id, steps):
    for verb, value in steps:
        if verb in ("result", "error"):
            send({"id": id, verb: value})
        elif verb == "send":
            send(value)
        elif verb == "repeat":
            for _ in range(value[0]):
                send(value[1])
        elif verb == "raw":
            print(value.replace("$ID", json.dumps(id)), flush=True)
        elif verb == "flood":
            print("x" * value, flush=True)
        elif verb == "ask":
            send({"id": 0, **value})
            echo(id, receive())
        elif verb == "await":
            send({"id": 0, **value})
            receive()
        elif verb == "until":
            while not Path(value).exists():
                time.sleep(0.02)
        elif verb == "argv":
            echo(id, sys.argv[2:])
        elif verb == "file":
            echo(id, json.loads(Path(value).read_text()))
        elif verb == "env":
            echo(id, dict(os.environ))
        elif verb == "child":
            echo(id, subprocess.Popen(["sleep", "60"], stdout=subprocess.DEVNULL).pid)
        elif verb == "sleep":
            time.sleep(value)
        elif verb == "exit":
            os._exit(value)


def page_at(cursor):
    """The pages are a list of lists of tools, or else whole results by their cursors."""
    pages = json.loads(Path("tools.json").read_text())
    if isinstance(pages, dict):
        return pages["first" if cursor is None else cursor]
    page = int(cursor or 0)
    return {"tools": pages[page], **({"nextCursor": str(page + 1)} if pages[page + 1 :] else {})}


def main():
    os.chdir(sys.argv[1] if sys.argv[1:] else ".")
    while True:
        message = receive()
        id, method, params = message.get("id"), message.get("method"), message.get("params", {})
        if id is None or method is None:
            continue
        if method == "tools/list":
            send({"id": id, "result": page_at(params.get("cursor"))})
        elif method == "subscriptions/listen":
            agreed = {**params, "_meta": {"io.modelcontextprotocol/subscriptionId": id}}
            send({"method": "notifications/subscriptions/acknowledged", "params": agreed})
        elif method != "tools/call":
            result = json.loads(Path("results.json").read_text()).get(method)
            if result == "exit":
                sys.exit()
            elif result is None:
                send({"id": id, "error": {"code": -32601, "message": "unknown"}})
            elif result != "ignore":
                send({"id": id, "result": result})
        elif "steps" in params.get("arguments", {}) and "requestState" not in params:
            perform(id, params["arguments"]["steps"])
        else:
            echo(id, params)


main()
