"""Turns a provider's response into the events of a stream.

A response with no stop reason gives a stream that just ends, or with `fails` ends in an error.
"""

import json
import re


def encode(events):
    def lines(event):
        if event == "[DONE]":
            return "data: [DONE]\n\n"
        name = f"event: {event['type']}\n" if "type" in event else ""
        return f"{name}data: {json.dumps(event)}\n\n"

    return "".join(map(lines, events)).encode()


def up_to_the_first_word(events):
    for event in events:
        yield event
        if re.search(r'text[._]delta"|"delta": {"content": "[^"]', json.dumps(event)):
            return


def _words(text):
    return re.findall(r"\S+\s*|\s+", text or "")


def _halves(arguments):
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return text[: len(text) // 2], text[len(text) // 2 :]


def of_message(message, fails):
    yield {"type": "message_start", "message": message | {"content": [], "stop_reason": None}}
    reason = message["stop_reason"]
    for index, block in enumerate(message["content"]):
        start, deltas = block, []
        if block["type"] == "text":
            start = block | {"text": ""}
            deltas = [{"type": "text_delta", "text": word} for word in _words(block["text"])]
        elif block["type"] == "thinking":
            start = block | {"thinking": "", "signature": ""}
            deltas = [{"type": "thinking_delta", "thinking": w} for w in _words(block["thinking"])]
            deltas.append({"type": "signature_delta", "signature": block["signature"]})
        elif block["type"] == "tool_use":
            start, halves = block | {"input": {}}, _halves(block["input"])
            deltas = [{"type": "input_json_delta", "partial_json": half} for half in halves]
        yield {"type": "content_block_start", "index": index, "content_block": start}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        if reason is not None or block is not message["content"][-1]:
            yield {"type": "content_block_stop", "index": index}
    if fails:
        yield {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
    elif reason is not None:
        delta = {"stop_reason": reason, "stop_sequence": None}
        yield {"type": "message_delta", "delta": delta, "usage": message["usage"]}
        yield {"type": "message_stop"}


def of_completion(completion, fails):
    (choice,) = completion["choices"]
    base = completion | {"object": "chat.completion.chunk", "usage": None}

    def chunk(finish_reason=None, **delta):
        return base | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}

    yield chunk(role="assistant", content=choice["message"]["content"] and "")
    for key in ("reasoning_content", "content"):
        yield from (chunk(**{key: word}) for word in _words(choice["message"].get(key)))
    for index, call in enumerate(choice["message"].get("tool_calls", ())):
        first, second = _halves(call["function"]["arguments"])
        function = call["function"] | {"arguments": first}
        yield chunk(tool_calls=[call | {"index": index, "function": function}])
        yield chunk(tool_calls=[{"index": index, "function": {"arguments": second}}])
    if fails:
        yield {"error": {"type": "server_error", "message": "Overloaded"}}
    elif choice["finish_reason"] is not None:
        yield chunk(choice["finish_reason"])
        yield base | {"choices": [], "usage": completion["usage"]}
        yield "[DONE]"


def of_response(response, fails):
    events = _response_events(response, fails)
    return (event | {"sequence_number": number} for number, event in enumerate(events))


def _response_events(response, fails):
    begun = {"status": "in_progress", "output": [], "error": None, "incomplete_details": None}
    yield {"type": "response.created", "response": response | begun | {"usage": None}}
    status = response["status"]
    for index, item in enumerate(response["output"]):
        place = {"output_index": index, "item_id": item["id"]}
        empty = {"message": {"content": []}, "function_call": {"arguments": ""}}
        empty["reasoning"] = {"encrypted_content": None}
        start = item | {"status": "in_progress"} | empty.get(item["type"], {})
        yield {"type": "response.output_item.added", "output_index": index, "item": start}
        if item["type"] == "message":
            for word in _words(item["content"][0]["text"]):
                delta = {"content_index": 0, "delta": word, "logprobs": []}
                yield {"type": "response.output_text.delta", **place, **delta}
        elif item["type"] == "function_call":
            for half in _halves(item["arguments"]):
                yield {"type": "response.function_call_arguments.delta", **place, "delta": half}
        if status is not None or item is not response["output"][-1]:
            yield {"type": "response.output_item.done", "output_index": index, "item": item}
    if fails:
        yield {"type": "error", "code": "server_error", "message": "Overloaded", "param": None}
    elif status in ("completed", "incomplete", "failed"):
        yield {"type": f"response.{status}", "response": response}
