"""A loopback server for the providers' APIs. It rejects what the hosted ones reject.

    with Provider([("read_file", {"path": "a"}), "All done."]) as provider:
        client = provider.client("anthropic")        # or "openai"; asynchronous=True

A script is a list of turns, or a mapping from a model's name to its list. A turn is one of:
text; `(tool, args)` or `(tool, args, id)`; a list of those; a `Turn`; a `Raw` response; or a
function from the request's body to any of these. Leaving `with` fails if a request was rejected.

It serves Messages, Chat Completions and Responses, and streams a turn when the request asks.
"""

import itertools
import json
import re
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from support import streams

KEY = "dummy-key-for-loopback"
KINDS = ("anthropic", "openai")
APIS = (*KINDS, "responses")
# For `Turn.stop`: the response stops with no reason given, or with an error event.
NO_END, ERROR_EVENT = "(no end)", "(error event)"
_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")
_ID = re.compile(r"[a-zA-Z0-9_-]+")
_PROPERTY = re.compile(r"[a-zA-Z0-9_.-]{1,64}")
_IMAGES, _PDF = ("image/png", "image/jpeg", "image/gif", "image/webp"), "application/pdf"
_CALL_KEYS = {"type", "id", "call_id", "name", "arguments", "status", "namespace", "caller"}
_FINISH = {
    "end_turn": "stop",
    "tool_use": "tool_calls",
    "max_tokens": "length",
    "refusal": "content_filter",
}
_STATUS = {"end_turn": "completed", "tool_use": "completed"}
_STATUSES = ("completed", "failed", "cancelled", "in_progress", None)
_BLOCK_KEYS = {
    "text": {"text", "citations"},
    "thinking": {"thinking", "signature"},
    "tool_use": {"id", "name", "input", "caller"},
    "tool_result": {"tool_use_id", "content", "is_error"},
}


@dataclass
class Turn:
    """`stop` is in Anthropic's words, which are translated where OpenAI has its own.

    For Responses, any other word is a status, or the reason why the response is incomplete.
    `searched` is what a search that the provider ran itself found.
    """

    text: str | None = None
    calls: list | tuple = ()
    stop: str | None = None
    usage: tuple[int, int] | None = (100, 10)
    thinking: str | None = None
    delay: float = 0
    searched: str | None = None
    # Anthropic's message ends with a search that has no result yet.
    searching: bool = False
    # A stream stops after its first word until this is set, or loses its connection after this
    # share of its bytes.
    gate: threading.Event | None = None
    dropped_at: float = 1


@dataclass
class Raw:
    """A response as given: JSON, or bytes."""

    body: object
    status: int = 200
    content_type: str = "text/html"
    # The rest of the body is sent only once `gate` is set; with no gate, never.
    first_bytes: int | None = None
    gate: threading.Event | None = None


class Rejected(Exception):
    pass


def need(condition, message):
    if not condition:
        raise Rejected(message)


class Provider:
    def __init__(self, script=()):
        self.load(script)
        self._numbers = itertools.count(1)
        self._signed = {}
        self._closing = threading.Event()
        self._lock = threading.Lock()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.provider = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        # For a subprocess.
        self.env = {
            "ANTHROPIC_BASE_URL": self.url,
            "ANTHROPIC_API_KEY": KEY,
            "OPENAI_BASE_URL": f"{self.url}/v1",
            "OPENAI_API_KEY": KEY,
        }

    def load(self, script):
        """Starts afresh with this script."""
        scripts = script if isinstance(script, dict) else {None: script}
        self._scripts = {model: iter(turns) for model, turns in scripts.items()}
        # The body of each accepted request, and why each other one was not.
        self.requests, self.rejected = [], []

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, kind, *_):
        self._closing.set()
        self._server.shutdown()
        self._server.server_close()
        assert kind is not None or not self.rejected, self.rejected

    def client(self, kind, *, asynchronous=False, api_key=KEY):
        if kind == "anthropic":
            import anthropic

            make = anthropic.AsyncAnthropic if asynchronous else anthropic.Anthropic
            return make(base_url=self.url, api_key=api_key, max_retries=0)
        import openai

        make = openai.AsyncOpenAI if asynchronous else openai.OpenAI
        return make(base_url=f"{self.url}/v1", api_key=api_key, max_retries=0)

    def model(self, kind, name="test-model", **client_options):
        """For `run_agent`."""
        from bitjang import agent

        names = {"anthropic": "Anthropic", "openai": "OpenAI", "responses": "OpenAIResponses"}
        return getattr(agent, f"{names[kind]}Model")(self.client(kind, **client_options), name)

    def respond(self, path, headers, data):
        apis = {
            "/v1/messages": (check_anthropic, self._message, streams.of_message),
            "/v1/chat/completions": (check_openai, self._completion, streams.of_completion),
            "/v1/responses": (check_responses, self._response, streams.of_response),
        }
        if (api := apis.get(path.partition("?")[0])) is None:
            return _failure(404, "not found")
        check, build, as_events = api
        key = headers.get("x-api-key") or headers.get("authorization", "").removeprefix("Bearer ")
        if key != KEY:
            return _failure(401, f"Incorrect API key provided: {key}")
        try:
            body = json.loads(data, parse_constant=lambda name: need(False, f"{name} is not JSON"))
            check(body)
            self._check_signatures(body)
        except (Rejected, LookupError, TypeError) as error:
            self.rejected.append(repr(error))
            return _failure(400, repr(error))
        with self._lock:
            self.requests.append(body)
            turn = next(self._scripts.get(body["model"], self._scripts.get(None, iter(()))), None)
        if callable(turn):
            turn = turn(body)
        if turn is None:
            self.rejected.append(f"the script for {body['model']} has run out")
            return _failure(400, self.rejected[-1])
        if isinstance(turn, Raw):
            return turn
        if isinstance(turn, str):
            turn = Turn(turn)
        elif not isinstance(turn, Turn):
            turn = Turn(calls=[turn] if isinstance(turn, tuple) else turn)
        self._closing.wait(turn.delay)
        calls = [(*call, f"toolu_{next(self._numbers):03}")[:3] for call in turn.calls]
        stop = turn.stop or ("tool_use" if calls else "end_turn")
        response = build(body, turn, calls, None if stop in (NO_END, ERROR_EVENT) else stop)
        if not body.get("stream"):
            return Raw(response)
        if "choices" in response and not body.get("stream_options", {}).get("include_usage"):
            response["usage"] = None
        events = list(as_events(response, fails=stop == ERROR_EVENT))
        data = streams.encode(events)
        first_bytes = int(len(data) * turn.dropped_at)
        if turn.gate is not None:
            first_bytes = len(streams.encode(streams.up_to_the_first_word(events)))
        return Raw(data, 200, "text/event-stream", first_bytes, turn.gate)

    def _check_signatures(self, body):
        """A thinking block holds only for the system prompt, tools and messages before it."""
        for index, message in enumerate(body.get("messages", ())):
            for block in _blocks(message):
                if block["type"] == "thinking":
                    before = _context(body, body["messages"][:index], block["thinking"])
                    need(self._signed.get(block["signature"]) == before, "invalid signature")

    def _message(self, body, turn, calls, stop):
        content = []
        if turn.thinking is not None:
            signature = f"signature-{next(self._numbers)}"
            self._signed[signature] = _context(body, body["messages"], turn.thinking)
            content.append({"type": "thinking", "thinking": turn.thinking, "signature": signature})
        if turn.searched is not None:
            content += search_blocks(turn.searched)
        if turn.text is not None:
            content.append({"type": "text", "text": turn.text})
        if turn.searching:
            content.append(search_blocks("")[0] | {"id": f"srvtoolu_0{next(self._numbers)}"})
        content += [
            {"type": "tool_use", "id": id, "name": name, "input": args} for name, args, id in calls
        ]
        usage = turn.usage and {"input_tokens": turn.usage[0], "output_tokens": turn.usage[1]}
        return {
            "id": f"msg_{next(self._numbers)}",
            "type": "message",
            "role": "assistant",
            "model": body["model"],
            "content": content,
            "stop_reason": stop,
            "stop_sequence": None,
            "usage": usage,
        }

    def _completion(self, body, turn, calls, stop):
        message = {"role": "assistant", "content": turn.text, "refusal": None, "annotations": []}
        if turn.thinking is not None:
            message["reasoning_content"] = turn.thinking
        for name, args, id in calls:
            arguments = args if isinstance(args, str) else json.dumps(args)
            function = {"name": name, "arguments": arguments}
            message.setdefault("tool_calls", []).append(
                {"id": id, "type": "function", "function": function}
            )
        usage = turn.usage and {
            "prompt_tokens": turn.usage[0],
            "completion_tokens": turn.usage[1],
            "total_tokens": sum(turn.usage),
        }
        return {
            "id": f"chatcmpl-{next(self._numbers)}",
            "object": "chat.completion",
            "created": 0,
            "model": body["model"],
            "choices": [{"index": 0, "message": message, "finish_reason": _FINISH.get(stop, stop)}],
            "usage": usage,
        }

    def _response(self, body, turn, calls, stop):
        status, reason = _STATUS.get(stop, stop), None
        if status not in _STATUSES:
            status, reason = "incomplete", {"reason": stop}
        output = [] if turn.searched is None else [search_item(turn.searched)]
        if turn.thinking is not None:
            reasoning = {"type": "reasoning", "summary": [], "encrypted_content": turn.thinking}
            if status != "completed" and turn.text is None and not calls:
                reasoning |= {"encrypted_content": None, "status": "incomplete"}
            output.append(reasoning)
        if turn.text is not None:
            part = {"type": "output_text", "text": turn.text, "annotations": []}
            said = {"content": [part], "phase": "commentary" if calls else "final_answer"}
            output.append({"type": "message", "role": "assistant", **said})
        for name, args, id in calls:
            arguments = args if isinstance(args, str) else json.dumps(args)
            output.append(
                {"type": "function_call", "call_id": id, "name": name, "arguments": arguments}
            )
        usage = turn.usage and {
            "input_tokens": turn.usage[0],
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens": turn.usage[1],
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": sum(turn.usage),
        }
        return {
            "id": f"resp_{next(self._numbers)}",
            "object": "response",
            "created_at": 1,
            "model": body["model"],
            "status": status,
            "incomplete_details": reason,
            "error": {"code": "server_error", "message": "lost"} if status == "failed" else None,
            "output": [
                {"id": f"item_{next(self._numbers)}", "status": "completed", **item}
                for item in output
            ],
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            "usage": usage,
        }


def search_blocks(found):
    """A search that Anthropic ran, as blocks of its message."""
    page = {"url": "https://a.example/", "title": found, "encrypted_content": "AAAA"}
    return [
        {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {}},
        {
            "type": "web_search_tool_result",
            "tool_use_id": "srvtoolu_1",
            "content": [{"type": "web_search_result", **page}],
        },
    ]


def search_item(found):
    """A search that OpenAI ran, as an item of its response."""
    action = {"type": "search", "query": found}
    return {"type": "web_search_call", "id": "ws_1", "status": "completed", "action": action}


def results(messages):
    """Each tool result in any format, as (id, text, is_error). OpenAI's have no flag: None."""
    found = []
    for message in messages:
        if message.get("type") == "function_call_output":
            found.append((message["call_id"], _text(message["output"]), None))
        if message.get("role") == "tool":
            found.append((message["tool_call_id"], _text(message["content"]), None))
        found += [
            (block["tool_use_id"], _text(block.get("content", "")), block.get("is_error", False))
            for block in _blocks(message)
            if block["type"] == "tool_result"
        ]
    return found


def history_of(body):
    return body.get("messages") or body["input"]


def system_of(body):
    if "input" in body:
        return body.get("instructions", "")
    first = body["messages"][0]
    return _text(first["content"] if first["role"] == "system" else body.get("system", ""))


def tools_of(body):
    return [tool.get("function", tool)["name"] for tool in body.get("tools", ())]


def check_anthropic(body):
    need(type(body["max_tokens"]) is int, "max_tokens is required")
    need(not {"temperature", "top_p", "top_k"} & set(body), "sampling parameters are gone")
    _check_tools([(tool["name"], tool["input_schema"]) for tool in body.get("tools", ())])
    for tool in body.get("tools", ()):
        names = tool["input_schema"].get("properties", ())
        need(all(map(_PROPERTY.fullmatch, names)), "property keys should match the pattern")
    marks = json.dumps(body).count('"cache_control": {')
    need(marks <= 4, "a maximum of 4 blocks with cache_control may be provided")
    messages, used, waiting, searches = body["messages"], set(), [], set()
    need(messages and messages[0]["role"] == "user", "the first message must be the user's")
    for index, message in enumerate(messages):
        need(set(message) == {"role", "content"}, "extra inputs are not permitted")
        role, blocks = message["role"], _blocks(message)
        need(role in ("user", "assistant"), f"unexpected role {role}")
        need(blocks, f"messages.{index}: content must not be empty")
        answers = [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
        need(sorted(answers) == sorted(waiting), f"messages.{index}: one result for each tool_use")
        need(not answers or role == "user", "results belong in a user message")
        need(all(b["type"] == "tool_result" for b in blocks[: len(answers)]), "results come first")
        need("thinking" not in blocks[-1]["type"], "the final block cannot be `thinking`")
        waiting = []
        for block in blocks:
            _check_anthropic_media(block)
            kind = block["type"]
            allowed = _BLOCK_KEYS.get(kind, set(block)) | {"type", "cache_control"}
            need(set(block) <= allowed, f"{kind}: extra inputs are not permitted")
            need(kind != "text" or block["text"].strip(), "text blocks must not be blank")
            if kind == "server_tool_use":
                searches.add(block["id"])
            searches.discard(block.get("tool_use_id"))
            ends_turn = role == "user" and kind != "tool_result"
            need(not (ends_turn and searches), "a tool use was found without its result block")
            if kind == "tool_use":
                need(role == "assistant", "tool_use belongs in an assistant message")
                need(_ID.fullmatch(block["id"]) and block["name"], "bad tool_use id or name")
                need(block["id"] not in used, "tool_use ids must be unique")
                need(isinstance(block["input"], dict), "input must be an object")
                used.add(block["id"])
                waiting.append(block["id"])
    need(not waiting, "tool_use ids were found without tool_result blocks")
    if messages[-1]["role"] == "assistant":
        text = _blocks(messages[-1])[-1].get("text", "")
        need(text == text.rstrip(), "final assistant content cannot end with trailing whitespace")


def _check_anthropic_media(block):
    if block["type"] == "tool_result":
        for part in _blocks(block):
            need(part["type"] == "text" or not block.get("is_error"), "an error holds only text")
            _check_anthropic_media(part)
    elif block["type"] in ("image", "document") and block["source"]["type"] == "base64":
        source, is_image = block["source"], block["type"] == "image"
        need(source["media_type"] in (_IMAGES if is_image else [_PDF]), "bad media_type")
        need(not is_image or len(source["data"]) <= 5 * 2**20, "image exceeds 5 MB maximum")


def _check_openai_media(part):
    """In the form of Chat Completions, or that of Responses."""
    image = part.get("image_url") or ""
    if url := image if isinstance(image, str) else image["url"]:
        need(url.startswith(("http", *(f"data:{each};" for each in _IMAGES))), "unsupported image")
    if data := (file := part.get("file", part)).get("file_data"):
        need(file.get("filename") and data.startswith(f"data:{_PDF};base64,"), "unsupported file")


def _check_arrays(schema):
    if isinstance(schema, dict):
        need(schema.get("type") != "array" or "items" in schema, "array schema missing items")
        schema = list(schema.values())
    for each in schema if isinstance(schema, list) else ():
        _check_arrays(each)


def check_openai(body):
    need(body.get("stream") or "stream_options" not in body, "stream_options needs a stream")
    if re.match(r"gpt-[5-9]|o\d", body["model"]):
        need("max_tokens" not in body, "'max_tokens' is unsupported; use 'max_completion_tokens'")
    if re.match(r"gpt-(5\.6|6)", body["model"]) and body.get("tools"):
        need(body.get("reasoning_effort") == "none", "tools need the Responses API")
    need(body.get("tools", True), "tools must not be an empty array")
    functions = [tool["function"] for tool in body.get("tools", ())]
    _check_tools([(function["name"], function["parameters"]) for function in functions])
    _check_arrays(functions)
    need(body["messages"], "messages must not be empty")
    waiting = []
    for index, message in enumerate(body["messages"]):
        role = message["role"]
        need(role in ("system", "developer", "user", "assistant", "tool"), f"bad role {role}")
        for part in _blocks(message):
            is_media = role == "user" and part["type"] in ("image_url", "file", "input_audio")
            need(part["type"] == "text" or is_media, "bad content part")
            _check_openai_media(part)
        if "deepseek" in body["model"] and message.get("tool_calls"):
            need("reasoning_content" in message, "reasoning_content must be passed back")
        need(message.get("content") is not None or message.get("tool_calls"), "content is null")
        if role == "tool":
            need(set(message) <= {"role", "tool_call_id", "content", "name"}, "unknown parameter")
            need(message["tool_call_id"] in waiting, f"messages.{index} answers no tool call")
            waiting.remove(message["tool_call_id"])
            continue
        need(not waiting, f"these tool calls have no response: {waiting}")
        need(message.get("tool_calls") != [], "tool_calls must not be an empty array")
        for call in message.get("tool_calls") or ():
            need(call["id"] and call["id"] not in waiting, "tool call ids must be unique")
            need(call["type"] == "function" and _NAME.fullmatch(call["function"]["name"]), "name")
            need(isinstance(call["function"]["arguments"], str), "arguments must be a string")
            waiting.append(call["id"])
    need(not waiting, f"these tool calls have no response: {waiting}")


def check_responses(body):
    _check_tools([(tool["name"], tool["parameters"]) for tool in body.get("tools", ())])
    need(all("strict" in tool for tool in body.get("tools", ())), "strict is required")
    _check_arrays(body.get("tools"))
    need(body["input"], "input must not be empty")
    items, used, waiting = body["input"], set(), []
    for index, item in enumerate(items):
        kind = item.get("type", "message")
        need(item.get("status", "") is not None, f"unknown parameter: input[{index}].status")
        if kind == "message":
            need(item["role"] in ("system", "developer", "user", "assistant"), "bad role")
            _check_parts(item["content"], item["role"] == "assistant")
        elif kind == "reasoning":
            following = next((each for each in items[index:] if each.get("type") != kind), {})
            is_models = following.get("role") == "assistant" or "_call" in following.get("type", "")
            need(is_models, "reasoning was provided without its required following item")
            need(item.get("encrypted_content"), f"item {item['id']} not found")
        elif kind == "function_call":
            need(set(item) <= _CALL_KEYS, f"input[{index}]: unknown parameter")
            need(item["call_id"] and item["call_id"] not in used, "call ids must be unique")
            need(_NAME.fullmatch(item["name"]) and isinstance(item["arguments"], str), "bad call")
            used.add(item["call_id"])
            waiting.append(item["call_id"])
        elif kind == "function_call_output":
            need(item["call_id"] in waiting, f"input[{index}] answers no function call")
            waiting.remove(item["call_id"])
            _check_parts(item["output"], False)
    need(not waiting, f"no output was found for these function calls: {waiting}")


def _check_parts(content, is_models):
    types = ("output_text", "refusal") if is_models else ("input_text", "input_image", "input_file")
    for part in () if isinstance(content, str) else content:
        need(part["type"] in types, f"bad content part {part['type']}")
        _check_openai_media(part)


def _check_tools(tools):
    need(len({name for name, _ in tools}) == len(tools), "tool names must be unique")
    for name, schema in tools:
        need(_NAME.fullmatch(name), f"bad tool name {name!r}")
        need(schema.get("type") == "object", f"{name}: the schema must be of an object")
        need(not {"oneOf", "anyOf", "allOf"} & set(schema), f"{name}: a choice at the top level")


def _blocks(message):
    content = message.get("content") or []
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _text(content):
    return "".join(block.get("text", "") for block in _blocks({"content": content}))


def _context(body, messages, thinking):
    return json.dumps([body.get("system"), body.get("tools"), messages, thinking], sort_keys=True)


def _failure(status, message):
    return Raw({"type": "error", "error": {"type": "error", "message": message}}, status)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        data = self.rfile.read(int(self.headers["content-length"]))
        reply = self.server.provider.respond(self.path, self.headers, data)
        is_json = not isinstance(reply.body, bytes)
        data = json.dumps(reply.body).encode() if is_json else reply.body
        try:
            self.send_response(reply.status)
            self.send_header("content-type", "application/json" if is_json else reply.content_type)
            self.send_header("content-length", str(len(data)))
            self.end_headers()
            self.wfile.write(data[: reply.first_bytes])
            if reply.gate is not None and reply.gate.wait(60):
                self.wfile.write(data[reply.first_bytes :])
        except ConnectionError:
            pass  # The client gave up.

    def log_message(self, *_):
        pass
