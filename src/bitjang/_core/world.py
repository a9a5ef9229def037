"""What the life of a call needs done for it. The runtime implements this, for one tree."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, TypeVar

from .._base.binding import Binding, Call, Steps
from .._base.policy import Policy, Tool
from .._base.rule import Context
from .state import Place, Tree

T = TypeVar("T")
# To be yielded. The driver does it, and sends back its result or throws in its exception.
Request = Any


class Forestalled(BaseException):
    """Thrown in at a request that was never begun, because the caller had already cancelled."""


class Observer(Protocol):
    """Is shown each `Life`, and may keep what it needs in its `span`. It never raises."""

    def around(self, life: Any, request: Request) -> Request:
        """The request that runs the tool, or one that does the same."""

    def ended(self, life: Any) -> None: ...


class World(Protocol):
    policy: Policy
    dry_run: bool
    observer: Observer | None
    approver: Callable[..., Any] | None
    # The values of recent writes, by replay key. The store never holds these.
    values: dict[str, Any]

    def clock(self) -> float: ...

    def owner(self) -> str:
        """This process, in a form that `alive` can judge from another."""

    def alive(self, owner: str) -> bool:
        """False unless that process is known to be running."""

    def context(self, tool: Tool, place: Place) -> Context: ...

    def transact(
        self,
        change: Callable[[Tree], Any],
        *,
        gate: bool = False,
        shared: bool = False,
        durable: bool = False,
        owed: bool = False,
    ) -> Request:
        """Apply `change` atomically. A `Refusal` from it commits, with the halt that it names.

        gate: the kill switches must be current. shared: it uses `tree.shared`. durable: it must
        survive a power cut. owed: if the store is unavailable, apply it before any later change.
        """

    def subject(self, place: Place, call: Call, tool: Tool | None, args: Any) -> Any:
        """What a call's audit records share."""

    def record(self, subject: Any, event: str, fields: dict[str, Any], durable: bool) -> Request:
        """A result that cannot be written now is held, and written before the next record."""

    def invoke(
        self, binding: Binding, typed: dict[str, Any], place: Place, timeout: float
    ) -> Request:
        """Gives an `Attempt`."""

    def ask(self, approver: Callable[..., Any], *question: Any) -> Request:
        """Gives an `Attempt`, which times out when a request for approval expires."""

    def back_off(self, attempts: int) -> Request: ...

    def together(self, work: Sequence[Steps[T]]) -> Steps[list[T]]:
        """Overlap `work`. An interruption is thrown into each part that has begun."""

    @property
    def bindings(self) -> Mapping[str, Binding]: ...
