"""Serves a stdio MCP server over Streamable HTTP on loopback, which is all that the suite speaks.

    python bridge.py PORT COMMAND...

It does only HTTP's part: sessions, headers and statuses. Each session gets a process of its own,
and stateless requests share one.
"""

import asyncio
import json
import secrets
import sys
from contextlib import asynccontextmanager
from itertools import count
from urllib.parse import urlsplit

import uvicorn
from starlette.applications import Starlette
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

VERSION = "io.modelcontextprotocol/protocolVersion"
SUBSCRIPTION = "io.modelcontextprotocol/subscriptionId"
STATUSES = {-32601: 404, -32021: 400, -32022: 400}
MOST_SESSIONS = 3


class Process:
    """Sends each request under a new id, and sorts what comes back by the request it is for."""

    def __init__(self, child):
        self.child, self.ids, self.streams = child, count(1), {}
        self.reading = asyncio.create_task(self.read())

    @classmethod
    async def start(cls):
        pipes = {"stdin": asyncio.subprocess.PIPE, "stdout": asyncio.subprocess.PIPE}
        return cls(await asyncio.create_subprocess_exec(*sys.argv[2:], limit=2**25, **pipes))

    def send(self, message):
        self.child.stdin.write(json.dumps(message).encode() + b"\n")

    async def read(self):
        async for line in self.child.stdout:
            message = json.loads(line)
            id = meta_of(message).get(SUBSCRIPTION) if "method" in message else message["id"]
            if id is None:  # Anything else belongs to the latest request that is no subscription.
                calls = (k for k, (method, _) in self.streams.items() if "listen" not in method)
                id = max(calls, default=None)
            if id in self.streams:
                self.streams[id][1].put_nowait(message)

    async def exchange(self, request):
        """Yields each message about a request, and last its reply."""
        id, queue = next(self.ids), asyncio.Queue()
        self.streams[id] = request["method"], queue
        self.send(request | {"id": id})
        try:
            while "method" in (message := await queue.get()):
                if SUBSCRIPTION in meta_of(message):
                    meta_of(message)[SUBSCRIPTION] = request["id"]
                yield message
            del self.streams[id]
            yield message | {"id": request["id"]}
        finally:
            if self.streams.pop(id, None):
                cancel = {"method": "notifications/cancelled", "params": {"requestId": id}}
                self.send({"jsonrpc": "2.0", **cancel})

    async def close(self):
        self.child.terminate()
        await self.child.wait()


def meta_of(message):
    return (message.get("params") or {}).get("_meta") or {}


def is_local(request):
    names = [f"//{request.headers['host']}", request.headers.get("origin", "//localhost")]
    return all(urlsplit(name).hostname in ("localhost", "127.0.0.1") for name in names)


async def endpoint(request):
    session = request.headers.get("mcp-session-id")
    if not is_local(request):
        return Response(status_code=403)
    if session is not None and session not in sessions:
        return Response(status_code=404)
    if request.method == "DELETE":
        await sessions.pop(session).close()
        return Response()
    message, headers = await request.json(), {}
    revision = meta_of(message).get(VERSION)
    if revision not in (None, request.headers.get("mcp-protocol-version")):
        error = {"code": -32020, "message": "The header and the body name different revisions"}
        return JSONResponse({"jsonrpc": "2.0", "id": message.get("id"), "error": error}, 400)
    if message.get("method") == "initialize" and revision is None:
        if len(sessions) >= MOST_SESSIONS:
            await sessions.pop(next(iter(sessions))).close()
        session = headers["mcp-session-id"] = secrets.token_hex(8)
        sessions[session] = await Process.start()
    process = sessions[session] if session else request.app.state.stateless
    if not {"id", "method"} <= message.keys():
        process.send(message)
        return Response(status_code=202)
    messages = process.exchange(message)
    first = await anext(messages)
    if "error" in first and session is None:
        code = first["error"]["code"]
        bad_envelope = code == -32602 and "_meta" in first["error"]["message"]
        return JSONResponse(first, 400 if bad_envelope else STATUSES.get(code, 200))

    async def events():
        yield f"data: {json.dumps(first)}\n\n"
        async for each in messages:
            yield f"data: {json.dumps(each)}\n\n"

    return StreamingResponse(events(), headers=headers, media_type="text/event-stream")


@asynccontextmanager
async def lifespan(app):
    app.state.stateless = await Process.start()
    yield
    for process in (app.state.stateless, *sessions.values()):
        await process.close()


sessions = {}
app = Starlette(routes=[Route("/mcp", endpoint, methods=["POST", "DELETE"])], lifespan=lifespan)
uvicorn.run(app, port=int(sys.argv[1]), log_level="warning", timeout_graceful_shutdown=2)
