"""For the Anthropic SDK's tool runner."""

from __future__ import annotations

import json
import os
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import takewhile
from typing import Any

from anthropic.lib.tools import BetaAsyncFunctionTool, BetaFunctionTool, ToolError

from .._arguments.describe import SYSTEM_NOTICE
from .._base.attempt import failed
from .._base.binding import Binding, Call, Shaped, Steps
from .._runtime.deadline import is_async
from .._runtime.driver import adrive, drive, waiting
from .._runtime.python_signature import PythonSignature
from .._wire import anthropic, history
from .._wire.format import Answer, Reply, ToolCall, accepted_arguments, as_mapping, read
from ._adapter import Adapter
from ._invocation import Invocation, Invoke
from ._reading import History, Words
from ._tools import Catalog, Offer

__all__ = ["AnthropicGuard"]


class AnthropicGuard(Adapter):
    """Functions for `bind` and `id` get the `context` that `tool_runner` was given."""

    def tool_runner(
        self, client: Any, *, tools: Sequence[Any], context: Any = None, **params: Any
    ) -> Any:
        """Takes the place of `client.beta.messages.tool_runner`, for a sync or an async client."""
        params = _guarded_params(params, self._catalog)
        invocation = drive(self._start(*self._settings(context)))
        own = _Tools(invocation)
        runner = client.beta.messages.tool_runner(tools=own.add(tools), **params)
        kind = _AsyncRunner if hasattr(runner, "__anext__") else _Runner
        return kind(runner, invocation, own)


def _guarded_params(params: Mapping[str, Any], catalog: Catalog) -> dict[str, Any]:
    if params.get("mcp_servers"):
        catalog.refuse("the provider calls the `mcp_servers` itself")
    system, notice = params.get("system") or [], {"type": "text", "text": SYSTEM_NOTICE}
    blocks = [{"type": "text", "text": system}] if isinstance(system, str) else list(system)
    return {**params, "system": blocks if notice in blocks else [*blocks, notice]}


class _Tools:
    """The SDK gets only their definitions, so it has nothing that it could run by itself."""

    def __init__(self, invocation: Invocation) -> None:
        self._invocation = invocation
        self._own: dict[str, Any] = {}

    def add(self, tools: Iterable[Any]) -> list[dict[str, Any]]:
        invocation, tools = self._invocation, list(tools)
        for tool in tools:
            if not hasattr(tool, "call") or not hasattr(tool, "to_dict"):
                name = tool.get("name", tool.get("type")) if isinstance(tool, Mapping) else tool
                invocation.catalog.refuse(f"{name!r} is not a function tool")
        bindings = invocation.catalog.bind(map(self._offer, tools))
        invocation.bindings.update(bindings)
        self._own.update({tool.name: tool for tool in tools})
        return [self._definition(binding) for binding in bindings.values()]

    def remove(self, names: Iterable[str]) -> None:
        for name in names:
            self._invocation.bindings.pop(name, None)

    def _offer(self, tool: Any) -> Offer:
        definition = tool.to_dict()
        code = tool.func if isinstance(tool, BetaFunctionTool | BetaAsyncFunctionTool) else None

        def validate(values: dict[str, Any]) -> dict[str, Any]:
            listed = self._invocation.session.world.policy.tools[tool.name].args
            return PythonSignature(tool.func, listed).convert(values)[1]

        about, schema = definition.get("description", ""), definition.get("input_schema", {})
        return Offer(tool.name, about, schema, code and validate, code)

    def _definition(self, binding: Binding) -> dict[str, Any]:
        definition = dict(self._own[binding.tool.name].to_dict())
        if "input_schema" in definition:
            described = self._invocation.describe(binding)
            definition["description"], definition["input_schema"] = described
        return definition

    def use(self, name: str) -> Invoke | None:
        tool: Any = self._own.get(name)
        entry = self._invocation.session.world.policy.tools.get(name)

        def returned(result: Any) -> Any:
            if isinstance(result, str) and entry is not None and entry.result.vouches:
                # The SDK has a tool return text, in which no field could vouch.
                with suppress(ValueError, RecursionError):
                    return Shaped(result, json.loads(result))
            return list(result) if isinstance(result, Iterator) else result

        def invoke(args: dict[str, Any]) -> Any:
            try:
                return returned(tool.call(args))
            except ToolError as error:
                return failed(error)._replace(kind="permanent")

        async def ainvoke(args: dict[str, Any]) -> Any:
            try:
                return returned(await tool.call(args))
            except ToolError as error:
                return failed(error)._replace(kind="permanent")

        return None if tool is None else ainvoke if is_async(tool.call) else invoke


class _BaseRunner:
    """The SDK's runner, which has the guard answer each turn."""

    def __init__(self, runner: Any, invocation: Invocation, tools: _Tools) -> None:
        self._runner, self._invocation, self._tools = runner, invocation, tools
        # The SDK's latest message or stream, then what came of it.
        self._item: Any = None
        self._reply: Reply | None = None
        self._wanted: list[ToolCall] = []
        self._results: list[dict[str, Any]] | None = None
        runner.generate_tool_call_response = self.generate_tool_call_response

    def __getattr__(self, name: str) -> Any:
        return getattr(self._runner, name)

    def add_tools(self, *tools: Any) -> None:
        self._runner.add_tools(*self._tools.add(tools))

    def remove_tools(self, *tools: Any) -> None:
        names = [tool if isinstance(tool, str) else tool.name for tool in tools]
        self._tools.remove(names)
        self._runner.remove_tools(*filter(self._invocation.catalog.lists, names))

    def set_messages_params(self, params: Any) -> None:
        catalog, old = self._invocation.catalog, list(self._runner._params.get("tools", ()))
        params = params(self._runner._params) if callable(params) else params
        kept = list(params.get("tools") or ())
        if any(tool not in old for tool in kept):
            catalog.refuse("`set_messages_params` changes a tool", "Use `add_tools`.")
        self._runner.set_messages_params(_guarded_params(params, catalog))
        self._tools.remove(tool["name"] for tool in old if tool not in kept)

    def _advance(self) -> Steps[Any]:
        """Answers the last turn, and gives the next, or None."""
        invocation, runner = self._invocation, self._runner
        if runner._closed:
            return None
        messages = _as_dicts(runner._params["messages"])
        if not invocation.reading.opened:
            yield from invocation.reading.open(_prompt(messages), _history(messages))
        yield from self._answer()
        yield from invocation.reading.read(_history(messages))
        reply = self._reply
        if reply is None or reply.stop is None or reply.stop_reason == "compaction":
            # Where the SDK stops by itself, no further turn is asked of the agent's limits.
            last = reply is not None and runner._iteration_count + 1 == runner._max_iterations
            if not last or (yield from invocation.session.halt()):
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
            # The SDK leaves out the calls of a model that declined, and adds a resumed turn's.
            wanted = self._runner._calls_to_answer(message) if reply.runnable else []
            self._wanted = [ToolCall(e.name, e.input, e.id, e.id) for e in wanted]
            for use in (block for block in message.content if block.type == "tool_use"):
                # The API would not take back what is not an object.
                use.input = (
                    use.input if isinstance(use.input, dict) else accepted_arguments(use.input)
                )
            tokens = reply.input_tokens, reply.output_tokens
            yield from self._invocation.session.record_turn(str(message.model), *tokens)
            yield from self._invocation.reading.read(
                _history([reply.message] if reply.message else [])
            )
        return self._reply

    def _answer(self) -> Steps[dict[str, Any] | None]:
        if self._item is None:
            return None
        reply = yield from self._read_reply()
        if self._results is None:
            invocation, session, turn = self._invocation, self._invocation.session, os.urandom(16)

            def bound(each: ToolCall) -> Call:
                call = Call(each.tool, each.args, each.id, turn=turn.hex())
                return invocation.bound(call, self._tools.use(each.tool))

            calls, ids = self._wanted, {each.id for each in self._wanted}
            left = [each for each in reply.calls if each.id not in ids]
            why = "a fallback" if reply.runnable else reply.stop_reason
            outcomes = yield from session.skip(list(map(bound, left)), why)
            if reply.runnable:
                outcomes = yield from session.batch(list(map(bound, calls)))
            answers = [Answer(outcome.text, outcome.is_error) for outcome in outcomes]
            self._results = anthropic.answers(calls if reply.runnable else left, answers)
            yield from invocation.reading.remember(*(outcome.text for outcome in outcomes))
        return self._results[0] if self._results else None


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


def _as_dicts(messages: Sequence[Any]) -> list[dict[str, Any]]:
    """A history may hold the SDK's own objects."""
    return [
        {**message, "content": list(map(as_mapping, history.blocks(message)))}
        for message in map(as_mapping, messages)
    ]


def _prompt(messages: Sequence[dict[str, Any]]) -> Words:
    said = (each for each in reversed(messages) if each["role"] != "system")
    return _history([*takewhile(lambda each: each["role"] == "user", said)][::-1]).words


def _history(messages: Sequence[dict[str, Any]]) -> History:
    blocks = [(each["role"], block) for each in messages for block in each["content"]]
    words = [e.get("text") for role, e in blocks if role == "user" and e["type"] != "tool_result"]
    summaries = [None for _, block in blocks if block["type"] == "compaction"]
    return History(words, [*history.results(messages), *summaries])
