"""Guards the Anthropic SDK's tool runner.

The SDK's runner still talks to the model and keeps the history. It is given only the tools'
definitions, and asks the guard for each turn's results, so it cannot run a tool by itself.
"""

# The SDK's version is checked before anything is imported from it.
# ruff: noqa: E402

from __future__ import annotations

import json
import os
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import takewhile
from typing import Any

from ._versions import require_extra

require_extra("anthropic")

from anthropic.lib.tools import BetaAsyncFunctionTool, BetaFunctionTool, ToolError

from .._arguments.describe import SYSTEM_NOTICE, describe_tool
from .._base.attempt import failed
from .._base.binding import Binding, Call, Shaped, Steps
from .._base.conversation import Event, TurnEnd, is_whole_json
from .._base.values import Invalid, plain
from .._runtime.deadline import is_async
from .._runtime.driver import adrive, blocking, drive, waiting
from .._runtime.python_signature import PythonSignature
from .._wire import anthropic, history
from .._wire.format import Answer, Reply, ToolCall, accepted_arguments, read
from ._adapter import Adapter, Bound
from ._anthropic_runner import Progress, current_params, messages_in, record_arguments
from ._invocation import Invocation, Invoke
from ._media import with_media
from ._tools import Offer, OfferedTools, ToolBinder
from ._usage import Usage

__all__ = ["AnthropicGuard"]


class AnthropicGuard(Adapter):
    """Functions for `bind` and `id` get the `context` that `tool_runner` was given.

    - The run starts with the first request. The calls run when their turn is complete, even with
      `run_tools_eagerly`.
    - `add_tools` and `remove_tools` work as usual. `set_messages_params` may drop a tool, but not
      add or change one.
    - A runner goes on showing the model the tools as they were before a reload, though the new
      rules hold, since the SDK does not let `tools` change during a run. `add_tools` sends them
      afresh.
    - A tool whose entry has `vouches` may return its JSON as text.
    """

    _can_interrupt = False

    def tool_runner(
        self, client: Any, *, tools: Sequence[Any], context: Any = None, **params: Any
    ) -> Any:
        """Takes the place of `client.beta.messages.tool_runner`, for a sync or an async client."""
        params = _guarded_params(params, self._binder)
        bind, id = self._settings(context)
        guarded_tools, start = _Tools(self._binder, bind), partial(self._start, context, bind, id)
        runner = client.beta.messages.tool_runner(tools=guarded_tools.add(tools), **params)
        wrapper = _AsyncRunner if hasattr(runner, "__anext__") else _Runner
        return wrapper(runner, start, guarded_tools, Progress(params.get("max_iterations")))


def _guarded_params(params: Mapping[str, Any], binder: ToolBinder) -> dict[str, Any]:
    """Adds the notice about tool output to the system prompt, and refuses remote tools."""
    if params.get("mcp_servers"):
        binder.refuse("the provider calls the `mcp_servers` itself")
    system, notice = params.get("system") or [], {"type": "text", "text": SYSTEM_NOTICE}
    blocks = [{"type": "text", "text": system}] if isinstance(system, str) else list(system)
    return {**params, "system": blocks if notice in blocks else [*blocks, notice]}


class _Tools:
    """The application's tools, each matched with its entry in the policy."""

    def __init__(self, binder: ToolBinder, bind: Bound) -> None:
        self.binder, self._bind = binder, {}
        # Starting the run reports a value that is not JSON.
        with suppress(Invalid):
            self._bind = plain(dict(bind or {}))
        self._by_name: dict[str, Any] = {}
        self.offered = OfferedTools(binder, lambda: map(self._offer, self._by_name.values()))

    def add(self, tools: Iterable[Any]) -> list[dict[str, Any]]:
        """Returns the definitions to give the SDK in place of the tools."""
        tools = list(tools)
        for tool in tools:
            if not hasattr(tool, "call") or not hasattr(tool, "to_dict"):
                name = tool.get("name", tool.get("type")) if isinstance(tool, Mapping) else tool
                self.binder.refuse(f"{name!r} is not a function tool")
        bindings = self.binder.bind(map(self._offer, tools))
        self._by_name.update({tool.name: tool for tool in tools})
        self.offered.bind()
        return [self._definition(binding) for binding in bindings.values()]

    def remove(self, names: Iterable[str]) -> None:
        for name in names:
            self._by_name.pop(name, None)
        self.offered.bind()

    def _offer(self, tool: Any) -> Offer:
        definition, entry = tool.to_dict(), self.binder.entry(tool.name)
        code = tool.func if isinstance(tool, BetaFunctionTool | BetaAsyncFunctionTool) else None

        def validate(values: dict[str, Any]) -> dict[str, Any]:
            assert entry is not None
            return PythonSignature(tool.func, entry.args, entry.provided).convert(values)[1]

        about, schema = definition.get("description", ""), definition.get("input_schema", {})
        return Offer(tool.name, about, schema, code and validate, code)

    def _definition(self, binding: Binding) -> dict[str, Any]:
        definition = dict(self._by_name[binding.tool.name].to_dict())
        if "input_schema" in definition:
            definition |= describe_tool(binding, self._bind)
        return definition

    def invoker(self, name: str) -> Invoke | None:
        """The function that runs this tool on checked arguments, or None for an unknown tool."""
        tool: Any = self._by_name.get(name)
        entry = self.binder.entry(name)

        def as_result(result: Any) -> Any:
            if isinstance(result, str) and entry is not None and entry.result.vouches:
                # The SDK's tools return JSON as text, but `vouches` names fields of an object.
                with suppress(ValueError, RecursionError):
                    return Shaped(result, json.loads(result))
            result = list(result) if isinstance(result, Iterator) else result
            return Shaped(result, with_media(result))

        def invoke(args: dict[str, Any]) -> Any:
            try:
                return as_result(tool.call(args))
            except ToolError as error:
                return failed(error)._replace(kind="permanent")

        async def ainvoke(args: dict[str, Any]) -> Any:
            try:
                return as_result(await tool.call(args))
            except ToolError as error:
                return failed(error)._replace(kind="permanent")

        return None if tool is None else ainvoke if is_async(tool.call) else invoke


class _BaseRunner:
    """Wraps the SDK's runner. Whatever is not defined here is passed on to it."""

    # It starts with the first request, since an async client cannot wait for the store before.
    _invocation: Invocation

    def __init__(
        self, runner: Any, start: Callable[[], Steps[Invocation]], tools: _Tools, progress: Progress
    ) -> None:
        self._runner, self._start, self._tools, self._progress = runner, start, tools, progress
        self._is_started = self._is_closed = False
        # What the SDK yielded last: a message, or a stream of one.
        self._response: Any = None
        # If it is a stream, the JSON text of each call's arguments, by the call's id.
        self._streamed: dict[str, str] = {}
        # These three are worked out from that response, each only once.
        self._reply: Reply | None = None
        self._calls_to_run: list[ToolCall] = []
        self._results: list[dict[str, Any]] | None = None
        # The SDK's loop gets each turn's results from this method.
        runner.generate_tool_call_response = self.generate_tool_call_response

    def __getattr__(self, name: str) -> Any:
        return getattr(self._runner, name)

    def add_tools(self, *tools: Any) -> None:
        self._runner.add_tools(*self._tools.add(tools))

    def remove_tools(self, *tools: Any) -> None:
        names = [tool if isinstance(tool, str) else tool.name for tool in tools]
        self._tools.remove(names)
        self._runner.remove_tools(*filter(self._tools.binder.lists, names))

    def set_messages_params(self, params: Any) -> None:
        binder, current = self._tools.binder, current_params(self._runner)
        old_tools = list(current.get("tools", ()))
        params = params(current) if callable(params) else params
        new_tools = list(params.get("tools") or ())
        if any(tool not in old_tools for tool in new_tools):
            binder.refuse("`set_messages_params` changes a tool", "Use `add_tools`.")
        self._runner.set_messages_params(_guarded_params(params, binder))
        self._tools.remove(tool["name"] for tool in old_tools if tool not in new_tools)

    def compact_before_next_turn(self, compaction: Any = None) -> None:
        self._runner.compact_before_next_turn(compaction)
        self._progress.summary_requested()

    def _next_response(self) -> Steps[Any]:
        """Runs the last turn's calls, then asks the model again. Returns None at the end."""
        if self._is_closed:
            return None
        if not self._is_started:
            self._invocation = yield from self._start()
            self._invocation.offered, self._is_started = self._tools.offered, True
        invocation, runner = self._invocation, self._runner
        messages = messages_in(current_params(runner))
        if not invocation.session.history_opened:
            yield from invocation.read_history(history.events(messages), _prompt(messages))
        yield from self._run_calls()
        yield from invocation.read_history(history.events(messages))
        reply = self._reply
        if reply is None or reply.stop is None or reply.stop_reason == "compaction":
            # A turn that `max_iterations` prevents must not count against the agent's limits.
            # A halt is still raised, which `begin_turn` does.
            is_last = reply is not None and self._progress.out_of_iterations
            if not is_last or (yield from invocation.session.halt()):
                yield from invocation.begin_turn()
        response = yield waiting(next, anext, runner, None)
        if response is not None:
            self._progress.request_sent(runner)
            self._response, self._reply, self._results = response, None, None
            if _is_stream(response):
                # It is left for the application to read first.
                self._streamed = record_arguments(response)
            else:
                yield from self._read_reply()
        return response

    def _read_reply(self) -> Steps[Reply]:
        """Waits for the whole of the latest response, and records its turn."""
        if self._reply is None:
            message = self._response
            if _is_stream(message):
                message = yield waiting(message.get_final_message, message.get_final_message)
                if message.stop_reason in ("tool_use", "pause_turn"):
                    _restore_broken_arguments(message, self._streamed)
            self._reply = reply = read(anthropic, message)
            self._progress.reply_received(message)
            self._calls_to_run = self._progress.calls_to_answer() if reply.runnable else []
            for block in message.content:
                # This message goes back to the API, which takes only an object as arguments.
                if block.type == "tool_use" and not isinstance(block.input, dict):
                    block.input = accepted_arguments(block.input)
            usage = Usage(*reply.tokens, response=message)
            yield from self._invocation.record_turn(str(message.model), usage)
            yield from self._invocation.read_history(
                history.events([reply.message] if reply.message else [])
            )
        return self._reply

    def _run_calls(self) -> Steps[dict[str, Any] | None]:
        """Runs the latest reply's calls once, and returns the message that holds their results."""
        if self._response is None:
            return None
        reply = yield from self._read_reply()
        if self._results is None:
            invocation, session, turn = self._invocation, self._invocation.session, os.urandom(16)

            def bound(each: ToolCall) -> Call:
                call = Call(each.tool, each.args, each.id, turn=turn.hex())
                return invocation.bound(call, self._tools.invoker(each.tool))

            calls, ids = self._calls_to_run, {each.id for each in self._calls_to_run}
            # The calls that do not run are recorded too.
            skipped = [each for each in reply.calls if each.id not in ids]
            why = "a fallback" if reply.runnable else reply.stop_reason
            outcomes = yield from session.turn(
                list(map(bound, skipped)), TurnEnd(False, why)
            ).make_all()
            if reply.runnable:
                outcomes = yield from session.turn(list(map(bound, calls))).make_all()
            answers = [Answer(each.text, each.is_error, each.media) for each in outcomes]
            answer = partial(anthropic.answers, calls if reply.runnable else skipped, answers)
            # Media is too large to encode on an event loop.
            results = (yield blocking(answer)) if any(e.media for e in answers) else answer()
            self._results = results
            yield from session.remember_results(
                [history.text_of(block) for each in results for block in each["content"]]
            )
        return self._results[0] if self._results else None


class _Runner(_BaseRunner):
    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        if (response := drive(self._next_response())) is None:
            raise StopIteration
        return response

    def until_done(self) -> Any:
        for _ in self:
            pass
        return self._runner.until_done()

    def generate_tool_call_response(self) -> dict[str, Any] | None:
        return drive(self._run_calls())

    def close(self) -> None:
        self._is_closed = True
        self._runner.close()


class _AsyncRunner(_BaseRunner):
    def __aiter__(self) -> AsyncIterator[Any]:
        return self

    async def __anext__(self) -> Any:
        if (response := await adrive(self._next_response())) is None:
            raise StopAsyncIteration
        return response

    async def until_done(self) -> Any:
        async for _ in self:
            pass
        return await self._runner.until_done()

    async def generate_tool_call_response(self) -> dict[str, Any] | None:
        return await adrive(self._run_calls())

    async def close(self) -> None:
        self._is_closed = True
        await self._runner.close()


def _restore_broken_arguments(message: Any, streamed: Mapping[str, str]) -> None:
    """Puts back the text that the SDK has completed, so that the guard refuses it."""
    for block in message.content:
        text = streamed.get(block.id) if block.type == "tool_use" else None
        if text and not is_whole_json(text):
            block.input = text


def _is_stream(response: Any) -> bool:
    return hasattr(response, "get_final_message")


def _prompt(messages: Sequence[dict[str, Any]]) -> list[Event]:
    """The user's messages at the end of the history."""
    said = (each for each in reversed(messages) if each["role"] != "system")
    last = history.events([*takewhile(lambda each: each["role"] == "user", said)][::-1])
    return [event for event in last if event.kind != "result"]
