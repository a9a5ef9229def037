"""Guards the tools of the OpenAI Agents SDK.

The SDK has no middleware for tools. So it is given a copy of the agent, whose tools make their
calls through the guard, and hooks that show the guard each turn (_openai_agents_run.py).
"""

# The SDK's version is checked before anything is imported from it.
# ruff: noqa: E402

from __future__ import annotations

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
)
from agents.function_schema import function_schema
from agents.strict_schema import ensure_strict_json_schema
from agents.tool import set_function_tool_failure_error_function
from agents.tool_context import ToolContext

from .._arguments.describe import SYSTEM_NOTICE, narrow_schema
from .._base.binding import Call
from .._runtime.driver import adrive, drive
from ._adapter import Adapter
from ._invocation import Invocation
from ._openai_agents_models import reporting
from ._openai_agents_run import CURRENT, GuardedAgent, GuardedRun, current_run, report_end
from ._tools import Offer, ToolBinder, validator_of

__all__ = ["OpenAIAgentsGuard"]

# The SDK has no public way to a saved state's context, the agent behind a tool, or an output type.
require_members("openai-agents", RunState, "_context")
require_members("openai-agents", FunctionTool, "_agent_instance", "_output_type_adapter")


class OpenAIAgentsGuard(Adapter):
    """Stands in for `Runner`. Functions for `bind` and `id` get the run's `context`."""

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
        return GuardedRun(partial(self._start, *self._settings(context)), options)


class _AgentMixin(GuardedAgent):
    """The SDK gets all of an agent's tools from `get_all_tools`, those of MCP servers too."""

    async def get_system_prompt(self, run_context: RunContextWrapper[Any]) -> str:
        current_run()  # Raises if the SDK's own `Runner` was given this agent.
        own = await super().get_system_prompt(run_context)
        return f"{own}\n\n{SYSTEM_NOTICE}" if own else SYSTEM_NOTICE

    async def get_all_tools(self, run_context: RunContextWrapper[Any]) -> list[Tool]:
        tools = await super().get_all_tools(run_context)
        guarded = [_guarded_tool(tool) for tool in tools if isinstance(tool, FunctionTool)]
        if (run := CURRENT.get()) is None:  # A `RunState` is being restored.
            return list(guarded)
        invocation = await run.invocation()
        invocation.bindings = invocation.binder.bind(_offers(tools, invocation.binder))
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
        # The tool's own schema is strict: it calls every parameter required, and has no defaults.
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
            # An agent that this tool runs is no part of the current run.
            CURRENT.set(None)
            return await raising.on_invoke_tool(context, json.dumps(args))

        invocation = await current_run().invocation()
        call = Call(tool.name, sent, context.tool_call_id)
        return (await adrive(invocation.call(call, invoke))).text

    async def needs_approval(context: RunContextWrapper[Any], sent: dict[str, Any], id: str) -> Any:
        """Puts the tool's own question about the values that it would get, defaults included."""
        invocation = await current_run().invocation()
        if invocation.refusal(id) is not None:
            # The guard has refused the call, so no person should be asked to approve it.
            return False
        asks: Any = tool.needs_approval
        if callable(asks):
            call = invocation.bound(Call(tool.name, sent, id))
            values = await adrive(invocation.session.checked_values(call))
            asks = values is None or asks(context, values, id)
            asks = await asks if isawaitable(asks) else asks
        if asks:
            invocation.withdraw(id)
        return asks

    guarded = copy(tool)
    guarded.on_invoke_tool = on_invoke_tool
    if tool.needs_approval is not False:
        guarded.needs_approval = needs_approval
    # The guarded tool returns text, whatever type the tool's own result has.
    guarded.output_json_schema = guarded._output_type_adapter = None
    return guarded


def _narrowed(tool: FunctionTool, invocation: Invocation) -> FunctionTool:
    """Gives a guarded tool the policy's description, and only the parameters that it lists."""
    entry = invocation.bindings[tool.name].tool
    schema = narrow_schema(tool.params_json_schema, entry.args, invocation.session.identity.bind)
    tool.description = entry.description or tool.description
    tool.params_json_schema = (
        ensure_strict_json_schema(schema) if tool.strict_json_schema else schema
    )
    return tool
