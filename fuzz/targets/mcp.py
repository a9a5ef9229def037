"""What MCP servers and clients send, and the files in which clients list their servers."""

import asyncio
import json
from contextlib import suppress

from . import has_shape, target

MESSAGES = [
    {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "a", "id": 2}},
    {"result": {"content": [{"type": "text", "text": "a"}]}, "jsonrpc": "2.0", "id": "b"},
    {"jsonrpc": "2.0", "id": 1, "error": {"code": -32602, "message": "no"}},
]


@target([json.dumps(message).encode() for message in MESSAGES])
def mcp_message(folder):
    from bitjang._upstream.messages import MalformedMessage, OverlongLine, parse, serialise

    def check(line):
        try:
            message = parse(line)
        except MalformedMessage:
            message = None
        if message is not None:
            assert message == json.loads(line) == parse(serialise(message))
            assert len(message.keys() & {"method", "result", "error"}) == 1
        try:
            parse(OverlongLine(line))
        except MalformedMessage as error:
            # An id that is guessed from the ends of a line is never that of another request.
            if message is not None and line.count(b'"id"') == 1 and b"\\" not in line:
                assert error.id in (None, message.get("id"))
        else:
            raise AssertionError("an overlong line was taken")

    return check


@target([[status, "application/json", "identity", MESSAGES[2]] for status in (200, 400, 404, 502)])
def mcp_http(folder):
    import httpx2

    from bitjang._upstream.http_responses import UnusableResponse, check_response
    from bitjang._upstream.messages import NotRun

    loop = asyncio.new_event_loop()

    def check(given):
        if not has_shape(given, int, str, str, object) or not 200 <= given[0] < 600:
            return
        status, kind, encoding, body = given
        headers = {"content-type": kind, "content-encoding": encoding}
        for session in ({}, {"mcp-session-id": "s"}):
            # It is never sent.
            sent = httpx2.Request("POST", "http://127.0.0.1/", json=MESSAGES[0], headers=session)
            response = httpx2.Response(
                status,
                headers={key: text.encode(errors="replace") for key, text in headers.items()},
                stream=httpx2.ByteStream(json.dumps(body).encode()),
                request=sent,
            )
            try:
                loop.run_until_complete(check_response("wiki", response))
            except UnusableResponse as error:
                # Only a refusal says that the request was not run.
                assert not isinstance(error.failure, NotRun) or 400 <= status < 500
            else:
                assert status < 400 or (status < 500 and body["id"] == 1 and body["error"])

    return check


PROPERTIES = {
    "path": {"type": "string", "description": "A file.", "pattern": "^a", "required": True},
    "$to": {"type": ["str", None], "format": "email", "nullable": True},
    "pair": {"type": "array", "items": [{"$ref": "#/definitions/n"}], "additionalItems": False},
    "when": {"anyOf": [{"type": "string", "format": "date-time"}, {"enum": [1]}]},
}
SCHEMA = {
    "type": "object",
    "properties": PROPERTIES,
    "definitions": {"n": {"type": "number", "minimum": "0", "exclusiveMinimum": True}},
    "dependencies": {"pair": "path"},
    "oneOf": [{"required": ["path"]}],
}
RETURNS = {"type": "object", "properties": {"email": {"type": "string", "format": "email"}}}
LISTED = {"name": "send_file", "description": "a", "inputSchema": SCHEMA, "outputSchema": RETURNS}


@target([LISTED, LISTED | {"name": "list_contacts", "annotations": {"readOnlyHint": True}}])
def listed_tool(folder):
    from bitjang._base.errors import BitjangError
    from bitjang._base.policy import Server
    from bitjang._policyfile import load
    from bitjang._review.draft.servers import Listing, draft_servers
    from bitjang._runtime.schema_signature import SchemaSignature
    from bitjang._wire import anthropic, openai

    def drafted(listed):
        with suppress(BitjangError):
            return draft_servers([Listing(Server("wiki", ("server",)), [listed])], str(folder))

    assert drafted(LISTED), "the sample is no longer drafted"

    def check(listed):
        has_name = isinstance(listed, dict) and isinstance(listed.get("name"), str)
        if has_name and (text := drafted(listed)):
            # Whatever a tool says of itself, its draft loads and grants only that tool.
            (folder / "policy.yaml").write_text(text)
            [tool] = load(folder / "policy.yaml").tools.values()
            schema = SchemaSignature(listed["inputSchema"], "", list(tool.args)).schema
            for format in (anthropic, openai):
                format.tools([{"name": tool.name, "description": "", "input_schema": schema}])

    return check


SECRET = "Zq7wXv9KpL2mRt5Y"
LOCAL = {"command": "npx", "args": ["-y", "--key", SECRET, "${A:-b}"], "env": {"TOKEN": SECRET}}
REMOTE = {"url": "https://a.example/${env:B}?c=d", "headers": {"Authorization": SECRET}}


@target(
    [
        {"mcpServers": {"a": LOCAL, "b": REMOTE}, "projects": {"/a": {"mcpServers": {"c": LOCAL}}}},
        {"servers": {"a": LOCAL | {"envFile": "a", "cwd": "${input:c}"}}, "inputs": [{"id": "c"}]},
        {"mcp_servers": {"a": REMOTE | {"bearer_token_env_var": "T", "startup_timeout_sec": 9}}},
        {"mcp": {"a": {"command": ["a", "{file:b}"], "environment": {"C": "{env:D}"}}}},
    ]
)
def client_servers(folder):
    from bitjang._review.clients import entries, variables
    from bitjang._review.clients.files import Unreadable, read_configuration

    # Whatever file an input names, it gets this text.
    entries.read_file = variables.read_file = lambda folder, name: "export E='f' # g\n"

    def check(given):
        (folder / "mcp.json").write_text(json.dumps(given))
        with suppress(Unreadable):
            configuration = read_configuration("mcp.json")
            known = variables.Variables(configuration)
            for key, entry in configuration.entries.items():
                with suppress(Unreadable):
                    written = entries.read_entry(key, "a", entry, known, str(folder)).written
                    assert SECRET not in (*written.env.values(), *written.headers.values())

    return check
