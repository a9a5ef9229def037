"""What a LangChain tool takes, and what it gives back."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import wraps
from typing import Any

from langchain_core.messages import BaseMessage, RemoveMessage, ToolMessage, convert_to_messages
from langchain_core.tools import BaseTool, ToolException
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.errors import GraphBubbleUp
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import Command
from pydantic import BaseModel

from .._base.attempt import Attempt, failed
from .._base.binding import Shaped
from .._base.errors import ToolError
from .._base.outcome import Outcome
from .._base.values import Invalid, plain
from ._langchain_media import content_of
from ._media import with_media
from ._tools import Offer, unchanged, validator_of, with_optional

_CHANGED = "middleware or a validator changed the arguments after they were checked"


def offer_of(tool: BaseTool, provided: tuple[str, ...]) -> Offer:
    tool = _copy(tool, provided) if provided else tool
    model, whole = tool.tool_call_schema, tool.args_schema
    code = getattr(tool, "func", None) or getattr(tool, "coroutine", None) or tool._run
    if whole is None or not (isinstance(model, type) and issubclass(model, BaseModel)):
        schema = convert_to_openai_tool(tool)["function"]["parameters"]
        return Offer(tool.name, tool.description, schema, None, code)
    schema = {k: v for k, v in model.model_json_schema().items() if k != "description"}
    # Only the whole model has the validators, but it also wants whatever LangChain injects.
    injects = getattr(whole, "model_fields", {}).keys() != model.model_fields.keys()
    return Offer(
        tool.name, tool.description, schema, validator_of(model if injects else whole), code
    )


def _copy(tool: BaseTool, provided: tuple[str, ...]) -> BaseTool:
    """One that LangChain can call without the provided arguments."""
    model = tool.args_schema
    if provided and isinstance(model, type) and issubclass(model, BaseModel):
        return tool.model_copy(update={"args_schema": with_optional(model, provided)})
    return tool.model_copy()


class ToolUse:
    """One call, through the middleware that is listed after the guard.

    With `repeats`, resuming the graph would run a write of the same turn again.
    """

    def __init__(
        self,
        request: ToolCallRequest,
        handler: Callable[..., Any],
        messages_key: str,
        history: Sequence[BaseMessage],
        *,
        writes: bool,
        repeats: bool,
        provided: tuple[str, ...],
    ) -> None:
        self._provided = provided
        self._request, self._handler, self._key = request, handler, messages_key
        self._history, self._writes, self._repeats = history, writes, repeats
        self._started = self._changed = False
        self._value: Any = None
        self._response: Any = None
        self._error: BaseException | None = None
        self._interrupt: GraphBubbleUp | None = None

    def invoke(self, args: dict[str, Any]) -> Any:
        try:
            return self._returned(self._handler(self._request_with(args)))
        except Exception as error:
            return self._raised(error)

    async def ainvoke(self, args: dict[str, Any]) -> Any:
        try:
            return self._returned(await self._handler(self._request_with(args)))
        except Exception as error:
            return self._raised(error)

    def _request_with(self, checked: dict[str, Any]) -> ToolCallRequest:
        """With a copy of the tool that shows what it really returned or raised."""
        tool = self._request.tool
        assert tool is not None
        # These go straight to the tool's code, so that no middleware or trace sees them.
        provided = {name: checked.pop(name) for name in self._provided if name in checked}

        @wraps(tool._run)
        def run(*args: Any, **kwargs: Any) -> Any:
            with self._watching(checked, kwargs):
                self._value = tool._run(*args, **kwargs | provided)
            return self._value

        @wraps(tool._run if type(tool)._arun is BaseTool._arun else tool._arun)
        async def arun(*args: Any, **kwargs: Any) -> Any:
            with self._watching(checked, kwargs):
                self._value = await tool._arun(*args, **kwargs | provided)
            return self._value

        watched = _copy(tool, self._provided)
        vars(watched).update(_run=run, _arun=arun)
        call: Any = {**self._request.tool_call, "args": plain(checked)}
        return self._request.override(tool_call=call, tool=watched)

    @contextmanager
    def _watching(self, checked: dict[str, Any], given: dict[str, Any]) -> Iterator[None]:
        if self._started and self._writes:
            raise _Repeated
        for name in checked.keys() & given.keys():
            with suppress(Invalid):  # A model of pydantic 1 has no plain form.
                self._changed |= not unchanged(plain(given[name]), checked[name])
        if self._changed:
            raise ToolError(_CHANGED)
        self._started, self._error = True, None
        try:
            yield
        except BaseException as error:
            self._error = error
            raise

    @property
    def _wrote(self) -> bool:
        """Whether the tool is a write that ran to its end, whatever happened afterwards."""
        return self._writes and self._started and self._error is None

    def _raised(self, error: BaseException) -> Attempt:
        if self._wrote:
            return Attempt("unusable", detail=failed(error).detail)
        if self._changed:
            return Attempt("permanent" if self._started else "unstarted", detail=_CHANGED)
        if isinstance(error, _Repeated) and self._error is not None:
            error = self._error
        if isinstance(error, GraphBubbleUp) and self._writes:
            # On resuming, LangGraph would run it again from its first line.
            return Attempt("passing", detail="a write cannot interrupt the graph; use `approval`")
        if isinstance(error, GraphBubbleUp) and self._repeats:
            detail = "to interrupt a turn that also writes, name the run with `id`"
            return Attempt("permanent", detail=detail)
        if isinstance(error, GraphBubbleUp):
            self._interrupt = error
            return Attempt("permanent", detail="it interrupted the graph")
        attempt = failed(error)
        return attempt._replace(kind="permanent") if isinstance(error, ToolException) else attempt

    def _returned(self, response: Any) -> Shaped | Attempt:
        if self._changed:
            return self._raised(ToolError())
        if self._writes and self._error is not None and not isinstance(self._error, ToolException):
            # Middleware has caught it, but whether the write took effect depends on what it was.
            return self._raised(self._error)
        known = {each.id: each for each in self._history}
        new = [
            message
            for item in _items(response)
            for message in self._messages(item)
            if message != known.get(message.id) and not isinstance(message, RemoveMessage)
        ]
        if not all(map(self._answers, new)):
            raise ToolError("a Command may add no message but the one that answers the call")
        said: Any = new[0] if new else None
        # Middleware may have put an exception into a message that says it succeeded.
        is_error = self._error is not None or bool(said and said.status == "error")
        if is_error and self._wrote and not self._tool_reported_error():
            return Attempt("unusable", detail=f"middleware made it an error: {said.text}")
        self._response = response
        return Shaped(response, said and with_media(self._data(said.content)), is_error)

    def _tool_reported_error(self) -> bool:
        own = (each for item in _items(self._value) for each in self._messages(item))
        return any(isinstance(each, ToolMessage) and each.status == "error" for each in own)

    def _data(self, content: Any) -> Any:
        """The tool's own value, unless middleware has changed what LangChain made of it."""
        value = self._value
        if getattr(self._request.tool, "response_format", None) == "content_and_artifact" and value:
            value = value[0]
        with suppress(TypeError, ValueError):
            return value if content == json.dumps(value, ensure_ascii=False) else content
        return value if content == str(value) else content

    def _messages(self, item: Any) -> list[BaseMessage]:
        if not isinstance(item, Command):
            return [item]
        update = item.update or []
        if not isinstance(update, dict | list):
            raise ToolError("a Command's update must be a dict or a list of messages")
        found = update.get(self._key, []) if isinstance(update, dict) else update
        return convert_to_messages(found if isinstance(found, list) else [found])

    def _answers(self, message: BaseMessage) -> bool:
        id = self._request.tool_call["id"]
        return isinstance(message, ToolMessage) and message.tool_call_id == id

    def answer(self, outcome: Outcome) -> Any:
        """What the tool gave back, with the outcome's text in place of its own."""
        if self._interrupt is not None:
            raise self._interrupt
        if outcome.is_error or self._response is None:
            call = self._request.tool_call
            status = "error" if outcome.is_error else "success"
            return ToolMessage(
                content_of(outcome), tool_call_id=call["id"], name=call["name"], status=status
            )
        items = [self._reworded(item, content_of(outcome)) for item in _items(self._response)]
        return items if isinstance(self._response, list) else items[0]

    def _reworded(self, item: Any, content: Any) -> Any:
        messages = [
            each.model_copy(update={"content": content}) if self._answers(each) else each
            for each in self._messages(item)
        ]
        if not isinstance(item, Command):
            return messages[0]
        if not messages:
            return item
        update = {**item.update, self._key: messages} if isinstance(item.update, dict) else messages
        return replace(item, update=update)


class _Repeated(ToolError):
    def __init__(self) -> None:
        super().__init__("middleware tried to repeat this write, which has run once")


def _items(response: Any) -> list[Any]:
    return response if isinstance(response, list) else [response]
