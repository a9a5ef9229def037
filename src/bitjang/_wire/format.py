"""A model's response in a form that is the same for every provider, and how to read one."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Literal, NamedTuple, Protocol

from pydantic_core import from_json

from .._base.conversation import TurnEnd
from .._base.media import Media
from .._base.printable import printable
from .._base.tokens import Tokens
from .._base.values import Invalid, parse
from .streams import Assembly

Message = dict[str, Any]
Stop = Literal["done", "halted", "limit", "pending", "truncated", "refused"]
# What reading a response raises if it is not in its format.
MALFORMED = (AttributeError, LookupError, RecursionError, TypeError, ValueError)
_NOT_IN_A_NAME = re.compile(r"[^a-zA-Z0-9_-]")


class ToolCall(NamedTuple):
    """A call as the model sent it. `label` is its id in the history, where each is unique."""

    tool: str
    args: Any
    id: str
    label: str


class Answer(NamedTuple):
    text: str
    is_error: bool
    media: tuple[Media, ...] = ()


class Reply(NamedTuple):
    # For the history, in a form that the provider takes back. Empty if the model said nothing.
    messages: list[Message]
    text: str
    calls: list[ToolCall]
    # None if the model is to be asked again.
    stop: Stop | None
    # The provider's own word for it.
    stop_reason: str
    # Whether the turn ended in its calls. If not, they may be cut off, and must not run.
    runnable: bool
    tokens: Tokens

    @property
    def message(self) -> Message | None:
        """For a format in which a turn is one message."""
        return self.messages[0] if self.messages else None

    @property
    def input_tokens(self) -> int | None:
        return self.tokens.input

    @property
    def end(self) -> TurnEnd:
        return TurnEnd(self.runnable, self.stop_reason)


class EarlierIds(Protocol):
    """The ids of the calls in a history. Its length is that of the history."""

    def __contains__(self, id: object, /) -> bool: ...
    def __len__(self) -> int: ...


class TakenIds:
    """Gives each call of a response an id that neither the history nor the response has yet."""

    def __init__(self, earlier: EarlierIds) -> None:
        self._earlier = earlier
        self._given: set[str] = set()

    def free(self, stem: str) -> str:
        # Counting from the history's length finds a free number at once, however long it is.
        label, number = stem, len(self._earlier) + 1
        while label in self._given or label in self._earlier:
            number += 1
            label = f"{stem[:30]}_{number}"
        self._given.add(label)
        return label


class Format(Protocol):
    name: str

    def assembly(self) -> Assembly: ...

    def tools(self, described: Iterable[Mapping[str, Any]]) -> list[dict[str, Any]]: ...

    def body(self, system: str, history: Sequence[Message]) -> dict[str, Any]: ...

    def read(self, response: Mapping[str, Any], taken: TakenIds) -> Reply: ...

    def calls(self, message: Message) -> list[ToolCall]:
        """Those of a message in a history."""

    def open_calls(self, history: Sequence[Message]) -> list[ToolCall]:
        """Those of the turn that the history ends with, which have no answers yet."""

    def answers(self, calls: Sequence[ToolCall], answers: Sequence[Answer]) -> list[Message]: ...

    def content(self, answer: Answer) -> str | list[dict[str, Any]]:
        """The content of a message that holds this answer's text and media."""


def read(format: Format, response: Any, earlier: EarlierIds = ()) -> Reply:
    """Raises ValueError. The SDKs do not validate a response, so it can hold anything."""
    response = as_mapping(response)
    if (error := error_in(response)) is not None:
        raise ValueError(f"the response is an error: {printable(error[:400])}")
    try:
        reply = format.read(response, TakenIds(earlier))
        data = json.dumps([reply.messages, reply.text], ensure_ascii=False, allow_nan=False)
        # It shares keys and short words between turns, which keeps a long history compact.
        messages, text = from_json(sendable(data), cache_strings=True)
    except MALFORMED:
        raise ValueError(f"the response is not in the format of the {format.name} API") from None
    return reply._replace(messages=messages, text=text)


def sendable(text: str) -> str:
    """Half of a surrogate pair could never be sent, so a question mark takes its place."""
    return text.encode(errors="replace").decode()


def error_in(response: Any) -> str | None:
    """The message of an error that came with HTTP 200, as gateways send them."""
    with suppress(*MALFORMED):
        for part in (response, *(response.get("choices") or ())):
            if part.get("error"):
                return error_words(part)
    return None


def error_words(body: object) -> str:
    while isinstance(body, dict) and (inner := body.get("error") or body.get("message")):
        body = inner
    return str(body or "no reason was given")


def as_mapping(response: Any) -> Any:
    return response.to_dict(warnings=False) if hasattr(response, "to_dict") else response


def tool_call(tool: object, args: Any, id: object, taken: TakenIds) -> ToolCall:
    """Servers send missing and repeated ids, which the hosted APIs refuse in a history.

    Any other stays as it is, since some models go by its form, as in `functions.look:0`.
    """
    sent = id if isinstance(id, str) else ""
    label = taken.free(sendable(sent) or "call")
    return ToolCall(tool if isinstance(tool, str) else "", args, sent or label, label)


def accepted_name(name: str) -> str:
    return _NOT_IN_A_NAME.sub("_", name[:64]) or "_"


def accepted_arguments(args: Any) -> dict[str, Any]:
    """Servers refuse a history whose arguments are not an object, so those are quoted in one."""
    with suppress(Invalid):
        return parse(args)
    return {"INVALID_JSON": (args if isinstance(args, str) else json.dumps(args))[:10_000]}


def accepted_json(args: Any) -> str:
    """The same as text, which stays as it was sent if that is valid."""
    with suppress(Invalid):
        if isinstance(args, str) and args and parse(args) is not None:
            return args
    return json.dumps(accepted_arguments(args), ensure_ascii=False)


def stop_word(value: object) -> str:
    return accepted_name(str(value))


def stop_for(halt_cause: str) -> Stop:
    return "limit" if halt_cause in ("limit", "loop") else "halted"
