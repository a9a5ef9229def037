"""Guards the tools of the OpenAI Agents SDK.

The SDK has no middleware for tools. So it is given a copy of the agent, whose tools make their
calls through the guard, and hooks that show the guard each turn (_openai_agents_run.py).
"""

# The SDK's version is checked before anything is imported from it.
# ruff: noqa: E402

from __future__ import annotations

import asyncio
import json
from collections.abc import Iterator, Sequence
from copy import copy
from functools import cache, partial
from inspect import isawaitable
from typing import Any

from ._versions import require_extra, require_members

require_extra("openai-agents")

from agents import (
    Agent,
    FunctionTool,
    Handoff,
    RunContextWrapper,
    Runner,
    RunResult,
    RunResultStreaming,
    RunState,
    Tool,
    ToolOutputFileContent,
    ToolOutputGuardrail,
    ToolOutputImage,
    ToolOutputText,
)
from agents.function_schema import FuncSchema, function_schema
from agents.strict_schema import ensure_strict_json_schema
from agents.tool import set_function_tool_failure_error_function
from agents.tool_context import ToolContext

from .._arguments.describe import SYSTEM_NOTICE, narrow_schema
from .._base.binding import Call, Shaped
from .._runtime.deadline import is_async
from .._runtime.driver import adrive, drive
from .._wire.media import Part, for_responses
from ._adapter import Adapter
from ._invocation import Invocation
from ._media import with_media
from ._openai_agents_models import reporting
from ._openai_agents_run import CURRENT, GuardedAgent, GuardedRun, current_run, report_end
from ._openai_agents_servers import server_failed, watch
from ._tools import Offer, OfferedTools, ToolBinder, validator_of, with_optional

__all__ = ["OpenAIAgentsGuard"]

# The SDK has no public way to a saved state's context, the agent behind a tool, or an output type.
require_members("openai-agents", RunState, "_context")
require_members("openai-agents", FunctionTool, "_agent_instance", "_output_type_adapter")


class OpenAIAgentsGuard(Adapter):
    """Stands in for `Runner`. Functions for `bind` and `id` get the run's `context`.

    - Function tools and the tools of `mcp_servers` are guarded. The SDK has no error flag, so a
      refusal is only its text. To see a server's `isError`, the guard wraps the
      `custom_data_extractor` of each of `mcp_servers`.
    - The turns of an agent that is used `as_tool` are not counted.
    - A `needs_approval` function gets the checked arguments. Tool guardrails see them as sent.
    - A `Model` of your own gives no stop reason, so its calls run if their JSON is whole. The SDK's
      models do give one.
    - `run_streamed` starts the run in the background, so an error in starting comes from
      `stream_events()`.
    - `previous_response_id` and `conversation_id` hide the history, so they taint the run.
    - The calls of a restored state are checked one by one. If the store has no decision yet,
      resuming raises `ApprovalError` and leaves the state as it was.
    - The SDK can pause only before a call, so with `interrupt` each call is also checked ahead of
      time. One that turns out to be pending only later is told to the model as usual.
    """

    async def run(self, agent: Agent[Any], input: Any, **options: Any) -> RunResult:
        run = self._new_run(input, options)
        await adrive(run.start())
        with run.as_current() as options:
            return await Runner.run(self.wrap(agent), input, **options)

    def run_sync(self, agent: Agent[Any], input: Any, **options: Any) -> RunResult:
        run = self._new_run(input, options)
        drive(run.start())
        with run.as_current() as options:
            return Runner.run_sync(self.wrap(agent), input, **options)

    def run_streamed(self, agent: Agent[Any], input: Any, **options: Any) -> RunResultStreaming:
        # This is called on an event loop and cannot wait, so the SDK's task starts the run.
        with self._new_run(input, options).as_current() as options:
            return Runner.run_streamed(self.wrap(agent), input, **options)

    def wrap(self, agent: Agent[Any]) -> Agent[Any]:
        """The guarded copy that a run uses. `RunState.from_json` must be given this one."""
        return _guarded_agent(agent, {})

    def _new_run(self, input: Any, options: dict[str, Any]) -> GuardedRun:
        context = options.get("context")
        if context is None and isinstance(input, RunState) and input._context is not None:
            context = input._context.context
        return GuardedRun(partial(self._start, context, *self._settings(context)), input, options)


class _AgentMixin(GuardedAgent):
    """The SDK gets all of an agent's tools from `get_all_tools`, those of MCP servers too."""

    async def get_system_prompt(self, run_context: RunContextWrapper[Any]) -> str:
        current_run()  # Raises if the SDK's own `Runner` was given this agent.
        own = await super().get_system_prompt(run_context)
        return f"{own}\n\n{SYSTEM_NOTICE}" if own else SYSTEM_NOTICE

    async def get_all_tools(self, run_context: RunContextWrapper[Any]) -> list[Tool]:
        watch(self.mcp_servers)
        tools = await super().get_all_tools(run_context)
        functions = [tool for tool in tools if isinstance(tool, FunctionTool)]
        if (run := CURRENT.get()) is None:  # A `RunState` is being restored.
            return [_guarded_tool(tool, interrupt=False) for tool in functions]
        invocation = await run.invocation()
        guarded = [_guarded_tool(tool, invocation.interrupted is not None) for tool in functions]
        run.asking_tools = {tool.name for tool in functions if tool.needs_approval is not False}
        binder = invocation.binder
        invocation.offered = OfferedTools(binder, partial(_offers, tools, binder))
        return [_narrowed(tool, invocation) for tool in guarded if tool.name in invocation.bindings]


@cache
def _guarded_class(kind: type) -> type:
    """Keeps the behaviour of the application's own subclass of `Agent`."""
    return _AgentMixin if kind is Agent else type(kind.__name__, (_AgentMixin, kind), {})


def _guarded_agent(agent: Agent[Any], copies: dict[int, Agent[Any]]) -> Agent[Any]:
    """Copies the agent and all that it can hand off to. `copies` ends a cycle of handoffs."""
    if isinstance(agent, GuardedAgent) or id(agent) in copies:
        return copies.get(id(agent), agent)
    guarded = copies[id(agent)] = copy(agent)
    kind: type = type(agent)
    guarded.__class__ = _guarded_class(kind)
    guarded.model = reporting(agent.model, report_end)

    def guarded_handoff(handoff: Handoff[Any, Any]) -> Handoff[Any, Any]:
        async def invoke(context: RunContextWrapper[Any], args: str) -> Agent[Any]:
            return _guarded_agent(await handoff.on_invoke_handoff(context, args), copies)

        changed = copy(handoff)
        changed.on_invoke_handoff = invoke
        return changed

    guarded.handoffs = [
        guarded_handoff(each) if isinstance(each, Handoff) else _guarded_agent(each, copies)
        for each in agent.handoffs
    ]
    return guarded


def _offers(tools: Sequence[Tool], binder: ToolBinder) -> Iterator[Offer]:
    for tool in tools:
        if not isinstance(tool, FunctionTool):
            binder.refuse(f"{tool.name!r} is not a function tool")
        if not binder.lists(tool.name):
            continue
        if tool._agent_instance is not None and _may_have_tools(tool._agent_instance):
            remedy = "Run that agent from a function tool, through a guard of its own."
            binder.refuse(f"the agent behind {tool.name!r} has tools of its own", remedy)
        code = getattr(tool, "__wrapped__", None)
        if code is None:
            yield Offer(tool.name, tool.description, tool.params_json_schema)
            continue
        lax = _lax_schema(tool)
        validate = validator_of(
            with_optional(lax.params_pydantic_model, binder.provided(tool.name))
        )
        yield Offer(tool.name, tool.description, lax.params_json_schema, validate, code)


def _lax_schema(tool: FunctionTool) -> FuncSchema:
    """The tool's own schema is strict: it calls every parameter required, and has no defaults."""
    return function_schema(
        tool.__wrapped__,
        name_override=tool.name,
        use_docstring_info=False,
        strict_json_schema=False,
    )


async def _call_code(
    tool: FunctionTool, context: ToolContext[Any], args: dict[str, Any], provided: tuple[str, ...]
) -> Any:
    """Calls a tool's function as the SDK does, which itself can pass it only JSON."""
    code, schema = tool.__wrapped__, _lax_schema(tool)
    parsed = with_optional(schema.params_pydantic_model, provided)(**args)
    positional, named = schema.to_call_args(parsed)
    call = partial(code, *[context] * schema.takes_context, *positional, **named)
    result = call() if is_async(code) else await asyncio.to_thread(call)
    return await result if isawaitable(result) else result


def _may_have_tools(agent: Agent[Any]) -> bool:
    finds_its_own = type(agent).get_all_tools is not Agent.get_all_tools
    return finds_its_own or bool(agent.tools or agent.mcp_servers or agent.handoffs)


def _guarded_tool(tool: FunctionTool, interrupt: bool) -> FunctionTool:
    # The SDK would turn an exception into a result, which could pass for a success.
    raising = set_function_tool_failure_error_function(copy(tool), None)

    async def on_invoke_tool(context: ToolContext[Any], sent: str) -> Any:
        async def invoke(args: dict[str, Any]) -> Any:
            # An agent that this tool runs is no part of the current run.
            CURRENT.set(None)
            if (provided := invocation.binder.provided(tool.name)) and hasattr(tool, "__wrapped__"):
                result = await _call_code(tool, context, args, provided)
            else:
                result = await raising.on_invoke_tool(context, json.dumps(args))
            return Shaped(result, with_media(result), server_failed(context))

        run, call = current_run(), Call(tool.name, sent, context.tool_call_id)
        invocation = await run.invocation()
        if (outcome := run.refused_ahead.get(call.id)) is None:
            outcome = await adrive(invocation.call(call, invoke, resumed=not run.model_was_asked))
        text, media = await adrive(invocation.for_model(outcome, for_responses))
        return [ToolOutputText(text=text), *map(_output_of, media)] if media else text

    async def needs_approval(context: RunContextWrapper[Any], sent: dict[str, Any], id: str) -> Any:
        """Puts the tool's own question about the values that it would get, defaults included."""
        run, call = current_run(), Call(tool.name, sent, id)
        invocation = await run.invocation()
        if invocation.refusal(id) is not None:
            # The guard has refused the call, so no person should be asked to approve it.
            return False
        if (outcome := await adrive(invocation.ask_ahead(call))) is not None:
            if not invocation.interrupts(outcome):
                run.refused_ahead[id] = outcome
            return invocation.interrupts(outcome)
        asks: Any = tool.needs_approval
        if callable(asks):
            values = await adrive(invocation.session.checked_values(invocation.bound(call)))
            asks = values is None or asks(context, values, id)
            asks = await asks if isawaitable(asks) else asks
        if asks:
            invocation.withdraw(id)
            if invocation.interrupted is not None:
                await adrive(invocation.interrupted.forget(call, ""))
        return asks

    guarded = copy(tool)
    guarded.on_invoke_tool = on_invoke_tool
    if interrupt or tool.needs_approval is not False:
        guarded.needs_approval = needs_approval
    if tool.tool_output_guardrails:
        guarded.tool_output_guardrails = list(map(_watched, tool.tool_output_guardrails))
    # The guarded tool returns text, whatever type the tool's own result has.
    guarded.output_json_schema = guarded._output_type_adapter = None
    return guarded


def _output_of(part: Part) -> Any:
    if part["type"] == "input_image":
        return ToolOutputImage(image_url=part["image_url"])
    return ToolOutputFileContent(file_data=part["file_data"], filename=part["filename"])


def _watched(guardrail: Any) -> Any:
    """A copy of an output guardrail, which tells the guard if it keeps a result from the model."""

    async def judge(data: Any) -> Any:
        allowed = False
        try:
            verdict = await guardrail.run(data)
            allowed = verdict.behavior["type"] == "allow"
            return verdict
        finally:
            if not allowed:
                invocation = await current_run().invocation()
                await adrive(invocation.note_told(data.context.tool_call_id, None))

    return ToolOutputGuardrail(judge, guardrail.get_name())


def _narrowed(tool: FunctionTool, invocation: Invocation) -> FunctionTool:
    """Gives a guarded tool the policy's description, and only the parameters that it lists."""
    binding = invocation.bindings[tool.name]
    entry = binding.tool
    schema = narrow_schema(tool.params_json_schema, entry.args, invocation.session.identity.bind)
    tool.description = invocation.describe(binding)[0] or tool.description
    tool.params_json_schema = (
        ensure_strict_json_schema(schema) if tool.strict_json_schema else schema
    )
    return tool
