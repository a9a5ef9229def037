"""For the Anthropic SDK's tool runner."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from itertools import takewhile
from typing import Any

from anthropic.lib.tools import BetaAsyncFunctionTool, BetaFunctionTool, ToolError

from .._core.attempt import failed
from .._core.binding import Call, Steps
from .._runtime.deadline import is_async
from .._runtime.driver import adrive, drive, waiting
from .._runtime.python_signature import PythonSignature
from .._wire import anthropic, history
from .._wire.format import Answer, Reply, as_mapping, read
from ._adapter import Adapter
from ._invocation import Invocation, Invoke
from ._tools import Offer

__all__ = ["AnthropicGuard"]


class AnthropicGuard(Adapter):
    """Functions for `bind` and `id` get the `context` that `tool_runner` was given."""

    def tool_runner(
        self, client: Any, *, tools: Sequence[Any], context: Any = None, **params: Any
    ) -> Any:
        """Takes the place of `client.beta.messages.tool_runner`, for a sync or an async client."""
        if params.get("mcp_servers"):
            self._catalog.refuse("the provider calls the `mcp_servers` itself")
        own = {}
        for tool in tools:
            if not hasattr(tool, "call") or not hasattr(tool, "to_dict"):
                name = tool.get("name", tool.get("type")) if isinstance(tool, Mapping) else tool
                self._catalog.refuse(f"{name!r} is not a function tool")
            own[tool.name] = tool
        bindings = self._catalog.bind(map(self._offer, own.values()))
        invocation = drive(self._start(*self._settings(context)))
        invocation.bindings = bindings
        # The SDK gets definitions only, so it has nothing that it could run by itself.
        definitions = [own[name].to_dict() for name in bindings]
        for definition, binding in zip(definitions, bindings.values(), strict=True):
            if "input_schema" in definition:
                definition["description"], definition["input_schema"] = invocation.describe(binding)
        notice, system = invocation.session.system_notice(), params.get("system") or []
        blocks = [{"type": "text", "text": system}] if isinstance(system, str) else system
        params["system"] = [*blocks, {"type": "text", "text": notice}]
        runner = client.beta.messages.tool_runner(tools=definitions, **params)
        kind = _AsyncRunner if hasattr(runner, "__anext__") else _Runner
        return kind(runner, invocation, own)

    def _offer(self, tool: Any) -> Offer:
        definition = tool.to_dict()
        code = tool.func if isinstance(tool, BetaFunctionTool | BetaAsyncFunctionTool) else None

        def validate(values: dict[str, Any]) -> dict[str, Any]:
            listed = self._services.policy.tools[tool.name].args
            return PythonSignature(tool.func, listed).convert(values)[1]

        about, schema = definition.get("description", ""), definition.get("input_schema", {})
        return Offer(tool.name, about, schema, code and validate, code)


class _BaseRunner:
    """The SDK's runner, which has the guard answer each turn."""

    def __init__(self, runner: Any, invocation: Invocation, tools: Mapping[str, Any]) -> None:
        self._runner, self._invocation, self._tools = runner, invocation, tools
        # The SDK's latest message or stream, then what came of it.
        self._item: Any = None
        self._reply: Reply | None = None
        self._results: list[dict[str, Any]] | None = None
        runner.generate_tool_call_response = self.generate_tool_call_response

    def __getattr__(self, name: str) -> Any:
        return getattr(self._runner, name)

    def _advance(self) -> Steps[Any]:
        """Answers the last turn, and gives the next, or None."""
        invocation, runner = self._invocation, self._runner
        if runner._closed:
            return None
        messages = _as_dicts(runner._params["messages"])
        if self._item is None:
            yield from invocation.add_prompt(_words(messages))
            if any(block["type"] == "compaction" for e in messages for block in e["content"]):
                yield from invocation.session.taint("a summary of its history")
        results, reply = (yield from self._answer()), self._reply
        malformed = reply is not None and not all(isinstance(e.args, dict) for e in reply.calls)
        if reply is not None and malformed and not runner._messages_modified:
            # The API would not take that message back as it came.
            runner.append_messages(reply.message, results)
        yield from invocation.read(history.results(messages))
        if reply is None or reply.stop is None:
            yield from invocation.begin_turn()
        item = yield waiting(next, anext, runner, None)
        if item is not None:
            self._item, self._reply, self._results = item, None, None
            if not hasattr(item, "get_final_message"):
                yield from self._read_reply()
        return item

    def _read_reply(self) -> Steps[Reply]:
        if self._reply is None:
            message = self._item
            if hasattr(message, "get_final_message"):
                message = yield waiting(message.get_final_message, message.get_final_message)
            self._reply = reply = read(anthropic, message)
            tokens = reply.input_tokens, reply.output_tokens
            yield from self._invocation.session.record_turn(str(message.model), *tokens)
            yield from self._invocation.read(history.results([reply.message or {"role": ""}]))
        return self._reply

    def _answer(self) -> Steps[dict[str, Any] | None]:
        if self._item is None:
            return None
        reply = yield from self._read_reply()
        if self._results is None:
            invocation, turn = self._invocation, os.urandom(16).hex()
            calls = [
                invocation.bound(
                    Call(each.tool, each.args, each.id, turn=turn), self._use(each.tool)
                )
                for each in reply.calls
            ]
            session = invocation.session
            steps = (
                session.batch(calls) if reply.runnable else session.skip(calls, reply.stop_reason)
            )
            outcomes = yield from steps
            answers = [Answer(outcome.text, outcome.is_error) for outcome in outcomes]
            self._results = anthropic.answers(reply.calls, answers)
            yield from invocation.remember(*(outcome.text for outcome in outcomes))
        return self._results[0] if self._results else None

    def _use(self, name: str) -> Invoke | None:
        tool: Any = self._tools.get(name)

        def invoke(args: dict[str, Any]) -> Any:
            try:
                return _whole(tool.call(args))
            except ToolError as error:
                return failed(error)._replace(kind="permanent")

        async def ainvoke(args: dict[str, Any]) -> Any:
            try:
                return _whole(await tool.call(args))
            except ToolError as error:
                return failed(error)._replace(kind="permanent")

        return None if tool is None else ainvoke if is_async(tool.call) else invoke


class _Runner(_BaseRunner):
    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        if (item := drive(self._advance())) is None:
            raise StopIteration
        return item

    def until_done(self) -> Any:
        for _ in self:
            pass
        return self._runner.until_done()

    def generate_tool_call_response(self) -> dict[str, Any] | None:
        return drive(self._answer())


class _AsyncRunner(_BaseRunner):
    def __aiter__(self) -> AsyncIterator[Any]:
        return self

    async def __anext__(self) -> Any:
        if (item := await adrive(self._advance())) is None:
            raise StopAsyncIteration
        return item

    async def until_done(self) -> Any:
        async for _ in self:
            pass
        return await self._runner.until_done()

    async def generate_tool_call_response(self) -> dict[str, Any] | None:
        return await adrive(self._answer())


def _whole(result: Any) -> Any:
    return list(result) if isinstance(result, Iterator) else result


def _as_dicts(messages: Sequence[Any]) -> list[dict[str, Any]]:
    """A history may hold the SDK's own objects."""
    return [
        {**message, "content": list(map(as_mapping, history.blocks(message)))}
        for message in map(as_mapping, messages)
    ]


def _words(messages: Sequence[dict[str, Any]]) -> list[str | None]:
    new = list(takewhile(lambda each: each["role"] == "user", reversed(messages)))[::-1]
    blocks = [block for message in new for block in message["content"]]
    return [block.get("text") for block in blocks if block["type"] != "tool_result"]
