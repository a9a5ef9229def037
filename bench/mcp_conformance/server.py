"""The server that the suite's scenarios describe, on stdio, in one generation of the protocol.

    python server.py handshake|stateless

A tool that asks its client something is a generator. It yields its questions by name, and is sent
the answers.
"""

import base64
import inspect
import io
import json
import sys
import time
import wave
from itertools import count

KEY = "io.modelcontextprotocol/"
INFO = {"name": "conformance-fixture", "version": "1"}
CAPABILITIES = {
    "tools": {"listChanged": True},
    "prompts": {"listChanged": True},
    "resources": {"subscribe": True},
    "logging": {},
    "completions": {},
}
PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR4nGP4z8AAAAMBAQDJ/pLvAAAAAElFTkSuQmCC"
IMAGE = {"type": "image", "mimeType": "image/png", "data": PNG}
STRING = {"type": "string"}
SAMPLING = {
    "method": "sampling/createMessage",
    "params": {
        "messages": [{"role": "user", "content": {"type": "text", "text": "Hello"}}],
        "maxTokens": 50,
    },
}
ROOTS = {"method": "roots/list", "params": {}}
RICH_SCHEMA = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "type": "object",
    "$defs": {
        "address": {"$anchor": "addressDef", "type": "object", "properties": {"city": STRING}}
    },
    "properties": {
        "address": {"$ref": "#/$defs/address"},
        **dict.fromkeys(("name", "contactMethod", "phone", "email"), STRING),
    },
    "allOf": [{"anyOf": [{"required": ["phone"]}, {"required": ["email"]}]}],
    "if": {"properties": {"contactMethod": {"const": "phone"}}, "required": ["contactMethod"]},
    "then": {"required": ["phone"]},
    "else": {"required": ["email"]},
    "additionalProperties": False,
}
SCHEMAS = {
    "test_sampling": {"type": "object", "properties": {"prompt": STRING}},
    "test_elicitation": {"type": "object", "properties": {"message": STRING}},
    "json_schema_2020_12_tool": RICH_SCHEMA,
}
subscriptions, question_numbers = {}, count()


class Failure(Exception):
    """Its argument is a JSON-RPC error."""


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def text(words):
    return {"type": "text", "text": words}


def embedded(uri, words, kind="text/plain"):
    return {"type": "resource", "resource": {"uri": uri, "mimeType": kind, "text": words}}


def form(message, **fields):
    schema = {"type": "object", "properties": fields}
    return {
        "method": "elicitation/create",
        "params": {"message": message, "requestedSchema": schema},
    }


def returning(*blocks, **fields):
    return lambda params: {"content": list(blocks), **fields}


def asking(*rounds, says="Done"):
    def tool(params):
        answers = []
        for questions in rounds:
            answers.append((yield questions))
        return {"content": [text(f"{says}: {json.dumps(answers)}")]}

    return tool


def silence():
    with wave.open(sound := io.BytesIO(), "wb") as file:
        file.setparams((1, 1, 8_000, 0, "NONE", ""))
        file.writeframes(bytes(80))
    return base64.b64encode(sound.getvalue()).decode()


def with_logs(params):
    for words in ("Tool execution started", "Tool processing data", "Tool execution completed"):
        if not STATELESS or f"{KEY}logLevel" in params["_meta"]:
            send(method="notifications/message", params={"level": "info", "data": words})
        time.sleep(0.05)
    return {"content": [text("Logged")]}


def with_progress(params):
    token = params.get("_meta", {}).get("progressToken")
    for done in (0, 50, 100) if token is not None else ():
        progress = {"progressToken": token, "progress": done, "total": 100}
        send(method="notifications/progress", params=progress)
        time.sleep(0.05)
    return {"content": [text("Finished")]}


def changing(feature):
    def tool(params):
        method = f"notifications/{feature}/list_changed"
        if not STATELESS:
            send(method=method)
        for id, wanted in subscriptions.items():
            if wanted.get(f"{feature}ListChanged"):
                send(method=method, params={"_meta": {f"{KEY}subscriptionId": id}})
        return {"content": [text("Changed")]}

    return tool


def needing_sampling(params):
    data = {"requiredCapabilities": {"sampling": {}}}
    raise Failure({"code": -32021, "message": "This needs sampling", "data": data})


def titled(*values):
    return [{"const": value, "title": value.title()} for value in values]


OPTIONS = {"type": "string", "enum": ["option1", "option2", "option3"]}
NAME = form("What is your name?", name=STRING)
CONFIRM = {"confirm": form("Please confirm", ok={"type": "boolean"})}
TOOLS = {
    "test_simple_text": returning(text("This is a simple text response for testing.")),
    "test_image_content": returning(IMAGE),
    "test_audio_content": returning({"type": "audio", "mimeType": "audio/wav", "data": silence()}),
    "test_embedded_resource": returning(embedded("test://embedded-resource", "Embedded.")),
    "test_multiple_content_types": returning(
        text("Several:"), IMAGE, embedded("test://mixed", "{}", "application/json")
    ),
    "test_error_handling": returning(text("This tool fails on purpose"), isError=True),
    "json_schema_2020_12_tool": returning(text("Done")),
    "test_tool_with_logging": with_logs,
    "test_logging_tool": with_logs,
    "test_tool_with_progress": with_progress,
    "test_trigger_tool_change": changing("tools"),
    "test_trigger_prompt_change": changing("prompts"),
    "test_missing_capability": needing_sampling,
    "test_sampling": asking({"q": SAMPLING}),
    "test_elicitation": asking({"q": form("Who are you?", username=STRING, email=STRING)}),
    "test_elicitation_sep1034_defaults": asking(
        {
            "q": form(
                "Check these",
                name={"type": "string", "default": "John Doe"},
                age={"type": "integer", "default": 30},
                score={"type": "number", "default": 95.5},
                status={**STRING, "enum": ["active", "inactive", "pending"], "default": "active"},
                verified={"type": "boolean", "default": True},
            )
        }
    ),
    "test_elicitation_sep1330_enums": asking(
        {
            "q": form(
                "Choose",
                untitledSingle=OPTIONS,
                titledSingle={**STRING, "oneOf": titled("value1", "value2")},
                legacyEnum={**STRING, "enum": ["opt1", "opt2"], "enumNames": ["One", "Two"]},
                untitledMulti={"type": "array", "items": OPTIONS},
                titledMulti={"type": "array", "items": {"anyOf": titled("value1", "value2")}},
            )
        }
    ),
    "test_streaming_elicitation": asking({"user_name": NAME}),
    "test_input_required_result_elicitation": asking({"user_name": NAME}, says="Hello"),
    "test_input_required_result_sampling": asking({"capital_question": SAMPLING}),
    "test_input_required_result_capabilities": asking({"q": SAMPLING}),
    "test_input_required_result_list_roots": asking({"client_roots": ROOTS}),
    "test_input_required_result_request_state": asking(CONFIRM, says="state-ok"),
    "test_input_required_result_tampered_state": asking(CONFIRM),
    "test_input_required_result_multiple_inputs": asking(
        {"user_name": NAME, "greeting": SAMPLING, "client_roots": ROOTS}
    ),
    "test_input_required_result_multi_round": asking(
        {"step1": NAME}, {"step2": form("What is your favourite colour?", color=STRING)}
    ),
}


def said(*blocks):
    return {"messages": [{"role": "user", "content": block} for block in blocks]}


def prompt_that_asks(params):
    answers = yield {"user_context": form("What context?", context=STRING)}
    return said(text(json.dumps(answers)))


PROMPTS = {
    "test_simple_prompt": lambda params: said(text("This is a simple prompt for testing.")),
    "test_prompt_with_arguments": lambda params: said(text(f"With {params['arguments']}")),
    "test_prompt_with_embedded_resource": lambda params: said(
        embedded(params["arguments"]["resourceUri"], "Embedded."), text("Process it.")
    ),
    "test_prompt_with_image": lambda params: said(IMAGE, text("Analyse it.")),
    "test_input_required_result_prompt": prompt_that_asks,
}
RESOURCES = {
    "test://static-text": {"mimeType": "text/plain", "text": "The static text resource."},
    "test://static-binary": {"mimeType": "image/png", "blob": PNG},
    "test://watched-resource": {"mimeType": "text/plain", "text": "Watched."},
}


def listed_tools():
    return [
        {"name": name, "description": name, "inputSchema": SCHEMAS.get(name, {"type": "object"})}
        for name in TOOLS
    ]


def read(params):
    uri = params["uri"]
    if uri.startswith("test://template/"):
        return {"contents": [{"uri": uri, "text": json.dumps({"id": uri.split("/")[3]})}]}
    if uri not in RESOURCES:
        code = -32602 if STATELESS else -32002
        raise Failure({"code": code, "message": "Resource not found", "data": {"uri": uri}})
    return {"contents": [{"uri": uri, **RESOURCES[uri]}]}


def answer_by_request(question):
    send(id=(id := f"question-{next(question_numbers)}"), **question)
    while (reply := json.loads(sys.stdin.readline())).get("id") != id:
        handle(reply)
    if "error" in reply:
        raise Failure({"code": -32603, "message": reply["error"]["message"]})
    return reply["result"]


def run(function, params):
    """A stateless client's earlier answers travel in `requestState`."""
    work = function(params)
    if not inspect.isgenerator(work):
        return work
    known = json.loads(params.get("requestState") or "{}") | (params.get("inputResponses") or {})
    try:
        questions = next(work)
        while not STATELESS or all(type(known.get(name)) is dict for name in questions):
            if not STATELESS:
                known |= {name: answer_by_request(each) for name, each in questions.items()}
            questions = work.send({name: known[name] for name in questions})
    except StopIteration as done:
        return done.value
    state = json.dumps(known)
    return {"resultType": "input_required", "inputRequests": questions, "requestState": state}


def result_of(method, params):
    match method:
        case "initialize" if not STATELESS:
            return {
                "protocolVersion": "2025-11-25",
                "serverInfo": INFO,
                "capabilities": CAPABILITIES,
            }
        case "server/discover" if STATELESS:
            own = {"_meta": {f"{KEY}serverInfo": INFO}, "capabilities": CAPABILITIES}
            return {"supportedVersions": ["2026-07-28"], **own}
        case "ping" | "logging/setLevel" | "resources/subscribe" | "resources/unsubscribe" if (
            not STATELESS
        ):
            return {}
        case "tools/list":
            return {"tools": listed_tools()}
        case "tools/call":
            return run(TOOLS[params["name"]], params)
        case "prompts/list":
            return {"prompts": [{"name": name, "description": name} for name in PROMPTS]}
        case "prompts/get":
            return run(PROMPTS[params["name"]], params)
        case "resources/list":
            return {"resources": [{"uri": u, "name": u, "description": u} for u in RESOURCES]}
        case "resources/templates/list":
            return {
                "resourceTemplates": [{"uriTemplate": "test://template/{id}/data", "name": "t"}]
            }
        case "resources/read":
            return read(params)
        case "completion/complete":
            return {"completion": {"values": ["paris", "park"]}}
    raise Failure({"code": -32601, "message": "Method not found"})


def handle(message):
    id, method, params = message.get("id"), message.get("method"), message.get("params") or {}
    if method == "notifications/cancelled":
        subscriptions.pop(params["requestId"], None)
    elif method == "subscriptions/listen" and STATELESS:
        subscriptions[id] = params["notifications"]
        agreed = {"notifications": subscriptions[id], "_meta": {f"{KEY}subscriptionId": id}}
        send(method="notifications/subscriptions/acknowledged", params=agreed)
    elif id is not None and method is not None:
        usual = {"resultType": "complete"} if STATELESS else {}
        if STATELESS and method.endswith(("/list", "/read", "/discover")):
            usual |= {"ttlMs": 1_000, "cacheScope": "public"}
        try:
            send(id=id, result=usual | result_of(method, params))
        except Failure as failure:
            send(id=id, error=failure.args[0])


if __name__ == "__main__":
    STATELESS = sys.argv[1] == "stateless"
    while line := sys.stdin.readline():
        handle(json.loads(line))
