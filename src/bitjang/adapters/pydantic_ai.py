"""For Pydantic AI's agents."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from inspect import isawaitable
from itertools import takewhile
from typing import Any

from pydantic import BaseModel
from pydantic_ai import RunContext, ToolDefinition
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.exceptions import ApprovalRequired, ModelRetry, ToolFailed
from pydantic_ai.messages import (
    BaseToolReturnPart,
    CompactionPart,
    ModelMessage,
    ModelRequest,
    ModelResponse,
    TextContent,
    ToolReturn,
    UserPromptPart,
)
from pydantic_ai.models import ModelRequestContext
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool, WrapperToolset

from .._core.arguments import plain
from .._core.attempt import Attempt, failed
from .._core.binding import Call, Shaped
from .._core.describe import SYSTEM_NOTICE
from .._runtime.driver import adrive
from .._wire.format import accepted_arguments
from ._adapter import Adapter
from ._invocation import Invocation
from ._tools import Catalog, Offer, fields_of

__all__ = ["PydanticAIGuard"]


class PydanticAIGuard(Adapter, AbstractCapability[Any]):
    """A capability for an `Agent`. Functions for `bind` and `id` get the `RunContext`."""

    # Only in the copy that serves one run.
    _invocation: Invocation

    __eq__, __hash__ = object.__eq__, object.__hash__

    @classmethod
    def get_serialization_name(cls) -> None:
        return None

    def get_ordering(self) -> CapabilityOrdering:
        """So that it also sees the tools that other capabilities add."""
        return CapabilityOrdering(position="outermost")

    def get_instructions(self) -> str:
        return SYSTEM_NOTICE

    async def for_run(self, ctx: RunContext[Any]) -> AbstractCapability[Any]:
        own = copy(self)
        own._invocation = await adrive(self._start(*self._settings(ctx)))
        return own

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
        return _Toolset(toolset, self)

    async def prepare_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        for tool in request_context.model_request_parameters.native_tools:
            self._catalog.refuse(f"the provider runs the native tool {tool.kind!r} itself")
        await self._catch_up(ctx)
        await adrive(self._invocation.read(_results(request_context.messages)))
        await adrive(self._invocation.begin_turn())
        return request_context

    async def _catch_up(self, ctx: RunContext[Any]) -> None:
        if not self._invocation.prompted:
            await adrive(self._invocation.add_prompt(_words(ctx)))
        await adrive(self._invocation.read(_results(ctx.messages)))

    async def after_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, response: ModelResponse
    ) -> ModelResponse:
        invocation, usage = self._invocation, response.usage
        model = response.model_name or request_context.model.model_name
        tokens = (usage.input_tokens, usage.output_tokens) if usage.has_values() else (None, None)
        await adrive(invocation.session.record_turn(model, *tokens))
        await adrive(invocation.read(_results([response])))
        outputs = {tool.name for tool in request_context.model_request_parameters.output_tools}
        parts = [part for part in response.tool_calls if part.tool_name not in outputs]
        calls = [Call(part.tool_name, part.args, part.tool_call_id) for part in parts]
        await adrive(invocation.screen(calls, _turn(response), response.finish_reason))
        # Pydantic AI would answer a call of an unknown tool in its own words, and soon give up.
        manager = ctx.tool_manager
        if manager is not None and manager.tools is not None:
            for call in calls:
                manager.tools.setdefault(call.tool, _stand_in(manager.toolset, call.tool))
        return response


@dataclass
class _Toolset(WrapperToolset[Any]):
    guard: PydanticAIGuard

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        invocation, catalog = self.guard._invocation, self.guard._catalog
        # This comes before any history processor can have put the results into a summary.
        await adrive(invocation.read(_results(ctx.messages)))
        tools = await super().get_tools(ctx)
        invocation.bindings = catalog.bind(_offers(tools, ctx, catalog))
        shown: dict[str, ToolsetTool[Any]] = {}
        for name, binding in invocation.bindings.items():
            tool = tools[name]
            description, schema = invocation.describe(binding)
            definition = replace(
                tool.tool_def,
                description=description,
                parameters_json_schema=schema,
                return_schema=None,
            )
            shown[name] = _Tool(
                toolset=tool.toolset,
                tool_def=definition,
                max_retries=tool.max_retries,
                args_validator=_Unchecked(),
                own=tool,
            )
        return shown

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        invocation = self.guard._invocation
        own = tool.own if isinstance(tool, _Tool) else tool
        asked: list[ApprovalRequired] = []

        async def invoke(args: dict[str, Any]) -> Any:
            try:
                typed = own.args_validator.validate_python(args, context=ctx.validation_context)
                if own.args_validator_func is not None:
                    checked = own.args_validator_func(ctx, **typed)
                    if isawaitable(checked):
                        await checked
                result = await self.wrapped.call_tool(name, typed, ctx, own)
            except ApprovalRequired as error:
                asked.append(error)
                return Attempt("unstarted", detail="it asked Pydantic AI for an approval first")
            except (ModelRetry, ToolFailed) as error:
                reads = invocation.bindings[name].tool.effect == "read"
                timed_out = isinstance(error.__context__, TimeoutError)
                # A write that asks to be called again may have taken effect.
                final = isinstance(error, ToolFailed) or (reads and not timed_out)
                return failed(error)._replace(kind="permanent" if final else "passing")
            if not isinstance(result, ToolReturn):
                return result
            # Its `content` would reach the model as a message from the user.
            said = result.return_value
            return Shaped(result, said if result.content is None else [said, result.content])

        # After a deferred approval, a call comes before any request to the model.
        await self.guard._catch_up(ctx)
        call = Call(name, tool_args, ctx.tool_call_id)
        outcome = await adrive(invocation.call(call, invoke))
        if asked:
            raise asked[0]
        if outcome.is_error:
            raise ToolFailed(outcome.text)
        if isinstance(outcome.value, ToolReturn):
            return replace(outcome.value, return_value=outcome.text, content=None)
        return outcome.text


@dataclass(kw_only=True)
class _Tool(ToolsetTool[Any]):
    own: ToolsetTool[Any]


class _Unchecked:
    """Lets any arguments through to the guard."""

    def validate_python(self, input: Any, **options: Any) -> Any:
        return accepted_arguments(input)

    validate_json = validate_python


def _stand_in(toolset: AbstractToolset[Any], name: str) -> ToolsetTool[Any]:
    """A tool with no code, whose call the guard refuses."""
    return ToolsetTool(
        toolset=toolset,
        tool_def=ToolDefinition(name=name),
        max_retries=1,
        args_validator=_Unchecked(),
    )


def _offers(
    tools: dict[str, ToolsetTool[Any]], ctx: RunContext[Any], catalog: Catalog
) -> Iterator[Offer]:
    for name, tool in tools.items():
        definition = tool.tool_def
        if definition.kind == "external" and catalog.lists(name):
            catalog.refuse(f"the external tool {name!r} runs outside the agent")

        def validate(values: dict[str, Any], tool: ToolsetTool[Any] = tool) -> Any:
            typed = tool.args_validator.validate_python(values, context=ctx.validation_context)
            declared = tool.tool_def.parameters_json_schema.get("properties", {})
            if len(typed) != 1 or typed.keys() <= declared.keys() | values.keys():
                return typed
            # The fields of a tool's only parameter are offered as its parameters.
            (only,) = typed.values()
            return fields_of(only) if isinstance(only, BaseModel) else plain(only)

        source = getattr(tool, "source_tool", tool)
        code = getattr(
            getattr(getattr(source, "call_func", None), "__self__", None), "function", None
        )
        schema = definition.parameters_json_schema
        yield Offer(name, definition.description or "", schema, validate, code)


def _turn(response: ModelResponse) -> str:
    return response.provider_response_id or response.timestamp.isoformat()


def _words(ctx: RunContext[Any]) -> list[str | None]:
    """The prompt. A chat interface sends it at the end of the history instead."""
    prompts: list[Any] = [ctx.prompt]
    if ctx.prompt is None:
        last = takewhile(lambda each: isinstance(each, ModelRequest), reversed(ctx.messages))
        parts = [part for message in list(last)[::-1] for part in message.parts]
        if any(isinstance(part, BaseToolReturnPart) for part in parts):
            return []
        prompts = [part.content for part in parts if isinstance(part, UserPromptPart)]
    items = [item for each in prompts for item in ([each] if isinstance(each, str) else each)]
    texts = (item.content if isinstance(item, TextContent) else item for item in items)
    return [text if isinstance(text, str) else None for text in texts]


def _results(messages: Sequence[ModelMessage]) -> Iterator[Any]:
    kinds = BaseToolReturnPart, CompactionPart
    return (part.content for each in messages for part in each.parts if isinstance(part, kinds))
