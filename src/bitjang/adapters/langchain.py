"""Guards the tools of LangChain's agents and LangGraph's graphs."""

# The framework's version is checked before anything is imported from it.
# ruff: noqa: E402

from __future__ import annotations

import asyncio
import os
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from ._versions import require_extra, require_members

require_extra("langchain")

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
from langchain_core.exceptions import ModelError
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    SystemMessage,
    ToolMessage,
    convert_to_messages,
)
from langchain_core.prompt_values import PromptValue
from langchain_core.runnables import Runnable, RunnableLambda
from langchain_core.tools import BaseTool
from langgraph.config import get_config
from langgraph.errors import GraphBubbleUp
from langgraph.prebuilt import ToolNode
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.runtime import get_runtime
from langgraph.types import interrupt

from .._base.binding import Binding, Call, Steps
from .._base.errors import Denied, PolicyError
from .._base.values import digest, plain
from .._runtime.deadline import is_async
from .._runtime.driver import adrive, drive, waiting
from ._adapter import Adapter
from ._invocation import Invocation
from ._langchain_media import for_request
from ._langchain_messages import (
    answered_in,
    calls_of,
    end_of,
    history_of,
    keep_malformed_calls,
    name_of,
    prompt_of,
    usage_of,
    with_notice,
)
from ._langchain_stream import recording_streams
from ._langchain_tool import ToolUse, offer_of
from ._once import Once
from ._tools import Offer, OfferedTools

__all__ = ["LangChainGuard"]

# The guard wraps these two, to see what a tool itself was given and gave back.
require_members("langchain", BaseTool, "_run", "_arun")


class LangChainGuard(Adapter, AgentMiddleware[Any, Any, Any]):
    """Middleware for `create_agent`. Functions for `bind` and `id` get LangGraph's `Runtime`.

    - Later middleware runs inside the guarded call, which fails if that changes a checked argument.
      Retry middleware cannot repeat a write from either side.
    - The invocation begins, for the guard, at the first model call: what an earlier hook or node
      adds as the user's vouches. A `HumanMessage` with a `name` is taken for another agent's
      report, so it taints and does not vouch.
    - `ModelRetryMiddleware` lets a halt through, unless your own `retry_on` catches it. The run
      stays halted either way.
    - A `Command` keeps its `goto` and its update of the state, and its `ToolMessage` is guarded. It
      may add no other message.
    - A read may call `interrupt()`. Resuming is a new invocation, so name the run.
    - The guard sees a replaced result at the model's next request, so it misses middleware that
      raises or ends the run.
    - A model's `profile` can rule out images and PDF, or admit sound and video.
    """

    def bind_tools(
        self, model: BaseChatModel, tools: Sequence[Any], **options: Any
    ) -> Runnable[Any, AIMessage]:
        """In a graph of your own, this takes the place of `model.bind_tools(...)`."""
        offered = [each for each in tools if isinstance(each, dict)]
        runnable = ToolNode([each for each in tools if not isinstance(each, dict)]).tools_by_name

        def ask(messages: Any) -> Steps[AIMessage]:
            messages = messages.to_messages() if isinstance(messages, PromptValue) else messages
            listed = convert_to_messages([messages] if isinstance(messages, str) else messages)
            system = listed.pop(0) if listed and isinstance(listed[0], SystemMessage) else None
            request: ModelRequest[Any] = ModelRequest(
                model=model,
                messages=listed,  # type: ignore[arg-type]
                system_message=system,  # type: ignore[arg-type]
                state={"messages": listed},  # type: ignore[arg-type]
                tools=[*offered, *runnable.values()],
                model_settings=options,
            )
            response = yield from self._ask(request, _invoke_model, _ainvoke_model)
            return response.result[0]  # type: ignore[return-value]

        async def aask(messages: Any) -> AIMessage:
            return await adrive(ask(messages))

        return RunnableLambda(lambda messages: drive(ask(messages)), aask, name="model")

    def tool_node(self, tools: Sequence[Any], **options: Any) -> ToolNode:
        """In a graph of your own, this takes the place of `ToolNode(tools, **options)`.

        Without `bind_tools`, it hides nothing from the model, adds no notice, leaves media in the
        tool's message, and counts only the turns that call a tool. It also cannot tell if LangChain
        completed a streamed call's JSON, and goes only by the stop reason. Each visit to a subgraph
        is an invocation. Resuming runs a whole tool node again, so in an unnamed run a read cannot
        `interrupt()` a turn that also writes. `handle_tool_errors` has no effect: the model is told
        of every error. With fewer threads than calls, pausing for approval can take 5 seconds.
        """
        call = partial(self._call, key=options.get("messages_key", "messages"), one_task=True)

        # The calls that are being made, by the task of the graph that they belong to.
        running: dict[asyncio.Event, Any] = {}

        async def acall(request: ToolCallRequest, handler: Callable[..., Any]) -> Any:
            ended, task = asyncio.Event(), request.runtime.execution_info
            running[ended] = task
            try:
                return await adrive(call(request, handler))
            except GraphBubbleUp:
                # The node would end at once, and leave the turn's other calls half made.
                ended.set()
                for other in [each for each, of in running.copy().items() if of is task]:
                    await other.wait()
                raise
            finally:
                ended.set()
                del running[ended]

        # The guard tells the model of every error but a halt, which must not be caught.
        options["handle_tool_errors"] = False
        node = ToolNode(
            tools,
            wrap_tool_call=lambda request, handler: drive(call(request, handler)),
            awrap_tool_call=acall,
            **options,
        )
        self._binder.bind(self._offers(node.tools_by_name.values()))
        return node

    def wrap_model_call(self, request: ModelRequest[Any], handler: Callable[..., Any]) -> Any:
        with _not_retried():
            return drive(self._ask(request, handler, handler))

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[..., Awaitable[Any]]
    ) -> Any:
        with _not_retried():
            return await adrive(self._ask(request, handler, handler))

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[..., Any]) -> Any:
        return drive(self._call(request, handler))

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[..., Awaitable[Any]]
    ) -> Any:
        return await adrive(self._call(request, handler))

    def _invocation(self) -> Steps[Invocation]:
        """Finds or starts the current one.

        LangGraph gives an invocation no id, and no hook at its end. But each has a stream writer
        of its own, so it is kept under that, and for as long as that lives.
        """
        runtime: Any = get_runtime()
        if runtime is None or runtime.execution_info is None:
            raise TypeError("a guard's model and tool node run only inside a graph")
        # A subgraph shares its parent's writer.
        graph = get_config()["configurable"]["checkpoint_ns"].rpartition("|")[0]
        bind, id = self._settings(runtime)
        live = vars(self).setdefault("_invocations", WeakKeyDictionary())
        started: Once = live.setdefault(runtime.stream_writer, Once())
        key = digest(graph, plain(bind), id)
        return (yield from started.get(key, partial(self._start, runtime, bind, id)))

    def _offers(self, tools: Iterable[Any]) -> Iterator[Offer]:
        for tool in tools:
            if not isinstance(tool, BaseTool):
                name = tool.get("name") or tool.get("type")
                self._binder.refuse(f"the tool {name!r} is not one that LangChain runs")
            if self._binder.lists(tool.name):
                yield offer_of(tool, self._binder.provided(tool.name))

    def _ask(
        self, request: ModelRequest[Any], handler: Callable[..., Any], ahandler: Callable[..., Any]
    ) -> Steps[ModelResponse[Any]]:
        invocation = yield from self._invocation()
        offered = OfferedTools(self._binder, partial(self._offers, request.tools))
        bindings = offered.bindings
        yield from _read_history(invocation, request.state["messages"])
        # Middleware may have put retrieved text into this request, even in the user's name.
        yield from invocation.read_history(history_of(request.messages))
        yield from _note_told(invocation, request.messages)
        yield from invocation.begin_turn()
        shown: list[Any] = []
        for tool in request.tools:
            if isinstance(tool, BaseTool) and tool.name in bindings:
                description, schema = invocation.describe(bindings[tool.name])
                update = {"description": description, "args_schema": schema}
                shown.append(tool.model_copy(update=update))
        system = with_notice(request.system_message, invocation.session.system_notice())
        messages = for_request(request.messages, request.model)
        request = request.override(tools=shown, system_message=system, messages=messages)
        with recording_streams() as recorder:
            response: ModelResponse[Any] = yield waiting(handler, ahandler, request)
        streamed = recorder.arguments()
        if request.response_format is not None:
            # LangChain's own answers to a call for structured output.
            answers = [each.text for each in response.result if each.type == "tool"]
            yield from invocation.session.remember_results(answers)
        for message in response.result:
            if isinstance(message, AIMessage):
                message.id = message.id or os.urandom(16).hex()
                # So that `_call` neither screens nor counts this turn again.
                invocation.once.put(message.id, _Screened())
                yield from invocation.session.is_new_turn(message.id)
                yield from _record_turn(invocation, message, request.model)
                yield from _screen(invocation, offered.bindings, message, response.result, streamed)
                keep_malformed_calls(message, streamed)
        return response

    def _call(
        self, request: ToolCallRequest, handler: Any, key: str = "messages", one_task: bool = False
    ) -> Steps[Any]:
        """With `one_task`, LangGraph saves none of a turn's results until it has them all."""
        invocation = yield from self._invocation()
        state = request.state
        if not isinstance(state, list):
            state = (state if isinstance(state, dict) else vars(state)).get(key, [])
        messages = convert_to_messages(state)

        def screen_late(index: int, message: AIMessage) -> Steps[_Screened]:
            """For a turn from before an interrupt, or from an unguarded model."""
            bindings = self._binder.bind(self._offers(request.runtime.tools))
            is_new = yield from invocation.session.is_new_turn(name_of(message))
            # To resume a turn is no new prompt, which would end a pause.
            yield from _read_history(invocation, messages[:index], has_prompt=is_new)
            if is_new:
                yield from _record_turn(invocation, message, None)
            try:
                yield from _screen(invocation, bindings, message, messages[index:], {})
            except Denied as halt:
                return _Screened(not is_new, str(halt))
            return _Screened(not is_new)

        turn, siblings, resumed = "", [], False
        for index, message in reversed(list(enumerate(messages))):
            if isinstance(message, AIMessage):
                turn, siblings = name_of(message), [each["name"] for each in message.tool_calls]
                screen = partial(screen_late, index, message)
                resumed, halt = yield from invocation.once.get(turn, screen)
                if halt:
                    raise Denied(halt)
                # Middleware may have answered some of the turn's calls since it was screened.
                for id in answered_in(messages[index:]):
                    invocation.withdraw(id, turn)
                break
        sent, session = request.tool_call, invocation.session
        writes = {name for name, tool in session.policy.tools.items() if tool.effect != "read"}
        repeats = one_task and not session.named and not writes.isdisjoint(siblings)
        use = ToolUse(
            request,
            handler,
            key,
            messages,
            writes=sent["name"] in writes,
            repeats=repeats,
            provided=self._binder.provided(sent["name"]),
        )
        bindings = self._binder.bind(self._offers([request.tool] if request.tool else []))
        call = Call(sent["name"], sent["args"], sent["id"], bindings.get(sent["name"]), turn=turn)
        invoke = use.ainvoke if is_async(handler) else use.invoke
        outcome = yield from invocation.call(call, invoke, resumed=resumed)
        if one_task and not resumed and invocation.interrupts(outcome):
            # An interrupt cancels the calls whose threads have not started, whatever their order.
            yield from invocation.wait_for_arrivals(turn)
        while invocation.interrupts(outcome):
            # It returns for each value that the graph was resumed with. Only the store decides.
            interrupt({"approval_id": outcome.approval_id, "tool": call.tool, "call_id": call.id})
        return use.answer(outcome)


class _Screened(NamedTuple):
    # An earlier invocation had the turn too.
    resumed: bool = False
    halt: str | None = None


class _Denied(Denied, ModelError):
    pass


class _PolicyError(PolicyError, ModelError):
    pass


@contextmanager
def _not_retried() -> Iterator[None]:
    """Makes our errors `ModelError`s. Retry middleware turns any other into the model's answer."""
    try:
        yield
    except Denied as halt:
        raise _Denied(*halt.args) from None
    except PolicyError as error:
        raise _PolicyError(error.problems) from None


def _read_history(
    invocation: Invocation, messages: Sequence[BaseMessage], has_prompt: bool = True
) -> Steps[None]:
    if invocation.session.history_opened:
        return invocation.read_history(history_of(messages))
    return invocation.read_history(history_of(messages), prompt_of(messages) if has_prompt else [])


def _note_told(invocation: Invocation, messages: Sequence[BaseMessage]) -> Steps[None]:
    """Middleware that is listed before the guard may have replaced a result."""
    for each in reversed(messages) if invocation.awaits_results else ():
        if isinstance(each, ToolMessage):
            text = None if each.status == "error" else each.text
            yield from invocation.note_told(each.tool_call_id, text)


def _record_turn(invocation: Invocation, message: AIMessage, model: object) -> Steps[None]:
    about = message.response_metadata
    name = about.get("model_name") or about.get("model") or getattr(model, "model_name", "unknown")
    return invocation.record_turn(str(name), usage_of(message))


def _screen(
    invocation: Invocation,
    bindings: Mapping[str, Binding],
    message: AIMessage,
    after: Sequence[BaseMessage],
    streamed: Mapping[str | None, str],
) -> Steps[None]:
    yield from invocation.read_history(history_of([message]))
    sent = calls_of(message, after, streamed)
    calls = [replace(each, binding=bindings.get(each.tool)) for each in sent]
    yield from invocation.screen(calls, name_of(message), end_of(message))


def _prepared(request: ModelRequest[Any]) -> tuple[Runnable[Any, AIMessage], list[Any]]:
    tools, options = request.tools, request.model_settings
    model = request.model.bind_tools(tools, **options) if tools else request.model
    return model, [request.system_message, *request.messages]


def _invoke_model(request: ModelRequest[Any]) -> ModelResponse[Any]:
    model, messages = _prepared(request)
    return ModelResponse([model.invoke(messages)])


async def _ainvoke_model(request: ModelRequest[Any]) -> ModelResponse[Any]:
    model, messages = _prepared(request)
    return ModelResponse([await model.ainvoke(messages)])
