"""Joins the events of a stream into the response that the same request gives without one.

The SDKs' own helpers complete broken JSON, and some raise on what servers really send. Here a
call's arguments stay the text that arrived, for the kernel to parse strictly.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

Event = Mapping[str, Any]


class Assembly:
    """`ended` says whether the provider has told why the turn ended."""

    ended = False

    def __init__(self) -> None:
        # All of the response but its content, as far as it has come.
        self.head: dict[str, Any] = {}

    def add(self, event: Event) -> str:
        """Gives the text that the event adds to the model's answer."""
        raise NotImplementedError

    def response(self) -> dict[str, Any]:
        raise NotImplementedError


class MessageAssembly(Assembly):
    def __init__(self) -> None:
        super().__init__()
        self._blocks: dict[int, dict[str, Any]] = {}

    def add(self, event: Event) -> str:
        kind = event["type"]
        if kind == "message_start":
            self.head = dict(event["message"])
        elif kind == "message_delta":
            # Its counts are totals. One that it leaves out stays as it was.
            usage = _given(self.head.get("usage")) | _given(event.get("usage"))
            self.head = self.head | _given(event["delta"]) | {"usage": usage}
            self.ended = self.head.get("stop_reason") is not None
        elif kind == "content_block_start":
            block = self._blocks[event["index"]] = dict(event["content_block"])
            return block.get("text") or ""
        elif kind == "content_block_delta":
            block, delta = self._blocks[event["index"]], dict(event["delta"])
            if delta.pop("type") == "citations_delta":
                delta = {"citations": [delta["citation"]]}
            _append(block, delta)
            return delta.get("text") or ""
        elif kind == "content_block_stop" and event.get("incomplete"):
            del self._blocks[event["index"]]
        return ""

    def response(self) -> dict[str, Any]:
        for block in self._blocks.values():
            if arguments := block.pop("partial_json", ""):
                block["input"] = arguments
                if block["type"] != "tool_use":  # The provider's own tool, which no kernel checks.
                    with suppress(ValueError):
                        block["input"] = json.loads(arguments)
        return self.head | {"content": list(self._blocks.values())}


class CompletionAssembly(Assembly):
    def __init__(self) -> None:
        super().__init__()
        self._choice: dict[str, Any] = {}
        self._message: dict[str, Any] = {}
        self._calls: list[dict[str, Any]] = []
        self._by_index: dict[object, dict[str, Any]] = {}

    def add(self, event: Event) -> str:
        # Some servers repeat the running usage in every chunk, so the last one counts.
        self.head = self.head | _given(event)
        firsts = (each for each in event.get("choices") or () if not each.get("index"))
        choice: Event = next(firsts, {})
        delta = _given(choice.get("delta"))
        if delta.get("tool_calls"):  # Some servers give a reason after each call.
            self._choice.pop("finish_reason", None)
        self._choice |= {key: choice[key] for key in ("finish_reason", "error") if choice.get(key)}
        self.ended = "finish_reason" in self._choice
        for part in delta.pop("tool_calls", ()):
            self._add_to_call(_given(part))
        for part in delta.pop("reasoning_details", ()):
            self._add_reasoning(_given(part))
        if isinstance(content := delta.get("content"), list):
            delta["content"] = "".join(each.get("text", "") for each in content)
        delta.pop("role", None)
        _append(self._message, delta)
        return delta.get("content") or delta.get("refusal") or ""

    def _add_to_call(self, part: dict[str, Any]) -> None:
        """Servers leave the index out, give every call the same one, and repeat ids and names."""
        index, function = part.pop("index", None), _given(part.pop("function", None))
        call, id, name = self._by_index.get(index), part.get("id"), function.get("name")
        # With neither an index nor an id, only a name shows that another call has begun.
        if call is None or (name and (id != call.get("id") if id else index is None)):
            call = self._by_index[index] = {"function": {}}
            self._calls.append(call)
        call |= {key: value for key, value in part.items() if not call.get(key)}
        if name == call["function"].get("name"):
            function.pop("name", None)
        _append(call["function"], function)

    def _add_reasoning(self, part: dict[str, Any]) -> None:
        details = self._message.setdefault("reasoning_details", [])
        same = details and all(details[-1].get(key) == part.get(key) for key in ("type", "index"))
        if same and "data" not in part:
            _append(details[-1], {key: part.pop(key) for key in ("text", "summary") if key in part})
            details[-1] |= part
        else:
            details.append(part)

    def response(self) -> dict[str, Any]:
        message = self._message | {"tool_calls": self._calls}
        return self.head | {"choices": [self._choice | {"message": message}]}


class ResponseAssembly(Assembly):
    def __init__(self) -> None:
        super().__init__()
        self._items: list[Any] = []

    def add(self, event: Event) -> str:
        kind = event["type"]
        if kind in ("response.output_text.delta", "response.refusal.delta"):
            return event["delta"] or ""
        if kind == "response.output_item.done":
            self._items.append(event["item"])
        elif kind == "error":
            self.head, self.ended = self.head | {"error": dict(event)}, True
        elif "response" in event:
            self.head = dict(event["response"])
            self.ended = kind in ("response.completed", "response.incomplete", "response.failed")
        return ""

    def response(self) -> dict[str, Any]:
        # The last event also has an item that was cut off, but some servers leave its list empty.
        output = self.head.get("output") or []
        return self.head | {"output": output if len(output) > len(self._items) else self._items}


def _given(part: Mapping[str, Any] | None) -> dict[str, Any]:
    return {key: value for key, value in (part or {}).items() if value is not None}


def _append(whole: dict[str, Any], delta: Mapping[str, Any]) -> None:
    for key, value in delta.items():
        if isinstance(value, str | list) and whole.get(key):
            whole[key] += value
        elif value is not None:
            whole[key] = value
