"""For the OpenAI Agents SDK."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from copy import copy
from dataclasses import replace
from functools import cache
from inspect import isawaitable
from itertools import takewhile
from typing import Any

from agents import (
    Agent,
    FunctionTool,
    Handoff,
    ModelResponse,
    RunConfig,
    RunContextWrapper,
    RunHooks,
    Runner,
    RunResult,
    RunResultStreaming,
    RunState,
    Tool,
)
from agents.function_schema import function_schema
from agents.models import get_default_model
from agents.strict_schema import ensure_strict_json_schema
from agents.tool import set_function_tool_failure_error_function
from agents.tool_context import ToolContext

from .._arguments.describe import SYSTEM_NOTICE, narrow_schema
from .._base.binding import Binding, Call, Steps
from .._base.conversation import UNMARKED, Event, quotes_a_result
from .._runtime.driver import adrive, drive
from ._adapter import Adapter
from ._invocation import Invocation
from ._tools import Catalog, Offer, validator_of

__all__ = ["OpenAIAgentsGuard"]

_current: ContextVar[Invocation | None] = ContextVar("bitjang_invocation", default=None)
# With any of these, the provider keeps a history that we never see.
_UNSEEN_HISTORY = ("previous_response_id", "conversation_id")


class OpenAIAgentsGuard(Adapter):
    """Stands in for `Runner`. Functions for `bind` and `id` get the run's `context`."""

    async def run(self, agent: Agent[Any], input: Any, **options: Any) -> RunResult:
        with _running(await adrive(self._begin(input, options))):
            return await Runner.run(self.wrap(agent), input, **options)

    def run_sync(self, agent: Agent[Any], input: Any, **options: Any) -> RunResult:
        with _running(drive(self._begin(input, options))):
            return Runner.run_sync(self.wrap(agent), input, **options)

    def run_streamed(self, agent: Agent[Any], input: Any, **options: Any) -> RunResultStreaming:
        with _running(drive(self._begin(input, options))):
            return Runner.run_streamed(self.wrap(agent), input, **options)

    def wrap(self, agent: Agent[Any]) -> Agent[Any]:
        """The guarded copy that a run uses. `RunState.from_json` must be given this one."""
        return _guarded(agent, {})

    def _begin(self, input: Any, options: dict[str, Any]) -> Steps[Invocation]:
        """Starts the run, and puts its hooks into `options`."""
        context = options.get("context")
        if context is None and isinstance(input, RunState) and input._context is not None:
            context = input._context.context
        invocation = yield from self._start(*self._settings(context))
        hidden = [Event("summary")] if any(options.get(name) for name in _UNSEEN_HISTORY) else []
        config = options.get("run_config") or {}
        config = RunConfig(**config) if isinstance(config, dict) else config

        async def word_error(error: Any) -> Any:
            if error.kind == "tool_not_found" and (
                (outcome := invocation.refusal(error.call_id)) is not None
            ):
                return outcome.text
            text = config.tool_error_formatter(error) if config.tool_error_formatter else None
            return await text if isawaitable(text) else text

        options["run_config"] = replace(
            config, tool_not_found_behavior="return_error_to_model", tool_error_formatter=word_error
        )
        options["hooks"] = _Hooks(invocation, config, options.get("hooks") or RunHooks(), hidden)
        return invocation


@contextmanager
def _running(invocation: Invocation) -> Iterator[None]:
    token = _current.set(invocation)
    try:
        yield
    finally:
        _current.reset(token)


def _invocation() -> Invocation:
    if (invocation := _current.get()) is None:
        raise TypeError("run this agent with the guard's `run`, not with the SDK's `Runner`")
    return invocation


class _Guarded(Agent[Any]):
    """Mixed into a copy of an agent. The SDK finds every tool here, an MCP server's too."""

    async def get_system_prompt(self, run_context: RunContextWrapper[Any]) -> str:
        _invocation()
        own = await super().get_system_prompt(run_context)
        return f"{own}\n\n{SYSTEM_NOTICE}" if own else SYSTEM_NOTICE

    async def get_all_tools(self, run_context: RunContextWrapper[Any]) -> list[Tool]:
        tools = await super().get_all_tools(run_context)
        if (invocation := _current.get()) is None:  # A `RunState` is being restored.
            return [_guarded_tool(tool) for tool in tools if isinstance(tool, FunctionTool)]
        invocation.bindings = bindings = invocation.catalog.bind(_offers(tools, invocation.catalog))
        return [
            _described(_guarded_tool(tool), invocation, bindings[tool.name])
            for tool in tools
            if isinstance(tool, FunctionTool) and tool.name in bindings
        ]


@cache
def _guarded_class(kind: type) -> type:
    return _Guarded if kind is Agent else type(kind.__name__, (_Guarded, kind), {})


def _guarded(agent: Agent[Any], copies: dict[int, Agent[Any]]) -> Agent[Any]:
    """With every agent that it can hand off to. They share the run, and its rights."""
    if isinstance(agent, _Guarded) or id(agent) in copies:
        return copies.get(id(agent), agent)
    guarded = copies[id(agent)] = copy(agent)
    kind: type = type(agent)
    guarded.__class__ = _guarded_class(kind)

    def redirected(handoff: Handoff[Any, Any]) -> Handoff[Any, Any]:
        async def invoke(context: RunContextWrapper[Any], args: str) -> Agent[Any]:
            return _guarded(await handoff.on_invoke_handoff(context, args), copies)

        changed = copy(handoff)
        changed.on_invoke_handoff = invoke
        return changed

    guarded.handoffs = [
        redirected(each) if isinstance(each, Handoff) else _guarded(each, copies)
        for each in agent.handoffs
    ]
    return guarded


def _offers(tools: Sequence[Tool], catalog: Catalog) -> Iterator[Offer]:
    for tool in tools:
        if not isinstance(tool, FunctionTool):
            catalog.refuse(f"{tool.name!r} is not a function tool")
        if not catalog.lists(tool.name):
            continue
        inner = getattr(tool, "_agent_instance", None)
        if inner is not None and _may_have_tools(inner):
            remedy = "Run that agent from a function tool, through a guard of its own."
            catalog.refuse(f"the agent behind {tool.name!r} has tools of its own", remedy)
        code = getattr(tool, "__wrapped__", None)
        if code is None:
            yield Offer(tool.name, tool.description, tool.params_json_schema)
            continue
        # A strict schema calls every parameter required, and leaves out the defaults.
        lax = function_schema(
            code, name_override=tool.name, use_docstring_info=False, strict_json_schema=False
        )
        validate = validator_of(lax.params_pydantic_model)
        yield Offer(tool.name, tool.description, lax.params_json_schema, validate, code)


def _may_have_tools(agent: Agent[Any]) -> bool:
    finds_its_own = type(agent).get_all_tools is not Agent.get_all_tools
    return finds_its_own or bool(agent.tools or agent.mcp_servers or agent.handoffs)


def _guarded_tool(tool: FunctionTool) -> FunctionTool:
    # The SDK would turn an exception into a result, which could pass for a success.
    raising = set_function_tool_failure_error_function(copy(tool), None)

    async def on_invoke_tool(context: ToolContext[Any], sent: str) -> str:
        async def invoke(args: dict[str, Any]) -> Any:
            _current.set(None)
            return await raising.on_invoke_tool(context, json.dumps(args))

        call = Call(tool.name, sent, context.tool_call_id)
        return (await adrive(_invocation().call(call, invoke))).text

    async def needs_approval(context: RunContextWrapper[Any], sent: dict[str, Any], id: str) -> Any:
        """The SDK can no longer tell when a default or a conversion changes what was sent."""
        invocation = _invocation()
        if invocation.refusal(id) is not None:
            return False
        values = await adrive(
            invocation.session.checked_values(invocation.bound(Call(tool.name, sent, id)))
        )
        asks = values is None or judge(context, values, id)
        return await asks if isawaitable(asks) else asks

    guarded = copy(tool)
    judge: Any = tool.needs_approval
    guarded.needs_approval = needs_approval if callable(judge) else judge
    guarded.on_invoke_tool = on_invoke_tool
    guarded.output_json_schema = guarded._output_type_adapter = None
    return guarded


def _described(tool: FunctionTool, invocation: Invocation, binding: Binding) -> FunctionTool:
    tool.description = binding.tool.description or tool.description
    schema = narrow_schema(
        tool.params_json_schema, binding.tool.args, invocation.session.identity.bind
    )
    tool.params_json_schema = (
        ensure_strict_json_schema(schema) if tool.strict_json_schema else schema
    )
    return tool


class _Hooks(RunHooks[Any]):
    def __init__(
        self, invocation: Invocation, config: RunConfig, own: RunHooks[Any], hidden: list[Event]
    ) -> None:
        self._invocation, self._config, self._own = invocation, config, own
        self._hidden, self._asked = hidden, False
        for name in dir(RunHooks):
            if name.startswith("on_") and name not in vars(_Hooks):
                setattr(self, name, getattr(own, name))

    def _need_guarded(self, agent: Agent[Any]) -> None:
        if not isinstance(agent, _Guarded):
            remedy = "Give `RunState.from_json` the guard's `wrap(agent)`."
            self._invocation.catalog.refuse(
                f"{agent.name!r} was restored without its guard", remedy
            )

    async def on_llm_start(
        self, context: Any, agent: Agent[Any], system_prompt: str | None, input_items: list[Any]
    ) -> None:
        self._need_guarded(agent)
        invocation, session = self._invocation, self._invocation.session
        history = _history(input_items)
        if not self._asked:
            self._asked = True
            prompt = [] if session.history_opened else _prompt(context.turn_input)
            # Only `input_items` has a session's history, but it also has what a filter adds.
            filtered = self._config.call_model_input_filter is not None
            given = (
                [e for e in history if e.kind != "words"] + _history(context.turn_input)
                if filtered
                else history
            )
            await adrive(session.open_history([*given, *self._hidden], prompt))
        await adrive(session.read_history(history))
        await adrive(invocation.begin_turn())
        await self._own.on_llm_start(context, agent, system_prompt, input_items)

    async def on_llm_end(self, context: Any, agent: Agent[Any], response: ModelResponse) -> None:
        invocation, usage = self._invocation, response.usage
        model = self._config.model or agent.model or get_default_model()
        name = model if isinstance(model, str) else str(getattr(model, "model", "unknown"))
        known = usage.input_tokens or usage.output_tokens
        tokens = (usage.input_tokens, usage.output_tokens) if known else (None, None)
        await adrive(invocation.session.record_turn(name, *tokens))
        await adrive(invocation.session.read_history(_history(response.to_input_items())))
        handoffs = {
            each.tool_name if isinstance(each, Handoff) else Handoff.default_tool_name(each)
            for each in agent.handoffs
        }
        calls = [
            Call(item.name, item.arguments, item.call_id)
            for item in response.output
            if item.type == "function_call" and item.name not in handoffs
        ]
        await adrive(invocation.screen(calls, os.urandom(16).hex(), UNMARKED))
        await self._own.on_llm_end(context, agent, response)

    async def on_handoff(self, context: Any, from_agent: Agent[Any], to_agent: Agent[Any]) -> None:
        # The SDK's own answer to the handoff's call.
        answer = json.dumps({"assistant": to_agent.name})
        await adrive(self._invocation.session.remember_results([answer]))
        await self._own.on_handoff(context, from_agent, to_agent)

    async def on_tool_start(self, context: Any, agent: Agent[Any], tool: Tool) -> None:
        self._need_guarded(agent)
        if not self._asked:
            await adrive(self._invocation.once.get("resume", self._resume))
        await self._own.on_tool_start(context, agent, tool)

    def _resume(self) -> Steps[None]:
        """A `RunState` begins with its calls, before any history has been shown."""
        known = (yield from self._invocation.session.latest_prompt())[0] > 0
        yield from self._invocation.session.open_history(
            self._hidden if known else [Event("summary")]
        )


def _prompt(items: Sequence[Any]) -> list[Event]:
    said = (item for item in reversed(items) if item.get("role") not in ("system", "developer"))
    return _history([*takewhile(lambda each: each.get("role") == "user", said)][::-1])


def _history(items: Sequence[Any]) -> list[Event]:
    events: list[Event] = []
    for item in items:
        content, kind = item.get("content"), item.get("type", "message")
        if item.get("role") == "user":
            texts = [content] if isinstance(content, str) else [e.get("text") for e in content]
            events += [Event("attachment") if e is None else Event("words", e) for e in texts]
        elif kind == "function_call":
            events.append(Event("call", item.get("name")))
        elif kind in ("compaction", "item_reference"):
            events.append(Event("summary"))
        elif kind not in ("message", "reasoning"):
            # A hosted tool's call holds its result too.
            events.append(Event("result", item.get("output")))
        elif item.get("role") == "assistant" and isinstance(content, str):
            # A handoff can fold the history into a message.
            events += [Event("result", content)] if quotes_a_result(content) else []
    return events
