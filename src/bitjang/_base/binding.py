"""A call as it was sent, and the binding that joins a tool's entry in the policy to its code."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Generator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeVar

from .attempt import Attempt
from .outcome import Outcome, Refusal
from .policy import Tool

T = TypeVar("T")
# Work that yields each thing it needs done, so that a sync or an async driver can do it.
Steps = Generator[Any, Any, T]


class Signature(Protocol):
    """The parameters of a tool that the policy lists."""

    @property
    def description(self) -> str: ...

    @property
    def schema(self) -> Mapping[str, Any]:
        """The JSON Schema of the arguments, before the policy narrows it."""

    def convert(self, sent: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """The arguments with their defaults: as plain JSON, and as the tool's own types.

        The two share nothing that can change. Raises `Invalid`.
        """

    def retype(self, name: str, value: Any) -> Any:
        """The tool's own type for a value that a rule has normalised. Raises `Invalid`."""

    def split(self, typed: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The positional and keyword arguments of the call."""


@dataclass(frozen=True, slots=True)
class Binding:
    tool: Tool
    signature: Signature
    # It may return a `Shaped` result, or an `Attempt` where it knows better how it ended.
    function: Callable[..., Any] | None = None
    is_async: bool = False
    # Instead of a function: work done in the caller's own steps, which may raise a `Refusal`.
    steps: Callable[[dict[str, Any]], Steps[Any]] | None = None
    # Or one attempt of our own on the caller's event loop, given the arguments and the timeout.
    # It is trusted to keep to that, so it needs no task apart from the caller's.
    attempt: Callable[[dict[str, Any], float], Awaitable[Attempt]] | None = None
    # The tool is granted by a key other than the agent's `tools`, such as `delegates`.
    implied: bool = False
    # It is a read, but must not overlap with other calls of its turn.
    alone: bool = False
    # Set if the tool cannot be called now. Each call that is granted gets this refusal.
    refusal: Refusal | None = None


class Shaped(NamedTuple):
    """A result in a protocol's envelope: `value` is all of it, and `data` the result itself."""

    value: Any
    data: Any
    failed: bool = False


@dataclass(slots=True)
class Call:
    """One call as it was sent. `binding` and `approver` stand in for the guard's own."""

    tool: Any
    args: Any
    id: Any = None
    binding: Binding | None = None
    approver: Callable[..., Any] | None = None
    # The model turn that `id` belongs to, since some servers use the same ids in every turn.
    turn: str = ""
    # Is given the outcome as it is recorded, even if a cancellation then keeps it from the caller.
    ended: Callable[[Outcome], None] | None = None
    # Set if the call is refused whatever its arguments are, as when its turn was cut off.
    refusal: Refusal | None = None
    # The request that this call waited for earlier. If a person rejected it, the call is denied.
    approval_id: str | None = None
    # JSON that tells the call from others beside its arguments. A person who is asked sees it too.
    scope: Any = None
    # A reason of the entry point's own to ask a person.
    doubt: str = ""

    def __post_init__(self) -> None:
        if self.id is not None and type(self.id) is not str:
            self.id = str(self.id)
