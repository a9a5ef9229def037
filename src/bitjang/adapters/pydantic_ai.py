"""Guards the tools of Pydantic AI's agents."""

# The framework's version is checked before anything is imported from it.
# ruff: noqa: E402

from __future__ import annotations

import json
from base64 import b64decode
from collections.abc import Iterator, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from inspect import isawaitable
from itertools import takewhile
from typing import Any

from ._versions import require_extra

require_extra("pydantic-ai")

from pydantic import BaseModel, ValidationError
from pydantic_ai import AgentRunResult, RunContext, ToolDefinition
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.exceptions import ApprovalRequired, CallDeferred, ModelRetry, ToolFailed
from pydantic_ai.messages import (
    BaseToolReturnPart,
    BinaryContent,
    CachePoint,
    CompactionPart,
    DataCapabilityPart,
    ModelMessage,
    ModelRequest,
    ModelResponse,
    TextContent,
    ToolCallPart,
    ToolReturn,
    UserPromptPart,
)
from pydantic_ai.models import ModelRequestContext
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool, WrapperToolset

from .._arguments.describe import SYSTEM_NOTICE
from .._base.attempt import Attempt, failed
from .._base.binding import Call, Shaped
from .._base.conversation import UNMARKED, WHOLE, Event, TurnEnd
from .._base.values import plain
from .._runtime.driver import adrive
from .._wire.ends import turn_end
from .._wire.format import accepted_arguments
from .._wire.media import Part, for_anthropic, for_chat
from ._adapter import Adapter
from ._invocation import Invocation
from ._media import with_media
from ._tools import Offer, OfferedTools, fields_of
from ._usage import Usage

__all__ = ["PydanticAIGuard"]

# Pydantic AI reads the results of these kinds of tool itself, which it cannot once they are text.
_LOADERS = ("capability-load", "tool-search")


class PydanticAIGuard(Adapter, AbstractCapability[Any]):
    """A capability for an `Agent`. Functions for `bind` and `id` get the `RunContext`.

    - External tools and `defer_loading` are refused, and a call that raises `CallDeferred` fails.
    - Other capabilities' tool hooks see the arguments as sent.
    - A write that meets Pydantic AI's own timeout has an unknown effect. `ToolFailed` is a failure
      that is final.
    - `requires_approval` and `ApprovalRequired` work as usual. The approved calls are then checked
      one by one.
    - Sound and video are sent only to Google's models.
    """

    # These are set only in the copy that `for_run` makes for each run.
    _invocation: Invocation
    _output_tools: set[str]
    _shown: set[str]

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
        own._invocation = await adrive(self._start(ctx, *self._settings(ctx)))
        own._output_tools, own._shown = set(), set()
        # Before any hook can have added to the history, or put its results into a summary.
        await adrive(own._invocation.read_history(_history(ctx.messages), _prompt(ctx)))
        return own

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
        return _Toolset(toolset, self)

    async def prepare_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        for tool in request_context.model_request_parameters.native_tools:
            self._binder.refuse(f"the provider runs the native tool {tool.kind!r} itself")
        for name, own in ((ctx.tool_manager and ctx.tool_manager.tools) or {}).items():
            if own.tool_def.kind != "output" and name not in self._shown:
                remedy = "List the guard first among the capabilities."
                self._binder.refuse(f"the tool {name!r} is added outside the guard", remedy)
        await adrive(self._invocation.read_history(_history(request_context.messages)))
        await adrive(self._invocation.begin_turn())
        return request_context

    async def after_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, response: ModelResponse
    ) -> ModelResponse:
        invocation = self._invocation
        model = response.model_name or request_context.model.model_name
        await adrive(invocation.record_turn(model, _usage_of(response)))
        await adrive(invocation.read_history(_history([response])))
        outputs = {tool.name for tool in request_context.model_request_parameters.output_tools}
        self._output_tools |= outputs
        parts = [part for part in response.tool_calls if part.tool_name not in outputs]
        calls = [Call(part.tool_name, part.args, part.tool_call_id) for part in parts]
        await adrive(invocation.screen(calls, _turn_name(response), _end_of(response)))
        manager = ctx.tool_manager
        if manager is not None and manager.tools is not None:
            for call in calls:
                # Pydantic AI would answer a call of an unknown tool itself, and soon give up.
                tool = manager.tools.setdefault(call.tool, _stand_in(manager.toolset, call.tool))
                if tool.tool_def.kind == "unapproved":
                    # It comes only once a person has approved it, after the turn's other calls.
                    invocation.withdraw(call.id)
        return response

    async def wrap_tool_execute(
        self, ctx: RunContext[Any], *, call: ToolCallPart, args: Any, handler: Any, **_: Any
    ) -> Any:
        told = None
        try:
            result = await handler(args)
            told = result.return_value if isinstance(result, ToolReturn) else result
            return result
        finally:
            # Another capability may have answered or deferred the call before it reached the guard.
            self._invocation.withdraw(call.tool_call_id)
            # Or it may have replaced the result, in `after_tool_execute`.
            await adrive(self._invocation.note_told(call.tool_call_id, told))

    async def after_run(self, ctx: RunContext[Any], *, result: AgentRunResult[Any]) -> Any:
        """Pydantic AI's own answer to an output tool's call is no outside text."""
        parts = (part for message in result.new_messages() for part in message.parts)
        returns = (part for part in parts if isinstance(part, BaseToolReturnPart))
        own = [str(part.content) for part in returns if part.tool_name in self._output_tools]
        await adrive(self._invocation.session.remember_results(own))
        return result


@dataclass
class _Toolset(WrapperToolset[Any]):
    """Wraps all of the agent's toolsets, and makes each of their calls through the guard."""

    guard: PydanticAIGuard

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        invocation = self.guard._invocation
        # This comes before any history processor can have put the results into a summary.
        await adrive(invocation.read_history(_history(ctx.messages)))
        tools = await super().get_tools(ctx)
        invocation.offered = OfferedTools(
            invocation.binder, partial(_offers, tools, ctx, invocation)
        )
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
        self.guard._shown = set(shown)
        return shown

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        invocation = self.guard._invocation
        own = tool.own if isinstance(tool, _Tool) else tool
        asked: list[ApprovalRequired] = []

        async def invoke(args: dict[str, Any]) -> Any:
            try:
                typed = _validated(own, args, ctx)
                if own.args_validator_func is not None:
                    checked = own.args_validator_func(ctx, **typed)
                    if isawaitable(checked):
                        await checked
                result = await self.wrapped.call_tool(name, typed, ctx, own)
            except ApprovalRequired as error:
                asked.append(error)
                return Attempt("unstarted", detail="it asked Pydantic AI for an approval first")
            except CallDeferred:
                # It may have set the work going, so a write's effect is unknown.
                detail = "it deferred its result, which cannot be guarded"
                return Attempt(
                    "permanent" if _reads(invocation, name) else "passing", detail=detail
                )
            except (ModelRetry, ToolFailed) as error:
                timed_out = isinstance(error.__context__, TimeoutError)
                # A write that asks to be called again may have taken effect.
                final = isinstance(error, ToolFailed) or (
                    _reads(invocation, name) and not timed_out
                )
                return failed(error)._replace(kind="permanent" if final else "passing")
            if not isinstance(result, ToolReturn):
                return Shaped(result, with_media(result))
            # Its `content` would reach the model as a message from the user.
            said, added = with_media(result.return_value), with_media(result.content)
            return Shaped(result, said if added is None else [said, added])

        # After a deferred approval, a call comes before any request to the model.
        last = next((e for e in reversed(ctx.messages) if isinstance(e, ModelResponse)), None)
        turn, end = ("", WHOLE) if last is None else (_turn_name(last), _end_of(last))
        call = Call(name, tool_args, ctx.tool_call_id, turn=invocation.latest_turn or turn)
        resumed = not invocation.latest_turn
        outcome = await adrive(invocation.call(call, invoke, end, resumed=resumed))
        if invocation.interrupts(outcome):
            raise ApprovalRequired({"approval_id": outcome.approval_id})
        if asked:
            raise asked[0]
        if outcome.is_error:
            raise ToolFailed(outcome.text)
        text, media = await adrive(invocation.for_model(outcome, partial(_file_for, ctx)))
        files = [each["file"] for each in media]
        shown = [text, *files] if files else text
        if isinstance(outcome.value, ToolReturn):
            return replace(outcome.value, return_value=shown, content=None)
        return shown


@dataclass(kw_only=True)
class _Tool(ToolsetTool[Any]):
    """A tool as the model sees it. `own` is the application's."""

    own: ToolsetTool[Any]


class _Unchecked:
    """Lets any arguments through to the guard."""

    def validate_python(self, input: Any, **options: Any) -> Any:
        return accepted_arguments(input)

    validate_json = validate_python


def _reads(invocation: Invocation, name: str) -> bool:
    return (entry := invocation.binder.entry(name)) is not None and entry.effect == "read"


def _validated(tool: ToolsetTool[Any], values: dict[str, Any], ctx: RunContext[Any]) -> Any:
    try:
        return tool.args_validator.validate_python(values, context=ctx.validation_context)
    except ValidationError:
        # A strict type, such as a date, takes text only from JSON.
        with suppress(ValidationError, TypeError):
            text = json.dumps(values)
            return tool.args_validator.validate_json(text, context=ctx.validation_context)
        raise


def _stand_in(toolset: AbstractToolset[Any], name: str) -> ToolsetTool[Any]:
    """A tool with no code, whose call the guard refuses."""
    return ToolsetTool(
        toolset=toolset,
        tool_def=ToolDefinition(name=name),
        max_retries=1,
        args_validator=_Unchecked(),
    )


def _offers(
    tools: dict[str, ToolsetTool[Any]], ctx: RunContext[Any], invocation: Invocation
) -> Iterator[Offer]:
    binder, provided = invocation.binder, invocation.session.identity.provided
    for name, tool in tools.items():
        definition = tool.tool_def
        if definition.kind == "external" and binder.lists(name):
            binder.refuse(f"the external tool {name!r} runs outside the agent")
        if definition.tool_kind in _LOADERS:
            binder.refuse(f"{name!r} loads tools during the run", "Remove `defer_loading`.")

        def validate(values: dict[str, Any], tool: ToolsetTool[Any] = tool) -> Any:
            if entry := binder.entry(tool.tool_def.name):
                values = values | {key: provided.get(each) for key, each in entry.provided.items()}
            typed = _validated(tool, values, ctx)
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


def _file_for(ctx: RunContext[Any], type: str, data: str) -> Part | None:
    """Google's models read sound and video too."""
    system = ctx.model.system
    takes = (for_anthropic if system == "anthropic" else for_chat)(type, data) is not None
    if takes or ("google" in system and type.startswith(("audio/", "video/"))):
        return {"file": BinaryContent(b64decode(data), media_type=type)}
    return None


def _usage_of(response: ModelResponse) -> Usage:
    if not (used := response.usage).has_values():
        return Usage()
    return Usage(
        used.input_tokens, used.output_tokens, used.cache_read_tokens, used.cache_write_tokens
    ).with_one_hour_writes(getattr(used, "cache_write_1h_tokens", 0))


def _end_of(response: ModelResponse) -> TurnEnd:
    # `finish_reason` is Pydantic AI's translation of the provider's own word.
    translated, own = response.finish_reason, (response.provider_details or {}).get("finish_reason")
    if translated not in (None, "stop"):
        return turn_end(translated)
    if own is None and response.provider_url is None:
        return UNMARKED if translated is None else WHOLE
    # Pydantic AI says `stop` for an OpenAI response that broke off, so only the provider counts.
    return turn_end(own)


def _turn_name(response: ModelResponse) -> str:
    return f"{response.provider_response_id} {response.timestamp.timestamp()}"


def _prompt(ctx: RunContext[Any]) -> list[Event]:
    """The user's new message. A chat interface gives none, and ends the history with it."""
    if ctx.prompt is not None:
        return _words(ctx.prompt)
    last = takewhile(lambda each: isinstance(each, ModelRequest), reversed(ctx.messages))
    history = _history(list(last)[::-1])
    # What a tool adds to its result comes in the user's role too.
    return [] if any(event.kind == "result" for event in history) else history


def _words(content: Any) -> list[Event]:
    items = [content] if isinstance(content, str) else content
    texts = (e.content if isinstance(e, TextContent) else e for e in items)
    said = (e for e in texts if not isinstance(e, CachePoint))
    return [Event("words", e) if isinstance(e, str) else Event("attachment") for e in said]


def _history(messages: Sequence[ModelMessage]) -> list[Event]:
    events: list[Event] = []
    for part in (part for message in messages for part in message.parts):
        if isinstance(part, UserPromptPart):
            events += _words(part.content)
        elif isinstance(part, DataCapabilityPart):
            events.append(Event("attachment"))
        elif isinstance(part, CompactionPart):
            events.append(Event("summary"))
        elif isinstance(part, BaseToolReturnPart):
            events += Event("call", part.tool_name), Event("result", part.content)
    return events
