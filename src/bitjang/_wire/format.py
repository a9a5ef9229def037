"""A model's response in a form that is the same for every provider, and how to read one."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Literal, NamedTuple, Protocol

from .._base.conversation import TurnEnd
from .._base.values import Invalid, parse

Message = dict[str, Any]
Stop = Literal["done", "halted", "limit", "pending", "truncated", "refused"]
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


class Reply(NamedTuple):
    # For the history, in a form that the provider takes back; None if it said nothing.
    message: Message | None
    text: str
    calls: list[ToolCall]
    # None if the model is to be asked again.
    stop: Stop | None
    # The provider's own word for it.
    stop_reason: str
    # Whether the turn ended in its calls. If not, they may be cut off, and must not run.
    runnable: bool
    input_tokens: int | None
    output_tokens: int | None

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

    def tools(self, schemas: Iterable[Mapping[str, Any]]) -> list[dict[str, Any]]: ...

    def body(self, system: str, history: Sequence[Message]) -> dict[str, Any]: ...

    def read(self, response: Mapping[str, Any], taken: TakenIds) -> Reply: ...

    def calls(self, message: Message) -> list[ToolCall]:
        """Those of a message in a history."""

    def answers(self, calls: Sequence[ToolCall], answers: Sequence[Answer]) -> list[Message]: ...


def read(format: Format, response: Any, earlier: EarlierIds = ()) -> Reply:
    """Raises ValueError. The SDKs do not validate a response, so it can hold anything."""
    try:
        reply = format.read(as_mapping(response), TakenIds(earlier))
        # Half of a surrogate pair could never be sent back.
        data = json.dumps([reply.message, reply.text], ensure_ascii=False, allow_nan=False)
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError):
        raise ValueError(f"the response is not in the format of the {format.name} API") from None
    message, text = json.loads(data.encode(errors="replace"))
    return reply._replace(message=message, text=text)


def as_mapping(response: Any) -> Any:
    return response.to_dict(warnings=False) if hasattr(response, "to_dict") else response


def tool_call(tool: object, args: Any, id: object, taken: TakenIds) -> ToolCall:
    """Servers send missing and repeated ids, which the hosted APIs refuse in a history."""
    sent = id if isinstance(id, str) else ""
    label = taken.free(accepted_name(sent or "call"))
    return ToolCall(tool if isinstance(tool, str) else "", args, sent or label, label)


def accepted_name(name: str) -> str:
    return _NOT_IN_A_NAME.sub("_", name[:64]) or "_"


def accepted_arguments(args: Any) -> dict[str, Any]:
    """Servers refuse a history whose arguments are not an object, so those are quoted in one."""
    with suppress(Invalid):
        return parse(args)
    return {"INVALID_JSON": (args if isinstance(args, str) else json.dumps(args))[:10_000]}


def token_count(value: object) -> int | None:
    return value if type(value) is int and 0 <= value < 2**50 else None


def stop_word(value: object) -> str:
    return accepted_name(str(value))


def stop_for(halt_cause: str) -> Stop:
    return "limit" if halt_cause in ("limit", "loop") else "halted"
