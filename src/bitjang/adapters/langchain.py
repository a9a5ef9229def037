"""For LangChain's agents and LangGraph's graphs."""

from __future__ import annotations

import os
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from itertools import takewhile
from typing import Any
from weakref import WeakKeyDictionary

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
    convert_to_messages,
)
from langchain_core.messages.tool import tool_call
from langchain_core.runnables import Runnable, RunnableLambda
from langchain_core.tools import BaseTool
from langgraph.config import get_config
from langgraph.prebuilt import ToolNode
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.runtime import get_runtime

from .._core.arguments import digest, plain
from .._core.binding import Call, Steps
from .._core.errors import Denied
from .._runtime.deadline import is_async
from .._runtime.driver import adrive, drive, waiting
from .._wire.format import accepted_arguments
from ._adapter import Adapter
from ._invocation import Invocation
from ._langchain_tool import ToolUse, offer_of
from ._order import Once
from ._tools import Offer

__all__ = ["LangChainGuard"]


class LangChainGuard(Adapter, AgentMiddleware[Any, Any, Any]):
    """Middleware for `create_agent`. Functions for `bind` and `id` get LangGraph's `Runtime`."""

    def bind_tools(self, model: BaseChatModel, tools: Sequence[Any]) -> Runnable[Any, AIMessage]:
        """In a graph of your own, this takes the place of `model.bind_tools(tools)`."""
        offered = [each for each in tools if isinstance(each, dict)]
        runnable = ToolNode([each for each in tools if not isinstance(each, dict)]).tools_by_name

        def ask(messages: Any) -> Steps[AIMessage]:
            listed = convert_to_messages(getattr(messages, "messages", messages))
            system = listed.pop(0) if listed and isinstance(listed[0], SystemMessage) else None
            request: ModelRequest[Any] = ModelRequest(
                model=model,
                messages=listed,  # type: ignore[arg-type]
                system_message=system,  # type: ignore[arg-type]
                state={"messages": listed},  # type: ignore[arg-type]
                tools=[*offered, *runnable.values()],
            )
            response = yield from self._ask(request, _invoke_model, _ainvoke_model)
            return response.result[0]  # type: ignore[return-value]

        async def aask(messages: Any) -> AIMessage:
            return await adrive(ask(messages))

        return RunnableLambda(lambda messages: drive(ask(messages)), aask, name="model")

    def tool_node(self, tools: Sequence[Any], **options: Any) -> ToolNode:
        """In a graph of your own, this takes the place of `ToolNode(tools, **options)`."""
        key = options.get("messages_key", "messages")
        node = ToolNode(
            tools,
            wrap_tool_call=lambda request, handler: drive(self._call(request, handler, key)),
            awrap_tool_call=lambda request, handler: adrive(self._call(request, handler, key)),
            handle_tool_errors=False,
            **options,
        )
        self._catalog.bind(self._offers(node.tools_by_name.values()))
        return node

    def wrap_model_call(self, request: ModelRequest[Any], handler: Callable[..., Any]) -> Any:
        return drive(self._ask(request, handler, handler))

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[..., Awaitable[Any]]
    ) -> Any:
        return await adrive(self._ask(request, handler, handler))

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[..., Any]) -> Any:
        return drive(self._call(request, handler, "messages"))

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[..., Awaitable[Any]]
    ) -> Any:
        return await adrive(self._call(request, handler, "messages"))

    @cached_property
    def _invocations(self) -> WeakKeyDictionary[object, Once]:
        return WeakKeyDictionary()

    def _invocation(self) -> Steps[Invocation]:
        """LangGraph gives an invocation no id and no end, but does make it a stream writer."""
        runtime: Any = get_runtime()
        if runtime is None or runtime.execution_info is None:
            raise TypeError("a guard's model and tool node run only inside a graph")
        # A subgraph shares its parent's writer.
        graph = get_config()["configurable"]["checkpoint_ns"].rpartition("|")[0]
        bind, id = self._settings(runtime)
        started = self._invocations.setdefault(runtime.stream_writer, Once())
        key = digest(graph, plain(bind), id)
        return (yield from started.get(key, partial(self._start, bind, id)))

    def _offers(self, tools: Iterable[Any]) -> Iterator[Offer]:
        for tool in tools:
            if not isinstance(tool, BaseTool):
                name = tool.get("name") or tool.get("type")
                self._catalog.refuse(f"the tool {name!r} is not one that LangChain runs")
            if self._catalog.lists(tool.name):
                yield offer_of(tool)

    def _ask(
        self, request: ModelRequest[Any], handler: Callable[..., Any], ahandler: Callable[..., Any]
    ) -> Steps[ModelResponse[Any]]:
        invocation = yield from self._invocation()
        invocation.bindings = bindings = self._catalog.bind(self._offers(request.tools))
        own = request.state["messages"]
        yield from _catch_up(invocation, own)
        # Middleware may have put retrieved text into this request, even in the user's name.
        by_id = {each.id: each for each in own}
        added = [e for e in request.messages if e != by_id.get(e.id) and e not in own]
        if any(isinstance(each, HumanMessage) for each in added):
            yield from invocation.session.taint("a message that middleware wrote")
        yield from invocation.read(result for each in added for result in _results(each))
        yield from invocation.begin_turn()
        shown: list[Any] = []
        for tool in request.tools:
            if isinstance(tool, BaseTool) and tool.name in bindings:
                description, schema = invocation.describe(bindings[tool.name])
                update = {"description": description, "args_schema": schema}
                shown.append(tool.model_copy(update=update))
        system = _with_notice(request.system_message, invocation.session.system_notice())
        request = request.override(tools=shown, system_message=system)
        response: ModelResponse[Any] = yield waiting(handler, ahandler, request)
        for message in response.result:
            if isinstance(message, AIMessage):
                message.id = message.id or os.urandom(16).hex()
                invocation.once.put(message.id, None)
                yield from invocation.is_new(message.id)
                yield from _count(invocation, message, request.model)
                yield from _screen(invocation, message, response.result)
                _keep_malformed_calls(message)
        return response

    def _call(self, request: ToolCallRequest, handler: Any, messages_key: str) -> Steps[Any]:
        invocation = yield from self._invocation()
        state = request.state
        if not isinstance(state, list):
            state = (state if isinstance(state, dict) else vars(state)).get(messages_key, [])
        messages = convert_to_messages(state)

        def take_up(index: int, message: AIMessage) -> Steps[str | None]:
            """A turn from before an interrupt, or from an unguarded model. Gives any halt."""
            invocation.bindings = self._catalog.bind(self._offers(request.runtime.tools))
            yield from _catch_up(invocation, messages[:index])
            if (yield from invocation.is_new(_name(message))):
                yield from _count(invocation, message, None)
            try:
                yield from _screen(invocation, message, messages[index:])
            except Denied as halt:
                return str(halt)
            return None

        for index, message in reversed(list(enumerate(messages))):
            if isinstance(message, AIMessage):
                work = partial(take_up, index, message)
                if halt := (yield from invocation.once.get(_name(message), work)):
                    raise Denied(halt)
                break
        sent, binding = request.tool_call, None
        if request.tool is None:
            binding = self._catalog.absent(sent["name"])
        elif sent["name"] not in invocation.bindings:
            binding = self._catalog.bind(self._offers([request.tool])).get(sent["name"])
        use = ToolUse(request, handler, messages_key, messages, invocation.session.world.policy)
        call = Call(sent["name"], sent["args"], sent["id"], binding)
        outcome = yield from invocation.call(call, use.ainvoke if is_async(handler) else use.invoke)
        return use.answer(outcome)


def _name(message: BaseMessage) -> str:
    return message.id or digest(repr(message))


def _catch_up(invocation: Invocation, messages: Sequence[BaseMessage]) -> Steps[None]:
    if not invocation.prompted:
        said = (each for each in reversed(messages) if not isinstance(each, SystemMessage))
        new = list(takewhile(lambda each: isinstance(each, HumanMessage), said))[::-1]
        yield from invocation.add_prompt([part for each in new for part in _words(each)])
    yield from invocation.read(result for each in messages for result in _results(each))


def _words(message: BaseMessage) -> list[str | None]:
    if _is_summary(message):
        return []
    return [block["text"] if block["type"] == "text" else None for block in message.content_blocks]


def _is_summary(message: BaseMessage) -> bool:
    """Middleware puts a model's summary of the history into a message from the user."""
    return "lc_source" in message.additional_kwargs


def _results(message: BaseMessage) -> list[Any]:
    if isinstance(message, ToolMessage) or _is_summary(message):
        return [message.content]
    blocks = message.content_blocks if isinstance(message, AIMessage) else []
    return [block for block in blocks if block["type"] == "server_tool_result"]


def _count(invocation: Invocation, message: AIMessage, model: object) -> Steps[None]:
    usage: Any = message.usage_metadata or {}
    about = message.response_metadata
    name = about.get("model_name") or about.get("model") or getattr(model, "model_name", "unknown")
    tokens = usage.get("input_tokens"), usage.get("output_tokens")
    yield from invocation.session.record_turn(str(name), *tokens)


def _screen(
    invocation: Invocation, message: AIMessage, after: Sequence[BaseMessage]
) -> Steps[None]:
    yield from invocation.read(_results(message))
    for each in message.invalid_tool_calls:
        each["id"] = each["id"] or os.urandom(16).hex()
    # Structured output is asked for as a tool, which LangChain has answered already.
    answered = {each.tool_call_id for each in after if isinstance(each, ToolMessage)}
    sent: list[Any] = [*message.tool_calls, *message.invalid_tool_calls]
    calls = [Call(e["name"] or "", e["args"], e["id"]) for e in sent if e["id"] not in answered]
    about = message.response_metadata
    stop_reason = about.get("finish_reason") or about.get("stop_reason")
    yield from invocation.screen(calls, _name(message), stop_reason)


def _keep_malformed_calls(message: AIMessage) -> None:
    """LangChain would leave them unanswered, and end the run."""
    for each in message.invalid_tool_calls:
        args = accepted_arguments(each["args"])
        message.tool_calls.append(tool_call(name=each["name"] or "", args=args, id=each["id"]))
    message.invalid_tool_calls = []


def _with_notice(system: SystemMessage | None, notice: str) -> SystemMessage:
    if system is None:
        return SystemMessage(notice)
    if isinstance(system.content, str):
        return system.model_copy(update={"content": f"{system.content}\n\n{notice}"})
    blocks = [*system.content, {"type": "text", "text": notice}]
    return system.model_copy(update={"content": blocks})


def _prepared(request: ModelRequest[Any]) -> tuple[Runnable[Any, AIMessage], list[Any]]:
    model = request.model.bind_tools(request.tools) if request.tools else request.model
    return model, [request.system_message, *request.messages]


def _invoke_model(request: ModelRequest[Any]) -> ModelResponse[Any]:
    model, messages = _prepared(request)
    return ModelResponse([model.invoke(messages)])


async def _ainvoke_model(request: ModelRequest[Any]) -> ModelResponse[Any]:
    model, messages = _prepared(request)
    return ModelResponse([await model.ainvoke(messages)])
