"""What the kernel needs done for it. The runtime implements these, for one run under one policy."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, TypeVar

from .._base.approval import Approval, Memo
from .._base.attempt import Attempt
from .._base.binding import Binding, Call, Steps
from .._base.identity import RunIdentity
from .._base.outcome import Outcome, Status
from .._base.policy import Policy, Tool
from .._base.rule import Context
from .._base.ticket import Grounds, Ticket
from .._base.validators import Proposal
from .._output.ending import CallEnd
from .._output.secrets import Secrets
from .state import State

T = TypeVar("T")


class Cancelled(BaseException):
    """The caller had already cancelled, so what was asked for was never begun."""


class Signal(Protocol):
    """An event that both threads and tasks can wait for."""

    def set(self) -> None: ...
    def is_set(self) -> bool: ...
    def wait(self, timeout: float | None) -> Steps[bool]: ...


class CallLog(Protocol):
    """One call's audit records and telemetry. No decision depends on what it holds."""

    name: str
    tool: Tool | None
    # The checked values, if there are any. Otherwise the call is recorded as it was sent.
    args: Mapping[str, Any] | None
    # Whether the call has its one outcome, and which.
    closed: bool
    status: Status | None

    def start_timer(self) -> None: ...
    def intent(self, ticket: Ticket) -> Steps[None]: ...
    def invoke(self, binding: Binding, typed: dict[str, Any], timeout: float) -> Steps[Attempt]: ...
    def replayed(self, grounds: Grounds, outcome: Outcome) -> Steps[Outcome]: ...
    def result(
        self, grounds: Grounds, ticket: Ticket | None, end: CallEnd, outcome: Outcome
    ) -> Steps[Outcome]: ...


class Effects(Protocol):
    policy: Policy
    run: RunIdentity
    dry_run: bool
    approver: Callable[..., Any] | None

    def transact(
        self,
        change: Callable[[State], T],
        *,
        kill_switch: bool = False,
        shared: bool = False,
        durable: bool = False,
        reads: object = None,
        retry_if_store_down: bool = False,
    ) -> Steps[T]:
        """Applies `change` atomically. A `Refusal` from it commits, with the halt that it names.

        `kill_switch`: it needs `state.kill_switches`. `shared`: it uses `state.shared`. `durable`:
        it must survive a power cut. `reads`: a value that it works through, which may be large.
        Raises `Unavailable`; with `retry_if_store_down`, after giving the change to `save_later`.
        """

    def save_later(self, change: Callable[[State], Any]) -> None:
        """Keeps a change that could not be saved. No later change in this process overtakes it."""

    def save(self, change: Callable[[State], Any]) -> Steps[None]:
        """Applies `change` now if the store allows, and else later. It never raises."""

    def compute(self, value: object, work: Callable[..., T], *args: Any) -> Steps[T]:
        """`work(*args)`, away from the event loop if the `value` that it works through is large."""

    def ask(self, approver: Callable[..., Any], *question: Any) -> Steps[Attempt]:
        """It times out when a request for approval would have expired."""

    def validate(self, tool: Tool, proposal: Proposal) -> Steps[Attempt]:
        """Runs the tool's validator, under the tool's timeout."""

    def swaps_possible(self, tool: Tool) -> bool:
        """Whether a job in a lasting sandbox could swap a link under this tool's checked paths."""

    def with_jobs_frozen(self, seconds: float, work: Steps[T]) -> Steps[T]:
        """Does `work` while the background jobs of the whole tree are held still."""

    def announce(self, request: Approval) -> None:
        """Makes a new request known. It neither waits nor raises."""

    def remember(self, memo: Memo, tool: str, by: str) -> Steps[None]:
        """Records and stores an approver's "always"."""

    def together(self, work: Sequence[Steps[None]]) -> Steps[object]:
        """Overlaps `work`. An interruption is thrown into each part that has begun."""

    def raise_if_cancelled(self) -> Steps[None]:
        """A cancellation never cuts a transaction short, so one may be waiting to land."""

    def shown_args(self, tool: Tool, values: dict[str, Any]) -> dict[str, Any]:
        """`values`, with the secrets masked that the application sets among them."""

    def open_log(self, call: Call, tool: Tool | None, ticket: Ticket | None = None) -> CallLog: ...
    def binding(self, tool: str) -> Binding: ...
    def context(self, tool: Tool) -> Context: ...
    def secrets(self) -> Secrets: ...
    def clock(self) -> float: ...
    def sleep(self, seconds: float) -> Steps[None]: ...
    def back_off(self, attempts: int) -> Steps[None]: ...
    def new_signal(self) -> Signal: ...
